"""Whisper's rules for the generation loop: timestamps, suppressed tokens and loops."""

import zlib
from collections.abc import Collection, Sequence

import numpy as np

from npuport.arrays import Array
from npuport.tasks.generation.decoder import Decoder, Rows
from npuport.tasks.generation.search import Hypothesis, log_softmax, search
from npuport.tasks.speech.whisper_settings import Tokens

# A run of tokens is a loop once it has come this often in a row, and covers this many tokens.
LOOP_TURNS, LOOP_TOKENS = 4, 24
MOST_COMPRESSION = 2.4
LATEST_FIRST_TIMESTAMP = 50


def is_repetitive(text: str) -> bool:
    return len(text.encode()) > MOST_COMPRESSION * len(zlib.compress(text.encode()))


class TokenSearch:
    def __init__(self, special: Tokens, timestamps: bool) -> None:
        self._special, self._timestamps = special, timestamps
        self._banned = np.array([*special.suppressed, *range(special.end + 1, special.no_timestamps + 1)])
        self._random = np.random.default_rng(0)
        self.ends: Collection[int] = (special.end,)

    def run(self, decoder: Decoder, path: Rows, logits: Array, limit: int, beams: int, heat: float = 0) -> Hypothesis:
        """With `heat`, tokens are drawn at that temperature."""
        noise = (lambda size: heat * self._random.gumbel(size=size)) if heat else None
        return search(decoder, self, path, logits, limit, beams, noise)

    def rank(self, hypothesis: Hypothesis) -> tuple[float, ...]:
        return hypothesis.ended, hypothesis.looped, hypothesis.confidence

    def may_improve(self, live: Hypothesis, done: Hypothesis) -> bool:
        return False

    def score(self, logits: Array, tokens: Sequence[int]) -> Array:
        special, zero, logits = self._special, self._special.no_timestamps + 1, logits.copy()
        logits[self._banned] = -np.inf
        if not tokens:
            logits[list(special.suppressed_first)] = -np.inf
        if not self._timestamps:
            return log_softmax(logits[:zero])
        # A segment is a timestamp, some text and a later timestamp. The next starts no earlier than that.
        times = [token for token in tokens if token >= zero]
        if not tokens:
            logits[:zero] = logits[zero + LATEST_FIRST_TIMESTAMP + 1 :] = -np.inf
        elif tokens[-1] < zero:
            logits[zero : times[-1] + 1] = -np.inf
        elif len(times) % 2:
            logits[zero:] = -np.inf
        else:
            logits[: special.end] = logits[zero : times[-1]] = -np.inf
        scores = log_softmax(logits)
        # Neighbouring timestamps share their probability, so together they are set against the best word.
        if np.exp(scores[zero:]).sum() > np.exp(scores[:zero].max()):
            logits[:zero] = -np.inf
            return log_softmax(logits)
        return scores

    def find_loop(self, tokens: Sequence[int]) -> int:
        """Where the text ends in a loop, how many tokens come up to the end of its first turn; else 0."""
        places = [at for at, token in enumerate(tokens) if token < self._special.end]
        text = [tokens[at] for at in places]
        for period in range(1, len(text) // LOOP_TURNS + 1):
            span = max(LOOP_TURNS * period, LOOP_TOKENS)
            if span <= len(text) and text[-1] == text[-1 - period] and text[-span:-period] == text[period - span :]:
                return places[period - span - 1] + 1
        return 0

"""The rules of a search, as a generation config of transformers states them."""

import numpy as np

from npuport.arrays import Array
from npuport.tasks.generation.search import Hypothesis, Tokens, log_softmax
from npuport.tasks.generation.settings import SearchSettings


class ConfigRules:
    def __init__(self, settings: SearchSettings) -> None:
        self._settings, self.ends = settings, settings.eos_token_id

    def score(self, logits: Array, tokens: Tokens) -> Array:
        """transformers applies a penalty to the logits in greedy search, and to the log-probabilities with beams."""
        settings, fed = self._settings, (self._settings.decoder_start_token_id, *tokens)
        scores = log_softmax(logits) if settings.num_beams > 1 else logits.copy()
        if (penalty := settings.repetition_penalty) != 1:
            seen = np.unique(fed)
            scores[seen] *= np.where(scores[seen] < 0, penalty, 1 / penalty)
        if size := settings.no_repeat_ngram_size:
            grams = (fed[start : start + size] for start in range(len(fed) - size + 1))
            scores[[gram[-1] for gram in grams if gram[:-1] == fed[len(fed) - size + 1 :]]] = -np.inf
        if len(tokens) < settings.min_new_tokens:
            scores[list(self.ends)] = -np.inf
        for place, forced in (
            (0, settings.forced_bos_token_id),
            (settings.max_new_tokens - 1, settings.forced_eos_token_id),
        ):
            if len(tokens) == place and forced is not None:
                scores = np.where(np.arange(len(scores)) == forced, 0, -np.inf)
        is_first = len(tokens) == (settings.forced_bos_token_id is not None)
        scores[[*settings.suppress_tokens, *settings.begin_suppress_tokens * is_first]] = -np.inf
        return log_softmax(scores) if settings.renormalize_logits else scores

    def find_loop(self, tokens: Tokens) -> int:
        return 0

    def rank(self, hypothesis: Hypothesis) -> tuple[float, ...]:
        return (hypothesis.score / (len(hypothesis.tokens) + hypothesis.ended) ** self._settings.length_penalty,)

    def may_improve(self, live: Hypothesis, done: Hypothesis) -> bool:
        settings = self._settings
        may_grow = settings.early_stopping == "never" and settings.length_penalty > 0
        best = live.score / (settings.max_new_tokens if may_grow else len(live.tokens)) ** settings.length_penalty
        return settings.early_stopping is not True and best > self.rank(done)[0]

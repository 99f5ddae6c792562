"""The generation loop: greedy search, beam search and sampling, for any decoder and any rules."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from npuport.arrays import Array
from npuport.tasks.generation.decoder import Decoder, Rows

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Hypothesis:
    tokens: Tokens = ()
    """Without the token that ends it."""
    score: float = 0
    """The sum of the log-probabilities."""
    ended: bool = False
    looped: bool = False
    """It began to repeat itself, and was cut after the first turn."""

    @property
    def confidence(self) -> float:
        return self.score / (len(self.tokens) + 1)


class Rules(Protocol):
    """What differs between model families."""

    @property
    def ends(self) -> Collection[int]: ...

    def score(self, logits: Array, tokens: Tokens) -> Array:
        """The log-probabilities of the tokens that may follow these."""

    def find_loop(self, tokens: Tokens) -> int:
        """If the tokens end in a loop that should end the sequence, how many to keep; otherwise 0."""

    def rank(self, hypothesis: Hypothesis) -> tuple[float, ...]:
        """Higher is better."""

    def may_improve(self, live: Hypothesis, done: Hypothesis) -> bool:
        """Once enough sequences are done: whether the best live one may still overtake the worst of those."""


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def search(
    decoder: Decoder,
    rules: Rules,
    path: Rows,
    logits: Array,
    limit: int,
    beams: int = 1,
    noise: Callable[[int], Array] | None = None,
    on_settled: Callable[[Tokens], None] | None = None,
) -> Hypothesis:
    """Up to `limit` tokens after `path`, whose logits are given. One beam is greedy search.

    `noise` is added to the scores before each choice, which with Gumbel noise is sampling. After each step,
    `on_settled` gets the tokens with which the result is sure to start.
    """
    decoder.rewind(path)
    live, paths, done = [Hypothesis()], [path], list[Hypothesis]()
    for step in range(limit):
        if step:
            paths, logits = decoder.extend(paths, [each.tokens[-1:] for each in live])
        offers = [
            (parent.score + float(scores[token]), token, parent, rows)
            for parent, rows, row in zip(live, paths, logits, strict=True)
            for scores in [rules.score(row, parent.tokens)]
            for token in _choose(scores + noise(len(scores)) if noise else scores, beams, len(rules.ends))
        ]
        live, paths = [], []
        for place, (score, token, parent, rows) in enumerate(sorted(offers, key=lambda offer: -offer[0])):
            tokens = (*parent.tokens, token)
            if token in rules.ends:
                done += [Hypothesis(parent.tokens, score, ended=True)] * (place < beams)
            elif kept := rules.find_loop(tokens):
                done.append(Hypothesis(tokens[:kept], score * kept / len(tokens), looped=True))
            else:
                live.append(Hypothesis(tokens, score))
                paths.append(rows)
            if len(live) == beams:
                break
        done = sorted(done, key=rules.rank, reverse=True)[:beams]
        if not live or (step + 1 < limit and len(done) == beams and not rules.may_improve(live[0], done[-1])):
            return done[0] if done else Hypothesis()
        if on_settled:
            on_settled(_find_common_start([each.tokens for each in (*live, *done)]))
    return max([*done, *live], key=rules.rank)


def _find_common_start(sequences: Sequence[Tokens]) -> Tokens:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))
    return tuple(column[0] for column in columns)


def _choose(scores: Array, beams: int, ends: int) -> Sequence[int]:
    if beams == 1:
        return [int(scores.argmax())]
    count = min(beams + ends, len(scores))
    return [int(token) for token in np.argpartition(scores, -count)[-count:] if scores[token] > -np.inf]

"""The gate for synthesised speech: a converted model's mel spectrograms against the original's, from the same noise."""

from collections.abc import Sequence

import numpy as np

from npuport.arrays import Array
from npuport.parity.record import Metric

DECIBELS = 20 / np.log(10)
# Audio this far below an utterance's loudest is not heard beside it, and its logarithm is mostly rounding.
RANGE = 70
MOST_ERROR, MOST_FRAME_ERROR = 1.0, 3.0
LEAST_COSINE = 0.999

Pairs = Sequence[tuple[Array, Array]]
"""The original's and the converted model's, each (frames, bins) of natural logarithms of magnitudes."""


def distances(what: str, pairs: Pairs, *, seams: bool) -> list[Metric]:
    """The RMS error in decibels; with `seams` also that of the worst frame, since a click is lost in a mean."""
    if unlike := sum(original.shape != ported.shape for original, ported in pairs):
        return [_at_most(f"the number of utterances whose {what} has another length", unlike, 0)]
    squares = np.concatenate([np.mean(_error(*pair) ** 2, axis=1) for pair in pairs])
    metrics = [_at_most(f"the error of the {what} in dB", np.sqrt(squares.mean()), MOST_ERROR)]
    worst = _at_most(f"the error of the {what} in its worst frame", np.sqrt(squares.max()), MOST_FRAME_ERROR)
    return [*metrics, worst] if seams else metrics


def cosine(what: str, pairs: Pairs) -> Metric:
    original, ported = (np.concatenate(side).astype(np.float64).ravel() for side in zip(*pairs, strict=True))
    value = float(np.nan_to_num(original @ ported / (np.linalg.norm(original) * np.linalg.norm(ported))))
    return Metric(name=f"the cosine of the {what}", value=value, limit=LEAST_COSINE, passed=value >= LEAST_COSINE)


def _error(original: Array, ported: Array) -> Array:
    floor = original.max() - RANGE / DECIBELS
    return DECIBELS * (np.maximum(ported, floor) - np.maximum(original, floor)).astype(np.float64)


def _at_most(name: str, value: float, limit: float) -> Metric:
    # JSON has no NaN.
    value = float(np.nan_to_num(value, nan=np.finfo(float).max))
    return Metric(name=name, value=value, limit=limit, passed=value <= limit)

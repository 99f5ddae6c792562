"""Compares a converted model's masks with the original's, class by class over all images."""

from collections import Counter

import numpy as np

from npuport.arrays import Array
from npuport.parity.record import Metric

# A rarer class is mostly edge, where near-equal scores tip either way. The gate on the tensors still covers it.
_RARE = 0.002


class MaskTally:
    def __init__(self) -> None:
        self._shared: Counter[int] = Counter()
        self._both: Counter[int] = Counter()

    def add(self, original: Array, ported: Array) -> None:
        for counter, values in (
            (self._both, original),
            (self._both, ported),
            (self._shared, ported[original == ported]),
        ):
            counter.update(dict(zip(*(each.tolist() for each in np.unique(values, return_counts=True)), strict=True)))

    def metrics(self, fp16: bool) -> list[Metric]:
        least = min(_RARE * self._both.total(), max(self._both.values()))
        ious = [self._shared[key] / (count - self._shared[key]) for key, count in self._both.items() if count >= least]
        mean, limit = float(np.mean(ious)), 0.98 if fp16 else 0.85
        return [
            Metric(name="mask IoU", value=mean, limit=limit, passed=mean >= limit),
            Metric(name="mask IoU of the worst class", value=min(ious)),
            Metric(name="classes compared", value=len(ious)),
        ]

"""Finds a class that a mask loses or invents, however few of its values that is."""

import numpy as np

from npuport.arrays import Array
from npuport.parity.checks.finding import Finding, ratio
from npuport.parity.limits import Limits

LARGEST_LABEL = 2048
"""Larger numbers are indices or counts, and fp16 does not hold them exactly."""
MOST_FLOAT_CLASSES = 64
"""A float output with more whole numbers than this is a rounded image or audio, where being one off is no fault."""
FLOOR_SHARE, LEAST_FLOOR = 0.01, 8
"""The floor of the limits shrinks to this share of a small mask's values, but not below this count."""
_BINS = 2 * LARGEST_LABEL + 2


class Classes:
    """Counts by class, for as long as the reference holds nothing but labels."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._counts: Array | None = np.zeros((3, _BINS), np.int64)
        self._rounded = False

    def add(self, reference: Array, actual: Array) -> None:
        if self._counts is None:
            return
        reference, actual = reference.ravel(), actual.ravel()
        if not (_are_labels(reference[:64]) and _are_labels(reference)):
            self._counts = None
            return
        if reference.dtype.kind == "f":
            self._rounded = True
            whole = np.rint(actual)
            # A dequantized 255 can come back as 254.2.
            near = (actual != whole) & (np.abs(actual - reference) <= self._limits.nrmse * np.abs(reference))
            actual = np.where(near, reference, whole)
        expected, found = _bins(reference), _bins(actual)
        self._counts += [np.bincount(part, minlength=_BINS) for part in (expected, found, found[expected == found])]

    def findings(self) -> list[Finding]:
        if self._counts is None:
            return []
        expected, found, shared = self._counts[:, :-1]
        if self._rounded and np.count_nonzero(expected) > MOST_FLOAT_CLASSES:
            return []
        union = expected + found - shared
        floor = min(self._limits.class_floor, max(FLOOR_SHARE * expected.sum(), LEAST_FLOOR))
        allowed = np.maximum((1 - self._limits.class_iou) * union, floor)
        worst = int(((union - shared) / allowed).argmax())
        return [
            Finding(
                ratio(union[worst] - shared[worst], allowed[worst]),
                f"class {worst - LARGEST_LABEL} has an IoU of {shared[worst] / max(union[worst], 1):.2f} (limit "
                f"{self._limits.class_iou:.2f}): {found[worst]} values against the reference's {expected[worst]}",
            )
        ]


def _are_labels(values: Array) -> bool:
    if values.dtype.kind not in "biuf" or values.min() < -LARGEST_LABEL or values.max() > LARGEST_LABEL:
        return False
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def _bins(labels: Array) -> Array:
    """The last bin takes whatever is no label."""
    labels = labels.astype(np.float64, copy=False)
    return np.where(np.abs(labels) <= LARGEST_LABEL, labels + LARGEST_LABEL, _BINS - 1).astype(np.intp)

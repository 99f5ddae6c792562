"""Finds a channel that is wrong although its output's pooled figures are right, such as scores beside coordinates.

A channel's spread is its standard deviation, but at least its RMS over the root of its number of values, because a few
values can lie close together by chance. A halved channel has an error of at least half its standard deviation, which is
why no limit is above 0.5. A channel above its limit still passes if its error is noise, by any of these floors:

- No value is off by more than `channel_floor`. That excuses tiny probabilities that flush to zero. It is a peak, so
more samples do not dilute a rare score.
- The error is within the NRMSE limit of the channel's own RMS. That excuses the rounding of a large, steady value.
- The error is within PEER_MARGIN times that of the correct channels whose RMS is at most that error over the NRMSE
limit. That excuses a logit near zero, while coordinates are too large to excuse a score. Where a channel has a single
value, all correct channels count.
- In INT8, the limit grows by 1 + 2/n for n samples, on an axis of more than MANY_SLICES slices that outnumber the
values in one slice of one sample. That excuses the noisiest of thousands of anchors.
"""

from dataclasses import dataclass

import numpy as np

from npuport.arrays import Array
from npuport.parity.checks.finding import Finding, ratio
from npuport.parity.checks.offsets import judge_variation
from npuport.parity.limits import FEWEST_SAMPLES, Limits

PEER_MARGIN = 4
"""An error counts as noise up to this many times that of the correct channels of like size."""
MANY_SLICES = 16
STEADY = 200
"""A channel whose values are this many times their deviation has only some ten steps of fp16 to vary in."""


@dataclass
class _Axis:
    """Totals for each slice along one axis."""

    samples: int
    count: int
    total: Array
    energy: Array
    error_energy: Array
    peak_error: Array


class Channels:
    """No model says which axis holds its channels, so every axis that keeps its size is taken for it."""

    def __init__(self) -> None:
        self._axes: dict[tuple[int, int], _Axis | None] = {}

    def add(self, reference: Array, squares: Array, error_squares: Array) -> None:
        totals = zip(
            reduce_by_axis(np.add, reference),
            reduce_by_axis(np.add, squares),
            reduce_by_axis(np.add, error_squares),
            reduce_by_axis(np.maximum, error_squares),
            strict=True,
        )
        for axis, (total, energy, error_energy, peak_square) in enumerate(totals):
            key, size = (reference.ndim, axis), len(total)
            if key not in self._axes:
                self._axes[key] = _Axis(0, 0, *np.zeros((4, size)))
            known = self._axes[key]
            if known is None or len(known.total) != size:
                self._axes[key] = None
                continue
            known.samples += 1
            known.count += reference.size // size
            known.total += total
            known.energy += energy
            known.error_energy += error_energy
            np.maximum(known.peak_error, np.sqrt(peak_square), out=known.peak_error)

    def findings(self, limits: Limits, peak: float) -> list[Finding]:
        """The worst channel, if there is one. `peak` is the reference's largest magnitude."""
        found = [
            _judge(axis, totals, limits, peak)
            for (_, axis), totals in self._axes.items()
            if totals is not None and len(totals.total) > 1
        ]
        return sorted(found, key=lambda finding: finding.severity)[-1:]

    def offset_findings(self, limits: Limits, peak: float) -> list[Finding]:
        """The worst of the channels that vary little around a large value, such as a latitude beside scores."""
        found = []
        for (_, axis), totals in self._axes.items():
            if totals is None or totals.samples < FEWEST_SAMPLES or not 1 < len(totals.total) <= MANY_SLICES:
                continue
            size, error, deviation = _spreads(totals)
            for place in np.flatnonzero(deviation * STEADY < size):
                figures = error[place], deviation[place], size[place], totals.peak_error[place]
                sentence = (
                    f"channel {place} of axis {axis} has an RMS error of {error[place]:.3g}, and varies by only "
                    f"{deviation[place]:.3g} around {size[place]:.3g}"
                )
                severity = judge_variation(*figures, limits.variation_floor(peak), limits)
                found.append(Finding(severity, sentence))
        return sorted(found, key=lambda finding: finding.severity)[-1:]


def reduce_by_axis(operation: np.ufunc, values: Array) -> list[Array]:
    """For each axis, the reduction over all others. Peeling off one axis at a time reads the whole array only twice."""
    reduced = []
    while values.ndim > 1:
        reduced.append(operation.reduce(values.reshape(len(values), -1), axis=1))
        values = operation.reduce(values, axis=0) if len(values) > 1 else values[0]
    return [*reduced, values]


def _spreads(totals: _Axis) -> tuple[Array, Array, Array]:
    """For each channel: its RMS, that of its error, and its standard deviation."""
    size = np.sqrt(totals.energy / totals.count)
    deviation = np.sqrt(np.maximum(size**2 - (totals.total / totals.count) ** 2, 0))
    return size, np.sqrt(totals.error_energy / totals.count), deviation


def _judge(axis: int, totals: _Axis, limits: Limits, peak: float) -> Finding:
    size, error, deviation = _spreads(totals)
    # A few values can lie close together by chance.
    spread = np.maximum(deviation, size / np.sqrt(totals.count))
    share = limits.channel_error
    if len(size) > max(totals.count / totals.samples, MANY_SLICES):
        # Of thousands of anchors, a few take the worst of the noise in any one image.
        share *= 1 + limits.channel_chance / totals.samples
    allowed = np.maximum(share * spread, limits.nrmse * size)
    # One value cannot show that its channel is of a smaller kind than the rest.
    reach = error / limits.nrmse if totals.count > 1 else np.full_like(error, np.inf)
    allowed = np.maximum(allowed, PEER_MARGIN * _peer_noise(size, error, error <= allowed, reach))
    tiny = np.finfo(np.float64).tiny
    floor = limits.channel_floor * min(peak, 1)
    severity = np.minimum(error / np.maximum(allowed, tiny), totals.peak_error / max(floor, tiny))
    worst, others = int(severity.argmax()), int((severity > 1).sum()) - 1
    return Finding(
        ratio(severity[worst], 1),
        f"channel {worst} of axis {axis} has an RMS error of {error[worst]:.3g} against a spread of "
        f"{spread[worst]:.3g} (limit {allowed[worst]:.3g})" + (f", and {others} more fail" if others > 0 else ""),
    )


def _peer_noise(size: Array, error: Array, sound: Array, reach: Array) -> Array:
    """For each channel, the RMS error of the correct channels whose size is within its reach.

    A logit that happens to be near zero shares its error with slightly larger ones. A dead score has no such peers.
    """
    peers = np.flatnonzero(sound & (size > 0))
    peers = peers[np.argsort(size[peers])]
    energy = np.concatenate([[0], np.cumsum(error[peers] ** 2)])
    count = np.searchsorted(size[peers], reach, side="right")
    return np.sqrt(energy[count] / np.maximum(count, 1))

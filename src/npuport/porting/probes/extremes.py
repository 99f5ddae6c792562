"""Derives inputs that users will meet beyond the samples: louder and quieter, black, full masks, the ends of tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npuport.arrays import Array, Tensors, find_image_axes
from npuport.porting.building.context import BucketContext
from npuport.porting.probes.variants import find_centre
from npuport.reference.cases import Case

# 18 dB, which lies between a far talker and a near one.
LOUDEST = 8


@dataclass(frozen=True)
class Extremes:
    """Of one input, for each case."""

    lows: Mapping[Case, float]
    highs: Mapping[Case, float]

    @cached_property
    def low(self) -> float:
        return min(self.lows.values())

    @cached_property
    def high(self) -> float:
        return max(self.highs.values())

    @property
    def centre(self) -> float:
        return find_centre(self.low, self.high)

    def peak(self, case: Case) -> float:
        return max(self.highs[case] - self.centre, self.centre - self.lows[case])


@dataclass(frozen=True, eq=False)
class Probe:
    name: str
    base: Case
    changes: Tensors

    def inputs(self) -> Tensors:
        return self.base.inputs() | self.changes


def _is_pixels(values: Array) -> bool:
    return values.dtype == np.uint8 and find_image_axes(values.shape) is not None


class Probes:
    """`cases` give the inputs' extremes. Each probe is made from one of the job's own cases."""

    def __init__(self, context: BucketContext, cases: Sequence[Case]) -> None:
        self._own = context.cases
        self.signals: dict[str, Extremes] = {}
        self.masks: dict[str, Extremes] = {}
        """The inputs that hold no more than two values."""
        self.integers: dict[str, Extremes] = {}
        names = [str(value.name) for value in context.lowering.prepared.graph.inputs if value.name not in context.state]
        ends: dict[str, dict[Case, tuple[float, float]]] = {name: {} for name in names}
        varied, kinds = set(), {}
        for case in cases:
            for name, values in case.inputs().items():
                if name in ends and values.dtype.kind in "biuf" and values.size:
                    low, high = ends[name][case] = float(values.min()), float(values.max())
                    kinds[name] = "f" if _is_pixels(values) else values.dtype.kind
                    if name not in varied and ((values > low) & (values < high)).any():
                        varied.add(name)
        for name, found in ends.items():
            distinct = {end for pair in found.values() for end in pair}
            if len(found) == len(cases) and np.isfinite(list(distinct)).all():
                if kinds[name] == "f":
                    group = self.signals if name in varied or len(distinct) > 2 else self.masks
                else:
                    group = self.masks if distinct <= {0, 1} else self.integers
                group[name] = Extremes(*({case: pair[side] for case, pair in found.items()} for side in (0, 1)))

    def at_gain(self, gain: float) -> Probe:
        """The loudest case amplified, or the quietest made quieter."""
        base, changes = self._by_level[-1 if gain > 1 else 0], {}
        inputs = base.inputs()
        for name, each in self.signals.items():
            # Each input is brought to the level of the loudest of all cases before it is amplified.
            own = gain * max(map(each.peak, each.lows)) / (each.peak(base) or 1) if gain > 1 else gain
            values = each.centre + own * (inputs[name].astype(float) - each.centre)
            values = np.rint(values).clip(0, 255) if _is_pixels(inputs[name]) else values
            changes[name] = np.asarray(values, inputs[name].dtype)
        return Probe(f"{base.name} at a gain of {gain:g}", base, changes)

    def black(self) -> Probe | None:
        """The images that are normalised, so that black is not 0, with each channel at its least value."""
        base, changes = self._own[0], {}
        for name, each in self.signals.items():
            if (axes := find_image_axes(base.shapes[name])) and each.low < -each.high / 100:
                darkest = [case.inputs()[name].min((0, *axes), keepdims=True) for case in self._own]
                changes[name] = np.broadcast_to(np.min(darkest, axis=0), base.shapes[name]).copy()
        return Probe("a black image", base, changes) if changes else None

    def filled(self, name: str, value: float) -> Probe:
        base = self._own[0]
        return Probe(f'"{name}" filled with {value:g}', base, {name: np.full_like(base.inputs()[name], value)})

    def spread(self, name: str, low: int, high: int) -> Probe:
        """An integer input with random values between two ends, and with both ends."""
        base = self._own[0]
        like: Array = base.inputs()[name]
        values = np.random.default_rng(0).integers(low, high, like.size, endpoint=True)
        values[0], values[-1] = low, high
        return Probe(f'"{name}" from {low} to {high}', base, {name: values.reshape(like.shape).astype(like.dtype)})

    @cached_property
    def _by_level(self) -> list[Case]:
        tops = {name: max(map(each.peak, self._own)) or 1 for name, each in self.signals.items()}
        return sorted(self._own, key=lambda case: sum(x.peak(case) / tops[name] for name, x in self.signals.items()))

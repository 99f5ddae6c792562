"""Finds the envelope of a verdict: how far beyond the samples an input may be."""

import contextlib
import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from npuport.bundle.manifest import Envelope, InputRange
from npuport.errors import InputError, NpuportError
from npuport.graph.ir.tables import count_table_rows
from npuport.graph.ir.values import dtype
from npuport.parity.checks.tally import QUIETEST
from npuport.parity.gate import compare
from npuport.parity.limits import FEWEST_SAMPLES, Limits
from npuport.parity.state import drift
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.context import BucketContext
from npuport.porting.building.figures import uses_fp16_arithmetic
from npuport.porting.plan import Extreme
from npuport.porting.probes.aging import AgedState, age_state
from npuport.porting.probes.extremes import LOUDEST, Extremes, Probe, Probes
from npuport.reference.cases import Case, make_case

# The gains of the probes. Each is tried only if the one before it has failed.
LOUDER, QUIETER, OLDER = (LOUDEST, 2), (QUIETEST, 1 / 8), (256, 16, 1)
# Fresh inputs of the samples' own kind go this far beyond them, so that much is accepted without a probe.
SLACK, QUIET_SLACK = 1.25, 0.5
# The analysis of ranges leaves this much room in fp16, which a probe in the simulator or on x86 would not see.
FP16_ROOM = 2
AGED_STEPS = 8

log = logging.getLogger(__name__)


class EnvelopeSearch:
    """`cases` are those of all buckets. The probes are made from the cases of the context's own bucket."""

    def __init__(self, context: BucketContext, cases: Sequence[Case]) -> None:
        self._context, self.cases, self.probes = context, cases, Probes(context, cases)
        self._answered: dict[str, Case] = {}

    def prepare(self) -> None:
        """Run the original on the probes that every model gets. This needs no build."""
        first = [self.probes.at_gain(gain) for gain in (LOUDER[0], QUIETER[0])] if self.probes.signals else []
        for probe in first:
            with contextlib.suppress(NpuportError):
                self.make_case(probe)
        self.aged  # noqa: B018

    def find(self, deployment: CompiledPlan, limits: Limits, beyond: Collection[Extreme]) -> Envelope:
        """`beyond` has the probes that take the model out of fp16's range on a device, whatever they give here."""
        prober = _Prober(replace(self._context, limits=limits), deployment, self)
        inputs = prober.find_signal_ranges(beyond) | prober.find_mask_ranges() | prober.find_integer_ranges()
        inputs |= prober.find_state_ranges(self.aged, self.cases) if self.aged else {}
        return Envelope(inputs=inputs, finite_outputs=_find_finite_outputs(self.cases))

    def make_case(self, probe: Probe) -> Case:
        if probe.name not in self._answered:
            reference, scratch = self._context.reference, self._context.pool.scratch
            self._answered[probe.name] = make_case(probe.name, probe.inputs, reference, scratch)
        return self._answered[probe.name]

    @cached_property
    def aged(self) -> AgedState | None:
        try:
            return age_state(self._context) if self._context.state else None
        except NpuportError as error:
            log.debug("The state could not be aged: %s", error)
            return None


def _find_finite_outputs(cases: Sequence[Case]) -> tuple[str, ...]:
    finite: dict[str, bool] = {}
    for case in cases:
        for name, values in case.expected().items():
            finite[name] = finite.get(name, values.dtype.kind == "f") and bool(np.isfinite(values).all())
    return tuple(name for name, holds in finite.items() if holds)


def _widen(seen: Extremes, louder: float, quieter: float) -> InputRange:
    centre = seen.centre
    return InputRange(
        low=centre + louder * min(seen.low - centre, 0),
        high=centre + louder * max(seen.high - centre, 0),
        least_peak=0 if centre else quieter * min(map(seen.peak, seen.lows)),
    )


class _Prober:
    def __init__(self, context: BucketContext, deployment: CompiledPlan, search: EnvelopeSearch) -> None:
        self._context, self._deployment = context, deployment
        self._probes, self._make_case = search.probes, search.make_case

    def find_signal_ranges(self, beyond: Collection[Extreme]) -> dict[str, InputRange]:
        probes = self._probes
        if not probes.signals:
            return {}

        def holds(gain: float) -> bool:
            return bool(self._passes(probes.at_gain(gain)))

        narrow = "loud" in beyond or uses_fp16_arithmetic(self._deployment)
        louder = next(filter(holds, (gain for gain in LOUDER if gain <= FP16_ROOM or not narrow)), SLACK)
        quieter = next(filter(holds, QUIETER), QUIET_SLACK)
        # The gate judges nothing at a smaller scale, so only silence itself is left to try.
        if quieter == QUIETEST and "silent" not in beyond and holds(0):
            quieter = 0
        ranges = {name: _widen(seen, louder, quieter) for name, seen in probes.signals.items()}
        for name, values in self._context.cases[0].inputs().items():
            if name in ranges and values.dtype == np.uint8:
                ranges[name] = ranges[name].model_copy(
                    update={"low": max(ranges[name].low, 0), "high": min(ranges[name].high, 255)}
                )
        if (black := probes.black()) and not self._passes(black):
            for name, values in black.changes.items():
                level, darkest = float(values.max()), min(probes.signals[name].highs.values())
                least = min(level + QUIET_SLACK * (darkest - level), darkest)
                ranges[name] = ranges[name].model_copy(update={"least_high": least})
        return ranges

    def find_mask_ranges(self) -> dict[str, InputRange]:
        """An input that is the same throughout the samples counts as a mask of that value and 0, or of 0 and 1."""
        ranges = {}
        for name, seen in self._probes.masks.items():
            low, high = (seen.low, seen.high) if seen.low < seen.high else sorted((0, seen.high or 1))
            empty = low in seen.highs.values() or self._passes(self._probes.filled(name, low))
            full = high in seen.lows.values() or self._passes(self._probes.filled(name, high))
            least, most = None if empty else min(seen.highs.values()), None if full else max(seen.lows.values())
            ranges[name] = InputRange(low=low, high=high, least_high=least, most_low=most)
        return ranges

    def find_integer_ranges(self) -> dict[str, InputRange]:
        """Where the original refuses the probe, or it has reached the end of a table, the engines check the index."""
        ranges = {}
        values = {value.name: value for value in self._context.lowering.prepared.graph.inputs}
        for name, seen in self._probes.integers.items():
            rows, limits = count_table_rows(values[name]), np.iinfo(str(dtype(values[name])))
            low, high = (
                max(min(LOUDEST * int(seen.low), 0), limits.min),
                min(max(LOUDEST * int(seen.high), 0), limits.max),
            )
            passed = self._passes(self._probes.spread(name, *((0, rows - 1) if rows else (low, high))))
            if passed is False:
                ranges[name] = InputRange(low=seen.low, high=seen.high)
            elif passed and not rows:
                ranges[name] = InputRange(low=low, high=high)
        return ranges

    def find_state_ranges(self, aged: AgedState, cases: Sequence[Case]) -> dict[str, InputRange]:
        """Only a state that grows beyond the steps that the gate has seen has a range."""
        context = self._context
        samples = [case.inputs() for case in context.cases[:AGED_STEPS] if case.shapes == context.cases[0].shapes]

        def holds(gain: int) -> bool:
            start = aged.values | {name: np.asarray(gain * aged.values[name]) for name in aged.late_peaks}
            feeds = [sample | start for sample in samples]
            try:
                return drift(
                    context.reference, self._deployment, feeds, context.state, context.limits, AGED_STEPS
                ).passed
            except NpuportError:
                return False

        gain = next(filter(holds, OLDER), None) if aged.late_peaks else None
        peaks = {
            name: gain * peak if gain else SLACK * aged.early_peaks[name] for name, peak in aged.late_peaks.items()
        }
        peaks = {
            name: max(peak, *(float(np.abs(c.inputs()[name]).max()) for c in cases)) for name, peak in peaks.items()
        }
        return {name: InputRange(low=-peak, high=peak) for name, peak in peaks.items()}

    def _passes(self, probe: Probe) -> bool | None:
        """Among a few samples, which give the gate its scale. None if the original refuses the probe."""
        context = self._context
        others = [case for case in context.cases if case is not probe.base][: FEWEST_SAMPLES - 1]
        try:
            try:
                case = self._make_case(probe)
            except InputError:
                return None
            comparison = compare(
                (context.reference.pair(each, self._deployment.answer(each)) for each in (*others, case)),
                context.limits,
            )
        except NpuportError as error:
            log.debug("On %s: %s", probe.name, error)
            return False
        log.debug("On %s, %.3f of the gate's error is used", probe.name, comparison.severity)
        return comparison.passed

"""Finds the envelope of a verdict: how much louder and quieter than the samples an input may be."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npuport.arrays import Tensors
from npuport.bundle.manifest import Envelope, InputRange
from npuport.errors import NpuportError
from npuport.parity.gate import compare
from npuport.parity.limits import FEWEST_SAMPLES, Limits
from npuport.parity.tally import QUIETEST
from npuport.porting.cases import Case, make_case
from npuport.porting.deployment import Deployment
from npuport.porting.figures import uses_fp16_arithmetic
from npuport.porting.job import Job

# The gains of the probes. Each is tried only if the one before it has failed.
LOUDER, QUIETER = (8, 2), (QUIETEST, 1 / 8)
# Fresh inputs of the samples' own kind go this far beyond them, so that much is accepted without a probe.
SLACK, QUIET_SLACK = 1.25, 0.5
# The analysis of ranges leaves this much room in fp16 arithmetic, which a probe on x86 would not see.
FP16_ROOM = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Seen:
    """The extremes of one input, for each case."""

    lows: Mapping[Case, float]
    highs: Mapping[Case, float]

    @property
    def centre(self) -> float:
        """What a gain leaves in place: 0, unless the values lie close together around an offset."""
        low, high = min(self.lows.values()), max(self.highs.values())
        return (low + high) / 2 if 0 < high - low < min(abs(low), abs(high)) and low * high > 0 else 0

    def peak(self, case: Case) -> float:
        return max(self.highs[case] - self.centre, self.centre - self.lows[case])

    def widen(self, louder: float, quieter: float) -> InputRange:
        centre = self.centre
        low, high = min(*self.lows.values(), centre), max(*self.highs.values(), centre)
        return InputRange(
            low=centre + louder * (low - centre),
            high=centre + louder * (high - centre),
            least_peak=0 if centre else quieter * min(map(self.peak, self.lows)),
        )


def find_envelope(
    job: Job, deployment: Deployment, limits: Limits, cases: Sequence[Case], constants: Tensors
) -> Envelope:
    """`cases` are those of all buckets. The probes are made from the job's, and run on its deployment."""
    seen = _measure_inputs(cases, {*constants, *job.state})
    prober = _Prober(job, deployment, limits, seen)
    louder, quieter = SLACK, QUIET_SLACK
    if seen:
        gains = (gain for gain in LOUDER if gain <= FP16_ROOM or not uses_fp16_arithmetic(deployment))
        louder = next(filter(prober.passes, gains), SLACK)
        quieter = next(filter(prober.passes, QUIETER), QUIET_SLACK)
        # The gate judges nothing at a smaller scale, so only silence itself is left to try.
        if quieter == QUIETEST and prober.passes(0):
            quieter = 0
    inputs = {name: each.widen(louder, quieter) for name, each in seen.items()}
    return Envelope(inputs=inputs, finite_outputs=_find_finite_outputs([*cases, *prober.cases]))


def _measure_inputs(cases: Sequence[Case], left_out: set[str]) -> dict[str, _Seen]:
    """The float inputs that are signals. A mask has two values, and no level."""
    lows: dict[str, dict[Case, float]] = {}
    highs: dict[str, dict[Case, float]] = {}
    signals = set()
    for case in cases:
        for name, values in case.inputs().items():
            if name not in left_out and values.dtype.kind == "f" and values.size:
                low, high = float(values.min()), float(values.max())
                lows.setdefault(name, {})[case], highs.setdefault(name, {})[case] = low, high
                if name not in signals and ((values > low) & (values < high)).any():
                    signals.add(name)
    ends = {name: {*lows[name].values(), *highs[name].values()} for name in lows}
    return {
        name: _Seen(lows[name], highs[name])
        for name, own in ends.items()
        if len(lows[name]) == len(cases) and np.isfinite(list(own)).all() and (name in signals or len(own) > 2)
    }


def _find_finite_outputs(cases: Sequence[Case]) -> tuple[str, ...]:
    finite: dict[str, bool] = {}
    for case in cases:
        for name, values in case.expected().items():
            finite[name] = finite.get(name, values.dtype.kind == "f") and bool(np.isfinite(values).all())
    return tuple(name for name, holds in finite.items() if holds)


class _Prober:
    def __init__(self, job: Job, deployment: Deployment, limits: Limits, seen: Mapping[str, _Seen]) -> None:
        self._job, self._deployment, self._limits, self._seen = job, deployment, limits, seen
        self.cases: list[Case] = []

    def passes(self, gain: float) -> bool:
        """The loudest or the quietest case at this gain, among a few others that give the gate its scale."""
        job, seen = self._job, self._seen
        tops = {name: max(map(each.peak, job.cases)) or 1 for name, each in seen.items()}
        ranked = sorted(job.cases, key=lambda case: sum(each.peak(case) / tops[name] for name, each in seen.items()))
        inputs = (base := ranked[-1] if gain > 1 else ranked[0]).inputs()
        for name, each in seen.items():
            # Each input is brought to the level of the loudest sample of all buckets before it is amplified.
            own = gain * max(map(each.peak, each.lows)) / (each.peak(base) or 1) if gain > 1 else gain
            inputs = inputs | {name: np.asarray(each.centre + own * (inputs[name] - each.centre), inputs[name].dtype)}
        try:
            probe = make_case(f"{base.name} at a gain of {gain:g}", inputs.copy, job.reference, job.workshop.scratch)
            self.cases.append(probe)
            group = [*[case for case in job.cases if case is not base][: FEWEST_SAMPLES - 1], probe]
            comparison = compare((job.pair(case, self._deployment.answer(case)) for case in group), self._limits)
        except NpuportError as error:
            log.debug("At a gain of %g: %s", gain, error)
            return False
        log.debug("At a gain of %g, %.3f of the gate's error is used", gain, comparison.severity)
        return comparison.passed

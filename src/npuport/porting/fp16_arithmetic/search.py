"""Finds the layers that can compute in fp16, in a plan that has passed in float32, and proves that on ARM's kernels."""

import contextlib
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from npuport.errors import MissingError, PortError
from npuport.parity.gate import Comparison
from npuport.parity.record import ArmParity
from npuport.parity.state import STEPS
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.context import BucketContext
from npuport.porting.building.figures import uses_fp16_arithmetic
from npuport.porting.building.pool import OutOfTime
from npuport.porting.fp16_arithmetic.candidates import Candidates
from npuport.porting.fp16_arithmetic.sensitivity import Sensitivity
from npuport.porting.fp16_arithmetic.trial import FEWEST_CASES, KernelTrial, choose_hardest, count_cases, estimate_call
from npuport.porting.search.evaluate import Evaluation, VerifiedBuild, judge, on_cases, sort_by_error
from npuport.porting.search.failure import PortFailure, out_of_time
from npuport.porting.search.holdout import HoldOut
from npuport.reference.cases import Case
from npuport.targets.protocol import Fp16Kernels, HasFp16Kernels

# Of the error that the gate still allows, fp16 arithmetic may use this part on the hardest samples. The rest is for
# other inputs. A prediction is aimed a little lower, so that the first one holds.
ROOM, AIM = 0.5, 0.85
# A first sample that is this many times over the room settles the first trial, which has all layers in fp16.
HOPELESS = 3
# The kernels get this part of the time budget, and one trial gets this part of that.
TIME_SHARE, TRIAL_SHARE = 1 / 3, 1 / 3
MOST_TRIALS, MOST_MEASURED_CASES = 5, 3

log = logging.getLogger(__name__)


class _Declined(Exception):
    """The plan stays in float32 arithmetic, for the reason that this holds."""


def add_fp16_arithmetic(context: BucketContext, verified: VerifiedBuild) -> VerifiedBuild:
    """A proof with fp16 arithmetic where that holds, or else the given one with a warning."""
    target = context.pool.target
    if context.options.fp16_arithmetic is False or not isinstance(target, HasFp16Kernels):
        return verified
    try:
        with target.open_fp16_kernels() as kernels, contextlib.ExitStack() as stack:
            return _Search(replace(context, limits=verified.limits or context.limits), verified, kernels, stack).run()
    except MissingError as error:
        if context.options.fp16_arithmetic:
            raise
        # Its text may hold this machine's paths, which a bundle must not.
        log.warning("%s", error)
        reason = "ncnn's ARM kernels could not be set up to check it. Run `npuport setup --arm`, and convert again"
    except OutOfTime:
        reason = "the time ran out before it was checked. Raise --time-budget"
    except _Declined as declined:
        reason = str(declined)
    return replace(verified, warnings=(*verified.warnings, f"No layer uses fp16 arithmetic: {reason}."))


def replay_fp16_arithmetic(context: BucketContext, verified: VerifiedBuild) -> VerifiedBuild:
    """Check a stored plan's fp16 arithmetic on its kernels too."""
    target, deployment = context.pool.target, verified.deployment
    if not uses_fp16_arithmetic(deployment) or not isinstance(target, HasFp16Kernels):
        return verified
    context = replace(context, limits=verified.limits or context.limits)
    with target.open_fp16_kernels() as kernels, contextlib.closing(KernelTrial(context, deployment, kernels)) as trial:
        seconds = estimate_call(context, deployment, kernels)
        count = count_cases(seconds, int(TIME_SHARE * context.pool.seconds / seconds))
        cases = choose_hardest(context, deployment, context.cases, count)
        log.info("Checking %d samples with %s", len(cases), kernels.engine)
        try:
            comparison, drifted = trial.compare(cases), trial.drift() if context.state else None
        except OutOfTime:
            raise out_of_time(context, deployment.plan, None, None) from None
    for evaluation in (Evaluation(comparison), Evaluation(drifted)):
        if not evaluation.passed:
            advice = "Convert without --plan to search for one that does."
            message = f"The plan does not hold with {kernels.engine}: {evaluation.problem}\n  {advice}"
            raise PortFailure(message, deployment.plan, evaluation)
    return replace(verified, arm=ArmParity(engine=kernels.engine, comparison=comparison, held_out=0, drift=drifted))


@dataclass(frozen=True)
class _Miss:
    """A trial that was not good enough: the error that fp16 added, as a part of the gate's, and the fault in words."""

    added: float
    problem: str


class _Search:
    def __init__(
        self, context: BucketContext, verified: VerifiedBuild, kernels: Fp16Kernels, stack: contextlib.ExitStack
    ) -> None:
        self._context, self._verified, self._kernels, self._stack = context, verified, kernels, stack
        used = min(verified.comparison.severity, 1)
        self._aim = AIM * ROOM * (1 - used)
        # With INT8 layers any change flips their roundings, so a trial scatters, and the prediction keeps the margin.
        self._room = ROOM * (math.sqrt(1 - used**2) if verified.deployment.plan.int8 else 1 - used)
        self._seconds = estimate_call(context, verified.deployment, kernels)
        allowed = min(TIME_SHARE * context.pool.seconds, context.pool.remaining())
        self._calls_left = int(allowed / self._seconds)
        self._drift_calls = STEPS if context.state else 0
        self._count = count_cases(self._seconds, int(TRIAL_SHARE * self._calls_left))
        self._steering: list[Case] = []
        self._samples = HoldOut(context)
        self._unmeasured: list[Case] = []
        self._candidates = Candidates(context, verified.deployment.plan, kernels)
        self._sensitivity: Sensitivity | None = None

    def run(self) -> VerifiedBuild:
        context, in_float32, aim = self._context, frozenset[str](), self._aim
        self._check_size()
        count = self._count - min(len(self._samples.held), self._count // 2)
        self._steering = choose_hardest(context, self._verified.deployment, self._samples.used, count)
        self._unmeasured = self._steering[:MOST_MEASURED_CASES]
        if self._verified.deployment.plan.int8:
            in_float32 = self._measure().choose_float32(aim)
        problem = "each one must stay in float32, or has no fp16 kernel in ncnn"
        for trials_left in reversed(range(MOST_TRIALS)):
            deployment = context.deploy(self._candidates.plan(in_float32))
            result = self._try(deployment) if uses_fp16_arithmetic(deployment) else None
            if isinstance(result, VerifiedBuild):
                context.pool.discard(self._verified.deployment)
                return result
            context.pool.discard(deployment)
            if result is None:
                break
            log.info("  Not with these layers: %s", result.problem)
            problem = f"with {self._kernels.engine}, {result.problem}"
            if not trials_left:
                break
            if self._calls_left < 1 + len(self._steering) + self._drift_calls:
                raise _Declined(f"{problem}, and a search takes more time. Raise --time-budget")
            sensitivity = self._measure()
            aim = min(aim, sensitivity.predict(in_float32) * min(max(AIM * self._room / result.added, 0.5), 0.9))
            before, in_float32 = in_float32, sensitivity.choose_float32(aim)
            if in_float32 == before:
                break
        raise _Declined(problem)

    def _check_size(self) -> None:
        if self._calls_left < (needed := FEWEST_CASES + self._drift_calls):
            budget = math.ceil(needed * self._seconds / TIME_SHARE / 100) * 100
            raise _Declined(
                f"a call takes about {self._seconds:.0f} s with {self._kernels.engine}, which is too slow to check it. "
                f"Convert on an ARM machine, or with --time-budget {budget} or more"
            )

    def _measure(self) -> Sensitivity:
        """On the plan without INT8, where any small change would flip roundings and look like a large one."""
        context, plan = self._context, self._verified.deployment.plan
        if self._sensitivity is None:
            floats = self._candidates.plan(plan.int8.nodes if plan.int8 else ())
            deployment = context.deploy(floats.model_copy(update={"int8": None}))
            self._stack.callback(context.pool.discard, deployment)
            if deployment.failure:
                raise _Declined(f"its errors could not be measured, since {deployment.failure[1]}")
            self._sensitivity = Sensitivity(context, deployment, self._kernels, self._stack)
        cases = self._unmeasured[: max((self._calls_left - self._count - self._drift_calls) // 2, 1)]
        self._unmeasured = self._unmeasured[len(cases) :]
        try:
            self._calls_left -= self._sensitivity.measure(cases)
        except PortError as error:
            raise _Declined(f"its errors could not be measured: {error}") from None
        return self._sensitivity

    def _try(self, deployment: CompiledPlan) -> VerifiedBuild | _Miss:
        log.info("Checking fp16 arithmetic with %s", self._kernels.engine)
        with contextlib.closing(KernelTrial(self._context, deployment, self._kernels)) as trial:
            try:
                result = self._judge(trial)
            except PortError as error:
                result = _Miss(math.inf, f"the engine failed: {error}")
            self._calls_left -= trial.calls
        if isinstance(result, _Miss):
            return result
        if not isinstance(here := judge(self._context, deployment, self._context.cases), VerifiedBuild):
            return _Miss(here.severity, here.problem)
        verified = replace(self._verified, deployment=deployment, comparison=here.comparison, drift=here.drift)
        return replace(verified, held_out=min(verified.held_out, len(self._samples.held)), arm=result)

    def _judge(self, trial: KernelTrial) -> ArmParity | _Miss:
        """If the held-out cases disagree, the worst of them steers the search, and is held out no longer."""
        context, steering = self._context, self._steering
        if not self._sensitivity and (first := self._added_on(steering[:1], trial)).added > HOPELESS * self._room:
            return first
        if (miss := self._added_on(steering, trial)).added > self._room:
            return miss
        drifted = trial.drift() if context.state else None
        if drifted and self._verified.drift:
            miss = _added(drifted, self._verified.drift)
            if miss.added > self._room or not drifted.passed:
                return miss
        count = max(self._count - len(steering), 1)
        held = (
            choose_hardest(context, self._verified.deployment, self._samples.held, count) if self._samples.held else []
        )
        comparison = trial.compare([*steering, *held])
        # They did not steer, so they need no margin of their own.
        if held and (miss := self._added_on(held, trial)).added > self._room / ROOM * AIM:
            worst = sort_by_error(context, held, trial.answer)[0]
            self._samples.release(worst)
            self._steering, self._unmeasured = [worst, *steering[: len(steering) - (len(steering) > 1)]], [worst]
            return miss
        if not comparison.passed:
            return self._added_on([*steering, *held], trial)
        return ArmParity(engine=self._kernels.engine, comparison=comparison, held_out=len(held), drift=drifted)

    def _added_on(self, cases: Sequence[Case], trial: KernelTrial) -> _Miss:
        return _added(trial.compare(cases), on_cases(self._context, cases)(self._verified.deployment))


def _added(with_fp16: Comparison, without: Comparison) -> _Miss:
    """Independent errors add up in their squares."""
    log.debug("  The kernels use %.3f of the gate's error, and float32 %.3f", with_fp16.severity, without.severity)
    return _Miss(math.sqrt(max(with_fp16.severity**2 - without.severity**2, 1e-12)), Evaluation(with_fp16).problem)

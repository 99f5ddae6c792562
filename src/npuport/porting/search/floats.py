"""The search for a plan in floats: it locates and repairs the faults of a compiler, and widens a thin margin."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from npuport.errors import PortError
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.context import BucketContext
from npuport.porting.building.figures import cpu_nodes, left_on_cpu
from npuport.porting.building.nodes import describe
from npuport.porting.building.pool import OutOfTime, is_large
from npuport.porting.fp16.overflow import keep_within_fp16
from npuport.porting.fp16.weight_rounding import NARROW, THIN, reduce_rounding_error
from npuport.porting.plan import Plan, RepairKey
from npuport.porting.search.evaluate import Evaluation, Test, VerifiedBuild, evaluate, judge, on_cases, probe
from npuport.porting.search.failure import PortFailure, check_share, inexact, name_blamed, out_of_time
from npuport.porting.search.holdout import HoldOut
from npuport.porting.search.locate import REPRODUCERS, FaultySubgraph, Locator, narrow_fault
from npuport.porting.search.loop import run_search
from npuport.porting.search.repair import repair, repair_named_crash, without_hanging_rule
from npuport.porting.search.tune import tune
from npuport.reference.cases import Case

# A second build is kept only if it has this share of the first one's error, since rounding scatters by as much.
BETTER = 0.8

Built = TypeVar("Built")

log = logging.getLogger(__name__)


def replay(context: BucketContext, plan: Plan, repairs: bool = False) -> VerifiedBuild:
    """Build a plan as it is, once. With `repairs`, a failure of the compiler is repaired."""
    try:
        strategy = FloatStrategy(context, plan)
        while (deployment := context.deploy(strategy.plan)).failure and repairs:
            strategy.repair(deployment, evaluate(deployment, None))
        result = judge(context, deployment, context.cases)
    except OutOfTime:
        raise out_of_time(context, plan, None, None) from None
    if isinstance(result, Evaluation):
        advice = "Convert without --plan to search for one that does."
        problem = result.problem + name_blamed(deployment)
        raise PortFailure(f"The plan does not hold: {problem}\n  {advice}", plan, result)
    return _check_work_share(context, result, None)


def search(context: BucketContext, plan: Plan, hint: Plan | None = None) -> VerifiedBuild:
    """`hint` has worked for other shapes of this graph, and is tried first."""
    strategy = FloatStrategy(context, context.lowering.supported(plan))
    try:
        if hint and (verified := _try_hint(context, hint)):
            return _check_work_share(context, verified, None)
        return _check_work_share(context, strategy.search(), strategy.faulty)
    except OutOfTime:
        raise out_of_time(context, strategy.plan, strategy.fault, strategy.faulty) from None


def _analyse_ranges(context: BucketContext, plan: Plan) -> tuple[Plan, tuple[str, ...]]:
    """The plan after the repairs of faults that no build here would show; with a warning if it could not be told."""
    try:
        return keep_within_fp16(context, plan), ()
    except PortError as error:
        log.info("The ranges could not be measured: %s", error)
        return plan, ("ONNX Runtime could not measure this graph's ranges, so fp16 may overflow on a board.",)


def _analyse_and_build(
    context: BucketContext, given: Plan, build: Callable[[BucketContext, Plan], Built]
) -> tuple[Plan, tuple[str, ...], Built | None]:
    """Most plans need no repair of their ranges, so the build starts at once. It is None if the plan has changed."""
    if is_large(context.lowering.prepared):
        return *_analyse_ranges(context, given), None
    with context.pool.speculate(lambda pool: build(replace(context, pool=pool), given)) as take:
        plan, warnings = _analyse_ranges(context, given)
        if plan != given:
            return plan, warnings, None
        context.while_building()
        return plan, warnings, take()


def _try_hint(context: BucketContext, hint: Plan) -> VerifiedBuild | None:
    plan, warnings, built = _analyse_and_build(context, context.lowering.supported(hint), BucketContext.deploy)
    deployment = built or context.deploy(plan)
    if isinstance(result := judge(context, deployment, context.cases), VerifiedBuild):
        return replace(result, warnings=warnings)
    context.pool.discard(deployment)
    return None


def _check_work_share(context: BucketContext, verified: VerifiedBuild, faulty: FaultySubgraph | None) -> VerifiedBuild:
    deployment = verified.deployment
    check_share(context, deployment.plan, cpu_nodes(deployment.parts) | left_on_cpu(deployment), faulty)
    return verified


class FloatStrategy:
    def __init__(self, context: BucketContext, plan: Plan) -> None:
        self._context, self._samples, self.plan = context, HoldOut(context), plan
        self._built: CompiledPlan | None = None
        self._banned: set[RepairKey] = set()
        self._before: Plan | None = None
        self._rounding_reduced = False
        self.fault: Evaluation | None = None
        self.faulty: FaultySubgraph | None = None

    def search(self) -> VerifiedBuild:
        given = self.plan
        self._check_share()
        log.info("Building for %s", self._context.pool.target.name)
        self.plan, warnings, built = _analyse_and_build(self._context, given, tune)
        first, verified = self.plan, self._find_passing(built)
        # A later rewrite may have replaced nodes that were looked after.
        if (warnings or first != given) and verified.deployment.plan.rewrites != first.rewrites:
            self.plan, warnings = _analyse_ranges(self._context, verified.deployment.plan)
            if self.plan != verified.deployment.plan:
                self._context.pool.discard(verified.deployment)
                self._before = None
                verified = self._find_passing(None)
        return replace(verified, warnings=(*verified.warnings, *warnings))

    def propose(self) -> CompiledPlan:
        self._built = self._widen_margin(self._built or self._context.deploy(self.plan))
        self.plan = self._built.plan
        return self._built

    def repair(self, deployment: CompiledPlan, fault: Evaluation) -> None:
        self.fault, self._built = fault, None
        log.info("Looking for the cause: %s", fault.problem)
        self.plan = self._find_repair(deployment, fault)
        self._context.pool.discard(deployment)
        self._check_share()

    def has_margin(self, verified: VerifiedBuild) -> bool:
        return True  # `propose` has widened it as far as it can.

    def learn(self, deployment: CompiledPlan, fault: Evaluation, case: Case) -> None:
        """The same build is judged again, with this case."""

    def accept(self, verified: VerifiedBuild) -> VerifiedBuild:
        return verified

    def _find_passing(self, built: list[CompiledPlan] | None) -> VerifiedBuild:
        """A first build that passes well needs no search, so all its samples count as held out."""
        context, used = self._context, self._samples.used
        self._check_share()
        built = built or tune(context, self.plan)
        # Only a finished build has a layer table, so crashes are repaired before speed is looked at.
        while built[0].failure:
            for other in built[1:]:
                context.pool.discard(other)
            self.repair(built[0], evaluate(built[0], None))
            built = tune(context, self.plan)
        self._built = built[0]
        if isinstance(result := judge(context, built[0], context.cases), Evaluation):
            if all(each.plan != self.plan for each in built):
                built.append(context.deploy(self.plan))
            self._built = next((b for b in built[1:] if isinstance(judge(context, b, used), VerifiedBuild)), built[0])
        for other in built:
            if other is not self._built:
                context.pool.discard(other)
        if isinstance(result, VerifiedBuild) and result.comparison.severity <= THIN and not self.fault:
            return result
        return run_search(context, self._samples, self)

    def _check_share(self) -> None:
        check_share(self._context, self.plan, cpu_nodes(self._context.lowering.parts(self.plan)), self.faulty)

    def _widen_margin(self, deployment: CompiledPlan) -> CompiledPlan:
        """Once, where a build passes or fails narrowly, one with less rounding error, if that turns out better."""
        context, used = self._context, self._samples.used

        def severity(of: CompiledPlan, cases: Sequence[Case]) -> float:
            return evaluate(of, on_cases(context, cases)).severity

        if self._rounding_reduced or (before := severity(deployment, used)) > NARROW:
            return deployment
        if before <= THIN:
            if not self._samples.held or not THIN < severity(deployment, context.cases) <= NARROW:
                return deployment
            self._samples.release_worst(deployment)
            before = severity(deployment, used)
        self._rounding_reduced = True
        log.info("The margin is thin; reducing the rounding error")
        if (plan := reduce_rounding_error(context, deployment.plan, used, before)) == deployment.plan:
            return deployment
        deployment.close()
        other = context.deploy(plan)
        better = severity(other, used) < BETTER * before and isinstance(judge(context, other, used), VerifiedBuild)
        context.pool.discard(deployment if better else other)
        return other if better else deployment

    def _find_repair(self, deployment: CompiledPlan, fault: Evaluation) -> Plan:
        context, plan = self._context, deployment.plan
        fault = narrow_fault(context, deployment, fault, self._samples.used)
        test = fault.test or on_cases(context, self._samples.used[:REPRODUCERS])
        deployment.close()
        stages = [part.nodes for part in deployment.parts if not part.on_cpu]
        if deployment.failure and not deployment.failure[0].on_cpu:
            part, error = deployment.failure
            if cured := without_hanging_rule(context, plan, part, error) or repair_named_crash(context, plan, error):
                log.info("  %s", cured.repairs[len(plan.repairs)].action)
                return cured
            stages = [part.nodes]
        elif not probe(context, plan, (), test).passed:
            return self._drop_wrong_rewrite(plan, test)
        elif deployment.failure or not stages:
            raise PortFailure(f"A CPU stage cannot be built: {fault.problem}", plan, fault)
        previous, self.faulty = self.faulty, Locator(context, plan, fault).locate(stages, list(deployment.blamed))
        log.info("  It is at %s", describe(self.faulty.nodes))
        if previous and set(previous.nodes) <= set(self.faulty.nodes) and self._before and self._before.cpu == plan.cpu:
            log.info("  The last repair did not hold in the whole graph, and is undone")
            self._banned.add(plan.repairs[-1].key)
            plan = self._before
        self._before = plan
        repaired = repair(context, plan, fault, self.faulty, test, self._banned)
        log.info("  %s", repaired.repairs[len(plan.repairs)].action)
        return repaired

    def _drop_wrong_rewrite(self, plan: Plan, test: Test) -> Plan:
        """The graph is wrong before any compiler has seen it."""
        for count in range(len(plan.rewrites) + 1):
            if not (result := probe(self._context, Plan(rewrites=plan.rewrites[:count]), (), test)).passed:
                break
        if count == 0:
            raise inexact(self._context, plan, result)
        wrong = plan.rewrites[count - 1]
        log.info("  The rewrite %s does not hold for this model, and is dropped", wrong.rule)
        self._banned.add(("rewrite", wrong.rule))
        kept = {
            "rewrites": tuple(step for step in plan.rewrites if step != wrong),
            "repairs": tuple(each for each in plan.repairs if each.nodes != wrong.nodes),
        }
        return plan.model_copy(update=kept)

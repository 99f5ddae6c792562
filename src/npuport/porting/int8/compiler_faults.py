"""Locates and repairs the faults that a compiler shows only with INT8 layers."""

import logging
from collections.abc import Callable, Collection, Sequence

from npuport.graph.rewrites import RULES
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.context import BucketContext
from npuport.porting.building.figures import in_int8
from npuport.porting.building.nodes import describe, names
from npuport.porting.building.timing import cost
from npuport.porting.plan import Plan, Repair
from npuport.porting.search.evaluate import Evaluation, on_cases
from npuport.porting.search.failure import PortFailure, extract_faulty
from npuport.porting.search.holdout import HoldOut
from npuport.porting.search.locate import REPRODUCERS, FaultySubgraph, Locator, narrow_fault
from npuport.porting.search.repair import repair

_COMPILER_FIELDS = ("cpu", "exposed", "cuts", "disabled_rules")

log = logging.getLogger(__name__)


class QuantizationFailed(PortFailure):
    """No set of INT8 layers was found that passes."""


def _without_rules(plan: Plan, rules: Sequence[str], reason: str) -> Plan:
    action = f"Turned off the compiler's rule {', '.join(rules)}"
    return plan.adding(
        Repair(kind="disabled_rule", subject=rules[0], action=action, reason=reason), disabled_rules=rules
    )


def builds_alike(first: Plan, second: Plan) -> bool:
    return all(getattr(first, field) == getattr(second, field) for field in ("int8", *_COMPILER_FIELDS))


class CompilerFaults:
    """`exclude` keeps the named nodes out of INT8 for a reason, and returns whether any of them was in."""

    def __init__(
        self, context: BucketContext, samples: HoldOut, exclude: Callable[[Collection[str], str], bool]
    ) -> None:
        self._context, self._samples, self._exclude = context, samples, exclude
        self._faulty: FaultySubgraph | None = None
        self._repairs = Plan()
        """Those of the faults that no choice of layers cures."""

    def add_repairs(self, plan: Plan) -> Plan:
        return plan.adding(**{field: getattr(self._repairs, field) for field in ("repairs", *_COMPILER_FIELDS)})

    def give_up(self, message: str, plan: Plan) -> QuantizationFailed:
        place = f"\n  The last fault found was at {describe(self._faulty.nodes)}." if self._faulty else ""
        return QuantizationFailed(message + place, plan, None, extract_faulty(self._context, self._faulty))

    def build(self, plan: Plan) -> CompiledPlan:
        """If the compiler puts layers back into floats, it is built without the rules that do so, unless slower."""
        context, target = self._context, self._context.pool.target
        deployment = context.deploy(plan)
        applied = {rule for compiled in deployment.compiled for rule in compiled.rules}
        rules = [rule for rule in target.int8.widening_rules if rule in applied]
        if deployment.failure or not (rules and plan.int8) or len(in_int8(deployment)) >= len(plan.int8.nodes):
            return deployment
        reason = "it takes layers out of INT8"
        other = context.deploy(_without_rules(plan, rules, reason))
        better = cost(other) <= cost(deployment)
        context.pool.discard(deployment if better else other)
        if better:
            self._repairs = _without_rules(self._repairs, rules, reason)
        return other if better else deployment

    def cure(self, deployment: CompiledPlan, fault: Evaluation) -> None:
        """Turn off one of the compiler's rules, or else keep the layer at fault in floats."""
        context, whole = self._context, fault
        if self._exclude(names(deployment.blamed), fault.problem):
            return
        if fault.error and (
            suspects := [rule for rule in context.pool.target.int8.suspect_rules if rule in fault.rules]
        ):
            self._repairs = _without_rules(self._repairs, suspects, fault.problem)
            return
        log.info("Looking for the cause: %s", fault.problem)
        fault = narrow_fault(context, deployment, fault, self._samples.used)
        deployment.close()
        parts = [deployment.failure[0]] if deployment.failure else deployment.parts
        stages = [part.nodes for part in parts if not part.on_cpu]
        if not stages:
            raise QuantizationFailed(f"With INT8, {whole.problem}", deployment.plan, whole)
        earlier, faulty = self._faulty, Locator(context, deployment.plan, fault).locate(stages)
        self._faulty, reason = faulty, f"at {describe(faulty.nodes)}, {faulty.evaluation.problem}"
        # A compiler that fails on several nodes together, or in the same way at a second place, has a faulty rule.
        again = earlier and earlier.evaluation.signature == faulty.evaluation.signature
        by_rule = fault.error and (again or len(faulty.nodes) > 1)
        cured = self._find_compiler_repair(deployment.plan, fault, faulty) if by_rule else None
        if not cured or cured.cpu != deployment.plan.cpu:
            # A float node can fail by the INT8 tensors around it.
            around = [other for node in faulty.nodes for other in (*node.predecessors(), *node.successors())]
            if self._exclude(names(faulty.nodes), reason) or self._exclude(names(around), reason):
                return
            cured = cured or self._find_compiler_repair(deployment.plan, fault, faulty)
        log.info("  %s", cured.repairs[-1].action)
        added = {
            name: getattr(cured, name)[len(getattr(deployment.plan, name)) :] for name in ("repairs", *_COMPILER_FIELDS)
        }
        self._repairs = self._repairs.adding(**added)

    def _find_compiler_repair(self, plan: Plan, fault: Evaluation, faulty: FaultySubgraph) -> Plan:
        """As in floats, but with no rewrite, since that would make tensors without a range."""
        test = fault.test or on_cases(self._context, self._samples.used[:REPRODUCERS])
        return repair(self._context, plan, fault, faulty, test, [("rewrite", name) for name in RULES])

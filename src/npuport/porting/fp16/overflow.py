"""Keeps a plan within fp16 on a board. The simulator and x86 compute more widely, so the gate cannot see to that."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from npuport.arrays import Tensors
from npuport.errors import PortError
from npuport.graph.partition import connected
from npuport.graph.precision.fp16.exponents import Exponents, choose
from npuport.graph.precision.fp16.probe import RangeProbe
from npuport.graph.precision.fp16.spans import LARGEST, SMALLEST, Span, Spans
from npuport.porting.building.context import BucketContext, keep_in_float32
from npuport.porting.building.figures import cpu_nodes
from npuport.porting.building.nodes import describe, names
from npuport.porting.fp16.exactness import keep_exact
from npuport.porting.plan import Extreme, Plan, Repair, Rewrite
from npuport.porting.probes.extremes import LOUDEST, Probes
from npuport.reference.activations import HasInputs, observe
from npuport.reference.cases import Case
from npuport.targets.protocol import HasFp16Kernels

# The loud probe reaches further than more samples would, and each costs a run of the graph.
MOST_CASES = 8
FP16_MAX = 65504
# A repair for inputs that no sample is like may take this share of the work out of fp16.
CHEAP_SHARE = 0.01
_PROBED = {"loud": f"at {LOUDEST} times their level", "silent": "on silence"}


@dataclass(frozen=True)
class _Risk:
    """A connected run of nodes around values that fp16 cannot hold, and the worst place in it."""

    run: Sequence[ir.Node]
    node: ir.Node
    place: str
    span: Span

    @property
    def overflows(self) -> bool:
        return self.span.peak > LARGEST

    @property
    def excess(self) -> float:
        return self.span.peak / LARGEST if self.overflows else SMALLEST / max(self.span.floor, 1e-300)

    def explain(self, inputs: str) -> str:
        place = f"{self.place} {describe([self.node])}"
        if self.overflows:
            where = "beyond" if self.span.peak > FP16_MAX else "too near"
            return f"{place} reach {self.span.peak:.3g} {inputs}, {where} the {FP16_MAX} of a board's fp16"
        return f"{place} matter down to {self.span.floor:.3g} {inputs}, which a board's fp16 rounds away"


def keep_within_fp16(context: BucketContext, plan: Plan) -> Plan:
    """The plan with each run at risk rescaled, or else in float32, or else on the CPU."""
    target = context.lowering.target
    if not target.has_fp16:
        return plan
    if (
        isinstance(target, HasFp16Kernels)
        and context.options.precision == "fp16"
        and not context.options.fp16_arithmetic
    ):
        return keep_exact(context, plan, uses_fp16=False)
    plan, cases = keep_exact(context, plan, uses_fp16=True), _spread(context.cases)
    probes = Probes(context, context.cases) if context.takes_user_inputs else None
    gains: dict[Extreme, float] = {"loud": LOUDEST, "silent": 0} if probes and probes.signals else {}
    extremes = {name: probes.at_gain(gain) for name, gain in gains.items() if probes and name not in plan.beyond_fp16}
    meter = _Meter(context)
    with contextlib.suppress(PortError):  # The original may refuse a probe.
        if extremes and not meter.measure(plan, [*cases, *extremes.values()])[2]:
            return plan
    where, beyond = "on the samples", []
    best = _repair(context, meter, plan, cases, where)
    for name, probe in extremes.items():
        with contextlib.suppress(PortError):
            if not meter.measure(best, [*cases, probe])[2]:
                cases = [*cases, probe]
            elif _is_cheap(
                context, best, wider := _repair(context, meter, plan, [*cases, probe], f"{where} or {_PROBED[name]}")
            ):
                best, cases, where = wider, [*cases, probe], f"{where} or {_PROBED[name]}"
            else:
                beyond.append(name)
    return best.adding(beyond_fp16=beyond)


def _repair(context: BucketContext, meter: "_Meter", plan: Plan, cases: Sequence[HasInputs], where: str) -> Plan:
    nodes, spans, risks = meter.measure(plan, cases)
    if (rescaled := _rescaled(plan, nodes, spans, risks, context.lowering.target.has_float32, where)) != plan:
        plan, risks = rescaled, meter.measure(rescaled, cases)[2]
    for group in _by_cause(risks):
        plan = keep_in_float32(context, plan, [node for risk in group for node in risk.run], _reason(group, where))
    return plan


def _is_cheap(context: BucketContext, before: Plan, after: Plan) -> bool:
    """Whether a repair adds no stage on the target, and takes next to none of the work out of fp16."""
    stages = [sum(not part.on_cpu for part in context.lowering.parts(plan)) for plan in (before, after)]
    wide = [{*names(cpu_nodes(context.lowering.parts(plan))), *plan.full_precision} for plan in (before, after)]
    moved = sum(context.macs.get(name, 0) for name in wide[1] - wide[0])
    return stages[1] == stages[0] and moved <= CHEAP_SHARE * sum(context.macs.values())


def _spread(cases: Sequence[Case]) -> list[HasInputs]:
    return list(cases[:: -(-len(cases) // MOST_CASES)])


def measure_spans(context: BucketContext, plan: Plan) -> Spans:
    return _Meter(context).find_spans(plan, _spread(context.cases))


class _Meter:
    """Measures the ranges in plans. Each case runs once in each graph."""

    def __init__(self, context: BucketContext) -> None:
        self._context = context
        self._runs: dict[tuple[Rewrite, ...], tuple[RangeProbe, dict[HasInputs, Tensors]]] = {}

    def find_spans(self, plan: Plan, cases: Sequence[HasInputs]) -> Spans:
        model = self._context.lowering.graph(plan)
        if plan.rewrites not in self._runs:
            self._runs[plan.rewrites] = RangeProbe(model, set(names(model.graph))), {}
        probe, results = self._runs[plan.rewrites]
        figures, new = probe.model.graph.outputs, [case for case in cases if case not in results]
        if figures and new:
            results.update(zip(new, observe(probe.model, figures, new, self._context.pool.scratch), strict=True))
        return Spans(list(model.graph), probe.extremes(results[case] for case in cases if figures))

    def measure(self, plan: Plan, cases: Sequence[HasInputs]) -> tuple[list[ir.Node], Spans, list[_Risk]]:
        """The nodes that would compute in fp16, their spans, and the runs of them that are at risk."""
        lowering = self._context.lowering
        wide = {*names(cpu_nodes(lowering.parts(plan))), *plan.full_precision}
        nodes = [node for node in lowering.graph(plan).graph if node.name not in wide]
        spans = self.find_spans(plan, cases) if nodes else Spans([], {})
        risky = [node for node in nodes if spans.at_risk(node)]
        return nodes, spans, [_risk([node for node in risky if node in run], spans) for run in connected(risky)]


def _risk(run: Sequence[ir.Node], spans: Spans) -> _Risk:
    found = []
    for node in run:
        found.append(_Risk(run, node, "the squares inside", spans.inside(node)))
        for value in spans.around(node):
            place = "the results of" if value.producer() is node else "the operands of"
            found.append(_Risk(run, node, place, spans.of(value)))
    return max(found, key=lambda risk: risk.excess)


def _rescaled(
    plan: Plan, nodes: Sequence[ir.Node], spans: Spans, risks: Sequence[_Risk], has_float32: bool, where: str
) -> Plan:
    places = {node: index for index, node in enumerate(nodes)}
    taken = {node for risk in risks for node in risk.run}
    for group in _by_cause(risks):
        exponents: Exponents = {}
        cured = []
        for risk in group:
            others = taken.difference(risk.run)
            free = {node: index for node, index in places.items() if node not in others}
            if chosen := choose(risk.run, free, spans, has_float32=has_float32):
                exponents |= chosen
                taken.update(chosen)
                cured.append(risk)
        if cured:
            step = Rewrite(rule="rescale", nodes=names(exponents), arguments=tuple(exponents.values()))
            action = f"Rescaled exactly, by powers of two: {describe(list(exponents))}"
            plan = plan.adding(
                Repair(kind="other", action=action, reason=_reason(cured, where), nodes=step.nodes), rewrites=[step]
            )
    return plan


def _by_cause(risks: Iterable[_Risk]) -> Iterable[list[_Risk]]:
    """The same trouble in each block of a deep model is one repair."""
    groups: dict[tuple[str, str, bool], list[_Risk]] = {}
    for risk in risks:
        groups.setdefault((risk.node.op_type, risk.place, risk.overflows), []).append(risk)
    return groups.values()


def _reason(risks: Sequence[_Risk], where: str) -> str:
    worst = max(risks, key=lambda risk: risk.excess)
    return worst.explain(where) + (f" (the worst of {len(risks)} such places)" if len(risks) > 1 else "")

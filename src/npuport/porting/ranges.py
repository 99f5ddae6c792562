"""Keeps a plan within fp16 on a board. The simulator and x86 compute more widely, so the gate cannot see to that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from npuport.graph.partition import connected
from npuport.graph.ranges.exponents import Exponents, choose
from npuport.graph.ranges.probe import Probe
from npuport.graph.ranges.spans import LARGEST, SMALLEST, Span, Spans
from npuport.porting.figures import cpu_nodes
from npuport.porting.job import Job, describe, names
from npuport.porting.observing import observe
from npuport.porting.plan import Plan, Repair, Rewrite
from npuport.targets.protocol import HasFp16Kernels

MOST_CASES = 8
FP16_MAX = 65504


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

    @property
    def reason(self) -> str:
        place = f"{self.place} {describe([self.node])}"
        if self.overflows:
            where = "beyond" if self.span.peak > FP16_MAX else "too near"
            return f"{place} reach {self.span.peak:.3g} on the samples, {where} the {FP16_MAX} of a board's fp16"
        return f"{place} matter down to {self.span.floor:.3g} on the samples, which a board's fp16 rounds away"


def within_fp16(job: Job, plan: Plan) -> Plan:
    """The plan with each run at risk rescaled, or else in float32, or else on the CPU."""
    target = job.lowering.target
    if isinstance(target, HasFp16Kernels) and job.wishes.precision == "fp16" and not job.wishes.fp16_arithmetic:
        return plan  # Nothing will compute in fp16.
    nodes, spans, risks = _measure(job, plan)
    if not risks or not target.has_fp16:
        return plan
    if (rescaled := _rescaled(plan, nodes, spans, risks, target.has_float32)) != plan:
        plan, risks = rescaled, _measure(job, rescaled)[2]
    for group in _by_cause(risks):
        moved = [node for risk in group for node in risk.run]
        verb, field = ("Kept in float32", "full_precision") if target.has_float32 else ("Moved to the CPU", "cpu")
        repair = Repair(action=f"{verb}: {describe(moved)}", reason=_reason(group), nodes=names(moved))
        plan = plan.adding(repair, **{field: repair.nodes})
    return plan


def measure_spans(job: Job, plan: Plan) -> Spans:
    model = job.lowering.graph(plan)
    probe = Probe(model, set(names(model.graph)))
    cases = job.cases[:: -(-len(job.cases) // MOST_CASES)]
    figures = probe.model.graph.outputs
    extremes = probe.extremes(observe(probe.model, figures, cases, job.workshop.scratch) if figures else ())
    return Spans(list(model.graph), extremes)


def _measure(job: Job, plan: Plan) -> tuple[list[ir.Node], Spans, list[_Risk]]:
    """The nodes that would compute in fp16, their spans, and the runs of them that are at risk."""
    model, wide = job.lowering.graph(plan), {*names(cpu_nodes(job.lowering.parts(plan))), *plan.full_precision}
    nodes = [node for node in model.graph if node.name not in wide]
    spans = measure_spans(job, plan) if nodes else Spans([], {})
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


def _rescaled(plan: Plan, nodes: Sequence[ir.Node], spans: Spans, risks: Sequence[_Risk], has_float32: bool) -> Plan:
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
            plan = plan.adding(Repair(action=action, reason=_reason(cured), nodes=step.nodes), rewrites=[step])
    return plan


def _by_cause(risks: Iterable[_Risk]) -> Iterable[list[_Risk]]:
    """The same trouble in each block of a deep model is one repair."""
    groups: dict[tuple[str, str, bool], list[_Risk]] = {}
    for risk in risks:
        groups.setdefault((risk.node.op_type, risk.place, risk.overflows), []).append(risk)
    return groups.values()


def _reason(risks: Sequence[_Risk]) -> str:
    worst = max(risks, key=lambda risk: risk.excess)
    return worst.reason + (f" (the worst of {len(risks)} such places)" if len(risks) > 1 else "")

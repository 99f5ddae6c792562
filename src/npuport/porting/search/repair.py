"""Turns a located fault into a new plan. Repairs are tried on the faulty subgraph alone, the cheapest first."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from npuport.graph.cost import macs
from npuport.graph.ir.cut import producers
from npuport.graph.ir.values import constant, shape
from npuport.graph.partition import Part
from npuport.graph.rewrites import RULES
from npuport.parity.checks.finding import BROKEN
from npuport.porting.building.context import BucketContext
from npuport.porting.building.figures import left_on_cpu
from npuport.porting.building.nodes import describe, is_made_by, keep_on_cpu, names
from npuport.porting.plan import Plan, Repair, RepairKey
from npuport.porting.search.evaluate import Evaluation, Test, evaluate, probe
from npuport.porting.search.locate import FaultySubgraph
from npuport.targets.protocol import BuildError

# Of each kind of repair, no more than this many are tried on one faulty subgraph.
MOST_TRIES = 6


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    """The repair of the faulty subgraph."""
    everywhere: Plan | None = None
    """The same repair of its twins too, which saves locating each."""


def repair(
    context: BucketContext,
    plan: Plan,
    fault: Evaluation,
    faulty: FaultySubgraph,
    test: Test,
    banned: Collection[RepairKey],
) -> Plan:
    """The first repair that cures the faulty subgraph. If none does, all of it goes to the CPU.

    `banned` has the repairs that have failed before.
    """
    known = set(names(context.lowering.graph(plan).graph))
    reason = f"at {describe(faulty.nodes)}, {faulty.evaluation.problem}"
    offered = itertools.chain(
        _rewrites(context, plan, faulty, reason, banned, last_resort=False),
        _disabled_rules(plan, faulty, reason),
        _barriers(plan, faulty.nodes, reason),
        _rewrites(context, plan, faulty, reason, banned, last_resort=True),
        _single_nodes(plan, faulty.nodes, reason),
    )
    candidates = (each for each in offered if each.plan.repairs[-1].key not in banned)

    def severity(candidate: Candidate) -> float:
        made = set(names(context.lowering.graph(candidate.plan).graph)) - known
        deployment = context.deploy(candidate.plan, made.union(names(faulty.nodes)))
        try:
            # Without one of its rules, the compiler may get by with multiplying on the CPU, which cures nothing.
            if candidate.plan.disabled_rules != plan.disabled_rules and any(map(macs, left_on_cpu(deployment))):
                return math.inf
            return evaluate(deployment, test).severity
        finally:
            context.pool.discard(deployment)

    # An error that is only made smaller would be found again, so a cure must take most of it away.
    limit = min(fault.threshold, faulty.evaluation.severity / 2, 1.0)
    while batch := list(itertools.islice(candidates, context.pool.width)):
        for candidate, found in zip(batch, context.pool.map(severity, batch), strict=True):
            if found < limit:
                return context.lowering.supported(candidate.everywhere or candidate.plan)
    nodes = _twins(context, plan, faulty.nodes[0]) if len(faulty.nodes) == 1 and limit == 1 else faulty.nodes
    return keep_on_cpu(plan, nodes, reason, "Moved to")


def repair_named_crash(context: BucketContext, plan: Plan, error: BuildError) -> Plan | None:
    """Where a crash names the compiler's rule: the rewrites known to avoid it, or else the plan without that rule."""

    def builds(candidate: Plan) -> bool:
        deployment = context.deploy(candidate)
        context.pool.discard(deployment)
        if deployment.failure:  # A crash in another rule is another fault.
            return deployment.failure[1].crashed_in not in (None, error.crashed_in)
        return not any(map(macs, left_on_cpu(deployment)))

    if not error.crashed_in:
        return None
    rewritten = context.lowering.supported(context.lowering.with_rules(plan, error.cures, str(error)))
    candidates = [rewritten] * (rewritten != plan) + list(_without_each_rule(plan, [error.crashed_in], str(error), ()))
    return next(itertools.compress(candidates, context.pool.map(builds, candidates)), None)


def without_hanging_rule(context: BucketContext, plan: Plan, part: Part, error: BuildError) -> Plan | None:
    """Each step of a bisection would wait for the hang again, so the rules that ran last are tried first."""

    def hangs(candidate: Plan) -> bool:
        deployment = context.pool.deploy(context.lowering.graph(candidate), candidate, [part])
        context.pool.discard(deployment)
        return bool(deployment.failure and deployment.failure[1].hung)

    candidates = _without_each_rule(plan, error.rules if error.hung else (), str(error), ())
    while batch := list(itertools.islice(candidates, context.pool.width)):
        for candidate, still in zip(batch, context.pool.map(hangs, batch), strict=True):
            if not still:
                return candidate
    return None


def _without_each_rule(plan: Plan, rules: Sequence[str], reason: str, nodes: Sequence[ir.Node]) -> Iterator[Plan]:
    for rule in [rule for rule in rules if rule not in plan.disabled_rules][:MOST_TRIES]:
        action = f"Turned off the compiler's rule {rule}"
        repair = Repair(kind="disabled_rule", subject=rule, action=action, reason=reason, nodes=names(nodes))
        yield plan.adding(repair, disabled_rules=[rule])


def _rewrites(
    context: BucketContext,
    plan: Plan,
    faulty: FaultySubgraph,
    reason: str,
    banned: Collection[RepairKey],
    *,
    last_resort: bool,
) -> Iterator[Candidate]:
    by_name = {str(node.name): node for node in context.lowering.graph(plan).graph}
    # A rule is anchored at the last node of its pattern, which the fault may not need.
    near = {*faulty.nodes, *(reader for node in faulty.nodes for reader in node.successors())}
    kinds = {node.op_type for node in near}
    for name, rule in RULES.items():
        if ("rewrite", name) in banned or rule.last_resort != last_resort or kinds.isdisjoint(rule.op_types):
            continue
        matches = context.lowering.matches(plan, name)
        # A rule that is applied to its own result would never end.
        if inside := [each for each in matches if by_name[each] in near and not is_made_by(each, name)]:
            forms = {_form(by_name[each]) for each in inside}
            alike = [each for each in matches if _form(by_name[each]) in forms]
            wider = context.lowering.rewritten(plan, name, alike, reason)
            yield Candidate(context.lowering.rewritten(plan, name, inside, reason), wider)


def _disabled_rules(plan: Plan, faulty: FaultySubgraph, reason: str) -> Iterator[Candidate]:
    # Without a rule the simulator may keep a layer in float32 that a board holds in fp16. That is no cure for NaN.
    if faulty.evaluation.comparison and faulty.evaluation.severity >= BROKEN:
        return
    yield from map(Candidate, _without_each_rule(plan, faulty.evaluation.rules, reason, faulty.nodes))


def _barriers(plan: Plan, nodes: Sequence[ir.Node], reason: str) -> Iterator[Candidate]:
    inside = set(nodes)
    readers = [node for node in nodes if not inside.isdisjoint(producers(node))]
    tensors = {
        str(value.name): value for node in readers for value in node.inputs if value and value.producer() in inside
    }
    for name in _spread([name for name in tensors if name not in plan.exposed]):
        action = f'Made "{name}" an output of its stage, against fusion'
        repair = Repair(kind="exposed", subject=name, action=action, reason=reason, nodes=names(nodes))
        yield Candidate(plan.adding(repair, exposed=[name]))
    for name in _spread([name for name in names(readers) if name not in plan.cuts]):
        action = f'Started a new stage at "{name}", against fusion'
        repair = Repair(kind="cut", subject=name, action=action, reason=reason, nodes=names(nodes))
        yield Candidate(plan.adding(repair, cuts=[name]))


def _single_nodes(plan: Plan, nodes: Sequence[ir.Node], reason: str) -> Iterator[Candidate]:
    if len(nodes) > 1:
        for node in sorted(nodes, key=macs)[:MOST_TRIES]:
            yield Candidate(keep_on_cpu(plan, [node], reason, "Moved to"))


def _spread(items: Sequence[str]) -> Sequence[str]:
    return items[:: -(-len(items) // MOST_TRIES) or 1]


def _form(node: ir.Node) -> tuple[object, ...]:
    """The operator, its attributes and its ranks."""
    attributes = sorted((name, repr(attribute.value)) for name, attribute in node.attributes.items())
    ranks = [len(shape(value) or ()) for value in (*node.inputs, *node.outputs) if value]
    return node.op_type, tuple(attributes), tuple(ranks)


def _twins(context: BucketContext, plan: Plan, faulty: ir.Node) -> list[ir.Node]:
    """The nodes that a compiler cannot tell from this one. A fault of theirs that depends on values is no reason."""

    def identity(node: ir.Node) -> tuple[object, ...]:
        operands = [(shape(v), None if (c := constant(v)) is None else c.tobytes()) for v in node.inputs if v]
        return _form(node), operands

    if probe(context, plan, {str(faulty.name)}, None).passed:
        return [faulty]
    wanted = identity(faulty)
    candidates = (
        n for n in context.lowering.graph(plan).graph if n.op_type == faulty.op_type and n.name not in plan.cpu
    )
    return [node for node in candidates if identity(node) == wanted]

"""The layers of a plan that may run in INT8, and the plan that has some of them so."""

from collections.abc import Callable, Collection, Iterable, Sequence

import onnx_ir as ir

from npuport.errors import InputError
from npuport.graph.cost import macs
from npuport.graph.decoding_tail import is_expectation
from npuport.graph.ir.cut import ancestors, descendants, extract
from npuport.graph.precision import gptq
from npuport.graph.precision.int8.cpu_weights import shrink
from npuport.graph.precision.int8.record import Quantisation
from npuport.graph.precision.int8.units import Unit, find_units
from npuport.porting.building.context import BucketContext
from npuport.porting.building.nodes import describe, keep_on_cpu, matching, names
from npuport.porting.plan import Plan, Repair, Rewrite

Values = Sequence[ir.Value]


def prepare_for_int8(context: BucketContext, plan: Plan) -> Plan:
    """With the target's INT8 forms, and with the norms folded that a compiler would fold after our rounding."""
    target = context.pool.target

    def is_own(name: str) -> bool:
        """What a rewrite has added was tuned for floats. Without fp16, the parts of the model's own products count."""
        return name in context.macs or (not target.has_fp16 and bool(context.macs.get(name.rpartition("/")[0])))

    for rule in target.int8.rules:
        if own := list(filter(is_own, context.lowering.matches(plan, rule))):
            plan = context.lowering.rewritten(plan, rule, own, f"{target.name} takes it in INT8 in this form only")
    pinned = {*plan.cpu, *plan.cuts, *plan.exposed, *plan.full_precision}
    layers = gptq.foldable(context.lowering.graph(plan), pinned)
    nodes = tuple(name for name in names(layer.node for layer in layers) if name not in plan.cpu)
    return plan.adding(rewrites=[Rewrite(rule="fold", nodes=nodes)]) if nodes else plan


def pinned_nodes(context: BucketContext, flag: str, patterns: Sequence[str], model: ir.Model) -> set[ir.Node]:
    """Patterns name the user's nodes. What a rewrite has made of one is named after it."""
    wanted = {name for pattern in patterns for name in names(matching(context.lowering.prepared, flag, pattern))}
    return {node for node in model.graph if node.name in wanted or str(node.name).rpartition("/")[0] in wanted}


def find_candidates(context: BucketContext, plan: Plan, *, ends: bool = False) -> tuple[list[Unit], set[Unit]]:
    """The units, and those of them that the user has pinned to INT8. `ends` adds those outside the layers."""
    model, scheme = context.lowering.graph(plan), context.pool.target.int8
    floats = pinned_nodes(context, "--fp16", context.options.fp16, model)
    forced = pinned_nodes(context, "--int8", context.options.int8, model)
    if both := [node for node in model.graph if node in floats and node in forced]:
        raise InputError(f"Both --fp16 and --int8 match {describe(both)}.")
    floats |= {node for node in model.graph if node.name in plan.full_precision}
    parts = [part for part in context.lowering.parts(plan) if not part.on_cpu]
    units = [unit for part in parts for unit in find_units(part.nodes, scheme, plan.exposed)]
    # Boxes and scores meet in a decoding tail, where one scale would wipe out the scores.
    heavy = [unit.nodes[0] for unit in units if unit.weighted and not is_expectation(unit.nodes[0])]
    body = ancestors(heavy) & descendants(model.graph, heavy) | forced
    units = [unit for unit in units if (ends or unit.nodes[0] in body) and floats.isdisjoint(unit.nodes)]
    return units, {unit for unit in units if not forced.isdisjoint(unit.nodes)}


def worthwhile(units: Sequence[Unit]) -> set[Unit]:
    """The layers with weights, and the units that join two of them. Elsewhere INT8 saves no conversion."""

    def reached(ordered: Iterable[Unit], ends: Callable[[Unit], tuple[Values, Values]]) -> set[Unit]:
        found: set[Unit] = set()
        tensors: set[ir.Value] = set()
        for unit in ordered:
            near, far = ends(unit)
            if unit.weighted or not tensors.isdisjoint(near):
                found.add(unit)
                tensors.update(far)
        return found

    after = reached(units, lambda unit: (unit.inputs, unit.outputs))
    return after & reached(reversed(units), lambda unit: (unit.outputs, unit.inputs))


def work(unit: Unit) -> int:
    return sum(map(macs, unit.nodes))


def with_units(context: BucketContext, plan: Plan, units: Sequence[Unit], calibrated: Quantisation) -> Plan:
    tensors = (str(value.name) for unit in units for value in unit.tensors)
    choice = Quantisation(
        nodes=names(node for unit in units for node in unit.nodes),
        ranges={name: calibrated.ranges[name] for name in tensors},
        corrections={u.name: calibrated.corrections[u.name] for u in units if u.name in calibrated.corrections},
    )
    plan = plan.model_copy(update={"int8": choice})
    placed = {*choice.nodes, *plan.cpu, *names(context.lowering.entry(plan))}
    return plan if context.pool.target.has_fp16 else _with_floats_on_cpu(context, plan, placed)


def _with_floats_on_cpu(context: BucketContext, plan: Plan, placed: Collection[str]) -> Plan:
    chip, rest = context.pool.target.name, [n for n in context.lowering.graph(plan).graph if n.name not in placed]
    in_float = {node for unit in find_candidates(context, plan)[0] if unit.weighted for node in unit.nodes}
    by_reason = {
        f"INT8 fails there or causes too much error, and {chip} has no fp16": [n for n in rest if n in in_float],
        f"{chip} runs only INT8 layers on its NPU": [n for n in rest if n not in in_float],
    }
    for reason, nodes in by_reason.items():
        plan = keep_on_cpu(plan, nodes, reason)
    return plan


def with_cpu_weights(context: BucketContext, plan: Plan) -> Plan:
    """The plan with INT8 weights in its CPU stages, if they have matrices worth it and none is pinned to floats."""
    model = context.lowering.graph(plan)
    parts = [part for part in context.lowering.parts(plan) if part.on_cpu]
    floats = pinned_nodes(context, "--fp16", context.options.fp16, model)
    if plan.int8 is None or any(node in floats for part in parts for node in part.nodes):
        return plan
    if context.lowering.write_programs(plan, context.lowering.parts(plan)):
        return plan  # A program's constants are float32.
    stages = (extract(model, part.nodes) for part in parts)
    if all(shrink(stage).graph.initializers.keys() == stage.graph.initializers.keys() for stage in stages):
        return plan
    repair = Repair(
        kind="int8", action="Put the CPU stages' matrices into INT8", reason="they take a quarter of the memory"
    )
    return plan.model_copy(update={"int8": plan.int8.model_copy(update={"cpu_weights": True})}).adding(repair)

"""Looks for a faster plan, and keeps it only where the time predicted from the compiler's layer table is shorter."""

import logging
from collections.abc import Callable, Collection

import onnx_ir as ir

from npuport.graph.cost import macs
from npuport.graph.ir.cut import ancestors, descendants, producers
from npuport.graph.rewrites import RULES
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.context import BucketContext
from npuport.porting.building.figures import left_on_cpu
from npuport.porting.building.lowering import Lowering
from npuport.porting.building.nodes import keep_on_cpu, names
from npuport.porting.building.timing import cost, estimate, forecast_time, time_trips
from npuport.porting.plan import Plan

# A second round of builds takes as long as the first. It needs this many trips to the CPU, with this share of the time.
TRIPS_WORTH_A_BUILD, SHARE_WORTH_A_BUILD = 3, 0.1
# A plan that is forecast to take less than this share of the time is built alone. A forecast errs by about a tenth.
CLEAR_GAIN = 0.8
# A stage with more of the multiply-accumulates than this stays on the accelerator, whatever is forecast.
SMALL_STAGE = 0.01

log = logging.getLogger(__name__)


def tune(context: BucketContext, plan: Plan) -> list[CompiledPlan]:
    """Builds of the plan and of faster ones, the best first. The plan is left out if another is clearly faster."""
    fast = faster(context.lowering, plan, context.pool.target.slow)
    is_clear = fast != plan and _forecast(context.lowering, fast) < CLEAR_GAIN * _forecast(context.lowering, plan)
    built = context.pool.map(context.deploy, dict.fromkeys([fast] if is_clear else [plan, fast]))
    if is_clear and built[0].failure:
        built.insert(0, context.deploy(plan))
    best = min(built, key=cost)
    found = None if best.failure else estimate(best)
    if found and found.round_trips >= TRIPS_WORTH_A_BUILD and time_trips(best) >= SHARE_WORTH_A_BUILD * found.call_ms:
        seen = set(names(left_on_cpu(best)))
        further = faster(context.lowering, best.plan, lambda node: node.name in seen)
        if further not in (plan, fast):
            log.info("Building again, to save some of %d trips to the CPU", found.round_trips)
            built.append(context.deploy(further))
    return sorted(built, key=cost)


def _forecast(lowering: Lowering, plan: Plan) -> float:
    return forecast_time(lowering.parts(plan), lowering.target, "fp16")


def faster(lowering: Lowering, plan: Plan, slow: Callable[[ir.Node], bool]) -> Plan:
    """The plan with the target's speed rules applied at the slow nodes, and the slow ends of the graph on the CPU."""
    for rule in lowering.target.speed_rules:
        # A rule for a pattern sits on the pattern's last node, which may be the one after the slow one.
        near = {
            node.name
            for node in lowering.graph(plan).graph
            if node.op_type in RULES[rule].op_types
            and (RULES[rule].saves_pass or slow(node) or any(map(slow, producers(node))))
        }
        if near and (nodes := [name for name in lowering.matches(plan, rule) if name in near]):
            plan = lowering.rewritten(plan, rule, nodes, "the compiler's layer table shows that it is faster")
    plan = lowering.supported(plan)
    if not any(map(macs, lowering.prepared.graph)):
        return plan  # With no heavy work, the ends would be all of it.
    model = lowering.graph(plan)
    plan = _edges_to_cpu(model, plan, [node for node in model.graph if slow(node)])
    return _small_stages_to_cpu(lowering, plan)


def _small_stages_to_cpu(lowering: Lowering, plan: Plan) -> Plan:
    """Between CPU stages, a stage with little work may take longer to enter and leave than to compute on the CPU."""
    parts = lowering.parts(plan)
    room = SMALL_STAGE * sum(macs(node) for part in parts for node in part.nodes)
    for before, part, after in zip(parts, parts[1:], parts[2:], strict=False):
        if before.on_cpu and after.on_cpu and (work := sum(map(macs, part.nodes))) <= room:
            reason = "a stage of their own would take longer than they take on the CPU"
            moved = keep_on_cpu(plan, part.nodes, reason, "Moved to", "speed")
            if _forecast(lowering, moved) < _forecast(lowering, plan):
                plan, room = moved, room - work
    return plan


def _edges_to_cpu(model: ir.Model, plan: Plan, slow: Collection[ir.Node]) -> Plan:
    """Where slow nodes come before or after all the heavy work, a CPU stage there saves the trips back to the NPU."""
    placed = set(plan.cpu)
    heavy = [node for node in model.graph if macs(node)]
    before, after = ancestors(heavy), descendants(model.graph, heavy)
    slow = [node for node in slow if node.name not in placed]
    tail = descendants(model.graph, (node for node in slow if node not in before))
    head = ancestors(node for node in slow if node not in after and not plan.pixels)
    moved = [node for node in model.graph if (node in tail or node in head) and node.name not in placed]
    if not heavy or set(moved) <= set(slow):
        return plan
    return keep_on_cpu(
        plan, moved, "the NPU would hand them back and forth, and they multiply nothing", "Moved to", "speed"
    )

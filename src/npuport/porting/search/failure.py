"""Says why a model was not converted, and leaves the evidence beside the output."""

from collections.abc import Collection

import onnx_ir as ir

from npuport.errors import PortError
from npuport.graph.cost import macs
from npuport.graph.ir.cut import ancestors, extract, operands
from npuport.graph.ir.values import shape
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.context import BucketContext
from npuport.porting.building.figures import share
from npuport.porting.building.nodes import describe
from npuport.porting.plan import Plan
from npuport.porting.search.evaluate import Evaluation
from npuport.porting.search.locate import FaultySubgraph

# With less of the work accelerated, even an accelerator that took no time would not double the speed.
LEAST_SHARE = 0.5
ALLOW_ONNXRUNTIME = "If you have built ONNX Runtime for the board yourself, pass --allow-cpu."


class PortFailure(PortError):
    """`minimal` is the smallest graph that shows the cause."""

    def __init__(
        self, message: str, plan: Plan, evaluation: Evaluation | None = None, minimal: ir.Model | None = None
    ) -> None:
        super().__init__(message)
        self.plan, self.evaluation, self.minimal = plan, evaluation, minimal


def extract_faulty(context: BucketContext, faulty: FaultySubgraph | None) -> ir.Model | None:
    if faulty is None or (graph := faulty.nodes[0].graph) is None:
        return None
    return extract(ir.Model(graph, ir_version=context.lowering.prepared.ir_version), faulty.nodes)


def out_of_time(
    context: BucketContext, plan: Plan, evaluation: Evaluation | None, faulty: FaultySubgraph | None
) -> PortFailure:
    lines = [f"The time budget of {context.pool.seconds:g} s ran out."]
    if evaluation:
        lines.append(f"In the last build, {evaluation.problem}")
    if faulty:
        lines.append(f"The last fault found was at {describe(faulty.nodes)}.")
    lines.append("Run it again with a larger --time-budget: finished builds are cached. Or place nodes with --cpu.")
    return PortFailure("\n  ".join(lines), plan, evaluation, extract_faulty(context, faulty))


def inexact(context: BucketContext, plan: Plan, evaluation: Evaluation) -> PortFailure:
    model = context.lowering.prepared
    kinds = ("Random", "Bernoulli", "Multinomial")
    if drawn := [node for node in ir.traversal.RecursiveGraphIterator(model.graph) if node.op_type.startswith(kinds)]:
        message = (
            f"{describe(drawn)} draws random numbers, so no converted model can be shown to give the same answers.\n"
            "  Export the model with the noise as an input, or cut it before that node with --outputs."
        )
        return PortFailure(
            message, plan, evaluation, extract(model, drawn[:1]) if drawn[0].graph is model.graph else None
        )
    if context.quantized:
        message = (
            f"The model's own quantization error is larger than the INT8 gate allows. In floats, {evaluation.problem}\n"
            "  Convert the float model that it was made from, with --precision auto."
        )
        return PortFailure(message, plan, evaluation)
    message = (
        f"The model's graph does not match the original, even on the CPU in float32: {evaluation.problem}\n"
        "  A PyTorch model may take a path that its export did not record; otherwise the model is not deterministic, "
        "or too sensitive to rounding. Cut it earlier with --outputs to find the place."
    )
    return PortFailure(message, plan, evaluation)


def check_share(context: BucketContext, plan: Plan, on_cpu: Collection[ir.Node], faulty: FaultySubgraph | None) -> None:
    model, target = context.lowering.graph(plan), context.pool.target
    accelerated = share(list(model.graph), on_cpu, context.macs)
    if accelerated >= LEAST_SHARE or context.allow_cpu:
        return
    ordered = [node for node in model.graph if node in on_cpu]
    reasons = {name: repair.reason for repair in plan.repairs for name in repair.nodes if name in plan.cpu}
    heaviest = max(ordered, key=lambda n: (context.macs.get(str(n.name)) or macs(n), n.name in reasons))
    reason = reasons.get(str(heaviest.name), "the compiler leaves it there")
    lines = [
        f"Only {accelerated:.0%} of the work would run on {target.name}.",
        f"The largest part on the CPU is {describe([heaviest])}: {reason}.",
    ]
    minimal = extract_faulty(context, faulty) if faulty and heaviest.name in [n.name for n in faulty.nodes] else None
    if origin := _origin_of_open_size(model, heaviest):
        lines.append(f"That comes from {describe([origin])}. Fix its size in the model, or cut there with --outputs.")
        minimal = extract(model, [origin])
    lines.append("To accept a bundle that runs mostly on the CPU, pass --allow-cpu.")
    raise PortFailure(
        "\n  ".join(lines), plan, faulty.evaluation if faulty else None, minimal or extract(model, [heaviest])
    )


def check_programs(context: BucketContext, plan: Plan) -> None:
    """Refuse a plan that needs ONNX Runtime on a device that has none, unless the user has allowed that."""
    model, parts, chip = context.lowering.graph(plan), context.lowering.parts(plan), context.lowering.target.name
    if context.allow_cpu or context.lowering.target.has_onnxruntime:
        return
    if obstacle := context.lowering.find_obstacle(parts):
        node = obstacle.node
        reasons = [repair.reason for repair in plan.repairs if node.name in repair.nodes and node.name in plan.cpu]
        lines = [
            f"{describe([node])} would need ONNX Runtime, and {chip} has none.",
            f"It is not on the NPU: {reasons[-1] if reasons else 'it lies between nodes that run on the CPU'}.",
            f"It cannot run in the bundle's own CPU code: {obstacle.reason}.",
            f"End the model before it with --outputs. {ALLOW_ONNXRUNTIME}",
        ]
        raise PortFailure("\n  ".join(lines), plan, None, extract(model, [node]))
    if all(part.on_cpu for part in parts):
        raise PortFailure(
            f"No node would run on the NPU of {chip}, which has no ONNX Runtime.\n  {ALLOW_ONNXRUNTIME}", plan
        )


def name_blamed(deployment: CompiledPlan) -> str:
    """A line for a refusal, if the compiler's output has named the nodes at fault."""
    return f"\n  It is at {describe(list(deployment.blamed))}." if deployment.blamed else ""


def _origin_of_open_size(model: ir.Model, node: ir.Node) -> ir.Node | None:
    if all(shape(value) is not None for value in (*operands(node), *node.outputs)):
        return None
    earlier = ancestors([node])
    return next((n for n in model.graph if n in earlier and any(shape(value) is None for value in n.outputs)), None)

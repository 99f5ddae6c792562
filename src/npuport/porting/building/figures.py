"""Where a deployment's work runs."""

from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from npuport.bundle.manifest import Figures
from npuport.graph.cost import macs, multiplies
from npuport.graph.partition import Part
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.timing import combine_estimates, elements, estimate


def cpu_nodes(parts: Sequence[Part]) -> set[ir.Node]:
    return {node for part in parts if part.on_cpu for node in part.nodes}


def share(nodes: Collection[ir.Node], on_cpu: Collection[ir.Node], original: Mapping[str, int]) -> float:
    """The part of the original's work that is off the CPU. Work that a rewrite adds never raises it."""
    if total := sum(original.values()):
        return max(0.0, 1 - sum(original.get(str(node.name)) or macs(node) for node in on_cpu) / total)
    # A model that multiplies nothing is weighed by the values that it computes.
    return 1 - sum(map(elements, on_cpu)) / max(sum(map(elements, nodes)), 1)


def left_on_cpu(deployment: CompiledPlan) -> set[ir.Node]:
    """The nodes that the compiler itself hands to the CPU. A change of layout beside a node does not count."""
    left = set()
    for part, compiled in zip(deployment.parts, deployment.compiled, strict=False):
        for layer in compiled.layers:
            if layer.on_cpu and layer.node is not None and layer.node < len(part.nodes):
                node = part.nodes[layer.node]
                if layer.multiplies or not macs(node):
                    left.add(node)
    return left


def in_int8(deployment: CompiledPlan) -> set[ir.Node]:
    """The nodes that the plan puts into INT8, less those that the compiler's table shows in another type."""
    if deployment.plan.int8_weights:
        return {
            part.nodes[layer.node]
            for part, compiled in zip(deployment.parts, deployment.compiled, strict=False)
            for layer in compiled.layers
            if layer.dtype == "int8" and layer.node is not None
        }
    planned = set(deployment.plan.int8.nodes if deployment.plan.int8 else ())
    nodes = {node for part in deployment.parts if not part.on_cpu for node in part.nodes if node.name in planned}
    for part, compiled in zip(deployment.parts, deployment.compiled, strict=False):
        for layer in compiled.layers:
            if layer.multiplies and layer.dtype != "int8" and layer.node is not None and layer.node < len(part.nodes):
                nodes -= _next_products(part.nodes[layer.node], planned)
    return nodes - left_on_cpu(deployment)


def _next_products(node: ir.Node, planned: Collection[str]) -> set[ir.Node]:
    """A compiler names the parts of a layer that it splits after the tensors that they read."""
    if node.name not in planned:
        return set()
    if multiplies(node):
        return {node}
    return {product for reader in node.successors() for product in _next_products(reader, planned)}


def uses_fp16_arithmetic(deployment: CompiledPlan) -> bool:
    return any(layer.fp16_arithmetic for compiled in deployment.compiled for layer in compiled.layers)


def nodes_in_fp16(deployment: CompiledPlan, *, multiplying: bool = False) -> set[ir.Node]:
    """The nodes that have a layer in fp16 arithmetic, by the plan's choice; or only those whose products are."""
    return {
        part.nodes[layer.node]
        for part, compiled in zip(deployment.parts, deployment.compiled, strict=False)
        for layer in compiled.layers
        if layer.fp16_arithmetic and layer.dtype != "int8" and layer.node is not None
        if layer.multiplies or not multiplying
    }


def figures(deployment: CompiledPlan, original: Mapping[str, int]) -> Figures:
    nodes, narrow = list(deployment.model.graph), in_int8(deployment)
    half = nodes_in_fp16(deployment, multiplying=True) - narrow
    return Figures(
        macs=sum(original.values()),
        accelerated_share=share(nodes, cpu_nodes(deployment.parts) | left_on_cpu(deployment), original),
        int8_share=share(nodes, set(nodes) - narrow, original) if narrow else 0,
        fp16_arithmetic_share=share(nodes, set(nodes) - half, original) if half else 0,
        estimate=estimate(deployment),
    )


def combined(parts: Sequence[Figures], calls: Sequence[float]) -> Figures:
    """The totals of a call in which each part runs so many times."""
    weights = [count * part.macs for part, count in zip(parts, calls, strict=True)]
    total = sum(weights)
    weights = weights if total else list(calls)

    def mean(values: Sequence[float]) -> float:
        return sum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)

    estimates = [(part.estimate, count) for part, count in zip(parts, calls, strict=True) if part.estimate]
    return Figures(
        macs=round(total),
        accelerated_share=mean([part.accelerated_share for part in parts]),
        int8_share=mean([part.int8_share for part in parts]),
        fp16_arithmetic_share=mean([part.fp16_arithmetic_share for part in parts]),
        estimate=combine_estimates(estimates) if estimates else None,
    )

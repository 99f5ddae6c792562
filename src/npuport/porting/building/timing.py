"""The predicted time of a deployment. It is the one cost by which plans are compared."""

import math
from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from npuport.bundle.manifest import Estimate, SlowLayer, Wire
from npuport.graph.cost import macs, multiplies
from npuport.graph.ir.values import shape
from npuport.graph.partition import Part
from npuport.porting.building.compiled import CompiledPlan
from npuport.targets.latency import CONVERTED_INPUT, CONVERTED_OUTPUT, STAGE_MAC, STAGE_VALUE, LatencyModel, Work
from npuport.targets.protocol import Layer, Support

SLOWEST = 5
# In a CPU stage these copy nothing.
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# No model with a published time is quicker than this, or has a recurrent layer, or this share of CPU layers.
QUICKEST_MS, MOST_ON_CPU = 2, 0.5
# For a model that is unlike those. It is assumed.
WIDE_SPREAD = 2
# Of a prediction from the graph alone, as benchmarks/latency/fit.py prints it.
GRAPH_SPREAD = 1.55


def elements(node: ir.Node) -> int:
    return sum(math.prod(shape(value) or ()) for value in node.outputs)


def cost(deployment: CompiledPlan) -> float:
    """Milliseconds for a whole call. On a target without an estimate, all plans that build cost the same."""
    if deployment.failure:
        return math.inf
    return found.call_ms if (found := estimate(deployment)) else 0


def time_cpu_parts(parts: Sequence[Part], model: LatencyModel) -> float:
    nodes = [node for part in parts if part.on_cpu for node in part.nodes if node.op_type not in _VIEWS]
    values = STAGE_VALUE * sum(map(elements, nodes)) + STAGE_MAC * sum(map(macs, nodes))
    work = Work(cpu_values=values, layers=len(nodes) / 4, submissions=sum(part.on_cpu for part in parts))
    return model.milliseconds([work])


def time_trips(deployment: CompiledPlan) -> float:
    """Milliseconds for the layers that the compiler has left on the CPU, and for the returns from them."""
    layers = [layer.work for compiled in deployment.compiled for layer in compiled.layers if layer.on_cpu]
    trips = sum(compiled.estimate.round_trips for compiled in deployment.compiled if compiled.estimate)
    return deployment.latency.milliseconds([*layers, Work(submissions=trips)]) if deployment.latency else 0


def estimate(deployment: CompiledPlan) -> Estimate | None:
    stages, model = [compiled.estimate for compiled in deployment.compiled if compiled.estimate], deployment.latency
    if not (stages and model):
        return None
    trips = sum(stage.round_trips for stage in stages) + len(stages) - 1
    layers = [
        (model.milliseconds([layer.work]), layer, part)
        for part, compiled in zip(deployment.parts, deployment.compiled, strict=False)
        for layer in compiled.layers
    ]
    total = sum(each[0] for each in layers) + model.milliseconds([Work(submissions=trips + 1)])
    caveat = _find_caveat(model, total, [each[:2] for each in layers])
    if _has_unsized_work(deployment.parts):
        caveat = "It leaves out the layers on the CPU whose sizes depend on the input's values."
    spread = max(model.spread, WIDE_SPREAD) if caveat else model.spread
    on_npu = [build.stage for build in deployment.builds if build.stage.device != "cpu"]
    converted = sum(
        CONVERTED_INPUT * _count_floats(stage.inputs) + CONVERTED_OUTPUT * _count_floats(stage.outputs)
        for stage in on_npu
    )
    return Estimate(
        cycles=sum(stage.cycles for stage in stages),
        round_trips=trips,
        latency_ms=total,
        latency_range_ms=(total / spread, total * spread),
        cpu_stages_ms=time_cpu_parts(deployment.parts, model),
        conversion_ms=model.milliseconds([Work(cpu_values=converted)]),
        slowest=tuple(_describe(model, *each) for each in sorted(layers, key=lambda each: -each[0])[:SLOWEST]),
        caveat=caveat,
    )


def forecast_time(parts: Sequence[Part], target: Support, precision: str) -> float:
    """Milliseconds from the graph alone. It is 0 on a target without a prediction."""
    if not (model := target.latency):
        return 0
    work = [each for part in parts if not part.on_cpu for each in target.forecast_work(part.nodes, precision)]
    return model.milliseconds(work) + time_cpu_parts(parts, model)


def forecast_times(parts: Sequence[Part], target: Support) -> Iterator[tuple[str, float, float]]:
    """Without a build: each precision that the target has, its milliseconds, and their spread."""
    if not (model := target.latency) or _has_unsized_work(parts):
        return
    for precision in ("fp16", "int8") if target.has_fp16 else ("int8",):
        total = forecast_time(parts, target, precision)
        yield precision, total, max(model.spread, GRAPH_SPREAD, WIDE_SPREAD * (total < QUICKEST_MS))


def combine_estimates(parts: Sequence[tuple[Estimate, float]]) -> Estimate:
    """For a call in which each part runs so many times."""

    def total(read: Callable[[Estimate], float | None]) -> float:
        return sum((read(part) or 0) * count for part, count in parts)

    layers = [layer.model_copy(update={"ms": layer.ms * count}) for part, count in parts for layer in part.slowest]
    low, high = (sum((part.latency_range_ms or (0, 0))[end] * count for part, count in parts) for end in (0, 1))
    return Estimate(
        cycles=round(total(lambda part: part.cycles)),
        round_trips=round(total(lambda part: part.round_trips)),
        latency_ms=total(lambda part: part.latency_ms),
        latency_range_ms=(low, high),
        cpu_stages_ms=total(lambda part: part.cpu_stages_ms),
        conversion_ms=total(lambda part: part.conversion_ms),
        slowest=tuple(sorted(layers, key=lambda layer: -layer.ms)[:SLOWEST]),
        caveat=max(parts, key=lambda each: each[0].call_ms * each[1])[0].caveat,
    )


def _has_unsized_work(parts: Sequence[Part]) -> bool:
    return any(multiplies(node) and not macs(node) for part in parts for node in part.nodes)


def _count_floats(wires: Sequence[Wire]) -> int:
    return sum(math.prod(size or 1 for size in wire.shape or ()) for wire in wires if not wire.pixels)


def _describe(model: LatencyModel, milliseconds: float, layer: Layer, part: Part) -> SlowLayer:
    name = str(part.nodes[layer.node].name) if layer.node is not None and layer.node < len(part.nodes) else ""
    limit = model.find_limit(layer.work)
    return SlowLayer(name=name, operator=layer.op, dtype=layer.dtype, limit=limit, ms=milliseconds)


def _find_caveat(model: LatencyModel, total: float, layers: Sequence[tuple[float, Layer]]) -> str | None:
    """How the chip or the model is unlike those whose times are published."""
    if not model.is_fitted:
        return "No times are published for this chip."
    if total < QUICKEST_MS:
        return f"No model with a published time takes under {QUICKEST_MS} ms."
    if sum(time for time, layer in layers if layer.work.layers > 1) > total / 10:
        return "No model with a published time has recurrent layers."
    if sum(time for time, layer in layers if layer.on_cpu) > MOST_ON_CPU * total:
        return "Most of this time is in layers on the CPU, whose times vary widely."
    return None

"""What a model is made of, and what a target will have trouble with. Nothing is compiled."""

import math
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import onnx_ir as ir

from npuport import sources, targets
from npuport.arrays import Tensors
from npuport.bundle.manifest import Port
from npuport.errors import InputError
from npuport.graph.cost import macs, multiplies
from npuport.graph.ir.values import dtype, open_shape
from npuport.graph.precision.int8.units import find_units
from npuport.graph.simplify.prepare import prepare, steering_inputs
from npuport.isolation import ChildError
from npuport.options import Shapes
from npuport.porting.building.figures import cpu_nodes, share
from npuport.porting.building.lowering import Lowering
from npuport.porting.building.nodes import describe, keep_on_cpu, names
from npuport.porting.building.timing import forecast_times
from npuport.porting.driver.pieces import warn_of_pieces
from npuport.porting.int8.candidates import worthwhile
from npuport.porting.plan import Plan, Repair
from npuport.reference.activations import typical_macs
from npuport.report.inspection import Forecast, Inspection, TimeForecast
from npuport.sources.conforming import fixed_inputs
from npuport.sources.models.onnx_file import inputs_of, read_graph, weight_files
from npuport.sources.ports import check_names, sizes_of
from npuport.sources.synthetic import synthesize
from npuport.targets.protocol import Support


def inspect_model(
    model: str,
    *,
    target: str | None,
    samples: Path | None,
    shapes: Shapes,
    constants: Mapping[str, str],
    trust_code: bool,
) -> Inspection:
    """`target` may name several, between commas."""
    supports = [targets.support_of(name.strip()) for name in target.split(",")] if target else []
    with tempfile.TemporaryDirectory(prefix="npuport-") as scratch:
        path = sources.load_model(model, Path(scratch), samples=samples, shapes=shapes, trust_code=trust_code)
        proto = read_graph(path)
        ports = inputs_of(proto)
        check_names("--shape", shapes, [port.name for port in ports])
        fixed = fixed_inputs(constants, ports, shapes)
        steering = [name for name in steering_inputs(path) if name not in fixed]
        pinned = {port.name: _largest(port, shapes) for port in ports if port.name not in fixed}
        request, sample = sources.Request(path, samples, shapes, constants), None
        if samples:
            sample = sources.load(request, Path(scratch)).samples[0]
            fixed |= {name: sample[name] for name in steering}
            pinned = {name: array.shape for name, array in sample.items() if name not in fixed}
        unknown = [name for name, shape in pinned.items() if shape is None or None in shape]
        notes = [f'"{name}" has a dynamic size. Give --shape or --samples for exact figures.' for name in unknown]
        notes += [
            f'"{name}" steers the model. Fix it with --set {name}=VALUE.' for name in steering if name not in fixed
        ]
        known = {name: shape for name, shape in pinned.items() if shape is not None}
        prepared = prepare(path, known, fixed, standard=True)
        graph = prepared.model.graph
        if supports and unknown:
            raise InputError(f"{notes[0].split('. ')[0]}, and a forecast needs it. Give --shape or --samples.")
        work = {str(node.name): macs(node) for node in graph}
        if not unknown and (unsized := [node for node in graph if multiplies(node) and not macs(node)]):
            sample = sample or synthesize(ports, fixed, cast(Shapes, known), None, Path(scratch))[0]
            work = _measure_work(prepared.model, unsized, sample, Path(scratch))
            notes += [] if samples else ["Some sizes depend on the values, and are those of a random input."]
        forecasts = tuple(_forecast(prepared.model, support, work) for support in supports)
        return Inspection(
            inputs=tuple(Port(name=port.name, dtype=port.dtype, shape=port.shape) for port in ports),
            outputs=tuple(Port(name=str(v.name), dtype=str(dtype(v)), shape=open_shape(v)) for v in graph.outputs),
            opset=next((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), None),
            bytes=path.stat().st_size + sum((path.parent / name).stat().st_size for name in weight_files(proto)),
            parameters=sum(
                math.prod(v.const_value.shape.numpy()) for v in graph.initializers.values() if v.const_value
            ),
            macs=None if unknown else sum(work.values()),
            nodes_before=prepared.nodes_before,
            nodes_after=prepared.nodes_after,
            operators=dict(Counter(node.op_type for node in graph).most_common()),
            notes=tuple(notes),
            forecast=forecasts[0] if forecasts else None,
            forecasts=forecasts,
        )


def _measure_work(model: ir.Model, unsized: Sequence[ir.Node], sample: Tensors, scratch: Path) -> dict[str, int]:
    """As a conversion does, by one run."""
    try:
        return typical_macs(model, SimpleNamespace(inputs=sample.copy), scratch)
    except ChildError as error:
        raise InputError(
            f"The size of {describe(unsized)} depends on the input's values, and the model fails on one: {error}\n"
            "  Give an input that it takes with --samples."
        ) from None


def _largest(port: sources.Port, shapes: Shapes) -> tuple[int | None, ...] | None:
    """An open leading axis counts as a batch of 1."""
    sizes = sizes_of(port, shapes)
    if sizes is None:
        return None
    return tuple(axis[-1] if axis else None if index else 1 for index, axis in enumerate(sizes))


def _keep_floats_on_cpu(lowering: Lowering, plan: Plan) -> Plan:
    """For a target that computes in INT8 only."""
    target = lowering.target
    plan = lowering.with_rules(plan, target.int8.rules, f"{target.name} takes it in INT8 in this form only")
    nodes = [node for node in lowering.graph(plan).graph if node.name not in plan.cpu]
    in_int8 = {node for unit in worthwhile(find_units(nodes, target.int8)) for node in unit.nodes}
    rest = [node for node in nodes if node not in in_int8]
    return keep_on_cpu(plan, rest, f"{target.name} has no fp16")


def _forecast(model: ir.Model, support: Support, original: Mapping[str, int]) -> Forecast:
    lowering = Lowering(model, support)
    plan = lowering.supported(Plan())
    if support.has_fp16:
        plan = lowering.supported(lowering.with_rules(plan, support.speed_rules, "it may save trips to the CPU"))
    else:
        plan = _keep_floats_on_cpu(lowering, plan)
    parts = lowering.parts(plan)
    trouble = list(plan.repairs)
    if obstacle := lowering.find_obstacle(parts):
        action, nodes = f"Needs ONNX Runtime, and so --allow-cpu: {describe([obstacle.node])}", names([obstacle.node])
        trouble.append(Repair(kind="other", action=action, reason=obstacle.reason, nodes=nodes))
    if slow := [node for part in parts if not part.on_cpu for node in part.nodes if support.slow(node)]:
        reason = "the compiler is likely to run them on the CPU"
        trouble.append(Repair(kind="other", action=f"Slow: {describe(slow)}", reason=reason, nodes=names(slow)))
    return Forecast(
        target=support.name,
        stages=tuple("cpu" if part.on_cpu else support.device for part in parts),
        accelerated_share=share(list(lowering.graph(plan).graph), cpu_nodes(parts), original),
        trouble=tuple(trouble),
        warning=warn_of_pieces(plan, parts),
        times={
            precision: TimeForecast(latency_ms=time, latency_range_ms=(time / spread, time * spread))
            for precision, time, spread in forecast_times(parts, support)
        },
    )

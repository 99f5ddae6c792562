"""A float graph in which each source of INT8 error is turned on or off by an input, so that it loads only once."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.cleanup import tidy
from npuport.graph.ir.editing import replace
from npuport.graph.ir.values import attribute
from npuport.graph.precision.int8.qdq import grid
from npuport.graph.precision.int8.record import Quantisation, Range
from npuport.graph.precision.int8.units import Scheme, Unit
from npuport.graph.precision.int8.weights import quantised

SWITCHES = "npuport/switches"


@dataclass(frozen=True, eq=False)
class Site:
    """A tensor between units, or a layer's weights. It is quantized while any of its owners runs in INT8."""

    owners: tuple[Unit, ...]
    tensor: str | None = None

    def is_active(self, units: Collection[Unit]) -> bool:
        return any(owner in units for owner in self.owners)


def find_sites(units: Sequence[Unit], scheme: Scheme) -> list[Site]:
    """In running order."""
    owners: dict[ir.Value | Unit, list[Unit]] = {}
    for unit in units:
        own: list[ir.Value | Unit] = [unit] if unit.weighted else []
        for key in [*unit.inputs, *own, *unit.outputs] if scheme.stored else own:
            owners.setdefault(key, []).append(unit)
    return [Site(tuple(found), None if isinstance(key, Unit) else key.name) for key, found in owners.items()]


def switchable(model: ir.Model, sites: Sequence[Site], choice: Quantisation, scheme: Scheme) -> ir.Model:
    """A copy with one more input, SWITCHES, which has a bool for each site."""
    model = model.clone()
    graph = model.graph
    switches = ir.Value(name=SWITCHES, type=ir.TensorType(ir.DataType.BOOL), shape=ir.Shape([len(sites)]))
    graph.inputs.append(switches)
    graph.append(end := ir.node("Identity", [], name="end"))
    nodes = {node.name: node for node in graph}
    values = {value.name: value for value in (*graph.inputs, *(value for node in graph for value in node.outputs))}
    place = {node: index for index, node in enumerate(graph)}
    layers = [(index, site.owners[0]) for index, site in enumerate(sites) if site.tensor is None]
    tensors = [(index, site.tensor) for index, site in enumerate(sites) if site.tensor]
    tensors += [(index, str(unit.looked_up.name)) for index, unit in layers if unit.looked_up]
    for index, name in tensors:
        value, uses = values[name], list(values[name].uses())
        anchor = min((use.node for use in uses), key=place.__getitem__, default=end)
        narrow = partial(_rounded, value=value, limits=choice.ranges[name], scheme=scheme)
        result = _either(anchor, switches, index, narrow, partial(_unchanged, value=value))
        for node, position in uses:
            node.replace_input_with(position, result)
        if value.is_graph_output() and not value.is_graph_input():
            value.name, result.name = f"{name}/exact", name
            graph.outputs[list(graph.outputs).index(value)] = result
    for index, unit in layers:
        node = nodes[unit.name]
        limits, correction = choice.ranges[str(unit.inputs[0].name)], choice.corrections.get(unit.name)
        narrow_layer = partial(_narrow_layer, node=node, limits=limits, correction=correction, scheme=scheme)
        replace(node, [_either(node, switches, index, narrow_layer, partial(_again, node=node, inputs=node.inputs))])
    tidy(model)
    return model


def _rounded(b: Builder, value: ir.Value, limits: Range, scheme: Scheme) -> ir.Value:
    scale, zero = map(b.constant, grid(limits, scheme))
    return b.op("DequantizeLinear", b.op("QuantizeLinear", value, scale, zero), scale, zero)


def _unchanged(b: Builder, value: ir.Value) -> ir.Value:
    return b.op("Identity", value)


def _again(b: Builder, node: ir.Node, inputs: Sequence[ir.Value | None]) -> ir.Value:
    return b.op(node.op_type, *inputs, **{name: attribute(node, name) for name in node.attributes})


def _narrow_layer(b: Builder, node: ir.Node, limits: Range, correction: str | None, scheme: Scheme) -> ir.Value:
    source, weights = node.inputs[0], quantised(node, correction)
    assert source is not None
    if not scheme.stored:
        source = _rounded(b, source, limits, scheme)
    # With DequantizeLinear, ONNX Runtime would put in an INT8 kernel of its own, which rounds differently.
    scales = weights.scales.reshape([-1 if axis == weights.axis else 1 for axis in range(weights.values.ndim)])
    matrix = b.op("Mul", b.cast(weights.values, np.float32), scales)
    rest = node.inputs[2:] if weights.bias is None else [b.constant(weights.bias)]
    return _again(b, node, [source, matrix, *rest])


def _either(
    anchor: ir.Node,
    switches: ir.Value,
    index: int,
    on: Callable[[Builder], ir.Value],
    off: Callable[[Builder], ir.Value],
) -> ir.Value:
    assert anchor.graph is not None
    condition = Builder(anchor, f"switch_{index}").op("Gather", switches, np.array(index))
    branches = {}
    for name, write in (("then_branch", on), ("else_branch", off)):
        body = ir.Graph(
            [], [], nodes=[last := ir.node("Identity", [], name=f"{anchor.name}/{name}_{index}")], name=name
        )
        body.opset_imports.update(anchor.graph.opset_imports)
        body.outputs.append(result := write(Builder(last, "step")))
        body.remove(last)
        branches[name] = body
    node = ir.node("If", [condition], branches, name=f"{anchor.name}/either_{index}")
    anchor.graph.insert_before(anchor, node)
    node.outputs[0].name, node.outputs[0].type, node.outputs[0].shape = node.name, result.type, result.shape
    return node.outputs[0]

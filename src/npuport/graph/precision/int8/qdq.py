"""Writes a choice of INT8 layers into a graph, as QuantizeLinear and DequantizeLinear pairs."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from npuport.errors import InputError
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.cleanup import tidy
from npuport.graph.ir.editing import set_input
from npuport.graph.precision.int8.centring import Grid, centre_input
from npuport.graph.precision.int8.record import Quantisation, Range
from npuport.graph.precision.int8.units import Scheme, find_units
from npuport.graph.precision.int8.weights import quantised

# With a zero point of 0, the vendor's toolkit widens the scale by 128/127 and so rounds a second time (2.5.0).
_NEAR_ZERO = -1


def grid(limits: Range, scheme: Scheme) -> Grid:
    """The scale and the zero point that cover a range."""
    low, high = min(limits[0], 0.0), max(limits[1], 0.0)
    if not scheme.stored:
        return np.array(max(-low, high, 1e-10) / 127, np.float32), np.array(0, np.int8)
    scale = max(high - low, 1e-10) / 255
    return np.array(scale, np.float32), np.array(round(-low / scale) - 128 or _NEAR_ZERO, np.int8)


def quantise(model: ir.Model, choice: Quantisation, scheme: Scheme) -> None:
    """Put the chosen nodes of `model` into INT8, in place. Its inputs and outputs stay floats, under their names."""
    graph, chosen = model.graph, set(choice.nodes)
    units = find_units([node for node in graph if node.name in chosen], scheme)
    inside = {node for unit in units for node in unit.nodes}
    # The vendor's compiler takes a layer for fp16 unless each of its tensors has a scale, even those that it fuses.
    tensors = dict.fromkeys(value for unit in units for value in unit.tensors)
    if missing := [value.name for value in tensors if value.name not in choice.ranges]:
        raise InputError(
            f'The plan has no range for "{missing[0]}". Convert without --plan to make one for this model.'
        )
    graph.append(end := ir.node("Identity", [], name="end"))
    stored, shifted = replace(scheme, stored=True), {}
    if choice.rounded:
        values = (*graph.inputs, *(value for node in graph for value in node.outputs))
        others = [v for v in values if v.name in choice.rounded and not (scheme.stored and v in tensors)]
        rounded = _round(end, {value: grid(choice.ranges[str(value.name)], stored) for value in others}, None, "exact")
        shifted = {} if scheme.stored else dict(centre_input(unit.nodes[0], rounded) for unit in units)
    for unit in units:
        if unit.weighted:
            _quantise_weights(unit.nodes[0], choice.corrections.get(unit.name), scheme)
    if shifted:
        _round(end, shifted, inside, "int8")
    else:
        grids = {value: grid(choice.ranges[str(value.name)], scheme) for value in tensors}
        _round(end, grids, None if scheme.stored else inside, "int8")
    tidy(model)


def _round(
    end: ir.Node, grids: Mapping[ir.Value, Grid], readers: Collection[ir.Node] | None, label: str
) -> dict[ir.Value, Grid]:
    """Put a pair between each tensor and these readers; with None, all of them and the graph's outputs.

    Returns the grid of each tensor that a reader now takes.
    """
    graph, made = end.graph, {}
    assert graph is not None
    place = {node: index for index, node in enumerate(graph)}
    for number, (value, own) in enumerate(grids.items()):
        name = str(value.name)
        uses = [use for use in value.uses() if readers is None or use.node in readers]
        first = min((use.node for use in uses), key=place.__getitem__, default=end)
        b = Builder(first, f"{label}_{number}")
        scale, zero = map(b.constant, own)
        narrow = b.op("QuantizeLinear", value, scale, zero)
        # If a float layer shares its DequantizeLinear, the vendor's compiler takes an INT8 reader for fp16 too.
        for node, index in uses:
            node.replace_input_with(index, result := b.op("DequantizeLinear", narrow, scale, zero))
            made[result] = own
        if readers is None and value.is_graph_output() and not value.is_graph_input():
            result = b.op("DequantizeLinear", narrow, scale, zero)
            value.name, result.name = f"{name}/exact", name
            graph.outputs[list(graph.outputs).index(value)] = result
    return made


def _quantise_weights(node: ir.Node, correction: str | None, scheme: Scheme) -> None:
    b, weights = Builder(node, "weights"), quantised(node, correction)
    zero = np.int8(_NEAR_ZERO if scheme.stored else 0)
    zeros = np.full(len(weights.scales), zero)
    set_input(node, 1, b.op("DequantizeLinear", weights.values + zero, weights.scales, zeros, axis=weights.axis))
    if weights.bias is not None:
        set_input(node, 2, b.constant(weights.bias))

"""a × ConvTranspose(x, w, c) + b = ConvTranspose(x, a × w, a × c + b), where a and b are the same over each channel"""

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.ir.affine import per_channel
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, constant, find_sole_reader, is_constant, operand
from npuport.graph.rewrites.forms import fixed, not_fixed_float
from npuport.graph.rewrites.rule import Rule


def _find_layer(node: ir.Node) -> tuple[ir.Node, Array, Array] | None:
    """The ConvTranspose before a run of scales and offsets that ends in `node`, and the run's own scale and offset."""
    scale, offset = np.ones(1), np.zeros(1)
    while node.op_type != "ConvTranspose":
        value = next((each for each in node.inputs if each and not is_constant(each)), None)
        maker = value.producer() if value and find_sole_reader(value) else None
        if not value or not maker or not (affine := per_channel(node, value)):
            return None
        node, scale, offset = maker, scale * affine[0], scale * affine[1] + offset
    return node, scale, offset


def _check(node: ir.Node) -> str | None:
    if reason := not_fixed_float(node):
        return reason
    if not (found := _find_layer(node)):
        return "it does not only scale or shift the result of a ConvTranspose"
    if (reader := find_sole_reader(node.outputs[0])) and per_channel(reader, node.outputs[0]):
        return "another scale or offset follows it"
    return None if all(is_constant(value) for value in found[0].inputs[1:] if value) else "the weights are computed"


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    found = _find_layer(node)
    assert found
    (layer, scale, offset), channels = found, fixed(node.outputs[0])[1]
    x, weights, groups = layer.inputs[0], np.asarray(constant(layer.inputs[1])), attribute(layer, "group", 1)
    factors = np.broadcast_to(scale, channels).reshape(groups, -1, *(1,) * (weights.ndim - 2))
    bias = np.zeros(channels) if (given := constant(operand(layer, 2))) is None else given
    weights = weights * np.repeat(factors, len(weights) // groups, axis=0)
    kept = {name: attribute(layer, name) for name in layer.attributes}
    return b.op("ConvTranspose", x, b.like(weights, x), b.like(bias * scale + offset, x), **kept)


RULE = Rule(
    "affine_into_transposed",
    "folded a scale and an offset into the ConvTranspose before them",
    ("Add", "BatchNormalization", "Mul"),
    _check,
    _rewrite,
    saves_pass=True,
)

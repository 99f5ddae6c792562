"""Conv(a × x + b, w) = Conv(x, a × w) + Conv(b, w), or with padding or a gate, Conv(x + b / a, a × w)"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.cost import multiplies
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.cut import ancestors
from npuport.graph.ir.values import attribute, constant, find_sole_reader, is_constant, made_by, operand, shape
from npuport.graph.rewrites.forms import fixed, list_taps, not_fixed_float
from npuport.graph.rewrites.rule import Rule

# So that the new weights and offsets stay well within fp16.
MOST_SCALE = 256


class _Affine(NamedTuple):
    x: ir.Value
    scale: Array
    offset: Array
    """Both have a value for each channel."""
    gate: ir.Value | None
    """A computed factor between these and the convolution, such as a mask."""


def _find_maker(value: ir.Value | None, op_type: str) -> ir.Node | None:
    """The node that makes a tensor which has only one reader."""
    return made_by(value, op_type) if value and find_sole_reader(value) else None


def _split_constant(value: ir.Value | None, op_type: str) -> tuple[ir.Value, Array] | None:
    """The computed operand of the node that makes `value`, and its constant for each channel."""
    if not (node := _find_maker(value, op_type)) or is_constant(node.inputs[0]) == is_constant(node.inputs[1]):
        return None
    x, held = sorted(node.inputs, key=is_constant)
    if x is None or (op_type == "Div" and held is node.inputs[0]) or not (sizes := shape(x)) or sizes != shape(value):
        return None
    axes = (1,) * (len(sizes) - len(fixed(held))) + fixed(held)
    values = np.asarray(constant(held), np.float64).ravel()
    return (x, np.broadcast_to(values, sizes[1])) if values.size == axes[1] else None


def _find_affine(node: ir.Node) -> _Affine | None:
    places: list[tuple[ir.Value | None, ir.Value | None]] = [(node.inputs[0], None)]
    if (gated := _find_maker(node.inputs[0], "Mul")) and not any(map(is_constant, gated.inputs)):
        places = [
            (one, other) for one, other in (gated.inputs, gated.inputs[::-1]) if shape(one) == shape(node.inputs[0])
        ]
    for value, gate in places:
        if (added := _split_constant(value, "Add")) and (scaled := _split_constant(added[0], "Mul")):
            return _Affine(scaled[0], scaled[1], added[1], gate)
    return None


def _join_hard_swish(b: Builder, value: ir.Value) -> ir.Value:
    """The compiler no longer finds x × Clip(x + 3, 0, 6) / 6 when an Add follows it, so that becomes one node."""
    divided = _split_constant(value, "Div")
    product = _find_maker(divided[0], "Mul") if divided and np.all(divided[1] == 6) else None
    for x, gate in (product.inputs, product.inputs[::-1]) if product else ():
        clip = _find_maker(gate, "Clip")
        added = clip and _split_constant(clip.inputs[0], "Add")
        if (
            clip
            and added
            and added[0] is x
            and np.all(added[1] == 3)
            and [constant(v) for v in clip.inputs[1:]] == [0, 6]
        ):
            return b.op("HardSwish", x)
    return value


def _check(node: ir.Node) -> str | None:
    if reason := not_fixed_float(node):
        return reason
    if not all(is_constant(value) for value in node.inputs[1:] if value):
        return "its weights are computed"
    if not (found := _find_affine(node)):
        return "it is not the only reader of a scale and an offset for each channel"
    if not (maker := found.x.producer()) or multiplies(maker) or not any(map(multiplies, ancestors([maker]))):
        return "the scale and offset belong to the model's input, or to the layer before them"
    scale = np.abs(found.scale)
    in_range = (scale >= 1 / MOST_SCALE) & (scale <= MOST_SCALE) & (np.abs(found.offset) <= MOST_SCALE * scale)
    return None if in_range.all() else "the scale is too far from 1"


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    found, weights = _find_affine(node), np.asarray(constant(node.inputs[1]), np.float64)
    assert found
    x, groups, kernel_axes = found.x, attribute(node, "group", 1), (1,) * (weights.ndim - 2)

    def by_weight(values: Array) -> Array:
        return np.repeat(values.reshape(groups, -1, *kernel_axes), len(weights) // groups, axis=0)

    bias = np.zeros(len(weights)) if (given := constant(operand(node, 2))) is None else given
    taps = zip(list_taps(node), fixed(x)[2:], strict=True)
    if found.gate or any(each.min() < 0 or each.max() >= size for each, size in taps):
        shift = found.offset / found.scale
        x = b.op(
            "Add",
            _join_hard_swish(b, x),
            b.like(shift[0] if np.ptp(shift) == 0 else shift.reshape(-1, *kernel_axes), x),
        )
        x = b.op("Mul", x, found.gate) if found.gate else x
    else:
        bias = bias + (weights * by_weight(found.offset)).reshape(len(weights), -1).sum(axis=1)
    kept = {name: attribute(node, name) for name in node.attributes}
    return b.op("Conv", x, b.like(weights * by_weight(found.scale), x), b.like(bias, x), **kept)


RULE = Rule(
    "affine_into_conv",
    "folded a scale and an offset into the convolution after them",
    ("Conv",),
    _check,
    _rewrite,
    saves_pass=True,
)

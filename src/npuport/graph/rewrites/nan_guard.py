"""Where(IsNaN(p), 0, p) = p × (its row is not wholly masked), for p = Softmax(masked scores)"""

import math

import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import constant, is_constant, made_by, shape
from npuport.graph.rewrites import finite_mask
from npuport.graph.rewrites.forms import not_fixed_float
from npuport.graph.rewrites.rule import Rule


def _softmax(node: ir.Node) -> ir.Node | None:
    test, fill = made_by(node.inputs[0], "IsNaN"), constant(node.inputs[1])
    if test is None or test.inputs[0] is not node.inputs[2] or fill is None or fill.any():
        return None
    return made_by(node.inputs[2], "Softmax") if shape(node.inputs[2]) == shape(node.outputs[0]) else None


def _check(node: ir.Node) -> str | None:
    if (softmax := _softmax(node)) is None:
        return "it does not put zeros for the NaNs of a Softmax"
    found = finite_mask.levels(softmax.inputs[0])
    if math.inf in found and len(found) > 1:
        return "it has both infinite and finite masks"
    added = made_by(softmax.inputs[0], "Add")
    if added and not found and not any(map(is_constant, added.inputs)):
        return "its mask is not known, and may be infinite"
    return not_fixed_float(softmax)


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    softmax = _softmax(node)
    assert softmax is not None
    logits = softmax.inputs[0]
    if math.inf not in finite_mask.levels(logits):
        return softmax.outputs[0]
    sides = finite_mask.scores_and_mask(logits)
    mask = finite_mask.clamped(b, sides[1] if sides else logits)
    rows = finite_mask.open_rows(b, mask, finite_mask.axis_from_end(softmax))
    return b.op("Mul", finite_mask.softmax(b, softmax), rows)


RULE = Rule(
    "nan_guard",
    "replaced the NaN test after a softmax",
    ("Where",),
    _check,
    _rewrite,
    difference="A NaN that does not come from a wholly masked row stays a NaN.",
)

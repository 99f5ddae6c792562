"""Softmax(scores + a mask of -inf or finfo.min) = Softmax(scores + the same mask of -10000)"""

import math

import numpy as np
import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, constant, dtype, is_constant, made_by
from npuport.graph.rewrites.forms import fixed, not_fixed_float
from npuport.graph.rewrites.rule import Rule

# Exp of it is 0 in float32, and six such masks still add up within fp16.
LOW = -10_000.0
# A mask is fp16's own minimum, or beyond it.
_HUGE = 60_000.0
# From here on, float32 loses a score that is added to the mask.
_ABSORBING = 1e9
_DEEPEST = 12
_MOVES = ("Reshape", "Expand", "Slice", "Transpose", "Unsqueeze", "Squeeze", "Tile", "Cast")
_JOINS = ("Where", "Add", "Sub", "Mul", "Min", "Max", "Concat")


def _is_flag(value: ir.Value | None) -> bool:
    """Whether it comes from an input, or from integers or bools, and so may be the 0 or 1 that switches a mask."""
    if value is None or value.producer() is None or np.dtype(dtype(value)).kind != "f":
        return True
    node = made_by(value, *_MOVES, "Sub", "Add")
    return node is not None and all(map(_is_flag, node.inputs))


def levels(value: ir.Value | None, depth: int = _DEEPEST) -> set[float]:
    """The magnitudes of the masking constants that reach this tensor."""
    if value is None or dtype(value) not in (np.float16, np.float32):
        return set()
    if (contents := constant(value)) is not None:
        sizes = np.abs(contents)
        huge = np.unique(sizes[~(sizes < -LOW / 4)])
        return set(huge.tolist()) if (huge >= _HUGE).all() and np.isfinite(huge).sum() <= 1 else set()
    if not depth or (node := made_by(value, *_MOVES, *_JOINS)) is None:
        return set()
    if node.op_type == "Mul" and not all(map(_is_flag, node.inputs)):
        return set()
    return set().union(*(levels(each, depth - 1) for each in node.inputs))


def clamped(b: Builder, value: ir.Value | None) -> ir.Value | None:
    if value is None or not levels(value):
        return value
    if (contents := constant(value)) is not None:
        return b.like(np.clip(contents, LOW, -LOW), value)
    node = value.producer()
    assert node is not None
    return b.op(node.op_type, *(clamped(b, each) for each in node.inputs), **node.attributes)


def scores_and_mask(logits: ir.Value | None) -> tuple[ir.Value, ir.Value] | None:
    """The two sides of an Add of which just one holds a mask."""
    node = made_by(logits, "Add")
    sides = sorted((each for each in node.inputs if each), key=lambda each: bool(levels(each))) if node else []
    return (sides[0], sides[1]) if sides and not levels(sides[0]) and levels(sides[1]) else None


def open_rows(b: Builder, mask: ir.Value | None, axis: int) -> ir.Value:
    """1 for each row in which a clamped mask leaves a place open, else 0. `axis` counts from the end."""
    if len(fixed(mask)) < -axis:
        mask = b.reshape(mask, (1,) * (-axis - len(fixed(mask))) + fixed(mask))
    zero, one = b.like(0, mask), b.like(1, mask)
    places = b.op("Clip", b.op("Add", b.op("Mul", mask, b.like(-4 / LOW, mask)), b.like(2, mask)), zero, one)
    return b.op("Clip", b.op("ReduceSum", places, b.ints([axis])), zero, one)


def axis_from_end(softmax: ir.Node) -> int:
    rank = len(fixed(softmax.inputs[0]))
    return int(attribute(softmax, "axis", -1) % rank - rank)


def _scaled(b: Builder, scores: ir.Value | None, rows: ir.Value) -> ir.Value:
    """scores × rows. It scales the queries where it can, so that a compiler still sees attention."""
    if (node := made_by(scores, "Mul", "Div")) and is_constant(node.inputs[1]):
        return b.op(node.op_type, _scaled(b, node.inputs[0], rows), node.inputs[1])
    if (node := made_by(scores, "MatMul")) and fixed(rows)[-1] == 1 and min(len(fixed(v)) for v in node.inputs) > 1:
        return b.op("MatMul", b.op("Mul", node.inputs[0], rows), node.inputs[1])
    return b.op("Mul", scores, rows)


def softmax(b: Builder, node: ir.Node) -> ir.Value:
    logits, axis = node.inputs[0], axis_from_end(node)
    sides = scores_and_mask(logits)
    if sides and any(_ABSORBING <= level < math.inf for level in levels(logits)):
        # Such a mask swallows the scores, so a row that is masked throughout comes out uniform.
        mask = clamped(b, sides[1])
        return b.op("Softmax", b.op("Add", _scaled(b, sides[0], open_rows(b, mask, axis)), mask), axis=axis)
    return b.op("Softmax", clamped(b, logits), axis=axis)


def _check(node: ir.Node) -> str | None:
    return not_fixed_float(node) or (None if levels(node.inputs[0]) else "no mask beyond fp16 reaches it")


RULE = Rule(
    "finite_mask",
    "brought an attention mask within fp16",
    ("Softmax",),
    _check,
    softmax,
    difference="A hidden place counts again if its score is some 10,000 above the others.",
)

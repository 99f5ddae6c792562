"""f(x) = Reshape(f(Reshape(x, 4 axes))), where neighboring axes that f treats alike are merged"""

import itertools
from collections.abc import Hashable, Sequence
from math import prod

import numpy as np
import onnx_ir as ir

from npuport.arrays import Shape
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, constant, is_constant, operand, shape
from npuport.graph.rewrites.rule import Rule

_RANK = 4
_ELEMENTWISE = frozenset(
    """
    Abs Add And Cast Clip Cos Div Elu Equal Erf Exp Floor Greater GreaterOrEqual HardSigmoid HardSwish LeakyRelu Less
    LessOrEqual Log Max Min Mish Mul Neg Not Or PRelu Pow Reciprocal Relu Sigmoid Sin Softplus Sqrt Sub Tanh Where
    """.split()  # noqa: SIM905
)
_REDUCTIONS = frozenset({"ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceProd", "ReduceL2"})
# The operators that work along one axis, and its default.
_ALONG = {"Concat": 0, "Split": 0, "Gather": 0, "Softmax": -1, "LogSoftmax": -1}


def _data(node: ir.Node) -> Sequence[ir.Value | None]:
    several = node.op_type == "Concat" or (node.op_type in _ELEMENTWISE and node.op_type != "Clip")
    return node.inputs if several else node.inputs[:1]


def _shapes(node: ir.Node) -> list[Shape]:
    """Of the tensors that it works on, brought to one rank as broadcasting does."""
    shapes = [shape(value) or () for value in _data(node)]
    rank = max(map(len, shapes))
    return [(1,) * (rank - len(sizes)) + sizes for sizes in shapes]


def _named_axes(node: ir.Node, rank: int) -> list[int]:
    if node.op_type in _ALONG:
        return [attribute(node, "axis", _ALONG[node.op_type]) % rank]
    if node.op_type not in (*_REDUCTIONS, "Slice"):
        return []
    axes = constant(operand(node, 3 if node.op_type == "Slice" else 1))
    if axes is not None and axes.size:
        return [axis % rank for axis in axes.tolist()]
    if node.op_type == "Slice":
        return list(range(prod(shape(node.inputs[1]) or ())))
    return [] if attribute(node, "noop_with_empty_axes") else list(range(rank))


def _groups(node: ir.Node) -> list[list[int]]:
    """The old axes that make up each new one. Axes of size one that nothing names are left out."""
    shapes = _shapes(node)
    named = _named_axes(node, len(shapes[0]))
    axes = [axis for axis in range(len(shapes[0])) if axis in named or any(sizes[axis] != 1 for sizes in shapes)]
    order = [axis for axis in attribute(node, "perm", ()) if axis in axes]

    def treatment(axis: int) -> Hashable:
        if node.op_type == "Transpose":
            return order.index(axis) - axes.index(axis)
        if axis in named:
            return "reduced" if node.op_type in _REDUCTIONS else axis
        return tuple(sizes[axis] == 1 for sizes in shapes)

    groups = [list(group) for _, group in itertools.groupby(axes, treatment)]
    return [[] for _ in range(_RANK - len(groups))] + groups


def _check(node: ir.Node) -> str | None:
    shapes = [shape(value) for value in (*_data(node), *node.outputs)]
    if any(sizes is None or 0 in sizes for sizes in shapes):
        return "its sizes are not fixed"
    if max(len(sizes or ()) for sizes in shapes) <= _RANK:
        return f"it has no more than {_RANK} axes"
    if not all(is_constant(value) for value in node.inputs[len(_data(node)) :] if value):
        return "its indices or axes are not fixed"
    return f"it treats more than {_RANK} groups of axes differently" if len(_groups(node)) > _RANK else None


def _rewrite(b: Builder, node: ir.Node) -> list[ir.Value]:
    shapes, groups = _shapes(node), _groups(node)
    place = {axis: index for index, group in enumerate(groups) for axis in group}
    named = [place[axis] for axis in _named_axes(node, len(shapes[0]))]
    inputs: list[ir.Value | None] = [
        b.reshape(value, [prod(sizes[axis] for axis in group) for group in groups])
        for value, sizes in zip(_data(node), shapes, strict=True)
    ]
    rest = list(node.inputs[len(inputs) :])
    attributes = {name: attribute(node, name) for name in node.attributes}
    if node.op_type == "Transpose":
        moved = dict.fromkeys(place[axis] for axis in attributes["perm"] if axis in place)
        attributes["perm"] = [*range(_RANK - len(moved)), *moved]
    elif node.op_type == "Slice":
        rest[2:3] = [b.like(named, node.inputs[1])]
    elif node.op_type in _REDUCTIONS:
        rest, attributes["keepdims"] = [b.ints(np.unique(named))], 1
    elif node.op_type in _ALONG:
        attributes["axis"] = named[0]
        if node.op_type == "Gather":
            rest = [b.reshape(rest[0], [-1])]
    results = b.op_outputs(node.op_type, len(node.outputs), *inputs, *rest, **attributes)
    return [b.reshape_like(new, old) for new, old in zip(results, node.outputs, strict=True)]


RULE = Rule(
    "fewer_axes",
    f"merged axes to leave {_RANK}",
    frozenset({*_ELEMENTWISE, *_REDUCTIONS, *_ALONG, "Slice", "Transpose"}),
    _check,
    _rewrite,
)

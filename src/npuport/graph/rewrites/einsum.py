"""Einsum(a, b, ...) = Transpose(MatMul(Transpose(a), Transpose(b))), a pair of operands at a time"""

import math
from collections.abc import Sequence

import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, is_constant
from npuport.graph.rewrites.forms import fixed, not_fixed_float
from npuport.graph.rewrites.rule import Rule

# A label is a letter, or for an axis under the ellipsis its place from the right.
_Labels = list[str]
_Term = tuple[ir.Value, _Labels]


def _labels(term: str, rank: int) -> _Labels:
    before, _, after = term.partition("...")
    return [*before, *map(str, range(len(before) + len(after) - rank, 0)), *after]


def _parse(node: ir.Node) -> tuple[list[_Term], _Labels]:
    left, arrow, right = attribute(node, "equation").replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [(x, _labels(term, len(fixed(x)))) for x, term in zip(node.inputs, left.split(","), strict=True) if x]
    return terms, _labels(right, len(fixed(node.outputs[0])))


def _check(node: ir.Node) -> str | None:
    if reason := not_fixed_float(node):
        return reason
    return "it takes a diagonal" if any(len(set(labels)) < len(labels) for _, labels in _parse(node)[0]) else None


def _summed(b: Builder, term: _Term, needed: Sequence[str]) -> _Term:
    """Without the axes that nothing needs, and without those of size 1, which resolves broadcasting."""
    x, labels = term
    if axes := [axis for axis, label in enumerate(labels) if label not in needed and fixed(x)[axis] > 1]:
        x = b.op("ReduceSum", x, b.ints(axes))
    sizes = {label: size for label, size in zip(labels, fixed(x), strict=True) if size > 1}
    return b.reshape(x, list(sizes.values())), list(sizes)


def _arranged(b: Builder, term: _Term, *groups: _Labels) -> ir.Value:
    """With one axis for each group of labels."""
    x, labels = term
    order = [labels.index(label) for group in groups for label in group]
    sizes = [math.prod(fixed(x)[labels.index(label)] for label in group) for group in groups]
    return b.reshape(b.transpose(x, order) if order else x, sizes)


def _product(b: Builder, left: _Term, right: _Term, needed: _Labels) -> _Term:
    if is_constant(left[0]):
        left, right = right, left
    left, right = (_summed(b, term, term[1]) for term in (left, right))
    left, right = _summed(b, left, needed + right[1]), _summed(b, right, needed + left[1])
    batch = [label for label in left[1] if label in right[1] and label in needed]
    inner = [label for label in left[1] if label in right[1] and label not in needed]
    rows, columns = ([label for label in a[1] if label not in other[1]] for a, other in ((left, right), (right, left)))
    leading = [[], batch] if batch else []
    factors = _arranged(b, left, *leading, rows, inner), _arranged(b, right, *leading, inner, columns)
    sizes = dict(zip(left[1] + right[1], fixed(left[0]) + fixed(right[0]), strict=True))
    labels = batch + rows + columns
    return b.reshape(b.op("MatMul" if inner else "Mul", *factors), [sizes[label] for label in labels]), labels


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    (result, *rest), wanted = _parse(node)
    while rest:
        result = _product(b, result, rest.pop(0), wanted + [label for _, labels in rest for label in labels])
    result = _summed(b, result, wanted)
    return b.reshape(_arranged(b, result, [label for label in wanted if label in result[1]]), fixed(node.outputs[0]))


RULE = Rule("einsum", "wrote Einsum as matrix products", ("Einsum",), _check, _rewrite)

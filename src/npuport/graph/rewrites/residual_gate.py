"""x + x × g = x × (g + 1), where the gate g is much smaller than x, as in a residual squeeze-and-excitation block"""

import math

import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import find_sole_reader, shape
from npuport.graph.rewrites.forms import not_fixed_float
from npuport.graph.rewrites.rule import Rule

# The gate has at most this share of the values of x.
LARGEST_GATE = 1 / 8


def _find_operands(node: ir.Node) -> tuple[ir.Value, ir.Value] | None:
    for x, product in (node.inputs, node.inputs[::-1]):
        maker = product.producer() if product else None
        if x and product and maker and maker.op_type == "Mul" and x in maker.inputs:
            gate = maker.inputs[maker.inputs[0] is x]
            return (x, gate) if gate and find_sole_reader(product) else None
    return None


def _check(node: ir.Node) -> str | None:
    if not (operands := _find_operands(node)):
        return "it does not add a tensor to a product of that tensor, which nothing else reads"
    if reason := not_fixed_float(node):
        return reason
    whole, gate = map(shape, operands)
    is_small = whole and gate is not None and math.prod(gate) <= LARGEST_GATE * math.prod(whole)
    return None if is_small else "the gate is not much smaller than the tensor"


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    operands = _find_operands(node)
    assert operands
    x, gate = operands
    return b.op("Mul", x, b.op("Add", gate, b.like(1, x)))


RULE = Rule(
    "residual_gate",
    "added 1 to a gate, in the place of adding a whole tensor",
    ("Add",),
    _check,
    _rewrite,
    saves_pass=True,
)

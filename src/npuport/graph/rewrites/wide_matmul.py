"""x @ [W₁ W₂ ...] = Concat(x @ W₁, x @ W₂, ...), for weights with more columns than an NPU's registers can count"""

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, constant, is_constant, operand, shape
from npuport.graph.rewrites.forms import LONGEST_SIDE, not_fixed_float
from npuport.graph.rewrites.rule import Rule


def _check(node: ir.Node) -> str | None:
    sizes, bias = shape(node.inputs[1]) or (), operand(node, 2)
    if not is_constant(node.inputs[1]) or len(sizes) != 2 or (bias and not is_constant(bias)):
        return "its weights are no constant matrix"
    columns = sizes[not attribute(node, "transB")]
    return not_fixed_float(node) if columns > LONGEST_SIDE else f"it has at most {LONGEST_SIDE} columns"


def _split(values: Array, axis: int) -> list[Array]:
    return list(
        map(np.ascontiguousarray, np.split(values, range(LONGEST_SIDE, values.shape[axis], LONGEST_SIDE), axis))
    )


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    weights, axis = np.asarray(constant(node.inputs[1])), int(not attribute(node, "transB"))
    operands = [_split(weights, axis)]
    if (bias := constant(operand(node, 2))) is not None:
        operands.append(_split(np.broadcast_to(bias, (*bias.shape[:-1], weights.shape[axis])), -1))
    kept = {name: attribute(node, name) for name in node.attributes}
    return b.concat([b.op(node.op_type, node.inputs[0], *each, **kept) for each in zip(*operands, strict=True)], -1)


RULE = Rule("wide_matmul", "multiplied by a wide matrix in blocks of columns", ("Gemm", "MatMul"), _check, _rewrite)

"""x @ W + b = Conv(the rows of x as the places of an image, W as a 1×1 kernel, b)"""

import math

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, constant, dtype, find_sole_reader, is_constant, operand, shape
from npuport.graph.rewrites.rule import Rule


def _is_product(node: ir.Node | None) -> bool:
    if node is None or node.domain or node.op_type not in ("Gemm", "MatMul") or attribute(node, "transA", 0):
        return False
    matrix = node.inputs[1]
    fits = is_constant(matrix) and dtype(matrix) == "float32" and len(shape(matrix) or ()) == 2
    return fits and bool(shape(node.inputs[0])) and (operand(node, 2) is None or _is_bias(node.inputs[2], node))


def _is_bias(value: ir.Value | None, product: ir.Node) -> bool:
    sizes = shape(value) or ()
    return is_constant(value) and math.prod(sizes[:-1]) == 1 and len(sizes) <= len(shape(product.outputs[0]) or ())


def _biased(node: ir.Node) -> tuple[ir.Node, Array | None] | None:
    """The product that this Add alone reads, and what it adds."""
    if node.domain or node.op_type != "Add":
        return None
    for value, other in (node.inputs, node.inputs[::-1]):
        product = value.producer() if value is not None else None
        if value is None or product is None or not find_sole_reader(value):
            continue
        if _is_product(product) and _is_bias(other, product) and shape(value) == shape(node.outputs[0]):
            return product, constant(other)
    return None


def _check(node: ir.Node) -> str | None:
    if node.op_type == "Add":
        return None if _biased(node) else "it adds no bias to a product"
    if not _is_product(node):
        return "it is not a product of a tensor of fixed shape with a constant matrix"
    return "the Add after it takes it in" if any(map(_biased, node.successors())) else None


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    product, added = _biased(node) or (node, None)
    matrix = np.asarray(constant(product.inputs[1])) * np.float32(attribute(product, "alpha", 1))
    rows = matrix if attribute(product, "transB", 0) else matrix.T
    bias = np.zeros(len(rows), np.float32)
    for term, factor in ((constant(operand(product, 2)), attribute(product, "beta", 1)), (added, 1)):
        if term is not None:
            bias += term.ravel() * np.float32(factor)
    places = math.prod((shape(product.inputs[0]) or ())[:-1])
    picture = b.transpose(b.reshape(product.inputs[0], [1, 1, places, rows.shape[1]]), [0, 3, 1, 2])
    result = b.op("Conv", picture, np.ascontiguousarray(rows)[..., None, None], bias, kernel_shape=[1, 1])
    return b.reshape_like(b.transpose(result, [0, 2, 3, 1]), node.outputs[0])


RULE = Rule("product_as_conv", "wrote a dense layer as a convolution", ("Add", "Gemm", "MatMul"), _check, _rewrite)

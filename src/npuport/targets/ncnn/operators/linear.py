"""Matrix products."""

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.ir.values import attribute
from npuport.targets.ncnn.network.layout import raised
from npuport.targets.ncnn.network.net import Net, Tensor, held
from npuport.targets.ncnn.network.scope import Scope
from npuport.targets.ncnn.network.sizes import product
from npuport.targets.ncnn.operators.arithmetic import binary, broadcast_dims
from npuport.targets.ncnn.operators.int8 import Int8, int8_operands
from npuport.targets.ncnn.operators.moves import expand, swapped
from npuport.targets.ncnn.operators.windows import Window, window_params


def linear(net: Net, x: Tensor, weights: Array, bias: Array | None = None, int8: Int8 | None = None) -> Tensor:
    """x @ weightsᵀ + bias"""
    outputs, inputs = weights.shape
    net.sizes.same(x.dims[-1], inputs)
    rows, bias = product(x.dims[:-1]), np.zeros(outputs, np.float32) if bias is None else bias
    if int8:
        # Gemm takes no measured range, and InnerProduct's INT8 code is several times slower than this.
        columns = net.view(swapped(net, x.reshaped((rows, inputs)), 0, 1), (inputs, 1, rows))
        params = {0: outputs, **window_params([Window()] * 2), 5: 1, 6: weights.size}
        blob = net.add("Convolution", [columns], (outputs, 1, rows), params, int8.values.reshape(weights.shape), bias)
        blob.layer.scales = int8.scales
        return swapped(net, held(blob, (outputs, rows)), 0, 1).reshaped((*x.dims[:-1], outputs))
    if rows == 1 and not net.prefers_gemm:
        params = {0: outputs, 1: 1, 2: weights.size}
        blob = net.add("InnerProduct", [net.view(x, (inputs,))], (outputs,), params, weights, bias)
    else:
        params = {3: 1, 5: 1, 6: 1, 8: outputs, 9: inputs, 10: 4}
        blob = net.add("Gemm", [net.view(x, (rows, inputs))], (rows, outputs), params, weights, bias)
    return held(blob, (*x.dims[:-1], outputs))


def matmul(net: Net, a: Tensor, b: Tensor) -> Tensor:
    """Of tensors with two axes or more."""
    batch = broadcast_dims(net, a.dims[:-2], b.dims[:-2])
    dims = (*batch, a.dims[-2], b.dims[-1])
    net.sizes.same(a.dims[-1], b.dims[-2])
    if b.array is not None and product(b.dims[:-2]) == 1:
        return linear(net, a, b.contents().reshape(b.dims[-2:]).T).reshaped(dims)
    # The layer can read its second operand either way round, which may undo a Permute.
    turned = b.blob is not None and b.blob.layer.type == "Permute"
    b = swapped(net, b, -1, -2) if turned else b
    count = product(batch)
    a, b = (x if product(x.dims[:-2]) == 1 else expand(net, raised(x, len(dims)), (*batch, 1, 1)) for x in (a, b))
    blobs = [net.view(x, (product(x.dims[:-2]), *x.dims[-2:])[count == 1 :]) for x in (a, b)]
    return held(net.add("MatMul", blobs, (count, *dims[-2:])[count == 1 :], {0: int(turned)}), dims)


def _matmul(scope: Scope, node: ir.Node, a: Tensor) -> Tensor:
    b = scope.tensor(node.inputs[1])
    if int8 := int8_operands(scope, node):
        return linear(scope, int8.source, int8.values, None, int8)
    result = matmul(scope, raised(a, 2), b.reshaped((*b.dims, 1)) if len(b.dims) == 1 else b)
    rows, columns = result.dims[-2:]
    return result.reshaped((*result.dims[:-2], *[rows] * (len(a.dims) > 1), *[columns] * (len(b.dims) > 1)))


def _gemm(scope: Scope, node: ir.Node, a: Tensor) -> Tensor:
    b, c, int8 = scope.tensor(node.inputs[1]), scope.operand(node, 2), int8_operands(scope, node)
    a = int8.source if int8 else a
    a = swapped(scope, a, 0, 1) if attribute(node, "transA") else a
    b = swapped(scope, b, 0, 1) if attribute(node, "transB") else b
    y = linear(scope, a, int8.values, None, int8) if int8 else matmul(scope, a, b)
    alpha, beta = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    y = y if alpha == 1 else binary(scope, "Mul", y, alpha)
    if c is None or beta == 0:
        return y
    return binary(scope, "Add", y, c if beta == 1 else binary(scope, "Mul", c, beta))


OPERATORS = {"MatMul": _matmul, "Gemm": _gemm}

"""INT8 weights for a CPU stage, through ONNX Runtime's own operators. They need no calibration."""

import functools
import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from npuport.arrays import Array
from npuport.graph.ir.values import attribute, constant, dtype, operand, shape

DOMAIN = "com.microsoft"
LEAST_WEIGHTS = 4096
# With more rows than this, MatMulNBits is slower than floats. With so few it has a third of the other form's error.
FEW_ROWS = 4
BLOCKS = (64, 32)
_ZERO = 128

# A matrix, whether it is stored as (inputs, outputs), and a block size -> its bytes and their scales.
Pack = Callable[[ir.Value, bool, int], tuple[ir.Value, ...]]


def shrink(model: ir.Model) -> ir.Model:
    """A copy with the large constant matrices of MatMul, Gemm and Gather in INT8.

    Node and tensor names are kept. Convolutions stay as they are: ONNX Runtime's integer form of them is slower.
    """
    model = model.clone()
    graph = model.graph

    @functools.cache
    def pack(weights: ir.Value, transposed: bool, block: int) -> tuple[ir.Value, ...]:
        matrix = np.asarray(constant(weights))
        arrays = _packed(matrix.T if transposed else matrix, block)
        names = (f"{weights.name}/8bit_{transposed:d}_{block}_{index}" for index in range(len(arrays)))
        values = tuple(ir.val(name, const_value=ir.tensor(a, name=name)) for name, a in zip(names, arrays, strict=True))
        for value in values:
            graph.register_initializer(value)
        return values

    for node in list(graph):
        rewrite = {"MatMul": _product, "Gemm": _product, "Gather": _lookup}.get(node.op_type)
        if rewrite and not node.domain and (nodes := rewrite(node, pack)):
            for index, made in enumerate(nodes):
                made.name = made.outputs[0].name = f"{node.name or node.outputs[0].name}/8bit_{index}"
            nodes[-1].name = node.name
            ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, node.outputs, nodes[-1].outputs)
    if any(node.domain == DOMAIN for node in graph):
        model.opset_imports[DOMAIN] = 1
    return RemoveUnusedNodesPass()(model).model


def _packed(rows: Array, block: int) -> tuple[Array, ...]:
    """Unsigned bytes, because signed ones overflow in the kernels for x86 without VNNI. Block 0 is the whole row."""
    blocks = rows.reshape(len(rows), -1, block or rows.shape[1])
    scales = np.maximum(np.abs(blocks).max(axis=2) / 127, np.finfo(np.float32).tiny).astype(np.float32)
    values = (np.rint(blocks / scales[..., None]) + _ZERO).astype(np.uint8)
    if block:
        return values, scales
    return np.ascontiguousarray(values[:, 0].T), scales.ravel(), np.full(len(rows), _ZERO, np.uint8)


def _matrix(value: ir.Value | None) -> Array | None:
    weights = constant(value)
    if weights is None or weights.ndim != 2 or weights.size < LEAST_WEIGHTS or weights.dtype != np.float32:
        return None
    return weights if np.isfinite(weights).all() else None


def _block(width: int) -> int:
    return next((block for block in BLOCKS if width % block == 0), 0)


def _product(node: ir.Node, pack: Pack) -> list[ir.Node]:
    rows, weights, bias = node.inputs[0], node.inputs[1], operand(node, 2)
    matrix = _matrix(weights)
    plain = not attribute(node, "transA") and attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
    if matrix is None or weights is None or not plain:
        return []
    transposed = not attribute(node, "transB")
    width, count = matrix.shape if transposed else matrix.shape[::-1]
    if bias is not None and shape(bias) != (count,):
        return []
    # Rows that vary in number are taken for a decoder's, which come one at a time.
    if math.prod((shape(rows) or ())[:-1]) <= FEW_ROWS and (block := _block(width)):
        inputs = [rows, *pack(weights, transposed, block), *([] if bias is None else [None, None, bias])]
        attributes = {"K": width, "N": count, "bits": 8, "block_size": block, "accuracy_level": 4}
        return [ir.node("MatMulNBits", inputs, attributes, domain=DOMAIN)]
    inputs = [rows, *pack(weights, transposed, 0), *([] if bias is None else [bias])]
    return [ir.node("DynamicQuantizeMatMul", inputs, domain=DOMAIN)]


def _lookup(node: ir.Node, pack: Pack) -> list[ir.Node]:
    """An embedding table. One that is tied to an output layer shares that layer's bytes."""
    table, indices = node.inputs
    matrix = _matrix(table)
    if matrix is None or table is None or attribute(node, "axis", 0) or dtype(indices) is None:
        return []
    if indices is None or indices.shape is None or not (block := _block(matrix.shape[1])):
        return []
    nodes: list[ir.Node] = []

    def add(op_type: str, *inputs: ir.Value, **attributes: object) -> ir.Value:
        nodes.append(ir.node(op_type, inputs, attributes))  # type: ignore[arg-type]
        return nodes[-1].outputs[0]

    def number(array: Array) -> ir.Value:
        return add("Constant", value=ir.tensor(array))

    values, scales = (add("Gather", each, indices) for each in pack(table, False, block))
    kept = [0] * indices.shape.rank()
    steps = add("Sub", add("Cast", values, to=int(ir.DataType.FLOAT)), number(np.array(_ZERO, np.float32)))
    blocks = add("Mul", steps, add("Reshape", scales, number(np.array([*kept, matrix.shape[1] // block, 1]))))
    add("Reshape", blocks, number(np.array([*kept, matrix.shape[1]])))
    return nodes

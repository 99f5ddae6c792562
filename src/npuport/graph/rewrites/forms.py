"""Checks and constructions that several rules share."""

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array, Shape
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, dtype, shape

# An NPU's registers hold sizes in 13 bits.
LONGEST_SIDE = 8192


def not_float(node: ir.Node) -> str | None:
    """Declines a node whose first input is not float16 or float32."""
    return None if dtype(node.inputs[0]) in (np.float16, np.float32) else "it does not take float16 or float32"


def not_fixed(node: ir.Node, outputs: bool = True) -> str | None:
    """Declines a node with a dynamic axis or an empty tensor."""
    values = (*node.inputs, *(node.outputs if outputs else ()))
    shapes = [shape(value) for value in values if value is not None and value.name]
    return "its sizes are not fixed" if any(sizes is None or 0 in sizes for sizes in shapes) else None


def not_fixed_float(node: ir.Node) -> str | None:
    return not_fixed(node) or not_float(node)


def fixed(value: ir.Value | None) -> Shape:
    """The shape of a tensor that a check has found to be fixed."""
    sizes = shape(value)
    assert sizes is not None
    return sizes


def along_axis(b: Builder, x: ir.Value | None, axis: int, matrix: Array | ir.Value) -> ir.Value:
    """Multiply one axis by a matrix of [its old size, its new size]."""
    order = list(range(len(fixed(x))))
    order[axis], order[-1] = order[-1], order[axis]
    weights = matrix if isinstance(matrix, ir.Value) else b.like(np.ascontiguousarray(matrix), x)
    return b.transpose(b.op("MatMul", b.transpose(x, order), weights), order)


def list_taps(pool: ir.Node) -> list[Array]:
    """For each axis of a pool or a Conv, [windows, kernel]: the places that it reads, those in the padding too."""
    kernel, mode = attribute(pool, "kernel_shape") or fixed(pool.inputs[1])[2:], attribute(pool, "auto_pad", "NOTSET")
    strides, dilations = (attribute(pool, name, [1] * len(kernel)) for name in ("strides", "dilations"))
    taps = []
    for axis, (size, count) in enumerate(zip(fixed(pool.inputs[0])[2:], fixed(pool.outputs[0])[2:], strict=True)):
        places = np.add.outer(np.arange(count) * strides[axis], np.arange(kernel[axis]) * dilations[axis])
        total = max(int(places.max()) + 1 - size, 0)
        given = attribute(pool, "pads", [0] * len(kernel))[axis]
        taps.append(places - {"SAME_UPPER": total // 2, "SAME_LOWER": total - total // 2, "VALID": 0}.get(mode, given))
    return taps


def reaching_pads(pool: ir.Node, taps: list[Array]) -> list[int]:
    """The pads, in ONNX's order, that reach as far as a pool's taps do."""
    ends = (max(int(each.max()) + 1 - size, 0) for each, size in zip(taps, fixed(pool.inputs[0])[2:], strict=True))
    return [*(-int(each.min()) for each in taps), *ends]

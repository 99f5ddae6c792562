"""INT8 layers, which a graph marks with QuantizeLinear and DequantizeLinear. Other such nodes round in floats."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.ir.values import attribute, constant, dimensions, dtype, made_by, operand
from npuport.graph.precision.int8.units import weight_axis
from npuport.targets.ncnn.network.net import Tensor, known
from npuport.targets.ncnn.network.scope import Scope
from npuport.targets.ncnn.network.sizes import Unsupported
from npuport.targets.ncnn.operators.arithmetic import binary, chain, clip


@dataclass(frozen=True)
class Int8:
    source: Tensor
    """The input before it was rounded. The layer rounds it itself."""
    values: Array
    """The output channels come first."""
    scales: list[Array]


def _has_layer(node: ir.Node) -> bool:
    """A grouped convolution has one scale for each group, so a group must be one channel."""
    sizes = dimensions(node.inputs[1]) or ()
    if node.op_type == "Conv":
        return len(sizes) <= 4 and attribute(node, "group", 1) in (1, sizes[0])
    return node.op_type in ("Gemm", "MatMul") and len(sizes) == 2


def takes(node: ir.Node) -> bool:
    return weight_axis(node) is not None and _has_layer(node)


def _symmetric_scales(node: ir.Node | None) -> Array | None:
    zeros = None if node is None else constant(operand(node, 2))
    return (
        constant(node.inputs[1]) if node and zeros is not None and zeros.dtype == np.int8 and not zeros.any() else None
    )


def int8_operands(scope: Scope, node: ir.Node) -> Int8 | None:
    rounded, weights = (made_by(value, "DequantizeLinear") for value in node.inputs[:2])
    rounding = rounded and made_by(rounded.inputs[0], "QuantizeLinear")
    if not (rounded and rounding and weights and _has_layer(node)):
        return None
    step, again, steps = map(_symmetric_scales, (rounding, rounded, weights))
    values = constant(weights.inputs[0])
    if step is None or steps is None or values is None or step.size > 1 or not np.array_equal(step, again):  # type: ignore[arg-type]
        return None
    axis = 0 if node.op_type == "Conv" or attribute(node, "transB") else 1
    if steps.size > 1 and attribute(weights, "axis", 1) % values.ndim != axis:
        return None
    scales = [1 / np.broadcast_to(steps.ravel(), values.shape[axis]), 1 / step.ravel()]
    return Int8(scope.tensor(rounding.inputs[0]), np.moveaxis(values, axis, 0), scales)


def _grid(scope: Scope, node: ir.Node, x: Tensor) -> tuple[Tensor, Tensor]:
    if attribute(node, "block_size"):
        raise Unsupported("it has a scale for each block")
    rest = (1,) * (len(x.dims) - 1 - attribute(node, "axis", 1) % max(len(x.dims), 1))
    scale, zero = (each.astype(np.float32) for each in (scope.weights(node, 1), scope.weights(node, 2, 0)))
    return known(scale.reshape((-1, *rest) if scale.size > 1 else ())), known(
        zero.reshape((-1, *rest) if zero.size > 1 else ())
    )


def _quantise(scope: Scope, node: ir.Node, x: Tensor) -> Tensor:
    (scale, zero), limits = _grid(scope, node, x), np.iinfo(str(dtype(node.outputs[0])))
    steps = binary(scope, "Mul", x, known(1 / scale.contents()))  # ncnn's own division is less exact.
    return clip(scope, chain(scope, steps, "Round", ("Add", zero)), limits.min, limits.max)


def _dequantise(scope: Scope, node: ir.Node, x: Tensor) -> Tensor:
    scale, zero = _grid(scope, node, x)
    return (
        scope.tensor(node.outputs[0]) if x.blob is None else binary(scope, "Mul", binary(scope, "Sub", x, zero), scale)
    )


OPERATORS = {"QuantizeLinear": _quantise, "DequantizeLinear": _dequantise}

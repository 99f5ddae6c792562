"""Static quantization, as QDQ pairs or as QLinear operators. The graph returns to floats, and remembers its scales.

Each tensor that the model rounds to INT8 is marked with the range that those bits cover. See `list_ranges`.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.editing import set_input
from npuport.graph.ir.values import attribute, constant, dimensions, dtype, is_constant, made_by, operand
from npuport.graph.standard.forms import MICROSOFT, Form, dequantize_constant, list_operands, name_after

_RANGE = "npuport.range"
_INTEGERS = ("int8", "uint8", "int16", "uint16")
# These only move the values of their first operand, so a quantized model applies them to the integers.
_MOVES = frozenset(
    "DepthToSpace Expand Flatten Gather Identity MaxPool Reshape Resize Slice SpaceToDepth Split Squeeze Tile "  # noqa: SIM905
    "Transpose Unsqueeze".split()
)
_NEVER_NEGATIVE = ("Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Softplus", "Sqrt")
_KEEPING_SIGN = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "Mul")


def list_ranges(graph: ir.Graph) -> dict[str, tuple[float, float]]:
    """By tensor, the least and the greatest value that the original's INT8 values cover."""
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    return {str(value.name): value.meta[_RANGE] for value in values if _RANGE in value.meta}


def _read_grid(node: ir.Node) -> tuple[float, int] | None:
    """The scale and zero point of a QuantizeLinear or DequantizeLinear, if it has one of each."""
    scale, zero = constant(node.inputs[1]), np.zeros(1) if operand(node, 2) is None else constant(node.inputs[2])
    if scale is None or zero is None or scale.size != 1 or zero.size != 1:
        return None
    return float(scale.item()), int(zero.item())


def _find_range(node: ir.Node, integers: np.dtype[np.generic] | None) -> tuple[float, float] | None:
    if integers is None or integers.name not in _INTEGERS or not (grid := _read_grid(node)):
        return None
    limits, (scale, zero) = np.iinfo(integers.name), grid
    return (limits.min - zero) * scale, (limits.max - zero) * scale


def _mark(value: ir.Value, limits: tuple[float, float] | None, integers: np.dtype[np.generic] | None) -> ir.Value:
    if limits and integers is not None and integers.itemsize == 1:
        value.meta.setdefault(_RANGE, limits)
    return value


def _is_never_negative(value: ir.Value | None, depth: int = 8) -> bool:
    """An input counts as such, since only its calibration has made its range start at 0."""
    if (contents := constant(value)) is not None:
        return bool((contents >= 0).all())
    if value is None or (node := value.producer()) is None or _RANGE in value.meta:
        return value is not None and value.meta.get(_RANGE, (0,))[0] >= 0
    if node.op_type == "Clip":
        return operand(node, 1) is not None and _is_never_negative(node.inputs[1])
    sources = node.inputs[:1] if node.op_type in _MOVES else node.inputs if node.op_type in _KEEPING_SIGN else ()
    passed_on = bool(sources and depth) and all(_is_never_negative(each, depth - 1) for each in sources)
    return node.op_type in _NEVER_NEGATIVE or passed_on


def _quantize(b: Builder, node: ir.Node) -> None:
    """Quantizers remove a Relu or a Clip, since a range that starts at 0 does its work. So it is put back."""
    x, output = node.inputs[0], ir.DataType(attribute(node, "output_dtype") or ir.DataType.UINT8).numpy()
    integers = output if operand(node, 2) is None else dtype(node.inputs[2])
    if x is None or is_constant(x) or not (limits := _find_range(node, integers)):
        return
    if limits[0] == 0 and not _is_never_negative(x):
        set_input(node, 0, x := b.op("Clip", x, b.like(0, x), b.like(limits[1], x)))
    _mark(x, limits, integers)


def _dequantize(b: Builder, node: ir.Node) -> ir.Value | None:
    numbers, scale, zero = list_operands(node, 3)
    floats = dequantize_constant(numbers, scale, zero, attribute(node, "axis", 1), attribute(node, "block_size", 0))
    if floats is not None:
        return None if attribute(node, "output_dtype") else b.constant(floats)
    if rounding := made_by(numbers, "DynamicQuantizeLinear"):
        return rounding.inputs[0] if [scale, zero] == list(rounding.outputs[1:]) else None
    if str(dtype(numbers)) not in _INTEGERS:
        return None
    if rounding := made_by(numbers, "QuantizeLinear"):
        scales = [constant(each.inputs[1]) for each in (node, rounding)]
        same = _read_grid(node) == _read_grid(rounding) and scales[0] is not None and np.array_equal(*scales)  # type: ignore[arg-type]
        return rounding.inputs[0] if same and dtype(rounding.inputs[0]) == dtype(scale) else None
    if not (grid := _read_grid(node)):
        return None
    lookup = made_by(numbers, "Gather")
    if lookup and (table := dequantize_constant(lookup.inputs[0], scale, zero, 0)) is not None:
        return b.op("Gather", table, lookup.inputs[1], axis=attribute(lookup, "axis", 0))
    y = b.op("Mul", b.op("Sub", b.cast(numbers, dtype(scale)), b.like(grid[1], scale)), b.like(grid[0], scale))
    return _mark(y, _find_range(node, dtype(numbers)), dtype(numbers))


def is_move_of_quantized(node: ir.Node) -> bool:
    rounding = made_by(operand(node, 0), "QuantizeLinear") if node.op_type in _MOVES and not node.domain else None
    return bool(rounding and _read_grid(rounding) and (node.op_type == "Split" or len(node.outputs) == 1))


def move_in_floats(b: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """move(QuantizeLinear(x)) = QuantizeLinear(move(x))"""
    rounding = made_by(node.inputs[0], "QuantizeLinear")
    assert rounding is not None
    outputs = [ir.Value(name=f"{each.name}/float") for each in node.outputs]
    inputs, attributes = [rounding.inputs[0], *node.inputs[1:]], list(node.attributes.values())
    moved = b.add(ir.Node("", node.op_type, inputs, attributes, outputs=outputs, version=node.version, name=node.name))
    return [b.op("QuantizeLinear", each, *rounding.inputs[1:]) for each in moved]


def _read_operand(b: Builder, node: ir.Node, first: int, axis: int = 1) -> ir.Value:
    """The floats of the operand at `first`, which its scale and zero point follow."""
    return b.op("DequantizeLinear", *(operand(node, first + step) for step in range(3)), axis=axis)


def _round_result(b: Builder, node: ir.Node, y: ir.Value, first: int, like: int = 0) -> ir.Value:
    zero = operand(node, first + 1) or b.like(0, node.inputs[like])
    return b.op("QuantizeLinear", name_after(node, y), node.inputs[first], zero)


def _read_bias(b: Builder, node: ir.Node, index: int) -> ir.Value | None:
    """It has the scale of the sums of products."""
    if (bias := operand(node, index)) is None:
        return None
    return b.op("Mul", b.cast(bias, dtype(node.inputs[1])), b.op("Mul", node.inputs[1], node.inputs[4]))


def _settings(node: ir.Node) -> dict[str, object]:
    return {name: attribute(node, name) for name in node.attributes if name not in ("channels_last", "opset")}


def _conv(b: Builder, node: ir.Node) -> ir.Value | None:
    if attribute(node, "channels_last"):
        return None
    y = b.op("Conv", _read_operand(b, node, 0), _read_operand(b, node, 3, 0), _read_bias(b, node, 8), **_settings(node))
    return _round_result(b, node, y, 6)


def _gemm(b: Builder, node: ir.Node) -> ir.Value:
    weights = _read_operand(b, node, 3, 0 if attribute(node, "transB") else 1)
    bias, alpha = _read_bias(b, node, 6), attribute(node, "alpha", 1.0)
    y = b.op("Gemm", _read_operand(b, node, 0), weights, bias, **_settings(node), beta=alpha)
    return name_after(node, y) if operand(node, 7) is None else _round_result(b, node, y, 7)


def _binary(op_type: str, b: Builder, node: ir.Node) -> ir.Value:
    return _round_result(b, node, b.op(op_type, _read_operand(b, node, 0), _read_operand(b, node, 3, -1)), 6)


def _unary(op_type: str, b: Builder, node: ir.Node) -> ir.Value | None:
    if attribute(node, "channels_last"):
        return None
    return _round_result(b, node, b.op(op_type, _read_operand(b, node, 0), **_settings(node)), 3)


def _softmax(b: Builder, node: ir.Node) -> ir.Value:
    """Before opset 13, it works on all axes from `axis` on."""
    x, axis = _read_operand(b, node, 0), attribute(node, "axis", -1)
    if attribute(node, "opset", 13) >= 13 or axis in (-1, len(dimensions(x) or ()) - 1):
        return _round_result(b, node, b.op("Softmax", x, axis=axis), 3)
    return _round_result(b, node, b.reshape_like(b.op("Softmax", b.op("Flatten", x, axis=axis), axis=1), x), 3)


def _concat(b: Builder, node: ir.Node) -> ir.Value:
    parts = [_read_operand(b, node, first) for first in range(2, len(node.inputs), 3)]
    return _round_result(b, node, b.concat(parts, attribute(node, "axis")), 0, like=2)


def _where(b: Builder, node: ir.Node) -> ir.Value:
    y = b.op("Where", node.inputs[0], _read_operand(b, node, 1), _read_operand(b, node, 4))
    return _round_result(b, node, y, 7, like=1)


def _as_standard(b: Builder, node: ir.Node) -> ir.Value | None:
    wide = any(str(dtype(value)) in ("int16", "uint16", "int4", "uint4") for value in node.inputs)
    return None if wide else b.op(node.op_type, *node.inputs, axis=attribute(node, "axis"))


FORMS: dict[tuple[str, str], Form] = {
    ("", "QuantizeLinear"): _quantize,
    ("", "DequantizeLinear"): _dequantize,
    ("", "QLinearConv"): _conv,
    ("", "QLinearMatMul"): partial(_binary, "MatMul"),
    (MICROSOFT, "QuantizeLinear"): _as_standard,
    (MICROSOFT, "DequantizeLinear"): _as_standard,
    (MICROSOFT, "QLinearConv"): _conv,
    (MICROSOFT, "QGemm"): _gemm,
    (MICROSOFT, "QLinearSoftmax"): _softmax,
    (MICROSOFT, "QLinearConcat"): _concat,
    (MICROSOFT, "QLinearWhere"): _where,
    **{(MICROSOFT, f"QLinear{name}"): partial(_binary, name) for name in ("Add", "Mul")},
    **{
        (MICROSOFT, f"QLinear{name}"): partial(_unary, name)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
}

"""LSTM(x, lengths) = LSTM(x with one more feature, which shuts the gates past each length) × the mask of the lengths

The state then stays as it is over the padding, in both directions. The same holds for GRU.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, constant, dimensions, is_constant, made_by, operand
from npuport.graph.rewrites.forms import not_float
from npuport.graph.rewrites.rule import Rule

# What the new feature does to each gate, in ONNX's order: input, output, forget and cell; or update, reset and hidden.
_PUSHES = {"LSTM": (-1, -1, 1, 0), "GRU": (1, 0, 0)}
# Sigmoid(-20) is 2e-9, which is below the precision of float32.
_SHUT = 20


def _is_zero(value: ir.Value | None) -> bool:
    if spread := made_by(value, "Expand", "ConstantOfShape"):
        return _is_zero(spread.inputs[0]) if spread.op_type == "Expand" else not np.any(attribute(spread, "value", 0))
    return value is None or ((contents := constant(value)) is not None and not contents.any())


def _check(node: ir.Node) -> str | None:
    sizes, lengths = dimensions(node.inputs[0]), operand(node, 4)
    if lengths is None or not sizes or ((known := constant(lengths)) is not None and (known == sizes[0]).all()):
        return "its sequences are all whole"
    gates = attribute(node, "activations", ["Sigmoid"])[:: 3 if node.op_type == "LSTM" else 2]
    unusual = any(attribute(node, name) for name in ("clip", "input_forget", "layout")) or operand(node, 7)
    if unusual or {name.lower() for name in gates} != {"sigmoid"}:
        return "its gates are not plain sigmoids"
    if not all(is_constant(value) for value in node.inputs[1:4] if value):
        return "its weights are computed"
    backwards = attribute(node, "direction", "forward") != "forward"
    if node.op_type == "LSTM" and backwards and not _is_zero(operand(node, 5)):
        return "it runs backwards from a given hidden state, which a shut output gate would lose"
    return not_float(node)


def _widen_weights(node: ir.Node) -> np.ndarray:
    """The new column outweighs all that the state, which is within ±1, and the bias can add."""
    weights, recurrent, bias = (constant(operand(node, index)) for index in (1, 2, 3))
    assert weights is not None and recurrent is not None
    reach = np.abs(recurrent).sum(2).max() + (0 if bias is None else 2 * np.abs(bias).max())
    column = np.repeat(_PUSHES[node.op_type], recurrent.shape[2]) * (reach + _SHUT)
    return np.concatenate([weights, np.broadcast_to(column[:, None], (*weights.shape[:2], 1))], 2)


def _rewrite(b: Builder, node: ir.Node) -> Sequence[ir.Value]:
    x = node.inputs[0]
    assert x is not None and x.dtype is not None
    zero, one, kind = b.like(0, x), b.like(1, x), x.dtype.numpy()
    steps = b.cast(b.op("Range", b.ints(0), b.op("Gather", b.op("Shape", x), b.ints(0)), b.ints(1)), kind)
    lengths = b.reshape(b.cast(node.inputs[4], kind), [1, -1, 1])
    left = b.op("Sub", lengths, b.reshape(steps, [-1, 1, 1]))
    inside = b.op("Clip", left, zero, one)
    marked = b.concat([b.op("Mul", x, inside), b.op("Sub", one, inside)], 2)
    settings = {name: attribute(node, name) for name in node.attributes}
    operands = b.like(_widen_weights(node), x), node.inputs[2], operand(node, 3), None, *node.inputs[5:]
    y, *states = b.op_outputs(node.op_type, len(node.outputs), marked, *operands, **settings)
    y = b.op("Mul", y, b.unsqueeze(inside, 1))
    # ONNX Runtime gives a state of zeros for an empty sequence.
    states = [b.op("Mul", state, b.op("Clip", lengths, zero, one)) for state in states]
    if node.op_type == "LSTM" and states:
        is_last = b.op("Sub", inside, b.op("Clip", b.op("Sub", left, one), zero, one))
        ends = {"forward": b.op("ReduceSum", b.op("Mul", y, b.unsqueeze(is_last, 1)), b.ints([0]), keepdims=0)}
        ends["reverse"] = b.squeeze(b.slice(y, 0, 0, 1), 0)
        ends["bidirectional"] = b.concat([b.slice(ends["forward"], 0, 0, 1), b.slice(ends["reverse"], 0, -1, 2)], 0)
        states[0] = ends[attribute(node, "direction", "forward")]
    return [y, *states]


RULE = Rule(
    "sequence_lengths",
    "masked a recurrent layer by its sequence lengths",
    tuple(_PUSHES),
    _check,
    _rewrite,
    difference="A gate is shut with Sigmoid(-20), which is 2e-9 and not 0.",
)

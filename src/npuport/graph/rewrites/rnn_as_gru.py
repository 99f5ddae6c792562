"""RNN(x) = GRU(x) with its update gate shut and its reset gate open"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, constant, is_constant, operand
from npuport.graph.rewrites.forms import fixed, not_float
from npuport.graph.rewrites.rule import Rule

# Sigmoid(-20) is 2e-9, which is below the precision of float32.
_SHUT = -20


def _check(node: ir.Node) -> str | None:
    if set(attribute(node, "activations", ["Tanh"])) != {"Tanh"} or "clip" in node.attributes:
        return "it is not a plain tanh cell"
    if not all(is_constant(value) for value in node.inputs[1:4] if value):
        return "its weights are computed"
    return not_float(node)


def _rewrite(b: Builder, node: ir.Node) -> Sequence[ir.Value]:
    x, (directions, size, _) = node.inputs[0], fixed(node.inputs[1])
    weights = [np.pad(np.asarray(constant(value)), ((0, 0), (2 * size, 0), (0, 0))) for value in node.inputs[1:3]]
    bias = np.zeros((directions, 2, 3, size))
    bias[:, 0, 0], bias[:, 0, 1] = _SHUT, -_SHUT
    if (given := constant(operand(node, 3))) is not None:
        bias[:, :, 2] = given.reshape(directions, 2, size)
    operands = x, *weights, b.like(bias.reshape(directions, -1), x), *node.inputs[4:]
    options = {name: attribute(node, name) for name in ("direction", "layout")}
    return b.op_outputs("GRU", len(node.outputs), *operands, hidden_size=size, linear_before_reset=1, **options)


RULE = Rule(
    "rnn_as_gru",
    "ran a plain RNN as a GRU",
    ("RNN",),
    _check,
    _rewrite,
    difference="A gate is shut with Sigmoid(-20), which is 2e-9 and not 0.",
)

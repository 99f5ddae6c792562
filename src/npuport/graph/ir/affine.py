"""Nodes that only scale and shift each channel."""

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.ir.values import attribute, constant, open_shape


def per_channel(node: ir.Node, value: ir.Value) -> tuple[Array, Array] | None:
    """The factor and the offset of a node that does no more than that to each channel of `value`."""
    others = [c.astype(np.float64) for v in node.inputs if v is not value and (c := constant(v)) is not None]
    sizes = open_shape(value)
    if node.domain or node.graph is not value.graph or sizes is None or len(others) != len(node.inputs) - 1:
        return None
    if node.op_type == "BatchNormalization" and len(node.outputs) == 1:
        factor = others[0] / np.sqrt(others[3] + attribute(node, "epsilon", 1e-5))
        return factor, others[1] - others[2] * factor
    if node.op_type in ("Add", "Mul") and open_shape(node.outputs[0]) == sizes:
        axes = (1,) * (len(sizes) - others[0].ndim) + others[0].shape
        if others[0].size == axes[1]:
            return (others[0].ravel(), np.zeros(1)) if node.op_type == "Mul" else (np.ones(1), others[0].ravel())
    return None

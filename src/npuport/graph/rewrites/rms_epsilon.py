"""Sqrt(ReduceMean(x²)) = Sqrt(ReduceMean(x²) + an epsilon too small to matter)

Toolkit 2.5.0 fuses a root mean square that has no epsilon into a norm with 1e-5, which is wrong for quiet inputs.
"""

import numpy as np
import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import dtype, made_by
from npuport.graph.rewrites.rule import Rule

_EPSILON = np.float32(1e-30)


def _check(node: ir.Node) -> str | None:
    mean = made_by(node.inputs[0], "ReduceMean")
    if mean is None or made_by(mean.inputs[0], "Pow", "Mul") is None:
        return "it is not the root of a mean of products"
    return None if dtype(node.inputs[0]) == np.float32 else "only float32 holds such an epsilon"


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    return b.op("Sqrt", b.op("Add", node.inputs[0], _EPSILON))


RULE = Rule(
    "rms_epsilon",
    "kept the compiler from adding an epsilon to a norm",
    ("Sqrt",),
    _check,
    _rewrite,
    difference="An input of zeros gives zeros, where the original divides by zero.",
)

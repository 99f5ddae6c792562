"""x × Reciprocal(Sqrt(m)) = x / Sqrt(m)

The Rockchip compiler makes one NPU layer of an RMS norm in the second form. In the first, the root runs on the CPU.
"""

import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import made_by
from npuport.graph.rewrites.rule import Rule


def _find_root(value: ir.Value | None) -> ir.Value | None:
    inverse = made_by(value, "Reciprocal")
    return inverse.inputs[0] if inverse and made_by(inverse.inputs[0], "Sqrt") else None


def _check(node: ir.Node) -> str | None:
    return None if any(map(_find_root, node.inputs)) else "it does not multiply by the reciprocal of a square root"


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    x, inverse = node.inputs if _find_root(node.inputs[1]) else node.inputs[::-1]
    return b.op("Div", x, _find_root(inverse))


RULE = Rule("rms_division", "divided by a square root, as the compiler's RMS norm does", ("Mul",), _check, _rewrite)

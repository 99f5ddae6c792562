"""Reshape(Transpose(Reshape(x, [N, C, r, r, H, W]), [0, 1, 4, 2, 5, 3]), [N, C, H·r, W·r]) = DepthToSpace(x, r)"""

import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute, shape
from npuport.graph.rewrites.rule import Rule

_MODES = {(0, 1, 4, 2, 5, 3): "CRD", (0, 3, 4, 1, 5, 2): "DCR"}


def _transpose(node: ir.Node) -> ir.Node | None:
    earlier = None if node.inputs[0] is None else node.inputs[0].producer()
    fits = earlier is not None and earlier.op_type == "Transpose" and tuple(attribute(earlier, "perm", ())) in _MODES
    return earlier if fits else None


def _check(node: ir.Node) -> str | None:
    if _transpose(node) is None:
        return "it does not follow a Transpose that interleaves blocks with rows and columns"
    if (sizes := shape(node.inputs[0])) is None or 0 in sizes:
        return "its sizes are not fixed"
    batch, channels, height, tall, width, wide = sizes
    if tall != wide or shape(node.outputs[0]) != (batch, channels, height * tall, width * wide):
        return "it does not join square blocks into an image"
    return None


def _rewrite(b: Builder, node: ir.Node) -> ir.Value:
    transpose, sizes = _transpose(node), shape(node.inputs[0])
    assert transpose is not None and sizes is not None
    batch, channels, height, block, width, _ = sizes
    x = b.reshape(transpose.inputs[0], [batch, channels * block * block, height, width])
    return b.op("DepthToSpace", x, blocksize=block, mode=_MODES[tuple(attribute(transpose, "perm"))])


RULE = Rule("pixel_shuffle", "shuffled pixels with one DepthToSpace", ("Reshape",), _check, _rewrite)

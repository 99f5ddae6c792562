"""What the vendor's compiler hands to the CPU, and the rewrites that may keep it on the NPU.

The forecasts come from layer tables of toolkit 2.5.0 for rk3588. A wrong one costs a build, never a wrong answer.
"""

from collections.abc import Callable
from math import prod

import onnx_ir as ir

from npuport.arrays import Shape
from npuport.graph.ir.cut import producers
from npuport.graph.ir.values import attribute, operand, shape
from npuport.graph.rewrites import RULES
from npuport.graph.rewrites.recurrent_batch import BATCH_MULTIPLE
from npuport.graph.rewrites.selection_as_conv import is_strided

# A rule that reads a whole pattern comes before those that would take the pattern apart.
SPEED_RULES: tuple[str, ...] = (
    "pixel_shuffle",
    "depth_to_space_steps",
    "selection_as_conv",
    "resize_as_matmul",
    "single_step",
    "join_directions",
    "recurrent_batch",
    "long_upsampling",
    "average_counts",
    "max_by_halves",
    "tile_as_concat",
    "residual_gate",
    "affine_into_conv",
    "affine_into_transposed",
    "wide_transpose",
    "fewer_axes",
)

# The NPU stores fp16 channels in blocks of this many.
_BLOCK = 8
# The compiler has a layer of its own for this Transpose, which cuts an image into windows.
_WINDOWS = [0, 1, 3, 2, 4, 5]


def slow(node: ir.Node) -> bool:
    before, after = shape(operand(node, 0)), shape(node.outputs[0])
    if not before or not after:
        return False
    if forecast := _FORECASTS.get(node.op_type):
        return forecast(node, before, after)
    # The compiler crashes on much arithmetic with six axes, and gets some wrong.
    return len(after) > 5


def _as_for(rule: str) -> Callable[[ir.Node, Shape, Shape], bool]:
    """For a rule that applies just where the compiler has trouble."""
    return lambda node, *_: RULES[rule].check(node) is None


def _resize(node: ir.Node, before: Shape, after: Shape) -> bool:
    mode, grid = attribute(node, "mode", "nearest"), attribute(node, "coordinate_transformation_mode")
    if mode == "cubic" or before[:2] != after[:2] or len(before) > 4:
        return True
    if mode == "nearest" or prod(before[2:]) == 1:
        return False
    return grid == "align_corners" or any(new % old and old % new for old, new in zip(before, after, strict=True))


def _reshape(_: ir.Node, before: Shape, after: Shape) -> bool:
    """An image is flattened on the NPU if its channels stay in whole blocks, or both planes fill whole blocks."""
    if len(before) != 4 or len(after) not in (3, 4) or [n for n in before if n > 1] == [n for n in after if n > 1]:
        return False
    if before[:2] == after[:2] and before[1] % _BLOCK == 0:
        return False
    return bool(prod(before[2:]) % _BLOCK or prod(after[2:]) % _BLOCK)


def _transpose(node: ir.Node, before: Shape, _: Shape) -> bool:
    if any(attribute(layer, "direction") == "bidirectional" for layer in producers(node)):
        return before[-1] % _BLOCK != 0
    return (len(before) > 5 and attribute(node, "perm") != _WINDOWS) or RULES["wide_transpose"].check(node) is None


def _selection(node: ir.Node, before: Shape, _: Shape) -> bool:
    # Attention picks its queries, keys and values from a 5-D Transpose, a pattern that the compiler knows.
    return is_strided(node) or (len(before) > 4 and all(each.op_type != "Transpose" for each in producers(node)))


def _recurrent(node: ir.Node, before: Shape, _: Shape) -> bool:
    """The compiler fills up the batch on the CPU, and turns channels into one step's features there too."""
    steps, batch, width = before
    turned = any(
        each.op_type == "Transpose" and (shape(each.inputs[0]) or ())[-1:] != (width,) for each in producers(node)
    )
    return (batch > 1 and batch % BATCH_MULTIPLE != 0) or (steps == 1 and turned)


_FORECASTS: dict[str, Callable[[ir.Node, Shape, Shape], bool]] = {
    "Resize": _resize,
    "Reshape": _reshape,
    "Transpose": _transpose,
    **dict.fromkeys(("Slice", "Gather"), _selection),
    **dict.fromkeys(("GRU", "LSTM"), _recurrent),
    # A block of 4 or 8 stays on the NPU, but as a ConvTranspose of five times the cycles of two smaller ones.
    "DepthToSpace": lambda node, *_: attribute(node, "blocksize") != 2,
    "AveragePool": _as_for("average_counts"),
    "ConvTranspose": _as_for("long_upsampling"),
    **dict.fromkeys(("SpaceToDepth", "Tile", "ReduceMax", "ReduceMin"), lambda *_: True),
    **dict.fromkeys(("Exp", "Log", "Sin", "Cos", "Floor"), lambda *_: True),
}

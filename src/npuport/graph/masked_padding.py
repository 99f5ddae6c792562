"""Lets a network of fixed size give, on a padded image, just what it gives on the image alone."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.cleanup import tidy
from npuport.graph.ir.editing import identity
from npuport.graph.ir.values import attribute, constant, operand, shape
from npuport.graph.rewrites.forms import fixed, list_taps

_WINDOWS = ("Conv", "MaxPool", "AveragePool")
# Attention ignores a score that is lower by this much. fp16 holds it.
_HIDDEN = 1e4


def mask_padding(model: ir.Model, name: str, cell: int) -> None:
    """Change a prepared model in place. Its one input is NCHW, with zeros below and to the right of the image.

    The new input `name` has a value for each square of `cell` pixels: 1 in the image, and 0 in the padding. The padding
    becomes zero before each window that could reach it, in each global average, and in the outputs. Height and width
    become dynamic. Other operators may mix places too, so the caller must compare the result with the original.
    """
    graph, (image,) = model.graph, model.graph.inputs
    height, width = fixed(image)[2:]
    graph.inputs.append(coarsest := ir.val(name, ir.DataType.FLOAT, (1, 1, height // cell, width // cell)))
    nodes, masks, start = list(graph), {height // cell: coarsest}, Builder(graph[0], name)
    while (rows := max(masks)) < height:
        masks[2 * rows] = start.op("Resize", masks[rows], None, np.array([1, 1, 2, 2], np.float32), mode="nearest")

    def find_mask(value: ir.Value) -> ir.Value | None:
        return masks.get(sizes[2]) if len(sizes := shape(value) or ()) == 4 else None

    _clear_padding(model, nodes, find_mask, _reaches_past_end, coarsest)
    _make_dynamic(model, ("height", "width"))


def mask_line_padding(model: ir.Model, name: str) -> None:
    """As `mask_padding`, for a network that reads a line of any width, and may have attention along it.

    The new input has a value for each column of pixels. A tensor is known to run along the line by the size of its last
    axis, so the model must be prepared at a width of which no fraction is also a number of channels.
    """
    graph, (image,) = model.graph, model.graph.inputs
    width = fixed(image)[3]
    graph.inputs.append(finest := ir.val(name, ir.DataType.FLOAT, (1, 1, 1, width)))
    nodes, masks = list(graph), {width: finest}

    def find_mask(value: ir.Value | None) -> ir.Value | None:
        return masks.get(sizes[-1]) if (sizes := shape(value)) else None

    for node in nodes:
        b, mask, sizes = Builder(node, name), find_mask(node.inputs[0]), shape(node.outputs[0]) or ()
        if mask and node.op_type in _WINDOWS and len(sizes) == 4 and sizes[3] not in masks:
            masks[sizes[3]] = _follow_window(b, node, mask)
        elif mask and node.op_type == "Softmax" and attribute(node, "axis", -1) in (-1, len(sizes) - 1):
            bias = b.op("Mul", b.op("Sub", mask, np.float32(1)), np.float32(_HIDDEN))
            node.replace_input_with(0, b.op("Add", node.inputs[0], _with_rank(b, bias, len(sizes))))
        elif node.op_type == "Reshape" and sum(size in masks for size in sizes) == 1:
            node.replace_input_with(1, b.ints([-1 if size in masks else size for size in sizes]))
    _clear_padding(model, nodes, find_mask, _is_padded_along_line, None)
    _make_dynamic(model, ("width",))


def _follow_window(b: Builder, node: ir.Node, mask: ir.Value) -> ir.Value:
    """A line has a window's result wherever that window fits into the line with its pads."""
    taps = list_taps(node)[1]
    pads = attribute(node, "pads", [0] * 4)[1::2] if attribute(node, "auto_pad", "NOTSET") == "NOTSET" else ()
    last = max(int(np.ptp(taps[0])) - sum(pads), 0) if pads else 0
    kernel = np.eye(last + 1, dtype=np.float32)[last].reshape(1, 1, 1, -1)
    return b.op("Conv", mask, kernel, strides=[1, attribute(node, "strides", [1, 1])[1]], kernel_shape=[1, last + 1])


def _with_rank(b: Builder, mask: ir.Value, rank: int) -> ir.Value:
    return mask if rank == 4 else b.reshape(mask, [1] * (rank - 1) + [-1])


def _clear_padding(
    model: ir.Model,
    nodes: Sequence[ir.Node],
    find_mask: Callable[[ir.Value], ir.Value | None],
    reads_padding: Callable[[ir.Node], bool],
    coarsest: ir.Value | None,
) -> None:
    """`coarsest` is given where the image has the same share of every mask."""
    graph = model.graph
    graph.extend(ends := [identity(value, f"{value.name}/masked") for value in graph.outputs])
    cleared = {graph.inputs[0]: graph.inputs[0]}
    for node, following in itertools.pairwise([*nodes, *ends, ends[-1]]):
        x, b = node.inputs[0], Builder(node, "masked")
        if x is None or (mask := find_mask(x)) is None:
            continue
        if (averages := _is_global_average(node)) or node in ends or reads_padding(node):
            if x not in cleared:
                cleared[x] = b.op("Mul", x, _with_rank(b, mask, len(fixed(x))))
            node.replace_input_with(0, cleared[x])
        if averages:
            readers, after = list(node.outputs[0].uses()), Builder(following, "share")
            mean = after.op("Div", node.outputs[0], _compute_share(after, mask, coarsest))
            for reader, index in readers:
                reader.replace_input_with(index, mean)
    for place, (old, end) in enumerate(zip(list(graph.outputs), ends, strict=True)):
        graph.outputs[place] = new = end.outputs[0]
        old.name, new.name = f"{old.name}/unmasked", old.name
    tidy(model)


def _compute_share(b: Builder, mask: ir.Value, coarsest: ir.Value | None) -> ir.Value:
    """The part of a tensor that is not padding."""
    if coarsest:
        return b.reshape(b.op("GlobalAveragePool", coarsest), [1])
    # A long line's sum of ones has less rounding error in fp16 than their average.
    count = b.reshape(b.op("ReduceSum", mask, b.ints([2, 3])), [1])
    return b.op("Div", count, b.cast(b.op("Size", mask), np.float32))


def _make_dynamic(model: ir.Model, last_axes: Sequence[str]) -> None:
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    for value in model.graph.inputs:
        value.shape = ir.Shape([*fixed(value)[: -len(last_axes)], *(f"{value.name}_{axis}" for axis in last_axes)])


def _is_global_average(node: ir.Node) -> bool:
    axes = constant(operand(node, 1)) if node.op_type == "ReduceMean" else None
    return node.op_type == "GlobalAveragePool" or (axes is not None and set(axes % 4) == {2, 3})


def _reaches_past_end(node: ir.Node) -> bool:
    if node.op_type == "ConvTranspose":
        return list(fixed(node.inputs[1])[2:]) != attribute(node, "strides")
    if node.op_type not in _WINDOWS:
        return False
    return any(taps.max() >= size for taps, size in zip(list_taps(node), fixed(node.inputs[0])[2:], strict=True))


def _is_padded_along_line(node: ir.Node) -> bool:
    if node.op_type not in _WINDOWS:
        return False
    taps = list_taps(node)[-1]
    return bool(taps.min() < 0 or taps.max() >= fixed(node.inputs[0])[-1])

"""Lets a convolutional network of fixed size give, on a padded image, just what it gives on the image alone."""

import numpy as np
import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.cleanup import tidy
from npuport.graph.ir.editing import identity
from npuport.graph.ir.values import attribute, constant, operand, shape
from npuport.graph.rewrites.forms import fixed, list_taps


def mask_padding(model: ir.Model, name: str, cell: int) -> None:
    """Change a prepared model in place. Its one input is NCHW, with zeros below and to the right of the image.

    The new input `name` has a value for each square of `cell` pixels: 1 in the image, and 0 in the padding. The padding
    becomes zero before each window that could reach it, in each global average, and in the outputs. Height and width
    become dynamic. Other operators may mix places too, so the caller must compare the result with the original.
    """
    graph, (image,) = model.graph, model.graph.inputs
    height, width = fixed(image)[2:]
    coarsest = ir.val(name, ir.DataType.FLOAT, (1, 1, height // cell, width // cell))
    graph.inputs.append(coarsest)
    masks, cleared = {height // cell: coarsest}, {image: image}
    nodes = [*graph, *(identity(value, f"{value.name}/masked") for value in graph.outputs)]
    graph.extend(ends := nodes[len(graph) :])
    start = Builder(nodes[0], name)
    while (rows := max(masks)) < height:
        masks[2 * rows] = start.op("Resize", masks[rows], None, np.array([1, 1, 2, 2], np.float32), mode="nearest")
    for node in nodes:
        x, b = node.inputs[0], Builder(node, "masked")
        if x is None or len(sizes := shape(x) or ()) != 4 or sizes[2] not in masks:
            continue
        if (averages := _is_global_average(node)) or node in ends or _reaches_past_end(node):
            if x not in cleared:
                cleared[x] = b.op("Mul", x, masks[sizes[2]])
            node.replace_input_with(0, cleared[x])
        if averages:
            readers, after = list(node.outputs[0].uses()), Builder(nodes[nodes.index(node) + 1], "share")
            share = after.reshape(after.op("GlobalAveragePool", coarsest), [1])
            mean = after.op("Div", node.outputs[0], share)
            for reader, index in readers:
                reader.replace_input_with(index, mean)
    for place, (old, end) in enumerate(zip(list(graph.outputs), ends, strict=True)):
        graph.outputs[place] = new = end.outputs[0]
        old.name, new.name = f"{old.name}/unmasked", old.name
    tidy(model)
    for node in graph:
        for value in node.outputs:
            value.shape = None
    for value in graph.inputs:
        value.shape = ir.Shape([*fixed(value)[:2], f"{value.name}_height", f"{value.name}_width"])


def _is_global_average(node: ir.Node) -> bool:
    axes = constant(operand(node, 1)) if node.op_type == "ReduceMean" else None
    return node.op_type == "GlobalAveragePool" or (axes is not None and set(axes % 4) == {2, 3})


def _reaches_past_end(node: ir.Node) -> bool:
    if node.op_type == "ConvTranspose":
        return list(fixed(node.inputs[1])[2:]) != attribute(node, "strides")
    if node.op_type not in ("Conv", "MaxPool", "AveragePool"):
        return False
    return any(taps.max() >= size for taps, size in zip(list_taps(node), fixed(node.inputs[0])[2:], strict=True))

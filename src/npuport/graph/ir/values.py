"""What is known of a tensor or a node before the graph runs."""

from typing import Any

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array, Shape

# An axis is a size, a symbol (equal symbols are equal sizes), or None where nothing is known.
Dimension = int | str | None


def is_constant(value: ir.Value | None) -> bool:
    """Whether `constant` has an answer, without reading the weights."""
    return _tensor(value) is not None


def constant(value: ir.Value | None) -> Array | None:
    """The contents of a constant. Models share them, so never write to the array."""
    tensor = _tensor(value)
    return None if tensor is None else tensor.numpy()


def dimensions(value: ir.Value | None) -> tuple[Dimension, ...] | None:
    """The shape with its symbols, or None if even the rank is unknown."""
    if (tensor := _tensor(value)) is not None:
        return tuple(tensor.shape.numpy())
    if value is None or value.shape is None or isinstance(value.type, ir.SequenceType | ir.OptionalType):
        return None
    return tuple(size if isinstance(size, int) else size.value for size in value.shape.dims)


def open_shape(value: ir.Value | None) -> tuple[int | None, ...] | None:
    """The shape with None for each axis that varies, or None if even the rank is unknown."""
    sizes = dimensions(value)
    return None if sizes is None else tuple(size if isinstance(size, int) else None for size in sizes)


def shape(value: ir.Value | None) -> Shape | None:
    """The shape, if all of it is fixed."""
    sizes = dimensions(value)
    if sizes is None:
        return None
    fixed = tuple(size for size in sizes if isinstance(size, int))
    return fixed if len(fixed) == len(sizes) else None


def dtype(value: ir.Value | None) -> np.dtype[Any] | None:
    """The element type, or None if it is unknown or the value is no tensor."""
    if (tensor := _tensor(value)) is not None:
        return tensor.dtype.numpy()
    if value is None or not isinstance(value.type, ir.TensorType) or value.dtype in (None, ir.DataType.UNDEFINED):
        return None
    return value.type.dtype.numpy()


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """An attribute as a number, a string, a list, an array or a graph."""
    found = node.attributes.get(name)
    if found is None:
        return default
    if found.type == ir.AttributeType.TENSOR:
        return found.value.numpy()
    if found.type in (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS):
        return list(found.value)
    return found.value


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """An input of a node, or None where an optional one is left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def find_sole_reader(value: ir.Value) -> ir.Node | None:
    """The node that reads a value, if it does so once and nothing else needs that value."""
    return value.consumers()[0] if len(value.uses()) == 1 and not value.is_graph_output() else None


def bodies(node: ir.Node) -> list[ir.Graph]:
    """The graphs inside a control-flow node."""
    return [found.value for found in node.attributes.values() if found.type == ir.AttributeType.GRAPH]


def _tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    return None if value is None or value.is_graph_input() else value.const_value


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and not node.domain and node.op_type in op_types else None

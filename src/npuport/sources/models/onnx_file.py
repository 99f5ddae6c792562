"""Reads the interface of an ONNX file, and refuses a file that is not whole."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from npuport.errors import InputError, PortError
from npuport.sources.ports import Port

MAX_MODEL_BYTES = 2**31 - 1  # with its weights; the most that one ONNX message can hold
START = b"\x08"  # the tag of ir_version, with which an ONNX file begins
_LFS_POINTER = b"version https://git-lfs"
_QUANTIZED = (
    "ConvInteger",
    "DynamicQuantize",
    "GatherBlockQuantized",
    "MatMulInteger",
    "MatMulNBits",
    "QAttention",
    "QGemm",
    "QLinear",
)


def first_bytes(path: Path, what: str = "model") -> bytes:
    """The start of a model or weights file, once it is known to be there, real and within the limit."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder; the {what} must be a file.")
        if not path.is_file():
            raise InputError(f"The {what} file {path} does not exist.")
        check_model_size(str(path), path.stat().st_size)
        with path.open("rb") as stream:
            start = stream.read(64)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not start:
        raise InputError(f"The {what} file {path} is empty.")
    if start.startswith(_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer, not the {what} itself.\n  Fetch it with: git lfs pull")
    return start


def check_model_size(name: str, size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise InputError(f"{name} takes {size:,} bytes; the limit for a model is {MAX_MODEL_BYTES:,}.")


def read_graph(path: Path) -> onnx.ModelProto:
    """The model without its external weights."""
    start = first_bytes(path)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    # The opsets are stored after the graph, so a file cut between the two still parses.
    if model.graph.output and (model.opset_import or 0 < model.ir_version < 3):
        return model
    if start.startswith(START):
        raise InputError(f"{path} starts like an ONNX model but is truncated or damaged. Copy or export it again.")
    raise InputError(f"{path} is not an ONNX model, a .pt2 file or TorchScript: it starts with {start[:16]!r}.")


def weight_files(model: onnx.ModelProto) -> dict[str, int]:
    """Each file of external weights, with the least size that it must have."""
    needed: dict[str, int] = {}
    tensors = [*_graph_tensors(model.graph), *(t for f in model.functions for t in _node_tensors(f.node))]
    for tensor in tensors:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entry = {item.key: item.value for item in tensor.external_data}
        location, span = entry.get("location", ""), (entry.get("offset") or "0", entry.get("length") or "0")
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise _outside(location)
        if not all(number.isdecimal() for number in span):
            raise InputError(f'The weights "{tensor.name}" have a damaged offset and length: {span}.')
        needed[location] = max(needed.get(location, 0), sum(map(int, span)))
    return needed


def read_whole(path: Path) -> onnx.ModelProto:
    """As `read_graph`, once the external weights are known to be in place."""
    model = read_graph(path)
    total = path.stat().st_size
    for location, needed in weight_files(model).items():
        weights = path.parent / location
        if not weights.exists():
            raise InputError(f'{path} keeps its weights in "{location}", which is missing. Put it beside the model.')
        # In a hub cache the model and its weights are both links into one other folder.
        if not any(weights.resolve().is_relative_to(home) for home in (path.parent.resolve(), path.resolve().parent)):
            raise _outside(location)
        first_bytes(weights, "weights")
        size = weights.stat().st_size
        if size < needed:
            raise InputError(f"{weights} is truncated: it has {size:,} bytes, and the model reads {needed:,}.")
        total += size
    check_model_size(f"{path} with its weights", total)
    return model


def read_with_weights(path: Path) -> onnx.ModelProto:
    model = onnx.load(path.resolve(), format="protobuf", load_external_data=False)
    onnx.load_external_data_for_model(model, str(path.resolve().parent if path.is_symlink() else path.parent))
    return model


def is_quantized(graph: onnx.GraphProto) -> bool:
    """Whether it has integer layers or quantized weights. A float model may still scale its input with such a node."""
    given = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    return any(
        node.op_type.startswith(_QUANTIZED)
        or (node.op_type == "DequantizeLinear" and node.input[0] not in given)
        or any(is_quantized(each.g) for each in node.attribute if each.HasField("g"))
        for node in graph.node
    )


def inputs_of(model: onnx.ModelProto) -> tuple[Port, ...]:
    """What a caller must feed. Older files list their weights as inputs too."""
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer} | {tensor.values.name for tensor in graph.sparse_initializer}
    inputs = tuple(port_of(value) for value in graph.input if value.name not in stored)
    if not inputs:
        raise InputError("The model has no inputs, so there is nothing to run.")
    return inputs


def _outside(location: str) -> InputError:
    return InputError(
        f'The model reads weights from "{location}", which leads outside its own folder.\n'
        "  Save it again with the weights beside it."
    )


def port_of(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else None
    if dtype is None or dtype.kind not in "biuf" or dtype.isbuiltin != 1:
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type) if known else value.type.WhichOneof("value")
        raise PortError(f'"{value.name}" is of type {kind}; only float, integer and bool tensors are converted.')
    if not tensor.HasField("shape"):
        return Port(value.name, dtype.name, None)
    # Some exporters write -1 for a dynamic axis.
    axes = (axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None for axis in tensor.shape.dim)
    return Port(value.name, dtype.name, tuple(axes))


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
            for graph in (attribute.g, *attribute.graphs):
                yield from _graph_tensors(graph)

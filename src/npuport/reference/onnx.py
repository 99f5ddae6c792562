"""The user's ONNX file as the reference."""

import difflib
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx

from npuport.arrays import Runner
from npuport.errors import InputError, PortError
from npuport.isolation import ChildError
from npuport.operators.registry import Operator
from npuport.sources.models.custom_nodes import has_unknown_nodes
from npuport.sources.models.onnx_file import read_graph, read_with_weights, weight_files
from npuport.sources.source import Source
from npuport.targets.isolated_onnx import IsolatedOnnx


def copy_original(path: Path, outputs: Sequence[str] | None, copy: Path) -> None:
    """Write the model as one file. With `outputs` it returns those tensors, and nothing else is changed."""
    if not outputs and not weight_files(read_graph(path)):
        shutil.copyfile(path, copy)
        return
    model = read_with_weights(path)
    if outputs:
        _choose_outputs(model.graph, outputs)
    onnx.save(model, copy)


def _choose_outputs(graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    tensors = [name for node in graph.node for name in node.output if name]
    for name in outputs:
        if name not in tensors:
            made = [made for node in graph.node if node.name == name for made in node.output]
            near = made or difflib.get_close_matches(name, tensors)
            hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
            raise InputError(f'--outputs names "{name}", and no node of the model makes such a tensor.{hint}')
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)


def describe_onnx(paths: Iterable[Path], operators: Sequence[Operator]) -> str:
    """What answers for these files."""
    domains = {each.domain for path in paths for each in read_graph(path).opset_import} if operators else ()
    names = sorted(each.package.name for each in operators if each.domain in domains)
    return "the ONNX model in ONNX Runtime, unoptimized" + "".join(f", with reference.py for {name}" for name in names)


def open_original(path: Path, operators: Sequence[Operator] = ()) -> IsolatedOnnx:
    engine = IsolatedOnnx(path, operators)
    try:
        engine.open()
    except ChildError as error:
        unknown = has_unknown_nodes(path)
        # ONNX Runtime raises its own class NotImplemented for a valid node that it has no kernel for.
        valid = unknown or error.kind != "raised" or "NotImplemented" in error.types
        cause = str(error).replace(f"Load model from {path} failed:", "").strip()
        advice = "\n  If that is an operator of your own, give it with --op." if unknown else ""
        message = f"ONNX Runtime cannot load the model, so there is no reference to compare with:\n  {cause}{advice}"
        raise (PortError if valid else InputError)(message) from None
    return engine


def open_source(source: Source) -> Runner:
    """The PyTorch model, or else the ONNX file."""
    return source.eager or open_original(source.path, source.operators)

"""From a user's ONNX file to the static graph that the conversion loop works on."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.errors import InputError
from npuport.graph.ir.cleanup import remove_dead_nodes
from npuport.graph.ir.editing import all_nodes, graphs, hold
from npuport.graph.ir.inference import OPSET, set_dimensions
from npuport.graph.ir.loading import load
from npuport.graph.ir.values import dtype, is_constant, open_shape
from npuport.graph.simplify.control_inputs import steering_inputs
from npuport.graph.simplify.driver import settle
from npuport.graph.standard.static import list_ranges

__all__ = ["Prepared", "prepare", "settle", "steering_inputs"]

_SENTENCES = {
    "standard": "wrote {} fused or quantized node{} as standard operators",
    "If": "resolved {} If node{}",
    "Loop": "unrolled {} Loop node{}",
    "Scan": "unrolled {} Scan node{}",
    "sequence": "resolved {} sequence read{}",
    "folded": "folded {} node{} into constants",
    "idle": "removed {} node{} with no effect",
    "repeated": "merged {} repeated node{}",
}


@dataclass(frozen=True)
class Prepared:
    """A prepared graph, and what was done to it. Node counts include the bodies of control flow."""

    model: ir.Model
    nodes_before: int
    nodes_after: int
    steps: tuple[str, ...]
    has_standard_forms: bool = False
    """Whether any node has been replaced by standard operators."""
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Of a statically quantized model: for each tensor that it rounds, the values that its INT8 values cover."""


def prepare(
    path: Path,
    shapes: Mapping[str, tuple[int | None, ...]],
    constants: Mapping[str, Array],
    outputs: Sequence[str] | None = None,
    *,
    standard: bool = False,
) -> Prepared:
    """Load a model, pin its inputs, cut it at `outputs`, bring it to opset 19 and fold all that needs no data.

    None in a shape leaves that axis variable. An input that `shapes` does not name keeps its declared shape. With
    `standard`, quantized operators and ONNX Runtime's own become standard operators on floats.
    """
    model = load(path)
    graph = model.graph
    nodes_before, opset_before = _count(model), model.opset_imports.get("", OPSET)
    _check_names("input", [*shapes, *constants], [value.name for value in graph.inputs])
    _forget_annotations(graph)
    if outputs is not None:
        _cut(graph, outputs)
    for value in list(graph.inputs):
        if value.name in constants:
            _make_constant(graph, value, constants[str(value.name)])
        else:
            _pin(value, shapes.get(str(value.name)))
    remove_dead_nodes(graph)
    counts = settle(model, standard=standard)
    steps = _describe(opset_before, model.opset_imports[""], counts)
    return Prepared(model, nodes_before, _count(model), steps, bool(counts["standard"]), list_ranges(graph))


def _count(model: ir.Model) -> int:
    return sum(1 for _ in all_nodes(model.graph))


def _describe(opset_before: int, opset_after: int, counts: Counter[str]) -> tuple[str, ...]:
    steps = [f"converted opset {opset_before} to {opset_after}"] if opset_before != opset_after else []
    steps += [text.format(counts[kind], "s" * (counts[kind] > 1)) for kind, text in _SENTENCES.items() if counts[kind]]
    return tuple(steps)


def _check_names(kind: str, wanted: Iterable[str], names: Iterable[str | None]) -> None:
    known = [name for name in names if name]
    for name in wanted:
        if name not in known:
            near = difflib.get_close_matches(name, known, 5) or difflib.get_close_matches(name, known, 5, cutoff=0)
            listed = ", ".join(f'"{each}"' for each in near) or "none"
            raise InputError(f'The model has no {kind} "{name}".\n  The nearest names are: {listed}.')


def _forget_annotations(graph: ir.Graph) -> None:
    """Recorded shapes often date from another input size, and exporters' notes hold the paths of their machine."""
    for each in graphs(graph):
        each.metadata_props.clear()
        for node in each:
            node.doc_string = None
            node.metadata_props.clear()
            for value in (*node.inputs, *node.outputs):
                if value is not None:
                    value.metadata_props.clear()
            for value in node.outputs:
                value.shape = None


def _cut(graph: ir.Graph, outputs: Sequence[str]) -> None:
    if not outputs:
        raise InputError("The list of outputs is empty.\n  Name at least one tensor, or leave the list out.")
    weights = [value for node in graph for value in node.inputs if value is not None and is_constant(value)]
    results = [value for node in graph for value in node.outputs]
    tensors = {value.name: value for value in (*weights, *results, *graph.inputs, *graph.outputs)}
    _check_names("tensor", outputs, tensors)
    graph.outputs.clear()
    graph.outputs.extend(tensors[name] for name in dict.fromkeys(outputs))


def _pin(value: ir.Value, sizes: tuple[int | None, ...] | None) -> None:
    declared = open_shape(value)
    if sizes is None and declared is not None:
        sizes = tuple(size if size is not None and size >= 0 else None for size in declared)
    if sizes is None:
        return
    if declared is not None and len(declared) != len(sizes):
        raise InputError(
            f'Input "{value.name}" has {len(declared)} axes, and the shape given for it, {sizes}, has {len(sizes)}.\n'
            "  Give one size for each axis."
        )
    # Exporters reuse one name, such as "?", for axes that differ, so each axis gets a symbol of its own.
    set_dimensions(value, [None if size is None else int(size) for size in sizes])


def _make_constant(graph: ir.Graph, value: ir.Value, given: Array) -> None:
    contents = np.asarray(given, dtype(value))
    declared = open_shape(value)
    if declared is not None and contents.size == 1:
        contents = contents.reshape((1,) * len(declared))
    graph.inputs.remove(value)
    hold(value, ir.tensor(contents))

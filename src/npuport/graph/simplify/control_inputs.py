"""Finding the inputs that are settings, not data: those whose values choose a branch or a shape."""

from collections.abc import Iterable
from math import prod
from pathlib import Path

import onnx_ir as ir

from npuport.graph.ir.loading import load
from npuport.graph.ir.values import bodies, dtype, open_shape, shape

_MOST_ELEMENTS = 8
# Operator: the inputs whose values decide its course or the shape of its result.
_STEERED: dict[str, slice] = {
    **dict.fromkeys(("If", "ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"), slice(0, 1)),
    **dict.fromkeys(("Loop", "MelWeightMatrix"), slice(0, 2)),
    "Range": slice(0, 3),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "TopK", "Pad", "OneHot", "Upsample", "AffineGrid"), slice(1, 2)),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "Split", "SplitToSequence", "SequenceAt", "CumSum"), slice(1, 2)),
    **dict.fromkeys(("Slice", "Resize", "DFT", "Col2Im", "CenterCropPad"), slice(1, None)),
    "STFT": slice(1, None, 2),
}
_Sources = dict[ir.Value | None, frozenset[ir.Value]]


def steering_inputs(path: Path) -> list[str]:
    """The small inputs whose values, once fixed, decide a branch, a loop's length or a shape.

    A choice that real data also reaches does not count, since fixing the small input would not decide it.
    """
    graph = load(path, weights=False).graph
    choices: list[frozenset[ir.Value]] = []
    _trace(graph, {value: frozenset([value]) for value in graph.inputs}, choices)
    steering = {value for choice in choices if all(map(_is_setting, choice)) for value in choice}
    return [str(value.name) for value in graph.inputs if value in steering]


def _is_setting(value: ir.Value) -> bool:
    element_type, sizes, fixed = dtype(value), open_shape(value), shape(value)
    if element_type is None:
        return False
    if element_type.kind in "iub":
        return prod(fixed) <= _MOST_ELEMENTS if fixed is not None else sizes is None or len(sizes) == 1
    only_scales = all(node.op_type in ("Resize", "Upsample") and index for node, index in value.uses())
    return only_scales or (fixed is not None and prod(fixed) == 1)


def _union(sources: _Sources, values: Iterable[ir.Value | None]) -> frozenset[ir.Value]:
    return frozenset().union(*(sources.get(value, ()) for value in values))


def _trace(graph: ir.Graph, sources: _Sources, choices: list[frozenset[ir.Value]]) -> None:
    """Note which inputs' values reach each tensor, and each choice."""
    for node in graph:
        steered = slice(1, 2) if node.op_type.startswith("Reduce") else _STEERED.get(node.op_type, slice(0))
        choices.extend(_union(sources, [value]) for value in node.inputs[steered])
        read = () if node.op_type in ("Shape", "Size") else node.inputs
        reached = _union(sources, read[:1] if node.op_type == "CastLike" else read)
        for body in bodies(node):
            sources.update(zip(body.inputs, (_union(sources, [value]) for value in node.inputs), strict=False))
            if node.op_type == "Loop":
                # From the second turn on, a body also reads its own results.
                _trace(body, sources, [])
                for parameter, result in zip(body.inputs[1:], body.outputs, strict=False):
                    sources[parameter] = _union(sources, [parameter, result])
            _trace(body, sources, choices)
            if node.op_type == "Loop":
                choices.append(_union(sources, body.outputs[:1]))
            reached |= _union(sources, body.outputs)
        sources.update(dict.fromkeys(node.outputs, reached))

"""Finds the parts of a VITS graph by its structure, since names differ from one export to the next."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from npuport.errors import PortError
from npuport.graph.ir.cut import descendants, extract_between, operands
from npuport.graph.ir.loading import load
from npuport.graph.ir.values import attribute, operand, shape
from npuport.tasks.synthesis.vits import DURATION_NOISE, ENCODER, MEAN, SPEAKER, SPREAD
from npuport.tasks.synthesis.windows import FRAMES, MASK, RESULT, Windows

WHOLE, NOISE = "whole", "noise"
# Wider windows overlap less, but waste more on a short sentence and delay the first audio.
WIDTHS = {"flow": 256, "decoder_0": 128, "decoder_1": 256}
# On longer rows, toolkit 2.5.0 overflows a register of the NPU.
LONGEST_ROW = 8192

Ends = Mapping[str, tuple[ir.Value, int | None]]
"""Tensors by their new names, each with its rank if it is a float tensor that is no input of the original."""


@dataclass(frozen=True)
class Cut:
    files: Mapping[str, Path]
    """The encoder, the parts, and the whole with both noises as inputs."""
    parts: tuple[Windows, ...]


def cut(path: Path, folder: Path) -> Cut:
    model = load(path)
    graph = model.graph
    noises = [node for node in graph if node.op_type == "RandomNormalLike"]
    if len(noises) != 2:
        raise _unlike(f"it draws noise {len(noises)} times, not twice")
    duration_noise, noise = (node.outputs[0] for node in noises)
    mean, spread, frames = _sampling(noise)
    given = {str(value.name): (value, None) for value in graph.inputs} | {DURATION_NOISE: (duration_noise, 3)}
    lookups = [use.node for value in graph.inputs if value.name == "sid" for use in value.uses()]
    speaker = {SPEAKER: (lookups[0].outputs[0], 2)} if lookups else {}
    heavy = descendants(graph, (use.node for use in frames.uses()))
    mask, sound = _mask(graph, heavy, frames), graph.outputs[0]
    latent = [node for node in graph if node in heavy and mask in node.inputs][-1].outputs[0]
    # After its first upsampling the decoder sees only a frame or two, so the narrow windows there overlap little.
    upsampled = [next(operands(node)) for node in graph if node in heavy and node.op_type == "ConvTranspose"][1:2]
    files = {WHOLE: _save(model, given | {NOISE: (noise, 3)}, {RESULT: (sound, None)}, folder / f"{WHOLE}.onnx")}
    parts = []
    for name, (start, end) in zip(WIDTHS, pairwise([frames, latent, *upsampled, sound]), strict=False):
        (reach, scale), masked = _field(graph, start, end), start is frames
        width = max(min(WIDTHS[name], LONGEST_ROW // scale), 4 * reach)
        parts.append(Windows(graph=name, width=width, reach=reach, scale=scale, masked=masked))
        inputs = {FRAMES: (start, 3), **({MASK: (mask, 3)} if masked else {}), **speaker}
        files[name] = _save(model, inputs, {RESULT: (end, None if end is sound else 3)}, folder / f"{name}.onnx")
    # The noise has as many frames as the durations turn out to give, so the task draws it after the encoder has run.
    one = ir.node("Constant", [], {"value": ir.tensor(np.ones((), np.float32))}, name="unit_noise")
    graph.insert_before(noises[1], one)
    ir.convenience.replace_all_uses_with(noise, one.outputs[0])
    made = {MEAN: (mean, 3), SPREAD: (spread, 3), **speaker}
    files[ENCODER] = _save(model, given, made, folder / f"{ENCODER}.onnx")
    return Cut(files, tuple(parts))


def _unlike(reason: str) -> PortError:
    return PortError(f"This voice is not built as Piper's VITS is: {reason}.")


def _sampling(noise: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """In frames = mean + noise × spread: the mean, the product, and the frames."""
    value = noise
    while len(readers := value.consumers()) == 1 and readers[0].op_type in ("Mul", "Add"):
        if readers[0].op_type == "Add":
            return next(each for each in operands(readers[0]) if each is not value), value, readers[0].outputs[0]
        value = readers[0].outputs[0]
    raise _unlike("its noise is not scaled and added to a mean")


def _mask(graph: ir.Graph, heavy: set[ir.Node], frames: ir.Value) -> ir.Value:
    """Beside the frames, the one thing that the heavy part learns of the text."""
    of_text = descendants(graph, (use.node for value in graph.inputs if value.name != "sid" for use in value.uses()))
    before = of_text - heavy
    crossing = {value for node in heavy for value in operands(node) if value.producer() in before} - {frames}
    if len(crossing) != 1:
        raise _unlike(f"its flow reads {len(crossing)} tensors of the text beside its frames, not just a mask")
    return crossing.pop()


def _field(graph: ir.Graph, source: ir.Value, result: ir.Value) -> tuple[int, int]:
    """How many frames of `source` to each side `result` depends on, and how many values it has for each."""
    seen = {source: (Fraction(0), 1)}
    for node in graph:
        if not (reached := [seen[value] for value in operands(node) if value in seen]):
            continue
        reach, scale = max(each for each, _ in reached), max(each for _, each in reached)
        if node.op_type in ("Conv", "ConvTranspose"):
            kernel = attribute(node, "kernel_shape") or (shape(operand(node, 1)) or (1,))
            span = (kernel[-1] - 1) * attribute(node, "dilations", [1])[-1]
            scale *= attribute(node, "strides", [1])[-1]
            pad = min(attribute(node, "pads", [0]))
            reach += Fraction(span - pad, scale)
        seen.update(dict.fromkeys(node.outputs, (reach, scale)))
    return math.ceil(seen[result][0]), seen[result][1]


def _save(model: ir.Model, inputs: Ends, outputs: Ends, path: Path) -> Path:
    """The nodes between these tensors, unchanged, as a model of their own."""
    part = extract_between(model, [value for value, _ in inputs.values()], [value for value, _ in outputs.values()])
    graph = part.graph
    for value, (name, (_, rank)) in zip(
        (*graph.inputs, *graph.outputs), (*inputs.items(), *outputs.items()), strict=True
    ):
        value.name = name
        if rank:
            value.type, value.shape = ir.TensorType(ir.DataType.FLOAT), ir.Shape([None] * rank)
    # Only a graph with types has its multiply-accumulates counted.
    onnx.save(onnx.shape_inference.infer_shapes(ir.to_proto(part)), path)
    return path

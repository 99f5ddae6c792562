"""`--input uint8`: puts the normalization in front of a model, so that it takes RGB pixels in NHWC order."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from npuport.arrays import Array, Runner, Tensors
from npuport.bundle.task import PicturePreparation
from npuport.errors import InputError
from npuport.options import Shapes
from npuport.sources.models import onnx_file
from npuport.sources.ports import Port
from npuport.sources.sample_files import Found
from npuport.sources.samples import collect
from npuport.sources.source import Source
from npuport.tasks.pictures import to_input

_TO_NHWC = (0, 2, 3, 1)


def as_images(found: Found, ports: Sequence[Port]) -> Found:
    """Arrays that hold pixels already, for a model that takes floats, count as images."""
    if found.kind != "arrays" or len(ports) != 1 or np.dtype(ports[0].dtype).kind != "f":
        return found
    images = {}
    for label in found.items:
        values = np.asarray(found.arrays(label, [ports[0].name]).get(ports[0].name, ()))
        if values.dtype != np.uint8 or values.ndim not in (3, 4) or values.shape[-1] not in (1, 3):
            return found
        batch = values.reshape(-1, *values.shape[-3:])
        for index, image in enumerate(batch):
            images[f"{label}[{index}]" if len(batch) > 1 else label] = {
                ports[0].name: image.repeat(3 // image.shape[2], 2)
            }
    return Found("images", images)


def with_pixel_input(source: Source, shapes: Shapes, scratch: Path) -> Source:
    assert source.task and source.task.picture
    picture, samples = source.task.picture, source.samples
    if source.guards and len({each[picture.input] for each in samples.shapes}) > 1:
        raise InputError("With --input uint8, a PyTorch model takes one image size. Choose it with --imgsz.")
    path = Path(tempfile.mkdtemp(dir=scratch, prefix="pixels-"), "model.onnx")
    onnx.save(_normalise_first(onnx_file.read_with_weights(source.path), picture), path)
    inputs = onnx_file.inputs_of(onnx_file.read_graph(path))
    if picture.input in shapes and picture.layout == "nchw":
        shapes = {**shapes, picture.input: [shapes[picture.input][axis] for axis in _TO_NHWC]}

    def read(index: int) -> Tensors:
        sample = samples[index]
        return sample | {picture.input: _to_pixels(sample[picture.input], picture, samples.names[index])}

    readers = {name: partial(read, index) for index, name in enumerate(samples.names)}
    plain = {"dtype": "uint8", "layout": "nhwc", "bgr": False, "mean": (0.0,), "std": (1.0,)}
    return replace(
        source,
        path=path,
        inputs=inputs,
        samples=collect(readers, inputs, source.constants, shapes, scratch, samples.images),
        eager=source.eager and _NormalisingRunner(source.eager, picture),
        task=source.task.model_copy(update={"picture": picture.model_copy(update=plain)}),
        guards=None,
        shapes=shapes,
    )


def _to_pixels(values: Array, picture: PicturePreparation, name: str) -> Array:
    channels_last = values.transpose(_TO_NHWC) if picture.layout == "nchw" else values
    pixels = channels_last * np.array(picture.std) + picture.mean
    # Values from 0 to 1 that are taken for pixels would all be rounded to black.
    if pixels.min() < -1 or pixels.max() > 256 or (np.ptp(pixels) < 2 and np.abs(pixels - np.rint(pixels)).max() > 0.1):
        raise InputError(
            f"--input uint8 needs images, and {name} would have pixels from {pixels.min():.3g} to {pixels.max():.3g}.\n"
            "  Give the --mean and --std with which it was normalized, or give image files as --samples."
        )
    return np.rint(pixels[..., ::-1] if picture.bgr else pixels).clip(0, 255).astype(np.uint8, order="C")


@dataclass(frozen=True)
class _NormalisingRunner:
    original: Runner
    picture: PicturePreparation

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        name = self.picture.input
        return self.original.run(
            {**inputs, name: np.concatenate([to_input(each, self.picture) for each in inputs[name]])}
        )

    def close(self) -> None:
        self.original.close()


def _normalise_first(proto: onnx.ModelProto, picture: PicturePreparation) -> onnx.ModelProto:
    model = ir.from_proto(proto)
    graph = model.graph
    nodes: list[ir.Node] = []
    place, old = next((place, value) for place, value in enumerate(graph.inputs) if value.name == picture.input)
    sizes = list(old.shape or [None] * 4)
    sizes = [sizes[axis] for axis in _TO_NHWC] if picture.layout == "nchw" else sizes
    pixels = ir.val(picture.input, ir.DataType.UINT8, ir.Shape([*sizes[:3], picture.channels]))
    assert old.dtype is not None

    def add(op_type: str, operand: Array | None = None, **attributes: int | list[int]) -> None:
        name = f"npuport/pixels/{op_type}_{len(nodes)}"
        operands = [nodes[-1].outputs[0] if nodes else pixels]
        if operand is not None:
            operands.append(ir.Value(name=f"{name}/operand", const_value=ir.tensor(operand.astype(np.float32))))
            graph.register_initializer(operands[-1])
        nodes.append(ir.node(op_type, operands, attributes, name=name))
        nodes[-1].outputs[0].name = f"{name}/result"

    in_floats = old.dtype != ir.DataType.UINT8 or picture.bgr or any(picture.mean) or set(picture.std) != {1}
    if in_floats:
        add("Cast", to=int(ir.DataType.FLOAT))
    add("Transpose", perm=[0, 3, 1, 2])
    order = slice(None, None, -1 if picture.bgr else 1)
    if any(picture.mean):
        add("Sub", np.reshape(picture.mean[order], (1, -1, 1, 1)))
    if set(picture.std) != {1}:
        add("Div", np.reshape(picture.std[order], (1, -1, 1, 1)))
    if picture.bgr and picture.channels == 3:
        add("Conv", np.eye(3)[::-1, :, None, None])
    if picture.layout == "nhwc":
        add("Transpose", perm=list(_TO_NHWC))
    # Whole numbers that the model only casts again need not be narrowed first.
    recast = (
        not any(picture.mean) and set(picture.std) == {1} and all(each.op_type == "Cast" for each in old.consumers())
    )
    if in_floats and old.dtype != ir.DataType.FLOAT and not recast:
        add("Cast", to=int(old.dtype))
    graph.insert_before(graph[0], nodes)
    old.replace_all_uses_with(nodes[-1].outputs[0])
    graph.inputs[place] = pixels
    model.ir_version = max(model.ir_version, 4)  # Before that, a weight has to be an input too.
    return ir.to_proto(model)

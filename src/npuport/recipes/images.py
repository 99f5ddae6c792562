"""What the image tasks share: the samples, the original's outputs on them, and examples for the report."""

import base64
import contextlib
import heapq
import io
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image

from npuport.arrays import Array, Shape, Tensors
from npuport.bundle.task import PicturePreparation, TaskSpec
from npuport.parity.record import Example, Metric, TaskParity
from npuport.reference.cases import make_case
from npuport.reference.onnx import open_source
from npuport.reference.selection_ops import chosen_from
from npuport.runtime.model import Model
from npuport.sources import Source
from npuport.tasks.decoding import Size, cells, rows_of
from npuport.tasks.pictures import from_input
from npuport.tasks.vision import split_batch

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
EXAMPLES, EXAMPLE_SIDE, PROBES = 4, 480, 6


def size_of(sample: Tensors, picture: PicturePreparation) -> Size:
    return size_in(sample[picture.input].shape, picture)


def size_in(shape: Shape, picture: PicturePreparation) -> Size:
    return (shape[2], shape[3]) if picture.layout == "nchw" else (shape[1], shape[2])


@dataclass(frozen=True)
class TaskSamples:
    source: Source
    task: TaskSpec
    picture: PicturePreparation
    ends_before_decoding: bool = False
    """Whether the target's stages should leave a detector's decoding to the CPU."""

    @cached_property
    def images(self) -> list[tuple[str, int, int]]:
        """The name of each image, with the number of its sample and its place in that batch."""
        samples, found = self.source.samples, []
        for number, (name, shapes) in enumerate(zip(samples.names, samples.shapes, strict=True)):
            size = shapes[self.picture.input][0]
            names = samples.images.get(name) or ([f"{name}[{n}]" for n in range(size)] if size > 1 else [name])
            found += [(each, number, position) for position, each in enumerate(names)]
        return found

    @property
    def names(self) -> list[str]:
        return [name for name, _, _ in self.images]

    def answers(self, port: Model, until: Collection[str] = ()) -> Iterator[tuple[str, Size, tuple[Tensors, Tensors]]]:
        """For each image. With `until`, the converted model gives those tensors if it can."""
        with contextlib.closing(open_source(self.source)) as original:
            for number, images in itertools.groupby(self.images, lambda image: image[1]):
                sample = self.source.samples[number]
                outputs = original.run(sample), port.run_until(sample, until)
                expected, actual = (split_batch(each, len(sample[self.picture.input])) for each in outputs)
                for name, _, position in images:
                    yield name, size_of(sample, self.picture), (expected[position], actual[position])

    def are_floats(self, port: Model) -> bool:
        """Whether neither model has an INT8 layer. `auto` may end so, and has then earned none of INT8's limits."""
        return not (port.manifest.int8_share or self.source.quantized)

    def verdict(self, metrics: Sequence[Metric], worst: Sequence[Example], unproven: str | None = None) -> TaskParity:
        return TaskParity(samples=len(self.images), metrics=tuple(metrics), worst=tuple(worst), unproven=unproven)

    def make_example(self, index: int, caption: str, draw: Callable[[Image.Image, int], Image.Image]) -> Example:
        """`draw` takes the image as the model sees it, and 0 for the original or 1 for the converted model."""
        name, number, position = self.images[index]
        seen = from_input(self.source.samples[number][self.picture.input][position:], self.picture)
        original, ported = (_jpeg(draw(seen, side)) for side in (0, 1))
        name = name.encode(errors="replace").decode()
        return Example(sample=name, caption=caption, kind="jpeg", original=original, ported=ported)


def find_worst(harms: Sequence[float]) -> list[int]:
    return heapq.nlargest(EXAMPLES, range(len(harms)), key=harms.__getitem__)


def _jpeg(image: Image.Image) -> str:
    image.thumbnail((EXAMPLE_SIDE, EXAMPLE_SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return base64.b64encode(file.getvalue()).decode()


@dataclass(frozen=True)
class OutputProbe:
    """The original's outputs on a few samples of one size."""

    answers: Sequence[Tensors]
    size: Size
    chooses: bool

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.answers[0].items()}

    def matrix(self, name: str, transposed: bool = False) -> Array | None:
        """The rows of all the samples, if this output is a matrix whose rows have one width."""
        shape = self.shapes[name]
        if len(shape) < 2 or math.prod(shape[:-2]) != 1:
            return None
        parts = [rows_of(answer[name], transposed) for answer in self.answers]
        return np.concatenate(parts).astype(np.float32) if len({part.shape[1] for part in parts}) == 1 else None

    def flat(self, name: str) -> Array:
        return np.concatenate([answer[name].ravel() for answer in self.answers])

    def strides(self, count: float) -> tuple[int, ...]:
        return next((strides for strides in _STRIDES if len(cells(self.size, strides)) == count), ())


def probe_outputs(given: TaskSamples, scratch: Path) -> OutputProbe:
    source = given.source
    alike = [index for index, shapes in enumerate(source.samples.shapes) if shapes == source.samples.shapes[0]]
    with contextlib.closing(open_source(source)) as original:
        readers = (
            (source.samples.names[index], partial(source.samples.__getitem__, index)) for index in alike[:PROBES]
        )
        answers = [make_case(name, read, original, scratch).expected() for name, read in readers]
    batch = source.samples.shapes[0][given.picture.input][0]
    answers = [own for outputs in answers for own in split_batch(outputs, batch)]
    return OutputProbe(answers, size_of(source.samples[0], given.picture), bool(chosen_from(source.path)))


def are_shares(values: Array) -> bool:
    return bool(((values >= -1e-3) & (values <= 1 + 1e-3)).all())

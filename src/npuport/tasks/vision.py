"""What the tasks on images need of a bundle."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from npuport.arrays import Array, Tensors
from npuport.bundle.task import PicturePreparation, TaskSpec
from npuport.errors import InputError
from npuport.tasks.pictures import Picture, Placement, pixels_of, place, prepare

Settings = TypeVar("Settings", bound=BaseModel)


class _Manifest(Protocol):
    @property
    def task(self) -> TaskSpec | None: ...


class _Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> Sequence[int | None] | None: ...


class VisionModel(Protocol):
    """A bundle from `npuport.load`."""

    @property
    def manifest(self) -> _Manifest: ...
    @property
    def inputs(self) -> Sequence[_Named]: ...
    @property
    def outputs(self) -> Sequence[_Named]: ...
    def run(self, inputs: Mapping[str, Array]) -> Tensors: ...
    def run_until(self, inputs: Mapping[str, Array], tensors: Collection[str]) -> Tensors: ...


def task_of(model: VisionModel, kind: str) -> tuple[TaskSpec, PicturePreparation]:
    if not hasattr(model, "manifest"):
        raise InputError(f"{kind} takes a bundle from npuport.load, not a {type(model).__name__}.")
    task = model.manifest.task
    if task is None or task.kind != kind or task.picture is None:
        if task and task.kind == "detect" and kind == "segment":
            raise InputError(
                "This bundle cannot segment. Its task is detect.\n"
                "  Run `npuport detect` on it, which also gives the mask of each object if the model has masks."
            )
        other = f" Its task is {task.kind}." if task and task.kind else ""
        raise InputError(f"This bundle cannot {kind}.{other}\n  Convert the model again with --task {kind}.")
    return task, task.picture


def run_on_pictures(
    model: VisionModel, preparation: PicturePreparation, pictures: Iterable[Picture], until: Collection[str] = ()
) -> Iterator[tuple[Placement, Tensors]]:
    """Where each image lies in the input, and its own part of the outputs."""
    # The first release asked only for `manifest`, `outputs` and `run`, so a user's wrapper may have no more.
    shape = next((port.shape for port in getattr(model, "inputs", ()) if port.name == preparation.input), None)
    size = (shape and shape[0]) or 1
    prepared = ((place(each.shape, preparation), prepare(each, preparation)) for each in map(pixels_of, pictures))
    while batch := list(itertools.islice(prepared, size)):
        feed = {preparation.input: fill_batch([values for _, values in batch], size)}
        outputs = model.run_until(feed, until) if until and hasattr(model, "run_until") else model.run(feed)
        yield from zip((at for at, _ in batch), split_batch(outputs, size), strict=False)


def fill_batch(images: Sequence[Array], size: int) -> Array:
    """The last image is repeated where there are too few."""
    return images[0] if size == 1 else np.concatenate([*images, *[images[-1]] * (size - len(images))])


def split_batch(outputs: Tensors, size: int) -> list[Tensors]:
    if size == 1:
        return [outputs]
    for name, values in outputs.items():
        if values.shape[:1] != (size,):
            raise InputError(
                f'The model takes {size} images, but "{name}" has the shape {values.shape} and cannot be split among '
                "them.\n  Export it with a batch size of 1."
            )
    return [{name: values[index : index + 1] for name, values in outputs.items()} for index in range(size)]


def settings_of(task: TaskSpec, schema: type[Settings]) -> Settings:
    try:
        return schema.model_validate(task.settings)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"The bundle's setting {field!r} is damaged or too new. Upgrade npuport.") from None


def label_of(task: TaskSpec, index: int) -> str:
    return task.labels[index] if 0 <= index < len(task.labels) else str(index)

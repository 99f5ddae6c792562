"""What a task of several graphs needs of a bundle."""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

from npuport.arrays import Array, Tensors
from npuport.bundle.manifest import Manifest
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.tasks.vision import Settings, settings_of

Loaded = TypeVar("Loaded")


class Graphs(Protocol):
    """A bundle, or the original model's parts in its place."""

    def run(self, inputs: Mapping[str, Array], *, graph: str | None = None) -> Tensors: ...
    def map(self, inputs: Iterable[Mapping[str, Array]], *, graph: str | None = None) -> Iterator[Tensors]: ...


class TaskModel(Graphs, Protocol):
    """A bundle from `npuport.load`."""

    manifest: Manifest
    file: Callable[[str], Path]


def read_task(model: TaskModel, kind: str, schema: type[Settings]) -> Settings:
    return settings_of(check_task(model, kind), schema)


def check_task(model: TaskModel, kind: str) -> TaskSpec:
    if not hasattr(model, "manifest"):
        raise InputError(f"{kind} takes a bundle from npuport.load, not a {type(model).__name__}.")
    task = model.manifest.task
    if not task or task.kind != kind:
        found = f"The task of this bundle is {task.kind}" if task and task.kind else "This bundle has no task"
        raise InputError(f"{found}, so it cannot run {kind}.\n  Convert the model with --task {kind}.")
    return task


def once_per_model(load: Callable[[TaskModel], Loaded]) -> Callable[[TaskModel], Loaded]:
    """Keep the result for as long as the model lives. It must not refer to the model."""
    kept: weakref.WeakKeyDictionary[TaskModel, Loaded] = weakref.WeakKeyDictionary()

    @functools.wraps(load)
    def recall(model: TaskModel) -> Loaded:
        if model not in kept:
            kept[model] = load(model)
        return kept[model]

    return recall

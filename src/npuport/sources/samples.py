"""Finds samples, checks them all, and hands them out one at a time."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np

from npuport.arrays import Shape, Tensors
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.npz import read_npz, write_npz
from npuport.options import Given, Shapes
from npuport.sources.conforming import conform
from npuport.sources.dataset import is_dataset, read_dataset
from npuport.sources.ports import Port, quoted, sizes_of
from npuport.sources.sample_files import Found, find_files
from npuport.tasks import pictures, sound

log = logging.getLogger(__name__)

Reader = Callable[[], Mapping[str, Any]]

MAX_SAMPLES = 10_000


class Samples(Sequence[Tensors]):
    """Checked samples in the model's types. Each access reads one afresh, so memory stays flat."""

    def __init__(
        self,
        names: Sequence[str],
        shapes: Sequence[dict[str, Shape]],
        readers: Sequence[Callable[[], Tensors]],
        images: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.names = tuple(names)
        self.images = images or {}
        """For each sample that is a batch of image files, their names. The last batch may be filled up with others."""
        self.shapes = tuple(shapes)
        self._readers = tuple(readers)

    def __len__(self) -> int:
        return len(self._readers)

    @overload
    def __getitem__(self, index: int) -> Tensors: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "Tensors | Samples":
        if isinstance(index, slice):
            return Samples(self.names[index], self.shapes[index], self._readers[index], self.images)
        return self._readers[index]()

    def select(self, indices: Sequence[int]) -> "Samples":
        names, shapes = [self.names[index] for index in indices], [self.shapes[index] for index in indices]
        return Samples(names, shapes, [self._readers[index] for index in indices], self.images)


def find(given: Given) -> Found:
    if isinstance(given, str | Path) and is_dataset(path := Path(given).expanduser()):
        dataset = read_dataset(path)
        found = Found("images", dataset.choose_samples(), dataset)
    elif isinstance(given, str | Path):
        found = find_files(Path(given).expanduser())
    else:
        items: Any = [given] if isinstance(given, Mapping) else given
        if not isinstance(items, Sequence) or not items or not all(isinstance(item, Mapping) for item in items):
            raise InputError("`samples` must be a folder, a file, or a list of one or more {input name: array}.")
        found = Found("arrays", {f"sample {index}": item for index, item in enumerate(items)})
    if len(found.items) > MAX_SAMPLES:
        raise InputError(f"There are {len(found.items):,} samples; the limit is {MAX_SAMPLES:,}. A few dozen will do.")
    return found


def load_samples(
    samples: Given | Found,
    inputs: Sequence[Port],
    task: TaskSpec | None,
    constants: Tensors,
    scratch: Path,
    shapes: Shapes | None = None,
    batches: Mapping[str, int] | None = None,
) -> Samples:
    """Read and check every sample. Images and audio are prepared as `task` says, in `batches` if those are given."""
    found = samples if isinstance(samples, Found) else find(samples)
    free = [port.name for port in inputs if port.name not in constants]
    readers = {name: _reader(found, name, task, free) for name in found.items}
    on_disk = found.kind == "arrays" and bool(found.files)
    images: dict[str, Sequence[str]] = {}
    if found.kind == "images" and task and task.picture:
        port = next(port for port in inputs if port.name == task.picture.input)
        if (size := (batches or {}).get(port.name) or _find_batch_size(port, shapes or {})) > 1:
            readers, images = _join_into_batches(readers, size)
    return collect(readers, inputs, constants, shapes or {}, None if on_disk else scratch, images)


def _find_batch_size(port: Port, shapes: Shapes) -> int:
    sizes = sizes_of(port, shapes)
    return min(sizes[0], default=1) if sizes else 1


def _join_into_batches(readers: Mapping[str, Reader], size: int) -> tuple[dict[str, Reader], dict[str, Sequence[str]]]:
    names = list(readers)

    def read(start: int) -> Tensors:
        images = [readers[names[index % len(names)]]() for index in range(start, start + size)]
        if len({array.shape for image in images for array in image.values()}) > 1:
            raise InputError("A model that takes a batch of images needs one size for all. Choose it with --imgsz.")
        return {key: np.concatenate([image[key] for image in images]) for key in images[0]}

    starts = {" + ".join(names[start : start + size]): start for start in range(0, len(names), size)}
    return (
        {name: partial(read, start) for name, start in starts.items()},
        {name: names[start : start + size] for name, start in starts.items()},
    )


def collect(
    readers: Mapping[str, Reader],
    inputs: Sequence[Port],
    constants: Tensors,
    shapes: Shapes,
    scratch: Path | None,
    images: Mapping[str, Sequence[str]] | None = None,
) -> Samples:
    """Check what each reader gives. Keep it under `scratch`, or with None call the reader again when needed."""
    if scratch is not None:
        scratch.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix="samples-", dir=scratch))

    def reread(name: str) -> Tensors:
        return conform(readers[name](), name, inputs, constants, shapes)

    seen: list[dict[str, Shape]] = []
    kept: list[Callable[[], Tensors]] = []
    unused: set[str] = set()
    for index, (name, read) in enumerate(readers.items()):
        raw = read()
        sample = conform(raw, name, inputs, constants, shapes)
        unused |= raw.keys() - sample.keys()
        seen.append({key: array.shape for key, array in sample.items()})
        for key, shape in seen[-1].items():
            if len(shape) != len(seen[0][key]):
                raise InputError(f'"{key}" has shape {shape} in {name}, but {seen[0][key]} in {next(iter(readers))}.')
        if scratch is None:
            kept.append(partial(reread, name))
        else:
            write_npz(scratch / f"{index}.npz", sample)
            kept.append(partial(read_npz, scratch / f"{index}.npz"))
    if unused:
        log.warning("The samples hold %s, which the model does not take; ignored.", quoted(sorted(map(str, unused))))
    return Samples(list(readers), seen, kept, images)


def _reader(found: Found, name: str, task: TaskSpec | None, inputs: Sequence[str]) -> Reader:
    path = found.items[name]
    if found.kind == "arrays":
        return partial(found.arrays, name, inputs)
    if found.kind == "images" and not isinstance(path, tuple) and task and (picture := task.picture):
        return lambda: {
            picture.input: pictures.prepare(path if isinstance(path, Path) else path[picture.input], picture)
        }
    if found.kind == "audio" and isinstance(path, Path) and task and (recording := task.sound):
        return lambda: {recording.input: sound.prepare(path, recording)}
    raise InputError(
        f"The samples are {found.kind}, but the model was converted with no way to prepare {found.kind}.\n"
        f"  Give .npz files, or convert it again with {found.kind} as --samples."
    )

"""What `npuport run` does around a model: finds the input files, names their results, and reads them."""

import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.folder import Bundle
from npuport.bundle.manifest import Graph, OpenShape, Port
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.files import write_atomically
from npuport.npz import read_npy, read_npz, write_npz
from npuport.tasks import pictures, sound
from npuport.tasks.vision import fill_batch

log = logging.getLogger(__name__)


def plan_results(bundle: Bundle, given: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """For each input file, the file for its result. Makes `folder`, and refuses to lose an input or a result."""
    files = [file for path in given for file in _files(path, bundle.manifest.task)]
    kept = {os.path.realpath(path) for path in (*files, *(bundle.folder / name for name in bundle.manifest.files))}
    sources: dict[Path, Path] = {}
    for file in files:
        result = folder / f"{file.stem}.npz"
        if result in sources:
            raise InputError(f"{sources[result]} and {file} would both be written to {result}. Run them separately.")
        if os.path.realpath(result) in kept:
            raise InputError(f"The result of {file} would overwrite {result}, which is an input. Choose another -o.")
        sources[result] = file
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write in the folder {folder}: {error.strerror}.") from None
    return {file: result for result, file in sources.items()}


def read_inputs(file: Path, graph: Graph, task: TaskSpec | None) -> Tensors:
    """A file as the model's inputs, with the same allowances as a sample for `convert`."""
    suffix = file.suffix.lower()
    if suffix in pictures.SUFFIXES and task and task.picture:
        size = graph.buckets[0].shapes[task.picture.input][0] or 1
        return {task.picture.input: fill_batch([pictures.prepare(file, task.picture)], size)}
    if suffix in sound.SUFFIXES and task and task.sound:
        return {task.sound.input: sound.prepare(file, task.sound)}
    if suffix in pictures.SUFFIXES + sound.SUFFIXES:
        kind = "images" if suffix in pictures.SUFFIXES else "audio"
        raise InputError(
            f"{file}: this bundle does not say how to prepare {kind}.\n"
            f"  Give .npz files, or convert the model again with {kind} as --samples."
        )
    names = [port.name for port in graph.inputs]
    free = [name for name in names if name not in graph.constants]
    if suffix == ".npy" and len(free) > 1:
        raise InputError(f"{file} holds one array, and the model's inputs are {free}. Give a .npz file.")
    arrays = {free[0]: read_npy(file)} if suffix == ".npy" else read_npz(file)
    if missing := [name for name in names if name not in arrays and name not in graph.constants]:
        raise InputError(f"{file} lacks {missing}: it has {list(arrays)}, and the model's inputs are {names}.")
    if unused := [name for name in arrays if name not in names]:
        log.warning("%s holds %s, which the model does not take; ignored.", file, unused)
    return {
        port.name: _shaped(_cast(arrays[port.name], port), [b.shapes.get(port.name) for b in graph.buckets])
        for port in graph.inputs
        if port.name in arrays
    }


def write_result(path: Path, outputs: Tensors) -> None:
    """Write the file whole or not at all."""
    with write_atomically(path) as draft:
        write_npz(draft, outputs)


def _files(path: Path, task: TaskSpec | None) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith(".") and not entry.is_dir())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    media = (pictures.SUFFIXES if task and task.picture else ()) + (sound.SUFFIXES if task and task.sound else ())
    # Beside .npz files, images or audio are most likely what those were made from.
    for suffixes in ((".npz",), media, (".npy",)):
        if found := [entry for entry in entries if entry.suffix.lower() in suffixes]:
            return found
    raise InputError(
        f"{path} has no file that this bundle takes ({' '.join(('.npz', '.npy', *media))}), subfolders aside."
    )


def _cast(array: Array, port: Port) -> Array:
    """The model's type where that keeps every value. The model itself judges the rest."""
    if array.dtype == port.dtype or array.dtype.kind == "c":
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(port.dtype)
    return cast if np.array_equal(cast, array) else array


def _shaped(array: Array, shapes: Sequence[OpenShape | None]) -> Array:
    known = [shape for shape in shapes if shape is not None]
    if () in known and array.size == 1:
        return array.reshape(())
    if any(len(shape) == array.ndim + 1 and shape[0] in (1, None) for shape in known):
        return array[None]
    return array


def built_in(graph: Graph) -> Tensors:
    types = {port.name: port.dtype for port in graph.inputs}
    return {key: np.array(value, types[key]) for key, value in graph.constants.items()}

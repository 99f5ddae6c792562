"""Works out how images or audio become a model's input, from its shape, its publisher and the user's options."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from npuport.arrays import Shape
from npuport.bundle.task import PicturePreparation, SoundPreparation, TaskSpec
from npuport.errors import InputError
from npuport.options import Request
from npuport.sources.dataset import is_dataset, read_dataset
from npuport.sources.models.heads import HEADS, head_named
from npuport.sources.models.hub_config import Defaults
from npuport.sources.ports import Port, Sizes, pinned_sizes, quoted, shape_flag, show, sizes_of
from npuport.sources.sample_files import Found
from npuport.tasks.pictures import MAX_PICTURE_PIXELS, upright_size
from npuport.text import read_text

log = logging.getLogger(__name__)

NO_TASK = "none"
# These words, as --task, ask for a detector that also has keypoints, rotated boxes or masks.
PER_OBJECT = ("pose", "obb", "segment")
MAX_LABELS_BYTES = 2**24
FEWEST_LEVELS = 16


def check_options(request: Request) -> None:
    """Refuse what is wrong whatever the model is, before anything is downloaded or exported."""
    if request.input not in (None, "uint8"):
        raise InputError(
            f'--input takes only uint8, not "{request.input}". Without it, the bundle takes what the model does.'
        )
    if request.head:
        head_named(request.head)
        if request.task not in (None, "detect", *PER_OBJECT):
            raise InputError(f"--head is for detectors, and the task is {request.task}.")
    if (sides := request.image_sides) and not (
        len(sides) <= 2 and 0 < min(sides) <= MAX_PICTURE_PIXELS / max(*sides, 1)
    ):
        raise InputError(
            f"--imgsz takes one side or height,width, of 1 to {MAX_PICTURE_PIXELS:,} pixels in all, not {list(sides)}."
        )
    for flag, values in (("--mean", request.mean), ("--std", request.std)):
        if values is not None and not (len(values) in (1, 3) and np.isfinite(values).all()):
            raise InputError(f"{flag} takes one number, or one for each of three channels, not {list(values)}.")
    if request.std is not None and min(request.std) <= 0:
        raise InputError(f"--std must be above 0, not {list(request.std)}.")


def task_for(
    request: Request, free: Sequence[Port], defaults: Defaults, found: Found | None, seen: Sequence[Mapping[str, Shape]]
) -> TaskSpec | None:
    """`free` are the inputs that --set leaves, and `seen` the shapes of any .npz samples."""
    if defaults.unsupported and request.task not in (None, NO_TASK):
        raise InputError(
            f'The model was exported for "{defaults.unsupported}", and npuport does not decode that form.\n'
            "  Convert it without --task, and decode its outputs yourself."
        )
    asked = request.task or (request.head and "detect")
    if asked in PER_OBJECT and (asked != "segment" or request.head or defaults.kind == "detect"):
        told = defaults.per_object
        if told and told["task"] != asked:
            raise InputError(
                f'--task {asked} does not fit: the model was exported for "{told["task"]}". Leave out --task.'
            )
        asked, defaults = "detect", replace(defaults, per_object=told or {"task": asked})
    if found and found.dataset and found.dataset.names and not defaults.labels:
        defaults = replace(defaults, labels=found.dataset.names)
    kind, media = None if asked == NO_TASK else asked or defaults.kind, found.kind if found else None
    scaled = request.mean is not None or request.std is not None or request.bgr
    if request.labels and not kind:
        raise InputError("--labels needs a task that uses them. Add --task classify, detect or segment.")
    if media == "audio":
        if kind or scaled or request.imgsz or request.input:
            raise InputError(
                "The samples are audio, but this task, --input, --imgsz, --mean, --std and --bgr are for images."
            )
        return TaskSpec(sound=_sound(request, _only(free, "audio"), defaults))
    needed = (kind and (asked or request.labels)) or scaled or request.imgsz or request.input or media == "images"
    if not (needed or kind or (defaults.picture and media is None)):
        return None
    if scaled and media == "arrays" and not request.input:
        log.warning("--mean, --std and --bgr apply to images only. The arrays given as samples are used as they are.")
    files = found.files if found and media == "images" else []
    try:
        return _picture_task(request, kind, _only(free, "images"), defaults, files, seen)
    except InputError as error:
        if needed:
            raise
        log.warning("The bundle will take arrays, not images. %s", str(error).partition("\n")[0])
        return None


def _picture_task(
    request: Request,
    kind: str | None,
    port: Port,
    defaults: Defaults,
    files: Sequence[Path],
    seen: Sequence[Mapping[str, Shape]],
) -> TaskSpec:
    head = (head_named(request.head) if request.head else defaults.head) if kind == "detect" else None
    fields = dict(defaults.picture)
    if head:
        usual = request.mean is None and request.std is None and np.dtype(port.dtype).kind == "f"
        fields = {**HEADS[head].geometry, **(HEADS[head].colours if usual else {}), **fields}
    elif kind == "detect":
        fields.setdefault("mean", (0.0,))  # until the outputs have shown the head
    if kind not in (None, "classify"):
        fields["crop_from"] = None  # the answer is for the whole image
    try:
        return TaskSpec.model_validate(
            {
                "kind": kind,
                "picture": _picture(request, port, fields, files, seen),
                "labels": read_labels(Path(request.labels)) if request.labels else defaults.labels if kind else (),
                "multi_label": defaults.multi_label,
                "settings": {**({"head": head} if head else {}), **(defaults.per_object if kind == "detect" else {})},
            }
        )
    except ValidationError as error:
        raise InputError(f"The model's config describes a preparation that cannot be used: {error}") from error


def read_labels(path: Path) -> tuple[str, ...]:
    if is_dataset(path):
        if not (names := read_dataset(path).names):
            raise InputError(f"{path} has no `names` of classes.")
        return names
    text = read_text(path, MAX_LABELS_BYTES).rstrip()
    if not text or path.suffix.lower() == ".json":
        raise InputError(f"The labels {path} must be plain text with one label a line, in the order of the classes.")
    return tuple(line.strip() for line in text.split("\n"))


def label_by_folders(task: TaskSpec, request: Request, classes: Sequence[str], scores: Port) -> TaskSpec:
    """A model without labels, and with a score for each subfolder of the samples, is a classifier of those."""
    if task.labels or task.kind not in (None, "classify") or request.task == NO_TASK:
        return task
    if np.dtype(scores.dtype).kind == "f" and [size for size in (scores.shape or ())[1:] if size != 1] == [
        len(classes)
    ]:
        log.warning(
            "The labels are the samples' subfolders, sorted by name: %s. --labels changes that.", quoted(classes[:8])
        )
        return task.model_copy(update={"kind": "classify", "labels": tuple(classes)})
    if task.kind:
        log.warning("The samples have %d subfolders, which is not one for each class. Give --labels.", len(classes))
    return task


def check_classifier(task: TaskSpec, scores: Port, batch: int) -> None:
    """Refuse a model whose first output is not one score a label."""
    wide = [size for size in (scores.shape or ())[batch > 1 :] if size not in (1, None)]
    if np.dtype(scores.dtype).kind != "f" or len(wide) > 1:
        raise InputError(
            f'--task classify needs one float score a class as the first output, but "{scores.name}" is '
            f"{scores.dtype} {show(sizes_of(scores, {}))}."
        )
    if task.labels and wide and wide[0] != len(task.labels):
        raise InputError(f'There are {len(task.labels)} labels, but "{scores.name}" has {wide[0]} classes.')


def _only(free: Sequence[Port], media: str) -> Port:
    if len(free) != 1:
        raise InputError(
            f"A model that is fed {media} must have one input, but this has {quoted([port.name for port in free])}.\n"
            "  Fix the others with --set NAME=VALUE, or give .npz files with --samples."
        )
    return free[0]


def _picture(
    request: Request, port: Port, known: Mapping[str, Any], files: Sequence[Path], seen: Sequence[Mapping[str, Shape]]
) -> PicturePreparation:
    fields: dict[str, Any] = {**known, "input": port.name, "dtype": port.dtype}
    sizes = sizes_of(port, request.shapes) or ((), (), (), ())
    if seen:
        sampled = [tuple(sorted(set(axis))) for axis in zip(*(shapes[port.name] for shapes in seen), strict=True)]
        sizes = tuple(known or axis for known, axis in itertools.zip_longest(sizes[: len(sampled)], sampled))
    fields["layout"] = layout = _layout(port, sizes)
    channels, heights, widths = sizes[1:] if layout == "nchw" else (sizes[3], sizes[1], sizes[2])
    fields["channels"] = channels[0] if channels else fields.get("channels", 3)
    published = fields.get("sizes")
    if request.imgsz:
        asked = request.image_sides[0], request.image_sides[-1]
        if any(axis and side not in axis for side, axis in zip(asked, (heights, widths), strict=True)):
            raise InputError(f'--imgsz is {asked[0]},{asked[1]}, but "{port.name}" takes {show(sizes)}.')
        heights, widths = asked[:1], asked[1:]
    if not (heights and widths):
        own = published or {upright_size(file) for file in files}
        heights, widths = heights or tuple({h for h, _ in own}), widths or tuple({w for _, w in own})
        if len(own) > 1 or not own:
            reason = f", and the images come in {len(own)} sizes" if own else ""
            raise InputError(
                f'The model leaves the image size of "{port.name}" dynamic{reason}.\n'
                f"  Choose it with --imgsz, or with {shape_flag(port.name, sizes)}"
            )
    fields["sizes"] = tuple(itertools.product(heights, widths))
    if fields.get("crop_from") and fields["sizes"] != published:
        log.warning("The size is not the one in the model's config, so images are stretched to it, not cropped.")
        fields["crop_from"] = None
    if not fields.get("crop_from"):
        fields.pop("crop_rounds", None)
    return PicturePreparation(**_scaled(request, fields))


def _layout(port: Port, sizes: Sizes) -> str:
    if len(sizes) == 4:
        for layout, axis in (("nchw", 1), ("nhwc", 3)):
            if sizes[axis] in ((1,), (3,)):
                return layout
        if not sizes[1]:
            return "nchw"
    raise InputError(
        f'"{port.name}" takes {show(sizes)}, which is not a batch of images: expected (N, C, H, W) or (N, H, W, C) '
        "with 1 or 3 channels.\n  Give .npz files with --samples."
    )


def _scaled(request: Request, fields: dict[str, Any]) -> dict[str, Any]:
    dtype = np.dtype(fields["dtype"])
    given = {key: tuple(values) for key, values in (("mean", request.mean), ("std", request.std)) if values is not None}
    if dtype.kind != "f":  # A family's mean and std are for floats. A model that takes pixels has them inside.
        fields = {key: value for key, value in fields.items() if key not in ("mean", "std")}
    if dtype.kind == "f" and not given and "mean" not in fields:
        log.warning("Images are fed as 0..255. If the model expects another range, give --mean and --std.")
    if request.std is not None and max(request.std) < 1:
        log.warning("--mean and --std are in 0..255 pixel units. If yours are for 0..1, multiply both by 255.")
    fields = {"mean": (0.0,), "std": (1.0,), **fields, **given, "bgr": request.bgr or fields.get("bgr", False)}
    if max(len(fields["mean"]), len(fields["std"])) > fields["channels"]:
        raise InputError(f'"{fields["input"]}" has one channel, so --mean and --std take one number each.')
    ends = np.rint((np.array([[0], [255]]) - fields["mean"]) / fields["std"])
    if dtype.kind == "b" or (
        dtype.kind != "f" and (ends.min() < np.iinfo(dtype).min or ends.max() > np.iinfo(dtype).max)
    ):
        raise InputError(
            f'"{fields["input"]}" is {dtype}, which cannot hold the {ends.min():g}..{ends.max():g} '
            "that images have after --mean and --std."
        )
    if dtype.kind != "f" and (levels := np.ptp(ends, axis=0).min() + 1) < FEWEST_LEVELS:
        raise InputError(
            f'"{fields["input"]}" is {dtype}, so --std would leave images with only {levels:g} levels of brightness.\n'
            "  A model that takes whole numbers usually scales them itself. Leave out --mean and --std."
        )
    return fields


def _sound(request: Request, port: Port, defaults: Defaults) -> SoundPreparation:
    sizes = pinned_sizes(port, request.shapes)
    if np.dtype(port.dtype).kind != "f" or sum(axis != (1,) for axis in sizes) != 1:
        raise InputError(
            f'"{port.name}" takes {port.dtype} {show(sizes)}, which is not one mono waveform of floats.\n'
            "  Give its length with --shape if that is open, or .npz files with --samples."
        )
    preparation = SoundPreparation(input=port.name, shapes=tuple(itertools.product(*sizes)), **defaults.sound)
    length = max(map(math.prod, preparation.shapes))
    log.info("Using the first %.3g s of each recording, as mono at %d Hz", length / preparation.rate, preparation.rate)
    return preparation

"""Gives each pixel of an image its class."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

from npuport.arrays import Array, Tensors
from npuport.errors import InputError, PortError
from npuport.tasks.pictures import Picture, Placement
from npuport.tasks.vision import VisionModel, label_of, run_on_pictures, settings_of, task_of


class Masking(BaseModel):
    """The settings of the task `segment`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    output: str
    # A class for each pixel; one score, above `threshold` in class 1; or a score for each class, before or after them.
    form: Literal["classes", "score", "chw", "hwc"]
    threshold: float = 0.5


@dataclass(frozen=True)
class Segment:
    """The pixels of one class."""

    index: int
    label: str
    pixels: int
    box: tuple[int, int, int, int]
    """x1, y1, x2 and y2. The last two lie just outside."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The classes of an image."""

    mask: Array
    """The class of each pixel of the upright image."""
    segments: list[Segment]
    """The classes that it has, the largest first."""


def segment(model: VisionModel, picture: Picture) -> Segmentation:
    """Give each pixel of an image its class.

    Args:
        model: A bundle from `load` whose task is `segment`.
        picture: A file, a Pillow image, or uint8 RGB pixels of the shape (height, width, 3).

    Returns:
        The `mask` of classes at the image's size, and its `segments`, the largest first.

    Raises:
        InputError: The image cannot be read, or the bundle has another task.
        PortError: The model has failed while it ran.
    """
    task, preparation = task_of(model, "segment")
    at, outputs = next(run_on_pictures(model, preparation, [picture]))
    mask = mask_of(settings_of(task, Masking), outputs, at)
    segments = []
    for index in np.unique(mask).tolist():
        inside = mask == index
        columns, rows = (np.flatnonzero(inside.any(axis)).tolist() for axis in (0, 1))
        box = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
        segments.append(Segment(index, label_of(task, index), int(inside.sum()), box))
    return Segmentation(mask, sorted(segments, key=lambda each: -each.pixels))


def mask_of(masking: Masking, outputs: Tensors, at: Placement) -> Array:
    """Scores are resized before the best is taken, which keeps the edges smooth."""
    if masking.output not in outputs:
        raise InputError(f'The mask is in "{masking.output}", which this bundle lacks. Was it cut off?')
    values = outputs[masking.output].squeeze().astype(np.float32)
    if np.isnan(values).any():
        raise PortError(f'The model gave NaN in "{masking.output}".')
    if masking.form == "classes":
        return _resized(np.rint(values), at, Image.Resampling.NEAREST).astype(np.int32)
    if masking.form == "score":
        return (_resized(values, at, Image.Resampling.BILINEAR) > masking.threshold).astype(np.int32)
    planes = values if masking.form == "chw" else np.moveaxis(values, 2, 0)
    mask, highest = np.zeros(at.picture, np.int32), np.full(at.picture, -np.inf, np.float32)
    for index in np.unique(planes.argmax(0)):
        scores = _resized(planes[index], at, Image.Resampling.BILINEAR)
        mask[scores > highest] = index
        np.maximum(highest, scores, out=highest)
    return mask


def _resized(plane: Array, at: Placement, resample: Image.Resampling) -> Array:
    down, across = plane.shape[0] / at.canvas[0], plane.shape[1] / at.canvas[1]
    right, bottom = min((at.left + at.resized[1]) * across, plane.shape[1]), (at.top + at.resized[0]) * down
    box = at.left * across, at.top * down, right, min(bottom, plane.shape[0])
    return np.asarray(Image.fromarray(plane).resize(at.picture[::-1], resample, box))

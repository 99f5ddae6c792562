"""Finds the objects in an image."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.tasks import rotated
from npuport.tasks.boxes import Boxes, unsuppressed
from npuport.tasks.decoding import Decoding, Size, candidates
from npuport.tasks.instance_masks import make_mask, trace_outlines
from npuport.tasks.pictures import Picture, Placement
from npuport.tasks.vision import VisionModel, label_of, run_on_pictures, settings_of, task_of

THRESHOLD = 0.3
MOST_DETECTIONS = 300
VISIBLE = 0.5  # the least score of a keypoint that counts as seen


Point = tuple[float, float]


@dataclass(frozen=True)
class Detection:
    """One object in an image."""

    box: tuple[float, float, float, float]
    """x1, y1, x2 and y2, in the pixels of the upright image."""
    score: float
    index: int
    """Its class."""
    label: str
    """It is the index as text, if the bundle has no labels."""
    keypoints: tuple[tuple[float, float, float], ...] = ()
    """Each is x, y and a score, which is 1 if the model has none."""
    corners: tuple[Point, ...] = ()
    """Those of a rotated box, in order around it. `box` is then the box around them."""
    polygons: tuple[tuple[Point, ...], ...] = ()
    """The outline of each piece of its mask, without any holes."""


def detect(
    model: VisionModel, picture: Picture, threshold: float = THRESHOLD, iou: float | None = None
) -> list[Detection]:
    """Find the objects in an image. A model with a batch size above 1 gets the image repeated.

    Args:
        model: A bundle from `load` whose task is `detect`.
        picture: A file, a Pillow image, or uint8 RGB pixels of the shape (height, width, 3).
        threshold: Objects with a lower score are left out.
        iou: The overlap above which NMS removes a box, in the place of the head's own.

    Returns:
        At most 300 detections, the best first, in the pixels of the upright image.

    Raises:
        InputError: The image cannot be read, a threshold is outside 0..1, or the bundle has another task.
        PortError: The model has failed while it ran.
    """
    return next(detect_all(model, [picture], threshold, iou))


def detect_all(
    model: VisionModel, pictures: Iterable[Picture], threshold: float = THRESHOLD, iou: float | None = None
) -> Iterator[list[Detection]]:
    """Find the objects in many images. A model that takes a batch gets that many in each call.

    Args:
        model: A bundle from `load` whose task is `detect`.
        pictures: Images in any form that `detect` takes.
        threshold: Objects with a lower score are left out.
        iou: The overlap above which NMS removes a box, in the place of the head's own.

    Returns:
        An iterator with the detections of each image, in order.

    Raises:
        InputError: An image cannot be read, a threshold is outside 0..1, or the bundle has another task.
        PortError: The model has failed while it ran.
    """
    task, preparation = task_of(model, "detect")
    decoding = settings_of(task, Decoding)
    check_shares(threshold, iou)
    for at, tensors in run_on_pictures(model, preparation, pictures, decoding.raw.outputs if decoding.raw else ()):
        chosen = decoding.choose_for(tensors)
        chosen = chosen if iou is None else chosen.model_copy(update={"iou": iou})
        yield describe(chosen, decode(chosen, tensors, at.canvas, threshold), tensors, at, task)


def check_shares(threshold: float, iou: float | None) -> None:
    for name, value in (("threshold", threshold), ("iou", iou)):
        if value is not None and not 0 <= value <= 1:
            raise InputError(f"The {name} must be from 0 to 1, not {value}.")


def decode(decoding: Decoding, outputs: Tensors, size: Size, threshold: float) -> Boxes:
    """The detections in the pixels of the model's input, best first."""
    found = candidates(decoding, outputs, size, threshold)
    if decoding.iou is None:
        return found[:MOST_DETECTIONS]
    if found.extras is not None and decoding.extras and decoding.extras.kind == "angle":
        return found[rotated.unsuppressed(found.extras, found.classes, decoding.iou)[:MOST_DETECTIONS]]
    return found[unsuppressed(found, decoding.iou)[:MOST_DETECTIONS]]


def describe(decoding: Decoding, found: Boxes, tensors: Tensors, at: Placement, task: TaskSpec) -> list[Detection]:
    """In the image's pixels. A detection without any area there, or with an empty mask, is left out."""
    found = found[Boxes(at.to_picture(found.corners), found.scores, np.arange(len(found))).with_area().classes]
    plain, extras = labelled(in_picture(found, at), task), decoding.extras
    if extras is None or found.extras is None:
        return plain
    described = []
    for each, box, values in zip(plain, found.corners, found.extras, strict=True):
        if extras.kind == "keypoints":
            points = values.reshape(-1, extras.depth)
            scores = points[:, 2:] if extras.depth == 3 else np.ones((len(points), 1))
            described.append(replace(each, keypoints=_as_tuples(np.hstack([at.move_inside(points[:, :2]), scores]))))
        elif extras.kind == "angle":
            described.append(replace(each, corners=_as_tuples(at.move(rotated.list_corners(values[None])[0]))))
        elif outlines := trace_outlines(make_mask(tensors[str(extras.prototypes)], values, box, at.canvas)):
            described.append(replace(each, polygons=tuple(_as_tuples(at.move_inside(points)) for points in outlines)))
    return described


def _as_tuples(rows: Array) -> tuple[Any, ...]:
    return tuple(map(tuple, rows.tolist()))


def in_picture(found: Boxes, at: Placement) -> Boxes:
    """Without the boxes that have no area there, as those in a letterbox's margin."""
    return Boxes(at.to_picture(found.corners), found.scores, found.classes).with_area()


def labelled(found: Boxes, task: TaskSpec) -> list[Detection]:
    rows = zip(found.corners.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True)
    return [Detection(tuple(box), score, index, label_of(task, index)) for box, score, index in rows]

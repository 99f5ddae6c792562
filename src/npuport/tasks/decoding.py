"""Turns a detector's outputs into boxes in the pixels of its input."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from npuport.arrays import Array, Tensors
from npuport.errors import InputError, PortError
from npuport.tasks import rotated
from npuport.tasks.boxes import Boxes, best, from_centres

Size = tuple[int, int]
Layout = Literal["grid", "objectness", "joined", "pair", "distributions", "table", "lists", "heads"]

MOST_CANDIDATES = 3000


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Channels(_Settings):
    """`count` of the `total` values that a tensor has for each anchor."""

    tensor: str
    start: int = 0
    count: int
    total: int


class Level(_Settings):
    """The head convolutions of one stride.

    An anchor lies at (column + `cell_centre`, row + `cell_centre`) × stride. A rotated box turns about the anchor.
    """

    boxes: Channels
    """The distances to the left, top, right and bottom, in cells. Where each has several values, they are the logits of
    a distribution over 0, 1, 2 and so on, whose mean is the distance.
    """
    scores: Channels
    extras: Channels | None = None
    """They are of this level's anchors, or of all levels' in one tensor."""


class Extras(_Settings):
    """What each box has beside its class: the last `count` values of its row."""

    kind: Literal["keypoints", "mask", "angle"]
    count: int
    depth: Literal[2, 3] = 3
    """A keypoint is x and y, or also a score."""
    prototypes: str | None = None
    """The output that a mask's values are the weights of."""
    gain: float = 1
    """Raw heads lack the last steps. A keypoint is (value × gain + offset + cell) × stride, and an angle has no cell.
    """
    offset: float = 0
    in_cells: bool = False
    sigmoid: bool = False
    """It applies to a keypoint's score, or to an angle before its gain."""


class Decoding(_Settings):
    """The settings of the task `detect`."""

    head: str
    layout: Layout
    """What the outputs hold. `joined`: for each anchor a box, and then a score for each class. `objectness` and `grid`:
    a box, an objectness and the scores; in `grid` the box is an offset in its cell and the logarithm of its size.
    `pair`: the boxes, and the scores. `distributions`: the scores of each level, and then for each level a distribution
    over the distance to each side. `table` and `lists`: finished boxes, scores and classes, as columns or as three
    outputs. `heads`: what `levels` says.
    """
    outputs: tuple[str, ...]
    """They are in the order in which the layout reads them."""
    transposed: bool = False
    """The scores have a row for each class, not for each box."""
    strides: tuple[int, ...] = ()
    columns: tuple[int, int, int] = (0, 4, 5)
    """Where a table has its box, score and class."""
    centres: bool = False
    """Boxes are a center and a size, not corners."""
    normalised: bool = False
    """Boxes are in 0..1, not in pixels."""
    activation: Literal["sigmoid", "softmax"] | None = None
    background: int | None = None
    """The column that stands for no object."""
    every_class: bool = False
    """A box may be reported for several classes."""
    iou: float | None = None
    """The threshold of NMS, or null if the model needs none."""
    chooses: bool = False
    """The model selects its rows itself, with TopK or NMS."""
    extras: Extras | None = None
    levels: tuple[Level, ...] = ()
    """For the layout `heads`, one for each stride."""
    anchors: int = 1
    """The number in each cell."""
    cell_centre: float = 0.5
    """Where distances start."""
    raw: "Decoding | None" = None
    """A second set of settings, which gives the same detections from the outputs of the NPU stage."""

    def to_settings(self) -> dict[str, Any]:
        """Without the fields that it has no use for, which the first release would refuse."""
        later = ("extras", "levels", "anchors", "cell_centre", "raw")
        unused = {name for name in later if getattr(self, name) == Decoding.model_fields[name].default}
        return self.model_dump(mode="json", exclude=unused)

    def choose_for(self, tensors: Tensors) -> "Decoding":
        return self.raw if self.raw and tensors.keys() >= set(self.raw.outputs) else self


def candidates(decoding: Decoding, outputs: Tensors, size: Size, threshold: float) -> Boxes:
    """The best boxes that score `threshold` or more, before NMS."""
    arrays = []
    for name in decoding.outputs:
        if name not in outputs:
            raise InputError(f'The {decoding.head} head reads "{name}", which this bundle lacks. Was it cut off?')
        arrays.append(outputs[name].astype(np.float32, copy=False))
        if arrays[-1].size and np.isnan(arrays[-1].max()):
            raise PortError(f'The model gave NaN in "{name}".')
    with np.errstate(over="ignore", invalid="ignore"):
        found = _LAYOUTS[decoding.layout](decoding, arrays, size, threshold)
        boxes, extras, kind = found.corners, found.extras, decoding.extras and decoding.extras.kind
        if decoding.normalised:
            boxes = boxes * (size[::-1] * 2)
            if extras is not None and decoding.extras and kind == "keypoints":
                extras = extras * np.resize((*size[::-1], 1)[: decoding.extras.depth], extras.shape[1])
        if extras is not None and kind == "angle":
            extras = np.hstack([boxes, extras])
            points = rotated.list_corners(extras)
            corners = np.hstack([points.min(1), points.max(1)])
        else:
            corners = from_centres(boxes) if decoding.centres else boxes
        sound = np.isfinite(corners).all(1) & (corners[:, 2:] > corners[:, :2]).all(1)
    return Boxes(corners, found.scores, found.classes, extras)[np.flatnonzero(sound)]


def rows_of(array: Array, transposed: bool = False) -> Array:
    """As a matrix, without the batch axis."""
    matrix = array.reshape(array.shape[-2:])
    return matrix.T if transposed else matrix


@functools.lru_cache(16)
def cells(size: Size, strides: tuple[int, ...]) -> Array:
    """The column, row and stride of each cell, level after level."""
    levels = []
    for stride in strides:
        rows, columns = np.indices((math.ceil(size[0] / stride), math.ceil(size[1] / stride))).reshape(2, -1)
        levels.append(np.stack([columns, rows, np.full_like(rows, stride)], 1))
    return np.concatenate(levels).astype(np.float32)


def _sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits))


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _picked(decoding: Decoding, scores: Array, threshold: float) -> tuple[Array, Array, Array]:
    """The rows, scores and classes of the candidates in a matrix of scores."""
    if decoding.activation:
        scores = _softmax(scores) if decoding.activation == "softmax" else _sigmoid(scores)
    if decoding.background is not None:
        scores = np.where(np.arange(scores.shape[1]) == decoding.background, -1, scores)
    rows = np.flatnonzero(scores.max(1) >= threshold)
    scores = scores[rows]
    within, classes = (
        np.nonzero(scores >= threshold) if decoding.every_class else (np.arange(len(rows)), scores.argmax(1))
    )
    order = best(scores[within, classes], MOST_CANDIDATES)
    within, classes = within[order], classes[order]
    return rows[within], scores[within, classes], classes


def _split_extras(decoding: Decoding, table: Array) -> tuple[Array, Array | None]:
    if not decoding.extras:
        return table, None
    return table[:, : -decoding.extras.count], table[:, -decoding.extras.count :]


def _objectness(decoding: Decoding, arrays: Sequence[Array], size: Size, threshold: float) -> Boxes:
    table, extras = _split_extras(decoding, rows_of(arrays[0]))
    likely = np.flatnonzero(table[:, 4] >= threshold)
    rows, scores, classes = _picked(decoding, table[likely, 5:] * table[likely, 4:5], threshold)
    boxes = table[likely[rows], :4]
    if decoding.layout == "grid":
        cell = cells(size, decoding.strides)[likely[rows]]
        boxes = np.hstack([boxes[:, :2] + cell[:, :2], np.exp(boxes[:, 2:])]) * cell[:, 2:]
    return Boxes(boxes, scores, classes, None if extras is None else extras[likely[rows]])


def _joined(decoding: Decoding, arrays: Sequence[Array], _: Size, threshold: float) -> Boxes:
    table, extras = _split_extras(decoding, rows_of(arrays[0], decoding.transposed))
    rows, scores, classes = _picked(decoding, table[:, 4:], threshold)
    return Boxes(table[rows, :4], scores, classes, None if extras is None else extras[rows])


def _pair(decoding: Decoding, arrays: Sequence[Array], _: Size, threshold: float) -> Boxes:
    rows, scores, classes = _picked(decoding, rows_of(arrays[1], decoding.transposed), threshold)
    return Boxes(arrays[0].reshape(-1, 4)[rows], scores, classes)


def _distributions(decoding: Decoding, arrays: Sequence[Array], size: Size, threshold: float) -> Boxes:
    matrices, levels = [rows_of(array) for array in arrays], len(arrays) // 2
    rows, scores, classes = _picked(decoding, np.concatenate(matrices[:levels]), threshold)
    bins = matrices[-1].shape[1] // 4
    distances = _softmax(np.concatenate(matrices[levels:])[rows].reshape(-1, 4, bins)) @ np.arange(bins)
    cell = cells(size, decoding.strides)[rows]
    centres = cell[:, :2] + 0.5
    return Boxes(np.hstack([centres - distances[:, :2], centres + distances[:, 2:]]) * cell[:, 2:], scores, classes)


def _table(decoding: Decoding, arrays: Sequence[Array], size: Size, threshold: float) -> Boxes:
    (table, extras), (box, score, index) = _split_extras(decoding, rows_of(arrays[0])), decoding.columns
    return _finished(table[:, box : box + 4], table[:, score], table[:, index], extras, threshold)


def _lists(_: Decoding, arrays: Sequence[Array], __: Size, threshold: float) -> Boxes:
    return _finished(arrays[0].reshape(-1, 4), arrays[1].ravel(), arrays[2].ravel(), None, threshold)


def _finished(boxes: Array, scores: Array, classes: Array, extras: Array | None, threshold: float) -> Boxes:
    found = Boxes(boxes, scores, np.rint(classes).astype(np.intp), extras)
    found = found[(found.scores >= threshold) & (found.classes >= 0)]
    return found[best(found.scores, MOST_CANDIDATES)]


def _heads(decoding: Decoding, arrays: Sequence[Array], size: Size, threshold: float) -> Boxes:
    """Only the anchors that pass the threshold are decoded."""
    tensors, parts, first = dict(zip(decoding.outputs, arrays, strict=True)), [], 0

    def read(part: Channels) -> Array:
        array = tensors[part.tensor]
        matrix = array.reshape(part.total, -1).T if decoding.transposed else array.reshape(-1, part.total)
        return matrix[:, part.start : part.start + part.count]

    for level, stride in zip(decoding.levels, decoding.strides, strict=True):
        every = read(level.scores)
        peaks = _sigmoid(every.max(1)) if decoding.activation else every.max(1)
        likely = np.flatnonzero(peaks >= threshold)
        rows, scores, classes = _picked(decoding, every[likely], threshold)
        rows, bins = likely[rows], level.boxes.count // 4
        cell, distances = cells(size, (stride,))[rows // decoding.anchors, :2], read(level.boxes)[rows]
        if bins > 1:
            distances = _softmax(distances.reshape(-1, 4, bins)) @ np.arange(bins, dtype=np.float32)
        centres, extras = cell + decoding.cell_centre, None
        boxes = np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])
        if level.extras and decoding.extras:
            values = read(level.extras)
            extras = _finish_extras(decoding.extras, values[rows + first * (len(values) > len(every))], cell, stride)
            if decoding.extras.kind == "angle":
                shifts = rotated.turn((distances[:, 2:] - distances[:, :2]) / 2, extras[:, 0])
                boxes = np.hstack([centres + shifts, distances[:, :2] + distances[:, 2:]])
        parts.append(Boxes(boxes * stride, scores, classes, extras))
        first += len(every)
    found = Boxes.join(parts)
    return found[best(found.scores, MOST_CANDIDATES)]


def _finish_extras(extras: Extras, values: Array, cell: Array, stride: int) -> Array:
    if extras.kind == "angle":
        return (_sigmoid(values) if extras.sigmoid else values) * extras.gain + extras.offset
    if extras.kind == "keypoints":
        points = values.reshape(-1, extras.count // extras.depth, extras.depth).copy()
        if extras.in_cells:
            points[..., :2] = (points[..., :2] * extras.gain + extras.offset + cell[:, None]) * stride
        if extras.sigmoid:
            points[..., 2:] = _sigmoid(points[..., 2:])
        return points.reshape(values.shape)
    return values


_LAYOUTS: dict[Layout, Callable[[Decoding, Sequence[Array], Size, float], Boxes]] = {
    "grid": _objectness,
    "objectness": _objectness,
    "joined": _joined,
    "pair": _pair,
    "distributions": _distributions,
    "table": _table,
    "lists": _lists,
    "heads": _heads,
}

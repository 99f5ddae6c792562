"""Works out from a detector's own answers how they are to be decoded.

One family is exported in several ways, with or without its grid applied or its NMS, so shapes alone do not tell.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npuport.arrays import Array
from npuport.recipes.detect.extras import KINDS, find_prototypes, propose_extras
from npuport.recipes.detect.split_heads import read_scrfd_heads, read_yolo_heads
from npuport.recipes.images import OutputProbe, are_shares
from npuport.sources.models.heads import HEADS, Head
from npuport.tasks.decoding import Decoding, Extras, Layout, Size

_FINISHED: tuple[Layout, ...] = ("table", "lists")
_WITH_EXTRAS: tuple[Layout, ...] = ("table", "joined", "objectness")
# Where box, score and class lie in a table: as most write it, as Paddle does, and after an image's number.
_COLUMNS = {6: ((0, 4, 5), (2, 1, 0)), 7: ((1, 5, 6), (1, 6, 5))}
_SMALL = 4  # coordinates below this are not pixels


@dataclass(frozen=True)
class _Fit:
    fields: Mapping[str, Any]
    boxes: Array | None = None  # None where the layout fixes their form
    scores: Array | None = None  # a column for each class


def read_layout(
    name: str, probe: OutputProbe, labels: int, told: Mapping[str, Any] | None = None
) -> tuple[Decoding, int | None] | None:
    """The decoding and its number of score columns, or None if the outputs are not this head's.

    `told` has what is known of the model: its "task", and for pose its "kpt_shape".
    """
    head, told = HEADS[name], told or {}
    if told.get("task") in KINDS and not head.has_extras:
        return None
    if "heads" in head.layouts and (found := _read_split_heads(name, probe, told.get("task"))):
        return found, found.levels[0].scores.count
    for extras, axis in propose_extras(probe, labels, told) if head.has_extras else [(None, 0)]:
        plain = _without_columns(probe, extras.count, axis) if extras else probe
        for layout in (*_FINISHED, *head.layouts):
            if layout not in (_WITH_EXTRAS if extras else _FITS) or not (fit := _FITS[layout](plain, head)):
                continue
            if not extras or bool(fit.fields.get("transposed")) == (axis == -2):
                return _complete(name, layout, fit, probe, labels, extras)
    return None


def _read_split_heads(name: str, probe: OutputProbe, task: str | None) -> Decoding | None:
    fields = read_scrfd_heads(probe) if name == "scrfd" else read_yolo_heads(probe, find_prototypes(probe), task)
    if not fields or (task in KINDS and KINDS[task] != (fields["extras"] and fields["extras"].kind)):
        return None
    return Decoding(head=name, layout="heads", iou=HEADS[name].iou, **fields)


def _without_columns(probe: OutputProbe, count: int, axis: int) -> OutputProbe:
    name, shape = next(iter(probe.shapes.items()))
    return replace(probe, answers=[{name: each[name].take(range(shape[axis] - count), axis)} for each in probe.answers])


def _complete(
    name: str, layout: Layout, fit: _Fit, probe: OutputProbe, labels: int, extras: Extras | None
) -> tuple[Decoding, int | None]:
    head = HEADS[name]
    fields: dict[str, Any] = {"head": name, "layout": layout, "chooses": probe.chooses, "extras": extras, **fit.fields}
    if fit.boxes is not None and fit.boxes.any():
        fields |= _box_form(fit.boxes, layout, head, probe.size)
    if extras and extras.prototypes:
        fields["outputs"] = (*fields["outputs"], extras.prototypes)
    if fit.scores is None:
        return Decoding(**fields), None
    fields |= {"iou": head.iou, "every_class": head.every_class, **_score_form(fit.scores, head, probe, labels)}
    return Decoding(**fields), fit.scores.shape[1]


def _box_form(boxes: Array, layout: Layout, head: Head, size: Size) -> dict[str, Any]:
    boxes = boxes[boxes.any(1)]  # tables are filled up with zeros
    normalised = bool(np.quantile(np.abs(boxes), 0.99) < _SMALL)
    if head.queries and (normalised or layout == "pair"):
        centres = True
    elif layout in ("joined", "objectness"):
        # A dense head's boxes cover the image evenly, so the right reading has their centres in its middle.
        mean, middle = boxes.mean(0), (0.5, 0.5) if normalised else (size[1] / 2, size[0] / 2)
        centres = np.abs(mean[:2] - middle).sum() < np.abs((mean[:2] + mean[2:]) / 2 - middle).sum()
    else:
        centres = (boxes[:, 2:] >= boxes[:, :2]).all(1).mean() < 0.9
    return {"normalised": normalised, "centres": bool(centres)}


def _score_form(scores: Array, head: Head, probe: OutputProbe, labels: int) -> dict[str, Any]:
    last, logits = scores.shape[1] - 1, not are_shares(scores)
    if head.background == 0:
        return {"background": 0, "activation": "softmax" if logits else None}
    # DETR itself has a last class for no object, which most queries take. Its successors pick queries, and have none.
    empty = labels == last or (labels != last + 1 and (scores.argmax(1) == last).mean() > 0.5)
    if head.background == -1 and last and empty and not probe.chooses:
        return {"background": last, "activation": "softmax" if logits else None, "every_class": False}
    spare = head.queries and last and labels == last
    return {"background": last if spare else None, "activation": "sigmoid" if logits else None}


def _are_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _raw_grid(probe: OutputProbe, _: Head) -> _Fit | None:
    name, shape = next(iter(probe.shapes.items()))
    rows = probe.matrix(name)
    if rows is None or rows.shape[1] < 6 or not (strides := probe.strides(shape[-2])) or not are_shares(rows[:, 4:]):
        return None
    # Offsets within cells, and logarithms of sizes: neither pixels nor shares of the image.
    if np.abs(rows[:, :2]).mean() > _SMALL or are_shares(rows[:, :2]):
        return None
    return _Fit({"outputs": (name,), "strides": strides, "centres": True}, None, rows[:, 5:])


def _objectness(probe: OutputProbe, head: Head) -> _Fit | None:
    name = next(iter(probe.shapes))
    rows = probe.matrix(name)
    if rows is None or rows.shape[1] < 6 or not are_shares(rows[:, 4:]) or _raw_grid(probe, head):
        return None
    return _Fit({"outputs": (name,)}, rows[:, :4], rows[:, 5:])


def _joined(probe: OutputProbe, head: Head) -> _Fit | None:
    name, shape = next(iter(probe.shapes.items()))
    for transposed in (True, False):
        rows = probe.matrix(name, transposed)
        if rows is None or rows.shape[1] < 5 or not are_shares(rows[:, 4:]) or (transposed and head.queries):
            continue
        # Three anchors a cell, or a raw grid, mean that the fifth column is objectness.
        if transposed or head.queries or not (probe.strides(shape[-2] / 3) or _raw_grid(probe, head)):
            return _Fit({"outputs": (name,), "transposed": transposed}, rows[:, :4], rows[:, 4:])
    return None


def _pair(probe: OutputProbe, head: Head) -> _Fit | None:
    shapes = probe.shapes
    first, second = ("logits", "pred_boxes") if {"logits", "pred_boxes"} <= shapes.keys() else [*shapes, ""][:2]
    fits = []
    for boxes, scores in ((first, second), (second, first)) if second else ():
        count = math.prod(shapes[boxes]) // 4
        transposed = shapes[scores][-2:-1] != (count,)
        matrix = probe.matrix(scores, transposed)
        if shapes[boxes][-1:] == (4,) and matrix is not None and len(matrix) == count * len(probe.answers):
            corners = probe.flat(boxes).reshape(-1, 4)
            # With four classes both have one shape. Then the names tell, or else which of the two lies in 0..1.
            evidence = "box" in boxes.lower(), are_shares(corners if head.queries else matrix), corners.mean() > 0
            fits.append((evidence, _Fit({"outputs": (boxes, scores), "transposed": transposed}, corners, matrix)))
    return max(fits, key=lambda each: each[0])[1] if fits else None


def _distributions(probe: OutputProbe, _: Head) -> _Fit | None:
    matrices = {name: rows for name in probe.shapes if (rows := probe.matrix(name)) is not None}
    finest = sorted(matrices, key=lambda name: -len(matrices[name]))
    scores = [name for name in finest if are_shares(matrices[name])]
    sides = [name for name in finest if name not in scores]
    counts = [probe.shapes[name][-2] for name in scores]
    strides = probe.strides(sum(counts))
    if not strides or counts != [probe.shapes[name][-2] for name in sides] or len(counts) != len(strides):
        return None
    widths = [{matrices[name].shape[1] for name in names} for names in (scores, sides)]
    if any(len(each) > 1 for each in widths) or min(widths[1]) % 4 or min(widths[1]) == 4:
        return None
    return _Fit({"outputs": (*scores, *sides), "strides": strides}, None, matrices[scores[0]])


def _table(probe: OutputProbe, head: Head) -> _Fit | None:
    name = next(iter(probe.shapes))
    rows = probe.matrix(name)
    if rows is None or not (probe.chooses or head.iou is None):
        return None
    for box, score, index in _COLUMNS.get(rows.shape[1], ()):
        if are_shares(rows[:, score].clip(0)) and _are_whole(rows[:, index]):
            return _Fit({"outputs": (name,), "columns": (box, score, index)}, rows[:, box : box + 4])
    return None


def _lists(probe: OutputProbe, _: Head) -> _Fit | None:
    for boxes in (name for name, shape in probe.shapes.items() if shape[-1:] == (4,)):
        corners = probe.flat(boxes).reshape(-1, 4)
        others = {
            name: values for name in probe.shapes if name != boxes and len(values := probe.flat(name)) == len(corners)
        }
        # Those that hold integers come last among the scores, and first among the classes.
        ranked = sorted(others, key=lambda name: (others[name].dtype.kind != "f", _are_whole(others[name])))
        if len(ranked) > 1 and are_shares(others[ranked[0]].clip(0)) and _are_whole(others[ranked[-1]]):
            return _Fit({"outputs": (boxes, ranked[0], ranked[-1])}, corners)
    return None


_FITS: dict[Layout, Callable[[OutputProbe, Head], _Fit | None]] = {
    "grid": _raw_grid,
    "objectness": _objectness,
    "joined": _joined,
    "pair": _pair,
    "distributions": _distributions,
    "table": _table,
    "lists": _lists,
}

"""One scene, written as each family exports it, must come back as the same boxes in the image."""

from types import SimpleNamespace

import numpy as np
import pytest

import npuport
from npuport.bundle.task import PicturePreparation, TaskSpec
from npuport.recipes.detect.settings import detector, guess_head
from npuport.recipes.images import OutputProbe
from npuport.recipes.segment.task import segmenter
from npuport.sources.models.heads import HEADS, head_named

SIZE = (96, 128)
SIDES = np.array([128, 96, 128, 96])
# Each starts from a cell of stride 8 inside it. The third repeats the first, for NMS to drop.
CORNERS = np.array([[12.0, 28, 44, 60], [60, 36, 116, 68], [12, 28, 44, 62]])
CELLS, CLASSES, SCORES = [5 * 16 + 3, 6 * 16 + 10, 5 * 16 + 4], [2, 0, 2], np.array([0.9, 0.6, 0.5])


def grid(strides=(8, 16, 32)):
    return np.array([(x, y, s) for s in strides for y in range(-(-96 // s)) for x in range(-(-128 // s))], float)


def dense(count=3, classes=3, strides=(8, 16, 32)):
    """The corners and scores of every cell, with the first `count` objects."""
    cells = grid(strides)
    corners = (np.tile(cells[:, :2], 2) + np.array([-0.5, -0.5, 1.5, 1.5])) * cells[:, 2:]
    scores = np.full((len(cells), classes), 0.001)
    corners[CELLS], scores[CELLS[:count], CLASSES[:count]] = CORNERS, SCORES[:count]
    return corners, scores


def centred(corners):
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def yolox(raw=False, repeats=1, classes=3):
    (corners, scores), cells = dense(classes=classes), grid()
    boxes = centred(corners)
    if raw:
        boxes = np.hstack([boxes[:, :2] / cells[:, 2:] - cells[:, :2], np.log(boxes[:, 2:] / cells[:, 2:])])
    return {"y": np.tile(np.hstack([boxes, np.full((len(boxes), 1), 0.95), scores / 0.95]), (repeats, 1))}


def joined(form=centred, count=3, turn=np.transpose):
    corners, scores = dense(count)
    return {"y": turn(np.hstack([form(corners), scores]))}


def picodet():
    (corners, scores), cells = dense(classes=32, strides=(8, 16, 32, 64)), grid((8, 16, 32, 64))
    reach = np.abs(corners / cells[:, 2:] - np.tile(cells[:, :2] + 0.5, 2))
    logits = np.log(np.maximum(1 - np.abs(reach[..., None] - np.arange(8)), 1e-9)).reshape(-1, 32)
    levels = {"a": logits, "b": scores}
    return {f"{key}{s}": rows[cells[:, 2] == s] for s in (64, 8, 32, 16) for key, rows in levels.items()}


def queries(softmax=False, classes=3):
    corners, scores = dense(2, classes)
    logits = np.log(np.c_[scores, 1 - scores.sum(1)]) if softmax else np.log(scores / (1 - scores))
    return {"a": logits, "b": centred(corners) / SIDES}


def table(*columns):
    parts = {"box": CORNERS[:2], "score": SCORES[:2], "class": CLASSES[:2], "batch": [0, 0]}
    return {"y": np.pad(np.column_stack([parts[name] for name in columns]), ((0, 3), (0, 0)))}


def ssd():
    corners, scores = dense()
    scores = scores[:, [2, 1, 0]]
    return {"scores": np.c_[1 - scores.sum(1), scores], "boxes": corners / SIDES}


def probe_of(outputs, chooses=False):
    typed = {name: rows[None].astype(np.float32 if rows.dtype.kind == "f" else int) for name, rows in outputs.items()}
    return OutputProbe([typed], SIZE, chooses)


def task_of(head, outputs, chooses=False, labels=()):
    picture = PicturePreparation(input="x", sizes=[SIZE], **HEADS[head].geometry)
    task = TaskSpec(kind="detect", picture=picture, labels=labels, settings={"head": head})
    task, notes = detector(task, probe_of(outputs, chooses))
    return TaskSpec.model_validate_json(task.model_dump_json()), notes


def bundle(task, outputs):
    return SimpleNamespace(manifest=SimpleNamespace(task=task), run=lambda _: probe_of(outputs).answers[0])


EXPORTS = {
    "yolox, raw": ("yolox", yolox(raw=True), False),
    "yolox, decoded": ("YOLOX", yolox(), False),
    "yolov5": ("yolov5", yolox(repeats=3), False),
    "yolov8": ("yolo11", joined(), False),
    "yolov8, in 0..1": ("yolov8", joined(lambda c: centred(c) / SIDES), False),
    "yolov8, a row a box": ("yolov8", joined(turn=np.array), False),
    "yolov9, corners": ("yolo9", joined(np.array), False),
    "yolov8 with NMS": ("yolov8", table("box", "score", "class"), True),
    "yolov7 with NMS": ("yolov7", table("batch", "box", "class", "score"), True),
    "yolov10": ("end2end", table("box", "score", "class"), True),
    "dense, with no need of NMS": ("yolo9_e2e", joined(np.array, 2), False),
    "yolo-nas": ("yolo-nas", dict(zip("ab", dense(classes=4), strict=True)), False),
    "picodet": ("picodet", picodet(), False),
    "picodet with NMS": ("picodet", table("class", "score", "box"), True),
    "picodet, decoded": ("picodet", {"a": dense()[0], "b": dense()[1].T}, False),
    "detr": ("detr", queries(softmax=True), False),
    "rt-detr": ("rt_detr", queries(classes=4), True),
    "rt-detr, named detr": ("detr", queries(), True),
    "rt-detr of Ultralytics": ("rtdetr", joined(lambda c: centred(c) / SIDES, 2, np.array), True),
    "d-fine, finished": ("d-fine", {"a": np.array(CLASSES[:2]), "b": CORNERS[:2], "c": SCORES[:2]}, True),
    "ssd": ("ssd", ssd(), False),
}


@pytest.mark.parametrize(("head", "outputs", "chooses"), EXPORTS.values(), ids=EXPORTS)
def test_every_export_gives_the_same_boxes(head, outputs, chooses):
    task, _ = task_of(head_named(head), outputs, chooses)
    found = npuport.detect(bundle(task, outputs), np.zeros((144, 256, 3), np.uint8))
    expected = {
        "corner": CORNERS * 2,
        "centre": (CORNERS - (0, 12, 0, 12)) * 2,
        None: CORNERS * (2, 1.5, 2, 1.5),
    }[task.picture.letterbox]
    np.testing.assert_allclose([each.box for each in found], expected[:2], atol=1e-3)
    assert [each.score for each in found] == pytest.approx([0.9, 0.6], abs=1e-5)
    assert [each.index for each in found] == ([1, 3] if head == "ssd" else [2, 0])


@pytest.mark.parametrize(
    ("head", "outputs", "advice"),
    [
        ("yolov5", yolox(raw=True), "fit: yolox"),
        ("yolov8", yolox(raw=True), "fit: yolox"),
        ("yolov8", yolox(repeats=3), "yolov5"),
        ("yolox", joined(), "yolov8"),
        ("yolonas", picodet(), "picodet"),
        ("yolov8", {"y": np.ones((3, 8, 8))}, "no head decodes"),
    ],
)
def test_the_wrong_head_is_refused(head, outputs, advice):
    with pytest.raises(npuport.InputError, match=advice):
        task_of(head, outputs)


def test_only_a_telling_layout_is_guessed():
    assert [guess_head(probe_of(each)) for each in (yolox(raw=True), picodet(), joined())] == [
        "yolox",
        "picodet",
        "yolov8",
    ]
    with pytest.raises(npuport.InputError, match="--head"):
        guess_head(probe_of(yolox()))


def test_labels():
    task, notes = task_of("yolox", yolox(classes=80))
    assert (task.labels[0], task.labels[11], "COCO" in notes[0]) == ("person", "stop sign", True)
    task, notes = task_of("detr", queries(softmax=True, classes=91), labels=tuple(map(str, range(80))))
    assert (task.labels[13], task.labels[90], notes) == ("11", "79", [])
    with pytest.raises(npuport.InputError, match=r"2 labels.* 3 classes"):
        task_of("yolox", yolox(), labels=("a", "b"))


def test_threshold_overlap_and_nan():
    task, _ = task_of("yolox", outputs := yolox(raw=True))
    model, frame = bundle(task, outputs), np.zeros((*SIZE, 3), np.uint8)
    assert [len(npuport.detect(model, frame, *options)) for options in ([0.7], [0.3, 0.99], [1])] == [1, 3, 0]
    with pytest.raises(npuport.InputError, match="from 0 to 1"):
        npuport.detect(model, frame, 30)
    outputs["y"][0, 7] = np.nan
    with pytest.raises(npuport.PortError, match="NaN"):
        npuport.detect(model, frame)


MASK = np.pad(np.ones((12, 8), int), ((6, 6), (16, 8)))
PLANES = np.eye(3)[MASK]


@pytest.mark.parametrize("mask", [MASK, MASK[None] * 0.8 + 0.1, MASK - 0.5, PLANES, PLANES.transpose(2, 0, 1)])
def test_every_form_of_mask(mask):
    task = TaskSpec(kind="segment", picture=PicturePreparation(input="x", sizes=[SIZE]))
    found = npuport.segment(
        bundle(segmenter(task, probe_of({"y": mask})), {"y": mask}), np.zeros((48, 64, 3), np.uint8)
    )
    np.testing.assert_array_equal(found.mask, np.kron(MASK, np.ones((2, 2))))
    assert [(each.index, each.pixels, each.box) for each in found.segments][1:] == [(1, 384, (32, 12, 48, 36))]


def test_a_detector_is_no_segmenter():
    with pytest.raises(npuport.InputError, match="for each pixel"):
        segmenter(TaskSpec(), probe_of(joined()))

"""Detection: its set-up, and the gate on the boxes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from npuport.arrays import Array, Shape, Tensors
from npuport.bundle.task import PicturePreparation
from npuport.errors import InputError, MissingError, require
from npuport.graph.decoding_tail import find_decoding_tail
from npuport.graph.simplify.prepare import prepare
from npuport.options import Request
from npuport.parity.metrics import detections
from npuport.parity.metrics.instances import compare_extras, measure_object_errors
from npuport.parity.record import Example, Metric, TaskParity
from npuport.recipes.annotations import TrueBoxes, read_boxes, read_yolo_boxes
from npuport.recipes.detect.settings import detector, guess_head
from npuport.recipes.detect.split_heads import find_raw_decoding
from npuport.recipes.images import TaskSamples, find_worst, probe_outputs, size_in, size_of
from npuport.recipes.protocol import Judge, Task, TaskSetup
from npuport.reference.activations import observe
from npuport.runtime.model import Model
from npuport.sources.dataset import is_dataset, read_dataset
from npuport.sources.samples import find
from npuport.tasks import drawing
from npuport.tasks.boxes import Boxes
from npuport.tasks.decoding import Decoding
from npuport.tasks.detect import decode, describe, in_picture
from npuport.tasks.pictures import Placement, place, upright_size
from npuport.tasks.vision import split_batch

log = logging.getLogger(__name__)


MAP_THRESHOLD = 0.001
_NOTHING_DETECTED = (
    "The original detects nothing in the samples, so no detection was compared. Give images of its objects, and check "
    "--head, --mean, --std and --bgr."
)


def judge_detector(
    given: TaskSamples, port: Model, truth: TrueBoxes | None = None, places: Mapping[str, Placement] = {}
) -> TaskParity:
    decoding = Decoding.model_validate(given.task.settings)
    sightings = []
    in_pictures: tuple[dict[str, Boxes], ...] = ({}, {})
    for name, size, answers in given.answers(port, decoding.raw.outputs if decoding.raw else ()):
        sides = [(decoding.choose_for(outputs), outputs) for outputs in answers]
        sightings.append([detections.Detections.of(own, outputs, size) for own, outputs in sides])
        for kept, (own, outputs) in zip(in_pictures, sides, strict=True) if name in places else ():
            kept[name] = in_picture(decode(own, outputs, size, MAP_THRESHOLD), places[name])
    threshold = detections.confident_from([original for original, _ in sightings])
    pairs = [(detections.matches(a, b, threshold), detections.matches(b, a, threshold)) for a, b in sightings]
    found, invented = (np.concatenate(side) for side in zip(*pairs, strict=True))
    metrics = detections.detection_metrics(found, invented, threshold, given.are_floats(port))
    if decoding.extras:
        metrics += compare_extras(decoding.extras, sightings, threshold, given.are_floats(port))
    if truth:
        boxes_by_sample = {name: [each.model_dump() for each in own] for name, own in truth.by_sample.items()}
        before, after = (detections.mean_average_precision(boxes_by_sample, s, truth.categories) for s in in_pictures)
        metrics.append(Metric(name=f"mAP on {len(places)} pictures", value=after, original=before))

    def make_example(index: int) -> Example:
        shown = [
            describe(
                decoding,
                each.final[each.final.scores >= threshold],
                each.prototypes,
                Placement(each.size, each.size, each.size, 0, 0),
                given.task,
            )
            for each in sightings[index]
        ]
        missed, extra = (int(np.isnan(side[:, 0]).sum()) for side in pairs[index])
        caption = f"{missed} of {len(shown[0])} detections missed, {extra} added"
        return given.make_example(index, caption, lambda image, side: drawing.with_boxes(image, shown[side]))

    worst = [make_example(index) for index in find_worst([detections.harm(*pair) for pair in pairs])]
    return given.verdict(metrics, worst, None if len(found) else _NOTHING_DETECTED)


def _guess_head(request: Request, given: TaskSamples, scratch: Path) -> Request | None:
    if "head" in given.task.settings:
        return None
    head = guess_head(probe_outputs(given, scratch), given.task.settings)
    log.warning("The outputs are those of a %s head, so images are prepared as for that.", head)
    return replace(request, head=head)


def _set_up(request: Request, given: TaskSamples, scratch: Path) -> TaskSetup:
    for module in ("cv2", "scipy"):  # now, not after the build
        require(module, "vision")
    task, notes = detector(given.task, probe_outputs(given, scratch))
    decoding = Decoding.model_validate(task.settings)
    if decoding.chooses:
        against = "its ONNX export" if given.source.eager else "the original"
        notes.append(
            f"The model picks its boxes with TopK or NMS, so its tensors are compared with {against} picking from the "
            "port's scores, which are compared too. Rows may come in another order, and marginal ones may differ."
        )
    raw = _find_raw_decoding(given, decoding, len(task.labels), scratch) if given.ends_before_decoding else None
    task = task.model_copy(update={"settings": decoding.model_copy(update={"raw": raw}).to_settings()})
    decodes_on_cpu = given.ends_before_decoding and bool(raw or request.input)
    has_keypoints = decoding.extras and decoding.extras.kind == "keypoints"
    errors = partial(_measure_keypoint_errors, decoding, given.picture) if has_keypoints else None
    judge = _judge_with_truth(request, given, task.labels)
    return TaskSetup(task, decoding.outputs, notes, judge, decodes_on_cpu, errors)


def _measure_keypoint_errors(
    decoding: Decoding, picture: PicturePreparation, shapes: Mapping[str, Shape], expected: Tensors, actual: Tensors
) -> Array:
    """A keypoint that is several pixels off hardly shows in the tensor, so the INT8 search is steered by OKS too."""
    shape = shapes[picture.input]
    sides = (split_batch(outputs, shape[0]) for outputs in (expected, actual))
    size = size_in(shape, picture)
    pairs = [[detections.Detections.of(decoding, side, size) for side in image] for image in zip(*sides, strict=True)]
    assert decoding.extras
    return measure_object_errors(decoding.extras, pairs)


def _find_raw_decoding(given: TaskSamples, decoding: Decoding, classes: int, scratch: Path) -> Decoding | None:
    """The decoding that can take the place of the graph's own decoding tail."""
    if decoding.layout not in ("joined", "table", "heads"):
        return None
    source, feed = given.source, given.source.samples[0]
    shapes = {name: array.shape for name, array in feed.items() if name not in source.constants}
    model = prepare(source.path, shapes, source.constants, standard=True).model
    if source.operators or not (tail := find_decoding_tail(model.graph)):
        return None
    wanted = dict.fromkeys([*tail.heads, *model.graph.outputs])
    (tensors,) = observe(model, wanted, [SimpleNamespace(inputs=feed.copy)], scratch)
    answers, size = split_batch(tensors, len(feed[given.picture.input])), size_of(feed, given.picture)
    return find_raw_decoding(decoding, classes, [str(value.name) for value in tail.heads], answers, size)


def _judge_with_truth(request: Request, given: TaskSamples, labels: Sequence[str]) -> Judge | None:
    """A data set brings its own annotations, if it has any."""
    found = find(request.samples) if request.samples is not None else None
    if not (path := request.annotations or (found and found.dataset and found.dataset.file)):
        return None
    if found is None or found.kind != "images":
        raise InputError("--annotations needs the images that it describes as --samples.")
    files = {name: file for name, file in found.items.items() if isinstance(file, Path)}
    try:
        require("faster_coco_eval", "vision")
        if is_dataset(Path(path)):
            truth = read_yolo_boxes(read_dataset(Path(path)), files, labels)
        else:
            truth = read_boxes(Path(path), given.names, labels)
    except (InputError, MissingError) as error:
        if request.annotations:
            raise
        log.warning("No mAP is measured. %s", error)
        return None
    places = {name: place(upright_size(file), given.picture) for name, file in files.items() if name in truth.by_sample}
    return partial(judge_detector, truth=truth, places=places)


TASK = Task("detect", _set_up, judge_detector, _guess_head)

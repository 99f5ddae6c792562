"""Compares the keypoints, masks or rotated boxes of the detections that have been matched."""

from collections.abc import Iterator, Sequence

import numpy as np

from npuport.arrays import Array
from npuport.parity.metrics.detections import Detections, find_partners
from npuport.parity.record import Metric
from npuport.tasks import rotated
from npuport.tasks.boxes import Boxes
from npuport.tasks.decoding import Extras
from npuport.tasks.detect import THRESHOLD, VISIBLE
from npuport.tasks.instance_masks import make_mask

# The name of each figure, and its least mean in fp16 and with INT8.
_FIGURES = {
    "keypoints": ("mean OKS of the keypoints", 0.99, 0.95),
    "mask": ("mean IoU of the masks", 0.97, 0.85),
    "angle": ("mean IoU of the rotated boxes", 0.97, 0.85),
}
# The INT8 search uses this part of what those limits allow. The rest is the margin for other images.
_SEARCH_SHARE = 0.55
# How far COCO's annotators disagree on each keypoint of a person, in shares of the person's size.
_COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
_OTHER_SIGMA = 0.05
# COCO's measure takes the area of the mask. A person fills about this much of their box.
_FILLED = 0.53


def measure_oks(extras: Extras, expected: Boxes, actual: Array) -> tuple[Array, Array]:
    """The object keypoint similarity of each pair, and its largest distance, over the keypoints that are seen."""
    assert expected.extras is not None
    wanted, given = (rows.reshape(-1, extras.count // extras.depth, extras.depth) for rows in (expected.extras, actual))
    seen = wanted[..., 2] >= VISIBLE if extras.depth == 3 else np.ones(wanted.shape[:2], bool)
    seen |= ~seen.any(1, keepdims=True)
    distances = np.linalg.norm(wanted[..., :2] - given[..., :2], axis=2)
    areas = _FILLED * (expected.corners[:, 2:] - expected.corners[:, :2]).prod(1, keepdims=True)
    sigmas = _COCO_SIGMAS if wanted.shape[1] == len(_COCO_SIGMAS) else _OTHER_SIGMA
    similar = np.exp(-(distances**2) / (2 * areas * (2 * sigmas) ** 2 + 1e-12))
    return (similar * seen).sum(1) / seen.sum(1), (distances * seen).max(1, initial=0)


def compare_extras(extras: Extras, pairs: Sequence[Sequence[Detections]], threshold: float, fp16: bool) -> list[Metric]:
    """`pairs` has the original's and the converted model's detections in each image."""
    values, distances = _measure_similarities(extras, pairs, threshold)
    if not values:
        return []
    name, in_fp16, in_int8 = _FIGURES[extras.kind]
    mean, limit = float(np.mean(values)), in_fp16 if fp16 else in_int8
    largest = [Metric(name="largest error of a keypoint, in input pixels", value=max(distances))] if distances else []
    return [Metric(name=name, value=mean, limit=limit, passed=mean >= limit), *largest]


def measure_object_errors(extras: Extras, pairs: Sequence[Sequence[Detections]]) -> Array:
    """What each confident detection lacks of a perfect match, over what a search may lose on average."""
    return (1 - np.array(_measure_similarities(extras, pairs, THRESHOLD)[0])) / (
        _SEARCH_SHARE * (1 - _FIGURES[extras.kind][2])
    )


def _measure_similarities(
    extras: Extras, pairs: Sequence[Sequence[Detections]], threshold: float
) -> tuple[list[float], list[float]]:
    """The similarity of each matched pair and, for keypoints, its largest distance."""
    values: list[float] = []
    distances: list[float] = []
    for original, port in pairs:
        rows, partners = find_partners(original, port, threshold)
        own = original.final[rows]
        assert own.extras is not None and partners.extras is not None
        if extras.kind == "keypoints":
            similar, farthest = measure_oks(extras, own, partners.extras)
            values, distances = values + similar.tolist(), distances + farthest.tolist()
        elif extras.kind == "angle":
            values += map(rotated.measure_iou, own.extras, partners.extras)
        else:
            values += map(_measure_mask_iou, _make_masks(original, own), _make_masks(port, partners))
    return values, distances


def _make_masks(found: Detections, boxes: Boxes) -> Iterator[Array]:
    assert boxes.extras is not None
    (prototypes,) = (each.astype(np.float32) for each in found.prototypes.values())
    return (make_mask(prototypes, *each, found.size) for each in zip(boxes.extras, boxes.corners, strict=True))


def _measure_mask_iou(first: Array, second: Array) -> float:
    union = np.count_nonzero(first | second)
    return np.count_nonzero(first & second) / union if union else 1.0

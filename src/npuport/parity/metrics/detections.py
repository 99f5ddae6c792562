"""Matches a converted model's detections with the original's, one to one, and scores both against true boxes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.errors import require
from npuport.parity.record import Metric
from npuport.tasks.boxes import Boxes, overlaps
from npuport.tasks.decoding import Decoding, Size, candidates
from npuport.tasks.detect import THRESHOLD, decode

FAINT = 0.05
"""No detection below this score counts as confident, however few others there are."""
_ENOUGH = 20
_SAME_OBJECT, _SAME_BOX, _TIE = 0.5, 0.9, 0.005


@dataclass(frozen=True)
class _Limits:
    matched: float
    iou: float
    score_error: float


_FP16, _INT8 = _Limits(0.97, 0.97, 0.01), _Limits(0.9, 0.88, 0.05)


@dataclass(frozen=True)
class Detections:
    """What one model finds in one image."""

    final: Boxes
    considered: Boxes
    """With those that NMS drops, and a box's second classes."""
    size: Size = (0, 0)
    prototypes: Tensors = field(default_factory=dict)
    """In fp16, since those of all samples are kept."""

    @classmethod
    def of(cls, decoding: Decoding, outputs: Tensors, size: Size) -> "Detections":
        every = decoding.model_copy(update={"every_class": True})
        name = decoding.extras and decoding.extras.prototypes
        found = decode(decoding, outputs, size, FAINT / 2), candidates(every, outputs, size, FAINT / 2)
        return cls(*found, size, {name: outputs[name].astype(np.float16)} if name else {})


def confident_from(originals: Sequence[Detections]) -> float:
    """The usual threshold, or a lower one where that would leave too little to compare."""
    scores = np.sort(np.concatenate([each.final.scores for each in originals]))[::-1]
    return min(max(float(scores[_ENOUGH - 1]), FAINT), THRESHOLD) if len(scores) >= _ENOUGH else FAINT


def matches(one: Detections, other: Detections, threshold: float) -> Array:
    """The IoU and the score error of each confident detection of `one` with its partner; NaN where it has none."""
    result = np.full((int((one.final.scores >= threshold).sum()), 2), np.nan)
    rows, partners = find_partners(one, other, threshold)
    own = one.final[rows]
    result[rows] = np.stack(
        [overlaps(own.corners, partners.corners).diagonal(), np.abs(own.scores - partners.scores)], 1
    )
    return result


def find_partners(one: Detections, other: Detections, threshold: float) -> tuple[Array, Boxes]:
    """The rows of the confident detections of `one` that have a partner, and those partners.

    A partner has the same class, and at least half the score. Where scores tie, either of two boxes may win NMS, so one
    that has lost is a partner too if it is all but the same.
    """
    wanted = one.final[one.final.scores >= threshold]
    kept, every = _affinity(wanted, other.final), _affinity(wanted, other.considered)
    # What was kept is among those considered, and must be offered only once.
    lost = ~(
        (overlaps(other.considered.corners, other.final.corners) > 1 - 1e-6) & _alike(other.considered, other.final)
    ).any(1)
    eligible = np.hstack([kept[0] >= _SAME_OBJECT, (every[0] >= _SAME_BOX) & (every[1] <= _TIE) & lost])
    iou, error = (np.hstack(pair) for pair in zip(kept, every, strict=True))
    rows, columns = require("scipy.optimize", "vision").linear_sum_assignment(np.where(eligible, error - iou - 1, 0))
    found = eligible[rows, columns]
    return rows[found], Boxes.join([other.final, other.considered])[columns[found]]


def _alike(first: Boxes, second: Boxes) -> Array:
    return first.classes[:, None] == second.classes


def _affinity(wanted: Boxes, offered: Boxes) -> tuple[Array, Array]:
    possible = _alike(wanted, offered) & (offered.scores >= wanted.scores[:, None] / 2)
    return overlaps(wanted.corners, offered.corners) * possible, np.abs(wanted.scores[:, None] - offered.scores)


def harm(found: Array, invented: Array) -> float:
    """How badly one image came out, from its matches in both directions."""
    both = np.concatenate([found, invented])
    return float(np.nan_to_num(1 - both[:, 0] + both[:, 1], nan=1).sum())


def detection_metrics(found: Array, invented: Array, threshold: float, fp16: bool) -> list[Metric]:
    """From the matches of the original's detections, and those of the converted model's."""
    limits = _FP16 if fp16 else _INT8
    metrics = [Metric(name=f"detections that score {threshold:.2g} or more", value=len(invented), original=len(found))]
    for name, pairs in (("recall", found), ("precision", invented)):
        if len(pairs):
            metrics.append(share_metric(name, int(np.isfinite(pairs[:, 0]).sum()), len(pairs), limits.matched))
    both = np.concatenate([found, invented])
    if len(both := both[np.isfinite(both[:, 0])]):
        iou, error = both.mean(0).tolist()
        metrics += [
            Metric(name="mean IoU", value=iou, limit=limits.iou, passed=iou >= limits.iou),
            Metric(name="mean score error", value=error, limit=limits.score_error, passed=error <= limits.score_error),
        ]
    return metrics


def share_metric(name: str, hits: int, count: int, least: float) -> Metric:
    """From ten cases up, the limit is rounded down to a whole number of them: one miss in 20 shows no fault."""
    limit = math.floor(least * count + 1e-9) / count if count >= 10 else least
    return Metric(name=name, value=hits / count, limit=limit, passed=hits / count >= limit)


def mean_average_precision(
    truth: Mapping[str, Sequence[Mapping[str, Any]]], found: Mapping[str, Boxes], categories: Mapping[int, int]
) -> float:
    """COCO's mAP in points. By image: annotations in COCO's form, and detections in that image's pixels."""
    library = require("faster_coco_eval", "vision")
    true, detected = [], []
    for number, (name, annotations) in enumerate(truth.items(), 1):
        true += [{**each, "image_id": number, "area": each["bbox"][2] * each["bbox"][3]} for each in annotations]
        boxes = found[name]
        detected += [
            {"image_id": number, "category_id": categories[index], "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            for (x1, y1, x2, y2), score, index in zip(
                boxes.corners.tolist(), boxes.scores.tolist(), boxes.classes.tolist(), strict=True
            )
            if index in categories
        ]
    if not detected:
        return 0.0
    coco = library.COCO(
        {
            "images": [{"id": number} for number in range(1, len(truth) + 1)],
            "categories": [{"id": each} for each in sorted(set(categories.values()))],
            "annotations": [{**each, "id": number, "bbox": list(each["bbox"])} for number, each in enumerate(true, 1)],
        }
    )
    evaluation = library.COCOeval_faster(coco, coco.loadRes(detected), "bbox", print_function=lambda *_: None)
    evaluation.run()
    return 100 * max(float(evaluation.stats[0]), 0)

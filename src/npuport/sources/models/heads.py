"""What each family of detectors expects of an image, and how its outputs may be laid out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from npuport.errors import InputError
from npuport.tasks.decoding import Layout

UNIT = {"mean": (0.0,), "std": (255.0,)}
IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
_CENTRED = {"letterbox": "centre", "resample": "linear"}


@dataclass(frozen=True)
class Head:
    layouts: tuple[Layout, ...]  # besides the finished boxes that any model may end in
    geometry: Mapping[str, Any]  # these two are fields of PicturePreparation
    colours: Mapping[str, Any]
    iou: float | None = None
    every_class: bool = False
    queries: bool = False  # its boxes are centres and sizes, in 0..1
    background: int | None = None  # the column that may stand for no object: the first, or -1 for the last
    has_extras: bool = False  # its boxes may come with keypoints, masks or angles


_RTDETR = Head(("pair", "joined"), {}, UNIT, every_class=True, queries=True)
HEADS = {
    "yolox": Head(
        ("grid", "objectness"),
        {"letterbox": "corner", "resample": "linear"},
        {"mean": (0.0,), "std": (1.0,), "bgr": True},
        iou=0.45,
        every_class=True,
    ),
    "yolov5": Head(("objectness",), _CENTRED, UNIT, iou=0.45, has_extras=True),
    "yolov8": Head(("joined", "heads"), _CENTRED, UNIT, iou=0.7, has_extras=True),
    "end2end": Head(("joined", "heads"), _CENTRED, UNIT, has_extras=True),
    "yolonas": Head(("pair",), _CENTRED, UNIT, iou=0.7, every_class=True),
    "picodet": Head(("distributions", "pair", "joined"), {"resample": "linear"}, IMAGENET, iou=0.6, every_class=True),
    "ssd": Head(("pair",), {"resample": "linear"}, {}, iou=0.45, every_class=True, background=0),
    "scrfd": Head(
        ("heads",),
        {"letterbox": "corner", "resample": "linear"},
        {"mean": (127.5,), "std": (128.0,)},
        iou=0.4,
        has_extras=True,
    ),
    "detr": replace(_RTDETR, colours=IMAGENET, background=-1),
    "rtdetr": _RTDETR,
    "rfdetr": replace(_RTDETR, colours=IMAGENET),
}
_ALIASES = {
    **dict.fromkeys(("yolov6", "yolov7"), "yolov5"),
    **dict.fromkeys(("yolo", "yolov9", "yolo9", "yolo11", "yolov11", "yolo12"), "yolov8"),
    **dict.fromkeys(("e2e", "nms", "yolov10", "yolo26", "yolo9e2e"), "end2end"),
    **dict.fromkeys(("rtdetrv2", "rtdetrv4", "dfine", "deim", "deimv2"), "rtdetr"),
    **dict.fromkeys(("lwdetr", "ec", "deformabledetr", "conditionaldetr", "dabdetr", "dinodetr"), "rfdetr"),
}


def known_head(name: str) -> str | None:
    """The head of a family, however its name is spelt."""
    key = re.sub("[-_ ]", "", name.lower())
    return key if key in HEADS else _ALIASES.get(key)


def head_named(name: str) -> str:
    if head := known_head(name):
        return head
    raise InputError(f'There is no head "{name}". The heads are: {", ".join(HEADS)}.')

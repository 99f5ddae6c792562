"""Reads an image model's task, preparation and labels from the metadata in Ultralytics' and LibreYOLO's exports."""

import ast
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import onnx

from npuport.sources.models.heads import HEADS, IMAGENET, UNIT, known_head
from npuport.sources.models.hub_config import Defaults

log = logging.getLogger(__name__)


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def defaults_in(model: onnx.ModelProto) -> Defaults | None:
    metadata = metadata_of(model)
    try:
        if "libreyolo_version" in metadata:
            return _libreyolo(metadata)
        if "names" in metadata and "stride" in metadata:
            return _ultralytics(metadata)
    except (ValueError, SyntaxError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        log.warning("The model's metadata cannot be read, and is not used (%s).", type(error).__name__)
    return None


def _ultralytics(metadata: Mapping[str, str]) -> Defaults:
    labels, task = _labels(ast.literal_eval(metadata["names"])), metadata.get("task", "detect")
    size = tuple(map(int, json.loads(metadata["imgsz"]))) if "imgsz" in metadata else None
    if task == "classify" and size:
        return Defaults(
            "classify", {**UNIT, "sizes": (size,), "crop_from": min(size), "crop_rounds": True}, labels=labels
        )
    if "RTDETR" in (metadata.get("head", "") + metadata.get("description", "")).replace("-", "").upper():
        return _detector("rtdetr", size, labels, resample="linear")
    # YOLOv5's own repository records no task.
    head = "yolov5" if "task" not in metadata else "end2end" if metadata.get("end2end") == "True" else "yolov8"
    detector = _detector(head, size, labels)
    if task not in ("detect", "pose", "obb", "segment"):
        return Defaults(picture=detector.picture, unsupported=task)
    points = {"kpt_shape": tuple(map(int, ast.literal_eval(metadata["kpt_shape"])))} if "kpt_shape" in metadata else {}
    return replace(detector, per_object={"task": task, **points} if "task" in metadata else {})


def _libreyolo(metadata: Mapping[str, str]) -> Defaults:
    labels, task = _labels(json.loads(metadata["names"])), metadata.get("task", "detect")
    size = tuple(int(metadata.get(key) or metadata["imgsz"]) for key in ("imgsz_h", "imgsz_w"))
    family = metadata["model_family"]
    if task == "classify":
        return Defaults("classify", _libreyolo_classifier(metadata, size), labels=labels)
    if task != "detect" or metadata.get("segmentation") == "true":
        return Defaults(labels=labels) if task == "semantic" else Defaults(unsupported=task)
    if not (head := known_head(family)):
        return Defaults(labels=labels)
    changes: dict[str, Any] = {}
    if family.startswith("yolo9"):
        changes = {"letterbox": "centre" if metadata.get("letterbox_pad") == "center" else "corner"}
    elif family == "deimv2" and metadata.get("model_size") in ("s", "m", "l", "x"):
        changes = dict(IMAGENET)
    elif family in ("yolox", "yolonas"):
        changes = {"resample": "bilinear"}
    elif family in ("rtdetr", "rtdetrv2", "rfdetr"):
        changes = {"resample": "linear"}
    return _detector(head, size, labels, **changes)


def _libreyolo_classifier(metadata: Mapping[str, str], size: tuple[int, ...]) -> dict[str, Any]:
    picture: dict[str, Any] = {**IMAGENET, "sizes": (size,), "resample": metadata.get("interpolation", "bilinear")}
    for key in ("mean", "std"):
        if f"norm_{key}" in metadata:
            picture[key] = tuple(255 * float(value) for value in json.loads(metadata[f"norm_{key}"]))
    if metadata.get("resize_mode") != "stretch":
        picture["crop_from"] = int(min(size) / float(metadata.get("crop_pct", 0.875)))
    return picture


def _detector(head: str, size: tuple[int, ...] | None, labels: tuple[str, ...], **changes: Any) -> Defaults:
    picture = {**HEADS[head].geometry, **HEADS[head].colours, "sizes": (size,) if size else (), **changes}
    return Defaults("detect", picture, labels=labels, head=head)


def _labels(names: Any) -> tuple[str, ...]:
    by_index = {int(index): name for index, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    return tuple(str(by_index.get(index, index)) for index in range(len(by_index)))

"""Reads how to prepare a model's inputs, and its labels, from the configs of its hub repository."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import numpy as np

from npuport.bundle.task import Resample
from npuport.sources.models.heads import known_head

_KINDS = {"ForImageClassification": "classify", "ForObjectDetection": "detect", "ForSemanticSegmentation": "segment"}


@dataclass(frozen=True)
class Defaults:
    """What a publisher says about a model. The user's options override it."""

    kind: str | None = None
    picture: Mapping[str, Any] = field(default_factory=dict)  # fields of PicturePreparation
    sound: Mapping[str, Any] = field(default_factory=dict)  # fields of SoundPreparation
    labels: tuple[str, ...] = ()
    multi_label: bool = False
    head: str | None = None
    per_object: Mapping[str, Any] = field(default_factory=dict)  # a detector's "task", and for pose its "kpt_shape"
    unsupported: str | None = None  # the publisher's word for a task that npuport lacks


def split_revision(location: str) -> tuple[str, dict[str, str]]:
    """owner/name[@revision] as the hub's clients take it: the name, and their other arguments. A folder has none."""
    name, _, revision = location.partition("@")
    return (name, {"revision": revision}) if revision and not os.path.isabs(location) else (location, {})  # noqa: PTH117


def defaults_from(config: Mapping[str, Any], processor: Mapping[str, Any]) -> Defaults:
    """From the contents of config.json and preprocessor_config.json."""
    if "sampling_rate" in processor:
        return Defaults(sound={"rate": processor["sampling_rate"], "normalize": bool(processor.get("do_normalize"))})
    if "size" not in processor:
        return Defaults()
    picture = {**_geometry(processor), **_scaling(processor), "channels": config.get("num_channels", 3)}
    told = task_in(config)
    if told.kind == "detect" and not picture["sizes"]:
        # Its processor keeps each image's proportions, and a converted model needs one size.
        size = processor["size"]
        picture["sizes"] = (tuple(size.get(key) or size["shortest_edge"] for key in ("max_height", "max_width")),)
    return replace(told, picture=picture)


def task_in(config: Mapping[str, Any]) -> Defaults:
    """What config.json alone says."""
    architectures = " ".join(config.get("architectures") or ())
    if not (kind := next((kind for part, kind in _KINDS.items() if part in architectures), None)):
        return Defaults()
    names = {int(index): str(label) for index, label in (config.get("id2label") or {}).items()}
    labels = tuple(names.get(index, str(index)) for index in range(len(names)))
    head = known_head(config.get("model_type", "")) or "detr" if kind == "detect" else None
    multi_label = config.get("problem_type") == "multi_label_classification"
    return Defaults(kind, labels=labels, multi_label=multi_label, head=head)


def _geometry(processor: Mapping[str, Any]) -> dict[str, Any]:
    size = processor["size"]
    crop = _pair(processor.get("crop_size")) if processor.get("do_center_crop") else None
    shorter = size.get("shortest_edge") if isinstance(size, Mapping) else size if isinstance(size, int) else None
    whole: int | tuple[int, int] | None = None
    if shorter and processor.get("crop_pct") and not crop:
        # The ConvNeXt processor, which ResNet shares, stretches from 384 pixels up and crops below that.
        crop, whole = (shorter, shorter), int(shorter / processor["crop_pct"]) if shorter < 384 else None
    elif crop:
        whole = shorter or _pair(size)
    final = crop or _pair(size)
    # Pillow numbers its filters in the order in which Resample lists them.
    resample = get_args(Resample)[int(processor.get("resample", 2))]
    return {"sizes": (final,) if final else (), "crop_from": whole, "resample": resample}


def _scaling(processor: Mapping[str, Any]) -> dict[str, Any]:
    scale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1.0
    normalized = processor.get("do_normalize") and processor.get("image_mean") is not None
    mean, std = (processor["image_mean"], processor["image_std"]) if normalized else (0.0, 1.0)
    return {
        "mean": tuple((np.ravel(mean) / scale).round(6).tolist()),
        "std": tuple((np.ravel(std) / scale).round(6).tolist()),
        "bgr": bool(processor.get("do_flip_channel_order")),
    }


def _pair(size: Any) -> tuple[int, int] | None:
    if isinstance(size, Mapping):
        return (size["height"], size["width"]) if size.get("height") else None
    if isinstance(size, int):
        return size, size
    return (size[0], size[1]) if size else None

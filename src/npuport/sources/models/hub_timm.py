"""Builds a hub model with the user's timm, and reads its preprocessing and labels."""

import importlib
from collections.abc import Mapping
from typing import Any, get_args

from npuport.bundle.task import Resample
from npuport.errors import InputError, MissingError
from npuport.sources.models.hub_config import Defaults
from npuport.sources.models.torch_module import TorchModel, from_object


def is_timm(config: Mapping[str, Any]) -> bool:
    """transformers' configs have a `model_type`. Those of older timm releases lack `pretrained_cfg`."""
    return (
        "architecture" in config
        and "model_type" not in config
        and not {"pretrained_cfg", "input_size"}.isdisjoint(config)
    )


def load(name: str, location: str) -> tuple[TorchModel, Defaults]:
    """`location` is timm's name for the model: hf-hub:owner/name[@revision], or local-dir:folder."""
    try:
        timm, data = importlib.import_module("timm"), importlib.import_module("timm.data")
    except Exception as error:  # A torchvision that was built for another PyTorch raises RuntimeError.
        raise MissingError(
            f"{name} needs timm, which does not import ({error}).\n  Install it with: pip install timm"
        ) from error
    try:
        module = timm.create_model(location, pretrained=True, exportable=True).eval()
        picture, labels = _read_preprocessing(module.pretrained_cfg), _read_labels(module, data)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"timm cannot use {name}: {type(error).__name__}: {cause}") from error
    model = from_object(module)
    assert model is not None
    return model, Defaults("classify" if module.num_classes else None, picture, labels=labels)


def _read_preprocessing(config: Mapping[str, Any]) -> dict[str, Any]:
    """timm resizes to the input size over `crop_pct`, and cuts out the centre."""
    (channels, *size), share = config["input_size"], config.get("crop_pct") or 0.875
    whole, resample = tuple(int(side / share) for side in size), config.get("interpolation")
    by_shorter_side = config.get("crop_mode", "center") == "center" and size[0] == size[1]
    return {
        "sizes": (tuple(size),),
        "crop_from": whole[0] if by_shorter_side else whole,
        "crop_rounds": True,
        "resample": resample if resample in get_args(Resample) else "bicubic",
        "channels": channels,
        **{key: tuple(round(255 * value, 6) for value in config[key]) for key in ("mean", "std")},
    }


def _read_labels(module: Any, data: Any) -> tuple[str, ...]:
    """Its own, or else those of the ImageNet subset that has so many classes."""
    config = module.pretrained_cfg
    if names := config.get("label_names"):
        names = [names[key] for key in sorted(names, key=int)] if isinstance(names, Mapping) else names
        return tuple(str((config.get("label_descriptions") or {}).get(name, name)) for name in names)
    subset = data.infer_imagenet_subset(module)
    return tuple(data.ImageNetInfo(subset).label_descriptions()) if subset else ()

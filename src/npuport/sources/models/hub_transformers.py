"""Builds a hub model with transformers."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from npuport.bundle.task import PicturePreparation
from npuport.errors import InputError, NpuportError, require
from npuport.sources.models import timm_resnet
from npuport.sources.models.hub_config import Defaults, defaults_from, split_revision, task_in
from npuport.sources.models.torch_module import TorchModel, from_object
from npuport.sources.ports import quoted
from npuport.tasks import pictures

log = logging.getLogger(__name__)

_DETECTIONS = ("logits", "pred_boxes")
GRAY_LEVELS = 2


def require_libraries() -> tuple[Any, Any]:
    return require("torch", "torch"), require("transformers", "torch")


def load(
    name: str, config: Mapping[str, Any], weights: Sequence[Path], defaults: Defaults, trust_code: bool
) -> tuple[TorchModel, Defaults]:
    """`name` is hf:owner/name, or a folder's absolute path."""
    transformers = require_libraries()[1]
    architecture = (config.get("architectures") or ["AutoModel"])[0]
    remote = config.get("auto_map") or {}
    if remote and not trust_code and not hasattr(transformers, architecture):
        raise InputError(f"{name} needs its own Python code to run.\n  If you trust its publisher, add --trust-code.")
    if trust_code:
        architecture = next(
            (auto for auto, code in remote.items() if str(code).endswith(f".{architecture}")), architecture
        )
    if timm_resnet.applies(config):
        with explained(name):
            arguments = timm_resnet.arguments(getattr(transformers, architecture), config, weights)
        module, missing = build_module(name, architecture, None, **arguments)
    else:
        location = name.removeprefix("hf:")
        module, missing = build_module(name, architecture, location, trust_remote_code=trust_code, weights_only=True)
    if missing:
        log.warning("%s lacks %d weights, such as %s; they are random.", name, len(missing), quoted(missing[:3]))
    module.config.use_cache = False  # a cache is an object, which no graph can return
    model = from_object(module)
    assert model is not None
    model = dataclasses.replace(model, required=model.required or (module.main_input_name,))
    return model, _as_its_processor(name, config, defaults, trust_code) if defaults.picture else defaults


def build_module(name: str, class_name: str, location: str | None, **arguments: Any) -> tuple[Any, list[str]]:
    """The model in float32, and the weights that its files lack."""
    torch, transformers = require_libraries()
    # Plain attention exports as MatMul and Softmax, without the guards against NaN that the fused kind adds.
    options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
    location, revision = split_revision(location) if location else (None, {})
    with explained(name):
        module, report = getattr(transformers, class_name).from_pretrained(location, **revision, **arguments, **options)
    return module, sorted(report["missing_keys"])


def told_by(model: TorchModel) -> Defaults:
    """The labels and head of a transformers model that the user built. It gets a task only when asked."""
    if not type(model.module).__module__.startswith("transformers.models."):
        return Defaults()
    config = {**model.module.config.to_dict(), "architectures": [type(model.module).__name__]}
    return dataclasses.replace(task_in(config), kind=None)


def detections_only(model: TorchModel) -> TorchModel:
    """transformers' detectors also return what only training reads, some of it beyond the range of fp16."""

    def call(module: Any, inputs: Mapping[str, Any]) -> Any:
        result = model.call(module, inputs)
        if isinstance(result, Mapping) and all(name in result for name in _DETECTIONS):
            return {name: result[name] for name in _DETECTIONS}
        return result

    return dataclasses.replace(model, call=call)


def _as_its_processor(name: str, config: Mapping[str, Any], defaults: Defaults, trust_code: bool) -> Defaults:
    """A processor's class adds settings that its config omits, and may do more than settings can say."""
    try:
        defaults, agrees = try_processor(name.removeprefix("hf:"), config, trust_code)
    except Exception as error:
        log.warning("Images follow the config of %s, unchecked: its processor does not run (%r).", name, error)
        return defaults
    if agrees:
        return defaults
    log.warning(
        "The processor of %s does more than resize, crop and scale. Images are prepared only roughly, and the "
        "bundle gets no task. Prepare its inputs with that processor.",
        name,
    )
    return Defaults(picture=defaults.picture)


def try_processor(location: str, config: Mapping[str, Any], trust_code: bool) -> tuple[Defaults, bool]:
    """The settings of a model's image processor, and whether npuport makes the same input with them."""
    auto = require("transformers.models.auto.image_processing_auto", "torch").AutoImageProcessor
    probe = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)).resize((500, 375))
    location, revision = split_revision(location)
    processor = auto.from_pretrained(location, **revision, backend="pil", trust_remote_code=trust_code)
    defaults = defaults_from(config, processor.to_dict())
    if defaults.kind == "detect" and not processor.size.get("height"):
        probe = probe.resize(defaults.picture["sizes"][0][::-1])  # the one size at which the two can agree
    theirs = processor(probe, return_tensors="np")["pixel_values"]
    if not defaults.picture.get("sizes"):
        return defaults, False
    ours = pictures.prepare(probe, preparation := PicturePreparation(input="", **defaults.picture))
    return defaults, ours.shape == theirs.shape and np.abs(ours - theirs).max() * min(preparation.std) <= GRAY_LEVELS


def read_preparation(name: str, location: str, config: Mapping[str, Any], trust_code: bool) -> Mapping[str, Any]:
    """For a task that cannot do without: the fields of the PicturePreparation that does what the processor does."""
    with explained(f"the image processor of {name}"):
        defaults, agrees = try_processor(location, config, trust_code)
    if not agrees:
        raise InputError(f"The processor of {name} does more than resize, crop and scale an image, and npuport cannot.")
    return defaults.picture


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    """transformers without its advice and progress bars, and its errors as ours."""
    theirs = require("transformers", "torch").logging
    level, bars = theirs.get_verbosity(), theirs.is_progress_bar_enabled()
    theirs.set_verbosity_error()
    theirs.disable_progress_bar()
    try:
        yield
    except NpuportError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot use {what}: {type(error).__name__}: {cause}") from error
    finally:
        theirs.set_verbosity(level)
        if bars:
            theirs.enable_progress_bar()

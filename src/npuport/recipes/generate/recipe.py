"""An encoder-decoder of transformers that takes text or an image."""

from pathlib import Path
from typing import TYPE_CHECKING

from npuport.bundle.manifest import Precision
from npuport.errors import InputError, require
from npuport.options import Request
from npuport.parity.record import TaskParity
from npuport.porting.spec import ModelSpec
from npuport.recipes.protocol import Recipe
from npuport.recipes.recordings import asks_for_plain_model
from npuport.recipes.texts import has_texts
from npuport.runtime.model import Model
from npuport.sources.files import ModelFiles
from npuport.sources.pretrained import Pretrained, read_pretrained
from npuport.targets.protocol import Support
from npuport.tasks.generation.settings import GenerateSettings
from npuport.tasks.interface import read_task

if TYPE_CHECKING:
    from npuport.recipes.generate.original import Original

_DECODER_ONLY = (
    "This is a decoder-only language model, and npuport has no generation loop for those. RKLLM runs them on Rockchip "
    "NPUs, and llama.cpp on phones."
)


def _writes_text(published: Pretrained | None) -> bool:
    kinds = ("ForConditionalGeneration", "MTModel", "EncoderDecoderModel")
    if not published or published.is_whisper or not published.config.get("is_encoder_decoder"):
        return False
    return any(map(published.is_built_for, kinds)) and not published.has_modules


def _recognises(request: Request, files: ModelFiles | None) -> bool:
    return _writes_text(read_pretrained(files)) and (has_texts(request) or not asks_for_plain_model(request))


def _advise(files: ModelFiles | None) -> str | None:
    published = read_pretrained(files)
    return _DECODER_ONLY if published and any(map(published.is_built_for, ("ForCausalLM", "LMHeadModel"))) else None


def _open(request: Request, files: ModelFiles | None) -> "Original":
    if not (published := read_pretrained(files)) or not published.config.get("is_encoder_decoder"):
        usual = "--task generate takes an encoder-decoder model of transformers, as hf:owner/name or a folder."
        raise InputError(_advise(files) or usual)
    require("transformers", "torch")
    from npuport.recipes.generate.original import Original

    return Original(request, published)


def _build_spec(
    request: Request, files: ModelFiles | None, target: Support, precision: Precision, scratch: Path
) -> ModelSpec:
    original = _open(request, files)
    from npuport.recipes.generate.spec import GenerateRecipe

    return GenerateRecipe(request, original, target, precision, scratch).build_spec()


def _judge_bundle(request: Request, files: ModelFiles | None, model: Model, _: Path) -> tuple[TaskParity, str]:
    original, settings = _open(request, files), read_task(model, "generate", GenerateSettings)
    from npuport.recipes.generate.spec import Judge

    if bool(original.picture) == bool(settings.input_limit):
        raise InputError(f"{original.name} is another model than the one in the bundle.")
    return Judge(request, original, settings.step.capacity, settings.input_limit).judge(model), "the PyTorch model"


_OPTIONS = ("lengths", "max_tokens", "decoder")
RECIPE = Recipe("generate", "an encoder-decoder", _OPTIONS, _recognises, _build_spec, _judge_bundle, True, _advise)

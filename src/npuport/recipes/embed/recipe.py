"""An embedding model of sentence-transformers, transformers or timm."""

from pathlib import Path
from typing import TYPE_CHECKING

from npuport.bundle.manifest import Precision
from npuport.errors import InputError, require
from npuport.options import Request
from npuport.parity.record import TaskParity
from npuport.porting.spec import ModelSpec
from npuport.recipes.protocol import Recipe
from npuport.recipes.texts import has_texts
from npuport.runtime.model import Model
from npuport.sources.files import ModelFiles
from npuport.sources.loading import open_model
from npuport.sources.models.hub_timm import is_timm
from npuport.sources.models.torch_module import TorchModel
from npuport.sources.pretrained import read_pretrained
from npuport.targets.protocol import Support

if TYPE_CHECKING:
    from npuport.recipes.embed.towers import Towers

# transformers' classes that are published to give embeddings of images.
_IMAGE_ENCODERS = ("CLIPModel", "SiglipModel", "Dinov2Model", "Dinov2WithRegistersModel", "DINOv3ViTModel")


def _recognises(request: Request, files: ModelFiles | None) -> bool:
    """Text is no sample for the bare network, so it asks for the task."""
    return bool((published := read_pretrained(files)) and published.has_modules and has_texts(request))


def _advise(files: ModelFiles | None) -> str | None:
    if not (published := read_pretrained(files)):
        return None
    if published.has_modules:
        return "No output of this bundle is the sentence embedding. To get that from text, convert with --task embed."
    if set(published.config.get("architectures") or ()).intersection(_IMAGE_ENCODERS):
        return "This is an embedding model. To get embeddings from files, convert with --task embed."
    return None


def _open_towers(request: Request, files: ModelFiles | None, scratch: Path) -> "Towers":
    published = read_pretrained(files)
    if not published:
        raise InputError(
            "--task embed takes a model of sentence-transformers, transformers or timm, as hf:owner/name or a folder.\n"
            "  Their configs say how to prepare the inputs and pool the results, and a single file does not."
        )
    require("transformers", "torch")
    from npuport.recipes.embed import towers

    if not is_timm(published.config):
        return towers.open_pretrained(request, published)
    name, model, defaults = open_model(request.model, request.trust_code, scratch)
    assert isinstance(model, TorchModel)
    return towers.open_timm(name, model, defaults)


def _build_spec(
    request: Request, files: ModelFiles | None, support: Support, precision: Precision, scratch: Path
) -> ModelSpec:
    towers = _open_towers(request, files, scratch)
    from npuport.recipes.embed.spec import EmbedRecipe

    return EmbedRecipe(request, towers).build_spec(support.has_open_axes, precision, scratch)


def _judge_bundle(request: Request, files: ModelFiles | None, model: Model, scratch: Path) -> tuple[TaskParity, str]:
    towers = _open_towers(request, files, scratch)
    from npuport.recipes.embed.spec import EmbedRecipe

    return EmbedRecipe(request, towers).judge(model), towers.reference


RECIPE = Recipe("embed", "an embedding model", ("lengths",), _recognises, _build_spec, _judge_bundle, True, _advise)

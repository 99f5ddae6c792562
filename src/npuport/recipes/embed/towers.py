"""The user's embedding model: the modules to export, and how its own library computes an embedding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from npuport.arrays import Array
from npuport.bundle.task import PicturePreparation
from npuport.errors import InputError, require
from npuport.options import Request
from npuport.recipes.token_table import encode_rows, takes_additive_mask
from npuport.sources.models.hub_config import Defaults, split_revision
from npuport.sources.models.hub_transformers import build_module, explained, read_preparation
from npuport.sources.models.torch_module import TorchModel
from npuport.sources.pretrained import Pretrained
from npuport.tasks import pictures
from npuport.tasks.embed.settings import EMBEDDING, TextSettings

PIXELS = "pixel_values"
# These families have two towers. The value says whether the text tower attends to its padding.
TWO_TOWERS = {"clip": False, "siglip": True}
# In fp16 too, this is below any state.
_LOWEST = -3e4


class TextModule(torch.nn.Module):
    """The original's layers, with pooling as one product with the weights that the task computes."""

    def __init__(self, encoder: Any, pooling: Sequence[str], after: Callable[[Any], Any], *owned: Any) -> None:
        super().__init__()
        self.encoder, self.pooling, self._after, self.owned = encoder, pooling, after, torch.nn.ModuleList(owned)
        self._is_additive = takes_additive_mask(encoder)

    def forward(self, tokens: Any, mask: Any, weights: Any) -> dict[str, Any]:
        states = encode_rows(self.encoder, tokens, mask, self._is_additive)
        pooled = [
            (states + _LOWEST * (1 - row.transpose(1, 2))).amax(1) if mode == "max" else (row @ states)[:, 0]
            for mode, row in zip(self.pooling, weights.split(1, 1), strict=True)
        ]
        return {EMBEDDING: self._after(torch.cat(pooled, 1))}


class ImageModule(torch.nn.Module):
    def __init__(self, model: Any, compute: Callable[[Any], Any]) -> None:
        super().__init__()
        self.model, self._compute = model, compute

    def forward(self, pixel_values: Any) -> dict[str, Any]:
        return {EMBEDDING: self._compute(pixel_values).flatten(1)}


@dataclass(frozen=True)
class TextTower:
    module: TextModule
    tokenizer: Any
    settings: TextSettings
    embed: Callable[[str, str, int], Array]
    """The original's own way from a text, a prompt, and the most tokens to keep."""


@dataclass(frozen=True)
class ImageTower:
    module: ImageModule
    preparation: PicturePreparation

    def embed(self, image: pictures.Picture) -> Array:
        with torch.no_grad():
            return self.module(torch.from_numpy(pictures.prepare(image, self.preparation)))[EMBEDDING][0].numpy()


@dataclass(frozen=True)
class Towers:
    name: str
    reference: str
    text: TextTower | None = None
    image: ImageTower | None = None
    notes: Sequence[str] = ()


def open_pretrained(request: Request, published: Pretrained) -> Towers:
    if published.config.get("model_type") in TWO_TOWERS:
        return _open_two_towers(request, published)
    if "vocab_size" in published.config:
        return _open_sentence_transformer(request, published)
    module, missing = build_module(
        published.name, "AutoModel", published.location, trust_remote_code=request.trust_code
    )
    if module.main_input_name != PIXELS or not published.has_processor:
        raise InputError(f"{published.name} is no encoder of text, of images with a processor, or of both as CLIP is.")
    if lacking := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(f"{published.name} lacks {len(lacking)} weights, such as {lacking[0]}.")

    def compute(pixels: Any) -> Any:
        """A classifier's checkpoint has no pooler, and its class token stands for the image."""
        result = module(pixel_values=pixels)
        return result.last_hidden_state[:, 0] if missing or "pooler_output" not in result else result.pooler_output

    image = _make_image_tower(request, published, module, compute)
    return Towers(published.name, "the model in transformers", image=image)


def open_timm(name: str, model: TorchModel, defaults: Defaults) -> Towers:
    def compute(pixels: Any) -> Any:
        return model.module.forward_head(model.module.forward_features(pixels), pre_logits=True)

    image = ImageTower(ImageModule(model.module, compute).eval(), PicturePreparation(input=PIXELS, **defaults.picture))
    return Towers(name, "the model in timm", image=image)


def _make_image_tower(request: Request, published: Pretrained, model: Any, compute: Callable[[Any], Any]) -> ImageTower:
    fields = read_preparation(published.name, published.location, published.config, request.trust_code)
    return ImageTower(ImageModule(model, compute).eval(), PicturePreparation(input=PIXELS, **fields))


def _open_two_towers(request: Request, published: Pretrained) -> Towers:
    """The embeddings have length 1, as the `text_embeds` and `image_embeds` of the model's own result do."""
    model, tokenizer = published.build("AutoModel"), published.part("AutoTokenizer")
    fills, limit = TWO_TOWERS[published.config["model_type"]], model.config.text_config.max_position_embeddings
    head, normalize = model.text_model.head if fills else model.text_projection, torch.nn.functional.normalize

    def embed(text: str, prompt: str, most: int) -> Array:
        options = {"truncation": True, "max_length": most, "padding": "max_length" if fills else False}
        ids = tokenizer(prompt + text, return_tensors="pt", **options).input_ids
        return normalize(model.get_text_features(input_ids=ids).pooler_output)[0].numpy()

    def compute(pixels: Any) -> Any:
        return normalize(model.get_image_features(pixel_values=pixels).pooler_output)

    module = TextModule(model.text_model, ["lasttoken"], lambda pooled: normalize(head(pooled)), head).eval()
    settings = TextSettings(limit=limit, pooling=("lasttoken",), filler=tokenizer.pad_token_id if fills else None)
    image = _make_image_tower(request, published, model, compute)
    return Towers(published.name, "the model in transformers", TextTower(module, tokenizer, settings, embed), image)


def _open_sentence_transformer(request: Request, published: Pretrained) -> Towers:
    library, (location, revision) = require("sentence_transformers", "torch"), split_revision(published.location)
    with explained(published.name):
        options = {"dtype": torch.float32, "attn_implementation": "eager"}
        model = library.SentenceTransformer(
            location, device="cpu", trust_remote_code=request.trust_code, model_kwargs=options, **revision
        )
    first, *others = model.eval().requires_grad_(False)
    if not (others and hasattr(first, "auto_model") and hasattr(others[0], "pooling_mode")):
        kinds = ", ".join(type(each).__name__ for each in model)
        raise InputError(f"The modules of {published.name} are {kinds}. They must start with Transformer and Pooling.")
    pooling, *rest = others
    modes = (pooling.pooling_mode,) if isinstance(pooling.pooling_mode, str) else tuple(pooling.pooling_mode)

    def after(pooled: Any) -> Any:
        features = {"sentence_embedding": pooled}
        for each in rest:
            features = each(features)
        return features["sentence_embedding"][:, : model.truncate_dim]

    def embed(text: str, prompt: str, most: int) -> Array:
        model.max_seq_length = most
        return model.encode(text, prompt=prompt, show_progress_bar=False)

    first.auto_model.config.use_cache = False
    prompts = {name: text for name, text in model.prompts.items() if text}
    settings = TextSettings(
        limit=model.max_seq_length,
        pooling=modes,
        pools_prompt=pooling.include_prompt,
        prompts=prompts,
        default_prompt=prompts.get(model.default_prompt_name, ""),
    )
    notes = (
        []
        if published.has_modules
        else ["The model has no modules.json, so it has sentence-transformers' default pooling."]
    )
    tower = TextTower(TextModule(first.auto_model, modes, after, *rest).eval(), model.tokenizer, settings, embed)
    return Towers(published.name, "the model in sentence-transformers", tower, notes=notes)

"""The user's encoder-decoder as transformers runs it, and its generation config."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from pydantic import ValidationError

from npuport.bundle.task import PicturePreparation
from npuport.errors import InputError, describe_invalid
from npuport.options import Request
from npuport.sources.models.hub_transformers import build_module, explained, read_preparation
from npuport.sources.pretrained import Pretrained
from npuport.tasks import pictures
from npuport.tasks.generation.settings import SearchSettings
from npuport.tasks.pictures import Picture

PIXELS = "pixel_values"
MOST_TOKENS = 256
# A config with this `max_length` has only kept transformers' default.
_DEFAULT_LENGTH = 20
# These are read in another form, or change nothing in the result.
_HANDLED = (
    "max_length",
    "min_length",
    "bad_words_ids",
    "bos_token_id",
    "pad_token_id",
    "use_cache",
    "transformers_version",
)


class Original:
    def __init__(self, request: Request, published: Pretrained) -> None:
        self.name, takes_images = published.name, published.config.get("model_type") == "vision-encoder-decoder"
        kind = "VisionEncoderDecoderModel" if takes_images else "AutoModelForSeq2SeqLM"
        model, missing = build_module(self.name, kind, published.location, trust_remote_code=request.trust_code)
        if lacking := [key for key in missing if ".pooler." not in key]:
            raise InputError(f"{self.name} lacks {len(lacking)} weights, such as {lacking[0]}.")
        self.model, self.tokenizer = model.eval().requires_grad_(False), published.part("AutoTokenizer")
        self.picture = None
        if takes_images:
            fields = read_preparation(self.name, published.location, published.config["encoder"], request.trust_code)
            self.picture = PicturePreparation(input=PIXELS, **fields)

    def count_positions(self, stack: Any) -> int | None:
        return getattr(stack.config, "max_position_embeddings", None)

    def read_search(self, request: Request) -> tuple[SearchSettings, list[str]]:
        """The settings, and the names of those in the generation config that are not followed."""
        given = {key: value for key, value in self.model.generation_config.to_diff_dict().items() if value is not None}
        own = {key: value for key, value in given.items() if key in SearchSettings.model_fields}
        stated = given.get("max_length", _DEFAULT_LENGTH)
        most, positions = own.get("max_new_tokens") or stated - 1, self.count_positions(self.model.get_decoder())
        most = request.max_tokens or (most if stated != _DEFAULT_LENGTH or "max_new_tokens" in own else MOST_TOKENS)
        if request.max_tokens is not None and not 1 <= request.max_tokens <= (positions or 4096):
            raise InputError(f"--max-tokens must be from 1 to {positions or 4096} for this model.")
        words = given.get("bad_words_ids") or ()
        own |= {
            "decoder_start_token_id": own.get("decoder_start_token_id", given.get("bos_token_id")),
            "eos_token_id": _as_list(own.get("eos_token_id", ())),
            "forced_eos_token_id": next(iter(_as_list(own.get("forced_eos_token_id", ()))), None),
            "max_new_tokens": min(most, positions or most),
            "min_new_tokens": own.get("min_new_tokens") or max(given.get("min_length", 0) - 1, 0),
            "suppress_tokens": [*own.get("suppress_tokens", ()), *(word[0] for word in words if len(word) == 1)],
        }
        ignored = [key for key, value in given.items() if value and key not in (*own, *_HANDLED) and key[0] != "_"]
        try:
            return SearchSettings(**own), ignored + ["bad_words_ids"] * any(len(word) > 1 for word in words)
        except ValidationError as error:
            raise InputError(
                f"The generation config of {self.name} cannot be used: {describe_invalid(error)}."
            ) from None

    def encode(self, given: Picture) -> Any:
        with explained(self.name), torch.no_grad():
            if self.picture:
                inputs = {PIXELS: torch.from_numpy(pictures.prepare(given, self.picture))}
            else:
                inputs = {"input_ids": self.tokenizer(given, return_tensors="pt").input_ids}
            return self.model.get_encoder()(**inputs, return_dict=True).last_hidden_state

    def generate(self, states: Any, most: int) -> tuple[list[int], str]:
        """With the token that starts it."""
        with explained(self.name), torch.no_grad():
            encoded = transformers.modeling_outputs.BaseModelOutput(states)
            (tokens,) = self.model.generate(
                encoder_outputs=encoded, max_new_tokens=most, do_sample=False, use_cache=True
            )
            return tokens.tolist(), self.tokenizer.decode(tokens, skip_special_tokens=True)

    @property
    def tidies_spaces(self) -> bool:
        with explained(self.name):
            ids = self.tokenizer("a , b .", add_special_tokens=False).input_ids
            return bool(self.tokenizer.decode(ids) != self.tokenizer.backend_tokenizer.decode(ids))


def _as_list(value: int | Sequence[int]) -> list[int]:
    return [value] if isinstance(value, int) else list(value)

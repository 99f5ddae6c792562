"""Prepares a text for an embedding model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.errors import InputError
from npuport.tasks.embed.settings import MASK, TOKENS, WEIGHTS, Pooling, TextSettings
from npuport.tasks.tokens import check_text, pad_to

# Each token's weight, from a row that is 1 for the tokens that are pooled.
_WEIGHTS: dict[Pooling, Callable[[Array], Array]] = {
    "cls": lambda kept: np.arange(len(kept)) == kept.argmax(),
    "lasttoken": lambda kept: np.arange(len(kept)) == len(kept) - 1,
    "max": lambda kept: kept,
    "mean": lambda kept: kept / kept.sum(),
    "mean_sqrt_len_tokens": lambda kept: kept / np.sqrt(kept.sum()),
    "weightedmean": lambda kept: (ramp := kept * np.arange(1, len(kept) + 1)) / ramp.sum(),
}


class TextEncoder:
    def __init__(self, settings: TextSettings, tokenizer: Any, table: Array) -> None:
        self._settings, self._tokenizer, self._table = settings, tokenizer, table
        tokenizer.enable_truncation(settings.limit)

    def choose_prompt(self, prompt: str | None, name: str | None) -> str:
        prompts = self._settings.prompts
        if name is not None and prompt is not None:
            raise InputError("Give a prompt or the name of one, not both.")
        if name is not None and name not in prompts:
            raise InputError(
                f'The model has no prompt "{name}". It has {list(prompts) or "none"}. Give its text instead.'
            )
        return prompts[name] if name is not None else self._settings.default_prompt if prompt is None else prompt

    def prepare(self, text: str, prompt: str, length: int | None = None) -> tuple[Tensors, bool]:
        """The graph's inputs, and whether the text is truncated. `length` stands in for that of the smallest bucket."""
        settings, encoding = self._settings, self._tokenizer.encode(check_text(prompt + text))
        ids = encoding.ids + ([] if settings.filler is None else [settings.filler] * (settings.limit - len(encoding)))
        if not ids:
            raise InputError("This model makes no token of an empty text, so it has no embedding for it.")
        kept = np.ones(len(ids))
        if prompt and not settings.pools_prompt:
            alone = self._tokenizer.encode(prompt)
            kept[: min(len(alone) - alone.special_tokens_mask[-1], len(ids) - 1)] = 0
        length = length or next((each for each in settings.lengths if each >= len(ids)), len(ids))
        inputs = {
            TOKENS: pad_to(self._table[ids], length, axis=0),
            MASK: pad_to(np.ones(len(ids)), length),
            WEIGHTS: pad_to(np.array([_WEIGHTS[mode](kept) for mode in settings.pooling], float), length),
        }
        return {name: values[None].astype(np.float32) for name, values in inputs.items()}, bool(encoding.overflowing)

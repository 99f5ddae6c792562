"""Generates text with an encoder-decoder model, from a text or from an image."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.task import PicturePreparation
from npuport.errors import InputError
from npuport.tasks import pictures
from npuport.tasks.generation.decoder import CachedDecoder, Step
from npuport.tasks.generation.rules import ConfigRules
from npuport.tasks.generation.search import Tokens, search
from npuport.tasks.generation.settings import ENCODER, MASK, MEMORY_MASK, MOST_BEAMS, TOKENS, GenerateSettings
from npuport.tasks.interface import Graphs, TaskModel, check_task, once_per_model, read_task
from npuport.tasks.pictures import Picture
from npuport.tasks.tokens import HIDDEN, TABLE, TOKENIZER, check_text, pad_to, read_table, read_tokenizer

# What transformers joins to the word before it, where a tokenizer tidies spaces.
_JOINED = (".", "?", "!", ",", "' ", "n't", "'m", "'s", "'ve", "'re")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Generation:
    """What a model has written."""

    text: str
    tokens: tuple[int, ...]
    """Without the tokens that start and end it."""
    truncated: bool
    """Whether it has reached the limit of tokens before its end."""


def generate(
    model: TaskModel,
    input: Picture,
    *,
    max_tokens: int | None = None,
    beams: int | None = None,
    on_text: Callable[[str], None] | None = None,
) -> Generation:
    """Generate text as the model's generation config says. An output that reaches the limit gets a warning.

    Args:
        model: A bundle from `load` whose task is `generate`.
        input: The text, for a text model. For an image model it is a file, a Pillow image, or uint8 RGB pixels.
        max_tokens: The most tokens to write, up to the number that the bundle was converted for.
        beams: The width of the beam search, from 1 to 16. With 1 the search is greedy.
        on_text: It is called with each new piece of the text, as soon as that is certain.

    Returns:
        The text, its tokens, and whether it is truncated.

    Raises:
        InputError: The input is longer than the bundle takes, or is of the wrong kind, or the bundle has another task.
        PortError: The model has failed while it ran.
    """
    check_task(model, "generate")
    result = open_generator(model).generate(model, input, max_tokens, beams, on_text)
    if result.truncated:
        log.warning("warning: The output has reached the limit of tokens, so its end is missing. See --max-tokens.")
    return result


@once_per_model
def open_generator(model: TaskModel) -> "Generator":
    return Generator(read_task(model, "generate", GenerateSettings), check_task(model, "generate").picture, model.file)


class Generator:
    def __init__(self, settings: GenerateSettings, picture: PicturePreparation | None, file: Callable[[str], Path]):
        self.settings, self.step, self._picture = settings, Step.read(settings.step, file), picture
        self.tokenizer: Any = read_tokenizer(file(TOKENIZER))
        self._table: Array | None = None if picture else read_table(file(TABLE))

    def prepare(self, given: Picture) -> Tensors:
        """The encoder's inputs."""
        if self._picture:
            return {self._picture.input: pictures.prepare(given, self._picture)}
        if not isinstance(given, str):
            raise InputError(f"This model takes text as a string, and it was given a {type(given).__name__}.")
        return self.prepare_tokens(self.tokenizer.encode(check_text(given)).ids)

    def prepare_tokens(self, ids: list[int]) -> Tensors:
        limit, lengths = self.settings.input_limit, self.settings.input_lengths
        assert self._table is not None and limit
        if not 0 < len(ids) <= limit:
            raise InputError(
                f"The input has {len(ids):,} tokens, and the bundle takes from 1 to {limit}.\n"
                "  Split the text, or convert the model with larger --lengths."
            )
        length = next((each for each in lengths if each >= len(ids)), len(ids))
        inputs = {TOKENS: pad_to(self._table[ids], length, axis=0)}
        inputs |= {MASK: pad_to(np.ones(len(ids)), length)} if lengths else {}
        return {name: values[None].astype(np.float32) for name, values in inputs.items()}

    def encode(self, model: Graphs, inputs: Tensors) -> Tensors:
        mask = {MEMORY_MASK: (1 - inputs[MASK]) * HIDDEN} if MASK in inputs else {}
        return model.run(inputs, graph=ENCODER) | mask

    def generate(
        self,
        model: Graphs,
        given: Picture,
        max_tokens: int | None = None,
        beams: int | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Generation:
        rules, shown = self.settings.search, ""
        for name, value, most in (
            ("max_new_tokens", max_tokens, self.step.settings.capacity),
            ("num_beams", beams, MOST_BEAMS),
        ):
            if value is not None and not (isinstance(value, int) and 1 <= value <= most):
                what = "beams" if name == "num_beams" else "tokens for this bundle (see --max-tokens of `convert`)"
                raise InputError(f"The number of {what} must be from 1 to {most}, not {value!r}.")
            rules = rules.model_copy(update={name: value} if value else {})

        def show(text: str) -> None:
            nonlocal shown
            if on_text and len(text) > len(shown):
                on_text(text[len(shown) :])
                shown = text

        def show_settled(tokens: Tokens) -> None:
            """A character may need further tokens, and a space may yet be tidied away."""
            text = self.spell(tokens).rstrip("\ufffd")
            show(text[:-4] if self.settings.tidies_spaces else text)

        decoder = CachedDecoder(model, self.step, self.encode(model, self.prepare(given)))
        (path,), logits = decoder.extend([[]], [[rules.decoder_start_token_id]])
        limit, listener = rules.max_new_tokens, show_settled if on_text else None
        best = search(decoder, ConfigRules(rules), path, logits, limit, rules.num_beams, on_settled=listener)
        show(text := self.spell(best.tokens))
        is_forced = rules.forced_eos_token_id is not None and len(best.tokens) + 1 == limit
        return Generation(text, best.tokens, not best.ended or is_forced)

    def spell(self, tokens: Tokens) -> str:
        text = self.tokenizer.decode(tokens)
        for each in _JOINED * self.settings.tidies_spaces:
            text = text.replace(f" {each}", each.strip())
        return str(text)

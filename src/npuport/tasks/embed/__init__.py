"""Turns texts and images into vectors."""

import itertools
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from npuport.arrays import Array, Tensors
from npuport.errors import InputError, PortError
from npuport.tasks import pictures
from npuport.tasks.embed.settings import EMBEDDING, IMAGE, TEXT, EmbedSettings
from npuport.tasks.embed.text import TextEncoder
from npuport.tasks.interface import TaskModel, check_task, once_per_model, read_task
from npuport.tasks.pictures import Picture
from npuport.tasks.tokens import TABLE, TOKENIZER, read_table, read_tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Embedded:
    input: Picture
    embedding: Array
    truncated: bool


def embed(
    model: TaskModel, inputs: Picture | Iterable[Picture], *, prompt: str | None = None, prompt_name: str | None = None
) -> Array:
    """Compute the embedding of each text or image. A text past the model's limit is truncated, with a warning.

    Args:
        model: A bundle from `load` whose task is `embed`.
        inputs: One input or several. A string is a text, if the model takes text. An image is a `Path`, a Pillow image
            or uint8 RGB pixels; for a model that takes only images, a string names a file too.
        prompt: Text that is put before each text, such as `"query: "`. The model's config gives the default.
        prompt_name: The name of a prompt in the model's config, in the place of `prompt`.

    Returns:
        float32 values: one vector for one input, and otherwise a row for each.

    Raises:
        InputError: The model does not take such an input, or the bundle has another task.
        PortError: The model has failed while it ran.
    """
    size = read_task(model, "embed", EmbedSettings).size
    is_pixels = isinstance(inputs, np.ndarray) and inputs.dtype == np.uint8 and inputs.ndim < 4
    if is_pixels or isinstance(inputs, str | Path | Image.Image):
        return embed(model, [inputs], prompt=prompt, prompt_name=prompt_name)[0]  # type: ignore[list-item]
    results = warn_of_truncation(embed_each(model, inputs, prompt, prompt_name))
    return np.fromiter((each.embedding for each in results), np.dtype((np.float32, (size,))))


def warn_of_truncation(results: Iterable[Embedded]) -> Iterator[Embedded]:
    count = 0
    for number, each in enumerate(results, 1):
        count += each.truncated
        if each.truncated and count == 1:
            log.warning("warning: Input %d has more tokens than the model takes, so its end is left out.", number)
        yield each
    if count > 1:
        log.warning("warning: In all, %d inputs were truncated.", count)


@once_per_model
def _open_encoder(model: TaskModel) -> TextEncoder | None:
    text = read_task(model, "embed", EmbedSettings).text
    return TextEncoder(text, read_tokenizer(model.file(TOKENIZER)), read_table(model.file(TABLE))) if text else None


def embed_each(
    model: TaskModel, inputs: Iterable[Picture], prompt: str | None = None, prompt_name: str | None = None
) -> Iterator[Embedded]:
    """In order, and on all NPU cores. It reads only a few inputs ahead."""
    picture, encoder = check_task(model, "embed").picture, _open_encoder(model)
    if not encoder and (prompt or prompt_name):
        raise InputError("A prompt is for text, and this model takes only images.")
    before = encoder.choose_prompt(prompt, prompt_name) if encoder else ""
    waiting: deque[tuple[Picture, bool]] = deque()

    def prepare(item: Picture) -> Tensors:
        if encoder and isinstance(item, str):
            feed, truncated = encoder.prepare(item, before)
        elif picture and isinstance(item, str | Path | Image.Image | np.ndarray):
            feed, truncated = {picture.input: pictures.prepare(item, picture)}, False
        else:
            taken = " and ".join(["text as strings"] * bool(encoder) + ["images"] * bool(picture))
            raise InputError(f"This model takes {taken}, and it was given a {type(item).__name__}.")
        waiting.append((item, truncated))
        return feed

    for graph, group in itertools.groupby(inputs, lambda item: TEXT if encoder and isinstance(item, str) else IMAGE):
        feeds = map(prepare, group)
        for result in model.map(itertools.chain([next(feeds)], feeds), graph=graph):
            item, truncated = waiting.popleft()
            if not np.isfinite(result[EMBEDDING]).all():
                raise PortError(
                    f"The model gave NaN or infinity for {str(item)[:60]!r}. Add it to the samples, and convert again."
                )
            yield Embedded(item, result[EMBEDDING][0], truncated)

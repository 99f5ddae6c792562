"""Takes the table of token embeddings out of a transformers model, so that its graph starts from their rows."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from npuport.errors import InputError
from npuport.tasks.tokens import HIDDEN

# fp16 holds a table's values to this share of their root mean square, unless they are far from its range.
FP16_ERROR = 5e-4


@contextlib.contextmanager
def with_rows(model: Any, rows: Any) -> Iterator[Any]:
    """Within the block, the model finds these rows for the token ids that this yields.

    Not every model takes `inputs_embeds`, and some count their positions by the ids that are not padding.
    """
    with mock.patch.object(model.get_input_embeddings(), "forward", lambda *_, **__: rows):
        yield torch.full(rows.shape[:2], int(getattr(model.config, "pad_token_id", None) == 0))


def encode_rows(encoder: Any, rows: Any, mask: Any | None, is_additive: bool) -> Any:
    """`mask` is 1 for a token and 0 for padding."""
    with with_rows(encoder, rows) as ids:
        given = (mask[:, None, None] - 1) * -HIDDEN if is_additive and mask is not None else mask
        return encoder(input_ids=ids, attention_mask=given, return_dict=True).last_hidden_state


def takes_additive_mask(encoder: Any) -> bool:
    """Such a mask needs no booleans, for which an NPU goes to the CPU. A causal model would lose its own mask to it."""
    mask = (torch.arange(8) < 5).float()[None]
    with torch.no_grad():
        rows = encoder.get_input_embeddings()(torch.arange(5, 13)[None])
        expected = encode_rows(encoder, rows, mask, False)
        try:
            return bool(torch.allclose(encode_rows(encoder, rows, mask, True), expected, atol=1e-4))
        except (RuntimeError, ValueError, IndexError):
            return False


def write_table(model: Any, path: Path) -> Path:
    """With whatever scale the table's module applies."""
    lookup = model.get_input_embeddings()
    with torch.no_grad():
        table = lookup(torch.arange(len(lookup.weight)))
        is_close = torch.dist(table.half().float(), table) <= FP16_ERROR * table.norm()
    np.save(path, (table.half() if is_close else table).numpy())
    return path


def write_tokenizer(tokenizer: Any, path: Path) -> Path:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(f"The {type(tokenizer).__name__} runs only in transformers. A device needs a tokenizer.json.")
    tokenizer.backend_tokenizer.save(str(path), pretty=False)
    return path

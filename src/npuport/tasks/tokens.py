"""From text to the rows that a graph takes. The task looks tokens up, so that no graph holds their table."""

from pathlib import Path
from typing import Any

import numpy as np

from npuport.arrays import Array
from npuport.errors import InputError, require

TOKENIZER, TABLE = "tokenizer.json", "token_embeddings.npy"
MOST_CHARACTERS = 1_000_000
HIDDEN = -1e4
"""What an attention mask adds to the score of a place that is left out. fp16 holds it."""


def read_tokenizer(path: Path) -> Any:
    tokenizer = require("tokenizers", "text").Tokenizer.from_buffer(path.read_bytes())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def read_table(path: Path) -> Array:
    """Only the rows that are used take memory."""
    return np.asarray(np.load(path, mmap_mode="r"))


def check_text(text: str) -> str:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"A text has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. Split it first.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"The text {text[:40]!a} is not valid UTF-8. Save it as UTF-8.") from None
    return text


def pad_to(values: Array, length: int, axis: int = -1, fill: float = 0) -> Array:
    margins = [(0, 0)] * values.ndim
    margins[axis] = (0, length - values.shape[axis])
    return np.pad(values, margins, constant_values=fill)

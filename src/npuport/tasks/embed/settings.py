"""What an embedding bundle records for its task, and the names of its graphs and tensors."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

TEXT, IMAGE = "text", "image"
TOKENS, MASK, WEIGHTS, EMBEDDING = "tokens", "mask", "weights", "embedding"

# These are sentence-transformers' names.
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


class TextSettings(BaseModel):
    """How a text is tokenized and pooled."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    limit: PositiveInt
    """A text with more tokens is truncated."""
    lengths: tuple[PositiveInt, ...] = ()
    """Those of the buckets, the smallest first. With none, the graph takes any length."""
    pooling: tuple[Pooling, ...] = Field(min_length=1)
    pools_prompt: bool = True
    prompts: dict[str, str] = {}
    default_prompt: str = ""
    filler: NonNegativeInt | None = None
    """For a model that attends to its padding, the token that fills each text up to the limit."""


class EmbedSettings(BaseModel):
    """The settings of the task `embed`. The task's `picture` says how an image is prepared, if it takes images."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: PositiveInt
    text: TextSettings | None = None

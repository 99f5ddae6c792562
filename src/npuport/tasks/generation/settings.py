"""What a bundle records about its cached decoder and its search, and the names of their graphs, files and tensors."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, PositiveFloat, PositiveInt

ENCODER, DECODER = "encoder", "decoder"
DECODER_TABLE, POSITION_TABLE = "decoder_embeddings.npy", "position_embeddings.npy"
TOKEN, POSITION, MASK, MEMORY_MASK, LOGITS = "token", "position", "mask", "memory_mask", "logits"
TOKENS = "tokens"
MOST_BEAMS = 16


def tensor_names(prefix: str, layers: int) -> list[str]:
    """The `cross`, `past` or `new` keys and values, layer by layer."""
    return [f"{prefix}_{kind}_{layer}" for layer in range(layers) for kind in ("keys", "values")]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class StepSettings(_Record):
    """A decoder that computes one token a call.

    For each layer L, the encoder gives `cross_keys_L` and `cross_values_L`. The decoder takes them without the batch
    axis, as (heads, length, head_size), and with the encoder's `memory_mask` if the input is padded. It also takes
    `token` (1, 1, width), which is a row of `table`; `position`, a row of position_embeddings.npy, if it
    `has_positions`; and the cache, as `past_keys_L` and `past_values_L` (heads, p, head_size). The cache is padded at
    its start, to a bucket or to at least one row. `mask` (1, p) is 0 for a token and very negative for padding. The
    decoder returns `logits`, and one new row of the cache as `new_keys_L` and `new_values_L`.
    """

    layers: PositiveInt
    heads: PositiveInt
    head_size: PositiveInt
    capacity: PositiveInt
    """The most tokens of one sequence that it is fed."""
    pasts: tuple[PositiveInt, ...] = ()
    """The lengths of the cache in its buckets, the smallest first. With none, it takes any length."""
    table: str = DECODER_TABLE
    has_positions: bool = False
    int8_weights: bool = False


class SearchSettings(_Record):
    """The fields of transformers' generation config that npuport follows, under their names there."""

    decoder_start_token_id: NonNegativeInt
    eos_token_id: tuple[NonNegativeInt, ...]
    max_new_tokens: PositiveInt
    min_new_tokens: NonNegativeInt = 0
    num_beams: int = Field(1, ge=1, le=MOST_BEAMS)
    length_penalty: FiniteFloat = 1
    early_stopping: bool | Literal["never"] = False
    repetition_penalty: PositiveFloat = 1
    no_repeat_ngram_size: NonNegativeInt = 0
    forced_bos_token_id: NonNegativeInt | None = None
    forced_eos_token_id: NonNegativeInt | None = None
    suppress_tokens: tuple[NonNegativeInt, ...] = ()
    begin_suppress_tokens: tuple[NonNegativeInt, ...] = ()
    renormalize_logits: bool = False


class GenerateSettings(_Record):
    """The settings of the task `generate`. The task's `picture` says how an image is prepared, if it takes images."""

    step: StepSettings
    search: SearchSettings
    input_limit: PositiveInt | None = None
    """For text: the most tokens that the encoder takes."""
    input_lengths: tuple[PositiveInt, ...] = ()
    """Those of its buckets, the smallest first. With none, it takes any length."""
    tidies_spaces: bool = False
    """Whether the tokenizer removes the spaces before punctuation."""

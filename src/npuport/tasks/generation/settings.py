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
    """The decoder computes one token a call. docs/decoder-format.md has its tensors."""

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
    """The task's `picture` says how an image is prepared, if the encoder takes images."""

    step: StepSettings
    search: SearchSettings
    input_limit: PositiveInt | None = None
    """For text: the most tokens that the encoder takes."""
    input_lengths: tuple[PositiveInt, ...] = ()
    """Those of its buckets, the smallest first. With none, it takes any length."""
    tidies_spaces: bool = False
    """Whether the tokenizer removes the spaces before punctuation."""

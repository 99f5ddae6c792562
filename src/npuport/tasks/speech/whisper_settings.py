"""What a Whisper bundle records for its task, and the names of its files and tensors."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from npuport.arrays import Array
from npuport.tasks.generation.settings import StepSettings
from npuport.tasks.speech.front_end import FrontEnd
from npuport.tasks.speech.pauses import RATE

VOCABULARY, FILTERS = "vocabulary.txt", "mel_filters.f32"
HOP = 160
TIMESTAMP_SECONDS = 0.02


class Tokens(BaseModel):
    """Whisper's special tokens.

    Feed `start`, and the likeliest of `languages` is then the language. Unless there are none, feed the language and
    `transcribe` or `translate`. Then feed `no_timestamps`. Take the likeliest token up to `end` that is not in
    `suppressed`, nor at first in `suppressed_first`, until it is `end`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    end: NonNegativeInt
    """The tokens below it are text."""
    start: NonNegativeInt
    previous: NonNegativeInt
    translate: NonNegativeInt
    transcribe: NonNegativeInt
    no_speech: NonNegativeInt
    no_timestamps: NonNegativeInt
    """The tokens above it are timestamps."""
    languages: dict[str, NonNegativeInt]
    """Empty for an English-only model."""
    suppressed: tuple[NonNegativeInt, ...]
    suppressed_first: tuple[NonNegativeInt, ...]

    def opening(self, language: str, translate: bool, timestamps: bool) -> list[int]:
        """What follows `start`."""
        task = [self.languages[language], self.translate if translate else self.transcribe] if self.languages else []
        return task + ([] if timestamps else [self.no_timestamps])


class ShortWindow(BaseModel):
    """A shorter input of the encoder, for short audio in one of `languages`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    frames: PositiveInt
    samples: PositiveInt
    """The longest audio that it takes."""
    languages: tuple[str, ...]
    least_confidence: float
    """Below this mean log-probability of the tokens, the audio is heard again in the full window."""


class WhisperSettings(BaseModel):
    """The settings of the task `whisper`.

    The encoder's input `mel` has the shape (1, `bins`, `frames`). Pad 16 kHz mono audio with zeros to `frames` × 160
    samples, and reflect 200 at each end. Every 160 samples, take the power spectrum of 400 under a periodic Hann
    window, and apply mel_filters.f32, which has `bins` × 201 little-endian floats. With x = log10(max(that, 1e-10)),
    the input is (max(x, largest x - 8) + 4) / 4.

    Line n of vocabulary.txt has the bytes of text token n in hexadecimal. Join the bytes, and then read them as UTF-8.
    Only a prompt needs tokenizer.json.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    bins: PositiveInt
    frames: PositiveInt
    short: ShortWindow | None
    encoders: tuple[str, ...] = Field(min_length=1)
    """The graphs of the encoder. Each takes the outputs of the one before."""
    layers: PositiveInt
    heads: PositiveInt
    head_size: PositiveInt
    positions: PositiveInt
    tokens: Tokens
    step: StepSettings | None = None
    """A bundle before format version 5 has none. Its encoder gives `cross_keys_L` (1, heads, head_size, frames / 2) and
    `cross_values_L` (1, heads, frames / 2, head_size). Its decoder is one ONNX file, for ONNX Runtime 1.23 or newer,
    and takes those and n new tokens after p earlier ones: `tokens` and `positions` (n, int64); `mask` (n, p + n), which
    is 0 where a token sees a row and else -1e9; `scored` (int64), the new tokens that get `logits`; and `past_keys_L`
    and `past_values_L` (p, heads, head_size), to which its `new_` outputs are appended. They start with one row of
    zeros that the mask hides, since an empty one crashes ONNX Runtime 1.24.
    """

    @property
    def front_end(self) -> FrontEnd:
        return FrontEnd(kind="logmel", rate=RATE, hop=HOP, bins=self.bins, scale="slaney", log="log10")


def log_mel(front_end: FrontEnd, wave: Array, frames: int) -> Array:
    """The encoder's input for audio that fits its window."""
    logs = front_end.features(np.pad(wave, (0, frames * HOP - len(wave))))[:frames]
    return np.ascontiguousarray((np.maximum(logs, logs.max() - 8).T[None] + 4) / 4)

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
    model_config = ConfigDict(frozen=True, extra="forbid")

    frames: PositiveInt
    samples: PositiveInt
    """The longest sound that it takes."""
    languages: tuple[str, ...]
    least_confidence: float
    """Below this mean log-probability of the tokens, the sound is heard again in the full window."""


class WhisperSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    bins: PositiveInt
    frames: PositiveInt
    short: ShortWindow | None
    encoders: tuple[str, ...] = Field(min_length=1)
    layers: PositiveInt
    heads: PositiveInt
    head_size: PositiveInt
    positions: PositiveInt
    tokens: Tokens
    step: StepSettings | None = None
    """A bundle before format version 5 has none."""

    @property
    def front_end(self) -> FrontEnd:
        return FrontEnd(kind="logmel", rate=RATE, hop=HOP, bins=self.bins, scale="slaney", log="log10")


def log_mel(front_end: FrontEnd, wave: Array, frames: int) -> Array:
    """The encoder's input for sound that fits its window."""
    logs = front_end.features(np.pad(wave, (0, frames * HOP - len(wave))))[:frames]
    return np.ascontiguousarray((np.maximum(logs, logs.max() - 8).T[None] + 4) / 4)

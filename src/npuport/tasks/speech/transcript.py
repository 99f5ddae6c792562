"""What goes into a transcription, and what comes out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from npuport.arrays import Array, Tensors
from npuport.bundle.manifest import Manifest
from npuport.errors import InputError, describe_invalid
from npuport.tasks.generation.settings import MOST_BEAMS

Settings = TypeVar("Settings", bound=BaseModel)


class _Stream(Protocol):
    def run(self, inputs: Mapping[str, Array]) -> Tensors: ...


class SpeechModel(Protocol):
    """What these tasks need of a bundle from `npuport.load`."""

    manifest: Manifest
    file: Callable[[str], Path]

    def run(self, inputs: Mapping[str, Array], *, graph: str | None = None) -> Tensors: ...
    def map(self, inputs: Iterable[Mapping[str, Array]], *, graph: str | None = None) -> Iterator[Tensors]: ...
    def stream(self, *, graph: str | None = None) -> _Stream: ...


class _Described(Protocol):
    @property
    def manifest(self) -> Manifest: ...


def read_settings(model: _Described, schema: type[Settings]) -> Settings:
    try:
        return schema.model_validate(model.manifest.task and model.manifest.task.settings)
    except ValidationError as error:
        raise InputError(f"The bundle's task is damaged, or from a newer npuport: {describe_invalid(error)}.") from None


@dataclass(frozen=True)
class Options:
    language: str | None = None
    translate: bool = False
    prompt: str | None = None
    beams: int = 1
    timestamps: bool = False
    step: float | None = None
    """Seconds between results for live audio; None for a recording."""
    retries: bool = True
    """Whether a window that Whisper is unsure of is read again at higher temperatures."""

    def __post_init__(self) -> None:
        if not isinstance(self.beams, int) or not 1 <= self.beams <= MOST_BEAMS:
            raise InputError(f"The number of beams must be from 1 to {MOST_BEAMS}, not {self.beams!r}.")
        if self.step is not None and not 0.1 <= self.step <= 30:
            raise InputError(f"The step must be from 0.1 to 30 seconds, not {self.step}.")


@dataclass(frozen=True)
class Word:
    """A word, with its times in seconds."""

    text: str
    start: float
    end: float


@dataclass(frozen=True)
class Segment:
    """A phrase, with its times in seconds."""

    text: str
    """It begins with a space where one parts it from the segment before."""
    start: float
    end: float
    final: bool = True
    """Otherwise the next segment takes its place."""
    words: tuple[Word, ...] = ()
    language: str | None = None


@dataclass(frozen=True)
class Transcript:
    """The text of a whole recording."""

    text: str
    language: str | None
    segments: tuple[Segment, ...]

    @classmethod
    def of(cls, segments: Iterable[Segment]) -> "Transcript":
        final = tuple(segment for segment in segments if segment.final)
        return cls("".join(segment.text for segment in final).strip(), final[0].language if final else None, final)

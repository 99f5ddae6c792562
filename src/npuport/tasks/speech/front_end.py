"""Turns a waveform into the frames that an acoustic model takes."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from npuport.arrays import Array
from npuport.errors import InputError, describe_invalid

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels to reach 6.4 kHz.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000, 15, np.log(6.4) / 27


class FrontEnd(BaseModel):
    """How audio becomes the frames of a CTC model. Kaldi's filter banks differ from these."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Literal["waveform", "logmel", "mfcc"] = "waveform"
    """The form of the frames."""
    rate: int = Field(default=16000, ge=1000, le=192000)
    """Samples a second."""
    normalize: bool = False
    """Whether the waveform, or each feature, is brought to mean 0 and variance 1 over a window."""
    bins: int = Field(default=80, ge=1, le=512)
    """The number of mel filters over the power spectrum."""
    coefficients: int = Field(default=13, ge=1)
    """For MFCC, how many coefficients of the orthonormal DCT-II are kept."""
    fft: int = Field(default=400, ge=2, le=16384)
    """The size of the FFT."""
    window: int | None = Field(default=None, ge=2)
    """The length of the periodic Hann window. By default it is `fft`."""
    hop: int = Field(default=160, ge=1)
    """The samples from one frame to the next."""
    center: bool = True
    """Whether `fft` / 2 samples are reflected at each end."""
    preemphasis: float = Field(default=0, ge=0, le=1)
    """The share of each sample that is taken from the next."""
    low: float = Field(default=0, ge=0)
    """The lowest frequency of the filters."""
    high: float | None = None
    """The highest frequency. By default it is half the rate."""
    scale: Literal["htk", "slaney"] = "htk"
    """The mel scale. `slaney` also gives the filters equal areas, as librosa does."""
    log: Literal["ln", "log10", "db"] = "ln"
    """The logarithm that is taken of `max(power + offset, floor)`."""
    floor: float = Field(default=1e-10, gt=0)
    """The least power."""
    offset: float = Field(default=0, ge=0)
    """What is added to the power."""

    @model_validator(mode="after")
    def _consistent(self) -> "FrontEnd":
        if max(self.window or 0, self.hop) > self.fft:
            raise ValueError("window and hop cannot be above fft")
        if not self.low < (self.high or self.rate / 2) <= self.rate / 2:
            raise ValueError("low must be below high, and high at most half the rate")
        if self.kind == "mfcc" and self.coefficients > self.bins:
            raise ValueError("coefficients cannot be above bins")
        return self

    @classmethod
    def parse(cls, text: str) -> "FrontEnd":
        """Read the text of --front-end.

        Args:
            text: A kind, with settings after a colon, as in `logmel:bins=40,hop=160`.

        Returns:
            The front end.

        Raises:
            InputError: A setting is unknown or out of range.
        """
        kind, _, rest = text.partition(":")
        fields = {key.strip(): value.strip() for key, _, value in (f.partition("=") for f in rest.split(",") if f)}
        try:
            return cls.model_validate({**fields, "kind": kind.strip().replace("-", "")})
        except ValidationError as error:
            raise InputError(
                f'--front-end "{text}" cannot be used: {describe_invalid(error)}.\n'
                f"  Write it as logmel:bins=40,hop=160. The settings are {', '.join(list(cls.model_fields)[1:])}."
            ) from None

    @property
    def width(self) -> int:
        """The values in a frame."""
        return {"waveform": 1, "logmel": self.bins, "mfcc": self.coefficients}[self.kind]

    @property
    def frame_rate(self) -> float:
        return self.rate / (1 if self.kind == "waveform" else self.hop)

    @cached_property
    def filters(self) -> Array:
        """The triangular mel filters, as (bins, fft // 2 + 1)."""
        ends, steps = np.array([self.low, self.high or self.rate / 2]), np.linspace(0, 1, self.bins + 2)
        if self.scale == "htk":
            edges = 700 * np.expm1(np.interp(steps, (0, 1), np.log1p(ends / 700)))
        else:
            above = np.log(np.maximum(ends, _KNEE_HZ) / _KNEE_HZ) / _LOG_STEP
            mels = np.interp(steps, (0, 1), np.minimum(ends, _KNEE_HZ) * _KNEE_MEL / _KNEE_HZ + above)
            growth = np.exp(np.maximum(mels - _KNEE_MEL, 0) * _LOG_STEP)
            edges = np.minimum(mels, _KNEE_MEL) * _KNEE_HZ / _KNEE_MEL * growth
        hertz = np.fft.rfftfreq(self.fft, 1 / self.rate)
        filters = np.array([np.interp(hertz, edges[at : at + 3], (0, 1, 0)) for at in range(self.bins)])
        if self.scale == "slaney":
            filters *= 2 / (edges[2:] - edges[:-2])[:, None]
        return filters.astype(np.float32)

    def features(self, wave: Array) -> Array:
        """Compute the frames of a whole recording, for example to train on.

        Args:
            wave: Mono float samples at `rate`.

        Returns:
            An array of the shape (frames, width), before any normalization.
        """
        return np.concatenate([np.zeros((0, self.width), np.float32), *self.frames([wave])])

    def frames(self, chunks: Iterable[Array]) -> Iterator[Array]:
        """The same frames, as soon as their samples have come."""
        if self.kind == "waveform":
            yield from (chunk[:, None] for chunk in chunks)
            return
        held = np.zeros(0, np.float32)
        for chunk in _mirrored(self._emphasised(chunks), self.fft // 2 if self.center else 0):
            held = np.concatenate([held, chunk])
            if len(held) >= self.fft:
                windows = np.lib.stride_tricks.sliding_window_view(held, self.fft)[:: self.hop]
                held = held[len(windows) * self.hop :]
                yield self._transformed(windows)

    def normalized(self, frames: Array) -> Array:
        return (frames - frames.mean(axis=0)) / np.sqrt(frames.var(axis=0) + 1e-7) if self.normalize else frames

    def _emphasised(self, chunks: Iterable[Array]) -> Iterator[Array]:
        last = np.float32(0)
        for chunk in filter(len, chunks):
            yield chunk - np.float32(self.preemphasis) * np.append(last, chunk[:-1])
            last = chunk[-1]

    def _transformed(self, windows: Array) -> Array:
        size = self.window or self.fft
        hann = np.pad(np.hanning(size + 1)[:-1], ((self.fft - size) // 2, (self.fft - size + 1) // 2))
        power = np.abs(np.fft.rfft(windows * hann)).astype(np.float32) ** 2
        logs = np.log(np.maximum(power @ self.filters.T + self.offset, self.floor))
        logs *= {"ln": 1, "log10": 1 / np.log(10), "db": 10 / np.log(10)}[self.log]
        if self.kind == "mfcc":
            cosines = np.cos(np.pi / self.bins * np.outer(np.arange(self.bins) + 0.5, np.arange(self.coefficients)))
            logs = logs @ (cosines / np.linalg.norm(cosines, axis=0))
        return logs.astype(np.float32)


def _mirrored(chunks: Iterable[Array], size: int) -> Iterator[Array]:
    """The chunks with `size` samples reflected at each end of the whole."""
    held, begun = np.zeros(0, np.float32), False
    for chunk in chunks:
        held = np.concatenate([held, chunk])
        if len(held) > size:
            yield chunk if begun else np.pad(held, (size, 0), "reflect")
            held, begun = held[-size - 1 :], True
    if len(held):
        yield held[-2::-1] if begun else np.pad(held, size, "reflect")

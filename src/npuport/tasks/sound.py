"""Reads audio of any rate and channel count, and prepares it for a model."""

import contextlib
import itertools
import math
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from npuport.arrays import Array
from npuport.bundle.task import SoundPreparation
from npuport.errors import InputError, require

MAX_SOUND_SECONDS = 3600
SUFFIXES = (".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav", ".webm")
# FFmpeg's other readers include playlists, which open further files and addresses.
_FORMATS = "aac,aiff,flac,matroska,mov,mp3,ogg,w64,wav"


def pieces(path: str | Path, rate: int) -> Generator[Array, None, None]:
    """The mean of the channels at `rate`, as float32 in -1..1, a little at a time."""
    av = require("av", "audio")
    empty = True
    try:
        with Path(path).open("rb") as file, av.open(file, options={"format_whitelist": _FORMATS}) as container:
            if not container.streams.audio:
                raise InputError(f"{path} has no audio track.")
            for piece in _mono(container.decode(audio=0), rate):
                if not np.isfinite(piece).all():
                    raise InputError(f"{path} is damaged: its audio holds NaN or infinity.")
                empty = False
                yield piece
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} as audio: it is missing, empty or damaged ({cause}).") from error
    if empty:
        raise InputError(f"{path} holds no audio: its length is 0.")


def _mono(frames: Iterable[Any], rate: int) -> Iterator[Array]:
    av = require("av", "audio")
    # A broadcast, or files that were joined, may change format on the way.
    for _, alike in itertools.groupby(frames, lambda each: (each.format.name, each.layout.name, each.sample_rate)):
        resampler = av.AudioResampler(format="flt", rate=rate)
        for frame in itertools.chain(alike, [None]):  # None flushes it
            for block in resampler.resample(frame):
                yield block.to_ndarray().reshape(block.samples, -1).mean(axis=1)


def resampled(chunks: Iterable[Array], given: int, rate: int) -> Iterator[Array]:
    """Mono float32 chunks at the rate `given`, brought to `rate`."""

    def frame(chunk: Array) -> Any:
        made = require("av", "audio").AudioFrame.from_ndarray(np.ascontiguousarray(chunk)[None], "flt", "mono")
        made.sample_rate = given
        return made

    return iter(chunks) if given == rate else _mono(map(frame, filter(len, chunks)), rate)


def raw_pieces(stream: BinaryIO) -> Iterator[Array]:
    """Signed 16-bit little-endian samples, as they arrive."""
    rest, empty = b"", True
    while block := stream.read(2**14):
        if empty and block.startswith((b"RIFF", b"fLaC", b"OggS", b"ID3")):
            raise InputError("Standard input holds an audio file, not raw PCM. Name the file, or use `arecord -t raw`.")
        data, empty = rest + block, False
        rest = data[len(data) // 2 * 2 :]
        yield np.frombuffer(data, "<i2", len(data) // 2)
    if empty:
        raise InputError("Standard input holds no audio: its length is 0.")


def read(path: str | Path, rate: int, length: int | None = None) -> Array:
    """A recording in one array. With `length`, no more than that is decoded."""
    kept, count = [], 0
    with contextlib.closing(pieces(path, rate)) as decoded:
        for piece in decoded:
            kept.append(piece)
            count += len(piece)
            if length is not None and count >= length:
                break
            if length is None and count > MAX_SOUND_SECONDS * rate:
                raise InputError(f"{path} is longer than {MAX_SOUND_SECONDS} seconds, the limit for a recording.")
    return np.concatenate(kept)[:length]


def prepare(path: str | Path, preparation: SoundPreparation) -> Array:
    """The model's input for the start of one recording."""
    shapes = sorted(preparation.shapes, key=math.prod)
    wave = read(path, preparation.rate, math.prod(shapes[-1]))
    if preparation.normalize:
        wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
    shape = next(shape for shape in shapes if math.prod(shape) >= len(wave))
    return np.pad(wave, (0, math.prod(shape) - len(wave))).reshape(shape)

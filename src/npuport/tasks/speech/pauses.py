"""Cuts audio into pieces at its pauses, so that no word spans two of them."""

from collections.abc import Iterable, Iterator

import numpy as np

from npuport.arrays import Array

RATE = 16000
FRAME = 320
SILENT_DB = -80
# Speech rises and falls by far more than this; a hum or a hiss does not.
STEADY_DB = 6
# In frames: a gap between words, the end of a spoken command, and how often live audio is checked for that.
_GAP, _PAUSE, _BLOCK = 12, 35, 5


def levels(wave: Array, span: int = 5) -> Array:
    """For each frame, the power in dB of the `span` frames around it."""
    power = wave[: len(wave) // FRAME * FRAME].reshape(-1, FRAME).var(axis=1) if len(wave) >= FRAME else np.zeros(1)
    padded = np.pad(power, (span // 2, (span - 1) // 2), "edge")
    return 10 * np.log10(np.convolve(padded, np.ones(span) / span, "valid") + 1e-12)


def is_silent(wave: Array) -> bool:
    return bool(levels(wave).max() < SILENT_DB)


def is_steady(wave: Array) -> bool:
    found = levels(wave, _GAP)
    return bool(found.max() - np.percentile(found, 10) < STEADY_DB)


def loud(wave: Array) -> Array:
    """For each frame, whether it is nearer to the loudest audio than to the background."""
    found = np.maximum(levels(wave), SILENT_DB)
    peak, background = found.max(), np.percentile(found, 10)
    return found > max((peak + background) / 2, background + STEADY_DB)


def quietest(wave: Array, start: int, end: int) -> int:
    """The middle of the last of the quietest gaps between two samples."""
    found = levels(wave, _GAP)[start // FRAME : end // FRAME]
    return (start // FRAME + len(found) - 1 - int(found[::-1].argmin())) * FRAME if len(found) else start


def split(chunks: Iterable[Array], longest: int, live: bool) -> Iterator[tuple[int, Array, bool]]:
    """Each piece with the sample at which it starts, and whether it is part of a longer speech.

    Live audio is also cut as soon as a speaker stops. How the audio is chunked makes no difference.
    """
    held, start, size, joined = np.zeros(longest + _BLOCK * FRAME, np.float32), 0, 0, False
    for chunk in chunks:
        while len(chunk):
            taken = chunk[: _BLOCK * FRAME - size % (_BLOCK * FRAME)]
            held[size : size + len(taken)] = taken
            chunk, size = chunk[len(taken) :], size + len(taken)
            if size > longest:
                cut, joined = quietest(held[:size], longest * 2 // 3, longest - _GAP * FRAME), True
                yield start, held[:cut].copy(), True
            elif live and size % (_BLOCK * FRAME) == 0 and _has_stopped(held[:size]):
                cut = size - _GAP * FRAME
                yield start, held[:cut].copy(), joined
                joined = False
            else:
                continue
            held[: size - cut] = held[cut:size]
            start, size = start + cut, size - cut
    if size:
        yield start, held[:size].copy(), joined


def _has_stopped(wave: Array) -> bool:
    heard = loud(wave)
    return bool(heard.sum() >= _GAP // 2 and not heard[-_PAUSE:].any())

"""From audio in any form to segments of text, with either kind of model."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from npuport.arrays import Array
from npuport.bundle.manifest import Manifest
from npuport.errors import InputError
from npuport.tasks import sound
from npuport.tasks.speech.ctc import Ctc
from npuport.tasks.speech.transcript import Options, Segment, SpeechModel
from npuport.tasks.speech.whisper import Whisper

Sound = str | Path | Array | Iterable[Array]
LOWEST_RATE, HIGHEST_RATE = 1000, 768_000


def recogniser_of(manifest: Manifest) -> type[Whisper] | type[Ctc]:
    if not manifest.task or manifest.task.kind not in ("whisper", "ctc"):
        raise InputError("This bundle does not transcribe.\n  Convert a Whisper model, or a CTC one with --task ctc.")
    return Whisper if manifest.task.kind == "whisper" else Ctc


def recognise(model: SpeechModel, audio: Sound, rate: int, options: Options) -> Iterator[Segment]:
    """Wrong options are refused at once; the audio is read only as the segments are asked for."""
    recogniser = recogniser_of(model.manifest)(model, options)
    if isinstance(audio, str | os.PathLike):
        return recogniser.segments(sound.pieces(audio, recogniser.rate))
    if not isinstance(rate, int) or not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise InputError(f"The rate must be a whole number from {LOWEST_RATE} to {HIGHEST_RATE} Hz, not {rate!r}.")
    if not isinstance(audio, Iterable):
        raise InputError(f"The audio must be a path, an array, or an iterable of arrays, not {type(audio).__name__}.")
    chunks = map(_mono, [audio] if hasattr(audio, "shape") else audio)
    return recogniser.segments(sound.resampled(chunks, rate, recogniser.rate))


def _mono(chunk: object) -> Array:
    array = np.asarray(chunk)
    shaped = array.ndim == 1 or (array.ndim == 2 and 1 <= array.shape[1] <= 8)
    if not shaped or not (array.dtype.kind == "f" or array.dtype == np.int16) or not np.isfinite(array).all():
        raise InputError(
            "Audio must be finite floats in -1..1 or int16, as (samples,) or (samples, channels); "
            f"this is {array.dtype} {array.shape}."
        )
    wave = array.astype(np.float32) / (1 if array.dtype.kind == "f" else 2**15)
    return wave.mean(axis=1) if wave.ndim == 2 else wave

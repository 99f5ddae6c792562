"""From text to audio, with either kind of model."""

import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from npuport.arrays import Array
from npuport.errors import InputError, PortError
from npuport.files import write_atomically
from npuport.tasks.synthesis.f5 import F5Script
from npuport.tasks.synthesis.script import Engines, Files, Options, Script, plain
from npuport.tasks.synthesis.vits import VitsScript


def script_of(bundle: Files, text: str, options: Options) -> Script:
    """Everything that can be refused is refused here, before any engine runs."""
    kind = bundle.manifest.task and bundle.manifest.task.kind
    if kind not in ("f5", "vits"):
        raise InputError("This bundle does not speak.\n  Convert an F5-TTS checkpoint or a Piper voice.")
    return (F5Script if kind == "f5" else VitsScript)(bundle, plain(text, "The text"), options)


def pcm(chunk: Array) -> bytes:
    return np.rint(chunk * (2**15 - 1)).astype("<i2").tobytes()


class Speech:
    """Mono audio at `rate`. Iterating gives float32 chunks in -1..1. Each reading makes the same audio again."""

    def __init__(self, script: Script, engines: Engines) -> None:
        self.rate = script.rate
        self._script, self._engines = script, engines

    def __iter__(self) -> Iterator[Array]:
        """Chunks of float32 in -1..1, each as soon as it is made."""
        for chunk in filter(len, self._script.chunks(self._engines)):
            if not np.isfinite(chunk).all():
                raise PortError("The model returned NaN or infinity. Check the bundle with `npuport verify`.")
            yield np.clip(chunk, -1, 1)

    def samples(self) -> Array:
        """Make the whole audio.

        Returns:
            float32 samples in -1..1.

        Raises:
            PortError: The model has failed while it ran.
        """
        return np.concatenate(list(self))

    def save(self, path: str | Path) -> None:
        """Write a 16-bit WAV file, whole or not at all.

        Args:
            path: The file to write.

        Raises:
            InputError: The file cannot be written.
            PortError: The model has failed while it ran.
        """
        with write_atomically(Path(path)) as draft, draft.open("wb") as file, wave.open(file, "wb") as writer:
            writer.setparams((1, 2, self.rate, 0, "NONE", ""))
            for chunk in self:
                writer.writeframes(pcm(chunk))

"""Speaks with F5-TTS, in the voice of a short recording."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from npuport.arrays import Array
from npuport.errors import InputError
from npuport.tasks import sound
from npuport.tasks.speech.transcript import read_settings
from npuport.tasks.synthesis import f5_text, spectra
from npuport.tasks.synthesis.f5_flow import (
    GUIDANCE,
    MODULATION,
    RATE,
    STEPS,
    TICKS,
    VOCABULARY,
    F5Settings,
    Flow,
    Prompt,
)
from npuport.tasks.synthesis.script import Engines, Files, Options, check_symbols, plain
from npuport.tasks.synthesis.spectra import HOP
from npuport.tasks.synthesis.windows import MASK

LOUDNESS = 0.1
"""The RMS to which a quiet voice is raised for the model. The speech is lowered again by as much."""
SILENCE = 10 ** (-42 / 20)
SHORTEST_VOICE, LONGEST_VOICE, LONGEST_FILE, LONGEST_UTTERANCE = 0.3, 12, 60, 22
FADE = int(0.15 * RATE)
MOST_GUIDANCE = 10
# A word or two needs more time than its bytes suggest.
FEW_BYTES, SPEED_OF_FEW = 10, 0.3

log = logging.getLogger(__name__)


def vocode(engines: Engines, settings: F5Settings, mel: Array) -> Array:
    return spectra.waveform(settings.vocoder.whole(engines, mel.T[None], {})[0], settings.margin)


def token_ids(lines: str) -> dict[str, int]:
    return {token: number for number, token in enumerate(lines.removesuffix("\n").split("\n"))}


def bucket_for(bundle: Files, settings: F5Settings, frames: int) -> int:
    """An engine with a dynamic axis needs no padding."""
    sizes = (bucket.shapes[MASK][1] or frames for bucket in bundle.manifest.graphs[settings.parts[0].graph].buckets)
    return min(size for size in sizes if size >= frames)


class F5Script:
    rate = RATE

    def __init__(self, bundle: Files, text: str, options: Options) -> None:
        options.refuse("F5-TTS", "speaker", "phonemes")
        if not isinstance(options.voice, str | os.PathLike) or options.voice_text is None:
            raise InputError(
                'F5-TTS speaks in the voice of a recording. Pass --voice FILE --voice-text "What it says."'
            )
        self._steps = STEPS if options.steps is None else options.steps
        self._guidance = GUIDANCE if options.guidance is None else options.guidance
        if not isinstance(self._steps, int) or not 1 <= self._steps <= TICKS:
            raise InputError(f"The number of steps must be from 1 to {TICKS}, not {self._steps!r}.")
        if not isinstance(self._guidance, int | float) or not 0 <= self._guidance <= MOST_GUIDANCE:
            raise InputError(f"The guidance must be from 0 to {MOST_GUIDANCE}, not {self._guidance!r}.")
        self._bundle, self._seed, self._settings = bundle, options.seed, read_settings(bundle, F5Settings)
        self._ids = token_ids(bundle.file(VOCABULARY).read_text(encoding="utf-8"))
        said = plain(options.voice_text, "The voice's text")
        check_symbols(f5_text.tokens(said), self._ids, "The voice's text")
        check_symbols(f5_text.tokens(text), self._ids, "The text")
        seconds = min(self._settings.lengths[-1] * HOP / RATE, LONGEST_UTTERANCE)
        wave = _voice(options.voice, min(0.75 * seconds, LONGEST_VOICE))
        self._gain = max(LOUDNESS / float(np.sqrt(np.mean(wave**2))), 1)
        self._voice = spectra.log_mel(wave * self._gain, RATE)
        opening, heard = f5_text.as_opening(said), len(wave) / RATE
        most = int(f5_text.size(opening) / heard * (seconds - heard) * options.speed)
        opening += " " * opening[-1].isascii()
        self.utterances = [self._timed(opening, each, options.speed) for each in f5_text.passages(text, most)]
        """The ids and the frames of each, the voice's included."""

    def _timed(self, opening: str, passage: str, speed: float) -> tuple[list[int], int]:
        ids = [self._ids.get(token, 0) for token in f5_text.tokens(opening + passage)]
        heard, size, longest = len(self._voice) - 1, f5_text.size(passage), self._settings.lengths[-1]
        frames = heard + int(heard / f5_text.size(opening) * size / (SPEED_OF_FEW if size < FEW_BYTES else speed))
        if len(ids) >= longest:
            raise InputError("The voice's text is far too long for its recording. Give just what is said in it.")
        return ids, min(max(frames, len(ids) + 1, len(self._voice) + 1), longest)

    def chunks(self, engines: Engines) -> Iterator[Array]:
        return cross_faded(self._waves(engines))

    def _waves(self, engines: Engines) -> Iterator[Array]:
        settings, random = self._settings, np.random.default_rng(self._seed)
        flow = Flow(engines, settings.parts, np.load(self._bundle.file(MODULATION), mmap_mode="r"))
        for number, (ids, frames) in enumerate(self.utterances, 1):
            log.info("Passage %d of %d: %d steps", number, len(self.utterances), self._steps)
            prompt = Prompt(engines, self._voice, ids, frames, bucket_for(self._bundle, settings, frames))
            noise = random.standard_normal((frames, spectra.BINS), np.float32)
            mel = flow.mel(prompt, noise, self._steps, self._guidance)
            yield vocode(engines, settings, mel[len(self._voice) - 1 :]) / self._gain


def _voice(path: str | Path, longest: float) -> Array:
    """Without the silence at its ends, but for a twentieth of a second after it."""
    wave, block = sound.read(path, RATE, LONGEST_FILE * RATE + 1), RATE // 100
    blocks = np.pad(wave, (0, -len(wave) % block)).reshape(-1, block)
    loud = np.flatnonzero(np.sqrt(np.mean(blocks**2, axis=1)) >= SILENCE)
    spoken = wave[loud[0] * block : (loud[-1] + 1) * block] if len(loud) else wave[:0]
    # Cutting it short would leave words in its text that are never heard, and the model would say those first.
    if len(wave) > LONGEST_FILE * RATE or len(spoken) > longest * RATE:
        advice = ", or convert again with longer --lengths" * (longest < LONGEST_VOICE)
        raise InputError(
            f"The voice in {path} is longer than {longest:.1f} seconds, the most that this bundle takes.\n"
            f"  Cut it at the end of a sentence and give the text of that part{advice}."
        )
    if len(spoken) < SHORTEST_VOICE * RATE:
        raise InputError(f"{path} has under {SHORTEST_VOICE} seconds of audio above -42 dB. Record a few seconds.")
    return np.pad(spoken, (0, RATE // 20))


def cross_faded(waves: Iterable[Array]) -> Iterator[Array]:
    held = np.zeros(0, np.float32)
    for wave in waves:
        count = min(len(held), len(wave))
        rising, cut = np.linspace(0, 1, count, dtype=np.float32), len(held) - count
        joined = np.concatenate([held[:cut], held[cut:] * (1 - rising) + wave[:count] * rising, wave[count:]])
        held = joined[-FADE:]
        yield joined[:-FADE]
    yield held

"""Speaks with a Piper voice: durations on the CPU, then the flow and the decoder in windows."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from npuport.arrays import Array, Tensors
from npuport.tasks.speech.transcript import read_settings
from npuport.tasks.synthesis.script import Engines, Files, Options, check_symbols
from npuport.tasks.synthesis.vits_text import Voice
from npuport.tasks.synthesis.windows import Windows

ENCODER = "encoder"
DURATION_NOISE, MEAN, SPREAD, SPEAKER = "duration_noise", "mean", "spread", "speaker"


class VitsSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    voice: Voice
    parts: tuple[Windows, ...] = Field(min_length=1)
    """In turn, from the drawn frames to audio."""


def encoder_inputs(
    voice: Voice, ids: Sequence[int], speed: float, speaker: int, random: np.random.Generator
) -> Tensors:
    scales = voice.inference
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([scales.noise_scale, scales.length_scale / speed, scales.noise_w], np.float32),
        **({"sid": np.array([speaker], np.int64)} if voice.num_speakers > 1 else {}),
        DURATION_NOISE: random.standard_normal((1, 2, len(ids)), np.float32),
    }


def drawn(prior: Tensors, noise: Array) -> tuple[Array, Tensors]:
    """The frames that the flow takes, and what goes beside each window."""
    return prior[MEAN] + noise * prior[SPREAD], {SPEAKER: prior[SPEAKER]} if SPEAKER in prior else {}


def sentence_chunks(
    engines: Engines, settings: VitsSettings, inputs: Tensors, random: np.random.Generator
) -> Iterator[Array]:
    prior = engines.run(inputs, graph=ENCODER)
    frames, beside = drawn(prior, random.standard_normal(prior[MEAN].shape, np.float32))
    for part in settings.parts[:-1]:
        frames = part.whole(engines, frames, beside)
    return map(np.ravel, settings.parts[-1].run(engines, frames, beside))


class VitsScript:
    def __init__(self, bundle: Files, text: str, options: Options) -> None:
        options.refuse("a Piper voice", "voice", "voice_text", "steps", "guidance")
        self._options, self._settings = options, read_settings(bundle, VitsSettings)
        voice = self._settings.voice
        self.rate, self._speaker = voice.audio.sample_rate, voice.speaker_id(options.speaker)
        self._sentences = voice.sentences(text, options.phonemes)
        check_symbols(itertools.chain(*self._sentences), voice.phoneme_id_map, "The text")

    def chunks(self, engines: Engines) -> Iterator[Array]:
        voice, random = self._settings.voice, np.random.default_rng(self._options.seed)
        for sentence in self._sentences:
            inputs = encoder_inputs(voice, voice.ids(sentence), self._options.speed, self._speaker, random)
            yield from sentence_chunks(engines, self._settings, inputs, random)

"""F5-TTS's flow-matching loop, from noise to a mel spectrogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from npuport.arrays import Array, Tensors
from npuport.tasks.synthesis.script import Engines
from npuport.tasks.synthesis.windows import MASK, Windows

TEXT = "text"
VOCABULARY, MODULATION = "vocabulary.txt", "modulation.npy"
RATE = 24_000
STEPS, GUIDANCE = 32, 2.0
TICKS = 64
"""Steps start on this grid. What depends only on the time is a table, in the place of 40% of the weights."""
ROWS_A_BLOCK = 6
# Zheng et al., "Accelerating Flow-Matching-Based Text-to-Speech via Empirically Pruned Step Sampling", in 32nds.
_PRUNED = {
    5: (0, 2, 4, 8, 16),
    6: (0, 2, 4, 6, 8, 16),
    7: (0, 2, 4, 6, 8, 16, 24),
    10: (*range(0, 8, 2), *range(8, 32, 4)),
    12: (*range(0, 16, 2), *range(16, 32, 4)),
    16: (*range(8), *range(8, 16, 2), *range(16, 32, 4)),
}


class StepPart(BaseModel):
    """One of the graphs that make a step in turn, and its rows of the modulation table."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    graph: str
    rows: tuple[NonNegativeInt, PositiveInt]


class F5Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    parts: tuple[StepPart, ...] = Field(min_length=1)
    lengths: tuple[PositiveInt, ...] = Field(min_length=1)
    """Of the buckets, in frames, rising."""
    vocoder: Windows
    margin: NonNegativeInt
    """The samples that the inverse STFT drops at each end."""


def time_at(tick: int | Array) -> Array:
    """Sway sampling with a coefficient of -1, which takes short steps at first."""
    return np.asarray(1 - np.cos(np.pi / 2 * tick / TICKS))


def schedule(steps: int) -> list[int]:
    if steps in _PRUNED:
        return [*(start * TICKS // 32 for start in _PRUNED[steps]), TICKS]
    return [round(step * TICKS / steps) for step in range(steps + 1)]


def filled(array: Array, length: int) -> Array:
    """With zeros up to `length` frames, which lie along the last axis but one."""
    return np.pad(array, [(0, 0)] * (array.ndim - 2) + [(0, length - array.shape[-2]), (0, 0)])


class Prompt:
    """What all steps of an utterance share, for the branch that knows voice and text and the one that does not."""

    def __init__(self, engines: Engines, voice: Array, ids: Sequence[int], frames: int, bucket: int) -> None:
        # Id 0 is the filler, up to the length of the audio.
        tokens = np.pad(np.array(ids, np.int64) + 1, (0, frames - len(ids)))[None]
        made = {name: filled(array, bucket) for name, array in engines.run({"tokens": tokens}, graph=TEXT).items()}
        self.frames, self.voice, self._bucket = frames, voice, bucket
        heard = filled(voice[None], bucket)
        self._branches = (heard, made["text"]), (np.zeros_like(heard), made["no_text"])
        mask = filled(np.ones((1, frames, 1), np.float32), bucket)
        self.beside: Tensors = {"cos": made["cos"], "sin": made["sin"], MASK: mask}

    def inputs(self, mel: Array) -> list[Array]:
        noisy = filled(mel[None].astype(np.float32), self._bucket)
        return [np.concatenate([noisy, *branch], axis=2) for branch in self._branches]


def part_inputs(part: StepPart, frames: Array, modulation: Array, prompt: Prompt) -> Tensors:
    return {"frames": frames, "modulation": np.array(modulation[None, slice(*part.rows)]), **prompt.beside}


@dataclass(frozen=True)
class Flow:
    engines: Engines
    parts: Sequence[StepPart]
    table: Array
    """(TICKS, rows, width)"""

    def velocities(self, prompt: Prompt, mel: Array, tick: int, branches: int = 2) -> list[Array]:
        """`map` gives each branch an NPU core of its own."""
        states = prompt.inputs(mel)[:branches]
        for part in self.parts:
            feeds = [part_inputs(part, state, self.table[tick], prompt) for state in states]
            states = [answer["result"] for answer in self.engines.map(feeds, graph=part.graph)]
        return [state[0, : prompt.frames] for state in states]

    def mel(self, prompt: Prompt, noise: Array, steps: int, guidance: float) -> Array:
        """The whole utterance, which begins with the voice's own frames."""
        mel = noise.copy()
        for tick, following in pairwise(schedule(steps)):
            found = self.velocities(prompt, mel, tick, 2 if guidance else 1)
            mel += float(time_at(following) - time_at(tick)) * (found[0] + guidance * (found[0] - found[-1]))
        mel[: len(prompt.voice)] = prompt.voice
        return mel

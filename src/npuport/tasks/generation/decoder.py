"""Runs a single-step decoder over a cache of keys and values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.errors import PortError
from npuport.tasks.generation.settings import (
    DECODER,
    LOGITS,
    MASK,
    MEMORY_MASK,
    POSITION,
    POSITION_TABLE,
    TOKEN,
    StepSettings,
    tensor_names,
)
from npuport.tasks.interface import Graphs
from npuport.tasks.tokens import HIDDEN, read_table

Rows = list[int]
"""A sequence, as the rows of the cache that its tokens have made."""


class Decoder(Protocol):
    def rewind(self, path: Rows) -> None:
        """Forget every row after this path's last."""

    def extend(self, paths: Sequence[Rows], additions: Sequence[Sequence[int]]) -> tuple[list[Rows], Array]:
        """Add tokens to each path. Returns the longer paths, and the logits of what follows each."""


@dataclass(frozen=True)
class Step:
    """What every sequence of one model shares."""

    settings: StepSettings
    tokens: Array
    positions: Array | None

    @classmethod
    def read(cls, settings: StepSettings, file: Callable[[str], Path]) -> "Step":
        positions = read_table(file(POSITION_TABLE)) if settings.has_positions else None
        return cls(settings, read_table(file(settings.table)), positions)


def check_finite(logits: Array) -> Array:
    if not np.isfinite(logits).all():
        raise PortError("The model gave NaN or infinity. Check the bundle on this machine with `npuport verify`.")
    return logits


class CachedDecoder:
    """Each token that is fed becomes a row, so beams share the rows of their common past. Row 0 is the padding."""

    def __init__(self, model: Graphs, step: Step, memory: Tensors) -> None:
        """`memory` is the encoder's outputs, with a mask if they are padded."""
        self._model, self._step, settings = model, step, step.settings
        self._memory = {name: _freeze(each if name == MEMORY_MASK else each[0]) for name, each in memory.items()}
        self._past, self._new = (tensor_names(prefix, settings.layers) for prefix in ("past", "new"))
        self._cache = np.zeros((len(self._past), settings.heads, 64, settings.head_size), np.float32)
        self._rows = 1

    def rewind(self, path: Rows) -> None:
        self._rows = 1 + max(path, default=0)

    def extend(self, paths: Sequence[Rows], additions: Sequence[Sequence[int]]) -> tuple[list[Rows], Array]:
        paths, logits = [list(path) for path in paths], dict[int, Array]()
        for at in range(max(map(len, additions))):
            going = [number for number, tokens in enumerate(additions) if at < len(tokens)]
            feeds = [self.make_inputs(paths[number], additions[number][at]) for number in going]
            results = self._model.map(feeds, graph=DECODER) if feeds[1:] else [self._model.run(feeds[0], graph=DECODER)]
            for number, outputs in zip(going, results, strict=True):
                paths[number].append(self._add_row(outputs))
                logits[number] = outputs[LOGITS][0]
        return paths, check_finite(np.array([logits[number] for number in range(len(paths))]))

    def make_inputs(self, path: Rows, token: int) -> Tensors:
        """The padding comes first, so that each token keeps its distance from the new one. No engine takes no rows."""
        step = self._step
        length = next((each for each in step.settings.pasts if each >= len(path)), max(len(path), 1))
        rows = np.array([0] * (length - len(path)) + path)
        inputs = {TOKEN: step.tokens[None, [token]], MASK: np.where(rows, 0, HIDDEN)[None]}
        inputs |= {} if step.positions is None else {POSITION: step.positions[None, [len(path)]]}
        floats = {name: values.astype(np.float32) for name, values in inputs.items()}
        return floats | dict(zip(self._past, self._cache.take(rows, 2), strict=True)) | self._memory

    def _add_row(self, outputs: Tensors) -> int:
        if self._rows == self._cache.shape[2]:
            self._cache = np.concatenate([self._cache, np.empty_like(self._cache)], 2)
        self._cache[:, :, self._rows] = [outputs[name] for name in self._new]
        self._rows += 1
        return self._rows - 1


def _freeze(values: Array) -> Array:
    """An engine need not copy such an array again for each token."""
    frozen = np.array(values, np.float32, order="C")
    frozen.flags.writeable = False
    return frozen

"""Runs the decoder of a Whisper bundle before format version 5, which takes token ids, several in one call."""

from collections.abc import Sequence

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.tasks.generation.decoder import Rows, check_finite
from npuport.tasks.generation.settings import DECODER, tensor_names
from npuport.tasks.speech.transcript import SpeechModel
from npuport.tasks.speech.whisper_settings import WhisperSettings

HIDDEN = -1e9


class BatchDecoder:
    """Every token that is fed becomes a row of the cache, and a mask says which rows a token sees.

    So beams share the rows of their common past, and nothing in the cache is ever copied or reordered. Row 0
    holds zeros that no token sees, because an empty cache makes ONNX Runtime 1.24 divide by zero.
    """

    def __init__(self, model: SpeechModel, settings: WhisperSettings, memory: Tensors, beams: int = 1) -> None:
        self._model, self._memory = model, memory
        self._past, self._new = (tensor_names(prefix, settings.layers) for prefix in ("past", "new"))
        shape = (2 * settings.layers, 1 + settings.positions * beams, settings.heads, settings.head_size)
        self._cache = np.zeros(shape, np.float32)
        self._rows = 1

    def rewind(self, path: Rows) -> None:
        """Forget every row after this path's last."""
        self._rows = 1 + max(path, default=0)

    def extend(self, paths: Sequence[Rows], additions: Sequence[Sequence[int]]) -> tuple[list[Rows], Array]:
        """Add tokens to each path. Returns the longer paths, and the logits of what follows each."""
        tokens = [token for addition in additions for token in addition]
        mask = np.full((len(tokens), self._rows + len(tokens)), HIDDEN, np.float32)
        positions: list[int] = []
        longer, scored = [], []
        for path, addition in zip(paths, additions, strict=True):
            for _ in addition:
                at = len(positions)
                positions.append(len(path))
                path = [*path, self._rows + at]
                mask[at, path] = 0
            longer.append(path)
            scored.append(len(positions) - 1)
        numbers = {"tokens": tokens, "positions": positions, "scored": scored}
        feed: Tensors = {name: np.array(values, np.int64) for name, values in numbers.items()}
        feed.update(zip(self._past, self._cache[:, : self._rows], strict=True), mask=mask)
        outputs = self._model.run(feed | self._memory, graph=DECODER)
        for cache, name in zip(self._cache, self._new, strict=True):
            cache[self._rows : self._rows + len(tokens)] = outputs[name]
        self._rows += len(tokens)
        return longer, check_finite(outputs["logits"])

"""Runs a convolutional graph of one width over frames of any length, with no seam."""

from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, model_validator

from npuport.arrays import Array, Tensors
from npuport.tasks.synthesis.script import Engines

FRAMES, MASK, RESULT = "frames", "mask", "result"


class Windows(BaseModel):
    """Each window overlaps the next by as far as the graph sees, so its middle is what one long run would give."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    graph: str
    width: PositiveInt
    reach: NonNegativeInt
    """How many frames to each side a result depends on."""
    scale: PositiveInt = 1
    """Results for each frame."""
    masked: bool = False
    """The graph takes a mask, which makes it blind to the padding."""

    @model_validator(mode="after")
    def _advances(self) -> "Windows":
        if self.stride < 1:
            raise ValueError("a window must be wider than its overlaps")
        return self

    @property
    def stride(self) -> int:
        return self.width - 2 * self.reach

    def spans(self, length: int) -> Iterator[tuple[int, int, int]]:
        """Where each window starts, and the frames whose results it gives.

        Every layer pads with zeros at the ends, which no padding can mimic. So a window ends where the frames do.
        """
        last = length - self.width
        if last < 0 and self.masked:
            yield 0, 0, length
        elif last < 0:
            yield from ((0, 0, length // 2), (last, length // 2, length))
        else:
            done = 0
            while done < length:
                start = min(max(done - self.reach, 0), last)
                end = length if start == last else start + self.width - self.reach
                yield start, done, end
                done = end

    def feeds(self, frames: Array, beside: Tensors) -> Iterator[Tensors]:
        """`frames` is (1, channels, length), and every window is also given `beside`."""
        length = frames.shape[-1]
        for start, _, _ in self.spans(length):
            places = np.arange(start, start + self.width)
            mask = ((places >= 0) & (places < length)).astype(np.float32)[None, None]
            window = frames.take(places, axis=-1, mode="clip") * mask
            yield {FRAMES: window, **({MASK: mask} if self.masked else {}), **beside}

    def run(self, engines: Engines, frames: Array, beside: Tensors) -> Iterator[Array]:
        answers = engines.map(self.feeds(frames, beside), graph=self.graph)
        for (start, begin, end), answer in zip(self.spans(frames.shape[-1]), answers, strict=True):
            yield answer[RESULT][..., (begin - start) * self.scale : (end - start) * self.scale]

    def whole(self, engines: Engines, frames: Array, beside: Tensors) -> Array:
        return np.concatenate(list(self.run(engines, frames, beside)), axis=-1)

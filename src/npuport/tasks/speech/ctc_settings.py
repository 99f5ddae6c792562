"""What a CTC bundle records for its task, and how frames go into its graph and scores come out."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from npuport.arrays import Array, Tensors
from npuport.errors import PortError
from npuport.tasks.speech.front_end import FrontEnd

# Less audio than this may not fill a model's convolutions.
LEAST_SECONDS = 0.5


class InputLayout(BaseModel):
    """Where the frames go in a CTC model's input. Other axes have size 1."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    front_end: FrontEnd
    input: str
    rank: PositiveInt
    time_axis: NonNegativeInt
    width_axis: NonNegativeInt | None
    """A waveform has none."""
    companions: dict[str, Literal["length", "mask"]] = {}
    """Further inputs: `length` takes the number of frames, and `mask` a 1 for each."""
    hides_filling: bool = False
    """Whether the companions count only the audio, but at least 0.5 s, and not the padding."""

    @property
    def least(self) -> int:
        return round(LEAST_SECONDS * self.front_end.frame_rate)

    def shapes(self, length: int) -> dict[str, tuple[int, ...]]:
        sizes = {self.width_axis: self.front_end.width, self.time_axis: length}
        further = {name: (1,) if kind == "length" else (1, length) for name, kind in self.companions.items()}
        return {self.input: tuple(sizes.get(axis, 1) for axis in range(self.rank)), **further}

    def feed(self, frames: Array, length: int) -> Tensors:
        """The graph's inputs for (frames, width), filled up to `length`."""
        frames, shapes = self.front_end.normalized(frames), self.shapes(length)
        told = min(max(len(frames), self.least), length) if self.hides_filling else length
        # Silence would shift the statistics of a model that normalises over time. The audio itself does not.
        frames = np.pad(frames, ((0, length - len(frames)), (0, 0)), "wrap")
        ordered = frames if self.width_axis is None or self.time_axis < self.width_axis else frames.T
        further = {
            name: np.array([told if kind == "length" else np.arange(length) < told], np.int64)
            for name, kind in self.companions.items()
        }
        return {self.input: np.ascontiguousarray(ordered).reshape(shapes[self.input]), **further}


class CtcSettings(InputLayout):
    """The settings of the task `ctc`, whose one graph is `main`.

    If the graph has state, start it at zero, feed `windows[0]` frames a call, and end with a chunk of silence.
    Otherwise normalize the frames, repeat them to fill the smallest window that holds them, and drop the scores of the
    padding. Take the likeliest class of each output frame, merge repeats, and leave out the blank. mel_filters.f32 has
    `bins` × (`fft` / 2 + 1) little-endian floats.
    """

    output: str
    """The scores, as logits or probabilities. Their other long axis is time."""
    class_axis: NonNegativeInt
    blank: NonNegativeInt
    stride: PositiveInt
    """The input frames for each output frame."""
    windows: tuple[PositiveInt, ...] = Field(min_length=1)
    """The lengths of the input in frames, or in samples for a waveform, the shortest first."""

    def scores(self, outputs: Tensors) -> Array:
        """Log-probabilities as (frames, classes), whichever of the usual forms the model ends in."""
        values = np.moveaxis(outputs[self.output], self.class_axis, -1).astype(np.float32)
        values = values.reshape(-1, values.shape[-1])
        if not (values < np.inf).all():
            raise PortError(f'The model gave NaN or infinity in "{self.output}".')
        if values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=0.02):
            values = np.log(np.maximum(values, 1e-30))
        values = np.maximum(values - values.max(axis=1, keepdims=True), -80)
        return values - np.log(np.exp(values).sum(axis=1, keepdims=True))

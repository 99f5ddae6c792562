"""What a bundle records about the work around its model: how files become inputs, and what the outputs mean."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveInt, SerializerFunctionWrapHandler, model_serializer

# Pillow's filters, in its order; then OpenCV's INTER_LINEAR, which does not smooth an image that it shrinks.
Resample = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming", "linear"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class PicturePreparation(_Record):
    """How an image becomes the input named `input`: fit, order the channels, then (pixel - mean) / std."""

    input: str
    dtype: str = "float32"
    layout: Literal["nchw", "nhwc"] = "nchw"
    channels: Literal[1, 3] = 3
    sizes: tuple[tuple[PositiveInt, PositiveInt], ...]
    """Each is a height and a width. An image takes the one nearest its own."""
    crop_from: tuple[PositiveInt, PositiveInt] | PositiveInt | None = None
    """Resize to this height and width, or this shorter side, and cut out the center. Null stretches to the size."""
    crop_rounds: bool = False
    """Whether the crop's offset is rounded half to even, as torchvision does, and not down, as transformers does."""
    letterbox: Literal["corner", "centre"] | None = None
    """Keep the image's proportions, put it at the top left or in the center, and pad with gray 114."""
    resample: Resample = "bilinear"
    """One of Pillow's filters, or `linear` for OpenCV's, which does not smooth an image that it shrinks."""
    bgr: bool = False
    mean: tuple[FiniteFloat, ...] = (0.0,)
    """It is in 0..255 pixel units and in the model's channel order, as `std` is."""
    std: tuple[FiniteFloat, ...] = (1.0,)

    @model_serializer(mode="wrap")
    def _leave_out_unused(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A runtime before format version 6 refuses `crop_rounds`."""
        return {name: value for name, value in serialize(self).items() if name != "crop_rounds" or value}


class SoundPreparation(_Record):
    """How a recording becomes the input named `input`: mono, in -1..1, cut or padded with silence."""

    input: str
    rate: PositiveInt = 16000
    shapes: tuple[tuple[PositiveInt, ...], ...]
    """A recording takes the smallest that holds it, or else the largest."""
    normalize: bool = False
    """Whether it is brought to mean 0 and variance 1."""


class TaskSpec(_Record):
    """The work around the model."""

    kind: str | None = None
    """classify, detect, segment, ocr, embed, generate, whisper, ctc, vits or f5. It is null where images or audio only
    served as samples, and `verify` then prepares new ones alike.
    """
    picture: PicturePreparation | None = None
    sound: SoundPreparation | None = None
    labels: tuple[str, ...] = ()
    """The names of the classes. For CTC, the text that each class writes, where a space parts words."""
    multi_label: bool = False
    """Whether each class is scored on its own (sigmoid), and not against the others (softmax)."""
    settings: dict[str, Any] = {}
    """Each kind of task has its own schema for these."""

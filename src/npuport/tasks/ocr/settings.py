"""What an OCR bundle records for its task, and the names of its graphs and files."""

from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveFloat, PositiveInt

DETECTOR, CLASSIFIER, RECOGNIZER = "detector", "classifier", "recognizer"
CHARACTERS = "characters.json"
"""What each of the recognizer's classes writes. Class 0 is the blank of CTC."""


class Network(BaseModel):
    """One network of an OCR bundle. It takes BGR in NCHW order, as (pixel - mean) / std."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    input: str
    output: str
    sizes: tuple[tuple[PositiveInt, PositiveInt | None], ...] = ()
    """The height and width of each bucket, the smallest first. With none it takes any size, and with None any width."""
    mask: str | None = None
    """A second input, which is 1 in the image and 0 in the padding. A detector's has a value for each square of 32
    pixels, and a recognizer's for each column."""
    classes_first: bool = False
    """Whether a recognizer's output is (1, classes, frames), as an NPU computes it, and not (1, frames, classes)."""
    mean: tuple[FiniteFloat, ...] = (127.5,)
    std: tuple[PositiveFloat, ...] = (127.5,)


class OcrSettings(BaseModel):
    """The settings of the task `ocr`. characters.json has what each class writes, and class 0 is the blank."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    detector: Network | None
    classifier: Network | None
    """Its output is the logits of "upright" and "upside down"."""
    recognizer: Network
    """Its output is logits."""

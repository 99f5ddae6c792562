"""Names what an image shows."""

from dataclasses import dataclass

import numpy as np

from npuport.arrays import Array
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError, PortError
from npuport.tasks.pictures import Picture
from npuport.tasks.vision import VisionModel, label_of, run_on_pictures, task_of

ENDS_IN_SIGMOID = "ends_in_sigmoid"  # the setting of a model whose output needs no activation
_SUM_TOLERANCE = 0.02  # a softmax in fp16 does not sum to exactly 1


@dataclass(frozen=True)
class Prediction:
    """One class of an image."""

    index: int
    label: str
    """It is the index as text, if the bundle has no labels."""
    score: float
    """From 0 to 1."""


def classify(model: VisionModel, picture: Picture, top: int = 5) -> list[Prediction]:
    """Find the likeliest classes of an image.

    Args:
        model: A bundle from `load` whose task is `classify`.
        picture: A file, a Pillow image, or uint8 RGB pixels of the shape (height, width, 3).
        top: How many classes to return.

    Returns:
        The classes with their labels and scores, the best first.

    Raises:
        InputError: The image cannot be read, or the bundle has another task.
        PortError: The model has failed while it ran.
    """
    task, preparation = task_of(model, "classify")
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}.")
    name = model.outputs[0].name
    output = next(run_on_pictures(model, preparation, [picture]))[1][name]
    values = output.astype(np.float64).ravel()
    if output.squeeze().ndim > 1 or (task.labels and len(task.labels) != values.size):
        raise InputError(
            f'"{name}" has shape {output.shape}; expected one score for each of the classes in the labels.'
        )
    if not np.isfinite(values).all():
        raise PortError(f'The model gave NaN or infinity in "{name}".')
    scores = scores_of(values, task)
    best = np.argsort(-values, kind="stable")[:top].tolist()
    return [Prediction(index, label_of(task, index), float(scores[index])) for index in best]


def scores_of(values: Array, task: TaskSpec) -> Array:
    return np.clip(values, 0, 1) if task.settings.get(ENDS_IN_SIGMOID) else probabilities(values, task.multi_label)


def probabilities(values: Array, multi_label: bool) -> Array:
    whole = values.size == 1 or abs(values.sum() - 1) <= _SUM_TOLERANCE
    if not multi_label and whole and values.min() >= 0 and values.max() <= 1:
        return values  # the model ends in its own softmax or sigmoid
    if multi_label or values.size == 1:
        return np.exp(-np.logaddexp(0, -values))
    return np.exp(values - np.logaddexp.reduce(values))

"""Reads the text in an image."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npuport.arrays import Array
from npuport.errors import InputError
from npuport.tasks.interface import Graphs, TaskModel, read_task
from npuport.tasks.ocr.lines import read_lines, turn_upright
from npuport.tasks.ocr.regions import cut_out, find_regions, prepare_page
from npuport.tasks.ocr.settings import CHARACTERS, OcrSettings
from npuport.tasks.pictures import Picture, pixels_of

THRESHOLD = 0.5


@dataclass(frozen=True)
class TextLine:
    """One line of text."""

    text: str
    score: float
    """The mean probability of its characters, from 0 to 1."""
    corners: tuple[tuple[float, float], ...]
    """Four points (x, y) in the image's pixels, clockwise from the top left."""


def ocr(model: TaskModel, image: Picture, threshold: float = THRESHOLD) -> list[TextLine]:
    """Read the text in an image. A bundle without a detector takes the whole image as one line.

    Args:
        model: A bundle from `load` whose task is `ocr`.
        image: A file, a Pillow image, or uint8 RGB pixels of the shape (height, width, 3).
        threshold: Lines with a lower score are left out.

    Returns:
        The lines in rows from the top, and within a row from the left. A blank page has none.

    Raises:
        InputError: The image cannot be read, or the bundle has another task.
        PortError: A network has failed while it ran.
    """
    settings = read_task(model, "ocr", OcrSettings)
    if not 0 <= threshold <= 1:
        raise InputError(f"The threshold must be from 0 to 1, not {threshold}.")
    lines = read_image(model, settings, json.loads(model.file(CHARACTERS).read_bytes()), pixels_of(image))
    return [line for line in lines if line.score >= threshold]


def find_lines(model: Graphs, settings: OcrSettings, pixels: Array) -> tuple[list[Array], list[Array]]:
    """The corners of each line in the image, and each line's own image."""
    if not settings.detector:
        return [np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * pixels.shape[1::-1]], [np.ascontiguousarray(pixels)]
    page = prepare_page(pixels)
    regions = find_regions(model, settings.detector, page)
    return list(map(page.to_image, regions)), [cut_out(page, corners) for corners in regions]


def read_image(model: Graphs, settings: OcrSettings, characters: Sequence[str], pixels: Array) -> list[TextLine]:
    return read_cut_lines(model, settings, characters, *find_lines(model, settings, pixels))


def read_cut_lines(
    model: Graphs, settings: OcrSettings, characters: Sequence[str], places: Sequence[Array], lines: Sequence[Array]
) -> list[TextLine]:
    lines = turn_upright(model, settings.classifier, lines) if settings.classifier else lines
    return [
        TextLine(text, score, tuple((round(float(x), 2), round(float(y), 2)) for x, y in corners))
        for (text, score), corners in zip(
            read_lines(model, settings.recognizer, characters, lines), places, strict=True
        )
        if text.strip()
    ]

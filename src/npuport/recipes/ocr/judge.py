"""The gate of an OCR bundle's task: its lines and characters against those of the original networks."""

import contextlib
import difflib
import json
from collections.abc import Mapping, Sequence

import numpy as np

from npuport.arrays import Array
from npuport.options import Request
from npuport.parity.record import Example, Metric, TaskParity
from npuport.recipes.image_samples import read_images, render_text
from npuport.recipes.images import find_worst
from npuport.recipes.ocr.original import Original
from npuport.runtime.model import Model
from npuport.tasks.ocr import TextLine, ocr, read_image
from npuport.tasks.ocr.settings import CHARACTERS
from npuport.tasks.pictures import Picture, pixels_of

# In per cent, for a bundle in floats and for one with INT8 layers.
MOST_CHARACTERS, MOST_LINES = (1.0, 2.0), (2.0, 4.0)
# One pixel more or less in a box can change a reading, so this many may differ in any set of samples.
FREE_CHARACTERS, FREE_LINES = 3, 1
# Text that both read with a lower score is a guess, and is not compared.
SURE = 0.9

Pair = tuple[TextLine | None, TextLine | None]


def list_pages(request: Request, whole: bool) -> dict[str, Picture]:
    """The samples, or else rendered text: pages if `whole`, and otherwise single lines."""
    return read_images(request) or {f"rendered text {n + 1}": render_text(n, 6 if whole else 1) for n in range(8)}


def read_pages(original: Original, characters: Sequence[str], pages: Mapping[str, Picture]) -> list[list[TextLine]]:
    with contextlib.closing(original):
        return [read_image(original.graphs, original.settings, characters, pixels_of(each)) for each in pages.values()]


def judge_bundle(original: Original, pages: Mapping[str, Picture], model: Model) -> TaskParity:
    return compare_pages(pages, read_pages(original, json.loads(model.file(CHARACTERS).read_bytes()), pages), model)


def compare_pages(pages: Mapping[str, Picture], expected: Sequence[Sequence[TextLine]], model: Model) -> TaskParity:
    paired = [pair_lines(lines, ocr(model, page, 0)) for page, lines in zip(pages.values(), expected, strict=True)]
    differing = [sum(map(count_differences, pairs)) for pairs in paired]
    every, level = [pair for pairs in paired for pair in pairs], bool(model.manifest.int8_share)
    lines = [line for line, _ in every if line]

    def share(name: str, count: int, total: int, most: float, free: int) -> Metric:
        value, limit = 100 * count / max(total, 1), max(most, 100 * free / max(total, 1))
        return Metric(name=f"{name}, % of {total}", value=value, limit=limit, passed=value <= limit)

    def make_example(index: int) -> Example:
        changed = [pair for pair in paired[index] if count_differences(pair)] or paired[index]
        before, after = (
            "\n".join(line.text if (line := pair[side]) else "" for pair in changed[:8]) for side in (0, 1)
        )
        name, caption = list(pages)[index].encode(errors="replace").decode(), f"{differing[index]} characters differ"
        return Example(sample=name, caption=caption, kind="text", original=before, ported=after)

    written, unmatched = sum(len(_squeeze(line)) for line in lines), sum(None in pair for pair in every)
    metrics = (
        share("characters that differ", sum(differing), written, MOST_CHARACTERS[level], FREE_CHARACTERS),
        share("lines lost or added", unmatched, len(lines), MOST_LINES[level], FREE_LINES),
    )
    unproven = None if lines else "No text was compared, because the original reads none in the samples with certainty."
    worst = tuple(map(make_example, find_worst(differing)))
    return TaskParity(samples=len(pages), metrics=metrics, worst=worst, unproven=unproven)


def find_changed_share(expected: Sequence[Sequence[TextLine]], found: Sequence[Sequence[TextLine]]) -> float:
    """The per cent of the characters that differ between two readings of some pages, as the gate counts them."""
    pairs = [pair for pages in zip(expected, found, strict=True) for pair in pair_lines(*pages)]
    return 100 * sum(map(count_differences, pairs)) / max(sum(len(_squeeze(line)) for line, _ in pairs), 1)


def pair_lines(expected: Sequence[TextLine], found: Sequence[TextLine]) -> list[Pair]:
    """By their places. A line that has no partner is paired with None."""
    left, pairs = list(found), list[Pair]()
    for line in expected:
        nearest = max(left, key=lambda other: _overlap(line, other), default=None)
        pairs.append((line, left.pop(left.index(nearest)) if nearest and _overlap(line, nearest) > 0.5 else None))
    pairs += [(None, line) for line in left]
    return [pair for pair in pairs if max(line.score for line in pair if line) >= SURE]


def count_differences(pair: Pair) -> int:
    changes = difflib.SequenceMatcher(None, _squeeze(pair[0]), _squeeze(pair[1]), autojunk=False).get_opcodes()
    return sum(max(end - start, stop - begin) for kind, start, end, begin, stop in changes if kind != "equal")


def _squeeze(line: TextLine | None) -> str:
    return " ".join(line.text.split()) if line else ""


def _overlap(one: TextLine, other: TextLine) -> float:
    corners: Array = np.array([one.corners, other.corners])
    low, high = corners.min(1), corners.max(1)
    shared = np.maximum(high.min(0) - low.max(0), 0).prod()
    return float(shared / max((high - low).prod(1).sum() - shared, 1))

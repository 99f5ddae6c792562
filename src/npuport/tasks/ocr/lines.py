"""Turns images of single lines upright, and reads them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.errors import InputError, PortError, require
from npuport.tasks.interface import Graphs
from npuport.tasks.ocr.settings import CLASSIFIER, RECOGNIZER, Network
from npuport.tasks.ocr.tiles import cut_axis, normalize
from npuport.tasks.tokens import pad_to

# The recognizers are trained on lines that are padded to this width.
NARROWEST = 320
# A longer line is read in pieces, also where any width would do, since attention takes memory by its square.
WIDEST, MOST_WIDTH = 4096, 100_000
# The difference of the logits at which a line is upside down with a probability of 0.9.
UPSIDE_DOWN = math.log(9)


def scale_line(line: Array, network: Network, widest: int | None = None) -> Array:
    """At the network's height. Only a line above `widest` loses its proportions."""
    height = network.sizes[0][0]
    width = math.ceil(height * (line.shape[1] / len(line)))
    if width > MOST_WIDTH and not widest:
        raise InputError(f"An image of {line.shape[1]}×{len(line)} pixels is too long for one line of text.")
    return normalize(require("cv2", "vision").resize(line, (min(width, widest or width), height)), network)


def prepare_for_classifier(line: Array, network: Network) -> Array:
    width = network.sizes[0][1] or NARROWEST
    return pad_to(scale_line(line, network, width), width)


def turn_upright(model: Graphs, network: Network, lines: Sequence[Array]) -> list[Array]:
    results = model.map(({network.input: prepare_for_classifier(line, network)} for line in lines), graph=CLASSIFIER)
    return [
        np.ascontiguousarray(line[::-1, ::-1]) if np.diff(result[network.output]).item() > UPSIDE_DOWN else line
        for line, result in zip(lines, results, strict=True)
    ]


def feed_line(values: Array, network: Network, width: int) -> Tensors:
    """The recognizer's inputs for a scaled line that is at most `width` wide."""
    feed = {network.input: pad_to(values, width)}
    if network.mask:
        feed[network.mask] = (np.arange(width) < max(values.shape[3], NARROWEST)).astype(np.float32)[None, None, None]
    return feed


def cut_pieces(values: Array, network: Network) -> Iterator[tuple[Tensors, slice]]:
    """The recognizer's inputs for a scaled line, each with the columns whose result is kept."""
    length = values.shape[3]
    widths = [width or min(max(length, NARROWEST), WIDEST) for _, width in network.sizes]
    width = next((each for each in widths if each >= length), widths[-1])
    for start, kept in cut_axis(length, width):
        # A character may be written just after the line's end.
        stop = width if start + kept.stop == length else kept.stop
        yield feed_line(values[..., start : start + width], network, width), slice(kept.start, stop)


def read_lines(
    model: Graphs, network: Network, characters: Sequence[str], lines: Sequence[Array]
) -> list[tuple[str, float]]:
    """The text of each line by greedy CTC decoding, and the mean probability of its characters."""
    owners: list[tuple[int, slice, int]] = []

    def list_inputs() -> Iterator[dict[str, Array]]:
        for number, line in enumerate(lines):
            for feed, kept in cut_pieces(scale_line(line, network), network):
                owners.append((number, kept, feed[network.input].shape[3]))
                yield feed

    texts, scores, last = [""] * len(lines), np.zeros((len(lines), 2)), [0] * len(lines)
    for at, result in enumerate(model.map(list_inputs(), graph=RECOGNIZER)):
        (number, kept, width), logits = owners[at], result[network.output][0]
        logits = logits.T if network.classes_first else logits
        logits = logits[kept.start * len(logits) // width : kept.stop * len(logits) // width]
        if not np.isfinite(peaks := logits.max(1, keepdims=True)).all():
            raise PortError("The recognizer gave NaN or infinity. Check the bundle with `npuport verify`.")
        best = (logits == peaks).argmax(1)  # Across the layout in memory, argmax first copies its input.
        written = (best != 0) & (np.diff(best, prepend=last[number]) != 0)
        scores[number] += (1 / np.exp(logits[written] - peaks[written]).sum(1)).sum(), written.sum()
        texts[number] += "".join(characters[each] for each in best[written])
        last[number] = best[-1]
    return [(text, float(total / max(count, 1))) for text, (total, count) in zip(texts, scores, strict=True)]

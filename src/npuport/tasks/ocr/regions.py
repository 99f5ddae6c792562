"""Finds the lines of text on a page with a DB detector. The sizes and thresholds are RapidOCR's defaults."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.errors import PortError, require
from npuport.tasks.interface import Graphs
from npuport.tasks.ocr.settings import DETECTOR, Network
from npuport.tasks.ocr.tiles import GRID, cut_axis, normalize

LONGEST_SIDE, SHORTEST_SIDE = 2000, 30
# A page that is this many times as wide as high gets black bands, since the detector misses text that fills it.
WIDEST = 8
# The detector sees the page with at least this shorter side, unless that makes more than this many pixels.
DETECTED_SIDE, MOST_DETECTED_PIXELS = 736, 4_500_000
TEXT_PIXEL, TEXT_REGION, THINNEST, MOST_REGIONS = 0.3, 0.5, 3, 1000
# The detector marks a shrunken line. It grows again by this many times its area over its perimeter.
GROWTH = 1.6
# PaddleOCR's arcs are this near to a circle, in pixels. Other arcs move some boxes by a pixel, which changes readings.
ARC_ERROR = 0.25
# Lines whose tops are nearer than this many pixels are in one row.
SAME_ROW = 10
# A region that is this many times as high as wide holds vertical text.
VERTICAL = 1.5


@dataclass(frozen=True)
class Page:
    """The image from which lines are cut out."""

    pixels: Array
    top: int
    scale: tuple[float, float]
    size: tuple[int, int]
    """The width and height of the user's image."""

    def to_image(self, corners: Array) -> Array:
        return ((corners - (0, self.top)) * self.scale).clip(0, self.size)


def _opencv() -> Any:
    return require("cv2", "vision")


def _rescale(pixels: Array, factor: float) -> Array:
    size = tuple(max(round(int(side * factor) / GRID), 1) * GRID for side in pixels.shape[1::-1])
    return _opencv().resize(pixels, size)


def prepare_page(image: Array) -> Page:
    pixels = image
    if max(pixels.shape[:2]) > LONGEST_SIDE:
        pixels = _rescale(pixels, LONGEST_SIDE / max(pixels.shape[:2]))
    if min(pixels.shape[:2]) < SHORTEST_SIDE:
        pixels = _rescale(pixels, min(SHORTEST_SIDE / min(pixels.shape[:2]), 2 * LONGEST_SIDE / max(pixels.shape[:2])))
    height, width = pixels.shape[:2]
    is_strip = height <= SHORTEST_SIDE or width > WIDEST * height
    band = (2 * max(width // WIDEST, SHORTEST_SIDE) - height) // 2 if is_strip else 0
    pixels = np.pad(pixels, [(band, band), (0, 0), (0, 0)]) if band else np.ascontiguousarray(pixels)
    return Page(pixels, band, (image.shape[1] / width, image.shape[0] / height), (image.shape[1], image.shape[0]))


def scale_for_detector(page: Page) -> Array:
    height, width = page.pixels.shape[:2]
    wanted = max(DETECTED_SIDE / min(height, width), 1)
    return _rescale(page.pixels, min(wanted, math.sqrt(MOST_DETECTED_PIXELS / (height * width))))


def cut_tiles(pixels: Array, network: Network) -> Iterator[tuple[Tensors, tuple[slice, slice], tuple[int, int]]]:
    """Each input of the detector, the part of its result that is kept, and where the tile starts."""

    def rank(size: Sequence[int]) -> tuple[bool, int]:
        """A size that holds the whole page comes first, since tiles change the detector's global averages."""
        tiles = math.prod(len(list(cut_axis(length, side))) for length, side in zip(pixels.shape, size, strict=False))
        return tiles > 1, tiles * math.prod(size)

    sizes = [(height, width or pixels.shape[1]) for height, width in network.sizes]
    height, width = min(sizes or [pixels.shape[:2]], key=rank)
    for row, column in itertools.product(cut_axis(len(pixels), height), cut_axis(pixels.shape[1], width)):
        tile = pixels[row.start : row.start + height, column.start : column.start + width]
        values, margins = (
            normalize(tile, network),
            [(0, 0), (0, 0), (0, height - len(tile)), (0, width - tile.shape[1])],
        )
        if network.mask:
            mask = np.pad(np.ones_like(values[:, :1, ::GRID, ::GRID]), np.array(margins) // GRID)
            feed = {network.input: np.pad(values, margins), network.mask: mask}
        else:  # The detector averages over all that it sees, and a mirror image changes those averages least.
            feed = {network.input: np.pad(values, margins, "symmetric") if np.any(margins) else values}
        yield feed, (row.kept, column.kept), (row.start, column.start)


def find_regions(model: Graphs, network: Network, page: Page) -> list[Array]:
    """The corners of each line, clockwise from its top left. The lines are in rows from the top, each from the left."""
    pixels = scale_for_detector(page)
    scores, (tiles, places) = np.empty(pixels.shape[:2], np.float32), itertools.tee(cut_tiles(pixels, network))
    results = model.map((feed for feed, *_ in tiles), graph=DETECTOR)
    for result, (_, kept, (top, left)) in zip(results, places, strict=True):
        scores[top:, left:][kept] = result[network.output][0, 0][kept]
    if not np.isfinite(scores).all():
        raise PortError("The detector gave NaN or infinity. Check the bundle on this machine with `npuport verify`.")
    size, regions = np.array(page.pixels.shape[1::-1]), []
    for corners in itertools.islice(_find_boxes(scores), MOST_REGIONS):
        corners = _order_corners(np.rint(corners / scores.shape[::-1] * size).clip(0, size)).clip(0, size - 1)
        if min(np.linalg.norm(corners[[1, 3]] - corners[0], axis=1)) >= THINNEST + 1:
            regions.append(corners.astype(np.float32))
    regions.sort(key=lambda corners: corners[0, 1])
    rows = np.cumsum(np.diff([corners[0, 1] for corners in regions], prepend=0) >= SAME_ROW)
    return [regions[at] for at in sorted(range(len(regions)), key=lambda at: (rows[at], regions[at][0, 0]))]


def _find_boxes(scores: Array) -> Iterator[Array]:
    cv2 = _opencv()
    marked = cv2.dilate((scores > TEXT_PIXEL).view(np.uint8), np.ones((2, 2), np.uint8))
    outlines, nesting = cv2.findContours(marked, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for number, outline in enumerate(outlines):
        box, is_hole = cv2.minAreaRect(outline), nesting[0, number, 3] >= 0
        if is_hole or min(box[1]) < THINNEST or _find_mean(scores, corners := cv2.boxPoints(box)) < TEXT_REGION:
            continue
        grown = cv2.minAreaRect(_grow(_order_corners(corners), GROWTH * math.prod(box[1]) / (2 * sum(box[1]))))
        if min(grown[1]) >= THINNEST + 2:
            yield cv2.boxPoints(grown)


def _find_mean(scores: Array, corners: Array) -> float:
    last = np.array(scores.shape[::-1]) - 1
    (left, top), (right, bottom) = np.clip([np.floor(corners.min(0)), np.ceil(corners.max(0))], 0, last).astype(int)
    inside = np.zeros((bottom - top + 1, right - left + 1), np.uint8)
    _opencv().fillPoly(inside, (corners - np.array([left, top], np.float32)).astype(np.int32)[None], 1)
    return float(_opencv().mean(scores[top : bottom + 1, left : right + 1], inside)[0])


def _grow(corners: Array, distance: float) -> Array:
    """Whole pixels on the outline that lies this far outside a box, with arcs at its corners."""
    whole = np.trunc(corners) @ [1, 1j]
    outward = np.angle((np.roll(whole, -1) - whole) * -1j)
    before = np.roll(outward, 1)
    step = 2 * math.acos(1 - ARC_ERROR / max(distance, 1))
    counts = np.maximum(np.rint((outward - before) % (2 * np.pi) / step), 1)
    arcs = (
        np.append(first + step * np.arange(n), last) for first, last, n in zip(before, outward, counts, strict=True)
    )
    points = np.concatenate([corner + distance * np.exp(1j * arc) for corner, arc in zip(whole, arcs, strict=True)])
    return np.rint(np.stack([points.real, points.imag], 1)).astype(np.int32)


def _order_corners(corners: Array) -> Array:
    pairs = corners[np.argsort(corners[:, 0], kind="stable")].reshape(2, 2, 2)
    (top_left, bottom_left), (top_right, bottom_right) = (sorted(pair, key=lambda point: point[1]) for pair in pairs)
    return np.array([top_left, top_right, bottom_right, bottom_left])


def cut_out(page: Page, corners: Array) -> Array:
    """The region as an image in which its text runs along the width."""
    cv2, sides = _opencv(), np.linalg.norm(corners - np.roll(corners, -1, 0), axis=1)
    width, height = int(max(sides[::2])), int(max(sides[1::2]))
    upright = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    move = cv2.getPerspectiveTransform(corners, upright)
    line = cv2.warpPerspective(page.pixels, move, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    return np.ascontiguousarray(np.rot90(line)) if height >= VERTICAL * width else line

"""Runs a network of fixed size on an image of any size."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npuport.arrays import Array
from npuport.tasks.ocr.settings import Network

# Tiles start at multiples of the networks' largest stride, so that each pixel has the same place in their grids.
GRID = 32
# The most that is dropped at an inner edge of a tile, where the network lacks context.
MARGIN = 64


class Tile(NamedTuple):
    start: int
    kept: slice
    """Within the tile."""


def cut_axis(length: int, size: int) -> Iterator[Tile]:
    """The fewest tiles that overlap enough. Neighbors meet in the middle of their overlap."""
    step = max(size - 2 * min(MARGIN, size // 4), GRID) // GRID
    last = max(-(-(length - size) // GRID), 0)
    gaps = -(-last // step)
    starts = [number * last // max(gaps, 1) * GRID for number in range(gaps + 1)]
    seams = [0, *((one + size + other) // 2 for one, other in itertools.pairwise(starts)), length]
    for start, begin, end in zip(starts, seams, seams[1:], strict=False):
        yield Tile(start, slice(begin - start, end - start))


def normalize(pixels: Array, network: Network) -> Array:
    """RGB pixels as the network's input."""
    planes = np.moveaxis(pixels[..., ::-1], 2, 0).astype(np.float32, order="C")
    planes -= np.array(network.mean, np.float32).reshape(-1, 1, 1)
    planes /= np.array(network.std, np.float32).reshape(-1, 1, 1)
    return planes[None]

"""Gives an OCR network of fixed size a mask of its padding, so that it answers as the original does without padding."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array, Runner, Tensors
from npuport.errors import NpuportError
from npuport.graph.masked_padding import mask_line_padding, mask_padding
from npuport.graph.simplify.prepare import prepare
from npuport.recipes.ocr.original import OriginalNetwork
from npuport.reference.onnx import open_original
from npuport.tasks.ocr.lines import feed_line
from npuport.tasks.ocr.regions import cut_tiles
from npuport.tasks.ocr.settings import Network
from npuport.tasks.ocr.tiles import GRID
from npuport.tasks.tokens import pad_to

MASK = "mask"
# No network has 67, 134, 268 or 536 channels.
_TELLING_WIDTH = 536


@dataclass(frozen=True)
class Masked:
    """A network with a mask, its file, and what it must equal."""

    network: Network
    path: Path
    reference: Runner


@dataclass(frozen=True)
class _Unpadded:
    """The original on the part of its input that the mask leaves, with zeros in the rest of its result."""

    original: Runner
    input: str
    strides: Mapping[int, int]
    """For each of the result's last axes that runs along the image, the pixels of one step."""

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        image, mask = inputs[self.input], inputs[MASK][0, 0]
        height, width = (np.argwhere(mask)[-1] + 1) * image.shape[2:] // mask.shape
        ((name, result),) = self.original.run({self.input: image[..., :height, :width]}).items()
        for axis, stride in self.strides.items():
            result = pad_to(result, image.shape[axis] // stride, axis)
        return {name: result}

    def close(self) -> None:
        self.original.close()


def mask_detector(original: OriginalNetwork, network: Network, pixels: Array, path: Path) -> Masked | None:
    """A detector's global averages would see the padding, which moves its boxes enough to change hard readings."""
    network = network.model_copy(update={"mask": MASK})
    small = network.model_copy(update={"sizes": ((10 * GRID, 11 * GRID),)})
    feed = next(cut_tiles(pixels[: 7 * GRID, : 9 * GRID], small))[0]
    with contextlib.suppress(NpuportError):
        model = prepare(original.path, {original.input: (1, 3, 8 * GRID, 12 * GRID)}, {}, [original.output]).model
        mask_padding(model, MASK, GRID)
        masked = Masked(network, path, _Unpadded(original, original.input, {-2: 1, -1: 1}))
        return masked if _holds(masked, model, [feed]) else None
    return None


def mask_recognizer(unmasked: Path, network: Network, path: Path) -> Masked | None:
    """`unmasked` returns (1, classes, frames). Attention would see the padding, which can cost a line its spaces."""
    network, height = network.model_copy(update={"mask": MASK}), network.sizes[0][0]
    noise = np.random.default_rng(0).uniform(-1, 1, (1, 3, height, 400)).astype(np.float32)
    feeds = [feed_line(noise[..., :width], network, 448) for width in range(393, 401)]
    with contextlib.suppress(NpuportError), contextlib.closing(open_original(unmasked)) as original:
        model = prepare(unmasked, {network.input: (1, 3, height, _TELLING_WIDTH)}, {}, [network.output]).model
        frames = original.run({network.input: noise})[network.output].shape[-1]
        mask_line_padding(model, MASK)
        masked = Masked(network, path, _Unpadded(original, network.input, {-1: noise.shape[-1] // frames}))
        return masked if _holds(masked, model, feeds) else None
    return None


def _holds(masked: Masked, model: ir.Model, feeds: list[Tensors]) -> bool:
    ir.save(model, masked.path)
    with contextlib.closing(open_original(masked.path)) as engine:
        pairs = [[each.run(feed)[masked.network.output] for each in (engine, masked.reference)] for feed in feeds]
    return all(
        found.shape == expected.shape and np.allclose(found, expected, atol=1e-3 * max(np.abs(expected).max(), 1))
        for found, expected in pairs
    )

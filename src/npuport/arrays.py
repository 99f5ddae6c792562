"""The types in which tensors travel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Shape = tuple[int, ...]


class Runner(Protocol):
    """Anything that computes named arrays from named arrays: an engine, a whole bundle, or the original model."""

    def run(self, inputs: Mapping[str, Array]) -> Tensors: ...

    def close(self) -> None: ...


def is_frozen(array: Any) -> bool:
    """Whether the array that owns these values is read-only. A read-only view of a camera's buffer is not."""
    owner = array if getattr(array, "base", None) is None else array.base
    return isinstance(owner, np.ndarray) and owner.flags.owndata and not owner.flags.writeable


def find_image_axes(shape: Shape) -> tuple[int, int] | None:
    """The axes of the height and the width, if this is the shape of images or masks in NCHW or NHWC."""
    for channels, axes in ((1, (2, 3)), (3, (1, 2))):
        if len(shape) == 4 and shape[channels] <= 4 and min(shape[axis] for axis in axes) >= 8:
            return axes
    return None


@dataclass(frozen=True)
class FunctionRunner:
    """A function as a runner. Whatever it uses is closed by its owner."""

    function: Callable[[Mapping[str, Array]], Tensors]

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        return self.function(inputs)

    def close(self) -> None:
        """Nothing is open."""


def fits(shapes: Mapping[str, Shape], bucket: Mapping[str, Sequence[int | None]]) -> bool:
    """Whether inputs have a bucket's shapes, in which None is any size."""
    return all(
        len(shapes[name]) == len(sizes) and fill(sizes, shapes[name]) == shapes[name] for name, sizes in bucket.items()
    )


def fill(sizes: Sequence[int | None], actual: Shape) -> Shape:
    return tuple(own if size is None else size for size, own in zip(sizes, actual, strict=True))

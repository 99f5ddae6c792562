"""A model's inputs, and the sizes that --shape gives to their dynamic axes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuport.errors import InputError
from npuport.npz import MAX_SAMPLE_BYTES
from npuport.options import Shapes

Sizes = tuple[tuple[int, ...], ...]  # for each axis, the sizes that it may take, rising; () where it is open


@dataclass(frozen=True)
class Port:
    """One input. A dynamic axis is None, and so is a shape of unknown rank."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] | None


def parse_shapes(texts: Sequence[str]) -> dict[str, tuple[int | tuple[int, ...], ...]]:
    """Read --shape values such as "x=1,3,32,160|320". Naming an input again adds sizes."""
    found: dict[str, list[set[int]]] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        axes = [re.split("[|/]", axis) for axis in re.split("[,xX×]", value.strip(" []()").rstrip(","))]
        if not name.strip() or not all(re.fullmatch(r"\s*0*[1-9][0-9]{0,17}\s*", n) for axis in axes for n in axis):
            raise InputError(
                f'--shape "{text}" is not a name and sizes of 1 or more.\n'
                "  Write it as --shape images=1,3,640,640, or with several sizes as --shape x=1,3,32,160/320."
            )
        known = found.setdefault(name.strip(), [set() for _ in axes])
        if len(known) != len(axes):
            raise InputError(f'--shape gives "{name}" both {len(known)} and {len(axes)} axes.')
        for sizes, axis in zip(known, axes, strict=True):
            sizes.update(map(int, axis))
    return {
        name: tuple(min(sizes) if len(sizes) == 1 else tuple(sorted(sizes)) for sizes in axes)
        for name, axes in found.items()
    }


def show(sizes: Sizes | None) -> str:
    if sizes is None:
        return "any shape"
    return "(" + ", ".join("|".join(map(str, axis)) or "?" for axis in sizes) + ")"


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "nothing"


def check_names(flag: str, given: Mapping[str, Any], names: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"{flag} names {quoted(unknown)}, but the model's inputs are {quoted(names)}.")


def sizes_of(port: Port, shapes: Shapes) -> Sizes | None:
    """The sizes that the model and --shape together allow, or None if not even the rank is known."""
    declared = None if port.shape is None else tuple(() if size is None else (size,) for size in port.shape)
    if port.name not in shapes:
        return declared
    listed = [np.ravel(axis).tolist() for axis in shapes[port.name]]
    if not all(axis and all(isinstance(n, int) and n > 0 for n in axis) for axis in listed):
        raise InputError(f'--shape gives "{port.name}" {shapes[port.name]}; each size must be a whole number above 0.')
    asked = tuple(tuple(sorted(set(axis))) for axis in listed)
    if declared is not None and (
        len(declared) != len(asked) or any(fixed and fixed != axis for fixed, axis in zip(declared, asked, strict=True))
    ):
        raise InputError(
            f'--shape gives "{port.name}" {show(asked)}, but the model takes {show(declared)}. '
            "Only the axes shown as ? can be chosen."
        )
    check_size(port, [axis[-1] for axis in asked])
    return asked


def pinned_sizes(port: Port, shapes: Shapes) -> Sizes:
    """The sizes of every axis where no sample can tell them. An open leading axis is a batch of 1."""
    sizes = sizes_of(port, shapes)
    if sizes is None or not all(sizes[1:]):
        raise InputError(
            f'The model leaves the shape of "{port.name}" dynamic: it takes {show(sizes)}.\n'
            f"  Give .npz files with --samples, or the sizes with {shape_flag(port.name, sizes)}"
        )
    sizes = tuple(axis or (1,) for axis in sizes)
    check_size(port, [axis[-1] for axis in sizes])
    return sizes


def shape_flag(name: str, sizes: Sizes | None) -> str:
    axes = [str(axis[0]) if axis else "N" if index else "1" for index, axis in enumerate(sizes or ((), ()))]
    return f"--shape {name}={','.join(axes)}"


def check_size(port: Port, shape: Sequence[int]) -> None:
    size = math.prod(shape) * np.dtype(port.dtype).itemsize
    if size > MAX_SAMPLE_BYTES:
        raise InputError(
            f'"{port.name}" of shape {tuple(shape)} takes {size:,} bytes; '
            f"the limit for a sample is {MAX_SAMPLE_BYTES:,}."
        )

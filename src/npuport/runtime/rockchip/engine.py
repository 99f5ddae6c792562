"""Runs one RKNN stage. The same code drives a board's RKNNLite and the simulator."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.manifest import Stage
from npuport.errors import PortError


class Context(Protocol):
    """The part of the vendor's API that a loaded model needs."""

    def inference(self, inputs: list[Array]) -> Sequence[Array] | None: ...

    def release(self) -> None: ...


def vendor_layout(array: Array) -> Array:
    """Contiguous, and NHWC if 4-D. The vendor's "nchw" option is reported to crash on boards."""
    if array.ndim != 4:
        return np.ascontiguousarray(array)
    nhwc = array.transpose(0, 2, 3, 1)
    if nhwc.flags.c_contiguous or nhwc.shape[3] > 4:
        return np.ascontiguousarray(nhwc)
    # NumPy copies along the last axis, which for an image is several times slower than a channel at a time.
    result = np.empty(nhwc.shape, nhwc.dtype)
    for channel in range(nhwc.shape[3]):
        result[..., channel] = nhwc[..., channel]
    return result


class RknnEngine:
    def __init__(self, stage: Stage, context: Context) -> None:
        self._stage = stage
        self._context = context

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        results = self._context.inference([vendor_layout(array) for array in inputs.values()])
        wires = self._stage.outputs
        if results is None:
            raise PortError(f"The NPU runtime failed to run stage {self._stage.name}. Its own message is above.")
        if len(results) != len(wires):
            raise PortError(f"Stage {self._stage.name} returned {len(results)} outputs, and should have {len(wires)}.")
        return {wire.engine_name or wire.name: result for wire, result in zip(wires, results, strict=True)}

    def close(self) -> None:
        self._context.release()

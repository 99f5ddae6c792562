"""Predicts time from counts of work. Each count has one rate on each chip.

The compiler gives cycles to convolutions only, so MatMul, attention and recurrent layers get theirs from their shapes.
Bytes are counted with channels padded to blocks of 16 bytes, and a change of precision counts as bytes. The fit of the
rates starts from tables of single layers, which users have posted in the trackers of rknn_model_zoo, rknn-toolkit2 and
YOLOv10.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from npuport.arrays import Array
from npuport.bundle.manifest import Limit


@dataclass(frozen=True)
class Work:
    """What a layer takes. The same fields hold a chip's rates, in nanoseconds for each."""

    cycles: float = 0
    """Of the array of multipliers."""
    bytes: float = 0
    """Read from memory or written to it."""
    reordered: float = 0
    """Values that the NPU takes one by one: in a change of layout, a norm or a Softmax."""
    cpu_values: float = 0
    """Values that the NPU's runtime computes on the CPU."""
    layers: float = 0
    submissions: float = 0
    """Runs of layers that the driver hands to the NPU."""

    @property
    def counts(self) -> list[float]:
        return [getattr(self, field.name) for field in fields(self)]


# No published time covers a CPU stage, so these are assumed, as multiples of a chip's rate for `cpu_values`. ONNX
# Runtime has vector code, and the NPU's runtime mostly has none. A stage costs as much as a submission.
STAGE_VALUE, STAGE_MAC = 1 / 4, 1 / 64
# The conversion of a float for the NPU. cairn-rockchip reports 65 ms for a 640×640 image on rk3566.
CONVERTED_INPUT, CONVERTED_OUTPUT = 2, 1 / 2


@dataclass(frozen=True)
class LatencyModel:
    rates: Work
    spread: float
    """Nine in ten of the published times are within this factor of their prediction."""
    is_fitted: bool = True
    """Whether there are published times for this chip."""

    def milliseconds(self, layers: Iterable[Work]) -> float:
        return predict(np.reshape([layer.counts for layer in layers], (-1, len(self.rates.counts))), self.rates.counts)

    def find_limit(self, layer: Work) -> Limit:
        """What takes the most of a layer's time."""
        limits: tuple[Limit, ...] = "compute", "memory", "layout", "cpu"
        return limits[np.multiply(layer.counts, self.rates.counts)[: len(limits)].argmax()]


def predict(counts: Array, rates: ArrayLike) -> float:
    """From a row of counts for each layer. Within a layer, computing and memory traffic partly overlap."""
    times = counts * rates
    return float(np.hypot(times[:, 0], times[:, 1]).sum() + times[:, 2:].sum()) / 1e6

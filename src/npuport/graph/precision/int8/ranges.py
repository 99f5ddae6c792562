"""Chooses the range that a tensor's INT8 values cover, from what it held on the calibration samples."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.ir.values import made_by
from npuport.graph.precision.int8.qdq import grid
from npuport.graph.precision.int8.record import Range
from npuport.graph.precision.int8.units import CLAMPS, Scheme, Unit

KEPT_VALUES = 2**15
# These give scores from 6e-6 to 0.998, in steps of under 0.02. A few dozen images do not show the highest score.
LOGITS = (-12.0, 6.0)
HEADROOM = 1.1
# These only move values, so their result keeps its input's scale and is not rounded again.
MOVERS = frozenset(
    "DepthToSpace Flatten Identity MaxPool Reshape Resize Slice SpaceToDepth Split Squeeze Transpose Unsqueeze".split()  # noqa: SIM905
)


class Values:
    """The extremes of a tensor on each sample, and a random part of its values that does not grow with the samples."""

    def __init__(self, samples: int) -> None:
        self._count = -(-KEPT_VALUES // samples)
        self._parts: list[Array] = []
        self._extremes: list[Range] = []

    def add(self, tensor: Array) -> None:
        flat = tensor.ravel() if tensor.size else np.zeros(1, np.float32)
        self._extremes.append((float(flat.min()), float(flat.max())))
        # Tensors of one size are drawn at the same places, so an activation's inputs and results pair up.
        places = np.random.default_rng(len(self._parts)).integers(flat.size, size=self._count)
        self._parts.append(flat[places] if flat.size > self._count else flat.copy())

    @property
    def drawn(self) -> Array:
        return np.concatenate(self._parts)

    @property
    def extremes(self) -> Array:
        return np.array(self._extremes)

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self._extremes).all())


def _whole(values: Values, scheme: Scheme) -> Range:
    return float(values.extremes[:, 0].min()), float(values.extremes[:, 1].max())


def _typical(values: Values, scheme: Scheme) -> Range:
    low, high = values.extremes.mean(axis=0)
    return float(low), float(high)


def _least_error(values: Values, scheme: Scheme) -> Range:
    (low, high), drawn = _whole(values, scheme), values.drawn

    def error(limits: Range) -> float:
        step = float(grid(limits, scheme)[0])
        bounds = limits if scheme.stored else (-127 * step, 127 * step)
        return float(np.square(drawn - drawn.clip(*bounds)).mean()) + step**2 / 12

    shares = (1, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3)
    if not scheme.stored:
        return min(((low * share, high * share) for share in shares), key=error)
    low, high = min(low, 0), max(high, 0)
    high = min(((low, high * share) for share in shares), key=error)[1]
    return min(((low * share, high) for share in shares), key=error)


METHODS: dict[str, Callable[[Values, Scheme], Range]] = {
    "the samples' extremes": _whole,
    "the mean of the samples' extremes": _typical,
    "the clipping with the least squared error": _least_error,
}


def choose_ranges(
    units: Sequence[Unit], seen: Mapping[str, Values], method: str, scheme: Scheme, heads: Collection[ir.Value] = ()
) -> dict[str, Range]:
    """`heads` are the results of a detector's last layers."""
    ranges = {name: METHODS[method](values, scheme) for name, values in seen.items()}
    if not scheme.stored:
        return ranges
    for unit in units:
        for value in (*unit.inner, *unit.outputs) if any(value in heads for value in unit.outputs) else ():
            ranges[str(value.name)] = _cover_peaks(value, _whole(seen[str(value.name)], scheme))
        if unit.nodes[0].op_type in MOVERS and len(unit.inputs) == 1:
            ranges.update({str(value.name): ranges[str(unit.inputs[0].name)] for value in unit.outputs})
        for value in reversed(unit.inner):
            readers = value.consumers()
            if len(readers) == 1 and readers[0].op_type in CLAMPS:
                ranges[str(value.name)] = ranges[str(readers[0].outputs[0].name)]
        if source := unit.looked_up:
            name, result = str(source.name), str(unit.outputs[0].name)
            step = float(grid(ranges[result], scheme)[0])
            ranges[name] = _unsaturated(ranges[name], seen[name].drawn, seen[result].drawn, step)
    return ranges


def _cover_peaks(value: ir.Value, whole: Range) -> Range:
    """A detection is a rare peak, so no clipping is right, however little it adds to a pooled error."""
    if made_by(value, "Sigmoid"):
        return 0.0, 1.0
    if _are_logits(value):
        return max(whole[0], LOGITS[0]), LOGITS[1]
    return HEADROOM * whole[0], HEADROOM * whole[1]


def _are_logits(value: ir.Value) -> bool:
    """Whether all of a tensor goes into Sigmoid, and nowhere else."""
    return not value.is_graph_output() and all(
        node.op_type == "Sigmoid"
        or (node.op_type in ("Concat", "Reshape", "Transpose") and _are_logits(node.outputs[0]))
        for node in value.consumers()
    )


def _unsaturated(limits: Range, inputs: Array, results: Array, step: float) -> Range:
    """Without the ends at which the activation is flat, such as all below -3 for HardSwish."""
    order = np.argsort(inputs)
    inputs, results = inputs[order], results[order]
    below, above = (int(np.argmax(np.abs(run - run[0]) > step / 4)) for run in (results, results[::-1]))
    # A few values can give the same result by chance.
    low = max(limits[0], float(inputs[below - 1])) if below > 16 else limits[0]
    high = min(limits[1], float(inputs[-above])) if above > 16 else limits[1]
    return low, high

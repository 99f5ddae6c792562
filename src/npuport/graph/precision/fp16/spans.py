"""From measured extremes to the magnitudes that each tensor must hold. See docs/explanation/ranges.md."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npuport.graph.ir.values import attribute, constant, is_constant
from npuport.graph.precision.fp16.probe import REARRANGING, Extremes, divisor, floats, origin, power

# Half of fp16's range, since other inputs may be louder than the samples.
LARGEST = 2.0**15
# Sixteen of fp16's finest steps: a divisor of this size is rounded by up to 3%.
SMALLEST = 2.0**-20
# A tensor that stays below this has lost bits throughout. That matters once it is amplified to the second figure.
_FAINT, _AUDIBLE = 16 * SMALLEST, 2.0**-10

WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
# An absolute error in an operand of these is about the same error in the result.
_PASSING = REARRANGING | {"Abs", "Add", "Cast", "Clip", "Concat", "Gather", "Max", "Min", "Slice", "Split", "Where"}
_SUMMING = frozenset({"AveragePool", "GlobalAveragePool", "ReduceMax", "ReduceMean", "ReduceSum"})


@dataclass(frozen=True)
class Span:
    peak: float = 0.0
    floor: float = math.inf
    """The least magnitude that must keep its value."""

    def fits(self, exponent: float = 0) -> bool:
        """Whether fp16 holds it, once it is multiplied by 2^exponent."""
        return self.peak * 2.0**exponent <= LARGEST and self.floor * 2.0**exponent >= SMALLEST


def inner_degree(node: ir.Node) -> int:
    return attribute(node, "p", 2) if node.op_type == "LpNormalization" else 2


class Spans:
    """Of the tensors around `nodes`, which are in running order, and of the squares and sums inside them."""

    def __init__(self, nodes: Sequence[ir.Node], extremes: Extremes) -> None:
        self._extremes = extremes
        self._floors: dict[ir.Value, float] = {}
        self._peaks: dict[ir.Value, float] = {}
        self._masks: set[ir.Value] = set()
        for node in reversed(nodes):
            self._masks.update(value for value in node.outputs if self._may_be_mask(value))
        for node in reversed(nodes):
            for value, floor in self._needs(node):
                self._floors[value] = min(floor, self._floors.get(value, math.inf))

    def of(self, value: ir.Value) -> Span:
        return Span(self._peak(value), self._floors.get(value, math.inf))

    def inside(self, node: ir.Node) -> Span:
        if node.op_type == "ReduceL2":
            result = self.of(node.outputs[0])
            return Span(result.peak**2, result.floor**2)
        if (high := self._extremes.get(("inner_high", str(node.name)))) is None:
            return Span()
        # An engine may square before it subtracts the mean.
        raw = max(self._peak(value) for value in floats(node.inputs[:1])) ** inner_degree(node)
        return Span(max(high, raw), self._extremes.get(("inner_least", str(node.name)), math.inf))

    def around(self, node: ir.Node) -> Iterator[ir.Value]:
        """The tensors that a node computes with. Bounds, statistics and other settings are not among them."""
        arithmetic = node.op_type in WEIGHTED or node.op_type in ("Add", "Div", "Mul", "Sub")
        return (value for value in floats((*node.inputs, *node.outputs)) if arithmetic or not is_constant(value))

    def at_risk(self, node: ir.Node) -> bool:
        return not self.inside(node).fits() or not all(self.of(value).fits() for value in self.around(node))

    def _peak(self, value: ir.Value) -> float:
        if value not in self._peaks:
            if (contents := constant(source := origin(value))) is None:
                high, low = (self._extremes.get((side, str(source.name)), 0.0) for side in ("high", "low"))
            else:
                high, low = float(contents.max(initial=0)), float(contents.min(initial=0))
            sides = [high] if low < -LARGEST and self._may_be_mask(value) else [high, -low]
            self._peaks[value] = max([0.0, *filter(math.isfinite, sides)])
        return self._peaks[value]

    def _may_be_mask(self, value: ir.Value) -> bool:
        """Whether minus infinity would do as well as any very negative number, since only a softmax sees it."""

        def absorbs(node: ir.Node, index: int) -> bool:
            scales = node.op_type in ("Mul", "Div") and is_constant(node.inputs[1 - index])
            passes = scales or node.op_type in _PASSING - {"Abs"} or (node.op_type == "Sub" and index == 0)
            return node.op_type in ("Softmax", "Clip") or (passes and self._masks.issuperset(node.outputs))

        maker = value.producer()
        if value.is_graph_output() or (maker is not None and maker.op_type in WEIGHTED):
            return False
        return all(absorbs(*use) for use in value.uses())

    def _needs(self, node: ir.Node) -> Iterator[tuple[ir.Value, float]]:
        """The floors of a node's operands, given those of its results."""
        for value in floats([divisor(node)]):
            if (contents := constant(value)) is None:
                yield value, self._extremes.get(("least", str(value.name)), math.inf)
            else:
                yield value, float(np.abs(contents[contents != 0]).min(initial=math.inf))
        floor = min(self._floors.get(value, math.inf) for value in node.outputs)
        starved = min(floor, self.inside(node).floor) < SMALLEST
        for value in floats(node.inputs):
            computed = not is_constant(value)
            if computed and floor < math.inf:
                yield value, self._carried(node, floor)
            factor = computed or node.op_type == "Mul"
            if factor and 0 < self._peak(value) < _FAINT and (starved or self._amplifies(node, value)):
                yield value, self._peak(value) * SMALLEST / _FAINT

    def _carried(self, node: ir.Node, floor: float) -> float:
        if node.op_type in _PASSING | _SUMMING:
            return floor
        if (degree := power(node) or 0) > 0:
            root = float(min(floor, 1.0) ** (1 / degree))
            # Where a square is starved, it is the square that has to move, and not all that leads up to it.
            return max(root, SMALLEST) if degree > 1 else root
        if node.op_type in ("Mul", "MatMul"):
            # A scale or a filterbank. Signed weights would lead back through the whole network.
            for weights in filter(is_constant, floats(node.inputs)):
                if self._peak(weights) and np.min(np.asarray(constant(weights))) >= 0:
                    return floor / self._peak(weights)
        return math.inf

    def _amplifies(self, node: ir.Node, value: ir.Value) -> bool:
        if node.op_type == "Div" or power(node):
            return self._peak(node.outputs[0]) >= _AUDIBLE
        others = (self._peak(other) for other in floats(node.inputs[:2]) if other is not value)
        return node.op_type in WEIGHTED | {"Mul"} and self._peak(value) * max(others, default=0) >= _AUDIBLE

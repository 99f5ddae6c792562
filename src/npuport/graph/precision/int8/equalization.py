"""Amplifies a tensor's faint channels, so that they get their share of its one scale. The graph computes what it did.

A factor passes unchanged through Relu, pools, shuffles and the like. So the channels that such nodes join form a chain,
which the layer at its start multiplies by a factor, and each layer that reads it divides again (after Nagel et al.).
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.errors import InputError
from npuport.graph.ir.affine import per_channel
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.cleanup import tidy
from npuport.graph.ir.editing import set_input
from npuport.graph.ir.values import attribute, constant, dtype, is_constant, operand, shape
from npuport.graph.precision import gptq

# A plan holds each factor as 2 ** (step / STEPS_AN_OCTAVE).
STEPS_AN_OCTAVE, MOST_OCTAVES = 4, 5
# The share of its room, in octaves, that a chain takes. What a dense reader's input gains, its weights lose.
DENSE_SHARE, DEPTHWISE_SHARE = 0.5, 0.75

_FIXED = 0
_GAIN = "npuport.gain"
_HOMOGENEOUS = ("AveragePool", "GlobalAveragePool", "Identity", "LeakyRelu", "MaxPool", "PRelu", "Relu", "Resize")


class Chains:
    """Numbers each channel of each tensor by its chain. A tensor in `kept`, and a node there, stays as it is."""

    def __init__(self, model: ir.Model, kept: Collection[str] = ()) -> None:
        self._parents, self._kept = [_FIXED], kept
        self._numbers: dict[ir.Value, Array] = {}
        self.layers: list[ir.Node] = []
        for node in model.graph:
            self._follow(node)
            for value in node.outputs:
                in_a_body = any(reader.graph is not model.graph for reader in value.consumers())
                if in_a_body or value.is_graph_output() or value.name in kept:
                    self._fix(value)

    @property
    def count(self) -> int:
        return len(self._parents)

    def of(self, value: ir.Value | None) -> Array | None:
        """The chain of each channel, 0 for a fixed one. None where all are fixed, or the chains lie on another axis."""
        numbers = self._by_channel(value)
        roots = None if numbers is None else self.roots(numbers)
        return roots if roots is not None and roots.any() else None

    def roots(self, numbers: Array) -> Array:
        return np.array([self._root(number) for number in numbers.tolist()])

    def tensors(self) -> Iterator[tuple[ir.Value, Array]]:
        """Each with its chains."""
        return ((value, chains) for value in self._numbers if (chains := self.of(value)) is not None)

    def spread(self, factors: Array) -> dict[ir.Value, Array]:
        """These factors, one a chain, in a form that broadcasts to each tensor."""
        every = factors[self.roots(np.arange(self.count))].astype(np.float32)
        return {value: every[numbers] for value, numbers in self._numbers.items()}

    def _follow(self, node: ir.Node) -> None:
        computed = [value for value in node.inputs if value is not None and not is_constant(value)]
        usable = not node.domain and node.name not in self._kept and all(shape(value) for value in node.outputs)
        if usable and _is_layer(node):
            self._start(node)
        elif not (usable and any(value in self._numbers for value in computed) and self._passed(node, computed)):
            for value in computed:
                self._fix(value)

    def _start(self, layer: ir.Node) -> None:
        value, result = layer.inputs[0], layer.outputs[0]
        if self._by_channel(value) is None:
            self._fix(value)
        self.layers.append(layer)
        self._set(result, self._fresh(result))

    def _passed(self, node: ir.Node, computed: Sequence[ir.Value]) -> bool:
        kind, first, result = node.op_type, node.inputs[0], node.outputs[0]
        if kind in ("Reshape", "Transpose") and computed == [first] and shape(first):
            whole = np.broadcast_to(self._numbers[first], shape(first) or ())  # type: ignore[index]
            moved = (
                whole.reshape(shape(result) or ()) if kind == "Reshape" else whole.transpose(attribute(node, "perm"))
            )
            self._numbers[result] = _compact(moved)
            return True
        found = [self._by_channel(value) for value in computed]
        ranks = {len(shape(value) or ()) for value in (*computed, result)}
        if len(ranks) > 1 or any(v in self._numbers and n is None for v, n in zip(computed, found, strict=True)):
            return False
        numbers = [np.zeros(_channels(v), int) if n is None else n for v, n in zip(computed, found, strict=True)]
        along_channels = attribute(node, "axis", 0) % ranks.pop() == 1
        alike = all(len(each) == _channels(result) for each in numbers)
        if kind in _HOMOGENEOUS and computed == [first] and alike and len(node.outputs) == 1 and _keeps_zero(node):
            self._set(result, numbers[0])
        elif kind == "Concat" and along_channels and len(computed) == len(node.inputs):
            self._set(result, np.concatenate(numbers))
        elif kind == "Split" and along_channels and computed == [first]:
            ends = np.cumsum([_channels(value) for value in node.outputs])[:-1]
            for value, part in zip(node.outputs, np.split(numbers[0], ends), strict=True):
                self._set(value, part)
        elif kind in ("Add", "Sub") and len(computed) == 2 and alike:
            for one, other in zip(numbers[0].tolist(), numbers[1].tolist(), strict=True):
                self._join(one, other)
            self._set(result, numbers[0])
        elif kind == "Mul" and (wide := [at for at, v in enumerate(computed) if shape(v) == shape(result)]):
            for at, value in enumerate(computed):
                if at != wide[0]:  # a gate
                    self._fix(value)
            self._set(result, numbers[wide[0]])
        else:
            return False
        return True

    def _by_channel(self, value: ir.Value | None) -> Array | None:
        numbers = self._numbers.get(value) if value is not None else None
        if numbers is None or numbers.ndim < 2 or numbers.size != numbers.shape[1]:
            return None
        return np.broadcast_to(numbers.ravel(), _channels(value))

    def _set(self, value: ir.Value, numbers: Array) -> None:
        self._numbers[value] = numbers.reshape(1, -1, *[1] * (len(shape(value) or ()) - 2))

    def _fresh(self, value: ir.Value) -> Array:
        numbers = np.arange(_channels(value)) + self.count
        self._parents += numbers.tolist()
        return numbers

    def _fix(self, value: ir.Value | None) -> None:
        for number in np.unique(self._numbers[value]).tolist() if value in self._numbers else ():
            self._join(number, _FIXED)

    def _join(self, one: int, other: int) -> None:
        low, high = sorted((self._root(one), self._root(other)))
        self._parents[high] = low

    def _root(self, number: int) -> int:
        while self._parents[number] != number:
            number = self._parents[number]
        return number


def _channels(value: ir.Value | None) -> int:
    return (*(shape(value) or ()), 1, 1)[1]


def _compact(numbers: Array) -> Array:
    """With a size of 1 on each axis along which nothing changes."""
    for axis in range(numbers.ndim):
        if ((first := numbers.take([0], axis)) == numbers).all():
            numbers = first
    return numbers


def _is_layer(node: ir.Node) -> bool:
    if dtype(node.outputs[0]) != "float32" or not shape(node.inputs[0]) or is_constant(node.inputs[0]):
        return False
    if node.op_type == "BatchNormalization":
        return per_channel(node, node.inputs[0]) is not None  # type: ignore[arg-type]
    return node.op_type == "Conv" and gptq.is_layer(node)


def _keeps_zero(node: ir.Node) -> bool:
    return not attribute(node, "extrapolation_value", 0)


def choose_steps(chains: Chains, peaks: Mapping[ir.Value, Array]) -> dict[str, tuple[int, ...]]:
    """By layer, a step for each channel that it reads and then for each that it makes. No tensor's range grows.

    `peaks` has the largest magnitude of each channel of `chains.tensors()`.
    """
    room, share = np.full(chains.count, float(MOST_OCTAVES)), np.full(chains.count, DEPTHWISE_SHARE)
    for value, numbers in chains.tensors():
        with np.errstate(all="ignore"):
            octaves = np.log2(peaks[value].max() / peaks[value])
        # A channel that no sample has woken may be of any size.
        np.minimum.at(room, numbers, np.where(np.isfinite(octaves), octaves, 0))
    for layer in chains.layers:
        if (
            layer.op_type == "Conv"
            and _channels(layer.inputs[1]) > 1
            and (read := chains.of(layer.inputs[0])) is not None
        ):
            share[read] = DENSE_SHARE
    steps = np.floor(room * share * STEPS_AN_OCTAVE).astype(int)
    steps[_FIXED] = 0
    found = {str(layer.name): tuple(steps[_ends(chains, layer)].tolist()) for layer in chains.layers}
    return {name: each for name, each in found.items() if any(each)}


def _ends(chains: Chains, layer: ir.Node) -> Array:
    ends = ((chains.of(value), _channels(value)) for value in (layer.inputs[0], layer.outputs[0]))
    return np.concatenate([np.zeros(count, int) if found is None else found for found, count in ends])


def apply(model: ir.Model, steps: Mapping[str, Sequence[int]]) -> None:
    """Balance these layers in place. Nodes and tensors keep their names; see `gain`."""
    chains = Chains(model)
    factors = _factors(chains, steps)
    for value, own in chains.spread(factors).items():
        value.meta[_GAIN] = own * gain(value)
    for layer in (layer for layer in chains.layers if layer.name in steps):
        _rescale(layer, *np.split(factors[_ends(chains, layer)], [_channels(layer.inputs[0])]))
    tidy(model)


def gain(value: ir.Value) -> Array:
    """How many times larger a tensor's values are than in the original."""
    return value.meta.get(_GAIN, np.float32(1))


def _factors(chains: Chains, steps: Mapping[str, Sequence[int]]) -> Array:
    """Refuses steps that would change what the graph computes."""
    by_chain = np.zeros(chains.count, int)
    ends = [(layer, _ends(chains, layer)) for layer in chains.layers]
    for layer, numbers in ends:
        given = steps.get(str(layer.name))
        if isinstance(given, tuple) and len(given) == len(numbers):
            by_chain[numbers] = np.clip(np.array(given, float), 0, STEPS_AN_OCTAVE * MOST_OCTAVES)
    by_chain[_FIXED] = 0
    found = {str(layer.name): tuple(by_chain[numbers].tolist()) for layer, numbers in ends}
    if {name: each for name, each in found.items() if any(each)} != dict(steps):
        raise InputError("The plan's balancing does not fit this model.\n  Convert without --plan to make one for it.")
    return np.exp2(by_chain / STEPS_AN_OCTAVE)


def _rescale(layer: ir.Node, read: Array, made: Array) -> None:
    b = Builder(layer, "balanced")
    given = [constant(operand(layer, index)) for index in range(1, 4)]
    if layer.op_type == "BatchNormalization":
        changes = [made / read, made, read]
    else:
        groups, rank = attribute(layer, "group", 1), np.ndim(given[0])  # type: ignore[arg-type]
        both = made.reshape(groups, -1, 1) / read.reshape(groups, 1, -1)
        changes = [both.reshape(len(made), -1, *[1] * (rank - 2)), made]
    for index, (numbers, change) in enumerate(zip(given, changes, strict=False), 1):
        if numbers is not None:
            set_input(layer, index, b.constant(numbers * change, np.float32))

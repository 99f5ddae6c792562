"""Groups nodes into the layers that a target runs in INT8 as one."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from npuport.graph.ir.values import attribute, dtype, is_constant, is_used, open_shape, operand, shape

# What a compiler folds into the layer before it, alone or in a chain such as x * Sigmoid(x).
_POINTWISE = frozenset(
    "Add BatchNormalization Clip Div Elu Erf HardSigmoid HardSwish LeakyRelu Mish Mul PRelu Relu Sigmoid Softplus Sub "  # noqa: SIM905
    "Tanh".split()
)
_AFFINE = ("Add", "BatchNormalization", "Div", "Mul", "Sub")
CLAMPS = ("Clip", "Relu")
_MOST_FUSED = 8


@dataclass(frozen=True)
class Scheme:
    """How a target computes in INT8. Weights are always symmetric, with a scale for each output channel."""

    takes: Callable[[ir.Node], bool]
    stored: bool
    """Tensors stay in INT8 from layer to layer, with a zero point. Otherwise each layer rounds its own input, about
    zero, and returns floats."""
    rules: tuple[str, ...] = ()
    """Rewrites into forms that it takes."""
    disabled_rules: tuple[str, ...] = ()
    """Rules of its compiler that go wrong where precisions meet."""
    widening_rules: tuple[str, ...] = ()
    """Rules of its compiler that can turn an INT8 layer into float ones."""
    suspect_rules: tuple[str, ...] = ()
    """Rules of its compiler that are turned off first after a failed build, before any bisection."""
    repairs: tuple[str, ...] = ()
    """Rewrites to try on a layer that the chip turns out not to run, where it has no floats to fall back on."""


@dataclass(frozen=True, eq=False)
class Unit:
    nodes: tuple[ir.Node, ...]
    """The first does the work, and gives its name. The others are fused into it."""
    inputs: tuple[ir.Value, ...]
    outputs: tuple[ir.Value, ...]
    """Empty where the target returns floats."""
    weighted: bool

    @property
    def name(self) -> str:
        return str(self.nodes[0].name)

    @property
    def inner(self) -> tuple[ir.Value, ...]:
        return tuple(node.outputs[0] for node in self.nodes[:-1])

    @property
    def tensors(self) -> tuple[ir.Value, ...]:
        return (*self.inputs, *self.inner, *self.outputs)

    @property
    def looked_up(self) -> ir.Value | None:
        """The sum of products, if it is rounded on its way into an activation. A clamp needs no such step."""
        if not self.weighted:
            return None
        for value, reader in zip(self.inner, self.nodes[1:], strict=True):
            if len(value.uses()) > 1 or reader.op_type not in (*_AFFINE, *CLAMPS):
                return value
        return None


def weight_axis(node: ir.Node) -> int | None:
    """The axis of the output channels in the node's constant weights, if it has such."""
    weights = operand(node, 1)
    if node.domain or not is_constant(weights) or dtype(weights) != "float32":
        return None
    if operand(node, 2) is not None and not is_constant(node.inputs[2]):
        return None
    if node.op_type == "Conv":
        return 0
    if node.op_type == "ConvTranspose" and attribute(node, "group", 1) == 1:
        return 1
    if node.op_type in ("Gemm", "MatMul") and len(shape(weights) or ()) == 2:
        return 0 if attribute(node, "transB", 0) else 1
    return None


def find_units(nodes: Sequence[ir.Node], scheme: Scheme, barriers: Collection[str] = ()) -> list[Unit]:
    """The units among these nodes, in running order. Nothing is fused across a tensor in `barriers`."""
    free, units = set(nodes), []
    for node in nodes:
        if node not in free or not scheme.takes(node) or not _floats(node):
            continue
        weighted = weight_axis(node) is not None
        fuses = scheme.stored and (weighted or node.op_type in _POINTWISE)
        group = _fused(node, free, barriers) if fuses else [node]
        free.difference_update(group)
        inputs = tuple(dict.fromkeys(v for v in node.inputs if v and not is_constant(v)))
        outputs = tuple(filter(is_used, group[-1].outputs)) if scheme.stored else ()
        units.append(Unit(tuple(group), inputs, outputs, weighted))
    return units


def _floats(node: ir.Node) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value and value.name and not is_constant(value)]
    return all(dtype(value) == "float32" for value in values)


def _fused(head: ir.Node, free: Collection[ir.Node], barriers: Collection[str]) -> list[ir.Node]:
    """The longest run of pointwise nodes that reads only the head's result and constants, and ends in one tensor."""
    group, best = [head], 1
    made = {head.outputs[0]}
    computed = [value for value in head.inputs if value and not is_constant(value)]
    if head.op_type in _POINTWISE and len(computed) == 1:  # In x * Sigmoid(x), the head's input comes again.
        made.update(computed)
    while len(group) < _MOST_FUSED:
        readers = (reader for node in group for reader in node.successors() if reader not in group and reader in free)
        following = next((reader for reader in readers if _fuses(reader, made, head)), None)
        if following is None:
            break
        group.append(following)
        made.add(following.outputs[0])
        inner = [node.outputs[0] for node in group[:-1]]
        if not any(v.is_graph_output() or v.name in barriers or set(v.consumers()) - set(group) for v in inner):
            best = len(group)
    return group[:best]


def _fuses(node: ir.Node, made: Collection[ir.Value], head: ir.Node) -> bool:
    if node.domain or node.op_type not in _POINTWISE or open_shape(node.outputs[0]) != open_shape(head.outputs[0]):
        return False
    return all(value is None or value in made or is_constant(value) for value in node.inputs)

"""Rounds a layer's weights to fp16 so that the errors cancel on typical inputs.

Each weight's error is made up for by the weights not yet rounded (Frantar et al., GPTQ), and the rest by the bias.
"""

import base64
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.errors import InputError
from npuport.graph.ir.affine import per_channel
from npuport.graph.ir.builder import Builder
from npuport.graph.ir.cleanup import tidy
from npuport.graph.ir.editing import replace, set_input
from npuport.graph.ir.values import attribute, constant, dtype, find_sole_reader, operand, shape

# Added to the diagonal of the inputs' covariance, so that few samples do not lead to large corrections.
DAMPING = 0.01


@dataclass(frozen=True)
class WeightedLayer:
    """A Conv or MatMul, with the nodes after it that a compiler folds into its weights before it rounds them."""

    node: ir.Node
    folded: Sequence[ir.Node]
    weights: Array
    """[groups, outputs, inputs]"""
    bias: Array | None
    """[outputs], or None for a MatMul."""

    def touches(self, names: Collection[str]) -> bool:
        """Whether folding would remove one of these nodes or tensors."""
        return any(each.name in names for node in self.folded for each in (node, *node.inputs) if each is not None)


def is_layer(node: ir.Node) -> bool:
    weights = constant(operand(node, 1))
    if node.domain or weights is None or weights.dtype != np.float32:
        return False
    if node.op_type == "Conv":
        plain = attribute(node, "auto_pad", "NOTSET") in ("NOTSET", "VALID")
        return plain and (operand(node, 2) is None or constant(node.inputs[2]) is not None)
    return node.op_type == "MatMul" and weights.ndim == 2


def layer_of(node: ir.Node) -> WeightedLayer:
    weights = np.asarray(constant(node.inputs[1]), np.float64)
    if node.op_type == "MatMul":
        return WeightedLayer(node, (), weights.T[None], None)
    rows, given = weights.reshape(len(weights), -1), constant(operand(node, 2))
    bias = np.zeros(len(rows)) if given is None else given.astype(np.float64)
    folded, value = [], node.outputs[0]
    while reader := find_sole_reader(value):
        if (affine := per_channel(reader, value)) is None:
            break
        rows, bias = rows * np.reshape(affine[0], (-1, 1)), bias * affine[0] + affine[1]
        folded.append(reader)
        value = reader.outputs[0]
    return WeightedLayer(node, folded, rows.reshape(attribute(node, "group", 1), -1, rows.shape[1]), bias)


def patches(node: ir.Node, tensor: Array, count: int, random: np.random.Generator) -> Array:
    """What the weights meet at up to `count` places of the layer's input: [groups, inputs, places]."""
    if node.op_type == "MatMul":
        rows = tensor.reshape(-1, tensor.shape[-1])
        return np.asarray(rows[random.permutation(len(rows))[:count]].T[None])
    kernel = np.shape(constant(node.inputs[1]))[2:]  # type: ignore[arg-type]
    rank = len(kernel)
    pads, dilations = attribute(node, "pads", [0] * 2 * rank), attribute(node, "dilations", [1] * rank)
    padded = np.pad(tensor, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]) if any(pads) else tensor
    spans = tuple((size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True))
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, 2 + rank))  # type: ignore[call-overload]
    steps = (1, 1, *attribute(node, "strides", [1] * rank), *dilations)
    windows = np.moveaxis(windows[tuple(slice(None, None, step) for step in steps)], 1, rank + 1)
    places = windows.shape[: rank + 1]
    total = int(np.prod(places))
    chosen = windows[np.unravel_index(random.choice(total, min(count, total), replace=False), places)]
    return np.asarray(chosen.reshape(len(chosen), attribute(node, "group", 1), -1).transpose(1, 2, 0))


def fit(layer: WeightedLayer, inputs: Array, *, move_weights: bool) -> str:
    """The corrections to plain rounding, as text for a plan. `inputs` is from `patches`."""
    inputs = inputs.astype(np.float64)
    mean = inputs.mean(axis=2)
    nudges = np.zeros(0, np.float16)
    if move_weights:
        spread = inputs if layer.bias is None else inputs - mean[..., None]
        moved = compensated(layer.weights, spread @ spread.transpose(0, 2, 1) / inputs.shape[2], _half)
        nudges = (moved - _half(layer.weights)).astype(np.float16).ravel()
    shifts = np.einsum("goi,gi->go", layer.weights - _rounded(layer, nudges), mean).ravel()
    packed = shifts[: 0 if layer.bias is None else None].astype("<f4").tobytes() + nudges.astype("<f2").tobytes()
    return base64.b64encode(zlib.compress(packed, 9)).decode()


def compensated(weights: Array, covariance: Array, nearest: Callable[[Array], Array]) -> Array:
    variance = np.einsum("gii->gi", covariance)
    variance += DAMPING * (variance + DAMPING * variance.mean(axis=1, keepdims=True)) + 1e-30
    # The coarsest errors go first, while most weights are left to make up for them.
    order = np.argsort(-np.square(weights).mean(axis=1) * variance, axis=1)
    covariance = covariance[np.arange(len(order))[:, None, None], order[:, :, None], order[:, None, :]]
    factor = np.linalg.cholesky(np.linalg.inv(covariance))
    rest = np.take_along_axis(weights, order[:, None], axis=2)
    for index in range(rest.shape[2]):
        error = (rest[..., index] - nearest(rest[..., index])) / factor[:, None, index, index]
        rest[..., index:] -= error[..., None] * factor[:, None, index:, index]
    return nearest(np.take_along_axis(rest, np.argsort(order, axis=1)[:, None], axis=2))


def _half(numbers: Array) -> Array:
    return numbers.astype(np.float16).astype(np.float64)


def _rounded(layer: WeightedLayer, nudges: Array) -> Array:
    plain = _half(layer.weights)
    return _half(plain + nudges.reshape(plain.shape)) if nudges.size else plain


def apply(model: ir.Model, corrections: Mapping[str, str]) -> None:
    """Round these layers in place, each as `fit` has said. They keep their names."""
    for node in [node for node in model.graph if node.name in corrections and is_layer(node)]:
        layer = layer_of(node)
        shifts, nudges = _unpacked(layer, corrections[str(node.name)])
        weights, b = _rounded(layer, nudges), Builder(node, "rounded")
        if layer.bias is None:
            set_input(node, 1, b.constant(np.ascontiguousarray(weights[0].T), np.float32))
            continue
        _set_conv(b, layer, weights, layer.bias + shifts)
    tidy(model)


def foldable(model: ir.Model, pinned: Collection[str]) -> list[WeightedLayer]:
    """The convolutions that can take in the nodes after them without touching a node or tensor in `pinned`."""
    layers = (layer_of(node) for node in model.graph if node.op_type == "Conv" and is_layer(node))
    return [layer for layer in layers if layer.folded and not layer.touches(pinned)]


def fold(model: ir.Model, convolutions: Collection[str]) -> None:
    """Fold the scales and offsets after these convolutions into their weights, in place. They keep their names."""
    for node in [node for node in model.graph if node.name in convolutions and is_layer(node)]:
        layer = layer_of(node)
        if layer.bias is not None:
            _set_conv(Builder(node, "folded"), layer, layer.weights, layer.bias)
    tidy(model)


def _set_conv(b: Builder, layer: WeightedLayer, weights: Array, bias: Array) -> None:
    node = layer.node
    set_input(node, 1, b.constant(weights.reshape(shape(node.inputs[1]) or ()), dtype(node.inputs[1])))
    set_input(node, 2, b.constant(bias, np.float32))
    for reader in layer.folded:
        name = reader.outputs[0].name
        replace(reader, [node.outputs[0]])
        node.outputs[0].name = name


def unpack(text: str, most: int) -> bytes | None:
    """The bytes in a plan's text, cut off just past `most`; None if it is damaged."""
    try:
        return zlib.decompressobj().decompress(base64.b64decode(text), most + 1)
    except (TypeError, ValueError, zlib.error):
        return None


def _unpacked(layer: WeightedLayer, text: str) -> tuple[Array, Array]:
    start = 0 if layer.bias is None else 4 * layer.bias.size
    end = start + 2 * layer.weights.size
    packed = unpack(text, end)
    if packed is None or len(packed) not in (start, end):
        raise InputError(
            f'The plan\'s rounding of "{layer.node.name}" does not fit its {layer.weights.size} weights.\n'
            "  Convert without --plan to make one for this model."
        )
    return np.frombuffer(packed[:start], "<f4"), np.frombuffer(packed[start:], "<f2")

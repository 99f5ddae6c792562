"""Merges layers as ncnnoptimize and ncnn2int8 do, and drops those that nothing reads."""

from collections.abc import Callable, Sequence

import numpy as np

from npuport.arrays import Array
from npuport.targets.ncnn.curves import fuse_curves
from npuport.targets.ncnn.network.net import Layer, readers
from npuport.targets.ncnn.operators.arithmetic import BINARY

CONVOLUTIONS = tuple(
    f"{kind}{grouped}{volume}"
    for kind in ("Convolution", "Deconvolution")
    for grouped in ("", "DepthWise")
    for volume in ("", "3D")
)
# The axis of the Mat along which each of these has a factor and a shift of its own.
_CHANNELS = {
    **dict.fromkeys((*CONVOLUTIONS, "BatchNorm", "GroupNorm"), 0),
    **dict.fromkeys(("InnerProduct", "Gemm", "LayerNorm", "RMSNorm"), -1),
}
_ACTIVATIONS = {"ReLU": 1, "Clip": 3, "Sigmoid": 4, "Mish": 5, "HardSwish": 6}
_AFFINE: dict[int, Callable[[Array], tuple[Array | float, Array | float]]] = {
    BINARY["Add"]: lambda c: (1.0, c),
    BINARY["Sub"]: lambda c: (1.0, -c),
    BINARY["RSub"]: lambda c: (-1.0, c),
    BINARY["Mul"]: lambda c: (c, 0.0),
    BINARY["Div"]: lambda c: (1 / c, 0.0),
}
_FP16_LIMIT = 65504


def optimised(layers: Sequence[Layer], fuse: bool) -> list[Layer]:
    if fuse:
        fuse_curves(_alive(layers))
        for merge in (_fold_margins, _fold_affine, _fold_activation):
            layers = _merged(_alive(layers), merge)
    layers = _alive(layers)
    _requantise(layers, fuse)
    return layers


def _alive(layers: Sequence[Layer]) -> list[Layer]:
    needed = {layer for layer in layers if layer.type in ("Input", "Output")}
    for layer in reversed(layers):
        if layer in needed:
            needed.update(blob.layer for blob in layer.inputs)
    return [layer for layer in layers if layer in needed]


def _merged(layers: Sequence[Layer], merge: Callable[[Layer | None, Layer], bool]) -> list[Layer]:
    """`merge` gets each layer, and the one before it if only this reads that. It says whether that now does both."""
    read_by, kept = readers(layers), []
    for layer in layers:
        source = layer.inputs[0] if layer.inputs else None
        earlier = source.layer if source and len(read_by[source]) == 1 and len(source.layer.outputs) == 1 else None
        if merge(earlier, layer) and earlier:
            earlier.outputs, earlier.exact = layer.outputs, earlier.exact or layer.exact
            layer.outputs[0].layer = earlier
        else:
            kept.append(layer)
    return kept


def _fold_margins(padding: Layer | None, layer: Layer) -> bool:
    """A convolution takes over the zeros that were put around its input."""
    if padding and padding.type == "Padding" and layer.type in ("Convolution", "ConvolutionDepthWise"):
        given = padding.params
        if not any(given.get(number) for number in (4, 5, 7, 8)):
            for theirs, ours in ((0, 14), (1, 16), (2, 4), (3, 15)):
                layer.params[ours] += given.get(theirs, 0)
            layer.inputs[0] = padding.inputs[0]
    return False


def _affine(layer: Layer, axis: int) -> tuple[Array, Array] | None:
    """The factor and shift by channel, if that is all that the layer does."""
    if layer.type != "BinaryOp" or layer.params[0] not in _AFFINE or layer.inputs[0].dims != layer.outputs[0].dims:
        return None
    if len(layer.inputs) == 1:
        operand = np.array(layer.params[2])
    elif layer.inputs[1].layer.type == "MemoryData":
        operand = layer.inputs[1].layer.weights[0]
        if operand.size != operand.shape[axis]:
            return None
    else:
        return None
    with np.errstate(all="ignore"):
        factor, shift = (
            np.asarray(each, np.float32).ravel() for each in _AFFINE[layer.params[0]](operand.astype(float))
        )
    return (factor, shift) if max(np.abs(factor).max(), np.abs(shift).max()) < _FP16_LIMIT else None


def _fold_affine(earlier: Layer | None, layer: Layer) -> bool:
    if earlier and earlier.type in _CHANNELS and earlier.weights and (found := _affine(layer, _CHANNELS[earlier.type])):
        factor, shift = found
        weights = earlier.weights
        if earlier.type != "RMSNorm" or not shift.any():
            if earlier.scales:
                earlier.scales = [earlier.scales[0] / np.where(factor == 0, np.inf, factor), earlier.scales[1]]
            elif (factor != 1).any():
                weights[0] = (weights[0].T * factor).T
            if earlier.type != "RMSNorm":
                weights[-1] = weights[-1] * factor + shift
            return True
    # BatchNorm works in place, and takes in a shift that follows it.
    if len(layer.inputs) == 2 and (found := _affine(layer, 0)) and (count := max(map(len, found))) > 1:
        factor, shift = (np.broadcast_to(each, count) for each in found)
        layer.type, layer.inputs, layer.params = "BatchNorm", layer.inputs[:1], {0: count}
        layer.weights = [factor, np.zeros(count), np.ones(count), shift]
    return False


def _fold_activation(earlier: Layer | None, layer: Layer) -> bool:
    if not earlier or earlier.type not in (*CONVOLUTIONS, "InnerProduct") or 9 in earlier.params:
        return False
    if layer.type not in _ACTIVATIONS:
        return False
    earlier.params[9] = _ACTIVATIONS[layer.type] + (layer.type == "ReLU" and bool(layer.params))
    if layer.params:
        earlier.params[10] = [float(value) for value in layer.params.values()]
    return True


def _requantise(layers: Sequence[Layer], fuse: bool) -> None:
    """An INT8 convolution hands INT8 on, where only such layers read its result, and with one scale."""

    def scale_of(layer: Layer) -> float | None:
        return float(layer.scales[1][0]) if layer.scales else None

    read_by = readers(layers)
    for layer in layers:
        if layer.scales:
            wanted = {scale_of(reader) for reader in read_by[layer.outputs[0]]}
            hands_on = fuse and len(wanted) == 1 and None not in wanted
            layer.params[8] = 101 if hands_on else 1
            layer.scales = [*layer.scales, *([np.array(list(wanted))] if hands_on else [])]

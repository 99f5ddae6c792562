"""Gives each layer its precision. Left alone, ncnn computes in fp16 on ARMv8.2 and on Vulkan, but never on x86."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from npuport.runtime.ncnn import MASK, MAY_USE_GPU, NO_FP16, NO_VULKAN
from npuport.targets.ncnn.fusion import CONVOLUTIONS
from npuport.targets.ncnn.network.net import Blob, Layer

MULTIPLYING = (*CONVOLUTIONS, "DeformableConv2D", "InnerProduct", "Gemm", "MatMul", "SDPA", "LSTM", "GRU", "RNN")
# Gemm's parameter, and its value for INT8 in blocks of 64.
_QUANTIZE_TERM, _INT8_BLOCKS, _BLOCK = 18, 801, 64
_SMALLEST, _LARGEST = 2.0**-14, 65504
# These have no fp16 kernel and no fp16 input, or are no layer of the file.
_ALWAYS_FLOAT32 = ("Input", "Output", "MemoryData", "Embed", "DeformableConv2D")


def _overflows(layer: Layer) -> bool:
    """Whether a constant of the layer is beyond fp16. An infinity is not."""
    numbers: list[Any] = [value for value in layer.params.values() if isinstance(value, float)]
    if layer.type == "BinaryOp" and layer.inputs[-1].layer.type == "MemoryData":
        numbers.append(layer.inputs[-1].layer.weights[0])
    return any(((np.abs(each) > _LARGEST) & np.isfinite(each)).any() for each in (*numbers, *layer.weights))


def _underflows(layer: Layer) -> bool:
    """Whether most channels have only weights so small that fp16 keeps few of their digits."""
    if not layer.weights or layer.weights[0].ndim < 2 or layer.scales or layer.type == "MemoryData":
        return False
    peaks = np.abs(layer.weights[0].reshape(len(layer.weights[0]), -1)).max(axis=1)
    return bool(((peaks > 0) & (peaks < _SMALLEST)).mean() > 0.5)


def mark_exact(layers: Sequence[Layer], everywhere: bool) -> None:
    for layer in layers:
        layer.exact = layer.exact or everywhere or _overflows(layer) or _underflows(layer)


def quantize_weights(layers: Sequence[Layer]) -> None:
    """Put the matrices of Gemm layers into INT8, with a scale for each block of a row. This needs no calibration."""
    for layer in layers:
        if layer.type == "Gemm" and not layer.exact and layer.weights and layer.weights[0].shape[1] % _BLOCK == 0:
            blocks = layer.weights[0].reshape(len(layer.weights[0]), -1, _BLOCK)
            peaks = np.abs(blocks).max(axis=2)
            layer.block_scales = 127 / np.where(peaks > 1e-30, peaks, 127)
            layer.weights[0] = np.rint(blocks * layer.block_scales[..., None]).reshape(len(blocks), -1)
            layer.params[_QUANTIZE_TERM] = _INT8_BLOCKS


def allow_fp16(layers: Sequence[Layer], nodes: Collection[str]) -> None:
    """Let the layers of these nodes compute in fp16, apart from those that must not."""
    masking = _find_softmax_inputs(layers)
    for layer in layers:
        has_kernel = layer.type not in _ALWAYS_FLOAT32 and not layer.type.endswith("3D")
        has_kernel &= layer.block_scales is None
        named = layer.node is not None and layer.node.name in nodes
        layer.fp16 = named and has_kernel and not layer.exact and layer not in masking


def _find_softmax_inputs(layers: Sequence[Layer]) -> set[Layer]:
    """Each Softmax, and the layers between it and the products that it reads. An attention mask is added there.

    In fp16 a mask of -1e9 is infinite, and one of -1e4 rounds the scores to multiples of 8. So a row that is masked
    throughout would be NaN or wrong, and the samples need not have one.
    """
    found: set[Layer] = set()
    for layer in reversed(layers):
        if layer.type == "Softmax" or layer in found:
            found.add(layer)
            found.update(blob.layer for blob in layer.inputs if blob.layer.type not in MULTIPLYING)
        elif layer.type == "SDPA" and len(layer.inputs) > 3:
            found.add(layer.inputs[3].layer)
    return found | {layer for layer in layers if layer.type == "SDPA" and len(layer.inputs) > 3}


def with_masks(layers: Sequence[Layer]) -> list[Layer]:
    """The layers with a mask on each that is in float32, and a cast before each such layer that reads fp16.

    ncnn converts a layer's input by that layer's own options, so a masked layer would take fp16 bytes for float32.
    Dropout does nothing, and has no fp16 form: ncnn casts for it. On Vulkan nothing can cast, so the masks turn it off.
    """
    result = []
    for layer in layers:
        if layer.type == "Split":
            layer.fp16, layer.exact = layer.inputs[0].layer.fp16, layer.inputs[0].layer.exact
        if not layer.fp16 and layer.type not in ("Input", "Output"):
            place = NO_VULKAN if layer.exact else NO_VULKAN | MAY_USE_GPU
            layer.params[MASK] = NO_FP16 | place
            for index, blob in enumerate(layer.inputs):
                if blob.layer.fp16 and not _is_int8(blob):
                    cast = Layer("Dropout", [blob], {MASK: place}, [], layer.node, exact=layer.exact)
                    cast.outputs = layer.inputs[index : index + 1] = [Blob(blob.dims, cast)]
                    result.append(cast)
        result.append(layer)
    return result


def _is_int8(blob: Blob) -> bool:
    """An INT8 layer has a third scale if it quantizes its own result."""
    return _is_int8(blob.layer.inputs[0]) if blob.layer.type == "Split" else len(blob.layer.scales) > 2

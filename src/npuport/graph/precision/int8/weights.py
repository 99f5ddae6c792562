"""A layer's weights in INT8, with corrections that make their rounding errors cancel on typical inputs."""

import base64
import zlib
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.errors import InputError
from npuport.graph.ir.values import attribute, constant, operand
from npuport.graph.precision import gptq
from npuport.graph.precision.int8.units import weight_axis

KEEP_GRID = "grid"
"""In the place of a correction: the weights were integers before, and become those integers again."""
_GRID_COLUMNS = 512


@dataclass(frozen=True)
class Weights:
    """`values * scales`, with the scales along `axis`. `bias` replaces the layer's own, where there is one."""

    values: Array
    scales: Array
    axis: int
    bias: Array | None


def _rows(node: ir.Node) -> Array:
    weights = np.moveaxis(np.asarray(constant(node.inputs[1])), weight_axis(node) or 0, 0)
    return weights.reshape(len(weights), -1)


def _scales(rows: Array) -> Array:
    peaks = np.abs(rows).max(axis=1, keepdims=True)
    # A dead channel's bias must still fit the 32-bit accumulator.
    return np.maximum(peaks, max(peaks.max() * 1e-4, 1e-12)).astype(np.float32) / np.float32(127)


def _recover_scales(rows: Array) -> Array:
    """For each row, the finest step of which all its weights are multiples. A row without one gets the usual scale."""
    scales = _scales(rows)
    peaks, levels = scales * 127, np.zeros_like(scales)
    shares = rows[:, :_GRID_COLUMNS] / peaks
    for count in range(1, 128):
        steps = shares * count
        levels[np.abs(steps - np.rint(steps)).max(axis=1) < 0.01] = count
    return np.where(levels > 0, peaks / np.maximum(levels, 1), scales)


def _plain(rows: Array, scales: Array) -> Array:
    return np.clip(np.rint(rows / scales), -127, 127)


def fit(node: ir.Node, inputs: Array, *, move_weights: bool) -> str:
    """The corrections to plain rounding, as text for a plan. `inputs` is from `gptq.patches`."""
    rows = _rows(node)
    scales, groups, has_bias = _scales(rows), attribute(node, "group", 1), node.op_type == "Conv"
    steps = (rows / scales).reshape(groups, -1, rows.shape[1])
    mean = inputs.mean(axis=2, dtype=np.float64)
    values = plain = _plain(rows, scales).reshape(steps.shape)
    if move_weights:
        spread = np.subtract(inputs, mean[..., None] if has_bias else 0, dtype=np.float64, order="C")
        covariance = spread @ spread.transpose(0, 2, 1) / inputs.shape[2]
        values = gptq.compensated(steps, covariance, lambda numbers: np.clip(np.rint(numbers), -127, 127))
    shifts = np.einsum("goi,gi->go", steps - values, mean).ravel() * scales.ravel()
    nudges = (values - plain).astype(np.int16).astype(np.int8).tobytes() if move_weights else b""
    return base64.b64encode(zlib.compress(shifts[: None if has_bias else 0].astype("<f4").tobytes() + nudges)).decode()


def quantised(node: ir.Node, correction: str | None) -> Weights:
    rows, bias = _rows(node), None
    scales, axis = (_recover_scales if correction == KEEP_GRID else _scales)(rows), weight_axis(node) or 0
    values = _plain(rows, scales).astype(np.int8)
    if node.op_type.startswith("Conv"):
        given = constant(operand(node, 2))
        bias = np.zeros(len(rows), np.float32) if given is None else given
    if correction and correction != KEEP_GRID:
        start = 4 * len(rows) if node.op_type == "Conv" else 0
        packed = _unpacked(node, correction, start, values.size)
        if start and bias is not None:
            bias = bias + np.frombuffer(packed[:start], "<f4")
        if len(packed) > start:
            values += np.frombuffer(packed[start:], np.int8).reshape(values.shape)
    sizes = np.moveaxis(np.asarray(constant(node.inputs[1])), axis, 0).shape
    return Weights(np.ascontiguousarray(np.moveaxis(values.reshape(sizes), 0, axis)), scales.ravel(), axis, bias)


def _unpacked(node: ir.Node, text: str, start: int, count: int) -> bytes:
    packed = gptq.unpack(text, start + count)
    if packed is None or len(packed) not in (start, start + count):
        raise InputError(
            f'The plan\'s rounding of "{node.name}" does not fit its {count} weights.\n'
            "  Convert without --plan to make one for this model."
        )
    return packed

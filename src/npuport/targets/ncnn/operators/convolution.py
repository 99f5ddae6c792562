"""Convolutions. A 1-D one becomes a 2-D layer with one row, for which ncnn has faster code and INT8."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.ir.values import attribute
from npuport.targets.ncnn.network.net import Blob, Tensor, held
from npuport.targets.ncnn.network.scope import Scope
from npuport.targets.ncnn.network.sizes import Dim, Unsupported, are_fixed, fixed, product
from npuport.targets.ncnn.operators.arithmetic import binary
from npuport.targets.ncnn.operators.int8 import Int8, int8_operands
from npuport.targets.ncnn.operators.linear import linear
from npuport.targets.ncnn.operators.moves import swapped
from npuport.targets.ncnn.operators.pieces import MOST_ITEMS, concat, crop, items_of, pad
from npuport.targets.ncnn.operators.windows import Window, window_params, windows_of, with_margins


def _layer(
    scope: Scope,
    kind: str,
    blob: Blob,
    sizes: Sequence[Dim],
    windows: list[Window],
    groups: int,
    kernel: Tensor,
    bias: Array,
    int8: Int8 | None = None,
) -> Blob:
    kind += "DepthWise" * (groups > 1) + "3D" * (len(windows) == 3)
    params = {0: len(bias), **window_params(windows), **({7: groups} if groups > 1 else {})}
    if kernel.blob is not None:
        if len(windows) != 2 or kind.startswith("Deconvolution"):
            raise Unsupported("its weights or settings are computed")
        weights = scope.view(kernel, (len(bias), kernel.dims[1], *(window.kernel for window in windows)))
        inputs = [blob, weights, scope.view(Tensor(bias.shape, array=bias), bias.shape)]
        return scope.add(kind, inputs, (len(bias), *sizes), {**params, 5: 1, 19: 1})
    rows = (int8.values if int8 else kernel.contents()).reshape(len(bias), -1)
    result = scope.add(kind, [blob], (len(bias), *sizes), {**params, 5: 1, 6: rows.size}, rows, bias)
    result.layer.scales = int8.scales if int8 else []
    return result


def _channels_first(scope: Scope, x: Tensor, windows: list[Window]) -> tuple[Tensor, list[Window]]:
    """ncnn has no batch, so that becomes one more axis of space, along which the window is 1."""
    if x.dims[0] == 1 and len(windows) > 1:
        return x.reshaped(x.dims[1:]), windows
    return swapped(scope, x, 0, 1), [Window(), *windows]


def _convolve(
    scope: Scope, x: Tensor, windows: list[Window], groups: int, kernel: Tensor, bias: Array, int8: Int8 | None
) -> Tensor:
    batch, channels, *sizes = x.dims
    dims = (batch, len(bias), *(window.count(size) for window, size in zip(windows, sizes, strict=True)))
    if batch != 1 and len(windows) == 3:
        items = [_convolve(scope, item, windows, groups, kernel, bias, int8) for item in items_of(scope, x)]
        return concat(scope, items, 0)
    if batch != 1 and len(windows) == 2:
        # The images go one below another, each with its own margins, and the rows between the results are cut.
        rows = windows[0]
        count = (sizes[0] + rows.before + rows.after + rows.stride - 1) // rows.stride
        x = pad(scope, swapped(scope, x, 0, 1), {2: (rows.before, count * rows.stride - sizes[0] - rows.before)})
        tall = x.reshaped((1, channels, batch * count * rows.stride, sizes[1]))
        windows = [replace(rows, before=0, after=max(rows.extent - rows.stride, 0)), windows[1]]
        y = _convolve(scope, tall, windows, groups, kernel, bias, int8).reshaped((len(bias), batch, count, dims[3]))
        return swapped(scope, crop(scope, y, 2, 0, dims[2]), 0, 1)
    x, windows = _channels_first(scope, x, windows)
    blob = scope.view(x, x.dims)
    counts = [window.count(size) for window, size in zip(windows, x.dims[1:], strict=True)]
    blob = _layer(scope, "Convolution", blob, counts, windows, groups, kernel, bias, int8)
    return swapped(scope, held(blob, (dims[1], batch, *dims[2:])), 0, 1)


def _bias(scope: Scope, node: ir.Node, channels: int) -> tuple[Array, Tensor | None]:
    """What the layer adds itself, and what must be added after it."""
    given = scope.operand(node, 2)
    if given is None or given.blob is not None:
        return np.zeros(channels, np.float32), given
    return given.contents(), None


def _with_bias(scope: Scope, y: Tensor, late: Tensor | None) -> Tensor:
    return y if late is None else binary(scope, "Add", y, late.reshaped((y.dims[1], *(1,) * (len(y.dims) - 2))))


def _conv(scope: Scope, node: ir.Node, x: Tensor) -> Tensor:
    kernel, groups = scope.tensor(node.inputs[1]), attribute(node, "group", 1)
    bias, late = _bias(scope, node, fixed(kernel.dims[0]))
    if int8 := int8_operands(scope, node):
        x = int8.source
    x = x.reshaped((x.dims[0], scope.sizes.same(x.dims[1], kernel.dims[1] * groups), *x.dims[2:]))
    windows = windows_of(scope, node, kernel.dims[2:], x.dims[2:])
    if not all(window.has_fixed_margins() for window in windows):
        x = pad(scope, x, {axis: (window.before, window.after) for axis, window in enumerate(windows, 2)})
        windows = [window.unpadded() for window in windows]
    whole = kernel.dims[2:] == x.dims[2:] and all(window == window.unpadded() for window in windows)
    if whole and groups == 1 and kernel.blob is None:
        rows = x.reshaped((x.dims[0], product(x.dims[1:])))
        y = linear(scope, rows, kernel.contents().reshape(len(bias), -1), bias, int8)
        return _with_bias(scope, y.reshaped(y.dims + (1,) * len(windows)), late)
    return _with_bias(scope, _convolve(scope, x, windows, groups, kernel, bias, int8), late)


def _conv_transpose(scope: Scope, node: ir.Node, x: Tensor) -> Tensor:
    weights, groups = scope.weights(node, 1), attribute(node, "group", 1)
    scope.sizes.same(x.dims[1], len(weights))
    kernel = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    bias, late = _bias(scope, node, groups * weights.shape[1])
    windows, mode = windows_of(scope, node, weights.shape[2:], x.dims[2:]), attribute(node, "auto_pad", "NOTSET")
    extras = attribute(node, "output_padding", [0] * len(windows))
    wanted = attribute(node, "output_shape", [None] * len(windows))[-len(windows) :]
    for axis, (window, size) in enumerate(zip(windows, x.dims[2:], strict=True)):
        if wanted[axis] is not None or mode.startswith("SAME"):
            target = wanted[axis] or size * window.stride
            total = fixed((size - 1) * window.stride + window.extent + extras[axis] - target)
            extras[axis] += max(-total, 0)
            windows[axis] = with_margins(window, max(total, 0), mode)

    def transposed(item: Tensor) -> Tensor:
        first, own = _channels_first(scope, item, windows)
        added = [0] * (len(own) - len(extras)) + extras
        sizes = [
            (size - 1) * window.stride + (window.extent + extra - window.before - window.after)
            for size, window, extra in zip(first.dims[1:], own, added, strict=True)
        ]
        stored = Tensor(kernel.shape, array=kernel)
        y = _layer(scope, "Deconvolution", scope.view(first, first.dims), sizes, own, groups, stored, bias)
        y.layer.params.update(enumerate(reversed(added), 18))
        return swapped(scope, held(y, (len(bias), item.dims[0], *sizes[-len(windows) :])), 0, 1)

    one_by_one = len(windows) == 3 or (len(windows) == 2 and are_fixed(x.dims[0]) and x.dims[0] <= MOST_ITEMS)
    return _with_bias(scope, concat(scope, list(map(transposed, items_of(scope, x) if one_by_one else [x])), 0), late)


OPERATORS = {"Conv": _conv, "ConvTranspose": _conv_transpose}

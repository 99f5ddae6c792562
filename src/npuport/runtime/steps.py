"""The built-in operators, from which programs are made. native/runtime/src/steps.h has the same ones in C++.

Each takes its attributes and then float32 tensors. A bool is held as 0 or 1, and an index as a whole number.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from npuport.arrays import Array
from npuport.errors import InputError

Attributes = Sequence[int]
Kernel = Callable[..., Array]


def _gather(attributes: Attributes, x: Array, indices: Array) -> Array:
    (axis,) = attributes
    if (outside := ~((indices >= -x.shape[axis]) & (indices < x.shape[axis]))).any():
        raise InputError(f"The index {indices[outside][0]:g} is outside an axis of size {x.shape[axis]}.")
    return x.take(indices.astype(np.intp), axis)


def _convolve(attributes: Attributes, x: Array, weights: Array, bias: Array) -> Array:
    """NCHW. The attributes are the strides, dilations and pads in ONNX's order; the shapes give the groups."""
    stride_y, stride_x, dilation_y, dilation_x, top, left, bottom, right = attributes
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    filters, depth, rows, columns = weights.shape
    batch, groups = len(x), x.shape[1] // depth
    height = (x.shape[2] - (rows - 1) * dilation_y - 1) // stride_y + 1
    width = (x.shape[3] - (columns - 1) * dilation_x - 1) // stride_x + 1
    total = np.zeros((batch, groups, filters // groups, height * width), np.float32)
    for row, column in itertools.product(range(rows), range(columns)):
        tap = x[:, :, row * dilation_y :: stride_y, column * dilation_x :: stride_x][:, :, :height, :width]
        matrices, tap = weights[:, :, row, column].reshape(groups, -1, depth), tap.reshape(batch, groups, depth, -1)
        total += matrices * tap if depth == 1 else np.ascontiguousarray(matrices) @ tap
    return total.reshape(batch, filters, height, width) + bias.reshape(filters, 1, 1)


def _elementwise(function: Kernel) -> Kernel:
    return lambda _, *tensors: function(*tensors)


def _reduction(function: Kernel) -> Kernel:
    return lambda attributes, x: np.expand_dims(function(x, attributes[0]), attributes[0])


KERNELS: dict[str, Kernel] = {
    "Reshape": lambda sizes, x: x.reshape(sizes),
    "Transpose": lambda order, x: x.transpose(order),
    "Concat": lambda attributes, *tensors: np.concatenate(tensors, attributes[0]),
    "Gather": _gather,
    "Conv": _convolve,
    "MatMul": lambda _, left, right: left @ right,
    "ReduceSum": _reduction(lambda x, axis: x.sum(axis, np.float64)),
    "ReduceMax": _reduction(np.max),
    "ArgMax": _reduction(np.argmax),
    "Add": _elementwise(np.add),
    "Sub": _elementwise(np.subtract),
    "Mul": _elementwise(np.multiply),
    "Div": _elementwise(np.divide),
    "Pow": _elementwise(np.power),
    "Max": _elementwise(np.maximum),
    "Min": _elementwise(np.minimum),
    "Equal": _elementwise(np.equal),
    "Greater": _elementwise(np.greater),
    "Where": _elementwise(np.where),
    "Cos": _elementwise(np.cos),
    "Erf": _elementwise(np.vectorize(math.erf, [np.float32])),
    "Exp": _elementwise(np.exp),
    "Floor": _elementwise(np.floor),
    "Log": _elementwise(np.log),
    "Sigmoid": _elementwise(lambda x: 1 / (1 + np.exp(-x))),
    "Sin": _elementwise(np.sin),
    "Sqrt": _elementwise(np.sqrt),
    "Tanh": _elementwise(np.tanh),
}

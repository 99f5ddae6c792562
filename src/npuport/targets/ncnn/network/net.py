"""An ncnn network while it is being written."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.targets.ncnn.network.sizes import Dim, Dims, Size, Sizes, Unsupported, are_fixed

Params = dict[int, Any]

# A Mat's axes from the outermost in, and their parameter numbers in Reshape, Input and MemoryData, by rank.
LETTERS = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
_NUMBERS = {"w": 0, "h": 1, "d": 11, "c": 2}
# ncnn reads strings of up to 255 characters, and numbers the inputs in them with one digit.
_LONGEST_EXPRESSION, _MOST_REFERENCES = 250, 10


@dataclass(eq=False)
class Blob:
    """A Mat. Its `dims` are in NumPy's order."""

    dims: Dims
    layer: "Layer"
    name: str = ""


@dataclass(eq=False)
class Layer:
    type: str
    inputs: list[Blob]
    params: Params
    weights: list[Array]
    """A layer that scales and shifts its channels has the factors first and the shifts last, each by channel."""
    node: ir.Node | None
    exact: bool
    """Its weights and its arithmetic must not be in fp16."""
    outputs: list[Blob] = field(default_factory=list)
    scales: list[Array] = field(default_factory=list)
    """Of an INT8 layer: what its weights, its input and perhaps its result are multiplied by."""
    block_scales: Array | None = None
    """Of a Gemm that rounds its input as it runs: what each block of its INT8 weights has been multiplied by."""
    fp16: bool = False
    """It stores its results in fp16 and computes in it, on a CPU that can."""

    @property
    def dtype(self) -> str:
        return "int8" if self.scales or self.block_scales is not None else "float16" if self.fp16 else "float32"

    @property
    def weight_dtype(self) -> str:
        return "int8" if self.scales else "float32" if self.exact else "float16"


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor of the graph: a blob, or an array, with the same values in the same order but perhaps other axes.

    So a reshape costs nothing until a layer needs another Mat. An array of one value stands for a tensor full of it.
    """

    dims: Dims
    blob: Blob | None = None
    array: Array | None = None

    def reshaped(self, dims: Sequence[Dim]) -> "Tensor":
        return replace(self, dims=tuple(dims))

    @property
    def number(self) -> float | None:
        """The value of a tensor that is full of one."""
        return float(self.array.item()) if self.array is not None and self.array.size == 1 else None

    def contents(self) -> Array:
        if self.array is None or not are_fixed(*self.dims):
            raise Unsupported("its weights or settings are computed")
        return self.array.reshape(self.dims) if self.array.size != 1 else np.full(self.dims, self.array.item())


def known(contents: Any) -> Tensor:
    array = np.asarray(contents)
    return Tensor(array.shape, array=array)


def held(blob: Blob, dims: Sequence[Dim] | None = None) -> Tensor:
    return Tensor(tuple(blob.dims if dims is None else dims), blob)


def shape_params(dims: Sequence[Any]) -> Params:
    return {_NUMBERS[letter]: dim for letter, dim in zip(LETTERS[len(dims)], dims, strict=True)}


class Net:
    """Layers in running order. Those that turn out to be needless are dropped later, so adding one is cheap."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.sizes = Sizes()
        self.node: ir.Node | None = None
        self.exact = False
        """These two hold for the layers that are added next."""
        self.prefers_gemm = False
        """Whether a product with a single row is a Gemm too, which alone takes weights in INT8 blocks."""
        self.ramps: set[Blob] = set()
        """The blobs that hold 0, 1, 2 and so on."""
        self.indices: dict[Blob, Blob] = {}
        """For the float form of an input that indexes a table, the input itself, which is int32."""
        self._twins: dict[Hashable, list[Blob]] = {}
        self._places: dict[Size, tuple[Blob, str]] = {}

    def add(
        self, kind: str, inputs: Sequence[Blob], dims: Sequence[Dim], params: Params | None = None, *weights: Array
    ) -> Blob:
        return self.add_many(kind, inputs, [dims], params or {}, *weights)[0]

    def add_many(
        self, kind: str, inputs: Sequence[Blob], shapes: Sequence[Sequence[Dim]], params: Params, *weights: Array
    ) -> list[Blob]:
        """Add a layer, unless the same one is there already."""
        if any(len(dims) not in LETTERS for dims in shapes):
            raise Unsupported("it needs more than the 4 axes of an ncnn Mat")
        key = (kind, tuple(inputs), tuple(map(tuple, shapes)), repr(params), self.exact)
        if inputs and not weights and key in self._twins:
            return self._twins[key]
        layer = Layer(kind, list(inputs), params, list(weights), self.node, self.exact)
        self.layers.append(layer)
        self._twins[key] = layer.outputs = [Blob(tuple(dims), layer) for dims in shapes]
        for blob in layer.outputs:
            for letter, dim in zip(LETTERS[len(blob.dims)], blob.dims, strict=True):
                self.sizes.at_most(1, dim)
                if isinstance(dim, Size):
                    self._places.setdefault(dim, (blob, letter))
        return layer.outputs

    def each(self, kind: str, x: Tensor, params: Params | None = None) -> Tensor:
        """A layer that treats every value alike, and so takes any Mat."""
        blob = x.blob or self.view(x, [dim for dim in x.dims if dim != 1] or [1])
        return held(self.add(kind, [blob], blob.dims, params), x.dims)

    def view(self, x: Tensor, dims: Sequence[Dim]) -> Blob:
        """The tensor as a Mat of these sizes."""
        dims = tuple(dims)
        if len(dims) not in LETTERS:
            raise Unsupported("it needs more than the 4 axes of an ncnn Mat")
        if x.blob is None:
            return self._stored(x, dims)
        blob = x.blob
        if blob.dims != dims and blob.layer.type == "Reshape":
            blob = blob.layer.inputs[0]
        if blob.dims == dims:
            return blob
        varying = [axis for axis, dim in enumerate(dims) if isinstance(dim, Size)]
        if len(varying) < 2:
            sizes = [-1 if axis in varying else int(dim) for axis, dim in enumerate(dims)]
            return self.add("Reshape", [blob], dims, shape_params(sizes))
        inputs = [blob]
        return self.add("Reshape", inputs, dims, {6: self.expression(dims[::-1], inputs)})

    def zeros(self, size: Dim) -> Blob:
        """A row of zeros, which may be of a size that varies."""
        if are_fixed(size):
            return self._stored(known(0.0), (size,))
        if size not in self._twins:
            inputs = [self._stored(known(0.0), (1, 1))]
            row = self.add("Interp", inputs, (1, size), {0: 1, 9: self.expression([size], inputs)})
            self._twins[size] = [self.view(held(row), (size,))]
        return self._twins[size][0]

    def expression(self, dims: Sequence[Dim], inputs: list[Blob]) -> str:
        """Sizes in ncnn's notation. The blobs whose shapes it reads are appended to `inputs`."""

        def spell(dim: Dim) -> str:
            if not isinstance(dim, Size):
                return str(dim)
            blob, letter = next(((blob, found) for blob in inputs if (found := _letter(blob, dim))), (None, ""))
            if blob is None and dim in self._places:
                blob, letter = self._places[dim]
                inputs.append(blob)
            if blob is not None:
                return f"{inputs.index(blob)}{letter}"
            return f"{dim.step[0]}({spell(dim.step[1])},{spell(dim.step[2])})"

        text = ",".join(map(spell, dims))
        if len(text) > _LONGEST_EXPRESSION or len(inputs) > _MOST_REFERENCES:
            raise Unsupported("its sizes take more arithmetic than an ncnn layer can hold")
        return text

    def _stored(self, x: Tensor, dims: Dims) -> Blob:
        sizes = [dim if are_fixed(dim) else 1 for dim in dims]
        blob = self.add("MemoryData", [], sizes, shape_params(sizes), x.reshaped(sizes).contents())
        for axis, dim in enumerate(dims):
            if not are_fixed(dim):
                sizes[axis] = dim
                along = self.view(held(self.zeros(dim)), [dim if each == axis else 1 for each in range(len(dims))])
                blob = self.add("BinaryOp", [blob, along], sizes, {0: 0})
        return blob


def _letter(blob: Blob, size: Size) -> str | None:
    return LETTERS[len(blob.dims)][blob.dims.index(size)] if size in blob.dims else None


def readers(layers: Sequence[Layer]) -> Mapping[Blob, list[Layer]]:
    found: dict[Blob, list[Layer]] = {blob: [] for layer in layers for blob in layer.outputs}
    for layer in layers:
        for blob in layer.inputs:
            found[blob].append(layer)
    return found

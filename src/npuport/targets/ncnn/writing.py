"""Writes layers as a .param and a .bin file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from npuport.arrays import Array
from npuport.targets.ncnn.fusion import CONVOLUTIONS
from npuport.targets.ncnn.network.net import Blob, Layer, readers
from npuport.targets.ncnn.network.sizes import are_fixed

_MAGIC = 7767517
_ARRAY_BASE = -23300
_SHAPE_HINT = 30
_LONGEST_NAME = 255
_TAGS = {"float32": 0, "float16": 0x01306B47, "int8": 0x000D4B38}
# For each layer, the arrays that ncnn reads with a tag of their type, and those of them that may be stored in fp16.
# All others are plain float32.
_TAGGED = {
    **dict.fromkeys((*CONVOLUTIONS, "DeformableConv2D", "InnerProduct", "Embed"), (True,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (True, False, True)),
    "Gemm": (True, False),
}


def with_splits(layers: Sequence[Layer]) -> list[Layer]:
    """In ncnn a blob has one reader, and an input cannot be an output under another name."""
    read_by, result = readers(layers), []
    for layer in layers:
        result.append(layer)
        for blob in layer.outputs:
            users = read_by[blob]
            if len(users) > 1 or (users and layer.type == "Input" and users[0].type == "Output"):
                split = Layer("Split", [blob], {}, [], layer.node, exact=False)
                split.outputs = [Blob(blob.dims, split, blob.name) for _ in users]
                for user, copy in zip(users, split.outputs, strict=True):
                    user.inputs[user.inputs.index(blob)] = copy
                result.append(split)
    return result


class _Names:
    """ncnn reads a name as one word of at most 255 bytes."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, wanted: str) -> str:
        word = re.sub(r"[\s\0]", "_", wanted)
        name = stem = word if len(word.encode()) <= _LONGEST_NAME else word[-60:]
        count = 0
        while name in self._taken:
            count += 1
            name = f"{stem[-60:]}_{count}"
        self._taken.add(name)
        return name


def write(layers: Sequence[Layer], ports: Mapping[Blob, str], param: Path, weights: Path) -> dict[Blob, str]:
    """Returns the names that the blobs have in the file. `ports` has the wanted names of the inputs and outputs."""
    blob_names, layer_names = _Names(), _Names()
    names = {blob: blob_names.claim(name) for blob, name in ports.items()}
    names |= {layer.inputs[0]: names[layer.outputs[0]] for layer in layers if layer.type == "Output"}
    lines, read_by = [], readers(layers)
    with weights.open("wb") as file:
        for layer in layers:
            if layer.type == "Output":
                continue
            name = layer_names.claim(str(layer.node.name) if layer.node else layer.outputs[0].name or layer.type)
            for blob in layer.outputs:
                names[blob] = names.get(blob) or blob_names.claim(blob.name or f"{name}/{layer.type}")
            blobs = [names[blob] for blob in (*layer.inputs, *layer.outputs)]
            counts = f"{len(layer.inputs)} {len(layer.outputs)}"
            on_gpu = layer.fp16 or any(reader.fp16 for reader in read_by[layer.outputs[0]])
            lines.append(" ".join([f"{layer.type:<24} {name:<24} {counts}", *blobs, *_params(layer, on_gpu)]))
            _write_weights(file, layer)
    count = sum(len(layer.outputs) for layer in layers if layer.type != "Output")
    param.write_text("\n".join([str(_MAGIC), f"{len(lines)} {count}", *lines, ""]), encoding="utf-8")
    return names


def _params(layer: Layer, on_gpu: bool) -> list[str]:
    """`on_gpu` says that an app may run the layer or its reader on Vulkan, where a lone shape hint crashes ncnn."""
    params, dims = dict(layer.params), layer.outputs[0].dims
    if layer.type == "Convolution" and are_fixed(*dims) and not on_gpu:
        # With the size of its result, ncnn picks the Winograd tile that suits it.
        params[_SHAPE_HINT] = [len(dims), *reversed(dims)]
    return [
        f"{_ARRAY_BASE - key}={','.join(map(_text, [len(value), *value]))}"
        if isinstance(value, list)
        else f"{key}={_text(value)}"
        for key, value in sorted(params.items())
    ]


def _text(value: Any) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    # Older releases read no more than 15 characters of a number.
    return f"{np.float32(value):.8e}" if isinstance(value, float) else str(int(value))


def _write_weights(file: BinaryIO, layer: Layer) -> None:
    if layer.block_scales is not None:
        _write_array(file, layer.weights[0], "int8")
        file.write(_TAGS["float32"].to_bytes(4, "little"))
        for array in (layer.weights[1], layer.block_scales):
            _write_array(file, array, "float32")
        return
    tagged, kind = _TAGGED.get(layer.type, ()), layer.weight_dtype
    for index, array in enumerate([*layer.weights, *layer.scales]):
        stored = kind if index < len(tagged) and tagged[index] else "float32"
        if index < len(tagged):
            file.write(_TAGS[stored].to_bytes(4, "little"))
        _write_array(file, array, stored)


def _write_array(file: BinaryIO, array: Array, kind: str) -> None:
    data = np.ascontiguousarray(array, np.dtype(kind).newbyteorder("<"))
    file.write(data.tobytes() + bytes(-data.nbytes % 4))

"""The C kernels of the shipped ArgMax and GridSample against ONNX Runtime's own, on one core.

python benchmarks/operators.py

Both are called from Python and return a new array of the node's own type, so ArgMax pays for its cast to int64. The two
take turns, and each figure is the median processor time of a call.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from npuport.operators.compiling import compile_library
from npuport.operators.package import read_package
from npuport.runtime.cpu import CpuEngine
from npuport.runtime.kernel import PLATFORM, Library

TURNS = 101
CASES = [
    ("ArgMax", "SINet", [(1, 2, 320, 320)], {"axis": 1, "keepdims": 0}),
    ("ArgMax", "PP-HumanSeg", [(1, 2, 192, 192)], {"axis": 1}),
    ("ArgMax", "a mask with its classes last", [(1, 144, 256, 2)], {"axis": 3}),
    ("ArgMax", "DeepLabV3", [(1, 21, 513, 513)], {"axis": 1}),
    ("ArgMax", "DeepLabV3, classes last", [(1, 513, 513, 21)], {"axis": 3}),
    ("ArgMax", "PP-OCR's characters", [(1, 40, 6625)], {"axis": 2}),
    ("GridSample", "RT-DETR's attention, fine", [(8, 32, 80, 80), (8, 300, 4, 2)], {}),
    ("GridSample", "RT-DETR's attention, coarse", [(8, 32, 20, 20), (8, 300, 4, 2)], {}),
    ("GridSample", "warping an image", [(1, 3, 256, 448), (1, 256, 448, 2)], {"align_corners": 1}),
    ("GridSample", "the same, with borders", [(1, 3, 256, 448), (1, 256, 448, 2)], {"padding_mode": "border"}),
    ("GridSample", "warping features", [(1, 64, 64, 64), (1, 64, 64, 2)], {}),
    ("GridSample", "straightening a word", [(1, 3, 32, 100), (1, 32, 100, 2)], {"mode": "nearest"}),
]


def peer(name, feed, attributes, file):
    inputs = [onnx.helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, a.shape) for key, a in feed.items()]
    node = onnx.helper.make_node(name, list(feed), ["y"], **attributes)
    graph = onnx.helper.make_graph([node], name, inputs, [onnx.ValueInfoProto(name="y")])
    onnx.save(onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 19)]), file)
    engine = CpuEngine(file, threads=1)
    return lambda: engine.run(feed)["y"]


def ours(library, call, inputs, dtype):
    return library.run(call, inputs)[0].astype(dtype, copy=False)


def milliseconds(*functions):
    times = np.zeros((TURNS, len(functions)))
    for turn in times:
        for index, function in enumerate(functions):
            start = time.process_time()
            function()
            turn[index] = time.process_time() - start
    return np.median(times, axis=0) * 1000


def main(folder):
    chance = np.random.default_rng(0)
    packages = {name: read_package(name) for name in ("ArgMax", "GridSample")}
    libraries = {name: Library(compile_library(each, PLATFORM, "cpu", folder)) for name, each in packages.items()}
    print(f"| Operator | As in | Input | npuport, ms | ONNX Runtime {onnxruntime.__version__}, ms | Times as fast |")
    print("|---|---|---|---|---|---|")
    for name, use, shapes, attributes in CASES:
        inputs = [chance.uniform(-1.05, 1.05, shape).astype(np.float32) for shape in shapes]
        declaration = packages[name].declaration
        theirs = peer(name, dict(zip(declaration.inputs, inputs, strict=True)), attributes, folder / "peer.onnx")
        mine = partial(ours, libraries[name], dict(declaration.use(shapes, attributes).call), inputs, theirs().dtype)
        np.testing.assert_allclose(mine(), theirs(), atol=1e-4)
        own, other = milliseconds(mine, theirs)
        print(f"| {name} | {use} | {'×'.join(map(str, shapes[0]))} | {own:.3f} | {other:.3f} | {other / own:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

import numpy as np
import onnx_ir as ir
import pytest

from npuport.graph.masked_padding import mask_line_padding, mask_padding
from npuport.graph.simplify.prepare import prepare
from npuport.runtime.cpu import CpuEngine
from npuport.tasks.tokens import pad_to

NETWORK = """(float[1,3,h,w] x) => (y) {
    a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, first, bias)  b = Relu(a)
    p = MaxPool<kernel_shape=[2,2], auto_pad="SAME_UPPER">(b)  c = Conv<strides=[2,2], pads=[2,2,2,2]>(p, wide, bias)
    g = GlobalAveragePool(c)  m = ReduceMean<axes=[2,3]>(b)  s = Mul(c, g)  t = Add(s, m)
    u = Resize<mode="nearest">(t, , twice)  v = Add(u, b)  y = ConvTranspose<strides=[2,2]>(v, last, bias) }"""


@pytest.mark.parametrize("size", [(4, 8), (12, 4), (16, 20)])
def test_a_padded_image_gives_the_answers_of_the_image_alone(write_model, tmp_path, size):
    weights = {"first": (4, 3, 3, 3), "wide": (4, 4, 5, 5), "last": (4, 4, 2, 2), "bias": (4,)}
    path = write_model(NETWORK, twice=np.float32([1, 1, 2, 2]), **weights)
    mask_padding(model := prepare(path, {"x": (1, 3, 8, 12)}, {}).model, "mask", 4)
    ir.save(model, tmp_path / "masked.onnx")
    image = np.random.default_rng(0).normal(size=(1, 3, *size)).astype(np.float32)
    margins = np.array([(0, 0), (0, 0), (0, 16 - size[0]), (0, 20 - size[1])])
    feed = {"x": np.pad(image, margins), "mask": np.pad(np.ones_like(image[:, :1, ::4, ::4]), margins // 4)}
    expected = np.pad(CpuEngine(path).run({"x": image})["y"], margins)
    np.testing.assert_allclose(CpuEngine(tmp_path / "masked.onnx").run(feed)["y"], expected, atol=1e-5)


READER = """(float[1,3,4,w] x) => (y) {
    a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, first, bias)  g = GlobalAveragePool(a)  s = Mul(a, g)
    p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(s)  c = Conv<pads=[0,2,0,2]>(p, wide, bias)
    keys = Reshape(c, rows)  queries = Transpose<perm=[0,2,1]>(keys)  scores = MatMul(queries, keys)
    weights = Softmax<axis=-1>(scores)  mixed = MatMul(weights, queries)  y = Transpose<perm=[0,2,1]>(mixed) }"""


@pytest.mark.parametrize("width", [13, 14, 15, 16, 32])
def test_a_padded_line_gives_the_answers_of_the_line_alone(write_model, tmp_path, width):
    path = write_model(READER, rows=np.int64([1, 4, -1]), first=(4, 3, 3, 3), wide=(4, 4, 1, 5), bias=(4,))
    mask_line_padding(model := prepare(path, {"x": (1, 3, 4, 44)}, {}).model, "mask")
    ir.save(model, tmp_path / "masked.onnx")
    line = np.random.default_rng(0).normal(size=(1, 3, 4, width)).astype(np.float32)
    feed = {"x": pad_to(line, 32), "mask": pad_to(np.ones_like(line[:, :1, :1]), 32)}
    expected = pad_to(CpuEngine(path).run({"x": line})["y"], 8)
    np.testing.assert_allclose(CpuEngine(tmp_path / "masked.onnx").run(feed)["y"], expected, atol=1e-5)

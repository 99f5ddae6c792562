"""The rules that keep pooling, repeats and large tensors on an NPU."""

import numpy as np
import pytest


@pytest.mark.parametrize("seed", range(12))
def test_average_counts(rules, seed):
    kernel, stride, before, after = np.random.default_rng(seed).integers([3, 2, 0, 0], [6, 4, 3, 3]).tolist()
    include = seed % 2
    options = f"kernel_shape=[{kernel},2], strides=[{stride},2], pads=[{before},0,{after},0], ceil_mode=1"
    text = f"g (float[2,3,11,7] x) => (y) {{ y = AveragePool<{options}, count_include_pad={include}>(x) }}"
    rules.rewrites("average_counts", text)


def test_average_counts_along_one_axis(rules):
    rules.rewrites("average_counts", "g (float[1,2,9] x) => (y) { y = AveragePool<kernel_shape=[3], pads=[1,1]>(x) }")


@pytest.mark.parametrize("seed", range(10))
def test_max_by_halves(rules, seed):
    rng = np.random.default_rng(seed)
    sizes, operator = rng.integers(1, 12, 4).tolist(), ("ReduceMax", "ReduceMin")[seed % 2]
    axes = [2, 3] if seed < 2 else (rng.permutation(4)[: 1 + seed % 3] - 4).tolist()
    text = f"g (float{sizes} x) => (y) {{ y = {operator}<keepdims={seed // 2 % 2}>(x, a) }}"
    rules.rewrites("max_by_halves", text, weights={"a": axes}, gone=[operator, "Min"], rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(4))
def test_tile_as_concat(rules, seed):
    repeats = np.random.default_rng(seed).integers([1, 2, 1], 4)
    rules.rewrites(
        "tile_as_concat", "g (float[2,3,4] x) => (y) { y = Tile(x, r) }", weights={"r": repeats}, gone=["Tile"]
    )


@pytest.mark.parametrize(("sizes", "columns"), [([3], 8193), ([2, 3], 16384), ([2, 2, 3], 20000)])
def test_wide_matmul(rules, sizes, columns):
    wide = {"w": np.float32(np.random.default_rng(1).normal(size=(columns, 4))), "b": np.float32(range(columns))}
    rules.rewrites("wide_matmul", "g (float[2,4] x) => (y) { y = Gemm<transB=1, alpha=2.0>(x, w, b) }", weights=wide)
    weights = {"w": np.random.default_rng(columns).normal(size=(3, columns)).astype(np.float32)}
    rules.rewrites("wide_matmul", f"g (float{sizes} x) => (y) {{ y = MatMul(x, w) }}", weights=weights)


@pytest.mark.parametrize("order", [[0, 2, 1, 3], [0, 3, 2, 1]])
@pytest.mark.parametrize("sizes", [[1, 3, 90, 100], [2, 2, 3, 3000]])
def test_wide_transpose(rules, sizes, order):
    rules.rewrites("wide_transpose", f"g (float{sizes} x) => (y) {{ y = Transpose<perm={order}>(x) }}", rtol=0, atol=0)


@pytest.mark.parametrize(
    ("rule", "inputs", "node", "reason"),
    [
        ("average_counts", "float[1,1,8] x", "AveragePool<kernel_shape=[2]>(x)", "counted whole"),
        ("average_counts", "float[1,1,8] x", 'AveragePool<kernel_shape=[3], auto_pad="SAME_UPPER">(x)', "auto_pad"),
        ("max_by_halves", "float[2,3] x", "ReduceMax(x)", "no constant axes"),
        ("max_by_halves", "int64[2,3] x", "ReduceMax(x, last)", "float"),
        ("tile_as_concat", "float[2] x", "Tile(x, many)", "copies"),
        ("tile_as_concat", "float[2] x, int64[1] r", "Tile(x, r)", "computed"),
        ("wide_matmul", "float[2,3] x, float[3,9000] z", "MatMul(x, z)", "constant"),
        ("wide_transpose", "float[1,2,8,8] x", "Transpose<perm=[0,2,1,3]>(x)", "at most"),
        ("wide_transpose", "float[1,2,99,99] x", "Transpose<perm=[0,2,3,1]>(x)", "does not swap"),
        ("wide_transpose", "float[1,2,2,9000] x", "Transpose<perm=[0,2,1,3]>(x)", "longer"),
    ],
)
def test_refusals(rules, rule, inputs, node, reason):
    rules.declines(rule, f"g ({inputs}) => (y) {{ y = {node} }}", reason, weights={"many": [20], "last": [1]})

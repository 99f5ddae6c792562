import numpy as np
import pytest

from npuport.targets.protocol import Settings

TWO_LAYERS = "[first] c = Conv(x, w) r = Relu(c) [second] y = Conv(r, v)"
WEIGHTS = {"w": (8, 4, 3, 3), "v": (8, 8, 1, 1)}


def masks(result):
    lines = [line.split() for line in result.param.splitlines()[2:]]
    return [(words[0], next((int(word[3:]) for word in words if word.startswith("31=")), 0) & 3) for words in lines]


def test_by_default_no_layer_may_use_fp16(lowered):
    result = lowered("float[1,4,6,7] x", f"{TWO_LAYERS} y2 = Abs(r)", **WEIGHTS).matches(1e-4)
    assert masks(result) == [("Input", 0), ("Convolution", 3), ("Split", 3), ("Convolution", 3), ("UnaryOp", 3)]
    assert result.build.stage.options == {"fp16_arithmetic": False}


def test_a_float32_layer_after_an_fp16_one_is_handed_float32(lowered):
    settings = Settings(full_precision=("second",), fp16_arithmetic=("first", "second"))
    result = lowered("float[1,4,6,7] x", TWO_LAYERS, settings, **WEIGHTS).matches(1e-2)
    assert masks(result) == [("Input", 0), ("Convolution", 0), ("Dropout", 0), ("Convolution", 3)]
    assert [(layer.node, layer.dtype) for layer in result.compiled.layers[::2]] == [(0, "float16"), (2, "float32")]
    assert result.build.stage.options == {"fp16_arithmetic": True}


@pytest.mark.parametrize("step", [1, 2, 3])
def test_float32_and_fp16_layers_hand_each_other_their_own_types(lowered, step):
    body = """[n0] a = Conv(x, w)  [n1] b = Tanh(a)  [n2] c = MaxPool<kernel_shape=[1,1]>(a)  [n3] d = Add(b, c)
              [n4] e = Concat<axis=1>(d, a)  [n5] t = Transpose<perm=[0,1,3,2]>(e)  [n6] y = Conv(t, v)
              [n7] y2 = Abs(c)"""
    settings = Settings(fp16_arithmetic=tuple(f"n{index}" for index in range(0, 8, step)))
    result = lowered("float[1,8,6,7] x", body, settings, w=(16, 8, 1, 1), v=(8, 32, 1, 1)).matches(1e-2)
    assert "float16" in [layer.dtype for layer in result.compiled.layers]


def test_weights_are_stored_in_fp16_unless_that_is_turned_off(lowered):
    weights = np.random.default_rng(0).normal(size=(8, 4, 3, 3)).astype(np.float32)
    half, full = (
        lowered("float[1,4,6,7] x", "y = Conv(x, w)", Settings(rules), w=weights) for rules in ((), ("fp16",))
    )
    assert [(each.folder / "stage.bin").stat().st_size for each in (half, full)] == [4 + 576 + 32, 4 + 1152 + 32]
    full.matches(1e-5)
    with pytest.raises(AssertionError):
        half.matches(1e-5)


@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_weights_beyond_fp16_are_kept_whole(lowered, scale):
    weights = np.random.default_rng(0).normal(size=(8, 6)).astype(np.float32) * np.float32(scale)
    lowered("float[1,8] x", "y = MatMul(x, w)", w=weights).matches(1e-5)


def rounded(name, source, scale):
    return f"{name}q = QuantizeLinear({source}, {scale}, z) {name} = DequantizeLinear({name}q, {scale}, z)"


def int8_weights(name, sizes, axis=0):
    random = np.random.default_rng(len(name))
    scales = random.uniform(0.001, 0.003, sizes[axis]).astype(np.float32)
    arrays = {"i": random.integers(-127, 128, sizes, np.int8), "s": scales, "z": np.zeros(sizes[axis], np.int8)}
    text = f"{name} = DequantizeLinear<axis={axis}>({name}i, {name}s, {name}z)"
    return text, {name + key: array for key, array in arrays.items()}


def close_in_steps(result):
    """A value on the edge between two steps may round either way, so few values are allowed to differ."""
    feed = result.feed()
    got, (want,) = result.run(feed)["y"], result.reference.run(None, feed)
    assert np.linalg.norm(got - want) < 2e-3 * np.linalg.norm(want)


@pytest.mark.parametrize("activation", ["Relu(n)", "Clip(n, low, high)", "HardSwish(n)", "LeakyRelu(n)", "Sigmoid(n)"])
def test_int8_convolutions_hand_on_8_bits(lowered, activation):
    (first, w), (second, vv) = int8_weights("w", (16, 8, 3, 3)), int8_weights("vv", (16, 1, 3, 3))
    body = f"""{first} {second} {rounded("a", "x", "s1")} c = Conv<pads=[1,1,1,1]>(a, w, b) n = Mul(c, g)
               r = {activation} {rounded("e", "r", "s2")} y = Conv<group=16>(e, vv)"""
    numbers = {"s1": 0.04, "s2": 0.2, "z": np.int8(0), "low": 0.0, "high": 2.0}
    result = lowered("float[1,8,9,9] x", body, b=(16,), g=(16, 1, 1), **w, **vv, **numbers)
    close_in_steps(result)
    assert [(layer.op, layer.dtype) for layer in result.compiled.layers] == [
        ("Convolution", "int8"),
        ("ConvolutionDepthWise", "int8"),
    ]
    assert " 8=101 " in result.param


@pytest.mark.parametrize(
    ("sizes", "kernel", "axis", "op"),
    [
        ([1, 16], (8, 16), 0, "Gemm<transB=1>(a, w, b)"),
        ([2, 5, 16], (16, 8), 1, "MatMul(a, w)"),
        ([1, 16, 1, 1], (8, 16, 1, 1), 0, "Conv(a, w, b)"),
        ([2, 4, 20], (8, 4, 3), 0, "Conv(a, w, b)"),
        ([2, 4, 6, 6], (8, 4, 3, 3), 0, "Conv(a, w, b)"),
    ],
)
def test_int8_layers(lowered, sizes, kernel, axis, op):
    text, weights = int8_weights("w", kernel, axis)
    body = f"{text} {rounded('a', 'x', 's')} y = {op}"
    result = lowered(f"float{sizes} x", body, s=0.04, z=np.int8(0), b=(8,), **weights)
    close_in_steps(result)
    assert [layer.dtype for layer in result.compiled.layers if layer.multiplies] == ["int8"]


def test_other_quantised_graphs_round_in_floats(lowered):
    text, weights = int8_weights("w", (8, 2, 3, 3))
    body = f"{text} {rounded('a', 'x', 's')} y = Conv<group=2>(a, w)"
    close_in_steps(lowered("float[1,4,6,6] x", body, s=0.02, z=np.uint8(100), **weights))

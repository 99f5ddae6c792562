import numpy as np
import pytest

CHANNELS = np.float32([0.5, -2, 3]).reshape(3, 1, 1)
IMAGE = "g (float[2, 3, 5, 4] x) => (y) {{ y = {} }}"


@pytest.mark.parametrize("call", ["Add(k, x)", "Sub(x, k)", "Sub(k, x)", "Mul(x, k)", "Div(x, k)"])
@pytest.mark.parametrize("constant", [CHANNELS, np.float32(1.5)])
def test_arithmetic_with_a_constant_becomes_a_convolution(rules, call, constant):
    rules.rewrites("affine_as_conv", IMAGE.format(call), weights={"k": constant}, gone=[call[:3]])


@pytest.mark.parametrize(
    ("call", "constant", "reason"),
    [
        ("Add(x, k)", np.float32([1, 2, 3, 4]), "varies within a channel"),
        ("Div(k, x)", CHANNELS, "does not divide by a constant"),
        ("Mul(x, x)", CHANNELS, "one constant operand"),
        ("Add(x, k)", CHANNELS.reshape(3, 1, 1, 1, 1), "of the result's shape"),
    ],
)
def test_other_arithmetic_stays(rules, call, constant, reason):
    rules.declines("affine_as_conv", IMAGE.format(call), reason, weights={"k": constant})


@pytest.mark.parametrize("window", ["strides = [2, 1]", "pads = [1, 0, 2, 1], count_include_pad = 1"])
def test_an_average_becomes_a_convolution(rules, window):
    text = IMAGE.format(f"AveragePool<kernel_shape = [3, 2], {window}>(x)")
    rules.rewrites("average_as_conv", text, gone=["AveragePool"])


@pytest.mark.parametrize(
    ("window", "reason"), [("pads = [1, 1, 1, 1]", "fewer values"), ("ceil_mode = 1, strides = [3, 3]", "automatic")]
)
def test_an_average_with_uneven_windows_stays(rules, window, reason):
    rules.declines("average_as_conv", IMAGE.format(f"AveragePool<kernel_shape = [3, 2], {window}>(x)"), reason)

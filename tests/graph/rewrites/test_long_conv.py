import numpy as np
import pytest


def conv(length, kernel, stride=1, pads=(0, 0), dilation=1, channels=1, group=1, layout="1d", seed=0):
    def lay(value, other):
        return {"1d": [value], "row": [other, value], "column": [value, other]}[layout]

    random = np.random.default_rng(seed)
    settings = f"strides = {lay(stride, 1)}, dilations = {lay(dilation, 1)}, pads = {lay(pads[0], 0) + lay(pads[1], 0)}"
    text = f"g (float{[2, channels, *lay(length, 1)]} x) => (y) {{ y = Conv<{settings}, group = {group}>(x, w, b) }}"
    weights = random.normal(size=[2 * group, channels // group, *lay(kernel, 1)]) / kernel**0.5
    return {"text": text, "weights": {"w": weights.astype("float32"), "b": random.normal(size=2 * group).astype("f")}}


@pytest.mark.parametrize("seed", range(24))
def test_numbers(rules, seed):
    random = np.random.default_rng(seed)
    kernel, stride, dilation, group = random.integers([32, 1, 1, 1], [300, 40 if seed % 2 else 3, 3, 3]).tolist()
    pads, length = random.integers(0, kernel, 2).tolist(), int(random.integers(600, 1200))
    layout = ("1d", "row", "column")[seed % 3]
    rules.rewrites("long_conv", **conv(length, kernel, stride, pads, dilation, 2 * group, group, layout, seed))


@pytest.mark.parametrize("case", [conv(20001, 10, 5), conv(9000, 3, 2, (1, 1)), conv(9000, 40), conv(100, 4, 16)])
def test_long_rows_and_strides(rules, case):
    rules.rewrites("long_conv", **case)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (conv(100, 31, 7), "are short"),
        (conv(9000, 3, 2, channels=16), "too many channels"),
        (conv(80000, 10, 5), "too long to unfold"),
    ],
)
def test_refusals(rules, case, reason):
    rules.declines("long_conv", reason=reason, **case)

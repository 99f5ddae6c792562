import numpy as np
import pytest

RULE = "affine_into_transposed"
START = "g (float[1,4,5,5] x) => (y) {{ t = ConvTranspose<strides=[2,2], group={}>(x, w{})  "


def weights(groups):
    shapes = {"w": (4, 6 // groups, 2, 2), "c": (6,), "b": (1, 6, 1, 1), "s": (1,), "place": (10, 10)}
    return {name: np.random.default_rng(0).uniform(0.5, 2, each).astype(np.float32) for name, each in shapes.items()}


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("bias", ["", ", c"])
@pytest.mark.parametrize(
    "end", ["y = Add(t, b)", "u = Add(b, t)  y = BatchNormalization(u, c, c, c, c)", "u = Add(t, b)  y = Mul(u, s)"]
)
def test_the_whole_run_moves_into_the_layer(rules, graphs, groups, bias, end):
    model = rules.rewrites(RULE, START.format(groups, bias) + end + " }", weights=weights(groups))
    assert graphs.ops(model) == ["ConvTranspose"]


@pytest.mark.parametrize("end", ["y = Add(t, place)", "u = Add(t, b)  y = Mul(u, t)"])
def test_declines(rules, end):
    rules.declines(RULE, START.format(1, "") + end + " }", "does not only scale", weights=weights(1))

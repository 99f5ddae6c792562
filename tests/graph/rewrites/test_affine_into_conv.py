import numpy as np
import pytest

RULE = "affine_into_conv"
START = "g (float[1,4,6,6] x) => (y) { c = Conv(x, v)  r = Relu(c)  s = Mul(a, r)  t = Add(s, b)  "
RANDOM = np.random.default_rng(0)


def weights(size=(1,), inputs=4, scale=1.5):
    shapes = {"v": (4, 4, 1, 1), "w": (8, inputs, 3, 3), "k": (8,), "b": size}
    made = {name: RANDOM.normal(size=each).astype(np.float32) for name, each in shapes.items()}
    return made | {"a": scale * RANDOM.uniform(0.5, 1, size).astype(np.float32)}


@pytest.mark.parametrize("size", [(1,), (4, 1, 1)])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(
    ("end", "left"),
    [
        ("y = Conv<group={}>(t, w, k)", []),
        ("y = Conv<group={}, pads=[1,1,0,0]>(t, w)", ["Add"]),
        ("m = Sigmoid(x)  u = Mul(m, t)  y = Conv<group={}>(u, w)", ["Sigmoid", "Add", "Mul"]),
    ],
)
def test_the_scale_moves_into_the_weights(rules, graphs, size, groups, end, left):
    model = rules.rewrites(RULE, START + end.format(groups) + " }", weights=weights(size, 4 // groups))
    assert graphs.ops(model) == ["Conv", "Relu", *left, "Conv"]


def test_declines(rules):
    text = START + "y = Conv(t, w, k) }"
    rules.declines(RULE, text, "too far from 1", weights=weights(scale=1e-4))
    rules.declines(RULE, text, "only reader", weights=weights((6, 6)))
    rules.declines(RULE, text.replace("(y)", "(y, t)"), "only reader", weights=weights())
    rules.declines(RULE, text.replace("Mul(a, r)", "Mul(a, x)"), "model's input", weights=weights())


@pytest.mark.parametrize(("divisor", "ops"), [(6, ["HardSwish"]), (5, ["Add", "Clip", "Mul", "Div"])])
def test_a_hard_swish_before_the_offset_stays_whole(rules, graphs, divisor, ops):
    swish = "e = Add(c, three)  f = Clip(e, zero, six)  h = Mul(c, f)  r = Div(h, divisor)"
    numbers = {name: np.float32(each) for name, each in {"three": 3, "zero": 0, "six": 6, "divisor": divisor}.items()}
    text = START.replace("r = Relu(c)", swish) + "y = Conv<pads=[1,1,1,1]>(t, w) }"
    assert graphs.ops(rules.rewrites(RULE, text, weights=weights() | numbers)) == ["Conv", *ops, "Add", "Conv"]

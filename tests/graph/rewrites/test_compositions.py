"""The rules that spell one operator with a few others."""

import numpy as np
import pytest

EDGES = np.float32([-2.5, -1.5, -1, -0.5, -1e-9, 0, 0.49999997, 0.5, 1, 1.5, 2.5, 8388609])
UNARY = "Abs Neg Sign Reciprocal Ceil Round Selu Celu Softsign ThresholdedRelu"
ALPHAS = ["Selu<alpha=0.7,gamma=2.0>", "Celu<alpha=0.3>", "ThresholdedRelu<alpha=-0.5>"]


@pytest.mark.parametrize("operator", UNARY.split() + ALPHAS)
def test_unary(rules, operator):
    x = np.concatenate([EDGES, np.random.default_rng(0).normal(size=20).astype(np.float32) * 3])
    text = f"g (float[32] x) => (y) {{ y = {operator}(x) }}"
    rules.rewrites("elementwise", text, feed={"x": x}, gone=[operator.split("<")[0]])


@pytest.mark.parametrize("operator", ["Sum", "Mean", "Min", "Max"])
def test_variadic(rules, operator):
    text = f"g (float[3] a, float[2,1] b, float[2,3] c) => (y) {{ y = {operator}(a, b, c) }}"
    assert [len(node.inputs) for node in rules.rewrites("elementwise", text).graph][:2] == [2, 2]


@pytest.mark.parametrize("kind", ["L1", "L2", "SumSquare", "LogSum", "LogSumExp", "Prod"])
@pytest.mark.parametrize(("axes", "keep"), [([1], 1), ([-1, 0], 0), (None, 0)])
def test_reductions(rules, kind, axes, keep):
    source = "s" if kind == "LogSum" else "x"
    text = f"""g (float[2,3,4] x) => (y) {{
        s = Exp(x) y = Reduce{kind}<keepdims={keep}>({source}{", a" if axes else ""})
    }}"""
    rules.rewrites("reductions", text, weights={"a": axes or [0]}, gone=[f"Reduce{kind}"])


def test_log_sum_exp_of_extremes(rules):
    text = "g (float[2,2] x) => (y) { y = ReduceLogSumExp(x, a) }"
    rules.rewrites("reductions", text, weights={"a": [1]}, feed={"x": np.float32([[500, 499], [-900, -300]])})


@pytest.mark.parametrize("seed", range(6))
def test_cumsum(rules, seed):
    text = f"g (float[3,4,5] x) => (y) {{ y = CumSum<exclusive={seed % 2}, reverse={seed // 2 % 2}>(x, a) }}"
    rules.rewrites("cumsum", text, weights={"a": seed - 3}, gone=["CumSum"])


@pytest.mark.parametrize(("upper", "offset"), [(0, 0), (0, -1), (1, 2)])
def test_trilu(rules, upper, offset):
    text = f"g (float[2,4,5] x) => (y) {{ y = Trilu<upper={upper}>(x, k) }}"
    rules.rewrites("trilu", text, weights={"k": offset}, gone=["Trilu"])


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)])
def test_rnn(rules, direction, count):
    rng = np.random.default_rng(count)
    weights = {
        name: rng.normal(size=(count, *s)).astype("f") for name, s in zip("wrb", [(4, 3), (4, 4), (8,)], strict=True)
    }
    text = f"""g (float[5,2,3] x, float[{count},2,4] h) => (y, last) {{
        y, last = RNN<hidden_size=4, direction="{direction}">(x, w, r, b, "", h)
    }}"""
    rules.rewrites("rnn_as_gru", text, weights=weights, gone=["RNN"])


@pytest.mark.parametrize("operands", ["x, r", "r, x"])
def test_rms_division(rules, operands):
    text = f"g (float[2,3] x) => (y) {{ e = Exp(x)  s = Sqrt(e)  r = Reciprocal(s)  y = Mul({operands}) }}"
    rules.rewrites("rms_division", text, gone=["Reciprocal"])


def test_rms_epsilon(rules):
    text = "g (float[2,3] x) => (y) { p = Mul(x, x) m = ReduceMean(p) s = Sqrt(m) y = Div(x, s) }"
    rules.rewrites("rms_epsilon", text, feed={"x": np.full((2, 3), 1e-9, np.float32)})


@pytest.mark.parametrize(
    ("rule", "inputs", "node", "reason"),
    [
        ("elementwise", "int64[3] x", "Neg(x)", "float"),
        ("elementwise", "float[3] x, float[3] z", "Max(x, z)", "two operands"),
        ("elementwise", "float[3] x", "Celu<alpha=-1.0>(x)", "not positive"),
        ("reductions", "float[N,3] x", "ReduceL1(x)", "not fixed"),
        ("reductions", "float[40] x", "ReduceProd(x)", "factors"),
        ("cumsum", "float[4000] x", "CumSum(x, zero)", "longer"),
        ("cumsum", "float[N] x", "CumSum(x, zero)", "not fixed"),
        ("cumsum", "float[4] x, int64 a", "CumSum(x, a)", "computed"),
        ("trilu", "float[4,4] x, int64 k", "Trilu(x, k)", "computed"),
        ("rnn_as_gru", "float[2,1,3] x, float[1,3,3] w", "RNN<hidden_size=3>(x, w, w)", "computed"),
        ("rnn_as_gru", "float[2,1,3] x, float[1,3,3] w", 'RNN<hidden_size=3,activations=["Relu"]>(x, w, w)', "tanh"),
        ("rms_epsilon", "float[3] x", "Sqrt(x)", "not the root"),
    ],
)
def test_refusals(rules, rule, inputs, node, reason):
    rules.declines(rule, f"g ({inputs}) => (y) {{ y = {node} }}", reason, weights={"zero": 0})

import pytest

RULE = "residual_gate"


@pytest.mark.parametrize(("product", "total"), [("x, s", "x, p"), ("s, x", "x, p"), ("x, s", "p, x")])
def test_the_sum_moves_into_the_gate(rules, graphs, product, total):
    text = f"g (float[1,4,6,6] x) => (y) {{ s = GlobalAveragePool(x)  p = Mul({product})  y = Add({total}) }}"
    assert graphs.ops(rules.rewrites(RULE, text)) == ["GlobalAveragePool", "Add", "Mul"]


def test_declines(rules):
    rules.declines(
        RULE, "g (float[1,4,6,6] x) => (y) { s = Relu(x)  p = Mul(x, s)  y = Add(x, p) }", "not much smaller"
    )
    shared = "g (float[1,4,6,6] x) => (y, p) { s = GlobalAveragePool(x)  p = Mul(x, s)  y = Add(x, p) }"
    rules.declines(RULE, shared, "nothing else reads")

"""The ways back: after a failed task gate, a wrong rewrite, and a repair that does not hold."""

import dataclasses

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

from npuport import PortError
from npuport.graph.rewrites import RULES
from npuport.parity.record import Metric
from npuport.targets.protocol import BuildError
from tests.porting.seeded_faults import SeededTarget, miscompile, pairs

CLASSIFIER = """(float[1, 3, 8, 8] x) => (float[1, 2] y) {
    [first] c = Conv(x, w)  f = Flatten(c)  [last] y = MatMul(f, v) }"""


def plan_of(done):
    return done.plan.graphs["main"].buckets[0].plan


@pytest.fixture
def near_ties(seeded, write_model, tmp_path):
    """Two classes whose logits differ by so little that the fault, which only INT8 has, swaps them within its gate."""
    random, photos = np.random.default_rng(0), tmp_path / "photos"
    photos.mkdir()
    for number in range(24):
        Image.fromarray(random.integers(100, 256, (8, 8, 3), np.uint8)).save(photos / f"{number:02}.png")
    v = np.float32(np.abs(random.normal(size=(256, 1))) * [1.01, 1]) / 20
    model = write_model(CLASSIFIER, w=np.float32(np.abs(random.normal(size=(4, 3, 1, 1)))) / 3, v=v)

    def swap_in_int8(part, settings):
        if any(node.op_type == "QuantizeLinear" for node in part.graph):
            old = part.graph.outputs[0]
            factors = ir.Value(name="factors", const_value=ir.tensor(np.float32([0.99, 1.01])))
            part.graph.register_initializer(factors)
            new = ir.Value(name=old.name, type=old.type, shape=old.shape)
            old.name = "unscaled"
            part.graph.append(ir.node("Mul", [old, factors], outputs=[new]))
            part.graph.outputs[0] = new

    return lambda **options: seeded(
        model, photos, swap_in_int8, task="classify", std=[255], precision="auto", **options
    )


def test_a_failed_task_gate_takes_layers_out_of_int8(near_ties):
    done = near_ties()
    assert (done.manifest.int8_share, done.parity.task.passed) == (0, True)
    assert "A first try failed" in done.parity.warnings[0]
    assert done.parity.evidence.held_out == 6


def test_without_time_for_its_search_auto_goes_on_in_fp16(near_ties, monkeypatch):
    monkeypatch.setattr("npuport.porting.driver.precision.FP16_RESERVE", 1)
    done = near_ties()
    assert (done.manifest.int8_share, done.parity.task.passed) == (0, True)
    assert "needs a larger --time-budget. So it runs in fp16" in done.parity.warnings[0]


def test_pinned_layers_stay_in_int8_when_the_task_gate_fails(near_ties):
    with pytest.raises(PortError, match="the task does not"):
        near_ties(int8=["first", "last"])


def test_samples_that_have_failed_the_task_gate_alone_are_held_out_no_longer(near_ties, monkeypatch):
    def fails_on_all_24(name, agreed, count, limit):
        return Metric(name=name, value=agreed / count, limit=limit, passed=count < 24 or agreed == count)

    monkeypatch.setattr("npuport.parity.metrics.detections.share_metric", fails_on_all_24)
    done = near_ties()
    assert (done.manifest.int8_share, done.parity.evidence.held_out) == (0, 0)


def test_a_rewrite_that_changes_the_answers_is_dropped(seeded, write_model, make_samples, monkeypatch):
    wrong = dataclasses.replace(RULES["cumsum"], rewrite=lambda b, node: b.op("Neg", node.inputs[0]))
    monkeypatch.setitem(RULES, "cumsum", wrong)
    monkeypatch.setattr(SeededTarget, "needed_rules", ("cumsum",))
    model = write_model("(float[4, 16] x) => (y) { a = MatMul(x, w)  y = CumSum(a, one) }", w=(16, 16), one=1)
    done = seeded(model, make_samples(x=(4, 16)))
    assert (plan_of(done).rewrites, plan_of(done).repairs, done.parity.verdict) == ((), (), "pass")


def test_a_repair_that_does_not_hold_in_the_whole_graph_is_undone(seeded, write_model, make_samples):
    """Turning off a rule cures the fault in a small graph only."""

    def fault(part, settings):
        if (len(part.graph) > 2 or "fuse" not in settings.disabled_rules) and pairs(part, "Relu", "Sin"):
            raise BuildError("the compiler failed", rules=["fuse"])

    text = "(float[4, 16] x) => (y) { a = MatMul(x, w)  r = Relu(a)  s = Sin(r)  y = MatMul(s, w) }"
    done = seeded(write_model(text, w=(16, 16)), make_samples(x=(4, 16)), fault)
    assert (plan_of(done).disabled_rules, plan_of(done).exposed) == ((), ("r",))


def test_drift_that_only_a_held_out_sample_starts_is_repaired(seeded, write_model, make_samples):
    """A second fault brings the search past its first build. The first sample's state is 0, and stays so."""
    text = """(float[1, 16] x, float[1, 16] state) => (y, state_out) {
        [leak] state_out = Div(state, keep)  step = MatMul(x, w)  z = Add(step, state_out)  [odd] y = Tanh(z) }"""
    model, samples = write_model(text, w=(16, 16), keep=np.float32(1.001)), make_samples(8, x=(1, 16), state=(1, 16))
    samples[0]["state"] *= 0

    def rounds_up(part, settings):
        if "keep" in part.graph.initializers:
            part.graph.initializers["keep"].const_value = ir.tensor(np.float32(0.997))

    assert set(plan_of(seeded(model, samples, rounds_up, miscompile("Tanh", "Sin"))).cpu) == {"leak", "odd"}


def test_the_rule_that_a_crash_names_is_turned_off_without_a_bisection(seeded, write_model, make_samples):
    def fault(part, settings):
        if "fuse" not in settings.disabled_rules and pairs(part, "Relu", "Sin"):
            raise BuildError("the compiler failed", rules=["fuse"], crashed_in="fuse")

    text = "(float[4, 16] x) => (y) { a = MatMul(x, w)  r = Relu(a)  s = Sin(r)  b = MatMul(s, w)  y = Tanh(b) }"
    done = seeded(write_model(text, w=(16, 16)), make_samples(x=(4, 16)), fault)
    assert (plan_of(done).disabled_rules, seeded.target.builds) == (("fuse",), 3)

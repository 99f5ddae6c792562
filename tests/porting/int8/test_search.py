import numpy as np
import onnx
import pytest

import npuport
from npuport.errors import InputError, PortError
from npuport.graph.precision.int8.ranges import LOGITS
from npuport.report.terminal import parity_lines
from npuport.runtime.cpu import CpuEngine
from npuport.targets.protocol import BuildError
from tests.doubles.yolo import write_photos, write_yolo
from tests.porting.seeded_faults import crash_on

CHAIN = """(float[1, 4, 8, 8] x) => (y) {
    [a] p = Conv<pads = [1, 1, 1, 1]>(x, wa)  q = Relu(p)
    [b] r = Conv(q, wb)  s = Tanh(r)
    [c] t = Conv<pads = [1, 1, 1, 1]>(s, wc)  u = Relu(t)
    [d] y = Conv<pads = [1, 1, 1, 1]>(u, wd) }"""


@pytest.fixture
def chain(write_model):
    """With an outlier, one channel between a and b is so large that INT8 wipes out the others."""

    def make(outlier=1.0):
        random = np.random.default_rng(0)
        wa, wb = np.float32(random.normal(size=(8, 4, 3, 3)) / 6), np.float32(random.normal(size=(16, 8, 1, 1)) / 3)
        wa[0] *= outlier
        wb[:, 0] /= outlier
        return write_model(CHAIN, wa=wa, wb=wb, wc=(16, 16, 3, 3), wd=(16, 16, 3, 3))

    return make


@pytest.fixture
def samples(make_samples):
    return make_samples(20, x=(1, 4, 8, 8))


def in_int8(done):
    choice = done.plan.graphs["main"].buckets[0].plan.int8
    return {name for name in "abcd" if choice and name in choice.nodes}


def test_int8_takes_every_layer_and_judges_on_other_samples(seeded, chain, samples):
    done = seeded(chain(), samples, precision="int8")
    assert (in_int8(done), done.manifest.int8_share) == (set("abcd"), 1)
    assert (done.parity.evidence.held_out, done.parity.limits.cosine) == (5, 0.99)
    assert 0.005 < done.parity.graphs["main"].held_out.outputs[0].nrmse < 0.1
    assert not done.parity.warnings


def test_auto_raises_only_the_layers_at_fault(seeded, chain, samples):
    done = seeded(chain(300), samples, precision="auto")
    assert in_int8(done) == {"c", "d"}
    assert 0.9 < done.manifest.int8_share < 0.95


def test_int8_that_fails_is_refused_with_advice(seeded, chain, samples, tmp_path):
    with pytest.raises(PortError, match=r'(?s)comes from Conv "[ab]".*--precision auto'):
        seeded(chain(3000), samples, precision="int8")
    assert (tmp_path / "out.failed/minimal.onnx").exists()
    assert not (tmp_path / "out").exists()


def test_int8_keeps_a_small_sensitive_layer_in_floats(seeded, write_model, samples):
    random = np.random.default_rng(0)
    wa, wb = np.float32(random.normal(size=(4, 4, 3, 3)) / 6), np.float32(random.normal(size=(16, 4, 1, 1)) / 3)
    wa[0] *= 3000
    wb[:, 0] /= 3000
    done = seeded(write_model(CHAIN, wa=wa, wb=wb, wc=(16, 16, 3, 3), wd=(16, 16, 3, 3)), samples, precision="int8")
    assert {"c", "d"} <= in_int8(done) != set("abcd")
    assert 0.92 < done.manifest.int8_share < 1


def test_int8_tries_other_ranges_before_it_refuses(seeded, write_model, make_samples, monkeypatch):
    samples, weights = make_samples(20, x=(16, 32)), np.float32(np.random.default_rng(0).normal(size=(32, 32)))
    # An outlier that the layer ignores stretches a range that comes from the extremes.
    samples[1]["x"][0, 0], weights[0] = 300, 0
    monkeypatch.setattr("npuport.porting.int8.mixed_precision.MixedPrecision.try_methods", lambda self: None)
    done = seeded(write_model("(float[16, 32] x) => (y) { y = MatMul(x, w) }", w=weights), samples, precision="int8")
    assert done.manifest.int8_share == 1
    assert max(high for _, high in done.plan.graphs["main"].buckets[0].plan.int8.ranges.values()) < 100


def test_balancing_saves_a_model_with_one_loud_channel(seeded, chain, samples, monkeypatch):
    assert seeded(chain(300), samples, precision="int8").manifest.int8_share == 1
    monkeypatch.setattr("npuport.porting.int8.search.equalize_channels", lambda job, plan, cases: plan)
    with pytest.raises(PortError, match="--precision auto"):
        seeded(chain(300), samples, precision="int8")


def test_pins(seeded, chain, samples):
    assert in_int8(seeded(chain(), samples, precision="auto", fp16=["c"])) == {"a", "b", "d"}
    with pytest.raises(PortError):
        seeded(chain(300), samples, precision="auto", int8=["b"])


@pytest.mark.parametrize(("pins", "words"), [({"fp16": "z*"}, "matches no"), ({"fp16": "a", "int8": "Conv"}, "Both")])
def test_bad_pins_are_refused_before_any_build(seeded, chain, samples, pins, words):
    with pytest.raises(InputError, match=words):
        seeded(chain(), samples, precision="auto", **pins)
    assert seeded.target.builds == 0


def test_a_tighter_budget_raises_more(seeded, chain, samples):
    whole = seeded(chain(), samples, precision="auto")
    error = whole.parity.graphs["main"].comparison.outputs[0].nrmse
    tight = seeded(chain(), samples, precision="auto", max_nrmse=error)
    assert tight.manifest.int8_share < whole.manifest.int8_share
    assert tight.parity.graphs["main"].comparison.outputs[0].nrmse < error


def test_with_no_mix_the_fp16_gate_holds(seeded, chain, samples):
    done = seeded(chain(300), samples, precision="auto", fp16=["c", "d"])
    assert (done.manifest.int8_share, done.parity.precision, done.parity.limits.cosine) == (0, "fp16", 0.9999)
    assert any("runs in fp16" in warning for warning in done.parity.warnings)


def test_few_samples_get_a_warning(seeded, chain, samples):
    assert "rest on 6 samples" in " ".join(seeded(chain(), samples[:8], precision="auto").parity.warnings)


def test_a_held_out_sample_that_fails_is_not_hidden(seeded, chain, samples):
    samples[3] = {"x": samples[3]["x"] * 30}
    with pytest.raises(PortError, match="In INT8"):
        seeded(chain(), samples, precision="int8", outputs=["q"])


def test_a_layer_that_the_compiler_cannot_do_in_8_bits_is_located(seeded, chain, samples):
    def fault(part, settings):
        if any(
            node.op_type == "Tanh" and node.inputs[0].producer().op_type == "DequantizeLinear"
            for node in part.graph
            if node.inputs[0].producer()
        ):
            crash_on("Tanh")(part, settings)

    assert in_int8(seeded(chain(), samples, fault, precision="auto")) == {"a", "c", "d"}


def test_a_rule_of_the_compiler_that_fails_in_8_bits_is_turned_off(seeded, chain, samples):
    def fault(part, settings):
        kinds = {node.op_type for node in part.graph}
        if {"QuantizeLinear", "Tanh", "Relu"} <= kinds and "fuse" not in settings.disabled_rules:
            raise BuildError("the compiler failed", rules=["fuse"])

    done = seeded(chain(), samples, fault, precision="int8")
    assert (in_int8(done), done.plan.graphs["main"].buckets[0].plan.disabled_rules) == (set("abcd"), ("fuse",))


def test_the_peaks_of_a_detectors_scores_are_not_clipped_and_its_dfl_stays_in_floats(seeded, tmp_path):
    done = seeded(write_yolo(tmp_path / "m.onnx"), write_photos(tmp_path / "p", 8), precision="int8", task="none")
    choice, graph = done.plan.graphs["main"].buckets[0].plan.int8, onnx.load(tmp_path / "m.onnx").graph
    assert [high for _, high in choice.ranges.values()].count(LOGITS[1]) == 3
    assert [node.name in choice.nodes for node in graph.node if node.op_type == "Conv"] == [True] * 10 + [False]


def test_scores_beside_boxes_keep_their_own_scale(seeded, write_model, samples):
    text = """(float[1, 4, 8, 8] x) => (y) { f = Conv(x, w)  b = Conv(f, wb)  boxes = Mul(b, stride)
        s = Conv(f, ws)  scores = Sigmoid(s)  [join] y = Concat<axis = 1>(boxes, scores) }"""
    model = write_model(text, w=(8, 4, 1, 1), wb=(4, 8, 1, 1), ws=(4, 8, 1, 1), stride=np.float32(300))
    done = seeded(model, samples, precision="int8")
    assert done.manifest.int8_share == 1
    assert "join" not in done.plan.graphs["main"].buckets[0].plan.int8.nodes


def test_a_cpu_stage_gets_8_bit_weights(seeded, write_model, make_samples, tmp_path):
    text = "(float[16, 256] x) => (y) { h = MatMul(x, w)  [last] y = MatMul(h, v) }"
    model, samples = write_model(text, w=(256, 256), v=(256, 128)), make_samples(8, x=(16, 256))
    done = seeded(model, samples, precision="auto", cpu=["last"])
    assert (tmp_path / "out" / done.manifest.stages[1].file).stat().st_size < 0.3 * 256 * 128 * 4


def test_a_replayed_plan_gives_the_same_answers_in_one_build(seeded, chain, samples, tmp_path):
    first = seeded(chain(300), samples, precision="auto")
    again = seeded(chain(300), samples, precision="auto", plan=tmp_path / "out")
    assert seeded.target.builds == 1
    assert again.parity.graphs["main"].comparison == first.parity.graphs["main"].comparison


@pytest.mark.usefixtures("toolkit")
@pytest.mark.parametrize("chip", ["rk3588", "rv1106", "rv1103"])
def test_the_simulator_computes_what_the_plan_says(chip, write_model, make_samples, tmp_path):
    """The compiler's own rounding would show as an error of its own, and so would a rebuild with other scales."""
    text = """(float[1, 4, 8, 8] x) => (y) { c = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(c)  f = Flatten(r)
        y = MatMul(f, v) }"""
    v = np.float32(np.random.default_rng(1).normal(size=(512, 64)) / 20)
    model, samples = write_model(text, w=(8, 4, 3, 3), v=v), make_samples(8, x=(1, 4, 8, 8))
    done = npuport.convert(model, target=chip, samples=samples, output=tmp_path / "out", precision="int8")
    assert done.manifest.int8_share == 1
    (stage,) = (stage for stage in done.manifest.graphs["main"].buckets[0].stages if stage.device == "npu")

    with npuport.load(tmp_path / "out") as loaded:
        found = loaded.run(samples[0])["y"]
    source = CpuEngine(tmp_path / "out" / stage.source, optimise=False)
    (planned,) = source.run({stage.inputs[0].engine_name: samples[0]["x"]}).values()
    assert np.mean(np.isclose(found.ravel(), planned.ravel(), atol=4e-3)) > 0.9


def test_the_ranges_cover_variants_of_the_samples_and_the_verdict_says_how_sure_it_is(
    seeded, write_model, make_samples
):
    samples = [{"x": np.sign(each["x"]) * 0.9 + each["x"] / 100} for each in make_samples(20, x=(16, 32))]
    done = seeded(write_model("(float[16, 32] x) => (y) { y = MatMul(x, w) }", w=(32, 32)), samples, precision="auto")
    assert 1.05 < min(high for _, high in done.plan.graphs["main"].buckets[0].plan.int8.ranges.values()) < 1.2
    tail = done.parity.graphs["main"].tail
    assert tail.worst < tail.bound < 1 and tail.pass_chance == 0.99
    summary = "\n".join(parity_lines(done.parity))
    assert "Predicted: 99% of further groups of 8" in summary and "rarer than 1 in 7" in summary


def test_a_thin_margin_in_int8_is_said(seeded, chain, samples):
    error = seeded(chain(), samples, precision="int8").parity.graphs["main"].held_out.outputs[0].nrmse
    done = seeded(chain(), samples, precision="int8", max_nrmse=1.1 * error)
    assert done.parity.graphs["main"].tail.pass_chance < 0.96
    assert "margin of the INT8 layers is thin" in " ".join(done.parity.warnings)

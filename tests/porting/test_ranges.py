"""Each model here passes on an engine that computes in float32, as x86 does, and would be wrong on a board."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

import npuport
from npuport.graph.simplify.prepare import prepare
from npuport.porting.building.lowering import Lowering
from npuport.porting.plan import Plan
from tests.porting.seeded_faults import SeededTarget

F = np.float32
AXIS = np.array([-1])
BLOCKS = {
    "layer norm": ("b = LayerNormalization(a, ones)", {}, 300),
    "layer norm of a whisper": ("b = LayerNormalization<epsilon = 1e-12>(a, ones)", {}, 1e-4),
    "instance norm": ("b = InstanceNormalization(a, gain, gain)", {"gain": np.ones(4, F)}, 300),
    "Lp norm": ("b = LpNormalization<axis = -1>(a)", {}, 100),
    "spelled-out layer norm": (
        """m = ReduceMean(a, axis)  d = Sub(a, m)  s = Pow(d, two)  n = ReduceMean(s, axis)  e = Add(n, eps)
        r = Sqrt(e)  b = Div(d, r)""",
        {"two": F(2), "eps": F(1e-5)},
        300,
    ),
    "RMS norm": (
        "s = Mul(a, a)  n = ReduceMean(s, axis)  e = Add(n, eps)  r = Sqrt(e)  i = Reciprocal(r)  b = Mul(a, i)",
        {"eps": F(1e-6)},
        1000,
    ),
    "RMS norm of a whisper": (
        "s = Mul(a, a)  n = ReduceMean(s, axis)  e = Add(n, eps)  r = Sqrt(e)  b = Div(a, r)",
        {"eps": F(1e-12)},
        1e-4,
    ),
    "long sum": ("p = Abs(a)  s = ReduceSum(p, axis)  b = Div(a, s)", {}, 5000),
    "q·k before scaling": (
        "k = Transpose<perm = [0, 2, 1]>(a)  s = MatMul(a, k)  t = Div(s, big)  p = Softmax(t)  b = MatMul(p, x)",
        {"big": F(20000)},
        60,
    ),
    "cube": ("c = Pow(a, three)  b = Mul(c, small)", {"three": F(3), "small": F(1e-4)}, 20),
    "large layers": (
        "r = Relu(a)  h = MatMul(r, u)  s = Add(h, a)  b = LayerNormalization(s, ones)",
        {"u": (32, 32)},
        4e4,
    ),
    "faint layers": ("r = Relu(a)  b = Mul(r, loud)", {"loud": F(3e4)}, 3e-7),
}
BEYOND = {
    "Exp": ("[e] e = Exp(a)  [s] s = ReduceSum(e, axis)  [b] b = Div(e, s)", {}, 6),
    "Log": ("[e] e = Softmax(a)  [b] b = Log(e)", {}, 6),
}


@pytest.fixture
def block(write_model):
    """Matrix products around these nodes, which make `b` of `a`. The spread of `a` is about `level`."""

    def write(text, weights, level):
        first = (np.random.default_rng(2).normal(size=(32, 32)) * level / 32**0.5).astype(F)
        text = f"(float[1, 4, 32] x) => (y) {{ [in] a = MatMul(x, v)  {text}  [out] y = MatMul(b, w) }}"
        shared = {name: value for name, value in {"axis": AXIS, "ones": np.ones(32, F)}.items() if name in text}
        return write_model(text, opset=19, v=first, w=(32, 32), **shared, **weights)

    return write


@pytest.fixture
def samples(make_samples):
    return make_samples(x=(1, 4, 32))


@pytest.fixture
def with_float32(monkeypatch):
    monkeypatch.setattr(SeededTarget, "has_float32", True)


def plan_of(done):
    return done.plan.graphs["main"].buckets[0].plan


def error_on_a_board(path, plan, sample):
    """With every tensor in fp16, the squares inside norms too, except in the nodes that the plan keeps wide."""
    lowering = Lowering(prepare(path, {}, {}).model, SeededTarget())
    graph, wide = lowering.graph(plan).graph, {*plan.cpu, *plan.full_precision}
    tensors = {**sample, **{name: value.const_value.numpy() for name, value in graph.initializers.items()}}

    def half(array):
        return array.astype(np.float16).astype(F) if array.dtype == F else array

    for node in graph:
        rounded = (lambda array: array) if node.name in wide else half
        feed = {value.name: rounded(tensors[value.name]) for value in node.inputs}
        x = feed[node.inputs[0].name]
        if node.op_type == "LpNormalization":
            result = x / np.sqrt(rounded(np.square(x).sum(-1, keepdims=True)))
        elif node.op_type.endswith("Normalization"):
            x = x - x.mean(-1, keepdims=True)
            variance = rounded(np.square(x)).mean(-1, keepdims=True) + F(node.attributes.get_float("epsilon", 1e-5))
            result = x / np.sqrt(rounded(variance)) + (node.op_type == "InstanceNormalization")
        else:
            (result,) = ReferenceEvaluator(ir.to_proto(node), opsets={"": 19}).run(None, feed)
        tensors[node.outputs[0].name] = rounded(result)
    (expected,) = ReferenceEvaluator(str(path)).run(None, sample)
    return np.nan_to_num(np.linalg.norm(tensors["y"] - expected) / np.linalg.norm(expected), nan=np.inf)


def assert_cured(model, done, samples):
    with np.errstate(all="ignore"):
        assert max(error_on_a_board(model, Plan(), sample) for sample in samples) > 0.02
        assert max(error_on_a_board(model, plan_of(done), sample) for sample in samples) < 0.01


@pytest.mark.parametrize("name", BLOCKS)
def test_rescaling_is_exact_and_cures_it(seeded, block, samples, name):
    done = seeded(model := block(*BLOCKS[name]), samples)
    plan = plan_of(done)
    assert ([step.rule for step in plan.rewrites], plan.cpu) == (["rescale"], ())
    assert seeded.target.builds <= 2  # The first starts before the ranges are known.
    assert "a board's fp16" in plan.repairs[0].reason
    assert done.parity.graphs["main"].comparison.outputs[0].nrmse < 1e-6
    assert_cured(model, done, samples)


@pytest.mark.parametrize("name", BLOCKS)
def test_no_alarm_at_ordinary_levels(seeded, block, samples, name):
    text, weights, _ = BLOCKS[name]
    plan = plan_of(seeded(block(text, weights, 0.1), samples))
    assert all("on the samples or " in repair.reason for repair in plan.repairs)


@pytest.mark.parametrize("name", BEYOND)
def test_what_cannot_be_rescaled_goes_to_the_cpu(seeded, block, samples, name):
    done = seeded(model := block(*BEYOND[name]), samples)
    assert {"e", "b"} <= set(plan_of(done).cpu) <= {"e", "s", "b"}
    assert_cured(model, done, samples)


@pytest.mark.usefixtures("with_float32")
def test_or_stays_in_float32_as_a_whole_run(seeded, block, samples):
    done = seeded(model := block(*BEYOND["Exp"]), samples)
    assert (plan_of(done).full_precision, plan_of(done).cpu) == (("e", "s", "b"), ())
    assert 'Kept in float32: Exp "e"' in plan_of(done).repairs[0].action
    assert_cured(model, done, samples)


def test_large_inputs_and_outputs_are_scaled_on_the_cpu(seeded, write_model, samples):
    text = "(float[1, 4, 32] x) => (y) { a = MatMul(x, v)  r = Relu(a)  y = MatMul(r, w) }"
    model, samples = write_model(text, v=(32, 32), w=(32, 32)), [{"x": each["x"] * F(1e6)} for each in samples]
    done = seeded(model, samples)
    assert ([stage.device for stage in done.manifest.stages], done.manifest.accelerated_share) == (
        ["cpu", "npu", "cpu"],
        1,
    )
    assert_cured(model, done, samples)


def test_one_loud_sample_is_enough(seeded, block, make_samples):
    samples = make_samples(8, x=(1, 4, 32))
    samples[7]["x"] *= 200
    assert plan_of(seeded(block("b = LayerNormalization(a, ones)", {}, 1), samples)).rewrites


@pytest.mark.parametrize("low", [-np.inf, np.finfo(F).min, -1e9])
def test_a_mask_is_no_alarm(seeded, block, samples, low):
    mask = np.triu(np.full((4, 32), low, F), 8)
    assert plan_of(seeded(block("m = Add(a, mask)  b = Softmax(m)", {"mask": mask}, 1), samples)) == Plan()


def test_a_plan_replays_the_rescaling_and_a_damaged_one_is_refused(seeded, block, samples, tmp_path):
    model = block(*BLOCKS["RMS norm"])
    searched = seeded(model, samples)
    assert seeded(model, samples, plan=tmp_path / "out").plan == searched.plan
    damaged = json.loads((tmp_path / "out/plan.json").read_text())
    damaged["graphs"]["main"]["buckets"][0]["plan"]["rewrites"][0]["arguments"][0] = [5000, 0]
    (tmp_path / "plan.json").write_text(json.dumps(damaged))
    with pytest.raises(npuport.InputError, match="rescaling of"):
        seeded(model, samples, plan=tmp_path / "plan.json")


def test_each_bucket_is_measured(seeded, write_model, make_samples):
    text = """(float[1, n, 32] x) => (y) {
        a = MatMul(x, w)  p = Abs(a)  q = Mul(p, gain)  s = ReduceSum(q, one)  y = Div(q, s) }"""
    model = write_model(text, w=(32, 32), gain=F(100), one=np.array([1]))
    done = seeded(model, make_samples(x=(1, 8, 32)), shapes={"x": (1, (8, 400), 32)})
    assert [len(bucket.plan.rewrites) for bucket in done.plan.graphs["main"].buckets] == [0, 1]


@pytest.mark.usefixtures("toolkit")
def test_the_vendors_compiler_keeps_a_rescaled_norm_on_the_npu(block, samples, tmp_path):
    model = block(*BLOCKS["spelled-out layer norm"])
    done = npuport.convert(model, target="rk3588", samples=samples, output=tmp_path / "out")
    assert "rescale" in [step.rule for step in plan_of(done).rewrites]
    assert ([stage.device for stage in done.manifest.stages], done.manifest.estimate.round_trips) == (["npu"], 0)

import json
import shutil

import numpy as np
import pytest

import npuport
from npuport.errors import InputError, PortError
from tests.doubles.operators import MIXED, MIXED_WEIGHTS, edit, save_model, seeded, write_mix

EMBOSSED = """(float[1,3,7,9] x) => (float[1,2,3,5] y) {
    a = Conv(x, w)  [own] b = demo.Emboss<amount=0.3>(a)  y = Conv(b, v) }"""
FEEDS = seeded(x=(1, 3, 7, 9))
LONG = pytest.mark.native


@pytest.fixture
def convert(tmp_path):
    def call(op, text=EMBOSSED, target="ncnn", samples=FEEDS, weights=None, **options):
        model = save_model(tmp_path / "m.onnx", text, **(weights or {"w": (4, 3, 3, 3), "v": (2, 4, 3, 3)}))
        return npuport.convert(model, target=target, samples=samples, op=op, output=tmp_path / "out", **options)

    return call


def stages_of(done, field="stages"):
    stages = getattr(done.manifest.graphs["main"].buckets[0], field)
    return [(stage.device, *(call.operator for call in stage.operators)) for stage in stages]


def test_on_rk3588_it_runs_between_stages_and_as_a_plugin(toolkit, convert, emboss_in_c):
    done = convert([emboss_in_c], target="rk3588")
    assert done.parity.verdict == "pass" and "reference.py for Emboss" in done.parity.evidence.reference
    assert stages_of(done) == [("npu",), ("cpu", "Emboss"), ("npu",)]
    assert stages_of(done, "plugin_stages") == [("npu", "Emboss")]
    assert {"linux-aarch64", "linux-x86_64"} <= done.manifest.operators["Emboss"].libraries.keys()
    assert npuport.verify(done.path).passed


@pytest.mark.parametrize(("target", "cpu"), [("ncnn", ["mix"]), pytest.param("rk3588", [], marks=LONG)])
def test_operators_with_constants_and_several_outputs(convert, tmp_path, target, cpu, monkeypatch, cli):
    feeds = seeded(24, x=(1, 3, 7, 8))
    done = convert([write_mix(tmp_path / "Mix"), "ArgMax"], MIXED, target, feeds[:12], MIXED_WEIGHTS, cpu=cpu)
    if target == "ncnn":
        assert stages_of(done) == [("ncnn",), ("cpu", "Mix"), ("ncnn", "Mix", "ArgMax")]
    else:
        assert stages_of(done, "plugin_stages") == [("npu", "Mix", "Mix", "ArgMax")]
    assert done.parity.evidence.reference.endswith("unoptimized, with reference.py for Mix")
    shutil.rmtree(tmp_path / "Mix")
    assert npuport.verify(done.path, feeds[12:]).passed

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(InputError, match=r"native code of Mix, ArgMax(?s:.*)npuport op trust"):
        npuport.load(done.path)
    with pytest.raises(InputError, match="native code"):
        npuport.verify(done.path, feeds[12:])
    with npuport.load(done.path, trust_code=True) as model:
        results = model.run(feeds[0])
    assert results["best"].dtype == np.int64 and np.array_equal(results["best"], results["y"].argmax(1))
    assert cli("op", "trust", done.path)[0] == 0
    npuport.load(done.path).close()
    manifest = done.path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"model": "changed"}))
    with pytest.raises(InputError, match="native code"):
        npuport.load(done.path)


@pytest.mark.parametrize("target", ["ncnn", pytest.param("rk3588", marks=LONG)])
def test_the_layers_around_an_operator_can_be_in_8_bits(convert, emboss_in_c, target):
    feeds = seeded(32, x=(1, 3, 7, 9))
    done = convert([emboss_in_c], target=target, samples=feeds[:24], precision="int8")
    assert done.manifest.int8_share == 1
    assert npuport.verify(done.path, feeds[24:]).passed


def test_a_plugin_that_gives_whole_numbers_leaves_the_report_its_chart(toolkit, convert, caplog):
    text = "(float[1,3,7,9] x) => (int64[1,5,7] y) { a = Conv(x, w)  y = ArgMax<axis=1, keepdims=0>(a) }"
    done = convert(["ArgMax"], text, "rk3588", weights={"w": (2, 3, 3, 3)})
    assert stages_of(done, "plugin_stages") == [("npu", "ArgMax")]
    assert "no chart" not in caplog.text


def test_a_branch_beside_an_operator_may_read_weights(convert, emboss_in_c):
    text = """(float[1,3,7,9] x) => (float[1,2,3,5] y) <float zero = {0}> {
        a = Conv(x, w)  b = demo.Emboss(a)  total = ReduceSum<keepdims=0>(x)  up = Greater(total, zero)
        y = If(up) <
            then_branch = t () => (float[1,2,3,5] p) { p = Conv(b, v) },
            else_branch = e () => (float[1,2,3,5] q) { c = Conv(b, v)  q = Neg(c) } > }"""
    feeds = [{"x": sign * np.abs(feed["x"])} for feed in FEEDS for sign in (1, -1)]
    done = convert([emboss_in_c], text, samples=feeds)
    assert npuport.verify(done.path, seeded(8, x=(1, 3, 7, 9))).passed


def network(scale=1.0):
    import torch

    @torch.library.custom_op("demo::emboss", mutates_args=())
    def emboss(x: torch.Tensor, amount: float = 0.25) -> torch.Tensor:
        padded = torch.nn.functional.pad(x, (1, 0, 1, 0))
        return x - scale * amount * (padded[:, :, 1:, :-1] + padded[:, :, :-1, 1:])

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(4, 2, 3)

        def forward(self, x):
            return self.last(torch.ops.demo.emboss(emboss(self.first(x)), amount=-1.5))

    torch.manual_seed(0)
    return Network()


@pytest.mark.parametrize("target", ["ncnn", pytest.param("rk3588", marks=LONG)])
def test_a_pytorch_operator_is_judged_against_pytorch(emboss_in_c, tmp_path, target):
    options = {"target": target, "samples": FEEDS, "op": [emboss_in_c], "output": tmp_path / "out"}
    done = npuport.convert(network(), **options)
    assert done.parity.verdict == "pass" and done.parity.evidence.reference == "the PyTorch model"
    with pytest.raises(PortError, match="does not match the original"):
        npuport.convert(network(scale=1.2), **options)


def test_a_standard_operator_is_judged_against_onnx_runtime(convert, emboss_in_c):
    """The kernel agrees with the package's own reference, and neither is Relu."""
    edit(emboss_in_c / "op.toml", 'binds = ["Emboss"]', 'binds = ["Relu"]')
    with pytest.raises(PortError, match="does not match the original"):
        convert([emboss_in_c], EMBOSSED.replace("demo.Emboss<amount=0.3>", "Relu"))


@pytest.mark.parametrize("when", ["1", "op->amount == 0.3f"], ids=["always", "only in this model"])
def test_a_wrong_kernel_is_refused(convert, emboss_in_c, tmp_path, when):
    edit(emboss_in_c / "kernel.c", "(left + above);", f"(left + above); if ({when}) y[at + 1] = 0;")
    with pytest.raises(PortError, match=r"kernel.c is wrong on .*\n.*out of bounds"):
        convert([emboss_in_c])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("node", "message"),
    [("Relu", r"binds no node(?s:.*)Conv, Relu"), ("demo.Emboss<depth=3>", "declares no attribute 'depth'")],
)
def test_a_package_must_fit_a_node(convert, emboss_in_c, node, message):
    with pytest.raises((InputError, PortError), match=message):
        convert([emboss_in_c], EMBOSSED.replace("demo.Emboss<amount=0.3>", node))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"op": [], "op_device": "gpu"}, "there are none"),
        ({"op": ["ArgMax"], "op_device": "gpu"}, "On ncnn"),
        ({"op": ["ArgMax"], "op_device": "dsp"}, "cpu or gpu"),
        ({"op": ["ArgMax", "ArgMax"]}, "two packages"),
        ({"op": ["ArgMax"], "target": "rv1106", "precision": "int8"}, "no custom operators"),
    ],
)
def test_bad_options_are_refused(convert, options, message):
    with pytest.raises(InputError, match=message):
        convert(**options)


@LONG
def test_each_length_gets_a_bucket_and_a_plan_replays(convert, emboss_in_c, tmp_path):
    text = EMBOSSED.replace("7,9]", "7,W]").replace("3,5]", "3,V]")
    feeds = [*FEEDS, *seeded(x=(1, 3, 7, 12))]
    assert len(convert([emboss_in_c], text, samples=feeds).manifest.graphs["main"].buckets) == 2
    plan = shutil.copy(tmp_path / "out/plan.json", tmp_path)
    assert convert([emboss_in_c], text, samples=feeds, plan=plan).parity.passed
    with pytest.raises(InputError, match=r"\['Emboss'\]. Pass those with --op"):
        convert([], text, samples=feeds, plan=plan)


@LONG
def test_whole_numbers_that_fp16_would_round_stay_out_of_the_npu(toolkit, convert):
    text = "(float[1,4,8] x) => (int64[1,4,1] y) { a = MatMul(x, w)  y = ArgMax<axis=2>(a) }"
    arguments = ["ArgMax"], text, "rk3588", seeded(x=(1, 4, 8)), {"w": (8, 3000)}
    done = convert(*arguments)
    assert not stages_of(done, "plugin_stages") and "cannot be a plugin" in "".join(done.parity.warnings)
    with pytest.raises(PortError, match="Only a plugin runs on the GPU"):
        convert(*arguments, op_device="gpu")


def test_a_ctc_model_keeps_its_operator(convert, emboss_in_c, tmp_path):
    text = """(float[1,1,800] x) => (float[1,3,10] y) {
        rows = Constant<value_ints=[1,1,10,80]>()  frames = Constant<value_ints=[1,3,10]>()
        r = Reshape(x, rows)  a = demo.Emboss<amount=0.3>(r)  c = Conv(a, w)  y = Reshape(c, frames) }"""
    (tmp_path / "tokens.txt").write_text("a\nb\n<blank>\n")
    weights = {"w": (3, 1, 1, 80)}
    done = convert([emboss_in_c], text, samples=None, weights=weights, task="ctc", tokens=tmp_path / "tokens.txt")
    assert stages_of(done) == [("ncnn", "Emboss")]

import logging
import shutil
import subprocess
import sys

import ncnn
import numpy as np
import onnxruntime
import pytest

import npuport
from npuport.errors import InputError, MissingError
from npuport.runtime.ncnn import NcnnEngine, NcnnOptions
from npuport.workflows.inspect import inspect_model

pytestmark = pytest.mark.usefixtures("ncnn_target")

PICTURES = """(float[1,3,8,10] "in:0") => (float[1,4] scores, int64[1] best) {
    c = Conv<pads=[1,1,1,1]>("in:0", w) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) scores = MatMul(f, v)
    best = ArgMax<axis=1, keepdims=0>(scores) }"""
WEIGHTS = {"w": (8, 3, 3, 3), "v": (8, 4)}
SOUND = "(float[1,2,T] x) => (float[1,8,S] y) { c = Conv<strides=[2]>(x, w) y = Softmax(c) }"


def reference(path, feed):
    return onnxruntime.InferenceSession(path).run(None, feed)


@pytest.fixture
def pictures(write_model, make_samples, tmp_path):
    model, samples = write_model(PICTURES, **WEIGHTS), make_samples(**{"in:0": (1, 3, 8, 10)})
    return model, samples[0], npuport.convert(model, target="ncnn", samples=samples, output=tmp_path / "bundle")


def test_the_files_load_in_bare_ncnn_under_the_models_own_names(pictures):
    model, sample, done = pictures
    (stage,) = done.manifest.graphs["main"].buckets[0].stages
    assert (stage.device, done.manifest.accelerated_share) == ("ncnn", 1)
    assert [(wire.engine_shape, wire.engine_dtype) for wire in stage.inputs] == [((3, 8, 10), "float32")]
    with ncnn.Net() as net:
        assert net.load_param(str(done.path / stage.file)) == net.load_model(str(done.path / stage.weights)) == 0
        assert (net.input_names(), sorted(net.output_names())) == (["in:0"], ["best", "scores"])
        with net.create_extractor() as extractor:
            extractor.input("in:0", ncnn.Mat(sample["in:0"][0]).clone())
            scores, best = (np.array(extractor.extract(name)[1]) for name in ("scores", "best"))
    want = reference(model, sample)
    np.testing.assert_allclose(scores, want[0][0], atol=2e-3)
    assert best == want[1]


def test_runtime_options_give_the_same_answers(pictures, monkeypatch, caplog, capfd):
    _, sample, done = pictures
    with npuport.load(done.path) as model:
        want = model.run(sample)["scores"]
    monkeypatch.setattr(ncnn, "get_gpu_count", lambda: 0)
    monkeypatch.setattr(logging.getLogger("npuport"), "propagate", True)
    for options in ({"threads": 2}, {"light_mode": False}, {"vulkan": True}):
        with npuport.load(done.path, **options) as model:
            np.testing.assert_allclose(model.run(sample)["scores"], want, atol=1e-5)
    assert "no Vulkan device" in caplog.text
    assert "FATAL" not in capfd.readouterr().err
    with pytest.raises(InputError, match="no NPU cores"):
        npuport.load(done.path, core_mask=1)


def test_vulkan(pictures):
    if not ncnn.get_gpu_count():
        pytest.skip("needs a Vulkan driver, such as Debian's mesa-vulkan-drivers")
    path, sample, done = pictures
    with npuport.load(done.path, vulkan=True) as model:
        got = model.run(sample)
    with npuport.load(done.path) as model:
        assert not np.array_equal(model.run(sample)["scores"], got["scores"])  # The GPU sums in another order.
        np.testing.assert_allclose(model.run(sample)["scores"], got["scores"], atol=1e-5)  # But not in fp16.
    assert npuport.verify(done.path, vulkan=True).evidence.engine == "ncnn on Vulkan, in float32"
    with ncnn.Net() as net:  # An app that turns on Vulkan, and leaves its fp16 on.
        net.opt.use_vulkan_compute = True
        assert net.load_param(str(done.path / "main.0.param")) == net.load_model(str(done.path / "main.0.bin")) == 0
        with net.create_extractor() as extractor:
            extractor.input("in:0", ncnn.Mat(sample["in:0"][0]).clone())
            np.testing.assert_allclose(np.array(extractor.extract("scores")[1]), got["scores"][0], atol=1e-5)
    want = reference(path, sample)
    np.testing.assert_allclose(got["scores"], want[0], atol=1e-2)
    assert got["best"] == want[1]


def test_vulkan_takes_a_convolution_before_a_layer_that_moves_values(write_model, make_samples, tmp_path):
    """The convolution's shape hint makes ncnn crash there, so this runs in a process of its own."""
    if not ncnn.get_gpu_count():
        pytest.skip("needs a Vulkan driver, such as Debian's mesa-vulkan-drivers")
    text = "(float[1,4,6,8] x) => (float[1,6,8,6] y) { c = Conv(x, w) y = Transpose<perm=[0,2,3,1]>(c) }"
    model, samples = write_model(text, w=(6, 4, 1, 1)), make_samples(x=(1, 4, 6, 8))
    done = npuport.convert(model, target="ncnn", samples=samples, output=tmp_path / "bundle")
    verified = subprocess.run([sys.executable, "-m", "npuport", "verify", done.path, "--vulkan"], capture_output=True)
    assert verified.returncode == 0 and b"Verdict: pass" in verified.stdout


def test_samples_of_several_lengths_give_one_file_for_any_length(write_model, make_samples, tmp_path):
    path = write_model(SOUND, w=(8, 2, 5))
    samples = [make_samples(1, length, x=(1, 2, length))[0] for length in range(20, 60, 2)]
    done = npuport.convert(path, target="ncnn", samples=samples, output=tmp_path / "bundle")
    graph = done.manifest.graphs["main"]
    assert [bucket.shapes for bucket in graph.buckets] == [{"x": (1, 2, None)}]
    assert (graph.inputs[0].shape, graph.outputs[0].shape) == ((1, 2, None), (1, 8, None))
    assert graph.macs > 0
    assert done.parity.graphs["main"].comparison.samples > len(samples)
    again = npuport.convert(path, target="ncnn", samples=samples, output=tmp_path / "again", plan=done.path)
    with npuport.load(again.path) as model:
        for sample in (*make_samples(1, x=(1, 2, 5)), *make_samples(1, x=(1, 2, 1001))):
            np.testing.assert_allclose(model.run(sample)["y"], reference(path, sample)[0], rtol=1e-2)
        with pytest.raises(InputError, match="does not take inputs of these sizes"):
            model.run({"x": np.zeros((1, 2, 4), np.float32)})


def test_a_model_that_needs_fixed_sizes_gets_a_bucket_for_each(write_model, make_samples, tmp_path):
    text = '(float[1,2,T] x) => (float[1,8,T] y) { y = Einsum<equation="bct,oc->bot">(x, w) }'
    samples = [*make_samples(2, x=(1, 2, 32)), *make_samples(2, x=(1, 2, 48))]
    done = npuport.convert(write_model(text, w=(8, 2)), target="ncnn", samples=samples, output=tmp_path / "bundle")
    assert [bucket.shapes["x"] for bucket in done.manifest.graphs["main"].buckets] == [(1, 2, 32), (1, 2, 48)]
    assert {stage.device for stage in done.manifest.stages} == {"ncnn"}


def test_what_ncnn_lacks_stays_on_the_cpu_with_all_that_may_be_empty(write_model, make_samples, tmp_path):
    text = """(float[6,4] x) => (float[N,4] y) { m = MatMul(x, w) t = ReduceMax<axes=[1], keepdims=0>(m)
        g = Greater(t, level) k = Compress<axis=0>(m, g) y = MatMul(k, v) }"""
    path, samples = write_model(text, w=(4, 32), v=(32, 4), level=np.float32(1)), make_samples(x=(6, 4))
    done = npuport.convert(path, target="ncnn", samples=samples, output=tmp_path / "bundle", allow_cpu=True)
    assert [stage.device for stage in done.manifest.stages] == ["ncnn", "cpu"]
    with npuport.load(done.path) as model:
        assert model.run({"x": np.zeros((6, 4), np.float32)})["y"].shape == (0, 4)


def test_weights_that_fp16_spoils_are_kept_in_float32(write_model, make_samples, tmp_path):
    text = "(float[2,16] x) => (float[2,8] y) { a = MatMul(x, w) b = MatMul(x, v) y = Sub(a, b) }"
    random = np.random.default_rng(0)
    w = random.normal(size=(16, 8)).astype(np.float32) * 100
    path = write_model(text, w=w, v=w + random.normal(size=w.shape).astype(np.float32) / 10)
    done = npuport.convert(path, target="ncnn", samples=make_samples(x=(2, 16)), output=tmp_path / "bundle")
    assert done.plan.graphs["main"].buckets[0].plan.disabled_rules == ("fp16",)
    assert [stage.device for stage in done.manifest.stages] == ["ncnn"]


def test_a_stage_of_an_earlier_release_runs_with_fp16_turned_off(pictures):
    _, _, done = pictures
    (stage,) = done.manifest.graphs["main"].buckets[0].stages
    for options, fp16 in (({}, False), ({"fp16_arithmetic": True}, True)):
        files = done.path / stage.file, done.path / stage.weights
        chosen = NcnnEngine(stage.model_copy(update={"options": options}), *files, NcnnOptions())._net.opt
        assert (chosen.use_fp16_arithmetic, chosen.use_fp16_storage) == (fp16, fp16)


def test_without_the_arm_kernels_auto_warns_and_the_flag_refuses(write_model, make_samples, tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPORT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("npuport.toolchain.arm.installers", dict)
    monkeypatch.setattr("npuport.targets.ncnn.arm.has_fp16_arithmetic", lambda: False)
    model, samples = write_model(SOUND, w=(8, 2, 5)), make_samples(x=(1, 2, 32))
    options = {"target": "ncnn", "samples": samples, "output": tmp_path / "bundle"}
    with pytest.raises(MissingError, match="npuport setup --arm"):
        npuport.convert(model, fp16_arithmetic=True, **options)
    done = npuport.convert(model, precision="auto", **options)
    assert done.manifest.fp16_arithmetic_share == 0
    assert any("npuport setup --arm" in warning for warning in done.parity.warnings)
    quiet = npuport.convert(model, precision="auto", fp16_arithmetic=False, **options)
    assert not any("fp16 arithmetic" in warning for warning in quiet.parity.warnings)
    with pytest.raises(InputError, match="for ncnn"):
        npuport.convert(model, fp16_arithmetic=True, **options | {"target": "rk3588"})


def test_inspect_forecasts_the_stages(write_model):
    path = write_model(PICTURES, **WEIGHTS)
    found = inspect_model(str(path), target="ncnn", samples=None, shapes={}, constants={}, trust_code=False)
    assert (found.forecast.stages, found.forecast.accelerated_share) == (("ncnn",), 1)


def test_a_bundle_runs_without_its_sources(pictures):
    _, sample, done = pictures
    shutil.rmtree(done.path / "source")
    with npuport.load(done.path) as model:
        assert model.run(sample)["scores"].shape == (1, 4)


def test_auto_keeps_a_layer_with_little_work_for_its_size_in_floats(write_model, make_samples, tmp_path):
    text = "(float[1,32,12,12] x) => (y) { [depthwise] a = Conv<group=32>(x, w)  [pointwise] y = Conv(a, v) }"
    model, samples = write_model(text, w=(32, 1, 3, 3), v=(32, 32, 1, 1)), make_samples(8, x=(1, 32, 12, 12))
    options = {"target": "ncnn", "precision": "auto", "fp16_arithmetic": False, "output": tmp_path / "out"}
    for pins, expected in (([], {"pointwise"}), (["depthwise"], {"depthwise", "pointwise"})):
        done = npuport.convert(model, samples=samples, int8=pins, **options)
        assert set(done.plan.graphs["main"].buckets[0].plan.int8.nodes) == expected

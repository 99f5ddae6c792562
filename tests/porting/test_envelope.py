"""A verdict holds for inputs like the samples, and the runtime says when an input is not."""

import json
import logging

import numpy as np
import pytest

import npuport
from tests.doubles.command_line import cli  # noqa: F401
from tests.targets.ncnn.conftest import ncnn_target  # noqa: F401

pytestmark = pytest.mark.usefixtures("ncnn_target")

DENSE = "(float[16,32] x) => (float[16,32] y) { a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, v) }"


@pytest.fixture
def convert(write_model, make_samples, tmp_path):
    def call(text=DENSE, samples=None, **options):
        model = write_model(text, w=(32, 32), v=(32, 32))
        samples = samples or make_samples(8, x=(16, 32))
        return npuport.convert(model, target="ncnn", samples=samples, output=tmp_path / "out", **options), samples

    return call


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("npuport"), "propagate", True)
    return lambda: [message for message in caplog.messages if message.startswith("warning: ")]


def envelope_of(done):
    return done.manifest.graphs["main"].envelope


def test_floats_hold_far_beyond_the_samples_and_int8_does_not(convert):
    done, samples = convert()
    low, high = min(each["x"].min() for each in samples), max(each["x"].max() for each in samples)
    shown = envelope_of(done).inputs["x"]
    assert (shown.low, shown.high, shown.least_peak) == pytest.approx((8 * low, 8 * high, 0))
    assert f"from {shown.low:.6g} to {shown.high:.6g}" in (done.path / "report.html").read_text()
    shown = envelope_of(convert(precision="int8")[0]).inputs["x"]
    assert shown.high <= 2 * high


def test_quiet_inputs_are_outside_where_int8_makes_them_noise(convert, warnings):
    done, samples = convert(precision="int8", max_nrmse=0.03)
    least = envelope_of(done).inputs["x"].least_peak
    with npuport.load(done.path) as model:
        model.run({"x": samples[0]["x"] / 100})
    (message,) = warnings()
    assert least > 0 and f"down to a peak of {least:g}" in message


def test_one_warning_names_the_input_its_value_and_the_limit(convert, warnings):
    done, samples = convert()
    loud = {"x": np.full((16, 32), 500, np.float32)}
    with npuport.load(done.path) as model:
        for sample in samples:
            model.run(sample)
        assert not warnings()
        assert all(np.isfinite(model.run(loud)["y"]).all() for _ in range(2))
    (message,) = warnings()
    assert 'Input "x" holds 500' in message and f"to {envelope_of(done).inputs['x'].high:g}" in message
    with npuport.load(done.path, strict=True) as model:
        for value, problem in ((500, "holds 500"), (500, "holds 500"), (np.nan, "holds NaN")):
            with pytest.raises(npuport.InputError, match=problem):
                model.run({"x": np.full((16, 32), value, np.float32)})
        assert model.run(samples[0])


def test_the_command_warns_and_with_strict_writes_nothing(convert, cli, tmp_path):  # noqa: F811
    done, _ = convert()
    np.savez(tmp_path / "loud.npz", x=np.full((16, 32), 500, np.float32))
    status, _, errors = cli("run", done.path, tmp_path / "loud.npz", "-o", tmp_path / "a")
    assert status == 0 and errors.startswith('warning: Input "x"') and (tmp_path / "a/loud.npz").exists()
    status, _, errors = cli("run", done.path, tmp_path / "loud.npz", "-o", tmp_path / "b", "--strict")
    assert status == 2 and errors.startswith("error: ") and not (tmp_path / "b/loud.npz").exists()
    assert "It was checked for x from" in cli("inspect", done.path)[1]

    manifest = json.loads((done.path / "manifest.json").read_text())
    del manifest["graphs"]["main"]["envelope"]  # As an earlier release wrote it.
    (done.path / "manifest.json").write_text(json.dumps(manifest))
    assert cli("run", done.path, tmp_path / "loud.npz", "-o", tmp_path / "c", "--strict")[::2] == (0, "")


def test_nan_is_noticed_only_where_the_original_never_gave_it(convert, make_samples, warnings):
    text = """(float[16,32] x, float[16,32] m) => (float[16,32] y, float[16,32] z) {
        a = MatMul(x, w)  z = Sqrt(a)  y = Div(a, m) }"""
    done, samples = convert(text, make_samples(8, x=(16, 32), m=np.ones((16, 32), np.float32)))
    assert (list(envelope_of(done).inputs), envelope_of(done).finite_outputs) == (["x", "m"], ("y",))
    with npuport.load(done.path) as model:
        model.run(samples[0] | {"m": np.eye(16, 32, dtype=np.float32)})
    assert [message[:30] for message in warnings()] == ['warning: Output "y" holds NaN ']


def test_an_input_around_an_offset_is_widened_around_that(convert, make_samples):
    done, samples = convert(samples=[{"x": 100 + each["x"]} for each in make_samples(8, x=(16, 32))])
    shown = envelope_of(done).inputs["x"]
    assert 50 < shown.low < min(each["x"].min() for each in samples) and shown.high < 150

import json
import logging
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from npuport.bundle.folder import read_bundle
from npuport.cli import main

SMALL = "(float[1, 3, 8, 12] x) => (float[1, 8, 6, 10] y) { [first] c = Conv(x, w)  y = Relu(c) }"


@pytest.fixture
def folder(tmp_path, monkeypatch, write_model, make_samples):
    write_model(SMALL, w=(8, 3, 3, 3))
    (tmp_path / "samples").mkdir()
    for index, sample in enumerate(make_samples(x=(1, 3, 8, 12))):
        np.savez(tmp_path / f"samples/{index:02}.npz", **sample)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def npuport(monkeypatch, capsys):
    for name, value in (("handlers", []), ("propagate", True)):
        monkeypatch.setattr(logging.getLogger("npuport"), name, value)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["npuport", *line.split()])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


CONVERT = "convert model.onnx --target rk3588 --samples samples -o out"


def test_convert_run_verify_and_inspect(folder, npuport, toolkit):
    status, out, _ = npuport(CONVERT)
    assert status == 0
    assert all(text in out for text in ("Verdict: pass", "4 real samples", "simulator", "Predicted time", "2.5.0"))
    assert out.endswith("Next: npuport run out INPUT -o out/\n") and len(out.splitlines()) < 16
    assert "not a latency" in npuport("inspect out")[1]
    assert npuport("run out samples/00.npz -o results")[0] == 0
    assert np.load("results/00.npz")["y"].shape == (1, 8, 6, 10)
    status, out, _ = npuport("verify out --json")
    assert (status, json.loads(out)["verdict"]) == (0, "pass")
    fields = json.loads(npuport("inspect out --json")[1])
    assert (fields["verdict"], fields["stages"][0]["device"], fields["nodes_after"]) == ("pass", "npu", 2)
    assert sorted(path.name for path in folder.iterdir()) == ["model.onnx", "out", "results", "samples"]


def test_without_samples_the_evidence_is_called_weak(folder, npuport, toolkit):
    assert "synthetic samples, which is weak evidence" in npuport("convert model.onnx --target rk3588 -o out")[1]


def test_the_summary_says_what_was_not_as_asked(folder, npuport):
    out = npuport(CONVERT.replace("rk3588", "ncnn") + " --precision auto --no-fp16-arithmetic --fp16 Conv")[1]
    order = [out.index(text) for text in ("Verdict: pass", "0% of the work runs in INT8", "Accelerated:", "Next:")]
    assert order == sorted(order)


def test_the_summary_counts_the_ports_that_it_leaves_out(folder, npuport, write_model):
    outputs = [f"y{number}" for number in range(15)]
    body = "  ".join(f"{name} = Conv(x, w{name})" for name in outputs)
    write_model(
        f"(float[1,3,8,12] x) => ({', '.join(outputs)}) {{ {body} }}", **{f"w{y}": (2, 3, 1, 1) for y in outputs}
    )
    out = npuport(CONVERT.replace("rk3588", "ncnn") + " --verbose")[1]
    assert "  y11  float32  1×2×8×12\n  and 3 more, which --json lists\n" in out
    fields = json.loads(npuport("inspect out --json")[1])
    assert [port["name"] for port in fields["graphs"]["main"]["outputs"]] == outputs


def test_a_failure_exits_with_1_and_publishes_nothing(folder, npuport, toolkit):
    status, out, error = npuport(CONVERT + " --cpu first --json")
    assert (status, json.loads(out)["verdict"], (folder / "out").exists()) == (1, "fail", False)
    assert "out.failed" in error


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("model.onnx", "absent.onnx"), "does not exist"),
        (("model.onnx", "samples/00.npz"), "not"),
        (("rk3588", "rk3858"), "Did you mean"),
        (("-o out", "-o samples"), "is not a bundle"),
        (("-o out", "-o model.onnx/out"), "Cannot write"),
        (("--samples samples", "--samples nowhere"), "do not exist"),
        (("-o", "--shape y=1,2 -o"), "inputs are"),
        (("-o", "--precision fp8 -o"), "precision"),
        (("-o", "--set x -o"), "NAME=VALUE"),
        (("-o", "--state x=z -o"), "must pair"),
        (("-o", "--time-budget 0 -o"), "above 0"),
        (("-o", "--plan model.onnx -o"), "not UTF-8"),
        (("-o", "--toolkit 9 -o"), "Unknown toolkit"),
    ],
)
def test_bad_input_is_refused_before_any_compile(folder, npuport, toolkit, monkeypatch, change, cause):
    monkeypatch.setattr("npuport.targets.rknn.build.Simulator", None)
    status, out, error = npuport(CONVERT.replace(*change))
    assert (status, out) == (2, "")
    assert cause in error


def test_inspect_forecasts_without_a_compiler(folder, npuport, write_model, monkeypatch):
    monkeypatch.setattr("npuport.targets.rknn.compiler.ensure", None)
    write_model('(float[n, 16] x) => (y) { m = MatMul(x, w)  ["a\x1b[2Jb"] y = NonZero(m) }', w=(16, 4))
    fields = json.loads(npuport("inspect model.onnx --target rk3588 --json")[1])
    assert (fields["operators"], fields["macs"]) == ({"MatMul": 1, "NonZero": 1}, 64)
    assert fields["forecast"]["stages"] == ["npu", "cpu"]
    out = npuport("inspect model.onnx --target rk3588")[1]
    assert 'NonZero "a [2Jb"' in out


def test_inspect_counts_the_work_whose_size_depends_on_the_values(folder, npuport, write_model):
    nodes = "m = MatMul(x, w)  s = Sigmoid(m)  i = NonZero(s)  t = Transpose(i)  f = Cast<to = 1>(t)  y = MatMul(f, v)"
    write_model(f"(float[1, 16] x) => (y) {{ {nodes} }}", w=(16, 4), v=(2, 72))
    fields = json.loads(npuport("inspect model.onnx --target rk3588 --json")[1])
    assert (fields["macs"], fields["forecast"]["accelerated_share"]) == (640, pytest.approx(0.1))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_conversion_leaves_the_earlier_bundle_and_nothing_else(folder, npuport, toolkit, stop):
    npuport(CONVERT)
    (folder / "temp").mkdir()
    environment = {**os.environ, "TMPDIR": str(folder / "temp")}
    command = [sys.executable, "-m", "npuport", *CONVERT.split()]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(b"rknn" in log.read_bytes() for log in logs(folder)):
            time.sleep(0.01)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    alive = psutil.wait_procs(children, timeout=5)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert list((folder / "temp").iterdir()) == []
    bundle = read_bundle(folder / "out")
    assert all(bundle.file(name) for name in bundle.manifest.files)


def logs(folder):
    return (folder / "temp").glob("npuport-*/*/log")

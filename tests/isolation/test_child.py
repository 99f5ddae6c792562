import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from npuport import MissingError
from npuport.isolation import Child, ChildError, server
from npuport.targets.isolated import Isolated

HANDLER = Path(__file__).with_name("handler.py")
START = (
    f"import os, pathlib, time; from npuport.isolation import Child; child = Child(pathlib.Path({str(HANDLER)!r}))\n"
)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test must leave the temporary folder empty."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.chdir(folder)
    yield folder
    eventually(lambda: not any(folder.iterdir()))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def gone(pids):
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_arrays_and_state_survive_an_exception():
    arrays = {
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 3), np.int64),
        "flags": np.array([True, False]),
        "strided": np.arange(600_000, dtype=np.float32).reshape(600, -1).T,
    }
    with contextlib.closing(Child(HANDLER)) as child:
        child.call("echo", timeout=30)
        with pytest.raises(ChildError, match="ValueError: bad graph"):
            child.call("fail", timeout=30)
        assert "Traceback" in child.log()
        result, back = child.call("echo", arrays, timeout=30, word="é")
    assert (result["calls"], result["word"]) == (2, "é")
    for name, array in arrays.items():
        np.testing.assert_array_equal(back[name], array, strict=True)
    assert gone(result["pids"])


def test_a_crash_is_named_and_spares_the_others():
    with contextlib.closing(Child(HANDLER)) as other, contextlib.closing(Child(HANDLER)) as child:
        with pytest.raises(ChildError, match=r"crashed \(SIGSEGV\)") as caught:
            child.call("crash", timeout=30)
        assert not caught.value.hung
        assert child.log() == "last words"
        with pytest.raises(ChildError, match="has ended"):
            child.call("echo", timeout=30)
        assert other.call("echo", timeout=30)[0]["calls"] == 1


def test_a_silence_counts_from_the_last_word(monkeypatch):
    monkeypatch.setattr("npuport.isolation._LOOK_EVERY", 0.02)
    with contextlib.closing(Child(HANDLER)) as child, pytest.raises(ChildError, match="no progress") as caught:
        child.call("talk", timeout=50, stalled=lambda log, silence: "c" in log and silence > 0.3, words="abc")
    assert caught.value.hung


def test_a_hang_ends_the_child_and_what_it_started(tmp_path):
    with contextlib.closing(Child(HANDLER)) as child:
        with pytest.raises(ChildError, match="within 1 s") as caught:
            child.call("hang", timeout=1, report=str(tmp_path / "pids"))
        assert caught.value.hung
        pid, _, helper = (tmp_path / "pids").read_text().split()
        eventually(lambda: gone([pid, helper]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_end_of_the_parent_ends_everything(tmp_path, number):
    report = tmp_path / "pids"
    # A test run in the background inherits an ignored SIGINT.
    code = f"import signal; signal.signal(2, signal.default_int_handler)\n{START}"
    code += f"child.call('hang', timeout=60, report={str(report)!r})"
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, stderr=subprocess.DEVNULL) as parent:
        eventually(report.exists)
        os.killpg(parent.pid, number)
        assert parent.wait(30) == -number
    eventually(lambda: gone(report.read_text().split()))


def test_a_model_that_is_never_closed_lets_python_exit():
    code = """
import types
from npuport.bundle.manifest import Bucket, Graph, Stage
from npuport.runtime.model import Model
stage = Stage(name="stage", device="cpu", file="stage.onnx", inputs=(), outputs=())
graph = Graph(inputs=(), outputs=(), buckets=[Bucket(shapes={}, stages=[stage])])
model = Model(types.SimpleNamespace(graphs={"main": graph}), lambda stage: child)
print(*child.call("echo", timeout=30)[0]["pids"])
"""
    done = subprocess.run([sys.executable, "-c", START + code], capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stderr, len(done.stdout.split())) == (0, "", 2)
    eventually(lambda: gone(done.stdout.split()))


def test_closing_does_not_wait_for_a_fork_of_the_application():
    code = "reader, writer = os.pipe()\nif not os.fork(): os.close(writer); os.read(reader, 1); os._exit(0)\n"
    assert subprocess.run([sys.executable, "-c", START + code + "child.close()"], timeout=30).returncode == 0


def test_a_killed_server_takes_its_children_along():
    with contextlib.closing(Child(HANDLER)) as child:
        pids = child.call("echo", timeout=30)[0]["pids"]
        os.kill(pids[1], signal.SIGKILL)
        eventually(lambda: gone(pids))
        with pytest.raises(ChildError, match="crashed"):
            child.call("echo", timeout=30)
        with pytest.raises(ChildError, match="has ended"):
            Child(HANDLER)


def test_workers_that_cannot_start(tmp_path):
    with pytest.raises(MissingError, match="does not start"):
        Child(HANDLER, tmp_path / "python")
    broken = tmp_path / "broken.py"
    broken.write_text("import a_missing_toolkit")
    with server(broken):
        for _ in range(2):
            with pytest.raises(MissingError, match="a_missing_toolkit"):
                Child(broken)


def test_an_engine_starts_again_after_a_crash():
    with contextlib.closing(Isolated(HANDLER)) as engine:
        with pytest.raises(ChildError, match="SIGSEGV"):
            engine.call("crash", {})
        assert engine.call("echo", {"x": np.arange(3)})["x"].tolist() == [0, 1, 2]

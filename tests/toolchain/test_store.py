"""Interrupted and concurrent set-ups, with a double in place of the build."""

import contextlib
import subprocess
import sys
import time

import psutil
import pytest

from npuport.errors import MissingError
from npuport.toolchain import environment, releases, store

# Its "pip" records that it started, then writes into the environment until the file `go` exists.
SET_UP = """
import signal
import sys
from npuport.toolchain import ensure, environment, programs

signal.signal(signal.SIGINT, signal.default_int_handler)  # A test run in the background inherits an ignored one.

def build(version, folder):
    pip = 'echo $$ >> started; until [ -e go ]; do mkdir -p "$0"; touch "$0/half"; sleep 0.02; done'
    programs.run(["sh", "-c", pip, folder], folder=sys.argv[1], seconds=60)
    (folder / "python").touch()
    return folder / "python"

environment.build = build
print(ensure().python)
"""


@pytest.fixture
def start(tmp_path):
    processes = []

    def start():
        command = [sys.executable, "-c", SET_UP, tmp_path]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    (tmp_path / "go").touch()
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def base(tmp_path, monkeypatch):
    """The base Python of the environments that this process builds."""
    path = tmp_path / "base"

    def build(version, folder):
        path.touch()
        (folder / "python").symlink_to(path)
        return folder / "python"

    monkeypatch.setattr(environment, "build", build)
    return path


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def attempts():
    return list(store.toolkit("2.5.0").home.glob("env-*"))


def pip_is_writing():
    return any((attempt / "half").exists() for attempt in attempts())


def test_concurrent_set_ups_build_once(tmp_path, start):
    first = start()
    wait_for(pip_is_writing)
    second = start()
    assert "waiting" in second.stderr.readline()
    assert store.toolkit("2.5.0").ready() is None
    (tmp_path / "go").touch()
    assert first.stdout.read() == second.stdout.read() == f"{store.toolkit('2.5.0').ready()}\n"
    assert len((tmp_path / "started").read_text().split()) == 1


def test_a_pip_orphaned_by_kill_9_cannot_reach_the_next_try(start, base):
    killed = start()
    wait_for(pip_is_writing)
    killed.kill()
    killed.wait()
    assert store.toolkit("2.5.0").ready() is None
    python = store.toolkit("2.5.0").provide()
    wait_for(pip_is_writing)
    assert list(python.parent.iterdir()) == [python]
    assert store.toolkit("2.5.0").ready() == python


def test_ctrl_c_ends_pip_and_removes_the_attempt(tmp_path, start):
    interrupted = start()
    wait_for(pip_is_writing)
    pip = psutil.Process(int((tmp_path / "started").read_text()))
    interrupted.send_signal(2)
    assert interrupted.wait(60) != 0
    with contextlib.suppress(psutil.NoSuchProcess):
        pip.wait(10)
    assert not pip.is_running()
    assert attempts() == []


@pytest.mark.parametrize("damage", ["base gone", "marker cut", "marker foreign", "pins changed"])
def test_a_damaged_or_outdated_environment_is_replaced(base, monkeypatch, damage):
    old = store.toolkit("2.5.0").provide()
    assert store.toolkit("2.5.0").provide() == old
    marker = store.toolkit("2.5.0").home / "ready.json"
    if damage == "base gone":
        base.unlink()
    elif damage == "pins changed":
        monkeypatch.setitem(releases.REQUIREMENTS, "2.5.0", ("numpy==3",))
    else:
        marker.write_text(marker.read_text()[:-1] if damage == "marker cut" else "[]")
    new = store.toolkit("2.5.0").provide()
    assert new != old
    assert attempts() == [new.parent]


def test_an_unusable_cache_folder_names_the_variable(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(MissingError, match="NPUPORT_CACHE"):
        store.toolkit("2.5.0").provide()

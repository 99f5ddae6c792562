"""Whole set-ups with the real venv and pip, from tiny local wheels."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest

from npuport.errors import MissingError
from npuport.toolchain import ensure, environment, interpreters, releases, store


@pytest.fixture(autouse=True)
def small_release(monkeypatch, wheel):
    running = interpreters.Interpreter(Path(sys.executable).resolve(), "{}.{}".format(*sys.version_info))
    monkeypatch.setattr(interpreters, "installed", lambda: [running])
    monkeypatch.setitem(releases.REQUIREMENTS, "2.5.0", ("onnxruntime==1.0",))
    wheel("onnxruntime", "1.0", {"onnxruntime.py": ""})
    wheel("torch", "9.0", {"torch.py": "BUILD = 'cuda'"})


def test_a_set_up_takes_cpu_torch_and_touches_only_its_own_environment(tmp_path, monkeypatch, wheel, caplog):
    files = {"rknn/__init__.py": "", "rknn/api.py": "RKNN = object"}
    wheel("rknn_toolkit2", "2.5.0", files, requires=["torch<=1"])
    wheel("sympy", "1.0", {"sympy.py": ""})
    page = tmp_path / "cpu-index" / "torch"
    built = wheel("torch", "2.1+cpu", {"torch.py": "import sympy; BUILD = 'cpu'"}, requires=["sympy"], folder=page)
    (page / "index.html").write_text(f'<!DOCTYPE html><a href="{built.as_uri()}">{built.name}</a>')

    users = tmp_path / "users"
    (tmp_path / "pip.conf").write_text(
        f"[global]\nquiet = 1\npython = {users}\nrequire-virtualenv = true\n"
        f"[install]\nuser = true\ntarget = {users}\nroot = {users}\nno-deps = true\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    for name in ("PIP_PREFIX", "PIP_TARGET", "PYTHONUSERBASE", "PYTHONHOME"):
        monkeypatch.setenv(name, str(users))
    # If this leaked, pip would think onnxruntime installed.
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "wheels" / "onnxruntime-1.0-py3-none-any.whl"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(logging.getLogger("npuport"), "propagate", True)

    with caplog.at_level(logging.INFO, logger="npuport"):
        toolchain = ensure()

    assert not users.exists()
    assert list(toolchain.python.parents[1].glob("lib/*/site-packages/rknn/__pycache__/api.*.pyc"))
    assert subprocess.check_output([toolchain.python, "-I", "-c", "import torch; print(torch.BUILD)"]) == b"cpu\n"
    notice = next(record for record in caplog.records if record.name.startswith("npuport"))
    assert notice.levelno == logging.WARNING
    assert all(part in notice.getMessage() for part in ("rknn-toolkit2 2.5.0", "GB", "Rockchip's license"))
    monkeypatch.setattr(environment, "build", None)
    assert ensure("2.5.0") == toolchain


def test_a_failing_pip_is_quoted_and_leaves_nothing(wheel):
    wheel("torch", "2.1+cpu", {"torch.py": ""})
    with pytest.raises(MissingError, match=r"(?s)could not install rknn-toolkit2 2\.5\.0.*No matching.*pip config"):
        ensure()
    assert {path.name for path in store.toolkit("2.5.0").home.iterdir()} <= {"lock"}

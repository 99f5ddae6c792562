import email
import json
import platform
from importlib import metadata

from npuport.cli import doctor
from npuport.toolchain import store
from npuport.toolchain.diagnosis import diagnose

PROJECT = """Name: npuport
Provides-Extra: has
Provides-Extra: lacks
Provides-Extra: all
Requires-Dist: base-that-is-absent; python_version >= '3'
Requires-Dist: pytest; extra == 'has'
Requires-Dist: absent>=1; extra == 'lacks'
Requires-Dist: numpy>=999; extra == 'all'
Requires-Dist: npuport[has,lacks]; extra == 'all'
"""


def checks(chip=None):
    return {check.name: check for check in diagnose(chip)}


def test_doctor_gives_a_fix_for_all_that_is_missing_and_installs_nothing(tmp_path, capsys):
    doctor.command(as_json=True)
    found = {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert found["toolkit 2.3.2"]["fix"] == "npuport setup --toolkit 2.3.2"
    assert all(bool(check["fix"]) != check["ok"] for check in found.values())
    assert {"platform", "python", "cache", "extra torch"} <= set(found)
    assert not (tmp_path / "cache").exists()


def test_extras_come_from_the_packages_metadata(monkeypatch):
    monkeypatch.setattr(store.Environment, "ready", lambda environment: "python")
    monkeypatch.setattr(metadata, "metadata", lambda name: email.message_from_string(PROJECT))
    found = checks()
    assert found["extra has"].ok
    assert found["extra lacks"].fix == "pip install 'npuport[lacks]'"
    assert found["extra all"].detail == f"needs numpy>=999 (has {metadata.version('numpy')}), absent>=1"


def test_a_board_is_checked_for_rknnlite(monkeypatch):
    monkeypatch.setattr(store.Environment, "ready", lambda environment: "python")
    assert "RKNNLite" not in checks()
    found = checks("rk3588")
    assert found["chip"].detail == "rk3588"
    assert found["RKNNLite"].fix.startswith("pip install rknn-toolkit-lite2")


def test_a_bad_interpreter_and_cache_are_reported_not_raised(tmp_path, monkeypatch):
    monkeypatch.setattr(store.Environment, "ready", lambda environment: "python")
    monkeypatch.setenv("NPUPORT_TOOLKIT_PYTHON", str(tmp_path / "absent"))
    (tmp_path / "cache").touch()
    found = checks()
    assert "not an executable file" in found["NPUPORT_TOOLKIT_PYTHON"].detail
    assert not found["cache"].ok


def test_macos_is_not_told_to_run_setup(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    found = checks()
    assert "container" in found["platform"].fix
    assert "toolkit 2.5.0" not in found

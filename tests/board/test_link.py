import ast
import json
import re

import pytest

from npuport.board.link import DEVICE_FILES, connect
from npuport.errors import InputError, MissingError
from npuport.isolation import wire
from tests.doubles.bundles import one_stage


def checks(text):
    return {check["name"]: check for check in json.loads(text)["checks"]}


@pytest.mark.parametrize("over", ["ssh", "old adb"], indirect=True)
def test_doctor_reports_the_versions_and_passes_a_fit_device(cli, over, device, tmp_path):
    device.board(chip="rk3588s")
    status, out, _ = cli("board", "doctor", one_stage(tmp_path / "b", device="npu"), *over, "--json")
    found = checks(out)
    assert status == 0 and all(check["ok"] for check in found.values())
    assert [found[name]["detail"] for name in ("chip", "NPU driver", "NPU runtime")] == [
        "rk3588, with 3 NPU core(s)",
        "0.9.8",
        "2.3.2 in /usr/lib/librknnrt.so",
    ]
    assert "rknn-toolkit-lite2" in found and "ncnn" not in found


def test_doctor_says_what_to_fix(cli, over, device, tmp_path):
    device.board(chip="rk3566", driver="0.8.2")
    device.python(lacking="rknnlite")
    status, out, _ = cli("board", "doctor", one_stage(tmp_path / "b", device="npu", toolkit="2.5.0"), *over, "--json")
    fixes = {name: check["fix"] for name, check in checks(out).items() if check["fix"]}
    assert status == 3 and list(fixes) == ["chip", "NPU driver", "NPU runtime", "rknn-toolkit-lite2"]
    assert "--target rk3566" in fixes["chip"] and "--toolkit 2.3.2" in fixes["NPU runtime"]
    assert [name for name in fixes if checks(out)[name]["ok"]] == ["NPU runtime"]
    assert "github.com/airockchip" in fixes["NPU runtime"]


def test_doctor_fails_a_runtime_that_is_too_old_to_try_and_names_a_python_without_a_wheel(cli, over, device, tmp_path):
    device.board(runtime="1.6.0")
    device.install("python3", 'case "$2" in *python_version*) echo 3.13.5 ;; *) exit 1 ;; esac')
    status, out, _ = cli("board", "doctor", one_stage(tmp_path / "b", device="npu"), *over, "--json")
    assert status == 3 and not checks(out)["NPU runtime"]["ok"]
    assert "no wheel for Python 3.13" in checks(out)["rknn-toolkit-lite2"]["fix"]


@pytest.mark.parametrize("over", ["ssh", "old adb"], indirect=True)
def test_doctor_checks_the_driver_and_access_to_its_device_node(cli, over, device):
    def diagnose():
        status, out, _ = cli("board", "doctor", *over, "--json")
        return status, checks(out)["NPU driver"]["ok"], checks(out)["NPU device node"]["ok"]

    root = device.folder / "root"
    device.install("python3", "exit 127")
    (root / "sys/kernel/debug/rknpu/version").unlink()  # Only root can read it.
    assert diagnose() == (0, True, True)
    for node in ("card1", "renderD129"):
        (root / "dev/dri" / node).unlink()
    assert diagnose() == (3, True, False)
    assert not (root / "dev/dri/card1").exists()
    (root / "dev/dri/card1").mkdir()  # Not even root can open a folder for writing.
    assert diagnose() == (3, True, False)
    device.board(driver=None)
    assert diagnose() == (3, False, False)
    (root / "dev/rknpu").touch()
    assert diagnose() == (0, True, True)
    device.board(chip="rk3399", driver=None)  # A device without an NPU may still run ncnn.
    assert diagnose() == (0, False, False)


@pytest.mark.parametrize("over", ["adb"], indirect=True)
def test_doctor_works_without_python(cli, over, device):
    device.install("python3", "exit 127")
    device.install("getprop", r"printf '14\033[2J'")
    status, out, _ = cli("board", "doctor", *over)
    assert status == 0 and "Android 14" in out and "npuport native" in out and "\x1b" not in out


@pytest.mark.parametrize("known", ["", "user.pub"])
def test_an_unknown_or_changed_host_key_stops_everything(cli, over, ssh_config, device, tmp_path, known):
    host = ssh_config.with_name("known_hosts").read_text().split()[0]
    (tmp_path / "known").write_text(known and f"{host} {ssh_config.with_name(known).read_text()}")
    (tmp_path / "config").write_text(f"UserKnownHostsFile {tmp_path}/known\n{ssh_config.read_text()}")
    status, _, err = cli("board", "deploy", one_stage(tmp_path / "b"), "--to", "m", *over[:3], tmp_path / "config")
    assert status == 3 and "Host key verification failed" in err and not list(device.home.iterdir())


@pytest.mark.parametrize("over", ["adb"], indirect=True)
def test_a_device_that_is_not_there_is_named(cli, over):
    status, _, err = cli("board", "doctor", "--adb", "other")
    assert status == 3 and "device 'other' not found" in err


@pytest.mark.parametrize(
    ("ssh", "adb"), [(None, None), ("a", "b"), ("", None), (None, ""), ("-V", None), ("a b", None), ("$(true)", None)]
)
def test_there_is_no_default_device_and_a_name_is_only_a_name(ssh, adb):
    with pytest.raises(InputError, match=r"--ssh|--adb"):
        connect(ssh, adb)


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingError, match="apt install adb"):
        connect(None, "serial")


@pytest.mark.parametrize(
    "path", [*sorted(DEVICE_FILES.glob("*.py")), DEVICE_FILES / wire.__file__], ids=lambda p: p.name
)
def test_what_runs_on_a_device_is_python_3_7(path):
    text = path.read_text()
    ast.parse(text, feature_version=(3, 7))
    assert not re.search(r"strict=|removeprefix|removesuffix|missing_ok|from npuport[ .]", text)

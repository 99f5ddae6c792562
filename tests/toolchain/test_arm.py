"""The set-up of the ARM emulator, with scripts in the place of qemu. `make test-arm` uses the real one."""

import subprocess

import pytest

from npuport.errors import MissingError
from npuport.toolchain import arm
from npuport.toolchain.arm_systems import System
from npuport.toolchain.diagnosis import diagnose
from npuport.toolchain.programs import ProgramError


def lacks_arm64(folder):
    folder.mkdir()
    raise ProgramError("    404 Not Found")


@pytest.fixture
def system(script, monkeypatch):
    """An installer whose qemu describes a Python with its packages in `site`, or else prints its arguments."""
    monkeypatch.setattr(arm, "install_wheels", lambda folder, *_: folder.mkdir())

    def install(folder, site=None):
        describe = f"echo 3.11; echo '{site or folder / 'site'}'"
        body = f'case "$*" in *getsitepackages*) {describe};; *) printf "%s\\n" "$@";; esac'
        return System(script(folder / "qemu", body), folder / "a root; $HOME", folder / "python3")

    return install


def test_the_next_source_is_tried_and_paths_stay_text(system, monkeypatch):
    monkeypatch.setattr(arm, "installers", lambda: {"apt-get": lacks_arm64, "conda": system})
    python = arm.arm_python()
    assert sorted(path.name for path in python.parent.iterdir()) == ["conda", "python"]
    words = subprocess.check_output([python, "two words"], text=True).splitlines()
    assert words[:4] == ["-cpu", "cortex-a76", "-L", str(python.parent / "conda/a root; $HOME")]
    assert words[-1] == "two words"
    assert [each.ready() for each in arm.environments()] == [python]


def test_with_no_source_the_error_has_each_cause_and_the_command(monkeypatch):
    monkeypatch.setattr(arm, "installers", lambda: {"apt-get": lacks_arm64})
    with pytest.raises(MissingError, match=r"(?s)apt-get could not provide them.*404.*npuport setup --arm"):
        arm.arm_python()
    monkeypatch.setattr("npuport.toolchain.diagnosis.has_fp16_arithmetic", lambda: False)
    (check,) = (check for check in diagnose(None) if check.name == "ARM kernels of ncnn")
    assert (check.ok, check.fix) == (False, "npuport setup --arm")


def test_arm_wheels_never_go_among_this_machines_packages(system, monkeypatch, tmp_path):
    monkeypatch.setattr(arm, "installers", lambda: {"apt-get": lambda folder: system(folder, tmp_path / "site")})
    with pytest.raises(MissingError, match="packages of this machine"):
        arm.arm_python()
    assert not (tmp_path / "site").exists()

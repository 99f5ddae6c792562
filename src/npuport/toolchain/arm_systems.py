"""Puts qemu and an AArch64 Python into one folder. It needs no root, and installs nothing on the system."""

import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from npuport.toolchain.interpreters import providers
from npuport.toolchain.programs import ProgramError, run

# The oldest C library that NumPy's wheels take.
_GLIBC = "2.28"


@dataclass(frozen=True)
class System:
    qemu: Path
    root: Path
    """Where qemu finds the AArch64 C library."""
    python: Path


def installers() -> dict[str, Callable[[Path], System]]:
    """The ways that this machine has, by the name of their program. Debian's download is the smallest."""
    if sys.platform != "linux":
        return {}
    found: dict[str, Callable[[Path], System]] = {"apt-get": _from_debian} if shutil.which("apt-get") else {}
    return found | {program.name: partial(_from_conda, program) for program in providers() if program.name != "uv"}


def _from_debian(folder: Path) -> System:
    """Ubuntu keeps its arm64 packages in sources that an x86 machine does not list, so there this fails."""
    root, host = folder / "root", folder / "host"
    _unpack_packages("arm64", ["python3", "libstdc++6"], root)
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    _unpack_packages(run(["dpkg", "--print-architecture"]).strip(), ["qemu-user-static"], host)
    qemu = _first(host.glob("usr/bin/qemu-aarch64*"), "qemu").rename(folder / "qemu-aarch64")
    shutil.rmtree(host)
    return System(qemu, root, _first(root.glob("usr/bin/python3.*[0-9]"), "Python"))


def _unpack_packages(architecture: str, packages: list[str], root: Path) -> None:
    """With all that they depend on, since apt is told that nothing is installed."""
    state = root.with_name("apt")
    for name in ("lists/partial", "archives/partial"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    # A file that is read last, so that it can clear the system's hooks. In a container they empty the system's cache.
    hooks = (
        "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;"
    )
    (state / "apt.conf").write_text(f"{hooks}\n#clear APT::Architectures;\n")
    settings = {
        "Dir::State::Lists": state / "lists",
        "Dir::State::Status": state / "status",
        "Dir::State::Extended_States": state / "extended_states",
        "Dir::Cache": state,
        "APT::Architecture": architecture,
        "APT::Architectures::": architecture,
        "Debug::NoLocking": "true",
    }
    apt = ["apt-get", "-qq", "-c", str(state / "apt.conf"), *(f"-o{name}={value}" for name, value in settings.items())]
    run([*apt, "update"])
    run([*apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages])
    for package in sorted(state.glob("archives/*.deb")):
        run(["dpkg-deb", "--extract", package, root])
    shutil.rmtree(state)


def _from_conda(program: Path, folder: Path) -> System:
    host, arm = folder / "host", folder / "arm"
    create: list[str | Path] = [program, "create", "-y", "--override-channels", "-c", "conda-forge", "-p"]
    run([*create, host, "qemu-execve-aarch64"])
    variables = {"CONDA_SUBDIR": "linux-aarch64", "CONDA_OVERRIDE_GLIBC": _GLIBC}
    run([*create, arm, "python=3.11", "libstdcxx", f"sysroot_linux-aarch64={_GLIBC}"], variables=variables)
    return System(host / "bin/qemu-execve-aarch64", arm / "aarch64-conda-linux-gnu/sysroot", arm / "bin/python3.11")


def _first(paths: Iterable[Path], what: str) -> Path:
    found = sorted(path for path in paths if not path.is_symlink())
    if not found:
        raise ProgramError(f"    The packages hold no {what}")
    return found[0]

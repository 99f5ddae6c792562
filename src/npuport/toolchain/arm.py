"""An AArch64 Python with ncnn, on an emulated Cortex-A76. It runs the kernels that a phone or an RK3588 runs."""

import importlib.metadata
import logging
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from npuport.cache import cache_folder
from npuport.errors import MissingError, require
from npuport.toolchain.arm_systems import System, installers
from npuport.toolchain.installer import Pip
from npuport.toolchain.programs import ProgramError, run
from npuport.toolchain.store import Environment

CPU = "cortex-a76"
SETUP = "npuport setup --arm"
_PLATFORMS = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")
_DESCRIBE = "import sys, site; print('%d.%d' % sys.version_info[:2]); print(site.getsitepackages()[0])"

log = logging.getLogger(__name__)


def home() -> Path:
    return cache_folder() / "arm"


def environment(version: str | None = None) -> Environment:
    """The emulator with one release of ncnn, by default the one that is installed here."""
    if version is None:
        require("ncnn", "ncnn")
        version = importlib.metadata.version("ncnn")
    wheels = (f"ncnn=={version}", "numpy")
    return Environment("the ARM emulator", home() / version, wheels, lambda folder: _build(folder, wheels))


def environments() -> list[Environment]:
    """Those that the cache folder holds."""
    return [environment(folder.name) for folder in sorted(home().glob("*/"))]


def arm_python() -> Path:
    """The program that starts the emulated Python. It is set up now if need be."""
    return environment().provide()


def install_wheels(folder: Path, requirements: Sequence[str], python: Path | None = None) -> None:
    """Put AArch64 wheels for the emulated Python into a folder, without the packages that they depend on."""
    version = _describe(python or arm_python())[0]
    platforms = [word for name in _PLATFORMS for word in ("--platform", name)]
    with tempfile.TemporaryDirectory(prefix="npuport-") as scratch:
        pip = Pip(Path(scratch, "pip"), Path(scratch))
        try:
            run([sys.executable, "-m", "venv", pip.environment])
        except ProgramError as error:
            raise MissingError(f"Python could not make an environment with pip:\n{error}") from error
        options = ["--no-deps", "--only-binary", ":all:", "--python-version", version, *platforms]
        pip.install(" and ".join(requirements), *options, *requirements, target=folder)


def _build(folder: Path, wheels: Sequence[str]) -> Path:
    log.warning("Setting up qemu and ncnn's ARM kernels in %s. This happens once", folder.parent)
    causes = ""
    for name, install in installers().items():
        try:
            python = _write_launcher(folder / "python", install(folder / name))
            if not (packages := Path(_describe(python)[1])).resolve().is_relative_to(folder.resolve()):
                raise ProgramError(f"    Its Python would take the packages of this machine, from {packages}")
            break
        except ProgramError as error:
            shutil.rmtree(folder / name, ignore_errors=True)
            causes += f"\n  {name} could not provide them:\n{error}"
    else:
        raise MissingError(
            "ncnn's ARM kernels need qemu and an AArch64 Python, which npuport takes from Debian's packages or from "
            f"conda-forge, on Linux.{causes}\n  Install micromamba or conda, and run: {SETUP}"
        )
    install_wheels(packages, wheels, python)
    try:
        # This also writes the bytecode, which the emulated Python is slow to compile.
        run([python, "-I", "-c", "import ncnn, numpy"])
    except ProgramError as error:
        raise MissingError(f"ncnn does not import under qemu:\n{error}") from error
    return python


def _write_launcher(path: Path, system: System) -> Path:
    # OpenBLAS would otherwise start threads, and read this machine's own CPU from /sys.
    variables = ("-E", "OPENBLAS_CORETYPE=ARMV8", "-E", "OPENBLAS_NUM_THREADS=1")
    command = [system.qemu, "-cpu", CPU, "-L", system.root, *variables, system.python]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n', errors="surrogateescape")
    path.chmod(0o755)
    return path


def _describe(python: Path) -> list[str]:
    """Its version, and the folder of its packages."""
    return run([python, "-I", "-c", _DESCRIBE], seconds=300).splitlines()[-2:]

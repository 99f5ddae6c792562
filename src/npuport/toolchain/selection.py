"""Decides which toolkit compiles: the user's own, or one that npuport installs."""

import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from npuport.errors import InputError, MissingError
from npuport.toolchain import store
from npuport.toolchain.programs import ProgramError, run
from npuport.toolchain.releases import DEFAULT_VERSION, PACKAGE, VERSIONS

PYTHON_VARIABLE = "NPUPORT_TOOLKIT_PYTHON"

_READ_VERSION = (
    "import importlib.metadata as m;"
    f"print('toolkit:', *[found.version for found in m.distributions(name='{PACKAGE}')][:1])"
)


@dataclass(frozen=True)
class Toolchain:
    """An interpreter that has rknn-toolkit2, and the toolkit's version."""

    python: Path
    version: str


def ensure(version: str | None = None, python: Path | None = None) -> Toolchain:
    """Return the toolkit of that version, installing it on first use, or the one in the user's interpreter."""
    named = python or os.environ.get(PYTHON_VARIABLE)
    if named:
        check_platform()
        own = users_toolchain(named)
        if version not in (None, own.version):
            raise InputError(
                f"Toolkit {version} was asked for, but {own.python} has {PACKAGE} {own.version}.\n"
                f"  Leave out --toolkit, or leave out --toolkit-python and {PYTHON_VARIABLE}."
            )
        return own
    version = DEFAULT_VERSION if version is None else version
    if version not in VERSIONS:
        raise InputError(
            f"Unknown toolkit version {version!r}; npuport installs {' or '.join(VERSIONS)}.\n"
            "  For another, install it yourself and name its interpreter with --toolkit-python."
        )
    check_platform()
    return Toolchain(store.toolkit(version).provide(), version)


def is_ready(version: str | None = None, python: Path | None = None) -> bool:
    """Whether `ensure` would answer, or refuse, without installing anything."""
    version = version or DEFAULT_VERSION
    return bool(python or os.environ.get(PYTHON_VARIABLE) or version not in VERSIONS or store.toolkit(version).ready())


def check_platform() -> None:
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in ("x86_64", "aarch64"):
        raise MissingError(
            "Rockchip's compiler runs only on Linux (x86_64 or aarch64), and this is "
            f"{'macOS' if system == 'Darwin' else system} on {machine}.\n"
            "  Run npuport in WSL2 on Windows, or in a Linux container: docker run -it python:3.11 bash"
        )


def users_toolchain(named: str | Path) -> Toolchain:
    """Read the version from the package's metadata, since importing the toolkit takes seconds."""
    fix = f"  Name a Python that has {PACKAGE}, such as VENV/bin/python, or leave out --toolkit-python"
    fix += f" and {PYTHON_VARIABLE}."
    found = shutil.which(os.path.expanduser(named))  # noqa: PTH111 (Path raises on an unknown ~user)
    if found is None:
        raise InputError(f"The toolkit's interpreter {named} is not an executable file.\n{fix}")
    # Not resolved: a virtual environment's interpreter is a link to one that lacks its packages.
    python = Path(found).absolute()
    try:
        output = run([python, "-I", "-c", _READ_VERSION], seconds=60)
    except ProgramError as error:
        raise InputError(f"{python} does not run as Python 3.8 or newer:\n{error}\n{fix}") from error
    reported = output.partition("toolkit:")[2].split()
    if not reported:
        raise InputError(f"{python} has no {PACKAGE} (PYTHONPATH and `pip install --user` do not count).\n{fix}")
    # The vendor's own wheels add a commit to the version, as in 1.6.0+81f21f4d.
    return Toolchain(python, reported[0].partition("+")[0])

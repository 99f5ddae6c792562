"""Builds the toolkit's virtual environment, step by step."""

import logging
import shutil
import sys
from pathlib import Path

from npuport.errors import MissingError
from npuport.toolchain import cpu_torch, interpreters
from npuport.toolchain.installer import Pip
from npuport.toolchain.programs import ProgramError, run
from npuport.toolchain.releases import PACKAGE, REQUIREMENTS

log = logging.getLogger(__name__)


def build(version: str, folder: Path) -> Path:
    """Fill an empty folder, and return an interpreter in which the toolkit has imported."""
    log.warning(
        "Setting up Rockchip's compiler, %s %s, with a CPU build of torch and the libraries that it needs.\n"
        "  This happens once: about 400 MB to download and 1.4 GB in %s. Your own environment is not changed.\n"
        "  The toolkit is proprietary and is not part of npuport. You use it under Rockchip's license:\n"
        "  https://github.com/airockchip/rknn-toolkit2/blob/master/LICENSE",
        PACKAGE,
        version,
        folder.parent,
    )
    pip = Pip(folder / "venv", folder / "scratch")
    pip.scratch.mkdir()

    log.info("[1/5] Looking for a Python that fits and a CPU build of torch")
    found = interpreters.installed() or [interpreters.obtain(folder / "python")]
    by_version = {interpreter.version: interpreter.path for interpreter in found}
    # The search needs a pip, and npuport's own environment may have none.
    _create(found[0].path, pip)
    torch = cpu_torch.find(pip, list(by_version))
    if torch.python_version != found[0].version:
        _create(by_version[torch.python_version], pip)

    log.info("[2/5] Installing %s %s for Python %s", PACKAGE, version, torch.python_version)
    pip.install(f"{PACKAGE} {version}", "--no-deps", f"{PACKAGE}=={version}")
    log.info("[3/5] Installing torch %s", torch.version)
    cpu_torch.install(pip, torch)
    log.info("[4/5] Installing onnx, onnxruntime, numpy and the other libraries")
    pip.install("the toolkit's libraries", "--no-warn-conflicts", torch.requirement, *REQUIREMENTS[version])
    log.info("[5/5] Checking that the toolkit imports")
    _check_import(pip)
    shutil.rmtree(pip.scratch)
    return pip.python


def _create(base: Path, pip: Pip) -> None:
    try:
        run([base, "-I", "-m", "venv", "--clear", pip.environment], variables={"TMPDIR": str(pip.scratch)})
    except ProgramError as error:
        raise MissingError(
            f"{base} could not create a virtual environment:\n{error}\n"
            "  Check the free disk space, or name another cache folder in NPUPORT_CACHE."
        ) from error
    # The one part of the user's pip configuration that another environment does not see.
    site_configuration = Path(sys.prefix, "pip.conf")
    if site_configuration.is_file():
        shutil.copy(site_configuration, pip.environment)


def _check_import(pip: Pip) -> None:
    """Also leaves bytecode for just the modules in use, which is much quicker than having pip compile them all."""
    try:
        run([pip.python, "-I", "-c", "import torch, onnxruntime; from rknn.api import RKNN"], folder=pip.scratch)
    except ProgramError as error:
        raise MissingError(
            f"The toolkit was installed but does not import:\n{error}\n"
            "  If a system library is missing, install it and run the command again.\n"
            "  Or name an interpreter in which the toolkit works, with --toolkit-python."
        ) from error

"""pip, with the user's sources, proxies and certificates, but bound to one virtual environment."""

import re
from dataclasses import dataclass
from pathlib import Path

from npuport.errors import MissingError
from npuport.toolchain.programs import ProgramError, run

# A variable outranks pip's configuration files, so these hold wherever the user has set the opposite.
_SWITCHED_OFF = ("USER", "REQUIRE_VIRTUALENV", "REQUIRE_HASHES", "NO_DEPS", "NO_DEPENDENCIES", "DRY_RUN", "QUIET")


@dataclass(frozen=True)
class Pip:
    environment: Path
    scratch: Path

    @property
    def python(self) -> Path:
        return self.environment / "bin" / "python"

    def versions(self, package: str, python_version: str, *options: str) -> list[str]:
        """The versions on offer for that Python, newest first. Downloads no wheel."""
        output = self._run("index", "versions", package, "--python-version", python_version, *options)
        listed = re.search(r"^Available versions: (.+)$", output, re.MULTILINE)
        return listed[1].split(", ") if listed else []

    def install(self, what: str, *arguments: str, target: Path | None = None) -> None:
        """Install into the environment, or into the plain folder `target`."""
        # pip ignores an empty variable, so only the command line can undo a configured destination.
        destination = (
            "--target",
            str(target or ""),
            "--root",
            "/",
            "--prefix",
            "" if target else str(self.environment),
        )
        try:
            self._run("install", *destination, "--no-compile", "--prefer-binary", *arguments)
        except ProgramError as error:
            raise MissingError(
                f"pip could not install {what}:\n{error}\n"
                "  Check the network, the free disk space and `pip config list`, then run the command again."
            ) from error

    def _run(self, *arguments: str) -> str:
        variables = {
            **{f"PIP_{name}": "0" for name in _SWITCHED_OFF},
            "PIP_PYTHON": str(self.python),
            "PIP_NO_INPUT": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "TMPDIR": str(self.scratch),
        }
        return run([self.python, "-I", "-m", "pip", *arguments], variables=variables)

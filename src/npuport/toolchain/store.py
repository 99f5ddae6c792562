"""Keeps the built environments in the cache folder, each whole or not at all.

Every attempt builds in a new folder, so a pip that outlives a killed set-up cannot write into the next one.
The marker, written last, names the attempt that counts.
"""

import json
import logging
import shutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from npuport.cache import cache_folder
from npuport.errors import MissingError
from npuport.toolchain.releases import REQUIREMENTS

log = logging.getLogger(__name__)

_MARKER = "ready.json"
_ATTEMPT = "env-"


@dataclass(frozen=True)
class Environment:
    title: str
    home: Path
    requirements: Sequence[str]
    build: Callable[[Path], Path]
    """Fills an empty folder, and returns the interpreter in it."""

    def ready(self) -> Path | None:
        """The interpreter, unless the environment is unfinished, has other pins, or has lost its base Python."""
        try:
            marker = json.loads((self.home / _MARKER).read_bytes())
            python = self.home / str(marker["python"])
            return python if marker == self._describe(python) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def provide(self) -> Path:
        """The interpreter, built now if need be."""
        if python := self.ready():
            return python

        from filelock import FileLock, Timeout

        try:
            self.home.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.home / "lock")
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                log.warning("Another npuport is setting up %s; waiting for it", self.title)
                held = lock.acquire()
            with held:
                return self.ready() or self._rebuild()
        except OSError as error:
            raise MissingError(
                f"Cannot set up {self.title} in {self.home}: {error}\n"
                "  Name a writable folder with 2 GB free in NPUPORT_CACHE."
            ) from error

    def remove(self) -> None:
        """The marker goes first, so that what an interruption leaves does not count as ready."""
        from filelock import FileLock

        try:
            if self.home.is_dir():
                with FileLock(self.home / "lock"):
                    (self.home / _MARKER).unlink(missing_ok=True)
                    self._remove_attempts()
        except OSError as error:
            raise MissingError(f"Cannot remove {self.title} in {self.home}: {error.strerror}.") from None

    def _rebuild(self) -> Path:
        marker = self.home / _MARKER
        marker.unlink(missing_ok=True)
        self._remove_attempts()
        python = None
        try:
            # Not mkdtemp, whose folder only its maker can read: an image is often built as root and run as a user.
            attempt = self.home / f"{_ATTEMPT}{uuid.uuid4().hex[:8]}"
            attempt.mkdir()
            built = self.build(attempt)
            # Half a marker is not JSON, so it reads as not ready.
            marker.write_text(json.dumps(self._describe(built)))
            python = built
        finally:
            self._remove_attempts(keep=python)
        return python

    def _remove_attempts(self, keep: Path | None = None) -> None:
        for attempt in self.home.glob(f"{_ATTEMPT}*"):
            if keep is None or not keep.is_relative_to(attempt):
                shutil.rmtree(attempt, ignore_errors=True)

    def _describe(self, python: Path) -> dict[str, object]:
        return {
            "python": str(python.relative_to(self.home)),
            "base": str(python.resolve(strict=True)),
            "requirements": list(self.requirements),
        }


def toolkit(version: str) -> Environment:
    """The environment of one release of the vendor's toolkit."""

    def build(folder: Path) -> Path:
        from npuport.toolchain import environment

        return environment.build(version, folder)

    return Environment(f"toolkit {version}", cache_folder() / "toolkits" / version, REQUIREMENTS[version], build)

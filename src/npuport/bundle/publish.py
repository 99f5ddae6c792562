"""Puts a bundle in its place whole or not at all."""

import contextlib
import ctypes
import fcntl
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from npuport.bundle.folder import MANIFEST, digest, read_bundle
from npuport.bundle.manifest import Manifest, choose_format_version
from npuport.errors import InputError

# Files that may lie in a bundle without being the user's own work.
_UNHASHED = {MANIFEST, "board.json"}
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db"}
_AT_FDCWD, _SWAP = -100, 2


def check_destination(output: Path) -> None:
    """Refuse a place that cannot be written, or where publishing would destroy something."""
    try:
        with contextlib.suppress(FileNotFoundError):
            output.stat()  # Raises for a loop of links or too long a name, which `exists` may hide.
        if output.exists() and not (output.is_dir() and not any(output.iterdir())):
            _check_replaceable(output)
        nearest = next(parent for parent in output.resolve().parents if parent.exists())
        tempfile.TemporaryDirectory(dir=nearest, prefix=".npuport-").cleanup()
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None


def _check_replaceable(output: Path) -> None:
    try:
        known = read_bundle(output).manifest.files.keys() | _UNHASHED
    except InputError:
        raise InputError(f"{output} exists and is not a bundle, so it stays as it is. Choose another -o.") from None
    for path in output.rglob("*"):
        if not path.is_dir() and path.name not in _DESKTOP_LITTER and path.relative_to(output).as_posix() not in known:
            raise InputError(f"{path} is not part of the bundle, and would be lost. Move it, or choose another -o.")


def publish(contents: Path, manifest: Manifest, output: Path) -> Manifest:
    """Make `output` a bundle of the files in `contents`. Returns the manifest, with their hashes and version."""
    names = sorted(path.relative_to(contents).as_posix() for path in contents.rglob("*") if path.is_file())
    names = [name for name in names if name not in _UNHASHED]
    files = {name: digest(contents / name) for name in names}
    version = choose_format_version(manifest.graphs.values(), manifest.task)
    manifest = manifest.model_copy(update={"files": files, "format_version": version})
    (contents / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    output = output.resolve()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with _staging(output) as staging:
            fresh = staging / "new"
            # Not copytree, which would keep the private mode of a scratch folder.
            for name in (*names, MANIFEST):
                _copy_durably(contents / name, fresh / name)
            check_destination(output)
            if not output.exists():
                fresh.rename(output)
            elif not _exchange(fresh, output):
                # Without an atomic exchange (NFS, some FUSE mounts) the earlier bundle is briefly under another name.
                aside = output.with_name(f"{output.name}.previous-{os.getpid()}")
                output.rename(aside)
                try:
                    fresh.rename(output)
                finally:
                    aside.rename(fresh if output.exists() else output)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error}") from None
    return manifest


@contextlib.contextmanager
def _staging(output: Path) -> Iterator[Path]:
    """A locked folder beside the output. Those that nobody has locked were left by a killed run, and are removed."""
    prefix = f".{output.name}.partial-"
    for stale in output.parent.glob(glob.escape(prefix) + "*"):
        with contextlib.suppress(OSError), _locked(stale):
            shutil.rmtree(stale)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=prefix) as name, contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
            stack.enter_context(_locked(Path(name)))
        yield Path(name)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _copy_durably(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    with destination.open("rb") as file:
        os.fsync(file.fileno())


def _exchange(first: Path, second: Path) -> bool:
    libc = ctypes.CDLL(None)
    if sys.platform == "darwin":
        return libc.renamex_np(bytes(first), bytes(second), _SWAP) == 0
    return hasattr(libc, "renameat2") and libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _SWAP) == 0

"""Keeps what a compiler, a simulator or a whole conversion has made, by content, so that nothing is done twice."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from npuport.cache import cache_folder, cache_limit, size_of

OFF_VARIABLE = "NPUPORT_NO_BUILD_CACHE"
# NPUPORT_CACHE may name a folder that holds other things too.
_ENTRY = re.compile(r"[0-9a-f]{64}|partial-\w{8}")

_stored_since_trim = 0


def key_of(parts: Iterable[bytes | memoryview]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part).digest())
    return total.hexdigest()


def _root() -> Path:
    return cache_folder() / "builds"


def is_off() -> bool:
    return bool(os.environ.get(OFF_VARIABLE))


def fetch(key: str) -> Path | None:
    entry = _root() / key
    if is_off():
        return None
    try:
        os.utime(entry)
    except OSError:
        return None
    return entry


def store(key: str, fill: Callable[[Path], object]) -> None:
    """Make an entry whole or not at all. A cache that cannot be written only costs time."""
    global _stored_since_trim
    if is_off():
        return
    with contextlib.suppress(OSError):
        _root().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_root(), prefix="partial-") as name:
            fresh = Path(name, "entry")
            fresh.mkdir()
            fill(fresh)
            _stored_since_trim += size_of(fresh)
            fresh.rename(_root() / key)
    # A trim reads every entry, so it waits until there is enough to be worth it.
    if _stored_since_trim > cache_limit() / 16:
        trim()


def entries() -> list[Path]:
    """The one that was used last comes first."""
    used = {}
    for entry in _root().glob("*"):
        with contextlib.suppress(OSError):
            if _ENTRY.fullmatch(entry.name):
                used[entry] = entry.stat().st_mtime
    return sorted(used, key=used.__getitem__, reverse=True)


def trim(limit: int | None = None) -> None:
    """Drop the entries that were used longest ago."""
    global _stored_since_trim
    _stored_since_trim, room = 0, cache_limit() if limit is None else limit
    for entry in entries():
        room -= size_of(entry)
        if room <= 0:
            shutil.rmtree(entry, ignore_errors=True)

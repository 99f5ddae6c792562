"""Writes the user's output files."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from npuport.errors import InputError


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` only if the block ends well.

    A link keeps pointing at the file. A device or a pipe, such as /dev/stdout, is written directly.
    """
    try:
        if path.exists() and not path.is_file():
            yield path
            return
        real = path.resolve()
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".npuport-") as scratch:
            yield (draft := Path(scratch, path.name))
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")

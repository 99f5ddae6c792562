"""The samples of a text model, and the lengths of its buckets."""

import logging
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from npuport.errors import InputError
from npuport.options import Request
from npuport.porting.driver.buckets import MAX_BUCKETS
from npuport.recipes.recordings import spread
from npuport.text import read_text

MOST_TEXTS = 64

log = logging.getLogger(__name__)


def has_texts(request: Request) -> bool:
    """Whether the samples are a text file, a folder with such, or a list of strings."""
    given = request.samples
    if isinstance(given, str | Path):
        return bool(_list_files(Path(given).expanduser()))
    return isinstance(given, Sequence) and bool(given) and all(isinstance(each, str) for each in given)


def _list_files(path: Path) -> list[Path]:
    if path.is_dir():
        return [] if any(path.glob("*.npz")) else sorted(path.glob("[!.]*.[tT][xX][tT]"))
    return [path] if path.suffix.lower() == ".txt" else []


def read_texts(request: Request, required: bool = True) -> list[str] | None:
    """One for each line that is not blank. None if there are no samples, or if they need not be text and are not."""
    given = request.samples
    if not has_texts(request):
        if given is not None and required:
            raise InputError("The samples of a text model are a .txt file with one text on each line.")
        return None
    if isinstance(given, str | Path):
        lines = [line for file in _list_files(Path(given).expanduser()) for line in read_text(file).split("\n")]
    else:
        lines = list(map(str, given or ()))
    if not (texts := list(dict.fromkeys(line for line in lines if line.strip()))):
        raise InputError(f"The samples {given} hold no text. Write one text on each line.")
    return spread(texts, MOST_TEXTS)


def list_built_in_texts() -> list[str]:
    log.warning("No texts were given, so a few built-in ones are used. That is weak evidence; add --samples FILE.txt.")
    return (files(__package__) / "sentences.txt").read_text(encoding="utf-8").splitlines()


def choose_lengths(request: Request, usual: Sequence[int], limit: int) -> tuple[int, ...]:
    """Those of --lengths, or else the usual ones as far as the model's limit."""
    asked = request.lengths
    if asked and (len(asked) > MAX_BUCKETS or any(each % 1 or not 8 <= each <= limit for each in asked)):
        raise InputError(f"--lengths takes up to {MAX_BUCKETS} numbers of tokens from 8 to {limit}, not {list(asked)}.")
    return tuple(sorted({min(int(each), limit) for each in asked or usual}))

"""Finds the files of samples: in a folder, in its subfolders, or in a list such as the vendor's dataset.txt."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from npuport.arrays import Array
from npuport.errors import InputError
from npuport.npz import read_npy, read_npz
from npuport.sources.dataset import Dataset
from npuport.sources.ports import quoted
from npuport.tasks import pictures, sound
from npuport.text import read_text

Kind = Literal["arrays", "images", "audio"]

# Subfolders often hold a whole data set. The vendor's manual asks for up to this many calibration images.
MOST_FROM_SUBFOLDERS = 200
MOST_SEARCHED = 200_000
_KINDS: dict[str, Kind] = {".npz": "arrays", ".npy": "arrays"}
_KINDS.update(dict.fromkeys(pictures.SUFFIXES, "images"))
_KINDS.update(dict.fromkeys(sound.SUFFIXES, "audio"))

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    """Samples of one kind that have not been read yet, by name. A tuple has a .npy file for each input, in order."""

    kind: Kind
    items: Mapping[str, Path | tuple[Path, ...] | Mapping[str, Array]]
    dataset: Dataset | None = None
    classes: Sequence[str] = field(default=())
    """The subfolders of the images, in the order in which PyTorch's ImageFolder numbers them."""

    @property
    def files(self) -> list[Path]:
        groups = ((item,) if isinstance(item, Path) else item for item in self.items.values())
        return [file for group in groups if isinstance(group, tuple) for file in group]

    def arrays(self, name: str, inputs: Sequence[str]) -> Mapping[str, Array]:
        """A .npy file does not name its input, so it takes one of `inputs` by its place."""
        item = self.items[name]
        if not isinstance(item, tuple):
            return read_npz(item) if isinstance(item, Path) else item
        if len(item) != len(inputs):
            raise InputError(
                f"{name} gives {len(item)} .npy files, and the model's inputs are {quoted(inputs)}.\n"
                "  List a file for each input on each line of a dataset.txt, or give .npz files."
            )
        return dict(zip(inputs, map(read_npy, item), strict=True))


def find_files(path: Path) -> Found:
    try:
        if not path.exists():
            raise InputError(f"The samples {path} do not exist.")
        if path.suffix.lower() == ".txt" and not path.is_dir():
            return _read_list(path)
        entries = sorted(e for e in path.iterdir() if not e.name.startswith(".")) if path.is_dir() else [path]
        if not any(map(_is_sample, entries)):
            return _search_subfolders(path, entries)
        kind, files = _choose_kind(path, entries)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    used, beside = set(files), (".txt", ".tsv") if kind == "audio" else ()  # transcripts
    if skipped := [entry.name for entry in entries if entry not in used and entry.suffix not in beside]:
        log.info("Not used as samples: %s%s", quoted(skipped[:5]), " and more" if len(skipped) > 5 else "")
    return Found(kind, {file.name: _as_item([file]) for file in files})


def _is_sample(path: Path) -> bool:
    return path.suffix.lower() in _KINDS and not path.is_dir()


def _as_item(files: Sequence[Path]) -> Path | tuple[Path, ...]:
    return tuple(file.absolute() for file in files) if files[0].suffix.lower() == ".npy" else files[0].absolute()


def _choose_kind(folder: Path, entries: Sequence[Path]) -> tuple[Kind, list[Path]]:
    """Images or audio beside .npz files are most likely what those were made from. A .npy beside either is a result."""
    files = list(filter(_is_sample, entries))
    named = [file for file in files if file.suffix.lower() == ".npz"]
    files = named or [file for file in files if file.suffix.lower() != ".npy"] or files
    if len(kinds := {_KINDS[file.suffix.lower()] for file in files}) > 1:
        raise InputError(f"{folder} holds both images and audio. Give a folder with one kind.")
    return kinds.pop(), files


def _search_subfolders(folder: Path, entries: Sequence[Path]) -> Found:
    every = list(itertools.islice(folder.glob("*/**/*"), MOST_SEARCHED + 1))
    if len(every) > MOST_SEARCHED:
        raise InputError(f"{folder} holds over {MOST_SEARCHED:,} files. Give a folder with a few dozen samples.")
    visible = sorted(file for file in every if not any(part.startswith(".") for part in file.relative_to(folder).parts))
    if not any(map(_is_sample, visible)):
        names = quoted([entry.name for entry in entries[:5]])
        raise InputError(f"{folder} has no .npz files, .npy files, images or audio (found {names}).")
    kind, files = _choose_kind(folder, visible)
    by_class = kind == "images" and all(file.parent.parent == folder for file in files)
    classes = sorted({file.parent.name for file in files}) if by_class else []
    count = min(len(files), MOST_FROM_SUBFOLDERS)
    log.info("Using %d of the %d files in the subfolders of %s", count, len(files), folder)
    chosen = (files[number * len(files) // count] for number in range(count))
    return Found(kind, {file.relative_to(folder).as_posix(): _as_item([file]) for file in chosen}, classes=classes)


def _read_list(path: Path) -> Found:
    """A line has the file of each input, with spaces between. A relative path starts at the list, or else here."""

    def locate(text: str) -> Path | None:
        places = (start / Path(text.strip("\"'").replace("\\", "/")).expanduser() for start in (path.parent, Path()))
        return next((place for place in places if len(text) < 256 and _is_sample(place) and place.is_file()), None)

    rows: dict[str, list[Path]] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            files = [whole] if (whole := locate(line)) else list(map(locate, line.split()))
            if None in files:
                raise InputError(
                    f"Line {number} of {path} names no image, audio, .npy or .npz file that exists: {line[:200]!r}."
                )
            rows[line.replace("\\", "/")] = list(filter(None, files))
    kinds = {_KINDS[file.suffix.lower()] for files in rows.values() for file in files}
    if len(kinds) != 1 or any(file.suffix.lower() != ".npy" for row in rows.values() if row[1:] for file in row):
        raise InputError(f"{path} must list files of one kind: one on each line, or a .npy file for each input.")
    return Found(kinds.pop(), {name: _as_item(files) for name, files in rows.items()})

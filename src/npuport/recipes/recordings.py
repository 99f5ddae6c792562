"""The sample recordings, with what is said in them where the user knows it."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from npuport.arrays import Array
from npuport.errors import InputError
from npuport.sources import Request
from npuport.sources.sample_files import Found
from npuport.sources.samples import find
from npuport.tasks import sound
from npuport.text import read_text

MOST_RECORDINGS = 32
# A recording with a transcript is judged whole, up to the longer of these. Any other is cut to the shorter.
CUT_SECONDS, WHOLE_SECONDS = 30, 120
TABLE = "transcripts.tsv"

log = logging.getLogger(__name__)
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    wave: Array
    truth: str | None = None
    language: str | None = None


def spread(items: Sequence[Item], count: int) -> list[Item]:
    return [items[at * len(items) // count] for at in range(count)] if len(items) > count else list(items)


def find_recordings(request: Request, or_arrays: bool = False) -> Found | None:
    """Checks what every speech recipe takes: its samples, and the lengths of its buckets."""
    found = None if request.samples is None else find(request.samples)
    if found and found.kind != "audio" and not (or_arrays and found.kind == "arrays"):
        raise InputError(f"This model takes recordings as --samples, and these are {found.kind}.")
    if request.lengths and not all(0.01 <= seconds <= 30 for seconds in request.lengths):
        raise InputError(f"--lengths takes seconds from 0.01 to 30, not {list(request.lengths)}.")
    return found


def asks_for_plain_model(request: Request) -> bool:
    """Without --task, arrays as samples or shapes of the user's own ask for a speech model as it is."""
    arrays = request.samples is not None and find(request.samples).kind == "arrays"
    return not request.task and (arrays or bool(request.shapes))


def load_recordings(request: Request, found: Found | None, rate: int) -> list[Recording]:
    """Seeded babble stands in where there are none."""
    if not found or found.kind != "audio":
        if request.annotations:
            raise InputError("--annotations needs recordings as --samples.")
        if not found:
            log.warning("No samples were given, so synthetic audio is used. That is weak evidence; add --samples.")
        return [Recording(f"synthetic {seed}", babble(seed, rate), None, request.language) for seed in range(6)]
    files = spread(found.files, MOST_RECORDINGS)
    if len(files) < len(found.files):
        log.info("Using %d of the %d recordings", len(files), len(found.files))
    said = _transcripts(files, Path(request.annotations) if request.annotations else None)
    recordings = []
    for file in files:
        wave = sound.read(file, rate, WHOLE_SECONDS * rate + 1)
        truth, language = said.get(file, (None, None))
        if not truth or len(wave) > WHOLE_SECONDS * rate:
            wave, truth = wave[: CUT_SECONDS * rate].copy(), None
        if len(wave) < rate / 10:
            raise InputError(f"{file} is shorter than 0.1 seconds, which is too short for a sample.")
        name = file.name.encode(errors="replace").decode()
        recordings.append(Recording(name, wave, truth, language or request.language))
    return recordings


def _transcripts(files: Sequence[Path], given: Path | None) -> dict[Path, tuple[str, str | None]]:
    """Text and language by file: from a table, or else from a .txt file of the same name."""
    folder = Path(os.path.normpath(files[0].parent))
    table = given or next((home / TABLE for home in (folder, folder.parent) if (home / TABLE).is_file()), None)
    rows = _rows(table) if table else {}
    said = {}
    for file in files:
        relative = Path(os.path.relpath(file, table.parent if table else folder)).as_posix()
        # In a table of the folder above, a bare name would be another folder's file.
        names = (relative, str(file), *((file.name, file.stem) if given or "/" not in relative else ()))
        if row := next((rows[name] for name in names if name in rows), None):
            said[file] = row
        elif not given and file.with_suffix(".txt").is_file():
            said[file] = " ".join(read_text(file.with_suffix(".txt")).split()), None
    if given and not said:
        raise InputError(
            f"{given} names none of the recordings, such as {files[0].name}.\n"
            "  Write a line for each: its file name, a tab, and what is said."
        )
    return said


def _rows(table: Path) -> dict[str, tuple[str, str | None]]:
    lines = [line for line in read_text(table).split("\n") if line.strip()]
    header = [name.strip().lower() for name in lines[0].split("\t")] if lines else []
    if {"file", "text"} <= set(header):
        rows = (dict(zip(header, line.split("\t"), strict=False)) for line in lines[1:])
        return {r.get("file", ""): (r.get("text", ""), r.get("lang") or r.get("language") or None) for r in rows}
    parts = (line.partition("\t" if "\t" in line else " ") for line in lines)
    return {name: (text, None) for name, _, text in parts}


def babble(seed: int, rate: int) -> Array:
    """Syllables of a buzzing voice with three formants, over a little noise."""
    random = np.random.default_rng(seed)
    syllables = []
    for _ in range(16 + 20 * seed):
        time = np.arange(int(random.uniform(0.1, 0.35) * rate)) / rate
        partials = random.uniform(90, 240) * np.arange(1, 30)
        formants = random.uniform((300, 900, 2200), (800, 2200, 3200))
        gains = (1 / (1 + ((partials[:, None] - formants) / 90) ** 2)).sum(axis=1) * (partials < rate / 2)
        voice = np.sin(2 * np.pi * np.outer(time, partials)) @ gains
        syllables.append(voice * np.hanning(len(time)) * random.choice((0, 0.03, 0.06, 0.1)))
    wave = np.concatenate(syllables)
    return (wave + random.normal(0, 0.002, len(wave))).astype(np.float32)

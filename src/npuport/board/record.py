"""The schema of board.json, which lies in a bundle outside its hashes."""

import contextlib
from collections.abc import Iterable, Iterator
from datetime import datetime

from pydantic import ValidationError

from npuport.bundle.folder import MANIFEST, Bundle, digest
from npuport.bundle.manifest import Device, Record
from npuport.files import write_text
from npuport.parity.gate import Comparison, Verdict
from npuport.parity.record import Parity

BOARD = "board.json"


class StageFigures(Record):
    """A stage on the device against the same stage on the PC, both fed what the device fed it."""

    name: str
    device: Device
    comparison: Comparison | None = None
    note: str | None = None


class WrongLayer(Record):
    graph: str
    nodes: tuple[str, ...] = ()
    """Empty where no layer could be blamed."""
    summary: str


class BoardCheck(Record):
    device: str
    chip: str | None
    versions: dict[str, str]
    core_mask: int
    golden: bool
    """False where the user gave the samples."""
    time: datetime
    manifest: str
    """The SHA-256 of the manifest that was checked."""
    verdict: Verdict
    parity: Parity | None = None
    error: str | None = None
    """Why there is no parity: a stage did not load or run."""
    stages: tuple[StageFigures, ...] = ()
    wrong: tuple[WrongLayer, ...] = ()


class _BoardFile(Record):
    checks: tuple[BoardCheck, ...]


def read_checks(bundle: Bundle) -> list[BoardCheck]:
    """Those of this very bundle. A file that is damaged, or was copied from another bundle, has none."""
    with contextlib.suppress(OSError, ValidationError):
        checks = _BoardFile.model_validate_json((bundle.folder / BOARD).read_bytes()).checks
        return [check for check in checks if check.manifest == digest(bundle.folder / MANIFEST)]
    return []


def add_check(bundle: Bundle, check: BoardCheck) -> None:
    """It replaces only the earlier check of its kind, so that a pass on one device hides no failure on another."""
    kind = check.device, check.core_mask, check.golden
    others = [each for each in read_checks(bundle) if (each.device, each.core_mask, each.golden) != kind]
    write_text(bundle.folder / BOARD, _BoardFile(checks=(*others, check)).model_dump_json(indent=1))


def check_lines(checks: Iterable[BoardCheck]) -> Iterator[str]:
    for check in checks:
        facts = [check.chip, *map(" ".join, check.versions.items()), check.core_mask and f"core mask {check.core_mask}"]
        samples = "the golden samples" if check.golden else "samples of yours"
        place = f"{check.device} ({', '.join(str(fact) for fact in facts if fact)})"
        yield f"Board verdict: {check.verdict} on {place}, with {samples}, {check.time:%Y-%m-%d}"
        yield from (f"  {line}" for line in (check.error or "").splitlines())
        yield from (f"  {wrong.summary}" for wrong in check.wrong)

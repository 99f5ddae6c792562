"""npuport doctor"""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from npuport.toolchain.diagnosis import Check


def command(as_json: Annotated[bool, typer.Option("--json", help="Print the checks as JSON.")] = False) -> None:
    """Show what this machine has, what it lacks, and how to fix that.

    It installs nothing. With --json it prints `checks`, each with `name`, `ok`, `detail` and `fix`.
    """
    from npuport.runtime.rockchip.device import detect_chip
    from npuport.toolchain.diagnosis import diagnose

    show_checks(diagnose(detect_chip()), as_json)


def show_checks(checks: list["Check"], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"checks": [dataclasses.asdict(check) for check in checks]}, indent=2))
        return
    width = max(len(check.name) for check in checks)
    for check in checks:
        print(f"{'ok' if check.ok else 'missing':7}  {check.name:{width}}  {check.detail}")
        if check.fix:
            print(f"{'':7}  {'':{width}}  fix: {check.fix}")

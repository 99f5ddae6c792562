"""npuport diff"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from npuport.cli import options
from npuport.errors import PortError


def command(
    before: Annotated[Path, typer.Argument(help="The bundle to measure against.")],
    after: Annotated[Path, typer.Argument(help="The new bundle.")],
    tolerance: Annotated[float, Option(metavar="SHARE", help="How much cycles and size may grow.")] = 0.05,
    error_tolerance: Annotated[float, Option(metavar="SHARE", help="How much an output's error may grow.")] = 0.5,
    as_json: options.Json = False,
) -> None:
    """Compare two bundles in error, cycles, size and stages. Exits with 1 on a regression.

    These are regressions. The verdict is worse, the gate is looser, the samples became synthetic, or a board check now
    fails. An output's error grew by more than --error-tolerance and by more than 5% of what the gate allows, or a
    task's metric lost that share of its margin. The predicted time, the cycles or the size on a device grew, or the
    accelerated share fell, by more than --tolerance. There are more stages or round trips. A graph, an output or a
    bucket is gone, an input is added or gone, or a type or shape has changed.

    Cost and stages are shown but not judged if the targets differ.
    """
    from npuport.builds.diff import diff
    from npuport.text import aligned

    changes = diff(before, after, tolerance, error_tolerance)
    count = sum(change.regression for change in changes)
    if as_json:
        print(json.dumps({"regressions": count, "changes": [change.model_dump(mode="json") for change in changes]}))
    else:
        rows = [(c.what, _text(c.before), _text(c.after), "REGRESSION" * c.regression) for c in changes]
        print("\n".join(aligned([("", "Before", "After", ""), *rows])))
        print(f"{count} regression(s)" if count else "No regression")
    if count:
        raise typer.Exit(PortError.exit_status)


def _text(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"

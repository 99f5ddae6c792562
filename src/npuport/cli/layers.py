"""npuport layers"""

import json
from pathlib import Path
from typing import Annotated

import typer

from npuport.cli import options
from npuport.errors import InputError
from npuport.files import write_text


def command(
    bundle: Annotated[Path, typer.Argument(help="A folder made by convert.")],
    samples: options.Samples = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the bundle's report with these figures.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure each layer's own and accumulated error on the bundle's engine.

    With --json it prints `graphs`, each with `engine`, `samples`, `shapes`, `layers` and `notes`. A layer has `name`,
    `operators`, `tensor`, `device`, `precision`, `own`, `accumulated` and `unfused`. An error is null where the result
    is not finite.
    """
    if report:
        _check_destination(report, bundle)
    from npuport.report import page, terminal
    from npuport.workflows.layers import compare_layers

    graphs = compare_layers(bundle, samples)
    errors = {name: graph.errors for name, graph in graphs.items() if graph.errors}
    if as_json:
        print(json.dumps({"graphs": {name: found.model_dump(mode="json") for name, found in errors.items()}}))
    else:
        terminal.show(terminal.layer_lines(errors))
    if report:
        write_text(report, page.render(page.report_of(bundle, graphs)))


def _check_destination(report: Path, bundle: Path) -> None:
    if report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {report} must end in .html.")
    if report.resolve().is_relative_to(bundle.resolve()):
        raise InputError(f"--report {report} is inside the bundle, whose files are hashed. Choose a path outside it.")
    if not report.parent.is_dir():
        raise InputError(f"Cannot write {report}: there is no folder {report.parent}.")

"""The options that go before a command."""

from typing import Annotated

import typer

import npuport
from npuport.cli import options


def _show_version(asked: bool) -> None:
    if asked:
        print(f"npuport {npuport.__version__}")
        raise typer.Exit


def take_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    verbose: options.Verbose = False,
) -> None:
    """Each option acts through its own callback."""

"""The command line. Each module here with a `command` is one: it parses, calls the library and prints.

Command modules import the library inside their function, so that `--help` starts at once.
"""

import contextlib
import importlib
import pkgutil
import signal
import sys
import tempfile
from typing import TYPE_CHECKING

from npuport.cli import progress
from npuport.cli.output import NO_ROOM, StandardOutput, show_error
from npuport.errors import MissingError, NpuportError

if TYPE_CHECKING:
    import typer


def application() -> "typer.Typer":
    import typer  # Only here, so that `main` is there to catch a Ctrl-C during this import.

    from npuport.cli import general
    from npuport.cli.topics import TopicCommand

    app = typer.Typer(
        callback=general.take_options,
        help="Convert a model for a Rockchip NPU or for ncnn, and prove that it gives the same answers.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(__path__):
        command = getattr(importlib.import_module(f"{__name__}.{module.name}"), "command", None)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=module.name)
        elif command:
            app.command(module.name, cls=TopicCommand)(command)
    return app


def main() -> None:
    progress.show_lines()
    # Unwind on SIGTERM as on Ctrl-C, so that scratch folders and child processes go.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except NpuportError as error:
        show_error(error)
        sys.exit(error.exit_status)


def _run() -> None:
    try:
        with contextlib.redirect_stdout(StandardOutput(sys.stdout)):
            try:
                application()(prog_name="npuport")
            finally:
                sys.stdout.flush()  # Python would do so at its exit, too late for a message of ours.
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise MissingError(
            f"{error.strerror}. npuport works in the temporary folder {tempfile.gettempdir()}.\n"
            "  Free some space there and beside the output, or name another folder in TMPDIR."
        ) from None

"""Shows on standard error what the library logs: as plain lines, or as one live line on a terminal."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from npuport.cli.output import EscapingStream
from npuport.text import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_LIBRARY = logging.getLogger("npuport")


def show_lines() -> None:
    _LIBRARY.addHandler(logging.StreamHandler(EscapingStream(sys.stderr)))
    _LIBRARY.setLevel(logging.INFO)
    _LIBRARY.propagate = False


def show_details() -> None:
    _LIBRARY.setLevel(logging.DEBUG)


def shows_details() -> bool:
    return _LIBRARY.isEnabledFor(logging.DEBUG)


@contextlib.contextmanager
def show_live(budget: float) -> Iterator[None]:
    """On a terminal, each phase replaces the one before it, and only warnings stay."""
    if not sys.stderr.isatty() or shows_details():
        yield
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
    if console.is_dumb_terminal:
        yield
        return
    phases, lines = _Phases(console, budget), _LIBRARY.handlers
    with Live(console=console, get_renderable=phases.render, transient=True, redirect_stdout=False):
        _LIBRARY.handlers = [phases]
        try:
            yield
        finally:
            _LIBRARY.handlers = lines


class _Phases(logging.Handler):
    def __init__(self, console: "Console", budget: float) -> None:
        super().__init__()
        self._console, self._budget, self._start = console, budget, time.monotonic()
        self._phase = "Reading the model and the samples"

    def emit(self, record: logging.LogRecord) -> None:
        lines = [printable(line) for line in record.getMessage().splitlines()]
        if record.levelno >= logging.WARNING:
            self._console.print("\n".join(lines), soft_wrap=True)
        elif lines:
            self._phase = lines[0].strip()

    def render(self) -> "RenderableType":
        from rich.text import Text

        times = f"{_format_time(time.monotonic() - self._start)} of a budget of {_format_time(self._budget)}"
        return Text.assemble((f"[{times}] ", "bold"), self._phase, no_wrap=True, overflow="ellipsis")


def _format_time(seconds: float) -> str:
    return "any length" if seconds == float("inf") else "{}:{:02}".format(*divmod(int(seconds), 60))

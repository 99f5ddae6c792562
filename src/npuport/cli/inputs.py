"""The inputs of `embed` and `generate`: arguments, a file of lines, or standard input."""

import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from npuport.errors import InputError

Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT...", help="Texts, or image files. Without any, or for -, standard input has one a line."
    ),
]
InputFile = Annotated[Path | None, typer.Option("--file", "-f", help="A UTF-8 file with one input on each line.")]


def list_inputs(arguments: Sequence[str] | None, file: Path | None) -> Iterator[str]:
    """An empty line is an input too, so that the results keep the numbers of their lines."""
    for argument in arguments or ([] if file else ["-"]):
        yield from _read_lines(None) if argument == "-" else [argument]
    yield from _read_lines(file) if file else ()


def _read_lines(file: Path | None) -> Iterator[str]:
    from npuport.tasks.tokens import MOST_CHARACTERS

    name = file or "standard input"
    try:
        with io.TextIOWrapper(file.open("rb") if file else sys.stdin.buffer, "utf-8-sig") as stream:
            yield from (line.removesuffix("\n") for line in iter(lambda: stream.readline(MOST_CHARACTERS + 2), ""))
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None

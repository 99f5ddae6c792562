"""Options that several commands share, and the parsing of their values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from npuport.cli import progress
from npuport.errors import InputError

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Samples = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Real inputs: .npz files keyed by input name, images, audio or text.")
]
Shape = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=1,3,640,640", help="Sizes for dynamic axes. Write 160/320 for several sizes of one."),
]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Build an input in as a constant.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Allow unpickling, and code from a hub repository.")]
Toolkit = Annotated[str | None, typer.Option(metavar="VERSION", help="The rknn-toolkit2: 2.5.0 (default) or 2.3.2.")]
ToolkitPython = Annotated[
    Path | None, typer.Option(metavar="PYTHON", help="An interpreter of yours that already has rknn-toolkit2.")
]
Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose",
        "-v",
        callback=lambda asked: asked and progress.show_details(),
        help="Show each step of a search, the compiler's own messages, and the full summary.",
    ),
]


def pairs(flag: str, texts: Sequence[str] | None) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        if not name or not value:
            raise InputError(f'{flag} "{text}" is not of the form NAME=VALUE.')
        found[name] = value
    return found


def numbers(flag: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(word) for word in text.strip("[]() ").split(",")]
    except ValueError:
        raise InputError(f'{flag} "{text}" is not numbers between commas, such as 123.7,116.3,103.5.') from None


def shapes(texts: Sequence[str] | None) -> dict[str, tuple[int | tuple[int, ...], ...]]:
    if not texts:
        return {}
    from npuport.sources import parse_shapes

    return parse_shapes(texts)

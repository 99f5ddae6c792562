"""What the commands on images share: going through the files, printing, and saving what is drawn."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npuport.cli.output import show_error
from npuport.errors import InputError
from npuport.files import write_atomically
from npuport.tasks.live import is_live, name_of
from npuport.text import printable

if TYPE_CHECKING:
    from PIL.Image import Image

    from npuport.tasks.vision import VisionModel

Footage = Annotated[
    list[str],
    typer.Argument(
        metavar="IMAGE...",
        help="Images, videos, folders of them, a camera such as /dev/video0, or an rtsp:// address.",
    ),
]
Drawn = Annotated[Path | None, typer.Option("--output", "-o", metavar="DIR", help="Save drawn images and video here.")]
JsonLines = Annotated[bool, typer.Option("--json", help="Print one JSON object an image or frame.")]


@dataclass(frozen=True)
class FrameResult:
    fields: Mapping[str, object]
    text: str
    draw: Callable[[], "Image"]
    mask: Callable[[], "Image"] | None = None
    lines: Sequence[str] = ()
    """They are printed under `text`."""


def view(
    kind: str,
    bundle: Path,
    paths: Sequence[str],
    look: Callable[["VisionModel", "Image"], FrameResult],
    output: Path | None,
    as_json: bool,
) -> None:
    """A broken file gets a message, and the others go on."""
    import npuport
    from npuport.tasks.footage import files_in
    from npuport.tasks.interface import check_task
    from npuport.tasks.vision import task_of

    failures = []

    @contextlib.contextmanager
    def reported() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            show_error(error)
            failures.append(error)

    files: list[str | Path] = []
    for path in paths:
        with reported():
            files += [path] if is_live(path) else files_in(Path(path))
    with npuport.load(bundle) as model:
        (check_task if kind == "ocr" else task_of)(model, kind)
        for file, stem in zip(files, _stems([Path(name_of(file)) for file in files], kind, output), strict=True):
            with reported():
                _view_file(file, lambda image: look(model, image), stem, as_json)
    if failures:
        raise typer.Exit(InputError.exit_status)


def _stems(files: Sequence[Path], kind: str, output: Path | None) -> Iterator[Path | None]:
    """Files of one name get numbers, and no result takes the name of an input."""
    taken = {file.resolve().with_suffix("") for file in files}
    for file in files:
        if output is None:
            yield None
            continue
        names = (f"{file.stem}{f'-{number}' * (number > 1)}.{kind}" for number in itertools.count(1))
        stem = next(output / name for name in names if output.resolve() / name not in taken)
        taken.add(output.resolve() / stem.name)
        yield stem


def _view_file(source: str | Path, look: Callable[["Image"], FrameResult], stem: Path | None, as_json: bool) -> None:
    from npuport.tasks.footage import Film, frames

    film, file = None, name_of(source)
    # Ctrl-C is how a camera is stopped, and what was drawn so far is kept.
    with contextlib.suppress(*[KeyboardInterrupt] if is_live(source) else []), contextlib.ExitStack() as stack:
        for frame in frames(source):
            result = look(frame.image)
            fields: dict[str, object] = {"file": str(file)}
            if frame.index is not None:
                fields |= {"frame": frame.index, "seconds": frame.seconds}
            if stem:
                fields["drawn"] = drawn = f"{stem}.{'jpg' if frame.index is None else 'mp4'}"
                try:
                    stem.parent.mkdir(parents=True, exist_ok=True)
                except OSError as error:
                    raise InputError(f"Cannot write {drawn}: {error.strerror}.") from None
                if frame.index is not None:
                    film = film or stack.enter_context(contextlib.closing(Film(Path(drawn))))
                    film.add(result.draw(), frame.seconds)
                else:
                    with write_atomically(Path(drawn)) as draft:
                        result.draw().save(draft, quality=90)
                    if result.mask:
                        fields["mask"] = mask = f"{stem}.png"
                        with write_atomically(Path(mask)) as draft:
                            result.mask().save(draft)
            heading = f"{file}{'' if frame.index is None else f', frame {frame.index}'}: {result.text}"
            text = "\n".join(map(printable, (heading, *result.lines)))
            print(json.dumps({**fields, **result.fields}) if as_json else text, flush=True)

"""npuport generate"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from npuport.cli.inputs import InputFile, Inputs, list_inputs
from npuport.cli.output import show_error
from npuport.errors import InputError


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle whose task is generate.")],
    inputs: Inputs = None,
    file: InputFile = None,
    max_tokens: Annotated[int | None, Option(min=1, metavar="N", help="Write at most this many tokens.")] = None,
    beams: Annotated[int | None, Option(min=1, help="1 is greedy search. The model's config has the default.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object an input.")] = False,
) -> None:
    """Generate text from each text or image, with an encoder-decoder model.

    With --json, each line has `input` and `text`.
    """
    import npuport
    from npuport.tasks.footage import files_in
    from npuport.tasks.interface import check_task

    def show(piece: str) -> None:
        print(piece, end="", flush=True)

    failed = False
    with npuport.load(bundle) as model:
        takes_images = bool(check_task(model, "generate").picture)
        for given in list_inputs(inputs, file):
            for item in files_in(Path(given)) if takes_images and Path(given).is_dir() else [given]:
                try:
                    done = npuport.generate(
                        model, item, max_tokens=max_tokens, beams=beams, on_text=None if as_json else show
                    )
                except InputError as error:
                    show_error(f"{str(item)[:60]!r}: {error}")
                    failed = True
                else:
                    fields = {"input": str(item), "text": done.text, "truncated": done.truncated}
                    print(json.dumps(fields) if as_json else "", flush=True)
    if failed:
        raise typer.Exit(InputError.exit_status)

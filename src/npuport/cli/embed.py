"""npuport embed"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from npuport.cli.inputs import InputFile, Inputs, list_inputs
from npuport.errors import InputError
from npuport.files import write_atomically

if TYPE_CHECKING:
    from npuport.arrays import Array


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle whose task is embed.")],
    inputs: Inputs = None,
    file: InputFile = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT.npy", help="Write a row for each.")] = None,
    prompt: Annotated[str | None, Option(help='Text to put before each text, such as "query: ".')] = None,
    prompt_name: Annotated[str | None, Option(help="A prompt in the model's config.")] = None,
    text: Annotated[bool, Option("--text", help="Take even the name of an image file as text (CLIP).")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object an input, as it does without -o.")] = False,
) -> None:
    """Turn texts or images into embeddings.

    Each line of JSON has `input` and `embedding`.
    """
    import npuport
    from npuport.tasks.embed import embed_each, warn_of_truncation
    from npuport.tasks.embed.settings import IMAGE, TEXT, EmbedSettings
    from npuport.tasks.footage import files_in
    from npuport.tasks.interface import read_task
    from npuport.tasks.pictures import SUFFIXES

    if output and output.suffix != ".npy":
        raise InputError(f"-o names a .npy file, not {output}. For JSON lines, redirect the standard output.")
    with npuport.load(bundle) as model:
        size, towers = read_task(model, "embed", EmbedSettings).size, model.manifest.graphs
        if text and TEXT not in towers:
            raise InputError("--text has no use with a model that takes only images.")

        def expand(item: str) -> Iterable[str | Path]:
            if TEXT not in towers:
                return files_in(Path(item))
            return [Path(item) if IMAGE in towers and not text and item.lower().endswith(SUFFIXES) else item]

        def run() -> Iterator["Array"]:
            items = (each for item in list_inputs(inputs, file) for each in expand(item))
            for each in warn_of_truncation(embed_each(model, items, prompt, prompt_name)):
                if as_json or not output:
                    fields = {"input": str(each.input), "embedding": list(map(float, each.embedding.astype(str)))}
                    print(json.dumps(fields | ({"truncated": True} if each.truncated else {})), flush=True)
                yield each.embedding

        if output:
            _write_rows(output, run(), size)
        else:
            sum(1 for _ in run())


def _write_rows(path: Path, rows: Iterable["Array"], size: int) -> None:
    """NumPy leaves room in a header for its first axis to grow, so it can be written again at the end."""
    from numpy.lib.format import write_array_header_1_0

    header = {"descr": "<f4", "fortran_order": False, "shape": (0, size)}
    with write_atomically(path) as draft, draft.open("wb") as stream:
        write_array_header_1_0(stream, header)
        count = sum(stream.write(row.astype("<f4").tobytes()) > 0 for row in rows)
        stream.seek(0)
        write_array_header_1_0(stream, header | {"shape": (count, size)})

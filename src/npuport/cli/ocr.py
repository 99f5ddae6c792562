"""npuport ocr"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from npuport.cli.viewing import Drawn, Footage, FrameResult, JsonLines, view


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle whose task is ocr.")],
    pictures: Footage,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="Leave out lines with a lower score.")] = 0.5,
    output: Drawn = None,
    as_json: JsonLines = False,
) -> None:
    """Read the text in each image.

    With --json, each line has `file` and `lines`, each with `text`, `score` and four `corners`.
    """
    from npuport.tasks.drawing import with_text_lines
    from npuport.tasks.ocr import ocr

    def look(model: Any, image: Any) -> FrameResult:
        lines = ocr(model, image, threshold)
        summary = f"{len(lines)} line{'s' * (len(lines) != 1)}" if lines else "no text"
        fields, texts = {"lines": list(map(asdict, lines))}, [line.text for line in lines]
        return FrameResult(fields, summary, lambda: with_text_lines(image, lines), lines=texts)

    view("ocr", bundle, pictures, look, output, as_json)

"""npuport classify"""

from pathlib import Path
from typing import Annotated, Any

import typer

from npuport.cli.viewing import Drawn, Footage, FrameResult, JsonLines, view


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle whose task is classify.")],
    pictures: Footage,
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 5,
    output: Drawn = None,
    as_json: JsonLines = False,
) -> None:
    """Name what each image shows.

    With --json, each line has `file` and `classes`, each with `class`, `label` and `score`. With -o it writes
    NAME.classify.jpg.
    """
    from npuport.tasks.classify import classify
    from npuport.tasks.drawing import with_caption

    def look(model: Any, image: Any) -> FrameResult:
        best = classify(model, image, top)
        classes = [{"class": each.index, "label": each.label, "score": each.score} for each in best]
        texts = [f"{each.label} {each.score:.1%}" for each in best]
        return FrameResult({"classes": classes}, "; ".join(texts), lambda: with_caption(image, texts[0]))

    view("classify", bundle, pictures, look, output, as_json)

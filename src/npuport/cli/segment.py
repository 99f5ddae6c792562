"""npuport segment"""

from pathlib import Path
from typing import Annotated, Any

import typer

from npuport.cli.viewing import Drawn, Footage, FrameResult, JsonLines, view


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle whose task is segment.")],
    pictures: Footage,
    output: Drawn = None,
    as_json: JsonLines = False,
) -> None:
    """Give each pixel its class. With -o, save the mask and a sheet of input, mask, overlay and cut-out.

    With --json, each line has `file`, `width`, `height` and `segments`, each with `class`, `label`, `pixels` and `box`.

    With -o it writes NAME.segment.png, whose values are the classes, and NAME.segment.jpg, which shows the input, the
    mask, an overlay and a cut-out of all but class 0. `mask` and `drawn` name those files.
    """
    from PIL import Image

    from npuport.tasks.drawing import sheet
    from npuport.tasks.segment import segment

    def look(model: Any, image: Any) -> FrameResult:
        found = segment(model, image)
        segments = [
            {"class": each.index, "label": each.label, "pixels": each.pixels, "box": each.box}
            for each in found.segments
        ]
        return FrameResult(
            {"width": image.width, "height": image.height, "segments": segments},
            "; ".join(f"{each.label} {each.pixels / found.mask.size:.1%}" for each in found.segments),
            lambda: sheet(image, found.mask),
            lambda: Image.fromarray(found.mask.astype("uint8" if found.mask.max() < 256 else "uint16")),
        )

    view("segment", bundle, pictures, look, output, as_json)

"""npuport detect"""

from pathlib import Path
from typing import Annotated, Any

import typer

from npuport.cli.viewing import Drawn, Footage, FrameResult, JsonLines, view


def _rounded(values: Any) -> Any:
    return list(map(_rounded, values)) if isinstance(values, tuple) else round(values, 3)


def command(
    bundle: Annotated[Path, typer.Argument(help="A bundle whose task is detect.")],
    pictures: Footage,
    threshold: Annotated[float, typer.Option(help="The least score of a detection.")] = 0.3,
    iou: Annotated[float | None, typer.Option(help="The overlap above which NMS drops a box.")] = None,
    output: Drawn = None,
    as_json: JsonLines = False,
) -> None:
    """Find the objects in each image, with their keypoints, masks or rotated boxes if the model has them.

    With --json, each line has `file` and `detections`, and for video `frame` and `seconds`. A detection has `box` as
    x1, y1, x2 and y2 in the pixels of the upright image, `score`, `class` and `label`. By the model it also has
    `keypoints` as x, y and score, the four `corners` of a rotated box, or the `polygons` of its mask. At most 300 are
    reported.

    With -o it writes NAME.detect.jpg, or a silent .mp4, and `drawn` names that file.
    """
    from npuport.tasks.detect import check_shares, detect
    from npuport.tasks.drawing import with_boxes

    def look(model: Any, image: Any) -> FrameResult:
        found = detect(model, image, threshold, iou)
        detections = [
            {
                "box": [round(edge, 2) for edge in each.box],
                "score": each.score,
                "class": each.index,
                "label": each.label,
                **{
                    key: _rounded(points)
                    for key in ("keypoints", "corners", "polygons")
                    if (points := getattr(each, key))
                },
            }
            for each in found
        ]
        text = "; ".join(f"{each.label} {each.score:.1%} at {list(map(round, each.box))}" for each in found)
        return FrameResult({"detections": detections}, text or "nothing", lambda: with_boxes(image, found))

    check_shares(threshold, iou)
    view("detect", bundle, pictures, look, output, as_json)

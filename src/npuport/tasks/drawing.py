"""Draws what the tasks find."""

import colorsys
import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from npuport.arrays import Array
from npuport.tasks.detect import VISIBLE, Detection
from npuport.tasks.ocr import TextLine

_SHEET_SIDE = 1024
# Between COCO's 17 keypoints of a person: the face, the arms, the trunk and the legs.
_CHAINS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 12, 6), (15, 13, 11), (16, 14, 12))
_LIMBS = [limb for chain in _CHAINS for limb in itertools.pairwise(chain)]
_GOLDEN = 0.618034  # steps of it round the colour wheel keep neighbouring classes far apart


def with_boxes(image: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    image = image.copy()
    pen, line = ImageDraw.Draw(image), max(round(max(image.size) / 320), 1)
    glass = ImageDraw.Draw(image, "RGBA")
    for each in reversed(detections):
        colour = _colour(each.index)
        for outline in each.polygons:
            if len(outline) > 2:
                glass.polygon(outline, (*colour, 110))
        if each.corners:
            pen.line([*each.corners, each.corners[0]], colour, line, "curve")
        else:
            pen.rectangle(each.box, outline=colour, width=line)
        _draw_keypoints(pen, each.keypoints, colour, line)
        _tag(image, each.box[:2], f"{each.label} {each.score:.2f}", _colour(each.index))
    return image


def _draw_keypoints(
    pen: ImageDraw.ImageDraw, keypoints: Sequence[tuple[float, float, float]], colour: tuple[int, ...], line: int
) -> None:
    seen = {index: (x, y) for index, (x, y, score) in enumerate(keypoints) if score >= VISIBLE}
    for first, second in _LIMBS if len(keypoints) == 17 else ():
        if first in seen and second in seen:
            pen.line([seen[first], seen[second]], colour, line)
    for x, y in seen.values():
        pen.ellipse((x - 1.5 * line, y - 1.5 * line, x + 1.5 * line, y + 1.5 * line), "white", colour)


def with_text_lines(image: Image.Image, lines: Sequence[TextLine]) -> Image.Image:
    """Pillow's own font has only Latin letters, so a line in another script is tagged with its number alone."""
    image = image.copy()
    pen, width = ImageDraw.Draw(image), max(round(max(image.size) / 480), 1)
    for number, line in enumerate(lines, 1):
        pen.line([*line.corners, line.corners[0]], _colour(number), width, "curve")
        _tag(image, line.corners[0], f"{number} {line.text * line.text.isascii()}", _colour(number))
    return image


def with_caption(image: Image.Image, text: str) -> Image.Image:
    image = image.copy()
    _tag(image, (0, 0), text, (255, 255, 255))
    return image


def with_mask(image: Image.Image, mask: Array) -> Image.Image:
    """Class 0 is taken for the background, and left as it is."""
    return Image.composite(Image.blend(image, _coloured(mask), 0.5), image, Image.fromarray(mask != 0))


def sheet(image: Image.Image, mask: Array) -> Image.Image:
    """The input, its mask, the one over the other, and the cut-out."""
    cut_out = Image.composite(image, Image.new("RGB", image.size, "white"), Image.fromarray(mask != 0))
    panels = {"input": image.copy(), "mask": _coloured(mask), "overlay": with_mask(image, mask), "cut-out": cut_out}
    for panel in panels.values():
        panel.thumbnail((_SHEET_SIDE, _SHEET_SIDE))
    width, height = cut_out.size
    whole = Image.new("RGB", (2 * width, 2 * height))
    for index, (name, panel) in enumerate(panels.items()):
        whole.paste(with_caption(panel, name), (index % 2 * width, index // 2 * height))
    return whole


def _colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((index * _GOLDEN + 0.3) % 1, 0.7, 1))


def _coloured(mask: Array) -> Image.Image:
    classes, places = np.unique(mask, return_inverse=True)
    palette = np.array([_colour(index) if index else (0, 0, 0) for index in classes.tolist()], np.uint8)
    return Image.fromarray(palette[places.reshape(mask.shape)])


def _tag(image: Image.Image, corner: tuple[float, float], text: str, colour: tuple[int, ...]) -> None:
    """Above the corner where there is room, and inside the image."""
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(max(round(max(image.size) / 50), 10))
    text = " ".join(text.split())[:100]
    _, _, width, height = pen.textbbox((2, 1), text, font)
    left, top = max(min(corner[0], image.width - width - 2), 0), max(corner[1] - height - 1, 0)
    pen.rectangle((left, top, left + width + 2, top + height + 1), colour)
    pen.text((left + 2, top + 1), text, "black", font)

"""The image samples of a recipe."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from npuport.errors import InputError
from npuport.options import Request
from npuport.recipes.recordings import spread
from npuport.sources.samples import find
from npuport.tasks.pictures import SUFFIXES, Picture

MOST_IMAGES = 64
_SENTENCES = ("Invoice 2048 was paid on 17 May", "The quick brown fox jumps", "Meter reading: 053971 kWh", "OPEN 9-18")

log = logging.getLogger(__name__)


def has_images(request: Request) -> bool:
    path = Path(request.samples).expanduser() if isinstance(request.samples, str | Path) else None
    files = () if not path else path.rglob("[!.]*") if path.is_dir() else [path]
    return any(each.suffix.lower() in SUFFIXES for each in files)


def read_images(request: Request) -> dict[str, Picture] | None:
    """By name. None if there are no samples."""
    if request.samples is None:
        return None
    if (found := find(request.samples)).kind != "images":
        raise InputError("The samples of this model are images. Give a folder of them.")
    return dict(spread(list(zip(found.items, found.files, strict=True)), MOST_IMAGES))


def make_blurred_images() -> dict[str, Picture]:
    log.warning("No images were given, so seeded synthetic ones are used. That is weak evidence; add --samples.")
    noise = (np.random.default_rng(side).integers(0, 256, (side, side, 3), np.uint8) for side in range(2, 26, 3))
    return {f"synthetic {n + 1}": Image.fromarray(each).resize((320, 240)) for n, each in enumerate(noise)}


def render_text(number: int, rows: int) -> Image.Image:
    size = 20 + 2 * number
    page = Image.new("RGB", (18 * size, 2 * size * rows), (255 - 9 * number,) * 3)
    for row in range(rows):
        text = _SENTENCES[(number + row) % len(_SENTENCES)]
        ImageDraw.Draw(page).text((size, (2 * row + 0.4) * size), text, "black", ImageFont.load_default(size))
    return page

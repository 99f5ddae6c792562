"""Reads images as people have them, and prepares them for a model."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from npuport.arrays import Array
from npuport.bundle.task import PicturePreparation
from npuport.errors import InputError, require

Picture = str | Path | Image.Image | Array

MAX_PICTURE_PIXELS = 120_000_000
_HEIF = (".heic", ".heif")
SUFFIXES = (*_HEIF, *".avif .bmp .gif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split())  # noqa: SIM905
# Pillow's other readers include one that starts Ghostscript.
_FORMATS = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_LETTERBOX_GREY = 114


@dataclass(frozen=True)
class Placement:
    """Where an image lies in a model's input. Sizes are (height, width); a cropped image starts outside it."""

    picture: tuple[int, int]
    canvas: tuple[int, int]
    resized: tuple[int, int]
    top: int
    left: int

    def to_picture(self, corners: Array) -> Array:
        """Boxes in the input's pixels, as boxes within the image."""
        return self.move_inside(corners.reshape(-1, 2, 2)).reshape(corners.shape)

    def move(self, points: Array) -> Array:
        """Points (x, y) in the input's pixels, in those of the image."""
        return (points - (self.left, self.top)) * (self.picture[1] / self.resized[1], self.picture[0] / self.resized[0])

    def move_inside(self, points: Array) -> Array:
        return self.move(points).clip(0, self.picture[::-1])


def read(picture: Picture) -> Image.Image:
    """An upright 8-bit RGB image, from a file, a Pillow image, or uint8 pixels (height, width[, RGB or RGBA])."""
    if isinstance(picture, np.ndarray):
        if (
            picture.dtype != np.uint8
            or picture.ndim < 2
            or picture.shape[2:] not in ((), (3,), (4,))
            or not picture.size
        ):
            raise InputError(f"Pixels must be uint8 of shape (height, width, 3), not {picture.dtype} {picture.shape}.")
        picture = Image.fromarray(picture)
    if isinstance(picture, Image.Image):
        return _rgb(picture, "The image")
    with _opened(picture) as image:
        return _rgb(image, str(picture))


def upright_size(path: Path) -> tuple[int, int]:
    """The (height, width) that `read` would give."""
    with _opened(path) as image:
        # Pillow already reports a TIFF's size upright.
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def pixels_of(picture: Picture) -> Array:
    """As `read`, but uint8 of shape (height, width, 3). A camera's frame is not copied."""
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape[2:] == (3,) and picture.size:
        return picture
    return np.asarray(read(picture))


def place(size: tuple[int, ...], preparation: PicturePreparation) -> Placement:
    """For an image whose shape starts with this (height, width)."""
    height, width = size[:2]
    canvas = min(preparation.sizes, key=lambda each: abs(math.log(each[0] / height)) + abs(math.log(each[1] / width)))
    resized = preparation.crop_from or canvas
    if isinstance(resized, int):
        resized = (resized * height // min(height, width), resized * width // min(height, width))
    if resized[0] * resized[1] > MAX_PICTURE_PIXELS:
        raise InputError(f"An image of {width}×{height} is too narrow to resize by its shorter side.")
    to_offset = round if preparation.crop_rounds else math.floor
    top, left = (-to_offset((whole - side) / 2) for whole, side in zip(resized, canvas, strict=True))
    if preparation.letterbox:
        ratio, centred = min(canvas[0] / height, canvas[1] / width), preparation.letterbox == "centre"
        whole = round if centred else int  # as Ultralytics and YOLOX do
        resized = max(whole(height * ratio), 1), max(whole(width * ratio), 1)
        top, left = ((canvas[0] - resized[0]) // 2, (canvas[1] - resized[1]) // 2) if centred else (0, 0)
    return Placement((height, width), canvas, resized, top, left)


def prepare(picture: Picture, preparation: PicturePreparation) -> Array:
    """The model's input for one image, with its batch axis."""
    pixels = pixels_of(picture) if preparation.channels == 3 else np.asarray(read(picture).convert("L"))
    at = place(pixels.shape, preparation)
    if at.resized != at.picture and preparation.resample == "linear":
        pixels = require("cv2", "vision").resize(pixels, at.resized[::-1])
    elif at.resized != at.picture:
        resample = Image.Resampling[preparation.resample.upper()]
        pixels = np.asarray(Image.fromarray(pixels).resize(at.resized[::-1], resample))
    pixels = pixels.reshape(*at.resized, preparation.channels)
    if at.resized != at.canvas:
        seen = pixels[max(-at.top, 0) :, max(-at.left, 0) :][: at.canvas[0], : at.canvas[1]]
        pixels = np.full((*at.canvas, preparation.channels), _LETTERBOX_GREY if preparation.letterbox else 0, np.uint8)
        pixels[max(at.top, 0) :, max(at.left, 0) :][: seen.shape[0], : seen.shape[1]] = seen
    return to_input(pixels, preparation)


def to_input(pixels: Array, preparation: PicturePreparation) -> Array:
    """Order, scale and lay out (height, width, channels) pixels that already have the right size."""
    planes = np.moveaxis(pixels[..., ::-1] if preparation.bgr else pixels, 2, 0).astype(np.float32, order="C")
    if any(preparation.mean):
        planes -= np.array(preparation.mean, np.float32).reshape(-1, 1, 1)
    if set(preparation.std) != {1}:
        planes /= np.array(preparation.std, np.float32).reshape(-1, 1, 1)
    values = planes if preparation.layout == "nchw" else np.moveaxis(planes, 0, 2)
    if np.dtype(preparation.dtype).kind != "f":
        values = np.rint(values)
    return np.ascontiguousarray(values[None], preparation.dtype)


def from_input(values: Array, preparation: PicturePreparation) -> Image.Image:
    """The image that the model sees in this input."""
    pixels = np.moveaxis(values[0], 0, 2) if preparation.layout == "nchw" else values[0]
    pixels = np.rint(pixels * np.array(preparation.std) + preparation.mean).clip(0, 255).astype(np.uint8)
    return Image.fromarray((pixels[..., ::-1] if preparation.bgr else pixels).repeat(3 // pixels.shape[2], 2))


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    limit = f"the limit for an image is {MAX_PICTURE_PIXELS:,} pixels"
    Image.init()
    if Path(path).suffix.lower() in _HEIF:
        require("pillow_heif", "vision").register_heif_opener()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
                if image.width * image.height > MAX_PICTURE_PIXELS:
                    raise InputError(f"{path} is {image.width}×{image.height}; {limit}.")
                yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large; {limit}.") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} is empty, damaged or not an image ({', '.join(_FORMATS)}).") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise InputError(f"Cannot read the image {path}: {getattr(error, 'strerror', None) or error}.") from error


def _rgb(image: Image.Image, name: str) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        deep = np.asarray(image)
        if image.mode == "F" or deep.min() < 0 or deep.max() > 65535:
            raise InputError(f"{name} has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        image = Image.fromarray((deep >> 8).astype(np.uint8))
    if image.has_transparency_data:
        # What lies under a transparent pixel is arbitrary; a viewer shows white.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")

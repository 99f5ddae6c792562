"""Says in words what a bundle's accelerated file expects of an image."""

from npuport.bundle.manifest import Manifest

_FITS = {
    "centre": "letterboxed in the center on gray 114",
    "corner": "letterboxed at the top left on gray 114",
    None: "stretched to that size",
}


def describe_image_input(manifest: Manifest) -> list[str]:
    if not (picture := manifest.task and manifest.task.picture):
        return []
    sizes = " or ".join(f"{width}×{height}" for height, width in picture.sizes)
    fit = "resized and cropped in the center" if picture.crop_from else _FITS[picture.letterbox]
    colors = "gray" if picture.channels == 1 else "BGR" if picture.bgr else "RGB"
    start = f'"{picture.input}" takes {picture.dtype} {colors} images of {sizes} in {picture.layout.upper()}, {fit}'
    if any(wire.pixels for stage in manifest.list_stages() for wire in stage.inputs):
        return [f"{start}. So does the model's own file: do not scale the pixels."]
    mean, std = (",".join(f"{number:g}" for number in each) for each in (picture.mean, picture.std))
    return [
        f"{start}, as (pixel - {mean}) / {std}.",
        "  With --input uint8 it would take a camera's pixels as they are, which saves that work in each frame.",
    ]

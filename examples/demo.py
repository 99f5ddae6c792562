"""Convert a pretrained ResNet-50 for an RK3588, then classify photographs that the conversion has not seen.

The photographs are scikit-image's sample data. Everything is written under build/demo/.
"""

import importlib.resources
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

MODEL = "hf:microsoft/resnet-50"
FOLDER = Path("build/demo")
SAMPLES = ("astronaut.png", "brick.png", "camera.png", "coins.png", "grass.png", "hubble_deep_field.jpg", "page.png")
UNSEEN = {
    "chelsea.png": "a tabby cat",
    "coffee.png": "a cup of espresso",
    "motorcycle_left.png": "a motorcycle in a garage",
    "rocket.jpg": "a rocket on its launch pad",
}


def copy_pictures(names: list[str], folder: Path) -> list[Path]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).write_bytes((importlib.resources.files("skimage") / "data" / name).read_bytes())
    return [folder / name for name in names]


def npuport(*arguments: str | Path) -> None:
    words = [str(argument) for argument in arguments]
    print(f"\n$ npuport {shlex.join(words)}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "npuport", *words]).returncode:
        sys.exit(status)


def main() -> None:
    samples, bundle = FOLDER / "samples", FOLDER / "resnet-50.rk3588"
    copy_pictures(list(SAMPLES), samples)
    pictures = copy_pictures(list(UNSEEN), FOLDER / "pictures")
    npuport("convert", MODEL, "--target", "rk3588", "--samples", samples, "-o", bundle)
    npuport("classify", bundle, *pictures, "--top", "3")
    print("\nCompare those labels with what the images show:")
    for picture in pictures:
        print(f"{picture}: {UNSEEN[picture.name]}")


if __name__ == "__main__":
    main()

"""From a person segmenter in ONNX to four-panel images, in INT8 on an RK3588 with its ArgMax on the GPU.

python examples/segment_people.py MODEL.onnx SAMPLES PICTURE... [--mean R,G,B] [--std R,G,B] [--bgr]

The model must end in ArgMax. SAMPLES is a folder of 20 or more photographs of people. The default preparation is that
of PP-HumanSeg. Layers whose masks do not hold in INT8 stay in fp16. Everything is written under build/people/.
"""

import argparse
import logging
from pathlib import Path

import npuport
from npuport.tasks import drawing, pictures


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("samples", type=Path)
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--mean", type=numbers, default=[127.5] * 3)
    parser.add_argument("--std", type=numbers, default=[127.5] * 3)
    parser.add_argument("--bgr", action="store_true")
    parser.add_argument("--output", "-o", type=Path, default=Path("build/people"))
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("npuport").setLevel(logging.INFO)

    done = npuport.convert(
        options.model,
        target="rk3588",
        output=options.output / "bundle",
        samples=options.samples,
        task="segment",
        mean=options.mean,
        std=options.std,
        bgr=options.bgr,
        precision="auto",
        op=["ArgMax"],
        op_device="gpu",
    )
    print(f"Verdict: {done.parity.verdict}, with {done.manifest.int8_share:.0%} of the work in INT8")
    with npuport.load(done.path) as model:
        for path in options.pictures:
            picture, sheet = pictures.read(path), options.output / f"{path.stem}.jpg"
            drawing.sheet(picture, npuport.segment(model, picture).mask).save(sheet)
            print(sheet)


if __name__ == "__main__":
    main()

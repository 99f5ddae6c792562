"""Top-1 accuracy and file size of a hub classifier in INT8, beside PyTorch's in float32.

    python benchmarks/imagenet.py DATA [--model microsoft/resnet-50] [--target rk3588]

DATA has labels.tsv, with the columns file and class_index. 32 of its images, spread evenly, are the calibration.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import transformers
from PIL import Image

import npuport

CALIBRATION = 32


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="microsoft/resnet-50")
    parser.add_argument("--target", default="rk3588")
    parser.add_argument("--precision", default="auto")
    given = parser.parse_args()
    with (given.data / "labels.tsv").open(encoding="utf-8") as file:
        truth = {given.data / row["file"]: int(row["class_index"]) for row in csv.DictReader(file, delimiter="\t")}
    chosen = list(truth)[:: len(truth) // CALIBRATION][:CALIBRATION]
    with tempfile.TemporaryDirectory() as scratch:
        (samples := Path(scratch, "samples")).mkdir()
        for path in chosen:
            (samples / path.name).symlink_to(path.resolve())
        options = {"target": given.target, "precision": given.precision, "samples": samples}
        done = npuport.convert(f"hf:{given.model}", output=Path(scratch, "bundle"), **options)
        stages = done.manifest.graphs["main"].buckets[0].stages
        size = sum(
            (done.path / name).stat().st_size for stage in stages for name in {stage.file, stage.weights} - {None}
        )
        with npuport.load(done.path, threads=1) as port:
            ours = [npuport.classify(port, path, top=1)[0].index for path in truth]
    model = transformers.AutoModelForImageClassification.from_pretrained(given.model).requires_grad_(False)
    processor = transformers.AutoImageProcessor.from_pretrained(given.model)
    inputs = (processor(Image.open(path).convert("RGB"), return_tensors="pt") for path in truth)
    theirs = [int(model(**each).logits.argmax()) for each in inputs]
    figures = {
        "target": given.target,
        "int8_share": done.manifest.int8_share,
        "size": size / 4 / model.num_parameters(),
    }
    for name, answers in (("npuport", ours), ("pytorch", theirs)):
        right = np.equal(answers, list(truth.values()))
        figures[name] = {"all": 100 * right.mean(), "unseen": 100 * right[[p not in chosen for p in truth]].mean()}
    print(json.dumps({**figures, "agreement": 100 * np.equal(ours, theirs).mean()}))


if __name__ == "__main__":
    main()

"""Writes cases of six large models as ONNX files, so that zoo.py can give the plain script the same file.

    python benchmarks/large_cases.py DATA OUT

DATA holds imagenet/images/, coco/val2017/, speech/ and yolo/. The transformers models are exported as a user would
export them, with torch.onnx at opset 17.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import torch
import transformers
from hub_cases import RATE, pictures, sentences
from PIL import Image, ImageOps

from npuport.tasks import sound

COUNT, YOLO_SIDE = 8, 640


def spectrograms(name, data, skip):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    for path in sorted(data.glob("speech/en/*.flac"))[skip : skip + COUNT]:
        features = extractor(sound.read(path, RATE), sampling_rate=RATE, return_tensors="np")
        yield {"input_features": features["input_features"]}


def letterboxed(data):
    for path in sorted(data.glob("coco/val2017/*.jpg"))[:COUNT]:
        image = ImageOps.pad(Image.open(path).convert("RGB"), (YOLO_SIDE, YOLO_SIDE), color=(114, 114, 114))
        yield {"images": np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255}


class FirstOutput(torch.nn.Module):
    def __init__(self, network, names):
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *inputs):
        return self.network(**dict(zip(self.names, inputs, strict=True)))[0]


def classifier(name):
    return transformers.AutoModelForImageClassification.from_pretrained(name)


MODELS = {
    "microsoft/resnet-50": (classifier, pictures),
    "google/vit-base-patch16-224": (classifier, pictures),
    "sentence-transformers/all-MiniLM-L6-v2": (transformers.AutoModel.from_pretrained, sentences),
    "openai/whisper-tiny": (lambda name: transformers.AutoModel.from_pretrained(name).encoder, spectrograms),
}


def write_samples(case, samples):
    (case / "samples").mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(samples):
        np.savez(case / f"samples/{number:02}.npz", **sample)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    for name in ("yolov8n", "yolo11n-pose"):
        write_samples(given.out / name, letterboxed(given.data))
        shutil.copyfile(given.data / f"yolo/{name}.onnx", given.out / name / "model.onnx")
    for name, (load, make_samples) in MODELS.items():
        case, samples = given.out / name.partition("/")[2], list(make_samples(name, given.data, 0))[:COUNT]
        write_samples(case, samples)
        names, inputs = list(samples[0]), tuple(map(torch.from_numpy, samples[0].values()))
        network = FirstOutput(load(name), names).eval()
        torch.onnx.export(network, inputs, case / "model.onnx", input_names=names, opset_version=17, dynamo=False)


if __name__ == "__main__":
    main()

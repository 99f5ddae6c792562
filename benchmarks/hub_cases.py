"""Writes cases of three transformers models, for zoo.py and ncnn_pnnx.py: NAME/hub.txt and NAME/samples/*.npz.

    python benchmarks/hub_cases.py DATA OUT [--skip 40]

DATA holds imagenet/images/ and speech/. The samples are real images, sentences, and speech of 2, 5 and 15 seconds.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import transformers
from PIL import Image

from npuport.tasks import sound

COUNT, TOKENS, RATE, SECONDS = 9, 64, 16000, (2, 5, 15)


def pictures(name, data, skip):
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    for path in sorted(data.glob("imagenet/images/*.jpg"))[skip : skip + COUNT]:
        yield processor(Image.open(path).convert("RGB"), return_tensors="np")


def sentences(name, data, skip):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with (data / "speech/transcripts.tsv").open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]
    for text in texts[skip : skip + COUNT]:
        yield tokenizer(text, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="np")


def speech(name, data, skip):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    for number, path in enumerate(sorted(data.glob("speech/en/*.flac"))[skip : skip + COUNT]):
        wave = np.resize(sound.read(path, RATE), RATE * SECONDS[number % len(SECONDS)])
        yield extractor(wave, sampling_rate=RATE, return_tensors="np")


MODELS = {
    "microsoft/resnet-50": pictures,
    "sentence-transformers/all-MiniLM-L6-v2": sentences,
    "facebook/wav2vec2-base-960h": speech,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--skip", type=int, default=0, help="start at this sample")
    given = parser.parse_args()
    for name, samples in MODELS.items():
        case = given.out / name.partition("/")[2]
        (case / "samples").mkdir(parents=True, exist_ok=True)
        (case / "hub.txt").write_text(name)
        for number, sample in enumerate(samples(name, given.data, given.skip)):
            np.savez(case / f"samples/{number:02}.npz", **sample)


if __name__ == "__main__":
    main()

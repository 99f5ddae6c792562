"""Compares embedding bundles with the original, on inputs that no conversion has seen.

    python benchmarks/embed.py DATA MODEL BUNDLE... [--memory]

A text model gets 200 texts in English, Korean and Chinese, from one word to beyond its limit, and its peer is
sentence-transformers. An image model gets 50 images, and its peer is transformers. --memory gives the peak memory of
`npuport embed` with 10,000 and 100,000 short lines.
"""

import argparse
import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import npuport

# A child's own peak starts at its parent's, so a small process starts the command.
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"


def list_texts(data, count, sizes):
    with (data / "speech/transcripts.tsv").open(encoding="utf-8") as file:
        rows = [row["text"].split() for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]
    chance = random.Random(0)
    joined = ([word for row in chance.sample(rows, 40) for word in row] for _ in range(count))
    return [" ".join(words[: chance.choice(sizes)]).capitalize() for words in joined]


def run_peer(model, data, takes_text):
    if takes_text:
        from sentence_transformers import SentenceTransformer

        texts = list_texts(data, 200, (1, 3, 6, 10, 15, 20, 30, 50, 80, 150, 600))
        return texts, SentenceTransformer(model).encode(texts, batch_size=1)
    import transformers

    files = sorted(data.glob("imagenet/images/*.jpg"))[-50:]
    processor = transformers.models.auto.image_processing_auto.AutoImageProcessor.from_pretrained(model, backend="pil")
    network = transformers.AutoModel.from_pretrained(model).requires_grad_(False)
    inputs = (processor(Image.open(file).convert("RGB"), return_tensors="pt") for file in files)
    return files, np.concatenate([network(**each).pooler_output for each in inputs])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("bundles", nargs="+")
    parser.add_argument("--memory", action="store_true")
    given, expected = parser.parse_args(), None
    for bundle in given.bundles:
        with npuport.load(bundle) as model:
            if expected is None:
                inputs, expected = run_peer(given.model, given.data, "text" in model.manifest.graphs)
            start, actual = time.perf_counter(), npuport.embed(model, inputs)
        cosines = (expected * actual).sum(1) / np.linalg.norm(expected, axis=1) / np.linalg.norm(actual, axis=1)
        print(
            f"{bundle}: the lowest cosine of {len(inputs)} is {cosines.min():.6f}; {time.perf_counter() - start:.1f} s"
        )
    for count in (10_000, 100_000) if given.memory else ():
        with tempfile.TemporaryDirectory() as folder:
            texts = list_texts(given.data, 1000, (1, 2, 3))
            # No two lines are equal, and those of both files are alike in length and in their tokens.
            lines = (f"{texts[n % 1000][:20]} {' '.join(f'{n:05}')}\n" for n in range(count))
            Path(folder, "in.txt").write_text("".join(lines), "utf-8")
            command = [sys.executable, "-m", "npuport", "embed", bundle, "-f", f"{folder}/in.txt"]
            peak = subprocess.check_output([sys.executable, "-c", PEAK, *command, "-o", f"{folder}/out.npy"])
            print(f"{len(np.load(f'{folder}/out.npy')):,} lines: {int(peak) / 1024:.1f} MiB")


if __name__ == "__main__":
    main()

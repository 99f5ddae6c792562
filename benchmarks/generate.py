"""Compares bundles of an encoder-decoder with transformers' greedy search, on inputs that no conversion has seen.

    python benchmarks/generate.py DATA MODEL BUNDLE...

A text model gets 50 prompts, made from DATA/speech/transcripts.tsv. An image model gets 20 rendered lines.
"""

import argparse
import csv
import time
from pathlib import Path

import transformers
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz.distance import Levenshtein

import npuport
from npuport.report.latency import describe_steps

MOST_TOKENS = 40
PROMPTS = ("translate English to German: ", "translate English to French: ", "summarize: ", "cola sentence: ")


def render(text, size):
    font = ImageFont.load_default(size)
    image = Image.new("RGB", (round(font.getlength(text)) + size, 3 * size // 2), "white")
    ImageDraw.Draw(image).text((size // 2, size // 6), text, "black", font)
    return image


def run_peer(name, sentences):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if transformers.AutoConfig.from_pretrained(name).model_type == "vision-encoder-decoder":
        model = transformers.VisionEncoderDecoderModel.from_pretrained(name)
        prepare = transformers.models.auto.image_processing_auto.AutoImageProcessor.from_pretrained(name, backend="pil")
        inputs = [render(f"{' '.join(text.split()[:3])} {7 * n}.50", 20 + n) for n, text in enumerate(sentences[:20])]
    else:
        model, prepare = transformers.AutoModelForSeq2SeqLM.from_pretrained(name), tokenizer
        inputs = [PROMPTS[number % len(PROMPTS)] + text for number, text in enumerate(sentences[:50])]
    options = {"max_new_tokens": MOST_TOKENS, "num_beams": 1, "use_cache": True}
    results = (model.generate(**prepare(each, return_tensors="pt"), **options)[0] for each in inputs)
    return inputs, [tokenizer.decode(each, skip_special_tokens=True) for each in results]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("bundles", nargs="+")
    given = parser.parse_args()
    with (given.data / "speech/transcripts.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        inputs, expected = run_peer(
            given.model, [row["text"].capitalize() + "." for row in rows if row["lang"] == "en"]
        )
    for bundle in given.bundles:
        with npuport.load(bundle) as model:
            start = time.perf_counter()
            found = [npuport.generate(model, each, max_tokens=MOST_TOKENS, beams=1).text for each in inputs]
        same, edits = (sum(map(compare, expected, found)) for compare in (str.__eq__, Levenshtein.distance))
        print(
            f"{bundle}: {same} of {len(inputs)} texts are equal; {edits} of {len(''.join(expected))} characters differ"
        )
        print(f"  {time.perf_counter() - start:.0f} s", *describe_steps(model.manifest), sep="\n")


if __name__ == "__main__":
    main()

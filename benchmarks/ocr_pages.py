"""Writes images with text, for ocr.py: rendered pages in English and Chinese, some of them rotated, and photos.

    python benchmarks/ocr_pages.py DATA OUT --chinese TEXT --font FONT... [--seed 1] [--count 24]

DATA holds speech/transcripts.tsv and coco/val2017. The first font must have Chinese characters. The photos are those in
which RapidOCR finds text; odd and even seeds take different ones.
"""

import argparse
import csv
import random
import re
import shutil
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

SIZES = ((640, 480), (800, 600), (1000, 700), (827, 1169), (1280, 720), (1240, 1754))
ANGLES = (0, 0, 3, 0, -7, 0, 90, 0, 180, 12, 0)


def render(text, font, number, chance):
    size, height = SIZES[number // 2 % len(SIZES)], chance.randint(18, 36)
    page = Image.new("RGB", size, tuple(chance.randint(215, 255) for _ in range(3)))
    pen, face = ImageDraw.Draw(page), ImageFont.truetype(font, height)
    text = text[chance.randrange(len(text) - 3000) :]
    fitting = (size[0] - 120) * 100 / face.getlength(text[:100])
    for top in range(50, size[1] - 80, round(height * chance.uniform(1.6, 2.6))):
        line = textwrap.wrap(text[:300], max(round(fitting * chance.uniform(0.3, 0.95)), 4))[0]
        pen.text((50, top), line, tuple(chance.randint(0, 70) for _ in range(3)), face)
        text = text[len(line) :].lstrip()
    return page.rotate(ANGLES[number % len(ANGLES)], Image.Resampling.BICUBIC, expand=True, fillcolor="white")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--chinese", type=Path, required=True, help="a UTF-8 file with some pages of Chinese")
    parser.add_argument("--font", nargs="+", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=24, help="of pages; there are half as many photos")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    chance = random.Random(given.seed)
    with (given.data / "speech/transcripts.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        english = ". ".join(row["text"].capitalize() for row in rows if row["lang"] == "en")
    chinese = "".join(re.findall("[\u4e00-\u9fff\uff0c\u3002]", given.chinese.read_text(encoding="utf-8")))
    for number in range(given.count):
        text, font = (chinese, given.font[0]) if number % 2 else (english, chance.choice(given.font))
        render(text, font, number, chance).save(given.out / f"page-{number:02}.jpg", quality=90)
    reader, left = RapidOCR(params={"Global.log_level": "error"}), given.count // 2
    for photo in sorted(given.data.glob("coco/val2017/*.jpg"))[given.seed % 2 :: 2]:
        if left and len("".join(reader(photo).txts or ())) >= 4:
            shutil.copyfile(photo, given.out / f"photo-{photo.name}")
            left -= 1


if __name__ == "__main__":
    main()

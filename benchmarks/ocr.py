"""Compares OCR bundles with RapidOCR on ONNX Runtime: the characters that differ, and the time for a page.

    python benchmarks/ocr.py IMAGES BUNDLE...

The bundles are converted from the three networks that RapidOCR ships. ocr_pages.py writes the images. Both tools have
two threads, and read each image in turn. A time from the simulator means nothing.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidocr import RapidOCR

import npuport

THREADS = 2


def timed(read, *arguments):
    time.sleep(0.1)  # The other tool's threads go on spinning for a while.
    start = time.perf_counter()
    return read(*arguments), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("bundles", nargs="+")
    given = parser.parse_args()
    peer = RapidOCR(params={"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": THREADS})
    models, files = [npuport.load(each, threads=THREADS) for each in given.bundles], sorted(given.images.iterdir())
    peer(files[0])
    rows = []
    for file in files:
        result, seconds = timed(peer, file)
        expected = "".join(result.txts or ())
        rows.append([(len(expected), seconds)])
        for model in models:
            lines, seconds = timed(npuport.ocr, model, file)
            rows[-1].append((Levenshtein.distance(expected, "".join(line.text for line in lines)), seconds))
        print(file.name, *(f"{count} in {seconds:.2f} s;" for count, seconds in rows[-1]), flush=True)
    for kind in ("", "page", "photo"):
        if chosen := [row for row, file in zip(rows, files, strict=True) if file.name.startswith(kind)]:
            (characters, peer_seconds), *totals = np.sum(chosen, axis=0)
            print(f"{len(chosen)} {kind or 'image'}s, {characters:.0f} characters, {peer_seconds:.1f} s")
            for name, (count, seconds) in zip(given.bundles, totals, strict=True):
                print(f"  {name}: {count / characters:.2%} differ, in {seconds / peer_seconds:.2f} of that time")


if __name__ == "__main__":
    main()

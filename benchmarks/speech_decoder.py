"""The time that a Whisper bundle's decoder takes for a token, beside CTranslate2's in INT8.

    python benchmarks/speech_decoder.py BUNDLE CLIP... --original openai/whisper-base

It needs `pip install ctranslate2`. Both get the full 30 s window and search greedily, in turns. The time for a token is
the difference between a long search and a short one, so neither pays for its encoder, prompt or keys and values.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import ctranslate2

import npuport
from npuport.recipes.whisper.original import Original
from npuport.sources import Request
from npuport.sources.files import locate
from npuport.sources.pretrained import read_pretrained
from npuport.tasks import sound
from npuport.tasks.speech.transcript import Options, read_settings
from npuport.tasks.speech.whisper import Whisper
from npuport.tasks.speech.whisper_search import TokenSearch
from npuport.tasks.speech.whisper_settings import WhisperSettings

FEW, MANY = 2, 30


def per_token(search, clock):
    """`search` takes the most tokens to write, and returns how many it wrote."""
    taken = []
    for most in (FEW, MANY):
        start = clock()
        taken.append((search(most), clock() - start))
    return 1000 * (taken[1][1] - taken[0][1]) / (taken[1][0] - taken[0][0])


def searches(model, peer, original, wave):
    settings = read_settings(model, WhisperSettings)
    opening = [settings.tokens.start, *settings.tokens.opening("en", False, False)]
    whisper = Whisper(model, Options())
    memory = whisper.encode(wave, short=False)
    encoded = peer.encode(ctranslate2.StorageView.from_array(original.mel(wave).copy()))

    def ours(most):
        decoder = whisper.open_decoder(memory)
        (path,), logits = decoder.extend([[]], [opening])
        return len(TokenSearch(settings.tokens, False).run(decoder, path, logits, most, 1).tokens)

    def theirs(most):
        # CTranslate2 writes at most half of max_length.
        return len(peer.generate(encoded, [opening], beam_size=1, max_length=2 * most + 4)[0].sequences_ids[0])

    return {"npuport": ours, "ctranslate2": theirs}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("clips", type=Path, nargs="+", help="English, of 30 words or more")
    parser.add_argument("--original", required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    model = npuport.load(options.bundle, threads=options.threads)
    original = Original(Request(options.original), read_pretrained(locate(f"hf:{options.original}")))
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(options.original).convert(folder, quantization="int8", force=True)
        peer = ctranslate2.models.Whisper(folder, compute_type="int8", intra_threads=options.threads)
    clock = time.process_time if options.threads == 1 else time.perf_counter
    times = {"npuport": [], "ctranslate2": []}
    for clip in options.clips:
        both = searches(model, peer, original, sound.read(clip, 16000))
        for _ in range(options.rounds):
            for name, search in both.items():
                times[name].append(per_token(search, clock))
    medians = {name: round(statistics.median(each), 2) for name, each in times.items()}
    print(json.dumps({"ms_a_token": medians, "ratio": round(medians["npuport"] / medians["ctranslate2"], 2)}))


if __name__ == "__main__":
    main()

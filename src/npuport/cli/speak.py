"""npuport speak"""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from npuport.errors import InputError


def command(
    bundle: Annotated[Path, typer.Argument(help="An F5-TTS or Piper bundle.")],
    text: Annotated[str, typer.Argument(help="What to say, or - to read it from standard input.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT.wav", help="A file, or - for raw 16-bit PCM as it is made.")
    ],
    speed: Annotated[float, Option(help="Above 1 is faster.")] = 1.0,
    seed: Annotated[int, Option(help="Another seed gives another reading.")] = 0,
    voice: Annotated[Path | None, Option(metavar="FILE", help="A recording of the voice to use (F5-TTS).")] = None,
    voice_text: Annotated[str | None, Option(help="What is said in that recording (F5-TTS).")] = None,
    steps: Annotated[int | None, Option(help="From 1 to 64; 32 by default. Fewer are faster (F5-TTS).")] = None,
    guidance: Annotated[float | None, Option(help="2 by default; 0 halves the work (F5-TTS).")] = None,
    speaker: Annotated[str | None, Option(help="A name or number, for a voice with several (Piper).")] = None,
    phonemes: Annotated[bool, Option("--phonemes", help="The text is written in phonemes (Piper).")] = False,
) -> None:
    """Turn text into speech."""
    from npuport.bundle.folder import read_bundle
    from npuport.loading import open_bundle
    from npuport.tasks.synthesis.script import MOST_CHARACTERS, Options
    from npuport.tasks.synthesis.speaking import Speech, pcm, script_of

    options = Options(speed, seed, voice, voice_text, steps, guidance, speaker, phonemes)
    raw, opened = str(output) == "-", read_bundle(bundle)
    if not raw:
        _check_output(output, voice)
    if text == "-":
        text = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape").read(MOST_CHARACTERS + 1)
    script = script_of(opened, text, options)
    with open_bundle(opened) as model:
        speech = Speech(script, model)
        if raw:
            print(f"Writing signed 16-bit mono PCM at {speech.rate} Hz", file=sys.stderr)
            for chunk in speech:
                sys.stdout.buffer.write(pcm(chunk))
                sys.stdout.buffer.flush()
        else:
            speech.save(output)
            print(output)


def _check_output(output: Path, voice: Path | None) -> None:
    if output.suffix.lower() != ".wav" or output.is_dir():
        raise InputError(f"-o takes the name of a .wav file, or -, and not {output}.")
    if not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: the folder {output.parent} does not exist.")
    if voice and voice.resolve() == output.resolve():
        raise InputError(f"{output} is the voice's recording, which would be lost. Name another file.")

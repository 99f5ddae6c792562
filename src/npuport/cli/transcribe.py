"""npuport transcribe"""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from npuport.cli.microphone import Microphone
from npuport.cli.output import show_error
from npuport.errors import InputError, PortError
from npuport.files import write_text

if TYPE_CHECKING:
    from npuport.tasks.speech import Segment

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}


def command(
    bundle: Annotated[Path, typer.Argument(help="A Whisper or CTC bundle.")],
    audio: Annotated[list[str], typer.Argument(help="Audio files, or - for raw 16-bit mono PCM on standard input.")],
    language: Annotated[str | None, Option(help="A code such as ko. Without it, Whisper detects the language.")] = None,
    form: Annotated[str, Option("--format", help="text, json, srt or vtt.")] = "text",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a file.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", metavar="DIR", help="Write a file for each.")] = None,
    translate: Annotated[bool, Option("--translate", help="Write English, whatever is spoken (Whisper).")] = False,
    prompt: Annotated[str | None, Option(help="Text that shows names and style (Whisper).")] = None,
    beams: Annotated[int, Option(help="The width of the beam search; 1 is greedy.")] = 1,
    timestamps: Annotated[bool, Option("--timestamps", help="Time each phrase, as subtitles do.")] = False,
    stream: Annotated[bool, Option("--stream", help="Treat the audio as live, and print partial text too.")] = False,
    step: Annotated[float, Option(metavar="SECONDS", help="How often a stateless CTC model hears live audio.")] = 1.0,
    rate: Annotated[int, Option(help="The sample rate of standard input.")] = 16000,
) -> None:
    """Write down what is said in recordings, or at a microphone.

    With --json, each line has `file`, `text`, `language` and `segments`. With --stream too, each line is a segment.
    With -o it writes STEM.txt, .json, .srt or .vtt, which replaces a file only once it is whole. After Ctrl-C or
    SIGTERM the exit status is 130 or 143.
    """
    import npuport
    from npuport.bundle.folder import read_bundle
    from npuport.tasks.speech.recognition import recognise, recogniser_of
    from npuport.tasks.speech.transcript import Options

    if form not in SUFFIXES or (as_json and form not in ("text", "json")):
        raise InputError(f'--format takes text, json, srt or vtt, and only json with --json; not "{form}".')
    form = "json" if as_json else form
    timed = form in ("srt", "vtt")
    if timed and len(audio) > 1 and not output:
        raise InputError("Each recording needs a subtitle file of its own. Name a folder for them with -o.")
    chosen = (language, translate, prompt, beams, timestamps or timed)
    recorded, live = Options(*chosen), Options(*chosen, step=step)
    recogniser = recogniser_of(read_bundle(bundle).manifest)
    results = _results(audio, output, SUFFIXES[form]) if output else {}
    status = 0
    with npuport.load(bundle) as model:
        recogniser(model, live if stream else recorded)  # Options that the model lacks are refused before any file.
        for name in audio:
            try:
                with Microphone() if name == "-" else contextlib.nullcontext() as microphone:
                    source = microphone.audio if microphone else name
                    segments = recognise(model, source, rate, live if stream or microphone else recorded)
                    segments = microphone.salvage(segments) if microphone else segments
                    pieces = _rendered(segments, name, form, stream, named=len(audio) > 1 and not output)
                    _deliver(pieces, results.get(name), is_live=microphone is not None)
            except (InputError, PortError) as error:
                show_error(error if name in str(error) else f"{name}: {error}")
                status = max(status, error.exit_status)
    if status:
        raise typer.Exit(status)


def _results(audio: list[str], folder: Path, suffix: str) -> dict[str, Path]:
    sources: dict[Path, str] = {}
    for name in audio:
        result = folder / f"{'stdin' if name == '-' else Path(name).stem}{suffix}"
        if sources.setdefault(result, name) != name:
            raise InputError(f"{sources[result]} and {name} would both be written to {result}. Run them separately.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write in the folder {folder}: {error.strerror}.") from None
    return {name: result for result, name in sources.items()}


def _deliver(pieces: Iterable[str], file: Path | None, is_live: bool) -> None:
    if file:
        text = "".join(pieces)
        try:
            write_text(file, text)
        except InputError:
            if is_live:  # Standard output is then the only place for it.
                print(text, end="", flush=True)
            raise
        pieces = [f"{file}\n"]
    for piece in pieces:
        print(piece, end="", flush=True)


def _rendered(segments: "Iterable[Segment]", name: str, form: str, stream: bool, named: bool) -> Iterator[str]:
    from npuport.tasks.speech import Transcript
    from npuport.tasks.speech.subtitles import one_line, subtitles

    def fields(segment: "Segment") -> dict[str, object]:
        return {**asdict(segment), "text": segment.text.strip()}

    label = f"{one_line(name)}: " if named else ""
    if form in ("srt", "vtt"):
        yield from subtitles(segments, vtt=form == "vtt")
    elif form == "json" and stream:
        yield from (json.dumps({"file": name, **fields(segment)}) + "\n" for segment in segments)
    elif form == "json":
        whole = Transcript.of(segments)
        parts = list(map(fields, whole.segments))
        yield json.dumps({"file": name, "text": whole.text, "language": whole.language, "segments": parts}) + "\n"
    elif stream or name == "-":
        for segment in segments:
            if segment.final:
                yield f"{label}{one_line(segment.text)}\n"
            elif stream:
                print(f"... {one_line(segment.text)}", file=sys.stderr, flush=True)
    else:
        yield f"{label}{one_line(Transcript.of(segments).text)}\n"

"""Segments as SubRip or WebVTT."""

import html
import textwrap
from collections.abc import Iterable, Iterator

from npuport.tasks.speech.transcript import Segment
from npuport.text import printable

LINE = 42
# SubRip has no escapes, so what a player would take for markup, as in <i> or {\an8}, becomes its nearest lookalike.
_LOOKALIKES = str.maketrans("<>{}\\", "\u2039\u203a\uff5b\uff5d\uff3c")


def one_line(text: str) -> str:
    """Joiners stay, since Persian and Indic need them."""
    return " ".join(printable(text, keep="\u200c\u200d").split())


def subtitles(segments: Iterable[Segment], vtt: bool) -> Iterator[str]:
    """The file, a cue at a time."""
    if vtt:
        yield "WEBVTT\n\n"
    cues = (cue for segment in segments if segment.final and one_line(segment.text) for cue in _cues(segment))
    for number, cue in enumerate(cues, 1):
        times = " --> ".join(_clock(time, vtt) for time in (cue.start, max(cue.end, cue.start + 0.01)))
        text = "\n".join(textwrap.wrap(one_line(cue.text), LINE))
        yield f"{number}\n{times}\n{html.escape(text, quote=False) if vtt else text.translate(_LOOKALIKES)}\n\n"


def _cues(segment: Segment) -> Iterator[Segment]:
    """A segment with word times is cut into cues of two lines."""
    text, start, taken = segment.text, segment.start, 0
    for word, following in zip(segment.words, segment.words[1:], strict=False):
        taken = text.index(word.text, taken) + len(word.text)
        if len(textwrap.wrap(text[: text.index(following.text, taken) + len(following.text)].strip(), LINE)) > 2:
            yield Segment(text[:taken], start, word.end)
            text, start, taken = text[taken:], following.start, 0
    yield Segment(text, start, segment.end)


def _clock(seconds: float, vtt: bool) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{'.' if vtt else ','}{milliseconds:03}"

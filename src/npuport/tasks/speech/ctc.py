"""Transcribes with a CTC bundle: in overlapping windows, or chunk by chunk where the model carries state."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.errors import InputError
from npuport.tasks.speech.ctc_search import Spike, greedy, prefix_beam
from npuport.tasks.speech.ctc_settings import CtcSettings
from npuport.tasks.speech.transcript import Options, Segment, SpeechModel, Word, read_settings

# In seconds: the context that a frame needs on each side, and how far a join may move to fall between two tokens.
CONTEXT, LIVE_CONTEXT, JOIN = 2.0, 1.0, 0.3
# In seconds: the pause that ends a segment, and the length at which any gap does.
PAUSE, LONGEST_SEGMENT = 0.6, 15.0

# The frames that are settled, and a first guess at those after them.
Scores = tuple[Array, Array]


class Ctc:
    def __init__(self, model: SpeechModel, options: Options) -> None:
        if options.translate or options.prompt:
            raise InputError("Translation and prompts need a Whisper bundle, and this is a CTC model.")
        assert model.manifest.task
        self._model, self._options, self._labels = model, options, model.manifest.task.labels
        self._settings = read_settings(model, CtcSettings)
        self.rate = self._settings.front_end.rate

    def segments(self, chunks: Iterable[Array]) -> Iterator[Segment]:
        settings, step = self._settings, self._options.step
        (graph,) = self._model.manifest.graphs.values()
        if graph.state:
            scores = stepped(self._model.stream().run, settings, chunks)
        else:
            any_length = None in graph.buckets[0].shapes[settings.input]
            scores = windowed(self._model.run, settings, settings.front_end.frames(chunks), step, any_length)
        return segments(scores, settings, self._labels, self._options.beams, partial=step is not None)


def stepped(run: Callable[[Tensors], Tensors], settings: CtcSettings, chunks: Iterable[Array]) -> Iterator[Scores]:
    front_end, size = settings.front_end, settings.windows[-1]
    # Silence fills the last step, and lets out a token that the model still holds back.
    silence = np.zeros(math.ceil((size / front_end.frame_rate + JOIN) * front_end.rate), np.float32)
    held = np.zeros((0, front_end.width), np.float32)
    for frames in front_end.frames(itertools.chain(chunks, [silence])):
        held = np.concatenate([held, frames])
        while len(held) >= size:
            scores = settings.scores(run(settings.feed(held[:size], size)))
            held = held[size:]
            yield scores, scores[:0]


def windowed(
    run: Callable[[Tensors], Tensors],
    settings: CtcSettings,
    frames: Iterable[Array],
    step: float | None,
    any_length: bool = False,
) -> Iterator[Scores]:
    """A recording that fits the longest window is heard whole. Live audio takes the shortest, every `step` seconds."""
    stride, size = settings.stride, settings.windows[-1 if step is None else 0]
    per_second = settings.front_end.frame_rate / stride
    context = min(round((CONTEXT if step is None else LIVE_CONTEXT) * per_second), size // stride // 4)
    join = min(round(JOIN * per_second), context)
    hop = size if step is None else math.ceil(step * per_second) * stride
    # `held` starts at the input frame `first`; `settled` counts output frames; the next window ends at `due`.
    held, first, settled, due = [np.zeros((0, settings.front_end.width), np.float32)], 0, 0, min(hop, size)

    def heard(end: int, size: int) -> Array:
        start = max(math.ceil((end - size) / stride) * stride, first)
        least = min(settings.least, size)
        length = max(end - start, least if any_length else next(n for n in settings.windows if n >= end - start))
        scores = settings.scores(run(settings.feed(held[0][start - first : end - first], length)))
        return scores[settled - start // stride : max(len(scores) - math.ceil((length - end + start) / stride), 0)]

    total = 0
    for piece in frames:
        held.append(piece)
        total += len(piece)
        while total > due:
            held = [np.concatenate(held)] if len(held) > 1 else held
            scores = heard(due, size)
            count = _between_tokens(scores, len(scores) - context, join, settings.blank)
            yield scores[:count], scores[count:]
            settled += count
            dropped = max((due - size) // stride * stride - first, 0)
            held, first = [held[0][dropped:]], first + dropped
            due = max(min(due + hop, max(settled - context, 0) * stride + size), due + stride)
    if total > settled * stride:
        held = [np.concatenate(held)]
        needed = total - max(settled - context - 1, 0) * stride
        scores = heard(total, min(next((n for n in settings.windows if n >= needed), size), size))
        yield scores, scores[:0]


def _between_tokens(scores: Array, latest: int, reach: int, blank: int) -> int:
    """Two windows may place a token a frame apart, so a join amid blanks neither loses nor doubles it."""
    if latest <= 0:
        return 0
    quiet = np.convolve(np.exp(scores[:, blank]), [1, 2, 2, 1])[1:]
    return max(range(latest, max(latest - reach, 1) - 1, -1), key=lambda at: round(float(quiet[at]), 1))


def segments(
    scores: Iterable[Scores], settings: CtcSettings, labels: Sequence[str], beams: int, partial: bool
) -> Iterator[Segment]:
    blank, seconds = settings.blank, settings.stride / settings.front_end.frame_rate
    pause, longest = max(round(PAUSE / seconds), 2), round(LONGEST_SEGMENT / seconds)
    spaced = any(" " in label for label in labels)
    held, first, lead, shown = np.zeros((0, len(labels)), np.float32), 0, "", ""

    def segment(spikes: Sequence[Spike], final: bool) -> Segment:
        text, words = _words(spikes, labels, spaced, first, seconds)
        times = (words[0].start, words[-1].end) if words else (round(first * seconds, 2),) * 2
        return Segment(re.sub(" +", " ", lead + text), *times, final, words)

    def finished(count: int) -> Iterator[Segment]:
        nonlocal held, first, lead, shown
        spikes = prefix_beam(held[:count], blank, beams) if beams > 1 else greedy(held[:count], blank)
        made = segment(spikes, True)
        if made.words:
            yield Segment(made.text.rstrip(), made.start, made.end, True, made.words)
            shown = ""
        held, first, lead = held[count:], first + count, " " * made.text.endswith(" ")

    for settled, guessed in scores:
        held = np.concatenate([held, settled])
        while count := _segment_end(held, blank, labels, pause, longest):
            yield from finished(count)
        if partial and (guess := segment(greedy(np.concatenate([held, guessed]), blank), False)).text.strip() != shown:
            shown = guess.text.strip()
            yield guess
    yield from finished(len(held))


def _segment_end(scores: Array, blank: int, labels: Sequence[str], pause: int, longest: int) -> int:
    """How many frames make a whole segment, or 0 if it goes on."""
    spikes = greedy(scores[: 2 * longest], blank)
    if not spikes:
        return min(len(scores), 2 * longest) if len(scores) >= pause else 0
    spoken = [spike for spike in spikes if labels[spike.token].strip()] or spikes
    starts = [*(spike.start for spike in spoken[1:]), min(len(scores), 2 * longest)]
    for spike, following in zip(spoken, starts, strict=True):
        if following - spike.end >= pause:
            # Past any spaces in the gap, so that no token is cut in two.
            return max(each.end for each in spikes if each.start < following)
    if len(scores) < longest:
        return 0
    spaces = [spike.start for spike in spikes if labels[spike.token].startswith(" ") and spike.start > spikes[0].start]
    return (spaces or [spikes[-1].start])[-1] or spikes[-1].end


def _words(
    spikes: Sequence[Spike], labels: Sequence[str], spaced: bool, first: int, seconds: float
) -> tuple[str, tuple[Word, ...]]:
    """The text and its words. In a script without spaces, each token is a word."""
    words: list[Word] = []
    text = ""
    for spike in spikes:
        label = labels[spike.token]
        start, end = (round((first + frame) * seconds, 2) for frame in spike[1:])
        if label.strip() and spaced and words and not (text.endswith(" ") or label.startswith(" ")):
            words[-1] = Word(words[-1].text + label.strip(), words[-1].start, end)
        elif label.strip():
            words.append(Word(label.strip(), start, end))
        text += label
    return text, tuple(words)

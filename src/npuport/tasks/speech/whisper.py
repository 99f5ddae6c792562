"""Transcribes with a Whisper bundle."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.errors import InputError, require
from npuport.tasks.generation.decoder import CachedDecoder, Decoder, Step
from npuport.tasks.generation.search import Hypothesis, log_softmax
from npuport.tasks.speech import pauses
from npuport.tasks.speech.ahead import Ahead
from npuport.tasks.speech.batch_decoder import BatchDecoder
from npuport.tasks.speech.pauses import RATE
from npuport.tasks.speech.transcript import Options, Segment, SpeechModel, read_settings
from npuport.tasks.speech.whisper_search import TokenSearch, is_repetitive
from npuport.tasks.speech.whisper_settings import (
    HOP,
    TIMESTAMP_SECONDS,
    VOCABULARY,
    WhisperSettings,
    log_mel,
)
from npuport.tasks.tokens import TOKENIZER

HEATS = (0.2, 0.4, 0.6, 0.8, 1.0)
# OpenAI's rule for silence: the model expects no speech, and has little faith in the words that it then finds.
NO_SPEECH, NO_CONFIDENCE = 0.6, -1.0
SURE_OF_LANGUAGE = 0.8
# So much loud audio after the last timestamp means that the decoder has stopped early.
MISSED_SECONDS = 1.0


@dataclass(frozen=True)
class _Window:
    start: int
    wave: Array
    timestamps: bool
    short: bool
    memory: Tensors


@dataclass(frozen=True)
class _Reading:
    best: Hypothesis
    language: str
    sure_of_language: bool


class Whisper:
    rate = RATE

    def __init__(self, model: SpeechModel, options: Options) -> None:
        self._model, self._options = model, options
        self._settings = settings = read_settings(model, WhisperSettings)
        self._front_end, self._special = settings.front_end, settings.tokens
        self._language = check_language(options.language, list(settings.tokens.languages))
        if options.translate and not settings.tokens.languages:
            raise InputError("This Whisper knows English only, so it cannot translate. Convert a multilingual one.")
        self._vocabulary = model.file(VOCABULARY).read_text(encoding="ascii").split("\n")
        self._step = Step.read(settings.step, model.file) if settings.step else None
        self._prompt = self._encoded(options.prompt.strip()) if options.prompt and options.prompt.strip() else []

    def segments(self, chunks: Iterable[Array]) -> Iterator[Segment]:
        pieces = pauses.split(chunks, self._settings.frames * HOP, live=self._options.step is not None)
        # Only timestamps show where the decoder has stopped, so a longer speech always has them.
        windows = (
            self._window(start, wave, joined or self._options.timestamps)
            for start, wave, joined in pieces
            if not pauses.is_silent(wave)
        )
        for window in Ahead(windows, 1):
            yield from self._heard(window)

    def encode(self, wave: Array, short: bool) -> Tensors:
        """The keys and values that the decoder attends to."""
        settings = self._settings
        frames = settings.short.frames if short and settings.short else settings.frames
        tensors = {"mel": log_mel(self._front_end, wave, frames)}
        for graph in settings.encoders:
            tensors = self._model.run(tensors, graph=graph)
        return {name: np.ascontiguousarray(array) for name, array in tensors.items()}

    def open_decoder(self, memory: Tensors) -> Decoder:
        if self._step:
            return CachedDecoder(self._model, self._step, memory)
        return BatchDecoder(self._model, self._settings, memory, self._options.beams)

    def _encoded(self, prompt: str) -> list[int]:
        tokenizer = require("tokenizers", "speech").Tokenizer.from_buffer(self._model.file(TOKENIZER).read_bytes())
        tokenizer.encode_special_tokens = True  # "<|en|>" in a prompt is text
        ids = tokenizer.encode(f" {prompt}".encode(errors="replace").decode(), add_special_tokens=False).ids
        text = [token for token in ids if token < self._special.end]
        return [self._special.previous, *text[1 - self._settings.positions // 2 :]]

    def _window(self, start: int, wave: Array, timestamps: bool, may_be_short: bool = True) -> _Window:
        short = self._settings.short
        # The short window was judged on plain transcription alone.
        fits = short and len(wave) <= short.samples and not (timestamps or self._options.translate)
        use = bool(may_be_short and short and fits and self._language in (None, *short.languages))
        return _Window(start, wave, timestamps, use, self.encode(wave, use))

    def _heard(self, window: _Window, before: str = "") -> Iterator[Segment]:
        reading = self._read(window)
        if reading is None and window.short:
            reading = self._read(self._window(window.start, window.wave, window.timestamps, may_be_short=False))
        if reading is None:
            return
        if reading.sure_of_language:
            self._language = reading.language
        segments, until = self._parsed(reading, len(window.wave) / RATE)
        offset = window.start / RATE
        for segment in segments:
            text, before = _without_echo(segment.text, before), ""
            start, end = (round(time + offset, 2) for time in (segment.start, segment.end))
            if text.strip():
                yield replace(segment, text=text, start=start, end=end)
        missed = pauses.loud(window.wave)[round(until * RATE) // pauses.FRAME :].sum() * pauses.FRAME / RATE
        if segments and until >= 1 and missed >= MISSED_SECONDS:
            cut = pauses.quietest(window.wave, round((until - 0.3) * RATE), round((until + 0.3) * RATE))
            window = self._window(window.start + cut, window.wave[cut:], timestamps=True)
            yield from self._heard(window, segments[-1].text)

    def _read(self, window: _Window) -> _Reading | None:
        """None where there is no speech, or where the short window leaves any doubt."""
        settings, special, options = self._settings, self._special, self._options
        decoder = self.open_decoder(window.memory)
        (path,), logits = decoder.extend([[]], [[special.start]])
        scores = log_softmax(logits[0])
        no_speech = np.exp(scores[special.no_speech]) > NO_SPEECH
        language, sure = (self._language, True) if self._language else self._detected(scores)
        short = settings.short if window.short else None
        if no_speech and pauses.is_steady(window.wave):
            return None
        if short and (no_speech or not sure or language not in short.languages):
            return None
        opening = special.opening(language, options.translate, window.timestamps)
        if self._prompt:
            decoder.rewind([])
            path, opening = [], [*self._prompt, special.start, *opening]
        if opening:
            (path,), logits = decoder.extend([path], [opening])
        search, limit = TokenSearch(special, window.timestamps), settings.positions - len(path)
        best = search.run(decoder, path, logits, limit, options.beams)
        if short and (self._repeats(best) or not best.ended or best.confidence < short.least_confidence):
            return None
        if no_speech and (best.confidence < NO_CONFIDENCE or self._repeats(best)):
            return None
        if self._repeats(best) or (options.retries and best.confidence < NO_CONFIDENCE):
            drawn = (search.run(decoder, path, logits, limit, 1, heat) for heat in HEATS)
            best = next((each for each in drawn if not self._repeats(each) and each.confidence > NO_CONFIDENCE), best)
        return _Reading(best, language, sure)

    def _detected(self, scores: Array) -> tuple[str, bool]:
        languages = self._special.languages
        shares = np.exp(log_softmax(scores[list(languages.values())]))
        return list(languages)[shares.argmax()], bool(shares.max() >= SURE_OF_LANGUAGE)

    def _repeats(self, hypothesis: Hypothesis) -> bool:
        return hypothesis.looped or is_repetitive(self._text(hypothesis.tokens))

    def _text(self, tokens: Iterable[int]) -> str:
        digits = "".join(self._vocabulary[token] for token in tokens if token < self._special.end)
        return bytes.fromhex(digits).decode(errors="replace")

    def _parsed(self, reading: _Reading, seconds: float) -> tuple[list[Segment], float]:
        """The segments in the window's own time, and up to where they cover it."""
        zero = self._special.no_timestamps + 1
        segments, start, text = [], 0.0, ""
        for is_time, run in itertools.groupby(reading.best.tokens, lambda token: token >= zero):
            if not is_time:
                text = self._text(run)
                continue
            times = [min((token - zero) * TIMESTAMP_SECONDS, seconds) for token in run]
            if text and start < seconds:
                segments.append(Segment(text, start, times[0], language=reading.language))
            start, text = times[-1], ""
        # Text that was broken off is heard again from its start, unless that is where the window began.
        if text and start < seconds and (reading.best.ended or not segments):
            segments.append(Segment(text, start, seconds, language=reading.language))
        return segments, segments[-1].end if segments else seconds


def check_language(language: str | None, known: Sequence[str]) -> str | None:
    """Whisper's code for a tag such as ko or ko-KR. A model that lists no languages knows English."""
    if language in (None, "auto"):
        return None if known else "en"
    code = re.split("[-_]", str(language).lower())[0]
    if code not in (known or ["en"]):
        raise InputError(f'This model has no language "{language}". It has: {", ".join(sorted(known or ["en"]))}.')
    return code


def _without_echo(text: str, before: str) -> str:
    """The text less the words with which `before` has ended, since a timestamp may be early."""
    words, earlier = list(re.finditer(r"[\w']+[^\w\s]*", text)), re.findall(r"[\w']+", before.lower())
    plain = re.findall(r"[\w']+", text.lower())
    count = max((n for n in range(1, len(words) + 1) if plain[:n] == earlier[-n:]), default=0)
    return text[words[count - 1].end() :] if count else text

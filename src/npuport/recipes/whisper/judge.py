"""The gate of a Whisper bundle's task: its transcripts against the original's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuport.errors import InputError
from npuport.parity.metrics.transcripts import TranscriptPair, difference, error_rate, worst_examples
from npuport.parity.record import Metric, TaskParity
from npuport.recipes.decoders.spec import LogitTrial, has_int8
from npuport.recipes.recordings import Recording
from npuport.recipes.whisper.original import Original
from npuport.runtime.model import Model
from npuport.tasks.speech.pauses import RATE
from npuport.tasks.speech.recognition import recognise
from npuport.tasks.speech.transcript import Options, Transcript
from npuport.tasks.speech.whisper import Whisper
from npuport.tasks.speech.whisper_search import is_repetitive
from npuport.tasks.speech.whisper_settings import HOP, WhisperSettings, log_mel

MEL_TOLERANCE = 1e-3
FREE_RUNS, FREE_TOKENS = 2, 32
_REPEATS = "No transcripts were compared, because the original repeats itself on every recording."


def judge_whisper(original: Original, recordings: Sequence[Recording], model: Model) -> TaskParity:
    texts = {}
    for recording in recordings:
        tokens, language, _ = original.hear(recording.wave, recording.language)
        texts[replace(recording, language=language)] = original.spell(tokens)
    return compare_transcripts(original, texts, model, synthetic=False)[0]


def compare_transcripts(
    original: Original, texts: Mapping[Recording, str], model: Model, synthetic: bool
) -> tuple[TaskParity, list[str]]:
    """The verdict, and the languages that fail. With synthetic audio, no transcripts are compared."""
    assert model.manifest.task
    settings = WhisperSettings.model_validate(model.manifest.task.settings)
    if (settings.bins, settings.frames) != (original.config.num_mel_bins, original.frames):
        raise InputError(f"{original.name} is another Whisper model than the one in the bundle.")
    waves = [each.wave[: original.frames * HOP] for each in list(texts)[:4]]
    gap = max(np.abs(log_mel(settings.front_end, w, original.frames) - original.mel(w)).max() for w in waves)
    metrics = [Metric(name="largest log-mel error", value=gap, limit=MEL_TOLERANCE, passed=gap <= MEL_TOLERANCE)]
    special, free_run, whisper = settings.tokens, LogitTrial(original.model), Whisper(model, Options())
    for each, wave in zip(list(texts)[:FREE_RUNS], waves, strict=False):
        decoder, states = (
            whisper.open_decoder(whisper.encode(wave, short=False)),
            original.hear(wave, each.language, 1)[2],
        )
        opening = [special.start, *special.opening(str(each.language), False, False)]
        free_run.run(decoder, states, opening, [special.end], min(FREE_TOKENS, settings.positions - len(opening)))
    metrics.append(free_run.make_metric(has_int8(model)))
    trials, failed = {}, []
    for each, text in texts.items():
        # Where the original is caught in a loop, the guards are meant to differ from it.
        if not synthetic and not is_repetitive(text):
            ported = Transcript.of(recognise(model, each.wave, RATE, Options(each.language, retries=False))).text
            trials[each] = TranscriptPair(each.name, text, ported, each.truth, each.language)
    for language in sorted({str(each.language) for each in trials}):
        own = {each: trial for each, trial in trials.items() if each.language == language}
        # A longer recording is cut at other places than the original cuts it, so only the truth can judge it.
        alike = [trial for each, trial in own.items() if len(each.wave) <= original.frames * HOP]
        found = [difference(f"characters that differ in {language}, %", alike)] if alike else []
        if any(each.truth for each in own):
            found.append(error_rate(f"error rate in {language}, %", list(own.values())))
        metrics += found
        failed += [] if all(metric.passed for metric in found) else [language]
    worst, unproven = worst_examples(list(trials.values())), None if trials else _REPEATS
    return TaskParity(samples=len(trials) or len(waves), metrics=tuple(metrics), worst=worst, unproven=unproven), failed

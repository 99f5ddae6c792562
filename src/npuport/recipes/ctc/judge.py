"""The gate of a CTC bundle's task: its transcripts against the original's."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from npuport.arrays import Array, Runner, Tensors
from npuport.parity.metrics.transcripts import TranscriptPair, difference, error_rate, worst_examples
from npuport.parity.record import TaskParity
from npuport.porting.spec import MAIN
from npuport.recipes.parts import TorchRunner
from npuport.recipes.recordings import CUT_SECONDS, Recording, load_recordings
from npuport.reference.onnx import open_original, open_source
from npuport.runtime.model import Model
from npuport.sources import Port, Request, Source
from npuport.sources.models import onnx_file
from npuport.sources.pretrained import Pretrained
from npuport.sources.sample_files import Found
from npuport.tasks.speech import Transcript, transcribe
from npuport.tasks.speech.ctc import Scores, segments, stepped, windowed
from npuport.tasks.speech.ctc_settings import CtcSettings


def judge_ctc(request: Request, published: Pretrained | None, found: Found | None, model: Model) -> TaskParity:
    """The original is a transformers model, or else the ONNX file that the request names."""
    task, graph = model.manifest.task, model.manifest.graphs[MAIN]
    assert task
    settings = CtcSettings.model_validate(task.settings)
    ports = [Port(port.name, port.dtype, None) for port in graph.inputs]
    constants = {name: np.array(value) for name, value in graph.constants.items()}
    zeros = {name: np.zeros([size or 1 for size in graph.buckets[0].shapes[name]], "f") for name in graph.state}
    if published:
        runner: Runner = TorchRunner(published.build("AutoModelForCTC"))
        any_length = True
    else:
        path = Path(str(request.model)).expanduser()
        (taken,) = (port for port in onnx_file.inputs_of(onnx_file.read_whole(path)) if port.name == settings.input)
        runner, any_length = (
            open_original(path, request.operators),
            not taken.shape or not isinstance(taken.shape[settings.time_axis], int),
        )
    recordings = load_recordings(request, found, settings.front_end.rate)
    return CtcJudge(
        partial(CtcOriginal, runner, ports, constants), settings, task.labels, recordings, zeros, any_length
    )(model)


class CtcOriginal(contextlib.AbstractContextManager["CtcOriginal"]):
    """The user's model, with its fixed inputs filled in."""

    def __init__(self, runner: Runner, inputs: Sequence[Port], constants: Tensors) -> None:
        self._runner, self._inputs, self._constants = runner, inputs, constants

    @classmethod
    def of(cls, source: Source) -> "CtcOriginal":
        return cls(open_source(source), source.inputs, source.constants)

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        feed = {**inputs, **self._constants}
        return self._runner.run({port.name: feed[port.name].astype(port.dtype) for port in self._inputs})

    def __exit__(self, *_: Any) -> None:
        self._runner.close()


def carry_state(
    original: CtcOriginal, zeros: Tensors, state: Mapping[str, str], seen: list[Tensors]
) -> Callable[[Tensors], Tensors]:
    carried = dict(zeros)

    def run(feed: Tensors) -> Tensors:
        seen.append(feed | carried)
        outputs = original.run(seen[-1])
        carried.update({name: outputs[output] for name, output in state.items()})
        return outputs

    return run


@dataclass(frozen=True)
class CtcJudge:
    open_original: Callable[[], CtcOriginal]
    settings: CtcSettings
    labels: Sequence[str]
    recordings: Sequence[Recording]
    zeros: Tensors
    any_length: bool

    def __call__(self, model: Model) -> TaskParity:
        state, rate = model.manifest.graphs[MAIN].state, self.settings.front_end.rate
        with self.open_original() as original:
            texts = [self._text(self._scores(original, each.wave, state)) for each in self.recordings]
            trials = [
                TranscriptPair(each.name, text, transcribe(model, each.wave, rate=rate).text, each.truth, each.language)
                for each, text in zip(self.recordings, texts, strict=True)
            ]
        metrics = [difference("characters that differ, %", trials)]
        if any(trial.truth for trial in trials):
            metrics.append(error_rate("error rate, %", trials))
        seconds = " or ".join(f"{length / self.settings.front_end.frame_rate:g}" for length in self.settings.windows)
        windows = () if state else (f"audio is heard in windows of {seconds} s, which overlap where it is longer",)
        return TaskParity(
            samples=len(trials), metrics=tuple(metrics), approximations=windows, worst=worst_examples(trials)
        )

    def _scores(self, original: CtcOriginal, wave: Array, state: Mapping[str, str]) -> Iterable[Scores]:
        """The original hears a recording whole wherever it can."""
        settings = self.settings
        if state:
            return stepped(carry_state(original, self.zeros, state, []), settings, [wave])
        frames = settings.front_end.features(wave)
        if not self.any_length or len(wave) > CUT_SECONDS * settings.front_end.rate:
            return windowed(lambda feed: original.run(feed | self.zeros), settings, [frames], None)
        scores = settings.scores(original.run(settings.feed(frames, len(frames)) | self.zeros))
        return [(scores, scores[:0])]

    def _text(self, scores: Iterable[Scores]) -> str:
        return Transcript.of(segments(scores, self.settings, self.labels, beams=1, partial=False)).text

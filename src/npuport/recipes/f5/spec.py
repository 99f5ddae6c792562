"""Cuts F5-TTS into a text graph for the CPU, and the DiT's step and the vocoder for the accelerator."""

import itertools
import math
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.manifest import Precision
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.parity.metrics.spectrograms import cosine, distances
from npuport.parity.record import TaskParity
from npuport.porting.driver.buckets import MAX_BUCKETS
from npuport.porting.spec import GraphSpec, ModelSpec
from npuport.recipes.f5 import network
from npuport.recipes.f5.checkpoint import read_checkpoint, read_vocoder
from npuport.recipes.f5.layout import count
from npuport.recipes.f5.upstream import build_upstream, sample_upstream
from npuport.recipes.parts import Direct, TorchRunner, export_module
from npuport.recipes.recordings import Recording, find_recordings, load_recordings
from npuport.runtime.model import Model
from npuport.sources import Request, Source
from npuport.sources.files import ModelFiles
from npuport.tasks.synthesis import f5_text
from npuport.tasks.synthesis.f5 import LOUDNESS, bucket_for, token_ids, vocode
from npuport.tasks.synthesis.f5_flow import (
    GUIDANCE,
    MODULATION,
    RATE,
    STEPS,
    TEXT,
    TICKS,
    VOCABULARY,
    F5Settings,
    Flow,
    Prompt,
    StepPart,
    part_inputs,
    time_at,
)
from npuport.tasks.synthesis.spectra import BINS, HOP, log_mel
from npuport.tasks.synthesis.windows import RESULT, Windows

LENGTHS, FRAME_BLOCK = (8, 16), 32
# The vendor's compiler takes ten times a graph's size in memory.
PART_BYTES = 200 * 2**20
VOCODER, VOCODER_WIDTH = "vocoder", 256
FRAMES_A_TOKEN = 6
UPSTREAM_REFERENCE = (
    "upstream's F5-TTS for the whole flow, and npuport's own PyTorch code for each graph and the vocoder"
)
OWN_REFERENCE = "npuport's own PyTorch implementation of F5-TTS with the checkpoint's weights, and not upstream's code"
# Rounding in fp16 adds up alike over few steps or many, and on the simulator each takes long.
JUDGED_STEPS = {"fp16": 7, "int8": 16, "auto": 16}


@dataclass(frozen=True)
class _Utterance:
    """Speech that nearly fills a bucket. Its start is the voice."""

    name: str
    mel: Array
    ids: list[int]
    bucket: int
    noise: Array

    @property
    def voice(self) -> Array:
        return self.mel[: len(self.mel) * 2 // 5]


class F5Recipe:
    def __init__(self, request: Request, files: ModelFiles, name: str, precision: Precision, scratch: Path) -> None:
        self._name, self._scratch, self._steps = name, scratch, JUDGED_STEPS[precision]
        lengths = _lengths(request)
        found = find_recordings(request)
        self._checkpoint = checkpoint = read_checkpoint(request, files, name)
        vocos_weights, margin = read_vocoder(request)
        self._synthetic, recordings = found is None, load_recordings(request, found, RATE)
        sizes = lengths * max(math.ceil((4 if precision == "fp16" else 24) / len(lengths)), 2)
        *self._utterances, self._trial = _utterances(recordings, token_ids(checkpoint.vocabulary), [*sizes, lengths[0]])
        spans = _spans(checkpoint.weights)
        names = [f"step_{number}" for number in range(len(spans))] if len(spans) > 1 else ["step"]
        self._blocks = {name: network.Blocks(checkpoint, span) for name, span in zip(names, spans, strict=True)}
        self._vocos = network.Vocos(vocos_weights)
        reach = self._vocos.reach
        self._settings = F5Settings(
            parts=tuple(StepPart(graph=name, rows=blocks.rows) for name, blocks in self._blocks.items()),
            lengths=lengths,
            vocoder=Windows(graph=VOCODER, width=max(VOCODER_WIDTH, 4 * reach), reach=reach, masked=True),
            margin=margin,
        )
        self._table = network.modulation(checkpoint.weights, time_at(np.arange(TICKS)))
        self._modules = {TEXT: network.Text(checkpoint), VOCODER: self._vocos, **self._blocks}
        self._original = Direct({name: TorchRunner(module) for name, module in self._modules.items()})
        self._upstream = build_upstream(checkpoint)

    def build_spec(self) -> ModelSpec:
        settings, utterances = self._settings, self._utterances
        tokens = {
            each.name: {"tokens": np.pad(np.array(each.ids) + 1, (0, len(each.mel) - len(each.ids)))[None]}
            for each in utterances
        }
        text = self._export(TEXT, tokens)
        graphs = {TEXT: GraphSpec(text, cpu_file=text.path, precision="fp16")}
        windows = {each.name: next(settings.vocoder.feeds(each.mel.T[None], {})) for each in utterances[:8]}
        spoken = math.ceil(settings.lengths[-1] / 2 / settings.vocoder.stride)
        # It does a thousandth of the work, and INT8 would be heard.
        graphs[VOCODER] = GraphSpec(self._export(VOCODER, windows), precision="fp16", calls=spoken)
        for name, source in self._step_sources():
            graphs[name] = GraphSpec(source, calls=2 * STEPS, pads=False)
        folder = Path(tempfile.mkdtemp(dir=self._scratch, prefix="f5-"))
        np.save(folder / MODULATION, self._table)
        (folder / VOCABULARY).write_text(self._checkpoint.vocabulary, encoding="utf-8")
        assets = {name: folder / name for name in (MODULATION, VOCABULARY)}
        task = TaskSpec(kind="f5", settings=settings.model_dump(mode="json"))
        warnings = self._checkpoint.warnings
        return ModelSpec(self._name, graphs, task, assets, self.judge, warnings=warnings, reference=self.reference)

    def _step_sources(self) -> Iterator[tuple[str, Source]]:
        """The samples lie on the straight path from noise to speech that the model is trained on, for both branches."""
        states = []
        for number, each in enumerate(self._utterances):
            tick, prompt = round(number * 0.618 % 1 * (TICKS - 1)), self._prompt(each)
            mel = each.noise + time_at(tick) * (each.mel - each.noise)
            branch = number // len(self._settings.lengths) % 2
            states.append((each.name, tick, prompt, prompt.inputs(mel)[branch]))
        for part in self._settings.parts:
            feeds = {name: part_inputs(part, state, self._table[tick], prompt) for name, tick, prompt, state in states}
            yield part.graph, self._export(part.graph, feeds)
            if part is not self._settings.parts[-1]:
                answers = self._original.map(feeds.values(), graph=part.graph)
                states = [(*state[:3], answer[RESULT]) for state, answer in zip(states, answers, strict=True)]

    def _prompt(self, utterance: _Utterance) -> Prompt:
        return Prompt(self._original, utterance.voice, utterance.ids, len(utterance.mel), utterance.bucket)

    def _export(self, name: str, feeds: Mapping[str, Tensors]) -> Source:
        return replace(export_module(name, self._modules[name], feeds, self._synthetic, self._scratch), guards=None)

    @property
    def reference(self) -> str:
        return OWN_REFERENCE if self._upstream is None else UPSTREAM_REFERENCE

    def judge(self, model: Model) -> TaskParity:
        """The whole loop, on an utterance that no search has seen. The original runs at its true length."""
        assert model.manifest.task
        settings, table = F5Settings.model_validate(model.manifest.task.settings), np.load(model.file(MODULATION))
        if table.shape != self._table.shape:
            raise InputError(f"{self._name} is another network than the one in the bundle.")
        trial, frames, expected = self._trial, len(self._trial.mel), self._expected
        prompt = Prompt(model, trial.voice, trial.ids, frames, bucket_for(model, settings, frames))
        mel = Flow(model, settings.parts, table).mel(prompt, trial.noise, self._steps, GUIDANCE)
        mels = [(expected, mel[len(trial.voice) :])]
        # Both vocoders take the original's mel, since a vocoder may answer a small change with other phases.
        original, ported = vocode(self._original, self._settings, expected), vocode(model, settings, expected)
        sounds = [(log_mel(original, RATE), log_mel(ported, RATE))]
        what = f"mel spectrogram after {self._steps} steps"
        metrics = (
            cosine(what, mels),
            *distances(what, mels, seams=False),
            *distances("vocoder's sound", sounds, seams=True),
        )
        return TaskParity(samples=len(mels), metrics=metrics)

    @cached_property
    def _expected(self) -> Array:
        trial, frames = self._trial, len(self._trial.mel)
        if self._upstream is not None:
            mel = sample_upstream(self._upstream, trial.voice, trial.ids, trial.noise, self._steps, GUIDANCE)
        else:
            prompt = Prompt(self._original, trial.voice, trial.ids, frames, frames)
            mel = Flow(self._original, self._settings.parts, self._table).mel(
                prompt, trial.noise, self._steps, GUIDANCE
            )
        return mel[len(trial.voice) :]


def _lengths(request: Request) -> tuple[int, ...]:
    seconds = request.lengths or LENGTHS
    if len(seconds) > MAX_BUCKETS or not all(1 <= each <= 30 for each in seconds):
        raise InputError(f"--lengths takes up to {MAX_BUCKETS} lengths from 1 to 30 seconds, not {list(seconds)}.")
    return tuple(sorted({math.ceil(round(each * RATE / HOP) / FRAME_BLOCK) * FRAME_BLOCK for each in seconds}))


def _spans(weights: Mapping[str, Any]) -> list[range]:
    blocks = count(weights, "transformer_blocks")
    size = sum(value.nbytes for key, value in weights.items() if ".attn." in key or ".ff." in key)
    parts = min(math.ceil(size / PART_BYTES), blocks)
    return [range(blocks * at // parts, blocks * (at + 1) // parts) for at in range(parts)]


def _utterances(recordings: list[Recording], ids: Mapping[str, int], buckets: list[int]) -> Iterator[_Utterance]:
    """Recordings in turn, joined or cut to length. Random tokens stand in for what has no transcript."""
    random, supply = np.random.default_rng(0), itertools.cycle(recordings)
    for number, bucket in enumerate(buckets):
        # Each leaves enough padding for a mask that leaks to show.
        frames = bucket - bucket // 16 - number * 7 % (bucket // 4)
        mels: list[Array] = []
        tokens: list[int] = []
        while (room := frames - sum(map(len, mels))) > 0:
            recording = next(supply)
            gain = max(LOUDNESS / (np.sqrt(np.mean(recording.wave**2)) or 1), 1)
            mel = log_mel(recording.wave * gain, RATE)
            said = [ids.get(token, 0) for token in f5_text.tokens(f"{recording.truth} ")] if recording.truth else None
            said = said or random.integers(len(ids), size=len(mel) // FRAMES_A_TOKEN + 1).tolist()
            mels.append(mel[:room])
            tokens += said[: math.ceil(len(said) * len(mels[-1]) / len(mel))]
        noise = random.standard_normal((frames, BINS), np.float32)
        yield _Utterance(f"utterance {number + 1}", np.concatenate(mels), tokens[: frames - 1], bucket, noise)

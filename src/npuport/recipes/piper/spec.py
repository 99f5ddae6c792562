"""Cuts a Piper voice into an encoder for the CPU, and a flow and a decoder for the accelerator."""

import contextlib
import copy
import itertools
import logging
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from npuport.arrays import Array, Runner, Tensors
from npuport.bundle.manifest import Precision
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError, describe_invalid
from npuport.isolation import ChildError
from npuport.parity.metrics.spectrograms import distances
from npuport.parity.record import TaskParity
from npuport.porting.spec import GraphSpec, ModelSpec
from npuport.recipes.parts import Direct, source_of, stored
from npuport.recipes.piper.cut import NOISE, WHOLE, cut
from npuport.recipes.recordings import spread
from npuport.reference.onnx import open_original
from npuport.runtime.model import Model
from npuport.sources import Request
from npuport.sources.files import ModelFiles
from npuport.sources.models import onnx_file
from npuport.tasks.synthesis.script import check_symbols, plain
from npuport.tasks.synthesis.spectra import log_mel
from npuport.tasks.synthesis.vits import ENCODER, MEAN, VitsSettings, drawn, encoder_inputs, sentence_chunks
from npuport.tasks.synthesis.vits_text import Voice
from npuport.tasks.synthesis.windows import RESULT
from npuport.text import read_text

SENTENCES = Path(__file__).with_name("phonemes.txt")
JUDGED = 4

log = logging.getLogger(__name__)


class VitsRecipe:
    def __init__(self, request: Request, files: ModelFiles, name: str, precision: Precision, scratch: Path) -> None:
        self._name, self._scratch, self._count = name, scratch, 8 if precision == "fp16" else 24
        path, voice = files.fetch(name), _voice(request, files, name)
        taken = {port.name for port in onnx_file.inputs_of(onnx_file.read_whole(path))}
        if ("sid" in taken) != (voice.num_speakers > 1):
            raise InputError(f"The JSON file has {voice.num_speakers} speakers, which does not fit {name}.")
        sentences, self._synthetic = _sentences(request, voice)
        made = cut(path, Path(tempfile.mkdtemp(dir=scratch, prefix="vits-")))
        self._files, self._settings = made.files, VitsSettings(voice=voice, parts=made.parts)
        self._samples: dict[str, dict[str, Tensors]] = {ENCODER: {}} | {part.graph: {} for part in made.parts}
        self._trials: list[tuple[Tensors, np.random.Generator, Array]] = []
        log.info("Speaking %d sentences with the original", min(len(sentences), self._count))
        with contextlib.ExitStack() as stack:
            runners = {key: stack.enter_context(contextlib.closing(open_original(f))) for key, f in made.files.items()}
            try:
                self._listen(runners, spread(sorted(sentences, key=len), self._count))
            except ChildError as error:
                raise InputError(
                    f"{name} fails on the ids from its JSON file. Is that another voice's? {error}"
                ) from None

    def _listen(self, runners: Mapping[str, Runner], sentences: list[list[int]]) -> None:
        """Gather what each graph is given, and the original's audio for sentences from the shortest to the longest."""
        settings, voice = self._settings, self._settings.voice
        judged = {len(sentences) - 1, *spread(range(len(sentences)), JUDGED - 1)}
        for number, ids in enumerate(sentences):
            random, label = np.random.default_rng(number), f"sentence {number + 1}"
            inputs = encoder_inputs(voice, ids, 1, number * 37 % voice.num_speakers, random)
            prior = runners[ENCODER].run(inputs)
            noise = copy.deepcopy(random).standard_normal(prior[MEAN].shape, np.float32)
            frames, beside = drawn(prior, noise)
            self._samples[ENCODER][label] = inputs
            for part in settings.parts:
                feeds = enumerate(part.feeds(frames, beside), 1)
                self._samples[part.graph] |= {f"{label}, window {at}": feed for at, feed in feeds}
                if part is not settings.parts[-1]:
                    frames = part.whole(Direct(runners), frames, beside)
            if number in judged:
                self._trials.append((inputs, random, runners[WHOLE].run({**inputs, NOISE: noise})[RESULT].ravel()))

    def build_spec(self) -> ModelSpec:
        graphs = {}
        for name, samples in self._samples.items():
            chosen = dict(spread(list(samples.items()), self._count))
            source = source_of(name, self._files[name], stored(chosen, self._scratch), self._synthetic)
            calls = len(samples) / len(self._samples[ENCODER])
            on_cpu = GraphSpec(source, cpu_file=source.path, precision="fp16")
            graphs[name] = on_cpu if name == ENCODER else GraphSpec(source, calls=calls)
        task = TaskSpec(kind="vits", settings=self._settings.model_dump(mode="json"))
        return ModelSpec(self._name, graphs, task, judge=self.judge)

    def judge(self, model: Model) -> TaskParity:
        assert model.manifest.task
        settings = VitsSettings.model_validate(model.manifest.task.settings)
        if settings.voice != self._settings.voice:
            raise InputError(f"{self._name} is another voice than the one in the bundle.")
        rate, pairs = self._settings.voice.audio.sample_rate, []
        for inputs, random, original in self._trials:
            ported = np.concatenate(list(sentence_chunks(model, settings, inputs, copy.deepcopy(random))))
            pairs.append((log_mel(original, rate), log_mel(ported, rate)))
        return TaskParity(samples=len(pairs), metrics=tuple(distances("sound", pairs, seams=True)))


def _voice(request: Request, files: ModelFiles, name: str) -> Voice:
    path = Path(request.tokens) if request.tokens else files.first(f"{name}.json", f"{Path(name).stem}.json")
    if not path:
        raise InputError(f"{name} is a Piper voice, and needs {name}.json beside it. Or name that file with --tokens.")
    try:
        return Voice.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path} cannot be used as a Piper voice's JSON file: {describe_invalid(error)}.") from None


def _sentences(request: Request, voice: Voice) -> tuple[list[list[int]], bool]:
    """Their ids, and whether they are no real speech for this voice."""
    if request.samples is not None:
        found = [sentence for line in _lines(request.samples) for sentence in voice.sentences(line, phonemes=False)]
        check_symbols(itertools.chain(*found), voice.phoneme_id_map, "The text of the samples")
        return list(map(voice.ids, found)), False
    found = [
        sentence for line in read_text(SENTENCES).splitlines() for sentence in voice.sentences(line, phonemes=True)
    ]
    if voice.phoneme_type == "espeak" and voice.espeak.voice.startswith("en"):
        return list(map(voice.ids, found)), False
    log.warning("No samples were given, so random phonemes are used. That is weak evidence; add --samples FILE.txt.")
    random, symbols = np.random.default_rng(0), list(voice.phoneme_id_map)
    return [voice.ids(random.choice(symbols, len(sentence)).tolist()) for sentence in found], True


def _lines(samples: object) -> Iterator[str]:
    path = Path(samples).expanduser() if isinstance(samples, str | Path) else None
    found = [] if not path else sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    files = [file for file in found if file.suffix.lower() == ".txt"]
    if not files:
        raise InputError("A Piper voice takes sentences as --samples: a .txt file, or a folder of them.")
    lines = [line for file in files for line in read_text(file).splitlines() if line.strip()]
    return (plain(line, "A line of the samples") for line in spread(lines, 100))

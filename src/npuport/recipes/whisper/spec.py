"""Cuts Whisper into its encoder and a cached decoder, and judges its transcripts."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

from npuport.bundle.manifest import Precision
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.parity.record import Metric, TaskParity
from npuport.porting.spec import GraphSpec, ModelSpec
from npuport.recipes.decoders.spec import ACCELERATOR, CPU, DecoderRecipe, choose_place
from npuport.recipes.recordings import Recording, load_recordings, spread
from npuport.recipes.token_table import write_tokenizer
from npuport.recipes.whisper.encoder import TAIL_SHARE, encoder_sources, full_window_only
from npuport.recipes.whisper.judge import compare_transcripts
from npuport.recipes.whisper.original import Original
from npuport.runtime.model import Model
from npuport.sources import Request
from npuport.sources.models.onnx_file import MAX_MODEL_BYTES
from npuport.sources.pretrained import Pretrained
from npuport.sources.sample_files import Found
from npuport.targets.protocol import Support
from npuport.tasks.generation.settings import DECODER
from npuport.tasks.speech.pauses import RATE
from npuport.tasks.speech.whisper_settings import (
    FILTERS,
    HOP,
    VOCABULARY,
    ShortWindow,
    WhisperSettings,
)
from npuport.tasks.tokens import TOKENIZER

LEAST_CONFIDENCE = -0.65
# The short window has been measured on English. Any other language must show on this many clips that it holds.
CLIPS_FOR_A_LANGUAGE = 8
# Of synthetic audio, the original transcribes no more than this.
SYNTHETIC_TOKENS = 24

log = logging.getLogger(__name__)


class WhisperRecipe:
    def __init__(
        self,
        request: Request,
        published: Pretrained | None,
        found: Found | None,
        target: Support,
        precision: Precision,
        scratch: Path,
    ) -> None:
        self._scratch, self._synthetic, self._precision = scratch, found is None, precision
        # An NPU would be sent the encoder's keys and values again for each token, which takes longer than a CPU's step.
        self._place = choose_place(request, ACCELERATOR if target.has_int8_weights else CPU)
        recordings = load_recordings(request, found, RATE)
        self._original = original = Original(request, published)
        self._fits_in_floats = (
            4 * sum(each.numel() for each in original.model.get_decoder().parameters()) < MAX_MODEL_BYTES
        )
        if not self._fits_in_floats:
            if request.exact or request.decoder == ACCELERATOR:
                raise InputError(
                    f"In floats the decoder of {original.name} is over 2 GB. Leave out --exact and --decoder."
                )
            self._place = CPU
        short = _short_window(request, original.frames)
        log.info("Transcribing %d recordings with the original", len(recordings))
        self._texts: dict[Recording, str] = {}
        special, positions, said = original.tokens, original.config.max_target_positions, {}
        for each in recordings:
            most = min(SYNTHETIC_TOKENS, positions // 2) if self._synthetic else None
            tokens, language, states = original.hear(each.wave, each.language, most)
            self._texts[replace(each, language=language)] = original.spell(tokens)
            said[each.name] = [special.start, *special.opening(language, False, False), *tokens]
        self._decoder = DecoderRecipe(original.name, original.model, states, positions, self._place, target, scratch)
        self._eight_bit = self._decoder.can_use_int8 and not request.exact
        self._short = short and self._where_it_can_be_judged(short)
        self._failed: list[str] | None = None
        count = 3 if precision == "fp16" else 12
        heard = sorted(self._texts, key=lambda recording: len(recording.wave))
        windows = [(original.frames, original.frames * HOP, heard[::-1])]
        if self._short:
            fitting = [each for each in heard if len(each.wave) <= self._short.samples]
            windows.insert(0, (self._short.frames, self._short.samples, fitting or heard))
        trials = [
            (size, samples, each)
            for size, samples, chosen in windows
            for each in spread(chosen, count * (3 - len(windows)))
        ]
        mels = {
            f"{each.name} in {frames * HOP / RATE:g} s": original.mel(each.wave[:samples])[..., :frames]
            for frames, samples, each in trials
        }
        self._encoders, memories = encoder_sources(original.model, mels, self._synthetic, scratch)
        self._runs = [(memory, said[trial[-1].name]) for memory, trial in zip(memories, trials, strict=True)]

    def _where_it_can_be_judged(self, short: ShortWindow) -> ShortWindow | None:
        counts = Counter(str(each.language) for each in self._texts if len(each.wave) <= short.samples)
        proven = [code for code, count in counts.items() if count >= CLIPS_FOR_A_LANGUAGE or code == "en"]
        languages = ("en",) if self._synthetic else tuple(sorted(proven))
        return short.model_copy(update={"languages": languages}) if languages else None

    @property
    def _settings(self) -> WhisperSettings:
        config, step = (
            self._original.config,
            self._decoder.settings.model_copy(update={"int8_weights": self._eight_bit}),
        )
        return WhisperSettings(
            bins=config.num_mel_bins,
            frames=self._original.frames,
            short=self._short,
            encoders=tuple(self._encoders),
            **step.model_dump(include={"layers", "heads", "head_size"}),
            positions=step.capacity,
            step=step,
            tokens=self._original.tokens,
        )

    def build_spec(self) -> ModelSpec:
        original, settings = self._original, self._settings
        runs = [run for run in self._runs if self._short or run[0]["cross_keys_0"].shape[2] == original.frames // 2]
        graphs = {DECODER: self._decoder.make_graph(runs, self._eight_bit, self._precision, self._synthetic)}
        for name, source in self._encoders.items():
            graphs[name] = GraphSpec(source if self._short else full_window_only(source), pads=False)
        assets = {name: graphs[DECODER].source.path.with_name(name) for name in (VOCABULARY, TOKENIZER, FILTERS)}
        assets[VOCABULARY].write_text("".join(f"{token.hex()}\n" for token in original.vocabulary()), encoding="ascii")
        write_tokenizer(original.tokenizer, assets[TOKENIZER])
        settings.front_end.filters.astype("<f4").tofile(assets[FILTERS])
        fallback = self._less if self._short or (self._eight_bit and self._fits_in_floats) else None
        task = TaskSpec(kind="whisper", settings=settings.model_dump(mode="json"))
        return ModelSpec(
            original.name, graphs, task, assets | self._decoder.assets, self._judge, fallback, decoder=self._place
        )

    def _less(self) -> ModelSpec:
        """The short window goes first, for the languages that failed; then the INT8 decoder."""
        short, failed, self._failed = self._short, self._failed, None
        if short and failed and set(failed) & set(short.languages):
            kept = tuple(code for code in short.languages if code not in failed)
            self._short = short.model_copy(update={"languages": kept}) if kept else None
        elif self._eight_bit and self._fits_in_floats:
            self._eight_bit = False
        else:
            self._short = None
        return self.build_spec()

    def _approximations(self) -> tuple[str, ...]:
        made = ["the decoder's weights are in INT8"] if self._eight_bit else []
        if short := self._short:
            clips = f"clips of up to {short.samples / RATE:g} s in {', '.join(short.languages)}"
            made.append(f"{clips} take a {short.frames * HOP / RATE:g} s window, and the full one when unsure")
        return tuple(made)

    def _judge(self, model: Model) -> TaskParity:
        original, settings = self._original, self._settings
        taken = model.manifest.graphs[settings.encoders[0]].inputs[0].shape
        if self._short and taken == (1, settings.bins, settings.frames):  # --plan has left the short window out
            self._failed = list(self._short.languages)
            lacking = Metric(name="the number of windows that the plan lacks", value=1, limit=0, passed=False)
            return TaskParity(samples=0, metrics=(lacking,))
        task, self._failed = compare_transcripts(original, self._texts, model, self._synthetic)
        unjudged = ", and neither were the approximations (--exact turns them off)" if self._approximations() else ""
        unheard = f"No transcripts were compared{unjudged}. Give recordings as --samples."
        return task.model_copy(
            update={"approximations": self._approximations(), "unproven": unheard if self._synthetic else task.unproven}
        )


def _short_window(request: Request, full: int) -> ShortWindow | None:
    asked = [2 * round(seconds * RATE / HOP / 2) for seconds in request.lengths or ()] or [full // 4 * 2]
    shorter = sorted({frames for frames in asked if frames < full})
    if len(shorter) > 1 or (shorter and shorter[0] < full // 6):
        seconds = full * HOP / RATE
        raise InputError(f"Beside its {seconds:g} s, Whisper takes one of --lengths, of {seconds / 6:g} s or more.")
    if request.exact or not shorter:
        return None
    # The audio must end before the positions that stand for the full window's end.
    samples = (shorter[0] - full // TAIL_SHARE) * HOP
    return ShortWindow(frames=shorter[0], samples=samples, languages=(), least_confidence=LEAST_CONFIDENCE)

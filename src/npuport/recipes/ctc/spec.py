"""A CTC acoustic model: from the hub, or the user's own with its tokens and front end."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.task import TaskSpec
from npuport.errors import InputError, NpuportError
from npuport.porting.spec import MAIN, GraphSpec, ModelSpec, not_judged
from npuport.recipes.ctc.interface import find_input_layout, find_scores, free_inputs, pair_state
from npuport.recipes.ctc.judge import CtcJudge, CtcOriginal, carry_state
from npuport.recipes.ctc.tokens import find_blank, labels_of, read_tokens
from npuport.recipes.recordings import Recording, load_recordings, spread
from npuport.sources import Request, Source, loading, samples
from npuport.sources.models.hub_config import Defaults
from npuport.sources.models.torch_module import TorchModel, read_first_sample
from npuport.sources.models.yolo_checkpoint import YoloCheckpoint
from npuport.sources.pretrained import Pretrained
from npuport.sources.sample_files import Found
from npuport.targets.protocol import Support
from npuport.tasks.speech.ctc import stepped
from npuport.tasks.speech.ctc_settings import CtcSettings, InputLayout
from npuport.tasks.speech.front_end import FrontEnd
from npuport.tasks.speech.whisper_settings import FILTERS

WINDOW_SECONDS, CHUNK_SECONDS = (5, 15), (0.32,)
SAMPLES, STEPS = 6, 32


@dataclass(frozen=True)
class _Acoustic:
    name: str
    model: Path | TorchModel
    front_end: FrontEnd
    labels: tuple[str, ...]
    blank: int


def _open(request: Request, published: Pretrained | None, filled: bool, scratch: Path) -> _Acoustic:
    front_end = FrontEnd.parse(request.front_end or "waveform")
    tokens = read_tokens(Path(request.tokens)) if request.tokens else []
    if not (published and published.is_ctc):
        if not tokens:
            raise InputError("--task ctc needs --tokens FILE, with the model's tokens one a line.")
        blank = find_blank(tokens)
        name, model, _ = loading.open_model(request.model, request.trust_code, scratch)
        if isinstance(model, YoloCheckpoint):
            raise InputError("--task ctc does not fit: this is a checkpoint of Ultralytics.")
        return _Acoustic(name, model, front_end, labels_of(tokens, blank), blank)
    module, space = published.build("AutoModelForCTC"), None
    if not request.front_end:
        if module.main_input_name != "input_values":
            raise InputError(f"{published.name} does not take a waveform. Describe its features with --front-end.")
        extractor = published.part("AutoFeatureExtractor")
        front_end = FrontEnd(rate=extractor.sampling_rate, normalize=extractor.do_normalize)
    if not tokens:
        tokenizer = published.part("AutoTokenizer")
        tokens = [token or "<unk>" for token in tokenizer.convert_ids_to_tokens(range(module.config.vocab_size))]
        tokens = [token.lower() for token in tokens] if getattr(tokenizer, "do_lower_case", False) else tokens
        space = getattr(tokenizer, "word_delimiter_token", None)
    # Without its mask the model attends to the padding of a window, which changes about one character in a hundred.
    names = (module.main_input_name, *(["attention_mask"] if filled else []))
    blank = module.config.pad_token_id
    model = TorchModel(module, lambda module, inputs: {"logits": module(**inputs).logits}, names, names)
    return _Acoustic(published.name, model, front_end, labels_of(tokens, blank, space), blank)


def build_ctc_spec(
    request: Request, published: Pretrained | None, found: Found | None, target: Support, scratch: Path
) -> ModelSpec:
    arrays = found if found and found.kind == "arrays" else None
    acoustic = _open(request, published, not (arrays or target.has_open_axes), scratch)
    front_end = acoustic.front_end
    if arrays and isinstance(acoustic.model, TorchModel):
        first = read_first_sample(acoustic.model, request, arrays)
        given = {name: np.shape(first[name]) for name in acoustic.model.arguments[1:] if name in first}
        request = replace(request, shapes={**given, **request.shapes})
    ports = free_inputs(acoustic.model, request)
    layout, fixed, zeros = find_input_layout(ports, request.shapes, front_end)
    if request.lengths and (fixed or arrays):
        raise InputError(f'The length of "{layout.input}" is already fixed, so --lengths has no use.')
    seconds = request.lengths or (CHUNK_SECONDS if zeros else WINDOW_SECONDS)
    windows = fixed or tuple(sorted({max(round(each * front_end.frame_rate), 1) for each in seconds}))
    if zeros and (len(windows) > 1 or front_end.normalize):
        raise InputError("A model that carries state takes chunks of one length, and cannot normalize over them.")
    recordings = load_recordings(request, found, front_end.rate)

    def load(layout: InputLayout) -> Source:
        plain = replace(request, samples=None, task=None)
        made = arrays or Found("arrays", {name: feed | zeros for name, feed in _pieces(layout, recordings, windows)})
        return loading.load_opened(plain, made, scratch, acoustic.name, acoustic.model, Defaults())

    try:
        source = load(layout)
    except InputError as error:
        if layout.width_axis is None or layout.input in request.shapes or ports[0].shape is not None:
            raise
        # Nothing says which way round the model takes its frames, and it has refused time first.
        layout = layout.model_copy(update={"time_axis": layout.width_axis, "width_axis": layout.time_axis})
        try:
            source = load(layout)
        except InputError:
            raise InputError(f"{error}\n  Check --front-end, or give the input's layout with --shape.") from None
    if arrays and not fixed:
        windows = tuple(sorted({shapes[layout.input][layout.time_axis] for shapes in source.samples.shapes}))
    with CtcOriginal.of(source) as original:
        frames = front_end.features(recordings[0].wave)
        settings, state = _observed(original, acoustic, layout, frames, windows, zeros, bool(fixed))
        if not (state or arrays) and _can_hide_filling(original, settings, frames):
            settings = settings.model_copy(update={"hides_filling": True})
        if (state or settings.hides_filling) and not arrays:
            feeds = (
                _steps(original, settings, recordings, zeros, state)
                if state
                else _pieces(settings, recordings, windows)
            )
            readers = {name: feed.copy for name, feed in feeds}
            source = replace(source, samples=samples.collect(readers, source.inputs, source.constants, {}, scratch))
    source = replace(source, synthetic=found is None)
    assets = {}
    if front_end.kind != "waveform":
        assets[FILTERS] = scratch / FILTERS
        front_end.filters.astype("<f4").tofile(assets[FILTERS])
    real = bool(found and not arrays)
    unheard = not_judged("No transcripts were compared. Give recordings as --samples.")
    judge = CtcJudge(
        partial(CtcOriginal.of, source), settings, acoustic.labels, recordings, zeros, any_length=not fixed
    )
    return ModelSpec(
        acoustic.name,
        {MAIN: GraphSpec(source, request.shapes, state, pads=False, keep_original=not published)},
        TaskSpec(kind="ctc", labels=acoustic.labels, settings=settings.model_dump(mode="json")),
        assets,
        judge if real else unheard,
        task_outputs=(settings.output,),
    )


def _observed(
    original: CtcOriginal,
    acoustic: _Acoustic,
    layout: InputLayout,
    frames: Array,
    windows: tuple[int, ...],
    zeros: Tensors,
    fixed: bool,
) -> tuple[CtcSettings, dict[str, str]]:
    """What a run of the original shows: its scores, its stride and its state."""
    size, classes = windows[0], len(acoustic.labels)
    feed = layout.feed(frames[:size], size)
    outputs = original.run(feed | zeros)
    state = pair_state(feed, zeros, outputs)
    output, class_axis = find_scores({k: v for k, v in outputs.items() if k not in state.values()}, classes)
    count = outputs[output].size // classes
    if not state and not fixed:
        # A convolution may drop frames at the ends, so what a longer input adds gives the truer stride.
        count = original.run(layout.feed(frames[: 2 * size], 2 * size))[output].size // classes - count
    if count <= 0:
        raise InputError(f'"{output}" does not grow with the audio, so it is not a score for each frame.')
    found = {"output": output, "class_axis": class_axis, "stride": max(round(size / count), 1)}
    return CtcSettings.model_validate({**dict(layout), **found, "blank": acoustic.blank, "windows": windows}), state


def _can_hide_filling(original: CtcOriginal, settings: CtcSettings, frames: Array) -> bool:
    """Whether the model can be told how much of a window is audio, and still scores the whole window."""
    size = settings.windows[-1]
    if not settings.companions or size <= settings.least:
        return False
    layouts = settings, settings.model_copy(update={"hides_filling": True})
    try:
        whole, part = (original.run(each.feed(frames[: size // 2], size))[settings.output] for each in layouts)
    except NpuportError:
        return False
    return whole.shape == part.shape and bool((part < np.inf).all())


def _pieces(
    layout: InputLayout, recordings: Sequence[Recording], windows: Sequence[int]
) -> Iterator[tuple[str, Tensors]]:
    count = math.ceil(SAMPLES / len(windows))
    chosen = itertools.cycle(spread(recordings, count * len(windows)))
    for length, number in itertools.product(windows, range(count)):
        recording = next(chosen)
        frames = layout.front_end.features(recording.wave)
        start = max(len(frames) - length, 0) * number // count
        sound = math.ceil(length * (number + 1) / count) if layout.hides_filling else length
        piece = frames.take(range(start, start + sound), axis=0, mode="wrap")
        yield f"{recording.name}, {length} frames, {number}", layout.feed(piece, length)


def _steps(
    original: CtcOriginal, settings: CtcSettings, recordings: Sequence[Recording], zeros: Tensors, state: dict[str, str]
) -> Iterator[tuple[str, Tensors]]:
    """Chunks with the state that the original has when it comes to them."""
    chosen = spread(recordings, 4)
    for recording in chosen:
        feeds: list[Tensors] = []
        for _ in stepped(carry_state(original, zeros, state, feeds), settings, [recording.wave]):
            pass
        for number, feed in spread(list(enumerate(feeds)), STEPS // len(chosen)):
            yield f"{recording.name}, step {number}", feed

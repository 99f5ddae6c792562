"""Makes the graph of a cached decoder, with samples from the task's own loop, and compares its logits."""

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from npuport.arrays import Array, Tensors
from npuport.bundle.manifest import Precision
from npuport.errors import InputError, PortError
from npuport.graph.precision.int8.cpu_weights import shrink
from npuport.options import Request
from npuport.parity.limits import limits_for
from npuport.parity.record import Metric
from npuport.porting.spec import GraphSpec
from npuport.recipes.decoders.modules import (
    StepModule,
    call_decoder,
    find_positions,
    list_positions,
    project_memory,
    to_arrays,
)
from npuport.recipes.parts import Direct, TorchRunner, export_module
from npuport.recipes.token_table import write_table
from npuport.runtime.model import Model
from npuport.sources.models.hub_transformers import explained
from npuport.targets.protocol import Support
from npuport.tasks.generation.decoder import CachedDecoder, Decoder, Step
from npuport.tasks.generation.settings import DECODER, DECODER_TABLE, POSITION_TABLE, StepSettings

CPU, ACCELERATOR = "cpu", "accelerator"
# Most outputs are shorter, and a step copies its whole bucket. A large decoder has no such bucket: it would double its
# files and its conversion, and its weights take most of a step's time.
SHORT_OUTPUT, LARGE_WEIGHTS = 32, 100_000_000
# Where the cache has any length, its longest sample has this one.
LONGEST_OPEN_SAMPLE = 128
TYPICAL_TOKENS = 30

Run = tuple[Tensors, Sequence[int]]
"""The encoder's outputs, and the tokens that the decoder is then fed."""


def choose_place(request: Request, default: str) -> str:
    place = request.decoder or request.planned_decoder or default
    if place not in (CPU, ACCELERATOR):
        raise InputError(f'--decoder takes cpu or accelerator, not "{place}".')
    if request.planned_decoder not in (None, place):
        raise InputError(f"The plan has the decoder on the {request.planned_decoder}. Leave out --decoder.")
    return place


class DecoderRecipe:
    def __init__(self, name: str, model: Any, states: Any, capacity: int, place: str, target: Support, scratch: Path):
        """`states` is any one result of the encoder."""
        self._place, self._scratch, folder = place, scratch, Path(tempfile.mkdtemp(dir=scratch, prefix="decoder-"))
        self.can_use_int8 = place == CPU or getattr(target, "has_int8_weights", False)
        self.assets = {DECODER_TABLE: write_table(model.get_decoder(), folder / DECODER_TABLE)}
        with explained(f"the decoder of {name}"), torch.no_grad():
            memory = to_arrays(project_memory(model, states))
            if has_positions := find_positions(model) is not None:
                np.save(
                    self.assets.setdefault(POSITION_TABLE, folder / POSITION_TABLE),
                    list_positions(model, states, capacity),
                )
            self._module = StepModule(model, states.shape[2], capacity).eval()
        _, heads, _, size = next(iter(memory.values())).shape
        is_large = sum(each.numel() for each in model.get_decoder().parameters()) > LARGE_WEIGHTS
        lengths = [SHORT_OUTPUT] * (capacity > 2 * SHORT_OUTPUT and not is_large) + [max(capacity, 2)]
        pasts = () if place == CPU or target.has_open_axes else tuple(each - 1 for each in lengths)
        self.settings = StepSettings(
            layers=len(memory) // 2,
            heads=heads,
            head_size=size,
            capacity=capacity,
            pasts=pasts,
            has_positions=has_positions,
        )
        self._step, self._original = (
            Step.read(self.settings, self.assets.__getitem__),
            Direct({DECODER: TorchRunner(self._module)}),
        )
        self._check_steps(name, model, states, memory)

    def _check_steps(self, name: str, model: Any, states: Any, memory: Tensors) -> None:
        tokens, decoder = (
            list(range(5, 5 + min(self.settings.capacity, 4))),
            CachedDecoder(self._original, self._step, memory),
        )
        with explained(f"the decoder of {name}"), torch.no_grad():
            expected, found = (
                call_decoder(model, states, torch.tensor([tokens]))[0, -1],
                decoder.extend([[]], [tokens])[1],
            )
        if _measure_error(expected.numpy()[None], found) > limits_for("fp16").nrmse / 4:
            raise PortError(
                f"The decoder of {name} gives other logits when it runs step by step on a padded cache.\n"
                "  npuport takes decoders with absolute positions or with T5's relative ones, but not with rotary ones."
            )

    def make_graph(self, runs: Sequence[Run], in_int8: bool, precision: Precision, synthetic: bool) -> GraphSpec:
        """With `in_int8`, its matrices are in INT8 with no calibration."""
        feeds, on_cpu = self._collect_inputs(runs, 4 if precision == "fp16" or in_int8 else 12), self._place == CPU
        finish = shrink if on_cpu and in_int8 else lambda model: model
        source = export_module(DECODER, self._module, feeds, synthetic, self._scratch, finish)
        graph = GraphSpec(source, calls=TYPICAL_TOKENS, pads=False, resizes=False)
        if on_cpu:
            return replace(graph, cpu_file=source.path, precision="int8" if in_int8 else "fp16")
        return replace(graph, int8_weights=in_int8, precision="int8" if in_int8 else None)

    def _collect_inputs(self, runs: Sequence[Run], count: int) -> Mapping[str, Tensors]:
        """For each length of the encoder's result and each bucket, steps from its first to its last.

        One sequence is repeated to fill the cache, and the others go only as far as they are.
        """
        settings, feeds = self.settings, dict[str, Tensors]()
        ends = settings.pasts or (min(settings.capacity, LONGEST_OPEN_SAMPLE) - 1,)
        spans = list(zip([0, *(end + 1 for end in ends)], ends, strict=False))

        def length_of(run: Run) -> int:
            return next(iter(run[0].values())).shape[2]

        groups = [list(group) for _, group in itertools.groupby(sorted(runs, key=length_of), length_of)]
        for group in groups if settings.pasts else [list(itertools.chain(*groups))]:
            filling = {int(at) for start, end in spans for at in np.linspace(start, end, count if start else 2)}
            others = itertools.islice(itertools.cycle(group[::-1]), count - 2 + 2 * (not settings.pasts))
            trials = [
                (run, {min(len(run[1]) - 1, ends[0]) * (number % 3 + 1) // 3}) for number, run in enumerate(others)
            ]
            for (memory, tokens), steps in [*trials, (group[0], filling)]:
                decoder, path = CachedDecoder(self._original, self._step, memory), list[int]()
                for at, token in zip(range(max(steps) + 1), itertools.cycle(tokens)):
                    if at in steps:
                        feeds[f"sequence {len(feeds) + 1}, step {at}"] = decoder.make_inputs(path, token)
                    (path,), _ = decoder.extend([path], [[token]])
        return feeds


class LogitTrial:
    """Lets a bundle's decoder run free, and then gives the whole original the same tokens."""

    def __init__(self, model: Any) -> None:
        self._model, self._errors = model, list[float]()

    def run(self, decoder: Decoder, states: Any, opening: Sequence[int], ends: Sequence[int], most: int) -> None:
        tokens, path, rows = list(opening), list[int](), list[Array]()
        while len(rows) < most and not (rows and tokens[-1] in ends):
            (path,), logits = decoder.extend([path], [tokens[len(path) :]])
            rows.append(logits[0])
            tokens.append(int(logits.argmax()))
        with torch.no_grad():
            expected = call_decoder(self._model, states, torch.tensor([tokens[:-1]]))[0, len(opening) - 1 :]
        if expected.shape[1] != len(rows[0]):
            raise InputError("The original is another model than the one in the bundle.")
        self._errors.append(_measure_error(expected.numpy(), np.array(rows)))

    def make_metric(self, in_int8: bool) -> Metric:
        value, limit = max(self._errors), limits_for("int8" if in_int8 else "fp16").nrmse
        return Metric(name="largest NRMSE of the logits of a free run", value=value, limit=limit, passed=value <= limit)


def has_int8(model: Model) -> bool:
    """Whether any graph of a bundle has INT8 layers."""
    task = model.manifest.task
    step = task.settings.get("step") if task else None
    return bool(model.manifest.int8_share or not step or step["int8_weights"])


def _measure_error(expected: Array, found: Array) -> float:
    """An offset of a whole row changes no probability, so it neither counts as an error nor hides one."""
    expected, found = (each - each.mean(1, keepdims=True, dtype=np.float64) for each in (expected, found))
    return float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1))

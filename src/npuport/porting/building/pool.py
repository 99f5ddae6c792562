"""Builds the parts of a graph into stages, and runs them together."""

import contextlib
import math
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir

from npuport.bundle.manifest import Program, Stage, Wire
from npuport.graph.cost import macs
from npuport.graph.ir.cut import extract
from npuport.graph.partition import Part
from npuport.graph.pixels import TO_NHWC, take_as_planes
from npuport.graph.precision.int8.cpu_weights import shrink
from npuport.graph.precision.int8.qdq import quantise
from npuport.isolation import ChildError
from npuport.porting.building.compiled import CompiledPlan, Programs
from npuport.porting.plan import Plan
from npuport.targets.cpu import cpu_build
from npuport.targets.programs.attaching import attach_programs
from npuport.targets.protocol import BuildError, Compiled, Settings, Target

Item = TypeVar("Item")
Result = TypeVar("Result")

# A compiler takes over ten times a model's size in memory, so large models are built one at a time.
PARALLEL_WEIGHT_BYTES = 400 * 2**20


class OutOfTime(Exception):
    """The time budget is spent."""


class BuildPool:
    """Builds deployments, several at once, until a deadline. Leaving it ends all their processes."""

    def __init__(self, target: Target, scratch: Path, seconds: float) -> None:
        self.target, self.scratch, self.seconds = target, scratch, seconds
        self.width = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 2, 4)
        self._deadline = time.monotonic() + seconds
        self._pool = ThreadPoolExecutor(self.width)
        self._open: set[CompiledPlan] = set()
        self._large = threading.Lock()

    def __enter__(self) -> "BuildPool":
        return self

    def __exit__(self, *_: object) -> None:
        self._deadline = 0
        # Ending the processes is what frees the threads that wait for them.
        self._close_all()
        self._pool.shutdown(cancel_futures=True)
        self._close_all()

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self._pool.map(work, items))

    @contextlib.contextmanager
    def speculate(self, work: Callable[["BuildPool"], Result]) -> Iterator[Callable[[], Result]]:
        """Start builds that may not be needed. Unless the block takes their result, leaving it stops them."""
        with BuildPool(self.target, self.scratch, self.remaining()) as side, ThreadPoolExecutor(1) as thread:
            future = thread.submit(work, side)

            def take() -> Result:
                result = future.result()
                self._open |= side._open
                side._open = set()
                return result

            try:
                yield take
            finally:
                side._deadline = 0
                while not future.done():
                    side._close_all()
                    wait([future], 0.1)
                for deployment in list(side._open):
                    side.discard(deployment)

    @contextlib.contextmanager
    def reserve(self, share: float) -> Iterator[None]:
        """Within this block, time runs out while that share of the whole budget is left."""
        deadline = self._deadline
        self._deadline -= share * self.seconds if math.isfinite(self.seconds) else 0
        try:
            self.remaining()
            yield
        finally:
            self._deadline = deadline

    def remaining(self) -> float:
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            raise OutOfTime
        return seconds

    def deploy(
        self, model: ir.Model, plan: Plan, parts: Sequence[Part], programs: Programs | None = None
    ) -> CompiledPlan:
        """A part that is in `programs` needs no build."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch, prefix="deployment-"))
        deployment = CompiledPlan(model, plan, parts, folder, self.target.latency)
        self._open.add(deployment)
        sequence: list[Stage | Program] = []
        for index, part in enumerate(parts):
            if programs and part in programs:
                sequence.append(programs[part])
                deployment.compiled.append(Compiled())
                continue
            try:
                self._build(deployment, part, deployment.folder / str(index))
                sequence.append(deployment.builds[-1].stage)
                deployment.part_indices.append(index)
            except (BuildError, ChildError) as error:
                self.remaining()
                deployment.failure = part, error if isinstance(error, BuildError) else BuildError(str(error))
                deployment.close()
                return deployment
        stages = attach_programs(sequence, [str(value.name) for value in model.graph.outputs])
        for build, stage in zip(deployment.builds, stages, strict=True):
            build.stage = stage
        return deployment

    def discard(self, deployment: CompiledPlan) -> None:
        deployment.close()
        self._open.discard(deployment)
        shutil.rmtree(deployment.folder, ignore_errors=True)

    def _build(self, deployment: CompiledPlan, part: Part, folder: Path) -> None:
        folder.mkdir()
        plan = deployment.plan
        model = extract(deployment.model, part.nodes, () if part.on_cpu else plan.exposed)
        settings = Settings(
            plan.disabled_rules, plan.full_precision, plan.fp16_arithmetic, int8_weights=plan.int8_weights
        )
        if plan.int8 and not part.on_cpu:
            quantise(model, plan.int8, self.target.int8)
            settings = replace(settings, disabled_rules=(*plan.disabled_rules, *self.target.int8.disabled_rules))
        elif plan.int8 and plan.int8.rounded:
            quantise(model, plan.int8.model_copy(update={"nodes": ()}), self.target.int8)
        elif plan.int8 and plan.int8.cpu_weights:
            model = shrink(model)
        images = [value for value in model.graph.inputs if value.name in plan.pixels and not part.on_cpu]
        for image in images:
            take_as_planes(model, image)
        settings = replace(settings, pixels=tuple(str(image.name) for image in images))
        places = _find_places(model, part)
        with self._large if is_large(model) else contextlib.nullcontext():
            if part.on_cpu:
                build = cpu_build(model, folder)
            else:
                build = self.target.stage(model, settings, folder)
                build.stage = _with_pixels(build.stage, settings.pixels)
            deployment.builds.append(build)
            try:
                compiled = build.compile(min(allow_seconds(part, _count_weight_bytes(model)), self.remaining()))
            except BuildError as error:
                blamed = ((places.get(index), reason) for index, reason in error.nodes.items())
                deployment.blamed = {part.nodes[place]: reason for place, reason in blamed if place is not None}
                raise
        layers = (each if each.node is None else replace(each, node=places.get(each.node)) for each in compiled.layers)
        deployment.compiled.append(replace(compiled, layers=tuple(layers)))

    def _close_all(self) -> None:
        for deployment in list(self._open):
            deployment.close()


def is_large(model: ir.Model) -> bool:
    """Whether memory is too short to work on this model twice at a time."""
    return _count_weight_bytes(model) > PARALLEL_WEIGHT_BYTES


def _count_weight_bytes(model: ir.Model) -> int:
    return sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value)


def _with_pixels(stage: Stage, images: Collection[str]) -> Stage:
    def rewire(wire: Wire) -> Wire:
        assert wire.shape is not None
        inner = {"engine_shape": wire.engine_shape or wire.shape, "engine_dtype": wire.engine_dtype or wire.dtype}
        outer = {"pixels": True, "dtype": "uint8", "shape": tuple(wire.shape[axis] for axis in TO_NHWC)}
        return wire.model_copy(update=inner | outer)

    return stage.model_copy(update={"inputs": tuple(rewire(w) if w.name in images else w for w in stage.inputs)})


def _find_places(stage: ir.Model, part: Part) -> dict[int, int | None]:
    """By the index of each node in a stage, its index in `part`. What quantizing has added counts as its reader."""
    places = {node.name: index for index, node in enumerate(part.nodes)}
    order = (str(node.name) for node in stage.graph)
    return {index: places.get(name, places.get(name.rpartition("/")[0])) for index, name in enumerate(order)}


def allow_seconds(part: Part, weight_bytes: int) -> float:
    """Seconds after which a build counts as hung: about ten times what a correct one of this size takes."""
    return 30 + 0.15 * len(part.nodes) + weight_bytes / 2**20 + 4 * sum(map(macs, part.nodes)) / 1e9

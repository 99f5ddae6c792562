"""Predicts in ONNX Runtime what INT8 does to the answers. Only the target's own engine gives a verdict."""

import math
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array, Tensors
from npuport.graph.precision.int8.record import Quantisation
from npuport.graph.precision.int8.switchable import SWITCHES, Site, switchable
from npuport.parity.gate import compare
from npuport.parity.state import drift
from npuport.parity.tail import MOST_DEALT_VALUES
from npuport.porting.building.context import BucketContext
from npuport.porting.search.evaluate import sort_by_error
from npuport.reference.cases import Case
from npuport.targets.cpu import CpuBuild


class Emulator:
    def __init__(self, context: BucketContext, model: ir.Model, sites: Sequence[Site], choice: Quantisation) -> None:
        self._context, self._sites = context, sites
        self._inputs = [str(value.name) for value in model.graph.inputs]
        self._switches = np.zeros(len(sites), bool)
        self._pairs: dict[Case, tuple[str, Tensors, Tensors]] = {}
        self._object_errors: dict[tuple[bytes, Case], Array] = {}
        folder = Path(tempfile.mkdtemp(dir=context.pool.scratch, prefix="emulation-"))
        self._engine = CpuBuild(switchable(model, sites, choice, context.pool.target.int8), folder)
        self._engine.compile(context.pool.remaining())

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        self._context.pool.remaining()
        return self._engine.run({name: inputs[name] for name in self._inputs} | {SWITCHES: self._switches})

    def close(self) -> None:
        self._engine.close()
        shutil.rmtree(self._engine.folder, ignore_errors=True)

    def severity(self, active: Collection[Site], cases: Sequence[Case], *, free_running: bool = False) -> float:
        """The part of the gate's error that is used."""
        context = self._context
        self._switch(active)
        if free_running:
            return drift(
                context.reference, self, [case.inputs() for case in cases], context.state, context.limits
            ).severity
        return compare(map(self._pair, cases), context.limits).severity

    def task_severity(self, active: Collection[Site], cases: Sequence[Case]) -> float:
        """The like for the task's own measure of error, which is a mean over objects. It is 0 if there is none."""
        self._switch(active)
        errors = np.concatenate([self._measure_objects(case) for case in cases])
        return math.sqrt(max(errors.mean(), 0)) if errors.size else 0.0

    def choose_telling(self, cases: Sequence[Case], count: int) -> list[Case]:
        """The cases with the most error when everything is in INT8, and those with the most objects."""
        self._switch(self._sites)
        worst = sort_by_error(self._context, cases, self._answer)[:count]
        crowded = sorted(cases, key=lambda case: -self._measure_objects(case).size)[:count]
        crowded = [case for case in crowded if self._measure_objects(case).size]
        return list(dict.fromkeys([*worst[: count - len(crowded) // 2], *crowded]))

    def _measure_objects(self, case: Case) -> Array:
        if self._context.object_errors and (self._switches.tobytes(), case) not in self._object_errors:
            self._answer(case)
        return self._object_errors.get((self._switches.tobytes(), case), np.zeros(0))

    def _answer(self, case: Case) -> Tensors:
        answer = self.run(case.inputs())
        if measure := self._context.object_errors:
            self._object_errors[self._switches.tobytes(), case] = measure(case.shapes, case.expected(), answer)
        return answer

    def _switch(self, active: Collection[Site]) -> None:
        wanted = set(active)
        switches = np.array([site in wanted for site in self._sites])
        if not np.array_equal(switches, self._switches):
            self._switches, self._pairs = switches, {}

    def _pair(self, case: Case) -> tuple[str, Tensors, Tensors]:
        """Small answers are kept, since their cases are dealt into several groups."""
        pair = self._pairs.get(case) or self._context.reference.pair(case, self._answer(case))
        if case.values <= MOST_DEALT_VALUES:
            self._pairs[case] = pair
        return pair

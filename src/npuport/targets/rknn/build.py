"""Compiles one NPU stage and runs it on the simulator."""

import contextlib
import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from signal import SIGKILL, SIGTERM

import numpy as np

from npuport import build_cache
from npuport.arrays import Array, Tensors
from npuport.bundle.folder import digest
from npuport.bundle.manifest import Estimate, Stage
from npuport.errors import InputError
from npuport.isolation import ChildError
from npuport.npz import read_npz, write_npz
from npuport.operators.registry import Operator
from npuport.runtime.rockchip.engine import RknnEngine
from npuport.targets.protocol import BuildError, Compiled
from npuport.targets.rknn.compiler import WORKER, Simulator
from npuport.targets.rknn.log import Log, cause, find_crashed_rule, find_refused_nodes, list_alarm_lines, read_log
from npuport.targets.rknn.operators import OPERATORS_BY_CHIP
from npuport.targets.rknn.simulator import REBUILD_SECONDS
from npuport.toolchain import Toolchain

# By the compiler's rule in which toolkit 2.5.0 crashes, the rewrites that take away what the rule looks for.
_CURES = {"fuse_pad_into_conv": ("pad_into_conv",)}

logger = logging.getLogger(__name__)


class RknnBuild:
    def __init__(self, stage: Stage, folder: Path, toolchain: Toolchain, operators: Sequence[Operator] = ()) -> None:
        self.stage, self.folder = stage, folder
        self._toolchain = toolchain
        self._source, self._file = folder / str(stage.source), folder / stage.file
        self._simulator: Simulator | None = None
        facts = [digest(self._source), digest(WORKER), stage.options, str(toolchain)]
        facts += [digest(each.library) for each in operators]
        calls = [call.model_dump() for call in stage.operators]
        self._plugins = [
            {"op_type": each.op_type, "library": str(each.library), "gpu": each.device == "gpu", "calls": calls}
            for each in operators
        ]
        self._key = build_cache.key_of([json.dumps(facts).encode()])

    def compile(self, seconds: float) -> Compiled:
        text, error = self._recall() or self._compile(seconds)
        log = read_log(text)
        if error:
            message = f"the compiler failed: {cause(error)}"
            nodes, rule = dict.fromkeys(find_refused_nodes(error), message), find_crashed_rule(error)
            cures = _CURES.get(str(rule), ())
            raise BuildError(message, log.text, rules=log.rules, nodes=nodes, crashed_in=rule, cures=cures)
        self._check_layers(log)
        expected = [f"type = {plugin['op_type']}, it will be treated as a custom operator" for plugin in self._plugins]
        if alarms := [alarm for alarm in log.alarms if not any(words in alarm for words in expected)]:
            logger.debug("%s", list_alarm_lines(log.text)[0])
            raise BuildError(f"the compiler warns that a board would fail: {alarms[0]}", log.text, rules=log.rules)
        estimate = Estimate(cycles=log.cycles, round_trips=log.round_trips)
        return Compiled(log.text, log.layers, estimate, log.rules, log.memory)

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        key = build_cache.key_of([self._key.encode(), *(np.ravel(array).data for array in inputs.values())])
        if entry := build_cache.fetch(key):
            with contextlib.suppress(InputError):
                return read_npz(entry / "outputs.npz")
        try:
            simulator = self._simulator or self._start(REBUILD_SECONDS, None)
            outputs = RknnEngine(self.stage, simulator).run(inputs)
        except ChildError as error:
            self.close()
            raise BuildError(f"the simulator failed: {cause(str(error))}", hung=error.hung) from None
        build_cache.store(key, lambda entry: write_npz(entry / "outputs.npz", outputs))
        return outputs

    def close(self) -> None:
        simulator, self._simulator = self._simulator, None
        if simulator is not None:
            simulator.release()

    def _check_layers(self, log: Log) -> None:
        """The simulator runs any layer, so only the table shows one that would keep the file from loading."""
        chip = self.stage.options["target_platform"]
        if not log.has_table:
            raise BuildError(f"the compiler printed no layer table to check against the operators of {chip}", log.text)
        custom = {plugin["op_type"] for plugin in self._plugins}
        layers = (layer for layer in log.layers if layer.op not in custom)
        if faults := [(layer, fault) for layer in layers if (fault := OPERATORS_BY_CHIP[chip].find_fault(layer))]:
            # A conversion is only the consequence of a layer beside it.
            faults = [(layer, fault) for layer, fault in faults if "DataConvert" not in layer.op] or faults
            nodes = {layer.node: fault for layer, fault in faults if layer.node is not None}
            raise BuildError(f"{faults[0][1]} ({chip})", log.text, rules=log.rules, nodes=nodes)

    def _start(self, seconds: float, export: Path | None) -> Simulator:
        simulator = self._simulator = Simulator(self._toolchain, self._plugins)
        simulator.build(self._source, self.stage.options, seconds, export)
        return simulator

    def _compile(self, seconds: float) -> tuple[str, str]:
        """The log, and the error if there was one."""
        try:
            text, error = self._start(seconds, self._file).log(), ""
        except ChildError as failure:
            text, error = self._simulator.log() if self._simulator else "", str(failure)
            self.close()
            if failure.hung:
                log = read_log(text)
                raise BuildError(f"the compiler hung: {error}", log.text, hung=True, rules=log.rules) from None
            # A lack of memory or disk says nothing of the next try.
            ended = failure.kind == "crashed" and (failure.status >= 0 or -failure.status in (SIGKILL, SIGTERM))
            if ended or not {"MemoryError", "OSError"}.isdisjoint(failure.types):
                return text, error

        def fill(entry: Path) -> None:
            (entry / "result.json").write_text(json.dumps([text, error, not error and digest(self._file)]))
            if not error:
                shutil.copyfile(self._file, entry / "stage.rknn")

        build_cache.store(self._key, fill)
        return text, error

    def _recall(self) -> tuple[str, str] | None:
        if entry := build_cache.fetch(self._key):
            with contextlib.suppress(OSError, ValueError):
                text, error, expected = json.loads((entry / "result.json").read_bytes())
                if error or digest(shutil.copyfile(entry / "stage.rknn", self._file)) == expected:
                    return text, error
            shutil.rmtree(entry, ignore_errors=True)
        return None

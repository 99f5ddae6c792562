"""A target whose engine is ONNX Runtime, with faults seeded in it, so that the loop can be tested in milliseconds."""

import onnx_ir as ir

from npuport.bundle.manifest import Estimate
from npuport.graph.ir.values import shape
from npuport.runtime.cpu import CpuEngine
from npuport.targets.cpu import CpuBuild
from npuport.targets.protocol import BuildError, Compiled
from npuport.targets.rknn.int8 import SCHEME
from npuport.targets.rknn.support import RknnSupport


def pairs(part, first, second):
    """The `second` nodes that read a `first` node, where a compiler could fuse the two."""
    return [
        node
        for node in part.graph
        for value in node.inputs
        if node.op_type == second and value and value.producer() and value.producer().op_type == first
        if not value.is_graph_output()
    ]


def crash_on(op_type, **details):
    def fault(part, settings):
        if any(node.op_type == op_type for node in part.graph):
            raise BuildError(f"the compiler failed on {op_type}", "the vendor's log", **details)

    return fault


def miscompile(op_type, into):
    def fault(part, settings):
        for node in part.graph:
            if node.op_type == op_type:
                node.op_type = into

    return fault


def bad_fusion(first, second, into, rule=None):
    def fault(part, settings):
        found = [] if rule in settings.disabled_rules else pairs(part, first, second)
        for node in found:
            node.op_type = into
        return rule if found else None

    return fault


class SeededBuild(CpuBuild):
    def __init__(self, part, settings, folder, faults):
        self._error, self._rules = None, ()
        try:
            self._rules = tuple(filter(None, [fault(part, settings) for fault in faults]))
        except BuildError as error:
            self._error = error
        super().__init__(part, folder)
        self.stage = self.stage.model_copy(update={"device": "npu"})

    def compile(self, seconds):
        if self._error:
            raise self._error
        self._engine = CpuEngine(self.folder / self.stage.file, threads=1, optimise=False)
        return Compiled("the vendor's log", estimate=Estimate(cycles=1, round_trips=0), rules=self._rules)

    def run(self, inputs):
        return self._engine.run(inputs)


class SeededTarget:
    name, device, engine = "rk3588", "npu", "ONNX Runtime with seeded faults"
    needed_rules = speed_rules = ()
    has_fp16, has_float32, has_open_axes, int8 = True, False, False, SCHEME
    has_onnxruntime, has_plugins, latency = True, True, RknnSupport("rk3588").latency

    def __init__(self, *faults):
        self.faults, self.tools, self.builds = faults, {}, 0

    def refusal(self, node):
        return "its size depends on the input's values" if None in map(shape, node.outputs) else None

    def slow(self, node):
        return False

    def forecast_work(self, nodes, dtype):
        return []

    def stage(self, part: ir.Model, settings, folder):
        self.builds += 1
        return SeededBuild(part, settings, folder, self.faults)

"""Which nodes may be in an ncnn stage."""

from collections.abc import Sequence

import onnx_ir as ir

from npuport.bundle.manifest import Device
from npuport.graph.precision.int8.units import Scheme
from npuport.targets.latency import LatencyModel, Work
from npuport.targets.ncnn import lowering
from npuport.targets.ncnn.build import FP16
from npuport.targets.ncnn.operators.int8 import takes


class NcnnSupport:
    name = "ncnn"
    device: Device = "ncnn"
    has_fp16 = True
    has_float32 = True
    has_open_axes = True
    has_onnxruntime = True
    has_int8_weights = True
    rounding_rules: Sequence[str] = (FP16,)
    has_plugins = False
    latency: LatencyModel | None = None
    int8 = Scheme(takes, stored=False, rules=("single_step",))
    needed_rules: Sequence[str] = (
        "by_definition",
        "batch_statistics",
        "idle_outputs",
        "einsum",
        "masked_assignment",
        "constant_indices",
        "constant_scatter",
        "hardmax",
        "col2im",
        "lp_pool",
        "dilated_pool",
        "sequence_lengths",
        "fourier",
        "pixel_shuffle",
        "unusual_resize",
    )
    speed_rules: Sequence[str] = ()

    def refusal(self, node: ir.Node) -> str | None:
        return lowering.refusal(node)

    def slow(self, node: ir.Node) -> bool:
        return False

    def forecast_work(self, nodes: Sequence[ir.Node], dtype: str) -> list[Work]:
        return []

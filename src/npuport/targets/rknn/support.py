"""Which nodes may be in an NPU stage. The vendor's lists contradict each other, so a real build has the last word."""

from collections.abc import Sequence

import onnx_ir as ir

from npuport.bundle.manifest import Device
from npuport.graph.ir.values import attribute, dtype, is_constant, shape
from npuport.graph.rewrites.forms import LONGEST_SIDE
from npuport.operators.registry import is_custom
from npuport.runtime.rockchip.chips import CHIPS
from npuport.targets.latency import LatencyModel, Work
from npuport.targets.rknn.int8 import INT8_ONLY_SCHEME, SCHEME
from npuport.targets.rknn.speed import SPEED_RULES, slow
from npuport.targets.rknn.timing.forecast import forecast_work
from npuport.targets.rknn.timing.rates import find_array_size, find_latency_model

# Each removes operators that the runtime lacks, or forms that the compiler gets wrong. A rule comes before those that
# take what it writes.
NEEDED_RULES: tuple[str, ...] = (
    "by_definition",
    "batch_statistics",
    "idle_outputs",
    "einsum",
    "masked_assignment",
    "nan_guard",
    "finite_mask",
    "constant_indices",
    "constant_scatter",
    "col2im",
    "lp_pool",
    "small_integers",
    "computed_gather",
    "cumsum",
    "trilu",
    "rnn_as_gru",
    "sequence_lengths",
    "deform_conv",
    "grid_sample",
    "fourier",
    "volume_conv",
    "long_conv",
    "patch_embedding",
    "wide_matmul",
    "reductions",
    "rms_division",
    "elementwise",
    "rms_epsilon",
)

# What is handed to the compiler. Toolkits 2.3.2 and 2.5.0 build and simulate almost any other operator too (Sign, Or,
# Trilu, GridSample), as a CPU layer that no runtime lists. operators.py checks the layers that it makes of these.
OPERATORS = frozenset(
    """
    Add And AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose Cos DepthToSpace Div Elu Equal Erf Exp
    Expand Flatten Floor GRU Gather Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSigmoid HardSwish
    Identity InstanceNormalization LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax
    LpNormalization MatMul Max MaxPool MeanVarianceNormalization Min Mish Mul PRelu Pad Pow ReduceMax ReduceMean
    ReduceMin ReduceSum Relu Reshape Resize Sigmoid Sin Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Tanh
    Tile Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)
# The NPU holds a bool as 0 or 1 in fp16. It would round other integers, from 2049 up.
_TYPES = ("float16", "float32", "float64", "bool")
# The inputs that are a layer's weights or settings. The simulator takes computed ones too; no manual says a board does.
_SETTINGS = {
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization", "LayerNormalization"), slice(1, None)),
    **dict.fromkeys(("Clip", "ConvTranspose", "PRelu", "Pad", "Resize"), slice(1, None)),
    **dict.fromkeys(("GRU", "LSTM"), slice(1, 4)),
}


def _count_classes(softmax: ir.Node) -> int:
    sizes = shape(softmax.inputs[0])
    return sizes[attribute(softmax, "axis", -1)] if sizes else 0


class RknnSupport:
    device: Device = "npu"
    has_float32 = False
    has_open_axes = False
    has_int8_weights = False
    rounding_rules: Sequence[str] = ()
    has_plugins = True
    needed_rules: Sequence[str] = NEEDED_RULES
    speed_rules: Sequence[str] = SPEED_RULES

    def __init__(self, name: str) -> None:
        self.name, self.has_fp16 = name, CHIPS[name].fp16
        self.has_onnxruntime = not CHIPS[name].mini_runtime
        self.latency: LatencyModel | None = find_latency_model(name)
        self.int8 = SCHEME if self.has_fp16 else INT8_ONLY_SCHEME

    def refusal(self, node: ir.Node) -> str | None:
        if is_custom(node):
            return "RKNNLite cannot register a custom operator, so in Python it runs between stages"
        if node.domain or node.op_type not in OPERATORS:
            return "the NPU's runtime lacks this operator"
        if not all(is_constant(value) for value in node.inputs[_SETTINGS.get(node.op_type, slice(0))] if value):
            return "its weights or settings are computed"
        if node.op_type in ("Softmax", "LogSoftmax") and _count_classes(node) > LONGEST_SIDE:
            return f"a softmax over more than {LONGEST_SIDE} classes is reported to be wrong on a board"
        computed = [value for value in (*node.inputs, *node.outputs) if value and value.name and not is_constant(value)]
        for value in computed:
            sizes, kind = shape(value), dtype(value)
            if sizes is None:
                return "its size depends on the input's values"
            if 0 in sizes:
                return "it has an empty tensor"
            if kind is None or kind.name not in _TYPES:
                return f"it computes with {kind}"
        return None

    def slow(self, node: ir.Node) -> bool:
        return slow(node)

    def forecast_work(self, nodes: Sequence[ir.Node], dtype: str) -> list[Work]:
        return list(forecast_work(nodes, dtype, find_array_size(self.name, dtype)))

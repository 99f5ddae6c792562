"""Which nodes a Rockchip NPU runs in INT8."""

from dataclasses import replace

import onnx_ir as ir

from npuport.graph.precision.int8.units import Scheme, weight_axis

# Norms, Softmax, recurrent layers and products of two computed tensors stay in fp16, as in the vendor's own INT8.
_UNWEIGHTED = frozenset(
    """
    Add AveragePool BatchNormalization Clip Concat DepthToSpace Div Elu Erf Flatten GlobalAveragePool GlobalMaxPool
    HardSigmoid HardSwish Identity LeakyRelu MaxPool Mish Mul PRelu Pad ReduceMax ReduceMean Relu Reshape Resize Sigmoid
    Slice Softplus SpaceToDepth Split Squeeze Sub Tanh Transpose Unsqueeze
    """.split()  # noqa: SIM905
)


def _takes(node: ir.Node) -> bool:
    if node.op_type in ("Conv", "ConvTranspose"):
        return weight_axis(node) is not None
    return not node.domain and node.op_type in _UNWEIGHTED


SCHEME = Scheme(
    _takes,
    stored=True,
    # The compiler makes convolutions of matrix products itself, but on INT8 ones it aborts or hangs (2.5.0).
    # A wide kernel it splits into parts that run in fp16.
    rules=("single_step", "product_as_conv", "wide_kernel"),
    # It leaves an fp16 Concat with an INT8 result, on which the compiler crashes (2.5.0).
    disabled_rules=("remove_dataconvert_for_q_op",),
    # In the attention of YOLO11, it leaves a scale by channel on the wrong axis, and the simulator fails (2.5.0).
    suspect_rules=("swap_exdataconvert_transpose",),
    widening_rules=("fuse_concat_conv",),
)

# For the chips without fp16.
INT8_ONLY_SCHEME = replace(
    SCHEME,
    # The convolutions that these make are in fp16, and the build then fails (2.5.0).
    disabled_rules=(*SCHEME.disabled_rules, "fuse_concat_conv", "seperate_conv_split"),
    repairs=("channel_shuffle", "pixel_shuffle", "selection_as_conv", "affine_as_conv", "average_as_conv"),
)

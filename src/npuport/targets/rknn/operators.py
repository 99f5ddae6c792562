"""The layers that each chip's runtime has, from the vendor's operator list (SDK 2.3.2).

The compiler exports any other layer without complaint and the simulator runs it, but `rknn_init` fails on the board.
Names are those of the compiler's layer table, where "ex" marks the vendor's own operators.
"""

import re
from dataclasses import dataclass

from npuport.targets.protocol import Layer


@dataclass(frozen=True)
class Operators:
    cpu: frozenset[str]
    npu: frozenset[str] | None = None
    """For an NPU that takes these in INT8 and nothing else. For the others, the compiler's placement is trusted."""

    def find_fault(self, layer: Layer) -> str | None:
        """Why the chip cannot run this layer, if it cannot."""
        if layer.on_cpu and layer.op not in self.cpu:
            return f"the compiler leaves {layer.op} on the CPU, where this chip's runtime lacks it"
        if self.npu is None:
            return None
        if layer.dtype != "int8":
            return f"the compiler gives {layer.op} the type {layer.dtype}, and this chip computes in INT8 only"
        # A fused layer is named after its parts, such as ConvAddRelu or ConvExSwish.
        if not layer.on_cpu and not re.fullmatch(f"({'|'.join(self.npu)})+", layer.op, re.IGNORECASE):
            return f"the compiler puts {layer.op} on the NPU, and this chip's operator list lacks it"
        return None


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FULL_CPU = _names(
    """
    Add And ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose ConvTransposePad Cos
    DataConvert DepthToSpace Div Equal Erf Exp Expand Flatten Floor GRU Gather GatherElements Greater GreaterOrEqual
    InstanceNormalization LayerNormalization Less LessOrEqual Log LogSoftmax LpNormalization MatMul Max MaxPool
    MaxRoiPool MaxUnpool Min Mod Mul Not OneHot Pad PassThrough Pow ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum
    Reorg Reshape ReshapeTranspose Resize ReverseSequence RoiAlign Round ScatterND Sigmoid Sin Slice Softmax
    SoftmaxMask SpaceToDepth Split Sqrt Squeeze Sub Tanh Tile TopK Transpose TransposeReshape Upsample Where
    exDataConvert exGRU exGelu exGlu exHardSwish exLRN exLayerNorm exMeanVarianceNormalization exMish exNorm exProposal
    exRMSNorm exSoftmax13 exSoftmaxMask exSwish exSwooshL exSwooshR exWindow
    """
)
_MINI_CPU = _names("Concat DataConvert Div Exp Gather ReduceL2 ReduceMax Reshape ScatterND Softmax exLayerNorm")
_RV1106B_NPU = _names(
    """
    Add BatchNormalization Clip Concat Conv ConvTranspose Elu Expand GlobalMaxPool HardSigmoid HardSwish LeakyRelu Max
    MaxPool Mul PRelu Pad Relu Reshape Resize Sigmoid Slice Softmax Softplus Split Sub Tanh Tile Transpose exGelu exGlu
    exMatMul exMish exSoftmax13 exSoftmaxMask exSwish exWindow
    """
)
_RV1106_NPU = _RV1106B_NPU | _names("AveragePool GlobalAveragePool Hardmax LSTM Min Pow exLSTM exSDPAttention")

OPERATORS_BY_CHIP = {
    **dict.fromkeys(("rk3588", "rk3576", "rk3568", "rk3566", "rk3562", "rv1126b"), Operators(_FULL_CPU)),
    **dict.fromkeys(("rv1106", "rv1103"), Operators(_MINI_CPU, _RV1106_NPU)),
    **dict.fromkeys(("rv1106b", "rv1103b"), Operators(_MINI_CPU, _RV1106B_NPU)),
}

"""BatchNormalization(x) in training mode = InstanceNormalization(x, with the batch moved behind the channels)"""

import onnx_ir as ir

from npuport.graph.ir.builder import Builder
from npuport.graph.ir.values import attribute
from npuport.graph.rewrites.forms import fixed, not_fixed_float
from npuport.graph.rewrites.rule import Rule


def _check(node: ir.Node) -> str | None:
    return not_fixed_float(node) if attribute(node, "training_mode") else "it uses stored statistics"


def _rewrite(b: Builder, node: ir.Node) -> list[ir.Value]:
    x, scale, shift, *stored = node.inputs
    (batch, channels, *_), momentum = fixed(x), attribute(node, "momentum", 0.9)
    rows = b.reshape(b.transpose(b.reshape(x, [batch, channels, -1]), [1, 0, 2]), [1, channels, -1])
    y = b.op("InstanceNormalization", rows, scale, shift, epsilon=attribute(node, "epsilon"))
    mean = b.op("ReduceMean", rows, b.ints([2]))
    centred = b.op("Sub", rows, mean)
    variance = b.op("ReduceMean", b.op("Mul", centred, centred), b.ints([2]))
    running = [
        b.op("Add", b.op("Mul", old, b.like(momentum, x)), b.op("Mul", b.reshape(new, [-1]), b.like(1 - momentum, x)))
        for old, new in zip(stored, (mean, variance), strict=True)
    ]
    results = [b.reshape(b.transpose(b.reshape(y, [channels, batch, -1]), [1, 0, 2]), fixed(x)), *running]
    return results[: len(node.outputs)]


RULE = Rule("batch_statistics", "normalized by the batch's own statistics", ("BatchNormalization",), _check, _rewrite)

"""From a stage's graph to ncnn layers, node by node."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npuport.bundle.manifest import OpenShape, Wire
from npuport.graph.ir.inference import breaks_standard
from npuport.graph.ir.tables import count_table_rows
from npuport.graph.ir.values import dimensions, dtype, is_constant, is_used, shape
from npuport.targets.ncnn.integers import EXACT, may_be_inexact
from npuport.targets.ncnn.network.layout import interface
from npuport.targets.ncnn.network.net import Blob, Tensor, held
from npuport.targets.ncnn.network.scope import Scope
from npuport.targets.ncnn.network.sizes import Dims, Unsupported, are_fixed, product
from npuport.targets.ncnn.operators import PATTERNS, lowering_of
from npuport.targets.ncnn.operators.arithmetic import is_integer
from npuport.targets.protocol import BuildError


@dataclass(frozen=True)
class Lowered:
    scope: Scope
    inputs: dict[Blob, Wire]
    outputs: dict[Blob, Wire]
    index_checks: dict[Blob, str]
    """Blobs of one value, which is not 0 where an index of the named node is outside its axis."""


def refusal(node: ir.Node) -> str | None:
    """Found by lowering the node alone. Its integers are bounded here, where the whole graph is around it."""
    if may_be_inexact(node):
        return f"its integers can pass {EXACT:,} on other inputs, and ncnn would round them to float32"
    try:
        _lower_node(Scope(), node, fuse=False)
    except Unsupported as reason:
        return str(reason)
    return None


def lower(model: ir.Model, full_precision: Collection[str], fuse: bool, prefers_gemm: bool = False) -> Lowered:
    scope = Scope(full_precision)
    scope.prefers_gemm = prefers_gemm
    inputs: dict[Blob, Wire] = {}
    outputs: dict[Blob, Wire] = {}
    try:
        for value in model.graph.inputs:
            blob, wire = _input(scope, value)
            inputs[blob] = wire
        for node in model.graph:
            _lower_node(scope, node, fuse)
        for value in model.graph.outputs:
            x = scope.tensor(value)
            scope.node, scope.exact = value.producer(), is_integer(value) or bool(x.blob and x.blob.layer.exact)
            mat = interface(x.dims)
            # Marks the result as read, so that nothing is fused over it. It is no layer of the file.
            outputs[scope.add("Output", [scope.view(x, mat)], mat, {0: len(outputs)})] = _wire(value, x.dims, "float32")
        index_checks = {
            scope.add("Output", [blob], (1,), {0: len(outputs) + number}): name
            for number, (blob, name) in enumerate(scope.index_checks.items())
        }
    except Unsupported as reason:
        place = f'{scope.node.op_type} "{scope.node.name}"' if scope.node else "an input"
        raise BuildError(f"ncnn cannot take {place}: {reason}.") from None
    return Lowered(scope, inputs, outputs, index_checks)


def _lower_node(scope: Scope, node: ir.Node, fuse: bool) -> None:
    if (lowering := lowering_of(node)) is None:
        raise Unsupported("ncnn has no layers for this operator")
    used = [value for value in node.outputs if is_used(value)]
    for value in (*node.inputs, *used):
        if value is not None and ((kind := dtype(value)) is None or kind.kind not in "fiub"):
            raise Unsupported(f"it computes with {kind}")
    if any(0 in (shape(value) or ()) for value in used):
        raise Unsupported("it has an empty tensor")
    scope.node = node
    # fp16 would round whole numbers from 2049 up.
    counts = any(is_integer(value) and not is_constant(value) for value in (node.inputs[0], *node.outputs))
    scope.exact = counts or node.name in scope.full_precision
    first = scope.tensor(node.inputs[0])
    fused = (pattern(scope, node, first) for op_type, pattern in PATTERNS if fuse and op_type == node.op_type)
    try:
        found = next(filter(None, fused), None) or lowering(scope, node, first)
    except (ArithmeticError, LookupError, ValueError) as error:
        # ONNX Runtime is laxer than the standard about ranks and attributes. On a valid node, this is our own bug.
        if not breaks_standard(node):
            raise
        raise Unsupported(f"its operands have an unusual form ({error})") from error
    results = dict(zip(node.outputs, [found] if isinstance(found, Tensor) else found or (), strict=False))
    for value in used:
        if (result := results.get(value)) is None:
            raise Unsupported("ncnn's layer lacks one of its outputs")
        scope.tensors[value] = _checked(scope, value, result)


def _checked(scope: Scope, value: ir.Value, x: Tensor) -> Tensor:
    """With the sizes that ONNX's inference has found, where those are fixed."""
    inferred = dimensions(value)
    if inferred is not None and len(inferred) != len(x.dims):
        raise Unsupported(f"its result has {len(inferred)} axes, and ncnn's would have {len(x.dims)}")
    pairs = zip(x.dims, inferred or x.dims, strict=True)
    x = x.reshaped([scope.sizes.same(dim, size) if isinstance(size, int) else dim for dim, size in pairs])
    if x.blob is not None and not x.blob.name:
        x.blob.name = str(value.name)
    return x


def _input(scope: Scope, value: ir.Value) -> tuple[Blob, Wire]:
    """Embed reads int32, which no layer can make. So such an input is int32, and a table gives its floats."""
    scope.exact = is_integer(value)
    x = scope.tensor(value)
    assert x.blob is not None
    if not is_integer(value) or not (rows := count_table_rows(value)):
        return x.blob, _wire(value, x.dims, "float32")
    count, scope.limits[str(value.name)] = product(x.dims), rows
    tokens = scope.view(x, (count,))
    floats = scope.add("Embed", [tokens], (count, 1), {0: 1, 1: rows, 3: rows}, np.arange(rows)[:, None])
    scope.indices[floats], scope.tensors[value] = tokens, held(floats, x.dims)
    return x.blob, _wire(value, x.dims, "int32")


def _wire(value: ir.Value, dims: Dims, held_as: str) -> Wire:
    def opened(sizes: Dims) -> OpenShape:
        return tuple(int(size) if are_fixed(size) else None for size in sizes)

    kind = np.dtype(dtype(value)).name
    return Wire(
        name=str(value.name), dtype=kind, shape=opened(dims), engine_shape=opened(interface(dims)), engine_dtype=held_as
    )

"""Compares a plan's build with the original, layer by layer."""

import contextlib
import math
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array, Shape, Tensors
from npuport.bundle.manifest import Device
from npuport.graph.cost import macs
from npuport.graph.ir.inference import set_dimensions
from npuport.graph.ir.values import dtype, is_used, open_shape, shape
from npuport.graph.layer_diff import contrast, given, squares
from npuport.graph.precision.fp16.probe import REARRANGING
from npuport.graph.precision.int8.equalization import gain
from npuport.graph.precision.int8.units import Scheme, find_units
from npuport.graph.simplify.prepare import settle
from npuport.operators.registry import operators_in
from npuport.parity.layers import Arithmetic, LayerError, LayerErrors
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.lowering import Lowering
from npuport.porting.plan import Plan
from npuport.runtime.pipeline import Pipeline
from npuport.targets.isolated_onnx import IsolatedOnnx
from npuport.targets.protocol import Support

Feed = Callable[[], Tensors]

# These compute nothing, so they count with the layer that reads them.
_MOVING = REARRANGING | {"Cast", "Pad", "Slice", "Split"}


def fused_results(nodes: Sequence[ir.Node]) -> Iterator[ir.Value]:
    """What is left of these nodes' tensors once each activation is fused with the layer before it."""
    units = find_units(nodes, Scheme(lambda node: node.op_type not in _MOVING, stored=True))
    inner = {value for unit in units for value in unit.inner}
    results = (value for node in nodes if node.op_type not in _MOVING for value in node.outputs)
    return (value for value in results if is_used(value) and value not in inner)


def arithmetic(node: ir.Node, on_cpu: bool, target: Support | None, in_int8: Collection[str], plan: Plan) -> Arithmetic:
    if on_cpu or target is None or node.name in plan.full_precision:
        return "float32"
    if node.name in in_int8:
        return "int8"
    return "fp16" if not target.has_float32 or node.name in plan.fp16_arithmetic else "float32"


class Layers:
    """The layers of a plan whose results the original has too, for inputs of these shapes."""

    def __init__(self, lowering: Lowering, plan: Plan, shapes: Mapping[str, Shape]) -> None:
        self._lowering, self._plan, self._shapes = lowering, plan, shapes
        self._originals = {str(value.name): value for node in lowering.prepared.graph for value in node.outputs}
        sizes, chosen = _sizes(lowering.prepared, shapes), set(plan.int8.nodes if plan.int8 else ())
        self._sizes = {
            name: sizes[name]
            for node in lowering.graph(plan).graph
            for value in node.outputs
            if sizes.get(name := str(value.name)) and dtype(value) == "float32"
            if open_shape(value) == open_shape(self._originals[name])
        }
        self._gains = {str(value.name): gain(value) for node in lowering.graph(plan).graph for value in node.outputs}
        self.tensors: list[str] = []
        for nodes in (part.nodes for part in lowering.parts(plan) if not part.on_cpu):
            # Exposing a tensor inside an INT8 layer would change how the layer is quantized.
            units = find_units([node for node in nodes if node.name in chosen], lowering.target.int8) if chosen else ()
            inner = {value for unit in units for value in unit.inner}
            self.tensors += [str(v.name) for v in fused_results(nodes) if v.name in self._sizes and v not in inner]

    def exposing(self, most_values: int, step: int = 1) -> Plan:
        """The plan with every `step`th tensor exposed. To stay near `most_values`, large ones are taken more rarely."""
        sizes = {name: self._sizes[name] for name in self.tensors[::step] if name not in self._plan.exposed}
        quota, credit, kept = float(max(sizes.values(), default=0)), 0.0, []
        while sum(min(size, quota) for size in sizes.values()) > most_values:
            quota *= 0.8
        for name, size in sizes.items():
            if (credit := credit + min(quota / size, 1)) >= 1:
                credit -= 1
                kept.append(name)
        return self._plan.adding(exposed=kept)

    def compare(
        self, deployment: CompiledPlan, feeds: Sequence[Feed], engine: str, unfused: Collection[str] = ()
    ) -> LayerErrors:
        """Of each tensor that the deployment's stages return. `unfused` names nodes of its graph."""
        returned = {wire.name for build in deployment.builds for wire in build.stage.outputs}
        tensors = [name for name in self._sizes if name in returned]
        built = {str(value.name): value for node in deployment.model.graph for value in node.outputs}
        on_cpu = {node for part in deployment.parts if part.on_cpu for node in part.nodes}
        in_int8, ends = set(self._plan.int8.nodes if self._plan.int8 else ()), set(tensors)
        layers = []
        for name, (size, *errors) in zip(tensors, self._squares(deployment, tensors, feeds), strict=True):
            if not math.isfinite(size):  # a mask
                continue
            original = _nodes_of(self._originals[name], ends)
            kinds = tuple(node.op_type for node in original)
            head = _head(nodes := _nodes_of(built[name], ends))
            own, accumulated = (_nrmse(error, size) for error in errors)
            device: Device = "cpu" if head in on_cpu else self._lowering.target.device
            layer = LayerError(
                name=str(_head(original).name),
                operators=tuple(kind for kind in kinds if kind not in _MOVING) or kinds,
                tensor=name,
                device=device,
                precision=arithmetic(head, head in on_cpu, self._lowering.target, in_int8, self._plan),
                own=own,
                accumulated=accumulated,
                unfused=any(node.name in unfused for node in nodes),
            )
            layers.append(layer)
        skipped = len(set(self.tensors) - ends)
        notes = [f"{skipped} layers are not shown on their own: each counts with the next one."] if skipped else []
        return LayerErrors(
            emulated=False,
            engine=engine,
            samples=len(feeds),
            shapes=dict(self._shapes),
            layers=tuple(layers),
            notes=tuple(notes),
        )

    def _squares(self, deployment: CompiledPlan, tensors: Sequence[str], feeds: Sequence[Feed]) -> Array:
        total = np.zeros((len(tensors), 3))
        if not tensors:
            return total
        pipeline = Pipeline([(build.stage, build) for build in deployment.builds])
        with tempfile.TemporaryDirectory(dir=deployment.folder) as folder:
            ir.save(contrast(self._lowering.prepared, tensors), path := Path(folder, "contrast.onnx"))
            with contextlib.closing(IsolatedOnnx(path, operators_in(self._lowering.prepared.graph))) as reference:
                for feed in feeds:
                    found = pipeline.run(feed())
                    inputs = {str(value.name): found[str(value.name)] for value in self._lowering.prepared.graph.inputs}
                    inputs |= {given(name): found[name] / self._gains[name] for name in tensors}
                    total += squares(reference.run(inputs), tensors)
        return total


def _sizes(model: ir.Model, shapes: Mapping[str, Shape]) -> dict[str, int]:
    """The values in each tensor whose size follows from these shapes."""
    if any(shape(value) is None for value in model.graph.inputs):
        model = model.clone()
        for value in model.graph.inputs:
            set_dimensions(value, shapes[str(value.name)])
        settle(model)
    found = ((str(value.name), shape(value)) for node in model.graph for value in node.outputs)
    return {name: math.prod(sizes) for name, sizes in found if sizes is not None}


def _nodes_of(result: ir.Value, ends: Collection[str]) -> list[ir.Node]:
    """The nodes between a tensor and the nearest `ends` before it, the earliest first."""
    found: dict[ir.Node, None] = {}
    pending = [result]
    for value in pending:
        if (node := value.producer()) is not None and node not in found:
            found[node] = None
            pending.extend(each for each in node.inputs if each is not None and each.name not in ends)
    return list(reversed(found))


def _head(nodes: Sequence[ir.Node]) -> ir.Node:
    return max(nodes, key=lambda node: (macs(node), node.op_type not in _MOVING))


def _nrmse(error: float, size: float) -> float | None:
    """Where the original's tensor is all zeros, any error counts in full."""
    if not math.isfinite(error):
        return None
    return math.sqrt(error / size) if size else float(error > 0)

"""Finds the INT8 layers that save less time than the conversions around them take."""

import math
from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from npuport.graph.ir.values import attribute, shape
from npuport.graph.partition import connected
from npuport.graph.precision.int8.units import Unit, weight_axis
from npuport.targets.latency import Work
from npuport.targets.protocol import Support

# A conversion reads or writes each value once in INT8, and once in fp16.
CONVERTED_BYTES = 3
# Where no time is predicted, an INT8 layer needs this many multiply-accumulates for each value that it converts, and
# this many in all. Both are assumed. A depthwise 3×3 convolution has 4.5 for each value.
LEAST_MACS_A_VALUE, LEAST_MACS = 6, 2**12


def find_unprofitable(units: Sequence[Unit], target: Support) -> list[Unit]:
    """Single units, and whole connected groups, without which the predicted time is shorter."""
    if not (model := target.latency):
        return []
    gains = {
        unit: model.milliseconds(target.forecast_work(unit.nodes, "fp16"))
        - model.milliseconds(target.forecast_work(unit.nodes, "int8"))
        for unit in units
    }
    costs = {
        value: model.milliseconds([Work(bytes=CONVERTED_BYTES * math.prod(shape(value) or ()), layers=1)])
        for unit in units
        for value in (*unit.inputs, *unit.outputs)
    }
    narrow = {node for unit in units for node in unit.nodes}

    def drop_if_faster(group: Sequence[Unit]) -> bool:
        edges = {value for unit in group for value in (*unit.inputs, *unit.outputs)}
        without = narrow.difference(node for unit in group for node in unit.nodes)
        saved = sum(costs[value] * (_is_converted(value, narrow) - _is_converted(value, without)) for value in edges)
        if faster := saved > sum(gains[unit] for unit in group):
            narrow.intersection_update(without)
        return faster

    while True:
        kept = [unit for unit in units if unit.nodes[0] in narrow]
        islands = connected([node for unit in kept for node in unit.nodes])
        groups = [[unit for unit in kept if unit.nodes[0] in island] for island in islands]
        if not (sum(map(drop_if_faster, groups)) or sum(drop_if_faster([unit]) for unit in kept)):
            return [unit for unit in units if unit.nodes[0] not in narrow]


def find_too_small(units: Sequence[Unit], macs: Mapping[str, int]) -> list[Unit]:
    """For a target without a prediction, where each INT8 layer rounds its own input and returns floats."""

    def pays(node: ir.Node) -> bool:
        weights, axis = shape(node.inputs[1]) or (), weight_axis(node) or 0
        inputs = weights[1 - axis] * attribute(node, "group", 1) * math.prod(attribute(node, "strides", ()))
        is_dense = math.prod(weights) >= LEAST_MACS_A_VALUE * (inputs + weights[axis])
        return is_dense and macs.get(str(node.name), LEAST_MACS) >= LEAST_MACS

    return [unit for unit in units if unit.weighted and not pays(unit.nodes[0])]


def _is_converted(value: ir.Value, narrow: Collection[ir.Node]) -> bool:
    """The runtime converts a model's inputs and outputs in any case."""
    return len({node in narrow for node in (value.producer(), *value.consumers()) if node is not None}) > 1

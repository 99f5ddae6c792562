"""Measures the tensors of a graph on the user's samples, in memory that does not grow with their number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from npuport.arrays import Array
from npuport.graph.ir.values import attribute, shape
from npuport.graph.precision import gptq
from npuport.graph.precision.int8 import equalization, weights
from npuport.graph.precision.int8.ranges import Values
from npuport.graph.precision.int8.units import Unit
from npuport.porting.building.context import BucketContext
from npuport.porting.plan import Plan, Repair, Rewrite
from npuport.reference.activations import observe
from npuport.reference.cases import Case

Item = TypeVar("Item")

# These bound the time of a fit and the size of a plan. Early layers come first; the others have their bias corrected.
MOST_MOVED_WEIGHTS, MOST_MOVED_INPUTS = 2_000_000, 1200
PLACES_TO_MOVE, PLACES_FOR_BIAS = 6144, 768
# Tensors are fetched in several passes where one sample's would take more than this.
MOST_VALUES_AT_ONCE = 2**27


@dataclass(frozen=True)
class Calibration:
    seen: dict[str, Values]
    corrections: dict[str, str]


def equalize_channels(context: BucketContext, plan: Plan, cases: Sequence[Case]) -> Plan:
    """The plan with faint channels amplified, as far as the samples leave room."""
    model = context.lowering.graph(plan)
    chains = equalization.Chains(model, {*plan.cpu, *plan.cuts, *plan.exposed, *plan.full_precision})
    peaks: dict[ir.Value, Array] = {}
    for batch in _batches([value for value, _ in chains.tensors()], lambda value: [value]):
        for contents in observe(model, batch, cases, context.pool.scratch):
            context.pool.remaining()
            for value in batch:
                sizes = np.abs(contents[str(value.name)])
                peaks[value] = np.maximum(peaks.get(value, 0), sizes.max(axis=(0, *range(2, sizes.ndim))))
    if not (steps := equalization.choose_steps(chains, peaks)):
        return plan
    repair = Repair(
        kind="int8",
        action=f"Balanced the channels around {len(steps)} layers for INT8",
        reason="all channels of a tensor then share one scale",
        nodes=tuple(steps),
    )
    return plan.adding(repair, rewrites=[Rewrite(rule="balance", nodes=tuple(steps), arguments=tuple(steps.values()))])


def calibrate(context: BucketContext, model: ir.Model, units: Sequence[Unit], cases: Sequence[Case]) -> Calibration:
    moved = _movable(units)
    found = Calibration({}, {})
    for batch in _batches(units, lambda unit: (*unit.inner, *(unit.outputs or unit.inputs))):
        _measure(context, model, batch, cases, moved, found)
    return found


def _measure(
    context: BucketContext,
    model: ir.Model,
    units: Sequence[Unit],
    cases: Sequence[Case],
    moved: set[ir.Node],
    found: Calibration,
) -> None:
    tensors = dict.fromkeys(value for unit in units for value in unit.tensors)
    seen = {str(value.name): Values(len(cases)) for value in tensors}
    layers = [unit.nodes[0] for unit in units if unit.weighted and gptq.is_layer(unit.nodes[0])]
    patches: dict[ir.Node, list[Array]] = {node: [] for node in layers if node in moved or node.op_type == "Conv"}
    random = np.random.default_rng(0)
    for contents in observe(model, tensors, cases, context.pool.scratch):
        context.pool.remaining()
        for name, values in seen.items():
            values.add(contents[name])
        for node, parts in patches.items():
            count = -(-(PLACES_TO_MOVE if node in moved else PLACES_FOR_BIAS) // len(cases))
            parts.append(gptq.patches(node, contents[str(node.inputs[0].name)], count, random))  # type: ignore[union-attr]
    found.seen.update(seen)
    for node, parts in patches.items():
        inputs = np.concatenate(parts, axis=2)
        _, width, places = inputs.shape
        if np.isfinite(inputs).all():
            move = node in moved and 3 * width <= places
            found.corrections[str(node.name)] = weights.fit(node, inputs, move_weights=move)


def _batches(items: Sequence[Item], tensors: Callable[[Item], Sequence[ir.Value]]) -> list[list[Item]]:
    batches: list[list[Item]] = []
    room = 0
    for item in items:
        if room <= 0:
            batches.append([])
            room = MOST_VALUES_AT_ONCE
        batches[-1].append(item)
        room -= sum(int(np.prod(shape(value) or ())) for value in tensors(item))
    return batches


def _movable(units: Sequence[Unit]) -> set[ir.Node]:
    moved, room = set(), MOST_MOVED_WEIGHTS
    for node in (unit.nodes[0] for unit in units if unit.weighted):
        sizes = shape(node.inputs[1]) or ()
        size = int(np.prod(sizes))
        width = size // sizes[0] if node.op_type == "Conv" else sizes[0]
        if size <= room and width <= MOST_MOVED_INPUTS and width * attribute(node, "group", 1) <= 4 * MOST_MOVED_INPUTS:
            moved.add(node)
            room -= size
    return moved

"""One bucket of one graph on its way through the loop."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from npuport.bundle.manifest import Precision
from npuport.graph.precision.int8.record import Range
from npuport.parity.limits import Limits
from npuport.parity.record import ObjectErrors
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.custom_ops import apart
from npuport.porting.building.lowering import Lowering
from npuport.porting.building.nodes import describe, keep_on_cpu, names
from npuport.porting.building.pool import BuildPool
from npuport.porting.plan import Plan, Repair
from npuport.reference.cases import Case
from npuport.reference.model import Reference


@dataclass(frozen=True)
class PrecisionOptions:
    """What the user asked of the precision."""

    precision: Precision = "fp16"
    fp16: Sequence[str] = ()
    int8: Sequence[str] = ()
    """Patterns of the layers that are pinned to each precision."""
    budget: float = 1.0
    """The share of the gate's error that INT8 may use. It shrinks when the task's own gate fails."""
    fp16_arithmetic: bool | None = False
    """Whether to search for layers that can compute in fp16. With None, only if their kernels can be had here."""
    keeps_scales: bool = False
    """Whether a statically quantized model is first tried in INT8 with its own scales."""

    def tighten(self) -> "PrecisionOptions | None":
        """After a failed task gate: half the budget, twice, and then none. Pinned layers stay in INT8.

        With --precision int8 the budget is halved once, which lets the most sensitive layers stay in floats.
        """
        if self.precision == "fp16":
            return replace(self, keeps_scales=False) if self.keeps_scales else None
        if self.precision == "int8":
            return replace(self, budget=0.5) if self.budget == 1 else None
        budget = self.budget / 2 if self.budget > 0.3 else 0
        return replace(self, budget=budget) if budget or not self.int8 else None


@dataclass(frozen=True)
class BucketContext:
    lowering: Lowering
    macs: Mapping[str, int]
    """By node of the prepared graph."""
    cases: Sequence[Case]
    reference: Reference
    limits: Limits
    pool: BuildPool
    state: Mapping[str, str] = field(default_factory=dict)
    allow_cpu: bool = False
    options: PrecisionOptions = PrecisionOptions()
    takes_user_inputs: bool = False
    object_errors: ObjectErrors | None = None
    quantized: bool = False
    """Whether the original is quantized. Its graph is in floats here, and so differs from it by that rounding."""
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """The original's own, for each tensor that it rounds to INT8."""
    while_building: Callable[[], object] = lambda: None
    """Work that a later step needs. It is done while the first build compiles, in the thread that runs the original."""

    def deploy(self, plan: Plan, window: Collection[str] | None = None) -> CompiledPlan:
        model, parts = self.lowering.graph(plan), self.lowering.parts(plan, window)
        if window is not None:
            return self.pool.deploy(model, plan, parts)
        return self.pool.deploy(model, plan, apart(parts), self.lowering.write_programs(plan, parts))


def keep_in_float32(context: BucketContext, plan: Plan, nodes: Sequence[ir.Node], reason: str) -> Plan:
    """On the target if it has float32, and else on the CPU. With no nodes, it is the plan itself."""
    if not (nodes and context.lowering.target.has_float32):
        return keep_on_cpu(plan, nodes, reason, "Moved to")
    repair = Repair(kind="float32", action=f"Kept in float32: {describe(nodes)}", reason=reason, nodes=names(nodes))
    return plan.adding(repair, full_precision=repair.nodes)

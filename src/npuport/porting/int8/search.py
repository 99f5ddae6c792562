"""Builds a mix of precisions, judges it on the target's engine, and backs off until it holds."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace

from npuport.bundle.manifest import Estimate
from npuport.graph.ir.cut import extract
from npuport.parity.tail import GROUP, Tail, estimate_tail
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.context import BucketContext
from npuport.porting.building.figures import cpu_nodes, figures, left_on_cpu
from npuport.porting.building.nodes import describe
from npuport.porting.building.timing import estimate
from npuport.porting.int8.calibration import equalize_channels
from npuport.porting.int8.candidates import with_cpu_weights
from npuport.porting.int8.compiler_faults import CompilerFaults, QuantizationFailed, builds_alike
from npuport.porting.int8.margin import JUDGED, MOST_VARIANTS_EACH, SURE, measure_tail
from npuport.porting.int8.mixed_precision import MixedPrecision
from npuport.porting.int8.payoff import find_too_small, find_unprofitable
from npuport.porting.plan import Plan
from npuport.porting.probes.variants import Variants
from npuport.porting.search.evaluate import Evaluation, VerifiedBuild, sort_by_error
from npuport.porting.search.failure import check_share
from npuport.porting.search.holdout import HoldOut
from npuport.porting.search.loop import run_search
from npuport.reference.cases import Case

# The emulation rounds differently from the engine, so it aims the bound on further groups this far below the limit.
AIM = 0.9
# An engine that is this many times worse than predicted has a fault in some layer, not just rounding.
GROSS = 2.5
# The zoo needs at most three builds. Below a tenth of the work, INT8 saves less than its conversions cost.
MOST_BUILDS = 8
LEAST_INT8_SHARE = 0.1
# `auto` does not rest on the prediction alone: mixed precision with this many times the cycles of fp16 is dropped too.
MOST_CYCLES = 1.1
# With --precision int8, this much of the work that can be in INT8 stays so, or else the model is refused.
LEAST_ASKED_SHARE = 0.92

log = logging.getLogger(__name__)


def search_int8(context: BucketContext, plan: Plan, in_floats: Estimate | None) -> VerifiedBuild:
    """With --precision int8, layers are kept in floats only after a failed gate, and then for little of the work."""
    samples = HoldOut(context)
    variants, own = Variants(context, samples.used), samples.used[:: -(-len(samples.used) // JUDGED)]
    calibration = [*samples.used, *variants.make((own * MOST_VARIANTS_EACH)[:JUDGED])]
    # These variants set no range, so they show what clipping does to further inputs.
    judged = own + variants.make((own[::-1] * MOST_VARIANTS_EACH)[: 2 * JUDGED - len(own)])
    plan = equalize_channels(context, plan, calibration)
    with contextlib.closing(MixedPrecision(context, plan, calibration, judged, len(own))) as mixed:
        if not mixed.chosen:
            raise QuantizationFailed(f"The model has no layer that {context.pool.target.name} runs in INT8.", plan)
        if context.options.precision == "auto" and not context.pool.target.latency:
            reason = "they have too little work to pay for rounding their inputs"
            free = [unit for unit in mixed.units if unit not in mixed.pinned]
            mixed.exclude([unit.name for unit in find_too_small(free, context.macs)], reason)
            if not mixed.chosen:
                raise QuantizationFailed("No layer has enough work to be faster in INT8.", plan)
        mixed.try_methods()
        strategy = Int8Strategy(context, samples, mixed, variants.make(samples.held[:GROUP]), in_floats)
        return run_search(context, samples, strategy)


class Int8Strategy:
    def __init__(
        self,
        context: BucketContext,
        samples: HoldOut,
        mixed: MixedPrecision,
        held_variants: list[Case],
        in_floats: Estimate | None,
    ) -> None:
        self._context, self._samples, self._mixed, self._held_variants = context, samples, mixed, held_variants
        self._auto, self._aim = context.options.precision == "auto", AIM * context.options.budget
        self._least_share = 0 if self._auto else LEAST_ASKED_SHARE if context.pool.target.has_fp16 else 1
        self._cpu_weights, self._in_floats = True, in_floats
        self._built: list[CompiledPlan] = []
        self._problem = "the predicted error is too large"
        self._faults = CompilerFaults(context, samples, mixed.exclude)

    def propose(self) -> CompiledPlan:
        context, mixed = self._context, self._mixed
        if last := self._built[-1] if self._built else None:
            log.info("  This choice of layers fails: %s", self._problem)
            context.pool.discard(last)
        if self._auto or context.options.budget < 1:
            mixed.fit_budget(self._aim, self._least_share)
        plan = with_cpu_weights(context, mixed.plan()) if self._cpu_weights else mixed.plan()
        plan = self._faults.add_repairs(plan)
        if not mixed.chosen or len(self._built) == MOST_BUILDS or (last and builds_alike(last.plan, plan)):
            raise self._faults.give_up(f"No choice of INT8 layers passes the gate: {self._problem}.", plan)
        log.info("Building with INT8, predicted to use %.0f%% of the gate's error", 100 * mixed.predicted)
        self._built.append(deployment := self._faults.build(plan))
        if self._auto and not deployment.failure and (loss := self._find_loss(deployment)):
            self._problem, chosen = loss.rstrip("."), mixed.chosen
            unprofitable = find_unprofitable([unit for unit in mixed.units if unit in chosen], context.pool.target)
            reason = "they save less time than the conversions around them take"
            if not (mixed.exclude([unit.name for unit in unprofitable], reason) and mixed.chosen):
                raise QuantizationFailed(loss, deployment.plan)
            return self.propose()
        return deployment

    def repair(self, deployment: CompiledPlan, fault: Evaluation) -> None:
        self._problem = fault.problem
        if self._drop_cpu_weights(deployment):
            return
        if fault.severity > GROSS * self._mixed.predicted:
            self._faults.cure(deployment, fault)
        else:
            self._back_off(deployment, fault)

    def has_margin(self, verified: VerifiedBuild) -> bool:
        bound = self._estimate_tail(verified.deployment, self._mixed.judged).bound
        if verified.drift:
            bound = max(bound, estimate_tail([[verified.drift.severity]], len(self._samples.used)).bound)
        self._problem = f"further inputs may use {bound:.0%} of the error that the gate allows"
        if bound <= self._context.options.budget:
            return True
        return not (self._drop_cpu_weights(verified.deployment) or (self._auto and self._keep_more_in_float(bound)))

    def learn(self, deployment: CompiledPlan, fault: Evaluation, case: Case) -> None:
        self._problem = fault.problem
        self._mixed.learn(case)
        self._back_off(deployment, fault)

    def accept(self, verified: VerifiedBuild) -> VerifiedBuild | None:
        """The held-out cases and their variants count for the margin too, since the search has favoured the others."""
        context, deployment, held = self._context, verified.deployment, self._samples.held
        tail = self._estimate_tail(deployment, [*self._mixed.judged, *held[:GROUP], *self._held_variants[::-1]])
        if tail.pass_chance < SURE and self._auto and held and not context.options.int8:
            self._problem = f"by the held-out samples, only {tail.pass_chance:.0%} of further groups would pass"
            worst = sort_by_error(context, [*held, *self._held_variants], deployment.answer)[0]
            self._held_variants = [each for each in self._held_variants if each is not worst]
            self._mixed.learn(self._samples.release(worst) if worst in held else worst)
            self._keep_more_in_float(tail.bound)
            return None
        check_share(context, deployment.plan, cpu_nodes(deployment.parts) | left_on_cpu(deployment), None)
        advice = "Give more samples." if self._auto else "--precision auto keeps a margin."
        warning = f"The margin of the INT8 layers is thin, and further inputs may fail the gate. {advice}"
        return replace(verified, tail=tail, warnings=(warning,) if tail.pass_chance < SURE else ())

    def _drop_cpu_weights(self, deployment: CompiledPlan) -> bool:
        """They are not in the prediction, so they are the first to go. False if the plan has none."""
        had = bool(deployment.plan.int8 and deployment.plan.int8.cpu_weights)
        self._cpu_weights &= not had
        return had

    def _estimate_tail(self, deployment: CompiledPlan, cases: Sequence[Case]) -> Tail:
        return measure_tail(self._context, deployment, cases, len(self._samples.used))

    def _find_loss(self, deployment: CompiledPlan) -> str | None:
        """How the build is slower than fp16. One with hardly any work in INT8 ends the search."""
        if figures(deployment, self._context.macs).int8_share < LEAST_INT8_SHARE:
            message = f"Less than {LEAST_INT8_SHARE:.0%} of the work can run in INT8 and pass the gate."
            raise QuantizationFailed(message, deployment.plan)
        mixed, floats = estimate(deployment), self._in_floats
        if not (mixed and floats) or self._context.options.int8:
            return None
        for time, in_fp16 in ((mixed.latency_ms or 0, floats.latency_ms or 0), (mixed.call_ms, floats.call_ms)):
            if time > in_fp16:
                return f"Mixed precision is predicted at {time:.3g} ms, and fp16 at {in_fp16:.3g} ms."
        if mixed.cycles > MOST_CYCLES * floats.cycles:
            return f"Mixed precision takes {mixed.cycles:,} cycles, and fp16 {floats.cycles:,}."
        return None

    def _back_off(self, deployment: CompiledPlan, fault: Evaluation) -> None:
        if self._keep_more_in_float(fault.severity) or self._auto or self._mixed.replace_method(self._samples.used):
            return
        worst = self._mixed.find_most_sensitive()
        lines = [f"In INT8, {fault.problem}"]
        lines += [f"Most error for its share of the work comes from {describe(worst)}."] if worst else []
        lines += ["Pass --precision auto, which keeps more layers out of INT8."]
        minimal = extract(deployment.model, worst) if worst else None
        raise QuantizationFailed("\n  ".join(lines), deployment.plan, fault, minimal)

    def _keep_more_in_float(self, severity: float) -> bool:
        """Lower the aim by as much as the engine was over it. False if the user's pins leave nothing to raise."""
        mixed, before = self._mixed, self._mixed.chosen
        self._aim = min(self._aim, mixed.predicted) * min(max(AIM * self._context.options.budget / severity, 0.5), 0.9)
        mixed.fit_budget(self._aim, self._least_share)
        return mixed.chosen != before

"""Finds a plan in the precision that the user asked for."""

import contextlib
import logging
from dataclasses import replace

from npuport.bundle.manifest import Estimate
from npuport.parity.limits import limits_for
from npuport.porting.building.context import BucketContext
from npuport.porting.building.pool import OutOfTime
from npuport.porting.building.timing import estimate
from npuport.porting.int8.candidates import find_candidates, prepare_for_int8
from npuport.porting.int8.compiler_faults import QuantizationFailed
from npuport.porting.int8.fitting import fit_to_int8
from npuport.porting.int8.margin import add_margin
from npuport.porting.int8.own_scales import keep_own_scales
from npuport.porting.int8.search import search_int8
from npuport.porting.int8.unstable import refuse_if_unstable
from npuport.porting.plan import Plan
from npuport.porting.search.evaluate import VerifiedBuild
from npuport.porting.search.failure import out_of_time
from npuport.porting.search.floats import replay, search
from npuport.reference.cases import make_case, split_held_out
from npuport.reference.model import Reference

# The vendor's manual asks for 20 to 200 calibration images.
ENOUGH_SAMPLES = 20
# The faults of a float build are repaired first, on this many samples.
REPAIR_CASES = 4
# With `auto`, this share of the time budget is kept for a build in fp16.
FP16_RESERVE = 0.3

log = logging.getLogger(__name__)


def find_plan(context: BucketContext, plan: Plan, hint: Plan | None) -> VerifiedBuild:
    """`hint` has worked for other shapes of this graph."""
    verified = _find_plan(context, plan, hint and _in_floats(hint))
    return add_margin(context, verified) if context.quantized and not verified.tail else verified


def _find_plan(context: BucketContext, plan: Plan, hint: Plan | None) -> VerifiedBuild:
    options = context.options
    if options.fp16 or options.int8:
        find_candidates(context, plan)  # A wrong pattern is refused before any build.
    if not (context.ranges and options.keeps_scales and options.budget == 1):
        return _search_precision(context, plan, hint)
    try:
        return keep_own_scales(context, prepare_for_int8(context, _repair_floats(context, plan, hint)[0]))
    except OutOfTime:
        raise out_of_time(context, plan, None, None) from None
    except QuantizationFailed as refusal:
        warning = f"The model's own scales are not kept. {str(refusal).splitlines()[0]}"
    refuse_if_unstable(context, plan)
    log.info("%s", warning)
    verified = _search_precision(context, plan, hint)
    return replace(verified, warnings=(*verified.warnings, warning))


def _repair_floats(context: BucketContext, plan: Plan, hint: Plan | None) -> tuple[Plan, Estimate | None]:
    """The plan from which INT8 starts, and its time in floats."""
    if not context.pool.target.has_fp16:
        return fit_to_int8(context, plan), None
    context = replace(context, cases=split_held_out(context.cases)[0][:REPAIR_CASES])
    with contextlib.ExitStack() as stack:
        if context.ranges and not context.reference.selection:
            # A quantized original can be far from its own float form, and that is no fault of the compiler.
            exact = context.deploy(Plan(), ())
            stack.callback(context.pool.discard, exact)
            cases = [make_case(case.name, case.inputs, exact, context.pool.scratch) for case in context.cases]
            context = replace(context, cases=cases, reference=Reference(exact))
        floats = search(context, plan, hint).deployment
    context.pool.discard(floats)
    return floats.plan, estimate(floats)


def _search_precision(context: BucketContext, plan: Plan, hint: Plan | None) -> VerifiedBuild:
    if context.options.precision == "fp16":
        return search(context, plan, hint)
    has_fp16 = context.pool.target.has_fp16
    if not context.options.budget and has_fp16:
        return _in_fp16(context, plan, hint, "With INT8, the task's own gate fails.")
    used, _ = split_held_out(context.cases)
    repaired, in_floats = _repair_floats(context, plan, hint)
    may_stay_fp16 = context.options.precision == "auto" and has_fp16 and not context.options.int8
    try:
        with context.pool.reserve(FP16_RESERVE if may_stay_fp16 else 0):
            verified = search_int8(context, prepare_for_int8(context, repaired), in_floats)
    except OutOfTime:
        if not may_stay_fp16:
            raise out_of_time(context, repaired, None, None) from None
        return _in_fp16(context, plan, repaired, "The search for INT8 layers needs a larger --time-budget.")
    except QuantizationFailed as refusal:
        if not may_stay_fp16:
            raise
        return _in_fp16(context, plan, repaired, str(refusal))
    if len(context.cases) >= ENOUGH_SAMPLES:
        return verified
    warning = (
        f"The INT8 ranges rest on {len(used)} samples, and the verdict on {verified.held_out} others. "
        f"Give at least {ENOUGH_SAMPLES}, which vary as real inputs do."
    )
    return replace(verified, warnings=(*verified.warnings, warning))


def replay_plan(context: BucketContext, plan: Plan, repairs: bool) -> VerifiedBuild:
    if plan.int8:  # The samples may be those that set the plan's ranges.
        return replace(replay(context, plan, repairs), held_out=0)
    if context.options.precision == "fp16":
        return replay(context, plan, repairs)
    strict = _strict(context)
    return replace(replay(strict, plan, repairs), limits=strict.limits)


def _in_floats(plan: Plan) -> Plan:
    repairs = tuple(repair for repair in plan.repairs if repair.kind != "int8")
    rewrites = tuple(step for step in plan.rewrites if step.rule != "balance")
    return plan.model_copy(update={"int8": None, "repairs": repairs, "rewrites": rewrites})


def _strict(context: BucketContext) -> BucketContext:
    """The job under the fp16 gate, or the user's where that is tighter still. A quantized model keeps its gate."""
    if context.quantized:
        return context
    base, own = limits_for("fp16"), context.limits
    limits = limits_for(
        "fp16", cosine=max(base.cosine, own.cosine), nrmse=min(base.nrmse, own.nrmse), equal=max(base.equal, own.equal)
    )
    return replace(context, limits=limits)


def _in_fp16(context: BucketContext, plan: Plan, hint: Plan | None, reason: str) -> VerifiedBuild:
    log.info("%s Going on in fp16", reason)
    strict = _strict(context)
    # The hint's margin was judged by the looser gate, so only a search can say if it is thin.
    verified = search(strict, plan if hint is None else hint)
    warning = f"{reason} So it runs in fp16" + ("." if context.quantized else ", and has passed the fp16 gate.")
    held_out = min(verified.held_out, max(len(context.cases) - REPAIR_CASES, 0))
    return replace(verified, held_out=held_out, limits=strict.limits, warnings=(*verified.warnings, warning))

"""Makes a conversion's report. Whatever goes wrong here is said, and changes neither a bundle nor a refusal."""

import contextlib
import logging
import math
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from typing import cast

from npuport.parity.layers import LayerErrors
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.context import BucketContext
from npuport.porting.building.emulation import Emulation
from npuport.porting.building.layers import Layers
from npuport.porting.building.lowering import Lowering
from npuport.porting.building.pool import BuildPool, is_large
from npuport.porting.plan import Plan
from npuport.report.page import REPORT, Report, render
from npuport.report.stages import GraphSummary, summarize_graph
from npuport.targets.protocol import Target

MOST_VALUES = 2**24

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, background: Executor) -> None:
        self._background = background
        self._started: dict[Lowering, Future[LayerErrors]] = {}
        self.graphs: dict[str, GraphSummary] = {}
        self.warnings: list[str] = []

    def start(self, context: BucketContext, plan: Plan) -> None:
        """Begin the slow part of `study` on another core, for a bucket whose plan is final."""
        if not is_large(context.lowering.prepared):
            self._started[context.lowering] = self._background.submit(emulate, context, plan)

    def study(self, name: str, bucket: int, context: BucketContext | None, built: CompiledPlan | Plan) -> None:
        """`built` is the deployment that passed, or the plan that was refused. A graph on the CPU has no job."""
        errors = None
        if context:
            with self._guard(f"{REPORT} has no chart for {name}"):
                plan = built if isinstance(built, Plan) else built.plan
                started = self._started.get(context.lowering)
                errors = started.result() if started else emulate(context, plan)
        with self._guard(f"{REPORT} has no stages for {name}"):
            if isinstance(built, CompiledPlan):
                self.graphs[name] = summarize_graph(built, context.lowering.target if context else None, bucket, errors)
            elif context:
                unbuilt = CompiledPlan(
                    context.lowering.graph(built), built, context.lowering.parts(built), context.pool.scratch
                )
                self.graphs[name] = summarize_graph(unbuilt, context.lowering.target, bucket, errors)

    def page(self, report: Report) -> dict[str, str]:
        """The file by its name, or nothing."""
        with self._guard(f"There is no {REPORT}"):
            return {REPORT: render(report)}
        return {}

    @contextlib.contextmanager
    def _guard(self, loss: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The error's own text may hold this machine's paths, which a bundle must not.
            log.warning("%s: %s", loss, error)
            self.warnings.append(f"{loss}: making it failed ({type(error).__name__}).")


def emulate(context: BucketContext, plan: Plan) -> LayerErrors:
    """On the smallest sample, since this is part of every conversion."""
    case = min(context.cases, key=lambda case: sum(map(math.prod, case.shapes.values())))
    lowering = context.lowering
    layers = Layers(lowering, plan, case.shapes)
    exposed = layers.exposing(MOST_VALUES)
    with BuildPool(cast(Target, Emulation(lowering.target)), context.pool.scratch, math.inf) as pool:
        deployment = pool.deploy(lowering.graph(exposed), exposed, lowering.parts(exposed))
        if deployment.failure:
            raise deployment.failure[1]
        errors = layers.compare(deployment, [case.inputs], Emulation.engine)
        pool.discard(deployment)
    return errors.model_copy(update={"emulated": True})

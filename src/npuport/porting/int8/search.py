"""Builds a mix of precisions, judges it on the target's engine, and backs off until it holds."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace

from npuport.porting.cases import Case
from npuport.porting.deployment import Deployment
from npuport.porting.figures import cpu_nodes, figures, left_on_cpu
from npuport.porting.int8.candidates import with_cpu_weights
from npuport.porting.int8.emulation import grouped
from npuport.porting.int8.mixer import Mixer
from npuport.porting.job import Job, describe, names
from npuport.porting.locate import Fault, Locator
from npuport.porting.outcome import examine, on_cases
from npuport.porting.plan import Plan
from npuport.porting.refusal import Refusal, check_share
from npuport.porting.search import WITNESSES, Proof, judge
from npuport.porting.tune import TRIP_CYCLES, cost

# The parts of the gate's error at which a mix is aimed, and up to which one is accepted. The rest is for other inputs.
AIM, ACCEPTED = 0.72, 0.85
# An engine that is this many times worse than predicted has a fault in some layer, not just rounding.
GROSS = 2.5
MOST_BUILDS = 8
LEAST_INT8_SHARE = 0.1

log = logging.getLogger(__name__)


class NoMix(Refusal):
    """No set of 8-bit layers was found that passes."""


def quantised(job: Job, plan: Plan, used: Sequence[Case], held: Sequence[Case], float_cost: float) -> Proof:
    """`used` calibrate and steer; `held` only judge. With --precision int8, no layer is raised to lower the error."""
    with contextlib.closing(Mixer(job, plan, used)) as mixer:
        if not mixer.chosen:
            raise NoMix(f"The model has no layer that {job.workshop.target.name} runs in 8 bits.", plan)
        mixer.try_methods()
        return _Search(job, mixer, list(used), list(held), float_cost).run()


class _Search:
    def __init__(self, job: Job, mixer: Mixer, used: list[Case], held: list[Case], float_cost: float) -> None:
        self._job, self._mixer, self._used, self._held = job, mixer, used, held
        self._auto = job.wishes.precision == "auto"
        self._aim = AIM * job.wishes.budget
        self._cpu_weights, self._float_cost = True, float_cost

    def run(self) -> Proof:
        job, mixer, problem = self._job, self._mixer, "the predicted error is too large"
        plan: Plan | None = None
        for _ in range(MOST_BUILDS):
            if self._auto:
                mixer.meet(self._aim)
            before, plan = plan, with_cpu_weights(job, mixer.plan()) if self._cpu_weights else mixer.plan()
            if not mixer.chosen or (before and before.int8 == plan.int8):
                break
            log.info("Building with 8 bits, predicted to use %.0f%% of the gate's error", 100 * mixer.predicted)
            deployment = job.deploy(plan)
            if isinstance(result := self._tried(deployment), Proof):
                check_share(job, plan, cpu_nodes(deployment.parts) | left_on_cpu(deployment), None)
                return result
            log.info("  Not this mix: %s", problem := result)
            job.workshop.discard(deployment)
        assert plan is not None
        raise NoMix(f"No mix with 8 bits passes the gate: {problem}.", plan)

    def _tried(self, deployment: Deployment) -> Proof | str:
        """The proof; or what was wrong, once the mixer has been told."""
        job, mixer = self._job, self._mixer
        if self._auto and not deployment.failure:
            self._check_gain(deployment)
        result = judge(job, deployment, self._used)
        if isinstance(result, Fault):
            severity, problem = result.outcome.severity, result.outcome.problem
        else:
            groups = [examine(deployment, on_cases(job, group)).severity for group in grouped(self._used)]
            severity = max(*groups, result.drift.severity if result.drift else 0)
            problem = f"it uses {severity:.0%} of the error that the gate allows"
        log.debug("  The engine uses %.3f", severity)
        thin = severity > ACCEPTED * job.wishes.budget
        if thin and deployment.plan.int8 and deployment.plan.int8.cpu_weights:
            self._cpu_weights = False
        elif isinstance(result, Proof):
            return problem if thin and self._auto and self._may_raise(severity) else self._confirmed(result)
        elif severity > GROSS * mixer.predicted:
            self._bar_culprit(deployment, result)
        else:
            self._backed_off(deployment, result, severity)
        return problem

    def _check_gain(self, deployment: Deployment) -> None:
        if figures(deployment, self._job.macs).int8_share < LEAST_INT8_SHARE:
            message = f"Less than {LEAST_INT8_SHARE:.0%} of the work can run in 8 bits and pass the gate."
            raise NoMix(message, deployment.plan)
        # The table is too rough for a small difference to count.
        if cost(deployment) > 1.1 * self._float_cost + TRIP_CYCLES / 2 and not self._job.wishes.int8:
            raise NoMix("By the compiler's layer table, the mix with 8 bits is slower than fp16.", deployment.plan)

    def _confirmed(self, proof: Proof) -> Proof | str:
        """If the held-out cases disagree, the worst of them joins the search, and is held out no longer."""
        job, deployment = self._job, proof.deployment
        if not self._held:
            return replace(proof, held_out=0)
        held, whole = judge(job, deployment, self._held), examine(deployment, on_cases(job, job.cases))
        if isinstance(held, Proof) and whole.passed and whole.comparison:
            return Proof(deployment, whole.comparison, proof.drift, len(self._held), held.comparison)
        worst = max(self._held, key=lambda case: examine(deployment, on_cases(job, [case])).severity)
        self._held.remove(worst)
        self._used.append(worst)
        self._mixer.learn(worst)
        failed = held.outcome if isinstance(held, Fault) else whole
        return self._backed_off(deployment, Fault(failed, None), failed.severity)

    def _backed_off(self, deployment: Deployment, fault: Fault, severity: float) -> str:
        if not self._auto:
            advice = "Pass --precision auto, which keeps the most sensitive layers out of 8 bits."
            raise NoMix(f"In 8 bits, {fault.outcome.problem}\n  {advice}", deployment.plan, fault.outcome)
        self._may_raise(severity)
        return fault.outcome.problem

    def _may_raise(self, severity: float) -> bool:
        """Lower the aim by as much as the engine was over it. False if the user's pins leave nothing to raise."""
        mixer, before = self._mixer, self._mixer.chosen
        self._aim = min(self._aim, mixer.predicted) * min(max(AIM * self._job.wishes.budget / severity, 0.5), 0.9)
        mixer.meet(self._aim)
        return mixer.chosen != before

    def _bar_culprit(self, deployment: Deployment, fault: Fault) -> None:
        job, whole = self._job, fault
        if self._mixer.bar(names(deployment.blamed), fault.outcome.problem):
            return
        log.info("Looking for the cause: %s", fault.outcome.problem)
        if fault.outcome.comparison and not fault.free_running:
            ranked = sorted(self._used, key=lambda case: -examine(deployment, on_cases(job, [case])).severity)
            witnesses = on_cases(job, ranked[:WITNESSES])
            if not (outcome := examine(deployment, witnesses)).passed:
                fault = Fault(outcome, witnesses)
        deployment.close()
        parts = [deployment.failure[0]] if deployment.failure else deployment.parts
        stages = [part.nodes for part in parts if not part.on_cpu]
        culprit = Locator(job, deployment.plan, fault).locate(stages) if stages else None
        nodes = culprit.nodes if culprit else ()
        # A float node can fail by the 8-bit tensors around it.
        around = [other for node in nodes for other in (*node.predecessors(), *node.successors())]
        reason = f"at {describe(nodes)}, {(culprit or fault).outcome.problem}"
        if not (self._mixer.bar(names(nodes), reason) or self._mixer.bar(names(around), reason)):
            raise NoMix(f"With 8 bits, {whole.outcome.problem}", deployment.plan, whole.outcome)

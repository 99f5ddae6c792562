"""Proposes the largest set of INT8 layers whose predicted error stays within an aim."""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import onnx_ir as ir

from npuport.graph.decoding_tail import find_decoding_tail
from npuport.graph.ir.cut import ancestors, producers
from npuport.graph.precision.int8.ranges import METHODS, choose_ranges
from npuport.graph.precision.int8.record import Quantisation
from npuport.graph.precision.int8.switchable import Site, find_sites
from npuport.graph.precision.int8.units import Unit
from npuport.parity.tail import deal_into_groups, estimate_tail
from npuport.porting.building.context import BucketContext
from npuport.porting.building.nodes import describe, names
from npuport.porting.building.timing import elements
from npuport.porting.int8.calibration import calibrate
from npuport.porting.int8.candidates import find_candidates, with_units, work, worthwhile
from npuport.porting.int8.emulation import Emulator
from npuport.porting.int8.sensitivity import LayerGroup, drop_needless_steps, fewest, measure_losses, order_by_harm
from npuport.porting.plan import Plan, Repair
from npuport.reference.cases import Case

# So many of the groups also run free, where state is carried. Each takes 100 steps.
FREE_GROUPS = 3
# What a ranking may spend, in multiply-accumulates. Computing a value counts as VALUE_WORK of them.
RANKING_WORK, VALUE_WORK = 1e12, 40
# A large model passes that with the fewest samples. Beyond this, its less harmful layers are ranked in groups.
MOST_RANKING_WORK = 3e12
# To a target, moving a value costs about this many multiply-accumulates.
VALUE_COST = 2
# A step with less than this part of the work is not looked at again.
WORTH_UNDOING = 0.004

log = logging.getLogger(__name__)


class GroupTrial(NamedTuple):
    cases: tuple[Case, ...]
    deal: int
    runs_free: bool


def _find_heads(graph: ir.Graph, units: Sequence[Unit]) -> set[ir.Value]:
    """In a dense detector, the results of the last layers."""
    if not (tail := find_decoding_tail(graph)):
        return set()
    layers = [unit for unit in units if unit.weighted]
    feeding = ancestors(node for unit in layers for node in producers(unit.nodes[0]))
    return {*tail.heads, *(value for unit in layers if unit.nodes[0] not in feeding for value in unit.outputs)}


class MixedPrecision:
    """`cases` set the ranges. The errors are predicted on `judged`, which come from so many independent `samples`."""

    def __init__(
        self, context: BucketContext, plan: Plan, cases: Sequence[Case], judged: Sequence[Case], samples: int
    ) -> None:
        self._context, self._plan, self._model = context, plan, context.lowering.graph(plan)
        self.judged = list(judged)
        self._samples = samples
        units, self.pinned = find_candidates(context, plan)
        log.info("Calibrating %d layers on %d samples and variants", sum(unit.weighted for unit in units), len(cases))
        self._calibration = calibrate(context, self._model, units, cases) if units else None
        seen = self._calibration.seen if self._calibration else {}
        self.units = [u for u in units if all(seen[str(v.name)].finite for v in u.tensors)]
        self._sites = find_sites(self.units, context.pool.target.int8)
        self._heads = _find_heads(self._model.graph, units)
        self._emulator: Emulator | None = None
        self._steps: list[LayerGroup] | None = None
        self._in_float = LayerGroup()
        self._method = next(iter(METHODS))
        self._failed_methods: set[str] = set()
        self._excluded: set[Unit] = set()
        self._repairs: list[Repair] = []
        self._predictions: dict[tuple[str, frozenset[Unit], GroupTrial | None], float] = {}
        self._trials = self._all_trials()

    def close(self) -> None:
        if self._emulator:
            self._emulator.close()
            self._emulator = None

    @property
    def chosen(self) -> frozenset[Unit]:
        return self._without(self._in_float)

    @property
    def predicted(self) -> float:
        return self._prediction(self.chosen)

    def plan(self) -> Plan:
        chosen = self.chosen
        units = [unit for unit in self.units if unit in chosen]
        in_float = [u.nodes[0] for u in self.units if u.weighted and u not in chosen and u not in self._excluded]
        count = sum(unit.weighted for unit in units)
        reason = f"their ranges come from {self._method}"
        repairs = [Repair(kind="int8", action=f"Put {count} layers into INT8", reason=reason), *self._repairs]
        if in_float:
            reason = "they cause the most error for their share of the work"
            repairs.append(
                Repair(
                    kind="int8",
                    action=f"Kept out of INT8: {describe(in_float)}",
                    reason=reason,
                    nodes=names(in_float),
                )
            )
        return with_units(self._context, self._plan.adding(repairs=repairs), units, self._choice(self._method))

    def try_methods(self) -> None:
        """Go on with the way of setting ranges that gives the least error."""
        found: dict[str, float] = {}
        start = self._method
        for method in [start, *(each for each in METHODS if each != start)]:
            self._use(method)
            found[method] = self._prediction(self.chosen, 1.05 * min(found.values(), default=math.inf))
        # Clipping can harm inputs unlike the samples, so it must win clearly.
        self._use(min(found, key=lambda method: found[method] * (1 if method == next(iter(METHODS)) else 1.05)))

    def replace_method(self, cases: Sequence[Case]) -> bool:
        """After a failed build, go on with the other ranges that are predicted to pass best. False if none would."""
        self._failed_methods.add(failed := self._method)
        active = [site for site in self._sites if site.is_active(self.chosen)]
        found: dict[str, float] = {}
        for method in METHODS:
            if method not in self._failed_methods:
                self._use(method)
                emulator = self._emulation()
                found[method] = max(emulator.severity(active, cases), emulator.task_severity(active, cases))
        passing = [method for method, severity in found.items() if severity < 1]
        self._use(min(passing, key=found.__getitem__, default=failed))
        return bool(passing)

    def fit_budget(self, aim: float, least_share: float = 0) -> None:
        """Take layers out of INT8, the most harmful first, until the predicted severity is at most `aim`.

        More than `least_share` of their work stays in INT8, even if the aim is missed for that.
        """
        if self.predicted <= aim:
            return

        def enough(in_float: LayerGroup) -> bool:
            return self._prediction(self._without(in_float), aim) <= aim

        is_first = self._steps is None
        self._steps = self._ranked(aim) if self._steps is None else self._steps
        steps = self._take_affordable(self._steps, least_share)
        if is_first:
            self._choose_method(steps, enough)
        least = WORTH_UNDOING * sum(map(self._work, self.units))
        self._in_float = fewest(steps, enough)
        if enough(self._in_float):
            self._in_float = drop_needless_steps(
                self._in_float, steps, enough, lambda step: sum(map(self._work, step)) >= least
            )

    def _take_affordable(self, steps: Sequence[LayerGroup], least_share: float) -> list[LayerGroup]:
        """The steps, without each one that would leave too little of the work in INT8."""
        least, taken = least_share * sum(map(self._work, self.units)), list[LayerGroup]()
        for step in steps:
            if not least or sum(map(self._work, self._without(step.union(*taken)))) > least:
                taken.append(step)
        return taken

    def _choose_method(self, steps: Sequence[LayerGroup], enough: Callable[[LayerGroup], bool]) -> None:
        """With the worst layers gone, another method may be the best: the one that leaves most work in INT8."""
        kept: dict[str, float] = {}
        for method in [self._method, *(each for each in METHODS if each != self._method)]:
            self._use(method)
            if not kept or enough(LayerGroup().union(*steps)):
                in_float = fewest(steps, enough)
                steps = [step for step in steps if step <= in_float]
                kept[method] = sum(map(self._work, self._without(in_float)))
        self._use(max(kept, key=lambda method: kept[method] * (1.01 if method == next(iter(METHODS)) else 1)))

    def exclude(self, nodes: Collection[str], reason: str) -> bool:
        """Keep these nodes out of INT8. False if none of them was in."""
        units = [unit for unit in self.units if unit in self.chosen and not set(nodes).isdisjoint(names(unit.nodes))]
        heads = [unit.nodes[0] for unit in units]
        self._excluded.update(units)
        if units:
            self._repairs.append(
                Repair(kind="int8", action=f"Kept out of INT8: {describe(heads)}", reason=reason, nodes=names(heads))
            )
        return bool(units)

    def find_most_sensitive(self) -> list[ir.Node]:
        steps = (step & self.chosen for step in self._steps or self._ranked(1))
        worst = next(filter(None, steps), frozenset())
        return [node for unit in self.units if unit in worst for node in unit.nodes]

    def learn(self, case: Case) -> None:
        self.judged.append(case)
        self._trials = self._all_trials()

    def _without(self, in_float: LayerGroup) -> frozenset[Unit]:
        return frozenset(
            worthwhile([unit for unit in self.units if unit not in in_float and unit not in self._excluded])
        )

    def _choice(self, method: str) -> Quantisation:
        assert self._calibration is not None
        seen = {name: values for name, values in self._calibration.seen.items() if values.finite}
        ranges = choose_ranges(self.units, seen, method, self._context.pool.target.int8, self._heads)
        return Quantisation(nodes=(), ranges=ranges, corrections=self._calibration.corrections)

    def _use(self, method: str) -> None:
        if method != self._method:
            self.close()
            self._method = method

    def _emulation(self) -> Emulator:
        self._emulator = self._emulator or Emulator(self._context, self._model, self._sites, self._choice(self._method))
        return self._emulator

    def _all_trials(self) -> list[GroupTrial]:
        deals = deal_into_groups(self.judged, self.judged[0].values)
        running_free = deals[0][:FREE_GROUPS] if self._context.state else []
        trials = [GroupTrial(group, number, False) for number, deal in enumerate(deals) for group in deal]
        return trials + [GroupTrial(group, 0, True) for group in running_free]

    def _prediction(self, units: frozenset[Unit], ceiling: float = math.inf) -> float:
        """The bound on the severity of further groups; or the first trial's severity that is above `ceiling`."""
        active = [site for site in self._sites if site.is_active(units)]
        found: dict[bool, dict[int, list[float]]] = {}
        for trial in self._trials:
            if (key := (self._method, units, trial)) not in self._predictions:
                self._predictions[key] = self._emulation().severity(active, trial.cases, free_running=trial.runs_free)
            if (bound := self._predictions[key]) > ceiling:
                self._trials.sort(key=lambda other: other is not trial)
                break
            found.setdefault(trial.runs_free, {}).setdefault(trial.deal, []).append(bound)
        else:
            bound = max(estimate_tail(list(deals.values()), self._samples).bound for deals in found.values())
            if (whole := (self._method, units, None)) not in self._predictions:
                self._predictions[whole] = self._emulation().task_severity(active, self.judged)
            bound = max(bound, self._predictions[whole])
        log.debug("  With %d of %d units in INT8: %.3f", len(units), len(self.units), bound)
        return bound

    def _ranked(self, aim: float) -> list[LayerGroup]:
        emulator, nodes = self._emulation(), list(self._model.graph)
        one_run = sum(self._context.macs.values()) + VALUE_WORK * sum(map(elements, nodes))
        count = min(max(round(RANKING_WORK / len(self._sites) / max(one_run, 1)), 2), 16)
        cases = emulator.choose_telling(self.judged, count)
        log.info("Ranking %d sources of error on %d samples", len(self._sites), len(cases))

        def loss(sites: Sequence[Site]) -> float:
            return min(emulator.severity(sites, cases), 1e6) ** 2 + emulator.task_severity(sites, cases) ** 2

        losses = measure_losses(self._sites, loss, aim**2 / 2, MOST_RANKING_WORK / max(one_run * count, 1))
        cost = {unit: self._work(unit) + VALUE_COST * elements(unit.nodes[-1]) for unit in self.units}
        return order_by_harm(losses, cost, self.pinned)

    def _work(self, unit: Unit) -> int:
        return self._context.macs.get(unit.name) or work(unit)

"""Finds the smallest part of a graph that shows a fault.

A window of nodes goes to the target, the rest runs exactly on the CPU, and the model's own outputs are judged. So an
error counts by the harm that it does, and each build is only as large as its window.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from npuport.graph.ir.cut import producers
from npuport.graph.partition import connected
from npuport.porting.building.compiled import CompiledPlan
from npuport.porting.building.context import BucketContext
from npuport.porting.building.nodes import names
from npuport.porting.plan import Plan
from npuport.porting.search.evaluate import Evaluation, evaluate, on_cases, probe, sort_by_severity
from npuport.reference.cases import Case

NodeWindow = tuple[ir.Node, ...]

# Up to this size a window is also tried without each of its outer nodes.
PEEL_NODES = 16
# A fault is located on this many of the samples, where they are enough to show it.
REPRODUCERS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FaultySubgraph:
    nodes: NodeWindow
    evaluation: Evaluation


class Locator:
    def __init__(self, context: BucketContext, plan: Plan, fault: Evaluation) -> None:
        self._context, self._plan, self._fault = context, plan, fault
        self._evaluations: dict[NodeWindow, Evaluation] = {}

    def locate(self, stages: Sequence[NodeWindow], suspects: Sequence[ir.Node] = ()) -> FaultySubgraph:
        """`suspects` are the nodes that the compiler blames. One that fails alone saves the bisection."""
        if named := self._find_faulty([(node,) for node in suspects[:1]]):
            window = named
        elif len(stages) == 1:
            window = stages[0]
            self._evaluations[window] = self._fault
        else:
            window = self._find_faulty(stages) or max(stages, key=lambda stage: self._evaluations[stage].severity)
        while len(window) > 1:
            log.debug("  The fault is among %d nodes", len(window))
            middle = len(window) // 2
            if half := self._find_faulty([window[:middle], window[middle:]]):
                window = half
            else:
                window = self._peeled(self._across(window, middle))
                break
        return FaultySubgraph(window, self._evaluations[window])

    def _find_faulty(self, windows: Sequence[NodeWindow]) -> NodeWindow | None:
        """The worst of the windows that show the fault."""
        new = [window for window in windows if window not in self._evaluations]
        found = self._context.pool.map(lambda w: probe(self._context, self._plan, set(names(w)), self._fault.test), new)
        self._evaluations.update(zip(new, found, strict=True))
        faulty = [window for window in windows if self._fault.is_shown_by(self._evaluations[window])]
        return max(faulty, key=lambda window: (self._evaluations[window].severity, -len(window)), default=None)

    def _across(self, window: NodeWindow, middle: int) -> NodeWindow:
        """The fault needs nodes on both sides of the middle: grow from there, then pull in each end."""
        reach = 2
        while 2 * reach < len(window):
            start = max(middle - reach, 0)
            if self._find_faulty([window[start : middle + reach]]):
                window, middle = window[start : middle + reach], middle - start
                break
            reach *= 4
        start, end, inner_start, inner_end = 0, len(window), middle, middle
        while inner_start - start > 1 or end - inner_end > 1:
            later, sooner = (start + inner_start) // 2, (end + inner_end + 1) // 2
            self._find_faulty([window[later:end], window[start:sooner]])
            if later > start:
                start, inner_start = (later, inner_start) if self._find_faulty([window[later:end]]) else (start, later)
            if sooner < end:
                end, inner_end = (sooner, inner_end) if self._find_faulty([window[start:sooner]]) else (end, sooner)
        return window[start:end]

    def _near_end(self, window: NodeWindow) -> NodeWindow:
        """Where branches join, running order spreads neighbours far apart. So grow by distance from the last node."""
        near = {window[-1]}
        reach = 1
        while True:
            size = len(near)
            for _ in range(reach):
                feeding = {producer for node in near for producer in producers(node)}
                near |= {node for node in window if node in feeding or not near.isdisjoint(producers(node))}
            if len(near) in (size, len(window)):
                return window
            if found := self._find_faulty([tuple(node for node in window if node in near)]):
                return found
            reach += len(near) > PEEL_NODES

    def _peeled(self, window: NodeWindow) -> NodeWindow:
        """Without the nodes that only lie between the guilty ones in running order."""
        groups = [tuple(node for node in window if node in group) for group in connected(window)]
        window = self._find_faulty(groups) or window
        if len(window) > PEEL_NODES:
            window = self._near_end(window)
        cleared: set[ir.Node] = set()
        while 1 < len(window) <= PEEL_NODES:
            feeding = {producer for node in window for producer in producers(node)}
            outer = [n for n in window if n not in cleared and not (n in feeding and set(producers(n)) & set(window))]
            if not outer:
                break
            tried = outer[: self._context.pool.width]
            smaller = self._find_faulty([tuple(node for node in window if node is not left) for left in tried])
            if smaller is None:
                cleared.update(tried)
            window = smaller or window
        return window


def narrow_fault(
    context: BucketContext, deployment: CompiledPlan, fault: Evaluation, cases: Sequence[Case]
) -> Evaluation:
    """The fault on the few worst cases, if they are enough to show it. Each step of a bisection runs them all."""
    if not fault.comparison or fault.free_running:
        return fault
    few = evaluate(deployment, on_cases(context, sort_by_severity(context, deployment, cases)[:REPRODUCERS]))
    return fault if few.passed else few

"""Ranks the sources of rounding error by the error that each causes, and orders the layers to take out of INT8."""

import bisect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from npuport.graph.precision.int8.switchable import Site
from npuport.graph.precision.int8.units import Unit

# Each costs one emulated run of the samples, so these bound the time of a ranking and of the clean-up after it.
SCREENED_TOGETHER = 6
MOST_UNDOINGS = 16

LayerGroup = frozenset[Unit]
Item = TypeVar("Item")


def measure_losses(
    sites: Sequence[Item], loss: Callable[[Sequence[Item]], float], budget: float, most: float = math.inf
) -> dict[Item, float]:
    """Independent errors add up in their squares, which `loss` gives. A harmless group shares its loss evenly.

    So do the least harmful of the others, if more than `most` sites would be measured alone.
    """
    losses: dict[Item, float] = {}
    groups = [sites[start : start + SCREENED_TOGETHER] for start in range(0, len(sites), SCREENED_TOGETHER)]
    screened = [loss(group) for group in groups]
    worst = sorted(range(len(groups)), key=lambda number: -screened[number])
    for number, (group, together) in enumerate(zip(groups, screened, strict=True)):
        if len(group) == 1 or together < budget / len(groups) or worst.index(number) * SCREENED_TOGETHER >= most:
            losses |= dict.fromkeys(group, together / len(group))
        else:
            losses |= {site: loss([site]) for site in group}
    return losses


def order_by_harm(
    losses: Mapping[Site, float], cost: Mapping[Unit, float], pinned: Collection[Unit]
) -> list[LayerGroup]:
    """Steps, each the units that remove the most error for the work that they take out of INT8."""
    sites_of: dict[Unit, list[Site]] = {}
    for site in losses:
        for owner in site.owners:
            sites_of.setdefault(owner, []).append(site)
    left = {site: frozenset(site.owners) for site in losses if not any(owner in pinned for owner in site.owners)}

    def worth(step: LayerGroup) -> float:
        freed = dict.fromkeys(site for unit in step for site in sites_of[unit] if site in left and left[site] <= step)
        return sum(sorted(losses[site] for site in freed)) / max(sum(cost[unit] for unit in step), 1)

    steps = []
    while left:
        steps.append(best := max(left.values(), key=worth))
        left = {site: rest for site, owners in left.items() if (rest := owners - best)}
    return steps


def fewest(steps: Sequence[frozenset[Item]], enough: Callable[[frozenset[Item]], bool]) -> frozenset[Item]:
    """The units of the shortest start of `steps` that is enough; of them all, if none is."""
    nothing: frozenset[Item] = frozenset()
    count = bisect.bisect_left(range(len(steps)), True, key=lambda count: enough(nothing.union(*steps[:count])))
    return nothing.union(*steps[:count])


def drop_needless_steps(
    in_float: frozenset[Item],
    steps: Sequence[frozenset[Item]],
    enough: Callable[[frozenset[Item]], bool],
    matters: Callable[[frozenset[Item]], bool],
) -> frozenset[Item]:
    """A ranking on a few samples puts some harmless steps before a harmful one. Undo those, the latest first."""
    pending, size = list(filter(matters, [step for step in steps if step <= in_float][:-1])), 2
    for _ in range(MOST_UNDOINGS):
        if not pending:
            break
        if enough(fewer := in_float.difference(*pending[-size:])):
            in_float, pending, size = fewer, pending[:-size], 2 * size
        elif min(size, len(pending)) == 1:
            pending, size = pending[:-1], 2
        else:
            size = min(size, len(pending)) // 2
    return in_float

"""From the modes that a search found to the regions that chains must visit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....graph import Array
from ....numerics.modes import Survey
from ....numerics.settings import Search
from ....numerics.starts import retreated
from ....numerics.surface import Mode
from ....numerics.target import Target
from ..adaptation.metric import Metric
from ..adaptation.warmup import Effort, warm_up
from ..costs import affordable_evaluations
from ..hamiltonian.running import Region
from ..pool import Pool
from ..settings import CHAINS, Nuts, Warmup


def settle_in(pool: Pool, mode: Mode[Metric], rng: np.random.Generator) -> Region:
    """Start the chains at draws from the Laplace approximation, drawn in where the density falls twice as fast."""
    y = rng.standard_normal((CHAINS, pool.dimension))
    floor = mode.log_density - np.square(y).sum(axis=1).max() - 1
    points = retreated(pool.log_densities, mode.gaussian.place(y), mode.point, floor)
    return Region(
        mode.gaussian.pruned(pool.gradient_cost), mode.log_mass, points, not mode.doubt, is_lost=not mode.is_regular
    )


def choose_regions(
    target: Target, pool: Pool, streams: Sequence[Array], found: Survey[Metric], rng: np.random.Generator
) -> list[Region]:
    """The joint density of a large model has many little modes, far above where the mass lies and of no consequence.

    Chains that are released at each mode, and at the priors' guess, show which those are.
    """
    regions, brief = [settle_in(pool, mode, rng) for mode in found.modes], 2 * Warmup.first_window
    if len(regions) == 1:
        return regions

    def has_settled(scout: Region, first: int, last: int) -> bool:
        limit = affordable_evaluations(pool.cost(1, scout.metric)) / 2
        return warm_up(pool, streams, [scout], 0, Effort(Warmup.rejection, first, limit), most=last)

    if (doubt := found.modes[0].doubt) and (level := pool.log_densities(target.start[None])[0]) > -np.inf:
        guess = Mode(Metric.diagonal(target.start, np.minimum(target.scales, 1)), level, False, doubt)
        has_settled(scout := settle_in(pool, guess, rng), Warmup.first_window, brief)
        if all(mode.log_mass < scout.log_mass - Search.hopeless - 3 * doubt for mode in found.modes):
            return [scout]
    scouts = {region: replace(region) for region in regions}
    for windows in (Warmup.first_window, brief), (2 * brief, Warmup.last_window // 2):
        are_settled = [has_settled(scout, *windows) for scout in scouts.values()]
        if len(scouts := _distinct(scouts)) == 1:
            return list(scouts.values())
        # Be patient before refusing, and before jumping in many dimensions. In few, jumps pay: `cauchy_location`.
        if found.is_complete and (all(are_settled) or pool.dimension <= Search.few_coordinates):
            break
    return list(scouts)


def _distinct(scouts: dict[Region, Region]) -> dict[Region, Region]:
    """Drop each region whose scouts ended where those of a heavier one did, to within chance."""
    kept: dict[Region, Region] = {}
    for region, scout in scouts.items():
        end, others = scout.metric, [other.metric for other in kept.values()]
        reach = math.hypot(Nuts.same_place, 2 * math.sqrt(len(end.centre) / (scout.warm_up * 2 / 3)))
        if all(max(other.distance(end.centre), end.distance(other.centre)) > reach for other in others):
            kept[region] = scout
    return kept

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
from ..adaptation.centring import Centring
from ..adaptation.metric import Metric
from ..adaptation.warmup import Effort, warm_up
from ..costs import affordable_evaluations
from ..hamiltonian.running import Region
from ..pool import Pool
from ..search.curvature import ascend, measured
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
    pool: Pool, streams: Sequence[Array], found: Survey[Metric], centring: Centring, rng: np.random.Generator
) -> list[Region]:
    """The joint density of a large model has many little modes, far above where the mass lies and of no consequence.

    Chains that are released about the priors' guess, and at each mode, show which those are.
    """
    regions, brief = [settle_in(pool, mode, rng) for mode in found.modes], 2 * Warmup.first_window
    best, budget = found.modes[0], affordable_evaluations(pool.cost(1, regions[0].metric))

    def has_settled(scout: Region, first: int, last: int) -> bool:
        return warm_up(pool, streams, [scout], 0, Effort(Warmup.rejection, first, budget / 2), most=last)

    is_large = pool.dimension > Search.few_coordinates
    is_suspect = (len(regions) > 1 and best.doubt) or (is_large and not best.is_regular)
    if guess := _at_the_guess(pool, centring, best, rng) if is_suspect else None:
        has_settled(guess, Warmup.first_window, brief)
        floor = guess.log_mass - Search.hopeless - 3 * best.doubt
        if all(mode.is_regular and mode.log_mass < floor for mode in found.modes):
            return [guess]
    elif len(regions) == 1:
        return regions
    scouts = {region: replace(region) for region in regions}
    stages = [(Warmup.first_window, brief), (2 * brief, Warmup.last_window // 2)]
    if is_large and not found.is_complete:  # in a horseshoe under binary data, scouts can agree long before they mix
        stages.append((Warmup.last_window, Warmup.last_window))
    for windows in stages:
        are_settled = [has_settled(scout, *windows) for scout in scouts.values()]
        if guess and all(_is_outdone(scout, guess, best.doubt) for scout in scouts.values()):
            return [guess]
        if len(scouts := _distinct(scouts)) == 1:
            return list(scouts.values())
        # Be patient before refusing, and before jumping in many dimensions. In few, jumps pay: `cauchy_location`.
        if found.is_complete and (all(are_settled) or not is_large):
            break
    return list(scouts)


def _at_the_guess(pool: Pool, centring: Centring, like: Mode[Metric], rng: np.random.Generator) -> Region | None:
    """Chains in opposite pairs about the priors' guess, each after a few steps uphill with the effects' scales held."""
    target = centring.target
    near = np.minimum(target.scales, 1)

    def climbed() -> Array:
        moves = near / 2 * rng.standard_normal((CHAINS // 2, pool.dimension))
        starts = retreated(pool.log_densities, target.start + np.concatenate([moves, -moves]), target.start, -np.inf)
        held = Metric.diagonal(target.start, near * ~centring.is_scale(target.start) if target.effects else near)
        return np.array([climb.point for climb in ascend(pool, held, starts, Warmup.first_window)])

    points = centring.without_settings(climbed)
    if not (levels := pool.log_densities(points)).min() > -np.inf:
        return None
    metric, _ = measured(pool, Metric.diagonal(points[levels.argmax()]), False, rng)
    return Region(metric, -np.inf, points, not like.doubt, is_lost=True)


def _is_outdone(scout: Region, guess: Region, doubt: float) -> bool:
    """Chains that are stuck on a thin ridge have no metric to measure its mass by: `modes_of_no_mass`."""
    is_stuck = scout.is_lost and not guess.is_lost
    return scout.log_mass < guess.log_mass + (Search.hopeless if is_stuck else -max(Search.sampled_resolution, doubt))


def _distinct(scouts: dict[Region, Region]) -> dict[Region, Region]:
    """Drop each region whose scouts ended where those of a heavier one did, to within chance."""
    kept: dict[Region, Region] = {}
    for region, scout in scouts.items():
        end, others = scout.metric, [other.metric for other in kept.values()]
        reach = math.hypot(Nuts.same_place, 2 * math.sqrt(len(end.centre) / (scout.warm_up * 2 / 3)))
        if all(max(other.distance(end.centre), end.distance(other.centre)) > reach for other in others):
            kept[region] = scout
    return kept

"""A second opinion on the tails, which owes nothing to the chains' step size or metric.

Where a posterior narrows into a long ridge, chains enter it seldom or never, and agree with one another all the same.
So a coordinate is held at *rungs*, each twice as far out as the last, and the others are integrated out by Laplace's
method about the top of the ridge. The normal approximation at each rung can then serve as a region for jumps.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ....graph import Array
from ....numerics.settings import Lbfgs, Search
from ....numerics.surface import Mode
from ..adaptation.metric import Metric
from ..pool import Pool
from ..search.curvature import Climb, ascend, measured
from ..search.surface import Compiled
from ..settings import Gates, Nuts, Tails
from ..tails import Tail

# A rung stands for the distances within a factor of √2, and the first that counts begins where the far tail does.
DISTANCES = Tails.far * math.sqrt(2) * 2.0 ** np.arange(-1, math.log2(Search.ray_reach) - 1)


def missed_ridges(
    surface: Compiled, known: Sequence[Metric], tails: Sequence[Tail], is_trusted: bool
) -> tuple[list[str], list[tuple[Mode[Metric], float]]]:
    """The unknowns with a long tail that the chains enter less often than its mass asks, and the rungs along those.

    `known` holds the modes, heaviest first. Each rung comes with its share of the posterior. Unless the run
    `is_trusted`, every long tail counts as missed.
    """

    def is_missed(tail: Tail, shares: Array) -> bool:
        return not is_trusted or bool(shares[1:].sum() > Tails.stay * tail.entries + 1 / tail.distances.size)

    pool, metric, names, rungs = surface.pool, known[0], [], []
    tops = _tops(pool, metric, tails)
    ladders = {tail: list(_ladder(pool, known, top, tail)) for tail, top in tops.items()}
    # The volume about a ridge is dear to measure. Where it shrinks, as it must to hide a tail, these shares err high.
    rough = {tail: _shares([x.log_density - tops[tail].log_density for x in ladders[tail]]) for tail in tops}
    level = {tail for tail, ladder in ladders.items() if _is_level(ladder)}  # on a plateau the volume can grow instead
    if not level and not any(_is_long(tail, shares) and is_missed(tail, shares) for tail, shares in rough.items()):
        return [], []
    for tail in (tail for tail in ladders if tail in level or _is_long(tail, rough[tail])):
        errors = surface.rounding_error(np.array([x.point for x in ladders[tail]]))
        legible = list(compress(ladders[tail], np.cumprod(errors < Search.deep_valley)))
        marginals = _marginals(known, tail, _measured(pool, metric, [tops[tail], *legible], surface.rng))
        shares = _shares(list(marginals.values()))
        if _is_long(tail, shares) or (tail in level and shares[1:][np.diff(shares) > 0].sum() > Tails.plateau):
            names += [tail.name] * is_missed(tail, shares)
            rungs += [x for x in zip(marginals, shares, strict=True) if x[1] * Gates.full_draws > Gates.rare]
    kept: list[tuple[Mode[Metric], float]] = []
    for mode, share in sorted(rungs, key=lambda rung: -rung[1]):  # several coordinates may run along one ridge
        if all(other.distance(mode.point) > Nuts.same_place for other in [*known, *(x.gaussian for x, _ in kept)]):
            kept.append((mode, share))
    return names, kept[: Tails.most] if names else []


def _tops(pool: Pool, metric: Metric, tails: Sequence[Tail]) -> dict[Tail, Climb]:
    """For each tail that has one, a highest point that lies among the draws, from which its rungs are measured.

    The mode can lie far from the mass, even on the very ridge that was missed: `mode_on_a_thin_ridge`. Then the tail's
    coordinate is held at its median.
    """

    def is_typical(top: Climb) -> bool:
        return top.has_converged and bool(metric.distance(top.point) < Tails.far)

    (mode,) = ascend(pool, metric, metric.centre[None])
    if is_typical(mode):
        return dict.fromkeys(tails, mode)
    medians = {tail.coordinate: tail.median for tail in tails}
    held = {k: _top_at(pool, metric, k, median, metric.centre) for k, median in medians.items()}
    return {tail: held[tail.coordinate] for tail in tails if is_typical(held[tail.coordinate])}


def _top_at(pool: Pool, metric: Metric, k: int, value: float, point: Array, direction: Array | None = None) -> Climb:
    """With coordinate `k` held at `value`. The climb starts along `direction` from `point`, or along the regression."""
    axis = np.arange(pool.dimension) == k
    direction = metric.scale * metric.stretched(1.0 * axis, 2) if direction is None else direction
    start: Array = point + direction * (value - point[k]) / direction[k]
    return ascend(pool, replace(metric, scale=np.where(axis, 0, metric.scale)), start[None])[0]


def _ladder(pool: Pool, known: Sequence[Metric], top: Climb, tail: Tail) -> Iterator[Climb]:
    """The highest point at each rung."""
    point, direction = top.point, None
    for distance in DISTANCES:
        climb = _top_at(pool, known[0], tail.coordinate, tail.median + distance * tail.width, point, direction)
        if _has_ended(known, tail, distance, top.log_density - climb.log_density):
            return
        yield climb
        point, direction = climb.point, climb.point - point


def _is_level(ladder: Sequence[Climb]) -> bool:
    """Whether the density is anywhere so flat that a rung, being twice as wide, holds more than the one before."""
    return bool(np.any(np.abs(np.diff([x.log_density for x in ladder])) < math.log(2) / 2))


def _marginals(known: Sequence[Metric], tail: Tail, modes: Iterator[Mode[Metric]]) -> dict[Mode[Metric], float]:
    """The log marginal density at each rung over that at the top, which comes first.

    In a funnel it ends long before the joint density, which rises into rounding error: `benchmark_hospitals`.
    """
    levels = ((x, x.log_mass - math.log(np.linalg.norm(x.gaussian.basis[tail.coordinate]))) for x in modes)
    (_, top), found = next(levels), {}
    for distance, (mode, level) in zip(DISTANCES, levels, strict=False):
        if _has_ended(known, tail, distance, top - level):
            break
        found[mode] = level - top
    return found


def _has_ended(known: Sequence[Metric], tail: Tail, distance: float, fall: float) -> bool:
    """Whether the density has fallen far, and no known mode lies beyond."""
    last_mode = max((x.centre[tail.coordinate] - tail.median) / tail.width for x in known)
    return not fall < (Tails.deepest if distance > last_mode else np.inf)


def _measured(pool: Pool, metric: Metric, climbs: Sequence[Climb], rng: np.random.Generator) -> Iterator[Mode[Metric]]:
    for climb in climbs:
        for _ in range(Lbfgs.rounds // 2):
            metric, is_resolved = measured(pool, replace(metric, centre=climb.point), True, rng)
            if is_resolved:
                break
        yield Mode(metric, climb.log_density, False)


def _shares(log_marginals: Sequence[float]) -> Array:
    """Of the posterior at each rung, from the marginal density there over that at the mode."""
    return np.minimum(np.exp(log_marginals) * DISTANCES[: len(log_marginals)] * math.log(2) / math.sqrt(2 * math.pi), 1)


def _is_long(tail: Tail, shares: Array) -> bool:
    return tail.matters(DISTANCES[: len(shares)], shares)

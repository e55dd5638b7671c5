"""Places that no chain reaches, whose little mass may still hold most of a mean or a variance.

Moving a draw by a shift T gives p(T x) |T'| / p(x), an unbiased estimate of the mass of the posterior's bulk once it is
so moved. That shows a plateau, or a power tail under an exponential, as a census does for a grid.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...plan.sample import Sample
from ...plan.solution import Sampled

DISTANCES = np.outer([-1, 1], 8 * 6.0 ** np.arange(8)).ravel()  # in sds
FOLLOWING = (1, 2, -2)  # powers of the distance by which an sd, a variance or a precision keeps up with a far mean
MAX_WORK = 1e6  # a density that is dear has much data, so its far mass is beyond the range of floats
BASES = 15  # draws that are moved, in turn
LEAST_MASS, MOST_MASS = 1e-300, 1e-4  # the chains would have seen any more than that, so it is a rounding error

Shifts = dict[Expr, Array]  # of each unknown, or of its log if it is positive: a row for each of the distances


@np.errstate(all="ignore")
def is_outweighed(x: Expr, event: Expr | None, mean: Array, sd: Array, sample: Sample) -> Array:
    """For the mean and then the variance, whether such places would add more than an sd, or a variance, to it."""
    part = sample.solution.sampled
    assert part is not None
    points, masses = _known.get(part) or _known.setdefault(part, _far_points(part, sample.count))
    if not len(masses):
        return np.zeros((2, *x.shape), bool)
    roots = sample.solution.expand(x, g.wrap(1) if event is None else event)
    others = [y for y in g.variables(*roots) if y not in points]
    usual = dict(zip(others, sample.evaluate(*others, rows=len(masses)), strict=True))
    values, holds = g.evaluate(roots, points | {y: np.resize(v, (len(masses), *y.shape)) for y, v in usual.items()})
    logs, distances = np.log(masses * holds).reshape(-1, *[1] * x.ndim), np.log(np.abs(values - mean) / sd)
    distances[np.isinf(values)] = np.nan  # rounding gives those too, and true growth shows before it overflows
    return np.array([(logs + order * distances > 0).any(0) & (sd > 0) for order in (1, 2)])


_known: weakref.WeakKeyDictionary[Sampled, tuple[dict[Expr, Array], Array]] = weakref.WeakKeyDictionary()


def _far_points(part: Sampled, size: int) -> tuple[dict[Expr, Array], Array]:
    """With the mass that each stands for. `size` is the number of draws."""
    density = part.problem.log_density
    count = int(MAX_WORK / len(DISTANCES) / (1 + g.work(density))) if part.factors else 0
    if not (moves := list(itertools.islice(_moves(part), count))):
        return {}, np.zeros(0)
    draws = {x: part.values[x.name][np.linspace(0, size - 1, BASES, dtype=int)] for x in part.variables}
    rows = np.arange(len(moves) * len(DISTANCES)) % BASES
    points, logs = {x: each[rows] for x, each in draws.items()}, np.tile(np.log(np.abs(DISTANCES)), len(moves))
    for own, shifts in zip(np.arange(len(rows)).reshape(len(moves), -1), moves, strict=True):
        for x, shift in shifts.items():
            if g.bounds(x)[0] < 0:
                points[x][own] += shift
            else:
                points[x][own] *= np.exp(shift)
                logs[own] += shift.reshape(len(own), -1).sum(1)
    (densities,) = g.evaluate([density], {x: np.concatenate([points[x], draws[x]]) for x in draws})
    masses = np.exp(logs + densities[: len(rows)] - densities[len(rows) :][rows])
    is_far = (masses > LEAST_MASS) & (masses < MOST_MASS)
    return {x: each[is_far] for x, each in points.items()}, masses[is_far]


def _moves(part: Sampled) -> Iterator[Shifts]:
    """Each element alone, and a real one with each scale following it. Those of the shortest unknowns come first."""
    unknowns = sorted((u for u in part.unknowns if not u.is_discrete), key=lambda u: u.variable.size)
    positive = {u.variable: None for u in unknowns if u.ranges_over(0, np.inf)}
    followers = list(itertools.product([x for x in positive if not x.shape], FOLLOWING))
    for x in (u.variable for u in unknowns if u.variable in positive or u.is_real):
        sds = (np.log(part.values[x.name]) if x in positive else part.values[x.name]).std(0)
        for place in range(x.size):
            alone = {x: np.multiply.outer(DISTANCES, sds * (g.positions(x.shape) == place))}
            yield alone
            if x not in positive:
                yield from (alone | {scale: power * np.log(np.abs(DISTANCES))} for scale, power in followers)

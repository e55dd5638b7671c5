"""Compiled climbs, and the normal approximation at the end of one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....graph import Array
from ....numerics.gaussian import EPSILON, principal_axes
from ....numerics.settings import Lbfgs, Search
from ....numerics.surface import Ascent, Mode
from ....runtime.frozen import frozen
from ..adaptation.metric import Metric
from ..costs import dense_pays
from ..density import CENTRE
from ..pool import Pool
from . import lbfgs

FLATTEST = EPSILON**0.5  # relative curvature, which limits how far one round may widen a direction


@frozen(eq=False, kw_only=True)
class Climb(Ascent):
    """An ascent by L-BFGS."""

    iterations: int
    steepness: float  # the squared gradient at the end, in the coordinates of the climb


def ascend(pool: Pool, metric: Metric, starts: Array, limit: int = Lbfgs.iterations) -> list[Climb]:
    """Climb from each start, with the metric as the first guess of the curvature."""
    shared = metric.frame

    def climb(start: Array) -> Climb:
        frame, work = shared.copy(), np.zeros((lbfgs.CLIMB_ROWS, len(start)))
        frame[CENTRE] = start
        log_density, iterations = lbfgs.climb(pool.density(), frame, work, np.empty((2, lbfgs.MEMORY)), limit)
        end, steepness = work[lbfgs.TRIAL].copy(), float(np.square(work[lbfgs.SLOPE]).sum())
        return Climb(
            start, end, log_density, steepness < Lbfgs.settled_gain, iterations=iterations, steepness=steepness
        )

    return pool.map(climb, starts, pool.cost(len(starts) * Lbfgs.iterations / 5, metric))


def differences(pool: Pool, metric: Metric, directions: Array) -> tuple[Array, Array, Array]:
    """At the metric's centre, in its coordinates: the gradient, the lengths probed, and -Hessian @ each direction."""
    lengths = np.sqrt(lbfgs.PROBE_BEND / np.square(directions).sum(axis=1))
    frame, products, gradient = metric.frame, np.zeros(directions.shape), np.empty(pool.dimension)

    def probe(rows: slice) -> None:
        work = np.zeros((lbfgs.MOVES, pool.dimension))
        lbfgs.probe(pool.density(), frame, work, directions[rows], lengths[rows], products[rows])
        gradient[:] = work[lbfgs.SLOPE]

    pool.split(probe, len(directions), pool.cost(3 * len(directions), metric))
    return gradient, lengths, products


def measured(pool: Pool, metric: Metric, is_dense: bool, rng: np.random.Generator) -> tuple[Metric, bool]:
    """The metric that fits the curvature at its centre, and whether that curvature is a mode's and well resolved.

    The squared gradient is added to the curvature. It is zero at a mode, and on a wall it gives the scale of the decay.
    """
    return _dense(pool, metric) if is_dense else _equilibrated(pool, metric, rng)


def _dense(pool: Pool, metric: Metric) -> tuple[Metric, bool]:
    gradient, lengths, products = differences(pool, metric, np.eye(pool.dimension))
    bends = ((products + products.T) / 2 + np.outer(gradient, gradient)) * np.outer(lengths, lengths)
    if not np.isfinite(bends).all():
        return metric, False
    unbent = np.flatnonzero(np.abs(bends.diagonal()) < lbfgs.PROBE_BEND / lbfgs.PROBE_SLACK)
    bends[unbent, unbent] = lbfgs.PROBE_BEND  # flat as far as the probe could go
    values, vectors = principal_axes(bends)
    sizes = np.maximum(np.abs(values), FLATTEST * np.abs(values).max())
    is_resolved = values[0] * Lbfgs.trusted_condition > values[-1] and not len(unbent)
    return metric.composed(vectors.T * lengths / np.sqrt(sizes)[:, None]), bool(is_resolved)


def _equilibrated(pool: Pool, metric: Metric, rng: np.random.Generator) -> tuple[Metric, bool]:
    """A diagonal under which each row of the Hessian has about unit length, from its products with random signs."""
    for _ in range(Lbfgs.rounds):
        signs = rng.choice([-1.0, 1.0], (Search.climbs, pool.dimension))
        gradient, _, products = differences(pool, metric, signs)
        sizes = np.sqrt(np.square(products).mean(axis=0)) + np.square(gradient)
        sizes = np.where((sizes > 0) & np.isfinite(sizes), np.maximum(sizes, FLATTEST), 1)
        metric = Metric.diagonal(metric.centre, metric.scale / np.sqrt(sizes))
        if np.abs(np.log(sizes)).max() < 2:
            return metric, True
    return metric, False


def polished(
    pool: Pool, metric: Metric, ascent: Ascent, rng: np.random.Generator, dense: bool | None = None
) -> Mode[Metric]:
    """Measure the curvature and climb by it, which begins with a Newton step, until neither changes.

    Unless `dense` decides it, the whole Hessian is measured where that is cheap, or once climbs prove slow without.
    """
    is_dense = dense_pays(pool.gradient_cost, pool.dimension, 0) if dense is None else dense
    log_mass = -np.inf
    for done in range(Lbfgs.rounds):
        metric, is_resolved = measured(pool, replace(metric, centre=ascent.point), is_dense, rng)
        previous, log_mass = log_mass, ascent.log_density + metric.log_volume
        if log_mass < previous - Search.hopeless and pool.dimension > Search.few_coordinates:
            is_settled = False  # the way leads down a funnel
            break
        before, (ascent,) = ascent.log_density, ascend(pool, metric, ascent.point[None])
        if is_settled := is_resolved and ascent.log_density - before < Lbfgs.settled_gain:
            break
        # Both L-BFGS iterations and leapfrog steps grow with the root of the condition number.
        is_slow = dense is None and not is_dense and done > 0 and ascent.iterations == Lbfgs.iterations
        if is_slow and dense_pays(pool.gradient_cost, pool.dimension, Lbfgs.iterations / 4):
            is_dense, log_mass = True, -np.inf  # the diagonal's mass is no guide to the next
    doubt = 0.0 if is_dense else Lbfgs.doubt * pool.dimension
    return Mode(replace(metric, centre=ascent.point), ascent.log_density, is_settled and ascent.has_converged, doubt)

"""Bridge sampling in many dimensions, where no normal overlaps the posterior: particles are annealed between the two.

Each particle's summed log ratio (Neal 2001) stands in for a draw's, and the bridge holds for those too (Crooks 2000).
"""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from ...graph import Array
from ...graph.special import LOG_SQRT_2PI
from ..mcmc import settings as sampling
from ..mcmc.driver import Geometry
from ..mcmc.pool import Pool, open_pool
from .bridge import Estimate, EstimateFailure, NoOverlap, bridged
from .settings import Budgets


def annealed_bridge(geometry: Geometry | None, rng: np.random.Generator, threads: int | None) -> Estimate:
    """Between the sampler's draws, in its own coordinates, and the normal that it fitted to them."""
    if geometry is None:
        raise EstimateFailure("The posterior is too far from any normal shape, or has several modes.")
    found, steps = None, math.ceil(math.pi / 2 / geometry.step)  # for a quarter turn
    most = sampling.Budgets.overrun * sampling.Budgets.cost  # as for a fit
    with open_pool(geometry.target, threads) as pool:
        pool.settings[:] = geometry.settings
        for stages in Budgets.stages:
            if pool.cost(2 * len(geometry.points) * stages * steps, geometry.metric) > most:
                break
            with suppress(NoOverlap):
                down, up = np.split(_log_ratios(pool, geometry, stages, steps, rng), 2)
                found = bridged(down, up, None, pool.evaluations)
                if found.error < Budgets.good_error:
                    break
    if found is None:
        raise EstimateFailure("The posterior is too far from any normal shape, even by way of annealing.")
    return found


def _log_ratios(pool: Pool, geometry: Geometry, stages: int, steps: int, rng: np.random.Generator) -> Array:
    """Of paths from the draws down to the standard normal, and then of as many paths up from it."""
    metric, draws = geometry.metric, geometry.metric.whiten(geometry.points)
    offset = metric.log_volume + pool.dimension * LOG_SQRT_2PI

    def excess(y: Array) -> tuple[Array, Array]:
        """The log density less the normal's, and the gradient of that."""
        log_densities, gradients = pool.evaluate(metric, y)
        gradients += y
        return log_densities + _half_square(y) + offset, gradients

    y = np.concatenate([draws, rng.standard_normal(draws.shape)])
    ratios, slopes = excess(y)
    total = ratios.copy()
    for stage in range(1, stages):
        pool.begin("Annealing")
        power = np.repeat([1 - stage / stages, stage / stages], len(draws))
        step = math.pi / 2 / steps * (1 + sampling.LOOPS.jitter * rng.uniform(-1, 1))
        kick, momentum = math.tan(step / 2) * power[:, None], rng.standard_normal(y.shape)
        before = _half_square(y) + _half_square(momentum) - power * ratios
        moved, new_slopes = y, slopes
        for _ in range(steps):  # the normal part is an exact rotation
            momentum += kick * new_slopes
            moved, momentum = (
                math.cos(step) * moved + math.sin(step) * momentum,
                math.cos(step) * momentum - math.sin(step) * moved,
            )
            new_ratios, new_slopes = excess(moved)
            momentum += kick * new_slopes
        after = _half_square(moved) + _half_square(momentum) - power * new_ratios
        taken = rng.standard_exponential(len(y)) > after - before
        y[taken], ratios[taken], slopes[taken] = moved[taken], new_ratios[taken], new_slopes[taken]
        total += ratios
    return total / stages


def _half_square(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows) / 2

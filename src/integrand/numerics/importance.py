"""The probability of a rare event, by the cross-entropy method (Rubinstein, 1997).

A multivariate t is moved towards the event level by level, each time to fit the tenth of its points that come nearest.
Importance sampling from the last one gives the probability and its standard error.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..graph import Array
from ..runtime.frozen import frozen
from .settings import Search

ELITE_SHARE = 0.1
LEAST_PROBABILITY = 1e-30  # past this, a bound is as useful as a value
LEAST_EFFECTIVE = 30  # points behind any estimate
FINAL_BATCHES = 16
WIDENING = 2.0  # of the variance of the points that are fitted, or a half-space 9 sd out in 5 dimensions is not reached

# From points: their log density up to a constant, a margin that rises towards the event, and whether it holds.
Evaluate = Callable[[Array], tuple[Array, Array, Array]]


@frozen
class _StudentT:
    centre: Array
    axes: Array
    scales: Array

    @classmethod
    def fitted(cls, points: Array, weights: Array) -> _StudentT:
        """In many dimensions, variances that noise alone would give (Marchenko and Pastur's band) stay at 1."""
        centre, dimension = weights @ points, points.shape[1]
        variances, axes = np.linalg.eigh((points - centre).T * weights @ (points - centre))
        noise = 2 * math.sqrt(dimension * (weights @ weights))
        is_clear = (np.abs(np.sqrt(np.abs(variances)) - 1) > noise) | (dimension <= Search.few_dimensions)
        return cls(centre, axes, np.sqrt(np.where(is_clear, WIDENING * np.maximum(variances, 1e-24), 1)))

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Points, and their log density up to a constant that depends only on the dimension."""
        df = dimension = len(self.centre)
        z = rng.standard_normal((count, dimension)) * np.sqrt(df / rng.chisquare(df, (count, 1)))
        log_density = -0.5 * (df + dimension) * np.log1p(np.square(z).sum(1) / df) - np.log(self.scales).sum()
        return self.centre + (z * self.scales) @ self.axes.T, log_density


def _effective(weights: Array) -> float:
    return float(np.nan_to_num(1 / np.square(weights / weights.sum()).sum()))


@np.errstate(all="ignore")
def rare_probability(evaluate: Evaluate, dimension: int, count: int, rng: np.random.Generator) -> tuple[float, float]:
    """The estimate and its standard error, for a density that is roughly standard normal, from batches of `count`.

    If the event is not reached, the estimate is 0, and the error is a bound on the probability: at worst 1.
    """

    def trial(proposal: _StudentT, batches: int) -> tuple[Array, ...]:
        drawn = [proposal.draw(rng, count) for _ in range(batches)]
        found = [(points, log_density, *evaluate(points)) for points, log_density in drawn]
        points, proposed, wanted, margins, hits = map(np.concatenate, zip(*found, strict=True))
        is_valid = (wanted > -np.inf) & ~np.isnan(margins)
        return points, np.where(is_valid, wanted - proposed, -np.inf), np.where(is_valid, margins, -np.inf), hits != 0

    points, log_weights, margins, hits = trial(_StudentT(np.zeros(dimension), np.eye(dimension), np.ones(dimension)), 4)
    log_mass = np.logaddexp.reduce(log_weights) - math.log(len(points))
    weights, bound, level = np.exp(log_weights - log_mass), 1.0, -np.inf
    mass_error = weights.std() / math.sqrt(len(weights))
    if _effective(weights) < ELITE_SHARE * len(weights):
        return 0.0, bound
    for _ in range(math.ceil(math.log(LEAST_PROBABILITY, ELITE_SHARE))):
        is_valid = weights > 0
        is_there = (hits & is_valid).sum() >= ELITE_SHARE * is_valid.sum()
        last, level = level, np.quantile(margins[is_valid], 1 - ELITE_SHARE, method="lower")
        elite = is_valid & (hits if is_there else hits | (margins >= level))
        if _effective(weights[elite]) >= LEAST_EFFECTIVE:
            bound = min(bound, 2 * weights[elite].sum() / len(weights))
        if bound < LEAST_PROBABILITY or not (is_there or level > last):
            return 0.0, bound
        capped = np.minimum(weights[elite], np.quantile(weights[elite], 1 - ELITE_SHARE))  # so that no few points rule
        proposal = _StudentT.fitted(points[elite], capped / capped.sum())
        points, log_weights, margins, hits = trial(proposal, FINAL_BATCHES if is_there else 1)
        weights = np.exp(log_weights - log_mass)
        if is_there and _effective(terms := weights * hits) >= LEAST_EFFECTIVE:
            return terms.mean(), math.hypot(terms.std() / math.sqrt(len(terms)), mass_error * terms.mean())
        if is_there or not weights.any():
            break
    return 0.0, bound

"""Draws of the hyperparameters, in groups that each share one expansion of the latent field."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...graph import Array
from ...numerics.density import batched, low_discrepancy
from ...numerics.modes import find_modes
from ...numerics.newton import Batched
from ...numerics.target import Target
from ...runtime.frozen import frozen
from ..grid import GridFailure, integrate
from .field import LatentField
from .settings import RIVAL, Budgets, Gates

PROPOSAL_DF = 6
MAX_LOG_WEIGHT = 3.0  # far out in a tail, the series that gives a correction no longer holds


@frozen
class Hyperparameters:
    draws: Array  # in unconstrained coordinates
    groups: list[Array]  # rows of the draws that lie close together
    description: str
    problems: tuple[str, ...] = ()

    def reweighted(self, log_weights: Array, rng: np.random.Generator) -> Hyperparameters:
        weights = np.exp(np.fmin(log_weights - np.median(log_weights), MAX_LOG_WEIGHT))
        order, labels = np.concatenate(self.groups), np.repeat(np.arange(len(self.groups)), list(map(len, self.groups)))
        chosen = _systematic(weights[order], len(order), rng)
        return replace(self, draws=self.draws[order[chosen]], groups=_alike(labels[chosen]))


def _systematic(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Indices in proportion to the weights, as nearly as whole numbers allow, in random order."""
    levels = (np.arange(count) + rng.random()) / count * weights.sum()
    return rng.permutation(np.searchsorted(weights.cumsum()[:-1], levels))


def _alike(labels: Array) -> list[Array]:
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def draw_hyperparameters(target: Target, field: LatentField, count: int, rng: np.random.Generator) -> Hyperparameters:
    if not target.dimension:
        return Hyperparameters(np.zeros((count, 0)), [np.arange(count)], "")
    budget = int(Budgets.work / (field.work + Budgets.overhead))
    if target.dimension <= len(Budgets.grid_points) and budget >= Budgets.grid_points[target.dimension - 1]:
        with suppress(GridFailure):
            grid = integrate(target, field, budget)
            draws = grid.draw(rng, count)
            return Hyperparameters(draws, _halved(draws, 8 * 4**target.dimension), grid.description)
    # Each of these points also takes two expansions.
    return _resampled(target, field, int(np.clip(budget / 4, *Budgets.points)), count, rng)


def _halved(draws: Array, count: int) -> list[Array]:
    """`count` groups, made by cutting the one of greatest spread through its mean, again and again."""
    scaled, groups = draws / np.maximum(draws.std(0), np.finfo(float).tiny), [np.arange(len(draws))]
    spreads = [len(draws) * scaled.var(0)]
    while len(groups) < min(count, len(draws)):
        widest = int(np.argmax(np.max(spreads, axis=1)))
        rows, axis = groups.pop(widest), spreads.pop(widest).argmax()
        is_above = scaled[rows, axis] > scaled[rows, axis].mean()
        groups += [rows[is_above], rows[~is_above]]
        spreads += [len(half) * scaled[half].var(0) for half in groups[-2:]]
    return groups


def _resampled(target: Target, field: LatentField, size: int, count: int, rng: np.random.Generator) -> Hyperparameters:
    """Importance sampling at evenly spread points, from a proposal that a pilot run has fitted."""
    surface = Batched(target, batched(target, field), np.inf, RIVAL)
    surface.disperses = False  # each point costs a whole climb in the field
    mode, *others = find_modes(surface, rng).modes
    centre, covariance = mode.point, mode.gaussian.basis @ mode.gaussian.basis.T
    points, weights = _weighted(field, centre, covariance, size // 4)
    trust = 1 / (1 + 2 * target.dimension * np.square(weights).sum())
    offsets = points - (centre := centre + trust * (weights @ points - centre))
    covariance += trust * (offsets.T * weights @ offsets - covariance)
    points, weights = _weighted(field, centre, covariance, size)
    order = np.argsort(points[:, 0])
    chosen, effective = order[_systematic(weights[order], count, rng)], 1 / np.square(weights).sum()
    description = f"Weighed {size:,} evenly spread points about the mode, which are worth {effective:,.0f} equal ones."
    problem = (
        f"The posterior of the hyperparameters is far from normal. {description} {Gates.effective_points} are needed."
    )
    problems: tuple[str, ...] = (problem,) if effective < Gates.effective_points else ()
    problems += ('The hyperparameters have several modes. Use method="auto".',) if others else ()
    return Hyperparameters(points[chosen], _alike(chosen), description, problems)


def _weighted(field: LatentField, centre: Array, covariance: Array, size: int) -> tuple[Array, Array]:
    from scipy.special import stdtrit

    deviates = stdtrit(PROPOSAL_DF, low_discrepancy(size, len(centre)))
    points = centre + deviates @ np.linalg.cholesky(covariance).T
    log_weights = field(points) + (PROPOSAL_DF + 1) / 2 * np.log1p(np.square(deviates) / PROPOSAL_DF).sum(1)
    weights = np.exp(log_weights - log_weights.max())
    return points, weights / weights.sum()

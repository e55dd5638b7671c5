"""Draws of the latent field given the hyperparameters, corrected for skew, and the measures of what is still wrong.

With Σ the covariance of the normal approximation, ε a draw from it, e = A ε, v the variance of e and t the third
derivatives, x = mode + ε + Σ A' t (e² + 2 v) / 6 has the mean and every third cumulant right to first order in t. For
one element that is the simplified Laplace correction of Rue, Martino and Chopin (2009); here it is a joint draw.
"""

from __future__ import annotations

import numpy as np

from ...graph import Array
from ...linalg import factorised
from ...runtime.frozen import frozen
from .field import Expansion, LatentField


@frozen
class Draws:
    """Rows of distances from the mode."""

    normal: Array  # ε
    skew: Array  # the correction
    pull: Array  # Σ times the gradient of the exact log density less that of the normal one, at ε + skew


class Conditional:
    """Inside, draws are columns."""

    def __init__(self, field: LatentField, point: Array, expansion: Expansion) -> None:
        self.field, self.point, self.at = field, point, expansion
        self.factor = factorised(expansion.design.T * expansion.weights @ expansion.design)
        self.root = self.factor.L.multiply(np.sqrt(self.factor.U.diagonal())).tocsr()[self.factor.perm_r]

    def _normal(self, noise: Array) -> Array:
        return self.factor.solve(self.root @ noise.T)

    def _response(self, forces: Array) -> Array:
        """How far the field moves when the slope at each site changes by so much."""
        return self.factor.solve(self.at.design.T @ forces)

    def draw(self, noise: Array) -> Draws:
        at, normal = self.at, self._normal(noise)
        skew = self._response(at.thirds[:, None] / 6 * (np.square(at.design @ normal) + 2 * at.variances[:, None]))
        moves = (at.design @ (normal + skew)).T
        (slopes,) = self.field.site_slopes(self.point[None], at.predictors + moves)
        return Draws(normal.T, skew.T, self._response((slopes - at.slopes + at.weights * moves).T).T)

    def next_term(self, noise: Array) -> float:
        """The first term that Laplace's method leaves out of the log integral. The noise estimates its double sum."""
        at = self.at
        shift = at.thirds * at.variances
        forces = at.thirds[:, None] * (np.square(at.design @ self._normal(noise)) - at.variances[:, None])
        cubes = np.sum(forces * (at.design @ self._response(forces))) / len(noise) / 2
        return float(
            at.fourths @ np.square(at.variances) / 8 + shift @ (at.design @ self._response(shift)) / 8 + cubes / 12
        )


class Tally:
    """Sums over draws of one unknown, which test them against the exact density by Stein's identities.

    Under the exact conditional, E(x - mode) = E(pull) and Var(x) = Σ + Cov(x, pull).
    """

    def __init__(self) -> None:
        self.count, self.mean_gap, self.variance_gap = 0, np.zeros(()), np.zeros(())

    def add(self, draws: Draws) -> None:
        count, normal, skew, pull = len(draws.normal), draws.normal, draws.skew, draws.pull
        # ε has mean 0 and is uncorrelated with the skew, so leaving those terms out only takes away noise.
        cross = (normal * pull).sum(0) + ((skew - skew.mean(0)) * (pull - skew)).sum(0)
        self.count += count
        self.mean_gap, self.variance_gap = self.mean_gap + (pull - skew).sum(0), self.variance_gap + cross

    def errors(self, sd: Array) -> tuple[Array, Array]:
        """Of the mean and of the sd, both in units of the sd."""
        return self.mean_gap / self.count / sd, self.variance_gap / self.count / np.square(sd) / 2

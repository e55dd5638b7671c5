"""The distribution of hierarchical effects given their prior, where the data add a normal term to each."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..graph import Array
from ..runtime.frozen import frozen

NEWTON_STEPS = 6


@frozen
class Shrinkage:
    """As in `Effect`, with a row of priors for each draw. Distances are measured from the prior location."""

    location: Array
    scale: Array
    information: Array
    pull: Array

    @property
    def moments(self) -> tuple[Array, Array]:
        spread = self.scale / np.sqrt(1 + self.information * np.square(self.scale))
        return np.square(spread) * (self.pull - self.information * self.location), spread

    def distance(self, z: Array) -> Array:
        shift, spread = self.moments
        return shift + spread * z

    def standardised(self, distance: Array) -> Array:
        shift, spread = self.moments
        return (distance - shift) / spread

    def log_likelihood(self, distance: Array) -> Array:
        """With the mean and variance of each coordinate left free, since the metric takes care of those."""
        return -len(distance) * np.log(self.standardised(distance).std(axis=0)) - np.log(self.moments[1]).sum(axis=0)

    def fitted(self, distance: Array) -> Shrinkage:
        """By Newton's method on the likelihood, in an exponential family whose statistics are x and -x^2 / 2."""
        fit = self
        for _ in range(NEWTON_STEPS):
            shift, spread = fit.moments
            variance, mean, residual = np.square(spread), fit.location + shift, distance - shift
            total = variance.sum(axis=0)
            pivot = (variance * mean).sum(axis=0) / total  # about this value the two scores are uncorrelated
            mean = mean - pivot
            pull_step = residual.sum(axis=0) / total
            score = ((variance - np.square(residual)) / 2 - mean * residual).sum(axis=0)
            curvature = (variance * (np.square(mean) + variance / 2)).sum(axis=0)
            step = np.maximum(score / curvature, -0.9 * fit.information)
            gain = (np.square(pull_step) * total + step * score) / 2
            if not (gain > 1).any():
                break
            fit = replace(fit, information=fit.information + step, pull=fit.pull + pull_step + step * pivot)
        return fit

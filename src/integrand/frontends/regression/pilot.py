"""A rough maximum-likelihood fit, which tells how wide the default priors must be and whether the data separate.

The true family is replaced by a working one with a canonical link, for which Newton's method cannot fail. Only the
sizes of its estimates and standard errors are used, so it need be right only within a small factor.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...graph import Array
from ...runtime.frozen import frozen
from .information import Inverse, Matrix, invert

MAX_STEPS = 100
MAX_HALVINGS = 60
CONVERGED = 1e-9  # Newton's decrement, as a share of the total information
SETTLED = 1e-5  # the same, not as a share, for the fit with pseudo-observations
RUNAWAY_STEP = 0.3  # Newton's method moves a separated row by about 1 at every step, and the others by ever less
LATENT_SHARE = 0.1  # of the pseudo-observations. More would pull on the share of zeros in pscl's bioChemists.
RUNAWAY_VARIANCE = 30  # the ratio of a coefficient's variance without pseudo-observations to that with them

Cumulant = Callable[[Array], tuple[Array, Array, Array]]  # A(z) of the log likelihood y z - A(z), its mean and variance


def linear(z: Array) -> tuple[Array, Array, Array]:
    """The cumulant of a normal response."""
    return z * z / 2, z, np.ones_like(z)


def logistic(z: Array) -> tuple[Array, Array, Array]:
    """The cumulant of a proportion."""
    small = np.exp(-np.abs(z))
    return np.maximum(z, 0) + np.log1p(small), np.where(z > 0, 1, small) / (1 + small), small / (1 + small) ** 2


def loglinear(z: Array) -> tuple[Array, Array, Array]:
    """The cumulant of a count."""
    mean = np.exp(z)
    return mean, mean, mean


@frozen
class Working:
    """Responses `y`, each repeated `weights` times, with the natural parameter z = offset + predictor / scale."""

    cumulant: Cumulant
    y: Array
    weights: Array
    offset: Array | float = 0.0
    scale: float = 1.0
    is_latent: bool = False  # `y` only hints at the true response, so the data may fail to bound any row

    def shifted(self, z: Array | float) -> Working:
        return replace(self, offset=self.offset + z)


@frozen
class Pilot:
    estimates: Array
    errors: Array
    is_collinear: Array  # for each column
    is_unbounded: Array  # for each column: whether the likelihood keeps rising as it grows
    pseudo_counts: Array  # for each row: 0 unless it is separated


def fit_pilot(matrix: Matrix, working: Working) -> Pilot:
    """Under separation, each row that runs away gets its leverage in pseudo-observations, as in Firth (1993).

    Leverages do not depend on how the columns are coded, and add up to 1 for each direction that is unbounded.
    """
    estimates, step, inverse = _maximise(matrix, working)
    is_separated = (np.abs(matrix @ step) > RUNAWAY_STEP) & (working.cumulant is not linear) | working.is_latent
    root, is_collinear = inverse.root()
    is_unbounded, counts = np.zeros(len(estimates), bool), np.zeros(len(working.y))
    if is_separated.any():
        estimates, counts, inverse = _maximise_with_pseudo_counts(matrix, working, np.flatnonzero(is_separated))
        variances, (root, is_collinear), was_free = np.square(root).sum(1), inverse.root(), is_collinear
        is_unbounded = (variances > RUNAWAY_VARIANCE * np.square(root).sum(1)) | (was_free & ~is_collinear)
    if working.cumulant is loglinear:
        root, _ = invert(matrix, _overdispersed_information(matrix @ estimates, working)).root()
    counts *= LATENT_SHARE if working.is_latent else 1
    errors = np.sqrt(np.square(root).sum(1))
    return Pilot(estimates * working.scale, errors * abs(working.scale), is_collinear, is_unbounded, counts)


def _newton_step(matrix: Matrix, working: Working, estimates: Array) -> tuple[Array, float, Inverse]:
    """The step, halved until the likelihood rises; Newton's decrement; and the inverse of the information."""
    y, weights, z = working.y, working.weights, working.offset + matrix @ estimates
    cumulant, mean, variance = working.cumulant(z)
    score, inverse = matrix.T @ (weights * (y - mean)), invert(matrix, weights * variance)
    step = inverse.solve(score)
    decrement, change = float(score @ step), matrix @ step
    for _ in range(MAX_HALVINGS if decrement > 1 and working.cumulant is not linear else 0):
        with np.errstate(over="ignore", invalid="ignore"):
            if weights @ (y * change - working.cumulant(z + change)[0] + cumulant) >= 0:
                break
        step, change = step / 2, change / 2
    return step, decrement, inverse


def _maximise(matrix: Matrix, working: Working) -> tuple[Array, Array, Inverse]:
    """The estimates, the last step towards them, and the inverse of the information."""
    estimates, tolerance = np.zeros(matrix.shape[1]), CONVERGED * _total_information(working)
    for _ in range(1 if working.cumulant is linear else MAX_STEPS):
        step, decrement, inverse = _newton_step(matrix, working, estimates)
        estimates = estimates + step
        if decrement < tolerance:
            break
    return estimates, step, inverse


def _total_information(working: Working) -> float:
    """About that of an intercept alone."""
    total, events = working.weights.sum(), np.abs(working.weights @ working.y)
    return float(1 + (min(events, total - events) if working.cumulant is logistic else events))


def _maximise_with_pseudo_counts(matrix: Matrix, working: Working, rows: Array) -> tuple[Array, Array, Inverse]:
    """The estimates and the leverages of these rows, each worked out from the other in turn."""
    estimates, counts, separated = np.zeros(matrix.shape[1]), np.zeros(len(working.y)), matrix[rows]
    for _ in range(MAX_STEPS):
        information = working.weights * working.cumulant(working.offset + matrix @ estimates)[2]
        counts[rows] = information[rows] * np.square(separated @ invert(matrix, information).root()[0]).sum(1)
        weights = working.weights + counts
        y = np.divide(working.weights * working.y + counts / 2, weights, np.zeros(len(counts)), where=weights > 0)
        step, decrement, inverse = _newton_step(matrix, replace(working, y=y, weights=weights), estimates)
        estimates = estimates + step
        if decrement < SETTLED:
            break
    return estimates, counts, inverse


def _overdispersed_information(predictor: Array, working: Working) -> Array:
    """Each row's information about its log mean, lessened by Pearson's dispersion and taken to be 1 at most."""
    mean, weights = np.maximum(np.exp(working.offset + predictor), np.finfo(float).tiny), working.weights
    dispersion = weights @ np.square(working.y - mean) / (weights @ mean)
    return weights * np.minimum(mean / max(dispersion, 1), 1)

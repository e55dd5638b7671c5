"""A density that is fitted to posterior draws and can be drawn from, for estimating a normalising constant.

It is the standard normal in *white* coordinates. Three maps lead from them to the target's own: a linear one for the
correlations, a bend in each coordinate for its skew, and for hierarchical effects their prior's location and scale,
which would otherwise leave a funnel. Integer coordinates are independent, with the frequencies that the draws had.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..runtime.frozen import frozen
from .density import integer_ranges
from .gaussian import EPSILON, Gaussian
from .shrinkage import NEWTON_STEPS, Shrinkage
from .target import Target

# The names are models of benchmarks/evidence.py, whose errors double or worse without the setting.
DRAWS_PER_EFFECTIVE = 2  # assumed in telling a correlation from noise: `funnel`
MAX_BEND, BEND_WIDTH = 0.9, 2.0  # `counts`


@frozen(eq=False)
class Hierarchy:
    """Coordinates whose prior has a location and a scale that are flat expressions of earlier coordinates."""

    coordinates: slice
    location: Expr
    scale: Expr


class _Effects:
    """The coordinates of a hierarchy, with the shrinkage that fits the draws."""

    def __init__(self, hierarchy: Hierarchy, point: Expr, points: Array) -> None:
        self.coordinates, self._prior = (
            hierarchy.coordinates,
            g.Evaluator([hierarchy.location, hierarchy.scale], [point]),
        )
        x, (location, scale) = points[:, self.coordinates], self._prior(points)
        information = np.maximum(1 / x.var(0) - np.median(scale, 0) ** -2, 0)
        self._fit = Shrinkage(location, scale, information, information * x.mean(0)).fitted(x - location)

    def at(self, points: Array) -> tuple[Array, Array]:
        """The mean and sd of the effects."""
        location, scale = self._prior(points)
        shift, sd = replace(self._fit, location=location, scale=scale).moments
        return location + shift, sd


@frozen(eq=False)
class _Bend:
    """y = t - bend * hypot(t, BEND_WIDTH), with t = (x - centre) / scale: a hyperbola that draws in the longer tail."""

    centre: Array
    scale: Array
    bend: Array

    @classmethod
    def fit(cls, x: Array) -> _Bend:
        """Newton's method on the likelihood that y is normal."""
        centre, scale, bend = x.mean(0), x.std(0), np.zeros(x.shape[1])
        t = (x - centre) / scale
        curve = np.hypot(t, BEND_WIDTH)
        slope, covariance, spread = t / curve, (t * curve).mean(0), curve.var(0)
        for _ in range(NEWTON_STEPS):
            variance, relative = 1 - 2 * bend * covariance + bend**2 * spread, slope / (1 - bend * slope)
            score = (covariance - bend * spread) / variance - relative.mean(0)
            curvature = spread / variance + np.square(relative).mean(0)
            bend = np.clip(bend + score / curvature, -MAX_BEND, MAX_BEND)
        is_clear = len(x) / DRAWS_PER_EFFECTIVE * curvature * bend**2 > 2**2  # two standard errors
        return cls(centre, scale, np.where(is_clear, bend, 0))

    def straighten(self, x: Array) -> Array:
        t = (x - self.centre) / self.scale
        return t - self.bend * np.hypot(t, BEND_WIDTH)

    def place(self, y: Array) -> tuple[Array, Array]:
        """x, and the log Jacobian determinant of the map to it."""
        shrink = 1 - self.bend**2
        t = (y + self.bend * np.sqrt(np.square(y) + shrink * BEND_WIDTH**2)) / shrink
        slope = 1 - self.bend * t / np.sqrt(np.square(t) + BEND_WIDTH**2)
        return self.centre + self.scale * t, np.log(self.scale / slope).sum(1)


def _normal(x: Array) -> Gaussian:
    """Correlations that noise alone would give (Marchenko and Pastur's band of eigenvalues) are left out."""
    (count, size), centre, scale = x.shape, x.mean(0), x.std(0)
    if not 1 < size < count / DRAWS_PER_EFFECTIVE or not np.all((scale > 0) & (scale < np.inf)):
        return Gaussian.diagonal(centre, scale)
    unit = (x - centre) / scale
    variances, axes = np.linalg.eigh(unit.T @ unit / count)
    variances = np.maximum(variances, size * EPSILON)
    noise, typical = np.sqrt(DRAWS_PER_EFFECTIVE * size / count), np.sort(variances)[size // 2]
    is_clear = np.abs(np.sqrt(variances / typical) - 1) > noise
    rest = variances[~is_clear].mean()
    return Gaussian(centre, scale * np.sqrt(rest), axes.T[is_clear], np.sqrt(variances[is_clear] / rest))


class Proposal:
    """Its points are pairs: the white coordinates, and the integers."""

    def __init__(self, target: Target, hierarchies: Sequence[Hierarchy], points: Array) -> None:
        self._is_integer = integer_ranges(target)[0]
        self._effects = [_Effects(hierarchy, target.point, points) for hierarchy in hierarchies]
        standard = self._standardised(points)
        self._bend = _Bend.fit(standard)
        self._gaussian = _normal(self._bend.straighten(standard))
        self._tables = [_frequencies(column) for column in points[:, self._is_integer].T]

    def _standardised(self, points: Array) -> Array:
        standard = points.copy()
        for effects in self._effects:
            mean, sd = effects.at(points)
            standard[:, effects.coordinates] = (points[:, effects.coordinates] - mean) / sd
        return standard[:, ~self._is_integer]

    def whiten(self, points: Array) -> tuple[Array, Array]:
        return self._gaussian.whiten(self._bend.straighten(self._standardised(points))), points[:, self._is_integer]

    def place(self, white: Array, integers: Array) -> tuple[Array, Array]:
        """The target's points, and the log Jacobian determinant of the map to them."""
        points = np.empty((len(white), len(self._is_integer)))
        standard, log_jacobian = self._bend.place(self._gaussian.place(white))
        points[:, ~self._is_integer], points[:, self._is_integer] = standard, integers
        log_jacobian += self._gaussian.log_volume
        for effects in self._effects:
            mean, sd = effects.at(points)
            points[:, effects.coordinates] = mean + sd * points[:, effects.coordinates]
            log_jacobian += np.log(sd).sum(1)
        return points, log_jacobian

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        integers = np.array([rng.choice(values, count, p=shares) for values, shares in self._tables])
        return rng.standard_normal((count, len(self._gaussian.centre))), integers.reshape(len(self._tables), count).T

    def log_mass(self, integers: Array) -> Array:
        """Minus infinity for a value that the draws never took."""
        log_mass = np.zeros(len(integers))
        for column, (values, shares) in zip(integers.T, self._tables, strict=True):
            places = np.minimum(np.searchsorted(values, column), len(values) - 1)
            log_mass += np.where(values[places] == column, np.log(shares[places]), -np.inf)
        return log_mass


def _frequencies(column: Array) -> tuple[Array, Array]:
    values, counts = np.unique(column, return_counts=True)
    return values, counts / len(column)

"""Families that hold a posterior with no name: of one number, and of an array or of one link in a chain of them.

`priors.numerical` makes them. Their moments are the posterior's own, so one that it lacks is never reported.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from .base import Distribution
from .domains import REAL, VECTOR, Domain
from .formulas import LOG_2PI, Moments, Value, guard, is_finite
from .real import Normal
from .supports import Correlation, Covariance, Integers, Interval, Ordered, Simplex, Sticks, Support
from .tails import POINT_MASS, Tails, power_tail
from .univariate import NEGLIGIBLE, Univariate
from .variates import category_draws
from .warp import REACH, Warp

RESOLVED = 1e-5  # the least difference in log odds from which a mass is taken
MATRIX, STACK = (Domain(REAL.need, REAL.each, rank=rank) for rank in (2, 3))
SUPPORTS: dict[type, Callable[[Expr, Expr], Support]] = {
    Interval: Interval,
    Integers: Integers,
    Ordered: lambda low, high: Ordered(Interval(low, high)),
    Simplex: lambda *_: Simplex(),
    Covariance: lambda *_: Covariance(),
    Correlation: lambda *_: Correlation(),
    Sticks: lambda *_: Sticks(),
}


class Fitted(Distribution):
    """`misfit` is the largest gap found between its quantiles and the posterior's, in interquartile ranges."""

    def _conditions(self) -> list[Expr]:
        return [g.wrap(1)]  # they are made valid, and a moment may be infinite or NaN

    def describe_fit(self) -> str:
        chance = f" (chance alone gave {self.noise:.1%})" if "noise" in self.params else ""
        return f"fitted to a posterior, with a misfit of {self.misfit:.2%} of the interquartile range{chance}"


def continuous(support: Any) -> Any:
    """Each whole number stands for the interval that rounds to it."""
    return Interval(support.low - 0.5, support.high + 0.5) if isinstance(support, Integers) else support


def coordinate(x: Expr, support: Interval, centre: Value, scale: Value) -> Expr:
    """A real coordinate in which every power tail, at a bound or at infinity, falls exponentially."""
    is_line = g.bounds(support.low)[0] == -np.inf and g.bounds(support.high)[1] == np.inf
    return g.clip(arcsinh((x - centre) / scale) if is_line else support.unconstrain(x), -REACH, REACH)


def arcsinh(x: Expr) -> Expr:
    sign = g.where(x < 0, -1, 1)
    size = g.minimum(sign * x, 1e150)
    return sign * g.log1p(size + g.square(size) / (1 + g.sqrt(1 + g.square(size))))


class Numerical(Fitted, Univariate):
    """A smooth density of one number: the log odds of its CDF are a `Warp` of its `coordinate`."""

    domains = {
        **dict.fromkeys(["low", "high", "centre", "scale", "expectation", "sd", "misfit", "offset", "slope"], REAL),
        **dict.fromkeys(["knots", "rates", "ramps"], VECTOR),
        "resolution": REAL,  # the least tail mass that was read from the posterior; older files lack it
    }

    def __repr__(self) -> str:
        if self.batch_shape:
            return f"{self.family}(shape {self.batch_shape})"
        low, middle, high = self.ppf([0.025, 0.5, 0.975])
        return f"{self.family}(median {middle:.4g}, 95% from {low:.4g} to {high:.4g}, misfit {self.misfit:.2%})"

    @cached_property
    def support(self) -> Any:
        return Interval(self.params["low"], self.params["high"])

    def _coordinate(self, x: Expr) -> Expr:
        return coordinate(x, continuous(self.support), self.params["centre"], self.params["scale"])

    def position(self, v: Expr) -> tuple[Expr, Expr]:
        """The value at a coordinate, and the log of its slope there."""
        support, centre, scale = continuous(self.support), self.params["centre"], self.params["scale"]
        has_low, has_high = np.isfinite([support.low.value, support.high.value])
        if has_low and has_high:
            log_slope = g.log(support.high - support.low) + g.log_expit(v) + g.log_expit(-v)
        elif has_low or has_high:
            log_slope = v if has_low else -v
        else:
            return centre + scale * g.sinh(v), g.log(scale * g.cosh(v))
        return support.constrain(v, v.shape)[0], log_slope

    def _log_odds(self, x: Expr) -> Expr:
        return Warp.among(self.params).score(self._coordinate(x))

    def _log_density(self, x: Expr, **params: Expr) -> Expr:
        v, w = self._coordinate(x), self._log_odds(x)
        density = g.log_expit(w) + g.log_expit(-w) + g.log(Warp.among(params).derivative(v)) - self.position(v)[1]
        return guard(g.abs(v) < REACH, density)  # a value that has rounded to a bound must not make a spike there

    def _log_tail(self, upper: bool, x: Expr, **_: Expr) -> Expr:
        return g.log_expit(-self._log_odds(x) if upper else self._log_odds(x))

    def _quantile(self, below: Array, above: Array, **_: Array) -> Array:
        return self.position(g.wrap(Warp.among(self.params).invert(below - above)))[0].value

    def _tails(self, slope: Expr, rates: Expr, ramps: Expr, **_: Expr) -> Tails:
        """Far out the coordinate is a log, and the warp is straight."""
        lower, upper = power_tail(slope), power_tail(slope + (rates * ramps).sum(-1))
        if not self.is_discrete:
            return lower, upper
        return POINT_MASS.where(is_finite(self.support.low), lower), POINT_MASS.where(
            is_finite(self.support.high), upper
        )

    def _moments(self, expectation: Expr, sd: Expr, **_: Expr) -> Moments:
        return expectation, g.square(sd)


class NumericalCount(Numerical):
    """A `Numerical` value, rounded to the nearest whole number."""

    @cached_property
    def support(self) -> Any:
        return Integers(self.params["low"], self.params["high"])

    def _log_odds(self, x: Expr) -> Expr:
        return super()._log_odds(x + 0.5)

    def _log_density(self, x: Expr, **params: Expr) -> Expr:
        below, above = self._log_odds(x - 1), self._log_odds(x)
        mass = g.log_expit(above) + g.log_expit(-below) + g.log1mexp(g.maximum(below - above, NEGLIGIBLE))
        v = self._coordinate(x)  # far out, neighbours are too close to subtract
        slope = g.log(Warp.among(params).derivative(v)) - self.position(v)[1]
        return g.where(above - below > RESOLVED, mass, g.log_expit(above) + g.log_expit(-below) + slope)

    def _quantile(self, below: Array, above: Array, **params: Array) -> Array:
        return np.ceil(super()._quantile(below, above) - 0.5)


class NumericalArray(Fitted):
    """Dependent elements: their free coordinates, each warped to a score, follow a mixture of normals.

    In a link of a joint prior, `log_weights` and `means` depend on the unknowns before it. `layout` holds the place of
    the support in `SUPPORTS`, and then the shape. Whole numbers are rounded, and independent within a component.
    """

    domains = {
        **dict.fromkeys(["low", "high", "misfit", "noise"], REAL),
        **dict.fromkeys(["layout", "centre", "scale", "expectation", "sd", "offset", "slope", "log_weights"], VECTOR),
        **dict.fromkeys(["knots", "rates", "ramps", "means"], MATRIX),
        "factors": STACK,
    }

    def __repr__(self) -> str:
        shape = f"shape {self.event_shape}, " if self.event_shape else ""
        return f"Numerical({shape}{len(self.factors)} components, misfit {self.misfit:.1%})"

    @property
    def event_shape(self) -> Shape:
        return tuple(map(int, self.layout[1:]))

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.support, Integers)

    @cached_property
    def support(self) -> Any:
        return list(SUPPORTS.values())[int(self.layout[0])](self.params["low"], self.params["high"])

    def _contains(self, x: Expr) -> Expr:
        inside = self.support.contains(x)
        batch = x.shape[: x.ndim - len(self.event_shape)]
        return inside.reshape(*batch, -1).all(-1) if inside.ndim > len(batch) else inside

    def _coordinates(self, x: Expr) -> Expr:
        free = continuous(self.support).unconstrain(x).ravel()
        return arcsinh((free - self.params["centre"]) / self.params["scale"])

    def scores(self, x: Expr) -> Expr:
        """Of one event."""
        return Warp.among(self.params).score(self._coordinates(x))

    def component_terms(self, x: Expr) -> Expr:
        """For one event, each component's log weight plus its log density of the scores."""
        log_weights, means, factors = (self.params[name] for name in ("log_weights", "means", "factors"))
        if self.is_discrete:
            ends = self.scores(x - 0.5), self.scores(x + 0.5)
            return log_weights + Normal(means, g.diagonal(factors)).log_between(*ends).sum(-1)
        whitened = (g.wrap(np.linalg.inv(factors.value)) * (self.scores(x) - means)[:, None, :]).sum(-1)
        return log_weights - (0.5 * g.square(whitened) + g.log(g.diagonal(factors)) + 0.5 * LOG_2PI).sum(-1)

    def _log_density_of_one(self, x: Expr) -> Expr:
        density = g.logsumexp(self.component_terms(x))
        if not self.is_discrete:
            v = self._coordinates(x)
            stretch = g.log(Warp.among(self.params).derivative(v) / (self.params["scale"] * g.cosh(v))).sum()
            density = density + stretch - self.support.constrain(self.support.unconstrain(x), x.shape)[1]
        return guard(density < np.inf, density)

    def _log_density(self, x: Expr, **_: Expr) -> Expr:
        batch = x.shape[: x.ndim - len(self.event_shape)]
        rows = x.reshape(math.prod(batch), *self.event_shape)
        if batch and x.is_constant and self.is_constant:
            event = g.variable("event", self.event_shape)
            return g.wrap(g.evaluate([self._log_density_of_one(event)], {event: rows.value})[0].reshape(batch))
        if not batch:
            return self._log_density_of_one(x)
        return g.stack([self._log_density_of_one(rows[i]) for i in range(len(rows))]).reshape(batch)

    def _moments(self, expectation: Expr, sd: Expr, **_: Expr) -> Moments:
        return expectation.reshape(self.event_shape), g.square(sd).reshape(self.event_shape)

    def _draw(self, rng: Generator, size: Shape, log_weights: Array, means: Array, factors: Array, **_: Array) -> Array:
        chosen = np.asarray(category_draws(rng, g.softmax(g.wrap(log_weights)).value, size))
        scores = rng.standard_normal((*size, means.shape[-1]))
        for k, factor in enumerate(factors):
            rows = np.asarray(chosen == k)
            scores[rows] = np.broadcast_to(means[..., k, :], scores.shape)[rows] + scores[rows] @ factor.T
        warp = Warp.among(self.params)
        v = np.stack([Warp(*(x[i] for x in warp)).invert(scores[..., i]) for i in range(scores.shape[-1])], -1)
        support, shape = continuous(self.support), size + self.event_shape
        free = g.wrap((self.centre + self.scale * np.sinh(v)).reshape(support.free_shape(shape)))
        x = support.constrain(free, shape)[0].value
        return np.clip(np.round(x), self.low, self.high) if self.is_discrete else x

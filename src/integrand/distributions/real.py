"""Families on the whole line."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..graph.elementwise import log1p_square
from ..graph.special import scipy_special
from .domains import POSITIVE, REAL
from .formulas import (
    LOG_2,
    LOG_2PI,
    LOG_PI,
    NAN,
    Moments,
    Value,
    guard,
    if_exists,
    is_finite,
    log_odds_tail,
    standardize,
)
from .supports import LINE
from .tails import NO_TAIL, Tail, Tails, exponential_tail, normal_tail, power_tail
from .univariate import Univariate
from .variates import beta_odds_quantile, log_gamma_draws

T_CENTRE = 1e-4  # nearer to 0 than this, the t CDF is a series: the incomplete beta function has no derivative there
CANCELLED_VARIANCE = 1e-4  # a truncated normal's closed form loses digits below this share of the whole variance


class Symmetric(Univariate):
    """loc + scale z, for a z that is symmetric about 0."""

    support = LINE
    location_scale_names: ClassVar[tuple[str, str]] = "loc", "scale"

    def _upper_tail(self, *args: Any, **params: Any) -> Tail:
        raise NotImplementedError

    def _tails(self, **params: Expr) -> Tails:
        return (self._upper_tail(**params),) * 2

    def _standard_log_cdf(self, z: Expr) -> Expr:
        raise NotImplementedError

    def _standard_quantile(self, log_p: Array) -> Array:
        """For p up to 1/2."""
        raise NotImplementedError

    def _log_tail(self, upper: bool, x: Expr, **params: Expr) -> Expr:
        loc, scale = (params[name] for name in self.location_scale_names)
        z = standardize(x, loc, scale)
        return self._standard_log_cdf(-z if upper else z)

    def _nested_tails(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        """Reflecting the interval to the left of the centre halves the number of CDFs."""
        loc, scale = (self.params[name] for name in self.location_scale_names)
        sign = g.where(high - loc > loc - low, -1, 1)

        def tail(x: Expr) -> Expr:
            is_infinite = g.abs(x) == np.inf
            z = sign * standardize(g.where(is_infinite, 0, x), loc, scale)
            return g.where(is_infinite, g.where(sign * x > 0, 0, -np.inf), self._standard_log_cdf(z))

        return tail(g.where(sign > 0, high, low)), tail(g.where(sign > 0, low, high))

    def _quantile(self, below: Array, above: Array, **params: Array) -> Array:
        loc, scale = (params[name] for name in self.location_scale_names)
        return loc + scale * np.sign(above - below) * self._standard_quantile(np.minimum(below, above))


class Normal(Symmetric):
    """The normal distribution: p(x) ∝ exp(-(x - mean)² / (2 sd²)). `sd` is not a variance or a precision.

    >>> ig.Normal(100, 15).sf(130)
    0.0227...
    """

    domains = {"mean": REAL, "sd": POSITIVE}
    location_scale_names = "mean", "sd"

    def __init__(self, mean: Value, sd: Value) -> None:
        super().__init__(mean, sd)

    def _log_density(self, x: Expr, mean: Expr, sd: Expr) -> Expr:
        return -0.5 * g.square(standardize(x, mean, sd)) - (g.log(sd) + 0.5 * LOG_2PI)

    def _standard_log_cdf(self, z: Expr) -> Expr:
        return g.log_normal_cdf(z)

    def _standard_quantile(self, log_p: Array) -> Array:
        return scipy_special("ndtri_exp")(log_p)

    def _upper_tail(self, mean: Expr, sd: Expr) -> Tail:
        return normal_tail(g.square(sd))

    def _moments(self, mean: Expr, sd: Expr) -> Moments:
        return mean, g.square(sd)

    def _truncated_moments(self, truncated: Univariate) -> Moments | None:
        mean, sd = self.params.values()

        def at(end: Expr) -> tuple[Expr, Expr]:
            """The distance from the mean to an end, and sd² times the density there."""
            x = g.where(is_finite(end), end, mean)
            return x - mean, g.square(sd) * g.exp(guard(is_finite(end), truncated._log_density(x)))

        (a, at_a), (b, at_b) = map(at, truncated.params.values())
        variance = g.square(sd) + a * at_a - b * at_b - g.square(at_a - at_b)
        cancels = truncated.is_constant and np.any(variance.value < CANCELLED_VARIANCE * self.var())
        return None if cancels else (mean + (at_a - at_b), variance)

    def _draw(self, rng: Generator, size: Shape, mean: Array, sd: Array) -> Array:
        return mean + sd * rng.standard_normal(size)


class StudentT(Symmetric):
    """Student's t on `df` degrees of freedom: p(x) ∝ (1 + z² / df)^-((df + 1) / 2), with z = (x - loc) / scale.

    >>> ig.StudentT(4, 0, 1).ppf(0.975)
    2.776...
    """

    domains = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}

    def __init__(self, df: Value, loc: Value, scale: Value) -> None:
        super().__init__(df, loc, scale)

    def _log_density(self, x: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
        kernel = log1p_square(standardize(x, loc, scale * g.sqrt(df)))
        return -0.5 * (df + 1) * kernel + (log_t_peak(df, 1) - g.log(scale))

    def _standard_log_cdf(self, z: Expr) -> Expr:
        df = self.params["df"]
        is_central = g.square(z) < T_CENTRE**2 * g.minimum(df, 1)
        outside = log_t_size_tail(True, df, g.log(g.abs(g.where(is_central, 1, z)))) - LOG_2
        near = g.where(is_central, z, 0)
        series = g.log(0.5 + g.exp(log_t_peak(df, 1)) * near * (1 - (df + 1) / (6 * df) * g.square(near)))
        return g.where(is_central, series, g.where(z < 0, outside, g.log1mexp(outside)))

    def _standard_quantile(self, log_p: Array) -> Array:
        df, beyond = self.params["df"].value, np.minimum(log_p + LOG_2, 0)
        ratio = beta_odds_quantile(np.log(-np.expm1(beyond)), beyond, 0.5, df / 2)
        return np.where(beyond == 0, 0, -np.sqrt(df * ratio))

    def _upper_tail(self, df: Expr, loc: Expr, scale: Expr) -> Tail:
        return power_tail(df)

    def _moments(self, df: Expr, loc: Expr, scale: Expr) -> Moments:
        return g.where(df > 1, loc, NAN), g.where(df > 1, if_exists(df > 2, g.square(scale) * df / (df - 2)), NAN)

    def _draw(self, rng: Generator, size: Shape, df: Array, loc: Array, scale: Array) -> Array:
        return loc + scale * rng.standard_normal(size) * t_stretch(rng, df, size)


def log_t_peak(df: Expr, dim: int) -> Expr:
    """The log density at 0 of the standard t distribution in `dim` dimensions."""
    return g.log_rising(0.5 * df, 0.5 * dim) - 0.5 * dim * (g.log(df) + LOG_PI)


def log_t_size_tail(upper: bool, df: Expr, log_size: Expr) -> Expr:
    """The log chance that the size of a standard t is above exp(log_size) if `upper`, otherwise that it is below."""
    return log_odds_tail(upper, 0.5, 0.5 * df, 2 * log_size - g.log(df))


def t_stretch(rng: Generator, df: Array, size: Shape) -> Array:
    """Draws of sqrt(df / χ²), which turns a normal into a t."""
    return np.exp(0.5 * (np.log(df / 2) - log_gamma_draws(rng, df / 2, size)))


class Cauchy(Symmetric):
    """p(x) ∝ 1 / (1 + z²), with z = (x - loc) / scale. It has no mean; its quartiles are `loc` ± `scale`.

    >>> ig.Cauchy(0, 2.5).cdf(2.5)
    0.75
    """

    domains = {"loc": REAL, "scale": POSITIVE}

    def __init__(self, loc: Value, scale: Value) -> None:
        super().__init__(loc, scale)

    def _log_density(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        return -log1p_square(standardize(x, loc, scale)) - (g.log(scale) + LOG_PI)

    def _standard_log_cdf(self, z: Expr) -> Expr:
        return g.where(z < 0, g.log(g.arctan2(1, -z) / math.pi), g.log1p(g.arctan2(1, z) / -math.pi))

    def _standard_quantile(self, log_p: Array) -> Array:
        return -1 / np.tan(math.pi * np.exp(log_p))

    def _upper_tail(self, loc: Expr, scale: Expr) -> Tail:
        return power_tail(1)

    def _moments(self, loc: Expr, scale: Expr) -> Moments:
        return NAN, NAN


class Laplace(Symmetric):
    """The double exponential: p(x) = exp(-|x - loc| / scale) / (2 scale).

    >>> ig.Laplace(0, 2).var()
    8.0
    """

    domains = {"loc": REAL, "scale": POSITIVE}

    def __init__(self, loc: Value, scale: Value) -> None:
        super().__init__(loc, scale)

    def _log_density(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        return -g.abs(x - loc) * (1 / scale) - (g.log(scale) + LOG_2)

    def _standard_log_cdf(self, z: Expr) -> Expr:
        return g.where(z < 0, z - LOG_2, g.log1mexp(-g.maximum(z, 0) - LOG_2))

    def _standard_quantile(self, log_p: Array) -> Array:
        return log_p + LOG_2

    def _upper_tail(self, loc: Expr, scale: Expr) -> Tail:
        return exponential_tail(1 / scale)

    def _moments(self, loc: Expr, scale: Expr) -> Moments:
        return loc, 2 * g.square(scale)


class Logistic(Symmetric):
    """P(X <= x) = expit((x - loc) / scale), with mean `loc` and sd π `scale` / √3.

    >>> ig.Logistic(0, 1).std()
    1.813...
    """

    domains = {"loc": REAL, "scale": POSITIVE}

    def __init__(self, loc: Value, scale: Value) -> None:
        super().__init__(loc, scale)

    def _log_density(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        z = standardize(x, loc, scale)
        return 2 * g.log_expit(z) - z - g.log(scale)

    def _standard_log_cdf(self, z: Expr) -> Expr:
        return g.log_expit(z)

    def _standard_quantile(self, log_p: Array) -> Array:
        return log_p - np.log1p(-np.exp(log_p))

    def _upper_tail(self, loc: Expr, scale: Expr) -> Tail:
        return exponential_tail(1 / scale)

    def _moments(self, loc: Expr, scale: Expr) -> Moments:
        return loc, g.square(math.pi * scale) / 3


class Gumbel(Univariate):
    """The law of a maximum: P(X <= x) = exp(-exp(-(x - loc) / scale)), with its mode at `loc`.

    >>> ig.Gumbel(30, 5).ppf(0.99)
    53.000746...
    """

    domains = {"loc": REAL, "scale": POSITIVE}
    location_scale_names = "loc", "scale"
    support = LINE

    def __init__(self, loc: Value, scale: Value) -> None:
        super().__init__(loc, scale)

    def _log_density(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        z = standardize(x, loc, scale)
        return -(z + g.exp(-z)) - g.log(scale)

    def _log_tail(self, upper: bool, x: Expr, loc: Expr, scale: Expr) -> Expr:
        return log_hazard_tail(not upper, -standardize(x, loc, scale))

    def _quantile(self, below: Array, above: Array, loc: Array, scale: Array) -> Array:
        return loc - scale * log_hazard(above, below)

    def _tails(self, loc: Expr, scale: Expr) -> Tails:
        return NO_TAIL, exponential_tail(1 / scale)

    def _moments(self, loc: Expr, scale: Expr) -> Moments:
        return loc + np.euler_gamma * scale, g.square(math.pi * scale) / 6


SMALL_LOG_HAZARD = -40.0  # below this, 1 - exp(-H) is H to rounding
LARGE_LOG_HAZARD = 6.55  # above this, exp(-H) is below 1e-300


def log_hazard_tail(upper: bool, log_h: Expr) -> Expr:
    """log exp(-H) if `upper`, otherwise log(1 - exp(-H)), given the log of the cumulative hazard H."""
    if upper:
        return -g.exp(log_h)
    moderate = g.clip(log_h, SMALL_LOG_HAZARD, LARGE_LOG_HAZARD)
    return g.where(log_h < SMALL_LOG_HAZARD, log_h, g.log1mexp(-g.exp(moderate)))


def log_hazard(below: Array, above: Array) -> Array:
    """The inverse of `log_hazard_tail`."""
    return np.where(below < SMALL_LOG_HAZARD, below, np.log(-np.where(below < above, np.log1p(-np.exp(below)), above)))

"""Families on the positive numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from .base import Distribution, LocationScale
from .domains import POSITIVE, REAL
from .formulas import Moments, Value, guard, if_exists, log_gamma_tail, log_odds_tail
from .real import Normal, log_hazard, log_hazard_tail
from .supports import HALF_LINE, Interval
from .tails import POSITIVE_DENSITY, Tail, Tails, exponential_tail, power_tail
from .univariate import Univariate
from .variates import beta_odds_quantile, gamma_quantile, log_gamma_draws

STEEP_WEIBULL = 2000  # past this shape, the closed form of the variance cancels
ZETA_2, ZETA_3, ZETA_4 = math.pi**2 / 6, 1.2020569031595942, math.pi**4 / 90


class Positive(Univariate):
    support: Any = HALF_LINE
    reaches_ends = False
    data_remedy = "If 0 stands for a value too small to measure, use ig.censored; for true zeros, use a Mixture."


class LogNormal(Positive):
    """log x ~ Normal(mean, sd), so that `mean` and `sd` are those of the log.

    >>> ig.LogNormal(0, 1).mean()
    1.648...
    """

    domains = {"mean": REAL, "sd": POSITIVE}
    location_scale_names = "mean", "sd"

    def __init__(self, mean: Value, sd: Value) -> None:
        super().__init__(mean, sd)

    @property
    def location_scale(self) -> LocationScale:
        return LocationScale(self.params["mean"], self.params["sd"], is_log=True)

    def standardized(self) -> Distribution:
        return Normal(0, 1)

    def _log_density(self, x: Expr, **params: Expr) -> Expr:
        return guard(x > 0, Normal.unchecked(params)._log_density(g.log(x), **params) - g.log(x))

    def _log_tail(self, upper: bool, x: Expr, **params: Expr) -> Expr:
        return Normal.unchecked(params)._log_tail(upper, g.log(x), **params)

    def _quantile(self, below: Array, above: Array, **params: Array) -> Array:
        return np.exp(Normal.unchecked(self.params)._quantile(below, above, **params))

    def _tails(self, mean: Expr, sd: Expr) -> Tails:
        return (Tail(0.5 / g.square(sd), g.wrap(0), g.wrap(2)),) * 2

    def _moments(self, mean: Expr, sd: Expr) -> Moments:
        return g.exp(mean + 0.5 * g.square(sd)), g.expm1(g.square(sd)) * g.exp(2 * mean + g.square(sd))

    def _draw(self, rng: Generator, size: Shape, mean: Array, sd: Array) -> Array:
        return np.exp(mean + sd * rng.standard_normal(size))


class Exponential(Univariate):
    """A waiting time with mean 1 / `rate`: p(x) = rate exp(-rate x), for x >= 0.

    >>> ig.Exponential(0.5).mean()
    2.0
    """

    domains = {"rate": POSITIVE}
    support = HALF_LINE

    def __init__(self, rate: Value) -> None:
        super().__init__(rate)

    def _log_density(self, x: Expr, rate: Expr) -> Expr:
        return g.log(rate) - rate * x

    def _log_tail(self, upper: bool, x: Expr, rate: Expr) -> Expr:
        return -rate * x if upper else log_hazard_tail(False, g.log(rate) + g.log(x))

    def _quantile(self, below: Array, above: Array, rate: Array) -> Array:
        return np.exp(log_hazard(below, above)) / rate

    def _tails(self, rate: Expr) -> Tails:
        return POSITIVE_DENSITY, exponential_tail(rate)

    def _moments(self, rate: Expr) -> Moments:
        return 1 / rate, 1 / g.square(rate)

    def _draw(self, rng: Generator, size: Shape, rate: Array) -> Array:
        return rng.standard_exponential(size) / rate


class Gamma(Positive):
    """p(x) ∝ x^(shape - 1) exp(-rate x), for x > 0. It takes a `rate`, not a scale.

    >>> ig.Gamma(2, 0.1).mean()
    20.0
    """

    domains = {"shape": POSITIVE, "rate": POSITIVE}

    def __init__(self, shape: Value, rate: Value) -> None:
        super().__init__(shape, rate)

    def _log_density(self, x: Expr, shape: Expr, rate: Expr) -> Expr:
        return g.xlogy(shape - 1, x) - rate * x + (shape * g.log(rate) - g.lgamma(shape))

    def _log_tail(self, upper: bool, x: Expr, shape: Expr, rate: Expr) -> Expr:
        return log_gamma_tail(upper, shape, rate * x, g.log(rate) + g.log(x))

    def _quantile(self, below: Array, above: Array, shape: Array, rate: Array) -> Array:
        return gamma_quantile(below, above, shape) / rate

    def _tails(self, shape: Expr, rate: Expr) -> Tails:
        return power_tail(shape), exponential_tail(rate)

    def _moments(self, shape: Expr, rate: Expr) -> Moments:
        return shape / rate, shape / g.square(rate)

    def _draw(self, rng: Generator, size: Shape, shape: Array, rate: Array) -> Array:
        return np.exp(self.draw_log(rng, size))

    def draw_log(self, rng: Generator, size: Shape) -> Array:
        """The logs of draws, for valid constant parameters. They are finite even where the draws underflow."""
        return log_gamma_draws(rng, self.shape, size) - np.log(self.rate)


class InverseGamma(Positive):
    """1 / Gamma(shape, scale): p(x) ∝ x^-(shape + 1) exp(-scale / x), for x > 0.

    >>> ig.InverseGamma(3, 4).mean()
    2.0
    """

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    location_scale_names = None, "scale"

    def __init__(self, shape: Value, scale: Value) -> None:
        super().__init__(shape, scale)

    def _log_density(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return guard(x > 0, -(shape + 1) * g.log(x) - scale * (1 / x) + (shape * g.log(scale) - g.lgamma(shape)))

    def _log_tail(self, upper: bool, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return log_gamma_tail(not upper, shape, scale / x, g.log(scale) - g.log(x))

    def _quantile(self, below: Array, above: Array, shape: Array, scale: Array) -> Array:
        return scale / gamma_quantile(above, below, shape)

    def _tails(self, shape: Expr, scale: Expr) -> Tails:
        return exponential_tail(scale), power_tail(shape)

    def _moments(self, shape: Expr, scale: Expr) -> Moments:
        mean = scale / (shape - 1)
        return if_exists(shape > 1, mean), if_exists(shape > 2, g.square(mean) / (shape - 2))

    def _draw(self, rng: Generator, size: Shape, shape: Array, scale: Array) -> Array:
        return np.exp(np.log(scale) - log_gamma_draws(rng, shape, size))


class BetaPrime(Positive):
    """`scale` times the odds of a Beta(a, b): p(x) ∝ z^(a - 1) (1 + z)^-(a + b), with z = x / scale > 0.

    >>> ig.BetaPrime(2, 5, 1).mean()
    0.5
    """

    domains = {"a": POSITIVE, "b": POSITIVE, "scale": POSITIVE}
    location_scale_names = None, "scale"

    def __init__(self, a: Value, b: Value, scale: Value) -> None:
        super().__init__(a, b, scale)

    def _log_density(self, x: Expr, a: Expr, b: Expr, scale: Expr) -> Expr:
        return g.xlogy(a - 1, x) - (a + b) * g.softplus(g.log(x) - g.log(scale)) - (a * g.log(scale) + g.log_beta(a, b))

    def _log_tail(self, upper: bool, x: Expr, a: Expr, b: Expr, scale: Expr) -> Expr:
        return log_odds_tail(upper, a, b, g.log(x) - g.log(scale))

    def _quantile(self, below: Array, above: Array, a: Array, b: Array, scale: Array) -> Array:
        return scale * beta_odds_quantile(below, above, a, b)

    def _tails(self, a: Expr, b: Expr, scale: Expr) -> Tails:
        return power_tail(a), power_tail(b)

    def _moments(self, a: Expr, b: Expr, scale: Expr) -> Moments:
        mean = scale * a / (b - 1)
        return if_exists(b > 1, mean), if_exists(b > 2, mean * (mean + scale) / (b - 2))

    def _draw(self, rng: Generator, size: Shape, a: Array, b: Array, scale: Array) -> Array:
        return scale * np.exp(log_gamma_draws(rng, a, size) - log_gamma_draws(rng, b, size))


class Renamed(Positive):
    """Another family under other parameters."""

    def _same(self, *args: Any, **params: Any) -> Univariate:
        raise NotImplementedError

    def _call(self, formula: str, *args: Any, on_arrays: bool = False) -> Any:
        same = self._same(**self.params)
        return getattr(same, formula)(*args, **(same._arrays() if on_arrays else same.params))

    def _log_density(self, x: Expr, **_: Expr) -> Expr:
        return self._call("_log_density", x)

    def _log_tail(self, upper: bool, x: Expr, **_: Expr) -> Expr:
        return self._call("_log_tail", upper, x)

    def _quantile(self, below: Array, above: Array, **_: Array) -> Array:
        return self._call("_quantile", below, above, on_arrays=True)

    def _tails(self, **params: Expr) -> Tails:
        return self._same(**params).tails

    def _moments(self, **_: Expr) -> Moments:
        return self._call("_moments")

    def _draw(self, rng: Generator, size: Shape, **_: Array) -> Array:
        return self._call("_draw", rng, size, on_arrays=True)


class ScaledInvChi2(Renamed):
    """A variance estimated as `s2` on `df` degrees of freedom: p(x) ∝ x^-(df / 2 + 1) exp(-df s2 / (2 x)).

    >>> ig.ScaledInvChi2(10, 4).mean()
    5.0
    """

    domains = {"df": POSITIVE, "s2": POSITIVE}

    def __init__(self, df: Value, s2: Value) -> None:
        super().__init__(df, s2)

    def _same(self, df: Expr, s2: Expr) -> Univariate:
        return InverseGamma.unchecked({"shape": 0.5 * df, "scale": 0.5 * df * s2})


class ScaledF(Renamed):
    """`scale` times F(df1, df2): p(x) ∝ z^(df1 / 2 - 1) (df2 + df1 z)^-((df1 + df2) / 2), with z = x / scale > 0.

    >>> ig.ScaledF(3, 20, 1).ppf(0.95)
    3.0983...
    """

    domains = {"df1": POSITIVE, "df2": POSITIVE, "scale": POSITIVE}
    location_scale_names = None, "scale"

    def __init__(self, df1: Value, df2: Value, scale: Value) -> None:
        super().__init__(df1, df2, scale)

    def _same(self, df1: Expr, df2: Expr, scale: Expr) -> Univariate:
        return BetaPrime.unchecked({"a": 0.5 * df1, "b": 0.5 * df2, "scale": scale * df2 / df1})


class Weibull(Positive):
    """A lifetime with P(X > x) = exp(-(x / scale)^shape). Its hazard rises if `shape` is above 1.

    >>> ig.Weibull(2, 10).sf(10)
    0.367...
    """

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    location_scale_names = None, "scale"

    def __init__(self, shape: Value, scale: Value) -> None:
        super().__init__(shape, scale)

    def _log_density(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        log_hazard = shape * (g.log(x) - g.log(scale))  # kept whole: shape - 1 would round a tiny shape away
        at_zero = g.weigh(shape - 1, -np.inf) - g.log(scale)
        return g.where(x > 0, log_hazard - g.exp(log_hazard) + (g.log(shape) - g.log(x)), at_zero)

    def _log_tail(self, upper: bool, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return log_hazard_tail(upper, shape * (g.log(x) - g.log(scale)))

    def _quantile(self, below: Array, above: Array, shape: Array, scale: Array) -> Array:
        return scale * np.exp(log_hazard(below, above) / shape)

    def _tails(self, shape: Expr, scale: Expr) -> Tails:
        return power_tail(shape), exponential_tail(scale**-shape, shape)

    def _moments(self, shape: Expr, scale: Expr) -> Moments:
        h = 1 / shape
        first, second = g.lgamma(1 + h), g.lgamma(1 + 2 * h)
        series = g.square(h) * (ZETA_2 - h * (2 * ZETA_3 - 3.5 * ZETA_4 * h))  # of second - 2 first
        mean = scale * g.exp(first)
        return mean, g.square(mean) * g.expm1(g.where(shape > STEEP_WEIBULL, series, second - 2 * first))


class Pareto(Univariate):
    """A power law: P(X > x) = (scale / x)^shape, for x >= scale.

    >>> ig.Pareto(3, 2).mean()
    3.0
    """

    domains = {"shape": POSITIVE, "scale": POSITIVE}
    location_scale_names = None, "scale"

    def __init__(self, shape: Value, scale: Value) -> None:
        super().__init__(shape, scale)

    @property
    def support(self) -> Interval:
        return Interval(self.params["scale"])

    def _log_density(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return -(shape + 1) * g.log(x) + (g.log(shape) + shape * g.log(scale))

    def _log_tail(self, upper: bool, x: Expr, shape: Expr, scale: Expr) -> Expr:
        log_sf = -shape * g.where(x < 2 * scale, g.log1p((x - scale) / scale), g.log(x) - g.log(scale))
        return log_sf if upper else g.log1mexp(log_sf)

    def _quantile(self, below: Array, above: Array, shape: Array, scale: Array) -> Array:
        return np.exp(np.log(scale) - above / shape)

    def _tails(self, shape: Expr, scale: Expr) -> Tails:
        return POSITIVE_DENSITY, power_tail(shape)

    def _moments(self, shape: Expr, scale: Expr) -> Moments:
        mean = scale * shape / (shape - 1)
        return if_exists(shape > 1, mean), if_exists(shape > 2, g.square(mean) / (shape * (shape - 2)))

    def could_give(self, values: Array) -> Array:
        return super().could_give(values) & (values > 0)

"""The beta family, and the families that spread evenly over a range, the improper ones among them."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import require
from .base import Distribution
from .domains import HIGH, INTEGER, LOW, NONNEGATIVE, REAL
from .formulas import Moments, Value, guard, is_finite, is_surely, larger, log_beta_tail, smaller
from .inversion import TIE
from .supports import HALF_LINE, UNIT_INTERVAL, Integers, Interval, Range
from .tails import Tails, power_tail
from .truncated import Truncated, describe_bounds
from .univariate import Univariate
from .variates import beta_draws, beta_quantile


class Beta(Univariate):
    """A proportion: p(x) ∝ x^(a - 1) (1 - x)^(b - 1), for 0 < x < 1. It is improper if `a` or `b` is the number 0.

    >>> ig.Beta(2, 6).mean()
    0.25
    """

    domains = {"a": NONNEGATIVE, "b": NONNEGATIVE}
    support = UNIT_INTERVAL
    reaches_ends = False
    data_remedy = "If these are shares of a known total, observe the counts with Binomial or BetaBinomial."

    def __init__(self, a: Value, b: Value) -> None:
        super().__init__(a, b)

    @cached_property
    def is_proper(self) -> bool:
        return not any(x.is_constant and (x.value == 0).any() for x in self.params.values())

    def _agree(self, a: Expr, b: Expr) -> Value:
        return not self.is_proper or min(g.bounds(a)[0], g.bounds(b)[0]) > 0 or (a > 0) & (b > 0)

    def _log_density(self, x: Expr, a: Expr, b: Expr) -> Expr:
        normaliser = g.log_beta(a, b) if self.is_proper else g.where((a > 0) & (b > 0), g.log_beta(a, b), 0)
        return g.xlogy(a - 1, x) + g.weigh(b - 1, g.log1p(-x)) - normaliser

    def _log_tail(self, upper: bool, x: Expr, a: Expr, b: Expr) -> Expr:
        return log_beta_tail(upper, a, b, x, 1 - x)

    def _quantile(self, below: Array, above: Array, a: Array, b: Array) -> Array:
        return beta_quantile(below, above, a, b)

    def _tails(self, a: Expr, b: Expr) -> Tails:
        return power_tail(a), power_tail(b)

    def _moments(self, a: Expr, b: Expr) -> Moments:
        return a / (a + b), a / (a + b) * b / (a + b) / (a + b + 1)

    def _draw(self, rng: Generator, size: Shape, a: Array, b: Array) -> Array:
        return beta_draws(rng, a, b, size)

    def truncated(self, low: Value | None = None, high: Value | None = None) -> Univariate:
        is_haldane = not self.batch_shape and all(is_surely(x == 0) for x in self.params.values())
        return Truncated(LogitFlat() if is_haldane else self, low, high)


class Even(Univariate):
    """Mass spread evenly along a coordinate. If its range is infinite it is improper, with density 1 along it."""

    def _coordinate(self, x: Expr) -> Expr:
        """The mass up to and including x, from some origin."""
        return x

    def _position(self, coordinate: Array) -> Array:
        return coordinate

    def _log_slope(self, x: Expr) -> Value:
        return 0

    def _check(self, **params: Expr) -> None:
        ok = g.constant(self._agree(**params))
        if ok.is_constant and not ok.value.all() and params["high"].is_constant:
            need = f"{self.family} needs low below high"
            require(ok.value, "high", params["high"].value, need, "Give the two ends, not a start and a width.")

    def _agree(self, **params: Expr) -> Value:
        start, end = self._outer_ends
        return self._is_endless or start < end

    @cached_property
    def _is_endless(self) -> bool:
        start, end = self._outer_ends
        return g.bounds(start)[1] == -np.inf or g.bounds(end)[0] == np.inf

    def _ends(self, low: Value = -np.inf, high: Value = np.inf) -> tuple[Expr, Expr]:
        """The coordinates of the part of (low, high] that lies in the support."""
        low, high = (
            larger(g.constant(low), self._just_below(self.support.low)),
            smaller(g.constant(high), self.support.high),
        )
        return self._coordinate(low), self._coordinate(high)

    @cached_property
    def _outer_ends(self) -> tuple[Expr, Expr]:
        return self._ends()

    def has_finite_mass(self, low: Value = -np.inf, high: Value = np.inf) -> Expr:
        start, end = self._ends(low, high)
        return is_finite(start) & is_finite(end)

    @cached_property
    def is_proper(self) -> bool:
        return all(is_surely(is_finite(end)) for end in self._outer_ends)

    def _log_total(self) -> Expr:
        start, end = self._outer_ends
        return g.wrap(0) if self._is_endless else g.where(is_finite(start) & is_finite(end), g.log(end - start), 0)

    def _log_density(self, x: Expr, **_: Expr) -> Expr:
        return self._log_slope(x) - self._log_total()

    def _log_mass(self, low: Expr, high: Expr) -> Expr:
        start, end = self._ends(low, high)
        return guard(start < end, g.log(end - start) - self._log_total())

    def _log_tail(self, upper: bool, x: Expr, **_: Expr) -> Expr:
        return self._log_mass(x, g.wrap(np.inf)) if upper else self._log_mass(g.wrap(-np.inf), x)

    def _quantile_between(self, low: Value, high: Value, below: Array, above: Array) -> Array:
        start, end = (x.value for x in self._ends(g.wrap(low), g.wrap(high)))
        width = end - start
        coordinate = np.where(below < above, start + width * np.exp(below), end - width * np.exp(above))
        return self._position(coordinate - np.minimum(TIE * width, 0.01) if self.is_discrete else coordinate)

    def _quantile(self, below: Array, above: Array, **_: Array) -> Array:
        return self._quantile_between(-np.inf, np.inf, below, above)

    def _tails(self, **_: Expr) -> Tails:
        """An end towards which the mass is infinite has the index 0."""
        lower, upper = (power_tail(0 if self.is_discrete else is_finite(end)) for end in self._outer_ends)
        return lower, upper


class Uniform(Even):
    """p(x) = 1 / (high - low), from `low` to `high`.

    >>> ig.Uniform(2, 6).cdf(3)
    0.25
    """

    domains = {"low": REAL, "high": REAL}

    def __init__(self, low: Value, high: Value) -> None:
        super().__init__(low, high)

    @property
    def support(self) -> Range:
        return Interval(**self.params)

    def _moments(self, low: Expr, high: Expr) -> Moments:
        return 0.5 * (low + high), g.square(high - low) / 12

    def _draw(self, rng: Generator, size: Shape, low: Array, high: Array) -> Array:
        return low + (high - low) * rng.random(size)


class Flat(Uniform):
    """p(x) ∝ 1, from `low` to `high`. It is improper unless both are given, when it is the uniform distribution.

    >>> ig.Flat(low=0).is_proper
    False
    """

    domains = {"low": LOW, "high": HIGH}

    def __init__(self, low: Value | None = None, high: Value | None = None) -> None:
        Distribution.__init__(self, low, high)

    def __repr__(self) -> str:
        return super().__repr__() if self.is_proper else f"Flat({describe_bounds(self.params)})"


class LogFlat(Even):
    """p(x) ∝ 1 / x for x > 0, which is flat in log x. It is improper unless truncated on both sides.

    >>> ig.LogFlat().truncated(1, 50).median()
    7.0710...
    """

    support = HALF_LINE
    reaches_ends = False

    def __init__(self) -> None:
        super().__init__()

    def _coordinate(self, x: Expr) -> Expr:
        return g.log(x)

    def _position(self, coordinate: Array) -> Array:
        return np.exp(coordinate)

    def _log_slope(self, x: Expr) -> Expr:
        return guard(x > 0, -g.log(x))


class LogitFlat(Even):
    """p(x) ∝ 1 / (x (1 - x)): Beta(0, 0) in the form that can be truncated. Improper."""

    support = UNIT_INTERVAL
    reaches_ends = False

    def _coordinate(self, x: Expr) -> Expr:
        return g.logit(x)

    def _position(self, coordinate: Array) -> Array:
        return g.expit(g.wrap(coordinate)).value

    def _log_slope(self, x: Expr) -> Expr:
        return -g.log(x) - g.log1p(-x)


class DiscreteUniform(Even):
    """P(x) = 1 / (high - low + 1), for each whole number from `low` to `high`, both included.

    >>> ig.DiscreteUniform(1, 6).mean()
    3.5
    """

    domains = {"low": INTEGER, "high": INTEGER}

    def __init__(self, low: Value, high: Value) -> None:
        super().__init__(low, high)

    @property
    def support(self) -> Range:
        return Integers(**self.params)

    def _coordinate(self, x: Expr) -> Expr:
        return g.floor(x)

    def _position(self, coordinate: Array) -> Array:
        return np.ceil(coordinate - 4 * np.spacing(np.abs(coordinate) + 1).clip(max=0.01))  # a tie takes the lower

    def _moments(self, low: Expr, high: Expr) -> Moments:
        return 0.5 * (low + high), (high - low) * (high - low + 2) / 12


class FlatInteger(DiscreteUniform):
    """P(x) ∝ 1, for each whole number from `low` upwards. It is improper unless truncated.

    >>> ig.FlatInteger(1).truncated(high=9).median()
    5.0
    """

    domains = {"low": INTEGER}

    def __init__(self, low: Value) -> None:
        Distribution.__init__(self, low)

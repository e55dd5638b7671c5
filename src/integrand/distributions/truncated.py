"""Any distribution of one number, restricted to a range."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import DataError, ModelError, require
from .domains import HIGH, LOW
from .formulas import NAN, Moments, Value, is_finite, is_surely, larger, smaller
from .supports import Integers, Interval, Range
from .tails import POINT_MASS, POSITIVE_DENSITY, Tails
from .univariate import Univariate

QUANTILE_STEPS = np.linspace(-6, 6, 385)  # tanh-sinh nodes, reaching probabilities of 1e-275
FREE_STEPS = np.linspace(-5, 5, 1001)  # nodes for when the parameters are unknown, so that quantiles cannot guide them
SUMMED_VALUES = 1000  # likewise, for whole numbers
MAX_SUMMED_VALUES = 10**6  # more whole numbers than this are integrated as if continuous
MASS_TOLERANCE = 1e-9  # a rule that misses this much of the mass gives NaN


def describe_bounds(bounds: dict[str, Expr]) -> str:
    return ", ".join(f"{name}={x!r}" for name, x in bounds.items() if not is_surely(g.abs(x) == np.inf))


class Truncated(Univariate):
    """`base`, given that its value lies from `low` to `high`, both included."""

    domains = {"low": LOW, "high": HIGH}
    data_remedy = "Truncation means that such values cannot occur. For values cut off at a limit, use ig.censored."

    def __init__(self, base: Univariate, low: Value | None = None, high: Value | None = None) -> None:
        if base.event_shape:
            base._only_for_scalars()
        self.parts = (base,)
        super().__init__(low, high)

    @property
    def base(self) -> Any:
        return self.parts[0]

    def __repr__(self) -> str:
        return f"{self.base!r}.truncated({describe_bounds(self.params)})"

    def truncated(self, low: Value | None = None, high: Value | None = None) -> Truncated:
        new, old = Truncated(self.base, low, high).params, self.params
        return Truncated(self.base, larger(new["low"], old["low"]), smaller(new["high"], old["high"]))

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    @cached_property
    def is_proper(self) -> bool:
        return self.base.is_proper or is_surely(self.base.has_finite_mass(*self._range))

    @cached_property
    def support(self) -> Range:
        whole, low, high = self.base.support, self.params["low"], self.params["high"]
        if isinstance(whole, Integers):
            low, high = -g.floor(-low), g.floor(high)
        return type(whole)(larger(whole.low, low), smaller(whole.high, high))

    @cached_property
    def _range(self) -> tuple[Expr, Expr]:
        """The part of the base that is kept, open on the left."""
        low = self.params["low"]
        return low if is_surely(low == -np.inf) else self.base._just_below(low), self.params["high"]

    @cached_property
    def _drops_only_zero(self) -> bool:
        """Whether it is a count given that it is not 0, for which no tail need be summed."""
        whole, low, high = self.base.support, self.params["low"], self.params["high"]
        is_count = isinstance(whole, Integers) and self.base.is_proper and is_surely(whole.low == 0)
        return is_count and is_surely((low == 1) & (high == np.inf))

    @cached_property
    def _log_kept(self) -> Expr:
        if self._drops_only_zero:
            return g.log1mexp(self.base._log_density(g.wrap(0), **self.base.params))
        mass = self.base._log_mass(*self._range)
        return mass if self.base.is_proper else g.where(self.base.has_finite_mass(*self._range), mass, 0)

    def _check(self, low: Expr, high: Expr) -> None:
        if not self.base.is_proper and not hasattr(self.base, "has_finite_mass"):
            raise ModelError(f"{self.base!r} is improper and cannot be truncated. Truncate a wide, proper one instead.")
        if low.is_constant and high.is_constant:
            ok = low.value <= high.value if self.is_discrete else low.value < high.value
            require(ok, "high", high.value, "truncation needs low below high", "Give the lower bound first.")
        if self.is_constant and not is_surely(self._log_kept > -np.inf):
            raise DataError(f"{self!r} keeps none of the mass. Move the bounds into the range of the distribution.")

    def _conditions(self) -> list[Expr]:
        return [*self.base._conditions(), *super()._conditions()]

    def _agree(self, low: Expr, high: Expr) -> Expr:
        whole = self.base.support
        is_open_ended = is_surely(whole.high == np.inf) and is_surely(high == np.inf)
        if is_open_ended and isinstance(whole, Interval) and not self.base.parts and not self.is_constant:
            return g.wrap(1)  # an upper tail always has mass
        return self._log_kept > -np.inf

    def _log_density(self, x: Expr, **_: Expr) -> Expr:
        return self.base._log_density(x, **self.base.params) - self._log_kept

    def _log_mass(self, low: Expr, high: Expr) -> Expr:
        start, end = self._range
        return g.minimum(self.base._log_mass(larger(low, start), smaller(high, end)) - self._log_kept, 0)

    def _log_tail(self, upper: bool, x: Expr, **_: Expr) -> Expr:
        below, above = self._log_mass(g.wrap(-np.inf), x), self._log_mass(x, g.wrap(np.inf))
        return g.log_expit(above - below if upper else below - above)

    def _just_below(self, x: Expr) -> Expr:
        return self.base._just_below(x)

    def _quantile(self, below: Array, above: Array, **_: Array) -> Array:
        return self.base._quantile_between(*(end.value for end in self._range), below, above)

    def _draw_between(self, rng: Generator, low: Array, high: Array) -> Array:
        start, end = (x.value for x in self._range)
        return self.base.draw_between(rng, np.maximum(low, start), np.minimum(high, end), low.shape)

    def _draw(self, rng: Generator, size: Shape, **_: Array) -> Array:
        return self._draw_between(rng, np.full(size, -np.inf), np.full(size, np.inf))

    def could_give(self, values: Array) -> Array:
        return super().could_give(values) & self.base.could_give(values)

    def _describe_values(self, shape: Shape, index: tuple[int | np.intp, ...]) -> str:
        allowed = super()._describe_values(shape, index)
        return allowed if isinstance(self.base.support, Interval) else f"{allowed}, and a value of {self.base!r}"

    def _tails(self, low: Expr, high: Expr) -> Tails:
        (lower, upper), whole = self.base.tails, self.base.support
        cut = POINT_MASS if self.is_discrete else POSITIVE_DENSITY
        return cut.where(low > whole.low, lower), cut.where(high < whole.high, upper)

    def _moments(self, low: Expr, high: Expr) -> Moments:
        if self._drops_only_zero:
            (whole_mean, whole_variance), kept = self.base.moments(), g.exp(self._log_kept)
            mean = whole_mean / kept
            return mean, g.maximum(whole_variance / kept - mean * whole_mean * g.expm1(-self._log_kept), 0)
        if (closed_form := self.base._truncated_moments(self)) is not None:
            return closed_form
        x, weights = self._nodes_by_mass() if self.is_constant else self._fixed_nodes()
        mean = self._average(x, weights)
        variance = self._average(g.square(x - mean), weights)
        return self._unless_heavy_tailed(mean, variance) if self.base.is_proper else (mean, variance)

    def _average(self, values: Expr, weights: Expr) -> Expr:
        """Along the first axis; NaN if the rule misses some of the mass, or stops before the terms have died away."""
        terms, total = g.weigh(weights, values), weights.sum(0)
        is_whole = g.abs(total - 1) < MASS_TOLERANCE
        is_settled = self.is_discrete or g.abs(terms[0]) + g.abs(terms[-1]) <= MASS_TOLERANCE * g.abs(terms).sum(0)
        return g.where(is_whole & is_settled, terms.sum(0) / total, NAN)

    def _unless_heavy_tailed(self, mean: Expr, variance: Expr) -> tuple[Expr, Expr]:
        """A moment that the base lacks is still lacking if a tail is kept."""
        has_mean, has_variance = (g.abs(moment) < np.inf for moment in self.base.moments())
        has_low, has_high = is_finite(self.support.low), is_finite(self.support.high)
        endless = g.where(has_low, np.inf, g.where(has_high, -np.inf, NAN))
        is_bounded = has_low & has_high
        return g.where(has_mean | is_bounded, mean, endless), g.where(has_variance | is_bounded, variance, np.inf)

    def _along_new_axis(self, steps: Array) -> Array:
        return steps.reshape(-1, *[1] * len(self.batch_shape))

    def _nodes_by_mass(self) -> tuple[Expr, Expr]:
        """Values and weights along a new first axis: a tanh-sinh rule on the quantile function, or a plain sum."""
        t = self._along_new_axis(QUANTILE_STEPS)
        below, above = (-np.logaddexp(0, sign * np.pi * np.sinh(t)) for sign in (-1, 1))
        if isinstance(self.support, Integers):
            first, last = self.quantile(below[[0, -1]], above[[0, -1]])
            if (count := np.nanmax(last - first, initial=0) + 1) <= MAX_SUMMED_VALUES:
                return self._whole_numbers(g.wrap(first), int(count))
        weights = np.pi * np.cosh(t) * np.exp(below + above) * (QUANTILE_STEPS[1] - QUANTILE_STEPS[0])
        return g.wrap(self.quantile(below, above)), g.wrap(weights)

    def _whole_numbers(self, first: Expr, count: int) -> tuple[Expr, Expr]:
        x = first + self._along_new_axis(np.arange(count))
        return x, g.exp(self.log_density(x))

    def _fixed_nodes(self) -> tuple[Expr, Expr]:
        """The same, for unknown parameters: a trapezoidal rule in the sinh of the support's free coordinate."""
        if self.is_discrete:
            return self._whole_numbers(self.support.low, SUMMED_VALUES)
        t = self._along_new_axis(FREE_STEPS)
        u = g.variable("u", (len(t), *self.batch_shape))
        x, _ = Interval(self.support.low, self.support.high).constrain(u, u.shape)
        x, slope = g.substitute([x, *g.gradient(x, [u])], {u: np.sinh(t)})
        return x, g.exp(self.log_density(x)) * slope * (np.cosh(t) * (FREE_STEPS[1] - FREE_STEPS[0]))

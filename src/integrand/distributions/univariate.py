"""What distributions of one number add: tails, the mass of an interval, quantiles and truncation.

A probability travels as the pair of its log and the log of its complement, so that both tails keep their digits.
"""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, cast

import numpy as np

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import require
from .base import FAMILIES, Distribution, plain
from .formulas import Moments, Value, guard, is_finite, is_surely
from .inversion import TIE, bisect
from .supports import Integers, Interval, Range
from .tails import POINT_MASS, UNKNOWN_TAIL, Tails

NEGLIGIBLE = -700.0  # a log ratio that counts for nothing, yet has finite derivatives
NARROW = 1e-6  # an interval that holds less than this share of its tail is measured by its midpoint's density
SHORT = 1e-4  # provided that it is this short beside its distance from 0 and from the upper end,
TAIL_ROUNDING = 1e-14  # or that the difference of the tails agrees, to within their rounding error
MIN_ACCEPTANCE = 0.05  # below this, drawing by rejection no longer pays


class Univariate(Distribution):
    reaches_ends: ClassVar[bool] = True  # whether an observation may lie exactly on an end of the support
    data_remedy: ClassVar[str] = "Check the value, or choose a family that allows it."

    def _log_tail(self, *args: Any, **params: Any) -> Expr:
        """Takes `upper` and an x inside the support. It is log P(X > x) if `upper`, otherwise log P(X <= x)."""
        raise NotImplementedError

    def _quantile(self, *args: Any, **params: Any) -> Any:
        """Takes the logs of the mass below and above, as arrays. Where it gives NaN, the tails are inverted."""
        return np.nan

    def _tails(self, *args: Any, **params: Any) -> Tails:
        at_finite_end = POINT_MASS if self.is_discrete else UNKNOWN_TAIL
        lower, upper = (at_finite_end.where(is_finite(x), UNKNOWN_TAIL) for x in (self.support.low, self.support.high))
        return lower, upper

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.support, Integers)

    def truncated(self, low: Value | None = None, high: Value | None = None) -> Univariate:
        """This distribution, given that the value lies from `low` to `high`, both included."""
        return cast(Univariate, FAMILIES["Truncated"](self, low, high))  # by name, as it is a subclass of this

    def _truncated_moments(self, truncated: Univariate) -> Moments | None:
        """Those of a truncation of this distribution, where they have a closed form."""
        return None

    # Expressions.

    def _tail(self, upper: bool, x: Expr) -> Expr:
        """The log tail at any x. The formula sees only values inside the support, so derivatives stay finite."""
        support = self.support
        if isinstance(support, Integers):
            x, inner = g.floor(x), support.low
        else:
            inner = g.fixed(Interval(support.low, support.high).constrain(g.wrap(0), self.batch_shape)[0])
        is_before = x <= support.low if isinstance(support, Interval) else (x < support.low) | (x == -np.inf)
        is_past = x >= support.high
        inside = self._log_tail(upper, g.where(is_before | is_past, inner, x), **self.params)
        return g.where(is_before, 0 if upper else -np.inf, g.where(is_past, -np.inf if upper else 0, inside))

    def _finish(self, value: Expr, *arguments: Expr) -> Expr:
        shape = g.broadcast_shapes(self.batch_shape, *(x.shape for x in arguments))
        return g.broadcast_to(self._if_valid(value), shape)

    def log_cdf(self, x: Value) -> Expr:
        """log P(X <= x), as an expression."""
        self._need_proper("CDF")
        x = g.constant(x, "x")
        return self._finish(self._tail(False, x), x)

    def log_sf(self, x: Value) -> Expr:
        """log P(X > x), as an expression."""
        self._need_proper("CDF")
        x = g.constant(x, "x")
        return self._finish(self._tail(True, x), x)

    def log_between(self, low: Value, high: Value) -> Expr:
        """The log mass of (low, high]. Either end may be infinite."""
        self._need_proper("CDF")
        low, high = g.constant(low, "low"), g.constant(high, "high")
        return self._finish(self._log_mass(low, high), low, high)

    def _log_mass(self, low: Expr, high: Expr) -> Expr:
        if is_surely(low == -np.inf):
            return self._tail(False, high)
        if is_surely(high == np.inf):
            return self._tail(True, low)
        outer, inner = self._nested_tails(low, high)
        log_ratio = g.maximum(inner - outer, NEGLIGIBLE)
        mass = guard(inner < outer, outer + g.log1mexp(log_ratio))
        if isinstance(self.support, Interval) and not self.parts:  # a composite's density may jump
            start, width = (g.where(g.abs(high - low) < np.inf, x, 1) for x in (low, high - low))
            by_midpoint = self.log_density(start + 0.5 * width) + g.log(width)
            # A long interval holds little mass too, if the rest lies further out still, as in Beta(1e-8, 1e-8).
            is_short = width < SHORT * g.minimum(g.abs(start), self.support.high - start)
            agrees = g.abs(g.exp(by_midpoint - outer) + g.expm1(log_ratio)) < TAIL_ROUNDING * (1 - outer)
            mass = g.where((log_ratio > -NARROW) & (is_short | agrees), by_midpoint, mass)
        return guard(low < high, mass)

    def _nested_tails(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        """The logs of two tails that differ by the interval, from the side where they are smaller."""
        below, above = self._tail(False, high), self._tail(True, low)
        from_below = below < above
        return g.where(from_below, below, above), g.where(from_below, self._tail(False, low), self._tail(True, high))

    def _just_below(self, x: Expr) -> Expr:
        """A point with the same mass up to and including it as lies strictly below x."""
        return -g.floor(-x) - 1 if isinstance(self.support, Integers) else x

    # Numbers.

    def quantile(self, log_below: Array, log_above: Array) -> Array:
        """The least x whose CDF reaches a probability, given its log and the log of its complement."""
        self._need_numbers("quantiles")
        shape = g.broadcast_shapes(self.batch_shape, np.shape(log_below), np.shape(log_above))
        return self._where_valid(shape, Univariate._valid_quantile, log_below, log_above)

    def _valid_quantile(self, shape: Shape, below: Array, above: Array) -> Array:
        below, above = np.broadcast_to(below, shape), np.broadcast_to(above, shape)
        low, high = self.support.low.value, self.support.high.value
        x = np.clip(self._quantile(below, above, **self._arrays()), low, high)
        x = np.where(below == -np.inf, low, np.where(above == -np.inf, high, x))
        if (is_open := np.isnan(x) & ~np.isnan(below + above)).any():
            x[is_open] = self.select(is_open)._bisected_quantile(below[is_open], above[is_open])
        return x

    def _bisected_quantile(self, below: Array, above: Array) -> Array:
        """For a row of probabilities, and constant parameters that broadcast to it."""
        low, high = (np.broadcast_to(end.value, below.shape) for end in (self.support.low, self.support.high))
        if not self.parts:  # the moments are cheap, and give a bracket by Cantelli's inequality
            mean, variance = (x.value for x in self.moments())
            reach, odds = 1.01 * np.sqrt(variance) + TIE * np.abs(mean), np.exp(0.5 * (below - above))
            low, high = np.fmax(low, mean - reach / odds), np.fmin(high, mean + reach * odds)
        slack = TIE if self.is_discrete else 0.0

        def reaches(x: Array, is_open: Array) -> Array:
            """Judged in the smaller tail. NaN comes only from a vast x."""
            reached = np.zeros(x.shape, dtype=bool)
            if (rows := is_open & (below <= above)).any():
                reached[rows] = ~(self.select(rows).log_cdf(g.wrap(x[rows])).value < below[rows] * (1 + slack))
            if (rows := is_open & (below > above)).any():
                reached[rows] = ~(self.select(rows).log_sf(g.wrap(x[rows])).value > above[rows] * (1 - slack))
            return reached

        return bisect(reaches, low, high, isinstance(self.support, Integers))

    def _quantile_between(self, low: Array, high: Array, below: Array, above: Array) -> Array:
        """A quantile of the part in (low, high]. Each of its tails is a weighted mean of the tails at the ends."""
        ends = g.wrap(low), g.wrap(high)
        cdfs, sfs = ([self._tail(upper, end).value for end in ends] for upper in (False, True))
        return self.quantile(*(np.logaddexp(above + start, below + end) for start, end in (cdfs, sfs)))

    def draw_between(self, rng: np.random.Generator, low: Value, high: Value, shape: Shape) -> Array:
        """Draws given that the value lies in (low, high]; NaN where that has no mass."""
        self._need_numbers("draws")
        low, high = (np.broadcast_to(np.asarray(end, dtype=float), shape) for end in (low, high))
        if not self.is_proper and np.any(self._log_mass(g.wrap(low), g.wrap(high)).value == np.inf):
            self._need_proper("draws")
        return self._where_valid(tuple(shape), lambda d, _, *ends: d._draw_between(rng, *ends), low, high)

    def _draw_between(self, rng: np.random.Generator, low: Array, high: Array) -> Array:
        """Plain draws are kept for as long as enough of them land inside, since they cost far less than quantiles."""
        x, family, places = np.empty(low.shape), self.select(np.ones(low.shape, bool)), np.arange(low.size)
        flat, low, high = x.reshape(-1), low.ravel(), high.ravel()
        while self.is_proper and len(places):
            flat[places] = tries = family._draw(rng, places.shape, **family._arrays())
            left = np.flatnonzero(~((low < tries) & (tries <= high)))
            places, low, high = places[left], low[left], high[left]
            family = family.map_batch(partial(_rows_of, left))
            if (len(tries) - len(left)) / len(tries) < MIN_ACCEPTANCE:
                break
        if len(places):
            flat[places] = family._draw_from_remote(rng, low, high)
        return x

    def _draw_from_remote(self, rng: np.random.Generator, low: Array, high: Array) -> Array:
        """By the inverse CDF, in logs."""
        x = self._quantile_between(low, high, *uniform_logs(rng, low.shape))
        first = np.floor(low) + 1 if isinstance(self.support, Integers) else low
        return np.where(self._log_mass(g.wrap(low), g.wrap(high)).value > -np.inf, np.clip(x, first, high), np.nan)

    def _draw(self, *args: Any, **params: Any) -> Array:
        rng, size = args
        return self._valid_quantile(size, *uniform_logs(rng, size))

    def could_give(self, values: Array) -> Array:
        """Where some values of the unknowns could give these finite numbers."""
        low, high = _widest(self.support)
        ok = (low <= values) & (values <= high) if self.reaches_ends else (low < values) & (values < high)
        return ok & (values == np.floor(values)) if isinstance(self.support, Integers) else ok

    def _describe_values(self, shape: Shape, index: tuple[int | np.intp, ...]) -> str:
        """What the observation at this index may be."""
        low, high = (f"{np.broadcast_to(end, shape)[index]:.15g}" for end in _widest(self.support))
        kind = "whole numbers" if isinstance(self.support, Integers) else "numbers"
        if high == "inf":
            return kind if low == "-inf" else f"{kind}, {low} or more" if self.reaches_ends else f"{kind} above {low}"
        if low == "-inf":
            return f"{kind} up to {high}"
        return f"{kind} from {low} to {high}" if self.reaches_ends else f"{kind} strictly between {low} and {high}"

    def _check_data(self, name: str, values: Array) -> None:
        ok = np.asarray(self.could_give(values) | np.isnan(values))
        if not ok.all():
            allowed = self._describe_values(ok.shape, np.unravel_index(np.argmin(ok), ok.shape))
            require(ok, name, values, f"{self.family} needs {allowed}", self.data_remedy)

    # Under SciPy's names.

    def logcdf(self, x: Value) -> Any:
        """log P(X <= x)."""
        return plain(self.log_cdf(x))

    def logsf(self, x: Value) -> Any:
        """log P(X > x)."""
        return plain(self.log_sf(x))

    def cdf(self, x: Value) -> Any:
        """P(X <= x)."""
        return plain(g.exp(self.log_cdf(x)))

    def sf(self, x: Value) -> Any:
        """P(X > x)."""
        return plain(g.exp(self.log_sf(x)))

    def ppf(self, q: Value) -> Any:
        """The least value whose CDF is at least q."""
        self._need_proper("quantiles")
        q = _probabilities(q, "q")
        return plain(g.wrap(self.quantile(g.log(q).value, g.log1p(-q).value)))

    def median(self) -> Any:
        """The least value whose CDF is at least a half."""
        return self.ppf(0.5)

    def interval(self, level: Value = 0.95) -> tuple[Any, Any]:
        """The ends of the central interval with this probability."""
        outside = (1 - _probabilities(level, "level")) / 2
        return self.ppf(outside), self.ppf(1 - outside)


def _rows_of(rows: Array, parameter: Expr, rank: int) -> Expr:
    return parameter if parameter.ndim <= rank else g.wrap(parameter.value[rows])


def _probabilities(value: Value, name: str) -> Array:
    q = g.to_floats(value, name)
    require((q >= 0) & (q <= 1), name, q, "it must be a probability, from 0 to 1", "Divide a percentage by 100.")
    return q


def _widest(support: Range) -> tuple[Array | float, Array | float]:
    """The furthest that the ends of a support can reach, whatever the unknowns are."""
    low, high = (x.value if x.is_constant else g.bounds(x)[i] for i, x in enumerate((support.low, support.high)))
    return low, high


def uniform_logs(rng: np.random.Generator, size: Shape) -> tuple[Array, Array]:
    """log u and log(1 - u), for a uniform u strictly between 0 and 1."""
    u = np.maximum(rng.random(size), 2.0**-54)
    return np.log(u), np.log1p(-u)

"""The families of the size of a symmetric variable."""

from __future__ import annotations

import math

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from .base import Distribution
from .domains import POSITIVE
from .formulas import LOG_2, Moments, Value, if_exists, log_gamma_tail
from .real import Cauchy, Normal, StudentT, Symmetric, log_t_peak, log_t_size_tail
from .supports import HALF_LINE
from .tails import POSITIVE_DENSITY, Tails
from .univariate import Univariate
from .variates import beta_odds_quantile, gamma_quantile


class Folded(Univariate):
    """The absolute value of a symmetric distribution centred on 0."""

    support = HALF_LINE
    unfolded: type[Symmetric]

    def _whole(self) -> Symmetric:
        *shapes, scale = self.params.values()
        return self.unfolded.unchecked(dict(zip(self.unfolded.domains, (*shapes, g.wrap(0), scale), strict=True)))

    def _log_density(self, x: Expr, **_: Expr) -> Expr:
        whole = self._whole()
        return whole._log_density(x, **whole.params) + LOG_2

    def _tails(self, **_: Expr) -> Tails:
        return POSITIVE_DENSITY, self._whole().tails[1]

    def _draw(self, rng: Generator, size: Shape, **_: Array) -> Array:
        return np.abs(self._whole().draw(rng, size))


class HalfNormal(Folded):
    """The size of a Normal(0, sd): p(x) ∝ exp(-x² / (2 sd²)), for x >= 0.

    >>> ig.HalfNormal(1).ppf(0.95)
    1.959...
    """

    domains = {"sd": POSITIVE}
    location_scale_names = None, "sd"
    unfolded = Normal

    def __init__(self, sd: Value) -> None:
        super().__init__(sd)

    def _log_tail(self, upper: bool, x: Expr, sd: Expr) -> Expr:
        return log_gamma_tail(upper, 0.5, 0.5 * g.square(x / sd), 2 * (g.log(x) - g.log(sd)) - LOG_2)

    def _quantile(self, below: Array, above: Array, sd: Array) -> Array:
        return sd * np.sqrt(2 * gamma_quantile(below, above, 0.5))

    def _moments(self, sd: Expr) -> Moments:
        return math.sqrt(2 / math.pi) * sd, (1 - 2 / math.pi) * g.square(sd)


class HalfCauchy(Folded):
    """The size of a Cauchy(0, scale): p(x) ∝ 1 / (1 + (x / scale)²), for x >= 0. Its median is `scale`.

    >>> ig.HalfCauchy(5).sf(50)
    0.0634...
    """

    domains = {"scale": POSITIVE}
    location_scale_names = None, "scale"
    unfolded = Cauchy

    def __init__(self, scale: Value) -> None:
        super().__init__(scale)

    def _log_tail(self, upper: bool, x: Expr, scale: Expr) -> Expr:
        log_odds = g.log(g.arctan2(x, scale)) - g.log(g.arctan2(scale, x))
        return g.log_expit(-log_odds if upper else log_odds)

    def _quantile(self, below: Array, above: Array, scale: Array) -> Array:
        return scale * np.sin(math.pi / 2 * np.exp(below)) / np.sin(math.pi / 2 * np.exp(above))

    def _moments(self, scale: Expr) -> Moments:
        return np.inf, np.inf


class HalfStudentT(Folded):
    """The size of a StudentT(df, 0, scale): p(x) ∝ (1 + (x / scale)² / df)^-((df + 1) / 2), for x >= 0.

    >>> ig.HalfStudentT(3, 2.5).median()
    1.912...
    """

    domains = {"df": POSITIVE, "scale": POSITIVE}
    location_scale_names = None, "scale"
    unfolded = StudentT

    def __init__(self, df: Value, scale: Value) -> None:
        super().__init__(df, scale)

    def _log_tail(self, upper: bool, x: Expr, df: Expr, scale: Expr) -> Expr:
        return log_t_size_tail(upper, df, g.log(x) - g.log(scale))

    def _quantile(self, below: Array, above: Array, df: Array, scale: Array) -> Array:
        return scale * np.sqrt(df * beta_odds_quantile(below, above, 0.5, df / 2))

    def _moments(self, df: Expr, scale: Expr) -> Moments:
        mean = 2 * scale * df / (df - 1) * g.exp(log_t_peak(df, 1))
        return if_exists(df > 1, mean), if_exists(df > 2, g.square(scale) * df / (df - 2) - g.square(mean))


_HALVES: dict[type, type[Distribution]] = {half.unfolded: half for half in (HalfNormal, HalfCauchy, HalfStudentT)}


def half_of(family: Distribution | None) -> Distribution | None:
    """That of |x|, which is also that of x given x > 0. None unless x is centred at 0 and has such a family."""
    if family is None or type(family) not in _HALVES:
        return None
    *shapes, centre, scale = family.params.values()
    return _HALVES[type(family)](*shapes, scale) if g.bounds(centre) == (0, 0) else None

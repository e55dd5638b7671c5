"""Lifetimes with a flexible hazard, for proportional-hazards regression."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import ModelError
from .domains import INCREASING, POSITIVE_VECTOR, REAL
from .formulas import FAR_LOG, Moments, Value, guard, log_gamma_tail, pick
from .positive import Positive, log_hazard, log_hazard_tail
from .tails import Tails, exponential_tail, power_tail

TABLE_SIZE = 96  # moments are then good to 1e-4 over hazard ratios of a million


class PiecewiseWeibull(Positive):
    """A lifetime whose log cumulative hazard is continuous, and linear in log time between the knots.

    `knots` are log times. The slopes are the `shapes`, one more than the knots, and `level` is the value at the middle
    knot, so that adding to it multiplies the hazard at all times. It is Royston and Parmar's (2002) model with a linear
    spline.
    """

    domains = {"level": REAL, "shapes": POSITIVE_VECTOR, "knots": INCREASING}

    def __init__(self, level: Value, shapes: Value, knots: Value) -> None:
        super().__init__(level, shapes, knots)

    def _check(self, level: Expr, shapes: Expr, knots: Expr) -> None:
        if shapes.shape[-1] != knots.shape[-1] + 1:
            raise ModelError(f"PiecewiseWeibull has {knots.shape[-1]} knots, so it needs one more shape than that.")

    def _log_density(self, x: Expr, level: Expr, shapes: Expr, knots: Expr) -> Expr:
        piece, value = _log_cumulative_hazard(x, level, shapes, knots)
        return guard(x > 0, value - g.exp(value) + pick(g.log(shapes), piece) - g.log(x))

    def _log_tail(self, upper: bool, x: Expr, level: Expr, shapes: Expr, knots: Expr) -> Expr:
        return log_hazard_tail(upper, _log_cumulative_hazard(x, level, shapes, knots)[1])

    def _quantile(self, below: Array, above: Array, level: Array, shapes: Array, knots: Array) -> Array:
        return _time_at(log_hazard(below, above) - level, g.wrap(shapes), g.wrap(knots))

    def _draw(self, rng: Generator, size: Shape, level: Array, shapes: Array, knots: Array) -> Array:
        return _time_at(np.log(rng.standard_exponential(size)) - level, g.wrap(shapes), g.wrap(knots))

    def _tails(self, level: Expr, shapes: Expr, knots: Expr) -> Tails:
        log_rate = level + _at_knots(shapes, knots)[..., -1] - shapes[..., -1] * knots[..., -1]
        return power_tail(shapes[..., 0]), exponential_tail(g.exp(log_rate), shapes[..., -1])

    def _moments(self, level: Expr, shapes: Expr, knots: Expr) -> Moments:
        """Each costs two incomplete gammas a piece, so the many rows of a regression share a table."""
        log_moments = [partial(_log_moment, order, shapes, knots) for order in (1, 2)]
        is_tabulated = level.size > 2 * TABLE_SIZE and shapes.ndim == knots.ndim == 1
        mean, square = (g.exp(_interpolated(f, level) if is_tabulated else f(level)) for f in log_moments)
        return mean, square - g.square(mean)


def _log_moment(order: int, shapes: Expr, knots: Expr, level: Expr) -> Expr:
    """On each piece x = scale H^(1 / shape) with H standard exponential, so E x^k is a sum of gamma integrals."""
    at_knots, start = level[..., None] + _at_knots(shapes, knots), np.maximum(np.arange(shapes.shape[-1]) - 1, 0)
    log_scales, ends = knots[..., start] - at_knots[..., start] / shapes, g.minimum(at_knots, FAR_LOG)
    power, far = 1 + order / shapes, np.zeros((*ends.shape[:-1], 1))
    upto = g.concatenate([log_gamma_tail(False, power[..., :-1], g.exp(ends), ends), far], -1)
    before = g.concatenate([far - np.inf, log_gamma_tail(False, power[..., 1:], g.exp(ends), ends)], -1)
    log_masses = guard(before < upto, upto + g.log1mexp(g.minimum(before - upto, 0)))
    return g.logsumexp(order * log_scales + g.lgamma(power) + log_masses, -1)


def _interpolated(function: Callable[[Expr], Expr], x: Expr) -> Expr:
    """A smooth function of each element, from quintics through a table that spans them all."""
    offsets, cells = np.arange(-2, 4), TABLE_SIZE - 5
    step = (x.max() - x.min() + 1) / cells
    table = function(x.min() + step * (np.arange(TABLE_SIZE) - 2))
    coefficients = np.linalg.inv(np.vander(offsets)) @ table[np.arange(6)[:, None] + np.arange(cells)]
    cell = g.floor(place := (x - x.min()) / step)
    return reduce(lambda total, each: total * (place - cell) + each, (pick(coefficients[k], cell) for k in range(6)))


def _at_knots(shapes: Expr, knots: Expr) -> Expr:
    """The log cumulative hazard, less `level`."""
    rises = g.cumsum(shapes[..., :-1] * (knots - knots[..., np.maximum(np.arange(knots.shape[-1]) - 1, 0)]), -1)
    return rises - rises[..., knots.shape[-1] // 2, None]


def _log_cumulative_hazard(x: Expr, level: Expr, shapes: Expr, knots: Expr) -> tuple[Expr, Expr]:
    """The piece that holds x, and the value there."""
    piece = (g.log(x)[..., None] > knots).sum(-1)
    start = pick(_at_knots(shapes, knots), piece - 1)
    return piece, level + start + pick(shapes, piece) * (g.log(x) - pick(knots, piece - 1))


def _time_at(value: Array, shapes: Expr, knots: Expr) -> Array:
    """The time at which the log cumulative hazard, less `level`, has this value."""
    at_knots = _at_knots(shapes, knots)
    piece = g.wrap((np.asarray(value)[..., None] > at_knots.value).sum(-1))
    return np.exp(pick(knots, piece - 1).value + (value - pick(at_knots, piece - 1).value) / pick(shapes, piece).value)

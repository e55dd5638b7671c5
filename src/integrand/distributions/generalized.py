"""Powers of gamma variables, such as a standard deviation whose precision is gamma."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from .domains import POSITIVE, Domain
from .formulas import Moments, Value, guard, if_exists, log_gamma_tail
from .positive import Positive
from .tails import Tails, exponential_tail, power_tail
from .variates import gamma_quantile, log_gamma_draws

NONZERO = Domain("a finite number other than 0", lambda x: x != 0, "With power 1 this is the gamma distribution.")


class GeneralizedGamma(Positive):
    """x^power ~ Gamma(shape, rate): p(x) ∝ x^(power shape - 1) exp(-rate x^power). `power` may be negative.

    >>> ig.GeneralizedGamma(3, 2, -2).median()
    0.864...
    """

    domains = {"shape": POSITIVE, "rate": POSITIVE, "power": NONZERO}

    def __init__(self, shape: Value, rate: Value, power: Value) -> None:
        super().__init__(shape, rate, power)

    def _log_density(self, x: Expr, shape: Expr, rate: Expr, power: Expr) -> Expr:
        normaliser = g.log(g.abs(power)) + shape * g.log(rate) - g.lgamma(shape)
        return guard(x > 0, (power * shape - 1) * g.log(x) - rate * x**power + normaliser)

    def _log_tail(self, upper: bool, x: Expr, shape: Expr, rate: Expr, power: Expr) -> Expr:
        at = rate * x**power, g.log(rate) + power * g.log(x)
        return g.where(power > 0, *(log_gamma_tail(side, shape, *at) for side in (upper, not upper)))

    def _quantile(self, below: Array, above: Array, shape: Array, rate: Array, power: Array) -> Array:
        tails = np.where(power > 0, below, above), np.where(power > 0, above, below)
        return (gamma_quantile(*tails, shape) / rate) ** (1 / power)

    def _tails(self, shape: Expr, rate: Expr, power: Expr) -> Tails:
        heavy, light = power_tail(shape * g.abs(power)), exponential_tail(rate, g.abs(power))
        return heavy.where(power > 0, light), light.where(power > 0, heavy)

    def _moments(self, shape: Expr, rate: Expr, power: Expr) -> Moments:
        first, second = (g.log_rising(shape, k / power) for k in (1, 2))
        mean = g.exp(first - g.log(rate) / power)
        variance = g.square(mean) * g.expm1(second - 2 * first)
        return if_exists(shape + 1 / power > 0, mean), if_exists(shape + 2 / power > 0, variance)

    def _draw(self, rng: Generator, size: Shape, shape: Array, rate: Array, power: Array) -> Array:
        return np.exp((log_gamma_draws(rng, shape, size) - np.log(rate)) / power)

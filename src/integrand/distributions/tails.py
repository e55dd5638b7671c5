"""How heavy the tails of a family are, from which follows which moments exist."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import graph as g
from ..graph import Expr
from .formulas import NAN, Value


class Tail(NamedTuple):
    """The mass near one end of a support: -log P(T > t) grows as `rate t^power (log t)^log_power`.

    T is |x| if the end is infinite, and 1 / |x - end| if it is finite. So a density that is positive at a finite end
    has a power tail of index 1 there, and a point mass has one of index 0. `rate` is NaN where the tail is not known.
    """

    rate: Expr
    power: Expr
    log_power: Expr

    @property
    def index(self) -> Expr:  # type: ignore[override]
        """E T^k is finite for every k below this, and infinite for every k above it."""
        return g.where((self.power > 0) | (self.log_power > 1), np.inf, self.rate)

    def where(self, condition: Value, otherwise: Tail) -> Tail:
        return Tail(*(g.where(condition, a, b) for a, b in zip(self, otherwise, strict=True)))

    def heavier(self, other: Tail) -> Tail:
        """The tail of a mixture of the two."""
        by_logs = (self.log_power < other.log_power) | ((self.log_power == other.log_power) & (self.rate < other.rate))
        is_heavier = (self.power < other.power) | ((self.power == other.power) & by_logs)
        return self.where(is_heavier | (self.rate != self.rate), other).where(other.rate == other.rate, other)


Tails = tuple[Tail, Tail]  # the lower, then the upper


def power_tail(index: Value) -> Tail:
    return Tail(g.constant(index), g.wrap(0), g.wrap(1))


def exponential_tail(rate: Value, power: Value = 1) -> Tail:
    return Tail(g.constant(rate), g.constant(power), g.wrap(0))


def normal_tail(variance: Expr) -> Tail:
    return exponential_tail(0.5 / variance, 2)


POINT_MASS, POSITIVE_DENSITY, UNKNOWN_TAIL = power_tail(0), power_tail(1), power_tail(NAN)
NO_TAIL = exponential_tail(1, np.inf)  # lighter than any other

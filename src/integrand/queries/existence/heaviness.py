"""The arithmetic of tails: how heavy a sum, a product, an exponential or a logarithm is, given its arguments."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...graph import Array

Numbers = Array | float


class Heaviness(NamedTuple):
    """For each element of some T >= 0, -log P(T > t) grows as `rate s^power`, where s is t logged `logs` times.

    A normal has (0, 2, 1 / 2σ²), a lognormal (1, 2, 1 / 2σ²) and a Pareto (1, 1, shape). `logs` is -inf for what is
    bounded, and inf for what may be infinite.
    """

    logs: Numbers
    power: Numbers
    rate: Numbers

    @classmethod
    def declared(cls, rate: Array, power: Array, log_power: Array, unknown: Heaviness) -> Heaviness:
        """From the values of a family's `Tail`, with `unknown` where it declares none."""
        in_t = cls(0.0, power, np.where(log_power > 0, np.inf, rate))
        found = in_t.where(power > 0, cls(1.0, log_power, rate))
        return unknown.where(np.isnan(rate + power), BOUNDED.where(power == np.inf, UNLIMITED.where(rate == 0, found)))

    @property
    def tail_index(self) -> Array:
        """E T^k is finite for every k below this."""
        of_logs = np.where(self.power > 1, np.inf, np.where(self.power == 1, self.rate, 0))
        return np.where(self.logs < 1, np.inf, np.where(self.logs == 1, of_logs, 0))

    @property
    def is_uniform(self) -> bool:
        return all(np.size(x) == 1 or np.min(x) == np.max(x) for x in self)

    def where(self, condition: Array | bool, otherwise: Heaviness) -> Heaviness:
        if np.ndim(condition) == 0:
            return self if condition else otherwise
        return Heaviness(*(np.where(condition, a, b) for a, b in zip(self, otherwise, strict=True)))

    def exceeds(self, other: Heaviness) -> Array | bool:
        by_power = (self.power < other.power) | ((self.power == other.power) & (self.rate < other.rate))
        return (self.logs > other.logs) | ((self.logs == other.logs) & by_power)

    def heavier(self, other: Heaviness) -> Heaviness:
        return self.where(self.exceeds(other), other)

    def lighter(self, other: Heaviness) -> Heaviness:
        return other.where(self.exceeds(other), self)

    def heaviest(self, axis: int | None = None) -> Heaviness:
        """Along an axis, or of all the elements."""
        logs, power, rate = np.broadcast_arrays(*self)
        leads = logs == logs.max(axis, keepdims=True)
        leads &= power == np.where(leads, power, np.inf).min(axis, keepdims=True)
        return Heaviness(logs.max(axis), *(np.where(leads, x, np.inf).min(axis) for x in (power, rate)))

    def exponentiated(self, times: int = 1) -> Heaviness:
        """Of exp T; with `times=-1`, of log T."""
        return Heaviness(self.logs + times, self.power, self.rate)

    def scaled(self, factor: Numbers) -> Heaviness:
        """Of c T, for c >= 0."""
        power = np.where(self.logs == -1, np.divide(self.power, factor), self.power)
        rate = np.where(self.logs == 0, self.rate / np.power(factor, self.power), self.rate)
        return Heaviness(self.logs, power, rate).where(factor > 0, BOUNDED)

    def raised(self, exponent: float) -> Heaviness:
        """Of T^k, for k > 0."""
        return self.exponentiated(-1).scaled(exponent).exponentiated()

    def counted(self) -> Heaviness:
        """Of a Poisson count with mean T. Since E z^count = E exp((z - 1) T), a rate r becomes log(1 + r)."""
        is_exponential = (self.logs == 0) & (self.power == 1)
        return self.heavier(Heaviness(0.0, _ONE, np.where(is_exponential, np.log1p(self.rate), np.inf)))

    def plus(self, other: Heaviness) -> Heaviness:
        """The heaviest that the sum can be, whatever the dependence: that of terms which are large together."""
        together = (self.rate ** (-1 / self.power) + other.rate ** (-1 / self.power)) ** -self.power
        is_tied = (self.logs == 0) & (other.logs == 0) & (self.power == other.power)
        return Heaviness(0.0, self.power, together).where(is_tied, self.heavier(other))

    def times(self, other: Heaviness, independent: bool = False) -> Heaviness:
        """The heaviest that the product can be (by Hölder's inequality), or what it is if the two are independent."""
        power = 1 / (1 / self.power + 1 / other.power)
        shares = power / self.power, power / other.power
        rate = self.rate ** shares[0] * other.rate ** shares[1]
        if independent:
            rate, rest = rate / (shares[0] ** shares[0] * shares[1] ** shares[1]), self.heavier(other)
        else:
            rest = self.exponentiated(-1).plus(other.exponentiated(-1)).exponentiated()
        return Heaviness(0.0, power, rate).where((self.logs == 0) & (other.logs == 0), rest)


_ONE = np.float64(1)  # NumPy's floats overflow and divide by zero as arrays do
BOUNDED, UNLIMITED = Heaviness(-np.inf, _ONE, _ONE), Heaviness(np.inf, _ONE, _ONE)


def power_law(index: Numbers) -> Heaviness:
    return Heaviness(1.0, _ONE, np.asarray(index, float))

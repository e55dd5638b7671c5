"""Quantiles by bisection on the log tails, for wherever there is no closed form."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import graph as g
from ..graph import Array
from .supports import Integers

if TYPE_CHECKING:
    from .univariate import Univariate

TIE = 1e-12  # a step of a CDF that misses the log probability by this share of it is taken to reach it
SIGN_BIT = np.int64(-(2**63))


def invert(d: Univariate, below: Array, above: Array) -> Array:
    """The least x with log CDF >= below, for a row of probabilities and constant parameters that broadcast to it."""
    is_integer = isinstance(d.support, Integers)
    short, enough = _bracket(d, below, above)
    short, enough = (np.ceil(short) - 1, np.ceil(enough)) if is_integer else (np.nextafter(short, -np.inf), enough)
    while True:
        middle = _middle(short, enough)
        if is_integer:
            middle = np.floor(np.where(enough - short < 2**53, 0.5 * short + 0.5 * enough, middle))
            middle = np.clip(middle, short + 1, enough - 1)
        is_open = (short < middle) & (middle < enough)
        if not is_open.any():
            return enough
        reached = _reaches(d, middle, below, above, is_open)
        short, enough = np.where(is_open & ~reached, middle, short), np.where(reached, middle, enough)


def _bracket(d: Univariate, below: Array, above: Array) -> tuple[Array, Array]:
    """The support, narrowed by Cantelli's inequality, with room for rounding, where the moments are cheap."""
    low, high = (np.broadcast_to(end.value, below.shape) for end in (d.support.low, d.support.high))
    if d.parts:
        return low, high
    mean, variance = (x.value for x in d.moments())
    reach, odds = 1.01 * np.sqrt(variance) + TIE * np.abs(mean), np.exp(0.5 * (below - above))
    return np.fmax(low, mean - reach / odds), np.fmin(high, mean + reach * odds)


def _reaches(d: Univariate, x: Array, below: Array, above: Array, is_open: Array) -> Array:
    """Whether the CDF at x reaches the probability, judged in the smaller tail. NaN comes only from a vast x."""
    slack = TIE if d.is_discrete else 0.0
    reached = np.zeros(x.shape, dtype=bool)
    if (rows := is_open & (below <= above)).any():
        reached[rows] = ~(d.select(rows).log_cdf(g.wrap(x[rows])).value < below[rows] * (1 + slack))
    if (rows := is_open & (below > above)).any():
        reached[rows] = ~(d.select(rows).log_sf(g.wrap(x[rows])).value > above[rows] * (1 - slack))
    return reached


def _middle(a: Array, b: Array) -> Array:
    """The float with as many floats between it and `a` as between it and `b`: 64 halvings settle any bracket."""

    def mirror(bits: Array) -> Array:  # makes the bit patterns of floats sort as the floats do, and undoes itself
        return np.where(bits < 0, SIGN_BIT - bits, bits)

    i, j = (mirror(np.ascontiguousarray(x).view(np.int64)) for x in (a, b))
    return mirror((i >> 1) + (j >> 1) + (i & j & 1)).view(float)

"""The logs of the incomplete gamma and beta functions, on vectors.

Continued fractions and a series serve moderate shapes, at a tenth of SciPy's cost. Other lanes go to SciPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..graph import special
from .elementary import at_least, log, log1mexp, log1p
from .ir import DOUBLE, Value, outlined, select, vector
from .special import from_scipy, lgamma, stirling

LARGE_SHAPE = 500.0  # from here on, near the mode, the terms of the leading factor cancel and the fractions are slow
NEAR_END = 0.1  # bounds each partial quotient of a fraction so near 0 or 1 that any shapes will do
NEARLY_ALL = -0.01  # the log of a mass whose complement would lose digits
MOST_TERMS, SETTLED = 300, 4e-16


def _fraction(first: Value, terms: Callable[[Value], Sequence[tuple[Value, Value]]]) -> Value:
    """first + a / (b + a' / (b' + ...)), by Lentz's method; NaN where it does not settle.

    `terms` gives the next pairs (a, b) for m = 1, 2, ...
    """
    code = first.code

    def more(m: Value, value: Value, upper: Value, lower: Value, _: Value) -> list[Value]:
        for a, b in terms(m.splat(first.width)):
            upper, lower = b + a / upper, 1 / (b + a * lower)
            value = value * (upper * lower)
        change = abs(upper * lower - 1)
        return [m + 1, value, upper, lower, change, (change > SETTLED).any() & (m < MOST_TERMS)]

    _, value, _, _, change = code.repeat(more, code.constant(1, DOUBLE), first, first, first.like(0), first)
    return select(change < 100 * SETTLED, value, math.nan)


def _gamma_series(a: Value, x: Value) -> Value:
    """The sum over m >= 0 of x^m / (a (a + 1) ... (a + m)), for x < a + 1."""

    def more(shifted: Value, term: Value, total: Value) -> list[Value]:
        term = term * (x / (shifted + 1))
        return [shifted + 1, term, total + term, (term > SETTLED / 100 * total).any()]

    return a.code.repeat(more, a, 1 / a, 1 / a)[2]


def _either_tail(end: Value, is_other: Value, is_sound: Value, anywhere: Callable[..., Value], *args: Value) -> Value:
    """The log mass `end`, or that of the other tail, with `anywhere` for the lanes in which that fails."""
    has_failed, usual = ~(is_sound & (end < NEARLY_ALL)), select(is_other, log1mexp(end), end)

    def mended(lane: int) -> Value:
        return end.code.patch(has_failed.lane(lane), usual.lane(lane), lambda: anywhere(*(x.lane(lane) for x in args)))

    return end.code.patch(has_failed, usual, lambda: vector([*map(mended, range(end.width))], end.width))


@outlined
def log_gamma_tail(upper: bool, a: Value, x: Value) -> Value:
    """DLMF 8.7.1 below the mode, and Legendre's fraction above it."""
    is_moderate = (a > 0) & (a < LARGE_SHAPE) & (x >= 0) & (x < math.inf)
    is_above = is_moderate & (x > a + 1)
    series = _gamma_series(select(is_moderate, a, 1), select(is_moderate & ~is_above, x, 0))

    def fraction() -> Value:
        shape = select(is_above, a, 1)  # with a shape of 1 it ends at once
        first = select(is_above, x, 3) + 1 - shape
        return 1 / _fraction(first, lambda m: [(m * (shape - m), first + 2 * m)])

    end = a * log(x) - x - lgamma(select(is_moderate, a, 1)) + log(a.code.patch(is_above, series, fraction))
    is_other = ~is_above if upper else is_above
    return _either_tail(end, is_other, is_moderate, lambda a, x: _any_gamma_tail(upper, a, x), a, x)


@outlined
def log_beta_tail(a: Value, b: Value, x: Value, y: Value) -> Value:
    """DLMF 8.17.22, from the end at which it converges quickly."""
    flip = x * (b + 1) > y * (a + 1)
    p, q, z = select(flip, b, a), select(flip, a, b), select(flip, y, x)
    kernel, is_near = _log_beta_kernel(a, b, x, y), z * (p + q + 1) < NEAR_END * (p + 1)
    is_sound = (p > 0) & (q > 0) & (is_near | (p + q < LARGE_SHAPE * at_least(-kernel, 1)))
    w = select(is_sound, z, 0)

    def terms(m: Value) -> list[tuple[Value, Value]]:
        middle, one = p + 2 * m - 1, m.like(1)
        odd, even = (1 - m - p) * (p + q + m - 1) / ((middle - 1) * middle), m * (q - m) / (middle * (middle + 1))
        return [(odd * w, one), (even * w, one)]

    end = kernel - log(p * _fraction(p.like(1), terms))
    return _either_tail(end, flip, is_sound, _any_beta_tail, a, b, x, y)


def _log_beta_kernel(a: Value, b: Value, x: Value, y: Value) -> Value:
    """log(x^a y^b / B(a, b)), where the smaller of x and y is the more exact."""
    flip = y < x
    z = select(flip, y, x)
    return select(flip, b, a) * log(z) + select(flip, a, b) * log1p(-z) - special.log_beta(a, b, log, log1p, stirling)


def _log_of_tail(mass: Value, rest: Callable[[], Value], far: Callable[[], Value]) -> Value:
    def far_or_nothing() -> Value:
        value = far()
        return select(value.differs(value), -math.inf, value)

    near = mass.code.patch(mass > 0.5, log(mass), lambda: log1p(-rest()))
    return mass.code.patch(mass < special.FAR_TAIL, near, far_or_nothing)


@outlined
def _any_gamma_tail(upper: bool, a: Value, x: Value) -> Value:
    mass, rest = ("gammaincc", "gammainc") if upper else ("gammainc", "gammaincc")
    fraction = special.upper_gamma_fraction if upper else special.lower_gamma_fraction
    return _log_of_tail(
        from_scipy(mass, a, x), lambda: from_scipy(rest, a, x), lambda: a * log(x) - x - lgamma(a) - log(fraction(a, x))
    )


@outlined
def _any_beta_tail(a: Value, b: Value, x: Value, y: Value) -> Value:
    flip = y < x
    smaller = select(flip, b, a), select(flip, a, b), select(flip, y, x)
    below, above = from_scipy("betainc", *smaller), from_scipy("betaincc", *smaller)
    return _log_of_tail(
        select(flip, above, below),
        lambda: select(flip, below, above),
        lambda: _log_beta_kernel(a, b, x, y) - log(special.beta_fraction(a, b, x)),
    )

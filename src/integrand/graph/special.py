"""NumPy forms of the special functions that SciPy lacks, or loses in the tails.

The series and continued fractions use arithmetic alone, so the code generator runs the same ones on its own values.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

Array = np.ndarray
Number = Any  # an array, an expression or a value of the code generator: whatever has arithmetic

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
STIRLING_FROM = 10.0  # the series below is good to rounding from here on
STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
FEW_VALUES = 1024
HUGE = 1e150
SMALL_BESSEL = 1e-7  # below this, where K overflows, its leading term is good to rounding
UNDERFLOWING = 1e-302
FAR_TAIL = 1e-250  # below this, an incomplete gamma or beta function is found in logs
FRACTION_TERMS = 12  # enough that far out, for shapes up to 1e8


def scipy_special(name: str) -> Callable[..., Array]:
    """A function of scipy.special, which is imported at the first call."""

    def call(*arrays: Array | float) -> Array:
        from scipy import special

        return getattr(special, name)(*arrays)

    return call


ndtr, log_ndtr, ndtri = map(scipy_special, ("ndtr", "log_ndtr", "ndtri"))


def lgamma(x: Array) -> Array:
    """A few values or small counts, as in data, do not need SciPy, whose import takes longer than a small fit."""
    if np.all((x > 0) & (x < 1e300)):
        if np.size(x) <= FEW_VALUES:
            return np.array(list(map(math.lgamma, np.ravel(x).tolist()))).reshape(np.shape(x))
        if x.max() <= FEW_VALUES and (x == (counts := x.astype(np.intp))).all():
            return lgamma(np.arange(1.0, x.max() + 1))[counts - 1]
    return scipy_special("gammaln")(x)


def expit(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1.0) / (1 + small)


def log_expit(x: Array) -> Array:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)) for x <= 0."""
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def log1p_square(x: Array) -> Array:
    """log(1 + x²), even where x² overflows."""
    if not np.count_nonzero(is_huge := np.abs(x) > HUGE):
        return np.log1p(x * x)
    return np.log1p(np.where(is_huge, np.abs(x), x * x)) * (1 + is_huge)


def inverse_mills(x: Array) -> Array:
    """The normal density over the normal CDF."""
    return math.sqrt(2 / math.pi) / scipy_special("erfcx")(-x / math.sqrt(2))


def polygamma(order: int, x: Array) -> Array:
    return scipy_special("digamma")(x) if order == 0 else scipy_special("polygamma")(order, x)


def stirling_series(order: int, x: Number) -> Number:
    """A derivative of Stirling's remainder, for x >= STIRLING_FROM."""
    inverse = 1 / x
    square = inverse * inverse
    total, *coefficients = _stirling_coefficients(order)
    for coefficient in coefficients:
        total *= square
        total += coefficient
    for _ in range(order + 1):
        total *= inverse
    return total


@cache
def _stirling_coefficients(order: int) -> list[float]:
    """From the highest power down."""
    return [c * math.prod(-(2 * k + 1 + j) for j in range(order)) for k, c in enumerate(STIRLING_SERIES)][::-1]


def _stirling_remainder(x: Array) -> Array:
    """A small x is moved up by Gamma(x + 10) = x (x + 1) ... (x + 9) Gamma(x), whose factors pair off."""
    if not (is_small := x < STIRLING_FROM).any():
        return stirling_series(0, x)
    remainder = np.asarray(stirling_series(0, x + STIRLING_FROM * is_small))
    small = x[is_small]
    moved, pair = small + STIRLING_FROM, small * (small + 9)
    product = pair * (pair + 8) * (pair + 14) * (pair + 18) * (pair + 20)
    remainder[is_small] += (
        (moved - 0.5) * np.log(moved) - (small - 0.5) * np.log(small) - np.log(product) - STIRLING_FROM
    )
    remainder[x < UNDERFLOWING] = np.nan  # else a ratio that overflows beside it would make a density infinite
    return remainder


def stirling(order: int, x: Array) -> Array:
    """A derivative of Stirling's remainder, lgamma(x) - (x - 1/2) log x + x - log sqrt(2 pi)."""
    if order == 0:
        return _stirling_remainder(x)
    if order == 1:
        direct = polygamma(0, x) - np.log(x) + 0.5 / x
    else:
        leading = math.factorial(order - 2) / x ** (order - 1) + 0.5 * math.factorial(order - 1) / x**order
        direct = polygamma(order - 1, x) - (-1) ** order * leading
    return np.where(x < STIRLING_FROM, direct, stirling_series(order, x))


def log_beta(
    a: Number, b: Number, log: Callable[..., Number], log1p: Callable[..., Number], stirling: Callable[..., Number]
) -> Number:
    """log B(a, b), by the functions that suit the values. SciPy's betaln cancels when either is huge."""
    remainder = stirling(0, a) + stirling(0, b) - stirling(0, a + b) + LOG_SQRT_2PI
    return remainder - (a - 0.5) * log1p(b / a) - (b - 0.5) * log1p(a / b) - 0.5 * log(a + b)


def log_choose(n: Array, k: Array) -> Array:
    is_inside = (k > 0) & (k < n)
    a, b = np.where(is_inside, k + 1, 1), np.where(is_inside, n - k + 1, 1)
    return np.where(is_inside, -np.log1p(n) - log_beta(a, b, np.log, np.log1p, stirling), 0)


def beta_fraction(a: Number, b: Number, x: Number) -> Number:
    """x^a (1 - x)^b / (B(a, b) I_x(a, b)), far in the lower tail (DLMF 8.17.22)."""
    value: Number = 1.0
    for m in reversed(range(FRACTION_TERMS)):
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        value = 1 - odd / (1 + even / value)
    return a * value


def lower_gamma_fraction(a: Number, x: Number) -> Number:
    """x^a exp(-x) / (Gamma(a) P(a, x)), far in the lower tail (DLMF 8.9.1)."""
    value = a + 2 * FRACTION_TERMS
    for m in reversed(range(FRACTION_TERMS)):
        value = a + 2 * m - (a + m) * x / (a + 2 * m + 1 + (m + 1) * x / value)
    return value


def upper_gamma_fraction(a: Number, x: Number) -> Number:
    """x^a exp(-x) / (Gamma(a) Q(a, x)), far in the upper tail (Legendre's fraction)."""
    value = x - a + 2 * FRACTION_TERMS + 1
    for m in reversed(range(FRACTION_TERMS)):
        value = x - a + 2 * m + 1 + (m + 1) * (a - m - 1) / value
    return value


def _log_of_tail(mass: Array, rest: Array, far: Callable[..., Array], *arrays: Array) -> Array:
    """log(mass), given rest = 1 - mass and a formula for where the mass underflows."""
    result = np.where(mass > 0.5, np.log1p(-rest), np.log(mass))
    if (is_far := mass < FAR_TAIL).any():
        value = far(*(np.broadcast_to(x, mass.shape)[is_far] for x in arrays))
        result[is_far] = np.where(np.isnan(value), -np.inf, value)
    return result


def log_gamma_tail(upper: bool, a: Array, x: Array) -> Array:
    """The log of the regularised incomplete gamma function: Q(a, x) if `upper`, otherwise P(a, x)."""
    below, above = scipy_special("gammainc")(a, x), scipy_special("gammaincc")(a, x)
    fraction = upper_gamma_fraction if upper else lower_gamma_fraction

    def far(a: Array, x: Array) -> Array:
        return a * np.log(x) - x - lgamma(a) - np.log(fraction(a, x))

    return _log_of_tail(above, below, far, a, x) if upper else _log_of_tail(below, above, far, a, x)


def log_beta_tail(a: Array, b: Array, x: Array, y: Array) -> Array:
    """log I_x(a, b). The caller supplies y = 1 - x, which it may know more exactly than x."""
    flip = y < x
    smaller = np.where(flip, b, a), np.where(flip, a, b), np.minimum(x, y)
    above = np.asarray(1 - (below := scipy_special("betainc")(*smaller)))
    is_small = above < 0.01  # elsewhere the difference is exact enough, and SciPy's complement is slow
    above[is_small] = scipy_special("betaincc")(*(each[is_small] for each in np.broadcast_arrays(*smaller)))

    def far(a: Array, b: Array, x: Array, y: Array) -> Array:
        log_x, log_y = np.where(x < y, np.log(x), np.log1p(-y)), np.where(x < y, np.log1p(-x), np.log(y))
        return a * log_x + b * log_y - log_beta(a, b, np.log, np.log1p, stirling) - np.log(beta_fraction(a, b, x))

    return _log_of_tail(np.where(flip, above, below), np.where(flip, below, above), far, a, b, x, y)


def log_bessel_k_far(order: Number, x: Number, log: Callable[..., Number], sqrt: Callable[..., Number]) -> Number:
    """log K by Debye's expansion (DLMF 10.41.4), for where the order or x is large."""
    radius = (order + x) * sqrt(1 - 2 * (order / (order + x)) * (x / (order + x)))
    p = (order / radius) * (order / radius)
    third = (30375 - p * (369603 - p * (765765 - 425425 * p))) / 414720
    series = 1 - ((3 - 5 * p) / 24 - ((81 - p * (462 - 385 * p)) / 1152 - third / radius) / radius) / radius
    return order * log((order + radius) / x) - radius + log(series * sqrt(math.pi / 2 / radius))


def log_bessel_k_near(order: Number, x: Number, log: Callable[..., Number], lgamma: Callable[..., Number]) -> Number:
    """log K by its leading term at 0 (DLMF 10.30.2)."""
    return lgamma(order) + (order - 1) * math.log(2) - order * log(x)


def log_bessel_k(order: Array, x: Array) -> Array:
    order = np.abs(order)
    result = np.log(scipy_special("kve")(order, x)) - x
    if not (is_sound := np.isfinite(result)).all():
        near, far = log_bessel_k_near(order, x, np.log, lgamma), log_bessel_k_far(order, x, np.log, np.sqrt)
        result = np.where(is_sound, result, np.where(x == np.inf, -np.inf, np.where(x < SMALL_BESSEL, near, far)))
    return np.where(x == 0, np.inf, result)


def log_bessel_i0(x: Array) -> Array:
    return np.log(scipy_special("i0e")(x)) + np.abs(x)


def bessel_ratio(x: Array) -> Array:
    return scipy_special("i1e")(x) / scipy_special("i0e")(x)

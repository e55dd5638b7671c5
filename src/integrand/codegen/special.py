"""The normal CDF and the gamma function's relatives, on vectors."""

from __future__ import annotations

import math

from ..graph import special
from ..graph.special import LOG_SQRT_2PI, STIRLING_FROM, stirling_series
from . import coefficients
from .elementary import at_most, exp_in_range, libm, log, log1p, log_of_normal, polynomial
from .ir import INT32, Value, outlined, select

NORMAL_TAIL_CENTRE = 4.0  # as in the recipe of coefficients.NORMAL_TAIL
NORMAL_UNDERFLOW = 40.0  # the density is 0 from here on
HIGH_HALF = -(2**27)  # a mask that leaves few enough bits of a double for its square to be exact
INVERSE_SQRT_2PI = 0.3989422804014327
LOG_FACTORIALS = [math.lgamma(n + 1) for n in range(512)]  # their differences lose under 1e-12


def _normal_tail(x: Value) -> tuple[Value, Value]:
    """exp(-x^2 / 2), and the factor that makes it the mass beyond |x|. The three functions below share them."""
    inverse = 1 / (abs(x) + NORMAL_TAIL_CENTRE)
    factor = inverse * polynomial(1 - 2 * NORMAL_TAIL_CENTRE * inverse, coefficients.NORMAL_TAIL)
    a = at_most(abs(x), NORMAL_UNDERFLOW)
    high = (a.reinterpret() & HIGH_HALF).reinterpret()
    return exp_in_range(-0.5 * high * high, 0.5 * (high - a) * (high + a)), factor


def normal_cdf(x: Value) -> Value:
    bell, factor = _normal_tail(x)
    return select(x < 0, bell * factor, 1 - bell * factor)


def log_normal_cdf(x: Value) -> Value:
    bell, factor = _normal_tail(x)
    rounded = 1 - bell * factor
    logarithm = log_of_normal(select(x < 0, factor, rounded), select(x < 0, 0, (1 - rounded) - bell * factor))
    return logarithm - select(x >= 0, 0, 0.5 * x * x)


def inverse_mills(x: Value) -> Value:
    bell, factor = _normal_tail(x)
    return INVERSE_SQRT_2PI * select(x < 0, 1, bell) / select(x < 0, factor, 1 - bell * factor)


def _stirling_leading(order: int, x: Value, log_x: Value) -> Value:
    """What Stirling's remainder leaves out of lgamma (order 0) or digamma (order 1)."""
    return log_x - 0.5 / x if order else (x - 0.5) * (log_x - 1) + (LOG_SQRT_2PI - 0.5)


def _lgamma_recurrence(x: Value) -> tuple[Value, Value]:
    """lgamma(2 + t), for t = x less the nearest whole number, and the factors from there to a small x."""
    t = x - x.intrinsic("rint")
    product = select(x <= 0.5, x * (1 + x), select(x < 1.5, x, 1))
    for j in range(2, int(STIRLING_FROM)):
        product = select(x - t > j, product * (t + j), product)
    return t * polynomial(t, coefficients.LGAMMA), product


def _small_lgamma(x: Value, start: Value, log_product: Value) -> Value:
    return start + select(x < 1.5, -log_product, log_product)


@outlined
def _vector_lgamma(x: Value) -> Value:
    start, product = _lgamma_recurrence(x)
    logarithm = log(select(x < STIRLING_FROM, product, x))
    large = _stirling_leading(0, x, logarithm) + stirling_series(0, x)
    positive = select(x < STIRLING_FROM, _small_lgamma(x, start, logarithm), large)
    return x.code.patch(x < 0, positive, lambda: libm("lgamma")(x))


def lgamma(x: Value) -> Value:
    return _vector_lgamma(x) if x.width > 1 else libm("lgamma")(x)


def _small_digamma(x: Value) -> Value:
    """Below Stirling's range: the recurrence from 1 + t, summed as one fraction."""
    t = x - x.intrinsic("floor")
    top, bottom = select(x < 1, -1, 0), select(x < 1, x, 1)
    for j in range(1, int(STIRLING_FROM) - 1):
        top, bottom = select(x >= j + 1, top * (t + j) + bottom, top), select(x >= j + 1, bottom * (t + j), bottom)
    from_root = t - coefficients.DIGAMMA_ROOT[0] - coefficients.DIGAMMA_ROOT[1]
    return from_root * polynomial(t - 0.5, coefficients.DIGAMMA) + top / bottom


@outlined
def digamma(x: Value) -> Value:
    y = select(x < 0, 1 - x, x)
    positive = select(y < STIRLING_FROM, _small_digamma(y), _stirling_leading(1, y, log(y)) + stirling_series(1, y))

    def reflected() -> Value:
        t = x - x.intrinsic("rint")
        return select(t.equals(0), math.nan, positive - math.pi / libm("tan")(math.pi * t))

    return x.code.patch(x < 0, positive, reflected)


@outlined
def stirling(order: int, x: Value) -> Value:
    def small_lgamma() -> Value:
        start, product = _lgamma_recurrence(x)
        return _small_lgamma(x, start, log(product))

    def direct() -> Value:
        whole = _small_digamma(x) if order else small_lgamma() if x.width > 1 else lgamma(x)
        return whole - _stirling_leading(order, x, log(x))

    return x.code.patch(x < STIRLING_FROM, stirling_series(order, x), direct)


@outlined
def log_choose(n: Value, k: Value) -> Value:
    """Sweeps over latent counts spend most of their time here, and the formula takes five times as long as a table."""
    is_inside = (k > 0) & (k < n)
    is_whole = n.equals(n.intrinsic("rint")) & k.equals(k.intrinsic("rint"))
    is_listed = is_inside & is_whole & (n < len(LOG_FACTORIALS))
    counts = [select(is_listed, x, 0).cast("fptosi", INT32) for x in (n, k, n - k)]
    top, first, second = (n.code.look_up("log_factorials", LOG_FACTORIALS, count) for count in counts)

    def formula() -> Value:
        return -log1p(n) - special.log_beta(k + 1, n - k + 1, log, log1p, stirling)

    return n.code.patch(is_inside & ~is_listed, top - first - second, formula)


def from_scipy(name: str, *args: Value) -> Value:
    skip_dispatch = args[0].code.constant(0, INT32)  # Cython's own last argument
    return args[0].code.call(f"scipy.special.cython_special.{name}", *args, skip_dispatch)


@outlined
def log_bessel_k(order: Value, x: Value) -> Value:
    order = abs(order)
    result = log(from_scipy("kve", order, x)) - x

    def asymptotic() -> Value:
        near = special.log_bessel_k_near(order, x, log, lgamma)
        far = special.log_bessel_k_far(order, x, log, lambda y: y.intrinsic("sqrt"))
        return select(x.equals(math.inf), -math.inf, select(x < special.SMALL_BESSEL, near, far))

    return select(x.equals(0), math.inf, x.code.patch(~(abs(result) < math.inf), result, asymptotic))


def log_bessel_i0(x: Value) -> Value:
    return log(from_scipy("i0e", x)) + abs(x)


def bessel_ratio(x: Value) -> Value:
    return from_scipy("i1e", x) / from_scipy("i0e", x)


def log1p_square(x: Value) -> Value:
    is_huge = abs(x) > special.HUGE
    return log1p(select(is_huge, abs(x), x * x)) * select(is_huge, 2, 1)

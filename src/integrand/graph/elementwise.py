"""The elementwise rows of the table of operations, and the functions composed from them.

A row gives the NumPy form and one partial derivative for each argument, as a function of the result `r` and the
arguments. Derivatives are expressions too, so they can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..runtime.errors import ModelError
from . import intervals, special
from .expr import OPERATIONS, Array, Expr, Operand, Operation, Shape
from .intervals import NEGATIVE, NONNEGATIVE, OPEN_UNIT
from .node import apply, constant

Function = Callable[..., Expr]

SPECIAL_COST = 6  # of an exponential or a gather in vector code, in additions
FRACTION_COST = 300  # of a continued fraction
SHAPE_STEP = 1e-3  # relative step of the five-point derivative in the shape or order of a special function


def broadcast_shapes(*shapes: Shape) -> Shape:
    widest = max(shapes, key=len, default=())
    if shapes.count(widest) + (shapes.count(()) if widest else 0) == len(shapes):
        return widest
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ModelError(
            f"Shapes {' and '.join(map(str, shapes))} do not broadcast together. Counting from the last axis, lengths "
            "must be equal or 1. To give each row its group's value, index it: effect[group]."
        ) from None


def _row(
    name: str, compute: Callable[..., Array], *partials: Callable[..., Operand] | None, attrs: int = 0, **facts: Any
) -> Function:
    """Enter an operation in the table. Its function takes `attrs` attributes first, then the arguments."""
    arity = len(partials)
    OPERATIONS[name] = Operation(
        lambda *given: broadcast_shapes(*given[-arity:]), compute, partials=partials, core_axes=0, **facts
    )

    def function(*given: Operand) -> Expr:
        if len(given) != attrs + arity:  # NumPy would take one more for the array to write into
            raise ModelError(f"{name} takes {attrs + arity} argument{'s' * (attrs + arity > 1)}, but got {len(given)}.")
        return apply(name, *given[attrs:], attrs=given[:attrs])

    function.__name__ = name
    return function


_smooth = partial(_row, smoothness="smooth")
_arithmetic = partial(_smooth, values="closed")
_kinked = partial(_row, smoothness="kinked", values="closed")
_special = partial(_smooth, cost=SPECIAL_COST)


def _truth(name: str, arity: int = 2) -> Function:
    test = getattr(np, name)

    def compute(*arrays: Array) -> Array:
        return test(*arrays).astype(float)

    return _row(name, compute, *[None] * arity, values="boolean", bounds=lambda *_: (0.0, 1.0))


def _log_or_least(t: Array) -> Array:
    return np.log(np.maximum(t, 0))


def _weigh(weight: Array, x: Array) -> Array:
    product = weight * x
    np.copyto(product, 0.0, where=weight == 0)
    return product


def _shape_derivative(function: Callable[[Expr], Expr], a: Expr, other_shape: Operand = np.inf) -> Expr:
    return _five_point(function, a, minimum(a, sqrt(a * (1 + a / other_shape))))


def _five_point(function: Callable[[Expr], Expr], a: Expr, bend: Expr) -> Expr:
    """A derivative that has no closed form. The step is a small part of the distance over which the function bends."""
    step = fixed(SHAPE_STEP * bend)
    near, far = (function(a + k * step) - function(a - k * step) for k in (1, 2))
    return (8 * near - far) / (12 * step)


def _bessel_k_order_slope(r: Expr, order: Expr, x: Expr) -> Expr:
    """Near 0, log K bends within 1 / log(2 / x) of the order."""
    return _five_point(lambda order: log_bessel_k(order, x), order, 1 / (1 + log1p(1 / x)) + abs(order))


def _bessel_k_slope(r: Expr, order: Expr, x: Expr) -> Expr:
    """DLMF 10.29.2, in the form whose two terms have one sign."""
    return -abs(order) / x - exp(log_bessel_k(abs(order) - 1, x) - r)


def _gamma_tail_slope(r: Expr, a: Expr, x: Expr, upper: bool) -> Expr:
    return (-1 if upper else 1) * exp(xlogy(a - 1, x) - x - lgamma(a) - r)


def _beta_tail_slope(r: Expr, a: Expr, b: Expr, x: Expr, y: Expr) -> Expr:
    log_x, log_y = where(x < y, log(x), log1p(-y)), where(x < y, log1p(-x), log(y))  # from the one with more digits
    return exp(weigh(a - 1, log_x) + weigh(b - 1, log_y) - log_beta(a, b) - r)


# fmt: off
add = _arithmetic("add", np.add, lambda r, a, b: 1, lambda r, a, b: 1, bounds=intervals.add, linear_in=(0, 1))
subtract = _arithmetic("subtract", np.subtract, lambda r, a, b: 1, lambda r, a, b: -1,
                       bounds=intervals.subtract, linear_in=(0, 1))
multiply = _arithmetic("multiply", np.multiply, lambda r, a, b: b, lambda r, a, b: a,
                       bounds=intervals.multiply, linear_in=(0, 1))
# w x, but 0 where w is 0 whatever x is
weigh = _arithmetic("weigh", _weigh, lambda r, w, x: x, lambda r, w, x: w, linear_in=(0, 1))
divide = _smooth("divide", np.divide, lambda r, a, b: 1 / b, lambda r, a, b: -r * (1 / b),
                 bounds=intervals.divide, linear_in=(0,))
negative = _arithmetic("negative", np.negative, lambda r, x: -1, bounds=intervals.negative, linear_in=(0,))
square = _arithmetic("square", np.square, lambda r, x: 2 * x, bounds=intervals.square, profile="turn")
sqrt = _smooth("sqrt", np.sqrt, lambda r, x: 0.5 / r, bounds=intervals.same_sign, domain=NONNEGATIVE)
power = _special("power", np.power, lambda r, a, b: weigh(b, a ** (b - 1)), lambda r, a, b: xlogy(r, a),
                 bounds=intervals.same_sign, domain=NONNEGATIVE)
abs = _kinked("abs", np.abs, lambda r, x: sign(x), bounds=intervals.magnitude, profile="turn")
sign: Function = _row("sign", np.sign, None, values="integer")
floor = _row("floor", np.floor, None, values="integer")
fixed = _smooth("fixed", lambda x: x, None, bounds=intervals.same)  # held constant under differentiation
minimum = _kinked("minimum", np.minimum, lambda r, a, b: a <= b, lambda r, a, b: b < a, bounds=intervals.minimum,
                  profile="turn")
maximum = _kinked("maximum", np.maximum, lambda r, a, b: b <= a, lambda r, a, b: a < b, bounds=intervals.maximum,
                  profile="turn")
# Any jump is in the condition.
where: Function = _smooth("where", np.where, None, lambda r, c, a, b: c != 0, lambda r, c, a, b: logical_not(c),
                          bounds=intervals.where, linear_in=(1, 2))

less, less_equal, equal = _truth("less"), _truth("less_equal"), _truth("equal")
logical_and, logical_or = _truth("logical_and"), _truth("logical_or")
logical_not: Function = _truth("logical_not", 1)
# Whether an index lies in range(length). Being an operation of its own, it can be found and reported.
within = _row("within", lambda i, length: ((i >= 0) & (i < length)).astype(float), None, None,
              values="boolean", bounds=lambda *_: (0.0, 1.0))

exp = _special("exp", np.exp, lambda r, x: r, bounds=intervals.exp, inverse=_log_or_least, profile="turn")
expm1 = _special("expm1", np.expm1, lambda r, x: exp(x),
                 bounds=intervals.same_sign, inverse=lambda t: np.log1p(np.maximum(t, -1)))
log = _special("log", np.log, lambda r, x: 1 / x, domain=NONNEGATIVE, inverse=np.exp)
log1p = _special("log1p", np.log1p, lambda r, x: 1 / (1 + x),
                 bounds=intervals.same_sign, domain=(-1.0, np.inf), inverse=np.expm1)
log1mexp = _special("log1mexp", special.log1mexp, lambda r, x: -1 / expm1(-x), domain=(-np.inf, 0.0))
expit: Function = _special("expit", special.expit, lambda r, x: r * expit(-x),
                           bounds=lambda _: OPEN_UNIT, inverse=lambda t: _log_or_least(t) - _log_or_least(1 - t),
                           profile="turn")
log_expit = _special("log_expit", special.log_expit, lambda r, x: expit(-x),
                     bounds=lambda _: NEGATIVE, inverse=lambda t: t - _log_or_least(-np.expm1(t)), profile="turn")

sin = _special("sin", np.sin, lambda r, x: cos(x), profile="wave")
cos: Function = _special("cos", np.cos, lambda r, x: -sin(x), profile="wave")
tan = _special("tan", np.tan, lambda r, x: 1 + square(r))
arcsin = _special("arcsin", np.arcsin, lambda r, x: 1 / sqrt((1 - x) * (1 + x)), domain=(-1.0, 1.0))
arccos = _special("arccos", np.arccos, lambda r, x: -1 / sqrt((1 - x) * (1 + x)), domain=(-1.0, 1.0))
arctan = _special("arctan", np.arctan, lambda r, x: 1 / (1 + square(x)), profile="turn")
arctan2 = _special("arctan2", np.arctan2, lambda r, y, x: x / (x * x + y * y), lambda r, y, x: -y / (x * x + y * y))
sinh = _special("sinh", np.sinh, lambda r, x: cosh(x))
cosh: Function = _special("cosh", np.cosh, lambda r, x: sinh(x))
tanh = _special("tanh", np.tanh, lambda r, x: 4 * expit(2 * x) * expit(-2 * x),
                inverse=lambda t: np.arctanh(np.clip(t, -1, 1)), profile="turn")

normal_cdf = _special("normal_cdf", special.ndtr, lambda r, x: exp(-0.5 * square(x) - special.LOG_SQRT_2PI),
                      bounds=lambda _: OPEN_UNIT, inverse=lambda t: special.ndtri(np.clip(t, 0, 1)), profile="turn")
log_normal_cdf = _special("log_normal_cdf", special.log_ndtr, lambda r, x: inverse_mills(x), bounds=lambda _: NEGATIVE)
inverse_mills: Function = _special("inverse_mills", special.inverse_mills, lambda r, x: -weigh(r, x + r))
lgamma = _special("lgamma", special.lgamma, lambda r, x: polygamma(0, x))
polygamma: Function = _special("polygamma", special.polygamma, lambda r, x, order: polygamma(order + 1, x), attrs=1)
stirling: Function = _special("stirling", special.stirling, lambda r, x, order: stirling(order + 1, x), attrs=1)
# log C(n, k), and 0 unless 0 < k < n. Generated code looks small counts up.
log_choose = _special("log_choose", special.log_choose,
                      lambda r, n, k: where((k > 0) & (k < n), polygamma(0, n + 1) - polygamma(0, n - k + 1), 0),
                      lambda r, n, k: where((k > 0) & (k < n), polygamma(0, n - k + 1) - polygamma(0, k + 1), 0))
# 2 x / (1 + x²), with one factor of each capped where 1 no longer counts, so that the square cannot overflow
log1p_square = _special("log1p_square", special.log1p_square,
                        lambda r, x: 2 * (capped := clip(x, -1e9, 1e9)) / (1 + capped * x),
                        bounds=lambda _: NONNEGATIVE, profile="bump")
log_bessel_k: Function = _special("log_bessel_k", special.log_bessel_k, _bessel_k_order_slope, _bessel_k_slope,
                                  domain=intervals.EMPTY)
log_bessel_i0 = _special("log_bessel_i0", special.log_bessel_i0, lambda r, x: bessel_ratio(x))
# I_1(x) / I_0(x)
bessel_ratio: Function = _special("bessel_ratio", special.bessel_ratio,
                                  lambda r, x: 1 - where(x == 0, 0.5, r / x) - square(r))
# fmt: on
log_gamma_tail: Function = _special(
    "log_gamma_tail",
    special.log_gamma_tail,
    lambda r, a, x, upper: _shape_derivative(lambda a: log_gamma_tail(upper, a, x), a),
    _gamma_tail_slope,
    attrs=1,
    cost=FRACTION_COST,
)
log_beta_tail: Function = _special(
    "log_beta_tail",
    special.log_beta_tail,
    lambda r, a, b, x, y: _shape_derivative(lambda a: log_beta_tail(a, b, x, y), a, b),
    lambda r, a, b, x, y: _shape_derivative(lambda b: log_beta_tail(a, b, x, y), b, a),
    _beta_tail_slope,
    None,  # y is tied to x, whose derivative counts for both
    cost=FRACTION_COST,
)


def xlogy(x: Operand, y: Operand) -> Expr:
    """x log y, and 0 where x is 0."""
    return weigh(x, log(y))


def logit(p: Operand) -> Expr:
    """The log odds, log(p / (1 - p))."""
    p = constant(p)
    return p.args[0] if p.op == "expit" else log(p) - log1p(-p)


def bessel_k(order: Operand, x: Operand) -> Expr:
    """The modified Bessel function of the second kind, K, of any real order, for x > 0."""
    return exp(log_bessel_k(order, x))


def softplus(x: Operand) -> Expr:
    """log(1 + exp(x))."""
    return -log_expit(negative(x))


def logaddexp(a: Operand, b: Operand) -> Expr:
    """log(exp(a) + exp(b)), without overflow."""
    shift = finite_shift(maximum(a, b))
    return shift + log(exp(a - shift) + exp(b - shift))


def finite_shift(largest: Expr) -> Expr:
    """What to subtract before exponentiating. It is finite, so that infinite terms give no NaN."""
    return fixed(clip(largest, -np.finfo(float).max, np.finfo(float).max))


def clip(x: Operand, low: Operand | None, high: Operand | None) -> Expr:
    """x, moved into the range from `low` to `high`. Either may be None."""
    x = constant(x) if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def log_rising(x: Operand, k: Operand) -> Expr:
    """lgamma(x + k) - lgamma(x) for x > 0, without cancellation when x is huge."""
    x, k = constant(x), constant(k)
    return (x + k - 0.5) * log1p(k / x) + k * (log(x) - 1) + (stirling(0, x + k) - stirling(0, x))


def log_beta(a: Operand, b: Operand) -> Expr:
    """log B(a, b), without cancellation when either is huge."""
    return special.log_beta(constant(a), constant(b), log, log1p, stirling)

"""Exponentials and logarithms of vectors, without branches and to about an ulp."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any

from ..graph.special import HUGE
from . import coefficients
from .coefficients import LOG_2
from .ir import Value, outlined, select, vector

FRACTION_BITS, EXPONENT_BIAS = 52, 1023
ROUNDER = 1.5 * 2**52  # adding it rounds to a whole number, and leaves that number in the low bits
EXP_RANGE = (-746.0, 710.0)  # exp is 0 below and infinite above
SMALLEST_NORMAL = 2.0**-1022


def bits_of(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


QUARTER_TURN = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)  # the first two have 33 bits each
MANY_TURNS = 1e6  # below this, their products with a count of quarter turns are exact
SINE, COSINE = ([(-1) ** k / math.factorial(2 * k + odd) for k in range(8, 0, -1)] for odd in (1, 0))


def libm(name: str) -> Callable[..., Value]:
    """A function of the C library."""

    def call(*args: Value) -> Value:
        code, width = args[0].code, args[0].width
        return vector([code.call(name, *[x.lane(lane) for x in args]) for lane in range(width)], width)

    return call


def _libm_for_scalars(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """On one number, the C library's function of the same name is quicker, and needs no compiling."""
    return wraps(formula)(lambda x: formula(x) if x.width > 1 else libm(formula.__name__)(x))


def polynomial(x: Value, highest_first: Sequence[float]) -> Value:
    """Horner's rule on the even and the odd powers apart, which halves the chain of dependent operations."""

    def horner(lowest_first: Sequence[Any]) -> Value:
        return reduce(lambda total, coefficient: total * (x * x) + coefficient, lowest_first[::-1])

    return horner(highest_first[::-2]) + x * horner(highest_first[-2::-2])


def at_most(x: Value, limit: Value | float) -> Value:
    """NaN in x passes through."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: Value | float) -> Value:
    """NaN in x passes through."""
    return select(x < limit, limit, x)


def minimum(a: Value, b: Value) -> Value:
    return select(b.differs(b), b, at_most(a, b))


def maximum(a: Value, b: Value) -> Value:
    return select(b.differs(b), b, at_least(a, b))


def _exp_parts(x: Value, correction: Value | None = None) -> tuple[Value, Value, Value]:
    """(q, s, t) with exp(x) = (1 + q) s t. Two powers of 2 reach the denormals and infinity, where one would not."""
    rounder = ROUNDER + 2 * EXPONENT_BIAS
    rounded = x * (1 / math.log(2)) + rounder
    k = rounded - rounder
    r = x - k * LOG_2[0] - k * LOG_2[1]
    if correction is not None:
        r = r + correction
    exponents = rounded.reinterpret()
    half = exponents >> 1
    first, second = ((exponent << FRACTION_BITS).reinterpret() for exponent in (half, exponents - half))
    return r + r * r * polynomial(r, coefficients.EXP), first, second


def exp_in_range(x: Value, correction: Value | None = None) -> Value:
    """exp(x + correction), for |x| < 1400 and a correction too small to add to x."""
    q, s, t = _exp_parts(x, correction)
    return (q * s + s) * t


def _clamped(x: Value) -> Value:
    return at_most(at_least(x, EXP_RANGE[0]), EXP_RANGE[1])


@_libm_for_scalars
def exp(x: Value) -> Value:
    return exp_in_range(_clamped(x))


@_libm_for_scalars
def expm1(x: Value) -> Value:
    q, s, t = _exp_parts(_clamped(x))
    return select(x > FRACTION_BITS, exp(x), q * (s * t) + (s * t - 1))


def _log_near_one(f: Value, series: Sequence[float]) -> Value:
    """log(1 + f) = 2 atanh(s), where s = f / (2 + f)."""
    s = f / (2 + f)
    return f - s * (f - s * s * polynomial(s * s, series))


def log_of_normal(x: Value, correction: Value | None = None, bias: Value | float = EXPONENT_BIAS) -> Value:
    """log(x + correction), for a positive, finite x that is not denormal and a correction too small to add to it."""
    exponent = (x.reinterpret() + (bits_of(1) - bits_of(math.sqrt(0.5)))) >> FRACTION_BITS
    unscale = bits_of(1) - (exponent << FRACTION_BITS)
    f = (x.reinterpret() + unscale).reinterpret() - 1  # x = 2^k (1 + f), with 1 + f within sqrt(2) of 1
    if correction is not None:
        f = f + correction * at_least((unscale + bits_of(1)).reinterpret(), 0)
    k = (exponent | bits_of(ROUNDER)).reinterpret() - (ROUNDER + bias)
    return k * LOG_2[0] + (k * LOG_2[1] + _log_near_one(f, coefficients.LOG))


def _with_edges(x: Value, logarithm: Value) -> Value:
    return select(x > 0, select(x < math.inf, logarithm, x), select(x.equals(0), -math.inf, math.nan))


@_libm_for_scalars
def log(x: Value) -> Value:
    is_denormal = x < SMALLEST_NORMAL
    bias = select(is_denormal, EXPONENT_BIAS + FRACTION_BITS, EXPONENT_BIAS)
    return _with_edges(x, log_of_normal(select(is_denormal, x * 2.0**FRACTION_BITS, x), bias=bias))


@_libm_for_scalars
def log1p(x: Value) -> Value:
    rounded = 1 + x
    return _with_edges(rounded, log_of_normal(rounded, x - (rounded - 1)))


def power(a: Value, b: Value) -> Value:
    """exp(b log a), to about |b log a| ulps. The C library takes negative bases, and keeps whole numbers exact."""
    if a.width == 1:
        return libm("pow")(a, b)
    is_whole = a.equals(a.intrinsic("floor")) & b.equals(b.intrinsic("floor")) & (a > 1)
    usual = select(b.equals(0) | a.equals(1), 1, exp(b * log(a)))
    return a.code.patch((a.reinterpret() < 0) | is_whole, usual, lambda: libm("pow")(a, b))


@outlined
def log1mexp(x: Value) -> Value:
    return select(x > -math.log(2), log(-expm1(x)), log1p(-exp(x)))


def _smaller_odds(x: Value) -> Value:
    """exp(-|x|), which expit and log_expit of both x and -x share."""
    return exp(-abs(x)) if x.width == 1 else exp_in_range(at_least(-abs(x), EXP_RANGE[0]))


def expit(x: Value) -> Value:
    odds = _smaller_odds(x)
    return select(x < 0, odds, 1) / (1 + odds)


def log_expit(x: Value) -> Value:
    odds = _smaller_odds(x)
    return at_most(x, 0) - (log1p(odds) if x.width == 1 else _log_near_one(odds, coefficients.LOG_TO_TWO))


def deferred_log_expit(x: Value, owed: Value, is_inside: Value, is_last: Value) -> tuple[Value, Value]:
    """A term of a sum of log_expit(x), and what is then owed. A sum of logs is the log of a product, so the factors
    1 + exp(-|x|) are gathered as 1 + `owed`, whose log is taken only at the last step or before it can overflow."""
    odds, term = select(is_inside, _smaller_odds(x), 0), select(is_inside, at_most(x, 0), 0)
    owed = owed * odds + (owed + odds)
    is_due = is_last | (owed > HUGE)
    return x.code.patch(is_due, term, lambda: term - log1p(owed)), select(is_due, 0, owed)


@_libm_for_scalars
def tanh(x: Value) -> Value:
    shortfall = expm1(-2 * abs(x))
    return select(x < 0, shortfall, -shortfall) / (2 + shortfall)


def _wave(name: str, x: Value) -> Value:
    """Less its whole quarter turns, by Cody and Waite's reduction, x is near enough to 0 for Taylor's series."""
    turns, rest = (x * (2 / math.pi)).intrinsic("rint"), x
    for part in QUARTER_TURN:
        rest = rest - turns * part
    sine = rest + rest * (rest * rest) * polynomial(rest * rest, SINE)
    cosine = 1 + (rest * rest) * polynomial(rest * rest, COSINE)
    half = 0.5 * (turns + (name == "cos"))
    value = select(half.equals(half.intrinsic("floor")), sine, cosine)
    is_negative = half - 2 * (0.5 * half).intrinsic("floor") >= 1
    return x.code.patch(~(abs(x) < MANY_TURNS), select(is_negative, -value, value), lambda: libm(name)(x))


@_libm_for_scalars
def sin(x: Value) -> Value:
    return _wave("sin", x)


@_libm_for_scalars
def cos(x: Value) -> Value:
    return _wave("cos", x)

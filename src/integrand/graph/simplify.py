"""The simplifier's rules. Each returns an equal expression, or None if it does not apply.

A rule gets an operation's attributes and arguments, and its result is broadcast to the operation's shape. The rules
make plain spellings stable (the log of `expit(x)`), take work out of sums, and drop guards that always hold.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from . import arrays, matrices
from .elementwise import (
    exp,
    expit,
    expm1,
    log,
    log1mexp,
    log_expit,
    log_normal_cdf,
    softplus,
    sqrt,
    square,
    weigh,
    where,
)
from .expr import Expr, Shape
from .facts import bounds, fills_once, is_truth, kind
from .node import RULES, apply, wrap
from .patterns import inverted, under_views

Rule = Callable[..., Expr | None]

LOOK_DEPTH = 8  # how far into a product to look for an exponential
MAX_PIECES = 16  # of a stack that rules look into; a loop of statements can make thousands
SYMMETRIC_CDFS = ("expit", "normal_cdf")


def rule(op: str) -> Callable[[Rule], Rule]:
    def enter(function: Rule) -> Rule:
        RULES[op].append(function)
        return function

    return enter


def _is(x: Expr, number: float) -> bool:
    return x.is_constant and not x.shape and float(x.value) == number


def _through_view(function: Callable[[Expr], Expr], view: Expr) -> Expr:
    return apply(view.op, function(view.args[0]), *view.args[1:], attrs=view.attrs)


@rule("add")
def _add(a: Expr, b: Expr) -> Expr | None:
    if _is(a, 0) or _is(b, 0):
        return b if _is(a, 0) else a
    if b.op == "negative":
        return a - b.args[0]
    if a.op == "negative":
        return b - a.args[0]
    return None


@rule("subtract")
def _subtract(a: Expr, b: Expr) -> Expr | None:
    if _is(b, 0) or _is(a, 0):
        return a if _is(b, 0) else -b
    if b.op == "negative":
        return a + b.args[0]
    if _is(a, 1):
        if b.op in SYMMETRIC_CDFS:  # 1 - F(x) = F(-x)
            return apply(b.op, -b.args[0])
        if b.op == "exp":
            return -expm1(b.args[0])
        if b.operation.is_view and under_views(b).op in SYMMETRIC_CDFS:
            return _through_view(lambda x: 1 - x, b)
    return None


@rule("negative")
def _negative(x: Expr) -> Expr | None:
    if x.op == "multiply" and x.args[0].is_constant and not x.args[0].shape:
        return -x.args[0] * x.args[1]
    return x.args[0] if x.op == "negative" else None


@rule("multiply")
def _multiply(a: Expr, b: Expr) -> Expr | None:
    if b.is_constant:
        return b * a
    if a is b:
        return square(a)
    if _is(a, 1) or _is(a, -1):
        return b if _is(a, 1) else -b
    if a.is_constant and not a.shape and b.op == "multiply" and b.args[0].is_constant and not b.args[0].shape:
        return (a * b.args[0]) * b.args[1]
    if a.op == "negative":
        return -(a.args[0] * b)
    return -(a * b.args[0]) if b.op == "negative" else None


@rule("weigh")
def _weigh(weight: Expr, x: Expr) -> Expr | None:
    if _is(weight, 0):
        return weight
    never_zero = weight.is_constant and not weight.shape
    always_finite = x.is_constant and all(map(math.isfinite, bounds(x)))
    return weight * x if never_zero or always_finite else None


@rule("divide")
def _divide(a: Expr, b: Expr) -> Expr | None:
    if b.op == "add":  # 1 / (1 + exp(-x)) and exp(x) / (1 + exp(x))
        for one, rest in (b.args, b.args[::-1]):
            if _is(one, 1) and rest.op == "exp":
                return expit(rest.args[0]) if a is rest else a * expit(-rest.args[0])
    return a if _is(b, 1) else None


@rule("power")
def _power(x: Expr, exponent: Expr) -> Expr | None:
    if x.op == "exp":
        return exp(exponent * x.args[0])
    if exponent.is_constant and not exponent.shape:
        return _SMALL_POWERS[number](x) if (number := float(exponent.value)) in _SMALL_POWERS else None
    if exponent.is_constant and kind(exponent) != "real" and bounds(exponent) == (0, 1):  # a switch, as in p ** y
        return where(exponent, x, 1)
    is_repeated = x.size < exponent.size or (under_views(x).size < x.size and kind(x) == "real")  # one log serves many
    return exp(weigh(exponent, _log_under_views(x))) if is_repeated and bounds(x)[0] > 0 else None


def _log_under_views(x: Expr) -> Expr:
    return _through_view(_log_under_views, x) if x.operation.is_view else log(x)


_SMALL_POWERS: dict[float, Callable[[Expr], Expr]] = {
    -2: lambda x: 1 / square(x),
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / sqrt(x),
    0: lambda x: wrap(1),
    0.5: sqrt,
    1: lambda x: x,
    2: square,
    3: lambda x: square(x) * x,
    4: lambda x: square(square(x)),
}


def _is_short_stack(x: Expr) -> bool:
    return x.op == "scatter" and len(x.args) <= 2 * MAX_PIECES and all(index.is_constant for index in x.args[1::2])


def _has_stable_log(x: Expr, depth: int = LOOK_DEPTH) -> bool:
    """Whether a rule can find log(x) without forming x, which may have overflowed or underflowed."""
    x = under_views(x)
    if x.op in ("multiply", "divide", "sqrt", "square", "power") and depth:
        factors = x.args[:1] if x.op == "power" else x.args
        return all(bounds(a)[0] >= 0 for a in factors) and any(_has_stable_log(a, depth - 1) for a in factors)
    if _is_short_stack(x) and depth:
        return any(_has_stable_log(piece, depth - 1) for piece in x.args[::2]) and fills_once(x)
    return x.op in ("exp", *SYMMETRIC_CDFS) or (x.op == "negative" and x.args[0].op == "expm1")


_LOGS: dict[str, Callable[..., Expr]] = {
    "exp": lambda x: x,
    "expit": log_expit,
    "normal_cdf": log_normal_cdf,
    "negative": lambda x: log1mexp(x.args[0]),
    "multiply": lambda a, b: log(a) + log(b),
    "divide": lambda a, b: log(a) - log(b),
    "sqrt": lambda x: 0.5 * log(x),
    "square": lambda x: 2 * log(x),
    "power": lambda x, exponent: weigh(exponent, log(x)),
}


@rule("log")
def _log(x: Expr) -> Expr | None:
    if _has_stable_log(x):
        if x.op == "scatter":
            return arrays.scatter(x.shape, list(zip(map(log, x.args[::2]), x.args[1::2], strict=True)))
        return _through_view(log, x) if x.operation.is_view else _LOGS[x.op](*x.args)
    if x.op == "where" and any(map(_has_stable_log, x.args[1:])):
        return where(x.args[0], log(x.args[1]), log(x.args[2]))
    if x.op == "add" and any(_is(a, 1) for a in x.args):
        return apply("log1p", x.args[1] if _is(x.args[0], 1) else x.args[0])
    if x.op == "subtract" and _is(x.args[0], 1):
        return apply("log1p", -x.args[1])
    return None


@rule("log1p")
def _log1p(x: Expr) -> Expr | None:
    if x.op == "exp":
        return softplus(x.args[0])
    if x.op == "expm1":
        return x.args[0]
    if x.op == "square":
        return apply("log1p_square", x.args[0])
    if x.op == "negative" and _has_stable_log(rest := 1 + x):
        return log(rest)
    return None


@rule("where")
def _where(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if a is b:
        return a
    if condition.is_constant and not condition.shape:
        return a if condition.value else b
    if a.op == b.op and len(a.args) == 1 and a.attrs == b.attrs and a.operation.is_elementwise:
        return apply(a.op, where(condition, a.args[0], b.args[0]), attrs=a.attrs)
    if condition.is_constant and (-a is b or -b is a):
        return where(condition, 1, -1) * a
    return None


@rule("less")
def _less(a: Expr, b: Expr) -> Expr | None:
    return wrap(1) if bounds(a)[1] < bounds(b)[0] else _in_logs("less", a, b)


@rule("less_equal")
def _less_equal(a: Expr, b: Expr) -> Expr | None:
    return wrap(1) if bounds(a)[1] <= bounds(b)[0] else _in_logs("less_equal", a, b)


def _in_logs(comparison: str, a: Expr, b: Expr) -> Expr | None:
    """Two numbers that both underflow still have an order."""
    is_stable = all(_has_stable_log(x) and bounds(x)[0] >= 0 for x in (a, b))
    return apply(comparison, log(a), log(b)) if is_stable else None


@rule("equal")
def _equal(a: Expr, b: Expr) -> Expr | None:
    return ~a if _is(b, 0) and is_truth(a) else None


@rule("logical_not")
def _logical_not(x: Expr) -> Expr | None:
    return x.args[0] if x.op == "logical_not" and is_truth(x.args[0]) else None


@rule("logical_and")
def _logical_and(a: Expr, b: Expr) -> Expr | None:
    for known, other in ((a, b), (b, a)):
        if known.is_constant and is_truth(other) and known.value.all():
            return other
    return None


@rule("reshape")
def _reshape(shape: Shape, x: Expr) -> Expr | None:
    if x.op == "take" and x.args[1].is_constant:
        return arrays.take(x.args[0], x.args[1].reshape(shape))
    if x.compact is not None and x.compact.size == 1:
        return x.compact.reshape(())
    return x.args[0].reshape(shape) if x.op == "reshape" else None


@rule("transpose")
def _transpose(axes: tuple[int, ...], x: Expr) -> Expr | None:
    if x.op == "transpose":
        return arrays.transpose(x.args[0], [x.attrs[0][axis] for axis in axes])
    moving = [axis for axis in axes if x.shape[axis] != 1]
    return x.reshape([x.shape[axis] for axis in axes]) if moving == sorted(moving) else None


@rule("take")
def _take(x: Expr, index: Expr) -> Expr | None:
    if x.op == "reshape":
        return arrays.take(x.args[0], index)
    if x.op == "take" and index.is_constant and x.args[1].is_constant:
        return arrays.take(x.args[0], arrays.take(x.args[1], index))
    if x.compact is not None and x.compact.size == 1 and index.is_constant:
        return x.compact.reshape(())
    if _is_short_stack(x) and index.is_constant:
        for piece, places in zip(x.args[::2], x.args[1::2], strict=True):
            if np.array_equal(places.value, index.value) and fills_once(x):
                return piece
    return None


def _summed_apart(x: Expr, axes: tuple[int, ...], shape: Shape) -> Expr | None:
    """`x` with `axes` dropped, if it does not vary along them when broadcast to `shape`."""
    padded = (1,) * (len(shape) - x.ndim) + x.shape
    if any(padded[axis] != 1 for axis in axes):
        return None
    return x.reshape([n for axis, n in enumerate(padded) if axis not in axes]) if x.shape else x


@rule("sum")
def _sum(axes: tuple[int, ...], x: Expr) -> Expr | None:
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        return wrap(0)
    if count == 1:
        return _summed_apart(x, axes, x.shape)

    def total(part: Expr) -> Expr:
        return arrays.broadcast_to(part, x.shape).sum(axes)

    def apart(part: Expr) -> Expr | None:
        return _summed_apart(part, axes, x.shape)

    if x.compact is not None:
        return None if (same := apart(x.compact)) is None else count * same
    if x.op == "negative":
        return -total(x.args[0])
    if x.op in ("add", "subtract") and any(a.is_constant or apart(a) is not None for a in x.args):
        return apply(x.op, total(x.args[0]), total(x.args[1]))
    if x.op in ("multiply", "weigh", "divide"):
        a, b = x.args
        if x.op != "divide" and (same := apart(a)) is not None:
            return apply(x.op, same, total(b))
        if (same := apart(b)) is not None and (x.op != "weigh" or bounds(a)[0] >= 0):
            return apply(x.op, total(a), same)
    if x.op == "where" and (same := apart(x.args[0])) is not None:
        return where(same, total(x.args[1]), total(x.args[2]))
    return None


@rule("cholesky")
def _cholesky(x: Expr) -> Expr | None:
    if x.op == "from_cholesky":
        return x.args[0]
    if (precision := inverted(x)) is not None:  # it is U U' for an upper triangle U, and then x is U'⁻¹ U⁻¹
        factor = matrices.cholesky(precision[..., ::-1, ::-1])
        return matrices.swap(matrices.solve_triangular(factor, np.eye(x.shape[-1])))[..., ::-1, ::-1]
    if x.op in ("multiply", "divide"):  # chol(c A) = sqrt(c) chol(A)
        for matrix, scale in (x.args, x.args[::-1])[: 2 if x.op == "multiply" else 1]:
            is_easy = matrix.is_constant or matrix.op == "from_cholesky" or inverted(matrix) is not None
            if is_easy and not scale.shape:
                return apply(x.op, matrices.cholesky(matrix), sqrt(scale))
    return None

"""The functions and operators of programs, each applied to all the iterations of a loop at once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ... import graph as g
from ...distributions.formulas import is_surely, log_det
from ...distributions.numerical import arcsinh
from ...graph import Array, Expr, Shape
from ...runtime.errors import ModelError

SEVERAL = range(1, 2**20)
LOOK_DEPTH = 4  # how far into a factor to look for a logarithm
MOST_COMPARED = 64  # elements that are sorted by comparing all their pairs, which unlike `rank` is native code
RANKS = ("a single number", "a vector", "a matrix")


class Value(NamedTuple):
    """The last `rank` axes are those of one iteration's value. The others broadcast against the iterations."""

    x: Expr
    rank: int = 0

    @property
    def event(self) -> Shape:
        return self.x.shape[self.x.ndim - self.rank :]

    @property
    def batch(self) -> Shape:
        return self.x.shape[: self.x.ndim - self.rank]

    @property
    def flat(self) -> Expr:
        return self.x.reshape((*self.batch, math.prod(self.event)))

    def describe(self) -> str:
        return f"has {' by '.join(map(str, self.event))} elements" if self.rank else "is a single number"

    def of_rank(self, rank: int, what: str = "This argument") -> Expr:
        """With axes of length 1 dropped or added, as needed."""
        if self.rank == rank:
            return self.x
        if len(event := squeezed(self.event) or (1,) * rank) != rank:
            raise ModelError(f"{what} must be {RANKS[rank]}, but it {self.describe()}. Check its subscripts.")
        return self.x.reshape(self.batch + event)


def squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


class Function(NamedTuple):
    compute: Callable[..., Value]
    arities: Container[int]
    padding: float | None = None  # a value that changes nothing, so that vectors of unequal length can be padded


def elementwise(function: Callable[..., Expr], arity: int = 1) -> Function:
    def compute(*values: Value) -> Value:
        if not any(value.rank for value in values):
            return Value(function(*(value.x for value in values)))
        event = max((value.event for value in values), key=lambda event: (math.prod(event) != 1, len(event)))
        if odd := [value for value in values if squeezed(value.event) not in ((), squeezed(event))]:
            sizes = " by ".join(map(str, event))
            raise ModelError(f"One operand has {sizes} elements, but another {odd[0].describe()}. Make them agree.")
        padded = [
            value.x.reshape(value.batch + (event if squeezed(value.event) else (1,) * len(event) * bool(value.batch)))
            for value in values
        ]
        result = function(*padded)
        return Value(g.broadcast_to(result, g.broadcast_shapes(result.shape, event)), len(event))

    return Function(compute, (arity,))


def of_ranks(function: Callable[..., Expr], *ranks: int, gives: int = 0) -> Function:
    def compute(*values: Value) -> Value:
        return Value(function(*(value.of_rank(rank) for value, rank in zip(values, ranks, strict=True))), gives)

    return Function(compute, (len(ranks),))


def _reduction(along: Callable[[Expr], Expr], between: Callable[[Expr, Expr], Expr], padding: float) -> Function:
    def compute(*values: Value) -> Value:
        parts = [along(value.flat) if value.x.size else g.wrap(padding) for value in values if value.rank]
        return Value(reduce(between, parts + [value.x for value in values if not value.rank]))

    return Function(compute, SEVERAL, padding)


def multiply(a: Expr, b: Expr) -> Expr:
    """As in BUGS, 0 times infinity is 0, which programs rely on in `r * log(r / n)`."""
    return g.weigh(a, b) if _may_be_infinite(b) else g.weigh(b, a) if _may_be_infinite(a) else a * b


def _may_be_infinite(x: Expr, depth: int = LOOK_DEPTH) -> bool:
    if x.is_constant:
        return not all(map(math.isfinite, g.bounds(x)))
    if x.applies(g.log, g.log1p):
        return g.bounds(x.args[0])[0] <= (0 if x.applies(g.log) else -1)
    passes = x.operation.is_view or x.applies(g.add, g.subtract, g.negative, g.scatter)
    return passes and depth > 0 and any(_may_be_infinite(arg, depth - 1) for arg in x.args)


def _product(x: Expr) -> Expr:
    is_positive = not x.is_constant and g.bounds(x)[0] > 0 and g.kind(x) == "real"
    return g.exp(g.log(x).sum(-1)) if is_positive else g.prod(x, -1)  # its logarithm cannot underflow


def _inner_product(first: Value, second: Value) -> Value:
    a, b = sorted((first.flat, second.flat), key=lambda x: -x.ndim)
    if a.shape[-1] != b.shape[-1]:
        raise ModelError(f"One argument {first.describe()}, but the other {second.describe()}. Make them agree.")
    return Value(a @ b if a.ndim > b.ndim == 1 and b.size else multiply(a, b).sum(-1))


def _matrix_product(a: Value, b: Value) -> Value:
    if a.rank < 2 and b.rank < 2:
        return _inner_product(a, b)
    if a.rank == b.rank == 2:
        return Value(a.x @ b.x, 2)
    matrix, vector = (a.of_rank(2), b.of_rank(1)) if a.rank > 1 else (g.swap(b.of_rank(2)), a.of_rank(1))
    if matrix.shape[-1] != vector.shape[-1]:
        raise ModelError(f"The first factor {a.describe()} and the second {b.describe()}, which do not conform.")
    if vector.ndim == 1:
        return Value(matrix @ vector, 1)
    return Value(vector @ matrix.T if matrix.ndim == 2 else (matrix * vector[..., None, :]).sum(-1), 1)


def inverse(x: Expr) -> Expr:
    """A covariance that is written as a precision, or a multiple of one, comes back as it was."""
    if (precision := g.inverted(x)) is not None:
        return precision
    if x.applies(g.divide) and not x.args[1].shape:
        return inverse(x.args[0]) * x.args[1]
    if x.applies(g.multiply) and not all(factor.shape for factor in x.args):
        scale, matrix = sorted(x.args, key=lambda factor: factor.ndim)
        return inverse(matrix) / scale
    return g.inv(x)


def _inverse(matrix: Value, *subscripts: Value) -> Value:
    """WinBUGS 1.3 asks for one element at a time."""
    whole = Value(inverse(matrix.of_rank(2)), 2)
    if not subscripts:
        return whole
    (row, column), side = (subscript.of_rank(0) for subscript in subscripts), whole.event[0]
    if not all(is_surely((k >= 1) & (k <= side)) for k in (row, column)):
        raise ModelError(f"The row and the column must be fixed by the data, and be from 1 to {side}.")
    return Value(_element(whole.flat, (row - 1) * side + column))


def _step(x: Expr) -> Expr:
    """A plain comparison lets the planner see a bound or a change point."""
    return x.args[0] >= x.args[1] if x.applies(g.subtract) else x >= 0


def trunc(x: Expr) -> Expr:
    return g.floor(x) if g.bounds(x)[0] >= 0 else g.where(x < 0, -g.floor(-x), g.floor(x))


def normal_quantile(p: Expr) -> Expr:
    """Newton's method on the log of the smaller tail, which is concave. It starts at a bound, and needs five steps."""
    log_tail = g.log(g.minimum(p, 1 - p))
    x = -g.sqrt(-2 * log_tail)
    for _ in range(6):
        x = g.fixed(x) - (g.log_normal_cdf(g.fixed(x)) - log_tail) / g.inverse_mills(g.fixed(x))
    return g.where(log_tail == -np.inf, g.where(p < 0.5, -np.inf, np.inf), g.where(p <= 0.5, x, -x))


def _places_in_order(x: Expr) -> Expr:
    """Where each element goes on sorting, from 0. Of two that are equal, the earlier goes first."""
    if x.is_constant:
        return g.wrap(x.value.argsort(-1, kind="stable").argsort(-1))
    if (count := x.shape[-1]) > MOST_COMPARED:
        return g.floor(g.rank(g.rank(x) + np.arange(count) / count) - 1)
    own, other = x[..., :, None], x[..., None, :]
    return g.where(g.wrap(np.tri(count, k=-1)), other <= own, other < own).sum(-1)


def _arranged(x: Expr, contents: Expr | Array) -> Expr:
    """The contents, in the order that sorts x."""
    starts = g.positions((*x.shape[:-1], 1)) * x.shape[-1]
    return g.scatter(x.shape, [(contents, _places_in_order(x) + starts)])


def _element(x: Expr, number: Expr) -> Expr:
    """Each vector's element of this number, counted from 1."""
    count = x.shape[-1]
    if number.is_constant and not np.isin(number.value, np.arange(1, count + 1)).all():
        raise ModelError(f"The second argument must be a whole number from 1 to {count}, the length of the first.")
    return g.take(x, g.wrap(g.positions(x.shape[:-1]) * count - 1) + number)


def _rank(vector: Value, number: Value | None = None) -> Value:
    """With one argument, the ranks, as in JAGS. With two, as in WinBUGS, how many are at most that element."""
    x = vector.of_rank(1)
    if number is None:
        return Value(_places_in_order(x) + 1, 1)
    return Value((x <= _element(x, number.of_rank(0))[..., None]).sum(-1))


def _interpolate(x: Expr, knots: Expr, values: Expr) -> Expr:
    shares = g.clip((x[..., None] - knots[..., :-1]) / g.diff(knots), 0, 1)
    return values[..., 0] + (shares * g.diff(values)).sum(-1)


def _join(*values: Value) -> Value:
    batch = g.broadcast_shapes(*(value.batch for value in values))
    vectors = [Value(g.swap(value.x), 2).flat if value.rank == 2 else value.flat for value in values]  # by column
    return Value(g.concatenate([g.broadcast_to(x, batch + x.shape[-1:]) for x in vectors], -1), 1)


def _repeat(value: Value, times: Value) -> Value:
    x, counts = value.of_rank(1), times.flat
    if not counts.is_constant or times.batch or counts.size not in (1, x.shape[-1]):
        raise ModelError("rep needs one count or a count for each element, from the data, and the same in all loops.")
    if not np.all((counts.value >= 0) & (counts.value <= SEVERAL.stop / x.shape[-1]) & (counts.value % 1 == 0)):
        raise ModelError(f"rep needs whole numbers, 0 or more, that make at most {SEVERAL.stop:,} elements.")
    places, repeats = np.arange(x.shape[-1]), counts.value.astype(int)
    return Value(x[..., np.tile(places, repeats[0]) if len(repeats) == 1 else np.repeat(places, repeats)], 1)


def _transpose(value: Value) -> Value:
    return Value(value.of_rank(1)[..., None, :] if value.rank < 2 else g.swap(value.of_rank(2)), 2)


def _whole(function: Callable[[Expr], Expr]) -> Function:
    return Function(lambda value: Value(function(value.flat)), (1,))


def _aliases(names: Sequence[str], function: Function) -> dict[str, Function]:
    return dict.fromkeys(names, function)


COMPARISONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
# The functions of one number that both languages have, under Stan's names.
ELEMENTARY: dict[str, Callable[[Expr], Expr]] = {
    **{f.__name__: f for f in (g.exp, g.log, g.sqrt, g.logit, g.lgamma, trunc)},
    **{f.__name__: f for f in (g.sin, g.cos, g.tan, g.sinh, g.cosh, g.tanh)},
    **{"asin": g.arcsin, "acos": g.arccos, "atan": g.arctan, "asinh": arcsinh},
    "acosh": lambda x: g.log(x + g.sqrt(x * x - 1)),
    "atanh": lambda x: 0.5 * (g.log1p(x) - g.log1p(-x)),
    **{"inv_logit": g.expit, "Phi": g.normal_cdf, "inv_Phi": normal_quantile},
    "inv_cloglog": lambda x: -g.expm1(-g.exp(x)),
}
_IN_BUGS = {"inv_logit": "ilogit", "Phi": "phi", "inv_Phi": "probit", "inv_cloglog": "icloglog", "lgamma": "loggam"}

FUNCTIONS: dict[str, Function] = {
    **{_IN_BUGS.get(name, name): elementwise(function) for name, function in ELEMENTARY.items()},
    **{f"arc{name[1:]}": elementwise(function) for name, function in ELEMENTARY.items() if name.startswith("a")},
    **{symbol: elementwise(function, 2) for symbol, function in COMPARISONS.items()},
    "+": elementwise(operator.add, 2),
    "-": elementwise(operator.sub, 2),
    "*": elementwise(multiply, 2),
    "/": elementwise(operator.truediv, 2),
    "%%": elementwise(operator.mod, 2),
    "%/%": elementwise(operator.floordiv, 2),
    "%*%": Function(_matrix_product, (2,)),
    **_aliases(("^", "pow"), elementwise(operator.pow, 2)),
    "unary -": elementwise(operator.neg),
    "unary !": elementwise(lambda x: x == 0),
    "equals": elementwise(operator.eq, 2),
    "&&": elementwise(g.logical_and, 2),
    "||": elementwise(g.logical_or, 2),
    "ifelse": elementwise(g.where, 3),
    "step": elementwise(_step),
    "abs": elementwise(g.abs),
    "cloglog": elementwise(lambda p: g.log(-g.log1p(-p))),
    "logfact": elementwise(lambda x: g.lgamma(x + 1)),
    "gammap": elementwise(lambda a, x: g.exp(g.log_gamma_tail(False, a, x)), 2),
    "round": elementwise(lambda x: g.floor(x + 0.5)),
    "sum": _reduction(lambda x: x.sum(-1), operator.add, 0),
    "prod": _reduction(_product, operator.mul, 1),
    "max": _reduction(lambda x: x.max(-1), g.maximum, -np.inf),
    "min": _reduction(lambda x: x.min(-1), g.minimum, np.inf),
    **_aliases(("inprod", "inprod2"), Function(_inner_product, (2,), 0)),
    "mean": _whole(lambda x: x.mean(-1)),
    "sd": _whole(lambda x: x.std(-1, ddof=1)),
    "rank": Function(_rank, (1, 2)),
    "ranked": of_ranks(lambda x, number: _element(_arranged(x, x), number), 1, 0),
    "sort": of_ranks(lambda x: _arranged(x, x), 1, gives=1),
    "order": of_ranks(lambda x: _arranged(x, np.arange(1.0, x.shape[-1] + 1)), 1, gives=1),
    "interp.lin": of_ranks(_interpolate, 0, 1, 1),
    "c": Function(_join, SEVERAL),
    "rep": Function(_repeat, (2,)),
    "t": Function(_transpose, (1,)),
    "inverse": Function(_inverse, (1, 3)),
    "eigen.vals": of_ranks(lambda x: g.eigh(x)[0], 2, gives=1),
    "mexp": of_ranks(g.expm, 2, gives=2),
    "logdet": of_ranks(lambda x: log_det(g.cholesky(x)), 2),
}

"""The maps from free numbers to each constrained type, as Stan's reference manual defines them.

A fit chooses its own coordinates. These are for programs that call `simplex_jacobian` and the like, or `target()`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .... import graph as g
from ....graph import Array, Expr
from .matrices import placed
from .signatures import need
from .tree import Type
from .values import REAL, Value, aligned


class Transform(NamedTuple):
    """`constrain` also gives terms whose sum is the log Jacobian."""

    constrain: Callable[..., tuple[Expr, Expr]]
    unconstrain: Callable[..., Expr]
    ranks: tuple[int, int] = (1, 1)  # of a free value and a constrained one. 0 if it applies to each element
    arguments: int = 0  # further ones. Those of a matrix are its sizes, which only `constrain` takes


def _between(y: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr]:
    has_low, has_high = low > -np.inf, high < np.inf
    both = low + (high - low) * g.expit(y), g.log(high - low) + g.log_expit(y) + g.log_expit(-y)
    one = g.where(has_low, low + g.exp(y), g.where(has_high, high - g.exp(y), y)), g.where(has_low | has_high, y, 0)
    return g.where(has_low & has_high, both[0], one[0]), g.where(has_low & has_high, both[1], one[1])


def _from_between(x: Expr, low: Expr, high: Expr) -> Expr:
    has_low, has_high = low > -np.inf, high < np.inf
    above, below = g.log(x - low), g.log(high - x)
    return g.where(has_low, g.where(has_high, above - below, above), g.where(has_high, below, x))


def _ordered(y: Expr) -> tuple[Expr, Expr]:
    return g.where(np.arange(y.shape[-1]) > 0, g.exp(y), y).cumsum(-1), y[..., 1:]


def _from_ordered(x: Expr) -> Expr:
    return g.concatenate([x[..., :1], g.log(g.diff(x))], -1)


def _zero_sum(y: Expr) -> Expr:
    """A vector with one more element, by Helmert's orthonormal contrasts."""
    k, zero = np.arange(1, y.shape[-1] + 1), np.zeros((*y.shape[:-1], 1))
    w = y / np.sqrt(k * (k + 1))
    return g.concatenate([w[..., ::-1].cumsum(-1)[..., ::-1], zero], -1) - g.concatenate([zero, k * w], -1)


def _from_zero_sum(x: Expr) -> Expr:
    k = np.arange(1, x.shape[-1])
    return (x[..., :-1].cumsum(-1) - k * x[..., 1:]) / np.sqrt(k * (k + 1))


def zero_sums(y: Expr) -> Expr:
    """The same along both axes of a matrix, with the first row and column moved to the end."""
    x = g.swap(_zero_sum(g.swap(_zero_sum(y))))
    return _rolled(x, -1)


def from_zero_sums(x: Expr) -> Expr:
    return g.swap(_from_zero_sum(g.swap(_from_zero_sum(_rolled(x, 1)))))


def _rolled(x: Expr, shift: int) -> Expr:
    return g.take(x, np.roll(g.positions(x.shape), shift, (-2, -1)))


def _simplex(y: Expr) -> tuple[Expr, Expr]:
    x = g.softmax(_zero_sum(y))
    return x, g.log(x) + 0.5 * math.log(x.shape[-1]) / x.shape[-1]


def _from_simplex(x: Expr) -> Expr:
    return _from_zero_sum(g.log(x))


def _columns(y: Expr) -> tuple[Expr, Expr]:
    x, log_jacobian = _simplex(g.swap(y))
    return g.swap(x), log_jacobian


def _unit_vector(y: Expr) -> tuple[Expr, Expr]:
    return y / g.sqrt(g.square(y).sum(-1, keepdims=True)), -0.5 * g.square(y)


def _partial_places(n: int, is_by_column: bool) -> tuple[Array, ...]:
    return np.triu_indices(n, 1)[::-1] if is_by_column else np.tril_indices(n, -1)


def _correlation(is_whole: bool, y: Expr, n: int) -> tuple[Expr, Expr]:
    """The matrix or its Cholesky factor, from partial correlations."""
    z = placed(g.tanh(y), n, n, _partial_places(n, is_whole))
    own = g.log1p(-g.square(z))
    left = own.cumsum(-1) - own  # the log of the variance that the columns before have left
    factor = (z + np.eye(n)) * g.exp(0.5 * left)
    if is_whole:
        return g.from_cholesky(factor), own * (n - np.arange(n)) / 2
    return factor, own + 0.5 * left * np.tri(n, k=-1)


def _from_correlation(is_whole: bool, x: Expr) -> Expr:
    factor = g.cholesky(x) if is_whole else x
    z = (factor / g.sqrt(1 - g.square(factor).cumsum(-1) + g.square(factor)))[
        (..., *_partial_places(x.shape[-1], is_whole))
    ]
    return 0.5 * (g.log1p(z) - g.log1p(-z))


def _factor(y: Expr, rows: int, columns: int) -> tuple[Expr, Expr]:
    need(rows >= columns)
    x = placed(y, rows, columns, np.tril_indices(rows, 0, columns))
    return g.where(np.eye(rows, columns), g.exp(x), x), g.diagonal(x)


def _from_factor(x: Expr) -> Expr:
    rows, columns = x.shape[-2:]
    return g.where(np.eye(rows, columns), g.log(x), x)[(..., *np.tril_indices(rows, 0, columns))]


def _covariance(y: Expr, n: int) -> tuple[Expr, Expr]:
    factor, logs = _factor(y, n, n)
    return g.from_cholesky(factor), logs * (n + 1 - np.arange(n)) + math.log(2)


_ANY, _NONE = g.wrap(np.inf), g.wrap(0)
TRANSFORMS = {
    "lower_bound": Transform(partial(_between, high=_ANY), partial(_from_between, high=_ANY), (0, 0), 1),
    "upper_bound": Transform(lambda y, b: _between(y, -_ANY, b), lambda x, b: _from_between(x, -_ANY, b), (0, 0), 1),
    "lower_upper_bound": Transform(_between, _from_between, (0, 0), 2),
    "offset_multiplier": Transform(
        lambda y, a, b: (a + b * y, g.broadcast_to(g.log(b), y.shape)), lambda x, a, b: (x - a) / b, (0, 0), 2
    ),
    "ordered": Transform(_ordered, _from_ordered),
    "positive_ordered": Transform(
        lambda y: (g.exp(y).cumsum(-1), y), lambda x: g.concatenate([g.log(x[..., :1]), g.log(g.diff(x))], -1)
    ),
    "simplex": Transform(_simplex, _from_simplex),
    "sum_to_zero": Transform(lambda y: (_zero_sum(y), _NONE), _from_zero_sum),
    "sum_to_zero_matrix": Transform(lambda y: (zero_sums(y), _NONE), from_zero_sums, (2, 2)),
    "unit_vector": Transform(_unit_vector, lambda x: x),
    "stochastic_row": Transform(_simplex, _from_simplex, (2, 2)),
    "stochastic_column": Transform(_columns, lambda x: g.swap(_from_simplex(g.swap(x))), (2, 2)),
    "cholesky_factor_corr": Transform(partial(_correlation, False), partial(_from_correlation, False), (1, 2), 1),
    "corr_matrix": Transform(partial(_correlation, True), partial(_from_correlation, True), (1, 2), 1),
    "cholesky_factor_cov": Transform(_factor, _from_factor, (1, 2), 2),
    "cov_matrix": Transform(_covariance, lambda x: _from_factor(g.cholesky(x)), (1, 2), 1),
}
FUNCTIONS = {f"{name}_{verb}" for name in TRANSFORMS for verb in ("constrain", "unconstrain", "jacobian")}
_KINDS = ("real", "vector", "matrix")


def transformed(function: str, value: Value, *others: Value) -> tuple[Value, Value]:
    """The result of one of the FUNCTIONS, and the log Jacobian."""
    name, verb = function.rsplit("_", 1)
    transform = TRANSFORMS[f"{name}_matrix" if (name, value.type.kind) == ("sum_to_zero", "matrix") else name]
    is_inverse = verb == "unconstrain"
    given, gives = transform.ranks[:: -1 if is_inverse else 1]
    need(len(others) == (0 if given and is_inverse else transform.arguments))
    arguments: list[Expr | int]
    if given:
        need(value.type.kind == _KINDS[given])
        arguments, type_ = [value.x, *(size.size() for size in others)], Type(_KINDS[gives], value.type.arrays)
    else:
        operands, type_ = aligned([value, *others])
        arguments = [g.broadcast_to(operands[0], g.broadcast_shapes(*(x.shape for x in operands))), *operands[1:]]
    x, terms = (transform.unconstrain(*arguments), _NONE) if is_inverse else transform.constrain(*arguments)
    result = Value(x, type_)
    return result, Value(terms.sum(tuple(range(len(result.batch_shape), terms.ndim))), REAL)


_DECLARED = {
    "row_stochastic_matrix": "stochastic_row", "column_stochastic_matrix": "stochastic_column",
    "sum_to_zero_vector": "sum_to_zero",
}  # fmt: skip


def declared_jacobian(written: str, x: Expr, low: Expr, high: Expr, multiplier: Expr) -> Expr:
    """What Stan adds to `target` for a parameter of this type, with the value x."""
    if (transform := TRANSFORMS.get(_DECLARED.get(written, written))) is None:
        terms = _between(_from_between(x, low, high), low, high)[1] + g.log(multiplier)
        return g.broadcast_to(terms, x.shape).sum()
    return transform.constrain(transform.unconstrain(x), *x.shape[x.ndim - transform.arguments :])[1].sum()

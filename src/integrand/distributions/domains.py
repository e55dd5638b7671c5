"""What a parameter may be. One declaration gives the check of a constant and the guard on an expression."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..graph.matrices import MAX_DENSE_SIDE
from ..runtime.errors import DataError, ModelError, element_name, require
from ..runtime.frozen import frozen
from .formulas import is_whole
from .supports import TOLERANCE, Covariance, Simplex, is_symmetric

MAX_LENGTH = 50_000_000  # of a field


@frozen
class Domain:
    """`each` tests the elements, of an array or an expression. `rank` counts the axes of a single value."""

    need: str
    each: Callable[[Any], Any]
    remedy: str = ""
    rank: int = 0
    whole: Callable[[Expr], Expr] | None = None  # tests each vector or matrix
    check_whole: Callable[[str, Array, str], None] | None = None  # says why that test fails
    default: float = np.nan  # only a bound has one: the infinity that it may be
    is_interval: bool = False  # if so, long arrays are judged by their extremes

    @property
    def is_optional(self) -> bool:
        return not np.isnan(self.default)

    def _holds_for_numbers(self, values: Array) -> Any:
        return self.each(values) & (np.isfinite(values) | (values == self.default))

    def _holds_throughout(self, x: Expr) -> bool:
        """The bounds of a constant that holds a NaN are infinite."""
        return self.is_interval and all(math.isfinite(end) and self.each(end) for end in g.bounds(x))

    def holds(self, x: Expr) -> Expr:
        """Whether each value is in the domain."""
        if not x.is_constant:
            ok = (x <= x) & self.each(x)  # NaN fails x <= x
        else:
            ok = g.wrap(1 if self._holds_throughout(x) else self._holds_for_numbers(x.value))
        if self.rank and ok.shape:
            ok = ok.all(tuple(range(-self.rank, 0)))
        return ok if self.whole is None else ok & self.whole(x)

    def check_size(self, family: str, name: str, shape: g.Shape) -> None:
        if self.rank == 2 and shape:
            check_side(family, name, shape[-1])

    def check(self, family: str, name: str, x: Expr) -> None:
        if x.ndim < self.rank or 0 in x.shape[x.ndim - self.rank :] or (self.rank == 2 and x.shape[-1] != x.shape[-2]):
            kind = "a vector" if self.rank == 1 else "a square matrix"
            raise ModelError(f"{family} needs {name} to be {kind}, or a stack of them, but its shape is {x.shape}.")
        if x.is_constant and not self._holds_throughout(x):
            require(self._holds_for_numbers(x.value), name, x.value, f"{family} needs {self.need}", self.remedy)
        if x.is_constant and self.check_whole is not None:
            self.check_whole(name, x.value, family)


def check_side(family: str, name: str, rows: int) -> None:
    if rows > MAX_DENSE_SIDE:
        raise ModelError(
            f"{name} gives {family} a dense matrix of {rows:,} rows, which is past the limit of {MAX_DENSE_SIDE:,}. "
            "For a long correlated vector, use a field such as ig.AR1, ig.CAR or ig.Matern."
        )


def check_length(family: str, name: str, length: int | np.integer) -> None:
    if length > MAX_LENGTH:
        raise ModelError(f"{name} is {length:,}, but the limit for {family} is {MAX_LENGTH:,}. Use a coarser grid.")


def check_sums(name: str, values: Array, family: str) -> None:
    total = values.sum(-1)
    need, remedy = f"{family} needs probabilities that sum to 1", "Divide them by their sum."
    require(~(np.abs(total - 1) > TOLERANCE), f"The sum of {name}", total, need, remedy)


def check_covariance(name: str, values: Array, family: str) -> None:
    """Matrices that hold NaN are skipped."""
    x = g.wrap(values)
    fails = (Covariance().contains(x).value == 0) & ~np.isnan(values).any((-2, -1))
    if not fails.any():
        return
    index = tuple(int(i) for i in np.argwhere(fails)[0])
    matrix = values[index]
    if not is_symmetric(g.wrap(matrix)).value:
        i, j = map(int, np.unravel_index(np.argmax(np.abs(matrix - matrix.T)), matrix.shape))
        raise DataError(
            f"{element_name(name, (*index, i, j))} is {matrix[i, j]:.15g} and {element_name(name, (*index, j, i))} is "
            f"{matrix[j, i]:.15g}, but {family} needs a symmetric matrix. If this is a Cholesky factor L, give L @ L.T."
        )
    raise DataError(
        f"{element_name(name, index)} has the eigenvalue {np.linalg.eigvalsh(matrix)[0]:.3g}, but {family} needs a "
        "positive definite matrix. Look for a variable that the others determine, or a correlation beyond 1."
    )


def _check_increasing(name: str, values: Array, family: str) -> None:
    require(np.diff(values, prepend=-np.inf) > 0, name, values, f"{family} needs increasing values", "Sort them.")


def _anything(x: Any) -> Any:
    return True


_FINITE, _POSITIVE, _NONNEGATIVE = "a finite number", "a finite number above 0", "a finite number, 0 or more"
_interval = partial(Domain, is_interval=True)

REAL = _interval(_FINITE, _anything, "Look for a division by 0 or the log of 0.")
POSITIVE = _interval(_POSITIVE, lambda x: x > 0, "Check the order of the arguments, and the sign of this one.")
NONNEGATIVE = _interval(_NONNEGATIVE, lambda x: x >= 0, "If this is on the log scale, pass it through ig.exp.")
PROBABILITY = _interval(
    "a probability, from 0 to 1",
    lambda x: (x >= 0) & (x <= 1),
    "Divide a percentage by 100; give log odds to ig.expit.",
)
NONZERO_PROBABILITY = Domain("a probability above 0, up to 1", lambda x: (x > 0) & (x <= 1), PROBABILITY.remedy)
INTEGER = Domain("a whole number", is_whole, "Round it.")
COUNT = Domain("a whole number, 0 or more", lambda x: (x >= 0) & is_whole(x), "Check the order of the arguments.")
DIMENSION = Domain("a whole number, 1 or more", lambda x: (x >= 1) & is_whole(x), "Give the number of rows.")
LOW = Domain("a number, or -inf for no bound", _anything, "Give the lower bound first.", default=-np.inf)
HIGH = Domain("a number, or inf for no bound", _anything, "Give the lower bound first.", default=np.inf)

VECTOR = Domain(_FINITE, _anything, REAL.remedy, rank=1)
POSITIVE_VECTOR = Domain(_POSITIVE, POSITIVE.each, POSITIVE.remedy, rank=1)
NONNEGATIVE_VECTOR = Domain(_NONNEGATIVE, NONNEGATIVE.each, NONNEGATIVE.remedy, rank=1)
INCREASING = Domain(_FINITE, _anything, REAL.remedy, 1, lambda x: (g.diff(x) >= 0).all(-1), _check_increasing)
SIMPLEX = Domain(
    "probabilities, 0 or more", NONNEGATIVE.each, "Give log odds to ig.softmax.", 1, Simplex().contains, check_sums
)
COVARIANCE = Domain(_FINITE, _anything, REAL.remedy, 2, Covariance().contains, check_covariance)

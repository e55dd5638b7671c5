"""The Cholesky factor of a sparse matrix, as ordinary expressions.

Each round of the ordering becomes a few gathers and scatters. The factor can therefore be evaluated in batches,
differentiated, compiled and saved like any other expression; with numbers for entries it folds to numbers.
"""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from ..linalg import Ordering, Shears, order
from ..runtime.frozen import frozen
from .arrays import positions, scatter, take
from .derivatives import gradient
from .elementwise import add, log, sqrt, square
from .expr import Array, Expr
from .matrices import cholesky, diagonal, solve_triangular
from .node import apply, substitute, variable, wrap

if TYPE_CHECKING:
    from scipy.sparse import sparray


def _at(x: Expr, index: Array) -> Expr:
    return x if _is_whole(index, x.size) and x.ndim == 1 else take(x, wrap(index))


def _is_whole(index: Array, size: int) -> bool:
    return len(index) == size and bool((index == np.arange(size)).all())


def _gather(size: int, *pairs: tuple[Expr, Array]) -> Expr:
    used = [(x, index) for x, index in pairs if len(index)]
    if len(used) == 1 and (size == 1 or _is_whole(used[0][1], size)):
        return used[0][0] if used[0][0].size == size else used[0][0].sum(keepdims=True)
    return scatter((size,), [(x, wrap(index)) for x, index in used]) if used else wrap(np.zeros(size))


@frozen
class SparseFactor:
    """L, with L L' the matrix. A vector in L's order is a list: one piece for each round, and one for the remainder."""

    ordering: Ordering
    roots: list[Expr]  # the diagonal of L, by round
    columns: list[Expr]  # the rest of L, by round and edge
    remainder: Expr  # the dense factor

    @classmethod
    def of(cls, ordering: Ordering, on_diagonal: Expr, off_diagonal: Expr) -> SparseFactor:
        roots, columns = [], []
        for step in ordering.rounds:
            roots.append(sqrt(_at(on_diagonal, step.pivots)))
            column = _at(off_diagonal, step.edges) * _at(1 / roots[-1], step.pivot_of)
            columns.append(column)
            on_diagonal = _at(on_diagonal, step.kept) - _gather(len(step.kept), (square(column), step.neighbour_of))
            fill = -(_at(column, step.first) * _at(column, step.second))
            off_diagonal = _gather(
                step.edge_count, (_at(off_diagonal, step.carried), step.carried_to), (fill, step.filled)
            )
        size, high, low = ordering.size, ordering.high, ordering.low
        along = np.arange(size) * (size + 1)
        matrix = _gather(
            size**2, (on_diagonal, along), (off_diagonal, high * size + low), (off_diagonal, low * size + high)
        )
        return cls(ordering, roots, columns, cholesky(matrix.reshape(size, size)))

    def nodes(self, size: int) -> list[Array]:
        """The rows of the matrix that are left before each round, and at the end."""
        left = [np.arange(size)]
        for step in self.ordering.rounds:
            left.append(left[-1][step.kept])
        return left

    def pivots(self) -> Expr:
        """The diagonal of L, in the matrix's own order."""
        whole = diagonal(self.remainder)
        for step, root in zip(self.ordering.rounds[::-1], self.roots[::-1], strict=True):
            whole = _gather(len(step.pivots) + len(step.kept), (root, step.pivots), (whole, step.kept))
        return whole

    def precision_lost(self, on_diagonal: Expr) -> Expr:
        """The factor by which cancellation magnifies the rounding error of the worst pivot."""
        return (on_diagonal / square(self.pivots())).max()

    def half_log_determinant(self) -> Expr:
        return reduce(add, [log(x).sum() for x in (*self.roots, diagonal(self.remainder))])

    def forward(self, b: Expr) -> list[Expr]:
        """The solution of L y = b, in pieces."""
        pieces = []
        for step, root, column in zip(self.ordering.rounds, self.roots, self.columns, strict=True):
            pieces.append(_at(b, step.pivots) * (1 / root))
            b = _at(b, step.kept) - _gather(
                len(step.kept), (column * _at(pieces[-1], step.pivot_of), step.neighbour_of)
            )
        return [*pieces, solve_triangular(self.remainder, b)]

    def backward(self, pieces: list[Expr]) -> list[Expr]:
        """The solution of L' x = y at each of `nodes`: all of x first, then ever smaller parts that cost less."""
        found = [solve_triangular(self.remainder, pieces[-1], transposed=True)]
        for step, root, column, piece in reversed(
            list(zip(self.ordering.rounds, self.roots, self.columns, pieces[:-1], strict=True))
        ):
            known = _gather(len(step.pivots), (column * _at(found[0], step.neighbour_of), step.pivot_of))
            size = len(step.pivots) + len(step.kept)
            found.insert(0, _gather(size, ((piece - known) * (1 / root), step.pivots), (found[0], step.kept)))
        return found

    def solve(self, b: Expr) -> Expr:
        """The x with L L' x = b."""
        return self.backward(self.forward(b))[0]

    def colour(self, noise: Expr) -> Expr:
        """The x with L' x = noise, which has covariance (L L')⁻¹ if the noise is standard normal."""
        ends = np.cumsum([len(step.pivots) for step in self.ordering.rounds], dtype=int)
        return self.backward([_at(noise, piece) for piece in np.split(np.arange(noise.size), ends)])[0]


@frozen
class Pattern:
    """The places of a symmetric matrix's entries, with an order of elimination whatever it costs."""

    ordering: Ordering

    @classmethod
    def of(cls, size: int, high: Array, low: Array) -> Pattern:
        ordering = order(size, high, low, np.inf)
        assert ordering is not None
        return cls(ordering)

    def factor(self, on_diagonal: Expr, off_diagonal: Expr) -> SparseFactor:
        return SparseFactor.of(self.ordering, on_diagonal, off_diagonal)

    def inverse(self, on_diagonal: Expr, off_diagonal: Expr) -> list[Expr]:
        """The inverse's entries at the same places, which are the derivatives of the log determinant."""
        a, b = variable("diagonal", on_diagonal.shape), variable("edges", off_diagonal.shape)
        by_a, by_b = gradient(self.factor(a, b).half_log_determinant(), [a, b])
        return substitute([2 * by_a, by_b], {a: on_diagonal, b: off_diagonal})


def shear(shears: Shears, x: Expr) -> Expr:
    """The map of each vector along the last axis."""
    return apply("shear", x, attrs=(shears,)) if shears.stages else x


def times(matrix: sparray, x: Expr) -> Expr:
    """A SciPy sparse matrix times each vector along the last axis."""
    entries, shape = matrix.tocoo(), (*x.shape[:-1], matrix.shape[0])
    products = wrap(entries.data) * x[..., entries.col.astype(np.intp)]
    return scatter(shape, [(products, wrap(positions(shape)[..., entries.row]))])

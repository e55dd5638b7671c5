"""The Cholesky factor of a sparse matrix, as ordinary expressions.

Each round of the ordering becomes a few gathers and scatters. The factor can therefore be evaluated in batches,
differentiated, compiled and saved like any other expression; with numbers for entries it folds to numbers.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..linalg import Ordering
from .arrays import concatenate, scatter, take
from .elementwise import log, sqrt, square
from .matrices import cholesky, diagonal, solve_triangular
from .node import Array, Expr, wrap


def _at(x: Expr, index: Array) -> Expr:
    return take(x, wrap(index))


def _gather(size: int, *pairs: tuple[Expr, Array]) -> Expr:
    used = [(x, wrap(index)) for x, index in pairs if len(index)]
    return scatter((size,), used) if used else wrap(np.zeros(size))


@dataclass(frozen=True)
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

    def half_log_determinant(self) -> Expr:
        return log(concatenate([*self.roots, diagonal(self.remainder)])).sum()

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

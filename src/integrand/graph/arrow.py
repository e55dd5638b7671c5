"""A factor of [[D, w C], [w C', E]], for a diagonal D, one weight w and a matrix of numbers C.

One set of group effects beside a few fixed effects gives this shape. Every sum over the groups is then a product with
numbers, where a sparse factor would gather and scatter.
"""

from __future__ import annotations

import numpy as np

from ..runtime.frozen import frozen
from .arrays import scatter, take
from .elementwise import log, sqrt, square
from .expr import Array, Expr
from .matrices import cholesky, diagonal, solve_triangular
from .node import wrap


@frozen
class ArrowFactor:
    """It answers as a `SparseFactor` of one round does."""

    pivots: Expr  # the rows of D in the whole matrix
    kept: Expr  # and those of E
    weight: Expr
    border: Array
    scales: Expr  # D^(-1/2)
    remainder: Expr  # the factor of E - w² C' D⁻¹ C

    @classmethod
    def of(cls, on_diagonal: Expr, is_pivot: Array, weight: Expr, border: Array, corner: Expr) -> ArrowFactor:
        pivots, kept = wrap(np.flatnonzero(is_pivot)), wrap(np.flatnonzero(~is_pivot))
        inverses = 1 / take(on_diagonal, pivots)
        fill = wrap(border.T[:, None] * border.T) @ inverses
        return cls(pivots, kept, weight, border, sqrt(inverses), cholesky(corner - weight * (weight * fill)))

    def nodes(self, size: int) -> list[Array]:
        return [np.arange(size), self.kept.value.astype(np.intp)]

    def precision_lost(self, on_diagonal: Expr) -> Expr:
        return (take(on_diagonal, self.kept) / square(diagonal(self.remainder))).max()

    def half_log_determinant(self) -> Expr:
        return log(diagonal(self.remainder)).sum() - log(self.scales).sum()

    def forward(self, b: Expr) -> list[Expr]:
        first = take(b, self.pivots) * self.scales
        rest = take(b, self.kept) - self.weight * (wrap(self.border.T) @ (first * self.scales))
        return [first, solve_triangular(self.remainder, rest)]

    def backward(self, pieces: list[Expr]) -> list[Expr]:
        last = solve_triangular(self.remainder, pieces[1], transposed=True)
        first = (pieces[0] - (wrap(self.border) @ (self.weight * last)) * self.scales) * self.scales
        return [scatter((first.size + last.size,), [(first, self.pivots), (last, self.kept)]), last]

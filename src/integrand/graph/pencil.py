"""A factor of w1 A + w2 B for all weights at once: in the basis that makes A and B diagonal, it is diagonal too."""

from __future__ import annotations

import numpy as np

from ..runtime.frozen import frozen
from .elementwise import log, sqrt, square
from .expr import Array, Expr
from .node import wrap

MAX_CONDITION = 1e6  # of the basis; past it, a factorisation for each weight keeps more digits


@frozen
class PencilFactor:
    """F, with F F' the matrix. It answers as a `SparseFactor` does, in one piece."""

    basis: Array
    log_basis: float  # its log determinant
    roots: Expr  # of the diagonal in that basis
    heaviest: Expr  # the larger weight, in the same units
    condition: float

    @classmethod
    def of(cls, matrices: Array, weights: Expr) -> PencilFactor | None:
        """For two positive semi-definite matrices. None if their sum is nearly singular."""
        diagonals = np.diagonal(matrices, axis1=1, axis2=2)
        if not diagonals.any(1).all() or not diagonals.any(0).all():
            return None
        sizes = np.array([np.exp(np.log(diagonal[diagonal > 0]).mean()) for diagonal in diagonals])
        units = (1 / sizes @ diagonals) ** -0.5
        scaled = matrices / sizes[:, None, None] * np.outer(units, units)
        spectrum, directions = np.linalg.eigh(scaled.sum(0))
        if not spectrum[0] * MAX_CONDITION > spectrum[-1]:
            return None
        whitening = directions / np.sqrt(spectrum)
        shares, rotation = np.linalg.eigh(whitening.T @ scaled[0] @ whitening)
        shares = np.clip(shares, 0, 1)
        roots = sqrt(wrap(np.column_stack([shares, 1 - shares])) @ (weights * sizes))
        log_basis = float(np.log(units).sum() - 0.5 * np.log(spectrum).sum())
        basis = units[:, None] * whitening @ rotation
        return cls(basis, log_basis, roots, (weights * sizes).max(), float(spectrum[-1] / spectrum[0]))

    def nodes(self, size: int) -> list[Array]:
        return [np.arange(size)]

    def precision_lost(self, on_diagonal: Expr) -> Expr:
        return self.condition * self.heaviest / square(self.roots).min()

    def half_log_determinant(self) -> Expr:
        return log(self.roots).sum() - self.log_basis

    def forward(self, b: Expr) -> list[Expr]:
        return [wrap(self.basis.T) @ b / self.roots]

    def backward(self, pieces: list[Expr]) -> list[Expr]:
        return [wrap(self.basis) @ (pieces[0] / self.roots)]

"""The information matrix X'WX of a design, factorised. It may be singular, and a large one stays sparse."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy import sparse

from ...graph import Array
from ...linalg import order
from ...runtime.frozen import frozen
from ...runtime.random import stream

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

COLLINEAR = 1e-13  # an eigenvalue of the columns' correlations below this is zero
MAX_DENSE = 300  # columns
MAX_WORK = 3e7  # indexed updates of one sparse factorisation
PROBE_ENTRIES = 100_000  # a sparse inverse is estimated from random vectors with this many entries in all
MIN_PROBES = 24

Matrix: TypeAlias = Array | sparse.csr_array


class FillsIn(Exception):
    """The sparse factor would cost too much, as that of two crossed factors with thousands of levels each does."""


@frozen
class Inverse:
    """The inverse on the combinations of columns that the rows determine."""

    solve: Callable[[Array], Array]
    root: Callable[[], tuple[Array, Array]]  # R with R R' the inverse, and which columns depend on the others


def weighted_product(a: Matrix, weights: Array, b: Matrix) -> Matrix:
    """A' W B, with the weights put on whichever has fewer entries."""
    if b.size < a.size:
        return weighted_product(b, weights, a).T
    if not isinstance(a, np.ndarray):
        left = sparse.csr_array((a.data * weights.repeat(np.diff(a.indptr)), a.indices, a.indptr), a.shape).T
        return np.column_stack([left @ x for x in b.T]) if isinstance(b, np.ndarray) else left @ b  # B is by columns
    return (a.T * weights) @ b if np.ptp(weights) else a.T @ b * weights[0]


def invert(matrix: Matrix, weights: Array) -> Inverse:
    """Of X'WX, with X the matrix and W the diagonal of weights."""
    information = weighted_product(matrix, weights, matrix)
    size = np.sqrt(information.diagonal())
    scale = 1 / np.where(size > 0, size, 1)
    scaled = information * scale * scale[:, None]
    if len(scale) > MAX_DENSE and sparse.issparse(scaled):
        return _sparse_inverse(sparse.csr_array(scaled), scale)
    values, vectors = np.linalg.eigh(scaled if isinstance(scaled, np.ndarray) else scaled.toarray())
    is_null = values <= COLLINEAR * values.max(initial=0)
    root = scale[:, None] * vectors[:, ~is_null] / np.sqrt(values[~is_null])
    is_collinear = np.square(vectors[:, is_null]).sum(1) > np.sqrt(COLLINEAR)
    return Inverse(lambda b: root @ (root.T @ b), lambda: (root, is_collinear))


def _sparse_inverse(scaled: sparse.csr_array, scale: Array) -> Inverse:
    size, places = len(scale), _elimination_order(scaled, MAX_WORK)
    permuted, scale, back = scaled[places][:, places], scale[places], np.argsort(places)
    factor = _ridged_factor(permuted)

    def root() -> tuple[Array, Array]:
        """(L D L')⁻¹ L √D z has the inverse for its covariance. Products with A⁻¹ A remove the ridge's part."""
        count = max(PROBE_ENTRIES // size, MIN_PROBES)
        signs = stream(0, "information probes").choice([-1, 1], (size, count)) / np.sqrt(count)
        whole = part = factor.solve((factor.L @ (signs * np.sqrt(np.abs(factor.U.diagonal()))[:, None]))[factor.perm_r])
        for _ in range(3):
            part = factor.solve(permuted @ part)
        is_collinear = np.square(whole - part).sum(1) > np.square(part).sum(1)
        return (scale[:, None] * part)[back], is_collinear[back]

    return Inverse(lambda b: (scale * factor.solve(scale * b[places]))[back], root)


@frozen
class Root:
    """R with R'R an information matrix, as sparse as that allows. Row j is the one that eliminates column j.

    A pivot below zero has its sign changed, so that a Newton step always climbs.
    """

    lower: sparse.csr_array  # with R' = diag(sizes) lower, when both are put in `order`
    order: Array
    sizes: Array

    @classmethod
    def of(cls, information: sparse.csr_array, max_work: float) -> Root:
        sizes = np.sqrt(np.abs(information.diagonal()))
        scale = 1 / np.where(sizes > 0, sizes, np.inf)
        scaled = sparse.csr_array(information * scale * scale[:, None])
        places = _elimination_order(scaled, max_work)
        factor = _ridged_factor(scaled[places][:, places])
        lower = sparse.csr_array(factor.L @ sparse.diags_array(np.sqrt(np.abs(factor.U.diagonal()))))
        return cls(lower, places[np.argsort(factor.perm_r)], sizes)

    @property
    def matrix(self) -> sparse.csr_array:
        back = np.argsort(self.order)
        return sparse.csr_array(self.lower[back][:, back].T * self.sizes)

    def whiten(self, b: Array) -> Array:
        """The x with R'x = b, for a vector or for each column of a matrix."""
        return self._solve(self.lower, (b.T / np.where(self.sizes > 0, self.sizes, np.inf)).T, True)

    def solve(self, b: Array) -> Array:
        """The x with R'R x = b."""
        return self._solve(self.lower.T, self.whiten(b), False) / np.where(self.sizes > 0, self.sizes, np.inf)

    def _solve(self, triangle: sparse.sparray, b: Array, is_lower: bool) -> Array:
        from scipy.sparse.linalg import spsolve_triangular

        return spsolve_triangular(triangle, b[self.order], is_lower)[np.argsort(self.order)]


def _ridged_factor(scaled: sparse.csr_array) -> SuperLU:
    """L D L' as L and U, in the matrix's own order."""
    from scipy.sparse.linalg import splu

    ridged = sparse.csc_array(scaled + COLLINEAR * sparse.eye_array(scaled.shape[0]))
    return splu(ridged, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _elimination_order(matrix: sparse.csr_array, max_work: float) -> Array:
    below = sparse.tril(matrix, -1, "coo")
    if (ordering := order(matrix.shape[0], below.row.astype(np.intp), below.col.astype(np.intp), max_work)) is None:
        raise FillsIn
    left, done = np.arange(matrix.shape[0]), []
    for step in ordering.rounds:
        done.append(left[step.pivots])
        left = left[step.kept]
    return np.concatenate([*done, left])

"""Linear algebra on expressions. Leading axes are stacks of matrices, as in NumPy."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ..runtime.errors import ModelError
from .arrays import moveaxis, reshape, scatter, sum, take
from .elementwise import where
from .expr import Expr, Operand, Shape
from .node import apply, constant, wrap

MAX_DENSE_SIDE = 10_000


def swap(x: Operand) -> Expr:
    """Each matrix transposed."""
    return moveaxis(x, -1, -2)


def lower(x: Expr) -> Expr:
    """Each matrix with zeros above the diagonal."""
    return where(np.tri(x.shape[-2], x.shape[-1]), x, 0)


def diagonal(x: Expr) -> Expr:
    """The diagonal of each matrix."""
    return take(x, _diagonal_places(x.shape))


@lru_cache(maxsize=16)
def _diagonal_places(shape: Shape) -> Expr:
    starts = np.arange(math.prod(shape[:-2])).reshape(*shape[:-2], 1) * shape[-2] * shape[-1]
    return wrap(starts + np.arange(min(shape[-2:])) * (shape[-1] + 1))


def diag(x: Operand) -> Expr:
    """The diagonal matrix of a vector, or the diagonal of a matrix."""
    x = constant(x)
    if x.ndim == 0:
        raise ModelError(f"diag needs a vector or a matrix, but {x!r} is a scalar.")
    return diagonal(x) if x.ndim > 1 else scatter((x.size, x.size), [(x, np.arange(x.size) * (x.size + 1))])


def outer(a: Operand, b: Operand) -> Expr:
    """The matrix of products a[i] b[j], with both arguments flattened."""
    return reshape(a, (-1, 1)) * reshape(b, -1)


def kron(a: Operand, b: Operand) -> Expr:
    """The Kronecker product: a copy of `b` in place of each element of `a`, times that element."""
    a, b = constant(a), constant(b)
    ndim = max(a.ndim, b.ndim)
    pairs = list(zip((1,) * (ndim - a.ndim) + a.shape, (1,) * (ndim - b.ndim) + b.shape, strict=True))
    blocks = reshape(a, [k for m, _ in pairs for k in (m, 1)]) * reshape(b, [k for _, n in pairs for k in (1, n)])
    return reshape(blocks, [m * n for m, n in pairs])


def _check_inner(what: str, a: Expr, b: Expr) -> None:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ModelError(
            f"Shapes {a.shape} and {b.shape} do not fit {what}: the first needs as many columns as the second has rows."
        )


def square_matrix(what: str, x: Operand) -> Expr:
    """x as an expression, or an error that says `what` needs it to be square."""
    x = constant(x)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ModelError(f"{what} needs a square matrix, but {x!r} has shape {x.shape}.")
    if x.shape[-1] > MAX_DENSE_SIDE:
        raise ModelError(f"{what} of a dense matrix with {x.shape[-1]:,} rows is past the limit of {MAX_DENSE_SIDE:,}.")
    return x


def matmul(a: Operand, b: Operand) -> Expr:
    a, b = constant(a), constant(b)
    _check_inner("a matrix product", a, b)
    if a.ndim == b.ndim == 1:
        return sum(a * b)
    if a.ndim == 1:
        return matmul(swap(b), a)
    if b.ndim == 1:
        return reshape(
            apply("matmul", reshape(a, (math.prod(a.shape[:-1]), b.size)), reshape(b, (b.size, 1))), a.shape[:-1]
        )
    return apply("matmul", a, b)


def cholesky(x: Operand) -> Expr:
    """The lower Cholesky factor of a symmetric matrix; NaN unless it is positive definite."""
    return apply("cholesky", square_matrix("cholesky", x))


def from_cholesky(factor: Operand) -> Expr:
    """L L', where the caller vouches that L is lower triangular with a positive diagonal. `cholesky` undoes it."""
    return apply("from_cholesky", square_matrix("from_cholesky", factor))


def _solve(op: str, a: Operand, b: Operand, *attrs: bool) -> Expr:
    a, b = square_matrix(op, a), constant(b)
    _check_inner("a linear system", a, b)
    if op == "solve_triangular" and a.shape[-1] == 1:
        return b / (a if b.ndim > 1 else reshape(a, a.shape[:-1]))
    if b.ndim > 1:
        return apply(op, a, b, attrs=attrs)
    return reshape(apply(op, a, reshape(b, (b.size, 1)), attrs=attrs), a.shape[:-1])


def solve(a: Operand, b: Operand) -> Expr:
    """The x with a @ x = b; NaN if `a` is singular."""
    return _solve("solve", a, b)


def solve_triangular(factor: Operand, b: Operand, transposed: bool = False) -> Expr:
    """The x with L @ x = b, or L.T @ x = b. Only the lower triangle of L is read."""
    return _solve("solve_triangular", factor, b, transposed)


def solve_rows(factor: Expr, y: Expr, transposed: bool = False) -> Expr:
    """`solve_triangular` for each vector along the last axis."""
    if factor.ndim == 2:
        return solve_triangular(factor, y.reshape(-1, len(factor)).T, transposed).T.reshape(y.shape)
    return solve_triangular(factor, y[..., None], transposed)[..., 0]


def inv(a: Operand) -> Expr:
    """The inverse of a square matrix; NaN if it is singular. For `inv(a) @ b`, `solve(a, b)` is better."""
    a = square_matrix("inv", a)
    return solve(a, np.eye(a.shape[-1]))

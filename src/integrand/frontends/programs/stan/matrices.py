"""Stan's linear algebra. Leading axes are those of a batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from .... import graph as g
from ....distributions.formulas import log_det
from ....graph import Expr
from ..arrays import check_size
from ..functions import inverse
from .operators import left_division, product, transpose
from .signatures import Function, either, need, typed
from .values import REAL, UnsupportedError, Value


def _diag_matrix(x: Expr, rows: int | None = None, columns: int | None = None) -> Expr:
    check_size(x.size * x.shape[-1], "The elements of this matrix number")
    shape = (*x.shape[:-1], rows or x.shape[-1], columns or x.shape[-1])
    return g.scatter(shape, [(x, g.diagonal(g.wrap(g.positions(shape))))])


def _add_diag(m: Expr, x: Expr) -> Expr:
    need(x.shape[-1] == min(m.shape[-2:]))
    return m + _diag_matrix(x, *m.shape[-2:])


def _scaled(m: Expr, x: Expr, axis: int) -> Expr:
    """Each row (axis -2) or column (axis -1) times its element of x."""
    need(m.shape[axis] == x.shape[-1])
    return m * (x[..., None] if axis == -2 else x[..., None, :])


def _quad_form_diag(m: Expr, x: Expr) -> Expr:
    need(m.shape[-1] == x.shape[-1])
    return m * (x[..., :, None] * x[..., None, :])


def _self_transpose(x: Expr) -> Expr:
    return x.args[0] if x.applies(g.cholesky) else g.lower(x) @ g.swap(g.lower(x))


def _quad_form(a: Value, b: Value) -> Value:
    return product(transpose(b), product(a, b))


def _trace(value: Value) -> Value:
    return Value(g.diagonal(value.x).sum(-1), REAL) if value.rank else value


def _log_determinant(x: Expr) -> Expr:
    """Of the absolute value. Only a symmetric factorisation is at hand, which squares the condition number."""
    if x.is_constant:
        return g.wrap(np.linalg.slogdet(x.value)[1])
    is_direct = (x == g.swap(x)).all((-2, -1)) & (g.fixed(log_det(g.cholesky(x))) > -np.inf)
    return log_det(g.cholesky(g.where(is_direct[..., None, None], x, g.swap(x) @ x))) * (1 + is_direct) / 2


def _determinant(x: Expr) -> Expr:
    if x.is_constant:
        return g.wrap(np.linalg.det(x.value))
    if x.shape[-1] == 2:
        return x[..., 0, 0] * x[..., 1, 1] - x[..., 0, 1] * x[..., 1, 0]
    n = x.shape[-1]

    def reflected(a: Expr, unit: Expr, is_below: Expr) -> Expr:
        """Householder's step, which clears one column below the diagonal and changes the determinant's sign."""
        column = (a * unit).sum(-1) * is_below
        length = g.sqrt(g.square(column).sum(-1, keepdims=True))
        v = column + g.where(column < 0, -length, length) * unit
        share = g.where(length > 0, 2 * v / g.square(v).sum(-1, keepdims=True), 0)
        return a - share[..., None] * (v[..., None] * a).sum(-2, keepdims=True)

    return (-1) ** n * g.diagonal(g.scan(reflected, x, np.eye(n), np.tri(n).T)[-1]).prod(-1)


def _matrix_power(x: Expr, n: int) -> Expr:
    if n < 2:
        return x if n else g.wrap(np.eye(x.shape[-1]))
    half = _matrix_power(x @ x, n // 2)
    return half @ x if n % 2 else half


def _of_data(name: str, function: Callable[[g.Array], g.Array]) -> Callable[[Expr], Expr]:
    def call(x: Expr) -> Expr:
        if not x.is_constant:
            raise UnsupportedError(f"{name} is supported only on data.")
        need(np.isfinite(x.value).all())
        return g.wrap(function(x.value))

    return call


def _qr(x: g.Array, part: int, mode: str) -> g.Array:
    """With a positive diagonal in R, as Stan gives it."""
    q, r = np.linalg.qr(x, "complete" if mode == "fat" else "reduced")
    signs = np.ones(r.shape[:-1])
    signs[..., : min(r.shape[-2:])] = np.where(np.diagonal(r, 0, -2, -1) < 0, -1, 1)
    return r * signs[..., None] if part else q * signs[..., None, :]


def _csr_rows(rows: int, columns: int, w: Expr, v: Expr, u: Expr) -> g.Array:
    """The row of each element of a sparse matrix, counted from 0."""
    need(v.is_constant and u.is_constant and u.shape == (rows + 1,) and v.shape == w.shape[-1:])
    counts = np.diff(u.value).astype(np.intp)
    need(u.value[0] == 1 and np.all(counts >= 0) and counts.sum() == v.size)
    need(np.all((v.value >= 1) & (v.value <= columns)))
    return np.repeat(np.arange(rows), counts)


def _sparse_product(rows: int, columns: int, w: Expr, v: Expr, u: Expr, b: Expr) -> Expr:
    need(b.shape[-1] == columns)
    own, terms = _csr_rows(rows, columns, w, v, u), w * b[..., v.value - 1]
    shape = (*terms.shape[:-1], rows)
    return g.scatter(shape, [(terms, g.positions(shape)[..., own])])


def _dense(rows: int, columns: int, w: Expr, v: Expr, u: Expr) -> Expr:
    return placed(w, rows, columns, (_csr_rows(rows, columns, w, v, u), v.value.astype(np.intp) - 1))


def placed(y: Expr, rows: int, columns: int, places: tuple[g.Array, ...]) -> Expr:
    """Matrices of zeros, with the elements of y at these rows and columns."""
    need(y.shape[-1] == len(places[0]))
    shape = (*y.shape[:-1], rows, columns)
    return g.scatter(shape, [(y, g.positions(shape)[..., places[0], places[1]])])


def _csr(part: str, x: g.Array) -> g.Array:
    need(x.ndim == 2)
    rows, columns = np.nonzero(x)
    return {"w": x[rows, columns], "v": columns + 1, "u": np.searchsorted(rows, np.arange(len(x) + 1)) + 1}[part]


FUNCTIONS: dict[str, Function] = {
    "identity_matrix": typed("size -> matrix", lambda n: _diag_matrix(g.wrap(np.ones(n)))),
    "diagonal": typed("matrix -> vector", g.diagonal),
    "diag_matrix": typed("vector -> matrix", _diag_matrix),
    "add_diag": either(
        typed("matrix 1d -> matrix", _add_diag),
        typed("matrix real -> matrix", lambda m, x: m + x[..., None, None] * np.eye(*m.shape[-2:])),
    ),
    "diag_pre_multiply": typed("1d matrix -> matrix", lambda x, m: _scaled(m, x, -2)),
    "diag_post_multiply": typed("matrix 1d -> matrix", lambda m, x: _scaled(m, x, -1)),
    "quad_form_diag": typed("square 1d -> matrix", _quad_form_diag),
    **dict.fromkeys(("quad_form", "quad_form_sym"), _quad_form),
    "trace": typed("matrix -> real", lambda x: g.diagonal(x).sum(-1)),
    "trace_quad_form": lambda a, b: _trace(_quad_form(a, b)),
    "trace_gen_quad_form": lambda c, a, b: _trace(product(c, _quad_form(a, b))),
    "crossprod": typed("matrix -> matrix", lambda x: g.swap(x) @ x),
    "tcrossprod": typed("matrix -> matrix", lambda x: x.args[0] if x.applies(g.cholesky) else x @ g.swap(x)),
    "multiply_lower_tri_self_transpose": typed("matrix -> matrix", _self_transpose),
    "symmetrize_from_lower_tri": typed("square -> matrix", lambda x: g.where(np.tri(x.shape[-1]), x, g.swap(x))),
    "cholesky_decompose": typed("square -> matrix", g.cholesky),
    **dict.fromkeys(("inverse", "inverse_spd"), typed("square -> matrix", inverse)),
    "chol2inv": typed("square -> matrix", lambda x: inverse(_self_transpose(x))),
    "mdivide_left_tri_low": lambda a, b: left_division(a, b, g.solve_triangular),
    "mdivide_right_tri_low": lambda b, a: transpose(
        left_division(a, transpose(b), partial(g.solve_triangular, transposed=True))
    ),
    "determinant": typed("square -> real", _determinant),
    **dict.fromkeys(("log_determinant", "log_determinant_spd"), typed("square -> real", _log_determinant)),
    "matrix_exp": typed("square -> matrix", g.expm),
    "matrix_exp_multiply": typed("square matrix -> matrix", lambda a, b: g.expm(a) @ b),
    "scale_matrix_exp_multiply": typed(
        "real square matrix -> matrix", lambda t, a, b: g.expm(t[..., None, None] * a) @ b
    ),
    "matrix_power": typed("square size -> matrix", _matrix_power),
    "eigenvalues_sym": typed("square -> vector", lambda x: g.eigh(x)[0]),
    "eigenvectors_sym": typed("square -> matrix", lambda x: g.eigh(x)[1]),
    "singular_values": typed("matrix -> vector", _of_data("singular_values", np.linalg.svdvals)),
    "svd_U": typed("matrix -> matrix", _of_data("svd", lambda x: np.linalg.svd(x, False).U)),
    "svd_V": typed("matrix -> matrix", _of_data("svd", lambda x: np.linalg.svd(x, False).Vh.mT)),
    "generalized_inverse": typed("matrix -> matrix", _of_data("generalized_inverse", np.linalg.pinv)),
    **{
        f"qr_{prefix}{letter}": typed("matrix -> matrix", _of_data("QR", partial(_qr, part=part, mode=mode)))
        for prefix, mode in (("", "fat"), ("thin_", "thin"))
        for part, letter in enumerate("QR")
    },
    "csr_to_dense_matrix": typed("size size vector ints ints -> matrix", _dense),
    "csr_matrix_times_vector": typed("size size vector ints ints vector -> vector", _sparse_product),
    **{
        f"csr_extract_{part}": typed(f"matrix -> {type_}", _of_data("csr_extract", partial(_csr, part)))
        for part, type_ in (("w", "vector"), ("v", "ints"), ("u", "ints"))
    },
}

"""Lowering linear algebra: thin products become loops, and the rest calls a routine for each matrix of a stack."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..graph import Array, Expr, Shape
from .algebra import cholesky_routine, substitution_routine
from .builder import Builder
from .memory import Buffer, Column, View
from .program import Step, Term

THIN_PRODUCT = 64  # a product whose two shorter sides multiply to no more than this is quicker as a loop
EIGEN_WORK = 34  # doubles for each row: LAPACK's usual block size, plus 2


def _matmul(builder: Builder, node: Expr) -> Term | View:
    a, b = node.args
    if a.is_constant and a.ndim == b.ndim == 2 and b.shape[1] == 1 and min(a.shape) > 0 and a.size > 1:
        return _data_times_vector(builder, a.value, b)
    return _product(builder, node.shape, builder.view(a), builder.view(b))


def _from_cholesky(builder: Builder, node: Expr) -> View:
    factor = builder.view(node.args[0])
    return _product(builder, node.shape, factor, _swap(factor))


def _swap(view: View) -> View:
    axes = range(len(view.shape))
    return view.transpose((*axes[:-2], axes[-1], axes[-2]))


def _data_times_vector(builder: Builder, matrix: Array, x: Expr) -> Term | View:
    """X b and X' r both run in the loop over the rows of X, the longer side, and read one copy of it."""
    memory, (rows, columns) = builder.memory, matrix.shape
    if (rows, matrix.strides[0]) >= (columns, matrix.strides[1]):
        vector = builder.dense(x)
        term = builder.term("dot", (vector.buffer.is_shared,), [], (rows,))
        term.columns = memory.blocked(matrix).origin, columns, vector.buffer.place(vector.offset)
        term.reads(vector.buffer)
        return term
    partial_sums, result = memory.dense((rows, memory.width // 2), 0.0), memory.padded((rows, 1), 0.0)
    term = builder.term("dot_transposed", (), [builder.operand(x, x.shape)], x.shape)
    term.columns = memory.blocked(matrix.T).origin, rows, partial_sums.buffer.place()
    term.writes(partial_sums.buffer)
    return builder.routine("sum_lanes", result, [partial_sums], [rows])


def _product(builder: Builder, shape: Shape, a: View, b: View) -> View:
    (rows, inner), columns = a.shape[-2:], shape[-1]
    shortest, middle, _ = sorted((rows, inner, columns))
    if shortest > 1 and shortest * middle > THIN_PRODUCT:
        return _gemm(builder, shape, a, b)
    result, space = builder.memory.padded(shape, 0.0), (*shape[:-1], inner, columns)
    stack = range(len(shape) - 2)
    runs_down = columns == 1 and a.strides[-2:-1] == (1,)  # along the columns of a square matrix stored that way

    def spread(view: View, new_axis: int) -> View:
        cut = len(view.shape) + new_axis + 1
        view = view.reshape((*view.shape[:cut], 1, *view.shape[cut:])).broadcast(space)
        return view.transpose((*stack, len(stack) + 1, len(stack), len(stack) + 2)) if runs_down else view

    if inner:
        factors, target = [builder.memory.access(view) for view in (spread(a, -1), spread(b, -3))], spread(result, -2)
        builder.accumulate_operand("add", target, builder.term("multiply", (), factors, target.shape))
    return result


def _gemm(builder: Builder, shape: Shape, a: View, b: View) -> View:
    (a, *a_layout), (b, *b_layout) = _for_blas(builder, a), _for_blas(builder, b)
    result = builder.memory.dense(shape)
    return _for_each_matrix(builder, "gemm", result, [a, b], [*shape[-2:], a.shape[-1], *a_layout, *b_layout])


def _for_blas(builder: Builder, view: View) -> tuple[View, int, int]:
    """A matrix that BLAS can read, whether it is stored by rows (N) or by columns (T), and how far apart they are."""
    if view.listed is None:
        for flag, stored in (("N", view), ("T", _swap(view))):
            if stored.strides[-1] == 1 and stored.strides[-2] >= stored.shape[-1]:
                return view, ord(flag), stored.strides[-2]
    copy = builder.memory.dense(view.shape, 0.0)
    builder.add_scattered(copy, view)
    return copy, ord("N"), view.shape[-1]


def _for_each_matrix(builder: Builder, name: str, result: View, inputs: Sequence[View], numbers: Sequence[int]) -> View:
    """The routine may overwrite what `result` holds, so its readers wait on a new buffer in the same place."""
    stack = result.shape[:-2]

    def places(view: View) -> Column:
        firsts = View(view.buffer, view.shape[:-2], view.strides[:-2], view.offset).broadcast(stack)
        return view.buffer.place(firsts.positions().ravel() if math.prod(stack) > 1 else view.offset)

    views, finished = [result, *inputs], Buffer(result.buffer.origin)
    step = Step(name, [*map(places, views), *numbers], math.prod(stack))
    builder.call(step, [view.buffer for view in views], finished)
    return result._replace(buffer=finished)


def _copy(builder: Builder, x: Expr, shape: Shape, by_columns: bool = False) -> View:
    """A copy for a routine to overwrite."""
    copy = builder.memory.dense((*shape[:-2], shape[-1], shape[-2]) if by_columns else shape, 0.0)
    copy = _swap(copy) if by_columns else copy
    builder.accumulate("add", copy, x)
    return copy


def _cholesky(builder: Builder, node: Expr) -> View:
    side = node.shape[-1]
    return _for_each_matrix(builder, cholesky_routine(side), _copy(builder, node.args[0], node.shape), [], [side])


def _solve_triangular(builder: Builder, node: Expr) -> View:
    (factor, right), (side, count) = node.args, node.shape[-2:]
    name, numbers = substitution_routine(side), [side, count, int(node.attrs[0])]
    return _for_each_matrix(builder, name, _copy(builder, right, node.shape), [builder.dense(factor)], numbers)


def _solve(builder: Builder, node: Expr) -> View:
    (matrix, right), (side, count) = node.args, node.shape[-2:]
    factors = _copy(builder, matrix, (*node.shape[:-1], side), by_columns=True)
    pivots = builder.memory.dense((1, side))
    solution = _copy(builder, right, node.shape, by_columns=True)
    return _for_each_matrix(builder, "gesv", solution, [factors, pivots], [side, count])


def _eigh(builder: Builder, node: Expr) -> View:
    (x,), side = node.args, node.shape[-1]
    result, work = builder.memory.dense(node.shape, 0.0), builder.memory.dense((1, EIGEN_WORK * side))
    builder.accumulate("add", _swap(_swap(result).window(0, side)), x)
    return _for_each_matrix(builder, "syev", result, [work], [side, EIGEN_WORK * side])


MATRIX_RULES: dict[str, Callable[[Builder, Expr], Term | View]] = {
    "matmul": _matmul,
    "from_cholesky": _from_cholesky,
    "cholesky": _cholesky,
    "solve_triangular": _solve_triangular,
    "solve": _solve,
    "eigh": _eigh,
}

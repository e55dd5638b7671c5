"""The rows of the table of operations that move, reduce or mix elements. `arrays` and `matrices` are their faces.

Every array here has the batch as its last axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from operator import methodcaller
from typing import Any

import numpy as np

from . import arrays, intervals, matrices
from .elementwise import SPECIAL_COST, broadcast_shapes, where
from .expr import OPERATIONS, Array, Expr, Operation, Shape
from .facts import bounds
from .node import apply

SMALL_SIDE, LONG_BATCH = 20, 200
HALVED_SIDE = 60  # above it, a Cholesky factor is differentiated by halves
FEW_PLACES = 4  # of a scatter; with more, a product of a chunk with their indicators would start BLAS threads
LONG_CALL = 2000  # numbers, from which the overhead of a call to NumPy hardly matters
SHORT_AXIS = 7  # NumPy starts a loop for each row, so along an innermost axis this short it is best called by columns


def _reduced(axes: tuple[int, ...], shape: Shape) -> Shape:
    return tuple(n for axis, n in enumerate(shape) if axis not in axes)


def _spread(x: Expr, node: Expr) -> Expr:
    """A reduction's result or adjoint, back in the shape of what was reduced."""
    return arrays.broadcast_to(arrays.keep_axes(x, node.attrs[0], node.args[0].shape), node.args[0].shape)


def _max_pullback(g: Expr, node: Expr, _: int) -> Expr:
    is_largest = node.args[0] == _spread(node, node)
    return where(is_largest, _spread(g / is_largest.sum(node.attrs[0]), node), 0)


def _broadcast(shape: Shape, x: Array) -> Array:
    """A short copy takes a fifth as long as NumPy's view."""
    if math.prod(shape := (*shape, x.shape[-1])) > LONG_CALL:
        return np.broadcast_to(x, shape)
    copy = np.empty(shape, x.dtype)
    copy[...] = x
    return copy


def _sum(axes: tuple[int, ...], x: Array) -> Array:
    if x.size > LONG_CALL and x.shape[-1] == 1 and axes == (x.ndim - 2,) and 1 < x.shape[-2] <= SHORT_AXIS:
        return reduce(np.add, np.moveaxis(x, -2, 0))
    return np.add.reduce(x, axes)


def _take(x: Array, index: Array) -> Array:
    flat = x.reshape(-1, x.shape[-1])
    is_valid = (index >= 0) & (index < len(flat))
    position = np.where(is_valid, index, 0).astype(np.intp)
    if index.shape[-1] == 1:
        taken = flat.take(position[..., 0], axis=0)
    else:
        taken = flat[position, np.arange(flat.shape[1])]
    return taken if is_valid.all() else np.where(is_valid, taken, np.nan)


def _scatter(shape: Shape, *pairs: Array) -> Array:
    size, batch = math.prod(shape), max(x.shape[-1] for x in pairs)
    total = np.zeros(size * batch)
    for x, index in zip(pairs[::2], pairs[1::2], strict=True):
        position = np.where((index >= 0) & (index < size), index, 0).astype(np.intp) * batch + np.arange(batch)
        np.add.at(total, position.ravel(), np.broadcast_to(x, position.shape).ravel())
    return total.reshape(*shape, batch)


def _as_slice(places: Array) -> Array | slice:
    """Flat positions as a slice, if they follow one another."""
    is_run = places[-1] - places[0] + 1 == len(places) and (len(places) < 3 or (places[1:] - places[:-1] == 1).all())
    return slice(places[0], places[-1] + 1) if is_run else places


class _Places:
    """A constant index as flat positions."""

    def __init__(self, index: Expr) -> None:
        self.flat = _as_slice(index.value.ravel().astype(np.intp))

    @cached_property
    def grouped(self) -> tuple[Array | slice, Callable[[Array], Array] | None]:
        return (self.flat, None) if isinstance(self.flat, slice) else _grouped_sum(self.flat)


def _known_places(index: Expr, size: int) -> _Places | None:
    """If the index is constant and in range."""
    if not index.is_constant or not index.size or not 0 <= bounds(index)[0] <= bounds(index)[1] < size:
        return None
    found = index.prepared or _Places(index)
    index.prepared = found if index.size <= LONG_CALL else None  # a long one would only hold memory
    return found


def _prepare_take(node: Expr) -> Callable[..., Array] | None:
    (whole, index), shape = node.args, (*node.shape, -1)
    if (known := _known_places(index, size := whole.size)) is None:
        return None
    if isinstance(places := known.flat, np.ndarray):
        places = places.reshape(node.shape)
        return lambda x, _: x.reshape(size, -1).take(places, 0)
    if whole.ndim == 1 and node.ndim < 2:
        key = places if node.ndim else places.start
        return lambda x, _: x[key]
    return lambda x, _: x.reshape(size, -1)[places].reshape(shape)


def _prepare_scatter(node: Expr) -> Callable[..., Array] | None:
    """Values that share a place are summed in sorted order, which is far quicker than `np.add.at`."""
    plans, is_written = [], np.zeros(node.size, bool)
    for position in range(0, len(node.args), 2):
        if (index := node.args[position + 1]).size:
            if (known := _known_places(index, node.size)) is None:
                return None
            places, add_up = known.grouped
            plans.append((position, places, add_up, np.count_nonzero(is_written[places])))
            is_written[places] = True

    def scatter(*pairs: Array) -> Array:
        total = np.zeros((node.size, max([x.shape[-1] for x in pairs])))
        for position, places, add_up, overlaps in plans:
            rows = pairs[position].reshape(-1, pairs[position].shape[-1])
            rows = rows if add_up is None else add_up(rows)
            total[places] = total[places] + rows if overlaps else rows
        return total.reshape(*node.shape, total.shape[1])

    return scatter


def _grouped_sum(places: Array) -> tuple[Array | slice, Callable[[Array], Array] | None]:
    """The distinct places, and a function that sums the rows for each; None if each has just one."""
    order = np.argsort(places, kind="stable")
    starts = np.flatnonzero(np.append(True, places[order[1:]] != places[order[:-1]]))
    if len(starts) == len(places):
        return places, None
    distinct, counts = places[order[starts]], np.append(starts[1:], len(places)) - starts
    alike = [np.flatnonzero(counts == count) for count in np.flatnonzero(np.bincount(counts))]
    tables = [order[starts[same] + np.arange(counts[same[0]])[:, None]] for same in alike]
    is_few = len(starts) <= FEW_PLACES and len(places) <= LONG_CALL
    members = (distinct[:, None] == places).astype(float) if is_few else None

    def add_up(rows: Array) -> Array:
        """A product is quickest for a few places, but spreads NaN. `reduceat` is one call, but slow for each number."""
        if members is not None and math.isfinite((sums := members @ rows).sum()):
            return sums
        if len(tables) == 1:
            return rows.take(tables[0], 0).sum(0)
        if rows.size < LONG_CALL * len(tables):
            return np.add.reduceat(rows.take(order, 0), starts)
        sums = np.empty((len(starts), rows.shape[1]))
        for same, table in zip(alike, tables, strict=True):
            sums[same] = rows.take(table, 0).sum(0) if len(table) > 1 else rows.take(table[0], 0)
        return sums

    return _as_slice(distinct), add_up


def _rank(x: Array) -> Array:
    """From 1 for the smallest. Ties share the mean of their ranks."""
    order = np.argsort(x, axis=-2)
    ordered = np.take_along_axis(x, order, axis=-2)
    n = x.shape[-2]
    place = np.arange(1.0, n + 1)[:, None]
    starts = np.where(np.diff(ordered, axis=-2, prepend=np.nan) == 0, 1, place)
    ends = np.where(np.diff(ordered, axis=-2, append=np.nan) == 0, n, place)
    first, last = np.maximum.accumulate(starts, axis=-2), np.flip(np.minimum.accumulate(np.flip(ends, -2), axis=-2), -2)
    ranks = np.empty(x.shape)
    np.put_along_axis(ranks, order, (first + last) / 2, axis=-2)
    return ranks


def _on_matrices(function: Callable[..., Array]) -> Callable[..., Array]:
    """Adapt a function of stacked matrices, which wants the batch before the matrix axes."""

    def compute(*arrays: Array) -> Array:
        result = function(*[x.swapaxes(-1, -3).swapaxes(-1, -2) for x in arrays])
        return result.swapaxes(-1, -2).swapaxes(-1, -3)

    return compute


def _nan_where_singular(function: Callable[..., Array], *stacks: Array) -> Array:
    """NumPy fails a whole stack for one bad matrix, so halve the stack until the bad ones are found."""
    try:
        return function(*stacks)
    except np.linalg.LinAlgError:
        batch = np.broadcast_shapes(*(x.shape[:-2] for x in stacks))
        shape, count = batch + stacks[-1].shape[-2:], math.prod(batch)
        if count == 1:
            return np.full(shape, np.nan)
        flat = [np.broadcast_to(x, batch + x.shape[-2:]).reshape(count, *x.shape[-2:]) for x in stacks]
        halves = (slice(None, count // 2), slice(count // 2, None))
        return np.concatenate([_nan_where_singular(function, *(x[h] for x in flat)) for h in halves]).reshape(shape)


def _cholesky(x: Array) -> Array:
    """For many small matrices, a column at a time across the whole batch."""
    n = x.shape[-2]
    if n == 1:
        return np.sqrt(np.where(x > 0, x, np.nan))
    if n and (n > SMALL_SIDE or x.shape[-1] < LONG_BATCH):
        return _on_matrices(lambda stack: _nan_where_singular(np.linalg.cholesky, stack))(x)
    factor = np.zeros(x.shape)
    for j in range(n):
        column = x[..., j:, j, :]
        if j:
            column = column - np.einsum("...ikb,...kb->...ib", factor[..., j:, :j, :], factor[..., j, :j, :])
        factor[..., j:, j, :] = column / np.sqrt(column[..., :1, :])
    is_sound = factor[..., -1:, -1:, :] > 0
    return factor if is_sound.all() else np.where(is_sound, factor, np.nan)


def _matmul(a: Array, b: Array) -> Array:
    if a.shape[-2] == 1:  # an outer product, at which BLAS is slow
        return a * b
    if a.ndim == b.ndim == 3 and a.shape[-1] == 1:  # one product serves the whole batch
        return (a[..., 0] @ b.reshape(len(b), b.shape[1] * b.shape[2])).reshape(len(a), *b.shape[1:])
    if a.ndim == b.ndim == 3 and b.shape[-1] == 1:
        return b[..., 0].T @ a
    return _on_matrices(np.matmul)(a, b)


def _solve_triangular(transposed: bool, factor: Array, b: Array) -> Array:
    """Substitution, a row at a time and across the whole batch."""
    if (n := factor.shape[-2]) == 1:
        return b / factor
    x = np.empty((*_matrix_shape(factor.shape[:-1], b.shape[:-1]), max(factor.shape[-1], b.shape[-1])))
    for i in reversed(range(n)) if transposed else range(n):
        done = slice(i + 1, n) if transposed else slice(0, i)
        row = factor[..., done, i, :] if transposed else factor[..., i, done, :]
        known = np.einsum("...jb,...jkb->...kb", row, x[..., done, :, :]) if row.size else 0
        x[..., i, :, :] = (b[..., i, :, :] - known) / factor[..., i, i, None, :]
    return x


def _matrix_shape(a: Shape, b: Shape) -> Shape:
    return (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


def _matmul_pullbacks(g: Expr, node: Expr, positions: Sequence[int], _: bool) -> list[Expr | None]:
    """A matrix times its own transpose needs only one product."""
    (a, b), swap = node.args, matrices.swap
    if len(positions) == 2 and swap(a) is b:
        return [None, b @ (g + swap(g))] if a.op == "transpose" else [(g + swap(g)) @ a, None]
    return [swap(a) @ g if position else g @ swap(b) for position in positions]


def _cholesky_pullback(g: Expr, factor: Expr, _: int = 0) -> Expr:
    """Murray (2016), "Differentiation of the Cholesky decomposition", for a symmetric argument.

    The closed form takes 4 n³ operations. By halves, with the factor as [[A, 0], [B, C]], it takes about n³.
    """
    swap, solve, n = matrices.swap, matrices.solve_triangular, factor.shape[-1]
    if n <= HALVED_SIDE or factor.ndim > 2:
        inner = (swap(factor) @ matrices.lower(g)) * (np.tri(n) - np.eye(n) / 2)
        half = solve(factor, swap(solve(factor, inner, True)), True)
        return 0.5 * (half + swap(half))
    top, bottom, places = slice(n // 2), slice(n // 2, n), arrays.positions(factor.shape)
    a, b = factor[top, top], factor[bottom, top]
    last = _cholesky_pullback(g[bottom, bottom], factor[bottom, bottom])
    side = solve(a, swap(0.5 * g[bottom, top] - last @ b), True)
    first = _cholesky_pullback(g[top, top] - 2 * (side @ b), a)
    blocks = (first, top, top), (side, top, bottom), (swap(side), bottom, top), (last, bottom, bottom)
    return arrays.scatter(factor.shape, [(block, places[rows, columns]) for block, rows, columns in blocks])


def _solve_triangular_pullback(g: Expr, x: Expr, position: int) -> Expr:
    (transposed,), (factor, _) = x.attrs, x.args
    back = matrices.solve_triangular(factor, g, not transposed)
    return back if position else -matrices.lower(x @ matrices.swap(back) if transposed else back @ matrices.swap(x))


def _solve_pullback(g: Expr, x: Expr, position: int) -> Expr:
    back = apply("solve", matrices.swap(x.args[0]), g)
    return back if position else -back @ matrices.swap(x)


def _row(
    name: str,
    shape: Callable[..., Shape],
    compute: Callable[..., Array],
    pullback: Callable[[Expr, Expr, int], Expr | None] | None = None,
    **facts: Any,
) -> None:
    OPERATIONS[name] = Operation(shape, compute, pullback=pullback, **facts)


_smooth = partial(_row, smoothness="smooth")
_linear = partial(_smooth, linear_in=(0,))
_view = partial(_linear, is_view=True, bounds=intervals.same)
_matrix = partial(_smooth, core_axes=2, cost=lambda node: node.size * node.args[0].shape[-1])

# fmt: off
_view("reshape", lambda shape, x: shape, lambda shape, x: x.reshape(*shape, x.shape[-1]),
      lambda g, node, _: g.reshape(node.args[0].shape),
      prepare=lambda node: methodcaller("reshape", (*node.shape, -1)) if node.size else None)
_view("broadcast", lambda shape, x: shape, _broadcast, lambda g, *_: g)
_view("transpose", lambda axes, x: tuple(x[axis] for axis in axes), lambda axes, x: x.transpose(*axes, len(axes)),
      lambda g, node, _: arrays.transpose(g, tuple(np.argsort(node.attrs[0]))))
_linear("sum", _reduced, _sum, lambda g, node, _: _spread(g, node),
        bounds=intervals.same_sign, values="closed")
_row("max", _reduced, lambda axes, x: x.max(axes, initial=-np.inf), _max_pullback,
     bounds=intervals.same, values="closed", smoothness="kinked")

# take(x, index) reads x's elements by their flat position; one out of range gives NaN.
_view("take", lambda x, index: index, _take,
      lambda g, node, position: None if position else arrays.scatter(node.args[0].shape, [(g, node.args[1])]),
      prepare=_prepare_take, cost=lambda node: SPECIAL_COST * node.size)
# scatter(x1, index1, x2, index2, ...) adds each x into zeros at its flat positions.
_smooth("scatter", lambda shape, *pairs: shape, _scatter,
        lambda g, node, position: None if position % 2 else apply("take", g, node.args[position + 1]),
        prepare=_prepare_scatter, values="closed",
        cost=lambda node: node.size + SPECIAL_COST * sum(index.size for index in node.args[1::2]))

# These four run along the last axis. A shear's attribute is a `linalg.Shears`.
_smooth("shear", lambda shears, x: x, lambda shears, x: np.moveaxis(shears(np.moveaxis(x, -2, 0)), 0, -2),
        lambda g, node, _: apply("shear", g, attrs=(node.attrs[0].transposed,)),
        core_axes=1, cost=lambda node: node.size * node.attrs[0].entries / node.shape[-1] * SPECIAL_COST)
_linear("cumsum", lambda x: x, lambda x: x.cumsum(-2), lambda g, *_: g[..., ::-1].cumsum(-1)[..., ::-1],
        core_axes=1, bounds=intervals.same_sign, values="closed")
_row("argmax", lambda x: x[:-1], lambda x: x.argmax(-2).astype(float), core_axes=1, values="integer")
_row("rank", lambda x: x, _rank, core_axes=1)

# These take matrices, or stacks of them. A failed factorisation gives NaN.
_matrix("matmul", _matrix_shape, _matmul, pullbacks=_matmul_pullbacks, linear_in=(0, 1))
_matrix("cholesky", lambda x: x, _cholesky, _cholesky_pullback, domain=intervals.EMPTY)
_matrix("from_cholesky", lambda x: x, _on_matrices(lambda x: x @ x.swapaxes(-1, -2)),
        lambda g, node, _: (g + matrices.swap(g)) @ node.args[0])
_matrix("solve_triangular", lambda _, a, b: _matrix_shape(a, b), _solve_triangular, _solve_triangular_pullback,
        linear_in=(1,))
_matrix("solve", _matrix_shape, _on_matrices(lambda a, b: _nan_where_singular(np.linalg.solve, a, b)), _solve_pullback,
        linear_in=(1,))
# fmt: on

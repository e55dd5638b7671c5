"""NumPy's functions for reshaping, joining and reducing arrays, on expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..runtime.errors import ModelError
from .elementwise import broadcast_shapes, exp, finite_shift, log, logical_not, negative, sqrt, square
from .expr import Axis, Expr, Operand, Shape
from .node import apply, constant, wrap


def _axes(axis: Axis, x: Expr) -> tuple[int, ...]:
    try:
        return tuple(range(x.ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    except (ValueError, TypeError):
        raise ModelError(f"{x!r} has shape {x.shape}, so it has no axis {axis!r}.") from None


def positions(shape: Shape) -> np.ndarray:
    """The flat position of each element."""
    return np.arange(math.prod(shape), dtype=float).reshape(shape)


def subscripts(flat: np.ndarray, shape: Shape) -> tuple[np.ndarray, ...]:
    """Of flat positions, for each axis. NumPy 2.4's `unravel_index` is wrong on a column of over 8,192 of them."""
    return tuple(x.reshape(np.shape(flat)) for x in np.unravel_index(np.ravel(flat), shape))


def reshape(x: Operand, shape: int | Sequence[int]) -> Expr:
    """The same elements in another shape, in which one length may be -1."""
    x = constant(x)
    wanted = tuple(map(int, shape)) if isinstance(shape, Sequence) else (int(shape),)
    if wanted.count(-1) == 1 and 0 not in wanted:
        wanted = tuple(x.size // -math.prod(wanted) if n == -1 else n for n in wanted)
    if math.prod(wanted) != x.size or [n for n in wanted if n < 0]:
        raise ModelError(f"{x!r} has shape {x.shape}, whose {x.size} elements cannot take the shape {shape}.")
    return x if wanted == x.shape else apply("reshape", x, attrs=(wanted,))


def broadcast_to(x: Operand, shape: Sequence[int]) -> Expr:
    x, shape = constant(x), tuple(shape)
    if x.shape == shape:
        return x
    if broadcast_shapes(x.shape, shape) != shape:
        raise ModelError(f"{x!r} has shape {x.shape}, which cannot be broadcast to {shape}.")
    return apply("broadcast", x, attrs=(shape,))


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Expr:
    x = constant(x)
    order = tuple(reversed(range(x.ndim))) if axes is None else tuple(map(int, _axes(tuple(axes), x)))
    if len(order) != x.ndim:
        raise ModelError(f"{x!r} has {x.ndim} axes, but the order {axes} names {len(order)}.")
    return apply("transpose", x, attrs=(order,))


def moveaxis(x: Operand, source: int, destination: int) -> Expr:
    x = constant(x)
    order = list(range(x.ndim))
    order.insert(_axes(destination, x)[0], order.pop(_axes(source, x)[0]))
    return transpose(x, order)


def take(x: Operand, flat_positions: Operand) -> Expr:
    """Elements by their position in the flattened array."""
    return apply("take", x, flat_positions)


def scatter(shape: Shape, pairs: Sequence[tuple[Operand, Operand]]) -> Expr:
    """Zeros, into which each pair's values are added at its flat positions."""
    operands: list[Expr] = []
    for values, flat_positions in pairs:
        index = constant(flat_positions)
        operands += [broadcast_to(values, index.shape), index]
    return apply("scatter", *operands, attrs=(shape,))


def concatenate(parts: Sequence[Operand], axis: int = 0) -> Expr:
    """Join arrays along an axis that they already have. A scalar counts as an array of one element."""
    parts = [x if x.ndim else reshape(x, 1) for x in map(constant, parts)]
    if not parts:
        raise ModelError("There is nothing to join: give at least one expression.")
    (axis,) = _axes(axis, parts[0])
    if len(parts) == 1:
        return parts[0]
    others = [(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in parts]
    if len(set(others)) > 1:
        shapes = ", ".join(map(str, dict.fromkeys(x.shape for x in parts)))
        raise ModelError(f"Shapes {shapes} cannot be joined along axis {axis}: their other axes must agree.")
    ends = np.cumsum([x.shape[axis] for x in parts])
    shape = (*parts[0].shape[:axis], int(ends[-1]), *parts[0].shape[axis + 1 :])
    places = np.split(positions(shape), ends[:-1], axis)
    return scatter(shape, [(x, wrap(place)) for x, place in zip(parts, places, strict=True)])


def stack(parts: Sequence[Operand], axis: int = 0) -> Expr:
    """Join arrays along a new axis. They are broadcast to one shape first."""
    parts = [constant(x) for x in parts]
    if not parts:
        raise ModelError("There is nothing to stack: give at least one expression.")
    shape = broadcast_shapes(*dict.fromkeys(x.shape for x in parts))
    if not -len(shape) - 1 <= axis <= len(shape):
        raise ModelError(f"Arrays of shape {shape} cannot be stacked along axis {axis}.")
    axis %= len(shape) + 1
    whole = (*shape[:axis], len(parts), *shape[axis:])
    places = np.moveaxis(positions(whole), axis, 0)
    return scatter(whole, [(x, wrap(place)) for x, place in zip(parts, places, strict=True)])


def keep_axes(reduced: Expr, axes: tuple[int, ...], shape: Shape) -> Expr:
    """A reduction of an array of `shape`, shaped to broadcast against that array."""
    if axes == tuple(range(len(axes))):
        return reduced
    return reshape(reduced, [1 if axis in axes else n for axis, n in enumerate(shape)])


def _reduce(op: str, x: Operand, axis: Axis, keepdims: bool) -> Expr:
    x = constant(x)
    axes = tuple(range(x.ndim) if axis is None else sorted(_axes(axis, x)))
    reduced = apply(op, x, attrs=(axes,)) if axes else x
    return reshape(reduced, [1 if i in axes else n for i, n in enumerate(x.shape)]) if keepdims else reduced


def sum(x: Operand, axis: Axis = None, keepdims: bool = False) -> Expr:
    """The sum along an axis, or of all the elements."""
    return _reduce("sum", x, axis, keepdims)


def prod(x: Operand, axis: Axis = None, keepdims: bool = False) -> Expr:
    """The product along an axis, or of all the elements."""
    x = constant(x)
    axes = _axes(axis, x)
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    rows = transpose(x, [*axes, *(i for i in range(x.ndim) if i not in axes)])
    rows = reshape(rows, (math.prod(x.shape[i] for i in axes), math.prod(shape)))
    odd = broadcast_to(1, rows.shape[1:])
    while len(rows):  # by halves, which needs no division in the derivative, and so is right where an element is 0
        half = len(rows) // 2
        odd = odd * rows[-1] if len(rows) % 2 else odd
        rows = rows[:half] * rows[half : 2 * half]
    return reshape(odd, shape)


def sum_to(x: Expr, shape: Shape) -> Expr:
    """Undo broadcasting: add up the elements of `x` that share an element of an array of `shape`."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    leading = x.ndim - len(shape)
    return reshape(sum(x, tuple(i for i, n in enumerate(x.shape) if i < leading or n != padded[i])), shape)


def max(x: Operand, axis: Axis = None, keepdims: bool = False) -> Expr:
    """The largest element along an axis. For the larger of two arrays, use `maximum`."""
    if isinstance(axis, Expr | np.ndarray | float):
        raise ModelError("The second argument of min and max is an axis. To compare, use ig.minimum or ig.maximum.")
    return _reduce("max", x, axis, keepdims)


def min(x: Operand, axis: Axis = None, keepdims: bool = False) -> Expr:
    """The smallest element along an axis. For the smaller of two arrays, use `minimum`."""
    return -max(negative(x), axis, keepdims)


def any(x: Operand, axis: Axis = None) -> Expr:
    return sum(constant(x) != 0, axis) > 0


def all(x: Operand, axis: Axis = None) -> Expr:
    return sum(logical_not(x), axis) == 0


def mean(x: Operand, axis: Axis = None, keepdims: bool = False) -> Expr:
    """The average along an axis, or of all the elements. For a posterior mean, use `post.mean(x)`."""
    x = constant(x)
    return sum(x, axis, keepdims) / math.prod(x.shape[i] for i in _axes(axis, x))


def var(x: Operand, axis: Axis = None, ddof: int = 0, keepdims: bool = False) -> Expr:
    x = constant(x)
    count = math.prod(x.shape[i] for i in _axes(axis, x))
    return sum(square(x - mean(x, axis, keepdims=True)), axis, keepdims) / (count - ddof)


def std(x: Operand, axis: Axis = None, ddof: int = 0, keepdims: bool = False) -> Expr:
    return sqrt(var(x, axis, ddof, keepdims))


def logsumexp(x: Operand, axis: Axis = None, keepdims: bool = False) -> Expr:
    """log(sum(exp(x))) along an axis, or over all the elements, without overflow."""
    x = constant(x)
    shift = finite_shift(max(x, axis))
    total = shift + log(sum(exp(x - keep_axes(shift, tuple(sorted(_axes(axis, x))), x.shape)), axis))
    return reshape(total, [1 if i in _axes(axis, x) else n for i, n in enumerate(x.shape)]) if keepdims else total


def softmax(x: Operand, axis: Axis = -1) -> Expr:
    """exp(x), scaled to sum to 1 along an axis: probabilities from log odds."""
    x = constant(x)
    return exp(x - logsumexp(x, axis, keepdims=True))  # as an exponential, so that its log simplifies


def _along(op: str, x: Operand, axis: int | None) -> Expr:
    """An operation on the last axis, run along any other."""
    last = reshape(x, -1) if axis is None else moveaxis(x, axis, -1)
    result = apply(op, last)
    return moveaxis(result, -1, axis) if axis is not None and result.ndim == last.ndim else result


def cumsum(x: Operand, axis: int | None = None) -> Expr:
    """Running totals along an axis, or over the flattened array."""
    return _along("cumsum", x, axis)


def argmax(x: Operand, axis: int | None = None) -> Expr:
    """The position of the largest element along an axis, or in the flattened array."""
    return _along("argmax", x, axis)


def argmin(x: Operand, axis: int | None = None) -> Expr:
    """The position of the smallest element along an axis, or in the flattened array."""
    return argmax(negative(x), axis)


def rank(x: Operand, axis: int = -1) -> Expr:
    """Ranks along an axis, from 1 for the smallest. Ties share the mean of their ranks."""
    return _along("rank", x, axis)


def diff(x: Operand, n: int = 1, axis: int = -1) -> Expr:
    """The differences between neighbours along an axis, taken `n` times over."""
    if n < 0:
        raise ModelError(f"diff cannot take {n} differences. If that is an axis, write axis={n}.")
    x = moveaxis(x, axis, -1)
    for _ in range(n):
        x = x[..., 1:] - x[..., :-1]
    return moveaxis(x, -1, axis)

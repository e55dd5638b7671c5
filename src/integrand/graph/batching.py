"""Expressions at many values of one variable at once, along a new first axis, with no copy of the graph for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..runtime.errors import ModelError
from .arrays import broadcast_to, scatter, take, transpose
from .elementwise import where
from .expr import Expr, Shape
from .facts import bounds
from .node import apply, dependents, wrap


def at_each(roots: Sequence[Expr], x: Expr, values: Expr) -> list[Expr]:
    """`values` has shape (count, *x.shape)."""
    return batched(roots, {x: values}, values.shape[0])


def batched(roots: Sequence[Expr], values: Mapping[Expr, Expr], count: int) -> list[Expr]:
    """The same for several variables, which move together."""
    new = {x: _compacted(batch) for x, batch in values.items()} if roots else {}
    for node in dependents(roots, new):
        if node not in new:
            new[node] = _compacted(_batched(node, new, count))
    return [new[root] if root in new else broadcast_to(root, (count, *root.shape)) for root in roots]


def _compacted(node: Expr) -> Expr:
    """A constant that repeats itself along an axis becomes a broadcast, so that work on it is done once."""
    if not node.is_constant or not node.size:
        return node
    value = (node if node.compact is None else node.compact).value
    for axis in range(value.ndim):
        if value.shape[axis] > 1 and (value == (first := value.take([0], axis))).all():
            value = first
    return node if value.size == node.size else broadcast_to(wrap(value), node.shape)


def _reshaped(x: Expr, shape: Shape) -> Expr:
    """As `reshape`, but a broadcast stays one when only axes of length 1 come or go."""
    if x.compact is None or [n for n in shape if n != 1] != [n for n in x.shape if n != 1]:
        return x.reshape(shape)
    padded = (1,) * (x.ndim - x.compact.ndim) + x.compact.shape
    lengths = iter([small for small, n in zip(padded, x.shape, strict=True) if n != 1])
    return broadcast_to(x.compact.reshape([1 if n == 1 else next(lengths) for n in shape]), shape)


def _batched(node: Expr, new: Mapping[Expr, Expr], count: int) -> Expr:
    op, first, shape = node.op, node.args[0], (count, *node.shape)

    def aligned(arg: Expr) -> Expr:
        return _reshaped(new[arg], (count, *[1] * (node.ndim - arg.ndim), *arg.shape)) if arg in new else arg

    def shifted(index: Expr, size: int) -> Expr:
        """Flat positions in `count` arrays of `size`, laid end to end."""
        starts = wrap(np.arange(count).reshape(-1, *[1] * index.ndim) * size)
        low, high = bounds(index := new.get(index, index))
        return (
            index + starts
            if low >= 0 and high < size
            else where((index >= 0) & (index < size), index + starts, -np.inf)
        )

    if op == "reshape":
        return _reshaped(new[first], shape)
    if op == "broadcast":
        return broadcast_to(aligned(first), shape)
    if op == "transpose":
        return transpose(new[first], [0, *(axis + 1 for axis in node.attrs[0])])
    if op in ("sum", "max"):
        return apply(op, new[first], attrs=(tuple(axis + 1 for axis in node.attrs[0]),))
    if op == "take":
        index = shifted(node.args[1], first.size) if first in new else new[node.args[1]]
        return broadcast_to(take(new.get(first, first), index if index.compact is None else index.compact), shape)
    if op == "scatter":
        pairs = zip(node.args[::2], node.args[1::2], strict=True)
        return scatter(shape, [(new.get(part, part), shifted(index, node.size)) for part, index in pairs])
    if node.operation.batched is not None:
        return node.operation.batched(node, new, count)
    if node.operation.core_axes is None:
        raise ModelError(f"{node!r} cannot be computed for many values at once.")
    return apply(op, *map(aligned, node.args), attrs=node.attrs)

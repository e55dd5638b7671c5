"""Expressions at many values of one variable at once, along a new first axis, with no copy of the graph for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ... import graph as g
from ...graph import Expr


def at_each(roots: Sequence[Expr], x: Expr, values: Expr) -> list[Expr]:
    """`values` has shape (count, *x.shape), and each root must depend on x."""
    new = {x: _compacted(values)}
    for node in g.dependents(roots, [x]):
        if node is not x:
            new[node] = _compacted(_batched(node, new, values.shape[0]))
    return [new[root] for root in roots]


def _compacted(node: Expr) -> Expr:
    """A constant that repeats itself along an axis becomes a broadcast, so that work on it is done once."""
    if not node.is_constant or not node.size:
        return node
    value = (node if node.compact is None else node.compact).value
    for axis in range(value.ndim):
        if np.all(value == (first := value.take([0], axis))):
            value = first
    return g.broadcast_to(g.wrap(value), node.shape)


def _reshaped(x: Expr, shape: g.Shape) -> Expr:
    """As `reshape`, but a broadcast stays one when only axes of length 1 come or go."""
    if x.compact is None or [n for n in shape if n != 1] != [n for n in x.shape if n != 1]:
        return x.reshape(shape)
    padded = (1,) * (x.ndim - x.compact.ndim) + x.compact.shape
    lengths = iter([small for small, n in zip(padded, x.shape, strict=True) if n != 1])
    return g.broadcast_to(x.compact.reshape([1 if n == 1 else next(lengths) for n in shape]), shape)


def _batched(node: Expr, new: Mapping[Expr, Expr], count: int) -> Expr:
    op, first, shape = node.op, node.args[0], (count, *node.shape)

    def aligned(arg: Expr) -> Expr:
        return _reshaped(new[arg], (count, *[1] * (node.ndim - arg.ndim), *arg.shape)) if arg in new else arg

    def shifted(index: Expr, size: int) -> Expr:
        """Flat positions in `count` arrays of `size`, laid end to end."""
        index = g.broadcast_to(new.get(index, index), (count, *index.shape))
        starts = np.arange(count).reshape(-1, *[1] * (index.ndim - 1)) * size
        return g.where((index >= 0) & (index < size), index + starts, -np.inf)

    if op == "reshape":
        return _reshaped(new[first], shape)
    if op == "broadcast":
        return g.broadcast_to(aligned(first), shape)
    if op == "transpose":
        return g.transpose(new[first], [0, *(axis + 1 for axis in node.attrs[0])])
    if op in ("sum", "max"):
        return g.apply(op, new[first], attrs=(tuple(axis + 1 for axis in node.attrs[0]),))
    if op == "take":
        index = shifted(node.args[1], first.size) if first in new else new[node.args[1]]
        return g.broadcast_to(g.take(new.get(first, first), index if index.compact is None else index.compact), shape)
    if op == "scatter":
        pairs = zip(node.args[::2], node.args[1::2], strict=True)
        return g.scatter(shape, [(new.get(part, part), shifted(index, node.size)) for part, index in pairs])
    return g.apply(op, *[new[first]] if op == "argmax" else map(aligned, node.args), attrs=node.attrs)

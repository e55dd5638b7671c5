"""Which elements of its arguments each element of a node can read.

Every element carries a row of numeric labels, and a node's element gets the largest of each label among the elements
that it may read. An operation that declares nothing is taken to read everything.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from .expr import Array, Expr
from .facts import bounds
from .patterns import guard, is_fixed_view
from .products import sources

MAX_BOX = 32  # an unknown index that can read more elements counts as reading them all
MAX_DEPTH = 10
NOWHERE = -np.inf


def carried(node: Expr, found: dict[Expr, Array]) -> Array:
    """The labels of a node's elements, from those that `found` has for its arguments."""
    parts = [_through(node, position, found[arg]) for position, arg in enumerate(node.args) if arg in found]
    return np.broadcast_to(np.maximum.reduce(np.broadcast_arrays(*parts)), (node.size, parts[0].shape[-1]))


def _through(node: Expr, position: int, ends: Array) -> Array:
    """The labels that an argument gives to the elements of a node."""
    op, arg, count = node.op, node.args[position], ends.shape[1]
    shaped = ends.reshape(*arg.shape, count)
    if op == "take" and position == 1:
        return ends
    if node.operation.is_elementwise or is_fixed_view(node):
        return ends[sources(node, position)]
    if op == "take":
        low, high = (np.clip(end, 0, arg.size - 1).astype(np.intp) for end in _index_ends(node.args[1]))
        if (width := np.max(high - low) + 1) <= MAX_BOX:
            return reduce(np.maximum, (ends[np.minimum(low + k, high)] for k in range(width)))
    if op in ("sum", "max"):
        return shaped.max(node.attrs[0], initial=NOWHERE).reshape(-1, count)
    if op == "cumsum":
        return np.maximum.accumulate(shaped, -2).reshape(-1, count)
    if op == "scatter" and position % 2 == 0 and node.args[position + 1].is_constant:
        result = np.full((node.size, count), NOWHERE)
        np.maximum.at(result, node.args[position + 1].value.ravel().astype(np.intp), ends)
        return result
    if op == "matmul":
        mixed = shaped.max(-3 if position else -2, keepdims=True, initial=NOWHERE)
    elif node.operation.core_axes == 2:
        mixed = shaped.max(-3 if position else (-3, -2), keepdims=True)
    else:
        mixed = ends.max(0)
    return np.broadcast_to(mixed, (*node.shape, count)).reshape(-1, count)


def _index_ends(index: Expr, depth: int = MAX_DEPTH) -> Array:
    """The least and greatest flat position that each element of an index can read, as two rows."""

    def part(position: int) -> Array:
        return _index_ends(index.args[position], depth - 1)[:, sources(index, position)]

    if index.is_constant:
        return np.tile(index.value.ravel(), (2, 1))
    if depth and is_fixed_view(index):
        return part(0)
    if depth and index.op == "add":
        return part(0) + part(1)
    if depth and guard(index) is not None:  # a position of -inf reads nothing
        return part(1)
    return np.repeat(np.reshape(bounds(index), (2, 1)), index.size, axis=1)

"""Which elements of an unknown each term of a log density can depend on.

The answer for a term is a box: along each axis of the unknown, the first and last place that it reads. A box may hold
elements that the term ignores, but never misses one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...graph.products import is_fixed_view, sources

MAX_BOX = 32  # a term that reads more elements counts as reading them all
MAX_DEPTH = 10
NOWHERE = -np.inf


def summands(densities: Iterable[Expr], x: Expr) -> tuple[list[Expr], list[Expr]]:
    """Arrays whose elements add up to all those of the densities, with sums undone: those with x, and those without."""
    pending = [(g.wrap(1), density) for density in densities]
    active, mine, others = g.dependents([density for _, density in pending], [x]), [], []
    while pending:
        weight, node = pending.pop()
        op, args = node.op if node.size == 1 or node.op == "sum" else None, node.args
        if node not in active:
            others.append(weight * node)
        elif op in ("sum", "add"):
            pending += [(weight, arg) for arg in args]
        elif op in ("subtract", "negative"):
            pending += [(weight, arg) for arg in args[:-1]] + [(-weight, args[-1])]
        elif op == "multiply" and (args[0] not in active or args[1] not in active):
            fixed, moving = args[::-1] if args[0] in active else args
            pending.append((weight * fixed.reshape(()), moving))
        else:
            mine.append(weight * node)
    return mine or [0 * x], others  # a uniform prior may have simplified away


@dataclass(frozen=True)
class Reach:
    x: Expr
    terms: Sequence[Expr]

    @cached_property
    def boxes(self) -> list[tuple[Array, Array]]:
        """For each term, the first and last places, as (elements, axes). An element that reads nothing gets place 0."""
        x = self.x
        places = np.indices(x.shape or (1,), float).reshape(-1, x.size).T
        found = {x: np.concatenate([-places, places], 1)}  # with the first places negated, a union is a maximum
        for node in g.dependents(self.terms, [x]):
            if node is not x:
                found[node] = _carried(node, found)
        ends = [np.where(found[term] > NOWHERE, np.abs(found[term]), 0).astype(np.intp) for term in self.terms]
        return [(end[:, : places.shape[1]], end[:, places.shape[1] :]) for end in ends]

    @cached_property
    def widths(self) -> g.Shape:
        """Of the largest box. Elements this far apart along any axis are conditionally independent."""
        widths = np.max([(last - first).max(0, initial=0) + 1 for first, last in self.boxes], axis=0)
        return tuple(map(int, widths)) if math.prod(widths) <= MAX_BOX else self.x.shape

    @property
    def colour_count(self) -> int:
        return math.prod(self.widths)

    def colours(self) -> Array:
        """A number for each element. No term reads two elements of one colour."""
        places = np.indices(self.x.shape or (1,)).reshape(-1, self.x.size)
        return np.asarray(np.ravel_multi_index(tuple(places), self.widths, mode="wrap"))

    def local(self, terms: Sequence[Expr], batch: g.Shape = ()) -> Expr:
        """For each element of x, flattened, the sum of the terms that may read it. `terms` may have a batch axis."""
        size, total = self.x.size, g.wrap(0)
        for term, box in zip(terms, self.boxes, strict=True):
            for owners in self._owners(*box):
                total = total + _summed_by(term, owners, size, batch)
        return g.broadcast_to(total, (*batch, size))

    def _owners(self, first: Array, last: Array) -> Iterator[Array]:
        """For each place in a box, the element there; -1 where a term's box is too small to have that place."""
        for offset in np.ndindex(*(last - first).max(0, initial=0) + 1):
            owners = np.ravel_multi_index(tuple((first + offset).T), self.x.shape or (1,), mode="clip")
            yield np.where((first + offset <= last).all(1), owners, -1)


def _summed_by(term: Expr, owners: Array, size: int, batch: g.Shape) -> Expr:
    each = len(owners) // size
    if np.array_equal(owners, np.repeat(np.arange(size), each)):
        return term.reshape(*batch, size, each).sum(-1) if each > 1 else term.reshape(*batch, size)
    rows, kept = term.reshape(*batch, len(owners)), owners >= 0
    places = g.positions((*batch, 1)) * size + owners[kept]
    return g.scatter((*batch, size), [(rows if kept.all() else rows[..., kept], g.wrap(places))])


def _carried(node: Expr, found: dict[Expr, Array]) -> Array:
    parts = [_through(node, position, found[arg]) for position, arg in enumerate(node.args) if arg in found]
    return np.broadcast_to(np.maximum.reduce(np.broadcast_arrays(*parts)), (node.size, parts[0].shape[-1]))


def _through(node: Expr, position: int, ends: Array) -> Array:
    """The boxes that an argument gives to the elements of a node."""
    op, arg, count = node.op, node.args[position], ends.shape[1]
    shaped = ends.reshape(*arg.shape, count)
    if op == "take" and position == 1:
        return ends
    if g.OPERATIONS[op].is_elementwise or is_fixed_view(node):
        return ends[sources(node, position)]
    if op == "take":
        low, high = (np.clip(end, 0, arg.size - 1).astype(np.intp) for end in _index_ends(node.args[1]))
        if (width := np.max(high - low) + 1) <= MAX_BOX:
            return reduce(np.maximum, (ends[np.minimum(low + k, high)] for k in range(width)))
    if op in ("sum", "max"):
        return shaped.max(node.attrs[0], initial=NOWHERE).reshape(-1, count)
    if op == "scatter" and position % 2 == 0 and node.args[position + 1].is_constant:
        result = np.full((node.size, count), NOWHERE)
        np.maximum.at(result, node.args[position + 1].value.ravel().astype(np.intp), ends)
        return result
    if op == "matmul":
        mixed = shaped.max(-3 if position else -2, keepdims=True, initial=NOWHERE)
    elif op in ("solve", "solve_triangular", "cholesky", "from_cholesky"):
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
    if depth and index.op == "where" and g.bounds(index.args[2])[1] == NOWHERE:  # which reads nothing
        return part(1)
    return np.repeat(np.reshape(g.bounds(index), (2, 1)), index.size, axis=1)

"""Which elements of an unknown each term of a log density can depend on.

The answer for a term is a box: along each axis of the unknown, the first and last place that it reads. A box may hold
elements that the term ignores, but never misses one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...graph.reach import MAX_BOX, NOWHERE, carried
from ...runtime.frozen import frozen


def summands(densities: Iterable[Expr], x: Expr) -> tuple[list[Expr], list[Expr]]:
    """Arrays whose elements add up to all those of the densities, with sums undone: those with x, and those without."""
    pending = [(g.wrap(1), density) for density in densities]
    active, mine, others = g.dependents([density for _, density in pending], [x]), [], []
    while pending:
        weight, node = pending.pop()
        is_total, args = node.size == 1, node.args
        if node not in active:
            others.append(weight * node)
        elif node.applies(g.sum) or (is_total and node.applies(g.add)):
            pending += [(weight, arg) for arg in args]
        elif _adds_to_a_sum(node):
            pending += [(weight, g.broadcast_to(arg, node.shape)) for arg in args]
        elif (event := g.guard(node)) is not None and event not in active and _guards_a_sum(node):
            parts = (args[1], g.where(event, 0, -np.inf))
            pending += [(weight, g.broadcast_to(part, node.shape)) for part in parts]
        elif is_total and node.applies(g.subtract, g.negative):
            pending += [(weight, arg) for arg in args[:-1]] + [(-weight, args[-1])]
        elif is_total and node.applies(g.multiply) and (args[0] not in active or args[1] not in active):
            fixed, moving = args[::-1] if args[0] in active else args
            pending.append((weight * fixed.reshape(()), moving))
        else:
            mine.append(weight * node)
    return mine or [0 * x], others  # a uniform prior may have simplified away


def _adds_to_a_sum(node: Expr) -> bool:
    """As in the density of a whole chain: its first state, plus the sum over its moves."""
    return node.applies(g.add) and any(arg.applies(g.sum) and arg.shape == node.shape for arg in node.args)


def _guards_a_sum(node: Expr) -> bool:
    while g.guard(node) is not None:
        node = node.args[1]
    return node.applies(g.sum) or _adds_to_a_sum(node)


@frozen
class Reach:
    """`places` has a row of coordinates for each element of x, and is by default its index."""

    x: Expr
    terms: Sequence[Expr]
    places: Array | None = None

    @cached_property
    def _ends(self) -> list[Array]:
        x = self.x
        places = np.indices(x.shape or (1,)).reshape(-1, x.size).T if self.places is None else self.places
        if x.size == 1 and self.places is None:
            return [np.zeros((term.size, 2 * places.shape[1])) for term in self.terms]
        places = places.astype(float)
        found = {x: np.concatenate([-places, places], 1)}  # with the first places negated, a union is a maximum
        for node in g.dependents(self.terms, [x]):
            if node is not x:
                found[node] = carried(node, found)
        return [found[term] for term in self.terms]

    @property
    def reads(self) -> list[Array]:
        """For each term, which of its elements may read x at all."""
        return [end[:, 0] > NOWHERE for end in self._ends]

    @cached_property
    def boxes(self) -> list[tuple[Array, Array]]:
        """For each term, the first and last places, as (elements, axes). An element that reads nothing gets place 0."""
        ends = [np.where(end > NOWHERE, np.abs(end), 0).astype(np.intp) for end in self._ends]
        return [(end[:, : end.shape[1] // 2], end[:, end.shape[1] // 2 :]) for end in ends]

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

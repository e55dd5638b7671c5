"""An expression in which elements that are the same computation are made once, and those that nothing reads not at all.

Equal rows of a table are then counted, and animals with one history of captures share its probability. One pass
forward finds the equal elements of each node, one back chooses the elements to compute, and a third builds them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from .. import graph as g
from .elementwise import SPECIAL_COST
from .expr import Array, Expr
from .gathering import has_design, is_joined, joined_sources, reduced_sources, without_repeats
from .products import sources

FEW_ELEMENTS = 200  # in its largest node: such an expression costs less to compute than to compare
FEW_IN_NODE = 16  # the same for one node of a larger expression
MAX_DISTINCT = 0.7  # as a share of the elements; past it, looking them up costs what pooling saves

Read = tuple[Expr, Array]  # a node, and flat positions in it


def pooled(x: Expr) -> Expr:
    """An equal expression that costs no more. Plain arithmetic is pooled only for a clear gain, as lookups are dear."""
    nodes = g.walk([x])
    if x.is_constant or max(node.size for node in nodes) < FEW_ELEMENTS:
        return x
    twins = _Twins(nodes)
    if not twins.firsts and not any(node.size >= FEW_ELEMENTS and _is_lookup(node) for node in nodes):
        return x
    plain, shared = (_Layout(nodes, twins, pools_arithmetic).built() for pools_arithmetic in (False, True))
    costs = {shared: g.cost([shared]) / MAX_DISTINCT, plain: g.cost([plain]), x: g.cost([x])}
    return min(reversed(costs), key=costs.__getitem__)


def _is_view(node: Expr) -> bool:
    """An index that is out of range reads NaN, which is no element of the argument."""
    ranges = map(g.bounds, node.args[1:])
    return g.is_fixed_view(node) and all(low >= 0 and high < node.args[0].size for low, high in ranges)


def _is_lookup(node: Expr) -> bool:
    return node.applies(g.take) and bool(g.under_views(node).args)


def _is_open(node: Expr) -> bool:
    """Whether its elements can be computed apart, and are enough for that to matter."""
    if not node.args or node.size < 2 or max(y.size for y in (node, *node.args)) < FEW_IN_NODE:
        return False
    return node.operation.is_elementwise or node.applies(g.sum, g.max) or has_design(node) or is_joined(node)


def _through_views(node: Expr, index: Array) -> Read:
    while _is_view(node):
        node, index = node.args[0], index if node.applies(g.reshape) else sources(node)[index]
    return node, index


def _everything(x: Expr | Array) -> Array:
    return np.arange(x.size).reshape(x.shape)


def _picked(x: Expr, index: Array) -> Expr:
    return x.reshape(index.shape) if np.array_equal(index.ravel(), np.arange(x.size)) else g.take(x, g.wrap(index))


def _reads(node: Expr, index: Array) -> Iterator[Read]:
    """What these elements of an open node need of its arguments. A product with a design needs all of the other."""
    if node.operation.is_elementwise:
        yield from ((arg, sources(node, place)[index]) for place, arg in enumerate(node.args))
    elif node.applies(g.sum, g.max):
        yield node.args[0], reduced_sources(node)[index]
    elif has_design(node):
        yield node.args[1], _everything(node.args[1])
    else:
        yield from ((part, places) for part, places, _ in joined_sources(node, index))


def _first_equal_rows(table: Array) -> Array:
    """For each row, the first that equals it. Rows are matched by a weighted sum, and the matches are checked."""
    weights = np.sqrt(np.arange(table.shape[1]) + np.pi)
    _, firsts, groups = np.unique(np.einsum("ij,j->i", table, weights), return_index=True, return_inverse=True)
    firsts, own = firsts[groups], np.arange(len(table))
    return own if np.array_equal(firsts, own) else np.where((table[firsts] == table).all(1), firsts, own)


class _Twins:
    """`firsts` gives, for the nodes that repeat themselves, the first element that is the same computation as each."""

    def __init__(self, nodes: list[Expr]) -> None:
        self.firsts: dict[Expr, Array] = {}
        self._starts = dict(zip(nodes, np.cumsum([0, *(node.size for node in nodes)]).tolist(), strict=False))
        self._constants: dict[Expr, Array] = {}
        self.open = {node for node in nodes if _is_open(node)}
        for node in nodes:
            firsts = self._firsts(node) if node in self.open else None
            if firsts is not None and np.count_nonzero(firsts == np.arange(node.size)) <= MAX_DISTINCT * node.size:
                self.firsts[node] = firsts

    def first(self, node: Expr, index: Array) -> Read:
        """The same values, from the first elements to have them of the node that computes them."""
        node, index = _through_views(node, index)
        return node, self.firsts[node][index] if node in self.firsts else index

    def numbers(self, node: Expr, index: Array) -> Array:
        """Elements of any nodes that have one number are the same computation."""
        if node.is_constant:
            if node not in self._constants:
                self._constants[node] = np.unique(node.value.ravel().view(np.int64), return_inverse=True)[1]
            return np.asarray(self._starts[node] + self._constants[node][index])
        node, index = self.first(node, index)
        return np.asarray(self._starts[node] + index)

    def is_varied(self, node: Expr) -> bool:
        """Whether it is known not to repeat itself, and so neither does any function of it."""
        while node.applies(g.reshape, g.transpose):
            node = node.args[0]
        return not node.is_constant and not _is_view(node) and node not in self.firsts

    def _firsts(self, node: Expr) -> Array | None:
        index = np.arange(node.size)
        if has_design(node):
            width = node.size // len(design := node.args[0].value)
            return np.asarray(_first_equal_rows(design)[index // width] * width + index % width)
        if node.applies(g.scatter):
            table = np.zeros((node.size, 1))
            for part, places, own in joined_sources(node, index):
                table[own, 0] = self.numbers(part, places)
        elif any(arg.size >= node.size and self.is_varied(arg) for arg in node.args):
            return None
        else:
            table = np.column_stack([self.numbers(*read) for read in _reads(node, index)]).astype(float)
        return _first_equal_rows(table)


class _Layout:
    """`chosen` has the elements to compute, in the shape of their result, for the nodes that do not stay as they are.

    A node that is read in one way takes the shape of that reading. So the rows and columns of nested loops, which were
    laid end to end, come back, and what is the same along one of them is broadcast.
    """

    def __init__(self, nodes: list[Expr], twins: _Twins, pools_arithmetic: bool) -> None:
        self.nodes, self.twins, self.pools_arithmetic = nodes, twins, pools_arithmetic
        self.chosen: dict[Expr, Array] = {}
        self.counted: dict[Expr, tuple[Array, Array]] = {}  # for a sum of everything: its distinct terms, and how many
        self.new: dict[Expr, Expr] = {}
        self.wanted: dict[Expr, list[Array]] = defaultdict(list)
        self._want(nodes[-1], None)
        for node in reversed(nodes):
            if node.args and node in self.wanted and not _is_view(node):
                self._choose(node)

    def _want(self, node: Expr, index: Array | None) -> None:
        if node.args:
            base, index = self.twins.first(node, _everything(node) if index is None else index)
            self.wanted[base].append(without_repeats(index))

    def _choose(self, node: Expr) -> None:
        if node in self.twins.open and (index := self._elements(node)) is not None:
            self.chosen[node] = index
            for read in _reads(node, index):
                self._want(*read)
        elif node.applies(g.sum) and node.size == 1 and (terms := self._terms(node.args[0])):
            self.counted[node] = terms
            self._want(node.args[0], terms[0])
        else:
            for arg in node.args:
                self._want(arg, None)

    def _terms(self, x: Expr) -> tuple[Array, Array] | None:
        if x.size < FEW_IN_NODE or x.is_constant or self.twins.is_varied(x):
            return None
        _, kept, counts = np.unique(self.twins.numbers(x, np.arange(x.size)), return_index=True, return_counts=True)
        return (np.sort(kept), counts[np.argsort(kept)]) if len(kept) <= MAX_DISTINCT * x.size else None

    def _elements(self, node: Expr) -> Array | None:
        """None if it is best computed as it is."""
        is_wanted, widest = np.zeros(node.size, bool), max(self.wanted[node], key=np.size)
        is_wanted[widest] = True
        covered = np.count_nonzero(is_wanted)
        for index in self.wanted[node]:
            is_wanted[index] = True
        if (count := np.count_nonzero(is_wanted)) > MAX_DISTINCT * node.size:
            is_reshaped = widest.ndim > node.ndim and np.array_equal(widest.ravel(), np.arange(node.size))
            return widest if is_reshaped else None
        cost = node.operation.cost if node.operation.is_elementwise else SPECIAL_COST
        is_cheap = not self.pools_arithmetic and not callable(cost) and cost < SPECIAL_COST
        if covered == count and widest.size <= node.size and (is_cheap or count > MAX_DISTINCT * widest.size):
            return widest
        return np.flatnonzero(is_wanted)

    def built(self) -> Expr:
        for node in self.nodes:
            if node in self.chosen:
                self.new[node] = g.broadcast_to(self._computed(node, self.chosen[node]), self.chosen[node].shape)
            elif node in self.counted:
                kept, counts = self.counted[node]
                self.new[node] = (g.wrap(counts) * self._read(node.args[0], kept)).sum().reshape(node.shape)
            elif node.args and node in self.wanted and not _is_view(node):
                self.new[node] = g.apply(node.op, *map(self._whole, node.args), attrs=node.attrs)
        return self._whole(self.nodes[-1])

    def _whole(self, node: Expr) -> Expr:
        base = node
        while _is_view(base):
            base = base.args[0]
        if base in self.chosen:
            return g.broadcast_to(self._read(node, _everything(node)), node.shape)
        if base is node:
            return self.new.get(node, node)
        return g.apply(node.op, self._whole(node.args[0]), *node.args[1:], attrs=node.attrs)

    def _read(self, node: Expr, index: Array) -> Expr:
        """It broadcasts to the shape of the index."""
        if node.is_constant:
            return g.wrap(without_repeats(node.value.ravel()[index]))
        node, index = self.twins.first(node, index)
        if node in self.chosen:
            places, chosen = np.zeros(node.size, np.intp), self.chosen[node]
            if np.array_equal(without_repeats(index).ravel(), chosen.ravel()):
                return self.new[node].reshape(without_repeats(index).shape)
            places[chosen] = _everything(chosen)
            index = places[index]
        return _picked(self.new.get(node, node), without_repeats(index))

    def _computed(self, node: Expr, index: Array) -> Expr:
        if has_design(node):
            width = node.size // len(design := node.args[0].value)
            rows, own = np.unique(index // width, return_inverse=True)
            return _picked(g.wrap(design[rows]) @ self._whole(node.args[1]), own * width + index % width)
        if node.applies(g.scatter):
            parts = [(self._read(part, places), g.wrap(own)) for part, places, own in joined_sources(node, index)]
            return g.scatter(index.shape, parts)
        args = [self._read(*read) for read in _reads(node, index)]
        if node.operation.is_elementwise:
            return g.apply(node.op, *(x.reshape(()) if x.size == 1 else x for x in args), attrs=node.attrs)
        terms = g.broadcast_to(args[0], (*args[0].shape[:-1], node.args[0].size // node.size))
        return terms.sum(-1) if node.applies(g.sum) else terms.max(-1)

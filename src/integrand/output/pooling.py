"""Small results of large expressions, rewritten so that the large arrays are never computed.

With 100,000 groups of ten different sizes, a sparse factorisation has only ten different pivots, and all else in it is
linear in the data. So each large array is kept as a constant sparse matrix times a few short expressions.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
from scipy import sparse

from .. import graph as g
from ..checking.likelihood import gather
from ..graph import Array, Expr
from ..graph.affine import TooLarge, coefficients, nonlinear_arguments, offsets
from ..graph.products import sources
from ..graph.sparse import times
from ..runtime.frozen import frozen
from ..runtime.random import stream

MAX_TERMS = 16  # in each element of a product, on average
_ONE = g.wrap(np.ones(1))


@frozen
class _Linear:
    """A flat array, as the sum of each matrix times its flat expression."""

    size: int
    parts: dict[Expr, sparse.csr_array]

    @classmethod
    def of(cls, x: Expr) -> _Linear:
        if x.is_constant:
            return cls(x.size, {_ONE: sparse.csr_array(x.value.reshape(-1, 1))})
        return cls(x.size, {x: sparse.eye_array(x.size, format="csr")})

    def rows(self, rows: Array) -> _Linear:
        return _Linear(len(rows), {x: matrix[rows] for x, matrix in self.parts.items()})

    def expression(self) -> Expr:
        """It computes only the elements of the parts that it uses."""
        total = g.wrap(np.zeros(self.size))
        for x, matrix in self.parts.items():
            if len(used := np.unique(matrix.indices)):
                total = total + times(matrix[:, used], gather(x, used))
        return total

    def term_counts(self) -> Array:
        return sum((np.diff(matrix.indptr) for matrix in self.parts.values()), np.zeros(self.size))

    def keys(self, seed: int) -> Array:
        """A number for each element, equal for those that are the same combination."""
        rng = stream(0, "pooling", seed)
        return sum((m.sorted_indices() @ rng.random(m.shape[1]) for m in self.parts.values()), np.zeros(self.size))


class Pooler:
    """Rewrites the nodes with at least `large` elements, and keeps its work for later requests."""

    def __init__(self, large: int) -> None:
        self.large = large
        self._found: dict[Expr, _Linear | Expr] = {}

    def elements(self, x: Expr, places: Array) -> Expr:
        """The elements of x at these flat positions."""
        for node in g.walk([x], known=self._found):
            self._found[node] = self._rewritten(node)
        return self._linear(x).rows(places).expression()

    def _linear(self, x: Expr) -> _Linear:
        return found if isinstance(found := self._found[x], _Linear) else _Linear.of(found)

    def _whole(self, x: Expr) -> Expr:
        return found.expression().reshape(x.shape) if isinstance(found := self._found[x], _Linear) else found

    def _rewritten(self, node: Expr) -> _Linear | Expr:
        if not node.args:
            return node
        is_large = max(x.size for x in (node, *node.args)) >= self.large
        if is_large and (found := self._affine(node) or self._elementwise(node)):
            return found if node.size >= self.large else found.expression().reshape(node.shape)
        return g.apply(node.op, *map(self._whole, node.args), attrs=node.attrs)

    def _affine(self, node: Expr) -> _Linear | None:
        moving = dict.fromkeys(x for x in node.args if not x.is_constant)
        if nonlinear_arguments(node, moving):
            return None
        try:
            (entries,) = coefficients([node], list(moving))
        except TooLarge:
            return None
        (offset,) = offsets([node], {x: np.zeros(x.shape) for x in moving})
        shape, start = (node.size, sum(x.size for x in moving)), 0
        whole = sum(
            (sparse.csc_array((e.values.base, (e.rows, e.columns)), shape) for e in entries), sparse.csc_array(shape)
        )
        parts = _Linear.of(offset).parts
        for arg in moving:
            slopes, start = whole[:, start : start + arg.size].tocsr(), start + arg.size
            for x, matrix in self._linear(arg).parts.items():
                parts[x] = parts[x] + slopes @ matrix if x in parts else slopes @ matrix
        return _Linear(node.size, parts)

    def _elementwise(self, node: Expr) -> _Linear | None:
        if not node.operation.is_elementwise:
            return None
        args = [self._linear(x).rows(sources(node, position)) for position, x in enumerate(node.args)]
        if node.applies(g.divide):
            product = _product(args[0], _by_distinct(lambda x: 1 / x, args[1:]))
        else:
            product = _product(args[0], args[-1]) if node.applies(g.multiply, g.square) else None
        return product or _by_distinct(lambda *values: g.apply(node.op, *values, attrs=node.attrs), args)


def _by_distinct(function: Callable[..., Expr], args: list[_Linear]) -> _Linear:
    """An elementwise function, computed once for each distinct set of arguments."""
    keys = sum(x.keys(seed) for seed, x in enumerate(args))
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return _Linear.of(function(*(x.rows(first).expression() for x in args))).rows(which)


def _product(a: _Linear, b: _Linear) -> _Linear | None:
    """Multiplied out, with a column for each pair of columns that occurs; None if the sums are long."""
    if a.term_counts() @ b.term_counts() > MAX_TERMS * a.size:
        return None
    parts: dict[Expr, sparse.csr_array] = {}
    for (x, left), (y, right) in itertools.product(a.parts.items(), b.parts.items()):
        first = left.tocoo()
        if (second := right[first.row].tocoo()).nnz:  # its rows are the entries of the first
            rows, left_columns, values = (each[second.row] for each in (first.row, first.col, first.data))
            pairs, columns = np.unique(left_columns.astype(np.int64) * y.size + second.col, return_inverse=True)
            product = gather(x, pairs // y.size) * gather(y, pairs % y.size)
            new = sparse.csr_array((values * second.data, (rows, columns)), (a.size, len(pairs)))
            parts[product] = parts[product] + new if product in parts else new
    return _Linear(a.size, parts)

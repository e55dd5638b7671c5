"""Residuals that are affine in a block of unknowns, gathered into one sparse least-squares problem.

Each coefficient is a number times a *multiplier*, a product of powers of other unknowns such as 1 / sigma. A model has
few distinct multipliers however many rows it has, so the rows are summed once, here, and never visited again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...graph.affine import Entries, TooLarge, coefficients, merge, offsets
from ...graph.products import Product, factorise
from ...runtime.frozen import frozen

MAX_PRODUCTS = 2e9  # of pairs of coefficients that share a row
DENSE_FILL = 0.2  # a matrix at least this full is multiplied as a dense one
FEW_PRODUCTS = 4e7  # so is any matrix that takes no more than these, which spares importing SciPy
FEW_PAIRS = 2e6  # of entries in a row, and of columns; these too are summed without SciPy
SMALL = 20_000


def distinct(keys: Array, bound: int) -> tuple[Array, Array]:
    """The distinct values of whole numbers below `bound`, and each number's place among them."""
    if bound > 4 * len(keys) + SMALL:
        return np.unique(keys, return_inverse=True)
    is_present = np.zeros(bound, bool)
    is_present[keys] = True
    return np.flatnonzero(is_present), (is_present.cumsum() - 1)[keys]


def has_full_rank(design: Array) -> bool:
    """Whether its columns are independent, whatever their units."""
    return bool(np.linalg.matrix_rank(design / np.maximum(np.abs(design).max(0), 1e-300)) == design.shape[1])


@frozen
class Gram:
    """The lower triangle of [A b]'[A b]: terms `value * multipliers[first] * multipliers[second]` at (high, low)."""

    high: Array
    low: Array
    value: Array
    first: Array
    second: Array


@frozen
class Design:
    """The matrix [A b] of residuals A x + b, as entries `base * multipliers[scale]`. Column `size` holds b."""

    size: int
    row_count: int
    rows: Array
    columns: Array
    base: Array
    scale: Array
    multipliers: list[Product]  # end to end, they are numbered by `scale`

    @classmethod
    def of(cls, residuals: Sequence[Expr], origin: Mapping[Expr, Array]) -> Design:
        """In the distance of the block's variables from `origin`."""
        size, start, parts = sum(x.size for x in origin), 0, []
        for linear, offset in zip(coefficients(residuals, list(origin)), offsets(residuals, origin), strict=True):
            constant = factorise(offset)
            used = np.flatnonzero(constant.base)
            for part in [*linear, Entries(used, np.full(len(used), size), constant.at(used))]:
                parts.append(Entries(part.rows + start, part.columns, part.values))
            start += offset.size
        parts = merge([part for part in parts if len(part.rows)] or parts)
        scales, multipliers, count = [], [], 0
        for part in parts:
            number, multiplier = _number_multipliers(part.values)
            scales.append(number + count)
            multipliers.append(multiplier)
            count += len(multiplier.base)
        rows, columns = np.concatenate([p.rows for p in parts]), np.concatenate([p.columns for p in parts])
        base = np.concatenate([p.values.base for p in parts])
        return cls(size, start, rows, columns, base, np.concatenate(scales), multipliers)

    @property
    def scale_count(self) -> int:
        return sum(len(product.base) for product in self.multipliers)

    @cached_property
    def gram(self) -> Gram:
        count = max(self.scale_count, 1)
        keys, place = distinct(self.columns * count + self.scale, (self.size + 1) * count)
        column, scale = np.divmod(keys, count)
        cells, lengths = self.row_count * len(keys), np.bincount(self.rows)
        is_full = cells <= len(place) / DENSE_FILL and len(keys) <= self.row_count
        if is_full or max(cells, len(keys) ** 2) * len(keys) <= FEW_PRODUCTS:
            matrix = np.bincount(self.rows * len(keys) + place, self.base, cells).reshape(self.row_count, len(keys))
            i, j, value = _listed(matrix.T @ matrix)
        elif max(len(lengths) * int(lengths.max()) ** 2, len(keys) ** 2) <= FEW_PAIRS:
            i, j, value = _listed(_gram_of_short_rows(self.rows, place, self.base, lengths))
        else:
            from scipy import sparse

            if np.square(lengths, dtype=float).sum() > MAX_PRODUCTS:
                raise TooLarge
            compressed = sparse.csr_array((self.base, (self.rows, place)), shape=(self.row_count, len(keys)))
            listing = (compressed.T @ compressed).tocoo()
            i, j, value = listing.row.astype(np.intp), listing.col.astype(np.intp), listing.data
        kept = column[i] >= column[j]
        i, j = i[kept], j[kept]
        return Gram(column[i], column[j], value[kept], scale[i], scale[j])

    @cached_property
    def edges(self) -> tuple[Array, Array, Array]:
        """The distinct places below the diagonal of A'A, and that of each term of the Gram matrix there."""
        gram = self.gram
        is_edge = (gram.high > gram.low) & (gram.high < self.size)
        keys, place = distinct(gram.high[is_edge] * self.size + gram.low[is_edge], self.size**2)
        return *np.divmod(keys, self.size), place

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array]:
        """The two multipliers of each distinct pair in the Gram matrix, and the pair of each of its terms."""
        first, second, count = self.gram.first, self.gram.second, max(self.scale_count, 1)
        keys, pair = distinct(np.maximum(first, second) * count + np.minimum(first, second), count**2)
        return *np.divmod(keys, count), pair

    def _weights(self, multipliers: Expr) -> Expr:
        """The product of each pair of multipliers."""
        first, second, _ = self._pairs
        if len(first) == multipliers.size and (first == second).all():  # as when each row has one scale
            return g.square(multipliers)
        return g.take(multipliers, g.wrap(first)) * g.take(multipliers, g.wrap(second))

    def _summed(self, weights: Expr, chosen: Array, places: Array, length: int) -> Expr:
        """A vector, with each of the chosen terms of the Gram matrix added at its place."""
        value, pair = self.gram.value[chosen], self._pairs[2][chosen]
        if weights.is_constant:
            return g.wrap(np.bincount(places, value * weights.value[pair], length))
        if length * weights.size <= len(value) / DENSE_FILL:
            matrix = np.bincount(places * weights.size + pair, value, length * weights.size)
            return g.wrap(matrix.reshape(length, weights.size)) @ weights
        return g.scatter((length,), [(g.wrap(value) * g.take(weights, g.wrap(pair)), g.wrap(places))])

    def normal_equations(self, multipliers: Expr) -> list[Expr]:
        """The diagonal of A'A, its `edges`, A'b and b'b."""
        gram, size, weights = self.gram, self.size, self._weights(multipliers)
        is_offset, on_diagonal = gram.high == size, gram.high == gram.low
        diagonal, linear, square = on_diagonal & ~is_offset, is_offset & ~on_diagonal, is_offset & on_diagonal
        return [
            self._summed(weights, diagonal, gram.low[diagonal], size),
            self._summed(weights, ~on_diagonal & ~is_offset, self.edges[2], len(self.edges[0])),
            self._summed(weights, linear, gram.low[linear], size),
            self._summed(weights, square, gram.low[square] - size, 1).sum(),
        ]

    def arrow(self, multipliers: Expr, is_pivot: Array) -> tuple[Expr, Array, Expr] | None:
        """The w, C and E of an `ArrowFactor`, if the edges of the pivots all have one weight."""
        terms, weights = np.flatnonzero(self.gram.high < self.size), self._weights(multipliers)
        high, low = self.gram.high[terms], self.gram.low[terms]
        place, side = np.where(is_pivot, is_pivot.cumsum(), (~is_pivot).cumsum()) - 1, int(np.sum(~is_pivot))
        crosses, inside = is_pivot[high] != is_pivot[low], ~(is_pivot[high] | is_pivot[low])
        if np.ptp(pairs := self._pairs[2][terms[crosses]]):
            return None
        cells = np.where(is_pivot[low], place[low] * side + place[high], place[high] * side + place[low])
        border = np.bincount(cells[crosses], self.gram.value[terms[crosses]], (self.size - side) * side)
        mirrored = inside & (high != low)
        places = np.append(cells[inside], (place[low] * side + place[high])[mirrored])
        corner = self._summed(weights, np.append(terms[inside], terms[mirrored]), places, side**2)
        return g.take(weights, int(pairs[0])), border.reshape(-1, side), corner.reshape(side, side)

    def symbolic_multipliers(self) -> Expr:
        return g.concatenate([product.expression() for product in self.multipliers])

    def shared_scales(self) -> tuple[Array, Array] | None:
        """The multiplier of each row and of each column of A, if each has only one."""
        of_row, of_column = np.zeros(self.row_count, np.intp), np.zeros(self.size + 1, np.intp)
        of_row[self.rows] = of_column[self.columns] = self.scale
        is_same = (of_row[self.rows] == self.scale) & (
            (of_column[self.columns] == self.scale) | (self.columns == self.size)
        )
        return (of_row, of_column[:-1]) if is_same.all() else None

    def residuals(self, x: Array) -> Array:
        """A x + b with every multiplier at 1."""
        return np.bincount(self.rows, self.base * np.append(x, 1)[self.columns], self.row_count)

    def back_projection(self, residuals: Array) -> Array:
        """A' residuals with every multiplier at 1."""
        return np.bincount(self.columns, self.base * residuals[self.rows], self.size + 1)[:-1]

    def dense(self) -> Array:
        """A with every multiplier at 1."""
        width = self.size + 1
        cells = np.bincount(self.rows * width + self.columns, self.base, self.row_count * width)
        return cells.reshape(-1, width)[:, :-1]


def _listed(matrix: Array) -> tuple[Array, Array, Array]:
    """The rows, columns and values of the entries that are not 0."""
    places = np.flatnonzero(matrix != 0)
    return *np.divmod(places, len(matrix)), matrix.ravel()[places]


def _gram_of_short_rows(rows: Array, columns: Array, values: Array, lengths: Array) -> Array:
    """A'A, from the entries of A and the number in each row. Rows are padded with zeros to one length."""
    order, size = np.argsort(rows, kind="stable"), columns.max() + 1
    slots = np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows[order]], rows[order]
    at, padded = (np.zeros((lengths.max(), len(lengths)), kind) for kind in (np.intp, float))
    at[slots], padded[slots] = columns[order], values[order]
    cells, products = at[:, None] * size + at, padded[:, None] * padded
    return np.bincount(cells.ravel(), products.ravel(), size**2).reshape(size, size)


def _number_multipliers(values: Product) -> tuple[Array, Product]:
    """For each entry the number of its multiplier, and the distinct multipliers."""
    number, count = np.zeros(len(values.base), np.intp), min(len(values.base), 1)
    for power in values.powers:
        if power.leaf.size > 1:
            keys, number = distinct(number * power.leaf.size + power.which, count * power.leaf.size)
            count = len(keys)
    example = np.zeros(count, np.intp)
    if count > 1:
        example[number] = np.arange(len(number))
    return number, Product(np.ones(count), tuple(power.at(example) for power in values.powers))

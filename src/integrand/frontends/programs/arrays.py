"""A program's named arrays, whose elements are numbers or parts of expressions, and are defined in any order."""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ... import graph as g
from ...graph import Array, Expr, Shape
from ...ir.statements import Labels
from ...runtime.errors import ModelError

UNDEFINED, KNOWN = -2, -1
FEW_PIECES = 12  # so many are read afresh, which keeps each element's origin in plain sight
MAX_ELEMENTS = 50_000_000  # of an array, or iterations of a nest of loops


class TooLargeError(ModelError):
    """An array or a nest of loops is past the limit."""


def check_size(count: float, what: str) -> None:
    if not count <= MAX_ELEMENTS:
        raise TooLargeError(f"{what} {count:,.0f}, which is past the limit of {MAX_ELEMENTS:,}. Check the numbers.")


def element_name(name: str, shape: Shape, position: int) -> str:
    """Of the element at a flat position, counted from 1 along each axis."""
    index = ", ".join(str(i + 1) for i in np.unravel_index(position, shape))
    return f"{name}[{index}]" if index else name


def span_name(name: str, shape: Shape, positions: Array) -> str:
    """Of the smallest block that holds these flat positions."""
    ends = [(i.min() + 1, i.max() + 1) for i in g.subscripts(positions, shape or (1,))]
    return f"{name}[{', '.join(f'{a}' if a == b else f'{a}:{b}' for a, b in ends)}]"


def distinct(values: Array) -> Array:
    """In order. Without a second result, np.unique imports numpy.ma, which takes as long as a small fit."""
    return np.unique(values, return_counts=True)[0]


def out_of_range(name: str, shape: Shape, axis: int, index: float, when: str = "") -> str:
    """The message for a subscript, counted from 1, that is not in an axis."""
    which = f"Subscript {axis + 1}" if len(shape) > 1 else "The subscript"
    if np.isnan(index):
        return f"{which} of {name} was never given a value."
    remedy = "Codes must count from 1." if index < 1 else "Check the sizes and the loop's range against the data."
    return f"{which} of {name} is {index:.15g}{when}, but it must be from 1 to {shape[axis]}. {remedy}"


class _Reading(NamedTuple):
    pieces: list[Expr]  # the array's at the time
    keys: Array  # for each element, its piece and its offset as one number, or -1 if it was known
    x: Expr


class NamedArray:
    """The element at the flat position k is `values[k]` if known, and otherwise `pieces[piece[k]].flat[offset[k]]`."""

    def __init__(self, name: str, shape: Shape, data: Array | None = None) -> None:
        check_size(size := math.prod(shape), f"The elements of {name} number")
        self.name, self.shape, self.size, self.is_data = name, shape, size, data is not None
        self.values = np.full(size, np.nan) if data is None else data.flatten()
        self.piece = np.where(np.isnan(self.values), UNDEFINED, KNOWN)
        self.offset = np.zeros(size, np.intp)
        self.pieces: list[Expr] = []
        self._last: _Reading | None = None

    def is_known(self, positions: Array) -> Array:
        return np.asarray(self.piece[positions] == KNOWN)

    def element(self, position: int) -> str:
        """Its name in the program."""
        return element_name(self.name, self.shape, position)

    def assign(self, positions: Array, x: Expr) -> None:
        """Define elements by an expression that broadcasts to their positions."""
        x = x if x.compact is None else x.compact
        if x.is_constant:
            self.values[positions], self.piece[positions] = x.value, KNOWN
        else:
            self.piece[positions], self.offset[positions] = len(self.pieces), np.arange(x.size).reshape(x.shape)
            self.pieces.append(x)

    def gather(self, positions: Array, rank: int) -> Expr:
        """The elements, NaN where undefined. Where it can, broadcasting serves all but the last `rank` axes."""
        pieces = np.maximum(self.piece[positions], KNOWN)
        if not positions.size or pieces.min() == pieces.max():
            return self._from_piece(int(pieces.max(initial=KNOWN)), positions, rank)
        places, order = np.unique(positions, return_inverse=True)
        if len(places) < positions.size:
            return g.take(self.gather(places, 1), g.wrap(_trimmed(order.reshape(positions.shape), rank)))
        return self._joined(positions, pieces.ravel())

    def _joined(self, positions: Array, pieces: Array) -> Expr:
        """A loop that reads its whole past, as a renewal equation does, builds on its last reading."""
        keys = np.where(pieces == KNOWN, -1, pieces * MAX_ELEMENTS + self.offset[positions].ravel())
        parts, is_left = [], np.ones(len(keys), bool)
        if self._last and all(map(operator.is_, self._last.pieces, self.pieces)):
            _, own, earlier = np.intersect1d(keys, self._last.keys, return_indices=True)
            own, earlier = own[keys[own] >= 0], earlier[keys[own] >= 0]
            if len(distinct(pieces[own])) > FEW_PIECES:
                parts.append((g.take(self._last.x, g.wrap(earlier[np.argsort(own)])), g.wrap(np.sort(own))))
                is_left[own] = False
        order = np.flatnonzero(is_left)[np.argsort(pieces[is_left], kind="stable")]
        for rows in filter(len, np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1)):
            parts.append((self._from_piece(pieces[rows[0]], positions.flat[rows], 0), g.wrap(rows)))
        self._last = _Reading(self.pieces.copy(), keys, g.scatter(positions.shape, parts))
        return self._last.x

    def _from_piece(self, piece: int, positions: Array, rank: int) -> Expr:
        if piece == KNOWN:
            return g.wrap(_trimmed(self.values[positions], rank))
        x, offsets = self.pieces[piece], _trimmed(self.offset[positions], rank)
        if x.size == 1:
            return g.broadcast_to(x.reshape(()), offsets.shape)
        is_whole = offsets.size == x.size and np.array_equal(offsets.ravel(), np.arange(x.size))
        return x.reshape(offsets.shape) if is_whole else g.take(x, g.wrap(offsets))

    def whole(self) -> Expr:
        return g.broadcast_to(self.gather(np.arange(self.size).reshape(self.shape), 0), self.shape)


def numbering(shape: Shape) -> Labels:
    """Labels that count from 1 along each axis."""
    return tuple(map(_from_one, shape))


@lru_cache(maxsize=8)
def _from_one(length: int) -> tuple[str, ...]:
    return tuple(map(str, range(1, length + 1)))


def _trimmed(values: Array, rank: int) -> Array:
    """The smallest array that broadcasts to this one and keeps its last `rank` axes."""
    values = np.asarray(values)
    for axis in range(values.ndim - rank):
        first = values[(slice(None),) * axis + (slice(1),)]
        if values.shape[axis] > 1 and (values == first).all():
            values = first
    while values.ndim > rank and len(values) == 1:
        values = values[0, ...]
    return values

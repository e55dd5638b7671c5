"""Where arrays live, and the index maps through which loops read and write them.

A loop runs over a *space*, a shape without its axes of length 1. The longest axis is vectorised, and the loop is called
once for each *row*: each combination of the other indices. Arrays are laid out with their longest axis innermost and
their rows padded to whole steps of a loop, so that reading past the end of a row is harmless.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..graph import Array, Shape, subscripts

ITEM = 8  # bytes in a double, and in an entry of the table
CACHE_LINE = 64
FILL_GAP = 64  # two ranges this close are cleared as one

Column = Any  # an entry of the table: an int, or an array with one for each row


@dataclass(eq=False, slots=True)
class Buffer:
    """A part of the workspace, or of the read-only data that all threads share."""

    origin: int  # in bytes: an offset into the workspace, or an address
    is_shared: bool = False
    unfinished: int = 0  # how many of its writers are yet to be scheduled
    readers: list[Any] = field(default_factory=list)

    def place(self, offset: Column = 0) -> Column:
        """How the table names an element. Addresses are negated, to tell them from offsets into the workspace."""
        return -(self.origin + ITEM * offset) if self.is_shared else self.origin + ITEM * offset


class View(NamedTuple):
    """An array whose elements are at `offset + strides . index` in a buffer, or else wherever `listed` says."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    listed: Array | None = None

    def positions(self) -> Array:
        return self.offset + _grid(self.shape, self.strides) if self.listed is None else self.listed

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        if self.listed is not None:
            return View(self.buffer, shape, (), listed=np.broadcast_to(self.listed, shape))
        strides = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return View(self.buffer, shape, (0,) * (len(shape) - len(strides)) + tuple(strides), self.offset)

    def transpose(self, axes: Shape) -> View:
        shape = tuple([self.shape[axis] for axis in axes])
        if self.listed is not None:
            return View(self.buffer, shape, (), listed=self.listed.transpose(axes))
        return View(self.buffer, shape, tuple([self.strides[axis] for axis in axes]), self.offset)

    def reshape(self, shape: Shape) -> View:
        if self.listed is None and squeeze(shape) == squeeze(self.shape):
            kept = (stride for n, stride in zip(self.shape, self.strides, strict=True) if n != 1)
            return View(self.buffer, shape, tuple([0 if n == 1 else next(kept) for n in shape]), self.offset)
        if self.is_dense:
            return View(self.buffer, shape, dense_strides(shape), self.offset)
        return view_at(self.buffer, self.positions().reshape(shape))

    def window(self, start: int, length: int) -> View:
        if self.listed is not None:
            return view_at(self.buffer, self.listed[..., start : start + length])
        strides = (*self.strides[:-1], self.strides[-1] if length > 1 else 0)
        return View(self.buffer, (*self.shape[:-1], length), strides, self.offset + start * self.strides[-1])

    def take(self, flat: Array) -> View:
        if self.listed is not None or len(self.shape) != 1:
            indices = subscripts(flat.astype(np.intp), self.shape) if self.shape else ()
            if self.listed is not None:
                return view_at(self.buffer, np.asarray(self.listed[indices]))
            steps = [stride * index for stride, index in zip(self.strides, indices, strict=True)]
            return view_at(self.buffer, np.asarray(sum(steps, np.full(flat.shape, self.offset))))
        if not flat.shape:
            return View(self.buffer, (), (), self.offset + self.strides[0] * int(flat))
        return view_at(self.buffer, self.offset + self.strides[0] * flat.astype(np.intp))

    @property
    def is_dense(self) -> bool:
        return self.listed is None and self.strides == dense_strides(self.shape)


@dataclass(eq=False, slots=True)
class Access:
    """How a loop reaches an operand: what its code must know, and what the table must hold."""

    kind: str  # "literal", "invariant", "contiguous" or "gather"
    buffer: Buffer | None
    columns: tuple[Column, ...]


@lru_cache(maxsize=1024)
def squeeze(shape: Shape) -> Shape:
    return tuple([n for n in shape if n != 1])


@lru_cache(maxsize=1024)
def loop_order(shape: Shape) -> Shape:
    """The axes with the longest last; of equals, the later."""
    inner = max(range(len(shape)), key=lambda axis: (shape[axis], axis), default=None)
    return () if inner is None else (*(axis for axis in range(len(shape)) if axis != inner), inner)


def dense_strides(shape: Shape) -> Shape:
    return tuple([0 if n == 1 else math.prod(shape[axis + 1 :]) for axis, n in enumerate(shape)])


@lru_cache(maxsize=1024)
def _padded_layout(shape: Shape, width: int) -> tuple[Shape, int]:
    """The strides and the size of an array laid out for loops."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(loop_order(shape)):
        if shape[axis] != 1:
            strides[axis] = size
            size *= shape[axis] if size > 1 else _round_up(shape[axis], width)
    return tuple(strides), size


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _grid(shape: Shape, strides: Shape) -> Array:
    total = np.zeros((), np.intp)
    for n, stride in zip(shape, strides, strict=True):
        total = total[..., None] + np.arange(n) * stride
    return total


def view_at(buffer: Buffer, positions: Array) -> View:
    """The view of these positions, by strides if they are evenly spaced."""
    shape, first = positions.shape, positions.item(0)
    strides = tuple([positions.item(step) - first for step in dense_strides(shape)])
    last = first + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    if positions.item(-1) == last and (positions.size <= 3 or (positions == first + _grid(shape, strides)).all()):
        return View(buffer, shape, strides, first)
    return View(buffer, shape, (), listed=positions)


def aligned_zeros(size: int, dtype: type = np.float64) -> Array:
    raw: Array = np.zeros(size + CACHE_LINE, dtype)
    return raw[-raw.ctypes.data % CACHE_LINE // raw.itemsize :][:size]


class Memory:
    """The plan of a kernel's workspace, and the kernel's copy of the data."""

    def __init__(self, width: int) -> None:
        self.width = width  # how many elements one step of a loop covers
        self.used = 0
        self.fills: list[tuple[int, int, float]] = []  # start, stop and value: how accumulators begin each call
        self.data: list[Array] = []
        self._copies: dict[Hashable, tuple[Buffer, Array]] = {}

    @property
    def size(self) -> int:
        return self.used + self.width  # a last step may start at the last element

    def reserve(self, size: int, fill: float | None = None, is_aligned: bool = True) -> Buffer:
        start = _round_up(self.used, CACHE_LINE // ITEM) if is_aligned and size > 1 else self.used
        self.used = start + size
        if fill is not None:
            extends = self.fills and self.fills[-1][2] == fill and start - self.fills[-1][1] <= FILL_GAP
            self.fills.append((self.fills.pop()[0] if extends else start, self.used, fill))
        return Buffer(ITEM * start)

    def padded(self, shape: Shape, fill: float | None = None) -> View:
        strides, size = _padded_layout(shape, self.width)
        return View(self.reserve(size, fill), shape, strides)

    def dense(self, shape: Shape, fill: float | None = None, is_aligned: bool = True) -> View:
        return View(self.reserve(math.prod(shape), fill, is_aligned), shape, dense_strides(shape))

    def keep(self, array: Array) -> int:
        """The address of an array, which will live as long as the kernel."""
        self.data.append(array)
        return array.ctypes.data

    def constant(self, array: Array) -> View:
        """A copy laid out for loops, which leaves out what the array merely broadcasts."""
        compact = array[(*[slice(None if stride else 1) for stride in array.strides], ...)]
        rows = np.atleast_1d(compact.transpose(loop_order(compact.shape)).squeeze())
        strides, size = _padded_layout(compact.shape, self.width)

        def write(copy: Array) -> None:
            copy.reshape(*rows.shape[:-1], -1)[..., : rows.shape[-1]] = rows

        return View(self._copy("rows", rows, size, write), compact.shape, strides).broadcast(array.shape)

    def constant_in_order(self, array: Array) -> View:
        """A copy in C order."""
        buffer = self._copy("dense", array, array.size, lambda copy: np.copyto(copy.reshape(array.shape), array))
        return View(buffer, array.shape, dense_strides(array.shape))

    def blocked(self, matrix: Array) -> Buffer:
        """A copy in blocks of as many rows as a step covers, each block stored by columns."""
        (count, columns), width = matrix.shape, self.width
        whole, rest = divmod(count, width)

        def write(copy: Array) -> None:
            blocks = copy.reshape(-1, columns, width).swapaxes(1, 2)
            blocks[:whole] = matrix[: count - rest].reshape(whole, width, columns)
            blocks[whole:, :rest] = matrix[count - rest :]

        return self._copy("blocks", matrix, _round_up(count, width) * columns, write)

    def _copy(self, layout: str, source: Array, size: int, write: Callable[[Array], None]) -> Buffer:
        """Views of the same memory share one copy. The source is held so that its address is not used again."""
        key = (layout, source.ctypes.data, source.shape, source.squeeze().strides)
        if key not in self._copies:
            copy = aligned_zeros(size + self.width)
            write(copy[:size])
            self._copies[key] = Buffer(self.keep(copy), is_shared=True), source
        return self._copies[key][0]

    def access(self, view: View) -> Access:
        """How a loop over the view's own shape reaches it."""
        kind, starts, steps = self.pattern(view)
        if steps is None:
            return Access(kind, view.buffer, (view.buffer.place(starts),))
        indices = np.zeros((len(steps), _round_up(steps.shape[1], self.width)), np.int32)
        indices[:, : steps.shape[1]] = steps
        rows = np.arange(len(steps)) * indices.strides[0] if len(steps) > 1 else 0
        return Access(kind, view.buffer, (view.buffer.place(starts), self.keep(indices) + rows))

    @staticmethod
    def pattern(view: View) -> tuple[str, Column, Array | None]:
        """The kind of access, where each row starts, and for a gather how far each element is from that start."""
        space = squeeze(view.shape)
        if not space:
            return "invariant", view.offset, None
        if len(view.shape) > 1:
            view = view.transpose(loop_order(view.shape))
        if view.listed is None:
            starts = view.offset + _grid(view.shape[:-1], view.strides[:-1]).ravel() if space[1:] else view.offset
            if view.strides[-1] in (0, 1):
                return "contiguous" if view.strides[-1] else "invariant", starts, None
            return "gather", starts, view.strides[-1] * np.arange(view.shape[-1])[None]
        rows = view.listed.reshape(-1, view.shape[-1])
        starts, steps = rows[:, 0] if space[1:] else rows.item(0), rows - rows[:, :1]
        if space[1:] and (steps == steps[0]).all():
            steps = steps[:1]
            if not steps.any() or (steps == np.arange(steps.size)).all():
                return "contiguous" if steps.any() else "invariant", starts, None
        return "gather", starts, steps

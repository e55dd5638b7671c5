"""All the iterations of a nest of loops at once, with each counter as an array."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import field

import numpy as np

from ....graph import Array, Shape
from ....runtime.frozen import frozen
from ..arrays import check_size, distinct
from .tree import Reference


@frozen(eq=False)
class Frame:
    """Loops of fixed length are axes, along which other counters broadcast. Ragged ones are flattened into one axis."""

    shape: Shape = ()
    counters: dict[str, Array] = field(default_factory=dict)  # each has as many axes as the frame
    positions: dict[Reference, tuple[Array, int]] = field(default_factory=dict)  # remembered by `Scope.locate`

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def nest(self, counter: str, first: Array, counts: Array) -> Frame:
        """With one more loop inside, which runs `counts` times from `first`."""
        check_size(np.broadcast_to(counts, self.shape).sum(dtype=float), "The iterations of this loop number")
        if counts.min() == counts.max():
            return self.over(counter, first[..., None] + np.arange(counts.max()))
        repeats = self.flat(counts)
        counters = {name: np.repeat(self.flat(values), repeats) for name, values in self.counters.items()}
        inner = np.repeat(self.flat(first) - (repeats.cumsum() - repeats), repeats) + np.arange(repeats.sum())
        return Frame(inner.shape, counters | {counter: inner})._squeezed()

    def over(self, counter: str, values: Array) -> Frame:
        """With one more loop inside, over the last axis of `values`."""
        inner = values.reshape((1,) * (len(self.shape) + 1 - values.ndim) + values.shape)
        counters = {name: outer[..., None] for name, outer in self.counters.items()}
        return Frame((*self.shape, values.shape[-1]), counters | {counter: inner})._squeezed()

    def _squeezed(self) -> Frame:
        if 1 not in self.shape:
            return self
        single = tuple(axis for axis, n in enumerate(self.shape) if n == 1)
        counters = {name: values.squeeze(single) for name, values in self.counters.items()}
        return Frame(tuple(n for n in self.shape if n != 1), counters)

    def flat(self, values: Array) -> Array:
        """One value for each iteration, in a row."""
        return np.broadcast_to(values, self.shape).ravel()

    def ordered_by(self, names: Sequence[str]) -> Frame:
        """With the axes of these counters in this order."""
        axes = [axis for name in names for axis, n in enumerate(self.counters[name].shape) if n > 1]
        return self.transposed(list(dict.fromkeys([*axes, *range(len(self.shape))])))

    def transposed(self, order: list[int]) -> Frame:
        if order == sorted(order):
            return self
        counters = {name: values.transpose(order) for name, values in self.counters.items()}
        return Frame(tuple(self.shape[axis] for axis in order), counters)

    def select(self, mask: Array) -> Frame:
        """The iterations where the mask holds, in the same order. They keep their axes if they form a rectangle."""
        if mask.all():
            return self
        mask, axes = np.broadcast_to(mask, self.shape), range(len(self.shape))
        kept = [np.flatnonzero(mask.any(tuple(other for other in axes if other != axis))) for axis in axes]
        if not kept or math.prod(map(len, kept)) != np.count_nonzero(mask):
            return self.at(np.flatnonzero(mask))._squeezed()
        counters = {
            name: values[np.ix_(*(rows if n > 1 else [0] for rows, n in zip(kept, values.shape, strict=True)))]
            for name, values in self.counters.items()
        }
        return Frame(tuple(map(len, kept)), counters)._squeezed()

    def at(self, iterations: Array) -> Frame:
        """The iterations with these flat numbers, in their shape."""
        return Frame(iterations.shape, {name: self.flat(values)[iterations] for name, values in self.counters.items()})

    def split(self, keys: Array) -> Iterator[tuple[int, Frame]]:
        """Each distinct key, in increasing order, and the iterations that have it."""
        for key in [keys.min()] if keys.min() == keys.max() else distinct(keys):
            yield int(key), self.select(np.asarray(keys == key))

    def where(self, mask: Array, rank: int = 0) -> str:
        """For a message: the first iteration at which the mask holds anywhere in its last `rank` axes."""
        first = np.argmax(self.flat(np.any(mask, tuple(range(-rank, 0)))))
        settings = [f"{name} = {self.flat(values)[first]:.15g}" for name, values in self.counters.items()]
        return f" when {' and '.join(settings)}" if settings else ""

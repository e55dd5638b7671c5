"""Stan's values as expressions, for a batch of iterations of the loops around them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....distributions.formulas import NAN
from ....graph import Array, Expr, Shape
from ....runtime.errors import ModelError
from ....runtime.frozen import frozen
from ..source import Place
from .tree import Type

INT, REAL, VECTOR, ROW_VECTOR, MATRIX = map(Type, ("int", "real", "vector", "row_vector", "matrix"))


class UnsupportedError(ModelError):
    """What is valid Stan, but cannot be written as expressions of fixed shape."""


class Uneven(Exception):
    """A size differs within a batch, so only the iterations that share a key can run together."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        self.batch: Batch | None = None  # that of the keys, if it is not the running statement's own

    def groups(self, batch: Batch) -> list[Batch]:
        """Of the batch that was running, in the program's order."""
        keys = np.full(batch.size, np.nan)
        keys[(self.batch or batch).within(batch)] = self.keys
        _, labels, counts = np.unique(keys, return_inverse=True, return_counts=True)
        parts = np.split(np.argsort(labels, kind="stable"), counts.cumsum()[:-1])
        return [Batch(batch, part) for part in sorted(parts, key=lambda part: part[0])]


class Batch:
    """Iterations that run together, in the program's order. Each continues the parent's iteration at `origin`.

    `condition` is an event of the unknowns, outside which an iteration has no effect.
    """

    def __init__(self, parent: Batch | None = None, origin: Array | None = None, condition: Expr | None = None) -> None:
        self.parent, self.condition = parent, condition
        self.size: int = len(origin) if origin is not None else parent.size if parent else 1
        self.origin = np.arange(self.size) if origin is None else origin
        self.shape: Shape = () if self.size == 1 else (self.size,)
        self._within: dict[Batch, Array] = {}
        self._guards: dict[Batch | None, Expr | None] = {}

    def within(self, ancestor: Batch) -> Array:
        """For each iteration, the one of the ancestor that it continues."""
        if ancestor is self:
            return np.arange(self.size)
        if ancestor not in self._within:
            assert self.parent
            self._within[ancestor] = self.parent.within(ancestor)[self.origin]
        return self._within[ancestor]

    def descends_from(self, ancestor: Batch) -> bool:
        batch: Batch | None = self
        while batch and batch is not ancestor:
            batch = batch.parent
        return batch is ancestor

    def directly_under(self, ancestor: Batch) -> Batch:
        """The same iterations, so that a long loop does not leave a long line of descent."""
        is_plain = ancestor not in (self, self.parent) and self.guard(ancestor) is None
        return Batch(ancestor, self.within(ancestor)) if is_plain else self

    def inherit(self, x: Expr, rank: int, ancestor: Batch) -> Expr:
        """What the ancestor computed, for these iterations."""
        if x.ndim == rank or ancestor is self or (ancestor is self.parent and self.condition is not None):
            return x
        inner = x.shape[1:]
        starts = self.within(ancestor).reshape(self.shape + (1,) * rank) * math.prod(inner)
        return pick(x, starts + positions(inner))

    def guard(self, since: Batch | None = None) -> Expr | None:
        """All the conditions that were added after that ancestor."""
        if since not in self._guards:
            found = self.parent.guard(since) if self.parent and self is not since else None
            found = found if found is None or not self.parent else self.inherit(found, 0, self.parent)
            if self.condition is not None and self is not since:
                found = self.condition if found is None else self.condition & found
            self._guards[since] = found
        return self._guards[since]

    def where(self, event: Expr) -> Batch | None:
        """The iterations in which an event holds. None if it never does."""
        if not event.is_constant:
            return Batch(self, condition=event)
        if event.value.all():
            return self
        return Batch(self, np.flatnonzero(event.value)) if event.value.any() else None

    def without(self, others: Sequence[Batch]) -> Batch | None:
        """The iterations that are in none of these descendants."""
        is_kept, left = np.ones(self.size, bool), []
        for other in others:
            if (guard := other.guard(self)) is None:
                is_kept[other.within(self)] = False
            else:
                left.append((guard, g.wrap(other.within(self).reshape(other.shape))))
        kept = self.where(g.wrap(is_kept.reshape(self.shape)))
        return kept.where(kept.inherit(g.scatter(self.shape, left) == 0, 0, self)) if kept and left else kept


class Law(NamedTuple):
    """One of Stan's distributions."""

    family: Callable[..., d.Distribution]
    ranks: tuple[int, ...]  # of a value, and then of each argument
    is_discrete: bool = False
    first: int = 0  # the value that the family calls 0
    is_factor: bool = False  # whether its values are the Cholesky factors of the family's
    is_own: bool = False  # whether it is the program's. Its first argument is then the log density itself
    uncensored: Law | None = None  # if set, a last argument says that the true value is above (1), at (0) or below (-1)


@frozen(eq=False)
class Term:
    """A part of `target`: a value and the arguments of its law, or with no law a log density itself.

    Each of them, and the weight, broadcasts to `shape` followed by its own axes.
    """

    place: Place
    shape: Shape
    operands: tuple[Expr, ...]
    law: Law | None = None
    weight: Expr | None = None
    source: Source | None = None

    @property
    def ranks(self) -> tuple[int, ...]:
        return self.law.ranks if self.law else (0,)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.operands if self.weight is None else (*self.operands, self.weight)

    def map(self, function: Callable[[Expr, int], Expr]) -> Term:
        """With new operands and weight. The function gets each, and the number of its own axes."""
        weight = None if self.weight is None else function(self.weight, 0)
        return replace(self, operands=tuple(map(function, self.operands, self.ranks)), weight=weight)


def substituted_terms(terms: Sequence[Term], changes: Mapping[Expr, Expr]) -> list[Term]:
    roots = [x for term in terms for x in term.expressions]
    new = dict(zip(roots, g.substitute(roots, changes), strict=True))
    return [term.map(lambda x, _: new[x]) for term in terms]


def unless_rejected(x: Expr, rejections: Sequence[Term]) -> Expr:
    """NaN wherever one of the terms that `reject` adds has any weight."""
    for term in rejections:
        x = g.where(1 if term.weight is None else term.weight.any(), NAN, x)
    return x


class Source(NamedTuple):
    """The variable from which a value was read, and the flat position there of each element."""

    name: str
    positions: Array | None  # None if they are not known
    shape: Shape


class Summands(NamedTuple):
    """A number that is `rest` plus the log densities of some terms, which keep their roles if it is added to target."""

    batch: Batch
    terms: tuple[Term, ...]
    rest: Expr


@dataclass(eq=False, slots=True)
class Value:
    """`x` has a first axis for the batch, unless it is the same in all its iterations."""

    x: Expr
    type: Type
    summands: Summands | None = None
    source: Source | None = None
    rank: int = field(init=False)

    def __post_init__(self) -> None:
        self.rank = self.type.rank

    @property
    def shape(self) -> Shape:
        return self.x.shape[self.x.ndim - self.rank :]

    @property
    def batch_shape(self) -> Shape:
        return self.x.shape[: self.x.ndim - self.rank]

    @property
    def flat(self) -> Expr:
        return self.x.reshape((*self.batch_shape, math.prod(self.shape)))

    def describe(self) -> str:
        return f"{self.type}{f' of size {sizes(self.shape)}' * bool(self.rank)}"

    def padded(self, count: int) -> Expr:
        """With axes of length 1 after that of the batch, to broadcast against values of higher rank."""
        return self.x.reshape(self.batch_shape + (1,) * count + self.shape) if self.batch_shape else self.x

    def event(self) -> Expr:
        if self.rank:
            raise ModelError(f"A condition must be a single number, but this is {self.describe()}.")
        return self.x if g.kind(self.x) == "boolean" else self.x != 0

    def known(self, what: str) -> Array:
        """The whole number that it must be, in each iteration."""
        if self.type != INT:
            raise ModelError(f"{what} must be an int, but this is {self.describe()}.")
        if not self.x.is_constant:
            raise UnsupportedError(f"{what} that depends on unknowns is not supported. Use a fixed one, and an if.")
        if not (np.abs(self.x.value) < 2**53).all():
            raise ModelError(f"{what} is too large, or was never given a value.")
        return np.asarray(self.x.value, np.intp)

    def size(self, what: str = "A size") -> int:
        """The same, which must not be negative, nor differ within the batch."""
        values = self.known(what)
        if values.ndim and values.min() < values.max():
            raise Uneven(values)
        if (found := int(values.flat[0])) < 0:
            raise ModelError(f"{what} must be 0 or more, but this is {found}.")
        return found


def integer(number: float | Array) -> Value:
    return Value(g.wrap(number), INT)


def sizes(shape: Shape) -> str:
    return " by ".join(map(str, shape))


def positions(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def pick(x: Expr, places: Array) -> Expr:
    """The elements at these flat positions."""
    if x.is_constant:
        return g.wrap(x.value.flat[places])
    if places.size == x.size and np.array_equal(places.ravel(), np.arange(x.size)):
        return x.reshape(places.shape)
    return g.take(x, g.wrap(places))


def aligned(values: Sequence[Value]) -> tuple[list[Expr], Type]:
    """For an elementwise function: its operands, and the type of the containers among them."""
    containers = [value for value in values if value.rank]
    if not containers:
        return [value.x for value in values], REAL
    first = min(containers, key=lambda value: value.type.kind == "int")
    for other in containers:
        if other.shape != first.shape or (other.type != first.type and other.type.kind != "int"):
            raise ModelError(f"One operand is {first.describe()}, but another is {other.describe()}. Make them agree.")
    shared = first.type._replace(kind="real") if first.type.kind == "int" else first.type
    return [value.padded(first.rank - value.rank) for value in values], shared


def joined(parts: Sequence[Value], axis: int, is_new: bool = False) -> Expr:
    """Along an axis, counted from the end, which may be a new one."""
    batch = max(part.batch_shape for part in parts)
    arrays = [g.broadcast_to(part.x, batch + part.shape) for part in parts]
    if is_new and len({x.shape for x in arrays}) > 1:
        raise ModelError("These elements differ in size. Make them agree.")
    return g.stack(arrays, axis) if is_new else g.concatenate(arrays, axis)

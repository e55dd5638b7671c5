"""Variables, subscripts, and the test that running a loop's iterations together changes nothing."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np

from .... import graph as g
from ....graph import Array, Expr, Shape
from ....runtime.errors import DataError, ModelError
from ....runtime.frozen import frozen
from ..arrays import UNDEFINED, NamedArray, check_size, distinct, out_of_range
from .tree import Type
from .values import INT, Batch, Value, pick, positions

READ, WRITE, ADD = range(3)
_CLASHES = {READ: (WRITE, ADD), WRITE: (READ, ADD), ADD: (READ, WRITE)}  # what each access cannot change places with


class Conflict(Exception):
    """The iterations of `loop` depend on one another through a variable, which several of them may overwrite."""

    def __init__(self, loop: Batch, variable: Variable, is_overwritten: bool = False) -> None:
        self.loop, self.variable, self.is_overwritten = loop, variable, is_overwritten


class Unwritten(Conflict):
    """An iteration reads what it has not written."""


@frozen
class Selection:
    """Elements of a value. `places` has an axis for the steps of a scan, one for the batch, and then the result's.

    The first two have length 1 where nothing changes along them. `offset` is what unknown subscripts add to `places`.
    """

    places: Array
    type: Type
    offset: Expr | None = None
    can_repeat: bool = False

    @property
    def shape(self) -> Shape:
        return self.places.shape[2:]

    @property
    def fixed(self) -> Array:
        """The places, in the shape of a value's expression."""
        return self.places[0] if self.places.shape[1] > 1 else self.places[0, 0, ...]

    def of(self, value: Value) -> Expr:
        places = self.fixed
        if value.batch_shape and self.offset is not None and not self.shape and g.bounds(self.offset)[0] >= 0:
            # Each looks only among its own elements, as a learner does at the value of the option that was chosen.
            place = (self.offset + g.wrap(places))[..., None]
            return g.where(place == np.arange(math.prod(value.shape)), value.flat, 0).sum(-1)
        if value.batch_shape:
            places = places + (np.arange(len(value.x)) * math.prod(value.shape)).reshape(-1, *[1] * self.type.rank)
        return pick(value.x, places) if self.offset is None else g.take(value.x, self.offset + g.wrap(places))


def everything(type_: Type, shape: Shape) -> Selection:
    return Selection(positions((1, 1, *shape)), type_)


def select(
    variable: Variable, subscripts: Sequence[Value | None], batch: Batch, by_step: Callable[[Expr], Array | None]
) -> Selection:
    """A subscript of None takes a whole axis. `by_step` gives one's values at each step of a scan, if it can."""
    name, type_, shape = variable.name, variable.type, variable.shape
    if len(subscripts) > len(shape):
        raise ModelError(f"{name} is {type_}, which cannot take {len(subscripts)} subscripts.")
    subscripts = [*subscripts, *[None] * (len(shape) - len(subscripts))]
    is_kept = [subscript is None or subscript.rank > 0 for subscript in subscripts]
    rank, offset = sum(is_kept), None
    places = np.zeros((1,) * (rank + 2), np.intp)
    for axis, (subscript, length) in enumerate(zip(subscripts, shape, strict=True)):
        stride, before = math.prod(shape[axis + 1 :]), sum(is_kept[:axis])
        own = (length,) if subscript is None else subscript.shape
        spread = (1,) * before + own + (1,) * (rank - before - len(own))
        if subscript is None:
            index = np.arange(length).reshape(1, 1, *spread)
        elif subscript.type not in (INT, Type("int", 1)):
            raise ModelError(f"A subscript must be an int or an array of them, but this is {subscript.describe()}.")
        elif (known := subscript.x.value[None] if subscript.x.is_constant else by_step(subscript.x)) is not None:
            known = known.reshape(len(known), math.prod(subscript.batch_shape), *spread)
            if known.size and not 1 <= known.min() <= known.max() <= length:
                guard = batch.guard()  # a scan runs both sides of a branch, but only the one that is taken counts
                is_taken = by_step(guard) if guard is not None and length else None
                used = known
                if is_taken is not None:
                    used = np.where(is_taken.reshape(len(is_taken), -1, *[1] * rank), known, 1)
                if not 1 <= used.min() <= used.max() <= length:
                    raise DataError(out_of_range(name, shape, axis, used[~((used >= 1) & (used <= length))][0]))
                known = np.fmin(np.fmax(known, 1), length)
            index = known.astype(np.intp) - 1
        else:
            x = subscript.x.reshape(subscript.batch_shape + spread)
            moved = g.where((x >= 1) & (x <= length), (g.floor(x) - 1) * stride, -np.inf)
            offset, index = moved if offset is None else offset + moved, np.zeros((1, 1, *spread), np.intp)
        if places.size > 1:
            check_size(np.broadcast(places, index).size, f"The elements of {name} that are read number")
        places = places + index * stride
    inner = tuple(is_kept[type_.arrays :])
    kind = type_.kind if all(inner) else "real" if not any(inner) else "vector" if inner[0] else "row_vector"
    can_repeat = any(subscript is not None and subscript.rank for subscript in subscripts)
    return Selection(places, Type(kind, sum(is_kept[: type_.arrays])), offset, can_repeat)


class Watch:
    """For each element of a variable, the last iteration of a loop, counted from 1, to have used it in each way.

    The statements of the loop run in order, each for all iterations. That is right unless an iteration uses an element
    after a later one has, in a way that does not commute.
    """

    def __init__(self, loop: Batch, variable: Variable) -> None:
        self.loop, self.variable = loop, variable
        self.last = np.zeros((3, variable.batch.size * variable.size), np.int32)

    def note(self, access: int, places: Array, batch: Batch) -> None:
        """`places` has a row for each iteration of the batch, or one for all."""
        earliest = latest = batch.within(self.loop)[:, None] + 1
        if len(places) == 1:
            earliest, latest = earliest[:1], latest[-1:]
        before = self.last[access, places]
        self.last[access, places] = np.maximum(before, latest)
        if access == WRITE and ((self.last[WRITE, places] != earliest) | ((before > 0) & (before != earliest))).any():
            raise Conflict(self.loop, self.variable, is_overwritten=True)
        if any((self.last[other, places] > earliest).any() for other in _CLASHES[access]):
            raise Conflict(self.loop, self.variable)


class Variable:
    """It has a copy for each iteration of the batch that declared it, and is one `value` until a part is assigned."""

    def __init__(self, name: str, type_: Type, shape: Shape, batch: Batch, value: Value | None = None) -> None:
        self.name, self.type, self.shape, self.batch, self.value = name, type_, shape, batch, value
        self.size, self.serial = math.prod(shape), next(g.expr.serials)
        if value is None:
            check_size(math.prod(max(n, 1) for n in shape) * batch.size, f"The elements of {name} number")
        self._cells: NamedArray | None = None
        self.watches: list[Watch] = []
        self._latest: tuple[Batch, Value] | None = None  # assigned under a condition, within which it is the value

    @classmethod
    def holding(cls, name: str, value: Value, batch: Batch) -> Variable:
        return cls(name, value.type, value.shape, batch, value)

    @property
    def cells(self) -> NamedArray:
        if self._cells is None:
            self._cells = NamedArray(self.name, (self.batch.size, *self.shape))
            if self.value is not None:
                self._cells.assign(positions(self._cells.shape), self.value.x)
        return self._cells

    def saved(self) -> tuple[Value | None, NamedArray | None]:
        """Its state, for `restore`."""
        if (cells := copy.copy(self._cells)) is not None:
            vars(cells).update({name: copy.copy(part) for name, part in vars(cells).items()})
        return self.value, cells

    def restore(self, state: tuple[Value | None, NamedArray | None]) -> None:
        (self.value, self._cells), self._latest = state, None

    def fetch(self, places: Array, rank: int) -> Expr:
        """The elements at these positions among all the copies."""
        return self.cells.gather(places, rank)

    def store(self, places: Array, x: Expr) -> None:
        if places.size:
            self.cells.assign(places, x)
            self.value = self._latest = None

    def locate(self, selection: Selection, batch: Batch) -> Array:
        """Positions among all the copies, with a row for each iteration, or one for all."""
        if self.batch.size == 1:
            return selection.places[0]
        return selection.places[0] + (batch.within(self.batch) * self.size).reshape(-1, *[1] * len(selection.shape))

    def note(self, access: int, places: Array, batch: Batch) -> None:
        for watch in self.watches:  # the outermost loop first, since it is to blame if both object
            watch.note(access, places.reshape(len(places), places.size // len(places)), batch)

    def whole(self, batch: Batch) -> Value:
        if self._latest and not self.watches and batch.descends_from(self._latest[0]):
            return Value(batch.inherit(self._latest[1].x, self.type.rank, self._latest[0]), self.type)
        if self.value is None or self.watches:
            return Value(self.read(everything(self.type, self.shape), batch), self.type)
        x = batch.inherit(self.value.x, self.value.rank, self.batch)
        return self.value if x is self.value.x else Value(x, self.type)

    def read(self, selection: Selection, batch: Batch) -> Expr:
        if selection.offset is not None:
            return selection.of(self.whole(batch))
        is_shared = self.value is not None and not self.value.batch_shape
        if self.watches or not is_shared:
            self.note(READ, places := self.locate(selection, batch), batch)
        if self.value is not None and is_shared:
            return pick(self.value.x, selection.fixed)
        places = places if len(places) > 1 else places[0, ...]
        return self.fetch(places, len(selection.shape)) if self.value is None else pick(self.value.x, places)

    def assign(self, value: Value, batch: Batch) -> None:
        if batch is self.batch:
            self.restore((value, None))
        else:
            self.write(everything(self.type, self.shape), value.x, batch)
            self._latest = None if self.watches else (batch, value)

    def write(self, selection: Selection, x: Expr, batch: Batch) -> None:
        if selection.offset is not None:
            return self._write_anywhere(selection, selection.offset, x, batch)
        rank = len(selection.shape)
        self.note(WRITE, places := self.locate(selection, batch), batch)
        places = np.broadcast_to(places, (batch.size, *selection.shape)).reshape(batch.shape + selection.shape)
        if (guard := batch.guard(self.batch)) is not None:
            x = g.where(Value(guard, INT).padded(rank), x, self.fetch(places, rank))
        self.store(places, x)

    def _write_anywhere(self, selection: Selection, offset: Expr, x: Expr, batch: Batch) -> None:
        """Through unknown subscripts, which may choose any element."""
        shape, old = batch.shape + self.shape, self.whole(batch).x
        if selection.shape:
            starts = (positions(batch.shape) * self.size).reshape(batch.shape + (1,) * len(selection.shape))
            places = offset + g.wrap(selection.fixed + starts)
            new = g.where(g.scatter(shape, [(1, places)]) > 0, g.scatter(shape, [(x, places)]), old)
        else:
            place, x = (Value(own, INT).padded(len(self.shape)) for own in (offset + g.wrap(selection.fixed), x))
            new = g.where(place == positions(self.shape), x, old)
        is_inside = (offset >= 0).all(tuple(range(-len(selection.shape), 0)))
        self.assign(Value(g.where(Value(is_inside, INT).padded(self.type.rank), new, g.wrap(np.nan)), self.type), batch)

    def add(self, selection: Selection, x: Expr, batch: Batch) -> None:
        """As `+=`, to which several iterations may contribute."""
        self.note(ADD, places := self.locate(selection, batch), batch)
        if (guard := batch.guard(self.batch)) is not None:
            x = g.where(Value(guard, INT).padded(len(selection.shape)), x, 0)
        x = g.broadcast_to(x, (batch.size, *selection.shape))
        if len(places) == 1:
            places, x = places[0, ...], x.sum(0)
        elif len(totals := distinct(places)) < places.size:
            groups, each = np.searchsorted(totals, places), places.size // len(totals)
            is_regular = np.array_equal(groups.ravel(), np.arange(places.size) // each)
            places = totals
            x = x.reshape(-1, each).sum(1) if is_regular else g.scatter(totals.shape, [(x, g.wrap(groups))])
        self.store(places, self.fetch(places, places.ndim) + x)


class Scratch(Variable):
    """A variable from outside a loop, of which each iteration has its own copy, and must write before it reads."""

    def __init__(self, original: Variable, loop: Batch) -> None:
        super().__init__(original.name, original.type, original.shape, loop)
        self.original = original

    def fetch(self, places: Array, rank: int) -> Expr:
        if (self.cells.piece[places] == UNDEFINED).any():
            raise Unwritten(self.batch, self.original)
        return super().fetch(places, rank)

    def assign(self, value: Value, batch: Batch) -> None:
        self.write(everything(self.type, self.shape), value.x, batch)

    def copy_back(self) -> None:
        """Leave in the original what the last iteration to write each element wrote."""
        written = np.flatnonzero(self.cells.piece != UNDEFINED)[::-1]
        outer, element = self.batch.origin[written // self.size], written % self.size
        _, last = np.unique(outer * self.size + element, return_index=True)
        if last.size:
            batch = Batch(self.batch.parent, outer[last])
            x = self.fetch(written[last], 1).reshape(batch.shape)
            self.original.write(Selection(element[last][None], Type(self.type.kind)), x, batch)

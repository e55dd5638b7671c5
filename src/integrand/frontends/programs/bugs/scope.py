"""Evaluating the tree over a frame: a counter is an array of integers, and an indexed read is a gather."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .... import graph as g
from ....graph import Array, Expr, Shape
from ....runtime.errors import DataError, Error
from ..arrays import UNDEFINED, NamedArray, check_size, out_of_range
from ..functions import Function, Value
from ..syntax import Call, Number
from .frames import Frame
from .tree import Loop, Node, Range, Reference, children, walk

SHAPE_FUNCTIONS = ("length", "dim")  # these need no values, so they make no dependence
WHOLE_TOLERANCE = 1e-8


class Scope:
    """The arrays and the functions that expressions may name."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.functions = functions
        self.arrays: dict[str, NamedArray] = {}

    def array(self, reference: Reference) -> NamedArray:
        if (array := self.arrays.get(reference.name)) is None:
            message = f"The size of {reference.name} depends on itself. Write out its ranges, or declare it with var."
            raise reference.place.error(message)
        return array

    # What an expression reads.

    def reads(self, roots: Sequence[Node], frame: Frame) -> Iterator[tuple[NamedArray, Array]]:
        """For each reference, the positions that each iteration may read, along a last axis."""
        for reference in array_references(roots, frame):
            array = self.array(reference)
            positions, rank, unknown = self._locate(reference, frame)
            for axis in unknown:
                stride = math.prod(array.shape[axis + 1 :])
                check_size(positions.size * array.shape[axis], f"The elements of {array.name} that may be read number")
                positions, rank = positions[..., None] + stride * np.arange(array.shape[axis]), rank + 1
            batch = positions.shape[: positions.ndim - rank]
            yield array, positions.reshape(*batch, math.prod(positions.shape[len(batch) :]))

    def is_known(self, roots: Sequence[Node], frame: Frame) -> Array:
        """The iterations in which the expressions are numbers."""
        found = np.array(True)
        for array, positions in self.reads(roots, frame):
            found = found & array.is_known(positions).all(-1)
        return np.asarray(found)

    def lengths(self, roots: Sequence[Node], frame: Frame) -> list[Array]:
        """What must be the same in all of a frame's iterations for the expressions to be evaluated together."""
        nodes = walk(*roots)
        padded = {span for node in nodes if isinstance(node, Call) for span in self._padded_ranges(node)}
        counts = {node: self.span(node, frame)[1] for node in nodes if isinstance(node, Range)}
        return [np.minimum(count, 1) if node in padded else count for node, count in counts.items()]

    def _padded_ranges(self, call: Call) -> list[Range]:
        """The range of each argument of a reduction, if they are all plain vectors such as `x[i, 1:n[i]]`."""
        if (function := self.functions.get(call.name)) is None or function.padding is None:
            return []
        plain = [node for node in call.arguments if isinstance(node, Reference) and None not in node.subscripts]
        spans = [[part for part in node.subscripts if isinstance(part, Range)] for node in plain]
        is_plain = len(plain) == len(call.arguments) and all(len(found) == 1 for found in spans)
        return [found[0] for found in spans] if is_plain else []

    # Numbers that give the program its structure.

    def integers(self, node: Node, frame: Frame, what: str) -> tuple[Array, int]:
        """The whole numbers that an expression must be, and their rank."""
        if isinstance(node, Reference) and node.is_among(frame.counters):
            return frame.counters[node.name], 0
        if isinstance(node, Number) and node.value.is_integer() and node.value < 2**53:
            return np.array(int(node.value)), 0
        x, rank = self.evaluate(node, frame)
        if not x.is_constant:
            raise node.place.error(f"{what} must be fixed by the data, but this depends on unknowns.")
        nearest = np.rint(np.clip(x.value, -(2**53), 2**53))
        if (is_bad := ~(np.abs(x.value - nearest) <= WHOLE_TOLERANCE)).any():
            found = f"{x.value[is_bad][0]:.15g}{frame.where(is_bad, rank)}"
            raise node.place.error(f"{what} must be a whole number, but this is {found}.", DataError)
        return np.asarray(nearest, np.intp), rank

    def span(self, node: Range, frame: Frame) -> tuple[Array, Array]:
        """The first number of a range, and how many it has."""
        ends = []
        for end in (node.first, node.last):
            values, rank = self.integers(end, frame, "The end of a range")
            batch = values.shape[: values.ndim - rank]
            if values.size != math.prod(batch):
                raise end.place.error("The end of a range must be a single number. Give this a subscript.")
            ends.append(values.reshape(batch))
        return ends[0], np.asarray(np.maximum(ends[1] - ends[0] + 1, 0))

    def enter(self, frame: Frame, loop: Loop) -> Frame:
        with loop.values.place.blamed():
            if isinstance(loop.values, Range):
                return frame.nest(loop.counter, *self.span(loop.values, frame))
            values, rank = self.integers(loop.values, frame, "A loop's counter")
            if rank != 1:
                raise loop.values.place.error("A loop runs over a range or a vector. Write it as 1:n.")
            check_size(frame.size * values.shape[-1], "The iterations of this loop number")
            return frame.over(loop.counter, values)

    # Subscripts.

    def locate(self, reference: Reference, frame: Frame) -> tuple[Array, int]:
        """The flat positions that a reference with known subscripts names, and the rank of its value."""
        positions, rank, unknown = self._locate(reference, frame)
        if unknown:
            raise reference.place.error("These subscripts must be fixed by the data, but they depend on unknowns.")
        return positions, rank

    def _locate(self, reference: Reference, frame: Frame) -> tuple[Array, int, list[int]]:
        """Also the axes whose subscripts are unknown, which count as 1 here."""
        if (found := frame.positions.get(reference)) is not None:
            return *found, []
        array = self.array(reference)
        subscripts = reference.subscripts or (None,) * len(array.shape)
        shape = _shape_for(array, reference, len(subscripts))
        positions, rank, unknown = np.zeros((), np.intp), 0, []
        for axis, (subscript, length) in enumerate(zip(subscripts, shape, strict=True)):
            if subscript is None:
                index, own = np.arange(1, length + 1), 1
            elif isinstance(subscript, Range) or self.is_known([subscript], frame).all():
                index, own = self.integers(subscript, frame, "A subscript")
                if own > 1:
                    raise subscript.place.error("A subscript must be a number, a range or a vector.")
                if index.size and not 1 <= index.min() <= index.max() <= length:
                    is_bad = (index < 1) | (index > length)
                    message = out_of_range(array.name, shape, axis, index[is_bad][0], frame.where(is_bad, own))
                    raise subscript.place.error(message, DataError)
            else:
                unknown += [axis] * (length > 1)
                index, own = np.ones((), np.intp), 0
            index = index.reshape(index.shape[: index.ndim - own] + (1,) * rank + index.shape[index.ndim - own :])
            positions = positions[..., None] if own else positions
            if positions.size * index.size > array.size:
                check_size(np.broadcast(positions, index).size, f"The elements of {array.name} that are read number")
            positions, rank = np.asarray(positions * length + (index - 1)), rank + own
        if not unknown:
            frame.positions[reference] = positions, rank
        return positions, rank, unknown

    # Values.

    def evaluate(self, node: Node, frame: Frame) -> Value:
        spine = []  # a long sum is deep on its left
        while isinstance(node, Call) and node.arguments and node.name not in SHAPE_FUNCTIONS:
            spine.append(node)
            node = node.arguments[0]
        value = self._leaf(node, frame)
        for call in reversed(spine):
            value = self.call(call, [value, *(self.evaluate(other, frame) for other in call.arguments[1:])], frame)
        return value

    def _leaf(self, node: Node, frame: Frame) -> Value:
        if isinstance(node, Number):
            return Value(g.wrap(node.value))
        with node.place.blamed():
            if isinstance(node, Reference):
                return self.read(node, frame)
            if isinstance(node, Range):  # a short one is padded with its last number
                first, counts = self.span(node, frame)
                check_size(np.broadcast(first, counts).size * float(counts.max()), "The elements of this range number")
                counts = counts if counts.min() < counts.max() else counts.max()
                return Value(g.wrap(first[..., None] + np.minimum(np.arange(counts.max()), counts[..., None] - 1)), 1)
            if len(node.arguments) != 1:
                raise node.place.error(f"{node.name} cannot take {len(node.arguments)} arguments.")
            event = self.event_shape(node.arguments[0], frame)
            return Value(g.wrap(math.prod(event))) if node.name == "length" else Value(g.wrap(event or (1,)), 1)

    def call(self, call: Call, values: list[Value], frame: Frame) -> Value:
        function = self.functions[call.name]
        try:
            if len(values) not in function.arities:
                raise call.place.error(f"{call.name} cannot take {len(values)} argument{'s' * (len(values) > 1)}.")
            if function.padding is not None:
                values = self._padded(call, values, frame, function.padding)
            return function.compute(*values)
        except Error:
            with call.place.blamed():
                raise

    def _padded(self, call: Call, values: list[Value], frame: Frame, padding: float) -> list[Value]:
        counts = [self.span(node, frame)[1] for node in self._padded_ranges(call)]
        if all(count.min() == count.max() for count in counts):
            return values
        if call.name.startswith("inprod") and (is_odd := counts[0] != counts[-1]).any():
            raise call.place.error(f"These vectors differ in length{frame.where(is_odd)}. Make them agree.")
        masks = [g.wrap(np.arange(count.max()) < count[..., None]) for count in counts]
        return [Value(g.where(mask, value.of_rank(1), padding), 1) for mask, value in zip(masks, values, strict=True)]

    def event_shape(self, node: Node, frame: Frame) -> Shape:
        """That of one iteration's value, which needs no unknown to be defined yet."""
        return StandIns(self).evaluate(node, frame).event

    def read(self, reference: Reference, frame: Frame) -> Value:
        if reference.is_among(frame.counters):
            return Value(g.wrap(frame.counters[reference.name]))
        array = self.array(reference)
        positions, rank, unknown = self._locate(reference, frame)
        if unknown:
            return self._choose(array, reference, frame, positions, unknown)
        if (is_missing := array.piece[positions] == UNDEFINED).any():
            position = positions[is_missing][0]
            raise self.missing(reference, array.element(position), position, frame.where(is_missing, rank))
        return Value(array.gather(positions, rank), rank)

    def missing(self, reference: Reference, element: str, position: int, when: str) -> Error:
        """The error for reading an element that has no value."""
        if self.arrays[reference.name].is_data:
            remedy = "Give its value, give it a distribution with ~, or leave that row out."
            return reference.place.error(f"{element} is needed{when}, but is NA in the data. {remedy}", DataError)
        remedy = "Define it, or check the ranges of the loops."
        return reference.place.error(f"{element} is needed{when}, but no relation defines it. {remedy}")

    def _choose(self, array: NamedArray, reference: Reference, frame: Frame, start: Array, unknown: list[int]) -> Value:
        """A read through unknown subscripts: gather what they might choose, then let them index it."""
        distinct, row = np.unique(start, return_inverse=True)
        values = {axis: self.evaluate(node, frame) for axis, node in enumerate(reference.subscripts) if node}
        ranks = [values[axis].rank if axis in values else 1 for axis in range(len(reference.subscripts))]
        kept = [axis for axis, rank in enumerate(ranks) if rank]
        choices = distinct
        keys: list[Array | Expr] = [row.reshape(start.shape)]
        for axis in unknown:
            index = _from_zero(values[axis], reference)
            if ranks[axis] and len(kept) > 1:
                raise reference.place.error("A vector of unknown subscripts must be the only vector among them.")
            if ranks[axis]:
                keys[0] = keys[0][..., None]
            length = int(np.clip(g.bounds(index)[1] + 1, 1, array.shape[axis]))
            choices = choices[..., None] + math.prod(array.shape[axis + 1 :]) * np.arange(length)
            keys.append(index.reshape(index.shape + (1,) * (len(kept) - ranks[axis])))
        table = array.gather(choices, choices.ndim)
        return Value(table[tuple(keys)], len(kept))


class StandIns(Scope):
    """The same scope, in which a read of unknowns gives a new variable of the right shape."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.functions, self.arrays = scope, scope.functions, scope.arrays

    def array(self, reference: Reference) -> NamedArray:
        return self.scope.array(reference)

    def read(self, reference: Reference, frame: Frame) -> Value:
        if self.is_known([reference], frame).all():
            return super().read(reference, frame)
        positions, rank, _ = self._locate(reference, frame)
        return Value(g.variable(reference.name, positions.shape[positions.ndim - rank :]), rank)


def array_references(roots: Sequence[Node], frame: Frame) -> Iterator[Reference]:
    """The references whose values the expressions need."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        if isinstance(node, Reference) and not node.is_among(frame.counters):
            yield node
        if not isinstance(node, Number) and not (isinstance(node, Call) and node.name in SHAPE_FUNCTIONS):
            pending += children(node)


def _shape_for(array: NamedArray, reference: Reference, count: int) -> Shape:
    """Data files cannot tell a number from a vector of one, so a single element takes any subscripts.

    R's `scale` and `%*%` give a vector as a column, which is taken too.
    """
    if count == len(array.shape) or (array.is_data and array.shape[count:] == (1,)):
        return array.shape[:count]
    if array.size == 1:
        return (1,) * count
    sizes = " by ".join(map(str, array.shape))
    message = f"{array.name} has {sizes} elements, so it needs {len(array.shape)} subscripts, but here it has {count}."
    raise reference.place.error(message)


def _from_zero(value: Value, reference: Reference) -> Expr:
    x = value.x
    if g.kind(x) == "real":
        if any(g.kind(variable) == "real" for variable in g.variables(x)):
            raise reference.place.error(f"A subscript of {reference.name} is continuous. Pass it through round.")
        x = g.floor(x + 0.5)
    if x.applies(g.add):
        for rest, one in (x.args, x.args[::-1]):
            if one is g.wrap(1):
                return g.where(rest, 1, 0) if g.kind(rest) == "boolean" else rest
    return x - 1

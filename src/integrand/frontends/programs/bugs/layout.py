"""The size of each array, the elements that each relation defines, and every value that the data alone determine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ....graph import Array, Expr, Shape
from ....runtime.errors import DataError, Error, ModelError
from ..arrays import NamedArray
from ..data import as_numbers
from ..functions import Value, squeezed
from ..syntax import Call, suggestion
from .dependence import Part, strong_components
from .distributions import BUGS_FUNCTIONS, DISTRIBUTIONS, UNSUPPORTED
from .frames import Frame
from .scope import SHAPE_FUNCTIONS, Scope
from .tree import Assignment, Draw, Loop, Node, Range, Reference, Relation, children, references, walk

MAX_PASSES = 20_000  # over a recurrence of numbers
BUILDERS = ("c", "rep", "dim")  # the functions that make a vector from single numbers
MAX_LENGTHS = 2000  # distinct, of the ragged ranges in one relation


class Layout(Scope):
    """`parts` are the iterations that are left for the lowering: all the draws, and what depends on them."""

    def __init__(self, relations: Sequence[Relation], declarations: Sequence[Reference], data: Mapping[str, object]):
        super().__init__(BUGS_FUNCTIONS)
        self.data, self.declarations = data, {reference.name: reference for reference in declarations}
        self.relations: dict[str, list[Relation]] = {}
        for relation in relations:
            self.relations.setdefault(relation.target.name, []).append(relation)
        self.is_drawn: dict[str, Array] = {}  # by name and position
        self.is_assigned: dict[str, Array] = {}
        self.increasing: set[Expr] = set()  # the unknowns that are declared in order
        self._frames: dict[tuple[Loop, ...], Frame] = {(): Frame()}
        parts: list[Part] = []
        for names, is_recurrent in self._in_order():
            found = [part for name in sorted(names, key=self._is_open) for part in self._lay_out(name)]
            parts += [part for part in found if part.is_random]
            parts += self.fold([part for part in found if not part.is_random], is_recurrent)
        parts = [even for part in parts for even in self._evenly(part, part.relation.inputs)]
        self.parts = sorted(parts, key=lambda part: part.relation.target.place.offset)
        for part in self.parts:
            self._check_transformed_data(part)

    # Names.

    def _in_order(self) -> Iterator[tuple[list[str], bool]]:
        """Groups of names, each after those that its loops, its size and its logical relations mention."""
        mentions: dict[str, list[str]] = {}
        for name in (names := list(self.relations)):  # it grows by the names of the data
            mentions[name] = self._needed_by(name)
            used = [other for x in self.relations.get(name, ()) for other in _names(x.inputs, x.loops)]
            for other in [*mentions[name], *used]:
                if other in self.data and other not in self.relations and other not in mentions:
                    names.append(other)
                    mentions[other] = []
        numbers = {name: number for number, name in enumerate(names)}
        parents = [[numbers[other] for other in mentions[name] if other in numbers] for name in names]
        for group in strong_components(parents):
            yield [names[number] for number in group], len(group) > 1 or group[0] in parents[group[0]]

    def _needed_by(self, name: str) -> list[str]:
        found = _names(children(self.declarations[name]), ()) if name in self.declarations else []
        for relation in self.relations.get(name, ()):
            self._check_calls(relation)
            for depth, loop in enumerate(relation.loops):
                found += _names([loop.values], relation.loops[:depth])
            found += _names(children(relation.target), relation.loops)
            if isinstance(relation, Assignment) or _takes_size_from_inputs(relation):
                found += _names(relation.inputs, relation.loops)
        return found

    def array(self, reference: Reference) -> NamedArray:
        self._check_name(reference)
        if (name := reference.name) in self.data and name not in self.arrays:  # as in `for (i in 1:length(y)) y[i] ~`
            data = as_numbers(name, self.data[name])
            self.arrays[name] = NamedArray(name, data.shape, data)
        return super().array(reference)

    def _check_name(self, reference: Reference) -> None:
        """Names in loops that never run are not checked, since programs leave those out of the data."""
        if (name := reference.name) not in self.arrays and name not in self.relations and name not in self.data:
            hint = suggestion(name, [*self.relations, *self.data]) or " Give it in the data, or give it a prior."
            raise reference.place.error(f"{name} is neither in the data nor defined by a relation.{hint}")

    def _check_calls(self, relation: Relation) -> None:
        roots = [*(loop.values for loop in relation.loops), relation.target, *relation.inputs]
        calls = [(node, "function") for node in walk(*roots) if isinstance(node, Call)]
        for call, kind in [(relation.distribution, "distribution"), *calls] if isinstance(relation, Draw) else calls:
            table = self.functions if kind == "function" else DISTRIBUTIONS
            if call.name in table or (kind == "function" and call.name in SHAPE_FUNCTIONS):
                continue
            if call.name in UNSUPPORTED:
                raise call.place.error(f"{call.name} is not supported. {UNSUPPORTED[call.name]}")
            raise call.place.error(f"No {kind} called {call.name} is supported.{suggestion(call.name, table)}")

    def missing(self, reference: Reference, element: str, position: int, when: str) -> Error:
        name = reference.name
        if name in self.is_drawn and (self.is_drawn[name][position] or self.is_assigned[name][position]):
            return reference.place.error(
                f"{element} sets a loop, a range or a size{when}, so the data must fix it, but it is unknown or NA. "
                "For an unknown range, loop over all of it and multiply by step(n - i)."
            )
        return super().missing(reference, element, position, when)

    # Arrays.

    def _frame(self, loops: tuple[Loop, ...]) -> Frame:
        if loops not in self._frames:
            outer = self._frame(loops[:-1])
            self._frames[loops] = self.enter(outer, loops[-1]) if outer.size else outer
        return self._frames[loops]

    def _evenly(self, part: Part, roots: Sequence[Node]) -> list[Part]:
        """The part, split so that each of the ranges in the expressions has one length."""
        ragged = [part.frame.flat(n) for n in self.lengths(roots, part.frame) if n.min() < n.max()]
        if not ragged:
            return [part]
        distinct, keys = np.unique(ragged, axis=1, return_inverse=True)
        if distinct.shape[1] > MAX_LENGTHS:
            message = f"The ranges here have more than the limit of {MAX_LENGTHS:,} lengths. Keep a running total."
            raise part.relation.target.place.error(message)
        return [even for _, even in part.split(keys.reshape(part.frame.shape))]

    def _is_open(self, name: str) -> bool:
        targets = [relation.target for relation in self.relations.get(name, ())]
        return any(not target.subscripts or None in target.subscripts for target in targets)

    def _lay_out(self, name: str) -> list[Part]:
        parts = []
        for relation in self.relations.get(name, ()):
            if (frame := self._frame(relation.loops)).size:
                for reference in references(*relation.inputs):
                    if not reference.is_among(frame.counters):
                        self._check_name(reference)
                order = [node.name for node in references(relation.target) if node.is_among(frame.counters)]
                parts += self._evenly(Part(relation, frame.ordered_by(order)), [relation.target])
        data = as_numbers(name, self.data[name]) if name in self.data else None
        if name in self.declarations and self.declarations[name].subscripts:
            shape = self._declared_shape(self.declarations[name], data)
        else:
            shape = self._extent(name, parts) if data is None else data.shape
        if name not in self.relations:
            self.arrays[name] = NamedArray(name, shape, data)
            return []
        with self.relations[name][0].target.place.blamed():
            self.arrays[name] = NamedArray(name, shape, data)
            parts = [part for part in parts if part.targets(self).size]
        self.is_drawn[name] = self._claim(name, [part for part in parts if part.is_random])
        self.is_assigned[name] = self._claim(name, [part for part in parts if not part.is_random])
        return parts

    def _declared_shape(self, declaration: Reference, data: Array | None) -> Shape:
        sizes = [self.integers(node, Frame(), "A size")[0] if node else np.array(-1) for node in declaration.subscripts]
        if any(size.size != 1 or size < 0 for size in sizes):
            raise declaration.place.error(f"Each size of {declaration.name} must be one whole number.")
        shape = tuple(int(np.sum(size)) for size in sizes)
        if data is not None and squeezed(data.shape) != squeezed(shape):
            message = f"{declaration.name} is declared with the sizes {shape}, but in the data it has {data.shape}."
            raise declaration.place.error(message, DataError)
        return shape

    def _extent(self, name: str, parts: list[Part]) -> Shape:
        """The greatest subscripts that are defined."""
        if not parts:
            return (0,) * max(len(self.relations[name][0].target.subscripts), 1)
        extents = [self._reach(part) for part in parts]
        for part, extent in zip(parts, extents, strict=True):
            if len(extent) != len(extents[0]):
                first = parts[0].relation.target.place.line
                message = f"{name} has {len(extent)} subscripts here, but {len(extents[0])} on line {first}."
                raise part.relation.target.place.error(message)
        shape = tuple(map(max, zip(*extents, strict=True)))
        if -1 in shape:
            message = f"The size of {name} cannot be told. Write out its ranges, as in {name}[1:K]."
            raise parts[0].relation.target.place.error(message)
        return shape

    def _reach(self, part: Part) -> list[int]:
        """The greatest value of each subscript, or -1 for an empty one whose size the right side does not show."""
        subscripts = part.relation.target.subscripts
        found = [None if node is None else self.integers(node, part.frame, "A subscript") for node in subscripts]
        if subscripts and None not in subscripts:
            return [int(values.max(initial=0)) for values, _ in filter(None, found)]
        event = self._value_shape(part)
        if not subscripts:
            return list(event)
        vectors = [axis for axis, known in enumerate(found) if known is None or known[1]]
        sizes = dict(zip(vectors, event, strict=True)) if len(event) == len(vectors) else {}
        return [
            sizes.get(axis, -1) if known is None else int(known[0].max(initial=0)) for axis, known in enumerate(found)
        ]

    def _value_shape(self, part: Part) -> Shape:
        """() where it is not known yet."""
        relation = part.relation
        if isinstance(relation, Assignment):
            value, axes = relation.value, 1
        elif (entry := DISTRIBUTIONS[relation.distribution.name]).like is not None and entry.like < len(
            relation.inputs
        ):
            value, axes = relation.inputs[entry.like], entry.like_axes
        else:
            return ()
        arrays = [self.arrays.get(node.name) for node in references(value) if not node.is_among(part.frame.counters)]
        if None in arrays:
            return ()
        builds = any(
            isinstance(node, Range) or (isinstance(node, Call) and node.name in BUILDERS) for node in walk(value)
        )
        return self.event_shape(value, part.frame) * axes if builds or any(x and x.shape for x in arrays) else ()

    def _claim(self, name: str, parts: list[Part]) -> Array:
        """The elements that the parts define, each of which they must define once."""
        array = self.arrays[name]
        owners = np.full(array.size, -1)
        for number, part in enumerate(parts):
            targets, place = part.targets(self).ravel(), part.relation.target.place
            if (is_taken := owners[targets] >= 0).any():
                first = parts[owners[targets[is_taken][0]]].relation.target.place.line
                raise place.error(
                    f"{array.element(targets[is_taken][0])} is defined here and on line {first}. Keep one."
                )
            owners[targets] = number
            if np.count_nonzero(owners == number) < targets.size:
                element = array.element(int(np.bincount(targets).argmax()))
                remedy = "Give it a subscript for each loop, or move it out of the loop."
                raise place.error(f"{element} is defined more than once by this relation. {remedy}")
            if not part.is_random and (is_given := array.is_known(targets)).any():
                element, remedy = array.element(targets[is_given][0]), "Remove one, or make it NA in the data."
                raise place.error(f"{element} is defined here, but is also given in the data. {remedy}", DataError)
        return owners >= 0

    def _check_transformed_data(self, part: Part) -> None:
        """An element may be both computed and observed, if it is computed from data alone."""
        target = part.relation.target
        if not part.is_random and (is_twice := self.is_drawn[target.name][targets := part.targets(self)]).any():
            raise target.place.error(
                f"{self.arrays[target.name].element(targets[is_twice][0])} is defined both by <- and by ~, which is "
                "allowed only if it is computed from data alone. Here it depends on unknowns, or on data that are NA."
            )

    # Values.

    def call(self, call: Call, values: list[Value], frame: Frame) -> Value:
        is_sorted = call.name == "sort" and len(values) == 1 and values[0].x in self.increasing
        return values[0] if is_sorted else super().call(call, values, frame)

    def fold(self, parts: list[Part], is_recurrent: bool = False) -> list[Part]:
        """Compute the iterations whose inputs are numbers, and return the others."""
        parts = [even for part in parts for even in self._evenly(part, part.relation.inputs)]
        for _ in range(MAX_PASSES):
            pending, is_moving = [], False
            for part in parts:
                for is_ready, some in part.split(self.is_known(part.relation.inputs, part.frame)):
                    if is_ready:
                        some.assign(self)
                        is_moving = True
                    else:
                        pending.append(some)
            if not (is_moving and is_recurrent and pending):
                return pending
            parts = pending
        message = f"This recurrence on data is past the limit of {MAX_PASSES:,} steps. Compute it beforehand."
        raise parts[0].relation.target.place.error(message, ModelError)


def _names(roots: Sequence[Node], loops: Sequence[Loop]) -> list[str]:
    counters = {loop.counter for loop in loops}
    return [node.name for node in references(*roots) if not node.is_among(counters)]


def _takes_size_from_inputs(draw: Draw) -> bool:
    is_open = not draw.target.subscripts or None in draw.target.subscripts
    return is_open and DISTRIBUTIONS[draw.distribution.name].like is not None

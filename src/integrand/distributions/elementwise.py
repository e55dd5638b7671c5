"""An array expression in scalar inputs, restated as one formula that each element applies to parameters of its own.

A distribution's rows are selected, repeated and drawn by rearranging its parameters. So a function that holds arrays of
its own has to be split into those arrays and a formula that holds none.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..runtime.errors import ModelError

MAX_STEPS = 5000
INPUT, PARAMETER = "input", "parameter"

# An elementwise operation, its attributes, and the earlier steps that are its arguments. Otherwise an INPUT or a
# PARAMETER, whose attributes say which. It is all JSON, and is saved as it is.
Step = tuple[str, Sequence[Any], Sequence[int]]


class Formula:
    """Collects the steps that compute some expressions, and the parameters that those steps read."""

    def __init__(self, inputs: Sequence[Expr]) -> None:
        self.inputs = {x: place for place, x in enumerate(inputs)}
        self.steps: list[Step] = []
        self.parameters: list[Expr] = []
        self._moving: dict[Expr, None] = {}
        self._found: dict[tuple[Expr, g.Shape, bytes] | Expr, int] = {}

    def add(self, x: Expr) -> int:
        """The number of the step that gives `x`."""
        self._moving |= g.dependents([x], self.inputs)
        return self._elements(x, _places(x))

    def _step(self, op: str, attrs: Sequence[Any], *args: int) -> int:
        if len(self.steps) == MAX_STEPS:
            raise ModelError(f"This function takes over {MAX_STEPS:,} steps for each element. Use m.factor instead.")
        self.steps.append((op, attrs, args))
        return len(self.steps) - 1

    def _parameter(self, x: Expr) -> int:
        if x not in self._found:
            self._found[x] = self._step(PARAMETER, [len(self.parameters)])
            self.parameters.append(x)
        return self._found[x]

    def _elements(self, x: Expr, places: Array) -> int:
        """The step that gives each row the element of `x` at its flat position in `places`."""
        if places.size and not np.ptp(places):
            places = places.ravel()[0]
        if (key := (x, places.shape, places.tobytes())) not in self._found:
            self._found[key] = self._restate(x, places)
        return self._found[key]

    def _restate(self, x: Expr, places: Array) -> int:
        if x not in self._moving:
            return self._parameter(x if np.array_equal(places, _places(x)) else g.take(x, g.wrap(places)))
        if x.is_variable:
            return self._step(INPUT, [self.inputs[x]])
        first = x.args[0]
        if x.operation.is_elementwise:
            args = [self._elements(y, np.broadcast_to(_places(y), x.shape).flat[places]) for y in x.args]
            return self._step(x.op, x.attrs, *args)
        if g.is_fixed_view(x):
            sources = g.apply(x.op, g.wrap(g.positions(first.shape)), *x.args[1:], attrs=x.attrs).value
            return self._elements(first, sources.astype(np.intp).flat[places])
        if x.applies(g.sum, g.max):
            (axes,) = x.attrs
            groups = np.moveaxis(_places(first), axes, range(len(axes))).reshape(-1, x.size)
            terms = [self._elements(first, group[places]) for group in groups]
            return self._joined(g.add if x.applies(g.sum) else g.maximum, terms)
        if x.applies(g.take):  # a table, read at a position that depends on the input
            place = self._elements(x.args[1], places)
            is_at = [self._step(g.equal.__name__, (), place, self._parameter(g.wrap(k))) for k in range(first.size)]
            return self._either([(at, self._elements(first, np.array(k))) for k, at in enumerate(is_at)])
        if x.applies(g.scatter) and all(_is_one_to_one(index) for index in x.args[1::2]):  # as from `stack`
            pieces = []
            for piece, index in zip(x.args[::2], x.args[1::2], strict=True):
                sources = np.full(x.size, -1)
                sources[index.value.astype(np.intp)] = _places(index)
                if (is_here := sources[places] >= 0).any():
                    value = self._elements(piece, np.maximum(sources[places], 0))
                    pieces.append((self._parameter(g.wrap(1 if is_here.all() else is_here)), value))
            return self._either(pieces)
        raise ModelError(
            f"{x!r} cannot be computed element by element. Write it with arithmetic, elementwise functions, and sums "
            "over a last axis, or use m.factor."
        )

    def _joined(self, operation: Callable[..., Expr], terms: list[int]) -> int:
        return reduce(lambda a, b: self._step(operation.__name__, (), a, b), terms)

    def _either(self, cases: list[tuple[int, int]]) -> int:
        """The sum of the values whose conditions hold."""
        zero = self._parameter(g.wrap(0))
        return self._joined(g.add, [self._step(g.where.__name__, (), *case, zero) for case in cases] or [zero])


def _places(x: Expr) -> Array:
    return np.arange(x.size).reshape(x.shape)


def _is_one_to_one(index: Expr) -> bool:
    return index.is_constant and bool(np.diff(np.sort(index.value, None)).all()) and g.bounds(index)[0] >= 0


def run(steps: Sequence[Step], last: int, inputs: Sequence[Expr], parameters: Sequence[Expr]) -> Expr:
    """The value of one step. Only the steps that it needs are taken, so later inputs may be absent."""
    needed = {last}
    for place in range(last, -1, -1):
        needed.update(steps[place][2] if place in needed else ())
    values: dict[int, Expr] = {}
    for place in sorted(needed):
        op, attrs, args = steps[place]
        if op in (INPUT, PARAMETER):
            values[place] = (inputs if op == INPUT else parameters)[attrs[0]]
        else:
            values[place] = g.apply(op, *(values[arg] for arg in args), attrs=tuple(attrs))
    return values[last]

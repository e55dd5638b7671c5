"""Generated quantities. Each statement becomes expressions if it can, and is otherwise run on the draws themselves.

The second way takes any statement: a rejection sampler, a random size, a recurrence that draws at each step.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....distributions.base import Record
from ....distributions.custom import ANYTHING
from ....distributions.domains import Domain
from ....distributions.formulas import NAN, Moments
from ....graph import Array, Expr, Shape
from ....ir import statements
from ..arrays import TooLargeError
from ..source import Place, Source
from . import library, solvers
from . import tree as t
from .expressions import MAX_STEPS
from .interpreter import Interpreter
from .parser import parse
from .values import Batch, UnsupportedError, Value, unless_rejected
from .variables import Variable

BLOCK = "generated quantities"
MOST_WRITTEN_OUT = 24  # iterations of one statement, past which running it on the draws is quicker
ELEMENTS_AT_ONCE = 4_000_000  # of its results, over the draws that run together


def generate(machine: Interpreter) -> dict[str, Expr]:
    """What is not supported here does not stop the fit, which needs none of it."""
    program = machine.program
    for number, statement in enumerate(program.blocks.get(BLOCK, ())):
        try:
            _run(machine, number, statement)
        except UnsupportedError as error:
            for name in t.changed_by(statement):
                machine.variables.pop(name, None)
                machine.unavailable[name] = error
    names = [declaration.name for declaration in program.declarations(BLOCK) if declaration.name in machine.variables]
    # As in Stan, a draw that is rejected here has no generated quantities.
    return {name: unless_rejected(machine.variables[name].whole(machine.root).x, machine.terms) for name in names}


def _run(machine: Interpreter, number: int, statement: t.Statement) -> None:
    program, root = machine.program, machine.root
    outermost = {declaration.name for block in program.blocks for declaration in program.declarations(block)}
    parts, assigned = [*t.parts_of(statement)], t.changed_by(statement)
    declared = {part.name for part in parts if isinstance(part, t.Declaration)}
    declared |= {part.counter for part in parts if isinstance(part, t.For)}
    names = dict.fromkeys(part.name for part in parts if isinstance(part, t.Name))
    read = [machine.variable(name) for name in names if name in outermost - declared]
    changed = [variable for variable in read if variable.name in assigned]
    calls = program.reached_from(statement) - program.functions.keys()
    is_unsupported = any(map(library.LEFT_OUT.fullmatch, calls))
    # A solver takes one draw at a time, so it stays an expression however long that is.
    has_no_choice = is_unsupported or calls & {*solvers.SOLVERS}
    machine.steps, machine.iteration_cost = 0, 1 if has_no_choice else MAX_STEPS // MOST_WRITTEN_OUT
    try:
        with machine.undone_on_failure(changed):
            machine.execute(statement, root)
        return
    except UnsupportedError:
        if is_unsupported:
            raise
    if isinstance(statement, t.Declaration):
        changed = [machine.variables[statement.name]]
    definition = {
        "program": program.text,
        "statement": number,
        "reads": [[variable.name, *variable.type] for variable in read],
        "gives": [[variable.name, variable.size] for variable in changed],
    }
    if size := sum(variable.size for variable in changed):
        family = Simulated.unchecked({variable.name: variable.whole(root).x for variable in read}, (), definition)
        name = f"the results of line {statement.place.line} ({len(machine.draws) + 1})"
        machine.draws.append(statements.param(name, family, (), None, False))
        for variable in reversed(changed):
            x = machine.draws[-1].expression[(size := size - variable.size) :][: variable.size].reshape(variable.shape)
            variable.assign(Value(g.floor(x) if variable.type.kind == "int" else x, variable.type), root)


class _Simulator(Interpreter):
    """Its root is a batch of draws."""

    def __init__(self, program: t.Program, count: int, rng: np.random.Generator) -> None:
        super().__init__(program)
        self.root, self.rng, self.is_numeric = Batch(self.root, np.zeros(count, np.intp)), rng, True
        self.is_rejected = np.zeros(count, bool)

    def reject(self, place: Place, message: str, batch: Batch) -> None:
        if self.trace:
            raise UnsupportedError("A scan cannot reject draws.")
        if batch.guard() is not None:  # at a solver's trial point
            return super().reject(place, message, batch)
        self.is_rejected[batch.within(self.root)] = True


class Simulated(d.Distribution):
    """The variables that one statement leaves, end to end, given those that it reads. It has no density."""

    definition: Record
    support = d.Interval()
    has_closed_forms, can_be_drawn = False, True

    def __repr__(self) -> str:
        return f"what the program makes of {', '.join(self.params) or 'nothing'}"

    @property
    def domains(self) -> dict[str, Domain]:  # type: ignore[override]
        reads = self.definition["reads"]
        return {name: Domain(ANYTHING.need, ANYTHING.each, rank=t.Type(*type_).rank) for name, *type_ in reads}

    @property
    def event_shape(self) -> Shape:
        return (sum(size for _, size in self.definition["gives"]),)

    def _conditions(self) -> list[Expr]:
        return []

    def log_density(self, x: g.Operand) -> Expr:
        return g.broadcast_to(0, self._result_shape(g.constant(x)))

    def _moments(self, /, **_: Expr) -> Moments:
        return NAN, NAN

    def _tails(self, /, **_: Expr) -> d.tails.Tails:
        return super()._tails()

    def _draw(self, rng: np.random.Generator, size: Shape, /, **given: Array) -> Array:
        rows, count = np.arange(math.prod(size)), math.prod(size) * self.event_shape[0] // ELEMENTS_AT_ONCE + 1
        groups = np.array_split(rows, min(count, len(rows)))
        parts = [x for group in groups for x in self._results(rng, group, size, given)]
        return np.concatenate(parts).reshape(size + self.event_shape)

    def _results(self, rng: np.random.Generator, rows: Array, size: Shape, given: dict[str, Array]) -> Iterator[Array]:
        text = self.definition["program"].replace("#include", "#")  # a saved fit must not name files to read
        machine = _Simulator(parse(Source("The program", text)), len(rows), rng)
        root = machine.root
        for name, *parts in self.definition["reads"]:
            x, type_ = given[name], t.Type(*parts)
            if x.ndim > type_.rank:
                shape = x.shape[x.ndim - type_.rank :]
                x = np.broadcast_to(x, size + shape).reshape(math.prod(size), *shape)[rows].reshape(root.shape + shape)
            machine.variables[name] = Variable.holding(name, Value(g.wrap(x), type_), root)
        try:
            machine.execute(machine.program.blocks[BLOCK][self.definition["statement"]], root)
        except TooLargeError:
            if len(rows) == 1:
                raise
            for half in np.array_split(rows, 2):
                yield from self._results(rng, half, size, given)
            return
        values = [(machine.variables[name].whole(root).flat.value, n) for name, n in self.definition["gives"]]
        table = np.hstack([np.broadcast_to(x, (len(rows), n)) for x, n in values])
        yield np.where(machine.is_rejected[:, None], np.nan, table)

"""Running Stan's statements on expressions. What they add to `target` is kept as terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....graph import Array, Expr, Shape
from ....ir import statements
from ....runtime.errors import DataError, ModelError
from ....runtime.random import stream
from ..source import Place
from . import distributions, library, operators
from . import tree as t
from .expressions import Evaluator, merged, user_density, user_name
from .gaps import check_term
from .loops import Loop
from .scalars import log_diff_exp
from .scans import Irregular
from .tree import Type
from .values import INT, REAL, Batch, Term, Uneven, UnsupportedError, Value, integer, sizes
from .variables import Variable, everything

MAX_CALL_DEPTH = 40
WHILE_COST = 3  # in steps. Its length is not known beforehand, so one that never ends is stopped sooner
MAX_GUARDED = 250  # iterations of a while loop that unknowns may end, all of which are written out


class Interpreter(Evaluator):
    def __init__(self, program: t.Program) -> None:
        super().__init__(program)
        self.root, self.depth, self.calls_of_generators = Batch(), 0, 0
        self.rng: np.random.Generator | None = None  # made when transformed data first need it

    def execute(self, statement: t.Statement, batch: Batch) -> Batch | None:
        """Returns the iterations that reach its end. Those in which a size differs are run in groups."""
        live: Batch | None = batch
        statements = statement.statements if isinstance(statement, t.Block) else (statement,)
        for number, own in enumerate(statements):
            if live is None:
                break
            terms, draws, exits, calls = len(self.terms), len(self.draws), len(self.exits), self.calls_of_generators
            is_finished = False
            try:
                self._execute(own, live)
            except Uneven as uneven:
                del self.terms[terms:], self.draws[draws:], self.exits[exits:]
                if self.is_numeric and self.calls_of_generators > calls:  # retrying until sizes agree would bias them
                    uneven.keys, uneven.batch = np.arange(live.size), live
                is_finished = isinstance(own, t.Declaration)  # the variable is the group's own, to the block's end
                for group in uneven.groups(live):
                    self.spend(1)
                    self.execute(t.Block(own.place, statements[number:]) if is_finished else own, group)
            except (ModelError, DataError):
                with own.place.blamed():
                    raise
            if len(self.exits) > exits:
                live = live.without([left for _, left, _ in self.exits[exits:]])
            if is_finished:
                break
        return live

    def evaluate(self, node: t.Node, batch: Batch) -> Value:
        try:
            return super().evaluate(node, batch)
        except Uneven as uneven:
            uneven.batch = uneven.batch or batch
            raise

    def _execute(self, statement: t.Statement, batch: Batch) -> None:
        match statement:
            case t.Assignment():
                self._assign(statement, batch)
            case t.Unpacking(_, assignments):
                values = [self.evaluate(assignment.value, batch) for assignment in assignments]
                for assignment, value in zip(assignments, values, strict=True):
                    self._store(assignment.target, assignment.operator, value, batch)
            case t.Declaration():
                self._declare(statement, batch)
            case t.Block():
                self.execute(statement, batch)
            case t.If(_, condition, then, otherwise):
                event = self.condition(condition, batch)
                if taken := batch.where(event):
                    self.execute(then, taken)
                if otherwise and (taken := batch.where(event == 0)):
                    self.execute(otherwise, taken)
            case t.For():
                self._for(statement, batch)
            case t.While():
                self._while(statement, batch)
            case t.Tilde():
                self._tilde(statement, batch)
            case t.Increment(place, node):
                self.increment(place, self.evaluate(node, batch), batch)
            case t.Exit(_, _, returned):
                self.exits.append((statement, batch, [self.evaluate(node, batch) for node in returned]))
            case t.Procedure(_, call):
                self.call_function(call.name, [self.evaluate(node, batch) for node in call.arguments], batch)
            case t.Reject(place, message):
                self.reject(place, message, batch)

    def reject(self, place: Place, message: str, batch: Batch) -> None:
        if (guard := batch.guard()) is None or (self.trace and self.trace.by_step(guard) is not None):
            raise DataError(f"The program rejects these data, whatever the parameters are: {message!r}")
        self.increment(place, Value(g.wrap(-np.inf), REAL), batch)

    # Variables.

    def shape_of(self, declaration: t.Declaration, batch: Batch) -> Shape:
        return tuple(self.settled(self.evaluate(node, batch)).size() for node in declaration.sizes)

    def _declare(self, declaration: t.Declaration, batch: Batch) -> None:
        variable = Variable(declaration.name, declaration.type, self.shape_of(declaration, batch), batch)
        self.variables[variable.name] = variable
        if declaration.value:
            value = self.evaluate(declaration.value, batch)
            variable.assign(_fitted(value, variable.name, variable.type, variable.shape), batch)

    def _assign(self, assignment: t.Assignment, batch: Batch) -> None:
        operator, node = assignment.operator, assignment.value
        if not operator and batch.size > 1 and (added := _added_to(assignment.target, node)):
            operator, node = "+", added
        self._store(assignment.target, operator, self.evaluate(node, batch), batch)

    def _store(self, target: t.Name | t.Index, operator: str | None, value: Value, batch: Batch) -> None:
        variable, selection = self.target(target, batch)
        type_, shape = (selection.type, selection.shape) if selection else (variable.type, variable.shape)
        is_plain = not selection or (selection.offset is None and not selection.can_repeat)
        if operator in ("+", "-") and variable.watches and is_plain:
            zeros = Value(g.broadcast_to(0, shape), type_)
            x = _fitted(operators.operate(operator, zeros, value), variable.name, type_, shape).x
            return variable.add(selection or everything(type_, shape), x, batch)
        if operator:
            old = self.read(variable, selection, batch) if selection else variable.whole(batch)
            value = operators.operate(operator, old, value)
        value = _fitted(value, variable.name, type_, shape)
        return variable.write(selection, value.x, batch) if selection else variable.assign(value, batch)

    # The flow of control.

    def _iteration(self, body: t.Statement, batch: Batch) -> Batch | None:
        """Run a loop's body, and return the iterations that go on."""
        done = len(self.exits)
        live, exits = self.execute(body, batch), self.exits[done:]
        self.exits[done:] = [entry for entry in exits if entry[0].word == "return"]
        stopped = [left for exit_, left, _ in exits if exit_.word != "continue"]
        return batch.without(stopped) if len(stopped) < len(exits) else live

    def _for(self, loop: t.For, batch: Batch) -> None:
        start, items = self.evaluate(loop.first, batch), None
        if loop.last:
            first, last = self.settled(start), self.settled(self.evaluate(loop.last, batch))
        elif start.rank:
            items = Variable.holding("the items", start if start.type.arrays else library.to_vector(start), batch)
            first, last = integer(1), integer(items.shape[0])
        else:
            raise ModelError("A loop runs over a range or a container. Write it as 1:n.")

        def body(within: Batch, counter: Value) -> Batch | None:
            value = self.read(items, self.select(items, [counter], within), within) if items else counter
            self.variables[loop.counter] = Variable.holding(loop.counter, value, within)
            if first.x.is_constant and last.x.is_constant:
                return self._iteration(loop.body, within)
            low, high = (within.inherit(end.x, 0, batch) for end in (first, last))
            if inside := within.where((low <= counter.x) & (counter.x <= high)):
                self._iteration(loop.body, inside)
            return within

        low, high = self._furthest(loop, first, np.min), self._furthest(loop, last, np.max)
        Loop(self, loop, batch, low, np.maximum(high - low + 1, 0), body).run()

    def _furthest(self, loop: t.For, end: Value, extreme: Callable[[Array, int], Array]) -> Array:
        """A range that changes with the steps of a scan is run at its widest, under a condition."""
        if self.trace and not loop.can_stop and (values := self.trace.by_step(end.x)) is not None:
            end = replace(end, x=g.wrap(extreme(values, 0)))
        return end.known("A loop's range")

    def _while(self, loop: t.While, batch: Batch) -> None:
        """Where unknowns may end it, it is written out for as long as the data allow."""
        live: Batch | None = batch
        guarded, changed = 0, [self.variables[name] for name in t.changed_by(loop) if name in self.variables]
        while live:
            guarded += live.guard(batch) is not None
            is_search = not guarded and all(x.type == INT for x in changed)  # through data, so it leaves no nodes
            self.spend(WHILE_COST * (1 if is_search else self.iteration_cost))
            if guarded and self.trace:  # written out, the steps may each know how long it is
                raise Irregular
            if guarded > MAX_GUARDED:
                raise UnsupportedError(
                    f"A while loop whose length depends on unknowns is supported only if a count ends it within "
                    f"{MAX_GUARDED} iterations. Add one to its condition."
                )
            try:
                if inside := live.where(self.condition(loop.condition, live)):
                    live = inside.directly_under(batch)
                live = inside and self._iteration(loop.body, live)
            except Uneven as uneven:
                assert live
                for group in uneven.groups(live):
                    self._while(loop, group)
                return
            except DataError as error:  # a search has run off the end of its array, where Stan rejects the point
                if not live or live.guard(batch) is None or live.size > 1:
                    raise
                return self.reject(loop.place, str(error), live)

    def call_function(self, name: str, arguments: Sequence[Value], batch: Batch) -> list[Value]:
        if (function := self.overload(user_name(self.program, name) or name, arguments)) is None:
            given = ", ".join(str(value.type) for value in arguments)
            raise ModelError(f"{name} cannot take ({given}). Check the arguments against its definition.")
        if self.depth >= MAX_CALL_DEPTH:
            raise UnsupportedError(f"Calls are nested past the limit of {MAX_CALL_DEPTH}. Write {name} with a loop.")
        self.spend(1)
        outer, done = self.variables, len(self.exits)
        self.variables = {
            own: Variable.holding(own, replace(value, type=type_), batch)
            for (own, type_), value in zip(function.parameters.items(), arguments, strict=True)
        }
        self.depth += 1
        try:
            self.execute(function.body, batch)
        finally:
            self.variables, self.depth = outer, self.depth - 1
        exits, self.exits[done:] = self.exits[done:], []
        for exit_, _, values in exits:
            types = [value.type for value in values]
            if len(types) != len(function.returns) or not all(map(Type.accepts, function.returns, types)):
                raise exit_.place.error(f"{name} must return {', '.join(map(str, function.returns)) or 'nothing'}.")
        if function.returns and (left := batch.without([x for _, x, _ in exits])) and left.guard(batch) is None:
            raise function.place.error(f"{name} ends without returning a value. Add a return.")
        return [
            merged([(within, replace(values[k], type=type_)) for _, within, values in exits], batch)
            for k, type_ in enumerate(function.returns)
        ]

    # The log density.

    def _add(self, term: Term, batch: Batch) -> None:
        guard = batch.guard()
        if self.trace and self.trace.is_running is not None:
            is_running = batch.inherit(self.trace.is_running, 0, self.trace.batch)
            guard = is_running if guard is None else guard & is_running
        if guard is not None:
            guard = Value(guard, INT).padded(len(term.shape) - len(batch.shape))
            term = replace(term, weight=guard if term.weight is None else term.weight * guard)
        if self.gap and not self.trace:
            check_term(term, *self.gap)
        self.terms.append(term)
        self.gap = None

    def increment(self, place: Place, value: Value, batch: Batch) -> None:
        x = value.x
        if value.summands and value.summands.batch is batch:
            for term in value.summands.terms:
                self._add(term, batch)
            x = value.summands.rest
        self._add(Term(place, batch.shape + value.shape, (x,)), batch)

    def _tilde(self, statement: t.Tilde, batch: Batch) -> None:
        call = statement.distribution
        values = [self.evaluate(node, batch) for node in call.arguments]
        low, high = (self.evaluate(node, batch) if node else None for node in statement.truncation)
        with call.place.blamed():
            own = user_density(self.program, call.name)
            if own and (self.overload(own, values) or call.name not in distributions.NAMES):
                self.increment(statement.place, self.density(statement.place, own, values, batch), batch)
                if low or high:
                    self.increment(statement.place, self._truncation(call.name, values, low, high, batch), batch)
            else:
                self._add(distributions.term(statement.place, call.name, values, batch, low, high), batch)

    def _truncation(self, name: str, values: list[Value], low: Value | None, high: Value | None, batch: Batch) -> Value:
        """What truncating one of the program's own distributions adds to its log density."""

        def tail(suffix: str, end: Value) -> Expr:
            older = {"_lcdf": "_cdf_log", "_lccdf": "_ccdf_log"}[suffix]
            own = user_name(self.program, name + suffix) or user_name(self.program, name + older)
            if not own or end.rank or values[0].rank:
                raise ModelError(f"Truncating {name} needs single numbers, and the function {name}{suffix}.")
            return self.result_of(own, [end, *values[1:]], batch).x

        below = operators.operate("-", low, integer(1)) if low and values[0].type == INT else low
        if below and high:
            mass = log_diff_exp(tail("_lcdf", high), tail("_lcdf", below))
        else:
            mass = tail("_lccdf", below) if below else tail("_lcdf", high or values[0])
        is_inside = (values[0].x >= (low.x if low else -np.inf)) & (values[0].x <= (high.x if high else np.inf))
        return Value(g.where(is_inside, -mass, -np.inf), REAL)

    def draw(self, call: t.Call, family: d.Distribution, shape: Shape) -> Expr:
        if self.trace and self.is_numeric:
            raise Irregular
        self.calls_of_generators += 1
        if self.is_numeric:
            self.rng = self.rng or stream(0, "transformed data")
            return g.wrap(family.draw(self.rng, shape))
        if 0 in shape:
            return g.wrap(np.zeros(shape + family.event_shape))
        name = f"{call.name} on line {call.place.line} ({len(self.draws) + 1})"
        self.draws.append(statements.param(name, family, shape, None, False))
        return self.draws[-1].expression


def _fitted(value: Value, name: str, type_: Type, shape: Shape) -> Value:
    if not type_.accepts(value.type) or value.shape != shape:
        wanted = f"{type_} of size {sizes(shape)}" if shape else type_
        raise ModelError(f"{name} needs {wanted} here, but the right side is {value.describe()}.")
    return value if value.type == type_ else replace(value, type=type_)


def _added_to(target: t.Node, node: t.Node) -> t.Node | None:
    """The `a + b` of `x = x + a + b`."""
    spine = []
    while isinstance(node, t.Call) and node.name in ("+", "-"):
        spine.append(node)
        node = node.arguments[0]
    if not spine or not _is_same(target, node):
        return None
    added: t.Node = t.Number(target.place, 0, True)
    for call in reversed(spine):
        added = replace(call, arguments=(added, call.arguments[1]))
    return added


def _is_same(a: t.Node | t.Slice, b: t.Node | t.Slice) -> bool:
    if isinstance(a, t.Index) and isinstance(b, t.Index) and len(a.subscripts) == len(b.subscripts):
        return _is_same(a.base, b.base) and all(map(_is_same, a.subscripts, b.subscripts))
    if isinstance(a, t.Number) and isinstance(b, t.Number):
        return a.value == b.value
    return isinstance(a, t.Name) and isinstance(b, t.Name) and a.name == b.name

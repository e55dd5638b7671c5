"""Evaluating Stan's expressions for a batch of iterations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....graph import Expr, Shape
from ....ir.statements import Statement
from ....runtime.errors import DataError, Error, ModelError
from ..arrays import check_size
from ..source import Place
from ..syntax import Call, Number, suggestion
from . import distributions, library, operators, solvers, transforms
from . import tree as t
from .gaps import has_gap
from .scans import Irregular, Trace, moves_in_step
from .signatures import invoke
from .terms import total_of
from .tree import Index, Member, Name, Node, Slice, Type
from .values import INT, REAL, Batch, Summands, Term, Uneven, UnsupportedError, Value, integer
from .variables import Selection, Variable, select

MAX_STEPS = 300_000  # iterations and calls that must be run one by one
_LAZY = ("?:", "&&", "||")  # these leave some of their operands unevaluated
SO_FAR = ("target", "get_lp")  # the log density up to this point
_BUILT_IN = {*library.FUNCTIONS, *library.SLICES, *solvers.SOLVERS, *transforms.FUNCTIONS, *SO_FAR}
_DENSITY_SUFFIXES = ("_lpdf", "_lpmf", "_log")


def user_name(program: t.Program, name: str) -> str | None:
    """The program's own function that a name stands for."""
    name = t.normalised(name)
    return name if program.functions.get(name) else None


def user_density(program: t.Program, name: str) -> str | None:
    return next((name + suffix for suffix in _DENSITY_SUFFIXES if program.functions.get(name + suffix)), None)


def _is_built_in(name: str) -> bool:
    return name in _BUILT_IN or distributions.split(name) is not None


def check_names(program: t.Program) -> None:
    """Refuse a function that is not known, even in a branch that these data never take."""
    remedy = " Write it in the functions block."
    for call in program.calls:
        if not (_is_built_in(call.name) or user_name(program, call.name) or library.LEFT_OUT.fullmatch(call.name)):
            hint = suggestion(call.name, [*_BUILT_IN, *program.functions, *(f"{x}_lpdf" for x in distributions.NAMES)])
            raise call.place.error(f"The function {call.name} is not defined, or not supported.{hint or remedy}")
    for call in program.distributions:
        if call.name not in distributions.NAMES and not user_density(program, call.name):
            hint = suggestion(call.name, distributions.NAMES)
            raise call.place.error(f"The distribution {call.name} is not defined, or not supported.{hint or remedy}")


class Evaluator(ABC):
    """The state of a running program, and its expressions. `Interpreter` adds the statements."""

    def __init__(self, program: t.Program) -> None:
        self.program = program
        self.variables: dict[str, Variable] = {}
        self.unavailable: dict[str, UnsupportedError] = {}  # the generated quantities that could not be computed
        self.terms: list[Term] = []
        self.draws: list[Statement] = []  # an unknown for each call of a generator
        self.exits: list[tuple[t.Exit, Batch, list[Value]]] = []  # that their loop or function has yet to take up
        self.trace: Trace | None = None
        self.sequential: set[t.For] = set()  # the loops that could not run all at once
        self.irregular: set[tuple[t.For, int]] = set()  # and could not be scanned from this step
        self.members: dict[Call, dict[int, Value]] = {}  # of tuples that were returned, and have yet to be used
        self.gap: tuple[Place, Variable] | None = None  # the latest read of a NaN, since the latest term
        self.jacobian = g.wrap(0)  # of the declarations, if the program asks for target()
        self.steps, self.iteration_cost = 0, 1  # in steps, of one that is written out
        self.is_numeric = False  # whether there are no unknowns, so that generators give numbers

    @abstractmethod
    def call_function(self, name: str, arguments: Sequence[Value], batch: Batch) -> list[Value]:
        """Run one of the program's own functions."""

    @abstractmethod
    def increment(self, place: Place, value: Value, batch: Batch) -> None:
        """`target += value`"""

    @abstractmethod
    def draw(self, call: Call, family: d.Distribution, shape: Shape) -> Expr:
        """The result of a generator."""

    def spend(self, steps: int, is_forecast: bool = False) -> None:
        if self.steps + steps > MAX_STEPS:
            raise UnsupportedError(
                f"The iterations that must run one by one are past the limit of {MAX_STEPS:,}. Check that the loop "
                "ends, write it with vectors, or do the work before giving the data."
            )
        self.steps += 0 if is_forecast else steps

    @contextmanager
    def undone_on_failure(self, changed: Sequence[Variable]) -> Iterator[None]:
        states = [variable.saved() for variable in changed]
        terms, draws, exits = len(self.terms), len(self.draws), len(self.exits)
        try:
            yield
        except Exception:
            for variable, state in zip(changed, states, strict=True):
                variable.restore(state)
            del self.terms[terms:], self.draws[draws:], self.exits[exits:]
            raise

    def evaluate(self, node: Node, batch: Batch) -> Value:
        spine: list[Call] = []  # a long sum is deep on its left
        while isinstance(node, Call) and node.name in operators.OPERATORS:
            spine.append(node)
            node = node.arguments[0]
        try:
            if isinstance(node, Number):
                value = Value(g.wrap(node.value), INT if node.is_integer else REAL)
            elif isinstance(node, Name):
                value = self._noted(node, variable := self.variable(node.name), variable.whole(batch))
            elif isinstance(node, Member):
                value = self._member(node, batch)
            else:
                value = self._read(node, batch) if isinstance(node, Index) else self._call(node, batch)
            for node in reversed(spine):
                value = operators.operate(node.name, value, *(self.evaluate(x, batch) for x in node.arguments[1:]))
        except (ModelError, DataError):
            with node.place.blamed():
                raise
        return value

    def settled(self, value: Value) -> Value:
        """In a scan, a constant if it is the same at every step."""
        return Value(self.trace.settled(value.x), value.type) if self.trace else value

    def condition(self, node: Node, batch: Batch) -> Expr:
        event = self.evaluate(node, batch).event()
        return self.trace.settled(event) if self.trace else event

    # Variables and subscripts.

    def variable(self, name: str) -> Variable:
        if name not in self.variables:
            raise self.unavailable.get(name) or ModelError(f"{name} is a function. Give it its arguments.")
        return self.variables[name]

    def target(self, node: Name | Index, batch: Batch) -> tuple[Variable, Selection | None]:
        """What an assignment writes. The selection is None for a whole variable."""
        if isinstance(node, Name):
            return self.variable(node.name), None
        variable, selection, rest = self._locate(node, batch)
        if rest or (selection.offset is not None and selection.can_repeat):
            what = "a part of a slice" if rest else "a slice whose subscripts depend on unknowns"
            raise UnsupportedError(f"Assigning to {what} is not supported. Loop over the elements.")
        if self.trace and len(selection.places) > 1 and not moves_in_step(variable, selection):
            if selection.can_repeat and not _are_distinct(selection.places):
                raise Irregular
            selection = self.trace.as_unknown(selection)
        return variable, selection

    def read(self, variable: Variable, selection: Selection, batch: Batch) -> Value:
        x = self.trace.read(variable, selection, batch) if self.trace else variable.read(selection, batch)
        source = variable.value.source if variable.value else None
        if source:
            known = source.positions
            is_known = known is not None and known.shape == variable.shape and selection.offset is None
            places = selection.fixed  # and in a scan, an axis for its steps comes first
            places = places if len(selection.places) == 1 else selection.places.reshape(-1, *places.shape)
            source = source._replace(positions=known.flat[places] if known is not None and is_known else None)
        return Value(x, selection.type, source=source)

    def _locate(self, node: Index, batch: Batch) -> tuple[Variable, Selection, list[Sequence[Node | Slice]]]:
        """`x[i][j]` is read as `x[i, j]`. Subscripts that come after a slice are returned, to be applied in turn."""
        groups: list[Sequence[Node | Slice]] = []
        base: Node = node
        while isinstance(base, Index):
            groups.insert(0, base.subscripts)
            base = base.base
        variable = self._as_variable(base, batch)
        subscripts: list[Value | None] = []
        while groups and all(x is not None and not x.rank for x in subscripts):
            subscripts += self._subscripts(groups.pop(0), variable.shape[len(subscripts) :], batch)
        return variable, self.select(variable, subscripts, batch), groups

    def _as_variable(self, node: Node, batch: Batch) -> Variable:
        if isinstance(node, Name):
            return self.variable(node.name)
        return Variable.holding("this value", self.evaluate(node, batch), batch)

    def select(self, variable: Variable, subscripts: Sequence[Value | None], batch: Batch) -> Selection:
        return select(variable, subscripts, batch, self.trace.by_step if self.trace else lambda _: None)

    def _noted(self, node: Node, variable: Variable, value: Value) -> Value:
        self.gap = (node.place, variable) if has_gap(value.x) else self.gap
        return value

    def _read(self, node: Index, batch: Batch) -> Value:
        variable, selection, rest = self._locate(node, batch)
        value = self._noted(node, variable, self.read(variable, selection, batch))
        for group in rest:
            part = Variable.holding(f"this part of {variable.name}", value, batch)
            value = self.read(part, self.select(part, self._subscripts(group, part.shape, batch), batch), batch)
        return value

    def _subscripts(self, nodes: Sequence[Node | Slice], shape: Shape, batch: Batch) -> list[Value | None]:
        found: list[Value | None] = []
        for node, length in zip(nodes, (*shape, *[0] * len(nodes)), strict=False):
            if not isinstance(node, Slice):
                found.append(self.evaluate(node, batch))
            elif node.first is None and node.last is None:
                found.append(None)
            else:
                first = self.evaluate(node.first, batch) if node.first else integer(1)
                last = self.evaluate(node.last, batch) if node.last else integer(length)
                count = operators.operate("-", last, first)
                found.append(self._run_of(first, replace(count, x=g.maximum(count.x + 1, 0))))
        return found

    def _run_of(self, first: Value, count: Value) -> Value:
        check_size(length := self.settled(count).size("The length of a slice"), "The elements of this slice number")
        if first.type != INT:
            raise ModelError(f"A slice must start at an int, but this is {first.describe()}.")
        return Value(first.padded(1) + g.wrap(np.arange(length)), Type("int", 1))

    # Calls.

    def _call(self, call: Call, batch: Batch) -> Value:
        name, nodes = call.name, call.arguments
        if name in _LAZY:
            return self._choose(call, batch)
        if name == "()":
            raise ModelError("A tuple cannot be used here. Use its members, as in t.1.")
        own = user_name(self.program, name)
        if not own and name in SO_FAR:
            if batch.size > 1 or self.trace:
                raise UnsupportedError(f"{name}() is not supported in a function that a loop calls.")
            return Value(self.jacobian + total_of(self.terms), REAL)
        if not own and library.LEFT_OUT.fullmatch(name) and not distributions.split(name):
            raise UnsupportedError(f"The function {name} is not supported. Write it in the functions block.")
        if not own and name in solvers.SOLVERS:
            return self._solve(call, batch)
        if not own and name in library.SLICES and nodes:
            variable, rest = self._as_variable(nodes[0], batch), [self.evaluate(node, batch) for node in nodes[1:]]
            parts = invoke(name, library.SLICES[name], variable.shape, *rest)
            subscripts = [self._run_of(*part) if isinstance(part, tuple) else part for part in parts]
            return self.read(variable, self.select(variable, subscripts, batch), batch)
        if not own and name in library.SIZES and len(nodes) == 1 and isinstance(nodes[0], Name):  # this is no read
            variable = self.variable(nodes[0].name)
            return invoke(name, library.FUNCTIONS[name], Value(g.broadcast_to(0, variable.shape), variable.type))
        values = [self.evaluate(node, batch) for node in nodes]
        is_built_in = name in library.FUNCTIONS or name in transforms.FUNCTIONS or distributions.split(name)
        if own and (self.overload(own, values) or not is_built_in):
            is_density = own.endswith(("_lpdf", "_lpmf"))
            return self.density(call.place, own, values, batch) if is_density else self.result_of(own, values, batch)
        if name in library.FUNCTIONS:
            result = invoke(name, library.FUNCTIONS[name], *values)
            return replace(result, summands=distributions.mixture(values, batch)) if name == "log_mix" else result
        if name in transforms.FUNCTIONS:
            result, log_jacobian = invoke(name, partial(transforms.transformed, name), *values)
            if name.endswith("_jacobian"):
                self.increment(call.place, log_jacobian, batch)
            return result
        return self._probability(call, values, batch)

    def _member(self, node: Member, batch: Batch) -> Value:
        """The function runs once for all the members of its tuple."""
        if node.number not in self.members.get(call := node.call, {}):
            values = self.call_function(call.name, [self.evaluate(x, batch) for x in call.arguments], batch)
            self.members[call] = dict(enumerate(values))
        if node.number not in self.members[call]:
            raise UnsupportedError(f"The overloads of {call.name} must all return tuples of one form.")
        return self.members[call].pop(node.number)

    def overload(self, name: str, values: Sequence[Value]) -> t.Function | None:
        """Of the functions with this name that accept the arguments, the one that promotes fewest."""
        given = [value.type for value in values]
        fitting = {
            function: sum(a != b for a, b in zip(wanted, given, strict=True))
            for function in self.program.functions[name]
            if len(wanted := [*function.parameters.values()]) == len(given) and all(map(Type.accepts, wanted, given))
        }
        return min(fitting, key=fitting.__getitem__, default=None)

    def result_of(self, name: str, values: Sequence[Value], batch: Batch) -> Value:
        if len(results := self.call_function(name, values, batch)) != 1:
            raise ModelError(f"{name} returns {'a tuple' if results else 'nothing'}, so it cannot be used here.")
        return results[0]

    def density(self, place: Place, name: str, values: Sequence[Value], batch: Batch) -> Value:
        """One of the program's own. In a loop over data it is run once more on a variable, so that LOO can score it."""
        result, (y, *others) = self.result_of(name, values, batch), values or [integer(0)]
        is_on_data = y.source and y.x.is_constant and y.batch_shape and not y.rank and not result.rank
        if result.summands or not is_on_data or self.trace or self.is_numeric or batch.guard() is not None:
            return result
        count, steps, x = len(self.terms), self.steps, g.variable("x", integer=y.type == INT)
        with suppress(Error, Uneven), self.undone_on_failure([]):
            family = d.Custom.from_expression(name, x, self.result_of(name, [Value(x, y.type), *others], batch).x)
            term = distributions.own_term(place, y, result.x, family)
            result = Value(result.x, REAL, Summands(batch, (term,), g.wrap(0)))
        self.terms[count:], self.steps = [], steps
        return result

    def _probability(self, call: Call, values: list[Value], batch: Batch) -> Value:
        name, suffix = distributions.split(call.name) or (call.name, "")
        if suffix == "rng":
            family, copies, law = distributions.generator(name, values)
            x = self.draw(call, family, batch.shape + copies)
            return distributions.drawn(law, x, len(copies))
        term = distributions.term(call.place, name, values, batch)
        x = distributions.log_probability(term, suffix).sum(tuple(range(len(batch.shape), len(term.shape))))
        assert term.law
        y = values[0].x
        is_on_data = term.source and y.is_constant and not term.law.first
        if suffix in ("lcdf", "lccdf") and is_on_data and np.isfinite(y.value).all():
            term = distributions.censored(term, 1 if suffix == "lccdf" else -1)
        elif suffix != "lpdf":
            return Value(g.exp(x) if suffix == "cdf" else x, REAL)
        return Value(x, REAL, Summands(batch, (term,), g.wrap(0)))

    def _solve(self, call: Call, batch: Batch) -> Value:
        first = call.arguments[0] if call.arguments else None
        if not isinstance(first, Name) or not (name := user_name(self.program, first.name)):
            raise ModelError(f"The first argument of {call.name} must be the name of one of the program's functions.")
        values = [self.evaluate(node, batch) for node in call.arguments[1:]]
        caller = solvers.Caller(partial(self.result_of, name), batch, self.terms)
        return invoke(call.name, solvers.SOLVERS[call.name], caller, *values)

    # Choices.

    def _choose(self, call: Call, batch: Batch) -> Value:
        """Each branch is evaluated only in the iterations that take it, since its subscripts may be wrong in others."""
        event, nodes = self.condition(call.arguments[0], batch), call.arguments[1:]

        def truth(within: Batch) -> Value:
            return Value(self.condition(nodes[0], within), INT)

        branches: dict[str, list[Callable[[Batch], Value]]] = {
            "?:": [lambda within: self.evaluate(nodes[0], within), lambda within: self.evaluate(nodes[-1], within)],
            "&&": [truth, lambda _: integer(0)],
            "||": [lambda _: integer(1), truth],
        }
        taken = zip(branches[call.name], (batch.where(event), batch.where(event == 0)), strict=True)
        value = merged([(within, branch(within)) for branch, within in taken if within], batch)
        if call.name == "?:" and value.type.kind == "int" and not all(map(self._is_integer, nodes)):
            return Value(value.x, value.type._replace(kind="real"))
        return value

    def _is_integer(self, node: Node) -> bool:
        """Without evaluating it: the branch that is not taken still decides whether a division rounds."""
        if isinstance(node, Number):
            return node.is_integer
        if isinstance(node, Name):
            return self.variable(node.name).type.kind == "int"
        if isinstance(node, Index):
            return self._is_integer(node.base)
        node, number = (node.call, node.number) if isinstance(node, Member) else (node, 0)
        if own := user_name(self.program, node.name):
            return any(x.kind == "int" for f in self.program.functions[own] for x in f.returns[number : number + 1])
        if parts := distributions.split(node.name):
            return parts[1] == "rng" and parts[0] in distributions.LAWS and distributions.LAWS[parts[0]].is_discrete
        if node.name in library.KEEPS_INTEGERS:
            return all(map(self._is_integer, node.arguments[node.name == "?:" :]))
        return node.name in library.GIVES_INTEGERS


def _are_distinct(places: g.Array) -> bool:
    """Within each step and iteration."""
    return bool(np.diff(np.sort(places.reshape(*places.shape[:2], -1))).all())


def merged(parts: Sequence[tuple[Batch, Value]], batch: Batch) -> Value:
    """One value, from those of descendants that share out the iterations of the batch."""
    if len(parts) == 1 and parts[0][0] is batch:
        return parts[0][1]
    type_ = next((value.type for _, value in parts if value.type.kind != "int"), parts[0][1].type)
    if odd := [value for _, value in parts if not type_.accepts(value.type)]:
        raise ModelError(f"One branch gives {type_}, but another gives {odd[0].type}. Make them agree.")
    if len({value.shape for _, value in parts}) > 1:
        keys, shapes = np.zeros(batch.size), [value.shape for _, value in parts]
        for within, value in parts:
            keys[within.within(batch)] = shapes.index(value.shape)
        if any(within.guard(batch) is not None for within, _ in parts):
            raise UnsupportedError("Branches of different sizes are not supported if unknowns choose between them.")
        raise Uneven(keys)
    result = Variable("the result", type_, parts[0][1].shape, batch)
    for within, value in parts:  # so that no condition has a NaN on its other side
        result.assign(Value(value.x, type_), Batch(batch, within.within(batch)))
    for within, value in parts[-2::-1]:
        result.assign(Value(value.x, type_), within)
    return result.whole(batch)

"""`from_stan`, which runs a program's blocks in turn, and the model that it returns."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from .... import graph as g
from ....distributions.formulas import is_surely
from ....files import PathLike
from ....graph import Array, Expr
from ....ir import statements
from ....ir.problem import substituted
from ....ir.statements import Statement
from ....queries.conditioning import check_inside
from ....runtime.errors import Error, ModelError
from ..arrays import numbering
from ..data import DataLike, read_data
from ..model import ProgramModel
from ..source import read_source
from ..stating import constraint
from . import declarations
from .branching import branching_of
from .expressions import SO_FAR, check_names
from .generated import BLOCK, generate
from .interpreter import Interpreter
from .parser import parse
from .recovery import Recovery
from .target import Target
from .tree import Program
from .values import Source, Value, positions
from .variables import Variable

LOG_LIKELIHOOD = "log_lik"  # by the convention of R's loo and of ArviZ
SHOWN_ELEMENTS = 20  # a longer transformed parameter or generated quantity is left out of the summary


class StanModel(ProgramModel):
    """The model of a Stan program. Its recipe holds the program's text, and the names of its outputs in order."""

    target: Target | None = None  # which is not saved

    def log_density(self, values: Mapping[str, ArrayLike]) -> float | Array:
        """Stan's `target` without the Jacobians of the declarations, given a value of each of the parameters."""
        if self.target and len(self.statements) == self.recipe["statements"] and {*values} == {*self.target.parameters}:
            return self.target.at(values)
        return super().log_density(values)

    def statement(self, name: str) -> Statement:
        """The statement with this name, or a `ModelError` that says why there is none."""
        if isinstance(name, str) and name not in self and name in self.recipe["left_out"]:
            raise ModelError(f"{name} was not computed. {self.recipe['left_out'][name]}")
        if isinstance(name, str) and name not in self and (shape := self.recipe.get("empty", {}).get(name)):
            return Statement(name, "derive", g.wrap(np.zeros(shape)))
        return super().statement(name)


def from_stan(program: PathLike, data: DataLike = None, inits: DataLike = None) -> StanModel:
    """The model of a Stan program, in the current syntax or the older one. Nothing is compiled by Stan.

    `program` is a path or the text. `data` is a mapping, a path or text (CmdStan's JSON, or an R dump), or a list of
    those. `inits` are optional starting values, in the same forms. Parameters, transformed parameters and generated
    quantities can be asked for by name, and labels count from 1: `theta[1]` in a summary is `post["theta"][:, 0]`.

    >>> code = "data { int y; } parameters { real<lower=0, upper=1> p; } model { y ~ binomial(8, p); }"
    >>> round(ig.from_stan(code, {"y": 3}).fit().mean("p"), 3)
    0.4
    """
    source = read_source(program, "program")
    try:
        check_names(parsed := parse(source))
        with np.errstate(all="ignore"), _with_notes(parsed):
            reading = _Reading(parsed, read_data(data))
    except RecursionError:
        raise ModelError(f"{source.name} is nested too deeply to be read. Give names to the inner parts.") from None
    made, outputs = reading.statements, reading.outputs
    parameters = {declaration.name for declaration in parsed.declarations("parameters")}
    recipe = {
        "kind": "stan",
        "program": parsed.text,
        "outputs": [*outputs],
        "shown": [
            name
            for name, x in outputs.items()
            if name in parameters or (x.size <= SHOWN_ELEMENTS and not x.is_constant)
        ],
        "left_out": reading.left_out,
        "empty": reading.empty,
        "notes": reading.notes,
        "statements": len(made),
    }
    if LOG_LIKELIHOOD in outputs and LOG_LIKELIHOOD not in parameters:
        recipe["log_likelihood"] = {"name": LOG_LIKELIHOOD, "data": reading.checksums()}
    model = StanModel.from_statements(made, recipe)
    model.target, model.starts = reading.target, reading.starts(read_data(inits))
    return model


@contextmanager
def _with_notes(program: Program) -> Iterator[None]:
    """What is seldom meant may be the cause of an error."""
    try:
        yield
    except Error as error:
        error.args = ("\n".join([str(error), *program.notes]), *error.args[1:])
        raise


class _Reading:
    def __init__(self, program: Program, data: Mapping[str, object]) -> None:
        self.program, self.machine = program, Interpreter(program)
        self.notes = [*program.notes]
        self._read_data(data)
        self._run("transformed data")
        if self.machine.rng:
            self.notes.append("The random numbers in transformed data are the same for every seed.")
        parameters = self._declare_parameters()
        outputs = self._values("parameters")
        constraints = self._run("transformed parameters")
        outputs |= self._values("transformed parameters")
        self._run("model")
        terms, self.machine.terms = self.machine.terms, []
        outputs |= generate(self.machine)
        unavailable, names = self.machine.unavailable, [declaration.name for declaration in program.declarations(BLOCK)]
        self.left_out = {name: str(unavailable[name]) for name in names if name not in outputs}
        self.notes += [f"{name} was not computed. {why.splitlines()[0]}" for name, why in self.left_out.items()]
        self.outputs = {name: x for name, x in outputs.items() if x.size}
        self.empty = {name: [*x.shape] for name, x in outputs.items() if not x.size}
        self.branching = branching_of(program)
        recovery = Recovery(parameters, terms, {*outputs}, self.branching)
        self.statements = recovery.statements
        self._finish(recovery.replacements, constraints)
        events = [g.where(event, 0, -np.inf) for own in constraints.values() for event in own]
        self.target = Target(parameters, terms, events)

    def _read_data(self, data: Mapping[str, object]) -> None:
        machine = self.machine
        for declaration in self.program.declarations("data"):
            with declaration.place.blamed():
                value = declarations.read_value(declaration, machine.shape_of(declaration, machine.root), data)
                declarations.check(declaration, value.x, machine)
            machine.variables[declaration.name] = Variable.holding(declaration.name, value, machine.root)

    def _declare_parameters(self) -> list[declarations.Parameter]:
        machine, parameters = self.machine, []
        for declaration in self.program.declarations("parameters"):
            with declaration.place.blamed():
                shape = machine.shape_of(declaration, machine.root)
                if (x := declarations.only_value(declaration, shape)) is None:
                    parameters.append(parameter := declarations.parameter(declaration, shape, machine))
                    machine.terms += parameter.terms
                    x = parameter.value
                    if any(call.name in SO_FAR for call in self.program.calls):
                        machine.jacobian += declarations.log_jacobian(declaration, x, machine)
            value = Value(x, declaration.type)
            machine.variables[declaration.name] = Variable.holding(declaration.name, value, machine.root)
        return parameters

    def _values(self, block: str) -> dict[str, Expr]:
        names = [declaration.name for declaration in self.program.declarations(block)]
        return {name: self.machine.variables[name].whole(self.machine.root).x for name in names}

    def _run(self, block: str) -> dict[str, list[Expr]]:
        """Returns the events that each of its variables must satisfy."""
        machine, events = self.machine, {}
        machine.is_numeric = block == "transformed data"
        for statement in self.program.blocks.get(block, ()):
            machine.execute(statement, machine.root)
        for declaration, (name, x) in zip(self.program.declarations(block), self._values(block).items(), strict=True):
            with declaration.place.blamed():
                events[name] = declarations.check(declaration, x, machine)
            source = Source(name, positions(x.shape), x.shape) if block == "transformed data" else None
            if source or machine.variables[name].value is None:
                machine.variables[name].assign(Value(x, declaration.type, source=source), machine.root)
        return events

    def _finish(self, replacements: dict[Expr, Expr], constraints: dict[str, list[Expr]]) -> None:
        """Add the constraints, the draws of generators, and the outputs that are not unknowns themselves."""
        for name, events in constraints.items():
            for number, event in enumerate(g.substitute(events, replacements), 1):
                if not is_surely(event):  # as it may be, where a prior has narrowed the support
                    self.statements.append(constraint(f"constraint {number} on {name}", event))
        needed = {*g.variables(*self.outputs.values())}
        for draw in reversed(self.machine.draws):
            needed.update(draw.factors[0].parameter_variables if draw.expression in needed else ())
        for draw in (draw for draw in self.machine.draws if draw.expression in needed):
            assert draw.distribution
            family = substituted(draw.distribution, replacements)
            self.statements.append(statements.prediction(draw.name, family, draw.shape))
            replacements[draw.expression] = self.statements[-1].expression
        declared = {statement.name for statement in self.statements}
        for name, x in zip(self.outputs, g.substitute([*self.outputs.values()], replacements), strict=True):
            if name not in declared:
                self.statements.append(Statement(name, "derive", x, labels=numbering(x.shape)))

    def checksums(self) -> list[int]:
        """Of the data that have densities, or else of all, so that a comparison can tell whether they are the same."""
        names = self.branching.modelled() or [declaration.name for declaration in self.program.declarations("data")]
        return sorted(zlib.crc32(x.value.tobytes()) for name, x in self._values("data").items() if name in names)

    def starts(self, inits: Mapping[str, object]) -> dict[str, Array]:
        """Starts only add a place from which to search, so those of parameters that were recast are left out."""
        unknowns = {statement.name: statement for statement in self.statements if statement.kind == "param"}
        found = {}
        for declaration in self.program.declarations("parameters"):
            if declaration.name in inits and declaration.name in unknowns:
                with declaration.place.blamed():
                    x = declarations.read_value(declaration, unknowns[declaration.name].expression.shape, inits).x
                    check_inside(unknowns[declaration.name].unknowns[0], x.value)
                found[declaration.name] = x.value
        return found

"""What a fit returns."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..errors import DataError, ModelError, UnreliableFitError, require
from ..graph import Array, Expr
from ..plan import forward, statements
from ..plan.mode import Mode, find_mode, read_value
from ..plan.problem import Problem, Unknown, listed
from ..plan.solve import Options, read_seed, solve
from ..plan.statements import Statement, problem_of
from .closed_forms import joint_law
from .conditioning import fix, solve_given
from .estimates import Estimates, Source
from .joint import Joint, closed_joint
from .notes import Checks, checks_of, notes_on
from .numerical import numerical_joint, numerical_marginal
from .sample import PREDICTIONS
from .summary import Quantity, Summary

if TYPE_CHECKING:
    from .evidence import Evidence
    from .plots import Plots

MIN_DRAWS_GIVEN = 20
MAX_INVALID_MASS = 1e-6

Query = str | Expr


class Declared(Protocol):
    """The snapshot of a model."""

    @property
    def statements(self) -> Sequence[Statement]: ...

    def __getitem__(self, name: str) -> Expr: ...

    def statement(self, name: str) -> Statement: ...


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """The answer to a model. Wherever a method takes `x`, it takes a name or any expression of the unknowns."""

    model: Any  # a snapshot: later statements and changes to the data do not reach it
    options: Options
    source: Source
    invented: list[tuple[Expr, d.Distribution]]  # by `new`
    fixed: Mapping[Expr, Array]  # by `given`
    event: Expr | None = None  # by `given`

    @classmethod
    def of(cls, model: Declared, options: Options) -> Posterior:
        solution = solve(problem_of(model.statements), options)
        return cls(model, options, Source(solution, options.seed, options.draws, options.threads), [], {})

    # What it is.

    @property
    def method(self) -> str:
        """The engine that handled what was left after integrating out."""
        return self.source.solution.method

    @property
    def diagnostics(self) -> Checks:
        return checks_of(self.source.solution)

    @property
    def failed(self) -> bool:
        """Whether the fit failed its checks, and was returned all the same."""
        return not self.diagnostics.passed

    @property
    def draws(self) -> int:
        """How many draws `post[x]` holds."""
        return self.source.count if self.event is None else int(self._kept().sum())

    def __len__(self) -> int:
        return self.draws

    def explain(self) -> str:
        """What was integrated out, what was not and why, and how the rest was computed."""
        steps = [f"{number}. {line}" for number, line in enumerate(self.source.solution.story, 1)]
        families = [
            f"{s.name} | data ~ {family!r}"
            for s in self.model.statements[:40]
            if s.kind == "param" and self.event is None and (family := self._closed_form(s.expression))
        ]
        return "\n".join([*steps, *families, *self._notes()])

    def summary(self, *names: Query, level: float = 0.95) -> Summary:
        """A table of the named quantities; by default, of every unknown and derived quantity."""
        chosen = names or [s.name for s in self.model.statements if s.kind in ("param", "derive")]
        return Summary(self._estimates, [self.quantity(x) for x in chosen], _level(level), self._notes())

    def _notes(self) -> list[str]:
        conditions = [f"{x.name} = {g.wrap(value)!r}" for x, value in self.fixed.items()]
        conditions += (
            []
            if self.event is None
            else [f"{self.event!r}, which {self.draws:,} of {self.source.count:,} draws satisfy"]
        )
        return [
            *([f"Given {listed(conditions)}."] if conditions else []),
            *notes_on(self.source, self.model.statements),
            *self.model.notes(),
        ]

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def plot(self) -> Plots:
        from .plots import Plots

        return Plots(self)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML file: model, priors, estimates, method, checks and pictures."""
        from .report import write_report

        write_report(self, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `ig.load` reads."""
        from .storage import save

        save(self, path)

    def to_arviz(self) -> Any:
        """ArviZ's data tree, with labels, sampler statistics and the log likelihood."""
        from .exchange import to_arviz

        return to_arviz(self)

    # Draws and their summaries.

    def expression(self, x: Any) -> Expr:
        """The expression that a query stands for."""
        x = self.model[x] if isinstance(x, str) else g.constant(x)
        known = {u.variable for s in self.model.statements for u in s.unknowns} | {v for v, _ in self.invented}
        if strangers := [v.name for v in g.variables(x) if v not in known]:
            raise ModelError(
                f"{listed(strangers)} is not an unknown of this posterior: it is from another model, or was declared "
                "after the fit. Use post.model[name] for this posterior's own."
            )
        return x

    def quantity(self, x: Query) -> Quantity:
        if isinstance(x, str):
            return Quantity(x, self.model[x], self.model.statement(x).labels)
        return Quantity(repr(x), self.expression(x))

    @property
    def _estimates(self) -> Estimates:
        return Estimates(self.source, self.event)

    def _kept(self) -> Any:
        return slice(None) if self.event is None else self.source.draws.evaluate(self.event)[0] != 0

    def __getitem__(self, x: Query) -> Array:
        x = self.expression(x)
        return forward.typed(self.source.draws.evaluate(x)[0][self._kept()], "real" if x.is_constant else g.kind(x))

    def mean(self, x: Query) -> Any:
        """NaN or infinite if the mean does not exist, or does not settle."""
        return _plain(self._estimates.moments(self.expression(x)).mean)

    def std(self, x: Query) -> Any:
        return _plain(self._estimates.moments(self.expression(x)).sd)

    def mcse(self, x: Query) -> Any:
        """The Monte Carlo error of `mean`: 0 where that is a closed form or a quadrature."""
        return _plain(self._estimates.moments(self.expression(x)).error)

    def quantile(self, x: Query, q: Any) -> Any:
        """With several levels, they run along the first axis."""
        x, levels = self.expression(x), g.to_floats(q, "q")
        require((levels >= 0) & (levels <= 1), "q", levels, "it must be from 0 to 1", "Divide a percentage by 100.")
        return _plain(self._estimates.quantile(x, levels.ravel()).reshape(levels.shape + x.shape))

    def median(self, x: Query) -> Any:
        return self.quantile(x, 0.5)

    def interval(self, x: Query, level: float = 0.95) -> Array:
        """The lower and upper ends of the central interval."""
        return self.quantile(x, [(1 - _level(level)) / 2, (1 + level) / 2])

    def hdi(self, x: Query, level: float = 0.95) -> Array:
        """The lower and upper ends of the shortest interval."""
        return self._estimates.shortest_interval(self.expression(x), _level(level))

    def prob(self, event: Query) -> Any:
        return _plain(self._estimates.probability(self._event(event)))

    def _event(self, event: Query) -> Expr:
        x = self.expression(event)
        if g.kind(x) == "real" or not 0 <= g.bounds(x)[0] <= g.bounds(x)[1] <= 1:
            raise ModelError(f"{x!r} is not an event. Compare it with something, as in `beta > 0`.")
        return x

    def log_evidence(self, method: str = "auto") -> Evidence:
        """The log marginal likelihood, with every constant kept, and its error."""
        from .evidence import log_evidence

        return log_evidence(self, method)

    def membership(self, name: str) -> Array:
        """For data observed under a mixture, each row's probability of each component."""
        statement = self.model.statement(name)
        if not isinstance(statement.distribution, d.Mixture):
            raise ModelError(f"{name} does not follow an ig.Mixture, so its rows have no components.")
        return self._estimates.average(g.softmax(statement.distribution.component_log_densities(statement.expression)))

    # Conditioning.

    def given(self, event: Query | Mapping[str, Any]) -> Posterior:
        """The posterior given an event, or given values of unknowns (in which NaN leaves an element free)."""
        if isinstance(event, Mapping):
            return self._given_values(self._values(event))
        x = self._event(event)
        if x.size != 1:
            raise ModelError(f"The event {x!r} has shape {x.shape}. Make it one event with .all() or .any().")
        x = x.reshape(())
        narrowed = replace(self, event=x if self.event is None else self.event & x)
        if (count := len(narrowed._estimates.points(x).values)) < MIN_DRAWS_GIVEN:
            raise DataError(
                f"Only {count} draws have {x!r}, too few to describe the posterior given it. Ask for more draws, "
                "put the event in the model with m.constrain, or condition on a value: post.given({name: value})."
            )
        return narrowed

    def _values(self, values: Mapping[str, Any]) -> dict[Expr, Array]:
        found = dict(self.fixed)
        for name, value in values.items():
            if (statement := self.model.statement(name)).kind != "param":
                raise ModelError(f"{name} is not an unknown, so it cannot be fixed. Condition on an event instead.")
            x = statement.expression
            value = read_value(name, value, x)
            found[x] = np.where(np.isnan(value), found.get(x, np.nan), value)
        return found

    def _given_values(self, values: Mapping[Expr, Array]) -> Posterior:
        solution = solve_given(problem_of(self.model.statements), values, replace(self.options, method="auto"))
        for x, family in self.invented:
            solution.add(x, family)
        source = Source(solution, self.source.seed, self.source.count, self.source.threads)
        return replace(self, source=source, invented=list(self.invented), fixed=values).checked()

    def checked(self) -> Posterior:
        """Itself, unless it failed its checks."""
        if problems := self.diagnostics.problems:
            advice = "m.fit(check=False) returns the failed fit, as does this error's .posterior."
            raise UnreliableFitError(
                "\n".join(["The fit failed its checks, even after trying harder.", *problems, advice]), self
            )
        return self

    def mode(self) -> Mode:
        """The joint mode on the declared scale, with standard errors."""
        if self.event is not None or self.fixed:
            raise ModelError(
                "The mode is that of the whole posterior. Put the condition in the model with m.constrain."
            )
        return find_mode(self.model.statements, prior=True)

    def conditional(self, names: str | Sequence[str], at: Mapping[str, Any] | None = None) -> Any:
        """The full conditional of an unknown (a distribution) or of several (a `Joint`), the others being at `at`."""
        wanted = {name: self.model[name] for name in ([names] if isinstance(names, str) else names)}
        values = self._values(
            {name: value for name, value in (at or {}).items() if name not in wanted or np.isnan(value).any()}
        )
        problem, replacements = fix(problem_of(self.model.statements), values)
        whole = dict(zip(wanted, g.substitute(list(wanted.values()), replacements), strict=True))
        free = {name: x[np.isnan(values[wanted[name]])] if wanted[name] in values else x for name, x in whole.items()}
        own = g.variables(*free.values())
        factors = problem.touching(*own)
        others = {x: None for factor in factors for x in factor.variables if x not in set(own)}
        if missing := [x.name for x in others if not problem.unknowns[x].is_latent]:
            raise ModelError(
                f"The conditional of {listed(wanted)} depends on {listed(missing)}. Give values: at={{name: value}}."
            )
        involved = [unknown for x, unknown in problem.unknowns.items() if x in others or x in set(own)]
        try:
            solution = solve(Problem(involved, factors), replace(self.options, method="exact"))
        except ModelError as error:
            raise ModelError(
                f"The conditional of {listed(wanted)} has no known family; post.given(at) computes it. ({error})"
            ) from None
        expanded = {
            name: solution.expand(x.reshape(()) if x.size == 1 and wanted[name].size > 1 else x)[0]
            for name, x in free.items()
        }
        found = joint_law(expanded[names], solution) if isinstance(names, str) else closed_joint(expanded, solution)
        if found is None:
            raise ModelError(f"The conditional of {listed(wanted)} has no known family; post.given(at) computes it.")
        return found

    # Distributions.

    def _closed_form(self, x: Expr) -> d.Distribution | None:
        solution = self.source.solution
        return (
            None if self.event is not None or self.source.is_sampled(x) else joint_law(solution.expand(x)[0], solution)
        )

    def marginal(self, x: Query) -> d.Distribution:
        """The distribution of `x`: its named family where one is known, otherwise a numerical one."""
        x = self.expression(x)
        return self._closed_form(x) or numerical_marginal(self._estimates, x)

    def joint(self, *names: str) -> Joint:
        """Several unknowns with their dependence kept. `Model.params` declares them in the next model."""
        named = {name: self.model[name] for name in names}
        solution = self.source.solution
        expanded = dict(zip(named, solution.expand(*named.values()), strict=True))
        return (self.event is None and closed_joint(expanded, solution)) or numerical_joint(self._estimates, named)

    # Prediction.

    def new(self, distribution: d.Distribution, shape: Any = (), name: str = "new") -> Expr:
        """A new unknown drawn given the others, such as the effect in a new study."""
        shape = self._predictive_shape(distribution, shape)
        x = Unknown.declare(name, shape + distribution.event_shape, distribution.support).variable
        self.invented.append((x, distribution))
        self.source.solution.add(x, distribution)
        return x

    def _predictive_shape(self, distribution: d.Distribution, shape: Any) -> g.Shape:
        statements.check_distribution("A prediction", distribution)
        for parameter in distribution.expressions():
            self.expression(parameter)
        distribution._need_proper("predictions")
        invalid = ~distribution.is_valid().all()
        if (mass := 0.0 if invalid.is_constant else float(self._estimates.average(invalid))) > MAX_INVALID_MASS:
            raise DataError(
                f"A parameter of {distribution!r} is invalid on {mass:.2g} of the posterior, so there is nothing to "
                "predict there. Use a link that keeps it valid, or condition on its validity with post.given."
            )
        return statements.copies("the prediction", distribution, shape)

    def predict(self, what: Any = None, seed: int | None = None, data: Any = None) -> Array:
        """One draw for each posterior draw: a replicate of the observed data with this name, or of any distribution.

        A regression's posterior takes a table of new rows as `data` instead.
        """
        if what is None or data is not None:
            return self.model.predict_rows(self, data, seed)
        statement = self.model.statement(what) if isinstance(what, str) else None
        if statement is not None and statement.kind != "observe":
            raise ModelError(
                f"{what} is not observed data. Its draws are post[{what!r}]; to predict, give a distribution."
            )
        family = forward.data_distribution(statement) if statement else what
        shape = self._predictive_shape(family, statement.shape if statement else ())
        if seed is None:
            self.source.predictions += 1
        key = (
            (self.source.seed, PREDICTIONS, self.source.predictions)
            if seed is None
            else (read_seed(seed), PREDICTIONS, 0)
        )
        draws = self.source.draws.draw_from(family, shape, *key)[self._kept()]
        return forward.typed(
            forward.record(statement, draws) if statement else draws, "integer" if forward.is_whole(family) else "real"
        )


def _level(level: Any) -> float:
    value = g.to_floats(level, "level")
    require((value > 0) & (value < 1), "level", value, "it must be between 0 and 1", "Divide a percentage by 100.")
    return float(value)


def _plain(values: Any) -> Any:
    return float(values) if np.ndim(values) == 0 else np.array(values)

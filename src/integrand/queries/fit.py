"""A model with its solution, and the estimates that follow. Checks, plots and files all start from a `Fit`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir import forward
from ..ir.problem import Problem
from ..ir.snapshot import Quantity, Snapshot
from ..ir.statements import problem_of
from ..plan import undefined
from ..plan.solution import Solution
from ..plan.solve import Options, solve
from ..runtime.errors import ModelError, UnreliableFitError, listed, require
from ..runtime.frozen import frozen
from .diagnostics import Checks, checks_of, notes_on
from .source import Source

if TYPE_CHECKING:  # a fit that is only drawn from starts sooner without these
    from .estimates import Estimates
    from .grids import GridView

EXPLAINED_STATEMENTS = 40

Query: TypeAlias = str | Expr
Queries: TypeAlias = "Query | Sequence[Queries] | Mapping[str, Queries]"
Value: TypeAlias = float | Array  # a float for a scalar, and otherwise an array in the shape of what was asked about


@frozen(eq=False, repr=False)
class Fit:
    """The answer to a model. Wherever a method takes `x`, it takes a name or any expression of the unknowns."""

    model: Snapshot  # later statements and changes to the data do not reach it
    options: Options
    source: Source
    invented: list[tuple[Expr, d.Distribution]] = field(default_factory=list)  # by `new`
    fixed: Mapping[Expr, Array] = field(default_factory=dict)  # by `given`
    event: Expr | None = None  # by `given`
    _problem: Problem | None = None  # what `refit` solved in place of the model's own

    # Fitting, and fitting again.

    @classmethod
    def of(cls, model: Snapshot, options: Options, axes: Mapping[Expr, Array] | None = None) -> Self:
        """Solve a model, on the user's own grid if `axes` gives one. Users call `Model.fit`."""
        problem = problem_of(model.statements)
        undefined.check_before(problem, model.statements)
        if axes is None:
            solution = solve(problem, options)
        else:
            from .grids import solve_on_given_grid

            solution = solve_on_given_grid(problem, axes, options)
        source = Source(solution, options.seed, options.draws, options.threads)
        fit = cls(model, options, source)
        undefined.check_after(problem, fit._thinned)
        return fit

    def _thinned(self, expressions: Sequence[Expr], count: int) -> list[Array]:
        """About `count` draws of each, from every chain."""
        return [x[:: -(-len(x) // count)] for x in self.source.draws.evaluate(*expressions)]

    def whole_problem(self) -> Problem:
        """The model's unknowns and its whole density, unless a front end saved the fit without that."""
        if reason := (self.model.recipe or {}).get("no_density"):
            raise ModelError(reason)
        return problem_of(self.model.statements)

    def refit(self, problem: Problem, replaced: Mapping[Expr, Expr] | None = None, **options: Any) -> Self:
        """The same names and queries, answered from a changed problem; it raises if that fit fails its checks.

        `replaced` gives each unknown that the problem no longer has, in terms of those that it has. `options` change
        those of the first fit, as `method="auto"` does.
        """
        solution, replaced = solve(problem, replace(self.options, **options)), replaced or {}
        solution.definitions |= zip(replaced, solution.expand(*replaced.values()), strict=True)
        return replace(self.solved_as(solution), _problem=problem).checked()

    def solved_as(self, solution: Solution) -> Self:
        """The same names and queries, answered from another solution."""
        for x, family in self.invented:
            solution.add(x, family)
        source = Source(solution, self.source.seed, self.source.count, self.source.threads)
        return replace(self, source=source, invented=list(self.invented))

    def checked(self) -> Self:
        """Itself, or an `UnreliableFitError` if it failed its checks."""
        if problems := self.diagnostics.problems:
            advice = "m.fit(check=False) returns the failed fit, as does this error's .posterior."
            raise UnreliableFitError(
                "\n".join(["The fit failed its checks, even after trying harder.", *problems, advice]), self
            )
        return self

    # What it is.

    @property
    def solution(self) -> Solution:
        """The conditionals, grids and chains from which every answer comes."""
        return self.source.solution

    @property
    def estimates(self) -> Estimates:
        """Moments, quantiles and probabilities of expressions. Each result keeps its own working values."""
        from .estimates import Estimates
        from .existence import Priors

        priors = Priors(lambda: self._problem or problem_of(self.model.statements), self.invented)
        return Estimates(self.source, self._holds, priors)

    @property
    def _holds(self) -> Expr | None:
        if self.event is None:
            return None
        from .events import forgiving

        return forgiving(self.event, self.solution)

    @property
    def method(self) -> str:
        """What handled the unknowns left after integrating out: exact, grid, laplace, gibbs, nuts or rejection."""
        return self.solution.method

    @property
    def diagnostics(self) -> Checks:
        """The figures of the fit's checks, such as `rhat` or `quadrature_error`, and any `problems`."""
        return checks_of(self.source, self.model.statements)

    @property
    def grid(self) -> GridView:
        """The nodes and weights of the quadrature."""
        from .grids import view

        return view(self.solution, {s.name: s.expression for s in self.model.statements if s.kind == "param"})

    @property
    def failed(self) -> bool:
        """Whether the fit failed its checks, and was returned all the same."""
        return not self.diagnostics.passed

    @property
    def draws(self) -> int:
        """How many draws `post[x]` holds."""
        return self.source.count if isinstance(kept := self.kept, slice) else int(kept.sum())

    def __len__(self) -> int:
        return self.draws

    @property
    def kept(self) -> slice | Array:
        """An index that picks, from all the draws, those that satisfy the event of `given`."""
        return slice(None) if (holds := self._holds) is None else self.source.draws.evaluate(holds)[0] != 0

    def explain(self) -> str:
        """What was integrated out, what was not and why, and how the rest was computed."""
        story = [line for line in self.solution.story if line not in self.solution.approximations]  # notes have those
        steps = [f"{number}. {self.model.renumbered(line)}" for number, line in enumerate(story, 1)]
        families = [
            f"{s.name} | data ~ {family!r}"
            for s in self.model.statements[:EXPLAINED_STATEMENTS]
            if s.kind == "param" and (family := self.closed_form(s.expression))
        ]
        return "\n".join([*steps, *families, *self.notes()])

    def notes(self) -> list[str]:
        """The lines under the summary: any conditions, the method and its accuracy, and remarks on the model."""
        conditions = [f"{x.name} = {g.wrap(value)!r}" for x, value in self.fixed.items()]
        if self.event is not None:
            conditions.append(f"{self.event!r}, which {self.draws:,} of {self.source.count:,} draws satisfy")
        given = [f"Given {listed(conditions)}."] if conditions else []
        remarks = [*map(self.model.renumbered, notes_on(self.source, self.model.statements)), *self.model.notes()]
        return [*given, *self.solution.approximations, *remarks]

    def cautions(self) -> list[str]:
        """Warnings that any figure computed from the draws should carry with it."""
        failure = ["THE FIT FAILED ITS CHECKS, so do not rely on this."] * self.failed
        return failure + ["This rests on the draws of a Laplace approximation."] * (self.method == "laplace")

    # What a query stands for.

    def expression(self, x: Query | ArrayLike) -> Expr:
        """The expression for a name or a row of the summary. An expression is checked to be this posterior's own."""
        found = self.model.quantity(x).expression if isinstance(x, str) else g.constant(x)
        known = {u.variable for s in self.model.statements for u in s.unknowns} | {v for v, _ in self.invented}
        if strangers := [v.name for v in g.variables(found) if v not in known]:
            raise ModelError(
                f"{listed(strangers)} is not an unknown of this posterior: it is from another model, or was declared "
                "after the fit. Use post.model[name] for this posterior's own."
            )
        return found

    def condition(self, event: Query) -> Expr:
        """As `expression`, for what must be true or false."""
        x = self.expression(event)
        if g.kind(x) == "real" or not 0 <= g.bounds(x)[0] <= g.bounds(x)[1] <= 1:
            raise ModelError(f"{x!r} is not an event. Compare it with something, as in `beta > 0`.")
        undefined.check_event(x, self._thinned)
        return x

    def quantity(self, x: Query) -> Quantity:
        """The expression, with the name and labels that a table or a plot gives it."""
        if isinstance(x, str):
            return self.model.quantity(x)
        x = self.expression(x)
        return self.model.labelled.get(x) or Quantity(f"({x!r})" if x.shape and " " in repr(x) else repr(x), x)

    def quantities(self, query: Queries) -> Iterator[Quantity]:
        """Those of a name or an expression, a list of them, or a mapping from labels to them."""
        if isinstance(query, Mapping):
            for label, value in query.items():
                yield from (replace(quantity, name=str(label)) for quantity in self.quantities(value))
        elif isinstance(query, Sequence) and not isinstance(query, str):
            for item in query:
                yield from self.quantities(item)
        else:
            named = (s.name for s in self.model.statements if s.expression is query and s.kind in ("param", "derive"))
            yield self.quantity(next(named, query))

    def closed_form(self, x: Query) -> d.Distribution | None:
        """The named family that `x` follows, if one is known."""
        from .closed_forms import joint_law

        x = self.expression(x)
        is_exact = self.event is None and not self.source.is_sampled(x)
        return joint_law(self.solution.expand(x)[0], self.solution) if is_exact else None

    # Draws and their summaries.

    def __getitem__(self, x: Query) -> Array:
        """Draws, in shape `(draws, *x.shape)`. Those of MCMC come as four chains, one after another."""
        is_number, x = isinstance(x, str) and not self.model.has_truth_values, self.expression(x)
        kind, draws = "real" if x.is_constant else g.kind(x), self.source.draws.evaluate(x)[0][self.kept]
        return forward.typed(draws, "integer" if is_number and kind == "boolean" else kind, is_spare=True)

    def mean(self, x: Query) -> Value:
        """The posterior mean, as in `post.mean("mu")` or `post.mean(a - b)`; NaN or infinite if there is none."""
        return _plain(self.estimates.moments(self.expression(x)).mean)

    def std(self, x: Query) -> Value:
        """The posterior standard deviation; NaN or infinite if there is none."""
        return _plain(self.estimates.moments(self.expression(x)).sd)

    def mcse(self, x: Query) -> Value:
        """The Monte Carlo error of `mean`: 0 where that is a closed form or a quadrature."""
        return _plain(self.estimates.moments(self.expression(x)).error)

    def quantile(self, x: Query, q: ArrayLike) -> Value:
        """The value with probability `q` below it. Several levels, as in `[0.05, 0.95]`, run along the first axis."""
        x, levels = self.expression(x), read_levels(q)
        return _plain(self.estimates.quantile(x, levels.ravel()).reshape(levels.shape + x.shape))

    def median(self, x: Query) -> Value:
        """The posterior median, which exists however heavy the tails are."""
        return self.quantile(x, 0.5)

    def interval(self, x: Query, level: float = 0.95) -> Array:
        """The lower and upper ends of the central interval that holds probability `level`."""
        return np.asarray(self.quantile(x, central_levels(level)))

    def hdi(self, x: Query, level: float = 0.95) -> Array:
        """The lower and upper ends of the shortest interval that holds probability `level`."""
        return self.estimates.shortest_interval(self.expression(x), read_level(level))

    def prob(self, event: Query) -> Value:
        """The posterior probability of an event, such as `post.prob(a > b)` or `post.prob((x > 0) & (x < 1))`.

        `post.mcse(event)` is its error. An event too rare for the draws is sought by importance sampling; if even that
        does not reach it, the result is a 0 that prints as a bound, such as `< 0.0008`.
        """
        chance = self.estimates.chance(self.condition(event))
        is_bound = chance.value.ndim == 0 and chance.value == 0 < chance.error
        return Negligible(3 * float(chance.error)) if is_bound else _plain(chance.value)


class Negligible(float):
    """A probability that is known only to be under `bound`. In arithmetic it is 0."""

    bound: float

    def __new__(cls, bound: float) -> Self:
        zero = super().__new__(cls)
        zero.bound = bound
        return zero

    def __repr__(self) -> str:
        return f"< {self.bound:.1g}"


def read_level(level: object) -> float:
    """The mass of an interval."""
    value = g.to_floats(level, "level")
    require((value > 0) & (value < 1), "level", value, "it must be between 0 and 1", "Divide a percentage by 100.")
    return float(value)


def read_levels(q: ArrayLike) -> Array:
    """Those of quantiles."""
    levels = g.to_floats(q, "q")
    require((levels >= 0) & (levels <= 1), "q", levels, "it must be from 0 to 1", "Divide a percentage by 100.")
    return levels


def central_levels(level: float) -> list[float]:
    """Those of the ends of the central interval with this mass."""
    return [(1 - read_level(level)) / 2, (1 + level) / 2]


def _plain(values: Array) -> Value:
    return float(values) if np.ndim(values) == 0 else np.array(values)

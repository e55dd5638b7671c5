"""The public face: the user's statements, checked as they are made, and `fit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.expr import Operand
from ..ir import forward, jeffreys, statements
from ..ir.problem import Factor
from ..ir.recorded import Bracketed, Summarized
from ..ir.snapshot import Recipe, Snapshot
from ..ir.statements import Statement
from ..plan.solve import METHODS, Options, read_count, read_seed
from ..queries.fit import Value
from ..runtime.errors import DataError, ModelError, listed, require
from .posterior import Posterior

if TYPE_CHECKING:  # what only some methods need is imported by them, since start-up is most of a small fit's time
    from ..checking.predictive import PredictiveCheck
    from ..plan.mode import Mode
    from ..queries.joint import Joint
    from ..queries.prediction import ShapeLike

MAX_DRAWS = 100_000_000
MIN_DRAWS = 4

Seed = int | np.random.Generator | None
LabelsLike = Iterable[object] | None  # for the first axis, or a list of them for several axes


class Model(Snapshot):
    """A Bayesian model, built one statement at a time. A statement that raises leaves it as it was.

    m = ig.Model()
    mu = m.param("mu", ig.Normal(0, 10))
    sigma = m.param("sigma", ig.HalfNormal(5))
    m.observe("y", ig.Normal(mu, sigma), [4.1, 5.3, 4.8])
    print(m.fit(seed=1))
    """

    def __init__(self) -> None:
        super().__init__()
        self._variables: set[Expr] = set()

    @classmethod
    def from_statements(cls, made: Sequence[Statement], recipe: Recipe | None = None) -> Self:
        """A model of these statements, such as those of another model or of a saved fit."""
        model = object.__new__(cls)
        Snapshot.__init__(model, made, recipe)
        model._variables = {unknown.variable for statement in made for unknown in statement.unknowns}
        return model

    # Statements.

    def param(
        self, name: str, prior: d.Distribution, shape: ShapeLike = (), labels: LabelsLike = None, ordered: bool = False
    ) -> Expr:
        """Declare an unknown, and return it as an expression: `theta = m.param("theta", ig.Normal(mu, tau), shape=8)`.

        `shape` is that of the independent copies, by default that of the prior's parameters; a multivariate prior adds
        its own axes. `labels` names the elements of the first axis, or is a list of lists for several axes. `ordered`
        makes the last axis increase.
        """
        return self._add(statements.param(self._unused(name), prior, shape, labels, ordered))

    def params(self, joint: Joint) -> tuple[Expr, ...]:
        """Declare the unknowns of `post.joint(...)` under the same names, and return them in that order."""
        from ..queries.joint import Joint

        if not isinstance(joint, Joint):
            raise ModelError(
                f"params needs the result of post.joint(...), but got {joint!r}. For one unknown use m.param."
            )
        declarations = joint.declarations()
        for statement in sorted(declarations, key=lambda s: s.is_carried):
            self._unused(statement.name)
        for statement in declarations:
            self._add(statement)
        return tuple(self[name] for name in joint.names)

    def jeffreys(self, *unknowns: Expr | str) -> None:
        """Give flat unknowns Jeffreys' joint prior, √det I, where I is the finished model's expected information."""
        declared = {s.expression: s for s in self._statements.values() if s.kind == "param"}
        chosen = [self.statement(x).expression if isinstance(x, str) else x for x in unknowns]
        if not chosen or not all(isinstance(x, Expr) and x in declared for x in chosen):
            raise ModelError(f"jeffreys needs whole unknowns of this model, from m.param, but got {unknowns!r}.")
        self._add(jeffreys.joint_rule([declared[x] for x in dict.fromkeys(chosen)], list(self._statements.values())))

    def observe(
        self,
        name: str,
        distribution: d.Distribution,
        data: ArrayLike | Bracketed | Summarized,
        weights: ArrayLike | None = None,
    ) -> Expr:
        """Add a likelihood term, as in `m.observe("y", ig.Poisson(rate), counts)`.

        `data` are numbers, with NaN for any that are missing, or come from `ig.censored`, `ig.rounded`, `ig.between` or
        `ig.summarized`. A row counts as many times as its entry in `weights`. The result is the data, with missing or
        inexact values completed by unknowns.
        """
        return self._add(statements.observe(self._unused(name), distribution, data, weights))

    def derive(self, name: str, expression: Operand, labels: LabelsLike = None) -> Expr:
        """Name a function of the unknowns, to be shown in the summary: `m.derive("odds", p / (1 - p))`."""
        x, named = g.constant(expression, self._unused(name)), statements.read_labels(labels)
        statements.check_labels(name, named, x.shape)
        return self._add(Statement(name, "derive", x, labels=named))

    def factor(self, name: str, log_density: Operand) -> None:
        """Add any term, summed over its elements, to the log density."""
        x = g.constant(log_density, self._unused(name))
        if x.is_constant:
            require(np.isfinite(x.value), name, x.value, "a constant term of the log density must be finite")
        self._add(Statement(name, "factor", x, factors=(Factor(name, "term", x),)))

    def constrain(self, event: Operand) -> None:
        """Restrict the prior to where every element of the event holds, as in `m.constrain(a < b)`."""
        x = g.constant(event, "event")
        if x.is_constant:
            require(x.value == 1, "The event", x.value, "a constraint must be able to hold", "Check its direction.")
            return
        if g.kind(x) != "boolean":
            raise ModelError(f"{x!r} is not an event. Compare it with something, as in m.constrain(beta > 0).")
        if x.applies(g.equal) and g.kind(x.args[0] - x.args[1]) == "real":
            raise ModelError(f"{x!r} has probability 0. Write one unknown as a function of the others instead.")
        name = f"constraint {1 + sum(s.kind == 'constrain' for s in self._statements.values())}"
        self._add(
            Statement(self._unused(name), "constrain", x, factors=(Factor(name, "term", g.where(x, 0, -np.inf)),))
        )

    def _unused(self, name: str) -> str:
        if not isinstance(name, str) or not name:
            raise ModelError(f'A name must be some text, such as "mu", but the first argument is {name!r}.')
        if name in self._statements:
            raise ModelError(f"The name {name!r} is taken. Choose another, or start again with ig.Model().")
        return name

    def _add(self, statement: Statement) -> Expr:
        own = {unknown.variable for unknown in statement.unknowns}
        used = g.variables(
            statement.expression, *(statement.distribution.expressions() if statement.distribution else ())
        )
        if strangers := [x.name for x in used if x not in self._variables and x not in own]:
            raise ModelError(f"{statement.name} uses {listed(strangers)}, from another model. Declare it in this one.")
        self._statements[statement.name] = statement
        self._variables |= own
        self._finished = {}
        return statement.expression

    # Looking it over.

    def copy(self) -> Model:
        """A model with the same statements, which later statements in either do not affect."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _statements=dict(self._statements), _variables=set(self._variables))
        return twin

    def _values(self, values: Mapping[str, ArrayLike] | None, argument: str) -> dict[str, Array]:
        if not isinstance(values, Mapping | None):
            raise ModelError(
                f"{argument} must map names to values, as in {argument}={{'mu': 0}}, but it is {values!r}."
            )
        if not values:
            return {}
        from ..plan.mode import read_value
        from ..queries.conditioning import check_inside

        found = {}
        for name, value in values.items():
            if (statement := self.statement(name)).kind != "param":
                raise ModelError(f"{argument} sets {name}, which is not an unknown.")
            found[name] = read_value(name, value, statement.expression)
            if np.isnan(found[name]).any():
                raise DataError(f"{argument} holds NaN for {name}. Give every element, or leave {name} out.")
            check_inside(statement.unknowns[0], found[name])
        return found

    def _axes(self, grid: Mapping[str, ArrayLike], method: str) -> dict[Expr, Array]:
        if method not in ("auto", "grid") or not isinstance(grid, Mapping):
            raise ModelError(
                'grid must map names to nodes, as in grid={"mu": np.linspace(0, 1, 50)}, on method="grid".'
            )
        if derived := [name for name in grid if self.statement(name).kind != "param"]:
            raise ModelError(f"grid sets {listed(derived)}, which is not an unknown.")
        return {self[name]: g.to_floats(nodes, f"The grid of {name}") for name, nodes in grid.items()}

    # Before the fit.

    def simulate(self, draws: int, seed: Seed = None, given: Mapping[str, ArrayLike] | None = None) -> dict[str, Array]:
        """Prior predictive draws of every name. `given` fixes unknowns at chosen values."""
        count, rng = read_count("draws", draws, 1, MAX_DRAWS), np.random.default_rng(read_seed(seed))
        return forward.simulate(self.statements, count, rng, self._values(given, "given"))

    def predictive_check(
        self,
        name: str,
        statistic: Callable[..., ArrayLike],
        draws: int = 4000,
        seed: Seed = None,
        given: Mapping[str, ArrayLike] | None = None,
    ) -> PredictiveCheck:
        """A statistic of the data against its values in data simulated from the prior. `given` fixes unknowns."""
        from ..checking.predictive import prior_check

        count = read_count("draws", draws, 1, MAX_DRAWS)
        return prior_check(self, name, statistic, count, read_seed(seed), self._values(given, "given"))

    def log_density(self, values: Mapping[str, ArrayLike]) -> Value:
        """The unnormalised log posterior on the declared scale. Leading axes of the values broadcast into a batch."""
        from ..plan.mode import log_density

        return log_density(self.statements, values)

    def mode(self, prior: bool = True, init: Mapping[str, ArrayLike] | None = None) -> Mode:
        """The posterior mode on the declared scale, with standard errors; with `prior=False`, the MLE.

        `init` gives values from which to search, beside the usual starts.
        """
        from ..plan.mode import find_mode

        return find_mode(self.statements, prior, self._values(init, "init"))

    # The fit.

    def fit(
        self,
        draws: int = 4000,
        seed: Seed = None,
        method: Literal["auto", "exact", "grid", "laplace", "gibbs", "nuts"] = "auto",
        threads: int | None = None,
        check: bool = True,
        init: Mapping[str, ArrayLike] | None = None,
        grid: Mapping[str, ArrayLike] | None = None,
    ) -> Posterior:
        """Integrate out what can be, compute the rest, and check the answer.

        `draws` is how many to keep, and a `seed` makes them repeat, whatever the number of `threads`.
        `method` may force an engine. `init` gives values from which to search, beside the usual starts. With
        `check=False`, a fit that fails its checks is returned, marked as failed, and not raised. `grid` maps
        names to nodes of your own, for a textbook's grid approximation.
        """
        if method not in METHODS:
            raise ModelError(f"method is {method!r}, but it must be one of {listed(map(repr, METHODS), 9)}.")
        if not self._statements:
            raise ModelError("The model is empty, so there is nothing to fit. Start with m.param or m.observe.")
        threads = None if threads is None else read_count("threads", threads, 1)
        options = Options(
            read_count("draws", draws, MIN_DRAWS, MAX_DRAWS),
            read_seed(seed),
            method,
            threads,
            self._values(init, "init"),
        )
        posterior = Posterior.of(
            self.from_statements(self.statements, self.recipe),
            options,
            None if grid is None else self._axes(grid, method),
        )
        return posterior.checked() if check else posterior


def precompile() -> None:
    """Compile every fixed loop now, for a container image or a cluster. Otherwise each compiles at its first use."""
    from ..engines.mcmc import nuts
    from ..engines.mcmc.gibbs import sampling

    nuts.precompile()
    sampling.precompile()

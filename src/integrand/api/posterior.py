"""What a fit returns: the estimates of a `Fit`, with a door to each check, table, plot and file.

Each method imports what it needs, so that a fit starts without them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self, cast

from numpy.typing import ArrayLike

from .. import distributions as d
from ..graph import Array, Expr
from ..ir.snapshot import Quantity
from ..queries.fit import Fit, Queries, Query, read_level
from ..runtime.errors import ModelError

if TYPE_CHECKING:
    from xarray import DataTree

    from ..checking.folds import By
    from ..checking.predictive_result import PredictiveCheck
    from ..checking.scores import Dic, Loo
    from ..checking.sensitivity import Sensitivity
    from ..output.plots import Plots
    from ..output.summary import Summary
    from ..plan.mode import Mode
    from ..queries.evidence import Evidence
    from ..queries.joint import Joint
    from ..queries.prediction import ShapeLike
    from ..queries.rows import RowModel


class Posterior(Fit):
    """The answer to a model, from `Model.fit` or `ig.load`.

    Wherever a method takes `x`, it takes a name, a row of the summary such as "theta[A]", or any expression of the
    unknowns, even one that was built after the fit:

        post = m.fit(seed=1)
        print(post)
        post.interval("mu"), post.prob(a > b), post[a - b]
    """

    # Tables, pictures and files.

    def summary(self, *names: Queries, level: float = 0.95) -> Summary:
        """A table of medians, central intervals of probability `level`, means and sds.

        By default it shows every unknown and derived quantity. A mapping gives rows labels of your own, as in
        `post.summary({"difference": a - b})`.
        """
        from ..output.summary import Summary

        quantities = list(self.quantities(names or self.model.shown()))
        return Summary(self.estimates, self.model, quantities, read_level(level), self.notes())

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def plot(self) -> Plots:
        """The plots, such as `post.plot.density("mu")` and `post.plot.pair("mu", "tau")`."""
        from ..output.plots import Plots

        return Plots(self)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML file: model, priors, estimates, method, checks and pictures."""
        from ..output.report import write_report

        write_report(self, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `ig.load` reads."""
        from ..output.storage import save

        save(self, path)

    def to_arviz(self) -> DataTree:
        """ArviZ's data tree, with labels, sampler statistics and the log likelihood."""
        from ..output.exchange import to_arviz

        return to_arviz(self)

    # Conditioning.

    def given(self, event: Query | Mapping[str, ArrayLike]) -> Self:
        """The posterior given an event, as in `post.given(tau < 5)`, or given values, as in `post.given({"tau": 5})`.

        An event keeps the draws that satisfy it. Values fit the model again; NaN leaves an element free.
        """
        from ..queries import conditioning

        if isinstance(event, Mapping):
            return conditioning.given_values(self, event)
        return conditioning.given_event(self, event)

    def conditional(
        self, names: str | Sequence[str], at: Mapping[str, ArrayLike] | None = None
    ) -> d.Distribution | Joint:
        """The full conditional of an unknown (a distribution) or of several (a `Joint`), where it has a known family.

        `at` gives the values of the other unknowns. NaN in an unknown's own entry picks the elements to leave free.
        """
        from ..queries.conditioning import conditional

        return conditional(self, names, at)

    def mode(self) -> Mode:
        """The joint mode on the declared scale, with standard errors."""
        from ..plan.mode import find_mode

        if self.event is not None or self.fixed:
            raise ModelError(
                "The mode is that of the whole posterior. Put the condition in the model with m.constrain."
            )
        self.whole_problem()  # raises if the fit was saved without it
        return find_mode(self.model.statements, prior=True)

    # Distributions.

    def marginal(self, x: Query) -> d.Distribution:
        """The distribution of `x`: its named family where one is known, otherwise a numerical one.

        It can be the prior of another model's unknown.
        """
        from ..priors.numerical import marginal

        return marginal(self, x)

    def joint(self, *names: str) -> Joint:
        """Several unknowns with their dependence kept. `Model.params` declares them in the next model."""
        from ..priors.numerical import joint

        return joint(self, names)

    def membership(self, name: str) -> Array:
        """Each row's probability of each component, for data under a mixture or an unknown that labels them."""
        from ..queries.labels import label_probabilities

        return label_probabilities(self.model.statement(name), self.estimates)

    def latent(self, name: str) -> Expr:
        """The latent normals behind probit data, or the labels behind a mixture's, as an expression."""
        from ..plan.gibbs import latent_values

        statement = self.model.statement(name)
        return self.new(latent_values(name, statement.distribution, statement.expression), name=f"latent {name}")

    # Prediction.

    def new(self, distribution: d.Distribution, shape: ShapeLike = (), name: str = "new") -> Expr:
        """A new unknown, drawn given the others, as an expression for any other call.

        The effect in the next study is `post.new(ig.Normal(mu, tau))`. `shape` is that of the independent copies.
        """
        from ..queries.prediction import new

        return new(self, distribution, shape, name)

    def predict(self, what: object = None, seed: int | None = None, data: object = None) -> Array:
        """One draw for each posterior draw, in shape `(draws, ...)`.

        `what` is the name of observed data, to replicate them, or any distribution, such as
        `ig.Normal(a + b * new_x, sigma)`. A regression's posterior takes a table of new rows as `data` instead.
        """
        from ..queries.prediction import predict

        if hasattr(what, "columns") and data is None:  # a data frame of any library
            what, data = None, what
        if what is not None and data is None:
            return predict(self, cast("str | d.Distribution", what), seed)
        advice = "Say what to predict: the name of observed data, or a distribution such as ig.Normal(mu, sigma)."
        return self._regression("predict(data=)", advice).predict_rows(self, data, seed)

    # Questions of a regression. Each answer is an expression, whose labels `summary` and the plots show.

    def expected(self, rows: object = None, groups: bool = True) -> Expr:
        """The expected response of these rows, or of the fitted ones, as in `post.interval(post.expected(new))`.

        With `groups=False` the group effects are 0, and their columns may be absent. For successes out of trials it is
        that of one trial, and for categories it has a column with the chance of each.
        """
        return self._labelled(self._regression("expected()").expected(self, rows, groups))

    def effect(self, column: str, by: str | None = None) -> Expr:
        """The average marginal effect on the response's scale, as in `post.summary(post.effect("age", by="sex"))`.

        It is a slope for a number, and each level against the reference for a factor, averaged over the fitted rows.
        `by` adds a first axis, with the average over the rows at each of that column's levels.
        """
        return self._labelled(self._regression("effect()").effect(self, column, by))

    def r2(self) -> Expr:
        """The Bayesian R² of Gelman, Goodrich, Gabry and Vehtari (2019), with the model's own residual variance."""
        return self._labelled(self._regression("r2()").r2(self))

    def survival(self, times: ArrayLike, rows: object = None, groups: bool = True) -> Expr:
        """The chance that the response exceeds each time, in shape `(rows, times)`; or its mean over fitted rows."""
        return self._labelled(self._regression("survival()").survival(self, times, rows, groups))

    def ratios(self, level: float = 0.95) -> Summary:
        """A table of exp(coefficient): odds, rate, hazard or time ratios, as the family and its link make them."""
        return self.summary(*map(self._labelled, self._regression("ratios()").ratios()), level=level)

    def _regression(self, question: str, advice: str = "Here, write it as an expression.") -> RowModel:
        from ..queries.rows import RowModel

        if not isinstance(self.model, RowModel):
            raise ModelError(f"post.{question} needs a fit of ig.regression. {advice}")
        return self.model

    def _labelled(self, quantity: Quantity) -> Expr:
        self.model.labelled[quantity.expression] = quantity
        return quantity.expression

    # Checking and comparing.

    def log_evidence(self, method: Literal["auto", "bridge", "chib"] = "auto") -> Evidence:
        """The log marginal likelihood, with every constant kept, and its error. `method` may force an estimator."""
        from ..queries.evidence import log_evidence

        return log_evidence(self, method)

    def log_likelihood(self, name: str) -> Array:
        """The weighted log likelihood of each row of the data, in shape `(draws, *rows)`.

        A censored or rounded row counts by the probability of its interval, and a missing one as 0.
        """
        from ..checking.likelihood import observations, pointwise

        return self[pointwise(observations(self.model, name)[0])]

    def predictive_check(
        self, name: str, statistic: Callable[..., ArrayLike], redraw: str | Sequence[str] = (), seed: int | None = None
    ) -> PredictiveCheck:
        """`statistic(y)`, or the discrepancy `statistic(y, unknowns)`, of the data against that of their replicates.

        `redraw` names group effects to draw afresh from their prior, which makes it a mixed check.
        """
        from ..checking.predictive import posterior_check

        return posterior_check(self, name, statistic, redraw, seed)

    def sensitivity(
        self,
        *conclusions: Query,
        priors: Sequence[str] | Mapping[str, d.Distribution | Sequence[d.Distribution]] | None = None,
        method: Literal["auto", "reweight", "refit"] = "auto",
    ) -> Sensitivity:
        """How far conclusions move as each prior is made twice and half as strong; by default, the summary's rows.

        `priors` is a list of the names to vary, or maps names to other priors (or lists of them) to try instead.
        `method` may force "reweight" or "refit".
        """
        from ..checking.sensitivity import sensitivity

        return sensitivity(self, conclusions, priors, method)

    def loo(self, name: str | None = None, refit: bool | None = None, by: By | None = None) -> Loo:
        """Leave-one-out cross-validation of the named data, or of all, by Pareto-smoothed importance sampling.

        `refit` fits again without each row for which that fails; by default, only if that is quick. `by` gives
        each row a label, or names a regression's column: all the rows of a label are then left out at a time, with
        that group's effects integrated out.
        """
        from ..checking.scores import loo

        return loo(self, name, refit, by)

    def dic(self, name: str | None = None) -> Dic:
        """The deviance information criterion of the named data, or of all, as BUGS computes it."""
        from ..checking.scores import dic

        return dic(self, name)

"""Each normal value's density given all the others, where the planner can integrate out whatever ties them together.

Given the unknowns that are left, the values are jointly normal with some covariance K and residuals r. With s = K⁻¹r
and c the diagonal of K⁻¹, value i has variance 1 / c[i] given the others, and residual s[i] / c[i] (Sundararajan and
Keerthi 2001). Neither needs K itself: the marginal log density has slope s[i] in the value's mean, and
(s[i]² - c[i]) / 2 in its variance. So a Kalman filter or a factorisation gives them all in one reverse pass.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.fields import Field
from ..graph import Array, Expr
from ..ir import statements
from ..ir.problem import Factor, Problem, Unknown
from ..ir.snapshot import Snapshot
from ..ir.statements import Statement, problem_of
from ..numerics import batches
from ..plan.planner import make_plan
from ..queries.fit import Fit
from ..runtime.errors import Error
from ..runtime.frozen import frozen
from ..runtime.random import stream
from . import likelihood
from .replicates import spread_draws

MAX_ROWS = 3000  # each has a variance of its own here, which the rules pay for
LEAST_DRAWS, WORK = 500, 2e8  # the draws are thinned towards so many operations
MAX_WORK = 5e10  # past this, as for a dense process of a thousand points, the method is not used
LINEARITY = 1e-6
NUGGET = 1e-8  # the noise that is added to a series, as a share of the variance of its steps
NUGGET_ERROR = 0.003
LEAST_NOISE = 1e-5  # as a share of a row's variance given the others. Where an sd nears 0, c is lost to rounding
NO_NOISE = g.wrap(0.0)
HELD = d.Interval(0, 1)  # no rule integrates out an unknown with this support


@frozen(eq=False)
class NormalRows:
    """The slopes of the marginal log density in a mean and a variance that are added to each value."""

    slopes: list[Expr]
    added: tuple[Expr, Expr]
    rows: Array  # the flat positions in those that count
    nugget: Expr = NO_NOISE  # the added variance at which the slopes are taken

    @classmethod
    def of_effects(cls, posterior: Fit, statement: Statement) -> NormalRows | None:
        """For `Normal` rows that share effects, which are integrated out."""
        family, model = statement.distribution, posterior.model
        if type(family) is not d.Normal or not _is_plain(model, statement) or likelihood.has_repeated_gaps(model):
            return None
        if statement.expression.size > MAX_ROWS:
            return None
        shift, spread = added = _added(statement.shape)
        mean, sd = family.params.values()
        moved = d.Normal(mean + shift.variable, g.sqrt(g.square(sd) + spread.variable))
        made = [statements.observe(s.name, moved, s.data, None) if s is statement else s for s in model.statements]
        problem = Problem([*(u for s in made for u in s.unknowns), *added], [f for s in made for f in s.factors])
        found = cls._planned(problem, added, model, likelihood.counted_rows(statement))
        if not found or not found._is_linear(posterior):
            return None
        _, c = found._evaluate(found._values(posterior, 5), posterior.source.threads)
        return replace(found, nugget=g.maximum(LEAST_NOISE / np.median(c.max(1)) - g.square(sd).min(), 0))

    @classmethod
    def of_series(cls, posterior: Fit, statement: Statement) -> NormalRows | None:
        """For an observed series or field, or one long normal vector, given all the model's unknowns but its gaps.

        It is written as a hidden copy of itself that is seen with very little noise. Filters take that as it is.
        Normal equations would cancel, so for them the hidden copy is the series less the data.
        """
        family, model = statement.distribution, posterior.model
        is_series = isinstance(family, Field) or (type(family) is d.MvNormal and math.prod(statement.shape) == 1)
        if family is None or not is_series or type(family.support) is not d.Interval or not _is_plain(model, statement):
            return None
        data = np.asarray(statement.data)
        if len(seen := data[np.isfinite(data)]) < 2:
            return None
        hidden, added = Unknown.declare(statement.name, data.shape, family.support), _added(seen.shape)
        noise = d.Normal(hidden.variable[np.isfinite(data)] + added[0].variable, g.sqrt(added[1].variable))
        unknowns = problem_of(model.statements).unknowns
        held = [replace(unknowns[x], support=HELD) for x in g.variables(*family.expressions())]
        for series, noisy in (
            (Factor(hidden.name, "prior", hidden.variable, family), seen),
            (Factor(hidden.name, "data", np.nan_to_num(data) + hidden.variable, family), 0 * seen),
        ):
            problem = Problem([*held, hidden, *added], [series, Factor("noise", "data", g.wrap(noisy), noise)])
            if found := cls._planned(problem, added, model, np.arange(len(seen))):
                found = replace(found, nugget=g.wrap(NUGGET * (np.diff(seen).var() or 1)))
                if found._ignores_nugget(posterior):
                    return found
        return None

    @classmethod
    def _planned(
        cls, problem: Problem, added: tuple[Unknown, Unknown], model: Snapshot, rows: Array
    ) -> NormalRows | None:
        shift, spread = (unknown.variable for unknown in added)
        try:
            slopes = g.gradient(make_plan(problem).problem.log_density, [shift, spread])
        except Error:
            return None
        known = {*problem_of(model.statements).unknowns, shift, spread}
        if not set(g.variables(*slopes)) <= known or LEAST_DRAWS * g.work(*slopes) > MAX_WORK:
            return None
        return cls(slopes, (shift, spread), rows)

    def log_likelihoods(self, posterior: Fit) -> Array:
        """Each value's log density given the others, in shape (some of the draws, rows)."""
        values = self._values(posterior, max(LEAST_DRAWS, int(WORK / max(g.work(*self.slopes), 1))))
        s, c = self._evaluate(values, posterior.source.threads)
        with np.errstate(invalid="ignore"):
            terms = (np.log(c / (2 * math.pi)) - np.square(s) / c) / 2
        return np.broadcast_to(terms, (max(len(terms), min(LEAST_DRAWS, posterior.draws)), len(self.rows)))

    def _is_linear(self, posterior: Fit) -> bool:
        """Whether s is linear in the means. It is not if a rule integrated out a variance or summed out a label."""
        values, shift = self._values(posterior, 1), self.added[0]
        (c,) = self._evaluate(values, 1)[1]
        if not np.all(c > 0):
            return False
        steps = np.zeros((3, shift.size))
        steps[:, self.rows] = np.arange(3)[:, None] * c**-0.5 * stream(0, "linearity").random(len(c))
        s, _ = self._evaluate(values | {shift: steps.reshape(3, *shift.shape)}, 1)
        return bool(np.abs(np.diff(s, 2, axis=0) * c**-0.5).max() < LINEARITY)

    def _ignores_nugget(self, posterior: Fit) -> bool:
        """Whether ten times the noise changes nothing, as it would if it were too large or were lost to rounding."""
        values, spread = self._values(posterior, 1), self.added[1]
        s, c = self._evaluate(values | {spread: np.multiply.outer([1, 10], values[spread][0])}, 1)
        return bool(
            np.all((np.abs(c[1] - c[0]) < NUGGET_ERROR * c[0]) & (np.square(s[1] - s[0]) < NUGGET_ERROR**2 * c[0]))
        )

    def _values(self, posterior: Fit, count: int) -> dict[Expr, Array]:
        given = [x for x in g.variables(*self.slopes) if x not in set(self.added)]
        draws = spread_draws(posterior, count)
        *drawn, nugget = (x[draws] for x in posterior.source.draws.evaluate(*given, self.nugget))
        (shift, spread), nugget = self.added, nugget[:1] if np.all(nugget == nugget[0]) else nugget
        added = {shift: np.zeros((1, *shift.shape)), spread: np.multiply.outer(nugget, np.ones(spread.shape))}
        return dict(zip(given, drawn, strict=True)) | added

    def _evaluate(self, values: dict[Expr, Array], threads: int | None) -> tuple[Array, Array]:
        s, by_variance = (x.reshape(len(x), -1)[:, self.rows] for x in batches.evaluate(self.slopes, values, threads))
        return s, np.square(s) - 2 * by_variance


def _is_plain(model: Snapshot, statement: Statement) -> bool:
    """Whether the data are exact and unweighted, and no other statement reads their gaps."""
    is_exact = isinstance(statement.data, np.ndarray) and statement.weights is None
    return is_exact and not likelihood.is_imputed_for_others(statement, model)


def _added(shape: g.Shape) -> tuple[Unknown, Unknown]:
    return Unknown.declare("added mean", shape, HELD), Unknown.declare("added variance", shape, HELD)

"""A fold's predictive density from a fit without it."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..graph import Array, Shape
from ..ir import statements
from ..ir.recorded import Bracketed, Summarized
from ..ir.statements import Statement, problem_of
from ..queries.fit import Fit
from ..runtime.errors import Error
from ..runtime.frozen import frozen
from . import likelihood, weights
from .folds import Folds
from .own_effects import OwnEffects

LEAST_EFFECTIVE = 25  # draws, behind an average of likelihoods: its log is then good to 0.2


@frozen(eq=False)
class Refits:
    posterior: Fit
    folds: Folds
    effects: OwnEffects | None

    def log_density(self, fold: int) -> float | None:
        """The fold's log predictive density; None if there is no fit without it, or other statements read its gaps."""
        folds, model = self.folds, self.posterior.model
        held = dict(folds.by_statement(np.flatnonzero(folds.fold == fold)))
        is_read = any(likelihood.is_imputed_for_others(s, model) for s in held if s not in folds.series)
        if is_read or likelihood.has_repeated_gaps(model):
            return None
        new = {
            s.name: _without(model.statement(s.name), folds.place[rows], folds.removed[rows], s.shape)
            for s, rows in held.items()
        }
        try:
            without = self._fitted([new.get(s.name, s) for s in model.statements])
            if not without.solution.sampled and not self._whole.solution.sampled:
                return self._whole.solution.log_integral - without.solution.log_integral  # p(y) / p(the other rows)
        except Error:
            return None
        terms = self._log_likelihoods(without, fold)
        with np.errstate(invalid="ignore"):
            is_sound = weights.effective_share(np.exp(terms - terms.max())) * len(terms) >= LEAST_EFFECTIVE
        return float(np.logaddexp.reduce(terms) - math.log(len(terms))) if is_sound else None

    def _fitted(self, made: list[Statement]) -> Fit:
        method = "laplace" if self.posterior.method == "laplace" else "auto"
        return self.posterior.refit(problem_of(made), method=method)

    @cached_property
    def _whole(self) -> Fit:
        """The whole model fitted again, since the first fit may have been forced on a sampler or a user's grid."""
        return self._fitted(list(self.posterior.model.statements))

    def _log_likelihoods(self, without: Fit, fold: int) -> Array:
        wanted, source = np.array([fold]), self.folds.source
        if self.folds.labels is None and (series := self.folds.series.get(self.folds.statements[source[fold]])):
            return series.log_likelihoods(without)[:, fold - np.searchsorted(source, source[fold])]
        for _, terms, is_accurate in self.effects.log_likelihoods(without.source.draws, wanted) if self.effects else ():
            if is_accurate[0]:
                return terms[:, 0]
        return without[self.folds.log_likelihood(wanted)][:, 0]


def _without(statement: Statement, rows: Array, removed: Array, shape: Shape) -> Statement:
    """Rows, of this shape, that have no weight left become missing. That keeps the rules for unweighted data."""
    data, family = statement.data, statement.distribution
    assert data is not None and family is not None
    left = np.full(shape, 1.0 if statement.weights is None else statement.weights)
    left.flat[rows] -= removed
    if isinstance(data, Summarized):
        return statements.observe(statement.name, family, data, left)
    is_gone = (left == 0).reshape(shape + (1,) * (statement.expression.ndim - len(shape)))
    if isinstance(data, Bracketed):
        data = replace(data, low=np.where(is_gone, -np.inf, data.low), high=np.where(is_gone, np.inf, data.high))
    else:
        data = np.where(is_gone, np.nan, data)
    return statements.observe(statement.name, family, data, None if statement.weights is None else left)

"""The model of a partitioned table, which has no rows, and answers for averages over them as best it can."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .... import graph as g
from ....api.posterior import Posterior
from ....graph import Array, Expr
from ....ir.problem import APPROXIMATED
from ....ir.snapshot import Quantity
from ....ir.statements import Statement
from ....output import storage
from ....queries.fit import Fit
from ....runtime.errors import ModelError
from ....tables.joining import end_to_end
from ....tables.table import Table
from ..counterfactuals import FittedRows
from ..design import MAX_DENSE, Design
from ..model import RegressionModel
from ..questions import Terms
from . import saving
from .passes import Passes

KIND = "partitioned regression"
NO_ROWS = "This needs the fitted rows, and the fit of a partitioned table keeps only sums over them."
NO_CHECKS = f"{NO_ROWS} To check or compare models, fit a sample of the table in memory."
ROUNDING = 1e-8  # of a central difference


class PartitionedModel(RegressionModel):
    """What `ig.regression` returns for a Dask data frame. Its `table` holds only margins."""

    stand_in: Table | None = None  # a loaded model has none
    passes: Passes | None = None  # nor has it these, and neither has one that was sent to another process
    is_whole = False  # whether the stand-in is the table itself, with equal rows pooled
    has_rows = False  # whether the likelihood holds some, or the prior does, as under separation
    _few_draws: dict[Expr, Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"passes": None, "_few_draws": None}

    def fit(self, *args: Any, **options: Any) -> Posterior:
        """As `Model.fit`."""
        posterior = _Posterior(**vars(super().fit(*args, **options)))
        kept = {name: getattr(self, name) for name in ("stand_in", "passes", "is_whole", "has_rows")}
        vars(posterior.model).update(kept, recipe=dict(self.recipe))
        if self.recipe["is_approximate"]:
            posterior.solution.story.insert(0, f"{APPROXIMATED}the likelihood, by the error that is given below.")
        return posterior

    # What needs the rows.

    def statement(self, name: str) -> Statement:
        if isinstance(name, str) and name not in self and name == self.specification.observed:
            raise ModelError(NO_CHECKS)
        return super().statement(name)

    def row_labels(self) -> None:
        return None

    kept_rows = fitted_rows = row_labels

    def predict_rows(self, posterior: Fit, data: object, seed: int | None) -> Array:
        return super().predict_rows(posterior, _given(data), seed)

    def _design(self, rows: object, names: list[str]) -> Design:
        return super()._design(_given(rows), names)

    def _plotted_rows(self) -> tuple[FittedRows, Array]:
        return (rows := super()._fitted()), np.full(len(rows.table), np.nan)

    # Averages over the rows.

    def effect(self, posterior: Fit, column: str, by: str | None = None) -> Quantity:
        column = self._fitted().called(column, self.specification.whole.predictors())
        return self._answer(posterior, _effect_key(column, by), partial(super().effect, posterior, column, by))

    def r2(self, posterior: Fit) -> Quantity:
        return self._answer(posterior, "R²", partial(super().r2, posterior))

    def survival(self, posterior: Fit, times: ArrayLike, rows: object = None, groups: bool = True) -> Quantity:
        ask = partial(super().survival, posterior, times, rows, groups)
        key = f"survival at {g.to_floats(times, 'times').ravel().tolist()}{' without groups' * (not groups)}"
        return self._answer(posterior, key, ask) if rows is None else ask()

    @cached_property
    def _answers(self) -> dict[str, Quantity]:
        """Those that were found from the whole table, by the question."""
        return {}

    def _draws(self, posterior: Fit) -> dict[Expr, Array]:
        self._few_draws = self._few_draws or saving.few_draws(posterior)
        return self._few_draws

    def _answer(self, posterior: Fit, key: str, ask: Callable[[], Quantity]) -> Quantity:
        if (self.is_whole or self.passes is not None) and key not in self._answers:
            self._answers[key] = ask()
        if key in self._answers:
            return self._answers[key]
        if self.stand_in is None:
            record = self.recipe["answers"].get(key)
        else:
            record = saving.linearised(ask(), self._draws(posterior))
        if record is None:
            raise ModelError(
                f"{NO_ROWS} A saved fit has the {key} only if that was asked for before saving, and is near normal."
            )
        return saving.restored(posterior, record)

    def record_answers(self, posterior: Fit) -> None:
        """Put in the recipe those that were asked for, and from the stand-in the usual others."""
        if self.stand_in is None:
            return
        draws, detached, rows = self._draws(posterior), copy.copy(self), self._fitted()
        detached.passes, detached._few_draws = None, draws
        usual = {"R²": partial(RegressionModel.r2, detached, posterior)} | {
            _effect_key(name, None): partial(RegressionModel.effect, detached, posterior, name)
            for name in self.specification.without_groups().whole.predictors()
            if not rows.is_factor(name) or len(rows.table[name].values) <= MAX_DENSE
        }
        found = dict(self._answers)
        for key in (key for key in usual if key not in found):
            with contextlib.suppress(ModelError):  # as for the slope of a step
                found[key] = usual[key]()
        self.recipe["answers"] = {key: saving.linearised(quantity, draws) for key, quantity in found.items()}

    def _fitted(self) -> FittedRows:
        rows = super()._fitted()
        return rows if self.stand_in is None else replace(rows, table=self.stand_in)

    def _average(self, posterior: Fit, terms_of: Callable[[FittedRows], Terms]) -> Quantity:
        """That over the stand-in, moved by its error at the posterior mean, which one pass finds.

        Without the table, each row's share of that error is a standard normal variable, which `linearised` sums up.
        """
        terms = terms_of(rows := self._fitted())
        found, variables = terms.average(), g.variables(*terms.values)
        if self.is_whole or not variables:
            return found
        draws = self._draws(posterior)
        point = {x: draws[x].mean(0) if x in draws else np.zeros(x.shape) for x in variables}
        value, *by_row = g.evaluate_at([found.expression, *terms.values], point)
        deviations = [x - np.average(x, 0, terms.weights) for x in by_row]
        if all(np.abs(x).max() <= ROUNDING * np.abs(value).max() for x in deviations):  # the same in every row
            return found
        if self.passes is None:
            if terms.groups is not None:
                raise ModelError(f"{NO_ROWS} Ask for an average at each level where the table was fitted.")
            noise = g.variable(saving.ERROR, (len(rows.table),))
            error = replace(terms, values=[(x.T * noise).T for x in deviations]).average().expression
            return replace(found, expression=found.expression + error)
        sums, weights = self.passes.run(partial(_sums, rows, terms_of, point, terms.labels), _added)
        whole, is_positive = (sums.T / weights).T, g.bounds(found.expression)[0] >= 0 and np.all(value > 0)
        moved = found.expression * (whole / value) if is_positive else found.expression + (whole - value)
        return replace(found, expression=moved)


class _Posterior(Posterior):
    def save(self, path: str | os.PathLike[str]) -> None:
        assert isinstance(self.model, PartitionedModel)
        self.model.record_answers(self)
        storage.save(saving.without_rows(self) if self.model.has_rows else self, path)


def _effect_key(column: str, by: str | None) -> str:
    return f"effect of {column}" + f" by {by}" * (by is not None)


def _given(rows: object) -> object:
    if rows is None:
        raise ModelError(f"{NO_ROWS} Give rows of your own.")
    return rows


def _sums(
    stand_in: FittedRows,
    terms_of: Callable[[FittedRows], Terms],
    point: dict[Expr, Array],
    labels: object,
    table: Table,
) -> tuple[Array, Array]:
    """The stand-in joins the rows with no weight, so that every level has an example."""
    examples = replace(stand_in.table, weights=np.zeros(len(stand_in.table)))
    terms = terms_of(replace(stand_in, table=end_to_end([table, examples])))
    if terms.labels != labels:
        raise ModelError("To average at each value of a column of numbers, make it a factor in the formula, with C().")
    (averages,) = g.evaluate_at([terms.average().expression], point)
    weights = terms.weights.sum() if terms.groups is None else np.bincount(terms.groups, terms.weights)
    return (averages.T * weights).T, weights


def _added(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    sums, weights = (np.sum(each, 0) for each in zip(*parts, strict=True))
    return sums, weights

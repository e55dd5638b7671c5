"""The model of a partitioned table. In place of its rows it has the stand-in, and perhaps a way back to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .... import graph as g
from ....api.posterior import Posterior
from ....graph import Array, Expr
from ....ir.snapshot import Quantity
from ....queries.fit import Fit
from ....runtime.errors import ModelError
from ....tables.joining import end_to_end
from ....tables.table import Table
from ..counterfactuals import FittedRows
from ..design import Design
from ..model import RegressionModel, draws_of, new_normals
from ..questions import Terms

if TYPE_CHECKING:
    from .passes import Passes

KIND = "partitioned regression"
NO_ROWS = (
    "This needs the fitted rows, and the fit of a partitioned table keeps only sums over them. Give rows of your own "
    "to post.predict or post.expected, or fit a sample of the table in memory."
)


class PartitionedModel(RegressionModel):
    """What `ig.regression` returns for a Dask data frame."""

    passes: Passes | None = None  # a model that was saved, or sent to another process, has none

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"passes": None}

    def fit(self, *args: Any, **options: Any) -> Posterior:
        """As `Model.fit`. The posterior's averages over the rows take one more pass each."""
        posterior = super().fit(*args, **options)
        assert isinstance(posterior.model, PartitionedModel)
        posterior.model.passes = self.passes
        return posterior

    def row_labels(self) -> None:
        return None

    kept_rows = fitted_rows = row_labels

    def predict_rows(self, posterior: Fit, data: object, seed: int | None) -> Array:
        if data is None:
            raise ModelError(NO_ROWS)
        return super().predict_rows(posterior, data, seed)

    def _design(self, rows: object, names: list[str]) -> Design:
        if rows is None:
            raise ModelError(NO_ROWS)
        return super()._design(rows, names)

    def _plotted_rows(self) -> tuple[FittedRows, Array]:
        """With no responses, since the stand-in's are no fair picture of the table's."""
        return (rows := self._fitted()), np.full(len(rows.table), np.nan)

    def _average(self, posterior: Fit, terms_of: Callable[[FittedRows], Terms]) -> Quantity:
        """That over the stand-in, moved by its error at the posterior mean, which one pass finds.

        Without the table, that error is one more unknown, with the variance that sampling gives it.
        """
        terms = terms_of(rows := self._fitted())
        found = terms.average()
        if self.recipe["is_whole"] or not (unknowns := g.variables(*terms.values)):
            return found
        point = {x: draws.mean(0) for x, draws in draws_of(posterior, unknowns).items()}
        deviations = [x - np.average(x, 0, terms.weights) for x in g.evaluate_at(terms.values, point)]
        (value,) = g.evaluate_at([found.expression], point)
        if all(np.abs(x).max() <= 1e-8 * np.abs(value).max() for x in deviations):  # the same in every row
            return found
        is_positive = g.bounds(found.expression)[0] >= 0 and np.all(value > 0)  # and so it must stay
        if self.passes is not None:
            sums, weights = self.passes.run(partial(_sums, rows, terms_of, point, terms.labels), _added)
            whole = (sums.T / weights).T
            moved = found.expression * (whole / value) if is_positive else found.expression + (whole - value)
            return replace(found, expression=moved)
        if terms.groups is not None:
            raise ModelError(
                f"An average at each level needs the table, so ask for it before the fit is saved. {NO_ROWS}"
            )
        noise = new_normals(posterior, "sampling error")((len(rows.table),))
        error = replace(terms, values=[(x.T * noise).T for x in deviations]).average().expression
        moved = found.expression * g.exp(error / value) if is_positive else found.expression + error
        return Quantity(f"{found.name} (from a sample of rows)", moved, found.labels)


def _sums(
    stand_in: FittedRows,
    terms_of: Callable[[FittedRows], Terms],
    point: dict[Expr, Array],
    labels: object,
    table: Table,
) -> tuple[Array, Array]:
    """The stand-in joins the rows with no weight, so that every level has an example."""
    examples = replace(stand_in.table, weights=np.zeros(len(stand_in.table)))
    with np.errstate(invalid="ignore"):
        terms = terms_of(replace(stand_in, table=end_to_end([table, examples])))
        if terms.labels != labels:
            raise ModelError(
                "To average at each value of a column of numbers, make it a factor in the formula, with C()."
            )
        (averages,) = g.evaluate_at([terms.average().expression], point)
    weights = terms.weights.sum() if terms.groups is None else np.bincount(terms.groups, terms.weights)
    return np.where(weights > 0, averages.T * weights, 0).T, weights


def _added(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    sums, weights = (np.sum(each, 0) for each in zip(*parts, strict=True))
    return sums, weights

"""A regression's model: ordinary statements, and a recipe that says how to treat new rows."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from ... import distributions as d
from ... import graph as g
from ...api.model import Model
from ...graph import Array, Expr
from ...ir import forward
from ...ir.snapshot import Quantity, Recipe
from ...queries import prediction
from ...queries.fit import Fit
from ...queries.rows import Conditional, RowModel
from ...runtime.errors import DataError, ModelError
from ...tables.frames import as_table, is_dask_frame
from ...tables.table import Table
from . import notation, predictions, questions, remarks, saved_rows
from .counterfactuals import FittedRows
from .design import Design
from .formula import Formula, parse
from .predictor import Noise
from .questions import Terms
from .response import read_outcome
from .specification import Specification


class RegressionModel(Model, RowModel):
    """What `ig.regression` returns.

    All it knows beyond its statements is plain data in `recipe`, so a loaded fit answers as the original did. A recipe
    of the first file format lacks the keys that are read with `get`.
    """

    recipe: Recipe

    @cached_property
    def specification(self) -> Specification:
        recipe = self.recipe
        formulas = (parse(recipe["formula"], recipe["header"]), *map(parse, recipe.get("other_formulas", ())))
        categories, fixed = recipe.get("categories", []), recipe.get("fixed", {})
        return Specification(recipe["family"], recipe["link"], formulas, categories, fixed)

    @property
    def formula(self) -> Formula:
        """The response's."""
        return self.specification.formulas[0]

    # The summary.

    def __getitem__(self, name: str) -> Expr:
        """The expression with this name, or of this row of the summary, such as `student[Yes]`."""
        is_element = isinstance(name, str) and name not in self and name.endswith("]")
        is_element = is_element and any(name.startswith(f"{s.name}[") and s.expression.shape for s in self.statements)
        return self.quantity(name).expression if is_element else super().__getitem__(name)

    def single_groups(self) -> list[str]:
        """The names of the effects that a summary shows only on request."""
        labelled = [s.name for s in self.statements if s.labels and s.name not in self.recipe["priors"]]
        return [name for name in self.recipe.get("single", labelled) if name not in self.recipe["hidden"]]

    def shown(self) -> list[str]:
        """Population effects, and then the family's parameters, sds and correlations."""
        left_out = {*self.recipe["hidden"], *self.single_groups()}
        place = {name: i for i, name in enumerate(self.recipe.get("population", ["Intercept"]))}
        names = [name for name in super().shown() if name not in left_out]
        return sorted(names, key=lambda name: place.get(name, len(place))) or super().shown()

    def notes(self) -> list[str]:
        """The model in words: its rows, groups, reference levels and priors, and any remarks on the data."""
        return remarks.on_model(self.recipe, self.specification, self.single_groups())

    def equations(self) -> list[str]:
        """The model in statistical notation, less the priors. Square brackets hold the name of an unknown."""
        return notation.equations(self.specification)

    # The fitted rows.

    @cached_property
    def table(self) -> Table | None:
        """The fitted rows. A fit saved in the first format has none."""
        return saved_rows.from_record(self.recipe["table"]) if "table" in self.recipe else None

    def row_labels(self) -> list[str] | None:
        """Each fitted row's label in the user's data frame, or its place in the file, such as `line 12`."""
        if self.table is None:
            return None
        places = self.table.places
        return [places[row].removeprefix("row ") for row in range(len(self.table))]

    def kept_rows(self) -> Array | None:
        """For each row of the user's table, whether it was fitted."""
        if self.table is None:
            return None
        left_out = self.recipe["dropped"]["positions"]
        return ~np.isin(np.arange(len(self.table) + len(left_out)), left_out)

    def fitted_rows(self) -> dict[str, Array] | None:
        """The columns that the formulas use, in the fitted rows: numbers, or else texts."""
        if self.table is None:
            return None
        return {
            name: column.row_values() if column.texts is None else column.texts[column.codes]
            for name, column in self.table.columns.items()
        }

    def _fitted(self) -> FittedRows:
        if self.table is None:
            raise ModelError("This fit was saved without its rows. Give rows to post.expected, or fit the model again.")
        return FittedRows(self.table, self.specification.whole, self.recipe["states"])

    # New rows.

    def needed_columns(self) -> list[str]:
        """Those that new rows must have."""
        return self.specification.needed_columns()

    def read_rows(self, rows: object, names: list[str]) -> Table:
        """These columns of new rows. A word that was a level in the fit, such as `none`, is one here too."""
        levels = {level for state in self.recipe["states"].values() for level in state.get("levels") or ()}
        table = as_table(rows, names).with_labels(self.specification.whole.labelled())
        table = table.keeping(names, levels.__contains__)
        if not len(table):
            raise DataError("The table has no rows, so there is nothing to predict.")
        return table

    def _design(self, rows: object, names: list[str]) -> Design:
        """Of new rows, or of the fitted ones if there are none."""
        if rows is None:
            return self._as_fitted(self._fitted().table)
        table = self.read_rows(rows, names)
        table.require_complete(names, "a prediction needs it")
        return Design(table, copy.copy(self.recipe["states"]))

    def _as_fitted(self, table: Table) -> Design:
        return Design(table, copy.copy(self.recipe["states"]), fitted=np.arange(len(table)))

    def predict_rows(self, posterior: Fit, data: object, seed: int | None) -> Array:
        """A draw of each new row's response for each posterior draw."""
        spec = self.specification
        if data is None:
            return prediction.predict(posterior, spec.observed, seed)
        if is_dask_frame(data):
            return predictions.over_partitions(posterior, spec, data, seed)
        design = self._design(data, spec.needed_columns())
        # The posterior's own stream seeds this one. `posterior.new` would make a seeded call depend on earlier calls.
        rng = np.random.default_rng(prediction.predict(posterior, d.DiscreteUniform(0, 2**31), seed))
        values: dict[Expr, Array] = {}

        def noise(shape: g.Shape) -> Expr:
            values[x := g.variable("new groups", shape)] = rng.standard_normal((posterior.draws, *shape))
            return x

        law = spec.law(self, design, spec.predictors(self, design, noise))
        g.check_batch(posterior.draws, (len(design.table),))
        values |= draws_of(posterior, [x for x in g.variables(*law.expressions()) if x not in values])
        is_valid = np.broadcast_to(g.evaluate([law.is_valid()], values)[0].all(0), len(design.table))
        if not is_valid.all():
            raise DataError(
                f"The {spec.link} link gives {design.table.places[np.argmin(is_valid)]} a mean that the {spec.name} "
                "family cannot have. Use a link that keeps it valid, such as log or logit."
            )
        draws = forward.draw(law, values, (len(design.table),), posterior.draws, rng)
        return forward.typed(draws, "integer" if forward.is_whole(law) else "real")

    # Questions. `Posterior` documents them.

    def expected(self, posterior: Fit, rows: object = None, groups: bool = True) -> Quantity:
        spec = self.specification if groups else self.specification.without_groups()
        value = spec.expected(self, self._design(rows, spec.needed_columns(is_expected=True)), new_normals(posterior))
        return Quantity(f"expected {spec.observed}", value, (None, tuple(spec.categories)) if spec.categories else ())

    def mean_at(self, posterior: Fit, rows: object) -> Expr:
        """The same as `posterior.expected(rows)`."""
        return self.expected(posterior, rows).expression

    def _average(self, posterior: Fit, terms_of: Callable[[FittedRows], Terms]) -> Quantity:
        return terms_of(self._fitted()).average()

    def effect(self, posterior: Fit, column: str, by: str | None = None) -> Quantity:
        spec = self.specification
        column = self._fitted().called(column, spec.whole.predictors())
        if spec.is_linear and column not in spec.whole.grouped_columns():  # so the group effects cancel
            spec = spec.without_groups()
        expected = lambda table: spec.expected(self, self._as_fitted(table))  # noqa: E731
        return self._average(posterior, partial(questions.effect, expected, column, by, list(spec.categories)))

    def r2(self, posterior: Fit) -> Quantity:
        """Gelman, Goodrich, Gabry and Vehtari (2019): the variance of the means, over that plus the mean variance."""
        spec = self.specification
        if spec.family.has_categories:
            raise ModelError(f"Categories have no variance, so the {spec.name} family has no R². Use post.loo().")

        def moments(centre: Expr | None, rows: FittedRows) -> Terms:
            design = self._as_fitted(rows.table)
            mean, variance = spec.law(self, design, spec.predictors(self, design)).moments()
            trials = design.vector(spec.response.trials) if spec.response.trials else np.ones(len(design.table))
            means, variances = (x / np.maximum(trials, 1) ** k for k, x in enumerate((mean, variance), 1))
            values = [means] if centre is None else [g.square(means - centre), variances]
            return Terms("R²", values, rows.weights * (trials > 0), is_stacked=centre is not None)

        centre = self._average(posterior, partial(moments, None)).expression
        found, count = self._average(posterior, partial(moments, centre)), moments(None, self._fitted()).weights.sum()
        explained = found.expression[0] * (count / max(count - 1, 1))
        return replace(found, expression=explained / (explained + found.expression[1]))

    def survival(self, posterior: Fit, times: ArrayLike, rows: object = None, groups: bool = True) -> Quantity:
        spec = self.specification if groups else self.specification.without_groups()
        at = np.ravel(g.to_floats(times, "times"))
        labels = tuple(dict.fromkeys(f"{time:.10g}" for time in at))
        if len(labels) < len(at):
            raise DataError("A time is given twice. Give each once.")

        def chances(design: Design, noise: Noise | None = None) -> Expr:
            law = spec.law(self, design, spec.predictors(self, design, noise))
            return g.broadcast_to(g.exp(law.log_sf(at[:, None])), (len(at), len(design.table))).T

        if rows is None:
            return self._average(
                posterior,
                lambda fitted: Terms("survival", [chances(self._as_fitted(fitted.table))], fitted.weights, (labels,)),
            )
        return Quantity(
            "survival", chances(self._design(rows, spec.needed_columns()), new_normals(posterior)), (None, labels)
        )

    def ratios(self) -> list[Quantity]:
        spec = self.specification
        by_link = {"logit": "odds ratio", "log": spec.family.ratio or "ratio of means"}
        if not (word := spec.family.ratio if spec.family.is_on_logs else by_link.get(spec.link)):
            raise ModelError(
                f"Under the {spec.link} link, no ratio is the same for all rows. Use post.effect(column) for the "
                "average difference."
            )
        names = [name for name in self.formula.coefficients() if name in self]
        if not names:
            raise ModelError("The formula has no coefficient to make a ratio of.")
        return [Quantity(f"{word} of {name}", g.exp(self[name]), self.statement(name).labels) for name in names]

    def conditional(self, column: str | None = None, by: str | None = None) -> Conditional:
        spec, (rows, response) = self.specification.without_groups(), self._plotted_rows()
        expected = lambda table: spec.expected(self, Design(table, copy.copy(self.recipe["states"])))  # noqa: E731
        found = questions.conditional(rows, spec.needed_columns(True), expected, response, column, by, spec.categories)
        return replace(found, response=spec.observed)

    def fitted_curve(self, posterior: Fit, column: str | None = None) -> tuple[str, Array, Expr, Array, Array]:
        """A column's name, values of it, the mean response there, and the observed points (a sample, if they are many).

        Other columns are at their medians or commonest levels, and group and spatial effects are zero.
        """
        found, (rows, response) = self.conditional(column), self._plotted_rows()
        if rows.is_factor(found.column) or self.specification.categories:
            raise ModelError("A fitted curve needs a numeric predictor and response. Use post.plot.effect(column).")
        x = rows.table[found.column].row_values()
        seen = questions.thinned(np.flatnonzero(~np.isnan(x + response)))
        return found.column, found.x, posterior.expression(found.curves[0].y), x[seen], response[seen]

    def _plotted_rows(self) -> tuple[FittedRows, Array]:
        """With the response of each, in one trial; NaN if it is censored. The first format kept a sample of them."""
        spec = self.specification
        if sample := self.recipe.get("sample"):
            table = as_table(sample["columns"], everything=True)
            return FittedRows(table, spec.whole, self.recipe["states"]), np.array(sample["response"])
        outcome = read_outcome(spec.response, spec.name, self._design(None, []))
        return self._fitted(), np.where(outcome.sides == 0, outcome.per_trial, np.nan)


def new_normals(posterior: Fit, name: str = "new groups") -> Noise:
    return partial(prediction.new, posterior, d.Normal(0, 1), name=name)


def draws_of(posterior: Fit, unknowns: list[Expr]) -> dict[Expr, Array]:
    """In one query, so that a block which was integrated out is restored once."""
    joined = posterior[g.concatenate([x.reshape(-1) for x in unknowns])].astype(float, copy=False)
    parts = np.split(joined, np.cumsum([x.size for x in unknowns])[:-1], axis=1)
    return {x: part.reshape(-1, *x.shape) for x, part in zip(unknowns, parts, strict=True)}

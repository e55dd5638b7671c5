"""What a paper asks of a regression, as expressions of its unknowns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...graph.affine import affine_subset, offsets
from ...ir.snapshot import Quantity
from ...ir.statements import Labels
from ...queries.rows import Conditional, Curve
from ...runtime.errors import ModelError
from ...runtime.frozen import frozen
from ...runtime.random import stream
from ...tables.table import Column, Places, Table
from .counterfactuals import FittedRows

MAX_POINTS = 2000
CURVE_POINTS = 100
MAX_CURVES = 10
MAX_SLOPES = 32  # rows of them; each takes a pass
FEW_VALUES = 3  # a number with no more gets a curve for each, and otherwise for each quartile

Expected = Callable[[Table], Expr]  # the expected response of each row, or its chance of each category


@frozen
class Terms:
    """A quantity that is an average over the fitted rows, or over each group of them."""

    name: str
    values: list[Expr]  # each has the rows along its first axis
    weights: Array
    labels: Labels = ()
    groups: Array | None = None
    is_stacked: bool = False  # whether the quantity has an axis that runs over `values`

    def average(self) -> Quantity:
        averages = [_without_rows(_average(x, self.weights, self.groups)) for x in self.values]
        value = g.stack(averages, int(self.groups is not None)) if self.is_stacked else averages[0]
        return Quantity(self.name, value, self.labels)


def effect(expected: Expected, column: str, by: str | None, categories: list[str], rows: FittedRows) -> Terms:
    """The change in the expected response, to average over the fitted rows, or over those at each level of `by`."""
    column, weights = rows.called(column, rows.formula.predictors()), rows.weights
    groups = None if by is None else rows.levels(rows.called(by, rows.formula.columns()))
    labels = [tuple(groups.labels)] if groups else []
    if rows.is_factor(column):
        levels = rows.levels(column)
        means = [expected(rows.at_level(column, levels.example(place))) for place in range(len(levels.labels))]
        others = [place for place in range(len(means)) if place != levels.reference]
        changes = [means[place] - means[levels.reference] for place in others]
        labels.append(tuple(levels.labels[place] for place in others))
    else:
        lower, upper, distance = rows.nudged(column)
        weights, distance = weights * ~np.isnan(distance), np.nan_to_num(distance, nan=1)  # a gap is not moved
        changes = [((expected(upper) - expected(lower)).T / distance).T]
    axes = (*labels, *[tuple(categories)] * bool(categories))
    return Terms(
        f"effect of {column}", changes, weights, axes, groups.codes if groups else None, rows.is_factor(column)
    )


def _average(values: Expr, weights: Array, groups: Array | None = None) -> Expr:
    """Over the first axis, or over each group along it. Where there is no weight it is 0."""
    if groups is None:
        return (values.T * (weights / (weights.sum() or 1))).sum(-1)
    totals = np.bincount(groups, weights)
    shape, shares = (len(totals), *values.shape[1:]), weights / np.where(totals > 0, totals, 1)[groups]
    return g.scatter(shape, [((values.T * shares).T, g.wrap(g.positions(shape)[groups]))])


def _without_rows(x: Expr) -> Expr:
    """An average that is affine in the unknowns as a few rows of slopes, so that no draw has to pass over the data."""
    unknowns = g.variables(x)
    if not unknowns or x.size > MAX_SLOPES or len(affine_subset([x], unknowns)) < len(unknowns):
        return x
    slopes = g.stack([g.concatenate([slope.ravel() for slope in g.gradient(each, unknowns)]) for each in x.ravel()])
    (offset,) = offsets([x], dict.fromkeys(unknowns, np.zeros(())))
    return offset + (slopes @ g.concatenate([y.ravel() for y in unknowns])).reshape(x.shape)


def conditional(
    rows: FittedRows,
    names: list[str],
    expected: Expected,
    response: Array,
    column: str | None,
    by: str | None,
    categories: Sequence[str],
) -> Conditional:
    """The expected response along one of the named columns, with the others held at typical values."""
    first = next((name for name in names if not rows.is_factor(name)), next(iter(names), None))
    column = rows.called(first if column is None else column, names)
    by = None if by is None else rows.called(by, [name for name in names if name != column])
    if by and categories:
        raise ModelError("Each category has a curve already, so there can be none for each level too. Leave out by.")
    x, swept, positions = _sweep(rows, column)
    held = {name: rows.typical(name) for name in names if name not in (column, by)}
    is_near = np.all([~np.isnan(positions + response), *(near for _, _, near in held.values())], axis=0)

    def curve(label: str, value: Column | None, is_own: Array | bool) -> Curve:
        fixed = {name: each[0] for name, each in held.items()} | ({by: value} if by and value else {})
        columns = {name: each.take(np.zeros(len(x), np.intp)) for name, each in fixed.items()} | {column: swept}
        seen = thinned(np.flatnonzero(is_near & is_own))
        table = Table(list(columns), columns, Places("point", np.arange(len(x))))
        return Curve(label, expected(table), positions[seen], response[seen])

    curves = [curve(*each) for each in _moderated(rows, by)] if by else [curve("", None, True)]
    if categories:
        whole, nothing = curves[0], np.zeros(0)
        curves = [
            replace(whole, label=c, y=whole.y[:, k], seen_x=nothing, seen_y=nothing) for k, c in enumerate(categories)
        ]
    return Conditional(column, x, curves, by, {name: words for name, (_, words, _) in held.items()})


def thinned(rows: Array) -> Array:
    """As many of the rows as a picture can show, in their order."""
    return np.sort(stream(0, "plotted rows").choice(rows, min(len(rows), MAX_POINTS), replace=False))


def _sweep(rows: FittedRows, name: str) -> tuple[Array, Column, Array]:
    """The labels or numbers along the axis, the column that holds them, and where on the axis each fitted row is."""
    if rows.is_factor(name):
        levels = rows.levels(name)
        examples = np.array([levels.example(place) for place in range(len(levels.labels))])
        return np.array(levels.labels, dtype=object), rows.table[name].take(examples), levels.codes
    values = rows.table[name].row_values()
    x = np.linspace(np.nanmin(values), np.nanmax(values), CURVE_POINTS)
    return x, Column.of_numbers(name, x), values


def _moderated(rows: FittedRows, name: str) -> list[tuple[str, Column, Array]]:
    """For each curve, its label, its value of the column, and the fitted rows that are nearest to that."""
    values = rows.table[name].row_values()
    if not rows.is_factor(name) and len(np.unique(values)) > FEW_VALUES:
        points = np.unique(rows.quartiles(name))
        nearest = np.argmin(np.abs(values[:, None] - points), axis=1)
        return [(f"{x:.4g}", Column.of_numbers(name, np.array([x])), nearest == i) for i, x in enumerate(points)]
    levels = rows.levels(name)
    if len(levels.labels) > MAX_CURVES:
        raise ModelError(f"{name} has {len(levels.labels)} levels, and a picture takes {MAX_CURVES} curves at most.")
    return [
        (label, rows.table[name].take(np.array([levels.example(place)])), levels.codes == place)
        for place, label in enumerate(levels.labels)
    ]

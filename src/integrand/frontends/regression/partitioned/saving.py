"""What a saved fit keeps in place of the stand-in and of any other rows, which are real records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .... import graph as g
from ....graph import Array, Expr
from ....ir.snapshot import Quantity, Snapshot
from ....ir.statements import Statement
from ....plan.solution import Sampled, Solution
from ....queries.fit import Fit
from ....queries.source import Source
from ....tables.table import Column, Places, Table
from ..model import draws_of, new_normals
from ..saved_rows import Record
from .likelihood import DRAWS, MAX_ERROR, POINTS

NO_DENSITY = (
    "This needs the likelihood, which was not saved, since it held rows of the partitioned table. Ask the original "
    "fit, or fit the table in memory to save it with its rows."
)
QUANTILES = 1001
ERROR = "sampling error"  # the name of its variables


def margins(table: Table) -> Table:
    """Each column's own quantiles or levels, in order, so that no row is anybody's. Plots read it."""
    count = QUANTILES + max(0 if x.is_plain else len(x.values) for x in table.columns.values())

    def margin(column: Column) -> Column:
        keys = column.values if column.is_plain else column.codes
        examples = np.zeros(0, np.intp) if column.is_plain else np.unique(keys, return_index=True)[1]
        order = np.argsort(keys)
        shares = table.repeats[order].cumsum()
        rows = np.searchsorted(shares, np.linspace(0, shares[-1], count - len(examples)))
        return column.take(np.append(order[rows], examples))

    columns = {name: margin(column) for name, column in table.columns.items()}
    weights = np.full(count, table.repeats.sum() / count)
    return Table(table.names, columns, Places("quantile", np.arange(count)), weights=weights)


def without_rows(posterior: Fit) -> Fit:
    """The same answer with no density behind it. Conditionals may hold rows too, so draws take their place."""
    model, solution = posterior.model, posterior.solution
    own = solution.ancestors(*solution.expand(*_unknowns(posterior).values()))
    if not own.isdisjoint(solution.conditionals):
        unknowns = tuple(unknown for s in model.statements for unknown in s.unknowns)
        drawn = posterior.source.draws.evaluate(*(unknown.variable for unknown in unknowns))
        values = {unknown.name: x for unknown, x in zip(unknowns, drawn, strict=True)}
        part = solution.sampled or Sampled((), (), solution.method, {}, {}, {}, ())
        part = replace(part, unknowns=unknowns, values=values)
        posterior = posterior.solved_as(Solution(sampled=part, story=solution.story))
        solution = posterior.solution
    grids = [replace(x, factors=(), target=replace(x.target, log_density=g.wrap(np.nan))) for x in solution.quadratures]
    solution = replace(solution, quadratures=grids, sampled=solution.sampled and replace(solution.sampled, factors=()))
    made = [Statement(s.name, "factor", g.wrap(0)) if s.kind == "factor" else s for s in model.statements]
    model = Snapshot(made, (model.recipe or {}) | {"no_density": NO_DENSITY})
    return replace(posterior, model=model, source=replace(posterior.source, solution=solution, _samples={}))


def few_draws(posterior: Fit) -> dict[Expr, Array]:
    """Of every unknown. Group effects may be too many to draw thousands of times."""
    if not posterior.solution.sampled:
        posterior = replace(posterior, source=Source(posterior.solution, posterior.source.seed, DRAWS, None))
    draws = draws_of(posterior, list(_unknowns(posterior).values()))
    return {x: own[:: max(len(own) // DRAWS, 1)].copy() for x, own in draws.items()}


def linearised(quantity: Quantity, draws: dict[Expr, Array]) -> Record | None:
    """An average over rows as a linear function of the unknowns, or None if the draws show that it is none.

    Any variables that have no draws are standard normal errors.
    """
    x, direction = quantity.expression, g.variable("direction", quantity.expression.shape)
    unknowns = [v for v in g.variables(x) if v in draws]
    errors = {v: np.zeros((1, *v.shape)) for v in g.variables(x) if v not in draws}
    centre = {v: draws[v].mean(0, keepdims=True) for v in unknowns} | errors
    directions = {direction: np.eye(x.size).reshape(x.size, *x.shape)}
    found = g.evaluate(g.gradient(x, list(centre), direction), centre | directions)
    slopes = {v: each.reshape(x.size, -1) for v, each in zip(centre, found, strict=True)}
    root = np.linalg.qr(np.hstack([np.zeros((x.size, 1)), *(slopes[v] for v in errors)]).T, mode="r")

    some = {v: draws[v][:: DRAWS // POINTS] for v in unknowns}
    exact = g.evaluate([x], some | errors)[0].reshape(-1, x.size)
    misses = exact - sum((some[v] - centre[v]).reshape(len(exact), -1) @ slopes[v].T for v in unknowns)
    value, sds = misses.mean(0), np.hypot(exact.std(0), np.linalg.norm(root, axis=0))
    if not np.all(np.abs(misses - value).mean(0) <= MAX_ERROR * sds):
        return None
    return {
        "name": quantity.name + " (from a sample of rows)" * bool(errors),
        "labels": [list(axis or ()) for axis in quantity.labels],
        "constant": (value - sum(slopes[v] @ centre[v].ravel() for v in unknowns)).reshape(x.shape).tolist(),
        "slopes": {v.name: slopes[v].ravel() for v in unknowns},
        "errors": np.asarray(root).tolist() if errors else [],
    }


def restored(posterior: Fit, record: Record) -> Quantity:
    """The quantity that `linearised` was given."""
    constant, known = np.array(record["constant"]), _unknowns(posterior)
    terms = [x.reshape(constant.size, -1) @ known[name].reshape(-1) for name, x in record["slopes"].items()]
    if errors := record["errors"]:
        terms.append(np.transpose(errors) @ new_normals(posterior, ERROR)((len(errors),)))
    value = sum(terms, g.wrap(constant.ravel())).reshape(constant.shape)
    return Quantity(record["name"], value, tuple(map(tuple, record["labels"])))


def _unknowns(posterior: Fit) -> Mapping[str, Expr]:
    return {unknown.name: unknown.variable for s in posterior.model.statements for unknown in s.unknowns}

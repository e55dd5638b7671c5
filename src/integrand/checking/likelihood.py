"""The log likelihood of each row of the data, for any set of rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import total
from ..ir.recorded import Bracketed, Summarized
from ..ir.snapshot import Quantity, Snapshot
from ..ir.statements import Statement
from ..ir.weights import REPEAT
from ..queries.rows import RowModel
from ..runtime.errors import ModelError, listed


def observations(model: Snapshot, name: str | None = None) -> list[Statement]:
    """The observed data with this name, or all of them."""
    if reason := (model.recipe or {}).get("no_rows"):  # a front end may have summed them up
        raise ModelError(reason)
    found = [s for s in model.statements if s.kind == "observe"]
    if not found:
        raise ModelError(
            "The model has no observed data. Add some with m.observe; for a likelihood of your own, use ig.Custom "
            "in place of m.factor. In a Stan program, compute log_lik in generated quantities."
        )
    if name is not None and model.statement(name).kind != "observe":
        raise ModelError(f"{name} is not observed data. The data are called {listed(s.name for s in found)}.")
    return [s for s in found if name in (None, s.name)]


def stated(model: Snapshot) -> Quantity | None:
    """The log likelihood of each row, if a program computes it and no statement has been added since."""
    recipe = model.recipe or {}
    is_current = "log_likelihood" in recipe and len(model.statements) == recipe["statements"]
    return model.quantity(recipe["log_likelihood"]["name"]) if is_current else None


def limits(statement: Statement) -> tuple[Array, Array]:
    """The least and the most that each value can be, one row for each event."""
    data, family = statement.data, statement.distribution
    assert data is not None and family is not None
    if isinstance(data, Bracketed):
        low, high = data.low, data.high
    else:
        values = data.mean if isinstance(data, Summarized) else data
        low, high = np.fmax(values, -np.inf), np.fmin(values, np.inf)
    return np.reshape(low, (-1, *family.event_shape)), np.reshape(high, (-1, *family.event_shape))


def counted_rows(statement: Statement) -> Array:
    """The flat positions of the rows that say something: those that are neither missing nor of weight zero."""
    low, high = limits(statement)
    is_known = (np.isfinite(low) | np.isfinite(high)).reshape(len(low), -1).any(1)
    return np.flatnonzero(is_known if statement.weights is None else is_known & (statement.weights.ravel() > 0))


def weights_of(statement: Statement) -> Array:
    """The weight of each row, as a vector."""
    return np.broadcast_to(1.0 if statement.weights is None else statement.weights, statement.shape).ravel()


def row_names(model: Snapshot, statement: Statement, rows: Array) -> list[str]:
    """The names of the rows at these flat positions. A table's rows keep the names that they had in it."""
    labels = model.row_labels() if isinstance(model, RowModel) else None
    is_table = labels is not None and statement.shape == (len(labels),)
    shown = Quantity(statement.name, g.broadcast_to(0, statement.shape), statement.labels)
    return [f"{statement.name}[{labels[row]}]" if labels and is_table else shown.row_name(row) for row in rows]


def is_imputed_for_others(statement: Statement, model: Snapshot) -> bool:
    """Whether other statements read the unknown values behind this one's gaps."""
    others = (factor for s in model.statements if s is not statement for factor in s.factors)
    return bool(statement.unknowns) and any(u.variable in f.variables for f in others for u in statement.unknowns)


def has_repeated_gaps(model: Snapshot) -> bool:
    """Whether weighted rows were written out, so that the factors are no longer those of the statements' rows."""
    return any(REPEAT in unknown.name for s in model.statements for unknown in s.unknowns)


def unscored(model: Snapshot) -> list[str]:
    """A note on the terms that may hold data, but that no score can see."""
    names = [s.name for s in model.statements if s.kind == "factor" and s.factors and not s.is_carried]
    if not names:
        return []
    return [
        f"NOT SCORED: {listed(names)}, which counts as part of the prior, as any plain term of the log density does. "
        "That is right unless it holds data; to score those, observe them under a distribution, such as ig.Custom, "
        "or compute log_lik in a Stan program."
    ]


def scored_whole(statements: Sequence[Statement]) -> list[str]:
    """A note on any data that are one vector, which a reader would take for many rows."""
    return [
        f"{s.name} is one row, so all its {s.expression.size:,} values leave together: its term is the density of "
        "the whole, not a score of each value given the others."
        for s in statements
        if math.prod(s.shape) == 1 < s.expression.size
    ]


def pointwise(statement: Statement) -> Expr:
    """One weighted term for each row, in the rows' shape; zero for a row that is not counted."""
    rows = counted_rows(statement)
    if not len(rows):
        return g.wrap(np.zeros(statement.shape))
    terms = of_rows(statement, rows)
    terms = terms if statement.weights is None else terms * weights_of(statement)[rows]
    is_whole = len(rows) == math.prod(statement.shape)
    return terms.reshape(statement.shape) if is_whole else g.scatter(statement.shape, [(terms, rows)])


def of_rows(statement: Statement, rows: Array) -> Expr:
    """The terms of some counted rows, at weight 1. An inexact value counts by the probability of its interval."""
    if isinstance(statement.data, Summarized):
        terms = total(g.broadcast_to(replace(f, weight=None).pointwise, statement.shape) for f in statement.factors)
        return gather(terms, rows)
    low, high = (end[rows] for end in limits(statement))
    is_exact = (low == high).reshape(len(rows), -1)
    patterns = is_exact[:1] if is_exact.all() else np.unique(is_exact, axis=0)
    groups = [np.flatnonzero((is_exact == pattern).all(1)) for pattern in patterns]
    pieces = [(_of_like_rows(statement, rows[group], low[group], high[group]), group) for group in groups]
    return pieces[0][0] if len(pieces) == 1 else g.scatter(rows.shape, pieces)


def _of_like_rows(statement: Statement, rows: Array, low: Array, high: Array) -> Expr:
    """The terms of rows whose exact values, and gaps, are in the same places."""
    family, is_exact = family_of_rows(statement, rows), low[0] == high[0]
    if np.all(is_exact):
        return family.log_density(low)
    if not family.event_shape:
        if not family.has_closed_forms:
            raise ModelError(
                f"{statement.name} has censored or rounded values, which are scored by their probability, but "
                f"{family!r} has no CDF. Observe those rows apart, as 1 under ig.Bernoulli(that probability)."
            )
        return family.log_between(np.ceil(low) - 1 if family.is_discrete else low, high)
    if (narrower := family.marginal(np.flatnonzero(is_exact))) is not None:
        return narrower.log_density(low[:, is_exact])
    return family.log_density(statement.expression.reshape((-1, *family.event_shape))[rows])


def family_of_rows(statement: Statement, rows: Array) -> d.Distribution:
    """The distributions of the rows at these flat positions, as a batch with one axis."""
    assert statement.distribution is not None
    return members(statement.distribution, statement.shape or (1,), rows)


def members(family: d.Distribution, shape: g.Shape, rows: Array) -> d.Distribution:
    """Of copies of the family in this shape, those at some flat positions."""
    index = g.subscripts(rows, shape)

    def subset(x: Expr, rank: int) -> Expr:
        if x.ndim <= rank:
            return x
        return gather(x, np.broadcast_to(g.positions(x.shape), shape + x.shape[x.ndim - rank :])[index])

    return family.map_batch(subset)


def gather(x: Expr, places: Array) -> Expr:
    """x's elements at these flat positions, with the indexing pushed inwards so that no others are computed."""
    if places.size == x.size and np.array_equal(places.ravel(), np.arange(x.size)):
        return x.reshape(places.shape)
    found: dict[Expr, Expr] = {}

    def is_rowwise(node: Expr) -> bool:
        return bool(node.args) and node.size == x.size and (node.applies(g.reshape) or node.operation.is_elementwise)

    spine, seen = [x], {x}  # the nodes that have an element for each of x's
    for node in spine:
        fresh = [arg for arg in dict.fromkeys(node.args) if arg not in seen] if is_rowwise(node) else []
        seen.update(fresh)
        spine += [arg for arg in fresh if arg.size == x.size]
    for node in sorted(spine, key=lambda node: node.serial):
        if not is_rowwise(node):
            found[node] = _pick(node, places)
            continue
        args = [found[arg] if arg in found else _pick(g.broadcast_to(arg, node.shape), places) for arg in node.args]
        found[node] = args[0] if node.applies(g.reshape) else g.apply(node.op, *args, attrs=node.attrs)
    return found[x]


def _pick(x: Expr, places: Array) -> Expr:
    if x.applies(g.matmul) and x.ndim == x.args[0].ndim == 2:
        rows, columns = np.divmod(places.astype(int), x.shape[1])
        needed, among = np.unique(rows, return_inverse=True)
        return g.take(x.args[0][needed] @ x.args[1], g.wrap(among.reshape(places.shape) * x.shape[1] + columns))
    return g.take(x, g.wrap(places))

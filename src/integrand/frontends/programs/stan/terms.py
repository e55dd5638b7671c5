"""Terms as tables with a row for each copy, which can be chosen from, joined and put in order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .... import graph as g
from ....graph import Array, Expr, Shape
from ....ir.problem import total
from ....ir.recorded import Bracketed
from ....ir.statements import Labels
from ..arrays import numbering
from .distributions import censored, log_probability
from .values import Term, pick, positions


def _rows(x: Expr, rank: int, shape: Shape, rows: Array) -> Expr:
    """An operand at these flat copies, in their shape. One that all copies share stays as it is."""
    x = x.compact if x.compact is not None and x.compact.ndim == rank == 0 else x
    if x.ndim == rank:
        return x
    event = x.shape[x.ndim - rank :]
    return pick(x, np.broadcast_to(positions(x.shape), shape + event).reshape(-1, *event)[rows])


def rows_of(term: Term, rows: Array) -> Term:
    """The term at these flat copies."""
    starts = _starts(term)
    source = term.source and term.source._replace(positions=None if starts is None or term.ranks[0] else starts[rows])
    return replace(term.map(lambda x, rank: _rows(x, rank, term.shape, rows)), shape=rows.shape, source=source)


def reshaped(term: Term, shape: Shape) -> Term:
    return term if term.shape == shape else rows_of(term, positions(shape))


def without_unweighted_rows(term: Term) -> Term:
    if term.weight is None or not term.weight.is_constant:
        return term
    if not (weights := np.broadcast_to(term.weight.value, term.shape)).all():
        term = rows_of(term, np.flatnonzero(weights))
    return replace(term, weight=None) if np.isin(weights, (0, 1)).all() else term


def weighted_density(term: Term) -> Expr:
    return log_probability(term) if term.weight is None else g.weigh(term.weight, log_probability(term))


def total_of(terms: Sequence[Term]) -> Expr:
    return total(weighted_density(without_unweighted_rows(term)).sum() for term in terms)


def _starts(term: Term) -> Array | None:
    """Where each copy's value starts in the variable that it was read from."""
    if not term.source or (places := term.source.positions) is None or not places.size:
        return None
    places = np.min(places, tuple(range(-term.ranks[0], 0)))
    return places.ravel() if places.shape == term.shape else None


def with_censoring(terms: Sequence[Term]) -> list[Term]:
    """Exact values take the law of the censored ones from the same data, so that all become one likelihood.

    A tail at a datum that also has a density, as in a skew normal that is written out, is a plain term instead.
    """
    found = dict(zip(terms, terms, strict=True))
    for tail in terms:
        if not (tail.law and tail.law.uncensored and tail.source):
            continue
        exact = [x for x in terms if x.law and not x.law.uncensored and x.source and x.source.name == tail.source.name]
        own, others = _starts(tail), [*map(_starts, exact)]
        if all(own is not None and starts is not None and not np.isin(own, starts).any() for starts in others):
            found |= {x: censored(x, 0) for x in exact if x.law is tail.law.uncensored}
        else:
            found[tail] = replace(tail, operands=(log_probability(tail),), law=None, source=None)
    return [*found.values()]


def recorded(term: Term, values: Array) -> Array | Bracketed:
    """The data of a likelihood, as its family counts them."""
    assert term.law
    if not term.law.uncensored:
        return values - term.law.first
    side = term.operands[-1].value
    low = np.where(side < 0, -np.inf, values + (side > 0) * term.law.is_discrete)
    return Bracketed(low, np.where(side > 0, np.inf, values), np.where(side > 0, low, values))


def as_in_source(terms: Sequence[Term]) -> tuple[Term, Labels | None]:
    """Terms of one law as one, in the order of their data. It has the data's shape if it takes each value once.

    Otherwise the labels say which values it takes, if that is known.
    """
    found, source, rank = [own for own in map(_starts, terms) if own is not None], terms[0].source, terms[0].ranks[0]
    if source is None or len(found) < len(terms):
        return as_one(terms, None), None
    order = np.argsort(starts := np.concatenate(found), kind="stable")
    joined, y = as_one(terms, order), terms[0].operands[0]
    shape, event = source.shape[: len(source.shape) - rank], y.shape[y.ndim - rank :]
    if shape + event != source.shape:
        return joined, None
    rows = starts[order] // math.prod(event)
    if np.array_equal(rows, np.arange(math.prod(shape))):
        return reshaped(joined, shape), None
    if not shape or not np.diff(rows).all():
        return joined, None
    subscripts = np.transpose(np.unravel_index(rows, shape)) + 1
    return reshaped(joined, rows.shape), (tuple(str(row)[1:-1] for row in subscripts.tolist()), *numbering(event))


def as_one(terms: Sequence[Term], order: Array | None) -> Term:
    """Terms of one law as one, with its rows in this order."""
    joined = terms[0]
    if len(terms) > 1:
        tables = [reshaped(term, (math.prod(term.shape),)) if term.shape else term for term in terms]

        def column(parts: list[Expr], rank: int) -> Expr:
            if all(x is parts[0] and x.ndim == rank for x in parts):
                return parts[0]
            shapes = [(math.prod(t.shape), *x.shape[x.ndim - rank :]) for t, x in zip(tables, parts, strict=True)]
            return g.concatenate([*map(g.broadcast_to, parts, shapes)])

        operands = tuple(column([term.operands[k] for term in tables], rank) for k, rank in enumerate(joined.ranks))
        weight = column([g.wrap(1) if term.weight is None else term.weight for term in tables], 0)
        joined = replace(
            joined,
            shape=(sum(math.prod(term.shape) for term in terms),),
            operands=operands,
            weight=None if weight is g.wrap(1) else weight,
            source=joined.source and joined.source._replace(positions=None),
        )
    return joined if order is None or np.all(np.diff(order) > 0) else rows_of(joined, order)

"""Terms whose value a program pieced together from several parameters, or from parameters and data.

Rows that belong to one parameter each, or to the data, become terms of their own, as when gaps are filled before one
sampling statement. Parameters that share every row, as intercepts and slopes do under `multi_normal`, become one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....graph import Array, Expr
from ....ir.problem import Unknown
from ....runtime.errors import listed
from ..arrays import distinct
from .declarations import Parameter
from .terms import rows_of
from .values import Term, pick, positions, substituted_terms

DATA = -1


class Regrouped(NamedTuple):
    parameters: list[Parameter]
    terms: list[Term]
    joined: dict[Expr, Expr]  # each unknown that is gone, as a part of a new one


class _Pieces(NamedTuple):
    """For each element of a term's value, as (row, element of the row)."""

    owners: Array  # a place among the parameters, or DATA
    numbers: Array  # its flat position in that parameter, or else its value


def regrouped(parameters: Sequence[Parameter], terms: Sequence[Term]) -> Regrouped:
    """The same log density."""
    found = Regrouped([*parameters], [], {})
    plain = [parameter for parameter in parameters if parameter.value is parameter.unknown.variable]
    for term in terms:
        if (pieces := _pieces(term, plain)) is None:
            found.terms.append(term)
        elif np.all(pieces.owners == pieces.owners[:, :1]):
            found.terms.extend(_by_owner(term, pieces, plain))
        else:
            found.terms.append(_join(term, pieces, plain, found))
    return found._replace(terms=substituted_terms(found.terms, found.joined)) if found.joined else found


def _pieces(term: Term, parameters: list[Parameter]) -> _Pieces | None:
    """None unless the value only lays elements of parameters and numbers side by side."""
    y = term.operands[0]
    if term.law is None or term.law.is_factor or not g.under_views(y).applies(g.scatter):
        return None
    variables = [parameter.unknown.variable for parameter in parameters]
    known = set(variables)
    if not all(x.is_constant or x in known or g.is_fixed_view(x) or _is_side_by_side(x) for x in g.walk([y])):
        return None
    shape = term.shape + y.shape[y.ndim - term.ranks[0] :]
    numbers, moved = (
        np.broadcast_to(
            g.evaluate_at([y], {x: positions(x.shape) + k * step for k, x in enumerate(variables, 1)})[0], shape
        )
        for step in (0, 1)
    )
    if not np.isfinite(numbers).all():
        return None
    count = math.prod(term.shape)
    return _Pieces((moved - numbers).astype(np.intp).reshape(count, -1) + DATA, numbers.reshape(count, -1))


def _is_side_by_side(x: Expr) -> bool:
    return x.applies(g.scatter) and g.selected_arguments(x) is not None


def _by_owner(term: Term, pieces: _Pieces, parameters: list[Parameter]) -> Iterator[Term]:
    for owner in distinct(pieces.owners):
        rows = np.flatnonzero(pieces.owners[:, 0] == owner)
        part = rows_of(term, rows)
        numbers = pieces.numbers[rows].reshape(part.operands[0].shape)
        value = g.wrap(numbers) if owner == DATA else pick(parameters[owner].value, numbers.astype(np.intp))
        yield replace(part, operands=(value, *part.operands[1:]))


def _join(term: Term, pieces: _Pieces, parameters: list[Parameter], found: Regrouped) -> Term:
    """If the value holds each element of some unbounded parameters once, it takes their place in `found`."""
    y, places = term.operands[0], {}
    for owner in distinct(pieces.owners):
        parameter, own = parameters[owner], np.flatnonzero(pieces.owners == owner)
        x, elements = parameter.value, pieces.numbers.flat[own]
        is_whole = owner != DATA and np.array_equal(np.sort(elements), np.arange(x.size))
        if not (is_whole and parameter in found.parameters and parameter.unknown.ranges_over(-np.inf, np.inf)):
            return term
        places[parameter] = own[np.argsort(elements)].reshape(x.shape)
    bounding = set(g.variables(*(end for parameter in found.parameters for end in parameter.unknown.support.ends)))
    if any(parameter.value in bounding for parameter in places):
        return term
    whole = Unknown.declare(listed(parameter.value.name for parameter in places), y.shape, d.Interval())
    found.parameters[:] = [parameter for parameter in found.parameters if parameter not in places]
    found.parameters.append(Parameter(next(iter(places)).declaration, whole, whole.variable))
    found.joined.update({parameter.value: pick(whole.variable, own) for parameter, own in places.items()})
    return replace(term, operands=(whole.variable, *term.operands[1:]))

"""The single numbers that a picture shows, and what the prior says of them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...ir import forward
from ...ir.snapshot import Quantity
from ...ir.statements import Statement
from ...queries.fit import Fit, Queries
from ...runtime.errors import Error, ModelError
from ...runtime.random import stream
from ..summary import defined_places

PRIOR_DRAWS = 100_000
PRIOR_ELEMENTS = 2**22


class Element(NamedTuple):
    """One number of a quantity, by its flat position."""

    quantity: Quantity
    place: int

    @property
    def label(self) -> str:
        return self.quantity.row_name(self.place)

    @property
    def x(self) -> Expr:
        return self.quantity.expression.ravel()[self.place]


def choose(posterior: Fit, queries: Sequence[Queries], most: int) -> tuple[list[Element], int]:
    """At most so many elements, shared out among the quantities; and the number left out."""
    quantities = list(posterior.quantities(queries or posterior.model.shown()))
    places = [defined_places(quantity.expression) for quantity in quantities]
    sizes = list(map(len, places))
    if not sum(sizes):
        raise ModelError("There is nothing to draw. Name a quantity that has some elements.")
    turns = (i for place in range(most) for i, size in enumerate(sizes) if place < size)
    counts = np.bincount(list(islice(turns, most)), minlength=len(sizes))
    chosen = [
        Element(q, place) for q, kept, n in zip(quantities, places, counts, strict=True) for place in kept[:n].tolist()
    ]
    return chosen, sum(sizes) - len(chosen)


def quantiles(posterior: Fit, elements: Sequence[Element], levels: Sequence[float]) -> Array:
    """A column for each element. Those of one quantity share their work."""
    found = []
    for _, group in groupby(elements, lambda element: id(element.quantity)):
        quantities, places = zip(*group, strict=True)
        found.append(posterior.quantile(quantities[0].expression.ravel()[np.array(places)], levels))
    return np.hstack(found)


def exactly(posterior: Fit, queries: Sequence[Queries | None], count: int) -> list[Element]:
    chosen, omitted = choose(posterior, [query for query in queries if query is not None], count)
    if omitted or len(chosen) < count:
        raise ModelError(
            f"This picture shows {count} single number{'s' * (count > 1)}, but got {len(chosen) + omitted}. "
            f"Name each, as in {chosen[0].label!r}."
        )
    return chosen


def prior_statements(posterior: Fit, *expressions: Expr) -> list[Statement]:
    """The statements that make up the prior of the expressions: their unknowns' ancestors, and any terms on those."""
    needed, chosen = set(g.variables(*expressions)), set[Statement]()
    while fresh := [s for s in posterior.model.statements if s not in chosen and not needed.isdisjoint(_shaped(s))]:
        chosen.update(fresh)
        needed.update(x for s in fresh for factor in s.factors for x in factor.variables)
    return [s for s in posterior.model.statements if s in chosen]


def _shaped(statement: Statement) -> list[Expr]:
    """The variables whose prior a statement has a say in."""
    if statement.kind in ("factor", "constrain"):
        return [x for factor in statement.factors if factor.role != "data" for x in factor.variables]
    return [unknown.variable for unknown in statement.unknowns]


def prior_draws(posterior: Fit, *expressions: Expr) -> Array | None:
    """A column for each scalar expression; None where the prior is improper, or has no way to be drawn."""
    statements = prior_statements(posterior, *expressions)
    wanted = Statement("", "derive", g.stack(expressions))
    count = min(PRIOR_DRAWS, PRIOR_ELEMENTS // max(sum(s.expression.size for s in statements), 1))
    try:
        return forward.simulate([*statements, wanted], max(count, 1), stream(0, "pictures"), {})[""].astype(float)
    except Error:
        return None

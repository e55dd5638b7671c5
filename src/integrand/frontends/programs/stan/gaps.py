"""Naming the element to blame when a term is NaN: a gap in the data, or a variable that was never given a value.

Reading one is no fault, since a program may test it with `is_nan` or fill it in later.
"""

from __future__ import annotations

import numpy as np

from .... import graph as g
from ....graph import Expr
from ....runtime.errors import DataError
from ....runtime.random import stream
from ..arrays import element_name
from ..source import Place
from .values import Term
from .variables import Variable

TRIALS = 16


def _holds_nan(x: Expr) -> bool:
    return x.is_constant and g.bounds(x) == (-np.inf, np.inf) and bool(np.isnan(x.value).any())


def has_gap(x: Expr) -> bool:
    """Of what was just read from a variable."""
    return any(map(_holds_nan, x.args if x.applies(g.scatter) else [x]))


def check_term(term: Term, place: Place, variable: Variable) -> None:
    """Raise if gaps make an operand NaN wherever the unknowns are. The last was read from this variable."""
    filled = {x: g.wrap(np.nan_to_num(x.value, nan=1)) for x in g.walk(term.operands) if _holds_nan(x)}
    if not filled or term.weight is not None:
        return
    rng = stream(0, "gaps")
    points = {x: np.clip(3 * rng.normal(size=(TRIALS, *x.shape)), *g.bounds(x)) for x in g.variables(*term.operands)}
    found, without = (g.evaluate(operands, points) for operands in (term.operands, g.substitute(term.operands, filled)))
    if not any((np.isnan(a).all(0) & ~np.isnan(b).all(0)).any() for a, b in zip(found, without, strict=True)):
        return
    gaps = np.flatnonzero((variable.cells.piece < 0) & np.isnan(variable.cells.values)) % variable.size
    name = element_name(variable.name, variable.shape, gaps[0]) if len(gaps) else variable.name
    is_data = variable.value is not None and variable.value.source is not None
    cause = "is NaN or missing" if is_data else "is NaN, or is read before it is given a value"
    remedy = "Leave that row out, or make the gap a parameter." if is_data else "Assign it first."
    raise place.error(f"{name} {cause}, so the density on line {term.place.line} is NaN. {remedy}", DataError)

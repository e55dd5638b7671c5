"""The probability of each value of a discrete unknown that labels some data."""

from __future__ import annotations

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.statements import Statement
from ..plan.rules.discrete import MAX_VALUES
from ..runtime.errors import ModelError
from .estimates import Estimates


def label_probabilities(statement: Statement, estimates: Estimates) -> Array:
    """Along a new last axis, which runs from the least value to the greatest."""
    if isinstance(statement.distribution, d.Mixture):
        return estimates.average(g.softmax(statement.distribution.component_log_densities(statement.expression)))
    (x, (low, high)), solution = _label(statement), estimates.source.solution
    family = solution.conditionals.get(solution.expand(x)[0])
    if estimates.event is None and isinstance(family, d.Categorical) and family.params["p"].shape[-1] == high - low + 1:
        chances = g.broadcast_to(family.params["p"], (*x.shape, int(high - low + 1)))
        return estimates.average(chances)  # far less noisy than counting draws
    return estimates.average(x[..., None] == np.arange(low, high + 1))


def _label(statement: Statement) -> tuple[Expr, tuple[float, float]]:
    """The unknown itself; for data, the one discrete unknown that labels their rows, or else they, with gaps filled.

    Its least and greatest values come with it.
    """
    if statement.kind == "observe" and statement.distribution:
        found = g.variables(*statement.distribution.expressions())
        found = [x for x in found if x.ndim and x.shape == statement.shape[: x.ndim]]
    else:
        found = [statement.expression]
    found = [x for x in found if g.kind(x) != "real" and g.bounds(x)[1] - g.bounds(x)[0] < MAX_VALUES]
    support = statement.distribution.support if statement.distribution and statement.unknowns else None
    if not found and isinstance(support, d.Integers):
        low, high = g.bounds(support.low)[0], g.bounds(support.high)[1]
        if high - low < MAX_VALUES:
            return statement.expression, (low, high)
    if len(found) != 1:
        raise ModelError(
            f"{statement.name} does not follow an ig.Mixture, and no one discrete unknown labels its rows. "
            "Name the data of a mixture, or a discrete unknown with finitely many values."
        )
    return found[0], g.bounds(found[0])

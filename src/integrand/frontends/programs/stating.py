"""The statements that programs of any language need, beyond priors and plain likelihoods."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...ir.problem import Factor
from ...ir.statements import Statement


def added_term(name: str, x: Expr) -> Statement:
    return Statement(name, "factor", x, factors=(Factor(name, "term", x),))


def constraint(name: str, event: Expr) -> Statement:
    return Statement(name, "constrain", event, factors=(Factor(name, "term", g.where(event, 0, -np.inf)),))


def from_one(family: d.Distribution) -> d.Discrete:
    """A family of categories, as programs number them."""
    codes = np.arange(int(g.bounds(family.support.high)[1]) + 1)
    if isinstance(family, d.Categorical):
        return d.Discrete(codes + 1, family.params["p"])
    log_masses = family.log_density(codes.reshape(-1, *[1] * len(family.batch_shape)))
    return d.Discrete(codes + 1, g.moveaxis(g.exp(log_masses), 0, -1))


def shown_from_one(observed: Statement, values: Array) -> Statement:
    """Categories that are fitted as codes from 0, but are shown and predicted as the program's `values`."""
    assert observed.distribution
    return replace(
        observed, expression=observed.expression + 1, distribution=from_one(observed.distribution), data=values
    )

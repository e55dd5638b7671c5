"""Series that no rule could integrate out, written in terms of independent normal unknowns.

A sampler would meet a funnel between such a series and its sds. Independent effects are re-centred as the data ask.
"""

from __future__ import annotations

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Expr
from ...ir.problem import Factor, Problem, Restatement, Unknown

MAX_WAVES = 2000  # steps; the basis is a dense matrix


def as_independent(problem: Problem) -> Restatement | None:
    """For the first such series."""
    for x, unknown in problem.unknowns.items():
        prior = problem.prior_of(x)
        family = prior.distribution if prior and prior.weight is None else None
        if not isinstance(family, d.ARMA | d.LocalTrend | d.Seasonal) or not unknown.is_real:
            continue
        if isinstance(family, d.ARMA):
            sd = family.params["sd"][..., None]
            parts = [_part("shocks", x, family.length + family.params["ma"].shape[-1], d.Normal(0, sd))]
            value = family.location + family.from_noise(parts[0][1].value / sd)
        elif family.length <= MAX_WAVES:
            basis, sds = family.waves()
            parts = [_part("waves", x, len(basis), d.Normal(0, sds)), _part("trend", x, len(family.trends), d.Flat())]
            value = parts[0][1].value @ basis + parts[1][1].value @ family.trends
        else:
            continue
        assert prior is not None
        factors = [*(factor for _, factor in parts), Factor(x.name, "term", g.where(family.is_valid(), 0, -np.inf))]
        return Restatement(prior, [new for new, _ in parts], factors, {x: value})
    return None


def _part(kind: str, x: Expr, length: int, family: d.Distribution) -> tuple[Unknown, Factor]:
    unknown = Unknown.declare(f"the {kind} of {x.name}", (*x.shape[:-1], length), d.Interval())
    return unknown, Factor(unknown.name, "prior", unknown.variable, family)

"""A series under constraints, fitted without them. The draws that meet them are then draws from the posterior.

Bounds on a series keep the rules from integrating it out, and a sampler from its wavelets, though they seldom bind.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..engines.protocol import Options, Sampled
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem, total
from ..runtime.errors import Error, listed
from .planner import observed_likelihood
from .sample import Sample
from .solution import Solution

LEAST_SHARE = 0.04  # of the draws that meet the constraints; with fewer, they are better sampled as bounds


def by_rejection(problem: Problem, options: Options, solve: Callable[[Problem, Options], Solution]) -> Solution | None:
    """None where there is no such series, or too few draws are kept to pass the checks of a sampler."""
    series = [f.value for f in problem.factors if f.role == "prior" and type(f.distribution) in (d.RandomWalk, d.AR1)]
    constraints = [f for f in problem.touching(*(x for x in series if x in problem.unknowns)) if _is_constraint(f)]
    if not constraints:
        return None
    from ..engines.mcmc.checks import check
    from ..engines.mcmc.settings import CHAINS, Gates

    plan, length = observed_likelihood(problem), math.ceil(max(options.draws, Gates.full_draws) / CHAINS)
    unknowns, factors = tuple(plan.problem.unknowns.values()), tuple(plan.problem.factors)
    relaxed = Problem(unknowns, [factor for factor in factors if factor not in constraints])
    try:
        free = solve(relaxed, replace(options, draws=CHAINS * length))
    except Error:  # as when only the constraints make it proper
        return None
    if free.has_failed or any(part.labelling for part in (*free.quadratures, free.sampled) if part):
        return None
    is_met = total(factor.log_density for factor in constraints) > -np.inf
    if not (kept := _kept(free, [*plan.problem.unknowns], is_met, options, CHAINS, length)):
        return None
    values, rows, share = kept
    statistics = {name: x[rows] for name, x in free.sampled.statistics.items() if name != "lp"} if free.sampled else {}
    discrete = [unknown.name for unknown in unknowns if unknown.is_discrete]
    figures, problems = check(values, statistics.setdefault("diverging", np.zeros(rows.shape, bool)), discrete)
    if problems:
        return None

    chosen = np.arange(options.draws) * rows.size // options.draws
    values, statistics = (
        {name: x.reshape(rows.size, *x.shape[2:])[chosen] for name, x in each.items()} for each in (values, statistics)
    )
    sampled = Sampled(unknowns, factors, "rejection", values, statistics, figures.worst, ())
    names = listed(factor.name for factor in constraints)
    story = [f"Fitted the model without {names}.", *free.story, f"Kept the draws that meet them: {share:.0%} of all."]
    solution = Solution(sampled=sampled, story=story, evaluations=free.evaluations)
    for step in reversed(plan.history):
        solution.restore(step)
    return solution


def _is_constraint(factor: Factor) -> bool:
    is_guard = factor.distribution is None and g.guard(factor.value) is not None
    return is_guard and g.bounds(factor.value.args[1]) == (0, 0)


def _kept(
    free: Solution, variables: list[Expr], is_met: Expr, options: Options, chains: int, length: int
) -> tuple[dict[str, Array], Array, float] | None:
    """Draws as (chain, draw), the row of the free fit behind each, and the share of all that met the constraints.

    What was integrated out is drawn again, equally often for every row, until each chain has enough.
    """
    rounds, counts = list[list[Array]](), np.zeros(chains, int)
    while counts.min() < length:
        sample = Sample(free, options.seed + len(rounds), chains * length, options.threads, "rejection")
        met, *values = sample.evaluate(is_met, *variables)
        rounds.append([np.flatnonzero(met), *(x[met > 0] for x in values)])
        counts += np.count_nonzero(met.reshape(chains, length), axis=1)
        if counts.min() < LEAST_SHARE * length * len(rounds):
            return None
    rows, *values = map(np.concatenate, zip(*rounds, strict=True))
    evenly = (counts.cumsum() - counts)[:, None] + np.arange(length) * counts[:, None] // length
    chosen = np.argsort(rows, kind="stable")[evenly]
    kept = {x.name: value[chosen] for x, value in zip(variables, values, strict=True)}
    return kept, rows[chosen], counts.mean() / (length * len(rounds))

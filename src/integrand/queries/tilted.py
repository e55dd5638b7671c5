"""A second run of the sampler, tilted into long tails, for the moments that rest on a few of the first run's draws.

It samples p(x) t(x), where t is 1 plus the squared standard scores of the unknowns with such tails. Weighted by 1 / t,
every term in their means and variances is bounded, so the estimates settle as fast as those of a normal do.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import graph as g
from ..engines.protocol import UNCONSTRAINED
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem, total
from ..plan.propriety import MAX_RIDGE_DIMENSION
from ..plan.sample import Sample
from ..plan.solve import Options, solve
from ..runtime.errors import Error

LONG_KURTOSIS = 25.0  # from here on, the sd of 4,000 independent draws has an error of 4%
DOUBTFUL_KURTOSIS = 4.0  # where better draws are cheap: the first may have missed nearly all of a tail
SHARE = 0.02  # of a fit's budget; a tilt into a mixture's empty component could take it all
MAX_WORK = 3e4  # elements in the density


@np.errstate(all="ignore")
def is_long_tailed(draws: Array, kurtosis: float = LONG_KURTOSIS) -> Array:
    squares = np.square(draws - draws.mean(0))
    return np.square(squares).mean(0) > kurtosis * np.square(squares.mean(0))


def tilted_sample(draws: Sample, has_variance: Callable[[Expr], Array]) -> Sample | None:
    """Weighted draws of the same solution. None if no unknown needs them, or the run would be dear, or it fails."""
    part = draws.solution.sampled
    if part is None or not part.factors or part.problems or part.labelling or part.method == "laplace":
        return None
    if any(name.startswith(UNCONSTRAINED) for name in part.values):  # the second run would keep only rounded values
        return None
    continuous = [unknown.variable for unknown in part.unknowns if not unknown.is_discrete]
    dimension, work = sum(x.size for x in continuous), g.work(*(f.log_density for f in part.factors))
    if dimension > MAX_RIDGE_DIMENSION or work > MAX_WORK:
        return None
    squares, count = [], 0
    for x, values in zip(continuous, draws.evaluate(*continuous), strict=True):
        if (chosen := is_long_tailed(values)).any() and (chosen := chosen & has_variance(x)).any():
            places, flat = np.flatnonzero(chosen), values.reshape(len(values), -1)[:, np.ravel(chosen)]
            squares.append(g.square((x.ravel()[places] - flat.mean(0)) / flat.std(0)).sum())
            count += len(places)
    if not count:
        return None
    tilt = 1 + total(squares) / count
    problem = Problem(part.unknowns, [*part.factors, Factor("the tilt", "term", g.log(tilt))])
    try:
        solution = solve(problem, Options(draws.count, draws.seed, "auto", draws.threads, share=SHARE))
    except Error:
        return None
    if solution.sampled and (solution.sampled.problems or solution.sampled.labelling):
        return None
    tilts, *drawn = Sample(solution, draws.seed, draws.count, draws.threads).evaluate(tilt, *part.variables)
    moved = replace(part, values={x.name: each for x, each in zip(part.variables, drawn, strict=True)})
    sample = Sample(replace(draws.solution, sampled=moved), draws.seed, draws.count, draws.threads)
    sample.weights = 1 / tilts
    return sample

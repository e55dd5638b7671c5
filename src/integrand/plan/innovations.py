"""A series that its author built by hand from standard normal innovations, restated with the prior that it amounts to.

The rules can then integrate it out, and a sampler can centre each of its wavelets as far as the data allow.
"""

from __future__ import annotations

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem, Restatement, Unknown, typical_values
from ..runtime.random import stream

TEST_POINTS = 4


def restate_innovations(problem: Problem, prior: Factor) -> Restatement | None:
    """z is used only through h[t] - mean = rho (h[t - 1] - mean) + sd z[t], as in stochastic volatility.

    The chain is stationary, or starts from the mean, which may be one more element of h.
    """
    z, family = prior.value, prior.distribution
    if (
        type(family) is not d.Normal
        or z.ndim != 1
        or z.size < 3
        or z not in problem.unknowns
        or not prior.is_prior_of(z)
    ):
        return None
    is_standard = prior.weight is None and [*map(g.bounds, family.expressions())] == [(0, 0), (1, 1)]
    if not is_standard or not problem.unknowns[z].ranges_over(-np.inf, np.inf) or problem.is_parent(z):
        return None
    uses = [x for factor in problem.touching(z) if factor is not prior for x in factor.inputs]
    loops = [node for node in g.dependents(uses, [z]) if node.operation.body or node.applies(g.cumsum)]
    if len(loops) != 1:
        return None
    for h in reversed(g.dependents(uses, loops)):  # the last that fits has taken in the most of the mean and the sd
        if h.shape not in (z.shape, (z.size + 1,)) or not (found := _coefficients(problem, h, z)):
            continue
        mean, rho, sd, is_stationary = found
        chain = Unknown.declare(f"the chain that {z.name} makes", z.shape, d.Interval())
        w, whole = chain.variable, g.concatenate([mean[None], chain.variable])
        expected = mean + rho * (whole[:-1] - mean)
        steps = (w - expected) / sd
        innovations = g.concatenate([steps[:1] * g.sqrt(1 - rho * rho), steps[1:]]) if is_stationary else steps
        law = d.AR1(z.size, mean, rho, sd) if is_stationary else d.Normal(expected, sd)
        replacements = {h: w if h.shape == z.shape else whole}
        if z not in set(g.variables(*g.substitute(uses, replacements))):
            factor = Factor(prior.name, "prior", w, law)
            return Restatement(prior, [chain], [factor], replacements | {z: innovations}, {z: innovations})
    return None


def _coefficients(problem: Problem, h: Expr, z: Expr) -> tuple[Expr, Expr, Expr, bool] | None:
    """The mean, rho and sd, each a number or a part of h, and whether the start is stationary.

    They are read from h's response to z at arbitrary points, which for smooth functions stand for all.
    """
    nodes, moving = g.walk([h]), g.dependents([h], [z])
    if not all(g.is_smooth(node) or node.applies(g.divide) for node in nodes):
        return None
    scalars = [node for node in nodes if not node.shape and node not in moving]
    points = typical_values(problem, g.variables(h), TEST_POINTS, stream(0, "probes"))
    values = dict(zip(scalars, g.evaluate(scalars, points), strict=True))
    pulse = 1.0 * (np.arange(z.size) == z.size - 2)
    inputs = np.broadcast_arrays(0.0, pulse, points[z])
    rest, response, path = (g.evaluate([h], points | {z: x})[0] for x in inputs)

    def named(numbers: Array) -> Expr | None:
        found = (x for x in (g.wrap(0), g.wrap(1), *scalars) if _agree(values.get(x, x.value), numbers))
        return next(found, None)

    with np.errstate(all="ignore"):
        means, sds = rest[:, -1:], (response - rest)[:, -2:-1]
        rhos = (response - rest)[:, -1:] / sds
        mean, rho, sd = (named(numbers[:, 0]) for numbers in (means, rhos, sds))
        if mean is None or rho is None or sd is None or g.bounds(sd)[0] < 0:
            return None
        gaps = path - means if h.size > z.size else np.hstack([0 * means, path - means])
        steps = (gaps[:, 1:] - rhos * gaps[:, :-1]) / sds
        if not _agree(gaps[:, 0], 0) or not _agree(steps[:, 1:], points[z][:, 1:]):
            return None
        starts = [_agree(steps[:, :1] * share, points[z][:, :1]) for share in (1, np.sqrt(1 - rhos**2))]
    return (mean, rho, sd, not starts[0]) if any(starts) else None


def _agree(a: Array, b: Array | float) -> bool:
    return bool(np.allclose(a, b, rtol=1e-9, atol=1e-9))

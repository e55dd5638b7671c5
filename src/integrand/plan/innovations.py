"""A series that its author built by hand from standard normal innovations, restated with the prior that it amounts to.

The rules can then integrate it out, and a sampler can centre each of its wavelets as far as the data allow.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem, Restatement, Unknown, typical_values
from ..runtime.random import stream

TEST_POINTS = 4


class _Coefficients(NamedTuple):
    """Each is a number or a part of the series."""

    mean: Expr
    rho: Expr
    sd: Expr
    first_sd: Expr | None  # None if the start is stationary


def restate_innovations(problem: Problem, prior: Factor) -> Restatement | None:
    """z is used only through h[t] - mean = rho (h[t - 1] - mean) + sd z[t], as in stochastic volatility.

    The chain is stationary, or starts from the mean, which may be one more element of h. The first step of a walk
    may have an sd of its own.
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
        step = _as_walk(problem, prior, h, found) or _as_chain(prior, h, found)
        if step and z not in set(g.variables(*g.substitute(uses, {h: step.replacements[h]}))):
            return step
    return None


def _as_chain(prior: Factor, h: Expr, found: _Coefficients) -> Restatement | None:
    z, (mean, rho, sd, first_sd) = prior.value, found
    if first_sd is not None and first_sd is not sd:
        return None
    chain = Unknown.declare(f"the chain that {z.name} makes", z.shape, d.Interval())
    w, whole = chain.variable, g.concatenate([mean[None], chain.variable])
    expected = mean + rho * (whole[:-1] - mean)
    steps = (w - expected) / sd
    innovations = g.concatenate([steps[:1] * g.sqrt(1 - rho * rho), steps[1:]]) if first_sd is None else steps
    law = d.AR1(z.size, mean, rho, sd) if first_sd is None else d.Normal(expected, sd)
    replacements = {h: w if h.shape == z.shape else whole, z: innovations}
    return Restatement(prior, [chain], [Factor(prior.name, "prior", w, law)], replacements, {z: innovations})


def _as_walk(problem: Problem, prior: Factor, h: Expr, found: _Coefficients) -> Restatement | None:
    """A walk whose start is free takes that in as its level, which the data fix far better than they do the start."""
    z, (mean, rho, sd, first_sd) = prior.value, found
    if g.bounds(rho) != (1, 1) or first_sd is None:
        return None
    is_free = mean in problem.unknowns and problem.unknowns[mean].is_real and not problem.is_parent(mean)
    if first_sd is sd and (not is_free or mean in set(g.variables(sd))):
        return None
    walk = Unknown.declare(f"the chain that {z.name} makes", (z.size + (first_sd is sd),), d.Interval())
    w = walk.variable
    factors = [Factor(prior.name, "prior", w, d.RandomWalk(w.size, sd))]
    if first_sd is sd:
        definitions, path = {mean: w[0], z: g.diff(w) / sd}, w[w.size - h.size :]
    else:
        factors.append(Factor(prior.name, "term", w[0], d.Normal(mean, first_sd)))
        definitions = {z: g.concatenate([(w[0] - mean) / first_sd, g.diff(w) / sd])}
        path = w if h.shape == z.shape else g.concatenate([mean, w])
    return Restatement(prior, [walk], factors, {h: path} | definitions, definitions)


def _coefficients(problem: Problem, h: Expr, z: Expr) -> _Coefficients | None:
    """They are read from h's response to z at arbitrary points, which for smooth functions stand for all."""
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
        shares = steps[:, 0] / points[z][:, 0]
        if _agree(shares * np.sqrt(1 - rhos[:, 0] ** 2), 1) and not _agree(shares, 1):
            return _Coefficients(mean, rho, sd, None)
        first_sd = sd if _agree(shares, 1) else named(shares * sds[:, 0])
    is_scale = first_sd is sd or (first_sd is not None and g.bounds(first_sd)[0] > 0)
    return _Coefficients(mean, rho, sd, first_sd) if is_scale else None


def _agree(a: Array, b: Array | float) -> bool:
    return bool(np.allclose(a, b, rtol=1e-9, atol=1e-9))

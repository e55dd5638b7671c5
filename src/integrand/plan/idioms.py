"""Priors that programs build by hand from simpler ones, restated in the families that they amount to.

As they are written, they have modes that a sampler would have to find and weigh, or hide a structure from the rules.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.halves import half_of
from ..graph import Expr
from ..graph.affine import affine_subset
from ..ir.problem import Factor, Problem, Restatement, Unknown
from ..runtime.random import stream
from .rules.process import is_wide


def restate_idiom(problem: Problem, prior: Factor) -> Restatement | None:
    x, family = prior.value, prior.distribution
    if not prior.is_prior_of(x) or x not in problem.unknowns or prior.weight is not None:
        return None
    if problem.unknowns[x].ranges_over(-np.inf, np.inf):
        if type(family) is d.Laplace and is_wide(problem, x):
            return _as_scale_mixture(prior, *family.params.values())
        if type(family) is d.MvNormal:
            return _as_autoregression(prior, *family.params.values())
        if x.size > 1 and type(family) is d.Normal:
            return _as_product(problem, prior, *family.params.values()) or _as_process(problem, prior, family)
        if x.size > 1:
            return None
        if type(family) is d.Flat:
            return _as_logarithm(problem, prior)
        return _as_size(problem, prior, half) if (half := half_of(family)) else None
    if type(family) is d.Beta and x.ndim == 1 and x.size > 1 and problem.unknowns[x].ranges_over(0, 1):
        return _as_sticks(problem, prior, *family.params.values())
    return None


def _uses(problem: Problem, prior: Factor) -> list[Expr]:
    """The expressions in which the rest of the model sees the unknown."""
    return [x for factor in problem.touching(prior.value) if factor is not prior for x in factor.inputs]


def sole_readers(problem: Problem, prior: Factor) -> Iterator[Expr]:
    """The one node through which the rest of the model sees the unknown, then the one that reads that, and so on."""
    node, uses = prior.value, _uses(problem, prior)
    nodes = g.dependents(uses, [node])
    while node not in set(uses) and len(readers := [y for y in nodes if node in set(y.args)]) == 1:
        yield (node := readers[0])


def _only_reader(problem: Problem, prior: Factor) -> Expr | None:
    """The first of those that does more than reshape it."""
    return next((node for node in sole_readers(problem, prior) if not node.applies(g.reshape)), None)


def _as_scale_mixture(prior: Factor, location: Expr, scale: Expr) -> Restatement:
    """Laplace(m, b) is Normal(m, b √(2 v)) for an exponential v. A wide lasso can then be integrated out."""
    law = d.Exponential(1)
    variances = Unknown.declare(f"the local variances of {prior.name}", prior.value.shape, law.support)
    given = replace(prior, distribution=d.Normal(location, scale * g.sqrt(2 * variances.variable)))
    return Restatement(prior, [variances], [Factor(variances.name, "prior", variances.variable, law), given])


def _as_autoregression(prior: Factor, mean: Expr, cov: Expr) -> Restatement | None:
    """The precision t (D - rho W), written as a dense matrix for a map's adjacency W and counts D, is that of a CAR."""
    inverse, scale = cov.args if cov.applies(g.divide) else (cov, g.wrap(1))
    if cov.ndim > 2 or scale.shape or (matrix := g.inverted(inverse)) is None:
        return None
    rho, *others = g.variables(matrix)
    if others or rho.shape or max(map(abs, g.bounds(rho))) >= 1 or not affine_subset([matrix], [rho]):
        return None
    counts, laplacian = (g.substitute([matrix], {rho: end})[0].value for end in (0, 1))
    is_edge = np.triu(laplacian, 1) != 0
    if not np.array_equal(counts - laplacian, adjacency := is_edge | is_edge.T) or not adjacency.any(1).all():
        return None
    if not np.array_equal(counts, np.diag(adjacency.sum(1))):
        return None
    law = d.CAR(d.Graph(len(counts), np.argwhere(is_edge)), mean, 1 / g.sqrt(scale), rho)
    return Restatement(prior, [], [replace(prior, distribution=law)])


def _as_product(problem: Problem, prior: Factor, mean: Expr, sd: Expr) -> Restatement | None:
    """Effects x of unknown sd are used only as c x, as in a parameter expansion. That is normal(c mean, |c| sd)."""
    x = prior.value
    product = next((node for node in sole_readers(problem, prior) if not g.is_fixed_view(node)), None)
    if sd.is_constant or product is None or not product.applies(g.multiply) or problem.is_parent(x):
        return None
    view, c = sorted(product.args, key=lambda factor: g.under_views(factor) is not x)
    c = c if c.compact is None else c.compact
    if not c.is_variable or c.shape or problem.unknowns[c].is_discrete or c in prior.parameter_variables:
        return None
    effects = Unknown.declare(f"{c.name} times {x.name}", x.shape, d.Interval())
    law = d.Normal(0 if g.bounds(mean) == (0, 0) else c * mean, (c if g.bounds(c)[0] >= 0 else g.abs(c)) * sd)
    definitions = {x: effects.variable / c}
    replacements = {product: g.broadcast_to(g.substitute([view], {x: effects.variable})[0], product.shape)}
    factor = Factor(prior.name, "prior", effects.variable, law)
    return Restatement(prior, [effects], [factor], replacements | definitions, definitions)


def _as_logarithm(problem: Problem, prior: Factor) -> Restatement | None:
    """A flat x is used only as a scale, exp(x). That has a log-flat prior, which is conjugate."""
    x, reader = prior.value, _only_reader(problem, prior)
    forms = [f.distribution.location_scale for f in problem.touching(x) if f.role == "data" and f.distribution]
    if reader is None or not reader.applies(g.exp) or not any(form and form.scale is reader for form in forms):
        return None
    scale = Unknown.declare(f"exp({x.name})", x.shape, (family := d.LogFlat()).support)
    factor, definitions = Factor(prior.name, "prior", scale.variable, family), {x: g.log(scale.variable)}
    return Restatement(prior, [scale], [factor], {reader: scale.variable} | definitions, definitions)


def _as_process(problem: Problem, prior: Factor, family: d.Normal) -> Restatement | None:
    """A standard normal z is used only as L z, for the Cholesky factor L of an unknown K. That is normal(0, K)."""
    if (z := prior.value).ndim > 1:
        return None
    is_standard = [*map(g.bounds, family.expressions())] == [(0, 0), (1, 1)]
    product = _only_reader(problem, prior) if is_standard else None
    if product is None or not product.applies(g.matmul) or not (root := product.args[0]).applies(g.cholesky):
        return None
    from .processes import MIN_LENGTH

    if root.ndim > 2 or z.size < MIN_LENGTH or z in set(g.variables(root)) or problem.is_parent(z):
        return None
    field = Unknown.declare(f"the process that {z.name} makes", z.shape, d.Interval())
    f, law = field.variable, d.MvNormal(np.zeros(z.size), root.args[0])
    definitions = {z: g.solve_triangular(root, f)}
    replacements = {product: f.reshape(product.shape)} | definitions
    return Restatement(prior, [field], [Factor(prior.name, "prior", f, law)], replacements, definitions)


def _as_size(problem: Problem, prior: Factor, half: d.Distribution) -> Restatement | None:
    """x is used only as |x|, as when a half-Cauchy is written abs(z) / sqrt(chi²). So its sign is a coin's toss."""
    x, reader = prior.value, _only_reader(problem, prior)
    if reader is None or not reader.applies(g.abs):
        return None
    size = Unknown.declare(f"the size of {x.name}", x.shape, half.support)
    is_up = Unknown.declare(f"the sign of {x.name}", x.shape, d.Integers(0, 1)).variable
    factor, signed = Factor(prior.name, "prior", size.variable, half), (2 * is_up - 1) * size.variable
    return Restatement(prior, [size], [factor], {x: size.variable}, {x: signed}, {is_up: d.Bernoulli(0.5)})


def _as_sticks(problem: Problem, prior: Factor, first: Expr, concentration: Expr) -> Restatement | None:
    """Beta(1, a) shares are used only as the weights w_k = v_k Π_j<k (1 - v_j), whose last takes all that is left."""
    x, uses = prior.value, _uses(problem, prior)
    readers = [factor for factor in problem.touching(x) if factor is not prior]
    are_counts = all(factor.role == "data" and not isinstance(factor.distribution, d.Mixture) for factor in readers)
    if g.bounds(first) != (1, 1) or concentration.size > 1 or are_counts:  # to which the shares are conjugate
        return None
    mixed = g.dependents(uses, [y for y in g.variables(*uses) if y is not x])
    candidates = [node for node in g.dependents(uses, [x]) if node not in mixed and node.size == x.size + 1]
    if not candidates or any(g.has_jumps(node) or node.operation.smoothness == "kinked" for node in g.walk(candidates)):
        return None  # only for smooth functions does agreement at one point show anything
    shares = stream(0, "probes").uniform(0.1, 0.9, x.size)
    expected = np.append(shares, 1) * np.cumprod(np.append(1, 1 - shares))
    family = d.StickBreaking(concentration.reshape(()), x.size + 1)
    weights = Unknown.declare(f"the weights that {x.name} makes", family.event_shape, family.support)
    w, replacements = weights.variable, {}
    for node, value in zip(candidates, g.evaluate_at(candidates, {x: shares}), strict=True):
        for form, wanted in ((w, expected), (g.log(w), np.log(expected))):
            if np.allclose(value.ravel(), wanted, rtol=1e-10, atol=0):
                replacements[node] = form.reshape(node.shape)
    if x in set(g.variables(*g.substitute(uses, replacements))):
        return None
    definitions = {x: w[:-1] / w[::-1].cumsum()[:0:-1]}
    return Restatement(
        prior, [weights], [Factor(prior.name, "prior", w, family)], replacements | definitions, definitions
    )

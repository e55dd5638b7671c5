"""Arrays on a range whose elements are truncated normals, given the other unknowns.

Such are the exponential or half-normal terms that skew normal errors, as in a stochastic frontier. Sampled, they can
follow the data exactly as the errors' sd goes to 0, which makes a funnel.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Expr
from ...graph.affine import affine_subset
from ...ir.problem import Declined, Elimination, Factor, Problem, Unknown, total, typical_values
from ...runtime.random import stream
from .gaussian import MAX_LOSS
from .reach import Reach, summands
from .whitening import linear_in, whiten

LEAST_SIZE = 10  # a shorter array makes no funnel to speak of, and leaves the other unknowns conjugate


def bounded_normals(problem: Problem) -> Iterator[Elimination | Declined]:
    """log p(x) = Σ_i (a_i x_i - b_i x_i² / 2) on a range  =>  x_i ~ N(a_i / b_i, 1 / b_i), truncated to that."""
    for x, unknown in list(problem.unknowns.items()):
        density = _quadratic(problem, x) if _is_worth_it(problem, unknown) else None
        if density is not None and (step := _eliminate(problem, unknown, density)):
            yield problem.spares_priors([x]) or step


def _is_worth_it(problem: Problem, unknown: Unknown) -> bool:
    """Real unknowns beside it can no longer be integrated out, so it must outnumber them."""
    x, support = unknown.variable, unknown.support
    if x.size < LEAST_SIZE or type(support) is not d.Interval or unknown.is_real or g.variables(*support.ends):
        return False
    beside = {problem.unknowns[y] for factor in problem.touching(x) for y in factor.variables}
    return not any(y.is_discrete for y in beside) and x.size > sum(y.dimension for y in beside if y.is_real)


def _quadratic(problem: Problem, x: Expr) -> Expr | None:
    """The log density, if it may be a sum of smooth terms in one element each, and x is linear in the normal ones."""
    forms = {factor: whiten(factor) for factor in problem.touching(x)}
    if any(factor.role == "data" and not form for factor, form in forms.items()) or not linear_in(forms.values(), [x]):
        return None
    terms = [form[1] - 0.5 * g.square(form[0]).sum() if form else factor.log_density for factor, form in forms.items()]
    is_smooth = all(g.is_smooth(node) for node in g.dependents(terms, [x]))
    return total(terms) if is_smooth and Reach(x, summands(terms, x)[0]).colour_count == 1 else None


def _eliminate(problem: Problem, unknown: Unknown, density: Expr) -> Elimination | None:
    """The marginal is the joint density over the conditional at any x. At the highest point, least cancels."""
    x, (low, high) = unknown.variable, unknown.support.ends
    (slope,) = g.gradient(density, [x])
    if not affine_subset([slope], [x]):
        return None
    linear, precision = g.substitute([slope, -g.directional(slope, {x: g.wrap(np.ones(x.shape))})], {x: 0})
    values = typical_values(problem, g.variables(precision), 1, stream(0, "probes"))
    if not np.all(g.evaluate([precision], values)[0] > 0):
        return None
    mean = linear / precision
    family, top = d.Normal(mean, 1 / g.sqrt(precision)).truncated(low, high), g.fixed(g.clip(mean, low, high))
    loss = g.fixed(1 + (g.square(top - mean) * precision).max())
    marginal = g.substitute([density], {x: top})[0] - family.log_density(top).sum()
    return Elimination(
        [unknown],
        problem.touching(x),
        [Factor.left_by(x, g.where(loss < MAX_LOSS, marginal, g.wrap(np.nan)))],
        {x: family},
        "by the Gaussian integral over its range, each element is a truncated normal",
        precision_lost=loss,
    )

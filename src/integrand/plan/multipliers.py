"""Effects that their author non-centred by hand: a z with a fixed prior, which the model uses as `scale * z`.

That form is right only where the data say little of each element. With the scale known, the sampler tunes the centring
as it does for effects that are declared with an unknown scale. A wrong reading costs speed, and changes no answer.
"""

from __future__ import annotations

import math

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..graph.products import Power, Product, factorise
from ..ir.problem import Problem
from .rules.discrete import bounded_by


def multipliers(problem: Problem) -> dict[Expr, Expr]:
    """The scale of each such z, in z's shape. No prior, support or scale depends on these z, so they can come last."""
    standard = [x for x in problem.unknowns if _is_standard(problem, x)]
    found = {z: scale for z in standard if (scale := _multiplier(problem, z)) is not None}
    return {z: scale for z, scale in found.items() if found.keys().isdisjoint(g.variables(scale))}


def _is_standard(problem: Problem, x: Expr) -> bool:
    prior = problem.prior_of(x)
    if x.size == 1 or not prior or not prior.distribution or prior.weight is not None or prior.parameter_variables:
        return False
    declared = None if prior.distribution.event_shape else prior.distribution.location_scale
    is_real = problem.unknowns[x].ranges_over(-math.inf, math.inf)
    is_about_zero = declared is not None and g.bounds(declared.location) == (0, 0)
    return is_real and is_about_zero and not problem.is_parent(x) and not bounded_by(problem, x)


def _multiplier(problem: Problem, z: Expr) -> Expr | None:
    """Each element takes its scale from the last product that it is in, which is the longest."""
    roots = [factor.log_density for factor in problem.touching(z) if factor.role != "prior"]
    moving, products = g.dependents(roots, [z]), {z: None}
    for node in moving:
        if (node.applies(g.multiply, g.divide) or g.is_fixed_view(node)) and not products.keys().isdisjoint(node.args):
            products[node] = None
    parts, is_open = [], np.ones(z.size, bool)
    for node in reversed(products):
        powers = factorise(node).powers
        own = [power for power in powers if power.leaf in moving]
        if [(power.leaf is z, power.exponent) for power in own] != [(True, 1)]:
            continue
        elements, firsts, uses = np.unique(own[0].which, return_index=True, return_inverse=True)
        is_new = is_open[elements]
        scales = tuple(power.at(firsts[is_new]) for power in powers if _is_scale(power, firsts[uses]))
        if scales and is_new.any():
            parts.append((Product(np.ones(is_new.sum()), scales).expression(), elements[is_new]))
            is_open[elements] = False
    if len(parts) == 1 and not is_open.any():
        return parts[0][0].reshape(z.shape)
    return (g.scatter(is_open.shape, parts) + 1.0 * is_open).reshape(z.shape) if parts else None


def _is_scale(power: Power, firsts: Array) -> bool:
    """Whether it is positive, and the same in every use of an element of z. `firsts` has the first use of each."""
    return g.bounds(power.leaf)[0] >= 0 and np.array_equal(power.which, power.which[firsts])

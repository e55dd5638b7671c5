"""Effects that their author non-centred by hand: a z with a fixed prior, which the model uses as `scale * z`.

That form is right only where the data say little of each element. So z becomes the effect itself where the model uses
nothing else, and otherwise the sampler is told its scale. A wrong reading costs speed, and changes no answer.
"""

from __future__ import annotations

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.products import Power, Product, factorise
from ..ir.problem import Factor, Problem, Restatement, Unknown
from .idioms import sole_readers
from .rules.discrete import bounded_by


def as_effects(problem: Problem) -> tuple[Problem, dict[Expr, Expr]]:
    """With c z in the place of each z that is used only as c z + r, for one number c. Also gives each z back."""
    definitions: dict[Expr, Expr] = {}
    for z in list(problem.unknowns):
        if (prior := problem.prior_of(z)) and _is_standard(problem, z) and (step := _as_effect(problem, prior)):
            problem = step.applied(problem)
            definitions |= step.definitions
    return problem, definitions


def _as_effect(problem: Problem, prior: Factor) -> Restatement | None:
    """Sums may lie between the factors of c, as in the usual spelling of the BYM2 model."""
    if type(family := prior.distribution) is not d.Normal and type(family) is not d.ICAR:
        return None
    z = view = previous = prior.value
    top, scale = None, g.wrap(1)
    for node in sole_readers(problem, prior):
        others = [x for x in node.args if x is not previous]
        if previous is view and g.is_fixed_view(node):
            view = node
        elif len(others) != 1 or node.shape != view.shape or not node.applies(g.add, g.multiply):
            break
        elif node.applies(g.multiply):
            factor = others[0] if others[0].compact is None else others[0].compact
            if factor.size > 1 or g.bounds(factor)[0] < 0:
                break
            top, scale = node, scale * factor.reshape(())
        previous = node
    if top is None or scale.is_constant or any(_is_standard(problem, x) for x in g.variables(scale)):
        return None
    if any(node.operation.smoothness in ("jumps", "kinked") for node in g.walk([scale])):
        return None  # it could be exactly 0 with some probability
    effects = Unknown.declare(z.name, z.shape, problem.unknowns[z].support)
    x, law = effects.variable, family.unchecked(family.params | {"sd": family.params["sd"] * scale})
    split, definitions = g.substitute([view], {z: x})[0] + g.substitute([top], {z: 0})[0], {z: x / scale}
    return Restatement(prior, [effects], [Factor(prior.name, "prior", x, law)], {top: split} | definitions, definitions)


def multipliers(problem: Problem) -> dict[Expr, Expr]:
    """The scale of each such z, in z's shape. No prior, support or scale depends on these z, so they can come last."""
    standard = [x for x, unknown in problem.unknowns.items() if unknown.is_real and _is_standard(problem, x)]
    found = {z: scale for z in standard if (scale := _multiplier(problem, z)) is not None}
    return {z: scale for z, scale in found.items() if found.keys().isdisjoint(g.variables(scale))}


def _is_standard(problem: Problem, x: Expr) -> bool:
    prior = problem.prior_of(x)
    if x.size == 1 or not prior or not prior.distribution or prior.weight is not None or prior.parameter_variables:
        return False
    declared = None if prior.distribution.event_shape else prior.distribution.location_scale
    is_real_and_centred = problem.unknowns[x].is_real and declared and g.bounds(declared.location) == (0, 0)
    is_about_zero = type(prior.distribution) is d.ICAR or bool(is_real_and_centred)
    return is_about_zero and not problem.is_parent(x) and not bounded_by(problem, x)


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

"""Matérn fields as the planner wants them: only at the points that data see, and exact only while that is cheap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.formulas import is_surely
from ..distributions.matern import MAX_EXACT
from ..distributions.neighbours import Neighbours
from ..graph import Array, Expr
from ..ir.problem import APPROXIMATED, Factor, Problem, Restatement, Unknown

# The most points that are exact by default. Each costs a dense factorisation: at every node of a grid under normal
# data, at every gradient under other data, and at every draw for the points without data.
EXACT_ON_A_GRID, EXACT_IN_A_SAMPLER, EXACT_IN_DRAWS = 600, 200, 400
KRIGING_NEIGHBOURS = 30
MAX_EXPANDED = 100_000  # paths from noise to a prediction, past which `fixed` makes queries use draws instead


def restate_matern(problem: Problem, factor: Factor, family: d.Matern) -> Restatement:
    """p(x) = p(x_seen) p(x_unseen | x_seen), and the second factor integrates to 1."""
    seen = _seen(problem, factor, family)
    own = family if seen.all() else family.marginal(np.flatnonzero(seen))
    count = own.neighbour_count(_max_exact(problem, factor, family))
    own = own.unchecked(own.params | {"neighbours": g.wrap(count or np.inf)})
    remarks = [_remark(factor.name, own.approximation)] if own.approximation else []
    if seen.all():
        return Restatement(factor, [], _factors(replace(factor, distribution=own), own), remarks=remarks)

    (x,) = g.variables(factor.value)
    if is_latent := factor.value is x:
        unknowns = [Unknown.declare(f"the part of {x.name} with data", own.event_shape, d.Interval())]
        value = unknowns[0].variable
    else:  # data with gaps
        unknowns, value = [], g.substitute([factor.value], {x: 0})[0].ravel()[seen]
    mean = g.broadcast_to(family.location, family.event_shape)
    variable, conditional, unseen = _conditional(family, seen, value - mean[seen])
    if isinstance(conditional, d.Kriging):
        remarks.append(_remark(f"{factor.name} at the points without data", conditional.approximation))
    places, unseen = g.positions(family.event_shape), mean[~seen] + unseen
    whole = g.scatter(places.shape, [(value, places[seen]), (unseen, places[~seen])]) if is_latent else unseen
    return Restatement(
        factor,
        unknowns,
        _factors(replace(factor, value=value, distribution=own), own),
        {x: g.scatter(places.shape, [(value, places[seen])]) if is_latent else g.wrap(np.zeros(x.shape))},
        {x: whole},
        {variable: conditional},
        remarks,
    )


def _factors(factor: Factor, family: d.Matern) -> list[Factor]:
    """An exact field is a multivariate normal, which the rules know. Its covariance hides the signs of the scales."""
    if family.approximation is not None:
        return [factor]
    return [replace(factor, distribution=family.exact()), *family_guard(factor.name, family)]


def family_guard(name: str, family: d.Distribution) -> list[Factor]:
    """A factor that is zero where the family's parameters are invalid, unless they never are."""
    is_valid = family.is_valid()
    return [] if is_surely(is_valid) else [Factor(name, "term", g.where(is_valid, 0, -np.inf))]


def _max_exact(problem: Problem, factor: Factor, family: d.Matern) -> int:
    readers = [other for other in problem.touching(*g.variables(factor.value)) if other is not factor]
    if factor.value.size > family.count or any(
        f.distribution and type(f.distribution) is not d.Normal for f in readers
    ):
        return EXACT_IN_A_SAMPLER
    return MAX_EXACT if family.params["length"].is_constant else EXACT_ON_A_GRID


def _seen(problem: Problem, factor: Factor, family: d.Matern) -> Array:
    """The points that cannot be left to be drawn afterwards."""
    everything, used = np.ones(family.count, bool), g.variables(factor.value)
    if len(used) != 1 or factor.value.size != family.count or family.batch_shape or factor.weight is not None:
        return everything
    (x,) = used
    readers = [other.log_density for other in problem.touching(x) if other is not factor]
    if factor.is_prior_of(x) and problem.unknowns[x].is_real:
        seen = _read_elements(readers, x).ravel()
        return seen if x.ndim == 1 and seen.any() else everything
    if factor.role == "data" and problem.unknowns[x].is_latent and not readers:
        return ~np.isnan(g.substitute([factor.value], {x: g.wrap(np.nan)})[0].value).ravel()
    return everything


def _read_elements(roots: Sequence[Expr], x: Expr) -> Array:
    """Which elements of x the roots may depend on. A test that a value is not NaN does not count."""
    read = {root: np.ones(root.shape, bool) for root in roots}
    active = g.dependents(roots, [x])
    for node in reversed(active):
        if node not in read or (node.applies(g.less_equal) and node.args[0] is node.args[1]):
            continue
        for arg in (arg for arg in node.args if arg in active):
            places = g.positions(arg.shape)
            if node.operation.is_elementwise:
                places = np.broadcast_to(places, node.shape)[read[node]]
            elif g.is_fixed_view(node):
                places = g.apply(node.op, g.wrap(places), *node.args[1:], attrs=node.attrs).value[read[node]]
            elif node.applies(g.matmul) and node.args[0].is_constant and node.args[0].ndim == arg.ndim == 2:
                places = places[node.args[0].value.any(0)]
            read.setdefault(arg, np.zeros(arg.shape, bool)).flat[places.astype(np.intp)] = True
    return read.get(x, np.zeros(x.shape, bool))


def _conditional(family: d.Matern, seen: Array, known: Expr) -> tuple[Expr, d.Distribution, Expr]:
    """A new variable, its distribution, and in terms of it the other points' deviations from their mean."""
    joint, count = family.marginal(np.argsort(~seen, kind="stable")), int(seen.sum())
    variable = g.variable("noise", (family.count - count,))
    if neighbours := joint.neighbour_count(EXACT_IN_DRAWS):
        params = {name: joint.params[name] for name in ("points", "sd", "length", "nu")}
        params |= {"neighbours": g.wrap(max(neighbours, KRIGING_NEIGHBOURS)), "known": known}
        return variable, d.Kriging.unchecked(params), variable
    root = g.cholesky(joint.exact().params["cov"])
    weights = g.solve_triangular(root[:count, :count], root[count:, :count].T, transposed=True)
    if not root.is_constant and variable.size * count**2 > MAX_EXPANDED:
        known = g.fixed(known)
    return variable, d.Normal(0, 1), known @ weights + root[count:, count:] @ variable


def _remark(what: str, near: Neighbours) -> str:
    count, error = near.parents.shape[1], near.divergence
    return (
        f"{APPROXIMATED}{what} by Vecchia's method, with {count} neighbours for each of {len(near.parents):,} points. "
        f"The measured error is a Kullback-Leibler divergence of at most {error:.2g} for each point, as if its sd "
        f"given the earlier points were {np.expm1(error):.1%} too large."
    )

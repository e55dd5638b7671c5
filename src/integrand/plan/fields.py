"""Rewrites of a problem that put its fields in the form that a rule, an engine or a check can use."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Expr
from ..ir.problem import Factor, Problem, Restatement, Unknown, total
from .kriging import family_guard, restate_matern


def restate_field(problem: Problem, factor: Factor, done: set[str]) -> Restatement | None:
    """`done` names the factors that were restated in their own family, and so would match again."""
    family, x = factor.distribution, factor.value
    if isinstance(family, d.Matern) and factor.name not in done:
        done.add(factor.name)
        return restate_matern(problem, factor, family)
    if isinstance(family, d.BYM2) and factor.weight is None:
        return _split_bym2(factor, family)
    if isinstance(family, d.Kronecker) and factor.is_prior_of(x) and x in problem.unknowns:
        rows = Unknown.declare(
            f"the components of {x.name}", (*x.shape[:-2], *family.inner_shape), family.inner.support
        )
        prior = Factor(rows.name, "prior", rows.variable, family.inner)
        return Restatement(
            factor, [rows], [prior, *family_guard(factor.name, family)], {x: family.from_inner(rows.variable)}
        )
    if isinstance(family, d.ZeroSumWalk) and factor.is_prior_of(x) and x in problem.unknowns:
        return _as_waves(factor, family)
    return None


def _split_bym2(factor: Factor, family: d.BYM2) -> Restatement:
    """x ~ BYM2  =>  u ~ a scaled ICAR, and x ~ Normal(u, .). Both have sparse precisions, which x alone has not."""
    structured, sd = family.split()
    part = Unknown.declare(f"the structured part of {factor.name}", factor.value.shape, structured.support, True)
    prior = Factor(part.name, "prior", part.variable, structured)
    return Restatement(factor, [part], [prior, replace(factor, distribution=d.Normal(part.variable, sd))])


def _as_waves(factor: Factor, family: d.ZeroSumWalk) -> Restatement:
    """Independent normal coefficients of an orthonormal basis, and flat ones for any trends."""
    x, unknowns, priors, terms = factor.value, [], [], []
    for kind, basis, prior in (("waves", family.spectrum.basis.T, family.waves()), ("trend", family.trends, d.Flat())):
        if len(basis):
            unknowns.append(Unknown.declare(f"the {kind} of {x.name}", (*x.shape[:-1], len(basis)), d.Interval()))
            priors.append(Factor(unknowns[-1].name, "prior", unknowns[-1].variable, prior))
            terms.append(unknowns[-1].variable @ basis)
    return Restatement(factor, unknowns, priors, {x: total(terms)})


def without_constraints(problem: Problem) -> tuple[Problem, dict[Expr, Expr], dict[Expr, float]]:
    """Write each ICAR field as the net of free flows along a spanning forest, which is sparse and sums to zero.

    Returns the new problem, each field in terms of its flows, and the log Jacobian of that.
    """
    definitions, new, log_jacobians = {}, {}, {}
    for x in problem.unknowns:
        prior = problem.prior_of(x)
        if prior and isinstance(prior.distribution, d.ICAR):
            graph, places = prior.distribution.graph, g.positions(x.shape)
            children, parents = graph.forest
            gaining = np.concatenate([children, graph.islands])
            new[x] = Unknown.declare(x.name, (*x.shape[:-1], len(gaining)), d.Interval())
            flows = new[x].variable
            losses = (-flows[..., : len(parents)], places[..., parents])
            definitions[x] = g.scatter(x.shape, [(flows, places[..., gaining]), losses])
            log_jacobians[x] = x.size / graph.n * 0.5 * float(np.log(graph.sizes).sum())
    return problem.replaced(definitions, new) if new else problem, definitions, log_jacobians


def flat_directions(problem: Problem) -> Problem:
    """With each random walk cut down to its level and trends, which are all that its prior leaves flat."""
    for x in list(problem.unknowns):
        prior = problem.prior_of(x)
        if prior and isinstance(prior.distribution, d.RandomWalk | d.LocalTrend | d.Seasonal):
            trends = prior.distribution.trends / prior.distribution.trends[0, 0]
            is_level = len(trends) == 1
            shape = x.shape[:-1] if is_level else (*x.shape[:-1], len(trends))
            part = Unknown.declare(f"the {'level' if is_level else 'trend'} of {x.name}", shape, d.Interval())
            walk = part.variable.reshape(-1, len(trends)) @ trends
            others = Problem(problem.unknowns.values(), [factor for factor in problem.factors if factor is not prior])
            rest = others.replaced({x: walk.reshape(x.shape)}, {x: part})
            problem = Problem(rest.unknowns.values(), [*rest.factors, Factor(x.name, "prior", part.variable, d.Flat())])
    return problem

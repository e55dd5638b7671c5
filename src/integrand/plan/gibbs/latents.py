"""Latent values that make full conditionals simple: the normals behind a probit, and the labels of a mixture.

A sweep draws them but does not keep them. Given the unknowns they have the distribution that `latent_values` returns.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Expr
from ...graph.affine import affine_subset
from ...graph.gathering import gathered
from ...graph.patterns import log_summands
from ...ir.problem import Factor, Problem, Unknown
from ...runtime.errors import ModelError


def latent_values(name: str, family: d.Distribution | None, y: Expr) -> d.Distribution:
    """The distribution of the latent values behind data y, given the unknowns."""
    if isinstance(family, d.Mixture):
        return d.Categorical(g.softmax(family.component_log_densities(y)))
    if (eta := _probit_predictor(family)) is not None:
        return d.Normal(eta, 1).truncated(g.where(y, 0, -np.inf), g.where(y, np.inf, 0))
    raise ModelError(
        f"{name} has no latent values. Those lie behind data from ig.Bernoulli(ig.normal_cdf(...)) or ig.Mixture."
    )


def _probit_predictor(family: d.Distribution | None) -> Expr | None:
    if type(family) is not d.Bernoulli:
        return None
    node = g.under_views(family.params["p"])
    return g.substitute([family.params["p"]], {node: node.args[0]})[0] if node.applies(g.normal_cdf) else None


def augmented(problem: Problem) -> tuple[Problem, dict[Expr, tuple[Expr, Expr]]]:
    """The problem with latent values as its last unknowns, and for each array of normals its mean and its signs.

    By Albert and Chib (1993), y ~ Bernoulli(Φ(η)) is y = [z > 0] for z ~ N(η, 1). The signs are left out of the
    density, since only the step that draws z could break them.
    """
    unknowns, factors, normals = list(problem.unknowns.values()), [], {}
    for factor in problem.factors:
        family = factor.distribution if factor.value.is_constant and factor.weight is None else None
        if (eta := _probit_predictor(family)) is not None and affine_subset([eta], g.variables(eta)):
            z = g.variable(f"the latent normals of {factor.name}", factor.shape)
            unknowns.append(Unknown(z, d.Interval(), is_latent=True))
            normals[z] = eta, 2 * factor.value - 1
            factor = Factor(factor.name, "data", z, d.Normal(eta, 1))
        elif isinstance(family, d.Mixture) and len(family.parts) == 1 and not family.event_shape:
            prior = d.Categorical(family.params["weights"])
            unknowns.append(Unknown.declare(f"the labels of {factor.name}", factor.shape, prior.support, True))
            factors.append(Factor(factor.name, "prior", unknowns[-1].variable, prior))
            factor = replace(factor, distribution=_component(family.parts[0], unknowns[-1].variable))
        elif (table := mixture_table(factor)) is not None:
            support = d.Integers(0, table.shape[1] - 1)
            unknowns.append(Unknown.declare(f"the labels of {factor.name}", table.shape[:1], support, True))
            factor = replace(factor, value=_picked(table, unknowns[-1].variable))
        factors.append(factor)
    return Problem(unknowns, factors), normals


def mixture_table(factor: Factor) -> Expr | None:
    """The log densities by row and component, if the factor is a mixture that was summed by hand, as in Stan."""
    if factor.distribution is not None or factor.weight is not None:
        return None
    node = factor.value
    while node.applies(g.sum, g.reshape):
        node = node.args[0]
    if node.size < 2 or (table := log_summands(node)) is None:
        return None
    table = gathered(table, g.positions(table.shape).astype(np.intp).reshape(node.size, -1))
    is_whole = table.ndim == 2 and len(table) == node.size and table.shape[1] > 1
    return table if is_whole and table.operation.is_elementwise else None


def _picked(table: Expr, labels: Expr) -> Expr:
    """Each row's own component. It is chosen before the arithmetic, so that the rules can read the result."""
    found: dict[Expr, Expr] = {}

    def pick(x: Expr) -> Expr:
        rows, count = (1, 1, *x.shape)[-2:]
        if count == 1:
            return x.reshape(-1)
        if rows == 1 or not x.args or not x.operation.is_elementwise:
            return g.take(x, labels + count * np.arange(rows))
        if x not in found:
            found[x] = g.apply(x.op, *map(pick, x.args), attrs=x.attrs)
        return found[x]

    return pick(table)


def _component(stack: d.Distribution, labels: Expr) -> d.Distribution:
    def chosen(x: Expr, rank: int) -> Expr:
        axis = x.ndim - rank - 1
        if axis < 0:
            return x
        leading = [np.arange(n).reshape(-1, *[1] * (axis - k - 1)) for k, n in enumerate(x.shape[:axis])]
        return x[(*leading, labels if x.shape[axis] > 1 else 0)]

    return stack.map_batch(chosen)

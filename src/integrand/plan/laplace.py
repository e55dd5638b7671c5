"""Reading a problem as a latent Gaussian model, for the nested Laplace approximation."""

from __future__ import annotations

import numpy as np

from .. import graph as g
from ..engines.laplace.fitting import fit
from ..engines.laplace.structure import Sites, Structure
from ..engines.protocol import Options, Outcome
from ..graph import Expr
from ..graph.affine import affine_subset, nonlinear_arguments
from ..ir.problem import Factor, Problem, typical_values
from ..runtime.errors import ModelError, listed
from ..runtime.random import stream
from .coordinates import build_target
from .fields import without_constraints
from .rules.whitening import whiten

MAX_HYPERPARAMETERS = 20
PROBES = 4
PROBE_SIZE = 0.3


def approximate(problem: Problem, options: Options) -> Outcome:
    """Fit by the nested Laplace approximation, or raise an error that says why it cannot apply."""
    free, flows, _ = without_constraints(problem)
    structure = read_structure(free)
    return fit(problem, flows, structure, build_target(structure.outer, init=options.init), options)


def read_structure(problem: Problem) -> Structure:
    """As many unknowns as possible are latent. The others are hyperparameters, of which there may be only a few."""
    excluded = {x: why for x in problem.unknowns if (why := _objection(x, problem))}
    while True:
        latent = [x for x in problem.unknowns if x not in excluded]
        found = {factor: _sites(factor, latent, problem) for factor in problem.touching(*latent)}
        failures = [outcome for outcome in found.values() if isinstance(outcome, dict)]
        if not failures:
            break
        excluded |= failures[0]
    outer = Problem(
        [unknown for x, unknown in problem.unknowns.items() if x in excluded],
        [factor for factor in problem.factors if factor not in found],
    )
    if not latent or outer.dimension > MAX_HYPERPARAMETERS or any(u.is_discrete for u in outer.unknowns.values()):
        raise _refusal(outer, excluded, bool(latent))
    return Structure(latent, [sites for sites in found.values() if isinstance(sites, Sites)], outer)


def _objection(x: Expr, problem: Problem) -> str | None:
    unknown = problem.unknowns[x]
    if unknown.is_discrete:
        return "is discrete"
    if not unknown.is_real:
        return "is bounded"
    priors = [f for f in problem.touching(x) if f.role == "prior" and x in set(g.variables(f.value))]
    return next((f"has a {f.distribution.family} prior" for f in priors if f.distribution and not whiten(f)), None)


def _sites(factor: Factor, latent: list[Expr], problem: Problem) -> Sites | dict[Expr, str] | None:
    """The factor's sites (None for a flat prior), or else the unknowns that cannot be latent, with the reason."""
    members = set(latent)
    own = [x for x in factor.variables if x in members]
    if factor.role == "prior" and factor.distribution and members.isdisjoint(g.variables(factor.value)):
        return dict.fromkeys(own, f"is a parameter of {factor.describe()}")
    if stepped := _through_steps(factor, own):
        return dict.fromkeys(stepped, f"enters {factor.describe()} through a step, which no derivative shows")
    if form := whiten(factor):
        residuals, rest = form
        linear = set(affine_subset([residuals], own)) - set(g.variables(rest))
        if not residuals.size:
            return None
        if len(linear) == len(own):
            variable = g.variable("residuals", residuals.shape)
            return Sites(residuals, variable, rest - 0.5 * g.square(variable).sum())
        if factor.role == "prior":
            return {x: f"enters {factor.describe()} other than through its mean" for x in own if x not in linear}
    if (predictor := _bottleneck(factor.log_density, own)) is not None:
        variable = g.variable("predictor", predictor.shape)
        sites = Sites(predictor, variable, g.substitute([factor.log_density], {predictor: variable})[0])
        if _is_separable(sites, problem):
            return sites
    return {_misfit(factor, own): f"does not enter {factor.describe()} through one linear predictor for each value"}


def _through_steps(factor: Factor, latent: list[Expr]) -> list[Expr]:
    """The variables that are compared or rounded on their way to the factor. Walls have their own check."""
    roots = factor.distribution.expressions() if factor.distribution else [factor.value]
    guards = {guard for guard in map(g.guard, g.walk(roots)) if guard is not None}
    outside_guards, moving = set(g.walk(roots, known=guards)), g.dependents(roots, latent)
    stepped = set(g.variables(*(node for node in moving if node in outside_guards and g.has_jumps(node))))
    return [x for x in latent if x in stepped]


def _bottleneck(density: Expr, latent: list[Expr]) -> Expr | None:
    """The last affine expression through which every path from the latent variables to the density passes."""
    active, bent = g.dependents([density], latent), set()
    for node in active:
        if any(arg in bent for arg in node.args) or nonlinear_arguments(node, active):
            bent.add(node)
    for node in reversed(active):
        if node not in bent and set(latent).isdisjoint(g.walk([density], known={node})):
            return node
    return None


def _is_separable(sites: Sites, problem: Problem) -> bool:
    """Whether the Hessian in the predictor is diagonal, at a few arbitrary points."""
    variable, rng = sites.variable, stream(0, "probes")
    direction = g.variable("direction", variable.shape)
    (slope,) = g.gradient(sites.log_density, [variable])
    (along,), (summed,) = g.gradient(slope, [variable], direction), g.gradient(slope, [variable])
    values = typical_values(problem, [x for x in g.variables(slope) if x is not variable], PROBES, rng)
    values |= {x: rng.uniform(PROBE_SIZE, 2 * PROBE_SIZE, (PROBES, *x.shape)) for x in (variable, direction)}
    product, diagonal = g.evaluate([along, summed * direction], values)
    with np.errstate(invalid="ignore"):
        return not np.any(np.abs(product - diagonal) > 1e-8 * (1 + np.abs(product)))


def _misfit(factor: Factor, own: list[Expr]) -> Expr:
    """The smallest variable that leaves the rest one predictor, if there is one, and otherwise the smallest."""
    by_size = sorted(own, key=lambda x: (x.size, -x.serial))  # of equals, the last declared

    def frees_the_rest(x: Expr) -> bool:
        return _bottleneck(factor.log_density, [y for y in own if y is not x]) is not None

    return next((x for x in by_size if x.size <= MAX_HYPERPARAMETERS and frees_the_rest(x)), by_size[0])


def _refusal(outer: Problem, reasons: dict[Expr, str], has_latent: bool) -> ModelError:
    worst = sorted(outer.unknowns.values(), key=lambda unknown: (not unknown.is_discrete, -unknown.dimension))
    why = listed((f"{unknown.name} {reasons[unknown.variable]}" for unknown in worst), 4) or "it has no unknowns left"
    count = f" That leaves {outer.dimension:,} dimensions outside the field." if has_latent else ""
    return ModelError(
        'method="laplace" needs a latent Gaussian model: unknowns with normal priors that reach the data through '
        f"linear predictors, and at most {MAX_HYPERPARAMETERS} other continuous dimensions. Here {why}.{count} "
        'Use method="auto".'
    )

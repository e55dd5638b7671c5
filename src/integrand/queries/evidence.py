"""The log marginal likelihood: closed forms and quadratures as they are, and an estimate for what was sampled."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..engines.evidence import bridge
from ..engines.mcmc.settings import CHAINS
from ..graph import Array, Expr
from ..ir.problem import Problem, Unknown
from ..ir.statements import problem_of
from ..numerics.proposal import Hierarchy
from ..numerics.target import Target
from ..plan.coordinates import build_target, to_point
from ..plan.labelling import choose_labelling
from ..plan.planner import observed_likelihood
from ..plan.symmetry import Symmetries
from ..runtime.errors import ModelError, UnreliableFitError, listed
from ..runtime.frozen import frozen
from ..runtime.random import stream
from .conditioning import check_whole
from .fit import Fit

METHODS = ("auto", "bridge", "chib")
ESTIMATORS = {"bridge": bridge.bridge, "chib": bridge.chib, "importance": bridge.importance}


@frozen
class Evidence:
    """A log marginal likelihood. `float(evidence)` is its value."""

    value: float
    error: float  # one standard error of an estimate, a bound for a quadrature, and 0 for a closed form
    method: str
    evaluations: int = 0  # of the density, beyond those of the fit

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"log evidence {self.value:.4f} ± {self.error:.2g} ({self.method})"


def log_evidence(fit: Fit, method: str) -> Evidence:
    if method not in METHODS:
        raise ModelError(f"method is {method!r}, but it must be one of {listed(map(repr, METHODS))}.")
    _check_defined(fit)
    if fit.method != "laplace":
        return _from_fit(fit, method)
    if method == "auto":
        with suppress(UnreliableFitError):
            return _from_fit(fit, "importance")
    # What is left needs draws of the true posterior.
    return log_evidence(fit.of(fit.model, replace(fit.options, method="auto")), method)


def _from_fit(fit: Fit, method: str) -> Evidence:
    solution = fit.solution
    grids = [(part.grid.log_integral, part.grid.error) for part in solution.quadratures]
    if solution.sampled:
        estimator = "bridge" if method == "auto" else method
        return _combined(solution.log_mass, grids, [solution.sampled.problem], fit, estimator)
    if method != "auto" and solution.quadratures:
        return _combined(solution.log_mass, [], [part.problem for part in solution.quadratures], fit, method)
    if method != "auto" and (whole := observed_likelihood(problem_of(fit.model.statements)).problem).unknowns:
        return _combined(0.0, [], [whole], fit, method)
    return _combined(solution.log_mass, grids, [], fit, solution.method)


def _check_defined(fit: Fit) -> None:
    statements = fit.model.statements
    if reason := (fit.model.recipe or {}).get("no_evidence"):  # a front end may have fitted its priors to the data
        raise ModelError(reason)
    if improper := [s.name for s in statements if s.distribution and not s.distribution.is_proper]:
        raise ModelError(
            f"There is no evidence under the improper prior of {listed(improper)}: its height is arbitrary, so any "
            "Bayes factor would be too. Give a proper prior; the evidence falls about tenfold when it widens tenfold."
        )
    if changed := [s.name for s in statements if s.has_unknown_normaliser]:
        raise ModelError(
            f"The evidence needs the prior's total mass, which {listed(changed)} leaves unknown. Write a constraint as "
            "a truncated prior, and a likelihood with m.observe."
        )
    check_whole(fit, "The evidence")
    if fit.failed:
        problems = " ".join(fit.diagnostics.problems)
        raise UnreliableFitError(f"There is no evidence from a fit that failed its checks. {problems}", fit)


def _combined(
    log_mass: float, grids: list[tuple[float, float]], problems: list[Problem], fit: Fit, method: str
) -> Evidence:
    estimates = [_estimate(problem, fit, method, place) for place, problem in enumerate(problems)]
    value = log_mass + sum(value for value, _ in grids) + sum(each.log_integral for each in estimates)
    error = sum(error for _, error in grids) + math.hypot(*(each.error for each in estimates))
    return Evidence(float(value), float(error), method, sum(each.evaluations for each in estimates))


def _estimate(problem: Problem, fit: Fit, method: str, place: int) -> bridge.Estimate:
    """Draws may keep to one labelling of a mixture's components, so one is measured, and the copies counted."""
    draws = dict(zip((x.name for x in problem.unknowns), fit.source.draws.evaluate(*problem.unknowns), strict=True))
    log_copies = 0.0
    if labelling := choose_labelling(Symmetries(problem), draws, always=True):
        if (copy := labelling.one_copy()) is None:
            raise UnreliableFitError(
                f"There is no estimate of the evidence. {labelling.describe()} Declare the loadings so, and fit again.",
                fit,
            )
        (problem, log_copies), draws = copy, labelling.folded(draws)
    found = _integral(problem, {x: draws[x.name] for x in problem.unknowns}, fit, method, place)
    return replace(found, log_integral=found.log_integral + log_copies)


def _integral(problem: Problem, values: dict[Expr, Array], fit: Fit, method: str, place: int) -> bridge.Estimate:
    target, points = build_target(problem), to_point(problem, values)
    chains = points[: len(points) // CHAINS * CHAINS].reshape(CHAINS, -1, target.dimension)
    is_independent = fit.solution.sampled is None
    try:
        with np.errstate(all="ignore"):
            pairing = bridge.Pairing(target, list(_hierarchies(problem, target)), chains, is_independent)
            try:
                return ESTIMATORS[method](pairing, stream(fit.source.seed, "evidence", place))
            except bridge.NoOverlap:
                if method != "bridge" or any(unknown.is_discrete for unknown in problem.unknowns.values()):
                    raise
            return _annealed(problem, fit, place)
    except bridge.EstimateFailure as failure:
        remedy = "Fit with more draws" if fit.options.method == "auto" else 'Fit with method="auto" or more draws'
        raise UnreliableFitError(
            f"The {method} estimate of the evidence, over {problem.names}, cannot be trusted. {failure} "
            f"{remedy}, or compare the models by post.loo().",
            fit,
        ) from None


def _annealed(problem: Problem, fit: Fit, place: int) -> bridge.Estimate:
    """A fit that was opened from a file, or made by another engine, has no geometry, so NUTS runs for one."""
    from ..engines.evidence.annealing import annealed_bridge
    from ..engines.mcmc import nuts

    options, sampled = fit.options, fit.solution.sampled
    geometry = sampled and sampled.geometry
    geometry = (
        geometry
        or nuts.sample(build_target(problem, centre=True), options.draws, options.seed, options.threads).geometry
    )
    return annealed_bridge(geometry, stream(fit.source.seed, "evidence", place), options.threads)


def _hierarchies(problem: Problem, target: Target) -> Iterator[Hierarchy]:
    """The unknowns whose prior has an unknown scale. Any choice gives the right answer; a good one, a small error."""
    earlier: dict[Expr, Expr] = {}
    for (x, unknown), block in zip(problem.unknowns.items(), target.blocks, strict=True):
        prior = problem.prior_of(x)
        if prior and prior.distribution and (found := _location_and_scale(unknown, prior.distribution)):
            shape = unknown.support.free_shape(x.shape)
            found = [g.broadcast_to(y if shape == x.shape else y.mean(), shape).reshape(-1) for y in found]
            if not found[1].is_constant and all(y in earlier for y in g.variables(*found)):
                yield Hierarchy(block.coordinates, *g.substitute(found, earlier))
        earlier[x] = block.value


def _location_and_scale(unknown: Unknown, family: d.Distribution) -> list[Expr] | None:
    """On the unconstrained scale, for a family that has them there."""
    found = family.location_scale
    is_linear = found is not None and (found.is_log or g.bounds(unknown.variable) == (-math.inf, math.inf))
    return [found.location, found.scale] if found and is_linear else None

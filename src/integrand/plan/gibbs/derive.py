"""An update for every unknown: an exact draw where there is one, otherwise Metropolis steps or NUTS."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...engines.mcmc.gibbs.steps import NORMAL_ABOVE, Draw, Sweep, Variate, Walk
from ...engines.mcmc.settings import CHAINS, LOOPS, Gibbs
from ...graph import Array, Expr
from ...ir.problem import Elimination, Factor, Problem, Unknown, total
from ...numerics.target import Target
from ...runtime.errors import listed
from ...runtime.frozen import frozen
from ..coordinates import build_target
from ..rules.discrete import bounded_by, integer_ends, is_seen_in_steps
from ..rules.reach import Reach, summands
from .components import are_independent, by_component
from .conditionals import as_variates, full_conditionals
from .latents import augmented
from .sticks import reorderings


@frozen
class Derived:
    sweep: Sweep
    story: list[str]


def derive_sweep(
    problem: Problem,
    is_conditional: bool,
    init: Mapping[str, Array] | None = None,
    modes: Sequence[Mapping[str, Array]] = (),
) -> Derived:
    """With `is_conditional` off, all the continuous unknowns are left to NUTS."""
    declared = len(problem.unknowns)
    problem, latents = augmented(problem) if is_conditional else (problem, {})
    own = [x for x in problem.unknowns if x not in latents]
    discrete = [x for x in own if problem.unknowns[x].is_discrete]
    exact = list(full_conditionals(problem, own if is_conditional else discrete))
    drawn = {unknown.variable for step in exact for unknown in step.unknowns}
    left = [problem.unknowns[x] for x in own if x not in drawn]
    walking = [u for u in left if _must_walk(problem, u) or (is_conditional and _suits_walk(problem, u))]
    smooth = [unknown for unknown in left if unknown not in walking]
    stepping = {*discrete, *(unknown.variable for unknown in walking)}
    centre = not is_conditional and _may_centre(problem, stepping)
    target = build_target(problem, centre, init, stepping)
    writer = _Writer(problem, target)
    latent_draws = [writer.latent_draw(z, *pair) for z, pair in latents.items()]
    draws, walks = [writer.draw(step) for step in exact], [writer.walk(unknown) for unknown in walking]
    story = [f"{z.name}: drawn from truncated normals (Albert and Chib)." for z in latents]
    story += [f"{_names(step.unknowns)}: drawn from the full conditional ({step.describe()})." for step in exact]
    story += [_describe(unknown, walk) for unknown, walk in zip(walking, walks, strict=True)]
    story += [f"{_names(smooth)}: a NUTS trajectory, given the rest."] if smooth else []
    spans = [writer.spans[unknown.variable] for unknown in smooth]
    places = np.concatenate([np.arange(0), *(np.arange(span.start, span.stop) for span in spans)])
    starts = tuple(build_target(problem, centre, mode, stepping).starts[0] for mode in modes[:CHAINS])
    return Derived(
        Sweep(
            target,
            (*latent_draws, *draws, *walks, *reorderings(problem, target)),
            places,
            len(problem.unknowns) - declared,
            starts,
        ),
        story,
    )


def _names(unknowns: Sequence[Unknown]) -> str:
    return listed(unknown.name for unknown in unknowns)


def _describe(unknown: Unknown, walk: Walk) -> str:
    count, size = int(walk.colours.max()) + 1, walk.own.size
    how = "one element at a time" if count == size else f"in {count} set{'s' * (count > 1)} of independent elements"
    return f"{unknown.name}: Metropolis steps{f', {how}' if size > 1 else ''}."


def _suits_walk(problem: Problem, unknown: Unknown) -> bool:
    """Scales, rates and probabilities with independent elements. Coefficients tend to be correlated, and need NUTS."""
    x, support = unknown.variable, unknown.support
    if not isinstance(support, d.Interval) or unknown.ranges_over(-math.inf, math.inf) or bounded_by(problem, x):
        return False
    return are_independent([factor.pointwise for factor in problem.touching(x)], x)


def _must_walk(problem: Problem, unknown: Unknown) -> bool:
    return unknown.is_discrete or _is_rounded(problem, unknown) or is_seen_in_steps(problem, unknown)


def _is_rounded(problem: Problem, unknown: Unknown) -> bool:
    """Whether the density sees a number rounded, as in population models. Trajectories would stall at each step."""
    x = unknown.variable
    bounds_counts_only = all(other.is_discrete for other in bounded_by(problem, x))
    if x.size > 1 or not isinstance(unknown.support, d.Interval) or not bounds_counts_only:
        return False
    densities = [factor.pointwise for factor in problem.touching(x)]
    return any(node.applies(g.floor) for node in g.dependents(densities, [x]))


def _may_centre(problem: Problem, stepping: set[Expr]) -> bool:
    """Effects must keep their values while other steps move these, so their coordinates cannot depend on them."""
    priors = [factor for factor in problem.factors if factor.role == "prior" and factor.value not in stepping]
    is_reordered = any(isinstance(prior.distribution, d.StickBreaking) for prior in priors)
    return not is_reordered and all(stepping.isdisjoint(prior.variables) for prior in priors)


class _Writer:
    """Writes steps in the coordinates of a target."""

    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.values = {x: block.value for x, block in zip(problem.unknowns, target.blocks, strict=True)}
        self.spans = {x: block.coordinates for x, block in zip(problem.unknowns, target.blocks, strict=True)}

    def draw(self, step: Elimination) -> Draw:
        variates, values = as_variates(step)
        free = [x if u.is_discrete else u.support.unconstrain(x) for u, x in zip(step.unknowns, values, strict=True)]
        spans = [self.spans[unknown.variable] for unknown in step.unknowns]
        placed = tuple(
            v if v.parameter is None else Variate(v.kind, v.variable, g.substitute([v.parameter], self.values)[0])
            for v in variates
        )
        return Draw(
            placed, tuple(zip(spans, g.substitute(free, self.values), strict=True)), step.unknowns[0].is_discrete
        )

    def latent_draw(self, z: Expr, mean: Expr, sign: Expr) -> Draw:
        (mean,), excess = g.substitute([mean], self.values), g.variable("excess", z.shape)
        return Draw((Variate(NORMAL_ABOVE, excess, -sign * mean),), ((self.spans[z], mean + sign * excess),))

    def walk(self, unknown: Unknown) -> Walk:
        x, span = unknown.variable, self.spans[unknown.variable]
        if unknown.is_discrete:
            own, densities = x, self._discrete_densities(x)
        else:
            own = g.variable(x.name, x.shape)
            value, log_jacobian = unknown.support.constrain(own, x.shape)
            terms = [by_component(_pointwise(factor, x), x) for factor in self.problem.touching(x)]
            densities = [log_jacobian, *g.substitute(terms, {x: value})]
        reach = Reach(own, summands(densities, own)[0])
        is_serial = reach.colour_count == x.size
        density = total(term.sum() for term in reach.terms) if is_serial else reach.local(reach.terms)
        (density,) = g.substitute([density], {y: value for y, value in self.values.items() if y is not x})
        if not unknown.is_discrete:
            return Walk(span, own, density, reach.colours())
        return Walk(span, own, density, reach.colours(), integer_ends(unknown), self._jump_share(unknown))

    def _discrete_densities(self, x: Expr) -> list[Expr]:
        if all(unknown.is_discrete for unknown in bounded_by(self.problem, x)):
            return [factor.pointwise for factor in self.problem.touching(x)]
        # Continuous unknowns move with their bounds, so only the whole density will do.
        point, span = self.target.point, self.spans[x]
        others = np.setdiff1d(np.arange(point.size), places := g.positions(x.shape) + span.start)
        moved = g.scatter(point.shape, [(g.take(point, others), others), (x, places)])
        return g.substitute([self.target.log_density], {point: moved})

    def _jump_share(self, unknown: Unknown) -> float:
        low, high = integer_ends(unknown)
        prior, count = self.problem.prior_of(unknown.variable), np.max(high - low) + 1
        is_label = prior is not None and isinstance(prior.distribution, d.Categorical)
        return 1.0 if is_label or count <= Gibbs.few_values else LOOPS.leap_share if count < np.inf else 0.0


def _pointwise(factor: Factor, x: Expr) -> Expr:
    """Where x is only in a normal's one sd, the rows are summed first, so that a step on x does not pass over them."""
    family = factor.distribution
    if type(family) is not d.Normal or factor.weight is not None or family.params["sd"].size > 1:
        return factor.pointwise
    residuals, sd = factor.value - family.params["mean"], family.params["sd"]
    if x in set(g.variables(residuals)):
        return factor.pointwise
    return residuals.size * d.Normal(0, sd).log_density(g.sqrt(g.square(residuals).mean()))

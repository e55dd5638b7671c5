"""From unknowns with supports to an engine's `Target` on unconstrained space."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.base import LocationScale
from ..graph import Array, Expr
from ..graph.sparse import times
from ..ir.problem import Factor, Problem, Unknown, moved, substituted, total
from ..numerics.target import Block, Effect, Target, place_effect
from .autoregression import with_autoregressions
from .bounded import rough_location_scale
from .chains import Chain, Measured
from .wavelets import Wavelets, is_root, joined_effects, levels, noise_variances

MAX_SEQUENTIAL_EFFECTS = 12  # a longer multivariate normal is a process, and is simply not centred

START_CENTRED = 100.0  # a chain's first information, times its variance: from innovations, a climb can meet chaos


class Hints(NamedTuple):
    """More structure for the coordinates of NUTS to use, by the unknown."""

    scales: Mapping[Expr, Expr] = {}  # by which the model multiplies standard effects
    nested: Mapping[Expr, Expr] = {}  # what outer effects add to each element
    chains: Mapping[Expr, Chain] = {}
    measured: Mapping[Expr, Measured] = {}  # some of those, and their first states


class _Builder:
    def __init__(
        self, problem: Problem, centre: bool, init: Mapping[str, Array], plain: Collection[Expr], hints: Hints
    ) -> None:
        self.problem, self.init, self.scales, self.chains = problem, init, hints.scales, hints.chains
        self.measured = hints.measured
        self.centred = {x for x in problem.unknowns if centre and x not in plain}
        self.point = g.variable("point", (problem.dimension,))
        self.values: dict[Expr, Expr] = {}
        self.terms: list[Expr] = []
        self.absorbed: set[Factor] = set()  # priors that are already among the terms
        self.spans: dict[Expr, slice] = {}
        self.effects: list[Effect] = []
        self.start, self.spread = np.zeros(problem.dimension), np.ones(problem.dimension)
        self.guesses: dict[Expr, Expr] = {}
        self.ranges: dict[Expr, d.Support] = {}  # of unknowns that are plain maps of their coordinates into a range
        self.used = 0
        self.joined = joined_effects(problem) if centre else {}
        self.levels = levels(problem) if centre else {}
        self.noise = noise_variances(problem, self.joined)
        self.joined = {**hints.nested, **self.joined}
        self.add_all()

    def coordinates(self, shape: g.Shape) -> tuple[slice, Expr]:
        span = slice(self.used, self.used + math.prod(shape))
        self.used = span.stop
        return span, g.take(self.point, g.wrap(g.positions(shape) + span.start))

    def add_all(self) -> None:
        """Coordinates are in declared order, but an effect is placed after a field that it joins, and its sd before."""
        unknowns = self.problem.unknowns
        firsts = dict(zip(unknowns, accumulate((u.dimension for u in unknowns.values()), initial=0), strict=False))
        measured = [y for each in self.measured.values() for y in (each.centre, each.sd)]
        early = {x for x in g.variables(*self.noise.values(), *measured) if is_root(self.problem, x)}
        early.update(self.levels.values())
        for x in sorted(unknowns, key=lambda x: (x in self.scales, x.size * (x in self.joined), x not in early)):
            self.used = firsts[x]
            self.add(unknowns[x])

    def add(self, unknown: Unknown) -> None:
        x, span = unknown.variable, slice(self.used, self.used + unknown.dimension)
        prior = self.problem.prior_of(x)
        is_given = x.name in self.init and not unknown.is_latent
        guess = g.wrap(self.init[x.name]) if is_given else _guess(unknown, prior, self.guesses)
        value = self.hierarchical(unknown, prior) if x in self.centred and prior and prior.weight is None else None
        if value is not None and prior is not None:
            self.absorbed.add(prior)
        elif x in self.chains:
            value = self.chain(x, self.chains[x], guess)
        else:
            value, start = self.plain(unknown, guess)
            self.start[span] = np.where(np.isfinite(start.value), start.value, 0).ravel()
            self.spread[span] = np.broadcast_to(_spread(unknown, prior), start.shape).ravel()
        self.values[x], self.guesses[x] = value, guess
        self.spans[x] = span

    def plain(self, unknown: Unknown, guess: Expr) -> tuple[Expr, Expr]:
        """The value through its support's own map, and the coordinates of the guess."""
        shape = unknown.variable.shape
        if unknown.is_discrete:
            return self.coordinates(shape)[1], guess
        if (scale := self.scales.get(unknown.variable)) is not None:
            _, deviate, shrinkage = self.placed(shape, g.wrap(0), *g.substitute([scale], self.values))
            self.terms.append(g.log(shrinkage).sum())
            return deviate, guess
        free = self.coordinates(unknown.support.free_shape(shape))[1]
        value, log_jacobian = moved(unknown.support, self.values).constrain(free, shape)
        self.terms.append(log_jacobian)
        ends = unknown.support.interval if isinstance(unknown.support, d.Ordered) else unknown.support
        if isinstance(ends, d.Interval) and ends.low.is_constant and ends.high.is_constant:
            self.ranges[unknown.variable] = unknown.support
        return value, moved(unknown.support, self.guesses).unconstrain(guess)

    def hierarchical(self, unknown: Unknown, prior: Factor) -> Expr | None:
        """The value of an unknown whose prior scale is unknown too, through `Effect`s. None for any other."""
        family, shape = prior.distribution, unknown.variable.shape
        assert family is not None
        is_real = unknown.is_real
        if isinstance(family, d.MarkovField) and (is_real or isinstance(family, d.ICAR)):
            (noise,) = g.substitute([self.noise.get(unknown.variable, g.wrap(0))], self.values)
            if (level := self.levels.get(unknown.variable)) is None:
                return self.field(shape, substituted(family, self.values), noise)
            centred = substituted(family, self.values | {level: g.wrap(0)})
            deviations = self.field(shape, centred, noise) - centred.location
            self.values[level] -= deviations.mean()  # so its coordinate is the sum, which the data fix
            return substituted(family, self.values).location + deviations
        if (
            is_real
            and unknown.variable in self.joined
            and self.values.keys() >= {*g.variables(self.joined[unknown.variable])}
        ):
            rest, location, scale = g.substitute([self.joined[unknown.variable], *family.params.values()], self.values)
            return location + scale * self.effect(shape, rest + location, scale, d.Normal(0, 1))[1]
        if is_real and isinstance(family, d.MvNormal) and not family.params["cov"].is_constant:
            location, covariance = g.substitute([family.params["mean"], family.params["cov"]], self.values)
            return self.correlated_effects(shape, g.broadcast_to(location, shape), g.cholesky(covariance))
        declared, x = _location_scale(unknown, family), unknown.variable
        if declared is None or (declared.scale.is_constant and x not in self.measured):
            return self.bounded_effect(unknown, prior)
        location, scale = g.substitute(declared[:2], self.values)
        value, scale, deviate, shrinkage = self.measured_effect(
            x, *self.coordinates(shape), lambda *_: (location, scale)
        )
        self.add_prior(substituted(family.standardized(), self.values), scale, deviate, shrinkage)
        return g.exp(value) if declared.is_log else value

    def chain(self, x: Expr, chain: Chain, guess: Expr) -> Expr:
        """Each step is an effect given those before it."""
        family = chain.prior.distribution
        assert family is not None and family.location_scale is not None
        span, z = self.coordinates(x.shape)
        value, scale, deviate, shrinkage = self.measured_effect(x, span, z, partial(chain.run, self.values, z))
        (guessed,) = g.substitute([family.location_scale.scale], self.guesses | {x: guess})
        root = np.broadcast_to(np.nan_to_num(math.sqrt(START_CENTRED) / guessed.value, nan=1, posinf=1), x.shape)
        is_seen = np.reshape(self.effects[-1].first_information, x.shape)
        self.effects[-1] = replace(self.effects[-1], first_information=np.where(is_seen, 1, root**2).ravel())
        self.start[span] = np.where(is_seen, 0, root * (g.log(guess) if chain.is_log else guess).value).ravel()
        value = g.exp(value) if chain.is_log else value
        self.add_prior(substituted(family.standardized(), self.values | {x: value}), scale, deviate, shrinkage)
        self.absorbed.add(chain.prior)
        return value

    def measured_effect(
        self, x: Expr, span: slice, z: Expr, prior: Callable[[Expr, Expr], tuple[Expr, Expr]]
    ) -> tuple[Expr, Expr, Expr, Expr]:
        """The value, scale, deviate and Jacobian of an effect, tuned in the units of any data that measure it.

        `prior` gives the location and the scale, from the information and the pull in the effect's own units.
        """
        information, pull = g.variable("information", x.shape), g.variable("pull", x.shape)
        is_seen, centre, sd = np.zeros(x.shape), g.wrap(0), g.wrap(1)
        if (measured := self.measured.get(x)) and self.values.keys() >= {*g.variables(measured.centre, measured.sd)}:
            is_seen, (centre, sd) = 1.0 * measured.is_seen, g.substitute([measured.centre, measured.sd], self.values)
        settings = information / g.square(sd), (pull + information * centre / sd) / sd
        location, scale = (g.broadcast_to(y, x.shape) for y in prior(*settings))
        value, deviate, shrinkage = _standardised(z, location, scale, *settings)
        in_units = (value - centre) / sd, (location - centre) / sd, scale / sd
        self.effects.append(Effect(span, *in_units, information, pull, first_information=is_seen.ravel()))
        return value, scale, deviate, shrinkage

    def bounded_effect(self, unknown: Unknown, prior: Factor) -> Expr | None:
        """Effects in a range, whose prior has roughly a location and a scale in the support's coordinates."""
        support, shape = unknown.support, unknown.variable.shape
        if prior.distribution is None or not (rough := rough_location_scale(unknown, prior.distribution)):
            return None
        location, spread = g.substitute(rough, self.values)
        free, _ = self.effect(shape, location, spread, d.Flat())
        # Narrower than this, the values round to their location, and the density would seem flat and full of mass.
        self.terms.append(g.where(spread > np.finfo(float).eps, 0, -np.inf).sum())
        value, log_jacobian = support.constrain(free, shape)
        (density,) = g.substitute([prior.log_density], self.values | {unknown.variable: value})
        self.terms += [density, log_jacobian, g.broadcast_to(g.log(spread), shape).sum()]
        return value

    def effect(self, shape: g.Shape, location: Expr, scale: Expr, standard: d.Distribution) -> tuple[Expr, Expr]:
        """New effects with their prior, and their distance from the location in units of the scale."""
        value, deviate, shrinkage = self.placed(shape, location, scale)
        self.add_prior(standard, scale, deviate, shrinkage)
        return value, deviate

    def add_prior(self, standard: d.Distribution, scale: Expr, deviate: Expr, shrinkage: Expr) -> None:
        density = standard.log_density(deviate)
        self.terms.append(g.where(scale > 0, density + g.log(shrinkage), -np.inf).sum())
        if any(node.applies(g.abs) for node in g.dependents([density], [deviate])):
            self.effects[-1] = replace(self.effects[-1], has_kink=True)

    def placed(self, shape: g.Shape, location: Expr, scale: Expr) -> tuple[Expr, Expr, Expr]:
        """New effects, their distance from the location in units of the scale, and the Jacobian of that."""
        span, z = self.coordinates(shape)
        location, scale = g.broadcast_to(location, shape), g.broadcast_to(scale, shape)
        settings = g.variable("information", shape), g.variable("pull", shape)
        value, deviate, shrinkage = _standardised(z, location, scale, *settings)
        self.effects.append(Effect(span, value, location, scale, *settings))
        return value, deviate, shrinkage

    def field(self, shape: g.Shape, family: d.MarkovField, noise: Expr) -> Expr:
        """Each wavelet is an effect, so long waves can be centred while short ones, which data hardly see, are not.

        The data see a coefficient only after `noise`, a variance, is added to each element. So the settings describe
        that sum, and the coefficient is standardised by its conditional distribution with the noise integrated out.
        """
        basis, sd, batch = Wavelets(family), family.params["sd"][..., None], shape[:-1]
        units, own = basis.units(), (*batch, family.rank)
        span, z = self.coordinates(own)
        information, pull = g.variable("information", own), g.variable("pull", own)
        location, scale, blur = basis.coefficients(family.location), sd * units, noise / basis.squared_norms
        variance = g.square(scale) + blur
        kept = 1 / (1 + information * variance)
        shrinkage = g.sqrt((1 + information * blur) * kept)
        deviates = shrinkage * z + scale * kept * (pull - information * location)
        value, centre, spread = (
            g.broadcast_to(x, own) for x in (location + scale * deviates, location, g.sqrt(variance))
        )
        move = g.variable("move", own)
        strain = family.standard_residuals(basis.values(units * shrinkage * move))[0]
        coupling = g.gradient(0.5 * g.square(strain).sum(), [move])[0] - g.square(shrinkage) * move
        self.effects.append(Effect(span, value, centre, spread, information, pull, (move, coupling)))
        standard = basis.values(units * deviates)
        residuals, rest = family.standard_residuals(standard)
        volume = g.log(shrinkage).sum(-1) + g.log(units).sum(-1) + basis.log_jacobian
        self.terms.append(g.where(family.is_valid(), rest - 0.5 * g.square(residuals).sum(-1) + volume, -np.inf).sum())
        if isinstance(family, d.RandomWalk):
            return sd * standard + times(basis.trends, self.coordinates((*batch, family.length - family.rank))[1])
        return family.location + sd * standard

    def correlated_effects(self, shape: g.Shape, location: Expr, factor: Expr) -> Expr:
        """Each component is an effect given those before it."""
        if shape[-1] > MAX_SEQUENTIAL_EFFECTS:
            z = self.coordinates(shape)[1]
            self.terms.append(d.Normal(0, 1).log_density(z).sum())
            return location + (z @ g.swap(factor) if factor.ndim == 2 else (factor @ z[..., None])[..., 0])
        values: list[Expr] = []
        deviates: list[Expr] = []
        for k in range(shape[-1]):
            shifted = location[..., k] + total(factor[..., k, j] * deviate for j, deviate in enumerate(deviates))
            value, deviate = self.effect(shape[:-1], shifted, factor[..., k, k], d.Normal(0, 1))
            values.append(value)
            deviates.append(deviate)
        return g.stack(values, -1)


def _guess(unknown: Unknown, prior: Factor | None, earlier: Mapping[Expr, Expr]) -> Expr:
    """A typical value under the prior, with the earlier unknowns at theirs; otherwise the middle of the support."""
    shape, support = unknown.variable.shape, moved(unknown.support, earlier)
    if isinstance(support, d.Integers):
        middle = g.broadcast_to(g.clip(0, support.low, support.high), shape)
    else:
        middle = support.constrain(g.wrap(np.zeros(support.free_shape(shape))), shape)[0]
    if prior is None or prior.distribution is None or not prior.distribution.is_proper:
        return middle
    if isinstance(prior.distribution, d.MarkovField):
        return g.broadcast_to(substituted(prior.distribution, earlier).location, shape)
    if isinstance(support, d.Ordered) or isinstance(prior.distribution, d.Truncated):
        return middle
    family = substituted(prior.distribution, earlier)
    declared = _location_scale(unknown, family)
    typical = g.broadcast_to(declared.location if declared and not declared.is_log else family.moments()[0], shape)
    typical = g.floor(typical) if unknown.is_discrete else typical
    is_usable = typical.is_constant and np.isfinite(typical.value).all() and support.contains(typical).value.all()
    return typical if is_usable else middle


def _spread(unknown: Unknown, prior: Factor | None) -> Array | float:
    """The prior's scale, where the free coordinate is on that scale."""
    declared = prior and prior.distribution and _location_scale(unknown, prior.distribution)
    return declared.scale.value if declared and declared.scale.is_constant else 1


def _location_scale(unknown: Unknown, family: d.Distribution) -> LocationScale | None:
    """Those of the unknown's free coordinates, if its elements have them there."""
    declared = None if family.event_shape else family.location_scale
    return declared if declared and unknown.ranges_over(0 if declared.is_log else -math.inf, math.inf) else None


def build_target(
    problem: Problem,
    centre: bool = False,
    init: Mapping[str, Array] | None = None,
    plain: Collection[Expr] = (),
    hints: Hints | None = None,
) -> Target:
    """With `centre`, hierarchical effects not in `plain` get the coordinates of `Effect`. `init` adds a start."""
    problem, hints = with_autoregressions(problem) if centre else problem, hints or Hints()
    builder = _Builder(problem, centre, {}, plain, hints)
    own = {x.name: init[x.name] for x in problem.unknowns if init and x.name in init}
    densities = [factor.pooled_log_density for factor in problem.factors if factor not in builder.absorbed]
    given = _Builder(problem, centre, own, plain, hints).start if own else None
    log_density = total([*builder.terms, *g.substitute(densities, builder.values)])
    blocks = tuple(
        Block(
            x.name,
            builder.spans[x],
            builder.values[x],
            g.bounds(x) if unknown.is_discrete else None,
            builder.ranges.get(x),
        )
        for x, unknown in problem.unknowns.items()
    )
    return Target(builder.point, log_density, blocks, builder.start, tuple(builder.effects), builder.spread, given)


def to_point(problem: Problem, values: Mapping[Expr, Array]) -> Array:
    """A batch of the unknowns' values in the coordinates of a target without effects."""
    free = [x if u.is_discrete else u.support.unconstrain(x) for x, u in problem.unknowns.items()]
    return np.concatenate([x.reshape(len(x), -1) for x in g.evaluate(free, values)], axis=1)


def _standardised(z: Expr, location: Expr, scale: Expr, information: Expr, pull: Expr) -> tuple[Expr, Expr, Expr]:
    value, shrinkage = place_effect(z, location, scale, information, pull)
    return value, shrinkage * (z + scale * shrinkage * (pull - information * location)), shrinkage

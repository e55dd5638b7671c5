"""Where the posterior has any density, however little. No draw goes there, but a moment's existence turns on it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property, reduce

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...ir.problem import Factor, total
from ...plan.multipliers import multipliers
from ...plan.sample import Sample
from ...runtime.random import stream
from .heaviness import BOUNDED, Heaviness, power_law

USUAL_DRAWS = 16
POINTS, LEAST_POINTS = 256, 16
TRIED = 16  # elements of an array that is too long to slice whole
REACH = 30.0  # of an unconstrained coordinate: to 1e13, or to within 1e-13 of a bound
MAX_WORK = 3e7  # of one batch of evaluations
FAR, NEAR = 10.0 ** np.array([12, 24, 36, 48]), 10.0 ** np.array([4, 6, 8, 10])  # the second, for a bound other than 0
MILD = 10.0 ** np.arange(4, 6, 0.5)  # as far as a Cholesky factor keeps its digits
STEADY = 1e-3  # the relative change in a slope that counts as none


class Region:
    """The support of a sample's posterior, given an event. Points in it are batches of values of basic variables."""

    def __init__(self, sample: Sample, event: Expr | None) -> None:
        self.sample, self.solution = sample, sample.solution
        (self.event,) = self.solution.expand(g.wrap(1) if event is None else event)
        self._supports = {u.variable: u.support for part in self.solution.parts for u in part.unknowns}
        self._usual: dict[Expr, Array] = {}

    def ancestors(self, x: Expr) -> set[Expr]:
        return self.solution.ancestors(*self.solution.expand(x))

    def restricts(self, x: Expr) -> bool:
        """Whether the event may cut off the tails that x has given its parameters."""
        return not (self.ancestors(x) & self.solution.conditionals.keys()).isdisjoint(self.ancestors(self.event))

    def support(self, x: Expr) -> d.Support:
        return self._supports[x] if x in self._supports else self.solution.conditionals[x].support

    def has_atoms(self, x: Expr) -> bool:
        return isinstance(support := self.support(x), d.Range) and not isinstance(support, d.Interval)

    @cached_property
    def _rows(self) -> Array:
        """Of the first few draws that satisfy the event."""
        holds = np.ones(self.sample.count) if self.event.is_constant else self.sample.evaluate(self.event)[0]
        return np.resize(np.flatnonzero(holds), USUAL_DRAWS)

    def usual_values(self, x: Expr) -> Array:
        if x not in self._usual:
            self._usual[x] = self.sample.evaluate(x, rows=self._rows.max() + 1)[0][self._rows]
        return self._usual[x]

    def log_density(self, moved: Iterable[Expr]) -> Expr:
        """The terms that change with these variables, when those that are drawn given them follow along."""
        chosen, conditionals = set(moved), self.solution.conditionals
        factors = [f for part in self.solution.parts for f in part.factors if not chosen.isdisjoint(f.variables)]
        own = [family.log_density(x).sum() for x, family in conditionals.items() if x in chosen]
        return total([*(f.log_density for f in factors), *own, g.where(self.event, 0, -np.inf)])

    def evaluate(self, expressions: list[Expr], points: Mapping[Expr, Array]) -> list[Array]:
        """At the points, with any other variable at a usual value."""
        count = max(map(len, points.values()), default=1)
        held = {x: self.usual_values(x)[:1] for x in g.variables(*expressions) if x not in points}
        found = g.evaluate(expressions, {**held, **points})
        return [np.broadcast_to(values, (count, *values.shape[1:])) for values in found]

    def contains(self, points: Mapping[Expr, Array]) -> Array:
        return self.evaluate([self.log_density(points)], points)[0] > -np.inf

    def scattered(self, variables: list[Expr], *expressions: Expr) -> dict[Expr, Array]:
        """Values all over the variables' own supports, the mildest first, to evaluate the expressions at."""
        rng = stream(0, "support")
        count = int(np.clip(MAX_WORK // (1 + g.work(self.log_density(variables), *expressions)), LEAST_POINTS, POINTS))
        reaches = np.minimum(np.geomspace(1, 3 * REACH, count), REACH)

        def scatter(x: Expr) -> Array:
            support = self.support(x)
            if isinstance(support, d.Range):
                is_fixed = support.low.is_constant and support.high.is_constant
                support = d.Interval(*((support.low, support.high) if is_fixed else g.bounds(x)))
            free = g.variable("free", support.free_shape(x.shape))
            spread = np.clip(2 * rng.uniform(-1, 1, (*free.shape, count)) * reaches, -REACH, REACH)
            value = support.constrain(g.sinh(free) if g.bounds(x) == (-np.inf, np.inf) else free, x.shape)[0]
            (values,) = self.evaluate([value], {free: np.moveaxis(spread, -1, 0)})
            return np.round(values) if self.has_atoms(x) else values

        return {x: scatter(x) for x in variables}

    def range_of(self, *expressions: Expr) -> list[Array]:
        """Their values at some draws, and at points from all over the region."""
        expanded = self.solution.expand(*expressions)
        points = self.scattered(g.variables(*expanded), *expanded)
        inside = self.contains(points)
        found = zip(expanded, self.evaluate(expanded, points), strict=True)
        return [np.concatenate([self.usual_values(x), values[inside]]) for x, values in found]

    def slice(self, x: Expr, end: float) -> Heaviness:
        """How the density falls as each element of x alone goes to an end. Letting others follow could only slow it."""
        support = self._supports.get(x)
        is_end = math.isinf(end) or (isinstance(support, d.Interval) and np.isclose(end, g.bounds(x), 1e-9, 0).any())
        is_end |= isinstance(support, d.Interval) and end == 0 and min(map(abs, g.bounds(x))) < 1e-300
        if not isinstance(support, d.Range) or not is_end:
            return BOUNDED
        density, distances = self.log_density([x]), FAR if end in (0, np.inf, -np.inf) else NEAR
        found = self._along(density, x, end, distances)
        if x.size == 1 and (following := self._with_effects_following(x, end)) is not None:
            found = found.heavier(self._along(following, x, end, distances))
        if end == np.inf and x.size > 1:  # local scales, whose coefficients are non-centred or integrated out
            held = self._with_effects_held(x)
            if held is not None or g.mentions([density], g.cholesky):
                other = self._along(density, x, end, MILD) if held is None else self._along(held, x, end, FAR)
                return found.heavier(other.where(other.tail_index < np.inf, BOUNDED))
        return found

    def _with_effects_following(self, x: Expr, end: float) -> Expr | None:
        """The density of x if the effects that it scales keep their standard scores, where there are any.

        Their priors then cancel against the Jacobian. So a precision has no mean if its sd's prior reaches 0.
        """
        factors = [factor for part in self.solution.parts for factor in part.factors]
        moved, priors = dict[Expr, Expr](), set[Factor]()
        for prior in factors:
            y, family = prior.value, prior.distribution
            if y not in self._supports or not prior.is_prior_of(y) or prior.weight is not None or not family:
                continue
            form = None if family.event_shape or g.bounds(y) != (-np.inf, np.inf) else family.location_scale
            if form and x in set(g.variables(form.scale)) and y not in prior.parameter_variables:
                draws, scores = self.sample.evaluate(x, (y - form.location) / form.scale)
                nearest = draws.argmax() if end > draws.max() else draws.argmin()  # if any is on a plateau, this is
                moved[y] = g.substitute([form.location + form.scale * scores[nearest]], moved)[0]
                priors.add(prior)
        if not moved or not moved.keys().isdisjoint(g.variables(*moved.values())):
            return None
        others = [f.log_density for f in factors if f not in priors and not {x, *moved}.isdisjoint(f.variables)]
        return g.substitute([total([*others, g.where(self.event, 0, -np.inf)])], moved)[0]

    def _with_effects_held(self, x: Expr) -> Expr | None:
        """The density of x if each standard z that it scales shrinks to keep their product, where there are any."""
        scales = {z: s for part in self.solution.parts for z, s in multipliers(part.problem).items()}
        if not (scales := {z: scale for z, scale in scales.items() if x in set(g.variables(scale))}):
            return None
        usual = g.substitute([*scales.values()], {x: self.usual_values(x)[0]})
        ratios = {z: before / scale for (z, scale), before in zip(scales.items(), usual, strict=True)}
        (density,) = g.substitute([self.log_density([x, *ratios])], {z: z * ratio for z, ratio in ratios.items()})
        return density + total(g.log(ratio).sum() for ratio in ratios.values())

    def _along(self, density: Expr, x: Expr, end: float, t: Array) -> Heaviness:
        """In a long array a few elements are tried, and the lightest of their tails stands for the rest."""
        work = len(t) * g.work(density)
        count = x.size if x.size * work < MAX_WORK / 10 else min(x.size, TRIED)
        if count * work > MAX_WORK:
            return BOUNDED
        usual, places = self.usual_values(x)[0].ravel(), np.linspace(0, x.size - 1, count).round().astype(int)
        points = np.tile(usual, (len(t), count, 1))
        far = np.sign(end) * t[:, None] if math.isinf(end) else end + np.sign(usual[places] - end) / t[:, None]
        points[:, np.arange(count), places] = far
        (densities,) = self.evaluate([density], {x: points.reshape(-1, *x.shape)})
        logs = np.log(t)[:, None]
        found = _fitted(-densities.reshape(len(t), count) - (logs if math.isinf(end) else -logs), logs)
        tried = np.column_stack(np.broadcast_arrays(*found))
        lightest = reduce(Heaviness.lighter, map(Heaviness._make, tried)) if count < x.size else BOUNDED
        fields = np.tile(np.array(lightest), (x.size, 1))
        fields[places] = tried
        return Heaviness(*fields.T.reshape(3, *x.shape))


def _fitted(falls: Array, logs: Array) -> Heaviness:
    """From minus the log density of log T, at evenly spaced `logs` of T."""

    def is_steady(slopes: Array) -> Array:
        return (slopes[-1] > 0) & (np.ptp(slopes, axis=0) < STEADY * slopes[-1])

    step = logs[1] - logs[0]
    indices, powers = np.diff(falls, axis=0) / step, np.diff(np.log(falls[1:]), axis=0) / step
    power = np.round(powers[-1], 3)
    # At a rate that is just critical, powers of t that cannot be seen here decide, so a floor must fall short of it.
    found = Heaviness(0.0, power, (1 + STEADY) * falls[-1] / np.exp(power * logs[-1])).where(is_steady(powers), BOUNDED)
    bends = np.diff(indices, axis=0) / step
    found = Heaviness(1.0, np.float64(2), bends[-1]).where(is_steady(bends), found)
    return power_law(np.round(indices[-1], 3)).where(is_steady(indices), found)

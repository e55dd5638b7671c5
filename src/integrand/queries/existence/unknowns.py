"""What the algebra of tails is told about each unknown: by its prior, by its conditional, or by its density."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from math import inf, isclose, isinf

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...ir.problem import Problem
from ...plan.solution import Solution
from .algebra import HUGE, AtLeast, AtMost
from .heaviness import BOUNDED, UNLIMITED, Heaviness, power_law
from .region import Region

JUST_OVER = 1.001
MAX_JOINT_ELEMENTS = 1000  # the variances of a larger field are too dear to work out for this


class Priors:
    """The distributions that the model's own unknowns were declared with, and those that `new` gave."""

    def __init__(
        self,
        problem: Callable[[], Problem] = lambda: Problem([], []),
        invented: Iterable[tuple[Expr, d.Distribution]] = (),
    ) -> None:
        self._make_problem, self._invented = problem, dict(invented)

    @cached_property
    def _problem(self) -> Problem:
        return self._make_problem()

    def of(self, x: Expr) -> d.Distribution | None:
        prior = self._problem.prior_of(x) if x in self._problem.unknowns else None
        return prior.distribution if prior and prior.weight is None else None

    def predictive(self, x: Expr) -> d.Distribution | None:
        """The family of an unknown on which nothing depends, which the data therefore leave as it is."""
        is_leaf = x in self._problem.unknowns and len(self._problem.touching(x)) == 1
        return self.of(x) if is_leaf else self._invented.get(x)

    def has_free_term(self, x: Expr) -> bool:
        """Whether a term from `m.factor` involves it, which unlike a likelihood may grow without limit."""
        return any(f.distribution is None and g.bounds(f.value)[1] == inf for f in self._problem.touching(x))


def _range_of(family: d.Distribution) -> d.Support:
    """That of each element, where the support has one."""
    support = family.support
    if isinstance(support, d.Counts):
        return d.Integers(0, support.total[..., None])
    return support.interval if isinstance(support, d.Ordered) else support


def _side(x: Expr, family: d.Distribution, end: float) -> int | None:
    """Which of the family's tails lies at this end, if either does."""
    support = _range_of(family)
    ends = [g.bounds(support.low), g.bounds(support.high)] if isinstance(support, d.Range) else [*zip(g.bounds(x))]
    if isinf(end):
        return None if isinstance(support, d.Correlation) or set(ends[end > 0]) != {end} else int(end > 0)
    is_there = [all(isclose(value, end, rel_tol=1 / HUGE, abs_tol=1e-300) for value in each) for each in ends]
    return is_there.index(True) if any(is_there) else None


def _declared(family: d.Distribution, side: int, unknown: Heaviness) -> Heaviness | None:
    """None if the tail depends on unknowns."""
    tail = family.tails[side]
    if not all(field.is_constant for field in tail):
        return None
    return Heaviness.declared(tail.rate.value, tail.power.value, tail.log_power.value, unknown)


class FromPriors(AtMost):
    """Under the prior. A bounded likelihood makes no tail heavier, so the posterior's moments exist if these do."""

    def __init__(self, priors: Priors) -> None:
        super().__init__()
        self.priors = priors

    def _of_variable(self, x: Expr, end: float) -> Heaviness:
        if (family := self.priors.of(x)) is None:
            return UNLIMITED
        found = self._drawn(x, family, end)
        return found.where(found.tail_index == inf, UNLIMITED) if self.priors.has_free_term(x) else found

    def _of_product(self, a: Expr, b: Expr, end: float) -> Heaviness:
        """Factors that are independent under the prior are no heavier together than the heavier is alone."""
        found, variables = super()._of_product(a, b, end), [*g.variables(a), *g.variables(b)]
        families = map(self.priors.of, variables)
        if not isinf(end) or len(set(variables)) < len(variables) or not all(x and x.is_constant for x in families):
            return found
        prior = FromPriors(self.priors)
        return found.lighter(prior.size(a).times(prior.size(b), independent=True))

    def _drawn(self, x: Expr, family: d.Distribution, end: float) -> Heaviness:
        """For x ~ family, whatever its parameters are."""
        if not family.is_proper or (family.event_shape and x.size > MAX_JOINT_ELEMENTS):
            return UNLIMITED
        if (side := _side(x, family, end)) is None:
            if isinf(end) and isinstance(support := _range_of(family), d.Range):
                return self.tail(support.high if end > 0 else support.low, end)
            return BOUNDED if isinf(end) and isinstance(family.support, d.Correlation) else UNLIMITED
        if family.is_constant:
            return _declared(family, side, UNLIMITED) or UNLIMITED
        if isinf(end) and isinstance(family, d.Poisson):
            return self.tail(family.params["rate"], end).counted()
        if (form := family.location_scale) is None:
            return self._by_moments(family, side) if isinf(end) else UNLIMITED
        standard = family.standardized()
        if standard.is_constant:
            noise = _declared(standard, side, UNLIMITED) or UNLIMITED
        elif isinf(end):
            noise = self._by_moments(standard, side)
        else:
            return UNLIMITED
        if form.is_log or isinf(end):
            location = self.tail(form.location, inf if side else -inf)
            return location.plus(self.multiplied(form.scale, noise)).exponentiated(form.is_log)
        return noise.times(self.tail(form.scale, 0)) if g.bounds(form.location) == (end, end) else UNLIMITED

    def _by_moments(self, family: d.Distribution, side: int) -> Heaviness:
        """The mean and variance exist if the averages of the conditional ones do."""
        if not family.has_closed_forms:
            return UNLIMITED
        mean, variance = family.moments()
        least = np.minimum(self.size(mean).tail_index, 2 * self.tail(variance, inf).tail_index)
        return power_law(np.minimum(least, max(g.bounds(family.tail_index[side])[0], 0)))


class Ceiling(FromPriors):
    """Under the posterior. Given a `solution`, its conditionals count too, which is dearer."""

    def __init__(self, priors: Priors, solution: Solution | None = None) -> None:
        super().__init__(priors)
        self._prior, self._solution = FromPriors(priors), solution

    def _of_variable(self, x: Expr, end: float) -> Heaviness:
        family = self.priors.predictive(x)
        found = self._prior.tail(x, end) if family is None else self._drawn(x, family, end)
        if self._solution is None:
            return found
        if x in self._solution.definitions:
            return found.lighter(self.tail(self._solution.definitions[x], end))
        family = self._solution.conditionals.get(x)
        return found if family is None else found.lighter(self._drawn(x, family, end))


class Floor(AtLeast):
    """Under the posterior, given the region's event."""

    def __init__(self, ceiling: Ceiling, region: Region) -> None:
        super().__init__(ceiling)
        self._priors, self._region, self._solution = ceiling.priors, region, region.solution

    def _are_apart(self, a: Expr, b: Expr) -> bool:
        return self._region.ancestors(a).isdisjoint(self._region.ancestors(b))

    def _usual(self, x: Expr) -> Array:
        return self._region.usual_values(x)

    def _of_variable(self, x: Expr, end: float) -> Heaviness:
        family = self._priors.predictive(x) or self._solution.conditionals.get(x)
        if family is not None:
            return BOUNDED if self._region.restricts(x) else self._drawn(x, family, end)
        if x in self._solution.definitions:
            return self.tail(self._solution.definitions[x], end)
        return self._region.slice(x, end)

    def _drawn(self, x: Expr, family: d.Distribution, end: float) -> Heaviness:
        """As heavy as the family is at any values of its parameters, as its mean is, and as its scale makes it."""
        if (side := _side(x, family, end)) is None:
            return BOUNDED
        found = self._at_extremes(family, side, x.ndim)
        if end == -inf and isinstance(family.support, d.Covariance):  # a variance's lower tail lies at 0
            found = BOUNDED.where(np.eye(x.shape[-1]), found)
        if family.is_constant or not isinf(end) or not family.has_closed_forms:
            return found
        mean = self.tail(family.moments()[0], end)
        found = found.heavier(mean.counted() if isinstance(family, d.Poisson) else mean)
        form = family.location_scale
        if form is None or not set(g.variables(form.location)).isdisjoint(g.variables(form.scale)):
            return found
        noise = self._at_extremes(family.standardized(), side, x.ndim)
        scale = self.tail(form.scale, inf)
        spread = noise.times(scale, independent=True).where((scale.logs >= 0) & (noise.logs > -inf), BOUNDED)
        return found.heavier(spread.exponentiated(form.is_log))

    def _at_extremes(self, family: d.Distribution, side: int, ndim: int) -> Heaviness:
        """The heaviest tail that the family has anywhere in the region, as a Pareto's is at its least shape."""
        if (fixed := _declared(family, side, BOUNDED)) is not None:
            return fixed
        tail = family.tails[side]
        values = [v.reshape(len(v), *[1] * (ndim + 1 - v.ndim), *v.shape[1:]) for v in self._region.range_of(*tail)]
        is_positive = (values[1] > 0) | (g.bounds(tail.rate)[0] > 0)  # so that a rate of 0 is an underflow
        rates = np.maximum(values[0], np.finfo(float).tiny * is_positive)
        found = Heaviness.declared(rates, values[1], values[2], BOUNDED).heaviest(axis=0)
        # With an index a that only approaches k, the k-th moment is about the mean of 1 / (a - k).
        least = round(float(np.min(found.tail_index)), 6)
        if 0 < least < inf and np.all(self.at_most.tail(tail.rate, least).tail_index > 1):
            return found._replace(rate=found.rate * JUST_OVER)
        return found

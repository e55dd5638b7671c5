"""A model as the planner sees it: unknowns, the factors of their log density, and what an elimination does to them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions import Distribution, Integers, Interval, Ordered, Simplex, Support
from ..graph import Array, Expr
from ..graph.pooling import pooled
from ..runtime.errors import listed
from ..runtime.frozen import frozen

LEFT_BY = "left by integrating out "
APPROXIMATED = "Approximated "  # begins a line of the explanation that the summary shows too

Family = TypeVar("Family", bound=Distribution)


@frozen(eq=False)
class Unknown:
    variable: Expr
    support: Support
    is_latent: bool = False  # the true values behind missing, rounded or censored data, or a prediction
    is_prediction: bool = False  # which is NaN where its arguments are invalid, and so never moves the posterior

    @classmethod
    def declare(cls, name: str, shape: g.Shape, support: Support, is_latent: bool = False) -> Unknown:
        """A new unknown whose variable knows its range, so that guards which the support implies are never built."""
        variable = g.variable(name, shape, isinstance(support, Integers), _range(support))
        return cls(variable, support, is_latent)

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.support, Integers)

    @property
    def is_real(self) -> bool:
        """Whether each element is free on the whole line."""
        return self.ranges_over(-math.inf, math.inf)

    @property
    def dimension(self) -> int:
        shape = self.variable.shape
        return math.prod(shape if self.is_discrete else self.support.free_shape(shape))

    def ranges_over(self, low: float, high: float) -> bool:
        """Whether each element is free in just this interval."""
        support = self.support
        return (
            isinstance(support, Interval)
            and g.bounds(support.low) == (low, low)
            and g.bounds(support.high) == (high, high)
        )


def _range(support: Support) -> tuple[float, float]:
    """Continuous supports count as open: their ends have no mass."""
    if isinstance(support, Ordered):
        support = support.interval
    if isinstance(support, Simplex):
        return math.nextafter(0, 1), 1.0
    if not isinstance(support, Interval | Integers):
        return -math.inf, math.inf
    low, high = g.bounds(support.low)[0], g.bounds(support.high)[1]
    if isinstance(support, Integers):
        return low, high
    return _just_inside(low, high), _just_inside(high, low)


def _just_inside(end: float, other: float) -> float:
    return math.nextafter(end, other) if math.isfinite(end) else end


@frozen(eq=False)
class Factor:
    """`value` follows `distribution`. With no distribution, `value` is itself a term of the log density."""

    name: str
    role: Literal["prior", "data", "term"]
    value: Expr
    distribution: Distribution | None = None
    weight: Expr | None = None

    @cached_property
    def pointwise(self) -> Expr:
        density = self.value if self.distribution is None else self.distribution.log_density(self.value)
        return density if self.weight is None else g.weigh(self.weight, density)

    @cached_property
    def log_density(self) -> Expr:
        return self.pointwise.sum()

    @cached_property
    def pooled_log_density(self) -> Expr:
        """The same, for an engine to evaluate many times: what its rows share is computed once."""
        return self.log_density if self.role == "prior" else pooled(self.log_density)

    @property
    def inputs(self) -> list[Expr]:
        """The value, and then the distribution's parameters."""
        return [self.value, *(self.distribution.expressions() if self.distribution else ())]

    @cached_property
    def parameter_variables(self) -> dict[Expr, None]:
        return dict.fromkeys(g.variables(*self.distribution.expressions()) if self.distribution else ())

    @cached_property
    def variables(self) -> dict[Expr, None]:
        """An ordered set."""
        return self.parameter_variables | dict.fromkeys(g.variables(self.value))

    @property
    def shape(self) -> g.Shape:
        """Of the independent events."""
        return (
            self.value.shape[: self.value.ndim - len(self.distribution.event_shape)]
            if self.distribution
            else self.value.shape
        )

    @property
    def is_improper_prior(self) -> bool:
        return self.role == "prior" and self.distribution is not None and not self.distribution.is_proper

    def describe(self) -> str:
        family = f"{type(self.distribution).__name__} " if self.distribution else ""
        if self.role == "term" and self.name.startswith("the "):  # it describes itself
            return self.name
        role = {"prior": "prior of", "data": "likelihood of", "term": "term"}[self.role]
        return f"the {family}{role} {self.name}"

    @classmethod
    def left_by(cls, unknown: Expr, log_density: Expr) -> Factor:
        return cls(LEFT_BY + unknown.name, "term", log_density)

    @property
    def is_marginal(self) -> bool:
        return self.name.startswith(LEFT_BY)

    def is_prior_of(self, variable: Expr) -> bool:
        return self.role == "prior" and self.value is variable and variable not in self.parameter_variables

    def substitute(self, replacements: Mapping[Expr, Expr]) -> Factor:
        if not any(x in replacements for x in self.variables):
            return self
        (value,) = g.substitute([self.value], replacements)
        return replace(
            self, value=value, distribution=self.distribution and substituted(self.distribution, replacements)
        )


def substituted(distribution: Family, replacements: Mapping[Expr, Expr]) -> Family:
    old = distribution.expressions()
    new = dict(zip(old, g.substitute(old, replacements), strict=True))
    return distribution.map(new.__getitem__)


def moved(support: Support, replacements: Mapping[Expr, Expr]) -> Any:
    """The support with a substitution made in its bounds."""
    if isinstance(support, Ordered):
        return Ordered(moved(support.interval, replacements))
    if isinstance(support, Interval | Integers) and not (support.low.is_constant and support.high.is_constant):
        return type(support)(*g.substitute([support.low, support.high], replacements))
    return support


def total(terms: Iterable[Expr]) -> Expr:
    """Repeats are counted and the rest added in pairs, so that a loop of statements gives a small, shallow sum."""
    parts = [term if count == 1 else count * term for term, count in Counter(terms).items()] or [g.wrap(0)]
    while len(parts) > 1:
        parts = [a + b for a, b in zip(parts[::2], parts[1::2], strict=False)] + parts[len(parts) // 2 * 2 :]
    return parts[0]


@frozen(eq=False)
class Elimination:
    """A rewrite: `factors` in `unknowns` become `marginal`, and the unknowns can be drawn back afterwards.

    To draw back, each variable in `conditionals` is drawn from its distribution. An unknown that is not among them is
    given by `definitions`, whose map from the drawn variables has `log_jacobian`.
    """

    unknowns: Sequence[Unknown]
    factors: Sequence[Factor]
    marginal: Sequence[Factor]
    conditionals: Mapping[Expr, Distribution]
    reason: str
    definitions: Mapping[Expr, Expr] = field(default_factory=dict)
    log_jacobian: Expr | None = None
    precision_lost: Expr | None = None  # the factor by which cancellation magnifies rounding error in the marginal
    is_dear: bool = False  # whether sampling the unknowns is likely to cost less than the marginal will

    def describe(self) -> str:
        leaving = {unknown.variable for unknown in self.unknowns}
        given = listed(x.name for factor in self.factors for x in factor.variables if x not in leaving)
        return f"given {given}, {self.reason}" if given else self.reason


@frozen
class Restatement:
    """`factors` in `unknowns` take the place of one factor, and of the unknowns in `replacements`.

    The other factors see those as their `replacements`. They are drawn back by `definitions`, if those differ, which
    may use the new variables of `conditionals`.
    """

    old: Factor
    unknowns: Sequence[Unknown]
    factors: Sequence[Factor]
    replacements: Mapping[Expr, Expr] = field(default_factory=dict)
    definitions: Mapping[Expr, Expr] = field(default_factory=dict)
    conditionals: Mapping[Expr, Distribution] = field(default_factory=dict)
    remarks: Sequence[str] = ()  # on any approximation

    def applied(self, problem: Problem) -> Problem:
        unknowns = list(problem.unknowns.values())
        places = {x: k for k, x in enumerate(problem.unknowns)}
        after = [places[x] + 1 for factor in self.factors for x in factor.parameter_variables if x in places]
        at = max([places.get(self.old.value, len(places)), *after])
        factors = [new for old in problem.factors for new in (self.factors if old is self.old else [old])]
        return Problem([*unknowns[:at], *self.unknowns, *unknowns[at:]], factors).replaced(self.replacements, {})


@frozen
class Declined:
    """Why a rule that came close did not apply."""

    names: tuple[str, ...]
    reason: str


class Problem:
    """The unknowns that are left, in the order of their declaration, and the factors, indexed by variable."""

    def __init__(self, unknowns: Iterable[Unknown], factors: Iterable[Factor]) -> None:
        self.unknowns = {unknown.variable: unknown for unknown in unknowns}
        self.factors: dict[Factor, None] = {}
        self._touching: dict[Expr, dict[Factor, None]] = {x: {} for x in self.unknowns}
        self._add(factors)

    def _add(self, factors: Iterable[Factor]) -> None:
        for factor in factors:
            self.factors[factor] = None
            for x in factor.variables:
                self._touching[x][factor] = None

    def copy(self) -> Problem:
        return Problem(self.unknowns.values(), self.factors)

    def touching(self, *variables: Expr) -> list[Factor]:
        return list({factor: None for x in variables for factor in self._touching[x]})

    def prior_of(self, variable: Expr) -> Factor | None:
        return next((factor for factor in self._touching[variable] if factor.is_prior_of(variable)), None)

    def is_parent(self, variable: Expr) -> bool:
        """Whether any prior but its own depends on it."""
        own = self.prior_of(variable)
        return any(factor.role == "prior" and factor is not own for factor in self._touching[variable])

    def spares_priors(self, variables: Sequence[Expr]) -> Declined | None:
        """Refuse to fold in the prior of effects that stay: the sampler needs it whole to choose their centring.

        A sparse Matérn field needs its likelihood whole as well, with a term for each point.
        """
        leaving = set(variables)
        staying = [
            factor.value
            for factor in self.touching(*variables)
            if factor.role == "prior" and factor.value in self.unknowns and factor.value not in leaving
        ]
        beside = {x: self.prior_of(x) for f in self.touching(*variables) for x in f.variables if x not in leaving}
        staying += [x for x, prior in beside.items() if prior and isinstance(prior.distribution, d.Matern)]
        if sum(x.size for x in staying if not self.unknowns[x].is_discrete) <= 2:
            return None
        reason = f"that would tie the elements of {listed(x.name for x in staying)} together and leave a harder shape"
        return Declined(tuple(x.name for x in variables), reason)

    @property
    def dimension(self) -> int:
        return sum(unknown.dimension for unknown in self.unknowns.values())

    @property
    def names(self) -> str:
        return listed(unknown.name for unknown in self.unknowns.values())

    @property
    def log_density(self) -> Expr:
        return total(factor.log_density for factor in self.factors)

    def eliminate(self, step: Elimination) -> None:
        for factor in step.factors:
            del self.factors[factor]
            for x in factor.variables:
                del self._touching[x][factor]
        for unknown in step.unknowns:
            del self.unknowns[unknown.variable], self._touching[unknown.variable]
        self._add(step.marginal)

    def replaced(self, replacements: Mapping[Expr, Expr], new: Mapping[Expr, Unknown]) -> Problem:
        """With some unknowns replaced by expressions. `new` holds any unknown that takes an old one's place."""
        unknowns = [new.get(x, old) for x, old in self.unknowns.items() if x in new or x not in replacements]
        return Problem(
            [replace(unknown, support=moved(unknown.support, replacements)) for unknown in unknowns],
            [factor.substitute(replacements) for factor in self.factors],
        )

    def linked(self, variables: Iterable[Expr]) -> list[list[Expr]]:
        """The variables in groups, such that no factor mentions two groups."""
        rank = {x: place for place, x in enumerate(variables)}
        left, seen, groups = dict(rank), set(), []
        for first in rank:
            if left.pop(first, None) is None:
                continue
            group = [first]
            for x in group:
                for factor in self._touching[x]:
                    if factor not in seen:
                        seen.add(factor)
                        group += [y for y in factor.variables if left.pop(y, None) is not None]
            groups.append(sorted(group, key=rank.__getitem__))
        return groups

    def part(self, variables: Sequence[Expr]) -> Problem:
        """The problem of some unknowns that share no factor with the others."""
        return Problem([self.unknowns[x] for x in variables], self.touching(*variables))


def typical_values(problem: Problem, variables: list[Expr], count: int, rng: np.random.Generator) -> dict[Expr, Array]:
    """A batch of arbitrary values of some unknowns, inside their supports where those have constant bounds."""
    values: dict[Expr, Expr] = {}
    noise: dict[Expr, Array] = {}
    for x in variables:
        support = problem.unknowns[x].support
        if isinstance(support, d.Integers):
            low, high = g.bounds(x)
            low = max(low, min(high - 8, 0))
            noise[x] = rng.integers(int(low), int(min(high, low + 8)), (count, *x.shape), endpoint=True).astype(float)
            values[x] = x
        else:
            if isinstance(support, d.Interval) and not (support.low.is_constant and support.high.is_constant):
                support = d.Interval(*map(g.wrap, g.bounds(x)))
            free = g.variable("free", support.free_shape(x.shape))
            noise[free] = rng.uniform(-1, 1, (count, *free.shape))
            values[x] = support.constrain(free, x.shape)[0]
    return dict(zip(values, g.evaluate(list(values.values()), noise), strict=True))

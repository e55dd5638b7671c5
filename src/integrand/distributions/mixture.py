"""Finite mixtures, with the choice of component summed out."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import ModelError
from .base import Distribution
from .domains import SIMPLEX
from .formulas import Moments, Value, guard, larger, smaller
from .supports import Integers, Interval, Range
from .tails import NO_TAIL, Tail, Tails
from .truncated import Truncated
from .univariate import Univariate
from .variates import category_draws


class Mixture(Univariate):
    """p(x) = Σ weights[k] p_k(x), where p_k is the density of component k.

    `components` is a list of distributions, or one distribution whose last batch axis runs over them. Where discrete
    and continuous components meet, a value that a discrete one can give is taken to come from it.

    >>> ig.Mixture([0.25, 0.75], ig.Normal([0, 4], 1)).mean()
    3.0
    """

    domains = {"weights": SIMPLEX}

    def __init__(self, weights: Value, components: Distribution | Sequence[Distribution]) -> None:
        listed = list(components) if isinstance(components, Sequence) else [components]
        if not listed or not all(isinstance(part, Distribution) for part in listed):
            raise ModelError(f"Mixture needs a distribution or a list of them as components, but got {components!r}.")
        if len(listed) == 1 and isinstance(components, Sequence):
            listed = [listed[0].map_batch(_with_component_axis)]
        self.parts = tuple(listed)
        super().__init__(_by_component(weights, self._count) if isinstance(weights, list | tuple) else weights)

    @property
    def _count(self) -> int:
        return (self.parts[0].batch_shape or (1,))[-1] if self._is_stacked else len(self.parts)

    def _check(self, weights: Expr) -> None:
        if (count := self._count) != weights.shape[-1]:
            raise ModelError(
                f"Mixture has {weights.shape[-1]} weights but {count} components. Give a list of distributions, "
                "or one whose parameters' last axis runs over the components."
            )
        kinds = {(part.event_shape, part.event_shape and type(part.support)) for part in self.parts}
        if len(kinds) > 1:
            listed = ", ".join(f"{part.family} of shape {part.event_shape}" for part in self.parts)
            raise ModelError(f"The components of a Mixture must give values of one shape and kind, but are {listed}.")

    def __repr__(self) -> str:
        return f"Mixture({self.params['weights']!r}, {self.components!r})"

    @property
    def components(self) -> Any:
        return self.parts[0] if self._is_stacked else list(self.parts)

    @property
    def _is_stacked(self) -> bool:
        return len(self.parts) == 1

    @property
    def _part_axes(self) -> int:
        return int(self._is_stacked)

    @cached_property
    def _separate(self) -> list[Any]:
        """Each component as a distribution of its own."""
        if not self._is_stacked:
            return list(self.parts)
        count = self.params["weights"].shape[-1]
        return [self.parts[0].map_batch(partial(_component, k)) for k in range(count)]

    @property
    def event_shape(self) -> Shape:
        return self.parts[0].event_shape

    @property
    def is_discrete(self) -> bool:
        return all(part.is_discrete for part in self.parts)

    @cached_property
    def support(self) -> Any:
        """The smallest support of one kind that holds those of all components."""
        if self.event_shape:
            return self._separate[0].support
        supports = [part.support for part in self.parts]
        if self._is_stacked and (supports[0].low.shape or supports[0].high.shape):
            supports = [part.support for part in self._separate]
        kinds = {type(support) for support in supports}
        kind = kinds.pop() if len(kinds) == 1 else Range
        return kind(reduce(smaller, [s.low for s in supports]), reduce(larger, [s.high for s in supports]))

    def marginal(self, kept: Array) -> Self | None:
        parts = [narrower for part in self.parts if (narrower := part.marginal(kept)) is not None]
        return self.unchecked(self.params, parts) if len(parts) == len(self.parts) else None

    def _conditions(self) -> list[Expr]:
        inner = [condition for part in self.parts for condition in part._conditions()]
        return [*super()._conditions(), *(x.all(-1) if self._is_stacked and x.shape else x for x in inner)]

    def _contains(self, x: Expr) -> Expr:
        return g.wrap(1)  # the components guard themselves

    def _terms(self, function: Callable[..., Expr], *values: Expr) -> list[Expr]:
        """Log weight plus `function(component, *values)`: one term for each listed component, or one for a stack."""
        log_weights = g.log(self.params["weights"])
        if self._is_stacked:
            spread = [_with_component_axis(x, len(self.event_shape)) for x in values]
            return [log_weights + function(self.parts[0], *spread)]
        return [log_weights[..., k] + function(part, *values) for k, part in enumerate(self.parts)]

    def _total(self, terms: list[Expr]) -> Expr:
        return g.logsumexp(terms[0], -1) if self._is_stacked else reduce(g.logaddexp, terms)

    def _density_terms(self, x: Expr) -> list[Expr]:
        terms = self._terms(Distribution.log_density, x)
        atoms = [part.log_density(x) > -np.inf for part in self.parts if part.is_discrete and not self.is_discrete]
        if not atoms:
            return terms
        is_atom = reduce(operator.or_, atoms)
        return [
            term if part.is_discrete else guard(~is_atom, term) for part, term in zip(self.parts, terms, strict=True)
        ]

    def component_log_densities(self, x: Value) -> Expr:
        """Log weight plus log density, with the components on the last axis."""
        x = g.constant(x, "x")
        shape = (*self._result_shape(x), self.params["weights"].shape[-1])
        terms = self._density_terms(x)
        return g.broadcast_to(terms[0] if self._is_stacked else g.stack(terms, -1), shape)

    def _log_density(self, x: Expr, weights: Expr) -> Expr:
        return self._total(self._density_terms(x))

    def _need_scalar(self) -> None:
        if self.event_shape:
            self._only_for_scalars()

    def _tail(self, upper: bool, x: Expr) -> Expr:
        self._need_scalar()
        wanted, rest = (
            self._total(self._terms(lambda d, x, side=side: d._tail(side, x), x)) for side in (upper, not upper)
        )
        return g.log_expit(wanted - rest)

    def _log_mass(self, low: Expr, high: Expr) -> Expr:
        self._need_scalar()
        return self._total(self._terms(lambda d, low, high: d._log_mass(low, high), low, high))

    def _just_below(self, x: Expr) -> Expr:
        if isinstance(self.support, Integers | Interval):
            return super()._just_below(x)
        return x - g.maximum(g.abs(x) * np.finfo(float).eps, np.finfo(float).tiny)

    def quantile(self, log_below: Array, log_above: Array) -> Array:
        self._need_scalar()
        return super().quantile(log_below, log_above)

    def _truncated_moments(self, truncated: Univariate) -> Moments:
        parts = [Truncated.unchecked(truncated.params, [part]) for part in self._separate]
        log_weights = g.log(self.params["weights"]) + g.stack([part._log_kept for part in parts], -1)
        return self._blended_moments(g.softmax(log_weights), parts)

    def _tails(self, weights: Expr) -> Tails:
        """At each end, the heaviest among the components that reach it."""

        def heaviest(side: int, end: str) -> Tail:
            tails = []
            for k, part in enumerate(self._separate):
                counts = weights[(..., k, *[None] * len(self.event_shape))] > 0
                if not self.event_shape:
                    counts &= getattr(part.support, end) == getattr(self.support, end)
                tails.append(part.tails[side].where(counts, NO_TAIL))
            return reduce(Tail.heavier, tails)

        return heaviest(0, "low"), heaviest(1, "high")

    def _moments(self, weights: Expr) -> Moments:
        return self._blended_moments(weights, self._separate)

    def _blended_moments(self, weights: Expr, parts: Sequence[Distribution]) -> Moments:
        shares = [weights[(..., k, *[None] * len(self.event_shape))] for k in range(weights.shape[-1])]
        means, variances = zip(*(part.moments() for part in parts), strict=True)
        mean = sum(map(g.weigh, shares, means))
        spreads = [v + g.where(v == np.inf, 0, g.square(m - mean)) for m, v in zip(means, variances, strict=True)]
        return mean, sum(map(g.weigh, shares, spreads))

    def _draw(self, rng: Generator, size: Shape, weights: Array) -> Array:
        chosen, x = np.asarray(category_draws(rng, weights, size)), np.empty(size + self.event_shape)
        for k, part in enumerate(self._separate):
            rows = np.asarray(chosen == k)
            x[rows] = part.select(rows).draw(rng, (int(rows.sum()),))
        return x

    def _draw_from_remote(self, rng: Generator, low: Array, high: Array) -> Array:
        """Choose a component by its share of the interval's mass."""
        masses = g.stack([part._log_mass(g.wrap(low), g.wrap(high)) for part in self._separate], -1)
        shares = g.softmax(g.log(self.params["weights"]) + masses).value
        chosen, x = category_draws(rng, shares, low.shape), np.full(low.shape, np.nan)
        for k, part in enumerate(self._separate):
            rows = (chosen == k) & (shares[:, k] > 0)
            x[rows] = part.select(rows).draw_between(rng, low[rows], high[rows], (int(rows.sum()),))
        return x

    def could_give(self, values: Array) -> Array:
        return reduce(operator.or_, [part.could_give(values) for part in self._separate])

    def _describe_values(self, shape: Shape, index: tuple[int | np.intp, ...]) -> str:
        return " or ".join(dict.fromkeys(part._describe_values(shape, index) for part in self._separate))

    def _check_data(self, name: str, values: Array) -> None:
        if self.event_shape:
            self._separate[0]._check_data(name, values)  # components of one kind ask the same of their data
        else:
            super()._check_data(name, values)


def _by_component(weights: Sequence[Any], count: int) -> Any:
    """A list of arrays with one for each component, as in [p, 1 - p], is stacked along the last axis."""
    entries = [g.constant(weight, "Mixture's weights") for weight in weights] if len(weights) == count else []
    if all(x.shape[-1:] == (count,) for x in entries):
        if g.variables(*entries):
            raise ModelError(
                f"Mixture's weights are {count} arrays of {count}, which could be rows or components. Say which: "
                "ig.stack(weights, axis=-1) if there is one for each component, or axis=0 if one for each row."
            )
        return weights
    return g.stack(entries, -1)


def _with_component_axis(x: Expr, rank: int) -> Expr:
    return x if x.ndim <= rank else x.reshape(*x.shape[: x.ndim - rank], 1, *x.shape[x.ndim - rank :])


def _component(k: int, x: Expr, rank: int) -> Expr:
    return x if x.ndim <= rank else x[(..., min(k, x.shape[-rank - 1] - 1), *[slice(None)] * rank)]

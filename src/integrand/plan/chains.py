"""A chain x[t] = f(x[t - 1], ...) + sd e[t] with any f, as in a population model, read as one step of a loop.

Programs declare such a chain as an array whose prior mentions itself. Its values leave a sampler a funnel in sd, which
goes when each is an effect given those before it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .. import graph as g
from ..distributions.base import LocationScale
from ..graph import Array, Expr
from ..graph.products import sources
from ..ir.problem import Factor, Problem
from ..numerics.target import place_effect
from .autoregression import MAX_LAG

MAX_DEPTH = 60


class _NotAChain(Exception):
    """Some element reads more than the few before it on the last axis."""


class Measured(NamedTuple):
    """What data with an unknown sd say of each element of a chain, or of its log: `centre`, give or take `sd`.

    As that sd vanishes the chain must follow the data, so it is centred on them in its units: `vanishing_noise`.
    """

    is_seen: Array
    centre: Expr  # 0 where it is not seen
    sd: Expr  # 1 there


class Chain:
    """The location and scale of one step, in terms of the values before it and of a row of some arrays."""

    def __init__(self, prior: Factor, declared: LocationScale) -> None:
        x = prior.value
        self.prior, self.is_log, self._x = prior, declared.is_log, x
        roots, self._places = [g.broadcast_to(y, x.shape) for y in declared[:2]], np.arange(x.size).reshape(x.shape)
        self._moving = g.dependents(roots, [x])
        self._earlier = [g.variable("earlier", x.shape[:-1]) for _ in range(MAX_LAG)]
        self._rows: dict[Expr, Expr] = {}
        self._done: dict[tuple[Expr, bytes], Expr] = {}
        self._step = [self._at(root, self._places, MAX_DEPTH) for root in roots]

    def run(self, values: Mapping[Expr, Expr], z: Expr, information: Expr, pull: Expr) -> tuple[Expr, Expr]:
        """Every step's location and scale, in the coordinates of an `Effect` and with other unknowns at `values`."""
        used = set(g.variables(*self._step))
        earlier = self._earlier[: max((k for k, x in enumerate(self._earlier, 1) if x in used), default=1)]
        step, arrays = g.substitute(self._step, values), g.substitute([*self._rows], values)

        def advance(state: tuple[Expr, ...], *items: Expr) -> tuple[Expr, ...]:
            known = zip([*earlier, *self._rows.values()], [*state[2:], *items], strict=False)
            location, scale = g.substitute(step, dict(known))
            value, _ = place_effect(items[-3], location, scale, *items[-2:])
            return location, scale, g.exp(value) if self.is_log else value, *state[2:-1]

        start = (g.wrap(np.ones(self._x.shape[:-1])),) * (2 + len(earlier))
        location, scale, *_ = g.scan(advance, start, *(g.moveaxis(y, -1, 0) for y in (*arrays, z, information, pull)))
        return g.moveaxis(location, 0, -1), g.moveaxis(scale, 0, -1)

    def _at(self, node: Expr, index: Array, depth: int) -> Expr:
        """`node.flat[index]` within a step. `index` has the chain's shape, and is -1 where the value goes unused."""
        if (key := (node, index.tobytes())) not in self._done:
            self._done[key] = self._through(node, index, depth - 1)
        return self._done[key]

    def _through(self, node: Expr, index: Array, depth: int) -> Expr:
        def read(part: Expr, places: Array) -> Expr:
            return self._at(part, np.where(index < 0, -1, places[index]), depth)

        if node is self._x:
            return self._lagged(index)
        if node not in self._moving:
            index = np.where(index < 0, index.max(), index)
            return self._row(g.take(node, g.wrap(index))) if np.ptp(index) else g.take(node, g.wrap(index.max()))
        if depth and g.is_fixed_view(node):
            return read(node.args[0], sources(node))
        if depth and node.operation.is_elementwise:
            return g.apply(node.op, *(read(x, sources(node, k)) for k, x in enumerate(node.args)), attrs=node.attrs)
        if not depth or not node.applies(g.scatter) or g.selected_arguments(node) is None:
            raise _NotAChain
        choices = []
        for part, places in zip(node.args[::2], node.args[1::2], strict=True):
            own = np.full(node.size, -1)
            own[places.value.astype(np.intp)] = g.positions(part.shape)
            if (is_own := (index >= 0) & (own[index] >= 0)).any():
                choices.append((is_own, read(part, own)))
        return self._chosen(choices)

    def _lagged(self, index: Array) -> Expr:
        lags, is_used = self._places - index, index >= 0
        if not ((lags >= 1) & (lags <= np.minimum(self._places % self._x.shape[-1], MAX_LAG)))[is_used].all():
            raise _NotAChain
        return self._chosen([(is_used & (lags == k), x) for k, x in enumerate(self._earlier, 1) if k in lags[is_used]])

    def _chosen(self, choices: list[tuple[Array, Expr]]) -> Expr:
        value = choices[-1][1]
        for is_chosen, other in choices[:-1]:
            value = g.where(self._row(g.wrap(1.0 * is_chosen)) > 0, other, value)
        return value

    def _row(self, array: Expr) -> Expr:
        return self._rows.setdefault(array, g.variable("row", self._x.shape[:-1], False, g.bounds(array)))


def find_chains(problem: Problem) -> dict[Expr, Chain]:
    """Those on the whole line or half of it, with an unknown scale, and declared after all that they depend on."""
    found, places = {}, {x: place for place, x in enumerate(problem.unknowns)}
    for prior in problem.factors:
        x, family = prior.value, prior.distribution
        if prior.role != "prior" or x not in prior.parameter_variables or prior.weight is not None or not x.shape:
            continue
        declared = family.location_scale if family and not family.event_shape else None
        if not declared or not problem.unknowns[x].ranges_over(0 if declared.is_log else -np.inf, np.inf):
            continue
        if set(g.variables(declared.scale)) - {x} and all(places[y] <= places[x] for y in prior.variables):
            try:
                found[x] = Chain(prior, declared)
            except _NotAChain:
                continue
    return found

"""Gaussian fields over the areas of a map or the steps of a series. Nothing here is dense in their number."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..graph.special import LOG_SQRT_2PI
from ..linalg import Lifting, chain_lifting, graph_lifting
from ..runtime.errors import ModelError, require
from .base import Distribution, LocationScale
from .domains import DIMENSION, POSITIVE, VECTOR, Domain, check_length
from .formulas import Moments, Value
from .graphs import Graph, GraphLike, read_graph, shared_graph
from .supports import LINE, ZeroSum
from .tails import Tails, normal_tail, power_tail

LENGTH = Domain(DIMENSION.need, DIMENSION.each, "Check the order of the arguments.")
EDGES = Domain("the numbers of areas", lambda x: x >= 0, rank=1)
CORRELATION = Domain("a number above -1 and below 1", lambda x: (x > -1) & (x < 1), "Check the order of the arguments.")
SHARE = Domain("a number above 0 and below 1", lambda x: (x > 0) & (x < 1), "For 0 use Normal, and for 1 use ICAR.")

Terms = list[tuple[Any, Any]]  # weights, and the sparse matrices that they multiply


class OfLength(Distribution):
    """A vector whose length is the parameter `n`."""

    def _accept(self, name: str, domain: Domain, value: Any) -> Expr:
        x = super()._accept(name, domain, value)
        if domain is LENGTH:
            if x.shape or not x.is_constant:
                raise ModelError(f"{self.family} needs one whole number for {name}, but got {x!r}.")
            check_length(self.family, name, int(x.value))
        return x

    @property
    def length(self) -> int:
        return int(self.params["n"].value)

    @property
    def event_shape(self) -> Shape:
        return (self.length,)


class Field(OfLength):
    """A normal vector. A scalar mean is shared by all its elements."""

    support: Any = LINE

    def _accept(self, name: str, domain: Domain, value: Any) -> Expr:
        if domain is EDGES:
            return g.wrap(value.ravel())
        is_shared = domain is VECTOR and (np.isscalar(value) or getattr(value, "ndim", 1) == 0)
        x = super()._accept(name, domain, [value] if is_shared else value)
        if domain is VECTOR and x.shape[-1] not in (1, *self.event_shape):
            raise ModelError(f"{self.family} has {self.event_shape[0]} elements, but its {name} has shape {x.shape}.")
        return x

    @property
    def location(self) -> Expr:
        return self.params.get("mean", g.wrap([0]))

    @property
    def location_scale(self) -> LocationScale | None:
        return LocationScale(self.location, self.params["sd"][..., None]) if "sd" in self.params else None

    def standardized(self) -> Distribution:
        fixed = {"mean": g.wrap([0]), "sd": g.wrap(1)}
        return self.unchecked({name: fixed.get(name, x) for name, x in self.params.items()})

    def _tails(self, **_: Expr) -> Tails:
        return (normal_tail(self.moments()[1]) if self.is_proper else power_tail(0),) * 2

    def _contains(self, x: Expr) -> Expr:
        return g.broadcast_to(LINE.contains(x), x.shape).all(-1)


class MarkovField(Field):
    """x = mean + sd u, where u has a sparse precision matrix."""

    def standard_residuals(self, u: Expr) -> tuple[Expr, Value]:
        """Residuals that are linear in u, and the rest of u's log density: it is rest - |residuals|² / 2."""
        raise NotImplementedError

    def precision(self) -> Terms:
        """That of u."""
        raise NotImplementedError

    def lifting(self) -> Lifting:
        """A multiscale basis, in which that precision is not far from diagonal."""
        raise NotImplementedError

    @property
    def rank(self) -> int:
        return self.length

    def whiten(self, x: Expr) -> tuple[Expr, Expr]:
        """As `standard_residuals`, for x."""
        sd = self.params["sd"]
        residuals, rest = self.standard_residuals(x - self.location if "mean" in self.params else x)
        return residuals / sd[..., None], self._if_valid(rest - self.rank * g.log(sd))

    def _log_density(self, x: Expr, **_: Expr) -> Expr:
        residuals, rest = self.whiten(x)
        return rest - 0.5 * g.square(residuals).sum(-1)


class Spatial(Field):
    """A field on a graph."""

    def _on(self, graph: GraphLike, *params: Value) -> None:
        graph = read_graph(graph)
        Distribution.__init__(self, graph.n, graph.edges, *params)

    @cached_property
    def graph(self) -> Graph:
        return shared_graph(self.length, self.params["edges"].value)

    def lifting(self) -> Lifting:
        return graph_lifting(self.graph.adjacency)

    def __repr__(self) -> str:
        return f"{self.family}({', '.join(map(repr, [self.graph, *list(self.params.values())[2:]]))})"


class ICAR(Spatial, MarkovField):
    """The intrinsic autoregression on a `graph`: p(x) ∝ exp(-Σ (x[i] - x[j])² / (2 sd²)), over pairs of neighbours.

    The values sum to zero in each connected component. An island is Normal(0, sd).

    >>> ig.ICAR(ig.Graph(2, [(0, 1)]), 2).std()
    array([1., 1.])
    """

    domains = {"n": LENGTH, "edges": EDGES, "sd": POSITIVE}

    def __init__(self, graph: GraphLike, sd: Value) -> None:
        self._on(graph, sd)

    @property
    def support(self) -> ZeroSum:
        return ZeroSum(g.wrap(self.graph.component))

    @property
    def rank(self) -> int:
        return self.length - int(np.sum(self.graph.sizes > 1))

    @property
    def _scaling(self) -> Array:
        """What multiplies the precision, by area."""
        return np.ones(self.length)

    def _contains(self, x: Expr) -> Expr:
        return self.support.contains(x)

    def standard_residuals(self, u: Expr) -> tuple[Expr, Value]:
        graph, (left, right) = self.graph, self.graph.ends
        steps = np.sqrt(self._scaling[left]) * (u[..., left] - u[..., right])
        log_determinant = graph.log_pseudo_determinant + (graph.sizes - 1) @ np.log(self._scaling[graph.roots])
        return _joined(steps, u[..., graph.islands]), 0.5 * log_determinant - self.rank * LOG_SQRT_2PI

    def precision(self) -> Terms:
        return [(1, self.graph.matrix(self.graph.counts, 1) * self._scaling[:, None])]

    def _moments(self, sd: Expr, **_: Expr) -> Moments:
        return 0, g.square(sd)[..., None] * (self.graph.intrinsic_variances / self._scaling)

    def _draw(self, rng: Generator, size: Shape, sd: Array, **_: Array) -> Array:
        graph = self.graph
        pinned = _correlated(graph, graph.pinned_diagonal, g.wrap(1), rng.standard_normal((*size, graph.n)))
        return sd[..., None] * (pinned - graph.component_means(pinned) * (graph.degree > 0)) / np.sqrt(self._scaling)

    def _check_data(self, name: str, values: Array) -> None:
        is_inside = self.support.contains(g.wrap(values)).value != 0
        need = "ICAR needs values that sum to 0 in each component"
        remedy = "Observe a Normal about the field, or a CAR."
        require(is_inside | np.isnan(values).any(-1), f"The sum of {name}", values.sum(-1), need, remedy)


class ScaledICAR(ICAR):
    """An ICAR whose marginal variances have the geometric mean sd² in each component."""

    @property
    def _scaling(self) -> Array:
        return self.graph.scaling


class CAR(Spatial, MarkovField):
    """MvNormal(mean, sd² (D - rho W)⁻¹), for a `graph` with adjacency matrix W and neighbour counts D, and |rho| < 1.

    An island is Normal(mean, sd).

    >>> ig.CAR(ig.Graph(2, [(0, 1)]), 0, 0.8, 0.6).std()
    array([1., 1.])
    """

    domains = {"n": LENGTH, "edges": EDGES, "mean": VECTOR, "sd": POSITIVE, "rho": CORRELATION}

    def __init__(self, graph: GraphLike, mean: Value, sd: Value, rho: Value) -> None:
        self._on(graph, mean, sd, rho)

    def standard_residuals(self, u: Expr) -> tuple[Expr, Value]:
        rho, (a, b) = self.params["rho"], (u[..., end] for end in self.graph.ends)
        apart, together = g.sqrt((1 + rho) / 2)[..., None], g.sqrt((1 - rho) / 2)[..., None]
        residuals = _joined(apart * (a - b), together * (a + b), u[..., self.graph.islands])
        return residuals, 0.5 * self.graph.car_log_determinant(rho) - self.rank * LOG_SQRT_2PI

    def precision(self) -> Terms:
        return [(1, self.graph.matrix(self.graph.counts, 0)), (-self.params["rho"], self.graph.adjacency)]

    def _moments(self, mean: Expr, sd: Expr, rho: Expr, **_: Expr) -> Moments:
        def variances(rho: Expr) -> Expr:
            return self.graph.pattern.inverse(g.wrap(self.graph.counts), -rho * np.ones(len(self.graph.edges)))[0]

        return mean, g.square(sd)[..., None] * over_batch(variances, rho)

    def _draw(self, rng: Generator, size: Shape, mean: Array, sd: Array, **_: Array) -> Array:
        noise = rng.standard_normal((*size, self.length))
        return mean + sd[..., None] * _correlated(self.graph, self.graph.counts, self.params["rho"], noise)


class BYM2(Spatial):
    """sd (√mixing u + √(1 - mixing) v), for an ICAR u on the `graph`, scaled to variance 1, and standard normal v.

    `mixing`, between 0 and 1, is the spatial share of the variance (Riebler et al. 2016).

    >>> ig.BYM2(ig.Graph(2, [(0, 1)]), 2, 0.5).std()
    array([2., 2.])
    """

    domains = {"n": LENGTH, "edges": EDGES, "sd": POSITIVE, "mixing": SHARE}

    def __init__(self, graph: GraphLike, sd: Value, mixing: Value) -> None:
        self._on(graph, sd, mixing)

    def split(self) -> tuple[ScaledICAR, Expr]:
        """The distribution of the structured part, and the sd of the independent part."""
        n, edges, sd, mixing = self.params.values()
        structured = ScaledICAR.unchecked({"n": n, "edges": edges, "sd": sd * g.sqrt(mixing)})
        return structured, (sd * g.sqrt(1 - mixing))[..., None]

    def _log_density(self, x: Expr, sd: Expr, mixing: Expr, **_: Expr) -> Expr:
        """With Q the scaled D - W, the precision is Q (mixing + (1 - mixing) Q)⁻¹ on all but the components' means."""
        graph, left = self.graph, self.graph.ends[0]
        structured, groups = ScaledICAR(graph, 1), graph.sizes > 1

        def standard(mixing: Expr, u: Expr) -> Expr:
            rest = 1 - mixing
            diagonal = mixing + rest * (graph.scaling * graph.counts)
            factor = graph.pattern.factor(diagonal, -rest * graph.scaling[left])
            (steps, constant), (solved, _) = map(structured.standard_residuals, (u, factor.solve(u)))
            totals = g.square(structured.support.sums(u)) * (groups / graph.sizes)
            means = groups.sum() * (0.5 * g.log(mixing / rest) - LOG_SQRT_2PI) - 0.5 * totals.sum() / rest
            return constant - factor.half_log_determinant() - 0.5 * (steps * solved).sum() + means

        return over_batch(standard, mixing, x / sd[..., None]) - self.length * g.log(sd)

    def _moments(self, **_: Expr) -> Moments:
        structured, sd = self.split()
        return 0, structured.moments()[1] + g.square(sd)

    def _draw(self, rng: Generator, size: Shape, **_: Array) -> Array:
        structured, sd = self.split()
        return structured.draw(rng, size) + sd.value * rng.standard_normal((*size, self.length))


class RandomWalk(MarkovField):
    """`n` values whose differences of this `order` are independent Normal(0, sd). It is improper: the start is flat.

    >>> ig.RandomWalk(3, 1).logpdf([7, 7, 7])
    -1.837...
    """

    domains = {"n": LENGTH, "sd": POSITIVE, "order": LENGTH}
    is_proper = False

    def __init__(self, n: int, sd: Value, order: int = 1) -> None:
        super().__init__(n, sd, order)
        if self.rank < 1:
            raise ModelError(f"n is {n}, but a RandomWalk of order {order} needs more than {order} elements.")

    @property
    def rank(self) -> int:
        return self.length - int(self.params["order"].value)

    @property
    def trends(self) -> Array:
        """As rows, orthonormal polynomials along which the density is flat."""
        basis, upper = np.linalg.qr(np.vander(np.linspace(-1, 1, self.length), self.length - self.rank, True))
        return (basis * np.sign(np.diag(upper))).T

    def standard_residuals(self, u: Expr) -> tuple[Expr, Value]:
        while u.shape[-1] > self.rank:
            u = g.diff(u)
        return u, -self.rank * LOG_SQRT_2PI

    def precision(self) -> Terms:
        differences = _band(self.length, 0)
        while differences.shape[0] > self.rank:
            differences = differences[1:] - differences[:-1]
        return [(1, differences.T @ differences)]

    def lifting(self) -> Lifting:
        return chain_lifting(self.length, self.length - self.rank)


class AR1(MarkovField):
    """`n` values with x[t] - mean = rho (x[t - 1] - mean) + Normal(0, sd), from a stationary start. |rho| < 1.

    >>> ig.AR1(3, 0, 0.6, 0.8).std()
    array([1., 1., 1.])
    """

    domains = {"n": LENGTH, "mean": VECTOR, "rho": CORRELATION, "sd": POSITIVE}

    def __init__(self, n: int, mean: Value, rho: Value, sd: Value) -> None:
        super().__init__(n, mean, rho, sd)

    def standard_residuals(self, u: Expr) -> tuple[Expr, Value]:
        rho = self.params["rho"]
        start = g.sqrt((1 - rho) * (1 + rho))
        residuals = _joined(start[..., None] * u[..., :1], u[..., 1:] - rho[..., None] * u[..., :-1])
        return residuals, g.log(start) - self.rank * LOG_SQRT_2PI

    def precision(self) -> Terms:
        rho, same, following = self.params["rho"], _band(self.length, 0), _band(self.length, 1)
        inner = following @ following.T + following.T @ following - same
        return [(1, same), (-rho, following + following.T), (g.square(rho), inner)]

    def lifting(self) -> Lifting:
        return chain_lifting(self.length, 1)

    def _moments(self, mean: Expr, rho: Expr, sd: Expr, **_: Expr) -> Moments:
        return mean, (g.square(sd) / ((1 - rho) * (1 + rho)))[..., None]

    def _draw(self, rng: Generator, size: Shape, mean: Array, rho: Array, sd: Array, **_: Array) -> Array:
        u = rng.standard_normal((self.length, *size))
        u[0] /= np.sqrt((1 - rho) * (1 + rho))
        for t in range(1, self.length):
            u[t] += rho * u[t - 1]
        return mean + sd[..., None] * np.moveaxis(u, 0, -1)


def _band(n: int, offset: int) -> Any:
    from scipy import sparse

    return sparse.csr_array(sparse.eye(n, k=offset))


def _joined(*pieces: Expr) -> Expr:
    """End to end along the last axis, with the other axes broadcast."""
    batch = g.broadcast_shapes(*(x.shape[:-1] for x in pieces))
    used = [g.broadcast_to(x, (*batch, x.shape[-1])) for x in pieces if x.shape[-1]]
    return used[0] if len(used) == 1 else g.concatenate(used, -1)


def over_batch(function: Callable[..., Expr], scalar: Expr, *vectors: Expr) -> Expr:
    """A function of one number and some vectors, over a batch of them."""
    batch = g.broadcast_shapes(scalar.shape, *(x.shape[:-1] for x in vectors))
    if not batch:
        return function(scalar, *vectors)
    count = math.prod(batch)
    rows = [g.broadcast_to(scalar, batch).ravel()]
    rows += [g.broadcast_to(x, (*batch, x.shape[-1])).reshape(count, -1) for x in vectors]
    if all(x.is_constant for x in rows):
        inputs = [g.variable("row", x.shape[1:]) for x in rows]
        shared = [x.value[:1] if x is rows[0] and scalar.size == 1 else x.value for x in rows]
        results = g.wrap(g.Evaluator([function(*inputs)], inputs)(*shared)[0])
    else:
        results = g.stack([function(*(x[i] for x in rows)) for i in range(count)])
    return results.reshape(batch + results.shape[1:])


def _correlated(graph: Graph, diagonal: Array, rho: Expr, noise: Array) -> Array:
    """Standard normal noise, turned into draws with the precision diag(diagonal) - rho W."""

    def draw(rho: Expr, z: Expr) -> Expr:
        return graph.pattern.factor(g.wrap(diagonal), -rho * np.ones(len(graph.edges))).colour(z)

    return over_batch(draw, rho, g.wrap(noise)).value

"""The sets that values live in, and smooth maps onto them from unconstrained space."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .. import graph as g
from ..graph import Expr, Shape
from ..runtime.errors import ModelError
from .formulas import Value, is_finite, is_surely, is_whole

TOLERANCE = 1e-8  # how far rounding may take a sum from 1, or a matrix from symmetry

Formula = Callable[..., Expr]


class Support:
    """A set of values. Only the continuous ones can be reached from unconstrained space."""

    @property
    def ends(self) -> list[Expr]:
        """The lower and the upper bound of the elements, if it has bounds as parameters."""
        return []

    def contains(self, x: Expr) -> Expr:
        """Whether each event lies in the set."""
        raise NotImplementedError

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained array behind a value of the given whole shape."""
        return shape

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        """The value, and the log Jacobian determinant of the whole map."""
        raise self._not_continuous()

    def unconstrain(self, x: Expr) -> Expr:
        raise self._not_continuous()

    def _not_continuous(self) -> ModelError:
        return ModelError(
            "A distribution that puts mass on single points cannot be the prior of a continuous unknown. "
            "For a spike and slab, make the spike a narrow Normal."
        )


class Range(Support):
    """Scalars from `low` to `high`, both included. Used as it is, it stands for a mix of points and intervals."""

    def __init__(self, low: Value = -np.inf, high: Value = np.inf) -> None:
        self.low, self.high = g.constant(low), g.constant(high)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.low!r}, {self.high!r})"

    @property
    def ends(self) -> list[Expr]:
        return [self.low, self.high]

    def contains(self, x: Expr) -> Expr:
        least, most = g.bounds(x)
        is_number = not x.is_constant or math.isfinite(least - most)
        if is_number and g.bounds(self.low)[1] <= least and most <= g.bounds(self.high)[0]:
            return g.broadcast_to(1, g.broadcast_shapes(x.shape, self.low.shape, self.high.shape))
        inside = (self.low <= x) & (x <= self.high)
        return inside & g.wrap(np.isfinite(x.value)) if x.is_constant else inside


class Integers(Range):
    def contains(self, x: Expr) -> Expr:
        return super().contains(x) & is_whole(x)


class Interval(Range):
    """Real numbers between bounds, which may be infinite by element and may depend on other unknowns."""

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        x = self._by_case(
            lambda low, high: low + (high - low) * g.expit(u),
            lambda low: low + g.exp(u),
            lambda high: high - g.exp(-u),
            u,
        )
        log_slope = self._by_case(
            lambda low, high: g.log(high - low) + g.log_expit(u) + g.log_expit(-u), lambda _: u, lambda _: -u, g.wrap(0)
        )
        return x, g.broadcast_to(log_slope, shape).sum()

    def unconstrain(self, x: Expr) -> Expr:
        return self._by_case(
            lambda low, high: g.log(x - low) - g.log(high - x),
            lambda low: g.log(x - low),
            lambda high: -g.log(high - x),
            x,
        )

    def _by_case(self, both: Formula, low_only: Formula, high_only: Formula, neither: Expr) -> Expr:
        """For each element, the formula that suits its finite bounds. One that no element needs is not built."""
        low, high, has_low, has_high = self.low, self.high, is_finite(self.low), is_finite(self.high)
        if has_low.is_constant and has_high.is_constant and not (has_low.shape or has_high.shape):
            if has_low.value:
                return both(low, high) if has_high.value else low_only(low)
            return high_only(high) if has_high.value else neither
        low = g.where(has_low, low, g.where(has_high, high - 1, 0))
        high = g.where(has_high, high, low + 1)
        return g.where(
            has_low, g.where(has_high, both(low, high), low_only(low)), g.where(has_high, high_only(high), neither)
        )


class Ordered(Support):
    """Vectors that increase along the last axis, within an interval."""

    def __init__(self, interval: Interval) -> None:
        self.interval = interval

    @property
    def ends(self) -> list[Expr]:
        return self.interval.ends

    def contains(self, x: Expr) -> Expr:
        return g.broadcast_to(self.interval.contains(x), x.shape).all(-1) & (g.diff(x) >= 0).all(-1)

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        if self._bounds_vary():
            return self._constrain_in_turn(u, shape)
        if self._has_floor_only():
            return self.interval.low + g.exp(u).cumsum(-1), u.sum()
        steps = g.concatenate([u[..., :1], g.exp(u[..., 1:])], -1)
        x, log_jacobian = self.interval.constrain(steps.cumsum(-1), shape)
        return x, log_jacobian + u[..., 1:].sum()

    def unconstrain(self, x: Expr) -> Expr:
        if self._bounds_vary():
            rooms = [self._room(i, x[..., i - 1] if i else -np.inf, x.shape) for i in range(x.shape[-1])]
            return g.stack([room.unconstrain(x[..., i]) for i, room in enumerate(rooms)], -1)
        if self._has_floor_only():
            return g.log(g.concatenate([(x - self.interval.low)[..., :1], g.diff(x)], -1))
        y = self.interval.unconstrain(x)
        return g.concatenate([y[..., :1], g.log(g.diff(y))], -1)

    def _has_floor_only(self) -> bool:
        """Then plain gaps serve, where gaps between logs would bend as the first vanishes: `ordered_scales`."""
        return is_surely(is_finite(self.interval.low)) and g.bounds(self.interval.high)[0] == np.inf

    def _bounds_vary(self) -> bool:
        """Whether the bounds differ along the last axis, so that no one monotone map serves all elements."""
        ends = (self.interval.low, self.interval.high)
        return any(end.ndim and not is_surely(end == end[..., :1]) and end.shape[-1] > 1 for end in ends)

    def _room(self, i: int, previous: Value, shape: Shape) -> Interval:
        """Where element i may lie: above the one before it, and below the bounds of all that follow."""
        low, high = (g.broadcast_to(end, shape) for end in (self.interval.low, self.interval.high))
        return Interval(g.maximum(low[..., i], previous), high[..., i:].min(-1))

    def _constrain_in_turn(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        values: list[Expr] = []
        total = g.wrap(0)
        for i in range(shape[-1]):
            x, log_jacobian = self._room(i, values[-1] if i else -np.inf, shape).constrain(u[..., i], shape[:-1])
            values.append(x)
            total = total + log_jacobian
        return g.stack(values, -1), total


class Counts(Support):
    """Vectors of whole numbers, 0 or more, with a given sum."""

    def __init__(self, total: Expr) -> None:
        self.total = total

    def contains(self, x: Expr) -> Expr:
        return Integers(0).contains(x).all(-1) & (x.sum(-1) == self.total)


class Simplex(Support):
    """Probability vectors. The free coordinates are isometric log ratios, which treat all cells alike."""

    def contains(self, x: Expr) -> Expr:
        return (x >= 0).all(-1) & (g.abs(x.sum(-1) - 1) <= TOLERANCE)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        root = math.sqrt(shape[-1])
        x = g.softmax(g.concatenate([u, u.sum(-1, keepdims=True) / -(1 + root)], -1))
        return x, g.log(x).sum() + math.prod(shape[:-1]) * math.log(root)

    def unconstrain(self, x: Expr) -> Expr:
        ratios = g.log(x[..., :-1]) - g.log(x[..., -1:])
        return ratios - ratios.sum(-1, keepdims=True) / (x.shape[-1] + math.sqrt(x.shape[-1]))


class Sticks(Simplex):
    """Probability vectors, by the log odds of the share that each cell takes of what the earlier ones left."""

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        zero = np.zeros((*shape[:-1], 1))
        log_left = g.concatenate([zero, g.log_expit(-u).cumsum(-1)], -1)
        logs = log_left + g.concatenate([g.log_expit(u), zero], -1)
        return g.exp(logs), logs.sum()

    def unconstrain(self, x: Expr) -> Expr:
        return g.log(x[..., :-1]) - g.log(x[..., :0:-1].cumsum(-1)[..., ::-1])


class ZeroSum(Support):
    """Vectors that sum to zero within each group of two or more elements. The free coordinates are orthonormal."""

    def __init__(self, labels: Expr) -> None:
        self.labels = labels  # constants, which name each element's group
        _, self.first, self.groups, self.sizes = np.unique(labels.value, True, True, True)
        self.free = np.delete(np.arange(labels.size), self.first[self.sizes > 1])

    def sums(self, x: Expr) -> Expr:
        shape = (*x.shape[:-1], len(self.sizes))
        return g.scatter(shape, [(x, g.positions(shape)[..., self.groups])])

    def contains(self, x: Expr) -> Expr:
        return ((g.abs(self.sums(x)) <= TOLERANCE * self.sums(g.abs(x))) | g.wrap(self.sizes == 1)).all(-1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], len(self.free))

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        return self._reflected(g.scatter(shape, [(u, g.positions(shape)[..., self.free])])), g.wrap(0)

    def unconstrain(self, x: Expr) -> Expr:
        return self._reflected(x)[..., self.free]

    def _reflected(self, x: Expr) -> Expr:
        """In each group, the reflection that swaps the first axis with the direction in which all elements fall."""
        root = np.sqrt(self.sizes)[self.groups]
        normal = (1 / root + np.bincount(self.first, minlength=len(root))) * (root > 1)
        return x - normal / (1 + 1 / root) * self.sums(x * normal)[..., self.groups]


class Subspace(Support):
    """Vectors in the span of the orthonormal columns of `basis`."""

    def __init__(self, basis: Expr) -> None:
        self.basis = basis

    def contains(self, x: Expr) -> Expr:
        return g.abs(x - x @ self.basis @ self.basis.T).max(-1) <= TOLERANCE * g.abs(x).max(-1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.basis.shape[1])

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        return u @ self.basis.T, g.wrap(0)

    def unconstrain(self, x: Expr) -> Expr:
        return x @ self.basis


class Crossed(Support):
    """Matrices that lie in the span of an orthonormal `basis` along one `axis`, and in `inner` along the other."""

    def __init__(self, basis: Expr, inner: Support, axis: Expr) -> None:
        self.basis, self.inner, self.axis = basis, inner, axis

    def _oriented(self, x: Expr) -> Expr:
        return g.swap(x) if self.axis.value else x

    def _inner_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], self.basis.shape[1], shape[-2 if self.axis.value else -1])

    def contains(self, x: Expr) -> Expr:
        nearest = self.constrain(self.unconstrain(x), x.shape)[0]
        return g.abs(x - nearest).max((-2, -1)) <= TOLERANCE * g.abs(x).max((-2, -1))

    def free_shape(self, shape: Shape) -> Shape:
        return self.inner.free_shape(self._inner_shape(shape))

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        rows, log_jacobian = self.inner.constrain(u, self._inner_shape(shape))
        return self._oriented(self.basis @ rows), log_jacobian

    def unconstrain(self, x: Expr) -> Expr:
        return self.inner.unconstrain(self.basis.T @ self._oriented(x))


class Covariance(Support):
    """Symmetric positive definite matrices U D² U', by log D and the entries of the unit triangular U."""

    def contains(self, x: Expr) -> Expr:
        return is_symmetric(x) & (g.diagonal(g.cholesky(x)) > 0).all(-1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        n = shape[-1]
        log_scales, columns = u[..., :n], np.tril_indices(n, -1)[1]
        scales = g.exp(log_scales)
        log_jacobian = (2 * (n - np.arange(n)) * log_scales + math.log(2)).sum()
        return g.from_cholesky(_triangle(shape, scales, u[..., n:] * scales[..., columns])), log_jacobian

    def unconstrain(self, x: Expr) -> Expr:
        factor, (rows, columns) = g.cholesky(x), np.tril_indices(x.shape[-1], -1)
        scales = g.diagonal(factor)
        return g.concatenate([g.log(scales), factor[..., rows, columns] / scales[..., columns]], -1)


class Correlation(Support):
    """Correlation matrices, by the inverse tanh of their canonical partial correlations."""

    def contains(self, x: Expr) -> Expr:
        return Covariance().contains(x) & (g.abs(g.diagonal(x) - 1) <= TOLERANCE).all(-1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        n = shape[-1]
        rows, columns = np.tril_indices(n, -1)
        log_kept = math.log(2) + 0.5 * (g.log_expit(2 * u) + g.log_expit(-2 * u))  # log sqrt(1 - tanh² u)
        log_left = _triangle(shape, 0, log_kept).cumsum(-1)  # the length that each row has left, after each column
        below = g.tanh(u) * g.exp(log_left[..., rows, columns] - log_kept)
        factor = _triangle(shape, g.exp(g.diagonal(log_left)), below)
        return g.from_cholesky(factor), ((n - columns) * log_kept).sum()

    def unconstrain(self, x: Expr) -> Expr:
        factor, (rows, columns) = g.cholesky(x), np.tril_indices(x.shape[-1], -1)
        left = g.sqrt(g.square(factor)[..., ::-1].cumsum(-1)[..., ::-1])
        partial = factor[..., rows, columns] / left[..., rows, columns]
        return 0.5 * (g.log1p(partial) - g.log1p(-partial))


def is_symmetric(x: Expr) -> Expr:
    """The first test is one that the simplifier can prove; the second allows for rounding."""
    if x.applies(g.multiply, g.divide) and len(matrices := [y for y in x.args if y.shape]) == 1:
        return is_symmetric(matrices[0])
    if (precision := g.inverted(x)) is not None:  # which spares a solve, and its rounding error
        return is_symmetric(precision)
    mirrored = g.swap(x)
    if is_surely(is_exact := x <= mirrored):
        return g.broadcast_to(1, x.shape[:-2])
    root = g.sqrt(g.abs(g.diagonal(x)))
    return (is_exact | (x - mirrored <= TOLERANCE * root[..., None] * root[..., None, :])).all((-2, -1))


def _triangle(shape: Shape, diagonal: Value, below: Expr) -> Expr:
    """Lower triangular matrices, from their diagonals and the entries below, row by row."""
    places, along, (rows, columns) = g.positions(shape), np.arange(shape[-1]), np.tril_indices(shape[-1], -1)
    return g.scatter(shape, [(diagonal, places[..., along, along]), (below, places[..., rows, columns])])


LINE, HALF_LINE, UNIT_INTERVAL, NATURALS = Interval(), Interval(0), Interval(0, 1), Integers(0)

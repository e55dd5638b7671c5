"""One axis of a lattice: where its nodes lie, and how to sum and interpolate along it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from ...graph import Array
from ...runtime.frozen import frozen

LINEAR_REACH = 3.0  # nodes are about evenly spaced for this many scales from the centre, and geometrically beyond
ORDER = 8  # nodes in an interpolation stencil
TREND_STEP = 0.7  # in u: the differences from which a trend is continued: random targets 28 and 56
MAX_TREND = 12.0  # in u: how far it is continued: `waterbuck`


def stretch(u: Array) -> Array:
    return LINEAR_REACH * np.sinh(u / LINEAR_REACH)


def unstretch(z: Array) -> Array:
    return LINEAR_REACH * np.arcsinh(z / LINEAR_REACH)


def place(u: Array, table: Array) -> Array:
    """Points of a line. The rows of `table` are its centre, its log scale and, if it has them, its two walls."""
    scale = np.exp(table[1])
    free = table[0] + scale * stretch(u)
    if len(table) == 2:
        return free
    low, high = table[2:]
    bend = np.log1p(np.exp(-np.abs(free - low) / scale)) - np.log1p(np.exp(-np.abs(free - high) / scale))
    return np.clip(np.clip(free, low, high) + scale * bend, low, high)


def log_slope(u: Array, table: Array) -> Array:
    """The log of the derivative of `place` in u."""
    result = table[1] + np.log(np.cosh(u / LINEAR_REACH))
    if len(table) == 2:
        return result
    low, high = ((wall - table[0]) / np.exp(table[1]) - stretch(u) for wall in table[2:])
    return result - np.logaddexp(0, low) - np.logaddexp(0, -high) + np.log(-np.expm1(low - high))


def locate(x: Array, table: Array) -> Array:
    """The inverse of `place`; infinite at a wall and beyond."""
    scale = np.exp(table[1])
    z = (x - table[0]) / scale
    if len(table) > 2:
        below, above = (np.log(-np.expm1(np.minimum(gap / scale, 0))) for gap in (table[2] - x, x - table[3]))
        z = np.where(below == -np.inf, below, z + below - above)
    return unstretch(z)


@frozen(eq=False)
class Axis:
    """Evenly spaced values of u, or increasing whole numbers that may skip."""

    nodes: Array
    anchor: Array  # of integers: the centre and scale about which they thin out. Empty for a continuous axis.

    @property
    def integer(self) -> bool:
        return bool(len(self.anchor))

    @property
    def is_complete(self) -> bool:
        """Whether there is nothing between the nodes."""
        return self.integer and self.nodes[-1] - self.nodes[0] == len(self.nodes) - 1

    def even(self, u: Array) -> Array:
        """The coordinate in which the nodes are about evenly spaced, and polynomials are fitted."""
        return unstretch((u - self.anchor[0]) / self.anchor[1]) if self.integer and not self.is_complete else u

    @cached_property
    def knots(self) -> Array:
        return self.even(self.nodes)

    @cached_property
    def weights(self) -> Array:
        """The trapezoid rule, or for integers the sum of the interpolating polynomials over every whole number."""
        if not self.integer or self.is_complete:
            return np.full(len(self.nodes), 1.0 if self.integer else self.nodes[1] - self.nodes[0])
        edges = self.edges(ORDER)
        index, weights = self.stencil(self.even(self.gauss_points(edges)))
        weights *= np.repeat(np.diff(edges), 2) / 2
        return np.maximum(np.bincount(index.ravel(), weights.ravel(), len(self.nodes)), 1e-3)

    @cached_property
    def open_ends(self) -> Array:
        """Factors that turn the weights into those the nodes would have if they went on past the ends."""
        if not self.integer or self.is_complete:
            return np.ones(len(self.nodes))
        slopes = np.cosh(self.knots / LINEAR_REACH)
        return slopes * np.median(np.gradient(self.nodes) / slopes) / self.weights

    def edges(self, split: int) -> Array:
        """The edges of cells, `split` to each gap between nodes. The cell of a whole number reaches 1/2 each way."""
        count = len(self.nodes)
        edges = np.interp(np.arange((count - 1) * split + 1) / split, np.arange(count), self.nodes)
        return np.unique(np.append(np.round(edges), edges[-1] + 1) - 0.5) if self.integer else edges

    def gauss_points(self, edges: Array) -> Array:
        """Two points in each cell, whose mean is exact for a cubic integrated (or summed) over it."""
        widths = edges[1:] - edges[:-1]
        offsets = np.sqrt(np.maximum(widths**2 - self.integer, 0) / 12)
        return ((edges[:-1] + widths / 2)[:, None] + offsets[:, None] * [-1, 1]).ravel()

    def stencil(self, at: Array) -> tuple[Array, Array]:
        """The nodes and Lagrange weights, both (order, count), that interpolate at points given by `even`."""
        knots = self.knots
        if self.is_complete:
            return np.clip(np.round(at - knots[0]), 0, len(knots) - 1).astype(int)[None], np.ones((1, len(at)))
        order = min(ORDER, len(knots))
        span = np.arange(order)[:, None]
        first = np.clip(knots.searchsorted(at) - order // 2, 0, len(knots) - order)
        index = first + span
        gaps = at - knots[index]
        gaps[gaps == 0] = 1e-30
        windows = knots[span + np.arange(len(knots) - order + 1 if self.integer else 1)]
        denominators = (windows[:, None] - windows + np.eye(order)[..., None]).prod(axis=1)
        return index, gaps.prod(axis=0) / (gaps * (denominators[:, first] if self.integer else denominators))

    def resample(self, values: Array, axis: int, u: Array) -> Array:
        """Interpolate `values`, whose `axis` runs along the nodes, at `u`."""
        index, weights = self.stencil(self.even(u))
        values = values.swapaxes(axis, -1)
        if len(self.nodes) ** 2 > ORDER * values.size:  # too few lines to repay filling a matrix
            return np.swapaxes(sum(values[..., i] * w for i, w in zip(index, weights, strict=True)), axis, -1)
        matrix = np.zeros((len(self.nodes), len(u)))
        matrix[index, np.arange(len(u))] = weights
        return (values @ matrix).swapaxes(axis, -1)

    def interpolation_error(self, values: Array, axis: int) -> Array:
        """The first term that interpolation leaves out, in the middle of the gap after each node."""
        if self.is_complete or len(self.nodes) <= ORDER:
            return np.zeros(values.shape)
        knots, inner = self.knots, len(self.nodes) - ORDER
        differences = values.swapaxes(axis, -1)
        for k in range(1, ORDER + 1):
            differences = differences[..., 1:] - differences[..., :-1]
            if self.integer:
                differences /= knots[k:] - knots[:-k]
        errors = np.abs(differences)[..., np.clip(np.arange(len(knots)) - ORDER // 2, 0, inner - 1)]
        if not self.integer:
            return (errors * (math.comb(ORDER, ORDER // 2) / 4**ORDER)).swapaxes(axis, -1)  # Lagrange's remainder
        middles = self.even(np.floor((self.nodes + np.append(self.nodes[1:], self.nodes[-1])) / 2))
        return (errors * np.abs((middles - knots[self.stencil(middles)[0]]).prod(axis=0))).swapaxes(axis, -1)


def volume(axes: Sequence[Axis]) -> Array:
    """The weight of each node of a lattice."""
    return reduce(np.multiply.outer, [axis.weights for axis in axes], np.ones(()))


def interpolate(axes: Sequence[Axis], tables: Array, at: Sequence[Array]) -> Array:
    """Values (tables, count) at scattered points, one array of `even` coordinates for each axis."""
    if not axes:
        return tables[:, None]
    flat = tables.reshape(len(tables), -1)
    (index, weights), *outer = [axis.stencil(x) for axis, x in zip(axes, at, strict=True)][::-1]
    terms: list[tuple[Array | int, Array | float]] = [(0, 1.0)]
    for k, stencil in enumerate(outer, start=1):
        stride = int(np.prod(tables.shape[-k:]))
        terms = [(offset + stride * i, factor * w) for offset, factor in terms for i, w in zip(*stencil, strict=True)]
    parts = (factor * np.einsum("tij,ij->tj", flat.take(index + offset, axis=1), weights) for offset, factor in terms)
    return sum(parts, np.zeros(1))


def extrapolate(axes: Sequence[Axis], tables: Array, at: Sequence[Array]) -> Array:
    """`interpolate`, continued past the ends as the whole power of the distance (or its log) that fits best."""
    inside = [np.clip(x, axis.knots[0], axis.knots[-1]) for axis, x in zip(axes, at, strict=True)]
    values = interpolate(axes, tables, inside)
    result = values.copy()
    for k, axis in enumerate(axes):
        outside = np.abs(at[k] - inside[k]) > 1e-9
        if axis.is_complete or not outside.any():
            continue
        excess = np.clip(at[k] - inside[k], -MAX_TREND, MAX_TREND)[outside]
        step = min(TREND_STEP, (axis.knots[-1] - axis.knots[0]) / 4)
        back = [np.tile(x[outside], 2) for x in inside]
        back[k] -= np.outer([step, 2 * step], np.sign(excess)).ravel()
        near, far = np.split(interpolate(axes, tables, back), 2, axis=1)
        last = values[:, outside] - near
        power = np.clip(np.round(np.log(np.fmax(last / (near - far), 1e-9)) * LINEAR_REACH / step), -2, 2)
        rate = (power + 1e-9) / LINEAR_REACH
        result[:, outside] -= last * np.expm1(rate * np.abs(excess)) / np.expm1(-rate * step)
    return result

"""The plan of a lattice, and its evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...graph import Array
from ...numerics.density import LogDensity
from ...numerics.gaussian import Gaussian
from ...runtime.frozen import frozen
from .axes import MAX_TREND, Axis, extrapolate, log_slope, place
from .lattice import Lattice, line_points, mesh, pad
from .walls import with_walls

Guide = Callable[[Array], Array]  # from points (count, k) of the outer axes to centres and log scales (2, count)


@frozen
class Spacing:
    """Nodes at u = first * step, ..., last * step. For integers, `table` places them and they are then rounded."""

    step: float
    first: int
    last: int
    bounds: tuple[float, float] | None = None  # of an integer
    table: tuple[float, ...] = ()  # empty if the nodes are u itself
    walled: bool = False

    @property
    def count(self) -> int:
        return self.last - self.first + 1

    @property
    def reach(self) -> Array:
        return self.step * np.array([self.first, self.last])

    @property
    def is_listed(self) -> bool:
        """Whether the nodes are consecutive integers."""
        return self.bounds is not None and not self.table

    def spanning(self, reach: Array, step: float) -> Spacing:
        return replace(
            self, step=step, first=math.floor(reach[0] / step + 1e-9), last=math.ceil(reach[1] / step - 1e-9)
        )

    def axis(self) -> Axis:
        u = self.step * np.arange(self.first, self.last + 1)
        if self.bounds is None:
            return Axis(u, np.empty(0))
        nodes = np.unique(np.clip(np.round(place(u, np.array(self.table)) if self.table else u), *self.bounds))
        return Axis(nodes, np.array([self.table[0], np.exp(self.table[1])] if self.table else [0.0, 1.0]))


@frozen
class Layout:
    order: Array
    spacings: tuple[Spacing, ...]
    guide: Guide
    probes: Array | None = None  # typical points, for finding walls
    extends: Lattice | None = None  # a lattice whose nodes are all among these

    @property
    def size(self) -> int:
        return math.prod(
            spacing.count if spacing.bounds is None else len(spacing.axis().nodes) for spacing in self.spacings
        )


def normal_guide(normal: Gaussian, order: Array) -> Guide:
    """The conditional means and standard deviations of the normal approximation at a mode."""
    centre, factor = normal.centre[order], np.linalg.qr(normal.basis[order].T).R.T
    scales = np.diagonal(factor)
    slopes = -np.linalg.inv(factor / scales)

    def guide(outer: Array) -> Array:
        k = outer.shape[1]
        return np.stack([centre[k] + (outer - centre[:k]) @ slopes[k, :k], np.full(len(outer), np.log(abs(scales[k])))])

    return guide


def lattice_guide(lattice: Lattice, tables: list[Array]) -> Guide:
    """Centres and scales that are tabulated on an earlier lattice."""

    def guide(outer: Array) -> Array:
        axes = lattice.axes[: outer.shape[1]]
        u = lattice.locate(outer)
        # Beyond a wall there is no trend to follow.
        at = [a.even(np.where(np.isfinite(x), x, end)) for a, x, end in zip(axes, u, lattice.clip(u), strict=True)]
        known = tables[len(axes)][:2]
        table = extrapolate(axes, known, at)
        table[1] = np.clip(table[1], known[1].min() - MAX_TREND, known[1].max() + MAX_TREND)  # `two cauchys`
        return table

    return guide


def evaluate(density: LogDensity, layout: Layout) -> Lattice:
    columns = np.argsort(layout.order)

    def in_order(points: Array) -> Array:
        return density(points[..., columns])

    axes = tuple(spacing.axis() for spacing in layout.spacings)
    shape = tuple(len(axis.nodes) for axis in axes)
    coordinates: list[Array] = []
    tables, jacobian = [], np.zeros(shape)
    for k, axis in enumerate(axes):
        table = np.empty((0, *shape[:k]))
        if not axis.integer:
            outer = mesh(coordinates)
            table = layout.guide(outer)
            if layout.spacings[k].walled and layout.probes is not None:
                table = with_walls(in_order, outer, axis.nodes, table, layout.probes[:, k + 1 :])
            table = table.reshape(-1, *shape[:k])
            jacobian += pad(log_slope(axis.nodes, table[..., None]), len(axes))
        tables.append(table)
        coordinates.append(line_points(axis, table))

    log_densities, new = np.empty(shape), np.ones(shape, dtype=bool)
    if old := layout.extends:
        starts = [axis.nodes.searchsorted(before.nodes[0]) for axis, before in zip(axes, old.axes, strict=True)]
        box = tuple(slice(start, start + count) for start, count in zip(starts, old.log_densities.shape, strict=True))
        log_densities[box], new[box] = old.log_densities, False
    log_densities[new] = np.fmax(in_order(mesh(coordinates)[new.ravel()]) + jacobian[new], -np.inf)
    return Lattice(layout.order, axes, tuple(tables), log_densities)

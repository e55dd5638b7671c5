"""A density on a lattice whose every line has its own centre and scale, given the coordinates before it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...graph import Array
from ...runtime.frozen import frozen
from .axes import Axis, interpolate, locate, log_slope, place, volume

ROOT = 8  # this root of the density is interpolated: nearly as smooth as the log, and bounded where that plunges


def raise_root(root: Array, out: Array | None = None) -> Array:
    power = np.maximum(root, 0, out=out)
    for _ in range(ROOT.bit_length() - 1):
        power *= power
    return power


@frozen(eq=False)
class Lattice:
    order: Array  # the target's coordinate for each axis, outermost first; integers come before the rest
    axes: tuple[Axis, ...]
    tables: tuple[Array, ...]  # for axis k: what `place` needs, on the lattice of the axes before k
    log_densities: Array  # the log density of u, at the nodes

    @cached_property
    def coordinates(self) -> list[Array]:
        """The values x of each axis k, on the lattice of the axes up to k."""
        return [line_points(axis, table) for axis, table in zip(self.axes, self.tables, strict=True)]

    @cached_property
    def points(self) -> Array:
        """(nodes, dimension), in the target's order."""
        return mesh(self.coordinates)[:, np.argsort(self.order)]

    @cached_property
    def peak(self) -> float:
        return float(self.log_densities.max())

    @cached_property
    def root(self) -> Array:
        return np.exp((self.log_densities - self.peak) / ROOT)

    @cached_property
    def volumes(self) -> Array:
        return volume(self.axes)

    @cached_property
    def total(self) -> float:
        return float((raise_root(self.root) * self.volumes).sum())

    @cached_property
    def weights(self) -> Array:
        return raise_root(self.root) * self.volumes / self.total

    @property
    def log_integral(self) -> float:
        return self.peak + float(np.log(self.total))

    @cached_property
    def marginals(self) -> list[Array]:
        """For each k, the log density of the axes up to k."""
        marginals = [self.log_densities]
        for axis in self.axes[:0:-1]:
            top = np.maximum(marginals[0].max(axis=-1), -1e300)
            marginals.insert(0, top + np.log(np.exp(marginals[0] - top[..., None]) @ axis.weights))
        return marginals

    @property
    def log_densities_of_x(self) -> Array:
        """The log density of x, at the nodes."""
        lines = [(axis, table) for axis, table in zip(self.axes, self.tables, strict=True) if not axis.integer]
        return self.log_densities - sum(
            pad(log_slope(a.nodes, t[..., None]), self.log_densities.ndim) for a, t in lines
        )

    def line_masses(self, k: int) -> Array:
        """The share of the mass at each node of the axes before k."""
        return self.weights.sum(axis=tuple(range(k, len(self.axes))))

    def table_at(self, k: int, u: list[Array]) -> Array:
        outer = self.axes[:k]
        return interpolate(outer, self.tables[k], [axis.even(x) for axis, x in zip(outer, u, strict=False)])

    def place(self, u: list[Array]) -> Array:
        """The target's points (count, dimension) at lattice coordinates `u`."""
        points = np.empty((len(u[0]), len(u)))
        for k, axis in enumerate(self.axes):
            points[:, self.order[k]] = u[k] if axis.integer else place(u[k], self.table_at(k, u))
        return points

    def locate(self, x: Array) -> list[Array]:
        """The lattice coordinates of points (count, k) of the first k axes."""
        u: list[Array] = []
        for k, (axis, column) in enumerate(zip(self.axes, x.T, strict=False)):
            u.append(column if axis.integer else locate(column, self.table_at(k, self.clip(u))))
        return u

    def clip(self, u: list[Array]) -> list[Array]:
        return [np.clip(np.nan_to_num(x), *axis.nodes[[0, -1]]) for axis, x in zip(self.axes, u, strict=False)]

    def log_density(self, u: list[Array]) -> Array:
        """The interpolant, as a density of x."""
        (root,) = interpolate(self.axes, self.root[None], [a.even(x) for a, x in zip(self.axes, u, strict=True)])
        slopes = [log_slope(u[k], self.table_at(k, u)) for k, axis in enumerate(self.axes) if not axis.integer]
        return self.peak + np.log(raise_root(root)) - sum(slopes)


def line_points(axis: Axis, table: Array) -> Array:
    if axis.integer:
        return np.broadcast_to(axis.nodes, (*table.shape[1:], len(axis.nodes)))
    return place(axis.nodes, table[..., None])


def pad(values: Array, dimension: int) -> Array:
    """Values on the outer axes, ready to broadcast against a lattice of more."""
    return values.reshape(values.shape + (1,) * (dimension - values.ndim))


def mesh(coordinates: list[Array]) -> Array:
    """The nodes (count, k) of the first k axes. With no axes there is one node."""
    points = np.empty((*(coordinates[-1].shape if coordinates else ()), len(coordinates)))
    for k, x in enumerate(coordinates):
        points[..., k] = pad(x, len(coordinates))
    return points.reshape(-1, len(coordinates)) if coordinates else points[None]

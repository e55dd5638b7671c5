"""The distribution function of one coordinate: a weighted sum of those of the lines that run along it."""

from __future__ import annotations

import math

import numpy as np

from ...graph import Array
from ...runtime.frozen import frozen
from .axes import Axis, locate
from .cells import Cells, tilt
from .checks import faces
from .lattice import ROOT, Lattice, pad, raise_root
from .settings import Budgets, Gates

CELLS_PER_GAP = (4, 256)  # least and most
MAX_SHIFT = 0.25  # between neighbouring lines, in their scales; more, and the sum would rise in steps
GAPING_SHIFT = 1.5  # lines this far apart leave steps


@frozen
class Marginal:
    axis: Axis
    table: Array  # (rows, lines)
    edges: Array
    below: Array  # (lines, edges): the mass of each line up to each edge
    tilts: Array

    @classmethod
    def of(cls, lattice: Lattice, coordinate: int) -> Marginal | Pooled:
        k = list(lattice.order).index(coordinate)
        splits, steps = _splits(lattice, k)
        if steps.max(initial=0) > Gates.tolerance / 10:
            return Pooled.of(lattice, coordinate, int(steps.argmax()))
        axis, table, log_densities = lattice.axes[k], lattice.tables[k], lattice.marginals[k]
        root, volumes = np.exp((log_densities - log_densities.max()) / ROOT), np.ones(())
        for j, split in enumerate(splits):
            outer, weights = lattice.axes[j], lattice.axes[j].weights
            if split > 1:
                edges = outer.edges(split)
                u, weights = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
                root, table = outer.resample(root, j, u), outer.resample(table, j + 1, u)
            volumes = volumes[..., None] * weights
        edges = axis.edges(int(np.clip(Budgets.cells / 8 / root.size, *CELLS_PER_GAP)))
        density = raise_root(axis.resample(root, k, axis.gauss_points(edges))) * pad(volumes, k + 1)
        lower, upper = (density[..., start::2].reshape(volumes.size, -1) for start in (0, 1))
        below = np.pad(((lower + upper) * np.diff(edges)).cumsum(axis=1), [(0, 0), (1, 0)])
        table = table.reshape(len(table), volumes.size)
        tilts = np.clip(tilt(axis, np.diff(edges), lower, upper), -1, 1)
        return cls(axis, table, edges, below / below[:, -1].sum(), tilts)

    def cdf(self, t: Array) -> Array:
        """At a flat array of values."""
        size = max(1, Budgets.cells // 4 // len(self.below))
        return np.concatenate([self._cdf(t[start : start + size]) for start in range(0, max(len(t), 1), size)])

    def _cdf(self, t: Array) -> Array:
        u = np.floor(t)[None] + 0.5 if self.axis.integer else locate(t, self.table[..., None])
        cell = np.clip(self.edges.searchsorted(u) - 1, 0, len(self.edges) - 2)
        s = np.clip((u - self.edges[cell]) / (self.edges[cell + 1] - self.edges[cell]), 0, 1)
        line = np.arange(len(self.below))[:, None]
        start, end = self.below[line, cell], self.below[line, cell + 1]
        return (start + (end - start) * s * (1 + self.tilts[line, cell] * (s - 1))).sum(axis=0)


@frozen
class Pooled:
    """The same from low-discrepancy points, for a ridge too thin for its lines to overlap: `ridge_with_heavy_tails`."""

    values: Array
    below: Array

    @classmethod
    def of(cls, lattice: Lattice, coordinate: int, along: int) -> Pooled:
        """The ridge runs `along` an outer axis."""
        points, weights = Cells.of(lattice, along).spread(Budgets.cells // 8)
        order = np.argsort(points[:, coordinate])
        return cls(points[order, coordinate], weights[order].cumsum() - weights[order] / 2)

    def cdf(self, t: Array) -> Array:
        return np.interp(t, self.values, self.below, 0, 1)


def _splits(lattice: Lattice, k: int) -> tuple[list[int], Array]:
    """How many lines to put in each gap of each outer axis, so that neighbours overlap.

    Also the largest step that each axis leaves in the distribution function, where there is no room for so many.
    """
    table = lattice.tables[k]
    if not k or lattice.axes[k].integer:
        return [1] * k, np.zeros(k)
    masses = lattice.line_masses(k)
    wanted, shifts = np.ones(k), np.zeros((k, *masses.shape))
    for j, axis in enumerate(lattice.axes[:k]):
        if not axis.is_complete:
            shifts[j] = np.abs(np.gradient(table[0], axis=j)) / np.exp(table[1]) + np.abs(np.gradient(table[1], axis=j))
            # A wall puts a kink in each line's distribution function, and only many lines smooth that out.
            wanted[j] = max(2 if len(table) == 2 else 32, shifts[j][masses > 1e-6 * masses.max()].max() / MAX_SHIFT)
    room = 2 * Budgets.cells / CELLS_PER_GAP[0] / lattice.marginals[k].size
    while wanted.prod() > max(room, 1):
        wanted = np.maximum(wanted / 1.1, 1)
    splits = [math.floor(x) for x in wanted]
    steps = [faces(masses * (shift > splits[j] * GAPING_SHIFT), j).max() / splits[j] for j, shift in enumerate(shifts)]
    return splits, np.array(steps)

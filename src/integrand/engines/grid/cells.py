"""The interpolant cut into small cells, in each of which the density is linear along every axis.

A cell has the interpolant's mass and mean, so spreading points through it adds no variance.
"""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ...graph import Array
from ...numerics.density import low_discrepancy
from ...runtime.frozen import frozen
from .axes import Axis
from .checks import faces
from .lattice import Lattice, raise_root
from .settings import Budgets, Gates

CELLS_PER_AXIS = {1: 1024, 2: 60, 3: 32}  # at least


def tilt(axis: Axis, widths: Array, lower: Array, upper: Array) -> Array:
    """The t of the density 1 + t (2 s - 1), 0 < s < 1, from its values at the Gauss points.

    Where the density falls steeply, t passes 1 in size and the line would go negative.
    """
    spacing = np.sqrt((1 - axis.integer / widths**2) / 3)
    return (upper - lower) / np.maximum((upper + lower) * spacing, 1e-300) * (spacing > 0)


@frozen
class Cells:
    lattice: Lattice
    edges: list[Array]
    masses: Array
    densities: Array  # at the Gauss points: (2, cells) for each axis

    @classmethod
    def of(cls, lattice: Lattice, finer: int | None = None) -> Cells:
        """With smaller cells along the axis `finer`."""
        dimension = len(lattice.axes)
        edges = [_edges(lattice, k, k == finer) for k in range(dimension)]
        root = lattice.root
        for k, axis in enumerate(lattice.axes):
            root = axis.resample(root, k, axis.gauss_points(edges[k]).reshape(-1, 2).T.ravel())
        densities = masses = raise_root(root, out=root).reshape([n for x in edges for n in (2, len(x) - 1)])
        for k in range(dimension):
            masses = np.add(*np.moveaxis(masses, k, 0))
        masses *= reduce(np.multiply.outer, map(np.diff, edges))
        return cls(lattice, edges, masses / masses.sum(), densities)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        cumulative = self.masses.cumsum()
        chosen = cumulative.searchsorted(np.sort(rng.random(count)) * cumulative[-1], side="right")  # quicker in order
        rng.shuffle(chosen)
        cells = np.unravel_index(chosen, self.masses.shape)
        levels = 1 - rng.random((len(cells), count))
        tilts = np.clip(self._tilts(cells), -1, 1)
        return self._place(cells, 2 * levels / (1 - tilts + np.sqrt(np.square(1 - tilts) + 4 * tilts * levels)))

    def spread(self, count: int) -> tuple[Array, Array]:
        """Low-discrepancy points and their weights."""
        dimension = self.masses.ndim
        levels = [(np.arange(count) + 0.5) / count, *low_discrepancy(count, dimension - 1).T]
        cells, fractions, weights = [], [], np.ones(count)
        for k, level in enumerate(levels):
            marginal = faces(self.masses, k)
            widths = np.diff(self.lattice.axes[k].even(self.edges[k]))
            shares = np.sqrt(marginal * widths)  # halfway to even, so that the tails get points
            shares /= shares.sum()
            upper = shares.cumsum()
            cell = np.minimum(upper.searchsorted(level), len(shares) - 1)
            cells.append(cell)
            fractions.append(np.clip(1 - (upper[cell] - level) / shares[cell], 0, 1))
            weights /= shares[cell]
        weights *= self.masses[tuple(cells)]
        for tilts, fraction in zip(self._tilts(tuple(cells)), fractions, strict=True):
            # An exponential through the same two values does better in a steep tail.
            rate = np.sqrt(3) * np.arctanh(np.clip(tilts / np.sqrt(3), -0.999, 0.999))
            weights *= np.exp(rate * (2 * fraction - 1)) / np.cosh(rate / np.sqrt(3))
        return self._place(tuple(cells), np.array(fractions)), weights / weights.sum()

    def _tilts(self, cells: tuple[Array, ...]) -> list[Array]:
        """Those of the given cells, along each axis."""
        dimension = len(cells)
        sides = np.indices((2,) * dimension, sparse=True)
        corners = self.densities[
            tuple(x for side, cell in zip(sides, cells, strict=True) for x in (side[..., None], cell))
        ]
        halves = (np.moveaxis(corners, k, 0).reshape(2, 2**dimension // 2, -1).sum(axis=1) for k in range(dimension))
        return [
            tilt(axis, np.diff(edges)[cell], *half)
            for axis, edges, cell, half in zip(self.lattice.axes, self.edges, cells, halves, strict=True)
        ]

    def _place(self, cells: tuple[Array, ...], fractions: Array) -> Array:
        u = []
        for axis, edges, cell, fraction in zip(self.lattice.axes, self.edges, cells, fractions, strict=True):
            low, high = edges[cell], edges[cell + 1]
            x = low + fraction * (high - low)
            u.append(np.clip(np.round(x), low + 0.5, high - 0.5) if axis.integer else x)
        return self.lattice.place(u)


def _edges(lattice: Lattice, k: int, is_finer: bool) -> Array:
    """The edges of the cells along axis k, over the part of it that has mass."""
    axis, dimension = lattice.axes[k], len(lattice.axes)
    least = 3 if is_finer else 2 if lattice.log_densities.size * 2**dimension <= Budgets.cells else 1
    edges = axis.edges(max(least, math.ceil(CELLS_PER_AXIS[dimension] / len(axis.nodes))))
    first, last = np.flatnonzero(faces(lattice.weights, k) > Gates.negligible**2)[[0, -1]]
    low, high = axis.nodes.take([first - 1, last + 1], mode="clip")
    return edges[max(edges.searchsorted(low) - 1, 0) : edges.searchsorted(high) + 1]

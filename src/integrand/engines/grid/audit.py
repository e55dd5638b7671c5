"""Mass that a finished lattice lacks, as shown by points that it did not choose.

Each line follows one bump, so lines that keep to one branch of a forked ridge look perfect to their own review, as do
those that pass beside a plateau.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import graph as g
from ...graph import Array
from ...numerics.density import LogDensity, low_discrepancy, rounding_error
from ...numerics.gaussian import Gaussian
from ...numerics.settings import Search
from ...numerics.surface import Mode
from ...numerics.target import Target
from ...runtime.frozen import frozen
from .axes import ORDER
from .lattice import Lattice
from .result import Grid
from .settings import Budgets, Gates, Placing


@frozen
class Witnesses:
    """An importance sample. Its weights are shares of the mass that is under audit."""

    points: Array
    log_densities: Array
    weights: Array

    def __getitem__(self, kept: Array) -> Witnesses:
        return Witnesses(self.points[kept], self.log_densities[kept], self.weights[kept])

    def __add__(self, other: Witnesses) -> Witnesses:
        return Witnesses(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def mass(self) -> float:
        return float(self.weights.sum())

    def missed_by(self, lattices: Sequence[Lattice]) -> Witnesses:
        """Those at which the interpolants have far too little."""
        if not len(self.weights):
            return self
        seen = np.logaddexp.reduce([_seen(lattice, self.points) for lattice in lattices])
        return self[~(seen > self.log_densities - Search.deep_valley)]

    def as_mode(self, least_scale: Array) -> Mode[Gaussian]:
        """Somewhere to put a lattice for them. It need not be a maximum."""
        shares = np.sqrt(self.weights) / np.sqrt(self.weights).sum()
        centre = shares @ self.points
        scale = np.maximum(np.sqrt(shares @ (self.points - centre) ** 2), least_scale)
        return Mode(Gaussian.diagonal(centre, scale), float(shares @ self.log_densities), False)


def overlooked(lattice: Lattice, earlier: Lattice) -> Witnesses:
    """From the nodes of an earlier lattice, which cost no evaluations: `forked_ridge`."""
    weights, count = earlier.weights.ravel(), Budgets.witnesses // 4
    chances = np.sqrt(weights) / np.sqrt(weights).sum()
    sample = chances.cumsum().searchsorted((np.arange(count) + 0.5) / count) % len(weights)
    shares = np.exp(min(earlier.log_integral - lattice.log_integral, 0)) * weights[sample] / chances[sample] / count
    return Witnesses(earlier.points[sample], earlier.log_densities_of_x.ravel()[sample], shares).missed_by([lattice])


@np.errstate(all="ignore")
def census(
    target: Target, density: LogDensity, grid: Grid, count: int = Budgets.witnesses, floor: float = 0
) -> Witnesses:
    """From fresh points, spread far more widely than the grid, that weigh more than `floor`. Integers get none."""
    if not count or any(block.integer_range for block in target.blocks):
        return Witnesses(np.empty((0, target.dimension)), np.empty(0), np.empty(0))
    points, proposal = _scattered(target, grid, count)
    log_densities = density(points)
    found = Witnesses(points, log_densities, np.exp(log_densities - grid.log_integral) / proposal / count)
    found = found[found.weights > floor].missed_by(grid.lattices)
    return found[(rounding_error(target, found.points) < Search.shallow_valley) & (found.log_densities < np.inf)]


@np.errstate(all="ignore")
def along_ridges(grid: Grid, rungs: Array) -> Witnesses:
    """From the `rungs` of tails that were followed outwards. Their weights are rough."""
    found = Witnesses(rungs[:, :-2], rungs[:, -2], np.exp(rungs[:, -1] - grid.log_integral))
    return found[found.weights > 0].missed_by(grid.lattices)


def _scattered(target: Target, grid: Grid, count: int) -> tuple[Array, Array]:
    """Points, and their density. Each coordinate is Cauchy about the mode, about its prior, or in its magnitude."""
    is_real = np.concatenate([[g.bounds(x.value) == (-np.inf, np.inf)] * x.size for x in target.blocks])
    width = 3 * (grid.weights @ np.sqrt(np.abs(grid.points - grid.mode))) ** 2
    centres, scales = np.array([grid.mode, target.start, target.start]), np.array([width, *[target.scales] * 2])
    # Any other coordinate is a logarithm already.
    is_logged = np.array([[False], [False], [True]]) & is_real
    levels, kinds = np.modf(3 * low_discrepancy(count, target.dimension))
    chosen = kinds.astype(int), np.arange(target.dimension)
    z = np.tan(np.pi * (levels - 0.5))
    points = centres[chosen] + scales[chosen] * np.where(is_logged[chosen], np.sinh(Placing.magnitudes * z), z)
    z = (points[:, None] - centres) / scales
    slopes = np.where(is_logged, Placing.magnitudes * np.hypot(1, z), 1)
    z = np.where(is_logged, np.arcsinh(z) / Placing.magnitudes, z)
    return points, (1 / (np.pi * (1 + z * z) * scales * slopes)).mean(axis=1).prod(axis=1)


def _seen(lattice: Lattice, points: Array) -> Array:
    """The log of the interpolant. Other checks answer for walls, and for lines that die out where walls meet."""
    x = points[:, lattice.order]
    u = lattice.locate(x)
    inside = lattice.clip(u)
    near = lattice.axes[0].nodes.searchsorted(inside[0]) + np.arange(-ORDER // 2, ORDER // 2)[:, None]
    neighbours = (lattice.marginals[0] > -np.inf).take(near, mode="clip")
    is_excused = neighbours.any(axis=0) & ~neighbours.all(axis=0)
    for k, table in enumerate(lattice.tables):
        if len(table) > 2:
            _, log_scale, *walls = lattice.table_at(k, inside)
            is_excused |= (np.abs(x[:, k] - walls) < 10 * Gates.tolerance * np.exp(log_scale)).any(axis=0)
    seen = np.where(np.equal(u, inside).all(axis=0), lattice.log_density(inside), -np.inf)
    return np.where(is_excused, np.inf, seen)

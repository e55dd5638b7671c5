"""What quadrature returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np

from ...graph import Array
from ...numerics.density import bisected
from ...runtime.frozen import frozen
from .axes import Axis
from .cells import Cells
from .lattice import Lattice
from .marginal import Marginal, Pooled
from .settings import Gates


@frozen(eq=False)
class Grid:
    """A density of one to three coordinates, integrated: one lattice for each well-separated mode."""

    lattices: tuple[Lattice, ...]
    error: float  # of the log integral
    mode: Array  # to a small part of a standard deviation; with integer coordinates, the highest node
    evaluations: int
    _marginals: dict[int, list[Marginal | Pooled]] = field(default_factory=dict, repr=False)

    @cached_property
    def log_integral(self) -> float:
        return float(np.logaddexp.reduce([lattice.log_integral for lattice in self.lattices]))

    @cached_property
    def points(self) -> Array:
        """The nodes that have any mass, (count, dimension)."""
        return np.concatenate([lattice.points[lattice.weights.ravel() > 0] for lattice in self.lattices])

    @cached_property
    def weights(self) -> Array:
        pairs = zip(self._shares, self.lattices, strict=True)
        return np.concatenate([share * lattice.weights[lattice.weights > 0] for share, lattice in pairs])

    @property
    def description(self) -> str:
        sizes = " and ".join(" × ".join(f"{n:,}" for n in lattice.log_densities.shape) for lattice in self.lattices)
        grids = "a grid" if len(self.lattices) == 1 else "a grid about each mode,"
        return (
            f"Summed over {grids} of {sizes} points, placed and spaced to follow the density ({self.evaluations:,} "
            f"evaluations in all); the error in the log integral is estimated to be under {self.error:.1g}."
        )

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Independent draws (count, dimension) from the interpolated density."""
        with np.errstate(all="ignore"):
            if len(self.lattices) == 1:
                return self._cells[0].draw(rng, count)
            chosen = rng.choice(len(self.lattices), size=count, p=self._shares)
            draws = np.empty((count, len(self.mode)))
            for i, cells in enumerate(self._cells):
                draws[chosen == i] = cells.draw(rng, int(np.sum(chosen == i)))
            return draws

    def refined(self, count: int) -> tuple[Array, Array]:
        """About `count` low-discrepancy points that reach far into the tails, and weights that sum to one."""
        counts = np.ceil(count * np.sqrt(self._shares) / np.sqrt(self._shares).sum()).astype(int)
        with np.errstate(all="ignore"):
            points, weights = zip(*(cells.spread(n) for cells, n in zip(self._cells, counts, strict=True)), strict=True)
        return np.concatenate(points), np.concatenate([s * w for s, w in zip(self._shares, weights, strict=True)])

    def cdf(self, axis: int, t: Any) -> Array:
        """The probability that coordinate `axis` is at most `t`."""
        t = np.asarray(t, dtype=float)
        with np.errstate(all="ignore"):
            if axis not in self._marginals:
                self._marginals[axis] = [Marginal.of(lattice, axis) for lattice in self.lattices]
            parts = np.array([marginal.cdf(t.ravel()) for marginal in self._marginals[axis]])
        return np.clip(self._shares @ parts, 0, 1).reshape(t.shape)[()]

    def quantile(self, axis: int, q: Any) -> Array:
        """The least value of coordinate `axis` whose `cdf` reaches `q`."""
        q = np.asarray(q, dtype=float)
        integer = self.lattices[0].axes[list(self.lattices[0].order).index(axis)].integer
        levels = (q - integer * Gates.negligible * q * (1 - q)).reshape(-1, 1)  # a level may fall exactly on a step
        values, centre = self.points[:, axis], self.mode[axis]
        scale = float(np.median(np.abs(values - centre))) * 1e-6 or 1.0
        low, high = np.arcsinh((np.array([values.min(), values.max()]) - centre) / scale)
        start, gap = np.full(len(levels), low), np.full(len(levels), high - low)
        bits = 42 if integer else 21  # a smooth function is then straight enough to interpolate

        def cdf(t: Array) -> Array:
            return self.cdf(axis, centre + scale * np.sinh(t))

        below, step = bisected(lambda t: cdf(t) < levels, start, gap, bits), (high - low) / 2**bits
        before, after = cdf(np.array([below, below + step]))
        share = np.clip((levels[:, 0] - before) / np.maximum(after - before, np.finfo(float).tiny), 0, 1)
        result = centre + scale * np.sinh(below + share * step)
        return (np.round(result) if integer else result).reshape(q.shape)[()]

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"error": np.array(self.error), "mode": self.mode, "evaluations": np.array(self.evaluations)}
        for i, lattice in enumerate(self.lattices):
            arrays |= {f"order_{i}": lattice.order, f"heights_{i}": lattice.log_densities}
            for k, (axis, table) in enumerate(zip(lattice.axes, lattice.tables, strict=True)):
                arrays |= {f"nodes_{i}_{k}": axis.nodes, f"anchor_{i}_{k}": axis.anchor, f"table_{i}_{k}": table}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Grid:
        def lattice(i: int) -> Lattice:
            keys = [f"{i}_{k}" for k in range(len(arrays["mode"]))]
            axes = tuple(Axis(arrays[f"nodes_{key}"], arrays[f"anchor_{key}"]) for key in keys)
            tables = tuple(arrays[f"table_{key}"] for key in keys)
            return Lattice(arrays[f"order_{i}"], axes, tables, arrays[f"heights_{i}"])

        lattices = tuple(lattice(i) for i in range(sum(key.startswith("order_") for key in arrays)))
        return cls(lattices, float(arrays["error"]), arrays["mode"], int(arrays["evaluations"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Grid.from_arrays, (self.to_arrays(),)

    @cached_property
    def _shares(self) -> Array:
        shares = np.exp([lattice.log_integral - self.log_integral for lattice in self.lattices])
        return shares / shares.sum()

    @cached_property
    def _cells(self) -> list[Cells]:
        return [Cells.of(lattice) for lattice in self.lattices]

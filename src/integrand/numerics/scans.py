"""Lines along which to look for other modes: rays that lead away from a known one, and scans that cover the prior."""

from __future__ import annotations

import math
from itertools import permutations

import numpy as np

from ..graph import Array
from ..runtime.errors import UnreliableFitError
from .density import LogDensity
from .gaussian import Gaussian
from .settings import Search
from .starts import compass, directions
from .target import Target


class Scanner:
    """Finds the local maxima along lines through a mode. `reserve` is the points left for finer scans, if any."""

    def __init__(self, density: LogDensity, target: Target, reserve: float | None, rng: np.random.Generator) -> None:
        self.density, self.target, self.reserve, self.rng = density, target, reserve, rng

    def maxima(self, around: Gaussian, on_rays: float, on_scans: float) -> tuple[Array, Array]:
        """The points and their log densities, from about so many points on rays and on scans."""
        centre, columns = around.centre, self.target.few_coordinates
        count = int(on_scans / max(len(columns), 1))
        columns = columns if count >= Search.few_coordinates else columns[:0]
        levels = (np.arange(count) + 0.5) / max(count, 1)
        rays, scans = self._rays(around, on_rays), [self._scan(centre, column, levels) for column in columns]
        sizes = [x[..., 0].size for x in (*rays, *scans)]
        values = self.density(np.concatenate([x.reshape(-1, len(centre)) for x in (*rays, *scans)]))
        along = np.split(values, np.cumsum(sizes)[:-1])
        found = [_local_maxima(x, each.reshape(x.shape[:2])) for x, each in zip(rays, along, strict=False)]
        for column, line, each in zip(columns, scans, along[len(rays) :], strict=True):
            found.append(_local_maxima(*self._resolved(centre, column, levels, line, each)))
        points, values = map(np.concatenate, zip(*found, strict=True))
        return points, values

    def _rays(self, around: Gaussian, budget: float) -> list[Array]:
        """Arrays of (lines, points, dimension)."""
        size, centre = self.target.dimension, around.centre
        least = round(math.log2(Search.ray_reach))  # points on a ray, each twice as far out as the last
        is_few = size <= Search.few_dimensions
        ways = compass(size) if is_few else directions(max(int(budget / least), 2), size, self.rng)
        radii = np.geomspace(1, Search.ray_reach, max(int(budget / len(ways)), least))
        # Symmetries put modes at mirror images and with labels switched, however many standard deviations away.
        flips = centre - 2 * centre * self.target.few_axes if size > 1 else ()
        images = np.array([-centre, self.target.start, *flips, *(list(permutations(centre))[1:] if is_few else ())])
        toward = centre + 2.0 ** np.arange(-2, 3)[:, None] * (images - centre)[:, None]
        return [around.place(radii[:, None] * ways[:, None]), toward]

    def _at_levels(self, centre: Array, column: int, levels: Array) -> Array:
        """The centre, with one coordinate at quantiles of its prior. They are Cauchy's, since its spread is rough."""
        line = np.tile(centre, (len(levels), 1))
        line[:, column] = self.target.start[column] + self.target.scales[column] * np.tan(np.pi * (levels - 0.5))
        return line

    def _scan(self, centre: Array, column: int, levels: Array) -> Array:
        line = self._at_levels(centre, column, levels)
        line[np.abs(line[:, column] - centre[column]).argmin()] = centre  # so that it is its own maximum
        return line

    def _resolved(self, centre: Array, column: int, levels: Array, line: Array, values: Array) -> tuple[Array, Array]:
        """The scan, with points added wherever it zigzags, as a periodogram does: `period_beside_a_weaker_one`."""
        while self.reserve is not None and len(gaps := _zigzags(levels, values)):
            widths = np.diff(levels)[gaps]
            if 3 * len(gaps) > self.reserve:
                if widths.sum() > 1 / 4 and self.target.given is None:
                    raise self._too_rough(column)
                break
            added = (levels[gaps, None] + widths[:, None] * np.array([1, 2, 3]) / 4).ravel()
            points, self.reserve = self._at_levels(centre, column, added), self.reserve - len(added)
            order = np.argsort(levels := np.concatenate([levels, added]))
            line, values = np.vstack([line, points])[order], np.concatenate([values, self.density(points)])[order]
            levels = levels[order]
        return line[None], values[None]

    def _too_rough(self, column: int) -> UnreliableFitError:
        name = next(x.name for x in self.target.small_blocks if x.coordinates.start <= column < x.coordinates.stop)
        return UnreliableFitError(
            f"The density has more peaks along {name} than the search for modes can look at, so the highest may be "
            f"missed. Give {name} a narrower prior, or say where its peak is with init=."
        )


def _zigzags(levels: Array, values: Array) -> Array:
    """The gaps near two turns that come too close together to have been resolved, outside the prior's far tails."""
    rises = np.diff(values)
    is_turn = (rises[1:] * rises[:-1] < 0) & (np.abs(rises[1:] - rises[:-1]) > 1) & np.isfinite(rises[1:] + rises[:-1])
    if np.count_nonzero(is_turn) < 2:
        return np.zeros(0, int)
    is_crowded = np.convolve(is_turn, np.ones(3))[1:-1] >= 2
    is_near = np.convolve(is_crowded, np.ones(6))[2:-2] > 0
    return np.flatnonzero(is_near & (np.abs(levels[1:] - 0.5) < 0.485) & (np.diff(levels) > 1e-9))


def _local_maxima(lines: Array, values: Array) -> tuple[Array, Array]:
    """The points at which the density, having risen along a line, stops rising; and their log densities."""
    is_top = values[:, 1:] > values[:, :-1] + 1e-6 * (1 + np.abs(values[:, 1:]))
    is_top[:, :-1] &= values[:, 1:-1] >= values[:, 2:]
    return lines[:, 1:][is_top], values[:, 1:][is_top]

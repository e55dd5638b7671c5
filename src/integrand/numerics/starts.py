"""Points from which to search for modes: about the prior, and wherever the density rises away from a known mode."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

from ..graph import Array
from ..graph.patterns import ode_solves
from ..runtime.errors import ModelError
from .density import LogDensity
from .settings import Search
from .target import Target

# Of dispersed starts, in the prior's spread. At 1 alone, a narrow second mode of a vector too long to scan is missed.
RADII = np.array([1.0, 2.0, 5.0, 20.0])
WILD_FALL = 10  # an ODE's start may lie this many times further below the mode than the priors' guess does
VALLEY_PROBES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])[:, None]  # shares of the way between two points


class NoStartError(ModelError):
    """The density was zero, or not a number, wherever the search looked. `point` is the first place it tried."""

    def __init__(self, message: str, point: Array | None = None) -> None:
        super().__init__(message)
        self.point = point


@cache
def compass(dimension: int) -> Array:
    """Unit vectors along the axes and all the diagonals."""
    directions = np.array([x for x in product((-1.0, 0.0, 1.0), repeat=dimension) if any(x)])
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def directions(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Random directions, many with one sign or in order: constraints ask for those, and chance seldom gives them."""
    z = rng.standard_normal((count, dimension))
    z[::4] = np.abs(z[::4])
    z[::8] = np.sort(z[::8])
    z[::16] = z[::16, ::-1]
    z[1::8] = np.sort(z[1::8])
    return z * rng.choice([-1.0, 1.0], (count, 1))


def near_the_guess(density: LogDensity, target: Target, rng: np.random.Generator) -> Array | None:
    """A point of positive density at or about the priors' guess. The guess itself may be a saddle, by symmetry."""
    guess, size = target.start, target.dimension
    if size <= Search.few_dimensions:
        points = guess + (np.append(0.1, RADII)[:, None, None] * compass(size)).reshape(-1, size)
        points = np.vstack([points, guess])
        values = density(points)
        return points[values.argmax()] if values.max() > -np.inf else None
    nearby = guess + 0.1 * np.minimum(target.scales, 1) * rng.standard_normal((1, size))
    floor = density(guess[None])[0] - Search.hopeless * size  # in a long random walk, small moves add up to an overflow
    (point,) = retreated(density, nearby, guess, floor)
    return point if density(point[None])[0] > -np.inf else None


def rescued(density: LogDensity, target: Target, rng: np.random.Generator) -> Array:
    """A point of positive density, sought on every scale about a guess that has none."""
    size, scales = target.dimension, Search.every_scale
    for radii in scales[np.abs(np.log(scales)).argsort()].reshape(-1, 4):
        ways = directions(max(Search.few_coordinates**2 // size, Search.few_coordinates), size, rng)
        ways = np.vstack([ways, compass(size)]) if size <= Search.few_dimensions else ways
        points = (target.start + radii[:, None, None] * target.scales * ways).reshape(-1, size)
        if (values := density(points)).max() > -np.inf:
            return points[values.argmax()]
    raise NoStartError(
        "The posterior density is zero at every point tried. Check that the priors and constraints allow the data, "
        "or pass init= with values that they allow.",
        target.starts[0],
    )


def dispersed(density: LogDensity, target: Target, anchor: Array, rng: np.random.Generator) -> Array:
    """Opposite pairs about the priors' guess. In many dimensions they stay near: one absurd value spoils a start."""
    radii = RADII ** min(1, math.sqrt(Search.climbs / target.dimension))
    floor = -np.inf
    if ode_solves([target.log_density]):  # at wild rates each solve takes thousands of steps, as in Lotka-Volterra
        best, guessed = density(np.array([anchor, target.start]))
        radii, floor = np.minimum(radii, RADII[1]), best - WILD_FALL * (max(best - guessed, 0) + target.dimension)
    moves = radii[:, None] * target.scales * rng.standard_normal((len(radii), target.dimension))
    return retreated(density, target.start + np.concatenate([moves, -moves]), anchor, floor)


def retreated(density: LogDensity, points: Array, anchor: Array, floor: float) -> Array:
    """Each point, or else its mirror image in the anchor, ever closer, until its log density is above the floor."""
    points, pending = points.copy(), np.arange(len(points))
    for attempt in range(3 * Search.climbs):
        pending = pending[density(points[pending]) <= floor]
        if not len(pending):
            break
        points[pending] = anchor - (points[pending] - anchor) / (3 if attempt % 2 else 1)
    points[pending] = anchor
    return points


def stepped_across(density: LogDensity, points: Array, steps: Array) -> tuple[Array, Array]:
    """Each point after a Newton step along each of `steps`, where that raises it; and the log densities.

    At a start for a peak's position, only a step in its amplitude shows whether the data have a peak there:
    `dip_in_a_long_spectrum`.
    """
    trials = points[:, None] + np.concatenate([0 * steps[:1], steps, -steps])
    values = density(trials)
    centre, (ahead, behind) = values[:, :1], np.split(values[:, 1:], 2, axis=1)
    lengths = np.clip(np.nan_to_num((ahead - behind) / (2 * np.abs(2 * centre - ahead - behind))), -10, 10)
    leaps = points + np.where(np.isfinite(ahead + behind), lengths, 0) @ steps
    trials, values = np.hstack([trials, leaps[:, None]]), np.hstack([values, density(leaps)[:, None]])
    return trials[np.arange(len(points)), values.argmax(axis=1)], values.max(axis=1)


def beyond_valleys(density: LogDensity, points: Array, values: Array, known: Array, levels: Array) -> Array:
    """The points, highest first, that a valley parts from the nearest higher point, the `known` ones included.

    This is the nearest-better clustering of Preuss (2010), with a test for a valley in place of its rule of thumb.
    """
    values = np.where((points[:, None] == known).all(axis=2).any(axis=1), -np.inf, values)
    best = np.argsort(-values)[: min(Search.redoubling * Search.climbs, np.count_nonzero(values > -np.inf))]
    points, values = points[best], values[best]
    if not len(points):
        return points
    others, ranks = np.vstack([known, points]), np.concatenate([levels + Search.shallow_valley, values])
    units = (others - others.mean(axis=0)) / np.maximum(others.std(axis=0), np.finfo(float).tiny)
    gaps = np.square(units).sum(axis=1) - 2 * units[len(known) :] @ units.T
    is_higher = ranks > values[:, None]
    is_higher[:, len(known) :] = np.tri(len(points), k=-1, dtype=bool)
    nearest = others[np.where(is_higher, gaps, np.inf).argmin(axis=1)]
    between = density(points[:, None] + VALLEY_PROBES[::3] * (nearest - points)[:, None])
    return points[(between.min(axis=1) < values - Search.shallow_valley) | ~is_higher.any(axis=1)]


def is_joined(density: LogDensity, ends: Array, levels: Sequence[float], depth: float) -> bool:
    """Whether the straight way between two points has no valley of the given depth."""
    values = np.concatenate([levels[:1], density(ends[0] + VALLEY_PROBES * (ends[1] - ends[0])), levels[1:]])
    rims = np.minimum(np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1])
    return bool((values > rims - depth).all())

"""Newton's method by finite differences, from many starts at once and in any units.

Each climber carries a basis that it keeps whitening by the curvature it measures, so its differences are always taken
over a fraction of a standard deviation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import count

import numpy as np

from ..graph import Array
from ..runtime.frozen import frozen
from .density import LogDensity
from .gaussian import Gaussian, principal_axes
from .settings import Newton, Search
from .surface import Ascent, Mode, Surface
from .target import Target

Gradient = Callable[[Array], tuple[Array, Array]]  # from points to their log densities and gradients


@frozen
class Climbers:
    """The state of many climbs, in arrays that each step writes to."""

    points: Array  # (count, dimension)
    log_densities: Array
    bases: Array  # (count, dimension, moving directions); basis @ basis.T estimates the covariance
    converged: Array
    gains: Array  # in log density, at the last step


class Batched(Surface[Gaussian]):
    """The back end for a few dimensions, which needs only values of the density and takes them in batches."""

    def __init__(self, target: Target, log_density: LogDensity, cost: float, resolution: float) -> None:
        self.target, self.log_density, self.cost, self.resolution = target, log_density, cost, resolution
        self.disperses = target.dimension > Search.few_dimensions

    def __call__(self, points: Array) -> Array:
        return self.log_density(points)

    def first_mode(self, start: Array) -> Mode[Gaussian]:
        scales = Gaussian.diagonal(start, np.maximum(1, Search.short_step * np.abs(start)))
        is_given = start is self.target.given
        return self.measure(self.climb(start[None], scales.scaled(Search.short_step**is_given), -np.inf)[0], ())

    def climb(self, starts: Array, scales: Gaussian, floor: float) -> list[Ascent]:
        iterations = count()

        def is_futile(state: Climbers) -> Array:
            return (state.log_densities < floor) & (next(iterations) >= 2 * Newton.patience)

        ends = climb(self, starts, np.repeat(scales.basis[None], len(starts), axis=0), abandon=is_futile)
        found = zip(starts, ends.points, ends.log_densities, ends.converged, ends.bases, strict=True)
        return [ascent for each in found if (ascent := Ascent(*each)).has_converged or ascent.log_density > floor]

    def measure(self, ascent: Ascent, known: Sequence[Mode[Gaussian]]) -> Mode[Gaussian]:
        if ascent.has_converged and ascent.basis is not None:
            return Mode(Gaussian.from_basis(ascent.point, ascent.basis), ascent.log_density, True)
        # A wall or a plateau has no curvature to go by.
        point, log_density, unit = ascent.point, ascent.log_density, np.eye(len(ascent.point))
        widths = reaches(self, point[None], np.array([log_density]), unit[None])[0].max(axis=0)
        if np.isinf(widths).any():
            return Mode(Gaussian.diagonal(point, np.minimum(widths, Search.every_scale[-1])), log_density, False)
        again = climb(self, point[None], np.diag(widths)[None], iterations=2 * Newton.patience)
        if again.converged[0]:
            return Mode(Gaussian.from_basis(again.points[0], again.bases[0]), again.log_densities[0], True)
        return Mode(Gaussian.diagonal(point, widths), log_density, False)


def climb(
    log_density: LogDensity,
    points: Array,
    bases: Array,
    tolerance: Array | float = 0.1,
    iterations: int = Newton.iterations,
    abandon: Callable[[Climbers], Array] | None = None,
    gradient: Gradient | None = None,
) -> Climbers:
    """Climb within the span of each basis, until a Newton step is shorter than `tolerance` standard deviations.

    A `gradient` makes the points needed for each step linear in the dimension, where they would be quadratic.
    """
    count = len(points)
    state = Climbers(
        points.copy(), np.full(count, -np.inf), bases.copy(), np.zeros(count, dtype=bool), np.full(count, np.inf)
    )
    active, stalls, squares = np.arange(count), np.zeros(count), np.full(count, tolerance**2)
    for _ in range(iterations):
        _iterate(log_density, gradient, state, active, squares[active])
        stalls = np.where(state.gains > squares / 10, 0, stalls + 1)
        going = ~state.converged & (stalls < Newton.patience)
        active = active[(going if abandon is None else going & ~abandon(state))[active]]
        if not len(active):
            break
    if bases.shape[2] > 1 and (done := np.flatnonzero(state.converged)).size:
        # Along a flat ridge the basis grows until rounding error passes for curvature.
        lengths = np.linalg.norm(state.bases[done], axis=2, keepdims=True)
        state.converged[done] = np.linalg.cond(state.bases[done] / np.where(lengths > 0, lengths, 1)) < 1e12
    return state


def reaches(log_density: LogDensity, points: Array, values: Array, directions: Array) -> Array:
    """How far each point can move down and up each of its directions (count, dimension, k) and lose less than 1.

    The result is (count, 2, k), to a factor of two. It measures modes that have no curvature to go by.
    """
    offsets = Search.every_scale[:, None, None, None, None] * np.stack([-directions.mT, directions.mT], axis=1)
    near = log_density(points[:, None, None] + offsets) > values[:, None, None] - 1
    return np.where(near.all(axis=0), np.inf, Search.every_scale[np.maximum(near.argmin(axis=0) - 1, 0)])


def measure(log_density: LogDensity, gradient: Gradient | None, points: Array, bases: Array) -> tuple[Array, ...]:
    """Nearby points and their log densities; then the slope and minus the Hessian, in each basis."""
    count, _, size = bases.shape
    if gradient is None:
        offsets, to_slope, to_curvature = _stencil(size)
        trials = points[:, None] + offsets @ bases.mT
        values = log_density(trials)
        rises = values - values[:, :1]
        return trials, values, rises @ to_slope, (rises @ to_curvature).reshape(count, size, size)
    trials = (
        points[:, None]
        + Newton.difference / 2 * np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size)]) @ bases.mT
    )
    values, slopes = gradient(trials)
    slopes = np.where(np.isfinite(values)[..., None], slopes, np.nan) @ bases
    bends = (slopes[:, size + 1 :] - slopes[:, 1 : size + 1]) / Newton.difference
    return trials, values, slopes[:, 0], (bends + bends.mT) / 2


def _iterate(
    log_density: LogDensity, gradient: Gradient | None, state: Climbers, active: Array, least_decrements: Array
) -> None:
    points, bases = state.points[active], state.bases[active]
    trials, values, slopes, bends = measure(log_density, gradient, points, bases)
    usable = np.isfinite(bends.sum(axis=(1, 2)) + slopes.sum(axis=1))
    slopes[~usable], bends[~usable] = 0, 0
    # Far down a slope, one standard deviation is lost in the density's rounding, so the density is tempered.
    tempering = np.fmax(np.spacing(np.abs(values[:, :1])) * Newton.trusted_condition, 1)
    slopes, (curvatures, rotations) = slopes / tempering, principal_axes(bends / tempering[..., None])
    # A curvature far below the largest is lost in the differences' error, and waits for a better basis.
    floor = np.maximum(Newton.trusted_condition**-2, 1e-10 * np.abs(curvatures).max(axis=1, keepdims=True))
    widths = np.maximum(np.abs(curvatures), floor) ** -0.5
    whitened = (slopes[:, None] @ rotations)[:, 0] * widths
    rotated, decrements = bases @ rotations, np.square(whitened).sum(axis=1)
    steps = (rotated @ (whitened * widths)[..., None])[..., 0]
    rescaled = rotated * np.maximum(widths, 1 / Newton.trusted_condition)[:, None]
    state.bases[active] = np.where(usable[:, None, None], rescaled, bases / 10)  # they reached into zero density

    settled = (np.abs(np.log(curvatures)) < np.log(Newton.trusted_condition) / 2).all(axis=1)
    state.converged[active] = done = settled & (decrements < least_decrements) & (tempering[:, 0] == 1)
    if not done.all():
        line = points[:, None] + np.array(Newton.step_lengths)[:, None] * steps[:, None]
        trials = np.concatenate([trials, line], axis=1)
        along = log_density(line)
        # A step that crosses a valley may land on another mode, or where rounding error only looks like one.
        has_fallen = np.logical_or.accumulate(along < np.maximum.accumulate(along, axis=1) - Search.deep_valley, axis=1)
        values = np.concatenate([values, np.where(has_fallen, -np.inf, along)], axis=1)
    best = np.arange(len(active)), values.argmax(axis=1)
    state.points[active] = np.where(done[:, None], points + steps, trials[best])
    state.log_densities[active] = np.where(done, values[:, 0] + decrements / 2, values[best])
    state.gains[active] = state.log_densities[active] - values[:, 0]


@cache
def _stencil(dimension: int) -> tuple[Array, Array, Array]:
    """Offsets, and the matrices that take the rises there to the gradient and to minus the Hessian."""
    unit = np.eye(dimension)
    rows, columns = np.triu_indices(dimension, 1)
    half = np.concatenate([unit, unit[rows] + unit[columns]])
    slope = np.concatenate([unit, np.zeros((len(rows), dimension))]) / (2 * Newton.difference)
    second = np.zeros((len(half), dimension, dimension))
    second[:dimension] = unit[:, :, None] * unit[:, None, :] * 2 - (unit[:, :, None] + unit[:, None, :]) / 2
    pairs = np.arange(dimension, len(half))
    second[pairs, rows, columns] = second[pairs, columns, rows] = 0.5
    second = -second.reshape(len(half), -1) / Newton.difference**2
    parts = (Newton.difference * half, -1), (slope, -1), (second, 1)
    offsets, to_slope, to_curvature = (np.concatenate([0 * x[:1], x, sign * x]) for x, sign in parts)
    return offsets, to_slope, to_curvature

"""Tail indices: the a in P(|value| > t) ~ t^-a. The k-th moment exists only if a > k, and a <= 0 is improper.

From a density, a coordinate is pushed out along a ladder of distances, rung by rung, with the others integrated out
by Laplace's method about the ridge, and the index is read from the slope of that marginal.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import graph as g
from ..graph import Array
from ..runtime.blas import one_blas_thread
from ..runtime.frozen import frozen
from ..runtime.random import stream
from . import batches
from .density import batched, between_integers, cheapest, integer_ranges, is_noise
from .newton import Batched, Gradient, climb, measure, reaches
from .settings import Newton, Search
from .starts import near_the_guess
from .target import Target

POWER_RUNGS = 3 * 8.0 ** np.arange(10)  # in standard deviations, where the value is a power of the coordinate
LOG_RUNGS = np.array([0.5, 1.5, 3, 6, 10, 15, 21, 28, 36, 45])  # in the log of the value, where it is exponential
TYPICAL_POINTS = 2000  # that following the tails evaluates, which decides whether to compile
STEADY_RUNGS = 4  # after so many, a ridge that vanishes is a funnel grown too narrow, as under a scale with no mode
NOISE = 1e-3  # rounding error in the log density that ends a ladder: a beta-binomial in plain log gammas
RESOLUTION = 1e-12  # the narrowest ridge, relative to its position, that can be measured
STEEP_DROP, ROUGHNESS = 100.0, 3e-3  # after such a drop between rungs, the next top is found to this share of it
LEGIBLE_FALL = NOISE / RESOLUTION  # in the log density: below it, rounding would hide a plateau


@frozen
class _Ridges:
    """The ladders still being climbed, one to a row."""

    numbers: Array  # among all the ladders
    axes: Array
    before: Array  # points on the rung before last
    points: Array
    log_densities: Array
    bases: Array  # of the other coordinates
    streaks: Array  # how many rungs running had a maximum across the ridge
    drops: Array  # in the log density, since the rung before

    def __getitem__(self, kept: Array) -> _Ridges:
        return _Ridges(*(x[kept] for x in vars(self).values()))


def origin(target: Target) -> Array:
    """A point from which to follow the tails: the mode that the first guess leads to, or that guess if to none."""
    if integer_ranges(target)[0].any():
        return target.start
    density = Batched(target, batched(target), np.inf, Search.sampled_resolution)
    with np.errstate(all="ignore"):
        start = near_the_guess(density, target, stream(0, "search"))
        mode = None if start is None else density.first_mode(start)
    return mode.point if mode and mode.is_regular else target.start


class Ladders(NamedTuple):
    """What following some coordinates into both their tails has shown."""

    indices: Array  # (coordinates, 2): inf if lighter than any power, NaN if unknown
    rungs: Array  # a row for each: the top of the ridge, its log density, and the log of the mass that it stands for


def follow_tails(target: Target, coordinates: Sequence[int], mode: Array) -> Ladders:
    """`mode` need be only roughly right.

    An index is that of the declared value which the coordinate drives, or of the reciprocal of its distance from a
    finite bound.
    """
    axes, sides = np.repeat(np.asarray(coordinates, dtype=int), 2), np.tile([-1.0, 1.0], len(coordinates))
    indices, rungs = np.full(len(axes), np.inf), np.empty((0, target.dimension + 2))
    if len(axes):
        with np.errstate(all="ignore"), one_blas_thread() if len(mode) > Search.few_dimensions else nullcontext():
            density = _Density(target, np.asarray(mode, dtype=float))
            rates, powers = links(target, density.mode, axes, sides)
            open_ended = np.isinf(np.where(sides < 0, density.low[axes], density.high[axes]))
            followed = open_ended & ((rates > 0) | (not density.looks_log_concave()))
            if followed.any():
                indices[followed], rungs = _follow(density, *(x[followed] for x in (axes, sides, rates, powers)))
    return Ladders(indices.reshape(-1, 2), rungs)


class _Density:
    """The log density with integers made continuous, and its shape about the mode."""

    def __init__(self, target: Target, mode: Array) -> None:
        self.target = target
        self.integer, self.low, self.high = integer_ranges(target)
        relaxed = self.integer & (self.integer.sum() <= Search.few_dimensions)  # any more are held at the mode
        self.moving = relaxed | ~self.integer
        use_gradient = target.dimension > Search.few_dimensions and not self.integer.any()
        self.gradient = gradient = _gradient(target) if use_gradient else None
        values = batched(target, lambda x: gradient(x)[0]) if gradient else cheapest(target, TYPICAL_POINTS)
        self._evaluate = between_integers(values, relaxed, self.low, self.high)
        self.mode, self.peak, self.is_peaked = mode, 0.0, False
        self.basis = np.eye(len(mode))[:, self.moving]
        if self.moving.any():
            maximum = climb(self, mode[None], self.basis[None], 0.3, iterations=12, gradient=self.gradient)
            self.is_peaked = bool(maximum.converged[0])
            if self.is_peaked:
                self.mode, self.peak, self.basis = maximum.points[0], maximum.log_densities[0], maximum.bases[0]
        if not self.is_peaked:
            self._anchor(mode, np.asarray(target.start, dtype=float))

    def __call__(self, points: Array) -> Array:
        return self._evaluate(points)

    def _anchor(self, *candidates: Array) -> None:
        """With no maximum, set out from the first point that has not run down a funnel to where floats give out."""
        for point in candidates:
            self.mode, self.peak = point, self(point[None])[0]
            widths = reaches(self, point[None], np.array([self.peak]), self.basis[None])[0]
            if not _is_unresolved(widths.max(axis=0), point[self.moving]).any():
                break
        self.basis = self.basis * np.nan_to_num(widths.min(axis=0), posinf=1)

    def looks_log_concave(self) -> bool:
        """If so, and there is a true maximum, every tail is at most exponential in the coordinates."""
        if not self.is_peaked:
            return False
        # In whitened coordinates: along the ridge of each coordinate, and along its own axis.
        half = np.concatenate([self.basis, np.linalg.pinv(self.basis, rtol=0).T])[np.tile(self.moving, 2)]
        half = (half / np.linalg.norm(half, axis=1, keepdims=True)) @ self.basis.T
        radii = POWER_RUNGS[POWER_RUNGS < RESOLUTION**-0.5]  # further out, a square would swamp the rest
        rays = self.mode + radii[:, None, None] * np.concatenate([half, -half])
        falls = (self.peak - self(rays)) / radii[:, None]
        if not ((falls[0] > 0.05).all() and (falls[1:] >= 0.9 * falls[:-1]).all()):
            return False
        probes = rays[:2].reshape(-1, len(self.mode))
        bases = np.broadcast_to(Search.short_step * self.basis, (len(probes), *self.basis.shape))
        _, log_densities, _, bends = measure(self, self.gradient, probes, bases)
        curvatures = np.linalg.eigvalsh(np.nan_to_num(bends, posinf=0, neginf=0))
        return bool((curvatures[:, 0] >= -1e-3 * curvatures[:, -1] - 1e-12 * (1 + np.abs(log_densities[:, 0]))).all())

    def bases_without(self, axes: Array) -> Array:
        """For each of `axes`, the other coordinates that move, at their conditional scales."""
        scales = 1 / np.linalg.norm(np.linalg.pinv(self.basis, rtol=0), axis=0)
        count = max(self.moving.sum() - 1, 0)
        others = [np.flatnonzero(self.moving & (np.arange(len(scales)) != axis))[:count] for axis in axes]
        return np.array([np.diag(np.where(self.moving, scales, 0))[:, x] for x in others])


def _is_unresolved(widths: Array, positions: Array) -> Array:
    return widths < RESOLUTION * np.maximum(np.abs(positions), 1)


def _gradient(target: Target) -> Gradient:
    """On generated code: so many dimensions need a sampler, which can often use the same code."""
    evaluator = batches.compiled(target.with_gradient, [target.point], 1)

    def evaluate(points: Array) -> tuple[Array, Array]:
        log_densities, slopes = evaluator(points.reshape(-1, target.dimension))
        return np.fmax(log_densities, -np.inf).reshape(points.shape[:-1]), slopes.reshape(points.shape)

    return evaluate


def links(target: Target, mode: Array, axes: Array, sides: Array) -> tuple[Array, Array]:
    """Far out on each side the value, or its nearness to a bound, is exp(rate |x|), or else |x|^power (rate 0)."""
    points = np.tile(mode, (len(axes), 5, 1))
    points[np.arange(len(axes)), :, axes] = sides[:, None] * [10, 11, 12, 1e4, 1e5]
    values = g.evaluate([block.value for block in target.blocks], {target.point: points.reshape(-1, len(mode))})
    rates, powers = np.zeros(len(axes)), np.ones(len(axes))
    for block, value in zip(target.blocks, values, strict=True):
        own = np.isin(axes, np.arange(len(mode))[block.coordinates])
        value = value.reshape(len(axes), 5, -1)[own]
        first, second = value[:, 1] - value[:, 0], value[:, 2] - value[:, 1]
        changes = np.abs(second) > 1e-13 * np.abs(value[:, 2])
        rate = np.where(changes, np.abs(np.log(np.abs(second / first))), 0).max(axis=1)
        rates[own] = np.where(rate > 0.25, np.round(2 * rate) / 2, 0)
        growth = np.log10(np.abs((value[:, 4] - value[:, 0]) / (value[:, 3] - value[:, 0])))
        powers[own] = np.fmax(np.round(np.fmax.reduce(growth, axis=1)), 1)
    return rates, powers


def _follow(density: _Density, axes: Array, sides: Array, rates: Array, powers: Array) -> Ladders:
    is_power, visited, places = rates == 0, [], []
    rungs, log_values = _ladders(density, axes, sides, rates, powers)
    ridges = _first_ridges(density, axes, sides)
    masses, is_light = np.full(rungs.shape, np.nan), np.zeros(len(axes), dtype=bool)
    for i in range(rungs.shape[1]):
        was_steady = ridges.streaks >= STEADY_RUNGS
        ridges, log_widths = _step(density, ridges, rungs[ridges.numbers, i])
        rows, fall = ridges.numbers, density.peak - ridges.log_densities
        is_dead, is_noisy = fall == np.inf, _noise(density, ridges) > NOISE + 1e-6 * np.abs(fall)
        is_noisy |= was_steady & (ridges.streaks == 0) & ~is_power[rows]  # a funnel too narrow to differentiate
        jacobians = np.where(is_power[rows], log_values[rows, i] / powers[rows], 0)  # to a density of log |x|
        masses[rows, i] = np.where(is_dead | is_noisy, np.nan, ridges.log_densities + log_widths + jacobians)
        visited.append(np.column_stack([ridges.points, ridges.log_densities, masses[rows, i]]))
        places.append(rows * rungs.shape[1] + i)
        is_saturated = is_dead & ~is_power[rows] & (i >= STEADY_RUNGS)  # zero density so far out may be rounding
        is_light[rows] = (fall > LEGIBLE_FALL) & ~is_saturated
        ridges = ridges[~(is_light[rows] | is_dead | is_noisy)]
        if not len(ridges.numbers):
            break
    table, own = np.vstack(visited), np.concatenate(places)
    # Terms that cancel to exactly nothing show no noise, and would hide the index of `log_gammas_with_a_tail`.
    doubtful = np.flatnonzero(~is_light[own // rungs.shape[1]] & (table[:, -2] > density.peak - Search.hopeless))
    lost = doubtful[is_noise(density.target, table[doubtful, :-2], table[doubtful, -2])]
    masses.flat[own[lost]] = table[lost, -1] = np.nan
    slopes = -np.diff(masses) / np.diff(log_values)
    indices = [np.inf if light else _limit(x[np.isfinite(x)]) for light, x in zip(is_light, slopes, strict=True)]
    return Ladders(np.array(indices), table)


def _ladders(density: _Density, axes: Array, sides: Array, rates: Array, powers: Array) -> tuple[Array, Array]:
    """The coordinate at each rung of each ladder, and the log of the value there, up to a constant."""
    is_power = rates[:, None] == 0
    spreads = np.where(density.moving, np.linalg.norm(density.basis, axis=1), 1)[axes, None]
    distances = np.where(is_power, spreads * POWER_RUNGS, LOG_RUNGS / rates[:, None])
    if not density.is_peaked:  # the mode may have run far off, leaving one ladder a long way to come back
        distances += np.where(is_power, 0, np.maximum(-sides * density.mode[axes], 0)[:, None])
    rungs = density.mode[axes, None] + sides[:, None] * distances
    rungs = np.where(density.integer[axes, None], np.round(rungs + sides[:, None]), rungs)
    return rungs, np.where(is_power, powers[:, None] * np.log(distances), LOG_RUNGS)


def _first_ridges(density: _Density, axes: Array, sides: Array) -> _Ridges:
    """Ridges at the mode, heading along the normal approximation's regression on each coordinate."""
    count = len(axes)
    covariance = density.basis @ density.basis.T + np.diag(~density.moving)
    points, log_densities = np.tile(density.mode, (count, 1)), np.full(count, density.peak)
    before = points - sides[:, None] * covariance[axes] / np.sqrt(covariance[axes, axes, None])
    bases, none = density.bases_without(axes), np.zeros(count)
    return _Ridges(np.arange(count), axes, before, points, log_densities, bases, none, none)


def _guess(density: _Density, ridges: _Ridges, positions: Array) -> tuple[Array, Array]:
    """The best of several guesses at each ridge's next point, and its log density."""
    rows, points, axes = np.arange(len(positions)), ridges.points, ridges.axes
    here, there, origin = points[rows, axes], ridges.before[rows, axes], density.mode[axes]
    # The other coordinates may stay, or move with this one, with its log, or with its rising or falling exponential.
    factors = [
        0 * here,
        (positions - here) / (here - there),
        np.log((positions - origin) / (here - origin)) / np.log((here - origin) / (there - origin)),
        np.expm1(np.abs(positions - here)) / -np.expm1(-np.abs(here - there)),
        np.expm1(-np.abs(positions - here)) / -np.expm1(np.abs(here - there)),
    ]
    guesses = [points + np.where(np.isfinite(x), x, 0)[:, None] * (points - ridges.before) for x in factors]
    magnified = points * np.nan_to_num(positions / here, posinf=1, neginf=1)[:, None]  # as under separation
    trials = np.stack([*guesses, np.where(density.moving, magnified, points)], axis=1)
    trials[rows, :, axes] = positions[:, None]
    log_densities = density(trials)
    return trials[rows, log_densities.argmax(axis=1)], log_densities.max(axis=1)


def _step(density: _Density, ridges: _Ridges, positions: Array) -> tuple[_Ridges, Array]:
    """The ridges at their next rungs, and the log of the volume across them."""
    starts, log_densities = _guess(density, ridges, positions)
    if not ridges.bases.shape[2]:
        return replace(ridges, before=ridges.points, points=starts, log_densities=log_densities), np.zeros(len(starts))
    tolerances = np.fmax(Search.shallow_valley, np.sqrt(ROUGHNESS * ridges.drops * (ridges.drops > STEEP_DROP)))
    ends = climb(density, starts, ridges.bases, tolerances, 4 * Newton.patience, gradient=density.gradient)
    log_widths = np.log(np.abs(np.diagonal(np.linalg.qr(ends.bases).R, axis1=1, axis2=2))).sum(axis=1)
    flat = ~ends.converged & (ends.log_densities > -np.inf)
    if flat.any():
        units = (density.bases_without(ridges.axes[flat]) != 0).astype(float)
        widths = np.minimum(reaches(density, ends.points[flat], ends.log_densities[flat], units).sum(axis=1), 1e30)
        is_lost = _is_unresolved(widths, (ends.points[flat, None] @ units)[:, 0]).any(axis=1)
        log_widths[flat] = np.where(is_lost, np.nan, np.log(widths).sum(axis=1))
    bases = np.where(ends.converged[:, None, None], ends.bases, ridges.bases)
    streaks = (ridges.streaks + 1) * ends.converged
    moved = replace(ridges, before=ridges.points, points=ends.points, log_densities=ends.log_densities, bases=bases)
    return replace(moved, streaks=streaks, drops=ridges.log_densities - ends.log_densities), log_widths


def _noise(density: _Density, ridges: _Ridges) -> Array:
    """The rounding error in the log density, from steps across and along the ridge too small to bend it."""
    along = np.zeros_like(ridges.points)
    rows = np.arange(len(along))
    along[rows, ridges.axes] = 1e-13 * ridges.points[rows, ridges.axes] * ~density.integer[ridges.axes]
    steps = np.stack([along, 1e-4 * ridges.bases.sum(axis=2)], axis=1)
    log_densities = density(ridges.points[:, None, None] + np.arange(-2, 3)[:, None] * steps[:, :, None])
    unresolved = (np.linalg.norm(ridges.bases, axis=2) < RESOLUTION * np.abs(ridges.points)) & ridges.bases.any(axis=2)
    noise = np.nan_to_num(np.abs(np.diff(log_densities, 3)), posinf=0).max(axis=(1, 2))
    return np.where(unresolved.any(axis=1), np.inf, noise)


def _limit(slopes: Array) -> float:
    """Where the local indices, from one rung to the next, are heading."""
    if len(slopes) < 3:
        return np.nan
    first, second, last = slopes[-3:]
    change = last - second
    if last > 0.01 and change > max(0.05 * last, 0.9 * (second - first)) and second > first:
        return np.inf
    if abs(change) < 0.02 * (1 + abs(last)):
        # Indices are usually whole or half numbers, and whether a moment exists turns on exactly which.
        nearest = round(2 * last) / 2
        return nearest + 0.0 if abs(last - nearest) < (1 + abs(last)) * min(3e-4 + 3 * abs(change), 0.01) else last
    if (slopes[-3:] < 0).all():
        return float(slopes[-3:].max())
    # One rung that missed the ridge spoils two slopes. It may hide a steady index, but never proves impropriety.
    is_steady = len(slopes) > 4 and np.ptp(slopes[-5:-2]) < 1e-3 * slopes[-3]
    return _limit(slopes[:-2]) if is_steady else np.nan

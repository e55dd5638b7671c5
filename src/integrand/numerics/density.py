"""A log density as a batched NumPy function, for the methods that need no derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..graph import Array
from ..graph.evaluation import RoundingErrors
from ..runtime.random import stream
from . import batches
from .settings import Search
from .target import Target

LogDensity = Callable[[Array], Array]  # (count, dimension) -> (count,)

FLOAT_EDGE = np.cbrt(np.finfo(float).max)  # the cube of anything larger overflows
SHAKES = 3  # tries at each point, since rounding errors may cancel by chance
SHAKE_ROUNDS = 5  # each misses an exact cancellation about once in a hundred points


def batched(target: Target, log_density: LogDensity | None = None) -> LogDensity:
    """`log_density`, or else the target's own, for points of any leading shape. NaN becomes minus infinity."""
    if log_density is None:
        return cheapest(target, 0)

    def evaluate(points: Array) -> Array:
        flat = points.reshape(-1, target.dimension)
        if not len(flat):
            return np.empty(points.shape[:-1])
        return np.fmax(log_density(flat), -np.inf).reshape(points.shape[:-1])

    return evaluate


def cheapest(target: Target, count: float, threads: int | None = 1) -> LogDensity:
    """The target's log density, on generated code if `count` evaluations would repay the compiling."""
    evaluate = batches.evaluator([target.log_density], [target.point], count, threads)
    return batched(target, lambda points: evaluate(points)[0])


def rounding_error(target: Target, points: Array, settings: Sequence[Array] = ()) -> Array:
    """Of the log density. Far out, terms can cancel to a false mode, as can a formula like log(1 + x) / x."""
    if not len(points):
        return np.zeros(0)
    errors = RoundingErrors([target.log_density], [target.point, *target.settings], stream(0, "probes"))
    worst, asked = np.zeros(len(points)), np.ones(len(points), dtype=bool)
    for _ in range(SHAKE_ROUNDS):
        (moves,) = errors(np.tile(points[asked], (SHAKES, 1)), *settings)
        worst[asked] = np.maximum(worst[asked], np.nan_to_num(moves).reshape(SHAKES, -1).max(axis=0))
        # Where a formula cancels at all, so may the shakes of a few points among many: `log_gammas_with_a_tail`.
        if (asked := worst <= Search.deep_valley).all() or not asked.any():
            break
    return worst


def is_noise(target: Target, points: Array, log_densities: Array) -> Array:
    """Where a log density has overflowed, or has no digit before its point."""
    return np.isposinf(log_densities) | (rounding_error(target, points) > Search.deep_valley)


def is_extreme(values: Array) -> Array:
    """Where numbers are huge or tiny. Zero density among such is the end of floating point, and no wall."""
    sizes = np.abs(values)
    return (sizes > FLOAT_EDGE) | ((sizes > 0) & (sizes < 1 / FLOAT_EDGE))


def integer_ranges(target: Target) -> tuple[Array, Array, Array]:
    """For each coordinate: whether it is an integer, its least value and its greatest."""
    integer = np.zeros(target.dimension, dtype=bool)
    low, high = np.full(target.dimension, -np.inf), np.full(target.dimension, np.inf)
    for block in target.blocks:
        if block.integer_range is not None:
            integer[block.coordinates] = True
            low[block.coordinates], high[block.coordinates] = block.integer_range
    return integer, low, high


def between_integers(log_density: LogDensity, integer: Array, low: Array, high: Array) -> LogDensity:
    """Put a parabola through the nearest three whole numbers, so that a search can treat the coordinates as real."""

    def evaluate(points: Array, axes: list[int]) -> Array:
        if not axes:
            return log_density(points)
        axis, at = axes[0], points[..., axes[0]]
        middle = np.clip(np.round(at), low[axis] + 1, high[axis] - 1)
        three = np.stack([points] * 3)
        three[..., axis] = np.clip([middle - 1, middle, middle + 1], low[axis], high[axis])
        below, centre, above = evaluate(three, axes[1:])
        t = np.clip(at, low[axis], high[axis]) - middle
        parabola = centre + t * (above - below) / 2 + t * t * (above - 2 * centre + below) / 2
        nearest = np.where(t < -0.5, below, np.where(t > 0.5, above, centre))
        inside = (low[axis] - 0.5 <= at) & (at <= high[axis] + 0.5)
        return np.where(inside, np.where(np.isfinite(parabola), parabola, nearest), -np.inf)

    return partial(evaluate, axes=np.flatnonzero(integer).tolist()) if integer.any() else log_density


def bisected(holds: Callable[[Array], Array], start: Array, gap: Array, bits: int) -> Array:
    """For each row, how far from `start` towards `start + gap` a condition holds, to so many binary digits.

    `holds` takes several values for each row at once, since a call costs more than a point does.
    """
    for _ in range(bits // 3):
        gap = gap / 8
        start = start + gap * holds(start[:, None] + gap[:, None] * np.arange(1, 8)).cumprod(axis=1).sum(axis=1)
    return start


def low_discrepancy(count: int, dimension: int) -> Array:
    """Evenly spread points of the unit cube: multiples of the powers of the generalised golden ratio."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimension + 1))
    return (0.5 + np.arange(1, count + 1)[:, None] * ratio ** -np.arange(1.0, dimension + 1)) % 1

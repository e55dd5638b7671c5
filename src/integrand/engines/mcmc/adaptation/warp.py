"""Maps of single coordinates, chosen after a failed run, under which their marginals are nearer normal.

No metric suits a coordinate with a long tail on one side and a wall on the other, as the log of an sd has where the sd
may be 0. Nor does any suit a tail like Cauchy's: `twenty_cauchys`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np

from .... import graph as g
from ....graph import Array, Expr
from ....graph.special import ndtr
from ....numerics.target import Target
from ....runtime.frozen import frozen
from ..settings import Warping

SCORES = np.linspace(-2.25, 2.25, 13)  # the normal scores of the quantiles that a warp is fitted to


def _curve(v: Expr, left: Array, right: Array) -> tuple[Expr, Expr]:
    """A rising curve that grows as a power of v on each side, and the log of its slope.

    A power of 0 gives a log, and one of infinity an exponential.
    """
    sides, slopes = [], []
    for power, signed in ((left, -v), (right, v)):
        is_finite, ramp = np.isfinite(power), g.softplus(signed)
        log, power = g.where(is_finite, g.log1p(ramp), ramp), np.where(is_finite, power, 1)
        sides.append(g.where(power > 0, g.expm1(power * log) / np.maximum(power, 1), log))
        slopes.append(g.log_expit(signed) + (power - is_finite) * log)
    return sides[1] - sides[0], g.logaddexp(*slopes)


@frozen(eq=False)
class Warp:
    """The coordinates in `columns` are `centre` + `scale` × a curve of new ones, with the powers `left` and `right`."""

    columns: Array
    centre: Array
    scale: Array
    left: Array
    right: Array

    def place(self, v: Expr) -> tuple[Expr, Expr]:
        """The old coordinates, and the log Jacobian."""
        curve, log_slope = _curve(v, self.left, self.right)
        return self.centre + self.scale * curve, log_slope.sum() + np.log(self.scale).sum()

    def inverse(self, old: Array) -> Array:
        """Near enough to start and tune chains by. The last axis is that of the columns."""
        ladder = np.sinh(np.linspace(-20, 20, 2001))
        curves = self.centre + self.scale * _curve(g.wrap(ladder[:, None]), self.left, self.right)[0].value
        return np.stack([np.interp(old[..., k], curve, ladder) for k, curve in enumerate(curves.T)], -1)


@cache
def _shapes() -> tuple[Array, Array]:
    """The two powers of each curve to try, and its values at the normal scores, stretched and shifted."""
    powers = [pair for pair in product(Warping.powers, repeat=2) if pair != (1, 1)]
    rows = np.array([(*pair, *how) for pair in powers for how in product(Warping.stretches, Warping.shifts)])
    left, right, stretch, shift = rows.T[..., None]
    return rows[:, :2], _curve(g.wrap(stretch * (SCORES + shift)), left, right)[0].value


def _free_columns(target: Target) -> Array:
    """Effects are left to their centring."""
    is_free = np.ones(target.dimension, bool)
    for effect in target.effects:
        is_free[effect.coordinates] = False
    return np.flatnonzero(is_free)


def tail_warp(target: Target, log_densities: Callable[[Array], Array], draws: Array) -> Warp | None:
    """An exponential on each side of a coordinate where the density falls as a low power, with the others held.

    This asks the density, since chains that wander in such tails show little of their shape.
    """
    columns = _free_columns(target)
    centre = np.median(draws, axis=0)
    width = np.median(np.abs(draws - centre), axis=0)
    moves = np.array([0, -1, -Warping.far, 1, Warping.far]) * Warping.far

    def along(column: int) -> Array:
        points = np.tile(centre, (len(moves), 1))
        points[:, column] += moves * width[column]
        return log_densities(points)

    levels = np.array([along(column) for column in columns]).reshape(-1, len(moves))
    near, far = levels[:, 1::2], levels[:, 2::2]
    index = (near - far) / np.log(Warping.far) - 1
    is_long = (index > 0) & (index < Warping.tail_index)
    is_long &= levels[:, :1] - near < (Warping.tail_index + 1) * np.log(Warping.far)
    if not (is_warped := is_long.any(axis=1)).any():
        return None
    chosen = columns[is_warped]
    return Warp(chosen, centre[chosen], width[chosen] / 2, *np.where(is_long[is_warped], np.inf, 1).T)


def fitted_warp(target: Target, draws: Array) -> Warp | None:
    """Of the coordinates whose draws are far from normal, and that some curve mends."""
    (powers, curves), columns = _shapes(), _free_columns(target)
    quantiles = np.quantile(draws[:, columns], ndtr(SCORES), axis=0).T
    weights = np.gradient(quantiles, SCORES, axis=1) ** -2.0  # so that errors are in normal scores
    plain = _regressed(quantiles, weights, SCORES[None])[0][:, 0]
    errors, centres, scales = _regressed(quantiles, weights, curves)
    best = errors.argmin(axis=1)
    is_warped = (plain > Warping.misfit) & (errors.min(axis=1) < plain / 2)
    for block in target.blocks:  # its elements share a prior, and so the tails that some have yet to enter
        is_own = (block.coordinates.start <= columns) & (columns < block.coordinates.stop)
        if 2 * np.count_nonzero(is_own & is_warped) > np.count_nonzero(is_own):
            usual = np.bincount(best[is_own & is_warped]).argmax()
            rest = is_own & ~is_warped & np.isfinite(plain)
            best[rest] = np.where((powers == powers[usual]).all(axis=1), errors[rest], np.inf).argmin(axis=1)
            is_warped |= rest
    chosen = np.flatnonzero(is_warped), best[is_warped]
    return Warp(columns[is_warped], centres[chosen], scales[chosen], *powers[chosen[1]].T) if is_warped.any() else None


def _regressed(y: Array, weights: Array, x: Array) -> tuple[Array, Array, Array]:
    """Each row of y on each row of x: the root of the mean weighted squared error, the intercept and the slope."""
    total = weights.sum(axis=1, keepdims=True)
    y_mean, x_mean = (weights * y).sum(axis=1, keepdims=True) / total, weights @ x.T / total
    products, squares = (weights * (y - y_mean)) @ x.T, weights @ np.square(x).T - total * np.square(x_mean)
    slope = products / squares
    left = (weights * np.square(y - y_mean)).sum(axis=1, keepdims=True) - slope * products
    return np.sqrt(np.maximum(left, 0) / y.shape[1]), y_mean - slope * x_mean, slope

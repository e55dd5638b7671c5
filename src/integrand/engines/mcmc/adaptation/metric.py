"""The affine map from whitened coordinates to the target's, and its estimation from draws and gradients."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ....graph import Array
from ....numerics.gaussian import EPSILON, Gaussian
from ....runtime.frozen import frozen
from ..costs import step_cost
from ..density import AXES, AXES_AT_ONCE, CENTRE, GAINS, SCALE
from ..settings import Nuts, Warmup


@frozen(eq=False)
class Metric(Gaussian):
    """A normal approximation as the samplers use it."""

    def pruned(self, gradient_cost: float) -> Metric:
        """Without the axes that cost more in each step than they save in steps."""
        order = np.argsort(np.abs(np.log(self.stretches)))
        dropped = np.concatenate([[1.0], self.stretches[order]])
        error = Warmup.negligible * len(self.centre) + np.cumsum(np.square((dropped**-2 - 1) / np.minimum(dropped, 1)))
        harmless = Nuts.fixed_length / (math.pi / 2)  # trajectories still make a quarter turn along so wide an axis
        steps = np.maximum.accumulate(np.maximum(dropped, harmless)) * error**0.25
        ranks = np.arange(len(order), -1, -1)
        kept = order[np.argmin(steps * step_cost(gradient_cost, len(self.centre), ranks)) :]
        return replace(self, axes=self.axes[kept], stretches=self.stretches[kept])

    @cached_property
    def frame(self) -> Array:
        return self.packed(len(self.axes), 1)

    def packed(self, rank: int, power: int) -> Array:
        """The frame, or with a power of -1 its inverse, with room for `rank` axes."""
        size, gains = len(self.centre), self.stretches**power - 1
        rows = _rounded_up(rank)
        is_dense = 2 * rows >= size and rank > 0
        frame = np.zeros((AXES + (_rounded_up(size) if is_dense else rows), size))
        frame[CENTRE], frame[SCALE] = self.centre, self.scale
        if is_dense:
            frame[AXES : AXES + size] = self.axes.T * gains @ self.axes
        else:
            frame[GAINS, : len(gains)], frame[AXES : AXES + len(gains)] = gains, self.axes
        return frame

    def describe(self) -> str:
        if len(self.frame) - AXES >= len(self.centre):
            return "dense"
        return f"diagonal plus rank {len(self.axes)}" if len(self.axes) else "diagonal"


def _rounded_up(rows: int) -> int:
    return AXES_AT_ONCE * math.ceil(rows / AXES_AT_ONCE)


def refitted(metric: Metric, x: Array, gradients: Array, is_dense: bool) -> tuple[Metric, float]:
    """The metric of least Fisher divergence from draws, given with their gradients in the old metric's coordinates.

    Also returns the mismatch: the log of the factor by which the old metric was wrong in its worst direction.
    """
    centre = x.mean(axis=0)
    moved = replace(metric, centre=centre)
    y, gradients = moved.whiten(x), gradients - gradients.mean(axis=0)
    if not np.isfinite(np.square(y).sum() + np.square(gradients).sum()):
        return metric, math.inf
    try:
        axes, stretches = _stretches(y, gradients) if is_dense else _leading_stretches(y, gradients)
        if is_dense:
            new = moved.composed(stretches[:, None] * axes)
        else:
            new = _low_rank(moved, (x - centre) / metric.scale, metric.stretched(gradients, -1))
    except np.linalg.LinAlgError:
        return metric, math.inf
    return new, float(np.abs(np.log(stretches)).max())


def _low_rank(metric: Metric, x: Array, gradients: Array) -> Metric:
    """A fresh diagonal and fresh axes, from draws and gradients in units of the metric's diagonal.

    A wide axis inflates every variance that it touches, so the diagonal is fitted again with the axes taken out.
    """
    fit = Metric.diagonal(np.zeros(x.shape[1]))
    for _ in range(2):
        y, slopes = fit.whiten(x), fit.stretched(gradients * fit.scale)
        ratios = (np.square(y).sum(axis=0) + 1) / (np.square(slopes).sum(axis=0) + 1)
        scale = fit.scale * ratios**0.25
        fit = Metric(fit.centre, scale, *_leading_stretches(x / scale, gradients * scale))
    return replace(fit, centre=metric.centre, scale=metric.scale * fit.scale)


def _stretches(y: Array, gradients: Array) -> tuple[Array, Array]:
    """Axes and standard deviations of the geometric mean of the draws' covariance and the inverse of the gradients'.

    For a normal posterior both are the covariance, and their sampling errors cancel (Seyboldt's estimate in nutpie).
    """
    prior = (1 + Warmup.prior_draws * y.shape[1]) * np.eye(y.shape[1])
    root = np.linalg.cholesky(gradients.T @ gradients + prior)
    values, vectors = np.linalg.eigh(root.T @ (y.T @ y + prior) @ root)
    factor = np.linalg.solve(root.T, vectors * np.maximum(values, EPSILON * values[-1]) ** 0.25)
    variances, axes = np.linalg.eigh(factor @ factor.T)
    return axes.T, np.sqrt(np.maximum(variances, EPSILON * variances[-1]))


def _leading_stretches(y: Array, gradients: Array) -> tuple[Array, Array]:
    """The same within a few directions. Where whitening is right the gradient is -y, so their sum shows where not."""
    residuals = y + gradients
    basis = residuals[:: max(len(y) // Warmup.low_rank, 1)][: Warmup.low_rank].T
    for _ in range(2):
        basis = np.linalg.qr(residuals.T @ (residuals @ basis))[0]
    axes, stretches = _stretches(y @ basis, gradients @ basis)
    return axes @ basis.T, stretches

"""Warm-up: windows of doubling length, after each of which the four chains pool what they saw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....graph import Array
from ..costs import dense_pays
from ..hamiltonian.chain import Schedule, Trace
from ..hamiltonian.running import Region, run
from ..hamiltonian.trajectory import AT_WALL, DEPTH, DIVERGING, LOG_DENSITY, REJECTION, STEP_SIZE, STEPS
from ..pool import Pool
from ..settings import CHAINS, LOOPS, Gates, Nuts, Warmup
from .centring import Centring
from .metric import refitted


class Effort(NamedTuple):
    """How hard one attempt tries."""

    rejection: float
    first_window: int
    evaluations: float  # no window starts after this many
    thinning: int = 1
    is_retry: bool = False
    extends: bool = False  # whether the last run, thinned, is the first half of this one

    @property
    def windows(self) -> list[int]:
        return [self.first_window << k for k in range((Warmup.last_window // self.first_window).bit_length())]


def warm_up(
    pool: Pool,
    streams: Sequence[Array],
    regions: Sequence[Region],
    mode: int,
    effort: Effort,
    centring: Centring | None = None,
    most: int = Warmup.last_window,
) -> bool:
    """Tune one region, with every chain held in it. Returns whether its metric settled and the chains agree.

    Under a poor metric trees would run to a thousand steps, and teach little more than short ones do. So they are cut
    off at about the length of the window, and while most are, the first window is repeated until the chains agree.
    """
    region = regions[mode]
    windows = [window for window in effort.windows if window <= most and (effort.is_retry or window > region.window)]
    is_settled = False  # scouts may have been through all the windows already
    while windows:
        window = windows[0]
        is_early = window == Warmup.first_window and region.warm_up < Warmup.last_window // 4
        # With no smooth mode to go by, the step is far out too, and every leaf of a tree would have to be refined.
        is_blind = is_early and region.is_lost and not region.warm_up
        deepest = 2 if is_blind else min(window.bit_length(), LOOPS.max_depth)
        trace = _window(pool, streams, regions, mode, Schedule(effort.rejection, most_depth=deepest), window)
        is_settled = adapt(pool, region, trace, effort, centring, True)
        is_cut_off = np.mean(trace.statistics[..., DEPTH] == deepest) > 1 / 2
        is_repeated = is_early and is_cut_off and (is_blind or not is_settled)
        is_long_enough = window >= Warmup.first_window * (2 if region.residual < Nuts.normal_residual else 4)
        region.is_lost, windows = region.is_lost and is_repeated, windows if is_repeated else windows[1:]
        if (is_settled and is_long_enough) or pool.evaluations > effort.evaluations:
            break
    return is_settled


def _window(
    pool: Pool, streams: Sequence[Array], regions: Sequence[Region], mode: int, schedule: Schedule, length: int
) -> Trace:
    pool.begin("Warming up", CHAINS * length)
    region, before = regions[mode], pool.evaluations
    trace = run(pool, streams, regions, [mode] * CHAINS, schedule, length)
    region.evaluations = (pool.evaluations - before) / (CHAINS * length)
    return trace


def resume(
    pool: Pool, streams: Sequence[Array], region: Region, draws: Array, effort: Effort, centring: Centring
) -> None:
    """Tune a lone region to the draws of a failed run, which know more than a new warm-up would, and then its step."""
    x = draws[:, :: math.ceil(CHAINS * draws.shape[1] / Gates.full_draws)]
    _refit(pool, region, x, None, effort, centring, True)
    trace = _window(pool, streams, [region], 0, Schedule(effort.rejection), 2 * Warmup.first_window)
    _pool_steps(region, trace.statistics, effort.rejection)
    region.warm_up, region.points = region.warm_up + trace.points.shape[1], trace.points[:, -1].copy()


def adapt(pool: Pool, region: Region, window: Trace, effort: Effort, centring: Centring | None, is_whole: bool) -> bool:
    """Tune the region to all but the first quarter of a window. Returns whether the old tuning was about right.

    Unless the pool's density `is_whole`, each draw saw its own conditional, so its gradient cannot be had again.
    """
    length = window.points.shape[1]
    points, gradients, statistics = (x[:, length // 4 :] for x in window)
    region.warm_up, region.window = region.warm_up + length, length
    _pool_steps(region, statistics, effort.rejection)
    y, mismatch = _refit(pool, region, points, gradients, effort, centring, is_whole)
    log_densities, region.is_lost = statistics[..., LOG_DENSITY], mismatch > 1
    region.log_mass = log_densities.mean() + pool.dimension / 2 + region.metric.log_volume
    if region.is_lost:  # the step was fitted to a metric that was out by more than a factor of e
        region.step = math.sqrt(region.step * LOOPS.max_step)
    return not region.is_lost and chains_agree(y) and chains_agree(log_densities)


def _refit(
    pool: Pool,
    region: Region,
    points: Array,
    gradients: Array | None,
    effort: Effort,
    centring: Centring | None,
    is_whole: bool,
) -> tuple[Array, float]:
    """Fit the centring and the metric to the chains' points. Returns those whitened, and the old metric's mismatch."""
    x, length = points.reshape(-1, pool.dimension), points.shape[1]
    if centring and length > Warmup.first_window and centring.refit(carried := x.copy()):
        rescaling = np.nan_to_num(carried.std(axis=0) / x.std(axis=0), nan=1, posinf=1)
        x, region.metric, gradients = carried, replace(region.metric, scale=region.metric.scale * rescaling), None
    y = region.metric.whiten(x)
    if gradients is None:
        gradients = pool.evaluate(region.metric, y)[1] if is_whole else np.nan * x
    gradients = gradients.reshape(x.shape)
    region.points, region.residual = x.reshape(points.shape)[:, -1].copy(), (y + gradients).var(axis=0).max()
    if length > 2 * Warmup.first_window:
        region.is_dense |= dense_pays(pool.gradient_cost, pool.dimension, region.steps * effort.thinning)
    # A few draws can mend a dense metric only in as many directions, so a lost one is made afresh.
    is_dense = region.is_dense and not (region.is_lost and len(x) < pool.dimension)
    metric, mismatch = refitted(region.metric, x, gradients, is_dense)
    region.metric = metric.pruned(pool.gradient_cost)
    return y.reshape(points.shape), mismatch


def _pool_steps(region: Region, statistics: Array, rejection: float) -> None:
    """The chance of rejection grows as the square of the step."""
    region.steps, region.is_smooth = statistics[..., STEPS].mean(), not statistics[..., [DIVERGING, AT_WALL]].any()
    step = np.exp(np.log(statistics[..., STEP_SIZE]).mean())
    region.step = min(step * np.sqrt(rejection / max(statistics[..., REJECTION].mean(), rejection**2)), LOOPS.max_step)


def chains_agree(draws: Array) -> bool:
    return not np.any(draws.mean(axis=1).var(axis=0, ddof=1) > Warmup.disagreement * draws.var(axis=1).mean(axis=0))

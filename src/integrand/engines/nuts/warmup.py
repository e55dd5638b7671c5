"""Warm-up: windows of doubling length, after each of which the four chains pool what they saw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...graph import Array
from .centring import Centring
from .chain import MAX_STEP, Schedule
from .costs import dense_pays
from .crew import CHAINS, Crew
from .laplace import Peak
from .metric import refitted
from .running import Region, run
from .starts import retreated
from .trajectory import ACCEPTANCE, AT_WALL, DIVERGING, LOG_DENSITY, STEP_SIZE, STEPS

OVERDISPERSION = 1.5
FIRST_STEP = 0.7
TRANSIENT = 0.2  # the share of a window that is not learnt from
SHORTEST_FINAL_WINDOW = 40
SETTLED_MISMATCH = 0.25  # in the log of a standard deviation, after the shortest final window; more after longer ones
GROSS_MISMATCH = 1.0
SETTLED_DISAGREEMENT = 0.5  # the variance between chains over that within them
NORMAL_RESIDUAL = 0.5


class Effort(NamedTuple):
    """How hard to warm up."""

    rejection: float
    first_window: int
    last_window: int
    evaluations: float  # no window starts after this many
    is_retry: bool = False


def settle_in(crew: Crew, peak: Peak, rng: np.random.Generator) -> Region:
    """Start the chains apart, at overdispersed draws from the Laplace approximation that are not absurdly low."""
    points = peak.metric.place(OVERDISPERSION * rng.standard_normal((CHAINS, crew.dimension)))
    floor = peak.height - OVERDISPERSION**2 * (crew.dimension + 10)
    metric = peak.metric.pruned(crew.gradient_cost)
    return Region(metric, peak.log_mass, retreated(crew, points, peak.point, floor), peak.is_dense, FIRST_STEP)


def warm_up(
    crew: Crew, streams: Sequence[Array], regions: Sequence[Region], mode: int, centring: Centring, effort: Effort
) -> None:
    """Tune one region, with every chain held in it, until its metric and step have settled and the chains agree."""
    region, window = regions[mode], effort.first_window
    while True:
        crew.begin("Warming up", CHAINS * window)
        trace = run(crew, streams, regions, [mode] * CHAINS, Schedule(effort.rejection), window)
        points, gradients, statistics = (x[:, int(TRANSIENT * window) :] for x in trace)
        x, gradients = points.reshape(-1, crew.dimension), gradients.reshape(-1, crew.dimension)
        heights = statistics[..., LOG_DENSITY]
        is_recentred = len(regions) == 1 and centring.refit(x)  # modes share the settings, so none may move them
        if is_recentred:
            gradients = crew.evaluate(region.metric, region.metric.whiten(x))[1]
        y = region.metric.whiten(x)
        region.points, region.warm_up = x.reshape(points.shape)[:, -1].copy(), region.warm_up + window
        region.is_near_normal = _is_near_normal(y, gradients, statistics)
        _pool_steps(region, statistics, effort.rejection)
        mismatch = _refit(crew, region, x, gradients, effort)
        region.log_mass = heights.mean() + crew.dimension / 2 + region.metric.log_volume

        agree = max(_disagreement(y.reshape(points.shape)), _disagreement(heights)) < SETTLED_DISAGREEMENT
        is_settled = agree and mismatch < SETTLED_MISMATCH * math.sqrt(window / SHORTEST_FINAL_WINDOW)
        if window >= SHORTEST_FINAL_WINDOW and is_settled and mismatch < GROSS_MISMATCH:
            return
        if window >= effort.last_window or crew.evaluations > effort.evaluations:
            return
        if mismatch > GROSS_MISMATCH:
            region.step = math.sqrt(region.step * FIRST_STEP)
        window *= 2


def step_for(region: Region, rejection: float) -> float:
    """The step that would give this chance of rejection, which grows as its square."""
    return min(region.step * math.sqrt(rejection / region.rejection), MAX_STEP)


def _pool_steps(region: Region, statistics: Array, rejection: float) -> None:
    late = statistics[:, statistics.shape[1] // 4 :]
    region.steps = late[..., STEPS].mean()
    region.step = math.exp(np.log(late[..., STEP_SIZE]).mean())
    seen = 1 - (late[..., ACCEPTANCE] / late[..., STEPS]).mean()
    region.rejection = max(seen, rejection / 100)
    step = step_for(region, rejection)
    region.step, region.rejection = step, region.rejection * (step / region.step) ** 2


def _refit(crew: Crew, region: Region, x: Array, gradients: Array, effort: Effort) -> float:
    """Replace the region's metric, and return the old one's mismatch."""
    steps = region.steps * (4 if effort.is_retry else 1)
    region.is_dense |= region.warm_up > SHORTEST_FINAL_WINDOW and dense_pays(crew.gradient_cost, crew.dimension, steps)
    metric, mismatch = refitted(region.metric, x, gradients, region.is_dense)
    region.metric = metric.pruned(crew.gradient_cost)
    return mismatch


def _disagreement(draws: Array) -> float:
    return float(np.max(draws.mean(axis=1).var(axis=0, ddof=1) / draws.var(axis=1).mean(axis=0)))


def _is_near_normal(y: Array, gradients: Array, statistics: Array) -> bool:
    """For a standard normal the gradient is -y."""
    is_smooth = not statistics[..., [DIVERGING, AT_WALL]].any()
    return is_smooth and (y + gradients).var(axis=0).max() < NORMAL_RESIDUAL

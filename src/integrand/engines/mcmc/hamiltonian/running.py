"""Running the four chains for a while."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....graph import Array
from ..adaptation.metric import Metric
from ..costs import WHITENED_STEPS
from ..pool import Pool
from ..settings import CHAINS, LOOPS, Gates
from . import trajectory as t
from .chain import Schedule, Trace, run_chain
from .integrator import POSITION
from .jumps import ModeTable


@dataclass(eq=False)
class Region:
    """What is known of one mode's neighbourhood."""

    metric: Metric
    log_mass: float
    points: Array  # where each chain last was in it
    is_dense: bool  # whether the whole covariance is estimated
    step: float = LOOPS.max_step
    steps: float = WHITENED_STEPS  # for each draw
    evaluations: float = WHITENED_STEPS  # for each draw, with those of refined steps
    residual: float = math.inf  # the largest variance of y + gradient, which is 0 for a standard normal
    is_lost: bool = False  # whether the metric is still far out
    is_smooth: bool = False  # with neither walls nor divergences
    warm_up: int = 0  # iterations of each chain so far
    window: int = 0  # the length of the last

    @property
    def is_whitened(self) -> bool:
        """Whether NUTS stops within about one turn, as it does after about half a turn on a standard normal."""
        return self.is_smooth and self.steps * self.step < 2.5 * math.pi


def masses(regions: Sequence[Region]) -> Array:
    logs = np.nan_to_num([region.log_mass for region in regions])  # an improper posterior can leave any of them NaN
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def run(
    pool: Pool,
    streams: Sequence[Array],
    regions: Sequence[Region],
    modes: Sequence[int],
    schedule: Schedule,
    draws: int,
) -> Trace:
    """Continue each chain from its point in the given mode. The arrays of the trace have the chains as a first axis."""
    table, size = mode_table(regions, len(regions) > 1), pool.dimension
    trace = empty_trace(pool, draws, schedule.rejection > 0)

    def advance(chain: int) -> None:
        region, states = regions[modes[chain]], np.zeros((t.SLOTS, 3, size))
        states[t.CURRENT, POSITION] = region.metric.whiten(region.points[chain])
        steps, own = np.array([each.step for each in regions]), Trace(*(x[chain] for x in trace))
        run_chain(pool.density(), table, schedule, steps, modes[chain], states, streams[chain], steps.copy(), own)

    steps = CHAINS * draws * schedule.thinning * regions[0].evaluations
    pool.map(advance, range(CHAINS), pool.cost(steps, regions[0].metric))
    return trace


def empty_trace(pool: Pool, draws: int, has_gradients: bool) -> Trace:
    shapes = (draws, pool.dimension), (draws * has_gradients, pool.dimension), (draws, t.STATISTICS)
    return Trace(*(np.zeros((CHAINS, *shape)) for shape in shapes))


def named_statistics(statistics: Array) -> dict[str, Array]:
    """Under ArviZ's names."""
    columns = np.moveaxis(statistics, -1, 0).copy()
    return {
        "diverging": columns[t.DIVERGING] > 0,
        "energy": columns[t.ENERGY],
        "lp": columns[t.LOG_DENSITY],
        "tree_depth": columns[t.DEPTH].astype(int),
        "n_steps": columns[t.STEPS].astype(int),
        "step_size": columns[t.STEP_SIZE],
        "acceptance_rate": 1 - columns[t.REJECTION] / columns[t.STEPS],
    }


def mode_table(regions: Sequence[Region], inverts: bool) -> ModeTable:
    """The inverse frames cost as much to make as the frames, and a lone region under NUTS has no use for them."""
    metrics = [region.metric for region in regions]
    if not inverts:
        return ModeTable(metrics[0].frame[None], metrics[0].frame[None], np.zeros(1), np.ones(1))
    rank = max(len(metric.axes) for metric in metrics)
    frames, inverses = (np.array([metric.packed(rank, power) for metric in metrics]) for power in (1, -1))
    weights = np.maximum(masses(regions), Gates.rare * masses(regions).max())  # in case a mass was underrated
    return ModeTable(frames, inverses, np.array([metric.log_volume for metric in metrics]), weights / weights.sum())

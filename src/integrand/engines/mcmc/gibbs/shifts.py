"""Moves of every unknown at once, along the directions in which sweeps are slow.

Latent counts tie their rate down, and the rate ties them, so single updates creep along a ridge and never reach its far
end. A *shift* adds a multiple of one direction to the continuous coordinates and to the logs of the counts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....graph import Array
from ....numerics.target import Block
from ....runtime.calling import call_kernel
from ....runtime.jit import inner
from ..density import copy
from ..settings import LOOPS
from ..stream import uniform
from .steps import Sweep, Walk

LOW, HIGH, DIRECTIONS = range(3)  # rows of a table with a column for each coordinate; only a count has finite ends


def shift_table(sweep: Sweep) -> Array | None:
    """With no directions yet. None if there are no counts."""
    table = np.zeros((DIRECTIONS + LOOPS.shifts, sweep.kept[-1].coordinates.stop))
    table[LOW], table[HIGH] = -np.inf, np.inf
    for step in sweep.steps:
        if isinstance(step, Walk) and step.ends and step.is_count:
            table[:DIRECTIONS, step.coordinates] = [np.broadcast_to(end, step.own.shape).ravel() for end in step.ends]
    return table if (table[LOW] >= 0).any() else None


def aim(table: Array, draws: Array, blocks: Sequence[Block]) -> None:
    """Regress all the coordinates on each of the slowest, apart on its two sides, since a ridge may bend."""
    is_count = table[LOW] >= 0
    x = np.where(is_count, np.log(draws + 0.5), draws)
    for block in blocks:
        x[..., block.coordinates] *= is_count[block.coordinates] | (block.integer_range is None)
    speeds = np.nan_to_num(np.diff(x, axis=1).var(axis=(0, 1)) / x.var(axis=(0, 1)), nan=np.inf, posinf=np.inf)
    slowest = sorted((x.coordinates.start + speeds[x.coordinates].argmin() for x in blocks), key=speeds.__getitem__)
    x = x.reshape(-1, x.shape[2])
    for k, direction in enumerate(table[DIRECTIONS:]):
        column = slowest[k // 2 % len(slowest)]
        half = np.array_split(x[x[:, column].argsort()], 2)[k % 2]
        half = half - half.mean(axis=0)
        slopes = half[:, column] @ half / np.square(half[:, column]).sum()
        direction[:] = np.nan_to_num(slopes * half[:, column].std() / 2, nan=0, posinf=0, neginf=0)


@inner
def shift(table: Array, point: Array, trial: Array, log_density: Array, address: int, code: int, stream: Array) -> None:
    """A Metropolis step of Cauchy length along each direction. `trial` and `log_density` are a kernel's memory.

    A count n stands for a uniform number between n and n + 1, so scaling it is an exact move with a Jacobian.
    """
    size = len(point)
    call_kernel(address, trial, code)
    known = log_density[0]
    for k in range(DIRECTIONS, DIRECTIONS + LOOPS.shifts):
        length, log_jacobian = math.tan(math.pi * (uniform(stream) - 0.5)), 0.0
        for i in range(size):
            move, low = length * table[k * size + i], table[LOW * size + i]
            trial[i] = point[i] + move if low < 0 else np.floor((point[i] + uniform(stream)) * math.exp(move))
            log_jacobian += move * (low >= 0) if low <= trial[i] <= min(table[HIGH * size + i], 2.0**53) else -math.inf
        if log_jacobian > -math.inf:
            call_kernel(address, trial, code)
            if uniform(stream) < math.exp(log_density[0] + log_jacobian - known) < math.inf:
                copy(trial[:size], point)
                known = log_density[0]

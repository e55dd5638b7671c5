"""Finding where the density drops to zero, so that each line of a lattice can end exactly there."""

from __future__ import annotations

from functools import partial

import numpy as np

from ...graph import Array
from ...numerics.density import LogDensity, bisected, low_discrepancy
from ...numerics.gaussian import EPSILON
from .axes import place, stretch, unstretch
from .lattice import Lattice
from .settings import Gates

PROBE_LEVELS = np.array([1e-9, 1e-9, 0.1, 0.5, 0.9, 1 - 1e-9, 1 - 1e-9])  # the far ones are for `ordered triple`


def probes(lattice: Lattice) -> Array:
    """A few points from across the mass, all different in every coordinate, with columns in the lattice's order."""
    points, weights = lattice.points[:, lattice.order], lattice.weights.ravel()
    chosen = []
    for column in points.T[1:] if points.shape[1] > 1 else points.T:
        ranks = np.argsort(column)
        chosen.append(points[ranks[weights[ranks].cumsum().searchsorted(PROBE_LEVELS)]])
    scales = [
        0 if axis.integer else np.exp(np.median(t[1])) for axis, t in zip(lattice.axes, lattice.tables, strict=True)
    ]
    return np.concatenate(chosen) + 0.01 * low_discrepancy(len(chosen) * len(PROBE_LEVELS), len(scales)) * scales


def with_walls(density: LogDensity, outer: Array, nodes: Array, table: Array, inner: Array) -> Array:
    """Add the two walls to the table (2, lines) of the lines that start at the points `outer`.

    Where there are axes further in, a wall counts only if it stands in one place for two of their values `inner`,
    and none of the others gets past it.
    """
    inner = inner if inner.shape[1] else inner[:1]
    clearance = -np.log(EPSILON)  # in scales: a wall that stands so far past the last node no longer bends the line
    ends = unstretch(stretch(nodes[[0, -1]]) + clearance * np.array([-1, 1]))
    ladder = place(np.concatenate([ends[:1], nodes, ends[1:]]), table[..., None])
    bases = np.concatenate(
        [np.repeat(outer, len(inner), axis=0), np.zeros((len(outer) * len(inner), 1)), np.tile(inner, (len(outer), 1))],
        axis=1,
    )
    walls = _outermost(density, bases, outer.shape[1], np.repeat(ladder, len(inner), axis=0))
    walls = walls.reshape(2, len(outer), len(inner))
    widest = np.stack([np.fmin.reduce(walls[0], axis=1), np.fmax.reduce(walls[1], axis=1)])
    votes = (np.abs(walls - widest[..., None]) <= Gates.negligible * np.exp(table[1])[:, None]).sum(axis=2)
    agreed = votes >= min(2, len(inner))
    return np.concatenate([table, np.where(agreed, widest, ladder[:, [0, -1]].T)])


def _outermost(density: LogDensity, bases: Array, axis: int, ladder: Array) -> Array:
    """The least and greatest coordinate with positive density, (2, lines); NaN where a line has none."""

    def is_alive(lines: Array, values: Array) -> Array:
        points = np.repeat(bases[lines, None], values.shape[1], axis=1)
        points[..., axis] = values
        return density(points) > -np.inf

    lines, last = np.arange(len(bases)), ladder.shape[1] - 1
    alive = is_alive(lines, ladder)
    rungs = np.stack([alive.argmax(axis=1), last - alive[:, ::-1].argmax(axis=1)])
    walls = np.where(alive.any(axis=1), ladder[lines, rungs], np.nan)
    beyond = ladder[lines, np.clip(rungs + np.array([[-1], [1]]), 0, last)]
    cut = np.abs(beyond - walls) > 0
    walls[cut] = bisected(partial(is_alive, np.nonzero(cut)[1]), walls[cut], (beyond - walls)[cut], 30)
    return walls

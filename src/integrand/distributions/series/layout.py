"""The time steps in a sparse set of linear equations, found from where its coefficients lie.

Each long variable is cut into *series* along its longest axis, and a *cell* is one series at one step. An equation
belongs to the step of its latest cell. It either *drives* that cell from earlier ones, or counts as an observation.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from ...graph import Array, Expr
from ...runtime.frozen import frozen

MAX_SERIES = 64
MAX_OBSERVATIONS = 32  # in one step
MAX_STORED = 2e8  # numbers that the filter keeps
MAX_STATIC = 200  # coefficients and flat starts, beyond the size of the state


class NotStateSpace(Exception):
    """The message says why the equations do not suit a Kalman filter."""


class Role(IntEnum):
    """What an equation is. Of two that could drive a cell the greater does, and data never do."""

    EXACT_DATA = -1
    DATA = 0
    TERM = 1
    PRIOR = 2
    DEFINITION = 5  # exact, as is a step of a recurrence


@frozen
class Layout:
    """A column is an element of the variables, a row an element of the equations, and an entry a coefficient."""

    step: Array  # of each column, or -1 for a static one
    series: Array  # of each column. Within a step, a series is driven only by those before it.
    row_step: Array  # -1 for a row that reads only static columns
    driver: Array  # (step, series): the entry that is the cell's coefficient in the row that drives it, or -1
    is_start: Array  # (step, series): whether the cell is flat, or has a prior of its own that may be vague
    slot: Array  # of each row among its step's observations, or -1
    depth: Array  # how many of each series' latest values the state holds
    has_dynamics: bool  # whether any cell is driven by an earlier step


def find_layout(variables: Sequence[Expr], rows: Array, columns: Array, roles: Array) -> Layout:
    """`rows` and `columns` place the entries, and `roles` has one for each row."""
    step, series, row_step = _align(variables, rows, columns, len(roles))
    lag = np.where(step[columns] >= 0, row_step[rows] - step[columns], -1)
    has_lag = np.bincount(rows[lag > 0], minlength=len(roles)) > 0
    shape = (int(step.max()) + 1, int(series.max()) + 1)
    driver, ranks = _drivers(shape, rows, step[columns], series[columns], lag == 0, roles + 2 * has_lag * (roles > 0))
    series = np.where(step >= 0, ranks[series], -1)

    is_driven, is_driving, exists = driver >= 0, np.zeros(len(roles), bool), np.zeros(shape, bool)
    is_driving[rows[driver[is_driven]]] = exists[step[step >= 0], series[step >= 0]] = True
    follows = is_driven & (has_lag | (roles == Role.DEFINITION))[rows[driver]]
    is_start = exists & ~np.where(2 * follows.sum(0) > is_driven.sum(0), follows, is_driven)

    observed = np.flatnonzero((row_step >= 0) & ~is_driving)
    observed, slot = observed[np.argsort(row_step[observed], kind="stable")], np.full(len(roles), -1)
    slot[observed] = np.arange(len(observed)) - np.searchsorted(row_step[observed], row_step[observed])
    depth, timed = np.ones(shape[1], np.intp), lag >= 0
    np.maximum.at(depth, series[columns[timed]], (lag + ~is_driving[rows])[timed])

    size, static = int(depth.sum()), int(np.sum(step < 0) + is_start.sum())
    if static > size + MAX_STATIC or not 0 <= slot.max() < MAX_OBSERVATIONS:
        raise NotStateSpace("they do not form a series with a few observations at each step")
    if shape[0] * size * (size / 2 + static + slot.max() + 2) > MAX_STORED or 2 * depth.max() > shape[0] + 60:
        raise NotStateSpace(f"a Kalman filter would need a state of {size:,} numbers at each of {shape[0]:,} steps")
    return Layout(step, series, row_step, driver, is_start, slot, depth, bool(np.any(has_lag & is_driving)))


def _align(variables: Sequence[Expr], rows: Array, columns: Array, row_count: int) -> tuple[Array, Array, Array]:
    """The step and series of each column, and the step of each row.

    Each variable in turn is placed as late as it can be without becoming the latest in a row that it shares.
    """
    lengths, starts = [max(x.shape, default=1) for x in variables], np.cumsum([0, *(x.size for x in variables)])
    waiting = [k for k in np.argsort(np.negative(lengths), kind="stable") if 2 * lengths[k] > max(lengths) > 1]
    if not 0 < sum(variables[k].size // lengths[k] for k in waiting) <= MAX_SERIES:
        raise NotStateSpace("they are too many series for one Kalman filter")
    step, series, row_step = np.full(starts[-1], -np.inf), np.full(starts[-1], -1), np.full(row_count, -np.inf)
    owner = np.searchsorted(starts, columns, "right") - 1
    while waiting:
        is_shared = np.isfinite(row_step[rows])
        k = next((k for k in waiting if is_shared[owner == k].any()), waiting[0])
        waiting.remove(k)
        x, own, mine = variables[k], slice(starts[k], starts[k + 1]), owner == k
        places = np.moveaxis(np.arange(x.size).reshape(x.shape), np.argmax(x.shape), 0).reshape(lengths[k], -1)
        step[own][places] = np.arange(lengths[k])[:, None]
        series[own][places] = series.max() + 1 + np.arange(places.shape[1])
        if np.any(linking := mine & is_shared):
            step[own] += np.min(row_step[rows[linking]] - step[columns[linking]])
        np.maximum.at(row_step, rows[mine], step[columns[mine]])
    first = step[series >= 0].min()
    return np.maximum(step - first, -1).astype(np.intp), series, np.maximum(row_step - first, -1).astype(np.intp)


def _drivers(
    shape: tuple[int, int], rows: Array, step: Array, series: Array, is_latest: Array, merit: Array
) -> tuple[Array, Array]:
    """The entry that drives each cell, with the series put in order; and each series' place in that order.

    A row can drive a series once all else that it reads in the same step is settled. The best driven series goes next.
    """
    driver, ranks = np.full(shape, -1), np.full(shape[1], -1)
    entries = np.flatnonzero(is_latest & (merit[rows] > 0))
    entries = entries[np.argsort(merit[rows[entries]], kind="stable")]
    for rank in range(shape[1]):
        ready = entries[np.bincount(rows[entries], minlength=len(merit))[rows[entries]] == 1]
        best = np.full(shape, -1)
        np.maximum.at(best, (step[ready], series[ready]), np.arange(len(ready)))
        best = np.append(ready, -1)[best]
        chosen = np.argmax(np.where(ranks < 0, np.where(best >= 0, merit[rows[best]], 0).sum(0), -1))
        driver[:, rank], ranks[chosen] = best[:, chosen], rank
        entries = entries[series[entries] != chosen]
    return driver, ranks

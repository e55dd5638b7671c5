"""Generalised Pareto distributions, fitted to the largest of some draws."""

from __future__ import annotations

import math

import numpy as np

from ..graph import Array
from ..graph.evaluation import CHUNK_ELEMENTS

LEAST_TAIL = 5


def tail_length(draws: int) -> int:
    return int(min(draws / 5, 3 * math.sqrt(draws)))


def largest(rows: Array) -> Array:
    """The tail of each row in ascending order, after the threshold that it exceeds."""
    start = -tail_length(rows.shape[1]) - 1
    return np.sort(np.partition(rows, start)[:, start:])


def fit(tails: Array) -> tuple[Array, Array]:
    """The shape and scale of each row of `largest`.

    Zhang and Stephens (2009): average shape / scale over a grid of its values, weighted by the profile likelihood.
    """
    excesses = tails[:, 1:] - tails[:, :1]
    count = excesses.shape[1]
    points, quartile = 30 + math.isqrt(count), excesses[:, [(count + 2) // 4 - 1]]
    rates = (np.sqrt(points / np.arange(0.5, points)) - 1) / (3 * quartile) - 1 / excesses[:, -1:]
    blocks = np.array_split(rates, 1 + min(points * excesses.size // CHUNK_ELEMENTS, points - 1), axis=1)
    shapes = np.hstack([np.log1p(block[..., None] * excesses[:, None]).mean(-1) for block in blocks])
    profile = count * (np.log(rates / shapes) - shapes)
    weights = np.exp(profile - profile.max(1, keepdims=True))
    rate = np.vecdot(rates, weights) / weights.sum(1)
    shape = np.log1p(rate[:, None] * excesses).mean(1)
    return shape, shape / rate


@np.errstate(all="ignore")
def index_of_draws(draws: Array) -> tuple[Array, Array]:
    """The tail index of each column's distance from its median, and its standard error; inf for a light tail.

    The index is 1 / k, for the shape k whose standard error is (1 + k) / sqrt(count). With too few draws it is NaN.
    """
    shape, count = np.shape(draws)[1:], tail_length(len(draws))
    if count < LEAST_TAIL:
        return np.full(shape, np.nan)[()], np.full(shape, np.nan)[()]
    rows = np.array(np.reshape(draws, (len(draws), -1)).T, float, order="C")
    k, _ = fit(largest(np.abs(rows - np.median(rows, axis=1, keepdims=True))))
    is_heavy = k > 0  # not so where the largest draws tie, as those of a small count do
    index = np.where(np.isfinite(rows).all(1), np.where(is_heavy, 1 / k, np.inf), np.nan)
    error = np.where(is_heavy, (1 + k) / math.sqrt(count) / k**2, np.inf)
    return index.reshape(shape)[()], error.reshape(shape)[()]

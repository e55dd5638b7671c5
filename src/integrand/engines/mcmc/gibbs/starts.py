"""Starts that lie apart, so that a chain which cannot move shows as a disagreement."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .... import graph as g
from ....graph import Array
from ....numerics.target import Target
from ..settings import CHAINS, Gibbs
from .steps import Sweep, Walk


def log_densities(target: Target, points: Array) -> Array:
    """The log density with the settings at zero, or -inf."""
    values = {target.point: points} | {x: np.zeros((1, *x.shape)) for x in target.settings}
    return np.nan_to_num(g.evaluate([target.log_density], values)[0], nan=-np.inf, neginf=-np.inf)


def starts(sweep: Sweep, rng: np.random.Generator) -> Array:
    """Chains come in pairs of mirror images, so every indicator starts both on and off, where that is possible."""
    if sweep.modes:
        return np.array([sweep.modes[chain % len(sweep.modes)] for chain in range(CHAINS)])
    start, *usual = sweep.target.starts
    points = _candidates(sweep, start, Gibbs.radii[0], rng)
    if usual:  # one pair ignores the user's values, which may lie at a minor mode
        points[1::2] = _candidates(sweep, usual[0], Gibbs.radii[0], rng)[1::2]
        points[0] = _candidates(sweep, start, 0.0, rng, is_apart=False)[0]  # any move might leave a narrow mode
    is_lost, replacements = log_densities(sweep.target, points) == -np.inf, _replacements(sweep, start, rng)
    while is_lost.any() and (others := next(replacements, None)) is not None:
        is_found = is_lost & (log_densities(sweep.target, others) > -np.inf)
        points[is_found], is_lost[is_found] = others[is_found], False
    return points


def _replacements(sweep: Sweep, start: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Further starts to try, for chains that have none with any density."""
    for radius in Gibbs.radii:
        yield _candidates(sweep, start, radius, rng)
        others = _candidates(sweep, start, radius, rng)
        others[0] = _candidates(sweep, start, radius, rng, is_apart=False)[0]  # the first guess, or the user's
        yield others
    for factor in Gibbs.inflations:
        yield _inflated(sweep, _candidates(sweep, start, Gibbs.radii[1], rng), start, factor)


def _inflated(sweep: Sweep, points: Array, start: Array, factor: int) -> Array:
    """With all of a chain's counts multiplied alike, so that those which bound others still do, and exceed the data."""
    for step in sweep.steps:
        if isinstance(step, Walk) and step.ends and step.is_count:
            counts = (start[step.coordinates] + 1) * (factor + np.arange(CHAINS)[:, None])
            points[:, step.coordinates] = np.minimum(counts, np.ravel(step.ends[1]))
    return points


def _candidates(sweep: Sweep, start: Array, radius: float, rng: np.random.Generator, is_apart: bool = True) -> Array:
    target = sweep.target
    shares = rng.random((CHAINS // 2, target.dimension))
    shares = np.concatenate([shares, 1 - shares])
    points = start + radius * np.minimum(target.scales, 1) * (2 * shares - 1)
    ends = {step.coordinates.start: step.ends for step in sweep.steps if isinstance(step, Walk)}
    for block in target.blocks:
        if block.integer_range is not None:
            span = block.coordinates
            low, high = (np.ravel(end) for end in ends.get(span.start) or block.integer_range)
            guess = np.clip(start[span], low, high)
            reach = np.where(high - low < np.inf, np.inf, np.abs(guess) + Gibbs.few_values) if is_apart else 0
            low, high = np.maximum(low, guess - reach), np.minimum(high, guess + reach)
            points[:, span] = np.minimum(low + np.floor(shares[:, span] * (high - low + 1)), high)
    return points

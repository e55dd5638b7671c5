"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024), for many rows at once."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..graph import Array
from ..graph.special import scipy_special
from ..numerics import pareto

MAX_SHAPE = 0.7
MIN_DRAWS = 100
MIN_EFFECTIVE_SHARE = 0.1  # what ratios with no tail to fit must keep of the draws
MAX_LEVERAGE = 0.6  # past this, an estimate of it is too rough to say what the draws miss
TIED = 1e-12
PRIOR_SHAPE, PRIOR_COUNT = 0.5, 10


class Smoothing(NamedTuple):
    """The result of Pareto smoothing, with an entry for each row of ratios."""

    lifts: Array  # the log of what multiplies each of the largest ratios, in ascending order
    log_totals: Array  # of all the ratios after that
    shapes: Array


def shape_limit(draws: int) -> float:
    """The Pareto shape past which so many draws are too few."""
    return min(1 - 1 / math.log10(draws), MAX_SHAPE)


def log_sums(logs: Array) -> Array:
    """The logsumexp of each row. SciPy's makes several more passes, which large data cannot afford."""
    shift = np.nan_to_num(logs.max(1), posinf=0, neginf=0)
    return shift + np.log(np.exp(logs - shift[:, None]).sum(1))


def effective_share(weights: Array) -> Array:
    """The effective share of the draws, whose weights run along the last axis."""
    return np.square(weights.sum(-1)) / np.vecdot(weights, weights) / weights.shape[-1]


def smoothed(log_ratios: Array) -> tuple[Array, float]:
    """The normalised weights of one set of draws, and their Pareto shape."""
    (lifts,), (log_total,), (shape,) = smoothing(log_ratios[None])
    log_weights = log_ratios - log_total
    log_weights[np.argsort(log_ratios)[-len(lifts) :]] += lifts
    return np.exp(log_weights), float(shape)


@np.errstate(all="ignore")
def smoothing(log_ratios: Array) -> Smoothing:
    """Fit a Pareto tail to each row of ratios, of shape (rows, draws).

    Where the largest ratios tie, as they do when only discrete unknowns matter, there is no tail to fit: the shape is
    then 0 if the weights are well spread, and infinite if they are not.
    """
    draws, highest = log_ratios.shape[1], log_ratios.max(1)
    length = pareto.tail_length(draws)
    ratios = np.exp(log_ratios - highest[:, None])
    totals, lifts = ratios.sum(1), np.zeros((len(ratios), length))
    shapes = np.where(effective_share(ratios) >= MIN_EFFECTIVE_SHARE, 0.0, np.inf)
    rows = np.flatnonzero(np.isfinite(highest))
    tails = pareto.largest(ratios[rows])
    fitted_shapes, fitted = _expected_tails(tails)
    is_sound = np.isfinite(fitted_shapes + fitted.sum(1)) & ((tails >= 1 - TIED).sum(1) < min(math.sqrt(draws), length))
    rows, fitted, tails = rows[is_sound], fitted[is_sound], tails[is_sound, 1:]
    shapes[rows], lifts[rows] = fitted_shapes[is_sound], np.log(fitted / np.maximum(tails, np.finfo(float).tiny))
    totals[rows] += (fitted - tails).sum(1)
    return Smoothing(lifts, np.where(np.isinf(highest), highest, highest + np.log(totals)), shapes)


@np.errstate(all="ignore")
def unseen_share(log_likelihoods: Array) -> Array:
    """For each row of draws, about how much of the posterior without that term lies beyond them; 1 if much may.

    The Pareto shape misses a term that halves the posterior's width, since the tail of its ratios starts past the
    draws. So read the term as top - h (z + c)² / 2, with z standard normal: h is its leverage, and without the term z
    is normal with precision 1 - h. The distance to the top and the skewness each give an upper bound on h.
    """
    centred = log_likelihoods - log_likelihoods.mean(1, keepdims=True)
    draws, top, squares = centred.shape[1], centred.max(1), np.square(centred)
    variance, third = squares.mean(1), -np.vecdot(squares, centred) / draws
    by_top = 2 * (top - np.sqrt(np.maximum(top**2 - variance / 2, 0)))
    leverage = np.clip(np.fmin(by_top, third / variance / 2), 0, MAX_LEVERAGE)
    shift = np.sqrt(np.maximum(variance - leverage**2 / 2, 0)) / (1 - leverage)
    edge, width = -scipy_special("ndtri")(1 / (2 * draws)), (1 - leverage) ** -0.5
    beyond = sum(scipy_special("ndtr")((sign * shift - edge) / width) for sign in (-1, 1))
    return np.where(leverage < MAX_LEVERAGE, beyond, 1)


def _expected_tails(tails: Array) -> tuple[Array, Array]:
    """Each row's Pareto shape, under a weak prior, and the quantiles that take the place of its largest ratios."""
    (shapes, scales), count = pareto.fit(tails), tails.shape[1] - 1
    shapes = (count * shapes + PRIOR_COUNT * PRIOR_SHAPE) / (count + PRIOR_COUNT)
    depths = -np.log1p(-np.arange(0.5, count) / count)
    excesses = (scales / shapes)[:, None] * np.expm1(shapes[:, None] * depths)
    return shapes, np.minimum(tails[:, :1] + excesses, tails[:, -1:])

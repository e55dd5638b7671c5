"""Importance weights, smoothed by ArviZ after Vehtari, Simpson, Gelman, Yao and Gabry (2024)."""

from __future__ import annotations

import math
import warnings

import numpy as np

from ..graph import Array

MAX_SHAPE = 0.7
EVEN = 1.5  # the largest weight over the mean
MIN_DRAWS = 100
MIN_EFFECTIVE_SHARE = 0.1  # what ratios with no tail to fit must keep of the draws


def shape_limit(draws: int) -> float:
    """The Pareto shape past which so many draws are too few."""
    return min(1 - 1 / math.log10(draws), MAX_SHAPE)


def log_sums(logs: Array) -> Array:
    """Of each row. SciPy's logsumexp makes several more passes, which large data cannot afford."""
    shift = np.nan_to_num(logs.max(1), posinf=0, neginf=0)
    return shift + np.log(np.exp(logs - shift[:, None]).sum(1))


def effective_share(log_weights: Array) -> Array:
    """Of the draws, which run along the last axis."""
    return 1 / np.exp(2 * log_weights).sum(-1) / log_weights.shape[-1]


def smoothed(log_ratios: Array, skip_even: bool = False) -> tuple[Array, Array]:
    """Normalised log weights and the Pareto shape, for each row of ratios (rows, draws).

    Where the largest ratios tie, as they do when only discrete unknowns matter, there is no tail to fit: the shape is
    then 0 if the weights are well spread, and infinite if they are not. With `skip_even`, rows whose weights are all
    near their mean are left as they are, with a shape of NaN: smoothing is dear, and would not change them.
    """
    from arviz_stats.base import array_stats

    draws = log_ratios.shape[1]
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        weights = log_ratios - log_sums(log_ratios)[:, None]
        shapes = np.where(effective_share(weights) >= MIN_EFFECTIVE_SHARE, 0.0, np.inf)
        is_tied = weights >= weights.max(1, keepdims=True) - 1e-12
        is_skipped = skip_even & (weights.max(1) < math.log(EVEN / draws))
        shapes[is_skipped] = np.nan
        rows = np.flatnonzero(np.isfinite(weights.max(1)) & (is_tied.sum(1) < math.sqrt(draws)) & ~is_skipped)
        if len(rows):
            fitted, fitted_shapes = array_stats.psislw(-log_ratios[rows], axis=-1)  # it expects a log likelihood
            is_sound = np.isfinite(fitted_shapes) & ~np.isnan(fitted).any(1)
            weights[rows[is_sound]], shapes[rows[is_sound]] = fitted[is_sound], fitted_shapes[is_sound]
    return weights, shapes

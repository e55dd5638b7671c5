"""Data that were not recorded exactly: rounded, censored, known to an interval, or only summarised."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .. import graph as g
from ..graph import Array
from ..runtime.errors import DataError, ModelError, require
from ..runtime.frozen import frozen


@frozen(eq=False)
class Bracketed:
    """Each true value lies from `low` to `high`, both included. Equal ends mark an exact value."""

    low: Array
    high: Array
    recorded: Array  # as written down; NaN where there is no single number
    step: Array | None = None  # of the rounding, which replicates repeat


@frozen(eq=False)
class Summarized:
    n: Array
    mean: Array
    sd: Array


def _like(y: Array, other: Array, name: str) -> Array:
    if other.shape != y.shape and other.ndim:
        raise ModelError(f"{name} has shape {other.shape}, but the data have shape {y.shape}. Give one for each value.")
    return np.broadcast_to(other, y.shape)


def _bracket(low: Array, high: Array, recorded: Array, step: Array | None = None) -> Bracketed:
    return Bracketed(np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high), recorded, step)


def rounded(y: ArrayLike, to: ArrayLike = 1) -> Bracketed:
    """Values rounded to the nearest multiple of `to`, as in `m.observe("y", family, ig.rounded(y, to=0.5))`."""
    y = g.to_floats(y, "y")
    step = _like(y, g.to_floats(to, "to"), "to")
    require((step > 0) & (step < np.inf), "to", step, "rounding needs a step above 0", "For one decimal, use to=0.1.")
    require(~np.isinf(y), "y", y, "a rounded value must be finite", "Mark a gap with NaN.")
    return _bracket(y - step / 2, y + step / 2, y, step)


def censored(y: ArrayLike, left: ArrayLike = False, right: ArrayLike = False) -> Bracketed:
    """Where the mask `left` is true, the value is y or less; where `right` is true, it is y or more.

    For survival times: `m.observe("time", family, ig.censored(time, right=~died))`.
    """
    y = g.to_floats(y, "y")
    masks = []
    for name, given in (("left", left), ("right", right)):
        mask = _like(y, g.to_floats(False if given is None else given, name), name)
        remedy = f"Give a mask, not the limit: {name}=(y {'<=' if name == 'left' else '>='} limit)."
        require((mask == 0) | (mask == 1), name, mask, "it must be true or false for each value", remedy)
        masks.append(mask == 1)
    require(~(masks[0] & masks[1]), "y", y, "it is marked as censored on both sides", "Mark a gap with NaN.")
    require(~np.isinf(y), "y", y, "a censored value must be finite", "Give the limit at which it was censored.")
    return _bracket(np.where(masks[0], -np.inf, y), np.where(masks[1], np.inf, y), y)


def between(low: ArrayLike, high: ArrayLike) -> Bracketed:
    """Values known to lie from `low` to `high`, both included. An infinite or missing end is no bound.

    For an event between two visits: `m.observe("onset", family, ig.between(last_well, first_ill))`.
    """
    low, high = g.to_floats(low, "low"), g.to_floats(high, "high")
    low, high = (_like(high, low, "low"), high) if high.ndim else (low, _like(low, high, "high"))
    is_ordered = ~(low > high) & (low != np.inf) & (high != -np.inf)
    require(is_ordered, "low", low, "it must be no more than high, and leave some room", "Give the lower end first.")
    return _bracket(low, high, np.where(low == high, low, np.nan))


def summarized(n: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> Summarized:
    """Normal samples known by their size, mean and standard deviation (with divisor n - 1).

    For one sample: `m.observe("y", ig.Normal(mu, sigma), ig.summarized(n=25, mean=3.1, sd=0.8))`.
    """
    n, mean, sd = (g.to_floats(value, name) for name, value in (("n", n), ("mean", mean), ("sd", sd)))
    g.broadcast_shapes(n.shape, mean.shape, sd.shape)
    if len({x.shape for x in (n, mean, sd) if x.ndim}) > 1:
        raise DataError(f"n, mean and sd have shapes {n.shape}, {mean.shape} and {sd.shape}. Give one each a sample.")
    n, mean, sd = np.broadcast_arrays(n, mean, np.where((n == 1) & np.isnan(sd), 0, sd))
    require((n >= 1) & (n == np.floor(n)) & (n < np.inf), "n", n, "a sample size is a whole number, 1 or more")
    require(np.isfinite(mean), "mean", mean, "a sample mean must be finite", "Leave that sample out.")
    require((sd >= 0) & (sd < np.inf), "sd", sd, "a standard deviation must be finite, and 0 or more")
    return Summarized(n, mean, sd)

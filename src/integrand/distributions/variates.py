"""Random numbers and inverse functions, over a wider range than NumPy and SciPy give them."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from ..graph import Array, Shape
from ..graph.special import scipy_special
from ..graph.structural import SHORT_AXIS
from .formulas import FAR_LOG

HUGE_COUNT = 1e15  # NumPy's counts overflow not far above this, and a normal is as good
SAFE_SHAPE = 0.1  # a gamma draw with a larger shape underflows less than once in 1e30


def log_gamma_draws(rng: np.random.Generator, shape: Array | float, size: Shape) -> Array:
    """Logs of Gamma(shape, 1) draws, finite even where the draws underflow: G(a) = G(a + 1) U^(1/a)."""
    if np.all(shape >= 1):
        return np.log(rng.standard_gamma(shape, size))
    return np.log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape


def log_dirichlet_draws(rng: np.random.Generator, alpha: Array, size: Shape) -> Array:
    logs = log_gamma_draws(rng, alpha, (*size, alpha.shape[-1]))
    logs -= logs.max(-1, keepdims=True)
    return logs - np.log(np.exp(logs).sum(-1, keepdims=True))


def beta_draws(rng: np.random.Generator, a: Array, b: Array, size: Shape) -> Array:
    if min(np.min(a, initial=np.inf), np.min(b, initial=np.inf)) <= SAFE_SHAPE:
        return np.exp(-np.logaddexp(0, log_gamma_draws(rng, b, size) - log_gamma_draws(rng, a, size)))
    return rng.beta(a, b, size)


def poisson_draws(rng: np.random.Generator, rate: Array, size: Shape) -> Array:
    counts = np.asarray(rng.poisson(np.minimum(rate, HUGE_COUNT), size), dtype=float)
    if np.any(rate > HUGE_COUNT):
        return np.where(rate > HUGE_COUNT, np.rint(rate * (1 + rng.standard_normal(size) / np.sqrt(rate))), counts)
    return counts


def binomial_draws(rng: np.random.Generator, n: Array, p: Array, size: Shape) -> Array:
    """Beyond NumPy's integers, each halving is an order statistic of the n uniforms behind the count."""
    if np.all(n <= HUGE_COUNT):
        return np.asarray(rng.binomial(np.asarray(n).astype(np.int64), p, size), dtype=float)
    half = np.floor(n / 2) + 1
    median = rng.beta(half, np.maximum(n + 1 - half, 1), size)
    is_passed = (median <= p) & (n > 0)
    rest, chance = np.where(is_passed, n - half, half - 1), np.where(is_passed, (p - median) / (1 - median), p / median)
    return half * is_passed + binomial_draws(rng, rest, np.clip(chance, 0, 1), size)


def multinomial_draws(rng: np.random.Generator, n: Array, p: Array, size: Shape) -> Array:
    """Each cell is binomial, given the cells before it."""
    remaining = np.cumsum(p[..., ::-1], -1)[..., ::-1]
    chances = np.where(remaining > 0, p / remaining, 0)
    counts = np.empty((*size, p.shape[-1]))
    for k in range(p.shape[-1]):
        counts[..., k] = binomial_draws(rng, n, chances[..., k], size)
        n = n - counts[..., k]
    return counts


def category_draws(rng: np.random.Generator, p: Array, size: Shape) -> Array:
    if p.shape[-1] <= SHORT_AXIS:
        *below, whole = accumulate(np.moveaxis(p, -1, 0))
        u = rng.random(size) * whole
        return sum((edge <= u for edge in below), np.zeros(size))
    edges = np.cumsum(p, -1)
    u = rng.random(size) * edges[..., -1]
    if p.ndim == 1:
        return np.searchsorted(edges, u, side="right")
    return (edges <= u[..., None]).sum(-1)


def _from_smaller_tail(lower: str, upper: str, below: Array, above: Array, *shapes: Array | float) -> Array:
    """One of SciPy's pairs of inverses, each where it is accurate; NaN where neither is."""
    below, above, *wide = np.broadcast_arrays(below, above, *shapes)
    x = np.full(below.shape, np.nan)
    for name, log_p, is_smaller in ((lower, below, below <= above), (upper, above, above < below)):
        rows = is_smaller & (log_p > -FAR_LOG)
        x[rows] = scipy_special(name)(*(shape[rows] for shape in wide), np.exp(log_p[rows]))
    return np.where(x > np.finfo(float).tiny, x, np.nan)  # SciPy stops at the smallest normal float, or at 0


def gamma_quantile(below: Array, above: Array, shape: Array | float) -> Array:
    return _from_smaller_tail("gammaincinv", "gammainccinv", below, above, shape)


def beta_quantile(below: Array, above: Array, a: Array | float, b: Array | float) -> Array:
    return _from_smaller_tail("betaincinv", "betainccinv", below, above, a, b)


def beta_odds_quantile(below: Array, above: Array, a: Array | float, b: Array | float) -> Array:
    """The quantile of x / (1 - x), with each part from its own inverse."""
    return beta_quantile(below, above, a, b) / beta_quantile(above, below, b, a)

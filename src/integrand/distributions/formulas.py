"""Pieces of algebra that several families share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .. import graph as g
from ..graph import Array, Expr

Value: TypeAlias = "ArrayLike | Expr | Sequence[Value]"  # numbers, an expression, or lists that mix them
Moments: TypeAlias = tuple[Value, Value]  # a mean and a variance

LOG_2, LOG_PI, LOG_2PI = math.log(2), math.log(math.pi), math.log(2 * math.pi)
FAR_LOG = 600.0  # the exponential of a number this large is still far from overflow or underflow
FAR_MILLS = 1e4  # from here on, Mills's ratio is 1 / z to eight digits
TINY = 1e-305
MODEST_COUNT = 100  # below this, log factorials are too small to cancel
NAN = g.wrap(np.nan)  # users' constants may not be NaN, so it is wrapped here


def guard(condition: Value, log_value: Value) -> Expr:
    """A log density or mass that is -inf unless the condition holds."""
    return g.where(condition, log_value, -np.inf)


def if_exists(condition: Expr, moment: Value) -> Expr:
    return g.where(condition, moment, np.inf)


def is_finite(x: Expr) -> Expr:
    """Where a bound is finite. One made from unknowns and finite numbers alone is taken to be so."""
    if x.is_constant:
        return g.wrap(np.isfinite(x.value))
    may_be_infinite = any(node.is_constant and not np.isfinite(node.value).all() for node in g.walk([x]))
    return g.abs(x) < np.inf if may_be_infinite else g.wrap(1)


def is_surely(condition: Expr) -> bool:
    return condition.is_constant and bool(condition.value.all())


def is_whole(x: Expr | Array) -> Any:
    return g.wrap(1) if isinstance(x, Expr) and not x.is_constant and g.kind(x) != "real" else x == np.floor(x)


def larger(a: Expr, b: Expr) -> Expr:
    """`maximum`, but just one of the two if it is always the larger."""
    return a if g.bounds(a)[0] >= g.bounds(b)[1] else b if g.bounds(b)[0] >= g.bounds(a)[1] else g.maximum(a, b)


def smaller(a: Expr, b: Expr) -> Expr:
    return a if g.bounds(a)[1] <= g.bounds(b)[0] else b if g.bounds(b)[1] <= g.bounds(a)[0] else g.minimum(a, b)


def standardize(x: Expr, loc: Value, scale: Expr) -> Expr:
    return (x - loc) * (1 / scale)  # a shared scale then costs one division, not one for each row


def log_choose(n: Expr, k: Expr) -> Expr:
    if n.is_constant and k.is_constant and g.bounds(k)[0] >= 0 and g.bounds(n)[1] < MODEST_COUNT and is_surely(k <= n):
        return g.lgamma(n + 1) - g.lgamma(k + 1) - g.lgamma(n - k + 1)
    return g.log_choose(n, k)


def log_beta_tail(upper: bool, a: Value, b: Value, x: Value, rest: Value) -> Expr:
    """The log mass of Beta(a, b) above or below x, given rest = 1 - x."""
    return g.log_beta_tail(b, a, rest, x) if upper else g.log_beta_tail(a, b, x, rest)


def log_odds_tail(upper: bool, a: Value, b: Value, log_odds: Expr) -> Expr:
    """The same, given log(x / (1 - x))."""
    near = g.clip(log_odds, -FAR_LOG, FAR_LOG)
    tail = log_beta_tail(upper, a, b, g.expit(near), g.expit(-near))
    return _carried_on(not upper, _carried_on(upper, tail, a, log_odds), b, -log_odds)


def log_gamma_tail(upper: bool, shape: Value, x: Expr, log_x: Expr) -> Expr:
    """The log mass of Gamma(shape, 1) above or below x, given also its log, since x may have underflowed."""
    return _carried_on(upper, g.log_gamma_tail(upper, shape, g.maximum(x, math.exp(-FAR_LOG))), shape, log_x)


def _carried_on(upper: bool, log_tail: Expr, index: Value, log_x: Expr) -> Expr:
    """From a tail at x, or at exp(-FAR_LOG) if x is smaller, to the tail at x. The mass below falls as x^index."""
    is_far = log_x < -FAR_LOG
    fall = index * g.where(is_far, log_x + FAR_LOG, -1)
    if not upper:
        return log_tail + g.where(is_far, fall, 0)
    return g.where(is_far, g.log1mexp(g.log1mexp(g.where(is_far, g.minimum(log_tail, -TINY), -1)) + fall), log_tail)


def log_mills_ratio(z: Expr, gap: Expr) -> Expr:
    """log R(z + gap) - log R(z), where R(z) = Φ(-z) / φ(z) is Mills's ratio, and gap > 0."""
    near, far = g.clip(z, 0, FAR_MILLS), g.maximum(z, FAR_MILLS)
    below = gap * (z + 0.5 * gap) + g.log_normal_cdf(-z - gap) - g.log_normal_cdf(-z)
    above = g.log(g.inverse_mills(-near) / g.inverse_mills(-near - gap))
    return g.where(z < 0, below, g.where(z < FAR_MILLS, above, -g.log1p(gap / far)))


def pick(table: Expr, index: Expr) -> Expr:
    """For each row of `table`, the entry at `index` along the last axis. The rows broadcast against the index."""
    count = table.shape[-1]
    return g.take(table, count * g.positions(table.shape[:-1]) + g.clip(g.floor(index), 0, count - 1))


def log_share(is_wanted: Expr, log_masses: Expr) -> Expr:
    """The log of the probability in the wanted cells of the last axis, accurate near 1 as well as near 0."""
    wanted, rest = (g.logsumexp(guard(side, log_masses), -1) for side in (is_wanted, ~is_wanted))
    return g.log_expit(wanted - rest)


def log_det(factor: Expr) -> Expr:
    """The log determinant of L L', given the Cholesky factor L."""
    return 2 * g.log(g.diagonal(factor)).sum(-1)

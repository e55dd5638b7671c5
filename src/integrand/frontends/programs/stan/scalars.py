"""Stan's mathematical functions of single numbers, which also apply to each element of a container."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....graph import Array, Expr
from ..functions import ELEMENTARY, normal_quantile, trunc
from .values import UnsupportedError

ROOT_2 = math.sqrt(2)
MAX_TERMS = 1000

CONSTANTS = {
    "pi": math.pi, "e": math.e, "sqrt2": ROOT_2, "log2": math.log(2), "log10": math.log(10), "not_a_number": math.nan,
    "positive_infinity": math.inf, "negative_infinity": -math.inf, "machine_precision": 2.0**-52,
}  # fmt: skip


def log_diff_exp(a: Expr, b: Expr) -> Expr:
    return a + g.log1mexp(b - a)


def _log_choose(n: Expr, k: Expr) -> Expr:
    """The log gammas cancel for a vast n, so they serve only just outside 0 <= k <= n, which Stan allows too."""
    return g.where((k >= 0) & (k <= n), g.log_choose(n, k), g.lgamma(n + 1) - g.lgamma(k + 1) - g.lgamma(n - k + 1))


def _gamma(x: Expr) -> Expr:
    return g.where((x < 0) & (g.floor(x) % 2 == 1), -1, 1) * g.exp(g.lgamma(x))


def _erf(x: Expr) -> Expr:
    return g.normal_cdf(ROOT_2 * x) - g.normal_cdf(-ROOT_2 * x)


def _counting_to(n: Expr) -> Array:
    if not (most := g.bounds(n)[1]) <= MAX_TERMS:
        raise UnsupportedError(f"This function is supported only for a count that is at most {MAX_TERMS:,}.")
    return np.arange(max(most, 1))


def _log_multivariate_gamma(k: Expr, x: Expr) -> Expr:
    j = _counting_to(k)
    return k * (k - 1) / 4 * math.log(math.pi) + g.where(k[..., None] > j, g.lgamma(x[..., None] - j / 2), 0).sum(-1)


def _stepped_product(x: Expr, n: Expr, step: int) -> Expr:
    j = _counting_to(n)
    return g.where(n[..., None] > j, x[..., None] + step * j, 1).prod(-1)


def _log_bessel_i(order: Expr, x: Expr) -> Expr:
    """The terms of its power series have one smooth peak, so where that is wide every few of them are enough."""
    if order is g.wrap(0):
        return g.log_bessel_i0(x)
    peak = 0.5 * (g.sqrt(order * order + x * x) - order)
    stride = g.maximum(g.floor(0.5 / g.sqrt(1 / peak + 1 / g.abs(peak + order))), 1)[..., None]
    k = g.maximum(g.floor(peak)[..., None] - 40 * stride, 0) + stride * np.arange(81)
    order, x = order[..., None], x[..., None]
    return g.logsumexp(g.xlogy(2 * k + order, x / 2) - g.lgamma(k + 1) - g.lgamma(k + order + 1) + g.log(stride), -1)


def _lambert(branch: int, x: Expr) -> Expr:
    """Newton's method, from the series at the branch point -1 / e or else from the logarithms of x."""
    p, size = g.sqrt(2 * (math.e * x + 1)) * (-1 if branch else 1), g.log(-x) if branch else g.log1p(x)
    far = size - g.log(-size) if branch else size * (1 - g.log1p(size) / (2 + size))
    w = g.where(x < -0.25, p - 1 - p * p / 3, far)
    for step in range(6):
        w = g.fixed(w) if step < 5 else w  # the last two steps give the first and second derivatives
        w = w - g.where(w == -1, 0, (w - x * g.exp(-w)) / (1 + w))
    return w


def _owens_t(h: Expr, a: Expr) -> Expr:
    skewed = d.SkewNormal.unchecked({"loc": g.wrap(0), "scale": g.wrap(1), "shape": a})
    return 0.5 * (g.normal_cdf(-g.abs(h)) - g.exp(skewed.log_cdf(-g.abs(h))))


UNARY: dict[str, Callable[[Expr], Expr]] = {
    **ELEMENTARY,
    **{f.__name__: f for f in (g.expm1, g.log1p, g.square, g.floor)},
    "fabs": g.abs,
    "ceil": lambda x: -g.floor(-x),
    "round": lambda x: g.where(x < 0, -g.floor(0.5 - x), g.floor(x + 0.5)),
    "step": lambda x: g.where(x < 0, 0, 1),
    "cbrt": lambda x: g.sign(x) * g.abs(x) ** (1 / 3),
    "exp2": lambda x: 2**x,
    "log2": lambda x: g.log(x) / math.log(2),
    "log10": lambda x: g.log(x) / math.log(10),
    "inv": lambda x: 1 / x,
    "inv_sqrt": lambda x: 1 / g.sqrt(x),
    "inv_square": lambda x: 1 / g.square(x),
    "log_inv_logit": g.log_expit,
    "log1m_inv_logit": lambda x: g.log_expit(-x),
    "log1m": lambda x: g.log1p(-x),
    "log1p_exp": g.softplus,
    "log1m_exp": g.log1mexp,
    "Phi_approx": lambda x: g.expit(0.07056 * x**3 + 1.5976 * x),
    "std_normal_qf": normal_quantile,
    "std_normal_log_qf": lambda x: normal_quantile(g.exp(x)),
    "erf": _erf,
    "erfc": lambda x: 2 * g.normal_cdf(-ROOT_2 * x),
    "inv_erfc": lambda x: -normal_quantile(x / 2) / ROOT_2,
    "lambert_w0": partial(_lambert, 0),
    "lambert_wm1": partial(_lambert, -1),
    "tgamma": _gamma,
    "digamma": lambda x: g.polygamma(0, x),
    "trigamma": lambda x: g.polygamma(1, x),
}
BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "pow": lambda x, y: x**y,
    "fmin": lambda x, y: g.minimum(x, y),
    "fmax": lambda x, y: g.maximum(x, y),
    "fdim": lambda x, y: g.maximum(x - y, 0),
    "fmod": lambda x, y: x - y * trunc(x / y),
    "hypot": lambda x, y: g.sqrt(x * x + y * y),
    "atan2": g.arctan2,
    "ldexp": lambda x, y: x * 2**y,
    "lbeta": g.log_beta,
    "beta": lambda a, b: g.exp(g.log_beta(a, b)),
    **dict.fromkeys(("lchoose", "binomial_coefficient_log"), _log_choose),
    **dict.fromkeys(("lmultiply", "multiply_log"), g.xlogy),
    "log_diff_exp": log_diff_exp,
    "log_inv_logit_diff": lambda x, y: g.log_expit(x) + g.log_expit(-y) + g.log1mexp(y - x),
    "log_rising_factorial": lambda x, n: g.lgamma(x + n) - g.lgamma(x),
    "log_falling_factorial": lambda x, n: g.lgamma(x + 1) - g.lgamma(x - n + 1),
    "rising_factorial": lambda x, n: _stepped_product(x, n, 1),
    "falling_factorial": lambda x, n: _stepped_product(x, n, -1),
    "lmgamma": _log_multivariate_gamma,
    "gamma_p": lambda a, x: g.exp(g.log_gamma_tail(False, a, x)),
    "gamma_q": lambda a, x: g.exp(g.log_gamma_tail(True, a, x)),
    "owens_t": _owens_t,
    "log_modified_bessel_first_kind": _log_bessel_i,
    "modified_bessel_first_kind": lambda n, x: g.sign(x) ** g.abs(n) * g.exp(_log_bessel_i(g.abs(n), g.abs(x))),
    "modified_bessel_second_kind": g.bessel_k,
}
TERNARY: dict[str, Callable[[Expr, Expr, Expr], Expr]] = {
    "fma": lambda x, y, z: x * y + z,
    "if_else": lambda condition, x, y: g.where(condition != 0, x, y),
    "inc_beta": lambda a, b, x: g.exp(g.log_beta_tail(a, b, x, 1 - x)),
}
# These give an int.
WHOLE: dict[str, tuple[Callable[..., Expr], int]] = {
    "int_step": (lambda x: x > 0, 1),
    "to_int": (trunc, 1),
    "is_inf": (lambda x: g.abs(x) == np.inf, 1),
    "is_nan": (lambda x: (x <= np.inf) == 0, 1),
    "choose": (lambda n, k: g.where(k > n, 0, g.floor(g.exp(_log_choose(n, k)) + 0.5)), 2),
}

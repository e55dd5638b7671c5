"""Normal data reduced to means and sums of squares, so that nothing later passes over the rows."""

from __future__ import annotations

import math

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.special import LOG_SQRT_2PI
from .problem import Factor

MIN_ROWS = 100  # fewer rows cost less than the extra factor does
CHUNK = 2**16


def normal_summary(name: str, family: d.Distribution, count: Array, mean: Array, squares: Array) -> list[Factor]:
    """y_1..y_n ~ N(m, s) is mean(y) ~ N(m, s / sqrt n), times a function of s and the sum of squares about the mean."""
    sd = family.params["sd"]
    spread = -0.5 * squares / g.square(sd) - g.xlogy(count - 1, sd) - ((count - 1) * LOG_SQRT_2PI + 0.5 * np.log(count))
    return [
        Factor(name, "data", g.wrap(mean), d.Normal(family.params["mean"], sd / np.sqrt(count))),
        Factor(name, "data", g.where(sd > 0, spread, -np.inf)),
    ]


def determinant_factor(name: str, covariance: Expr, count: float) -> Factor:
    """det(covariance) ** (-count / 2), in the form that the Wishart rule reads."""
    side = covariance.shape[-1]
    return Factor(name, "data", covariance, d.JeffreysCovariance(side), g.wrap(count / (side + 1)))


def normal_scatter(name: str, covariance: Expr, residuals: Array, count: float) -> list[Factor]:
    """`count` zero-mean multivariate normal rows with the sums of squares and products of `residuals`."""
    rows = np.linalg.qr(residuals, mode="r")
    side, extra = covariance.shape[-1], count - len(rows)
    return [
        Factor(name, "data", g.wrap(rows), d.MvNormal(np.zeros(side), covariance)),
        determinant_factor(name, covariance, extra),
        Factor(name, "data", g.wrap(-extra * side * LOG_SQRT_2PI)),
    ]


def reduce(factor: Factor) -> list[Factor]:
    """Equivalent factors with fewer rows, where every row has the same distribution."""
    family, y = factor.distribution, factor.value.value
    if y is None or factor.weight is not None or not isinstance(family, d.Normal | d.MvNormal):
        return [factor]
    each = (*family.batch_shape, *family.event_shape)
    count = y.size // max(math.prod(each), 1)
    if count < MIN_ROWS or y.shape[y.ndim - len(each) :] != each:
        return [factor]
    rows = y.reshape(count, *each)
    mean = rows.mean(0)
    if isinstance(family, d.Normal):
        squares = sum(np.square(rows[start : start + CHUNK] - mean).sum(0) for start in range(0, count, CHUNK))
        return normal_summary(factor.name, family, np.asarray(float(count)), mean, np.asarray(squares))
    if family.batch_shape:
        return [factor]
    covariance = family.params["cov"]
    return [
        Factor(factor.name, "data", g.wrap(mean), d.MvNormal(family.params["mean"], covariance / count)),
        Factor(factor.name, "data", g.wrap(-0.5 * len(mean) * math.log(count))),
        *normal_scatter(factor.name, covariance, rows - mean, count - 1),
    ]

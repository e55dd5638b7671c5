"""Normal data reduced to means and sums of squares, so that nothing later passes over the rows."""

from __future__ import annotations

import math

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.affine import affine_subset, linear_part, offsets
from ..graph.special import LOG_SQRT_2PI
from .problem import Factor, Problem

MIN_ROWS = 100  # fewer rows cost the planner less than the extra factor does
CHUNK = 2**16
MAX_COLUMNS = 1000
PERFECT_FIT = 1e-14  # residuals this small beside the data are rounding error


def reduced(problem: Problem) -> Problem:
    """However few the rows, and in a fixed order, so that the generated code is the same for all sizes of the data."""
    factors = [new for old in problem.factors for new in reduce(old, 2)]
    return Problem(problem.unknowns.values(), sorted(factors, key=lambda factor: factor.name))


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


def _repeats_elements(node: Expr) -> bool:
    """Whether it spreads an array of unknowns over rows, by indexing or by broadcasting."""
    is_broadcast = node.operation.is_elementwise or g.is_broadcast(node)
    if is_broadcast and any(1 < x.size < node.size and not x.is_constant for x in node.args):
        return True
    return node.applies(g.take, g.scatter)


def _reduce_regression(factor: Factor, family: d.Normal, least_rows: int) -> list[Factor]:
    """y ~ N(X b + c, s) with many more rows than columns is R [b, -1] ~ N(0, s), for the R of [X, y - c] = Q R."""
    mean, sd, y = family.params["mean"], family.params["sd"], factor.value.value
    inputs = g.variables(mean)
    width = sum(x.size for x in inputs)
    if sd.shape or mean.shape != y.shape or not 0 < width <= MAX_COLUMNS or y.size < max(least_rows, width + 2):
        return [factor]
    is_grouped = any(node.size > width and _repeats_elements(node) for node in g.walk([mean]))
    if is_grouped or len(affine_subset([mean], inputs)) < len(inputs):  # groups are sparse, and better left so
        return [factor]
    target = (y - offsets([mean], {x: np.zeros(()) for x in inputs})[0].value).ravel()
    units = np.split(np.eye(width), np.cumsum([x.size for x in inputs])[:-1], axis=1)
    steps = {g.variable("step", x.shape): unit.reshape(width, *x.shape) for x, unit in zip(inputs, units, strict=True)}
    (columns,) = g.evaluate([linear_part(mean, dict(zip(inputs, steps, strict=True)))], steps)
    upper, step = np.zeros((0, width + 1)), max(CHUNK // width, 4 * width)
    for start in range(0, y.size, step):
        rows = np.vstack([columns.reshape(width, -1)[:, start : start + step], target[start : start + step]]).T
        upper = np.asarray(np.linalg.qr(np.vstack([upper, rows]), mode="r"))
    if abs(upper[-1, -1]) < PERFECT_FIT * np.linalg.norm(upper[:, -1]):
        upper[-1, -1] = 0
    fitted = g.wrap(upper[:, :-1]) @ g.concatenate([x.ravel() for x in inputs])
    rest = g.where(sd > 0, (len(upper) - y.size) * (g.log(sd) + LOG_SQRT_2PI), -np.inf)
    return [Factor(factor.name, "data", g.wrap(upper[:, -1]), d.Normal(fitted, sd)), Factor(factor.name, "data", rest)]


def reduce(factor: Factor, least_rows: int = MIN_ROWS) -> list[Factor]:
    """Equivalent factors with fewer rows, for a sample or a linear regression."""
    family, y = factor.distribution, factor.value.value
    if y is None or factor.weight is not None or not isinstance(family, d.Normal | d.MvNormal):
        return [factor]
    each = (*family.batch_shape, *family.event_shape)
    count = y.size // max(math.prod(each), 1)
    if count < least_rows or y.shape[y.ndim - len(each) :] != each:
        return _reduce_regression(factor, family, least_rows) if isinstance(family, d.Normal) else [factor]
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

"""The last digits of a maximum, by Newton's method with exact derivatives, and whether it is a maximum at all."""

from __future__ import annotations

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..runtime.blas import one_blas_thread
from ..runtime.frozen import frozen
from .gaussian import EPSILON, principal_axes
from .settings import Newton

CLOSE = 1e-3  # in standard deviations: a Newton step so short is taken on trust, since rounding may hide its gain
SINGULAR = (
    1e-14  # an eigenvalue of the Hessian in units of its diagonal or of the last one, which shows collinear unknowns
)


@frozen
class Optimum:
    """Where the climb ended."""

    point: Array
    value: float
    hessian: Array
    converged: bool
    direction: Array | None = None  # a unit vector along which the value rises for ever, or is flat


class _Objective:
    def __init__(self, output: Expr, point: Expr) -> None:
        along = g.variable("along", point.shape)
        (slope,) = g.gradient(output, [point])
        self.shape = point.shape
        self._value = g.Evaluator([output], [point])
        self._slope = g.Evaluator([output, slope], [point])
        self._bend = g.Evaluator(g.gradient(slope, [point], along), [point, along])

    def values(self, points: Array) -> Array:
        (values,) = self._value(points.reshape(-1, *self.shape))
        return np.where(np.isfinite(values), values, -np.inf)

    def value_and_slope(self, point: Array) -> tuple[float, Array]:
        value, slope = self._slope(point.reshape(1, *self.shape))
        return float(value[0]), slope.ravel()

    def hessian_times(self, point: Array, basis: Array) -> Array:
        (rows,) = self._bend(point.reshape(1, *self.shape), basis.T.reshape(-1, *self.shape))
        return rows.reshape(basis.T.shape).T


def sharpened(output: Expr, point: Expr, near: Array, origin: Array) -> Optimum:
    """The maximum of the scalar `output`, from a point `near` it that a search from `origin` reached."""
    with np.errstate(all="ignore"), one_blas_thread():
        objective = _Objective(output, point)
        return _judge(objective, *_newton(objective, near), origin)


def _rounding(value: float) -> float:
    return 1e-10 * (1 + abs(value))


def _unit_scales(hessian: Array) -> Array:
    scales = np.abs(np.diagonal(hessian)) ** -0.5
    return np.where((scales > 1e-100) & (scales < 1e100), scales, 1.0)


def _newton(objective: _Objective, point: Array) -> tuple[Array, Array, bool]:
    """The end of the climb, its last direction, and whether it is stationary.

    The Hessian is taken in a basis that the one before it whitened, so nearly collinear unknowns lose no digits.
    """
    unit = np.eye(len(point))
    onward, length, basis = np.zeros(len(point)), np.inf, None
    for _ in range(Newton.iterations // 2):
        is_fresh = basis is None
        if basis is None:
            basis = np.diag(_unit_scales(objective.hessian_times(point, unit)))
        value, slope = objective.value_and_slope(point)
        bend = np.clip(_finite(-basis.T @ objective.hessian_times(point, basis)), -1e100, 1e100)  # or eigh overflows
        curvatures, rotation = principal_axes(bend)
        basis = basis @ rotation / np.sqrt(np.maximum(np.abs(curvatures), SINGULAR))
        whitened = _finite(slope) @ basis
        before, length = length, float(np.linalg.norm(whitened))
        step = basis @ whitened
        onward = step / length if length > 0 else onward
        is_saddle, is_exact = curvatures[0] < -1e-6, length**2 < EPSILON  # the next length would be its square
        if not is_saddle and (is_exact or before < length < CLOSE):
            point = point + step if is_exact and curvatures[0] > 0.5 else point
            break
        moved = _search(objective, point, value, [step, *([basis[:, 0], -basis[:, 0]] if is_saddle else [])], length)
        if moved is None and is_fresh:
            break
        # Far from the maximum the curvature changes, and flat directions would stretch the basis without end.
        if moved is None or curvatures.min() < SINGULAR or curvatures.max() > 1 / SINGULAR:
            basis = None
        point = point if moved is None else moved
    return point, onward, length < CLOSE


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def _search(objective: _Objective, point: Array, value: float, steps: list[Array], length: float) -> Array | None:
    """A better point along one of `steps`, the first of which is Newton's."""
    if length < CLOSE and len(steps) == 1 and objective.values(point + steps[0])[0] > value - _rounding(value):
        return point + steps[0]
    for lengths in np.array(Newton.step_lengths), 2.0 ** np.arange(-80, 80):
        trials = np.concatenate([point + lengths[:, None] * step for step in steps])
        values = objective.values(trials)
        if values.max() > value:
            return trials[values.argmax()]
    return None


def _judge(objective: _Objective, point: Array, onward: Array, is_stationary: bool, origin: Array) -> Optimum:
    """A slope that fades towards infinity looks stationary too, so see whether the value really falls all round."""
    hessian = objective.hessian_times(point, np.eye(len(point)))
    hessian = (hessian + hessian.T) / 2
    value, scales = float(objective.values(point)[0]), _unit_scales(hessian)
    curvatures, rotation = principal_axes(_finite(-hessian * scales[:, None] * scales))
    weakest = scales * rotation[:, 0]
    width = max(abs(curvatures[0]), SINGULAR) ** -0.5
    outward = _finite(point / np.sqrt(np.abs(point @ hessian @ point)))
    # Where the curvature has underflowed, a step of one standard deviation is far too long to be a test.
    travel = np.vstack([point - origin, np.diag(point - origin)])
    travel = travel[(np.abs(travel @ hessian * travel).sum(axis=1) < SINGULAR) & (np.abs(travel).max(axis=1) > 1)]
    probes = np.array([x for x in (*travel, onward, outward, weakest * width, -weakest * width) if x.any()])
    level = objective.values(point + probes) > value - CLOSE  # a maximum would fall by 1/2
    direction = probes[level.argmax()] if level.any() else None
    if direction is None and is_stationary and len(point) > 1 and curvatures[0] < SINGULAR:
        direction = weakest
    if direction is None and not is_stationary and not hessian.diagonal().all():
        direction = (hessian.diagonal() == 0).astype(float)
    if direction is not None:
        return Optimum(point, value, hessian, False, direction / np.hypot.reduce(direction))  # squares could overflow
    return Optimum(point, value, hessian, is_stationary)

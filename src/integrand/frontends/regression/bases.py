"""Calls that learn from the fitted rows: centring, scaling, polynomials and splines.

Each takes the values, their weights and a state. It fills an empty state, and only reads one that is filled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from formulaic import transforms

from ...graph import Array

MAX_BASIS = 200  # columns of a spline
MAX_DEGREE = 20
SHOVE = 1 / 8  # as in R: a knot that falls on a bound moves this share of the way to the nearest other knot

State = dict[str, Any]  # what a call learnt from the fitted rows, as JSON data
Knots = Sequence[float] | None


def _center(x: Array, weights: Array, state: State) -> Array:
    return x - state.setdefault("mean", np.average(x, weights=weights))


def _scale(x: Array, weights: Array, state: State) -> Array:
    centred = _center(x, weights, state)
    return centred / state.setdefault("sd", np.sqrt(np.average(centred**2, weights=weights)))


def _polynomial(x: Array, weights: Array, state: State, degree: int = 1, raw: bool = False) -> Array:
    """Orthonormal ones come from the three-term recurrence p[k + 1] = (x - alpha[k]) p[k] - beta[k] p[k - 1]."""
    if not 1 <= degree <= (MAX_DEGREE if state or raw else min(MAX_DEGREE, len(np.unique(x)) - 1)):
        raise ValueError(f"the degree must be from 1 to {MAX_DEGREE}, and below the number of distinct values")
    if raw:
        return x[:, None] ** np.arange(1, degree + 1)
    alphas, norms = state.setdefault("alpha", {}), state.setdefault("norms2", {})
    previous, current, columns = np.zeros(len(x)), np.ones(len(x)), []
    for k in range(degree + 1):
        if str(k) not in norms:
            norms[str(k)] = weights @ current**2
            alphas[str(k)] = weights @ (x * current**2) / norms[str(k)]
        norm = norms[str(k)]
        columns.append(current / np.sqrt(norm))
        if k < degree:
            previous, current = current, (x - alphas[str(k)]) * current - norm / norms.get(str(k - 1), 1) * previous
    return np.column_stack(columns[1:])


def quantiles(x: Array, weights: Array, levels: Array) -> Array:
    """NumPy's and R's default quantiles, of the rows repeated. Weights below 1 are scaled up to it."""
    order = np.argsort(x)
    counts = weights[order] / min(weights.min(), 1)
    last = counts.cumsum() - 1
    return np.interp(levels * last[-1], np.column_stack([last - counts + 1, last]).ravel(), np.repeat(x[order], 2))


def _knots(x: Array, weights: Array, df: int | None, spare: int, knots: Knots, low: float, high: float) -> list[float]:
    """The inner knots, sorted: those that are given, or `df - spare` at quantiles, as R's splines places them."""
    if (df is None) == (knots is None):
        raise ValueError("give df or knots, and not both")
    if not low < high:
        raise ValueError("it needs two or more distinct values")
    if knots is None:
        if not isinstance(df, int) or not max(spare, 1) <= df <= MAX_BASIS:
            raise ValueError(f"df must be whole, {max(spare, 1)} at least and {MAX_BASIS} at most")
        is_inside = (low <= x) & (x <= high)
        inner = quantiles(x[is_inside], weights[is_inside], np.linspace(0, 1, df - spare + 2)[1:-1])
        for bound, other in ((low, high), (high, low)):
            others = np.append(inner[inner != bound], other)
            inner[inner == bound] += SHOVE * (others[np.argmin(np.abs(others - bound))] - bound)
        return inner.tolist()
    given = np.sort(np.ravel(knots).astype(float))
    if len(given) > MAX_BASIS or not np.all((low < given) & (given < high)):
        raise ValueError(f"the knots must lie between {low:g} and {high:g}, and number {MAX_BASIS} at most")
    return given.tolist()


def _bounds(x: Array, lower_bound: float | None = None, upper_bound: float | None = None) -> tuple[float, float]:
    low, high = x.min() if lower_bound is None else lower_bound, x.max() if upper_bound is None else upper_bound
    return float(low), float(high)


def _columns(transform: Callable[..., dict[int, Array]], x: Array, state: State, **options: object) -> Array:
    return np.column_stack(list(transform(x, extrapolation="extend", _state=state, **options).values()))


def _b_spline(
    x: Array,
    weights: Array,
    state: State,
    df: int | None = None,
    knots: Knots = None,
    degree: int = 3,
    intercept: bool = False,
    **bounds: float,
) -> Array:
    if not 0 <= degree <= MAX_DEGREE:
        raise ValueError(f"the degree must be from 0 to {MAX_DEGREE}")
    if not state:
        low, high = _bounds(x, **bounds)
        inner = _knots(x, weights, df, degree + intercept, knots, low, high)
        state.update(lower_bound=low, upper_bound=high, knots=[low] * (degree + 1) + inner + [high] * (degree + 1))
    return _columns(transforms.basis_spline, x, state, degree=degree, include_intercept=intercept)


def _natural_spline(
    x: Array, weights: Array, state: State, df: int | None = None, knots: Knots = None, **bounds: float
) -> Array:
    """The B-splines with no curvature at the bounds, and straight beyond them, as in R's `ns`."""
    from scipy.interpolate import BSpline

    if "constraints" in state:  # in a saved fit of format 1, `ns` is `cr`
        return _cubic_spline(False, x, weights, state)
    if not state:
        low, high = _bounds(x, **bounds)
        state["knots"] = [low] * 4 + _knots(x, weights, df, 1, knots, low, high) + [high] * 4
    ends = np.array(state["knots"])[[0, -1]]
    basis, nearest = BSpline(state["knots"], np.eye(len(state["knots"]) - 4)[:, 1:], 3), np.clip(x, *ends)
    straight_ends = np.linalg.qr(basis(ends, 2).T, mode="complete")[0][:, 2:]
    return (basis(nearest) + (x - nearest)[:, None] * basis(nearest, 1)) @ straight_ends


def _cubic_spline(
    cyclic: bool, x: Array, weights: Array, state: State, df: int | None = None, knots: Knots = None, **bounds: float
) -> Array:
    """As in mgcv: knots at quantiles of the distinct values, and columns whose mean is 0."""
    transform = transforms.cyclic_cubic_spline if cyclic else transforms.natural_cubic_spline
    if not state:
        (low, high), distinct = _bounds(x, **bounds), np.unique(x)
        inner = _knots(distinct, np.ones(len(distinct)), df, 1 - cyclic, knots, low, high)
        free = _columns(transform, x, state, knots=inner, lower_bound=low, upper_bound=high)
        state["constraints"] = np.average(free, 0, weights)[None]
    return _columns(transform, x, state | {"constraints": np.array(state["constraints"])})


LEARNERS: dict[str, Callable[..., Array]] = {
    "center": _center, "scale": _scale, "standardize": _scale, "poly": _polynomial, "bs": _b_spline,
    "ns": _natural_spline, "cr": partial(_cubic_spline, False), "cc": partial(_cubic_spline, True),
}  # fmt: skip

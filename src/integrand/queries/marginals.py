"""The marginal distribution of each element of an expression, from a closed form, a quadrature or weighted points."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..engines.grid import Grid
from ..graph import Array, Expr
from ..graph.special import log_ndtr, ndtr, scipy_special
from ..ir.problem import substituted
from ..numerics.density import integer_ranges
from ..plan.solution import Quadrature, Solution
from ..runtime.frozen import frozen
from ..runtime.random import stream
from .closed_forms import law
from .monotone import Layer, peel, select_first

MAX_LAYERS = 12
MIXTURE_BUDGET = 400_000  # components times elements
MIXTURE_WORK = 30_000_000  # components times the elements computed for each
MIXTURE_POINTS = (2**12, 2**15)  # in one dimension, and in more
LEAST_MIXTURE_POINTS = 2**11
NEWTON_STEPS = 50
SORTED_AT_ONCE = 2**17
QUICKLY_SUMMED = 1e6  # trials of a beta-binomial; with more, draws stand in for the sum of its masses
LOST_MASS = 1e-6
LIGHT_NODE = 1e-12  # all such nodes together hold less mass than a grid resolves
ROUNDING = 8 * np.finfo(float).eps  # relative: what a few operations on a point mass may move it by
CLOSE = 3e-4  # in normal scores: one more Newton step leaves an error of about its square


class Marginal(Protocol):
    """Levels and values are arrays of shape (count, *shape). Levels are normal scores, which keep both tails exact."""

    @property
    def has_atoms(self) -> bool:
        """Whether single values have mass."""
        ...

    def quantile(self, scores: Array) -> Array: ...

    def mass(self, t: Array, upper: Array | bool, inclusive: bool) -> Array:
        """The probability of lying above or below t."""
        ...


@frozen
class Named:
    family: d.Univariate

    @property
    def has_atoms(self) -> bool:
        return not isinstance(self.family.support, d.Interval)

    def quantile(self, scores: Array) -> Array:
        return self.family.quantile(log_ndtr(scores), log_ndtr(-scores))

    def mass(self, t: Array, upper: Array | bool, inclusive: bool) -> Array:
        t = _clear_of_atoms(t, upper, inclusive) if self.has_atoms else t
        return np.where(upper, self.family.sf(t), self.family.cdf(t))


@frozen
class OnAxes:
    grid: Grid
    axes: Array
    has_atoms: bool

    def quantile(self, scores: Array) -> Array:
        columns = ndtr(scores).reshape(len(scores), -1).T
        found = [self.grid.quantile(int(axis), levels) for axis, levels in zip(self.axes.flat, columns, strict=True)]
        return np.transpose(found).reshape(scores.shape)

    def mass(self, t: Array, upper: Array | bool, inclusive: bool) -> Array:
        t = _clear_of_atoms(t, upper, inclusive) if self.has_atoms else t
        columns = t.reshape(len(t), -1).T
        below = np.transpose([self.grid.cdf(int(axis), x) for axis, x in zip(self.axes.flat, columns, strict=True)])
        return np.where(upper, 1 - below.reshape(t.shape), below.reshape(t.shape))


@frozen
class Mixed:
    """A continuous conditional family averaged over a quadrature; its first batch axis runs over the points."""

    family: d.Univariate
    weights: Array
    shape: g.Shape
    has_atoms = False

    def average(self, values: Array) -> Array:
        return np.tensordot(self.weights, np.broadcast_to(np.nan_to_num(values), (len(self.weights), *self.shape)), 1)

    def mass(self, t: Array, upper: Array | bool, inclusive: bool) -> Array:
        tails = {side: self.family.sf if side else self.family.cdf for side in np.unique(upper).tolist()}
        masses = {side: np.array([self.average(tail(x)) for x in t]) for side, tail in tails.items()}
        return np.where(upper, masses.get(True, 0), masses.get(False, 0))

    def quantile(self, scores: Array) -> Array:
        """Newton's method on the normal score of the CDF, which is nearly linear, from a quantile of pooled draws."""
        drawn = self.family.draw(stream(0, "starts"), (len(self.weights), *self.shape))
        starts = Points(np.nan_to_num(drawn), self.weights).quantile(scores)
        return np.array([self._solve(z, start) for z, start in zip(scores, starts, strict=True)])

    def _solve(self, scores: Array, t: Array) -> Array:
        ends = g.bounds(self.family.support.low)[0], g.bounds(self.family.support.high)[1]
        low, high = (np.full(self.shape, end) for end in ends)
        tail, sign = (self.family.sf, -1) if np.mean(scores) > 0 else (self.family.cdf, 1)
        with np.errstate(all="ignore"):
            for _ in range(NEWTON_STEPS):
                z = sign * scipy_special("ndtri")(np.clip(self.average(tail(t)), 1e-300, 1 - 1e-16))
                low, high = np.where(z < scores, t, low), np.where(z < scores, high, t)
                trial = t - (z - scores) * np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi) / self.average(self.family.pdf(t))
                is_inside = (low <= trial) & (trial <= high) & np.isfinite(trial)
                t = np.where(is_inside, trial, np.where(np.isfinite(low + high), (low + high) / 2, t))
                if np.all(np.abs(z - scores) < CLOSE):
                    break
        return t


@frozen
class Transformed:
    inner: Marginal
    layer: Layer

    @property
    def has_atoms(self) -> bool:
        return self.inner.has_atoms

    def quantile(self, scores: Array) -> Array:
        return self.layer.forward(self.inner.quantile(np.where(self.layer.is_rising, scores, -scores)))

    def mass(self, t: Array, upper: Array | bool, inclusive: bool) -> Array:
        t = _clear_of_atoms(t, upper, inclusive) if self.has_atoms else t
        with np.errstate(all="ignore"):
            return self.inner.mass(self.layer.inverse(t), self.layer.is_rising == upper, inclusive)


@frozen
class Points:
    """Values along the first axis, with weights unless they are all alike."""

    values: Array
    weights: Array | None = None
    is_discrete: bool = False

    def quantile(self, scores: Array) -> Array:
        levels, columns = ndtr(scores).reshape(len(scores), -1).T, self.values.reshape(len(self.values), -1).T
        found, step = np.empty(levels.shape), max(SORTED_AT_ONCE // len(self.values), 1)
        for block in (slice(start, start + step) for start in range(0, len(columns), step)):
            rows = np.array(columns[block], dtype=float, order="C")
            found[block] = np.where(np.isnan(rows).any(1, keepdims=True), np.nan, self._of_rows(rows, levels[block]))
        return found.T.reshape(scores.shape)

    def _of_rows(self, rows: Array, levels: Array) -> Array:
        """Continuous draws are interpolated, as by np.quantile, which is several times slower than a sort."""
        last = rows.shape[1] - 1
        if self.weights is not None:
            order = np.argsort(rows)
            below = self.weights[order].cumsum(1) / self.weights.sum()
            places = np.minimum(list(map(np.searchsorted, below, levels)), last)
            return np.take_along_axis(rows, np.take_along_axis(order, places, 1), 1)
        rows.sort()
        low, high, stepped = (
            np.take_along_axis(rows, np.maximum(places, 0).astype(int), 1)
            for places in (np.floor(levels * last), np.ceil(levels * last), np.ceil(levels * (last + 1) - 1))
        )
        is_stepped = self.is_discrete | np.isinf(rows[:, [0, -1]]).any(1, keepdims=True)
        with np.errstate(invalid="ignore"):
            return np.where(is_stepped, stepped, low + (high - low) * (levels * last % 1))


def _clear_of_atoms(t: Array, upper: Array | bool, inclusive: bool) -> Array:
    """Thresholds moved just far enough that a point mass on one stays on the side meant, whatever the rounding."""
    slack = np.where(np.isfinite(t), np.maximum(ROUNDING * np.abs(t), 1e-300), 0)
    return t + np.where(upper == inclusive, -slack, slack)


def find_marginal(x: Expr, solution: Solution) -> Marginal | None:
    """For an expression in the basic variables; None if only draws can tell."""
    used = solution.ancestors(x)
    if solution.sampled and not used.isdisjoint(solution.sampled.variables):
        return None
    parts = solution.quadratures_of(used)
    if len(parts) > 1:
        return None
    part = parts[0] if parts else None
    if part and used.isdisjoint(solution.conditionals):
        (x,) = g.substitute([x], part.values)
    layers: list[Layer] = []
    while (found := _core(x, solution, part)) is None:
        x = select_first(x)
        if len(layers) == MAX_LAYERS or (layer := peel(x)) is None:
            return None
        layers.append(layer)
        x = layer.inner
    layers.reverse()
    if layers and magnifies_rounding(found, x.shape, [layer.forward for layer in layers]):
        return None
    for layer in layers:
        found = Transformed(found, layer)
    return found


def magnifies_rounding(core: Marginal, shape: g.Shape, functions: list[Callable[[Array], Array]]) -> bool:
    """Whether these, in turn, spread out mass that floats cannot tell from an end of its range, as a log can."""
    if not isinstance(core, Named | Mixed) or core.has_atoms or g.bounds(core.family.support.low) != (0, 0):
        return False
    is_share = g.bounds(core.family.support.high) == (1, 1)
    for is_upper, ends in enumerate([(1e-300, 1e-150), (1 - 1e-15, 1 - 1e-13) if is_share else (1e300, 1e150)]):
        values = np.multiply.outer(ends, np.ones(shape))
        is_lost = core.mass(values[:1], bool(is_upper), False)[0] > LOST_MASS
        if is_lost.any():
            for function in functions:
                values = function(values)
            if not np.allclose(*values[:, is_lost]):
                return True
    return False


def _core(x: Expr, solution: Solution, part: Quadrature | None) -> Marginal | None:
    if part and set(g.variables(x)) == {part.target.point}:
        if x is part.target.point or (g.is_fixed_view(x) and x.args[0] is part.target.point):
            (axes,) = g.evaluate_at([x], {part.target.point: np.arange(part.target.dimension)})
            return OnAxes(part.grid, axes, bool(integer_ranges(part.target)[0][axes.astype(int)].any()))
        return None
    family = law(x, solution)
    if not isinstance(family, d.Univariate):
        return None
    if type(family) is d.BetaBinomial and g.bounds(family.params["n"])[1] > QUICKLY_SUMMED:
        return None
    if family.is_constant:
        return Named(family)
    is_continuous = isinstance(family.support, d.Interval)
    return None if part is None or not is_continuous else _mix(substituted(family, part.values), part, x.shape)


def _mix(family: d.Univariate, part: Quadrature, shape: g.Shape) -> Mixed | None:
    """The grid's own nodes will do where each component is wide beside the gaps between them."""
    is_heavy = part.grid.weights > LIGHT_NODE
    points, weights = part.grid.points[is_heavy], part.grid.weights[is_heavy] / part.grid.weights[is_heavy].sum()
    work = g.work(*family.expressions())
    count = min(
        MIXTURE_POINTS[points.shape[1] > 1], MIXTURE_BUDGET // max(math.prod(shape), 1), MIXTURE_WORK // max(work, 1)
    )
    if len(weights) <= 4 * count:
        mixed = Mixed(family.at({part.target.point: points}, shape), weights, shape)
        with np.errstate(over="ignore"):  # a lognormal's moments pass the largest float where its log is wide
            mean, variance = (x.value for x in mixed.family.moments())
            between = mixed.average(np.square(mean - mixed.average(mean)))
        if np.all(mixed.average(variance < between / 4) < 1e-4):
            return _if_valid(mixed)
    if count < LEAST_MIXTURE_POINTS:
        return None
    if type(family) is not d.Normal:  # other CDFs cost some ten times as much
        count = min(count, max(MIXTURE_BUDGET // 10 // math.prod(shape), 2 * LEAST_MIXTURE_POINTS))
    points, weights = part.refined(count)
    return _if_valid(Mixed(family.at({part.target.point: points}, shape), weights, shape))


def _if_valid(mixed: Mixed) -> Mixed | None:
    """An element with no spread of its own, such as a curve's value at 0, belongs to no family."""
    return mixed if np.all(mixed.average(1 - mixed.family.is_valid().value) < 1e-6) else None

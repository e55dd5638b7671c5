"""Evidence that a mean or a variance does not exist.

The tail index of x is the a in P(|x| > t) ~ t^-a, and the k-th moment exists only if a > k. Each source of heavy tails
is pushed to two extremes; if x then grows as its power c, the source's index a gives x the index a / c.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..engines.tails import tail_indices
from ..engines.target import Target
from ..graph import Array, Expr
from ..graph.affine import affine_subset
from ..plan.coordinates import build_target, to_point
from ..plan.propriety import MAX_RIDGE_DIMENSION
from ..plan.solution import Part, Quadrature, Sampled
from ..plan.tighten import event_bounds
from .sample import Sample

PROBES = 16  # draws at which the growth is measured
NEAR, FAR = 1e8, 1e16  # how many times more extreme than usual
MAX_INDEX = 8  # a source with lighter tails than this is not followed
SLACK = 1.02  # indices are measured, and one that is exactly 1 or 2 must count as such
MAX_SOURCES = 24
OUTER_MASS, OUTER_POINTS = 1e-3, 200


@dataclass(frozen=True)
class Extreme:
    """Two ever more extreme settings of some nodes, of which the second is FAR / NEAR times further out."""

    near: Mapping[Expr, Array]
    far: Mapping[Expr, Array]
    index: Array | float
    reason: str


def tail_index(x: Expr, event: Expr | None, sample: Sample) -> tuple[Array, str]:
    """For each element of `x`, an upper bound on the index (inf where nothing was found), and the first cause."""
    index, reason = np.full(x.shape, np.inf), ""
    if all(map(math.isfinite, g.bounds(x))):
        return index, reason
    (expanded,) = sample.solution.expand(x)
    roots = [expanded] if event is None else [expanded, *sample.solution.expand(event)]
    basic = g.variables(*roots)
    sources = [*_denominators(x, event, sample), *_conditional_tails(basic, sample), *_engine_tails(basic, sample)]
    if not sources:
        return index, reason
    usual = dict(zip(basic, (values[:PROBES] for values in sample.evaluate(*basic)), strict=True))
    for source in sources[:MAX_SOURCES]:
        (near, *_), (far, *holds) = (g.evaluate(roots, {**usual, **extreme}) for extreme in (source.near, source.far))
        with np.errstate(all="ignore"):
            growth = np.nan_to_num(np.log(np.abs(far / near)) / math.log(FAR / NEAR), posinf=1e9)
        growth = np.where(np.isinf(near), 1e9, growth)
        growth = np.sort(growth * (holds[0].reshape(-1, *[1] * x.ndim) if holds else 1), axis=0)[-len(growth) // 4]
        own = source.index if np.shape(source.index) == x.shape else np.min(source.index)
        found = np.where(growth > 0.1, own / np.maximum(growth, 0.1) / SLACK, np.inf)
        reason = source.reason if np.any((found <= 2) & (found < index)) and not reason else reason
        index = np.minimum(index, found)
    return index, reason


def _denominators(x: Expr, event: Expr | None, sample: Sample) -> Iterator[Extreme]:
    """A denominator with positive density at 0 has a reciprocal of index 1."""
    limits = {} if event is None else {v: bounds for v, *bounds in event_bounds(event)}
    for node in g.walk([x]):
        is_negative_power = node.op == "power" and node.args[1].is_constant and np.all(node.args[1].value < 0)
        if not (node.op == "divide" or is_negative_power):
            continue
        below = node.args[node.op == "divide"]
        while below.op in ("square", "abs", "negative") or (below.op == "multiply" and below.args[0].is_constant):
            below = below.args[-1]
        low, high = g.bounds(below)
        if not low < 0 < high or g.kind(below) != "real":
            continue
        (values,), (expanded,) = sample.evaluate(below), sample.solution.expand(below)
        reaches = (values.min(0) < 0) & (values.max(0) > 0) | _is_unbounded(below, sample)
        for variable, (least, most) in limits.items():  # an event such as beta > 1 keeps it away
            if set(g.variables(below)) == {variable} and affine_subset([below], [variable]):
                ends = [g.evaluate_at([below], {variable: np.clip(end, -1e300, 1e300)})[0] for end in (least, most)]
                reaches = reaches & (np.sign(ends[0]) * np.sign(ends[1]) <= 0)
        if reaches.any() and not expanded.is_constant:
            near, far = (
                {expanded: np.where(reaches, values[:PROBES] / scale, values[:PROBES])} for scale in (NEAR, FAR)
            )
            yield Extreme(near, far, 1.0, f"the density of {below!r} is positive at 0")


def _is_unbounded(x: Expr, sample: Sample) -> bool:
    """Whether `x` is affine in an unknown that takes any real value, and so reaches 0 however far off."""
    solution = sample.solution
    is_walled = any(
        factor.role == "term" and factor.distribution is None and _is_wall(factor.value)
        for part in solution.parts
        for factor in part.factors
    )
    free = [v for v in g.variables(x) if g.bounds(solution.expand(v)[0]) == (-math.inf, math.inf) and len(v.shape) < 2]
    return not is_walled and any(affine_subset([x], [v]) for v in free)


def _is_wall(term: Expr) -> bool:
    return term.op == "where" and term.args[1].is_constant and term.args[2].is_constant


def _conditional_tails(basic: list[Expr], sample: Sample) -> Iterator[Extreme]:
    for x in sample.solution.ancestors(*basic):
        family = sample.solution.conditionals.get(x)
        if family is None or type(family) in (d.Normal, d.MvNormal) or x not in set(basic):
            continue
        parameters = sample.evaluate(*family.expressions())
        typical = family.map(
            dict(zip(family.expressions(), [g.wrap(p[0]) for p in parameters], strict=True)).__getitem__
        )
        for index, end in _family_tails(typical):
            if np.min(index) < MAX_INDEX:
                usual = sample.evaluate(x)[0][:PROBES]
                near, far = (
                    usual * scale if math.isinf(end) else end + (usual - end) / scale ** (1 if end == 0 else 0.5)
                    for scale in (NEAR, FAR)
                )
                reason = f"{x.name} has a tail of index {np.min(index):.3g}"
                yield Extreme(
                    {x: near},
                    {x: far},
                    np.broadcast_to(index, x.shape) * (1 if end == 0 or math.isinf(end) else 0.5),
                    reason,
                )


def _family_tails(family: d.Distribution) -> Iterator[tuple[Array, float]]:
    """Tails that fall as a power, towards infinity or towards a finite end, each with that end."""
    if isinstance(family, d.InverseWishart | d.MvStudentT):
        side = family.event_shape[0]
        yield (
            (family.params["df"].value - side + 1) / 2
            if isinstance(family, d.InverseWishart)
            else family.params["df"].value,
            math.inf,
        )
    if isinstance(family, d.Dirichlet):
        yield family.params["alpha"].value, 0.0
    if not isinstance(family, d.Univariate) or not isinstance(family.support, d.Interval):
        return
    for end, tail in (
        (g.bounds(family.support.low)[0], family.logcdf),
        (g.bounds(family.support.high)[1], family.logsf),
    ):
        exponents = np.array([20.0, 40, 60] if end == 0 or math.isinf(end) else [6.0, 8, 10])
        points = (
            np.sign(end) * 10**exponents
            if math.isinf(end)
            else end + (1 if tail == family.logcdf else -1) * 10**-exponents
        )
        with np.errstate(all="ignore"):
            first, second = -np.diff([tail(point) for point in points], axis=0) / (
                math.log(10) * (exponents[1] - exponents[0])
            )
            yield np.where(np.abs(second - first) < 0.01 * first, second, np.inf), end


@dataclass(frozen=True)
class _Tails:
    """An engine's part in the coordinates of a plain target, with the tail indices of each."""

    target: Target
    points: Array
    weights: Array
    indices: Array


_known_tails: weakref.WeakKeyDictionary[Part, _Tails | None] = weakref.WeakKeyDictionary()


def _tails_of(part: Part) -> _Tails | None:
    if isinstance(part, Quadrature):
        target, points, weights, mode = part.target, part.grid.points, part.grid.weights, part.grid.mode
    else:
        assert isinstance(part, Sampled)
        problem = part.problem
        if problem.dimension > MAX_RIDGE_DIMENSION or (target := build_target(problem, centre=True)).effects:
            return None
        points = to_point(problem, {x: part.values[x.name] for x in part.variables})
        points = points[np.isfinite(points).all(1)]
        weights, mode = np.ones(len(points)), np.median(points, axis=0)
    return _Tails(target, points, weights / weights.sum(), tail_indices(target, range(target.dimension), mode))


def _engine_tails(basic: list[Expr], sample: Sample) -> Iterator[Extreme]:
    for part in sample.solution.parts:
        if set(basic).isdisjoint(part.variables):
            continue
        if part not in _known_tails:
            _known_tails[part] = _tails_of(part)
        if (tails := _known_tails[part]) is None:
            continue
        usual = np.random.default_rng(0).choice(tails.points, PROBES, p=tails.weights)
        owners = [unknown for unknown in part.unknowns for _ in range(unknown.dimension)]
        is_real = np.array([u.is_discrete or u.ranges_over(-math.inf, math.inf) for u in owners])
        for axis, side in np.argwhere(tails.indices < MAX_INDEX):
            sign, index = 2 * side - 1, float(tails.indices[axis, side])
            drift = np.where(is_real, 0, _ridge_slopes(tails, axis, sign, is_real[axis]))
            settings = []
            for scale in (NEAR, FAR):
                points = usual + drift * math.log(scale)
                if is_real[axis]:
                    points[:, axis] = np.round(sign * scale * (1 + np.abs(usual[:, axis])))
                values = g.evaluate([block.value for block in tails.target.blocks], {tails.target.point: points})
                settings.append(dict(zip(part.variables, values, strict=True)))
            reason = f"the posterior of {owners[axis].name} has a tail of index {index:.3g}"
            yield Extreme(settings[0], settings[1], index, reason)


def _ridge_slopes(tails: _Tails, axis: int, sign: int, is_real: bool) -> Array:
    """How each coordinate moves with the log of this one's value, in the outer part of its tail."""
    order = np.argsort(-sign * tails.points[:, axis])
    points, weights = tails.points[order], tails.weights[order]
    beyond = weights.cumsum() < max(OUTER_MASS, OUTER_POINTS * weights.min())
    if len(np.unique(points[beyond, axis])) < 2:
        return sign * np.eye(points.shape[1])[axis]
    middle = points[np.searchsorted(weights.cumsum(), 0.5), axis]
    logs = np.log(np.abs(points[beyond, axis] - middle) + 1e-300) if is_real else sign * points[beyond, axis]
    slopes = np.polyfit(logs, points[beyond], 1, w=np.sqrt(weights[beyond] / weights[beyond].max()))[0]
    return np.round(2 * slopes) / 2  # ridges run along whole or half powers

"""How an expression grows along each heavy tail of the posterior, where cancellation defeats the algebra.

Each source of heavy tails is pushed to two extremes. If x then grows as its power c, the source's index a gives x the
index a / c.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import chain, combinations, islice

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...ir.forward import draw
from ...plan.sample import Sample
from ...runtime.frozen import frozen
from ...runtime.random import stream
from .poles import Finding
from .region import Region
from .ridges import ridges_of

PROBES = 16  # draws at which the growth is measured
SCALES = (1e6, 1e12)  # how many times more extreme than usual
MILD_SCALES = (1e2, 1e4)  # for formulas that would cancel further out
LEAST_GROWTH = 0.15  # a logarithm seems to grow almost this fast
MAX_INDEX = 8  # a source with lighter tails than this is not followed
SLACK = 1.02  # indices are measured, and one that is exactly 1 or 2 must count as such
TINY, NEARLY_ONE = 1e-100, 0.999
OVERFLOWING, LARGEST = 1e250, 1e290
MAX_SOURCES = 32
FEW_ELEMENTS, MAX_SUBSETS = 6, 15


Way = Callable[[float], Mapping[Expr, Array]]  # values of some nodes that are so many times more extreme than usual


@frozen
class Extreme:
    """A way into a heavy tail."""

    way: Way
    index: float  # NaN if it cannot be told
    reason: str


def along_heavy_tails(x: Expr, region: Region) -> Iterator[Finding]:
    """An index is NaN where x may grow along a tail that cannot be measured."""
    sample, roots = region.sample, [*region.solution.expand(x), region.event]
    ancestors, conditionals = sample.solution.ancestors(*roots), sample.solution.conditionals
    basic = [*(y for part in sample.solution.parts for y in part.variables), *conditionals]
    basic = [y for y in basic if y in ancestors]  # parents first
    families = [conditionals[y] for y in basic if y in conditionals]
    scales = MILD_SCALES if g.mentions(roots, g.cholesky) else SCALES

    @cache
    def usual() -> dict[Expr, Array]:
        return dict(zip(basic, map(_afloat, basic, sample.evaluate(*basic, rows=PROBES)), strict=True))

    def growth(way: Way) -> Array:
        """The power of the extremeness by which each element grows, at a quarter of the probes or more; or NaN."""
        near, far = (_followed(usual(), way(scale), basic, sample) for scale in scales)
        values, holds = g.evaluate(roots, {node: np.concatenate([near[node], far[node]]) for node in near})
        before, after = np.split(values, 2)
        powers = np.log(np.abs(after / before)) / math.log(scales[1] / scales[0])
        is_lost = np.isnan(before + after).all(0)
        powers = np.where(np.abs(before) > OVERFLOWING, 1e9, np.nan_to_num(powers, posinf=1e9, neginf=0))
        power = np.sort(powers * holds[len(before) :].reshape(-1, *[1] * x.ndim), axis=0)[-len(powers) // 4]
        nearest = np.round(2 * power) / 2  # most powers are whole or half numbers, and are approached from below
        return np.where(
            is_lost, np.nan, np.where(np.abs(power - nearest) < 0.1 * nearest, np.maximum(power, nearest), power)
        )

    parameters = [parameter for family in families for parameter in family.expressions()]
    is_exponential = g.mentions([x, *parameters], g.exp, g.expm1) or d.LogNormal in map(type, families)
    lightest = math.inf if is_exponential else MAX_INDEX  # an exponential outgrows any power
    sources = chain(_conditional_tails(basic, sample, lightest), _engine_tails(basic, sample, lightest, growth))
    for source in islice(sources, MAX_SOURCES):
        power = growth(source.way)
        yield np.where(power <= LEAST_GROWTH, np.inf, source.index / power / SLACK), source.reason
    if any(ridges_of(part) is None for part in sample.solution.parts if not ancestors.isdisjoint(part.variables)):
        yield np.full(x.shape, np.nan), ""


def _reason(name: str, index: float) -> str:
    return f"it grows too fast along a tail of {name}, whose probability falls only as a power (of index {index:.3g})"


def _followed(
    usual: Mapping[Expr, Array], moved: Mapping[Expr, Array], basic: list[Expr], sample: Sample
) -> dict[Expr, Array]:
    """The values after a move, with those that were drawn given the moved ones carried along."""
    values, changed = {**usual, **moved}, set(moved)
    for x in basic:
        family = sample.solution.conditionals.get(x)
        if isinstance(family, d.Dirichlet) and x in moved:
            values[x] = moved[x] / moved[x].sum(-1, keepdims=True)
        if family is None or x in moved or changed.isdisjoint(g.walk(family.expressions())):
            continue
        changed.add(x)
        if isinstance(family, d.Gamma | d.Beta):  # a fresh draw could underflow, so keep the ratio to the mean
            mean = g.broadcast_to(family.moments()[0], x.shape)
            before, after = (g.evaluate([mean], each)[0] for each in (usual, values))
            values[x] = np.minimum(usual[x] * after / before, g.bounds(x)[1])
        elif not family.has_closed_forms:  # a program's rejection loop may never end so far out
            values[x] = np.full_like(usual[x], np.nan)
        else:
            within_floats = family.map(_within_floats)
            shape = x.shape[: x.ndim - len(family.event_shape)]
            drawn = draw(within_floats, values, shape, len(usual[x]), stream(0, "probes"))
            values[x] = np.where(np.isnan(drawn), usual[x], drawn)
    return values


def _within_floats(x: Expr) -> Expr:
    return x if x.is_constant else g.clip(x, 1 / LARGEST if g.bounds(x)[0] > 0 else -LARGEST, LARGEST)


def _afloat(x: Expr, draws: Array) -> Array:
    """A draw that has rounded to 0 or 1 would look as extreme as any."""
    low, high = g.bounds(x)
    return np.clip(draws, TINY, NEARLY_ONE if NEARLY_ONE < high <= 1 else np.inf) if low > 0 else draws


def _towards(end: float, node: Expr, usual: Array, chosen: Array, scale: float) -> dict[Expr, Array]:
    """The chosen elements `scale` times nearer to an end, or further out if it is infinite."""
    moved = usual * scale if math.isinf(end) else end + (usual - end) / scale
    return {node: np.where(chosen, moved, usual)}


def _conditional_tails(basic: list[Expr], sample: Sample, lightest: float) -> Iterator[Extreme]:
    for x in basic:
        family = sample.solution.conditionals.get(x)
        if family is None or type(family) in (d.Normal, d.MvNormal):
            continue
        usual, *parameters = sample.evaluate(x, *family.expressions(), rows=PROBES)
        typical = dict(zip(family.expressions(), [g.wrap(np.median(p, axis=0)) for p in parameters], strict=True))
        for indices, end in _power_tails(family.map(typical.__getitem__)):
            indices = np.broadcast_to(indices, x.shape)
            for index, chosen in _moving_together(np.round(indices, 2), lightest):
                way = partial(_towards, end, x, _afloat(x, usual), chosen)
                yield Extreme(way, index, _reason(x.name, index))


def _power_tails(family: d.Distribution) -> Iterator[tuple[Array, float]]:
    """The declared indices, each with its end, for the ends that one element can be moved towards."""
    lower, upper = (index.value for index in family.tail_index)
    if isinstance(family.support, d.Range):
        ends = zip((lower, upper), (g.bounds(family.support.low)[0], g.bounds(family.support.high)[1]), strict=True)
        yield from ((index, end) for index, end in ends if math.isinf(end) or isinstance(family.support, d.Interval))
    elif isinstance(family.support, d.Simplex | d.Covariance):
        yield (lower, 0.0) if isinstance(family.support, d.Simplex) else (upper, math.inf)


def _moving_together(indices: Array, lightest: float) -> Iterator[tuple[float, Array]]:
    """Sets of elements, each with the index of their going far out at once, which is the sum of their own.

    In a long array, all that share an index stand in for each one alone, as is right for elementwise functions.
    """
    heavy = np.flatnonzero(indices < lightest)
    if len(heavy) > FEW_ELEMENTS:
        yield from ((float(index), indices == index) for index in np.unique(indices.take(heavy))[:MAX_SUBSETS])
        return
    subsets = (subset for size in range(len(heavy)) for subset in combinations(heavy, size + 1))
    totals = ((float(indices.take(subset).sum()), np.isin(g.positions(indices.shape), subset)) for subset in subsets)
    yield from islice((pair for pair in totals if pair[0] < lightest), MAX_SUBSETS)


def _engine_tails(
    basic: list[Expr], sample: Sample, lightest: float, growth: Callable[[Way], Array]
) -> Iterator[Extreme]:
    """Measuring an index is dear, so it is done only for a tail with which x grows enough to matter."""
    for part in sample.solution.parts:
        if set(basic).isdisjoint(part.variables) or (ridges := ridges_of(part)) is None:
            continue
        for axis, side in np.argwhere(ridges.prior_indices < lightest):
            if ridges.owners[axis].variable not in set(basic):
                continue
            sign = 2 * side - 1
            way = partial(ridges.far_values, min(PROBES, sample.count), axis, sign)
            fastest = growth(partial(way, 0.0)).max()
            is_safe = fastest <= LEAST_GROWTH or ridges.prior_indices[axis, side] > 2 * SLACK * fastest
            if not is_safe and not (index := ridges.index(axis, sign)) >= lightest:
                reason = _reason(ridges.owners[axis].name, index)
                yield Extreme(partial(way, 0.0 if math.isnan(index) else ridges.drift(axis, sign)), index, reason)

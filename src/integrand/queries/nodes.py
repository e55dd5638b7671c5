"""Moments as sums over the nodes of a quadrature."""

from __future__ import annotations

import weakref
from functools import partial, reduce
from itertools import permutations

import numpy as np

from .. import graph as g
from ..engines.grid import Witnesses, along_ridges, census
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem
from ..numerics import batches
from ..numerics.density import batched
from ..plan.sample import Sample
from ..plan.solution import Quadrature
from ..plan.solve import Options, solve
from ..plan.tighten import event_bounds
from ..runtime.errors import Error, ImproperPosteriorError
from ..runtime.frozen import frozen
from .existence.ridges import ridges_of
from .marginals import Points
from .source import LARGE_ELEMENTS, Source

MAX_NODE_WORK = 3e8
FAR_MASS, FAR_SHARE = 1e-6, 0.02  # the nodes do not reach far enough if so little of the mass carries so much of a sum
FARTHEST_MASS = 1e-9
MISSED_SHARE = 0.002  # of a sum. It is small, since a census more often underrates a thin ridge than overrates it
ROUGH_SHARE = 0.2  # the most of a sum that a census alone may supply
CENSUS_SIZES, CENSUS_WORK = (2**12, 2**18), 500  # a first and a closer one, for up to so many elements in each point
ROUNDED_MASS = 1e-20  # at nodes so light, a parameter may round onto its limit, as 2 + x does for a t's variance
VAST = 1e150  # its square is still a float
MAX_OWN_GRIDS = 8  # elements of one array


def on_nodes(
    source: Source, mean: Expr, variance: Expr | None = None, wanted: Array | bool = False
) -> tuple[Array, Array, Array] | None:
    """Conditional moments averaged over the one quadrature on which they depend smoothly, as in `weighted_moments`.

    One that is `wanted`, but lies too far out for the posterior's nodes, gets a quadrature of its own.
    """
    solution = source.solution
    roots = solution.expand(mean, g.broadcast_to(0, mean.shape) if variance is None else variance)
    used = set(g.variables(*roots))
    parts = solution.quadratures_of(used)
    if len(parts) != 1 or not used <= set(parts[0].variables):
        return None
    (part,) = parts
    count = len(part.grid.weights)
    if count * mean.size > 8 * LARGE_ELEMENTS or count * g.work(*roots) > MAX_NODE_WORK:
        return None
    is_given = variance is not None and not variance.is_constant  # the rules' own formulas are smooth
    if not is_given and not _is_smooth(roots[0], part):
        return None
    wanted = np.broadcast_to(wanted, (2, *mean.shape))
    sums = _Sums.of(part, roots, source, CENSUS_SIZES[0] * bool(wanted.any()))
    first, sd, settled = sums.moments(FAR_MASS)
    settled &= sums.missed_shares.sum(1) < MISSED_SHARE
    is_short = (wanted & ~settled & np.isfinite(first)).reshape(2, -1)
    for place in np.flatnonzero(is_short.any(0))[:MAX_OWN_GRIDS]:
        centre, spread = (g.take(root, place) if root.shape else root for root in roots)
        centre, spread = g.clip(centre, -VAST, VAST), g.minimum(spread, VAST**2)  # or an overflow would pass for mass
        found, usual = first.flat[place], sums.width.flat[place] ** 2  # adding `usual` keeps each log smooth
        integral = partial(_integral, part, source, sums.worst_missed(place))
        if is_short[0, place]:
            size = 2 * g.sqrt(g.square(centre) + usual)
            found = integral(g.log(size + centre)) - integral(g.log(size))
        squares = g.square(centre - np.nan_to_num(found)) + spread + usual
        second = integral(g.log(squares), VAST**2) - usual if wanted[1].flat[place] and np.isfinite(found) else np.inf
        if not np.isnan(found):
            first.flat[place], settled.reshape(2, -1)[0, place] = found, True
        if np.isnan(found + second):  # a failure is slow, and the next element is likely to fail too
            break
        sd.flat[place], settled.reshape(2, -1)[1, place] = np.sqrt(second), True
    if not (is_short & ~settled.reshape(2, -1)).any():
        return first, sd, settled
    # With no grid of their own, the nodes serve if a closer census measures well whatever they lack.
    sums = _Sums.of(part, roots, source, CENSUS_SIZES[1])
    rough_mean, rough_sd, will_do = sums.moments(FARTHEST_MASS)
    will_do |= np.isfinite([rough_mean, rough_sd]) & bool(len(sums.missed.weights))
    will_do &= (np.linalg.norm(sums.missed_shares, axis=1) < FAR_SHARE) & (sums.missed_shares.sum(1) < ROUGH_SHARE)
    return np.where(settled[0], first, rough_mean), np.where(settled[1], sd, rough_sd), settled | will_do


def in_box(source: Source, event: Expr) -> float:
    """The probability, however small, that a quadrature's unknowns lie within bounds. NaN for any other event."""
    comparisons, pending = [], source.solution.expand(event)
    for node in pending:
        if node.applies(g.logical_and):
            pending += node.args
        else:
            comparisons += [a <= b for a, b in permutations(node.args)] if node.applies(g.equal) else [node]
    used = set(g.variables(*comparisons))
    parts = source.solution.quadratures_of(used)
    if len(parts) != 1 or not used <= set(parts[0].variables) or not all(list(event_bounds(x)) for x in comparisons):
        return np.nan
    constraint = g.where(reduce(g.logical_and, comparisons), 0, -np.inf)
    return _integral(parts[0], source, parts[0].grid.points[:0], constraint)


@frozen
class _Sums:
    """Over the nodes, and then the points of a census at which the grid lacks mass.

    Far too little mass to change a probability can still hold most of a variance.
    """

    points: Points
    variances: Array
    missed: Witnesses
    width: Array  # a usual distance from the mean, which no far variance inflates
    missed_shares: Array  # of the mean distance, and of the mean squared one: (2, points missed, *shape)

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, part: Quadrature, roots: list[Expr], source: Source, count: int) -> _Sums:
        grid, missed = part.grid, _missed(part, count)
        nodes, weights = np.vstack([grid.points, missed.points]), np.append(grid.weights, missed.weights)
        means, variances = batches.evaluate(
            g.substitute(roots, part.values), {part.target.point: nodes}, source.threads
        )
        heaviest, weights = weights.argmax(), weights.reshape(-1, *[1] * (means.ndim - 1))
        if (is_lost := np.isinf(means) & (weights < FARTHEST_MASS)).any():  # as a logit is where p rounds to 1
            values = g.evaluate(list(part.values.values()), {part.target.point: nodes})
            inside = {x: np.clip(value, *g.bounds(x)) for x, value in zip(part.variables, values, strict=True)}
            means = np.where(is_lost, g.evaluate(roots[:1], inside)[0], means)
        offsets = np.nan_to_num(np.abs(means - means[heaviest]), posinf=0)
        width = np.asarray((weights * offsets).sum(0) + np.nan_to_num(np.sqrt(variances[heaviest]), posinf=1))
        distances = np.nan_to_num(np.hypot(offsets, np.sqrt(variances)), posinf=0)
        terms = weights * distances
        terms = np.array([terms, terms * distances])
        shares = np.nan_to_num(terms[:, len(grid.weights) :] / terms.sum(1, keepdims=True))
        return cls(Points(means, weights.ravel()), variances, missed, width, shares)

    def moments(self, far_mass: float) -> tuple[Array, Array, Array]:
        mean, sd, settled = map(np.array, weighted_moments(self.points, self.variances, far_mass))
        return mean, sd, settled

    def worst_missed(self, place: int) -> Array:
        """The missed point that adds most to an element's variance, as a batch of one or none."""
        shares = self.missed_shares[1].reshape(-1, self.width.size)[:, place]
        return self.missed.points[np.argsort(-shares)[:1]]


_censuses: weakref.WeakKeyDictionary[Quadrature, dict[int, Witnesses]] = weakref.WeakKeyDictionary()


def _missed(part: Quadrature, count: int) -> Witnesses:
    """A dear density gets fewer points. It has much data, and so its plateaus lie far down."""
    target, known = part.target, _censuses.setdefault(part, {})
    if count not in known:
        affordable = int(count / max(g.work(target.log_density) / CENSUS_WORK, 1)) if part.factors else 0
        known[count] = census(target, batched(target), part.grid, affordable)
        if affordable and (ridges := ridges_of(part)):  # too thin, far out, for scattered points to meet
            known[count] += along_ridges(part.grid, ridges.heavy_rungs())
    return known[count]


def _integral(part: Quadrature, source: Source, starts: Array, term: Expr, cap: float = VAST) -> float:
    """The mean of exp(term), as a ratio of normalising constants: inf if it diverges, and NaN on failure.

    The search for modes begins afresh, so `starts` tell it of mass that it would miss again.
    """
    if not part.factors:  # it was saved without its density
        return np.nan
    weighted = Problem(part.unknowns, [*part.factors, Factor("the moment", "term", term)])
    values = g.evaluate(list(part.values.values()), {part.target.point: starts})
    init = {x.name: value for x, batch in zip(part.variables, values, strict=True) for value in batch}
    try:
        solution = solve(weighted, Options(source.count, source.seed, "grid", source.threads, init))
    except Error as error:
        return np.inf if isinstance(error, ImproperPosteriorError) else np.nan
    (terms,) = Sample(solution, source.seed, source.count, source.threads).evaluate(term)
    if np.mean(terms > np.log(cap) * 2 / 3) > FAR_SHARE:  # it is still growing where floats end, if only as a log
        return np.inf
    return float(np.exp(solution.log_integral - part.grid.log_integral))


def _is_smooth(x: Expr, part: Quadrature) -> bool:
    """Along an integer with many values the nodes are sparse, so a jump matters there too."""
    sparse = {
        coordinate
        for lattice in part.grid.lattices
        for coordinate, axis in zip(lattice.order.tolist(), lattice.axes, strict=True)
        if not axis.is_complete
    }
    spans = [range(block.coordinates.start, block.coordinates.stop) for block in part.target.blocks]
    moving = g.dependents([x], [y for y, span in zip(part.variables, spans, strict=True) if sparse.intersection(span)])
    return all(map(g.is_smooth, moving))


def weighted_moments(
    points: Points, variances: Array | float, far_mass: float = FAR_MASS
) -> tuple[Array, Array, Array]:
    """The mean and sd of a mixture, and whether each settles before the last of the mass."""
    assert points.weights is not None
    with np.errstate(all="ignore"):
        weights = points.weights.reshape(-1, *[1] * (points.values.ndim - 1)) / points.weights.sum()
        is_undefined = np.isnan(points.values + variances)  # a prediction may be invalid on a negligible part
        weights = weights * ~(is_undefined & ((weights * is_undefined).sum(0) <= FAR_MASS))
        values = np.where(weights > 0, np.where(is_undefined, np.nan, points.values), 0)
        origin = values[np.argmax(points.weights)]  # so that a constant comes out exactly
        mean = origin + (weights * (values - origin)).sum(0)
        has_no_sd = (weights * np.isinf(variances)).sum(0) > ROUNDED_MASS  # which need not spoil the mean
        distances = np.hypot(values - mean, np.sqrt(np.where(np.isinf(variances), 0, np.maximum(variances, 0))))
        order = np.argsort(-distances, axis=0)
        weights, distances = (
            np.take_along_axis(np.broadcast_to(x, order.shape), order, 0) for x in (weights, distances)
        )
        is_far = weights.cumsum(0) < far_mass
        terms = [np.where(weights > 0, weights * x, 0) for x in (distances, np.square(distances))]
        settled = np.array(
            [(np.where(is_far, term, 0).sum(0) <= FAR_SHARE * term.sum(0)) & np.isfinite(term.sum(0)) for term in terms]
        )
        is_constant = (weights * (distances > 0)).sum(0) < 100 * far_mass  # a rare event is no heavy tail
        return mean, np.where(has_no_sd, np.inf, np.sqrt(terms[1].sum(0))), settled | (is_constant & np.isfinite(mean))

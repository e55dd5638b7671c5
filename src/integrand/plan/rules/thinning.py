"""Poisson counts that are seen only through binomial samples, as in N-mixtures, removal and distance sampling.

The sum over every count is finite in disguise. A count is the number of individuals that were ever seen, which the data
bound, plus a Poisson number that never were (Dennis, Morgan and Ridout, 2015).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...graph.affine import affine_subset
from ...ir.problem import Elimination, Factor, Problem, Unknown, total
from .features import NoMatch
from .reach import Reach

MAX_WORK = 30_000_000  # elements computed in counting the ways in which samples can overlap
NOT_THINNED = "it has too many values to sum over"


class Samples(NamedTuple):
    """Each has `seen` successes among the count of its `site`, less some that were `removed` before it."""

    site: Array
    removed: Array
    seen: Array


def sum_thinned(problem: Problem, unknown: Unknown) -> Elimination:
    """N ~ Poisson(λ), y_j ~ Binomial(N - o_j, p_j)  =>  with r = λ Π_j (1 - p_j) and m = max(o_j + y_j),
    Σ_N p(N, y) = p(m, y) e^r Σ_k c_k r^k, and N = m + k + u for p(k) ∝ c_k r^k and u ~ Poisson(r).

    The c_k count overlaps: Π_j (N - o_j)! / (N - o_j - y_j)! ∝ Σ_k c_k N! / (N - m - k)!, with c_0 = 1.
    """
    x, prior = unknown.variable, problem.prior_of(unknown.variable)
    if prior is None or type(prior.distribution) is not d.Poisson or prior.weight is not None:
        raise NoMatch(NOT_THINNED)
    data = [factor for factor in problem.touching(x) if factor is not prior]
    trials, log_misses = zip(*(_binomial(factor, x) for factor in data), strict=True) if data else ((), ())
    if not data or (reach := Reach(x, trials)).colour_count > 1:
        raise NoMatch(NOT_THINNED)
    samples = _samples(x, trials, [factor.value for factor in data])
    least, log_ways = _overlaps(samples, x.size)
    support = unknown.support
    assert isinstance(support, d.Integers)
    if not support.low.is_constant or np.any(support.low.value > least.reshape(x.shape)):
        raise NoMatch(NOT_THINNED)

    mean, log_missed = g.broadcast_to(prior.distribution.params["rate"], x.shape).ravel(), reach.local(log_misses)
    rate = mean * g.exp(log_missed)
    table = g.wrap(log_ways) + g.xlogy(np.arange(len(log_ways))[:, None], rate)
    # r - λ is taken as one product, since both are huge along the ridge where detection vanishes.
    poisson = g.xlogy(least, mean) - g.lgamma(least + 1) + mean * g.expm1(log_missed)
    summed = g.where((mean >= 0) & (rate >= 0), poisson + g.logsumexp(table, 0), -np.inf)
    binomials = g.substitute([factor.pointwise for factor in data], {x: g.wrap(least.reshape(x.shape))})
    extra, unseen = (
        Unknown.declare(f"the {name} of {x.name}", (x.size,), d.Integers(0, most)).variable
        for name, most in (("further sightings", len(log_ways) - 1), ("unseen part", np.inf))
    )
    count = least + extra + unseen

    def log_orders(n: Expr) -> Expr:
        left = n[samples.site] - samples.removed
        return (g.lgamma(left + 1) - g.lgamma(left - samples.seen + 1)).sum() - g.lgamma(n + 1).sum()

    log_chance_of_split = total([g.wrap(log_ways)[extra, np.arange(x.size)].sum(), -g.lgamma(unseen + 1).sum()])
    return Elimination(
        [unknown],
        [prior, *data],
        [Factor(x.name, "term", term) for term in (summed, *binomials)],
        {extra: d.Categorical(g.softmax(table.T)), unseen: d.Poisson(rate)},
        "by a sum over the number that were seen, since the number that were not is Poisson",
        {x: count.reshape(x.shape)},
        log_chance_of_split + log_orders(g.wrap(least)) - log_orders(count),
    )


def _binomial(factor: Factor, x: Expr) -> tuple[Expr, Expr]:
    """The number of trials behind each datum, and the log of the chance that a trial fails."""
    if type(factor.distribution) is not d.Binomial or not factor.value.is_constant or factor.weight is not None:
        raise NoMatch(NOT_THINNED)
    n, p = factor.distribution.params.values()
    if x in set(g.variables(p)) or len(g.variables(n)) > 1 or not affine_subset([n], [x]):
        raise NoMatch(NOT_THINNED)
    return g.broadcast_to(n, factor.shape), g.broadcast_to(g.log1p(-p), factor.shape)


def _samples(x: Expr, trials: tuple[Expr, ...], seen: list[Expr]) -> Samples:
    places = np.stack([np.zeros(x.shape), np.ones(x.shape), g.positions(x.shape)])
    at_zero, at_one, at_site = np.hstack([n.reshape(3, -1) for n in g.evaluate(trials, {x: places})])
    if np.any((at_one - at_zero != 1) | (at_zero > 0) | (at_zero % 1 != 0)):
        raise NoMatch(NOT_THINNED)
    return Samples(*np.array([at_site - at_zero, -at_zero, np.hstack([y.value.ravel() for y in seen])], np.intp))


def _overlaps(samples: Samples, sites: int) -> tuple[Array, Array]:
    """m for each site, and the log of c as (k, site).

    The product has a factor N - a for each whole a from o_j up to o_j + y_j. One of each makes N! / (N - m)!, and the
    repeats are multiplied in by (N - a) N! / (N - i)! = N! / (N - i - 1)! + (i - a) N! / (N - i)!.
    """
    site, first, stop = samples.site, samples.removed, samples.removed + samples.seen
    least = np.zeros(sites, np.intp)
    np.maximum.at(least, site, stop)
    repeats = np.bincount(site, samples.seen, sites).astype(np.intp) - least
    if sites * max(float(repeats.max()) ** 2, least.max()) > MAX_WORK:
        raise NoMatch("the sum over its values would cost more than sampling them")
    steps = np.zeros((sites, least.max() + 1), np.intp)
    np.add.at(steps, (site, first), 1)
    np.add.at(steps, (site, stop), -1)
    spare = np.where(np.arange(steps.shape[1]) < least[:, None], steps.cumsum(1) - 1, 0)
    if spare.min() < 0:  # some were removed that no sample saw
        raise NoMatch(NOT_THINNED)
    roots, starts = np.repeat(np.indices(spare.shape)[1].ravel(), spare.ravel()), repeats.cumsum() - repeats
    log_ways = np.full((repeats.max() + 1, sites), -np.inf)
    log_ways[0] = 0
    for k in range(repeats.max()):
        own = np.flatnonzero(repeats > k)
        old = log_ways[: k + 2, own]
        new = old + np.log(least[own] + np.arange(k + 2)[:, None] - roots[starts[own] + k])
        new[1:] = np.logaddexp(new[1:], old[:-1])
        log_ways[: k + 2, own] = new - new[0]
    return least, log_ways

"""Many integrals in a few dimensions at once, by adaptive Gaussian quadrature."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from ..graph import Array
from ..graph.special import scipy_special
from ..numerics.density import low_discrepancy
from ..numerics.newton import climb

NEWTON_STEPS = 12
NEAR_MODE = 0.3  # in sds: the rules below need no better a centre
PROBES = 16  # draws on which one rule is compared with the next
MAX_ERROR = 0.02  # in the log of an integral, between the two
STRETCH = 3.0  # trapezoid nodes are about evenly spaced for this many sds, and geometrically beyond
MAX_NODES = 2500

# From the numbers of some draws, and points of shape (draws, sites, points, dimension), to the log density there.
Integrand = Callable[[Array, Array], Array]
Rule = tuple[Array, Array]  # nodes in sds from the mode, and the logs of their weights


class Integrals(NamedTuple):
    logs: Array  # (draws, sites)
    is_accurate: Array  # for each site
    modes: Array
    bases: Array  # square roots of the covariances at the modes


@np.errstate(all="ignore")
def integrate(integrand: Integrand, starts: Array, bases: Array) -> Integrals:
    """One integral for each draw and site, from `starts` of shape (draws, sites, dimension).

    Finer rules are tried on a few draws until two agree. The coarser is used for all, plus their mean difference.
    """
    draws, size = np.arange(len(starts)), starts.shape[-1]
    if not size:
        return Integrals(integrand(draws, starts[:, :, None])[..., 0], np.ones(starts.shape[1], bool), starts, bases)
    modes, bases = _modes(integrand, starts, bases)
    log_volumes, probes = np.linalg.slogdet(bases)[1], draws[:: -(-len(draws) // PROBES)]

    def apply(rule: Rule, rows: Array) -> Array:
        total = np.full(log_volumes[rows].shape, -np.inf)
        for part in np.array_split(np.arange(len(rule[0])), -(-len(rule[0]) * len(rows) // (PROBES * len(draws)))):
            values = integrand(rows, modes[rows, :, None] + rule[0][part] @ bases[rows].mT) + rule[1][part]
            total = np.logaddexp(total, np.logaddexp.reduce(values, -1))
        return total + log_volumes[rows]

    rules = _rules(size)
    fine = apply(rules[0], probes)
    for level in range(len(rules) - 1):
        coarse, fine = fine, apply(rules[level + 1], probes)
        gaps = np.where(fine == coarse, 0, fine - coarse)  # both are -inf where the data are impossible
        if (is_accurate := np.abs(gaps).mean(0) < MAX_ERROR).all():
            break
    return Integrals(apply(rules[level], draws) + gaps.mean(0), is_accurate, modes, bases)


def _modes(integrand: Integrand, starts: Array, bases: Array) -> tuple[Array, Array]:
    """Newton's method, a step at a time, since each climber has its own density and a draw's sites move together."""
    modes, bases, (_, sites, size) = starts.copy(), bases.copy(), starts.shape

    def log_density(rows: Array, points: Array) -> Array:
        return integrand(rows, points.reshape(len(rows), sites, -1, size)).reshape(points.shape[:-1])

    rows = np.arange(len(modes))
    for _ in range(NEWTON_STEPS):
        flat = modes[rows].reshape(-1, size), bases[rows].reshape(-1, size, size)
        state = climb(partial(log_density, rows), *flat, tolerance=NEAR_MODE, iterations=1)
        modes[rows], bases[rows] = state.points.reshape(-1, sites, size), state.bases.reshape(-1, sites, size, size)
        is_done = state.converged | (state.log_densities == -np.inf)
        if not len(rows := rows[~is_done.reshape(-1, sites).all(1)]):
            break
    return modes, bases


def _rules(size: int) -> list[Rule]:
    """Rules for this many dimensions, from Laplace's approximation to the finest that can be afforded."""
    laplace = _normal(np.zeros((1, size)), np.ones(1))
    if size > 2:
        halves = [scipy_special("ndtri")(low_discrepancy(count, size)) for count in (32, 128, 512)]
        return [laplace, *(_normal(np.concatenate([x, -x]), np.ones(2 * len(x))) for x in halves)]
    nodes, weights = hermegauss(5)
    # The log of a gamma variable with a small shape has a tail that only the stretched rules reach.
    lines = [_normal(nodes[:, None], weights), _trapezoid(6, 17), _trapezoid(12, 49), _trapezoid(12, 97)]
    return [laplace, *(_product(line, size) for line in lines if len(line[0]) ** size <= MAX_NODES)]


def _normal(nodes: Array, weights: Array) -> Rule:
    """A rule for integrals over the whole space, from one for means under the standard normal."""
    return nodes, np.log(weights / weights.sum()) + (np.square(nodes) + math.log(2 * math.pi)).sum(1) / 2


def _trapezoid(reach: float, count: int) -> Rule:
    u, step = np.linspace(-reach, reach, count, retstep=True)
    return STRETCH * np.sinh(u[:, None] / STRETCH), np.log(step * np.cosh(u / STRETCH))


def _product(line: Rule, size: int) -> Rule:
    places = np.array(list(itertools.product(range(len(line[0])), repeat=size)))
    return line[0][places, 0], line[1][places].sum(1)

"""Coordinates in which effects are no longer confounded with an intercept, or with those that they are nested in.

Data fix an intercept plus the mean of each set of effects, and not the terms of that sum. Each term then spreads as far
as its prior lets it, which with few groups is a funnel, and with a vague mean for the effects is a long ridge. So the
effects are rotated to make their mean one coordinate, and the intercept's coordinate becomes the sum (after Vines,
Gilks and Wild, 1996). Likewise the data fix a room's effect plus its school's, so it is that sum which is centred
(Gelfand, Sahu and Carlin, 1995). These are changes of variables: a wrong reading costs speed and changes no answer.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem, total, typical_values
from ..runtime.random import stream

FEW_GROUPS = 32  # more of them fix their sd, which leaves a correlation that the metric learns
MAX_FIXED = 32  # elements among which to look for the intercept
TOLERANCE = 1e-9


class Effects(NamedTuple):
    """Exchangeable normal ones."""

    prior: Factor
    mean: Expr
    sd: Expr


class Swept(NamedTuple):
    """A problem in the new coordinates, which keep the old names."""

    problem: Problem
    definitions: dict[Expr, Expr]  # of each changed unknown, in terms of them
    nested: dict[Expr, Expr]  # for nested effects, what the outer ones add to each


def swept(problem: Problem) -> Swept:
    effects = {each.prior.value: each for each in _effects(problem)}
    fixed = _fixed_effects(problem, effects)
    definitions, new_priors, orders = {y: y for y in fixed}, {}, {}
    is_worthwhile = any(x.size <= FEW_GROUPS or not each.mean.is_constant for x, each in effects.items())
    for x, moves in _compensations(problem, [*effects], fixed) if is_worthwhile else ():
        prior, mean, sd = effects[x]
        weights = _weights(problem, x)
        orders[x] = np.argsort(-weights, kind="stable")
        deviations = _from_contrasts(x.ravel(), orders[x])
        definitions[x] = mean + deviations.reshape(x.shape)
        new_priors[prior] = Factor(prior.name, "prior", x, d.Normal(0, sd))
        for y, move in zip(fixed, moves, strict=True):
            if move.any():
                definitions[y] -= move * (mean + (weights * deviations).sum())
    definitions = {x: value for x, value in definitions.items() if value is not x}
    nested = {}
    for x in effects:
        if terms := [term for y in effects if y.size < x.size and (term := _by_group(problem, y, x)) is not None]:
            (outer,) = g.substitute([total(terms)], definitions)
            if x in orders:  # the contrasts are orthonormal, so their transpose undoes them
                (outer,) = g.gradient((_from_contrasts(x.ravel(), orders[x]) * (outer - outer.mean())).sum(), [x])
            nested[x] = outer.reshape(x.shape)
    if not definitions:
        return Swept(problem, {}, nested)
    rest = Problem(problem.unknowns.values(), [factor for factor in problem.factors if factor not in new_priors])
    rest = rest.replaced(definitions, problem.unknowns)
    return Swept(Problem(rest.unknowns.values(), [*rest.factors, *new_priors.values()]), definitions, nested)


def _fixed_effects(problem: Problem, effects: Collection[Expr]) -> list[Expr]:
    """The smallest unknowns with fixed priors that share a likelihood with the effects."""
    priors = {problem.prior_of(x) for x in problem.unknowns}
    readers = [factor for factor in problem.touching(*effects) if factor not in priors]
    fixed = [y for y in {y: None for f in readers for y in f.variables} if y not in effects and _is_fixed(problem, y)]
    fixed.sort(key=lambda y: y.size)
    return fixed[: np.searchsorted(np.cumsum([y.size for y in fixed]), MAX_FIXED, "right")]


def _likelihood(problem: Problem, *variables: Expr) -> Expr:
    return total(factor.pooled_log_density for factor in problem.touching(*variables) if factor.role != "prior")


def _bend(problem: Problem, x: Expr, y: Expr, move: Array) -> Array:
    """How the likelihood's slope in x changes as y moves, where all the real unknowns are 0."""
    (slope,) = g.gradient(_likelihood(problem, x), [x])
    bend = g.directional(slope, {y: g.wrap(move.reshape(y.shape))})
    values = typical_values(problem, g.variables(bend), 1, stream(0, "probes"))
    values |= {z: 0 * value for z, value in values.items() if problem.unknowns[z].is_real}
    return np.nan_to_num(g.evaluate([bend], values)[0].ravel(), posinf=0, neginf=0)


def _weights(problem: Problem, x: Expr) -> Array:
    """Each element's rough share of the information in the data."""
    information = np.abs(_bend(problem, x, x, np.ones(x.size))) + TOLERANCE
    return information / information.sum()


def _by_group(problem: Problem, outer: Expr, x: Expr) -> Expr | None:
    """The outer effect of each element of x, if it has one: moves of 1, 2, ... in those then show as whole numbers."""
    own, other = _bend(problem, x, x, np.ones(x.size)), _bend(problem, x, outer, np.arange(outer.size) + 1.0)
    numbers = np.divide(other, own, np.zeros(x.size), where=own != 0)
    groups = np.clip(np.rint(numbers), 0, outer.size).astype(int)
    is_nested = np.abs(numbers - groups).max() < TOLERANCE * outer.size and len(set(groups[own != 0].tolist())) > 1
    return g.concatenate([np.zeros(1), outer.ravel()])[groups] if is_nested else None


def _is_free(problem: Problem, x: Expr) -> bool:
    """Whether it is real, and no other unknown's prior depends on it."""
    return problem.unknowns[x].is_real and not problem.is_parent(x)


def _is_fixed(problem: Problem, y: Expr) -> bool:
    return _is_free(problem, y) and not ((prior := problem.prior_of(y)) and prior.parameter_variables)


def _effects(problem: Problem) -> Iterator[Effects]:
    for x in problem.unknowns:
        prior = problem.prior_of(x)
        if x.size > 1 and prior and type(prior.distribution) is d.Normal and prior.weight is None:
            mean, sd = prior.distribution.params.values()
            if mean.size == sd.size == 1 and not sd.is_constant and _is_free(problem, x):
                yield Effects(prior, mean.reshape(()), sd.reshape(()))


def _compensations(problem: Problem, effects: list[Expr], fixed: list[Expr]) -> Iterator[tuple[Expr, list[Array]]]:
    """The effects for which adding 1 to all is, to the data, a move of the fixed effects; and that move."""
    moving = [*effects, *fixed]
    likelihood = _likelihood(problem, *moving)
    ends = np.cumsum([0, *(y.size for y in fixed)])
    values = typical_values(problem, g.variables(likelihood, *moving), ends[-1] + 2, stream(0, "probes"))
    slopes = [
        np.broadcast_to(slope.reshape(len(slope), -1), (ends[-1] + 2, x.size))
        for x, slope in zip(moving, g.evaluate(g.gradient(likelihood, moving), values), strict=True)
    ]
    if not all(np.isfinite(slope).all() for slope in slopes):
        return
    columns = np.hstack([slopes[0][:, :0], *slopes[len(effects) :]])
    units = np.abs(columns).max(0) + np.finfo(float).tiny
    for x, slope in zip(effects, slopes, strict=False):
        move, floor = np.linalg.lstsq(columns / units, slope.sum(1))[0], TOLERANCE * np.abs(slope).sum(1).max()
        if np.abs(columns / units @ move - slope.sum(1)).max() < floor:
            move = np.where(np.abs(move) > 1e3 * floor, move / units, 0)
            yield x, [move[start : start + y.size].reshape(y.shape) for y, start in zip(fixed, ends, strict=False)]


def _from_contrasts(z: Expr, order: Array) -> Expr:
    """Helmert's orthonormal contrasts, of each element in `order` with those before it; the last of z is their sum.

    With the best measured first, one that the data hardly see spreads in a coordinate of its own: `small_outer_group`.
    """
    counts = np.arange(1, z.size)
    steps = z[:-1] / np.sqrt(counts * (counts + 1))
    values = g.concatenate([np.zeros(1), counts * steps + steps.cumsum()]) - steps.sum() + z[-1] / math.sqrt(z.size)
    return values[np.argsort(order)]

"""Coordinates in which the mean of some effects is no longer confounded with an intercept.

Data fix an intercept plus the mean of each set of effects, and not the terms of that sum. Each term then spreads as far
as its prior lets it, which with few groups is a funnel, and with a vague mean for the effects is a long ridge. So the
effects are reflected to make their mean one coordinate, and the intercept's coordinate becomes the sum (after Vines,
Gilks and Wild, 1996). This is a change of variables, so a wrong reading costs speed and changes no answer.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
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


def swept(problem: Problem) -> tuple[Problem, dict[Expr, Expr]]:
    """The problem in the new coordinates, which keep the old names, and each changed unknown in terms of them."""
    effects = {each.prior.value: each for each in _effects(problem)}
    if not any(x.size <= FEW_GROUPS or not each.mean.is_constant for x, each in effects.items()):
        return problem, {}
    priors = {problem.prior_of(x) for x in problem.unknowns}
    readers = [factor for factor in problem.touching(*effects) if factor not in priors]
    fixed = [y for y in {y: None for f in readers for y in f.variables} if y not in effects and _is_fixed(problem, y)]
    fixed.sort(key=lambda y: y.size)
    fixed = fixed[: np.searchsorted(np.cumsum([y.size for y in fixed]), MAX_FIXED, "right")]
    definitions, new_priors = {y: y for y in fixed}, {}
    for x, moves in _compensations(problem, [*effects], fixed):
        prior, mean, sd = effects[x]
        definitions[x] = mean + _reflected(x.ravel()).reshape(x.shape)
        new_priors[prior] = Factor(prior.name, "prior", x, d.Normal(0, sd))
        for y, move in zip(fixed, moves, strict=True):
            if move.any():
                definitions[y] -= move * (mean + x.ravel()[-1] / math.sqrt(x.size))
    definitions = {x: value for x, value in definitions.items() if value is not x}
    rest = Problem(problem.unknowns.values(), [factor for factor in problem.factors if factor not in new_priors])
    rest = rest.replaced(definitions, problem.unknowns)
    return Problem(rest.unknowns.values(), [*rest.factors, *new_priors.values()]), definitions


def _is_free(problem: Problem, x: Expr) -> bool:
    """Whether it is real, and no other unknown's prior depends on it."""
    return problem.unknowns[x].ranges_over(-math.inf, math.inf) and not problem.is_parent(x)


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
    likelihood = total(f.pooled_log_density for f in problem.touching(*moving) if f.role != "prior")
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


def _reflected(z: Expr) -> Expr:
    """Householder's reflection that turns the last axis to the direction in which all elements are equal."""
    normal = np.full(z.size, 1 / math.sqrt(z.size))
    normal[-1] -= 1
    return z - (2 * normal / (normal @ normal)) * (normal * z).sum()

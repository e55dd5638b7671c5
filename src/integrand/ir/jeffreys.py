"""Jeffreys priors from a finished model: each family's information, carried to the unknowns by the chain rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions import Jeffreys
from ..graph import Array, Expr
from ..runtime.errors import ModelError, listed
from ..runtime.random import stream
from .information import INFORMATION, LEFT_OUT
from .problem import Factor, Problem, Unknown, total, typical_values
from .recorded import Bracketed, Summarized
from .statements import Statement, problem_of

MAX_DIMENSION = 60  # of information that is not diagonal: each column is a pass over the data
PROBES = 12  # arbitrary points, at which the form of the density is tested
SHRINKAGES = (1.0, 1e-2, 1e-4, 1e-6)  # of real unknowns there, since large predictors make the information underflow
TOLERANCE = 1e-8
MAX_STRETCH, FAR_TOLERANCE = 1e9, 1e-4  # of points that lie far out, where rounding errors are larger
SINGULAR = 1e-12  # a pivot this far below its diagonal entry is mostly rounding error, and counts as 0
JOINT_RULE = "Jeffreys prior of "

Points = Mapping[Expr, Array]


class _Underivable(Exception):
    """The message says why."""


def joint_rule(chosen: Sequence[Statement], statements: Sequence[Statement]) -> Statement:
    """The statement that `Model.jeffreys` makes. It has no factors until the model is finished."""
    taken = {x for s in statements if _is_joint_rule(s) for x in g.variables(s.expression)}
    for s in chosen:
        if s.kind != "param" or s.unknowns[0].is_discrete:
            raise ModelError(f"Jeffreys' rule needs continuous unknowns, and {s.name} is not one.")
        if not _is_flat(s.distribution) or s.expression in taken:
            raise ModelError(
                f"{s.name} has a prior already. For Jeffreys' joint rule, declare it with ig.Flat(low, high) and name "
                "it in one call of m.jeffreys."
            )
    elements = g.concatenate([s.expression.ravel() for s in chosen])
    return Statement(JOINT_RULE + listed((s.name for s in chosen), len(chosen)), "factor", elements)


def _is_flat(prior: d.Distribution | None) -> bool:
    """A covariance matrix has no flat prior of its own, so the one from the separate rule stands in."""
    if isinstance(prior, d.Beta | d.Dirichlet):
        return all(x.is_constant and np.all(x.value == 1) for x in prior.expressions())
    return isinstance(prior, d.Uniform | Jeffreys | d.JeffreysCovariance)


def _is_joint_rule(s: Statement) -> bool:
    return s.kind == "factor" and not s.factors and s.name.startswith(JOINT_RULE)


def derive(statements: Sequence[Statement]) -> list[Statement]:
    """The statements with every Jeffreys prior worked out."""
    owners = {s.expression: s for s in statements if s.kind == "param"}
    groups = [[owners[x] for x in g.variables(s.expression)] for s in statements if _is_joint_rule(s)]
    grouped = {s for group in groups for s in group}
    groups += [
        [s]
        for s in owners.values()
        if isinstance(s.distribution, Jeffreys) and s not in grouped and len(s.factors) == 1
    ]
    finished: dict[Statement, Statement] = {}
    for group in groups:
        try:
            finished |= zip(group, _finish(group, statements), strict=True)
        except _Underivable as why:
            names = listed(s.name for s in group)
            raise ModelError(
                f"The Jeffreys prior of {names} cannot be derived: {why}. Choose a prior by hand, such as ig.Flat() "
                "for a location, ig.LogFlat() for a scale, or a wide proper one."
            ) from None
    return [finished.get(s, s) for s in statements if not _is_joint_rule(s)]


def _finish(group: list[Statement], statements: Sequence[Statement]) -> list[Statement]:
    unknowns, problem = [s.unknowns[0] for s in group], problem_of(statements)
    free = [g.variable("change", u.support.free_shape(u.variable.shape)) for u in unknowns]
    changes, log_jacobians = zip(*map(_chart, unknowns, free), strict=True)
    directions = {u.variable: change for u, change in zip(unknowns, changes, strict=True)}
    rows = g.gradient(0.5 * _quadratic_form(statements, directions), free)
    terms, points = _log_root_determinant(g.concatenate([row.ravel() for row in rows]), free, problem, unknowns)
    density = terms.sum() - total(log_jacobians)
    density = _without_others(density, set(directions), points)
    powers = _as_powers(density, unknowns, points)
    if powers is not None:
        return [_with_powers(s, exponents) for s, exponents in zip(group, powers, strict=True)]
    *first, last = group
    return [*(_with_term(s, g.wrap(0)) for s in first), _with_term(last, g.where(density < np.inf, density, -np.inf))]


def _chart(unknown: Unknown, change: Expr) -> tuple[Expr, Expr]:
    """The unknown's change for a change in its free coordinates, and their log Jacobian. Numbers are their own."""
    x, support = unknown.variable, unknown.support
    if isinstance(support, d.Interval | d.Ordered):
        return change, g.wrap(0)
    free = g.variable("free", change.shape)
    value, log_jacobian = support.constrain(free, x.shape)
    moved, log_jacobian = g.substitute(
        [g.directional(value, {free: change}), log_jacobian], {free: support.unconstrain(x)}
    )
    return moved, log_jacobian


def _quadratic_form(statements: Sequence[Statement], directions: dict[Expr, Expr]) -> Expr:
    """The expected square of the change in the log likelihood."""

    def moves(*expressions: Expr) -> bool:
        return any(x in directions for x in g.variables(*expressions))

    def change(x: Expr) -> Expr:
        return g.directional(x, directions) if moves(x) else g.broadcast_to(0, x.shape)

    terms, priors = [], []
    for s in statements:
        family = s.distribution
        if s.kind == "factor" and any(moves(factor.value) for factor in s.factors):
            raise _Underivable(f"the term {s.name} is no distribution, so it has no expected information")
        if family is None or not moves(*family.expressions()):
            continue
        if s.kind == "param":
            priors.append(s.name)
            continue
        if isinstance(family.support, d.Interval) and moves(family.support.low, family.support.high):
            raise _Underivable(f"it moves the ends of the range of {s.name}, where the information is undefined")
        if type(family) not in INFORMATION:
            raise _Underivable(f"{s.name} is {family.family}, whose information has no closed form")
        if (left_out := LEFT_OUT.get(type(family))) and moves(family.params[left_out]):
            raise _Underivable(f"the information about the {left_out} of {s.name} has no closed form")
        terms.append(g.weigh(_counts(s), INFORMATION[type(family)](change, *family.params.values())).sum())
    if not terms and priors:
        raise _Underivable(
            f"it reaches the data only through the prior of {listed(priors)}, which would have to be integrated out. "
            "Write the data's marginal distribution, as in ig.Normal(mu, ig.sqrt(tau**2 + se**2))"
        )
    if not terms:
        raise _Underivable("no observed data depend on it")
    return total(terms)


def _counts(s: Statement) -> Array:
    """How many observations each value stands for."""
    counts = np.ones(s.shape) if s.weights is None else s.weights
    if isinstance(s.data, Summarized):
        return counts * s.data.n
    low, high = (s.data.low, s.data.high) if isinstance(s.data, Bracketed) else (s.data, s.data)
    assert low is not None and high is not None
    is_seen, is_missing = (
        x.reshape(*s.shape, -1).all(-1) for x in (low == high, ~np.isfinite(low) & ~np.isfinite(high))
    )
    if not np.all(is_seen | is_missing):
        raise _Underivable(f"the information in {s.name} depends on how its values came to be rounded, censored or cut")
    return counts * is_seen


def _log_root_determinant(
    product: Expr, free: list[Expr], problem: Problem, unknowns: list[Unknown]
) -> tuple[Expr, Points]:
    """From the information times the changes `free`: terms that sum to log √det I, and points where it is regular."""

    def times(vector: Array) -> Expr:
        pieces = np.split(vector, np.cumsum([x.size for x in free])[:-1])
        return g.substitute([product], {x: g.wrap(v.reshape(x.shape)) for x, v in zip(free, pieces, strict=True)})[0]

    size, rng = product.size, stream(0, "Jeffreys prior")
    weights = rng.uniform(1, 2, size)
    involved = list(dict.fromkeys([*(u.variable for u in unknowns), *g.variables(times(weights))]))
    for shrinkage in SHRINKAGES:
        points = _points(problem, involved, shrinkage, rng)
        sums, weighted = g.evaluate([times(np.ones(size)), times(weights)], points)
        is_diagonal = np.allclose(sums * weights, weighted, rtol=1e-12, atol=0, equal_nan=True)
        if is_diagonal:
            terms, is_regular = 0.5 * g.log(times(np.ones(size))), (sums > 0).all(1)
        elif size > MAX_DIMENSION:
            raise _Underivable(f"it would take a determinant in {size} dimensions, and the limit is {MAX_DIMENSION}")
        else:
            matrix = g.stack([times(column) for column in np.eye(size)])
            roots = g.diagonal(g.cholesky(0.5 * (matrix + matrix.T)))
            terms = g.where(g.square(roots) > SINGULAR * g.diagonal(matrix), g.log(roots), -np.inf)
            is_regular = np.isfinite(g.evaluate([terms], points)[0]).all(1)
        is_regular = np.broadcast_to(is_regular, len(points[involved[0]]))
        if is_regular.sum() >= PROBES:
            return terms, {x: values[is_regular] for x, values in points.items()}
    raise _Underivable("its information is singular, so the data do not identify it, or do not depend on it smoothly")


def _points(problem: Problem, variables: list[Expr], shrinkage: float, rng: np.random.Generator) -> Points:
    """Real unknowns are positive in half of them, in case they serve as rates or scales."""
    points = typical_values(problem, variables, 4 * PROBES, rng)
    for x in variables:
        if problem.unknowns[x].is_real:
            points[x] = shrinkage * np.concatenate([np.abs(points[x][::2]), points[x][1::2]])
    return points


def _without_others(density: Expr, own: set[Expr], points: Points) -> Expr:
    """Drop each other unknown that only scales the density, as the sd does for a normal mean."""
    for other in [x for x in g.variables(density) if x not in own]:
        (fixed,) = g.substitute([density], {other: g.wrap(points[other][0])})
        shuffled = {x: np.roll(values, 1, 0) if x in own else values for x, values in points.items()}
        first, second = (g.evaluate([density - fixed], values)[0] for values in (points, shuffled))
        if np.allclose(first, second, rtol=0, atol=TOLERANCE * (1 + other.size)):
            density = fixed
    return density


def _logs(unknown: Unknown) -> list[Expr]:
    """The functions of an unknown in which a conjugate log density is linear."""
    x, (low, high) = unknown.variable, g.bounds(unknown.variable)
    if isinstance(unknown.support, d.Covariance):
        return [-2 * g.log(g.diagonal(g.cholesky(x))).sum(-1)]
    return (
        [] if low < 0 else [g.log(x)] if high > 1 or isinstance(unknown.support, d.Simplex) else [g.log(x), g.log1p(-x)]
    )


def _as_powers(density: Expr, unknowns: list[Unknown], points: Points) -> list[list[Array]] | None:
    """If the density is linear in the `_logs`, with whole or half exponents: those exponents, for each unknown.

    Each element's exponents are read from the gradient where the elements are free, and otherwise all share them.
    """
    logs = [_logs(unknown) for unknown in unknowns]
    found = [_exponents(density, unknown, own, points) for unknown, own in zip(unknowns, logs, strict=True)]
    pairs = [pair for own, exponents in zip(logs, found, strict=True) for pair in zip(own, exponents, strict=True)]
    left = density - total((log * exponent).sum() for log, exponent in pairs)
    near, far = (g.evaluate([left], values)[0] for values in (points, _stretched(points, unknowns)))
    size = 1 + sum(u.variable.size for u in unknowns)
    is_level = np.ptp(near) < TOLERANCE * size and np.all(
        np.abs(far[np.isfinite(far)] - near[0]) < FAR_TOLERANCE * size
    )
    return found if is_level else None


def _stretched(points: Points, unknowns: list[Unknown]) -> Points:
    """Over many orders of magnitude, since a density can be a power near 1 and bend where the data put the unknown."""
    far = dict(points)
    for unknown in unknowns:
        x, (low, high) = unknown.variable, g.bounds(unknown.variable)
        if isinstance(unknown.support, d.Interval) and high - low == np.inf:
            end = low if low > -np.inf else high if high < np.inf else 0
            stretches = np.geomspace(1, MAX_STRETCH, len(points[x])).reshape(-1, *[1] * x.ndim)
            far[x] = end + stretches * (points[x] - end)
    return far


def _exponents(density: Expr, unknown: Unknown, logs: list[Expr], points: Points) -> list[Array]:
    x = unknown.variable
    if not logs:
        return []
    if isinstance(unknown.support, d.Simplex | d.Covariance):
        alone = {y: values if y is x else values[:1] for y, values in points.items()}
        log_densities, sums = g.evaluate([density, logs[0].sum()], alone)
        exponents = [np.cov(np.broadcast_to(log_densities, sums.shape), sums)[0, 1] / sums.var(ddof=1)]
    else:
        slopes = g.evaluate([g.gradient(y, [x])[0] for y in (density, *logs)], points)
        wanted, *columns = (np.moveaxis(slope, 0, -1) for slope in np.broadcast_arrays(*slopes))
        solved = np.linalg.pinv(np.stack(columns, -1)) @ np.nan_to_num(wanted)[..., None]
        exponents = list(np.moveaxis(solved[..., 0], -1, 0))
    return [np.round(2 * exponent) / 2 for exponent in exponents]


def _with_powers(s: Statement, exponents: list[Array]) -> Statement:
    unknown, x = s.unknowns[0], s.expression
    shapes = [1 + (exponent if np.ptp(exponent) else np.max(exponent)) for exponent in exponents]
    prior: d.Distribution | None = None
    if all(np.all(shape >= 0) for shape in shapes):
        if unknown.ranges_over(0, 1):
            prior = d.Beta(*shapes)
        elif isinstance(unknown.support, d.Simplex):
            prior = d.Dirichlet(np.full(x.shape[-1], shapes[0]))
    if prior is not None:
        return replace(s, distribution=prior, factors=(Factor(s.name, "prior", x, prior),))
    if isinstance(unknown.support, d.Covariance):  # in the form that the Wishart rule reads
        weight = g.wrap(2 * exponents[0] / (x.shape[-1] + 1))
        return replace(s, factors=(Factor(s.name, "prior", x, s.distribution, weight),))
    return _with_term(s, total(g.weigh(k, log) for k, log in zip(exponents, _logs(unknown), strict=True) if k.any()))


def _with_term(s: Statement, term: Expr) -> Statement:
    """An improper prior that marks the unknown, so that propriety is tested, and the derived term beside it."""
    support, prior = s.unknowns[0].support, s.distribution
    support = support.interval if isinstance(support, d.Ordered) else support
    assert prior is not None
    if isinstance(support, d.Interval):
        prior = Jeffreys(support.low, support.high)
    elif isinstance(support, d.Simplex):
        prior = d.Dirichlet(np.zeros(prior.event_shape))
    term = term.sum() - (0 if isinstance(prior, Jeffreys) else prior.log_density(s.expression).sum())
    marker = d.Flat() if s.unknowns[0].is_real else prior  # the Gaussian rule knows Flat
    factors = (Factor(s.name, "prior", s.expression, marker), Factor(s.name, "prior", term))
    return replace(s, distribution=prior, factors=factors)

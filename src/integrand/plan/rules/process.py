"""A long normal vector under normal data, integrated out by adding its covariance to theirs.

That suits a Gaussian process, and a regression with a scale for each coefficient and more of those than rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Expr
from ...graph.affine import Entries, TooLarge, coefficients, dense
from ...graph.matrices import solve_rows
from ...graph.products import factorise
from ...graph.special import LOG_SQRT_2PI
from ...ir.problem import Elimination, Factor, Problem, total
from ..coordinates import MAX_SEQUENTIAL_EFFECTS
from .design import has_full_rank
from .whitening import linear_in, whiten

MAX_ROWS, MAX_COEFFICIENTS = 3000, 100
MAX_MULTIPLIED_OUT = 150  # up to this, a field is two matrix products, from which queries get exact moments
MAX_WIDE_WORK = 1e9  # in each product of a wide design with itself; left in, the coefficients seldom pass the checks
NUGGET = 1e-11  # of the variances: it lets a covariance that is singular to rounding error be drawn from

Linear = Callable[[Expr], Expr]


def dense_processes(problem: Problem) -> Iterator[Elimination]:
    """x ~ N(m, K), A x + b ~ N(0, I)  =>  A m + b ~ N(0, I + A K A'), which needs no inverse of K."""
    for x in list(problem.unknowns):
        if x not in problem.unknowns or not (prior := _process_prior(problem, x) or _wide_prior(problem, x)):
            continue
        with suppress(TooLarge):
            if not problem.spares_priors([x]) and (step := _eliminate(problem, x, prior)):
                yield step


def _long_prior(problem: Problem, x: Expr, family: type[d.Distribution]) -> Factor | None:
    is_long = x.ndim == 1 and x.size > MAX_SEQUENTIAL_EFFECTS and problem.unknowns[x].is_real
    prior = problem.prior_of(x)
    return prior if is_long and prior and isinstance(prior.distribution, family) and prior.weight is None else None


def _process_prior(problem: Problem, x: Expr) -> Factor | None:
    if not (prior := _long_prior(problem, x, d.MvNormal)) or not prior.distribution:
        return None
    is_scaled_constant = all(power.leaf.size == 1 for power in factorise(prior.distribution.params["cov"]).powers)
    return None if is_scaled_constant else prior


def _wide_prior(problem: Problem, x: Expr) -> Factor | None:
    """With few scales, one change of basis in the Gaussian rule serves all their values."""
    if not (prior := _long_prior(problem, x, d.Normal)) or not is_wide(problem, x):
        return None
    return prior if any(y is not x and y.size >= x.size for f in problem.touching(x) for y in f.variables) else None


def is_wide(problem: Problem, x: Expr) -> bool:
    """Whether normal data alone see x, with fewer rows than it has elements, and few enough to factorise often."""
    children = [factor for factor in problem.touching(x) if not factor.is_prior_of(x)]
    rows = sum(factor.value.size for factor in children)
    are_normal = all(factor.role == "data" and type(factor.distribution) is d.Normal for factor in children)
    return are_normal and 0 < rows < x.size and rows**2 * x.size <= MAX_WIDE_WORK


def _eliminate(problem: Problem, x: Expr, prior: Factor) -> Elimination | None:
    children = [factor for factor in problem.touching(x) if factor is not prior]
    forms = [form for factor in children if (form := whiten(factor))]
    if not forms or len(forms) < len(children):
        return None
    residuals = g.concatenate([form[0].ravel() for form in forms])
    if residuals.size > max(MAX_ROWS, x.size) or not linear_in(forms, [x]):
        return None
    assert prior.distribution is not None
    mean, scale = prior.distribution.params.values()
    times = _Coefficients(coefficients([residuals], [x])[0], residuals.size, x.size)
    (at_mean,), noise = g.substitute([residuals], {x: g.broadcast_to(mean, x.shape)}), g.variable("noise", x.shape)
    if not prior.distribution.event_shape:
        if 2 * sum(len(part.rows) for part in times.parts) < times.matrix.size:
            return None  # a sparse factor is cheaper
        roots, scaled = g.broadcast_to(scale, x.shape), times.matrix * scale
        spread = g.cholesky(combined := scaled @ scaled.T + np.eye(residuals.size))
        deviation = scale * conditioned(g.fixed(noise), at_mean, spread, lambda y: y @ scaled.T, lambda y: y @ scaled)
    else:
        spread = g.cholesky(combined := times.sandwich(scale) + np.eye(residuals.size))
        roots, deviation = _drawn_back(scale, times.matrix, spread, at_mean, noise)
    log_volume = g.log(g.diagonal(spread)).sum()
    rest = total(form[1] for form in forms) - log_volume
    step = Elimination(
        [problem.unknowns[x]],
        [prior, *children],
        [Factor.left_by(x, rest - 0.5 * g.square(g.solve_triangular(spread, at_mean)).sum())],
        {noise: d.Normal(0, 1)},
        "by the Gaussian integral, it is normal, and its covariance is added to that of the data",
        {x: mean + deviation},
        g.log(roots).sum() - log_volume,
    )
    if any(_process_prior(problem, y) for y in g.variables(at_mean)):  # the next needs to see a normal distribution
        normal = d.MvNormal.unchecked({"mean": g.wrap(np.zeros(residuals.size)), "cov": combined})
        constant = total(form[1] for form in forms) + residuals.size * LOG_SQRT_2PI
        marginal = [Factor.left_by(x, constant), replace(Factor.left_by(x, at_mean), distribution=normal)]
        return replace(step, marginal=marginal)
    return _with_regression(problem, step, at_mean, spread, rest) or step


def _drawn_back(cov: Expr, matrix: Expr, spread: Expr, errors: Expr, noise: Expr) -> tuple[Expr, Expr]:
    """The diagonal of the prior's Cholesky factor, and the field less its prior mean."""
    root = g.cholesky(cov)
    root = g.where(g.diagonal(root)[-1] > 0, root, g.cholesky(cov * (1 + NUGGET * np.eye(noise.size))))
    maps = spread, lambda y: y @ root.T @ matrix.T, lambda y: y @ matrix @ root
    if max(matrix.shape) > MAX_MULTIPLIED_OUT:  # `fixed` keeps queries from expanding the chain of solves, path by path
        return g.diagonal(root), root @ conditioned(g.fixed(noise), errors, *maps)
    of_noise = conditioned(g.wrap(np.eye(noise.size)), g.wrap(np.zeros(errors.size)), *maps) @ root.T
    of_data = conditioned(g.wrap(np.zeros(noise.size)), g.wrap(np.eye(errors.size)), *maps) @ root.T
    return g.diagonal(root), errors @ of_data + noise @ of_noise


def _with_regression(problem: Problem, step: Elimination, errors: Expr, spread: Expr, rest: Expr) -> Elimination | None:
    """The step, with the coefficients of any linear predictor integrated out too, by generalised least squares.

    What the step leaves is exp(rest - |spread⁻¹ errors|² / 2).
    """
    priors = {}
    for y in g.variables(errors):
        own = [factor for factor in problem.touching(y) if factor not in step.factors]
        if problem.unknowns[y].is_real and len(own) == 1 and (form := whiten(own[0])):
            priors[y] = own[0], form
    block = linear_in([(errors, rest), *(form for _, form in priors.values())], list(priors))
    if not 0 < (width := sum(y.size for y in block)) <= MAX_COEFFICIENTS or problem.spares_priors(block):
        return None
    factors, forms = zip(*dict(priors[y] for y in block).items(), strict=True)
    stacked = g.concatenate([errors, *(form[0].ravel() for form in forms if form[0].size)])
    (parts,) = coefficients([stacked], block)
    if not has_full_rank(dense(parts, (stacked.size, width))):
        return None
    (offset,) = g.substitute([stacked], dict.fromkeys(block, 0))
    rows = g.concatenate([_Coefficients(parts, stacked.size, width).matrix, offset[:, None]], 1)
    rows = g.concatenate([g.solve_triangular(spread, rows[: errors.size]), rows[errors.size :]])
    design, offset = rows[:, :-1], rows[:, -1]
    root, noise = g.cholesky(design.T @ design), g.variable("noise", (width,))
    pull = g.solve_triangular(root, offset @ design)
    unexplained = offset - design @ g.solve_triangular(root, pull, transposed=True)
    drawn, log_jacobian = g.solve_triangular(root, noise - pull, transposed=True), -g.log(g.diagonal(root)).sum()
    ends = np.cumsum([y.size for y in block])
    values = {y: drawn[end - y.size : end].reshape(y.shape) for y, end in zip(block, ends, strict=True)}
    log_mass = rest + total(form[1] for form in forms) + log_jacobian + width * LOG_SQRT_2PI
    return Elimination(
        [*step.unknowns, *(problem.unknowns[y] for y in block)],
        [*step.factors, *factors],
        [Factor.left_by(step.unknowns[0].variable, log_mass - 0.5 * g.square(unexplained).sum())],
        {noise: d.Normal(0, 1), **step.conditionals},
        "by the Gaussian integral, they are jointly normal, and the prior covariance is added to the data's",
        values | dict(zip(step.definitions, g.substitute([*step.definitions.values()], values), strict=True)),
        log_jacobian + (0 if step.log_jacobian is None else step.log_jacobian),
    )


def conditioned(z: Expr, offset: Expr, spread: Expr, forward: Linear, backward: Linear) -> Expr:
    """From standard normal z, a draw of v ~ N(0, I) given that B v + offset ~ N(0, I), along the last axis.

    `forward` and `backward` multiply by B and B', and `spread` is S, with S S' = I + B B'. This is
    Andrews's (1968) square root of the conditional covariance. It needs no further factorisation, and its determinant
    is 1 / det S.
    """
    residuals = solve_rows(spread + np.eye(spread.shape[-1]), forward(z)) + solve_rows(spread, offset)
    return z - backward(solve_rows(spread, residuals, transposed=True))


class _Coefficients:
    """The matrix A. Usually each row just picks and scales one element, and then no product is needed."""

    def __init__(self, parts: list[Entries], height: int, width: int) -> None:
        self.parts, self.height = parts, height
        pairs = [(part.values.expression(), part.rows * width + part.columns) for part in parts]
        self.matrix = g.scatter((height, width), pairs)

    def sandwich(self, cov: Expr) -> Expr:
        """A K A'."""
        if len(self.parts) != 1 or not np.array_equal(self.parts[0].rows, np.arange(self.height)):
            return self.matrix @ cov @ self.matrix.T
        columns, scales = self.parts[0].columns, self.parts[0].values.expression()
        chosen = cov if np.array_equal(columns, np.arange(len(cov))) else cov[np.ix_(columns, columns)]
        return chosen * (g.square(scales.compact) if scales.compact is not None else g.outer(scales, scales))

"""A long normal vector with a dense, unknown covariance, such as a Gaussian process, under normal data."""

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
NUGGET = 1e-11  # of the variances: it lets a covariance that is singular to rounding error be drawn from

Linear = Callable[[Expr], Expr]


def dense_processes(problem: Problem) -> Iterator[Elimination]:
    """x ~ N(m, K), A x + b ~ N(0, I)  =>  A m + b ~ N(0, I + A K A'), which needs no inverse of K."""
    for x in list(problem.unknowns):
        if x in problem.unknowns and (prior := _process_prior(problem, x)) and not problem.spares_priors([x]):
            assert prior.distribution is not None
            with suppress(TooLarge):
                if step := _eliminate(problem, x, prior, **prior.distribution.params):
                    yield step


def _process_prior(problem: Problem, x: Expr) -> Factor | None:
    is_long = x.ndim == 1 and x.size > MAX_SEQUENTIAL_EFFECTS and problem.unknowns[x].is_real
    prior = problem.prior_of(x)
    if not is_long or prior is None or not isinstance(prior.distribution, d.MvNormal) or prior.weight is not None:
        return None
    is_scaled_constant = all(power.leaf.size == 1 for power in factorise(prior.distribution.params["cov"]).powers)
    return None if is_scaled_constant else prior


def _eliminate(problem: Problem, x: Expr, prior: Factor, mean: Expr, cov: Expr) -> Elimination | None:
    children = [factor for factor in problem.touching(x) if factor is not prior]
    forms = [form for factor in children if (form := whiten(factor))]
    if not forms or len(forms) < len(children):
        return None
    residuals = g.concatenate([form[0].ravel() for form in forms])
    if residuals.size > max(MAX_ROWS, x.size) or not linear_in(forms, [x]):
        return None
    times = _Coefficients(coefficients([residuals], [x])[0], residuals.size, x.size)
    (at_mean,) = g.substitute([residuals], {x: mean})
    spread = g.cholesky(combined := times.sandwich(cov) + np.eye(residuals.size))
    root = g.cholesky(cov)
    root = g.where(g.diagonal(root)[-1] > 0, root, g.cholesky(cov * (1 + NUGGET * np.eye(x.size))))
    noise = g.variable("noise", x.shape)
    maps = root, spread, lambda y: y @ times.matrix.T, lambda y: y @ times.matrix
    if max(x.size, residuals.size) <= MAX_MULTIPLIED_OUT:
        of_noise = conditioned(g.wrap(np.eye(x.size)), g.wrap(np.zeros(residuals.size)), *maps) @ root.T
        of_data = conditioned(g.wrap(np.zeros(x.size)), g.wrap(np.eye(residuals.size)), *maps) @ root.T
        deviation = at_mean @ of_data + noise @ of_noise
    else:  # `fixed` keeps queries from expanding the chain of dense solves, path by path
        deviation = root @ conditioned(g.fixed(noise), at_mean, *maps)
    log_volume = g.log(g.diagonal(spread)).sum()
    rest = total(form[1] for form in forms) - log_volume
    step = Elimination(
        [problem.unknowns[x]],
        [prior, *children],
        [Factor.left_by(x, rest - 0.5 * g.square(g.solve_triangular(spread, at_mean)).sum())],
        {noise: d.Normal(0, 1)},
        "by the Gaussian integral, it is normal, and its covariance is added to that of the data",
        {x: mean + deviation},
        g.log(g.diagonal(root)).sum() - log_volume,
    )
    if any(_process_prior(problem, y) for y in g.variables(at_mean)):  # the next needs to see a normal distribution
        normal = d.MvNormal.unchecked({"mean": g.wrap(np.zeros(residuals.size)), "cov": combined})
        constant = total(form[1] for form in forms) + residuals.size * LOG_SQRT_2PI
        marginal = [Factor.left_by(x, constant), replace(Factor.left_by(x, at_mean), distribution=normal)]
        return replace(step, marginal=marginal)
    return _with_regression(problem, step, at_mean, spread, rest) or step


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
        "by the Gaussian integral, they are jointly normal, and the covariance of the field is added to the data's",
        values | dict(zip(step.definitions, g.substitute([*step.definitions.values()], values), strict=True)),
        log_jacobian + (0 if step.log_jacobian is None else step.log_jacobian),
    )


def conditioned(z: Expr, offset: Expr, root: Expr, spread: Expr, forward: Linear, backward: Linear) -> Expr:
    """From standard normal z, a draw of v ~ N(0, I) given that A L v + offset ~ N(0, I), along the last axis.

    L is `root`, `forward` and `backward` multiply by A and A', and `spread` is S, with S S' = I + A L L' A'. This is
    Andrews's (1968) square root of the conditional covariance. It needs no further factorisation, and its determinant
    is 1 / det S.
    """
    residuals = solve_rows(spread + np.eye(spread.shape[-1]), forward(z @ root.T)) + solve_rows(spread, offset)
    return z - backward(solve_rows(spread, residuals, transposed=True)) @ root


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

"""Multivariate normal rows that share one unknown covariance: their mean, then the covariance itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...distributions.matrices import log_wishart_integral
from ...engines.protocol import MAX_GRID_DIMENSION
from ...graph import Array, Expr
from ...graph.affine import Entries, TooLarge, affine_subset, coefficients, dense, offsets
from ...graph.products import factorise
from ...graph.special import LOG_SQRT_2PI
from ...ir.problem import Declined, Elimination, Factor, Problem, Unknown, total
from ...ir.sufficient import normal_scatter
from ...runtime.errors import ImproperPosteriorError
from .design import has_full_rank

FULL_RANK = 1e-13  # least eigenvalue of a scatter matrix scaled to a unit diagonal


class _Term(NamedTuple):
    """The log density `constant` - `rows` log det(S) / 2 - tr(`scatter` S⁻¹) / 2."""

    rows: Expr
    scatter: Expr
    constant: Expr


def multiple_of(matrix: Expr) -> tuple[float, Expr] | None:
    """The number c > 0 and the unknown matrix S for which `matrix` is c S."""
    product = factorise(matrix)
    if matrix.ndim != 2 or len(product.powers) != 1 or np.ptp(product.base) or product.base[0] <= 0:
        return None
    (power,) = product.powers
    is_whole = power.leaf.shape == matrix.shape and np.array_equal(power.which, np.arange(matrix.size))
    return (float(product.base[0]), power.leaf) if is_whole and power.exponent == 1 else None


def _row_weights(factor: Factor) -> Array:
    return np.broadcast_to(1.0 if factor.weight is None else factor.weight.value, factor.shape).reshape(-1, 1)


def shared_means(problem: Problem) -> Iterator[Elimination]:
    """Rows of Y - X B ~ N(0, S)  =>  B ~ matrix normal(least squares, (X'X)⁻¹, S). A prior on B supplies rows too."""
    real = [x for x, unknown in problem.unknowns.items() if unknown.is_real and x.ndim]
    normal = [x for x in real if all(isinstance(f.distribution, d.MvNormal | d.Flat) for f in problem.touching(x))]
    for block in problem.linked(normal):
        with suppress(TooLarge):
            if step := _shared_mean(problem, block):
                yield step


def _shared_mean(problem: Problem, block: list[Expr]) -> Elimination | None:
    factors = problem.touching(*block)
    normal = [(f, f.distribution.params) for f in factors if isinstance(f.distribution, d.MvNormal)]
    multiples = [multiple for _, params in normal if (multiple := multiple_of(params["cov"]))]
    if len(multiples) < len(normal) or len({matrix for _, matrix in multiples}) != 1:
        return None
    covariance, side = multiples[0][1], multiples[0][1].shape[-1]
    weights = [_row_weights(factor) for factor, _ in normal]
    rows = g.concatenate(
        [
            (factor.value - params["mean"]).reshape(-1, side) * np.sqrt(weight / multiple)
            for (factor, params), weight, (multiple, _) in zip(normal, weights, multiples, strict=True)
        ]
    )
    if any(x.shape[-1] != side for x in block) or not set(g.variables(rows)) <= set(affine_subset([rows], block)):
        return None
    if set(g.variables(covariance)) & set(block):
        return None
    design = _same_for_each_column(rows, block)
    if design is None or not has_full_rank(design):
        return None
    offset = offsets([rows], {x: np.zeros(()) for x in block})[0].value
    orthogonal, upper = np.linalg.qr(design)
    estimate = -np.linalg.solve(upper, orthogonal.T @ offset)
    count = sum(float(weight.sum()) for weight in weights) - len(upper)
    log_jacobian = -side * float(np.log(np.abs(np.diag(upper))).sum())
    log_multiples = sum(float(w.sum()) * math.log(c) for w, (c, _) in zip(weights, multiples, strict=True))
    noise = g.variable("noise", estimate.shape)
    mean = g.wrap(estimate) + g.wrap(np.linalg.inv(upper)) @ noise
    ends = np.cumsum([x.size // side for x in block])
    name = block[0].name
    return Elimination(
        [problem.unknowns[x] for x in block],
        factors,
        [
            *normal_scatter(name, covariance, offset + design @ estimate, count),
            Factor(name, "term", g.wrap(log_jacobian - 0.5 * side * log_multiples)),
        ],
        {noise: d.MvNormal(np.zeros(side), covariance)},
        f"by the Gaussian integral, it is normal with a covariance in proportion to {covariance!r}",
        {x: mean[int(end) - x.size // side : int(end)].reshape(x.shape) for x, end in zip(block, ends, strict=True)},
        g.wrap(log_jacobian),
    )


def _same_for_each_column(rows: Expr, block: list[Expr]) -> Array | None:
    """The X for which `rows` is X B plus numbers, B being the block's variables stacked."""
    (parts,), side = coefficients([rows], block), rows.shape[1]
    if any(np.any(part.rows % side != part.columns % side) for part in parts):
        return None
    width = sum(x.size for x in block) // side
    by_column = [Entries(p.rows, p.columns // side, p.values) for p in parts]
    designs = dense(by_column, (rows.size, width)).reshape(-1, side, width)
    return designs[:, 0] if (designs == designs[:, :1]).all() else None


def covariances_of_regressions(problem: Problem) -> Iterator[Elimination | Declined]:
    """Those too large for a grid, about means with fixed priors. Only one of the two can be integrated out, and the
    means are left with a near-normal density that is far cheaper than the covariance's would be.
    """

    def has_fixed_prior(x: Expr) -> bool:
        return (prior := problem.prior_of(x)) is not None and not prior.parameter_variables

    def is_suited(unknown: Unknown) -> bool:
        beside = {x for factor in problem.touching(unknown.variable) for x in factor.variables}
        return unknown.dimension > MAX_GRID_DIMENSION and all(map(has_fixed_prior, beside))

    return covariances(problem, is_suited)


def covariances(
    problem: Problem, is_suited: Callable[[Unknown], bool] = lambda _: True
) -> Iterator[Elimination | Declined]:
    """p(S) ∝ det(S)^(-m/2) exp(-tr(A S⁻¹) / 2)  =>  S ~ InverseWishart(m - d - 1, A), and S⁻¹ is Wishart."""
    for unknown in list(problem.unknowns.values()):
        if isinstance(unknown.support, d.Covariance) and unknown.variable.ndim == 2 and is_suited(unknown):
            x = unknown.variable
            factors = problem.touching(x)
            nodes = g.walk(root for factor in factors for root in factor.inputs)
            is_precision = any(node.applies(g.solve) and node.args[0] is x for node in nodes)
            is_precision |= any(isinstance(f.distribution, d.Wishart) and f.value is x for f in factors)
            terms = [_wishart_term(factor, x, is_precision) for factor in factors]
            if odd := next((factor for factor, term in zip(factors, terms, strict=True) if term is None), None):
                yield Declined((x.name,), f"{odd.describe()} is not conjugate to a Wishart distribution")
            else:
                whole = _Term(*map(total, zip(*filter(None, terms), strict=True)))
                yield problem.spares_priors([x]) or _covariance(unknown, factors, whole, is_precision)


def _wishart_term(factor: Factor, x: Expr, is_precision: bool) -> _Term | None:
    """The factor as a density in the covariance S, which is x or its inverse."""
    family, side = factor.distribution, x.shape[-1]

    def multiple(matrix: Expr) -> float | None:
        number, leaf = multiple_of(matrix) or (None, x)
        is_inverse = g.inverted(leaf) is x
        return number if (is_inverse if is_precision else leaf is x) else None

    if isinstance(family, d.JeffreysCovariance) and (factor.value is x or multiple(factor.value)):
        count = (-1 if is_precision and factor.value is x else 1) * (side + 1) * _row_weights(factor).sum()
        return _Term(g.wrap(count), g.wrap(0), g.wrap(-0.5 * count * side * math.log(multiple(factor.value) or 1)))
    if type(family) is (d.Wishart if is_precision else d.InverseWishart) and factor.is_prior_of(x) and family:
        df, scale = family.params["df"], family.params["scale"]
        count, scatter = (df - side - 1, g.inv(scale)) if is_precision else (df + side + 1, scale)
        constant = -log_wishart_integral(df, g.cholesky(scatter))
        return _Term(count, scatter, g.where(family.is_valid(), constant, -np.inf))
    if isinstance(family, d.MvNormal) and (number := multiple(family.params["cov"])):
        rows, weights = (factor.value - family.params["mean"]).reshape(-1, side), _row_weights(factor)
        if x not in set(g.variables(rows)):
            constant = g.wrap(-weights.sum() * side * (LOG_SQRT_2PI + 0.5 * math.log(number)))
            return _Term(g.wrap(weights.sum()), rows.T @ (rows * (weights / number)), constant)
    return None


def _covariance(unknown: Unknown, factors: list[Factor], term: _Term, is_precision: bool) -> Elimination:
    x, side = unknown.variable, unknown.variable.shape[-1]
    df = term.rows + (side + 1 if is_precision else -side - 1)
    scatter = g.broadcast_to(term.scatter, x.shape)
    scatter = 0.5 * (scatter + scatter.T)
    if (df.is_constant and float(df) <= side - 1) or (scatter.is_constant and not _is_definite(scatter.value)):
        raise ImproperPosteriorError(
            f"The posterior is improper: the integral over {x.name} diverges, because the data's scatter matrix does "
            f"not have full rank ({side} columns need at least {side + 1} rows, and no column may be a combination of "
            f"the others). Give {x.name} a proper prior such as an InverseWishart, or add data."
        )
    scale = g.inv(scatter) if is_precision else scatter
    conditional = (d.Wishart if is_precision else d.InverseWishart)(df, 0.5 * (scale + scale.T))
    marginal = Factor.left_by(x, term.constant + log_wishart_integral(df, g.cholesky(scatter)))
    reason = f"by the Wishart integral, it has {'a' if is_precision else 'an inverse'} Wishart distribution"
    return Elimination([unknown], factors, [marginal], {x: conditional}, reason)


def _is_definite(scatter: Array) -> bool:
    spread = np.sqrt(np.diag(scatter))
    return bool(spread.all() and np.linalg.eigvalsh(scatter / np.outer(spread, spread))[0] > FULL_RANK)

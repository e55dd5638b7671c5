"""Gaussian factors as standard normal residuals: log density = rest - |residuals|² / 2."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Expr
from ...graph.affine import affine_subset
from ...graph.matrices import solve_rows
from ...graph.products import Product, factorise
from ...graph.special import LOG_SQRT_2PI
from ...ir.problem import Factor
from .quadratic import as_squares


def _normal(x: Expr, mean: Expr, sd: Expr) -> tuple[Expr, Expr]:
    return (x - mean) / sd, g.where(sd > 0, -g.log(sd) - LOG_SQRT_2PI, -np.inf)


def _log_normal(x: Expr, mean: Expr, sd: Expr) -> tuple[Expr, Expr]:
    residuals, rest = _normal(g.log(x), mean, sd)
    return residuals, rest - g.log(x)


def _multivariate_normal(x: Expr, mean: Expr, cov: Expr) -> tuple[Expr, Expr]:
    product = factorise(cov)
    if product.powers and all(power.leaf.size == 1 for power in product.powers):  # a common scale stays visible
        scale = Product(np.ones(1), product.at(np.zeros(1, np.intp)).powers).expression().reshape(())
        if g.bounds(scale)[0] >= 0:
            residuals, rest = _multivariate_normal(x, mean, g.wrap(product.base.reshape(cov.shape)))
            return residuals / g.sqrt(scale), rest - 0.5 * cov.shape[-1] * g.log(scale)
    factor, side = g.cholesky(cov), cov.shape[-1]
    return solve_rows(factor, x - mean), -g.log(g.diagonal(factor)).sum(-1) - side * LOG_SQRT_2PI


def _flat(x: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr] | None:
    is_whole_line = g.bounds(low)[1] == -np.inf and g.bounds(high)[0] == np.inf
    return (g.wrap(np.zeros(0)), g.wrap(0)) if is_whole_line else None


# Each takes the value and the family's parameters, and gives the residuals and each event's rest.
FORMS: dict[type[d.Distribution], Callable[..., tuple[Expr, Expr] | None]] = {
    d.Normal: _normal,
    d.LogNormal: _log_normal,
    d.MvNormal: _multivariate_normal,
    d.Flat: _flat,
}


def linear_in(forms: Iterable[tuple[Expr, Expr] | None], candidates: Sequence[Expr]) -> list[Expr]:
    """As many of the candidates as enter the residuals of these forms linearly, all at once, and not their rest."""
    found = [form for form in forms if form]
    elsewhere = set(g.variables(*(rest for _, rest in found)))
    return affine_subset([residuals for residuals, _ in found], [x for x in candidates if x not in elsewhere])


def whiten(factor: Factor) -> tuple[Expr, Expr] | None:
    """The residuals and the summed rest; None unless the factor is Gaussian."""
    family = factor.distribution
    form = FORMS[type(family)](factor.value, **family.params) if family and type(family) in FORMS else None
    if isinstance(family, d.MarkovField | d.Seasonal):
        form = family.whiten(factor.value)
    if family is None and factor.role == "term" and factor.weight is None and not factor.is_marginal:
        return as_squares(factor.value)
    if form is None:
        return None
    residuals, rest = form[0], g.broadcast_to(form[1], factor.shape)
    if factor.weight is None or not residuals.size:
        return residuals, rest.sum()
    root = g.sqrt(g.broadcast_to(factor.weight, factor.shape))
    root = root.reshape(root.shape + (1,) * (residuals.ndim - root.ndim))
    return root * residuals, g.weigh(factor.weight, rest).sum()

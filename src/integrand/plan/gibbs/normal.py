"""The full conditional of a Gaussian block, written to cost one plain pass over the rows."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...graph.affine import linear_part, offsets
from ...graph.sparse import SparseFactor
from ...graph.special import LOG_SQRT_2PI
from ...ir.problem import Elimination, Factor, Problem, total
from ...linalg import order
from ..rules.design import Design
from ..rules.features import NoMatch
from ..rules.gaussian import FREE_WORK, WORK_RATIO
from ..rules.whitening import linear_in, whiten
from .components import are_independent


def is_gaussian(problem: Problem, block: list[Expr]) -> bool:
    if not all(problem.unknowns[x].ranges_over(-np.inf, np.inf) for x in block):
        return False
    forms = [whiten(factor) for factor in problem.touching(*block)]
    return all(forms) and len(linear_in(forms, block)) == len(block)


def normal_conditional(problem: Problem, block: list[Expr]) -> Elimination:
    """e = A x + b ~ N(0, I), L L' = A'A  =>  x = L⁻ᵀ(z - L⁻¹A'b) for standard normal z.

    Here b holds the other unknowns, and changes in every row. So where the Gaussian rule lists the terms of A'b, this
    takes it as the gradient of |e|² / 2 at zero, which keeps the model's own matrix products and indexing.
    """
    factors, origin = problem.touching(*block), {x: np.zeros(x.shape) for x in block}
    forms = [form for factor in factors if (form := whiten(factor))]
    residuals = [form[0] for form in forms]
    size, gradients = sum(x.size for x in block), g.gradient(total(g.square(e).sum() for e in residuals) / 2, block)
    diagonal, factor = _by_labels(factors, block, gradients[0]) or _by_design(residuals, origin)
    slopes = offsets(gradients, origin)
    pieces = factor.forward(g.concatenate([slope.ravel() for slope in slopes]))
    noise = [g.variable("noise", piece.shape) for piece in pieces]
    drawn = factor.backward([z - piece for z, piece in zip(noise, pieces, strict=True)])[0]
    starts = accumulate((x.size for x in block), initial=0)
    at_zero, log_jacobian = total(g.square(b).sum() for b in offsets(residuals, origin)), -factor.half_log_determinant()
    unexplained = at_zero - total(g.square(piece).sum() for piece in pieces)
    marginal = total(form[1] for form in forms) + log_jacobian - unexplained / 2 + size * LOG_SQRT_2PI
    return Elimination(
        [problem.unknowns[x] for x in block],
        factors,
        [Factor(block[0].name, "term", marginal)],
        {z: d.Normal(0, 1) for z in noise},
        "it is normal" if size == 1 else f"these {size:,} are jointly normal",
        {x: g.take(drawn, g.positions(x.shape) + start) for x, start in zip(block, starts, strict=False)},
        log_jacobian,
        at_zero + g.max(diagonal / g.square(factor.pivots())),
    )


def _by_design(residuals: list[Expr], origin: dict[Expr, Array]) -> tuple[Expr, SparseFactor]:
    """The diagonal of A'A, and its factor."""
    design = _without_offset(Design.of(residuals, origin))
    ordering = order(design.size, *design.edges[:2], max(WORK_RATIO * len(design.rows), FREE_WORK))
    if ordering is None:
        raise NoMatch("their Cholesky factor would fill in")
    diagonal, edges, *_ = design.normal_equations(design.symbolic_multipliers())
    return diagonal, SparseFactor.of(ordering, diagonal, edges)


def _by_labels(factors: list[Factor], block: list[Expr], slope: Expr) -> tuple[Expr, SparseFactor] | None:
    """The same for the means of a mixture. The design would list every pair of them in a row, though no row has two."""
    densities, x = [factor.pointwise for factor in factors], block[0]
    is_labelled = any(node.applies(g.take) and not node.args[1].is_constant for node in g.dependents(densities, [x]))
    if len(block) > 1 or not is_labelled or not are_independent(densities, x):
        return None
    diagonal, no_edges = linear_part(slope, {x: g.wrap(np.ones(x.shape))}).ravel(), np.zeros(0, np.intp)
    ordering = order(x.size, no_edges, no_edges, np.inf)
    assert ordering is not None
    return (diagonal, SparseFactor.of(ordering, diagonal, g.wrap(no_edges)))


def _without_offset(design: Design) -> Design:
    """A alone, with only the multipliers that it uses."""
    kept = design.columns < design.size
    used, scale = np.unique(design.scale[kept], return_inverse=True)
    starts = list(accumulate((len(product.base) for product in design.multipliers), initial=0))
    chosen = [used[(start <= used) & (used < stop)] - start for start, stop in pairwise(starts)]
    multipliers = [product.at(own) for product, own in zip(design.multipliers, chosen, strict=True) if len(own)]
    rows, columns, base = design.rows[kept], design.columns[kept], design.base[kept]
    return replace(design, rows=rows, columns=columns, base=base, scale=scale, multipliers=multipliers)

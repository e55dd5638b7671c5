"""Collinear coefficients under wide uniform priors, such as the intercept and the slope on a calendar year.

Their posterior is a thin, straight ridge, which the usual logit of each would bend: `years_in_a_box`. So only the
element whose range cuts the ridge keeps its logit, and the others are measured from the ridge.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.affine import TooLarge
from ..ir.problem import Factor, Problem, Unknown
from .propriety import design_of

MAX_COLUMNS = 100
COLLINEAR = 0.03  # the share of a column's length that the others leave unexplained, below which it lies on a ridge


def ridge_in_a_box(problem: Problem) -> tuple[list[Expr], int, Array] | None:
    """The unknowns that make the columns, the element that leads, and how far each of the others moves with it."""
    fixed = [x for x in problem.unknowns if (prior := problem.prior_of(x)) and not prior.parameter_variables]
    boxes = [x for x in fixed if _is_box(problem.unknowns[x].support, x)]
    columns = boxes + [x for x in fixed if problem.unknowns[x].is_real]
    if not boxes or not 1 < sum(x.size for x in columns) <= MAX_COLUMNS:
        return None
    try:
        design = design_of(problem, [f for f in problem.touching(*columns) if f.value not in set(columns)], columns)
    except TooLarge:
        return None
    lengths = np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny ** 0.25)
    products = (design / lengths).T @ (design / lengths)
    np.fill_diagonal(products, 1 + 1e-13)  # a column may be empty, or repeat others exactly
    inverse = np.linalg.inv(products)
    widths = np.concatenate([np.full(x.size, np.ptp(g.bounds(x))) for x in boxes])
    unexplained = np.abs(inverse.diagonal()[: len(widths)]) ** -0.5
    leader = int(np.argmin(np.where(unexplained < COLLINEAR, unexplained * lengths[: len(widths)] * widths, np.inf)))
    if not unexplained[leader] < COLLINEAR:
        return None
    shares = inverse[leader] / inverse[leader, leader]
    shares[leader] = 0
    return columns, leader, np.where(np.abs(shares) > unexplained[leader], shares, 0) * lengths[leader] / lengths


def _is_box(support: d.Support, x: Expr) -> bool:
    """A correlation's range is too narrow to count."""
    low, high = g.bounds(x)
    return type(support) is d.Interval and not g.variables(*support.ends) and -np.inf < low < -1 and 1 < high < np.inf


def sheared(problem: Problem) -> tuple[Problem, dict[Expr, Expr]]:
    """The problem in the new unknowns, where the followers' ranges are walls, and the old unknowns in terms of them."""
    if (ridge := ridge_in_a_box(problem)) is None:
        return problem, {}
    columns, leader, slopes = ridge
    parts = np.split(slopes, np.cumsum([x.size for x in columns])[:-1])
    moves = {x: part.reshape(x.shape) for x, part in zip(columns, parts, strict=True) if part.any()}
    ranges = {x: support for x in moves if isinstance(support := problem.unknowns[x].support, d.Interval)}
    new = {}
    for x, support in ranges.items():
        low, high = (g.where(moves[x] != 0, far, end) for far, end in zip((-np.inf, np.inf), support.ends, strict=True))
        new[x] = Unknown.declare(x.name, x.shape, d.Interval(low, high))
    lead = g.concatenate([(new[x].variable if x in new else x).ravel() for x in columns])[leader]
    definitions = {x: new[x].variable + move * lead for x, move in moves.items()}
    factors = [replace(f, role="term") if f.value in moves and f.role == "prior" else f for f in problem.factors]
    restated = Problem(problem.unknowns.values(), factors).replaced(definitions, new)
    walls = [Factor(x.name, "term", g.where(r.contains(definitions[x]), 0, -np.inf)) for x, r in ranges.items()]
    return Problem(restated.unknowns.values(), [*restated.factors, *walls]), definitions

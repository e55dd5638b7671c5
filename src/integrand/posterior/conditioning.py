"""A problem with some unknowns, or some of their elements, fixed at values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..errors import DataError, ModelError
from ..graph import Array, Expr
from ..plan.problem import Problem, Unknown
from ..plan.solution import Solution
from ..plan.solve import Options, solve


def solve_given(problem: Problem, values: Mapping[Expr, Array], options: Options) -> Solution:
    """NaN leaves an element free."""
    fixed, replacements = fix(problem, values)
    solution = solve(fixed, options)
    solution.definitions |= zip(replacements, solution.expand(*replacements.values()), strict=True)
    return solution


def fix(problem: Problem, values: Mapping[Expr, Array]) -> tuple[Problem, dict[Expr, Expr]]:
    replacements, new = {}, {}
    for x, value in values.items():
        support, is_free = problem.unknowns[x].support, np.isnan(value)
        if is_free.all():
            continue
        check_inside(problem.unknowns[x], value)
        replacements[x] = g.wrap(np.where(is_free, 0, value))
        if is_free.any():
            assert isinstance(support, d.Range)
            ends = [g.broadcast_to(end, x.shape)[is_free] for end in (support.low, support.high)]
            new[x] = Unknown.declare(x.name, (int(is_free.sum()),), type(support)(*ends))
            replacements[x] += g.scatter(x.shape, [(new[x].variable, np.flatnonzero(is_free))])
    return problem.replaced(replacements, new), replacements


def check_inside(unknown: Unknown, value: Array) -> None:
    """A variable promises to stay in its support, so values for it are checked. NaN is skipped."""
    support, is_free = unknown.support, np.isnan(value)
    if is_free.any() and not isinstance(support, d.Range):
        raise ModelError(f"The elements of {unknown.name} are tied together, so give all of them or none.")
    inside = support.contains(g.wrap(value))
    low, high = g.bounds(unknown.variable)
    is_outside = inside.is_constant and not np.all(
        np.where(is_free, 1, inside.value) if is_free.any() else inside.value
    )
    if is_outside or np.any((value < low) | (value > high)):
        raise DataError(
            f"{unknown.name} cannot be {np.array2string(value, threshold=8)}, which is outside its prior's support. "
            "Give a value inside it."
        )

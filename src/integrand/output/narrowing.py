"""A solution cut down to the elements that some rows of a table need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import graph as g
from ..checking.likelihood import members
from ..checking.sparsity import TooDense, pattern
from ..graph import Array, Expr
from ..plan.solution import Solution
from .pooling import Pooler


def narrowed(solution: Solution, expressions: Sequence[Expr], pooler: Pooler) -> Solution:
    """A solution that is right for these expressions alone: the unknowns' other elements are left wrong."""
    definitions = {x: solution.definitions.get(x, x) for x in g.variables(*expressions)}
    try:
        for x, value in definitions.items():
            is_dear = value is not x and any(
                node.size >= pooler.large and not node.is_constant for node in g.walk([value])
            )
            if is_dear and len(used := _used(expressions, x)) < pooler.large:
                definitions[x] = _in_place(x, pooler.elements(value, used), used)
        conditionals, roots = dict(solution.conditionals), list(definitions.values())
        parents = set(g.variables(*(x for family in conditionals.values() for x in family.expressions())))
        shown = g.substitute(expressions, definitions)
        for x in g.variables(*roots):
            is_alone = x in conditionals and x not in parents and not conditionals[x].event_shape
            if is_alone and x.size >= pooler.large and len(used := _used(shown, x)) < x.size:
                few = g.variable(x.name, used.shape, g.kind(x) != "real", g.bounds(x))
                conditionals[few] = members(conditionals.pop(x), x.shape, used)
                roots = g.substitute(roots, {x: _in_place(x, few, used)})
    except TooDense:
        return solution
    changed = {x: value for x, value in zip(definitions, roots, strict=True) if value is not x}
    return replace(solution, conditionals=conditionals, definitions=solution.definitions | changed)


def _used(expressions: Sequence[Expr], x: Expr) -> Array:
    return np.union1d(pattern(expressions, [x]).indices, [0]).astype(np.intp)


def _in_place(x: Expr, elements: Expr, places: Array) -> Expr:
    """An array in the shape of x, with these elements at their flat positions."""
    index = np.zeros(x.size)
    index[places] = np.arange(len(places))
    return g.take(elements, g.wrap(index.reshape(x.shape)))

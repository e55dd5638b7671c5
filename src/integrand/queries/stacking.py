"""Single numbers whose marginals are best found together, as one vector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from .closed_forms import in_noise
from .source import Source

MAX_STACKED = 24  # a longer vector would be averaged over fewer points of the grid


def stackable(source: Source, expressions: Sequence[Expr]) -> list[list[int]]:
    """The places of those that are normal given one grid, as a mixed model's coefficients are, in groups.

    Apart, each would repeat the same factorisation at every node.
    """
    solution, by_grid = source.solution, defaultdict(list)
    for place, x in enumerate(expressions):
        if x.size == 1 and not source.is_sampled(x):
            (expanded,) = solution.expand(x)
            used = solution.ancestors(expanded)
            is_normal = all(type(solution.conditionals[y]) is d.Normal for y in used & solution.conditionals.keys())
            if is_normal and len(parts := solution.quadratures_of(used)) == 1 and in_noise(expanded, solution):
                by_grid[parts[0]].append(place)
    groups = (places[i : i + MAX_STACKED] for places in by_grid.values() for i in range(0, len(places), MAX_STACKED))
    return [group for group in groups if len(group) > 1]


def each_of(source: Source, expressions: Sequence[Expr], estimate: Callable[[Expr], ArrayLike]) -> list[Array]:
    """An estimate of each expression, such as its sd or its quantiles, with the expression's axes last."""
    found: dict[int, Array] = {}
    for group in stackable(source, expressions):
        together = np.asarray(estimate(g.stack([expressions[i].reshape(()) for i in group])))
        found |= {i: together[..., k].reshape(together.shape[:-1] + expressions[i].shape) for k, i in enumerate(group)}
    return [found[i] if i in found else np.asarray(estimate(x)) for i, x in enumerate(expressions)]

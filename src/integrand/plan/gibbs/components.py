"""Unknowns with an element for each component of a mixture, which are independent once the labels are known."""

from __future__ import annotations

import numpy as np

from ... import graph as g
from ...graph import Expr
from ..rules.reach import Reach, summands


def by_component(density: Expr, x: Expr) -> Expr:
    """Rows that pick an element of x by a label, as a masked table with one element in each column."""
    picks = [node.args[1] for node in g.dependents([density], [x]) if node.applies(g.take)]
    if x.size == 1 or len(indices := g.variables(*picks)) != 1 or (z := indices[0]).shape != density.shape:
        return density
    low, high = g.bounds(z)
    if g.kind(z) == "real" or not high - low < x.size or not _is_row_by_row(density, z):
        return density
    values = np.arange(low, high + 1).reshape(-1, *[1] * z.ndim)
    (table,) = g.at_each([density], z, g.broadcast_to(values, (len(values), *z.shape)))
    return g.where(z == values, table, 0)


def are_independent(densities: list[Expr], x: Expr) -> bool:
    """Whether no term reads two elements of x, given the labels."""
    return Reach(x, summands([by_component(density, x) for density in densities], x)[0]).colour_count == 1


def _is_row_by_row(density: Expr, z: Expr) -> bool:
    ((first, last),) = Reach(z, [density], g.positions((z.size, 1))).boxes
    return np.array_equal(first, last) and np.array_equal(first.ravel(), np.arange(z.size))

"""A field as wavelet coefficients, each close to an independent effect with a scale of its own."""

from __future__ import annotations

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.sparse import times
from ..linalg import synthesis
from .problem import total


class Wavelets:
    """The coefficients run along the last axis: the details of each level, then those last means that the prior holds.

    The other last means are zero in an ICAR field, and flat in a random walk.
    """

    def __init__(self, family: d.MarkovField) -> None:
        self.family, self.levels = family, family.levels()
        self.matrix = synthesis(self.levels, family.length)
        self.details = sum(len(level.fine) for level in self.levels)
        is_held = np.ones(family.length, bool)
        if family.rank < family.length:
            is_held[self.details :] = np.diff(self.matrix[:, self.details :].tocsc().indptr) == 1  # islands
        self.held, self.trends = np.flatnonzero(is_held), self.matrix[:, np.flatnonzero(~is_held)]

    @property
    def log_jacobian(self) -> float:
        """Of one field. Where last means are held at zero, the volume is that within the subspace."""
        return -0.5 * float(np.log(self.trends.sum(axis=0)).sum()) if isinstance(self.family, d.ICAR) else 0.0

    def units(self) -> Expr:
        """The sd of each coefficient given the others, in a field whose own sd is 1."""
        basis = self.matrix[:, self.held]
        terms = [(g.constant(weight), _quadratic_forms(matrix, basis)) for weight, matrix in self.family.precision()]
        return 1 / g.sqrt(total(weight[..., None] * forms for weight, forms in terms))

    def values(self, coefficients: Expr) -> Expr:
        batch, end = coefficients.shape[:-1], self.details
        x = _placed((*batch, self.family.length - end), (coefficients[..., end:], self.held[end:] - end))
        for level in reversed(self.levels):
            details, end = coefficients[..., end - len(level.fine) : end], end - len(level.fine)
            coarse = x - times(level.update, details)
            fine = details + times(level.predict, coarse)
            x = _placed((*batch, len(level.coarse) + len(level.fine)), (coarse, level.coarse), (fine, level.fine))
        return x

    def coefficients(self, x: Expr) -> Expr:
        """The inverse of `values`. A last axis of length 1 stands for a constant field."""
        if x.shape[-1] == 1:
            return x * (self.held >= self.details)
        pieces = []
        for level in self.levels:
            pieces.append(x[..., level.fine] - times(level.predict, x[..., level.coarse]))
            x = x[..., level.coarse] + times(level.update, pieces[-1])
        return g.concatenate([*pieces, x], -1)


def _quadratic_forms(matrix: Array, basis: Array) -> Array:
    return np.asarray((basis * (matrix @ basis)).sum(axis=0)).ravel()


def _placed(shape: g.Shape, *pieces: tuple[Expr, Array]) -> Expr:
    used = [(x, g.positions(shape)[..., places]) for x, places in pieces if len(places)]
    return g.scatter(shape, used) if used else g.wrap(np.zeros(shape))


def companions(x: Expr, roots: list[Expr]) -> Expr | None:
    """If the roots see x only through one sum x + r, that r."""
    readers: dict[Expr, list[Expr]] = {}
    for node in g.dependents(roots, [x]):
        for arg in node.args:
            readers.setdefault(arg, []).append(node)
    top = x
    while top not in set(roots) and len(readers.get(top, ())) == 1:
        (reader,) = readers[top]
        if reader.shape != x.shape or not (reader.op == "add" or (reader.op == "subtract" and reader.args[0] is top)):
            break
        top = reader
    return None if top is x else g.substitute([top], {x: 0})[0]

"""A field as wavelet coefficients, each close to an independent effect with a scale of its own."""

from __future__ import annotations

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.sparse import times
from ..linalg import synthesis
from .problem import Problem, total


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

    @property
    def squared_norms(self) -> Array:
        return np.asarray((self.matrix * self.matrix).sum(axis=0)).ravel()[self.held]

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


def joined_effects(problem: Problem) -> dict[Expr, Expr]:
    """Normal effects that the data see only added to a field, with all that they are added to.

    The data fix the sum far better than its parts, so it is the sum that is centred.
    """
    priors = {x: prior for x in problem.unknowns if (prior := problem.prior_of(x))}
    fields = {x for x, prior in priors.items() if isinstance(prior.distribution, d.MarkovField)}
    joined: dict[Expr, Expr] = {}
    for x, prior in priors.items() if fields else ():
        others = [factor for factor in problem.touching(x) if factor is not prior]
        if type(prior.distribution) is not d.Normal or x.size == 1 or any(f.role == "prior" for f in others):
            continue
        parameters = [y for factor in others if factor.distribution for y in factor.distribution.expressions()]
        rest = _companions(x, [*parameters, *(factor.value for factor in others)])
        if rest is None or not joined.keys().isdisjoint(g.variables(rest)):
            continue
        if fields.intersection(g.variables(rest, *prior.parameter_variables)):
            joined[x] = rest
    return joined


def noise_variances(problem: Problem, joined: dict[Expr, Expr]) -> dict[Expr, Expr]:
    """For each field that such effects join, their mean variance, where it can be worked out before the field."""
    place, found = {x: k for k, x in enumerate(problem.unknowns)}, {}
    for x, rest in joined.items():
        prior = problem.prior_of(x)
        assert prior and prior.distribution
        location, sd = prior.distribution.params.values()
        for field in g.variables(rest, location):
            is_ready = all(place[y] < place[field] or is_root(problem, y) for y in g.variables(sd))
            if field.shape == x.shape and is_ready and field not in set(g.variables(sd)):
                found[field] = g.square(sd).mean(-1)[..., None] if sd.ndim else g.square(sd)
    return found


def is_root(problem: Problem, x: Expr) -> bool:
    prior = problem.prior_of(x)
    return prior is not None and not prior.parameter_variables


def _companions(x: Expr, roots: list[Expr]) -> Expr | None:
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

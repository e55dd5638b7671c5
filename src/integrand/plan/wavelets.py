"""A field as wavelet coefficients, each close to an independent effect with a scale of its own."""

from __future__ import annotations

import math

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.sparse import shear
from ..ir.problem import Problem, total


class Wavelets:
    """The coefficients run along the last axis: the details, and those last means that the prior holds.

    The other last means are zero in an ICAR field, and flat in a random walk.
    """

    def __init__(self, family: d.MarkovField) -> None:
        self.family, (self.synthesis, self.means) = family, family.lifting()
        matrix, is_held = self.synthesis.matrix().tocsc(), np.ones(family.length, bool)
        if family.rank < family.length:
            is_held[self.means] = np.diff(matrix.indptr)[self.means] == 1  # islands
        self.held = np.flatnonzero(is_held)
        self.basis, self.trends = matrix[:, self.held], matrix[:, np.flatnonzero(~is_held)]

    @property
    def log_jacobian(self) -> float:
        """Of one field. Where last means are held at zero, the volume is that within the subspace."""
        return -0.5 * float(np.log(self.trends.sum(axis=0)).sum()) if isinstance(self.family, d.ICAR) else 0.0

    @property
    def squared_norms(self) -> Array:
        return (self.basis * self.basis).sum(axis=0)

    def units(self) -> Expr:
        """The sd of each coefficient given the others, in a field whose own sd is 1."""
        terms = [(g.constant(weight), self.basis * (matrix @ self.basis)) for weight, matrix in self.family.precision()]
        return 1 / g.sqrt(total(weight[..., None] * products.sum(axis=0) for weight, products in terms))

    def values(self, coefficients: Expr) -> Expr:
        shape = (*coefficients.shape[:-1], self.family.length)
        if coefficients.shape != shape:
            coefficients = g.scatter(shape, [(coefficients, g.wrap(g.positions(shape)[..., self.held]))])
        return shear(self.synthesis, coefficients)

    def coefficients(self, x: Expr) -> Expr:
        """The inverse of `values`. A last axis of length 1 stands for a constant field."""
        return x * np.isin(self.held, self.means) if x.shape[-1] == 1 else shear(self.synthesis.inverse, x)


def joined_effects(problem: Problem) -> dict[Expr, Expr]:
    """Normal effects that the data see only added to a field, with all that they are added to.

    The data fix the sum far better than its parts, so it is the sum that is centred.
    """
    priors = {x: prior for x in problem.unknowns if (prior := problem.prior_of(x))}
    fields = {x for x, prior in priors.items() if isinstance(prior.distribution, d.MarkovField)}
    joined: dict[Expr, Expr] = {}
    for x, prior in priors.items() if fields else ():
        rest = _added_to(problem, x) if type(prior.distribution) is d.Normal and x.size > 1 else None
        if rest is None or not joined.keys().isdisjoint(g.variables(rest)):
            continue
        if fields.intersection(g.variables(rest, *prior.parameter_variables)):
            joined[x] = rest
    return joined


def levels(problem: Problem) -> dict[Expr, Expr]:
    """For each stationary field that has one, the number that the data see only added to it: its mean or an intercept.

    The data fix the sum of that level and the field's average, but the level alone spreads as the field grows smoother.
    """
    found: dict[Expr, Expr] = {}
    for x in problem.unknowns:
        if not (prior := problem.prior_of(x)) or not isinstance(prior.distribution, d.AR1 | d.CAR) or x.ndim > 1:
            continue
        mean, beside = prior.distribution.location, _added_to(problem, x)
        shift = mean if beside is None else mean + beside
        taken = {*g.variables(prior.distribution.params["sd"], prior.distribution.params["rho"]), *found.values()}
        for y in g.variables(shift):
            is_free = not y.shape and is_root(problem, y) and problem.unknowns[y].is_real
            sets_prior = any(f.role == "prior" and f is not prior and f.value is not y for f in problem.touching(y))
            if is_free and not sets_prior and y not in taken and _follows(shift, y):
                found[x] = y
    return found


def _follows(x: Expr, number: Expr) -> bool:
    """Whether, on average, x rises just as the number does."""
    (slope,) = g.gradient(x.mean(), [number])
    return slope.is_constant and math.isclose(slope.value, 1)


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


def _added_to(problem: Problem, x: Expr) -> Expr | None:
    """If only data see x, and only through one sum, the rest of that sum."""
    others = [factor for factor in problem.touching(x) if not factor.is_prior_of(x)]
    if any(factor.role == "prior" for factor in others):
        return None
    parameters = [y for factor in others if factor.distribution for y in factor.distribution.expressions()]
    return _companions(x, [*parameters, *(factor.value for factor in others)])


def _companions(x: Expr, roots: list[Expr]) -> Expr | None:
    """If the roots see x only through one sum x + r, or as x[index] + r[index], that r."""
    readers: dict[Expr, list[Expr]] = {}
    for node in g.dependents(roots, [x]):
        for arg in node.args:
            readers.setdefault(arg, []).append(node)

    def only_reader(node: Expr) -> Expr | None:
        return readers[node][0] if node not in set(roots) and len(readers.get(node, ())) == 1 else None

    def added_to(term: Expr) -> Expr | None:
        top = term
        while (reader := only_reader(top)) is not None and reader.shape == term.shape:
            if not (reader.applies(g.add) or (reader.applies(g.subtract) and reader.args[0] is top)):
                break
            top = reader
        return None if top is term else g.substitute([top], {term: 0})[0]

    rows = only_reader(x)
    if rows is None or not rows.applies(g.take) or not rows.args[1].is_constant:
        return added_to(x)
    rest = added_to(rows)
    return None if rest is None else _before_indexing(rest, rows)


def _before_indexing(rest: Expr, like: Expr) -> Expr:
    """Those terms of a sum that are numbers, or are indexed as `like` is, as they were before that."""
    (x, index), kept, terms = like.args, [], [rest]
    for term in terms:
        if term.applies(g.add):
            terms += term.args
        elif term.applies(g.take) and term.args[0].shape == x.shape and np.array_equal(term.args[1].value, index.value):
            kept.append(term.args[0])
        elif not (compact := term if term.compact is None else term.compact).shape:
            kept.append(compact)
    return g.broadcast_to(total(kept), x.shape)

"""Keeping to one of the copies that symmetries make of a posterior, so that a summary mixes no components."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem
from ..numerics.settings import Search
from ..numerics.target import Target
from ..runtime.errors import listed
from ..runtime.frozen import frozen
from .coordinates import build_target
from .symmetry import Components, Rows, Symmetries, can_rotate, few_of


@frozen(eq=False)
class Sign:
    """Of some places that change sign together, those in `key` are positive."""

    mask: Array
    key: Array

    def folded(self, x: Array) -> Array:
        return np.where(self.mask & (x[:, self.key] < 0), -x, x)

    def restrict(self, target: Target, coordinates: Array) -> Target:
        return target.mapped(coordinates, lambda u: (g.exp(u), u.sum()), np.log)

    def describe(self, rows: Rows) -> str:
        names = rows.owned(np.flatnonzero(self.mask))
        return f"Elements of {names} can change sign together, and are reported with {rows.name(self.key[0])} > 0."


@frozen(eq=False)
class Order:
    """Components increase in their `key`, or decrease if it holds stick-breaking weights."""

    components: Components
    key: Array
    is_sticks: bool

    def folded(self, x: Array) -> Array:
        return self.components.permuted(x, np.argsort(-x[:, self.key] if self.is_sticks else x[:, self.key]))

    def restrict(self, target: Target, coordinates: Array) -> Target:
        line = d.Ordered(d.Interval())
        return target.mapped(
            coordinates,
            lambda u: line.constrain(u, u.shape),
            lambda x: np.append(x[0], np.log(np.diff(np.sort(x)))),
        )

    def describe(self, rows: Rows) -> str:
        names = [rows.name(place) for place in self.key]
        order = (" > " if self.is_sticks else " < ").join(names if len(names) < 5 else [*names[:2], "...", names[-1]])
        return (
            f"The components of {rows.owned(self.components.places)} can trade places, and are reported with {order}."
        )


@frozen(eq=False)
class Rotation:
    """Factors are turned so that the square matrix of loadings at `key` is triangular, with a positive diagonal."""

    components: Components
    key: Array

    def folded(self, x: Array) -> Array:
        q, r = np.linalg.qr(x[:, self.key])
        return self.components.rotated(x, np.sign(r.diagonal(0, 1, 2))[..., None] * q.swapaxes(1, 2))

    def restrict(self, target: Target, coordinates: Array) -> Target:
        """Loadings that are 0 leave their coordinates to standard normals. The powers are from QR's Jacobian."""
        zeros, powers = coordinates[np.tri(len(coordinates), k=-1, dtype=bool)], np.arange(len(coordinates), 0, -1)
        target = target.mapped(zeros, lambda u: (g.wrap(np.zeros(u.shape)), -g.square(u).sum() / 2), np.zeros_like)
        return target.mapped(coordinates.diagonal(), lambda u: (g.exp(u), (powers * u).sum()), np.log)

    def describe(self, rows: Rows) -> str:
        zeros = listed(map(rows.name, self.key[np.tri(len(self.key), k=-1, dtype=bool)]))
        return (
            f"The factors of {rows.owned(self.components.places)} can rotate, and are reported with {zeros} at 0 and "
            f"with {listed(map(rows.name, self.key.diagonal()))} above 0."
        )


@frozen(eq=False)
class Labelling:
    """Rules that between them choose one copy."""

    rows: Rows
    rules: tuple[Sign | Order | Rotation, ...]

    @property
    def has_sticks(self) -> bool:
        return any(isinstance(rule, Order) and rule.is_sticks for rule in self.rules)

    def folded(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """Each draw's image in the chosen copy. Arrays keep their shapes."""
        x = self.rows.join(values)
        for rule in self.rules:
            x = rule.folded(x)
        return {y.name: each.reshape(values[y.name].shape) for y, each in self.rows.split(x).items()}

    def describe(self) -> str:
        return " ".join(rule.describe(self.rows) for rule in self.rules)

    def target(self, problem: Problem, start: Mapping[str, Array]) -> Target:
        """Coordinates that cover one copy. `problem` has the unknowns of `rows`, and `start` is in the chosen copy.

        A key with no coordinates of its own, such as a document's share of each topic, is kept in order by a wall.
        """
        exact = [x for x in self.rules if not (isinstance(x, Order) and x.is_sticks)]
        rules = [x for x in exact if (self.rows.coordinates[x.key] >= 0).all()]
        walls = [self._wall(x) for x in exact if x not in rules and not isinstance(x, Rotation)]
        problem = Problem(problem.unknowns.values(), [*problem.factors, *walls])
        target = build_target(problem, True, start, {self.rows.owners[place] for x in rules for place in x.key.flat})
        for rule in rules:
            target = rule.restrict(target, self.rows.coordinates[rule.key])
        # The priors' guess is as near to every copy, and chains that head for another stick at the edge of this one:
        # `topics_told_apart_by_documents`.
        reach = np.minimum(target.scales, 1) / 2
        return replace(
            target, start=target.start + np.clip(np.nan_to_num(target.starts[0] - target.start), -reach, reach)
        )

    def one_copy(self) -> tuple[Problem, float] | None:
        """The density within the chosen copy, and the log of the number of copies. None if they are a continuum."""
        rows, factors, log_copies = self.rows, list(self.rows.problem.factors), 0.0
        for rule in self.rules:
            if isinstance(rule, Rotation):
                return None
            if isinstance(rule, Sign):
                log_copies += math.log(2)
            elif rule.is_sticks:  # the copies differ in their prior alone
                key, prior = g.take(rows.expression, rule.key), rows.problem.prior_of(rows.owners[rule.key[0]])
                assert prior is not None and prior.distribution is not None
                factors[factors.index(prior)] = Factor(
                    prior.name, "term", _ranked_sticks(key, prior.distribution.params["concentration"])
                )
            else:
                log_copies += math.lgamma(len(rule.key) + 1)
            factors.append(self._wall(rule))
        return Problem(rows.problem.unknowns.values(), factors), log_copies

    def _wall(self, rule: Sign | Order) -> Factor:
        key = g.take(self.rows.expression, rule.key)
        is_inside = key > 0 if isinstance(rule, Sign) else g.diff(key) <= 0 if rule.is_sticks else g.diff(key) >= 0
        return Factor("one labelling", "term", g.where(is_inside.all(), 0, -np.inf))


def choose_labelling(found: Symmetries, values: Mapping[str, Array], always: bool = False) -> Labelling | None:
    """The order and signs that best tell these draws' components apart.

    Unless `always`, only for copies with a valley between them: elements that are merely alike need no order.
    """
    rows = found.rows
    x, is_whole = few_of(rows.join(values)), np.array([rows.problem.unknowns[y].is_discrete for y in rows.owners])

    def are_apart(copies: Array) -> bool:
        return (
            always
            or not np.median(rows.log_density(x) - rows.log_density(np.where(is_whole, x, (x + copies) / 2)))
            < Search.deep_valley
        )

    signs = [mask for mask in found.signs if are_apart(np.where(mask, -x, x))]
    sizes = np.where(np.any(signs, axis=0), np.abs(x), x)
    rules: list[Sign | Order | Rotation] = []
    for each in found.components:
        own, sticks = [mask for mask in signs if mask[each.places].any()], found.sticks(each)
        signs = [mask for mask in signs if not mask[each.places].any()]
        if own and (loadings := can_rotate(rows, each)) is not None:
            rules.append(Rotation(each, _pivots(loadings, x[0])))
        elif (key := _key(found, each, sizes, own) if sticks is None else sticks) is not None:
            rules += [Sign(mask, key[mask[key]][:1]) for mask in own if mask[key].any()]
            if own or rows.owners[key[0]] in found.ordered or are_apart(each.shifted(x)):
                rules.append(Order(each, key, sticks is not None))
    with np.errstate(divide="ignore", invalid="ignore"):  # a discrete unknown may never move
        clarity = sizes.mean(axis=0) / sizes.std(axis=0)
    for mask in signs:  # by one of the loadings, which are fewer than the scores
        arrays = [places[(mask & (np.sum(signs, axis=0) == 1))[places]] for places in rows.places.values()]
        places = min((each for each in arrays if len(each) > 1), key=len, default=np.flatnonzero(mask))
        rules.append(Sign(mask, places[[_first_good(clarity[places])]]))
    return Labelling(rows, tuple(rules)) if rules else None


def within_one_copy(problem: Problem, values: Mapping[str, Array]) -> tuple[Problem, dict[str, Array], str] | None:
    """If these draws show copies: the problem with all its mass in one, a point in that one, and its description."""
    labelling = choose_labelling(Symmetries(problem).confirmed(values), values)
    if labelling is None or (copy := labelling.one_copy()) is None:
        return None
    one, log_copies = copy
    *factors, wall = one.factors
    whole = Problem(one.unknowns.values(), [*factors, Factor(wall.name, "term", wall.log_density + log_copies)])
    return whole, {name: x[0] for name, x in labelling.folded(values).items()}, labelling.describe()


def _key(found: Symmetries, components: Components, x: Array, signs: list[Array]) -> Array | None:
    """One place in each component: the user's ordered vector, or the first that tells them about as well as any."""
    rows, moves = found.rows, np.bincount(np.concatenate([places.ravel() for places in components.arrays]))
    keys = [key for places in components.arrays for key in places.T if moves[key[0]] == 1]
    keys = [key for key in keys if not rows.problem.unknowns[rows.owners[key[0]]].is_discrete]
    for is_better in (
        lambda key: rows.owners[key[0]] in found.ordered,
        lambda key: any(mask[key].any() for mask in signs),
    ):
        keys = list(filter(is_better, keys)) or keys
    keys.sort(key=lambda key: (rows.coordinates[key] < 0).any())  # an order of coordinates samples better than a wall
    gaps = [np.diff(np.sort(x[:, key])) for key in keys]
    return keys[_first_good(np.array([np.mean(y.mean(axis=0) / y.std(axis=0)) for y in gaps]))] if keys else None


def _pivots(loadings: Array, x: Array) -> Array:
    """As many columns of the loadings as there are factors, each far from the span of those before it."""
    left, chosen = x[loadings], []
    for _ in loadings:
        chosen.append(_first_good(np.linalg.norm(left, axis=0)))
        column = left[:, chosen[-1]]
        left = left - np.outer(column, column @ left) / (column @ column)
    return loadings[:, chosen]


def _first_good(scores: Array) -> int:
    """Preferring the first keeps the choice from changing with the seed."""
    return int(np.argmax(np.nan_to_num(scores) >= np.nan_to_num(scores).max() / 2))


def _ranked_sticks(weights: Expr, concentration: Expr) -> Expr:
    """The log of the stick-breaking density, summed over every order of the weights.

    It is a^(k-1) E[w^a] / prod(weights), for the last weight w of a size-biased order. Clocks that run at these rates
    ring in such an order, so the chance of being last is an integral over time, taken here in its log.
    """
    logs, grid = g.log(weights), np.linspace(0, 1, 400)[:, None]
    reach = 10 - g.min(logs)
    log_rates = logs + reach * grid - 6
    log_rung = g.log1mexp(-g.exp(log_rates))
    terms = log_rung.sum(-1, keepdims=True) - log_rung + log_rates - g.exp(log_rates) + concentration * logs
    return (
        (weights.size - 1) * g.log(concentration) - logs.sum() + g.logsumexp(terms.ravel()) + g.log(reach * grid[1, 0])
    )

"""Finding the symmetries of a density: components that can trade places, and loadings that can change sign or rotate.

Each is proposed from shapes or gradients, and then tested on the density itself at an arbitrary point. Values are rows
of all the unknowns' elements, on their declared scales.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Problem, total, typical_values
from ..runtime.errors import element_name, listed
from ..runtime.frozen import frozen
from ..runtime.random import stream
from .coordinates import build_target

MOST_COMPONENTS, MOST_FACTORS = 100, 20
MOST_TRIALS = 512  # choices of the arrays that move together, for one number of components
TRIAL_WORK = 3e8  # array elements that those may compute, times the arrays to choose from


def few_of(draws: Array) -> Array:
    """About a hundred, evenly spaced."""
    return draws[:: max(len(draws) // 100, 1)]


class Rows:
    """The layout of a problem's values in rows."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        starts = itertools.accumulate((x.size for x in problem.unknowns), initial=0)
        self.places = {
            x: start + g.positions(x.shape).astype(int) for x, start in zip(problem.unknowns, starts, strict=False)
        }
        self.owners = [x for x in problem.unknowns for _ in range(x.size)]

    def join(self, values: Mapping[str, Array]) -> Array:
        return np.hstack([np.reshape(values[x.name], (-1, x.size)) for x in self.places], dtype=float)

    def split(self, rows: Array) -> dict[Expr, Array]:
        return {x: rows[:, places] for x, places in self.places.items()}

    def name(self, place: int) -> str:
        x = self.owners[place]
        return element_name(x.name, tuple(np.argwhere(self.places[x] == place)[0].tolist()))

    def owned(self, places: Array) -> str:
        return listed(self.owners[place].name for place in places)

    @cached_property
    def coordinates(self) -> Array:
        """For each place, the coordinate of a target that goes with it when components move, or else -1."""
        found, start = np.full(len(self.owners), -1), 0
        for x, unknown in self.problem.unknowns.items():
            if type(unknown.support) is d.Interval:
                found[self.places[x]] = start + g.positions(x.shape)
            elif isinstance(unknown.support, d.Simplex):
                found[self.places[x][..., :-1]] = start + g.positions(unknown.support.free_shape(x.shape))
            start += unknown.dimension
        return found

    @cached_property
    def expression(self) -> Expr:
        return g.concatenate([x.reshape(-1) for x in self.places])

    @cached_property
    def arbitrary(self) -> Array:
        values = typical_values(self.problem, list(self.places), 1, stream(0, "symmetry"))
        return self.join({x.name: value for x, value in values.items()})

    @cached_property
    def evaluator(self) -> g.Evaluator:
        """Without the priors of stick-breaking weights, which alone tell their components apart."""
        terms = [x.log_density for x in self.problem.factors if not isinstance(x.distribution, d.StickBreaking)]
        return g.Evaluator([total(terms)], list(self.places))

    def log_density(self, rows: Array) -> Array:
        return self.evaluator(*self.split(rows).values())[0]

    def are_alike(self, row: Array, others: Array) -> Array:
        levels = self.log_density(np.vstack([row, others]))
        return np.isfinite(levels[0]) & np.isclose(levels[1:], levels[0], rtol=1e-11, atol=1e-9)


@frozen(eq=False)
class Components:
    """Places in a row that change together when components trade places."""

    count: int
    arrays: tuple[Array, ...] = ()  # each with a row for each component; a transition matrix is here once for each axis
    labels: tuple[Array, ...] = ()  # that hold the number of a component
    shares: tuple[Array, ...] = ()  # of the first of two components, which become 1 less themselves

    def __add__(self, other: Components) -> Components:
        return Components(
            self.count, self.arrays + other.arrays, self.labels + other.labels, self.shares + other.shares
        )

    @cached_property
    def places(self) -> Array:
        return np.unique(np.concatenate([x.ravel() for x in self.arrays + self.labels + self.shares]))

    def permuted(self, rows: Array, orders: Array) -> Array:
        """Component k of each row becomes what its component `orders[k]` was."""
        rows = rows.copy()
        for places in self.arrays:
            rows[:, places] = np.take_along_axis(rows[:, places], orders[..., None], 1)
        for places in self.labels:
            rows[:, places] = np.take_along_axis(orders.argsort(), rows[:, places].astype(int), 1)
        for places in self.shares:
            rows[:, places] = np.where(orders[:, :1], 1 - rows[:, places], rows[:, places])
        return rows

    def shifted(self, rows: Array) -> Array:
        return self.permuted(rows, np.roll(np.arange(self.count), 1)[None])

    def rotated(self, rows: Array, rotations: Array) -> Array:
        rows = rows.copy()
        for places in self.arrays:
            rows[:, places] = rotations @ rows[:, places]
        return rows


def exchangeable(rows: Rows) -> list[Components]:
    """The smallest sets of arrays whose components can trade places, with the density as it was."""
    found: list[Components] = []
    point, work = rows.arbitrary, g.work(*rows.evaluator.outputs)
    counts = {n for x in rows.places for n in x.shape} | {len(group) for group in _declared_alike(rows)}
    for count in sorted(n for n in counts if 1 < n <= MOST_COMPONENTS):
        choices = list(_choices(rows, count))
        trials = int(np.clip(TRIAL_WORK / work / max(len(choices), 1), 4, MOST_TRIALS))
        subsets = (subset for size in range(len(choices), 0, -1) for subset in itertools.combinations(choices, size))
        tried = [sum(subset, Components(count)) for subset in itertools.islice(subsets, trials)][::-1]
        are_alike = rows.are_alike(point, np.vstack([x.shifted(point) for x in tried])) if tried else ()
        swap = np.array([[1, 0, *range(2, count)]])  # with the shift, it generates every permutation
        for each in itertools.compress(tried, are_alike):
            is_new = each.arrays and not any(np.isin(each.places, other.places).any() for other in found)
            if is_new and _are_components(rows, each) and rows.are_alike(point, each.permuted(point, swap))[0]:
                found.append(each)
    return found


def _choices(rows: Rows, count: int) -> Iterator[Components]:
    for x, places in rows.places.items():
        unknown = rows.problem.unknowns[x]
        if unknown.is_discrete and g.bounds(x) == (0, count - 1):
            yield Components(count, labels=(places.ravel(),))
        elif count == 2 and x.size == 1 and unknown.ranges_over(0, 1):
            yield Components(count, shares=(places.ravel(),))
        for axis in range(x.ndim) if not isinstance(unknown.support, d.Ordered) else range(x.ndim - 1):
            if x.shape[axis] == count:
                yield Components(count, (np.moveaxis(places, axis, 0).reshape(count, -1),))
    for group in _declared_alike(rows):
        if len(group) == count:
            yield Components(count, (np.array([rows.places[x].ravel() for x in group]),))


def _declared_alike(rows: Rows) -> list[list[Expr]]:
    """Unknowns with one shape and one prior, as a loop over the components declares them."""
    groups: dict[object, list[Expr]] = {}
    for x in rows.places:
        if (prior := rows.problem.prior_of(x)) and (family := prior.distribution):
            parameters = tuple(y.value.tobytes() if y.is_constant else id(y) for y in family.expressions())
            groups.setdefault((x.shape, type(family), parameters), []).append(x)
    return list(groups.values())


def _are_components(rows: Rows, found: Components) -> bool:
    """Not so for elements that merely have one prior, or that enter the data alike, as the a and b of a * b do."""
    moved = {rows.owners[place] for place in found.places}
    users = [x for x in rows.problem.touching(*moved) if not any(x.is_prior_of(y) for y in moved)]
    mixes = any(x.distribution is None or isinstance(x.distribution, d.Mixture) for x in users)
    return bool(users) and (mixes or len(found.places) > found.count)


def reversible(rows: Rows) -> list[Array]:
    """Masks of the places that can change sign together, where they include several elements of one unknown.

    If a set of coordinates can, then the gradient in them is 0 wherever they all are. So one of them is moved from 0,
    then all those whose gradient that disturbs, and so on until the set is closed.
    """
    problem = rows.problem
    signed = [u for u in problem.unknowns.values() if _is_signed(u.support)]
    if not any(u.variable.size > 1 for u in signed):
        return []
    target, rng = build_target(problem), stream(0, "symmetry")
    gradient = g.Evaluator(g.gradient(target.log_density, [target.point]), [target.point])
    values = g.Evaluator([g.concatenate([block.value.reshape(-1) for block in target.blocks])], [target.point])
    point, is_signed, is_plain = target.start.copy(), *np.zeros((2, target.dimension), bool)
    for block, unknown in zip(target.blocks, problem.unknowns.values(), strict=True):
        is_signed[block.coordinates] = unknown in signed
        is_plain[block.coordinates] = type(unknown.support) is d.Interval
        point[block.coordinates] += rng.uniform(-0.3, 0.3, block.size) * (not unknown.is_discrete)

    def at_rest(still: Array) -> Array:
        while still.any() and (disturbed := still & (gradient(np.where(still, 0, point)[None])[0][0] != 0)).any():
            still = still & ~disturbed
        return still

    def without(mask: Array, seeds: list[int]) -> Array:
        return at_rest(mask & ~np.isin(np.arange(len(mask)), seeds))

    left = even = at_rest(is_signed)
    seeds: list[int] = []
    while left.any() and len(seeds) < MOST_FACTORS:
        # Correlations come last, as one changes sign with either of two factors.
        seeds.append(int(np.argmax(left * (1 + is_plain))))
        left = without(left, seeds[-1:])
    flips = [without(even, [other for other in seeds if other != seed]) & ~left for seed in seeds]
    own, *others = values(np.array([point, *(np.where(flip, -point, point) for flip in flips)]))[0]
    masks = [np.isclose(other, -own) & (own != 0) for other in others]
    masks = [mask for mask in masks if any(mask[rows.places[x]].sum() > 1 for x in rows.places)]
    return [mask for mask in masks if rows.are_alike(own, np.where(mask, -own, own))[0]]


def _is_signed(support: d.Support) -> bool:
    return isinstance(support, d.Correlation) or (
        type(support) is d.Interval and g.bounds(support.low)[0] == -g.bounds(support.high)[1]
    )


def can_rotate(rows: Rows, found: Components) -> Array | None:
    """The places of the loadings, if the components are factors that any rotation leaves as likely."""
    rotation = np.linalg.qr(stream(0, "symmetry").standard_normal((found.count, found.count)))[0]
    wide = [places for places in found.arrays if places.shape[1] >= found.count]
    is_symmetric = wide and rows.are_alike(rows.arbitrary, found.rotated(rows.arbitrary, rotation))[0]
    return min(wide, key=np.size) if is_symmetric else None


class Symmetries:
    """All those of a problem. With `frees`, an `ordered=True` that only tells components apart is taken off first."""

    def __init__(self, problem: Problem, frees: bool = False, signs: bool = True) -> None:
        unknowns = problem.unknowns
        self.ordered = {
            x: u.support.interval for x, u in unknowns.items() if isinstance(u.support, d.Ordered) and frees
        }
        freed = [replace(u, support=self.ordered.get(x, u.support)) for x, u in unknowns.items()]
        self.rows = Rows(Problem(freed, problem.factors))
        self.components = exchangeable(self.rows)
        exact = [x for x in self.components if self.sticks(x) is None]
        keys = [self.ordered.keys() & {self.rows.owners[place] for place in x.places} for x in exact]
        if sum(len(key) == 1 for key in keys) < len(self.ordered) or any(x.ndim > 1 for x in self.ordered):
            self.ordered, self.rows = {}, Rows(problem)
            self.components = exchangeable(self.rows)
        self.signs = reversible(self.rows) if signs else []

    def __bool__(self) -> bool:
        return bool(self.components or self.signs)

    def confirmed(self, *draws: Mapping[str, Array]) -> Symmetries:
        """Those that hold where the mass is. At an arbitrary point a narrow mode or a distant bound leaves no trace."""
        rows, kept = self.rows, copy.copy(self)
        x = np.vstack([few_of(rows.join(values)) for values in draws])
        levels = rows.log_density(x)

        def holds(images: Array) -> bool:  # to the rounding error that a marginal density may have
            return bool(np.isclose(rows.log_density(images), levels, atol=1e-3, rtol=1e-11, equal_nan=True).all())

        kept.components = [each for each in self.components if holds(each.shifted(x))]
        kept.signs = [mask for mask in self.signs if holds(np.where(mask, -x, x))]
        return kept

    def sticks(self, components: Components) -> Array | None:
        """The places of their stick-breaking weights, if they have those."""
        for places in components.arrays:
            prior = self.rows.problem.prior_of(self.rows.owners[places[0, 0]])
            if prior and isinstance(prior.distribution, d.StickBreaking) and places.shape[1] == 1:
                return places[:, 0]
        return None

"""Linear equations with normal errors, written in state-space form."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from ...graph.affine import Entries, coefficients, offsets
from ...graph.products import Product, factorise
from ...graph.special import LOG_SQRT_2PI
from ...runtime.frozen import frozen
from .layout import NotStateSpace, Role, find_layout

Divisor = Callable[[Product], Product]


class Equation(NamedTuple):
    """`residuals` are affine in the variables. Each is standard normal, or exactly 0 if the role says so."""

    residuals: Expr
    role: Role


class Sparse(NamedTuple):
    """A small matrix for each step, stored as the entries that are not always zero."""

    shape: tuple[int, int]
    places: Array
    values: Expr  # (step, place)

    def matrix(self, values: Expr) -> Expr:
        """That of one step."""
        return g.scatter(self.shape, [(values, g.wrap(self.places))])

    def row_times(self, row: int, values: Expr, x: Expr) -> Expr:
        """One row of one step's matrix, times a vector or a matrix."""
        own = np.flatnonzero(self.places // self.shape[1] == row)
        return values[own] @ x[self.places[own] % self.shape[1]] if len(own) else g.wrap(np.zeros(x.shape[1:]))

    def times(self, values: Expr, x: Expr) -> Expr:
        return g.stack([self.row_times(row, values, x) for row in range(self.shape[0])])

    def dense(self) -> Expr:
        """Those of all the steps."""
        shape = (len(self.values), *self.shape)
        return g.scatter(shape, [(self.values, g.positions(shape).reshape(shape[0], -1)[:, self.places])])

    def at(self, step: int) -> Array:
        """That of one step, in numbers. The values must be constant."""
        return np.bincount(self.places, self.values.value[step], math.prod(self.shape)).reshape(self.shape)

    @property
    def pattern(self) -> Array:
        return np.isin(np.arange(math.prod(self.shape)), self.places).reshape(self.shape)


@frozen
class System:
    """At each step, with β the static unknowns followed by a 1:

        new values = transition @ state + inputs @ β + mixing @ Normal(0, √shocks)
        state = the new values, then state[shift]
        loadings @ state + regressors @ β ~ Normal(0, √noise)

    The state starts at 0, and the rows of `priors` @ β are standard normal.
    """

    transition: Sparse
    inputs: Expr  # (step, series, β)
    mixing: Sparse
    shocks: Expr  # (step, series)
    shift: Array
    loadings: Sparse
    regressors: Expr  # (step, observation, β)
    noise: Expr  # (step, observation)
    priors: Expr
    log_constant: Expr  # the equations' exp(-|residuals|² / 2), over the normalised density of this system
    flat_starts: Array  # as three rows: the place in β, the step and the series of each


class Equations:
    """Their coefficients in `variables`, and their layout in time. Raises `NotStateSpace` if they have none.

    The constant terms are the coefficients of one more static column, whose value is 1.
    """

    def __init__(self, equations: Sequence[Equation], variables: Sequence[Expr]) -> None:
        roots, one = [equation.residuals for equation in equations], sum(x.size for x in variables)
        starts = np.cumsum([0, *(root.size for root in roots)])
        constants = map(factorise, offsets(roots, dict.fromkeys(variables, np.zeros(()))))
        parts = []
        for linear, constant, start in zip(coefficients(roots, variables), constants, starts, strict=False):
            used = np.flatnonzero(constant.base)
            own = [*linear, Entries(used, np.full(len(used), one), constant.at(used))]
            parts += [Entries(part.rows + start, part.columns, part.values) for part in own]
        self.variables, self.products = variables, [part.values for part in parts]
        self.rows, self.columns = np.concatenate([p.rows for p in parts]), np.concatenate([p.columns for p in parts])
        roles = np.repeat([equation.role for equation in equations], np.diff(starts))
        self.is_exact = np.isin(roles, (Role.EXACT_DATA, Role.DEFINITION))
        self.layout = layout = find_layout([*variables, g.wrap(1)], self.rows, self.columns, roles)
        if np.any(self.is_exact & (layout.row_step < 0)):
            raise NotStateSpace("an exact equation holds none of the series")
        # β holds the starts, then the static columns. The state holds each series' newest value, then older ones.
        self._static = np.cumsum(layout.step < 0) - 1 + layout.is_start.sum()
        self._is_held = np.arange(layout.depth.max())[:, None] < layout.depth
        self._place = np.cumsum(self._is_held).reshape(self._is_held.shape) - 1

    def split(self, states: Expr, static: Expr) -> list[Expr]:
        """The variables, from the values of the series as (step, series) and those of the static unknowns."""
        layout, found, start = self.layout, [], 0
        for x in self.variables:
            own = np.arange(start, start := start + x.size).reshape(x.shape)
            is_static = layout.step[own].max() < 0
            found.append(static[self._static[own]] if is_static else states[layout.step[own], layout.series[own]])
        return found

    def system(self) -> System:
        layout, width = self.layout, int(self._static[-1]) + 1
        loadings, regressors, noise, log_scales = self._observations(width)
        lagged, current, inputs, pivots = self._dynamics(width)
        is_driven, starts = layout.driver >= 0, np.nonzero(layout.is_start)
        is_regular = is_driven & ~layout.is_start
        is_random = is_regular & ~self.is_exact[self.rows[layout.driver]]
        shocks = self._at(is_random.shape, np.nonzero(is_random), layout.driver[is_random], power=-2)
        log_constant = log_scales - g.log(g.abs(pivots[is_regular])).sum() + is_random.sum() * LOG_SQRT_2PI

        # A start is a static unknown plus a shock of about the size of a step. That is the same prior, but it keeps the
        # first observations from outweighing the rest as their noise vanishes, and a vague variance out of the filter.
        typical = _typical_variances(shocks, noise, loadings, lagged, current, np.nonzero(self._is_held)[1])[starts[1]]
        own, has_prior = np.eye(len(typical), width), is_driven[starts]
        gain = g.sqrt(1 + g.square(pivots[starts]) * typical)
        shocks += g.scatter(shocks.shape, [(typical / g.square(gain), np.ravel_multi_index(starts, shocks.shape))])
        inputs += g.scatter(inputs.shape, [(own, g.positions(inputs.shape)[starts])])
        alone, e = np.flatnonzero(layout.row_step < 0), np.flatnonzero(layout.row_step[self.rows] < 0)
        priors = self._at((len(alone), width), (np.searchsorted(alone, self.rows[e]), self._static[self.columns[e]]), e)
        priors = g.concatenate([priors, (pivots[starts] * gain)[has_prior][:, None] * own[has_prior]])

        is_empty, is_seen = np.ones(noise.shape), layout.slot >= 0  # an empty slot is an observation of 0 as 0
        is_empty[layout.row_step[is_seen], layout.slot[is_seen]] = 0
        noise += is_empty
        transition, inputs, mixing = _solved_within_step(current, lagged, inputs)
        shift, log_constant = self._place[:-1][self._is_held[1:]], log_constant + g.log(gain[has_prior]).sum()
        flat = np.stack([np.arange(len(own)), *starts])[:, ~has_prior]
        return System(
            transition, inputs, mixing, shocks, shift, loadings, regressors, noise, priors, log_constant, flat
        )

    def _observations(self, width: int) -> tuple[Sparse, Expr, Expr, Expr]:
        """The loadings, regressors and noise, with each row's sd divided out; and the log of the factor that leaves."""
        layout, (step, series, lag) = self.layout, self._timing()
        slot, shape = layout.slot[self.rows], (len(layout.driver), int(layout.slot.max()) + 1)
        e, unit_of = np.flatnonzero((slot >= 0) & (series >= 0)), np.full(len(layout.slot), -1)
        unit_of[self.rows[e]] = e
        over, size = unit_of[self.rows], int(self._is_held.sum())
        loadings = self._sparse((shape[1], size), (slot[e], self._place[lag[e], series[e]]), e, over[e], _scale_of)
        e = np.flatnonzero((slot >= 0) & (series < 0))
        regressors = self._at((*shape, width), (step[e], slot[e], self._static[self.columns[e]]), e, over[e], _scale_of)
        units = unit_of[unit_of >= 0]
        is_noisy = ~self.is_exact[self.rows[units]]
        noise, log_scales = g.wrap(np.zeros(shape)), g.wrap(-np.sum(~is_noisy) * LOG_SQRT_2PI)
        for own, product in self._by_product(units):
            scale, places = _scale_of(product), np.ravel_multi_index((step[units[own]], slot[units[own]]), shape)
            noise += g.scatter(shape, [((Product(1.0 * is_noisy[own]) * scale**-2).expression(), places)])
            log_scales -= g.log(scale.expression()).sum()
        return loadings, regressors, noise, log_scales

    def _dynamics(self, width: int) -> tuple[Sparse, Sparse, Expr, Expr]:
        """Each driving row solved for its cell: what multiplies the state, the step's other cells and β; and the
        cell's own coefficient, which is 0 where nothing drives it."""
        driver, (step, series, lag) = self.layout.driver, self._timing()
        pivot_of, count = np.full(len(self.layout.slot), -1), driver.shape[1]
        pivot_of[self.rows[driver[driver >= 0]]] = driver[driver >= 0]
        over = pivot_of[self.rows]
        target, is_input = series[over], (over >= 0) & (over != np.arange(len(over)))
        e = np.flatnonzero(is_input & (series >= 0) & (lag > 0))
        shape = (count, int(self._is_held.sum()))
        lagged = self._sparse(shape, (target[e], self._place[lag[e] - 1, series[e]]), e, over[e], _negative)
        e = np.flatnonzero(is_input & (series >= 0) & (lag == 0))
        current = self._sparse((count, count), (target[e], series[e]), e, over[e], _negative)
        e = np.flatnonzero(is_input & (series < 0))
        index = (step[e], target[e], self._static[self.columns[e]])
        inputs = self._at((*driver.shape, width), index, e, over[e], _negative)
        return lagged, current, inputs, self._at(driver.shape, np.nonzero(driver >= 0), driver[driver >= 0])

    def _timing(self) -> tuple[Array, Array, Array]:
        """For each entry: its row's step, its column's series, and how many steps earlier that column is."""
        step = self.layout.row_step[self.rows]
        return step, self.layout.series[self.columns], step - self.layout.step[self.columns]

    def _by_product(self, entries: Array) -> Iterator[tuple[Array, Product]]:
        start = 0
        for product in self.products:
            own = np.flatnonzero((start <= entries) & (entries < start + len(product.base)))
            if len(own):
                yield own, product.at(entries[own] - start)
            start += len(product.base)

    def _at(
        self,
        shape: g.Shape,
        index: tuple[Array, ...],
        entries: Array,
        over: Array | None = None,
        divisor: Divisor | None = None,
        power: float = 1,
    ) -> Expr:
        """An array with the entries at these indices, each over the `divisor` of another. A shared sd cancels."""
        places, pairs = np.ravel_multi_index(index, shape), []
        for own, product in self._by_product(entries):
            if over is None or divisor is None:
                pairs.append(((product**power).expression(), g.wrap(places[own])))
                continue
            for some, other in self._by_product(over[own]):
                pairs.append(((product.at(some) * divisor(other) ** -1).expression(), g.wrap(places[own][some])))
        return g.scatter(shape, pairs) if pairs else g.wrap(np.zeros(shape))

    def _sparse(
        self, shape: tuple[int, int], index: tuple[Array, Array], entries: Array, over: Array, divisor: Divisor
    ) -> Sparse:
        places, which = np.unique(np.ravel_multi_index(index, shape), return_inverse=True)
        step, steps = self.layout.row_step[self.rows[entries]], len(self.layout.driver)
        return Sparse(shape, places, self._at((steps, len(places)), (step, which), entries, over, divisor))


def _negative(x: Product) -> Product:
    return Product(-x.base, x.powers)


def _scale_of(x: Product) -> Product:
    """The factors that cannot be 0, such as 1 / sd."""
    return Product(np.ones(len(x.base)), tuple(power for power in x.powers if g.bounds(power.leaf)[0] > 0))


def _typical_variances(
    shocks: Expr, noise: Expr, loadings: Sparse, lagged: Sparse, current: Sparse, series_of: Array
) -> Expr:
    """Roughly the variance of a one-step forecast of the data, in the units of each series. No result depends on it."""
    count = shocks.shape[1]

    def mean_squares(table: Sparse) -> Expr:
        return table.matrix(g.square(table.values).mean(0)) @ (series_of[: table.shape[1], None] == np.arange(count))

    own, passed = shocks.mean(0), (mean_squares(lagged) + mean_squares(current)) * (1 - np.eye(count))
    direct = mean_squares(loadings).sum(0)
    seen = direct + (direct + direct @ passed) @ passed
    return g.fixed(own + g.where(seen > 0, (noise.mean() + seen @ own) / seen, 0))


def _solved_within_step(current: Sparse, lagged: Sparse, inputs: Expr) -> tuple[Sparse, Expr, Sparse]:
    """The transition, inputs and mixing, for new values that depend on one another through `current`."""
    steps, count = inputs.shape[:2]
    identity = g.broadcast_to(np.eye(count), (steps, count, count))
    reached = np.linalg.matrix_power(current.pattern | np.eye(count, dtype=bool), count)

    def sparse(matrices: Expr, pattern: Array) -> Sparse:
        return Sparse(pattern.shape, np.flatnonzero(pattern), matrices.reshape(steps, -1)[:, np.flatnonzero(pattern)])

    if not len(current.places):
        return lagged, inputs, sparse(identity, reached)
    inverse = g.solve_triangular(identity - current.dense(), identity)
    return sparse(inverse @ lagged.dense(), reached @ lagged.pattern), inverse @ inputs, sparse(inverse, reached)

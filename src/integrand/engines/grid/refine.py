"""Moving, growing and refining a lattice until it passes its checks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...graph import Array
from ..density import LogDensity
from . import checks
from .axes import ORDER, locate
from .lattice import Lattice
from .layout import Layout, Ruler, evaluate, lattice_guide
from .placing import Placing, chase_lines, fit_lines
from .problem import GridFailure, Problem
from .search import Mode
from .walls import witnesses

TOLERANCE = 1e-3  # in the log integral
LEAST_ERROR = 1e-8
GOAL = 3e-4  # for each measure of error on each axis; beyond TOLERANCE, it is pursued only while that is cheap
ROUGHNESS_WEIGHT = 0.4  # errors of interpolation mostly cancel in a sum
INTEGER_GOAL = 1e-7  # integer quantiles are meant to be exact
CHEAP_SHARE = 0.1  # of the budget
MAX_PASSES = 30
PATIENT_PASSES = 8  # for this long, a line that may hide mass is reason enough to go on
MIN_REACH = 4.5  # in u
MAX_REACH = 250.0  # in u: 1e36 scales
MAX_GROWTH = {False: 8.0, True: 30.0}  # in u, in one pass; an innermost axis has no lines to lose on the way
FLOAT_RANGE = 1e100  # zero density at values beyond this, or its reciprocal, is overflow and not a wall
MISPLACED = 0.01  # the share of the mass in unresolved lines from which nothing else is worth changing
HIDDEN_MASS = 1e-6  # the share that an unresolved line may be left to hold
HEAVY_GOAL = 1e-5  # quantiles in a heavy tail are sensitive to small errors in the mass
MODE_MISMATCH = 0.1  # in the log density


@dataclass(frozen=True)
class Review:
    """A lattice with its faults. The arrays have a row for each axis."""

    lattice: Lattice
    emphasis: Array
    error: float
    coarseness: Array  # above 1, the step is too long
    growth: Array  # nodes to add at each end
    walled: Array
    placings: dict[int, Placing]
    hides_mass: bool
    is_patient: bool

    @property
    def is_sound(self) -> bool:
        return self.error <= TOLERANCE and not self.hides_mass

    @property
    def is_finished(self) -> bool:
        return self.is_sound and self.coarseness.max() <= 1 and not self.growth.any()


def refinements(problem: Problem, density: LogDensity, layout: Layout, modes: list[Mode]) -> Iterator[Review | float]:
    """Yield the price of each pass before it is made (its size, raised if the last went badly),
    and at last the review of one that is good enough."""
    best, doubt = None, 1.0
    for attempt in range(MAX_PASSES):
        size = math.prod(min(ruler.count, _range_size(ruler)) for ruler in layout.rulers)
        if best and (size > min(CHEAP_SHARE * problem.budget, problem.remaining / 4) or attempt > 2 * PATIENT_PASSES):
            break
        yield size * doubt
        problem.require(size)
        review = _review(problem, evaluate(density, layout), layout, modes, patient=attempt < PATIENT_PASSES)
        best = review if review.is_sound else best
        doubt = float(np.clip(review.coarseness.max(), 1, 100)) ** 0.5
        if review.is_finished:
            break
        layout = _improve(problem, density, layout, review, one_mode=len(modes) == 1)
    if best is None:
        raise GridFailure("The grid's answer did not settle as it was refined: the density is too irregular.")
    yield best


def _range_size(ruler: Ruler) -> float:
    return np.inf if ruler.bounds is None else ruler.bounds[1] - ruler.bounds[0] + 1


def _review(problem: Problem, lattice: Lattice, layout: Layout, modes: list[Mode], patient: bool) -> Review:
    if lattice.peak == -np.inf:
        raise GridFailure("The density is positive only in a region too thin for a grid to follow.")
    values = problem.values(lattice.points)
    emphasis = checks.emphasise(lattice, values)
    count = len(lattice.axes)
    error, coarseness, growth = (
        LEAST_ERROR + 1e-14 * abs(lattice.peak),
        np.zeros(count),
        np.zeros((count, 2), dtype=int),
    )
    walled = np.array([ruler.walled for ruler in layout.rulers])
    goal = HEAVY_GOAL if problem.is_cheap and checks.is_heavy_tailed(lattice) else GOAL
    for k, (axis, ruler) in enumerate(zip(lattice.axes, layout.rulers, strict=True)):
        aliasing, roughness = checks.aliasing(lattice, k), checks.roughness(lattice, k) * ROUGHNESS_WEIGHT
        wobble = checks.wobble(lattice, k) * ROUGHNESS_WEIGHT
        error += aliasing + roughness + max(wobble - TOLERANCE, 0)
        coarseness[k] = max(aliasing / (INTEGER_GOAL if axis.integer else GOAL), max(roughness, wobble) / goal)
        masses, emphasised = (checks.faces(x, k) for x in (lattice.weights, emphasis))
        for side, outward in enumerate([slice(None, None, -1), slice(None)]):
            if ruler.bounds is None or axis.nodes[outward][-1] != ruler.bounds[side]:
                error += 2 * checks.beyond(axis, masses, outward)[0]
                growth[k, side] = checks.beyond(axis, emphasised, outward)[1]
        if not axis.integer and lattice.heights.min() == -np.inf:
            walled[k] |= _has_wall(problem, lattice, k, values)
    placings = {k: fit_lines(lattice, k) for k, axis in enumerate(lattice.axes) if not axis.integer}
    hides_mass = patient and any(placing.hidden > np.log(HIDDEN_MASS) for placing in placings.values())
    if len(modes) > 1:
        hides_mass |= _misses_modes(lattice, modes, coarseness, growth)
    return Review(lattice, emphasis, error, coarseness, growth, walled, placings, hides_mass, patient)


def _has_wall(problem: Problem, lattice: Lattice, k: int, values: Array) -> bool:
    beside = checks.at_walls(lattice, k).ravel()
    sizes = np.abs(values[beside])
    if ((sizes > FLOAT_RANGE) | ((sizes > 0) & (sizes < 1 / FLOAT_RANGE))).any():
        raise _runaway(problem, lattice.order[k])
    return bool(beside.any())


def _runaway(problem: Problem, coordinate: int) -> GridFailure:
    return GridFailure(
        f"The mass along {problem.name(coordinate)} does not die away within the range of floating-point numbers, "
        "so the posterior may be improper."
    )


def _misses_modes(lattice: Lattice, modes: list[Mode], coarseness: Array, growth: Array) -> bool:
    """Whether a mode lies outside the lattice or between its nodes; if so, ask for growth or a shorter step."""
    u = lattice.locate(np.array([mode.point for mode in modes])[:, lattice.order])
    free = np.isfinite(u).all(axis=0)  # a mode against a wall has no coordinates
    u = [x[free] for x in u]
    outside = np.array(
        [[(x < a.nodes[0]).any(), (x > a.nodes[-1]).any()] for a, x in zip(lattice.axes, u, strict=True)]
    )
    if outside.any():
        growth += ORDER * outside
        return True
    missed = (np.array([mode.height for mode in modes])[free] - lattice.log_density(u) > MODE_MISMATCH).any()
    if missed:
        coarseness[:] = np.inf
    return bool(missed)


def _improve(problem: Problem, density: LogDensity, layout: Layout, review: Review, one_mode: bool) -> Layout:
    lattice, old = review.lattice, layout.rulers
    grown = [_grow(ruler, review.growth[k], k == len(old) - 1) for k, ruler in enumerate(old)]
    for ruler, coordinate in zip(grown, layout.order, strict=True):
        if not ruler.is_listed and np.abs(ruler.reach).max() > MAX_REACH:
            raise _runaway(problem, coordinate)
    if review.coarseness.max() <= 1 and review.growth.any() and not review.hides_mass and not review.walled.any():
        return Layout(layout.order, tuple(grown), lattice_guide(lattice, list(lattice.tables)), extends=lattice)

    # While lines miss their mass, the placing is at fault: the steps and the axes outside them should stay as they are.
    misplaced = [k for k, placing in review.placings.items() if placing.unresolved_mass > MISPLACED]
    new_wall = review.walled.sum() > sum(ruler.walled for ruler in old)
    keep_steps = review.is_patient and (misplaced or new_wall)
    tables, rulers = list(lattice.tables), []
    for k, ruler in enumerate(old):
        reach = grown[k].reach if k >= max(misplaced, default=0) else ruler.reach
        if (placing := review.placings.get(k)) and k >= max(misplaced, default=0) and (k or one_mode):
            chase = k and review.is_patient and (placing.hidden > np.log(HIDDEN_MASS) or k in misplaced)
            tables[k] = chase_lines(density, lattice, k, placing) if chase else placing.table
            if one_mode:
                reach = _reach(review, k) + (0 if chase else reach - ruler.reach)
        step = ruler.step if keep_steps else _shorten(ruler, review.coarseness[k])
        rulers.append(replace(ruler.spanning(reach, step), walled=review.walled[k]))
    typical = witnesses(lattice) if review.walled.any() else None
    return Layout(layout.order, tuple(rulers), lattice_guide(lattice, tables), typical)


def _grow(ruler: Ruler, growth: Array, innermost: bool) -> Ruler:
    most = max(ruler.count, ORDER) if ruler.is_listed else MAX_GROWTH[innermost] / ruler.step
    below, above = np.minimum(growth, math.ceil(most))
    return replace(ruler, first=ruler.first - below, last=ruler.last + above)


def _shorten(ruler: Ruler, coarseness: float) -> float:
    if coarseness <= 1:
        return ruler.step
    if ruler.bounds is not None:
        return ruler.step / 2 if ruler.table else ruler.step
    return ruler.step * float(np.clip(0.9 * coarseness ** (-1 / 6), 0.5, 0.8))


def _reach(review: Review, k: int) -> Array:
    """The range of u that will hold the mass, once the lines of axis k have moved."""
    lattice, placing = review.lattice, review.placings[k]
    x = lattice.coordinates[k]
    masses = review.emphasis.reshape(*x.shape, -1).sum(axis=-1) * placing.resolved[..., None]
    u = locate(x, np.concatenate([placing.table, lattice.tables[k][2:]])[..., None])
    kept = (masses > 0) & np.isfinite(u)
    if not kept.any():
        return np.array([-MIN_REACH, MIN_REACH])
    ranks = np.argsort(u[kept])
    u, masses = u[kept][ranks], masses[kept][ranks]
    low, high = (masses[::side].cumsum().searchsorted(0.1 * checks.NEGLIGIBLE) % len(u) for side in (1, -1))
    step = lattice.axes[k].nodes[1] - lattice.axes[k].nodes[0]
    return np.array([min(u[low] - step / 2, -MIN_REACH), max(u[-1 - high] + step / 2, MIN_REACH)])

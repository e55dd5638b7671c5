"""From a target to its grid: find the modes, share the density among them, and fit a lattice to each share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np

from ... import graph as g
from ...graph import Array
from ...numerics.density import LogDensity, between_integers
from ...numerics.gaussian import Gaussian
from ...numerics.settings import Search
from ...numerics.surface import Mode
from ...numerics.target import Target
from .audit import census
from .lattice import Lattice
from .layout import Layout, Spacing, normal_guide
from .problem import GridFailure, Problem, Wary
from .refine import refinements
from .result import Grid
from .review import Review
from .search import grid_modes, line_of_integers
from .settings import Budgets, Gates, Placing


def integrate(
    target: Target, log_density: LogDensity | None = None, budget: int | None = None, threads: int | None = 1
) -> Grid:
    """Integrate a density of one to three coordinates, or raise `GridFailure`.

    `log_density` stands in for the target's own. `budget` is the most points at which to evaluate it.
    """
    if not 1 <= target.dimension <= (most := max(Placing.first)[0]):
        raise GridFailure(f"A grid handles 1 to {most} dimensions, and there are {target.dimension}.")
    with np.errstate(all="ignore"):
        problem = Problem(target, log_density, budget, threads)
        try:
            return _searched_and_summed(problem)
        except GridFailure as failure:
            if log_density is None and problem.has_met_noise():
                failure.missed = {}
                with suppress(GridFailure):
                    return _searched_and_summed(Wary(target, budget, threads))
            raise


def _searched_and_summed(problem: Problem) -> Grid:
    target, listed = problem.target, _listed(problem)
    modes = grid_modes(problem, listed)
    searched = problem.highest
    try:
        grid = _summed(problem, modes, listed)
    except GridFailure:
        if not searched + Search.deep_valley <= problem.highest < math.inf:
            raise
    else:
        if problem.highest < searched + Search.deep_valley or listed.any():  # the search holds those still
            return _completed(problem, grid, modes, listed)
    problem.target = replace(target, given=problem.highest_point)  # the lattice met a mode that the search missed
    try:
        modes = grid_modes(problem, listed)
        return _completed(problem, _summed(problem, modes, listed), modes, listed)
    except GridFailure as failure:
        values = g.evaluate_at([block.value for block in target.blocks], {target.point: problem.highest_point})
        failure.missed = {block.name: value for block, value in zip(target.blocks, values, strict=True)}
        raise


def _completed(problem: Problem, grid: Grid, modes: list[Mode[Gaussian]], listed: Array) -> Grid:
    """The grid, or a better one that has a lattice for each branch that it missed."""
    is_affordable = 4 * Budgets.witnesses < min(problem.evaluations, problem.remaining)
    if problem.target.dimension == 1 or not is_affordable:
        return grid
    audit = partial(census, problem.target, problem, floor=Gates.negligible / Budgets.witnesses)
    missed = audit(grid)
    for _ in range(2):
        if not Gates.goal < missed.mass < math.inf:
            break
        try:
            modes = [*modes, missed.as_mode(modes[0].gaussian.scale)]
            wider = _summed(problem, modes, listed)
            left = audit(wider)
        except GridFailure:
            break
        if wider.log_integral < grid.log_integral - grid.error or left.mass > missed.mass:
            break
        grid, missed = wider, left
    error = grid.error + missed.mass
    if error > Gates.tolerance:
        raise GridFailure("The density has branches that one grid could not follow at once.")
    return replace(grid, error=error, evaluations=problem.evaluations)


def _summed(problem: Problem, modes: list[Mode[Gaussian]], listed: Array) -> Grid:
    """One lattice for each mode. The lightest go first, as one that is given up changes the others' shares."""
    reviews, budget = [], problem.budget
    for i, mode in reversed(list(enumerate(modes))):
        # The plateau that a vague prior leaves beside a narrow mode can be hard to follow, and is not worth much.
        is_minor = mode.log_mass < modes[0].log_mass + np.log(Gates.negligible)
        problem.budget = (
            min(budget, problem.evaluations + max(problem.evaluations, budget // 100)) if is_minor else budget
        )
        try:
            reviews.append(_fit(problem, _share(problem, modes, i), mode, listed))
        except GridFailure:
            if not is_minor:
                raise
            problem.budget = budget
            rest = _summed(problem, modes[:i] + modes[i + 1 :], listed)
            return replace(rest, error=rest.error + Gates.negligible)
    lattices = tuple(review.lattice for review in reviews)
    shares = np.exp([x.log_integral - max(x.log_integral for x in lattices) for x in lattices])
    error = float(np.average([review.error for review in reviews], weights=shares))
    highest = _highest_node(reviews) if problem.integer.any() else max(modes, key=lambda x: x.log_density).point
    return Grid(lattices, error, highest, problem.evaluations)


def _highest_node(reviews: list[Review]) -> Array:
    """The search holds listed integers still while it climbs, so the lattice knows better where the mode is."""
    points = np.concatenate([x.lattice.points for x in reviews])
    return points[np.concatenate([x.lattice.log_densities_of_x.ravel() for x in reviews]).argmax()]


def _listed(problem: Problem) -> Array:
    """The integers with few enough values that each one can be tried."""
    return problem.high - problem.low < Budgets.listed_share * problem.budget


def _share(problem: Problem, modes: list[Mode[Gaussian]], i: int) -> LogDensity:
    """The density times the i-th of some smooth weights that sum to one, each near one about its own mode."""
    if len(modes) == 1:
        return problem

    def density(points: Array) -> Array:
        claims = [
            x.log_density - Placing.sharing * np.log1p(x.gaussian.distance(points) ** 2 / Placing.sharing)
            for x in modes
        ]
        return problem(points) + claims[i] - np.logaddexp.reduce(claims)

    return density


def _fit(problem: Problem, density: LogDensity, mode: Mode[Gaussian], listed: Array) -> Review:
    """Race the orders of the axes: a ridge or a funnel that is easy to follow one way round may be hard the other."""
    integers = np.flatnonzero(problem.integer).tolist()
    counted = [_integer_spacing(problem, mode, axis, listed) for axis in integers]
    spacings = (*counted, *_continuous_spacings(problem)[len(counted) :])
    history: list[Lattice] = []

    def run_in(order: Array) -> Iterator[Review | float]:
        yield from refinements(problem, density, Layout(order, spacings, normal_guide(mode.gaussian, order)), history)

    runs = [run_in(np.array([*integers, *rest])) for rest in permutations(_least_normal_first(problem, mode))]
    first_size = math.prod(spacing.count for spacing in spacings)
    spent = {run: Budgets.head_start * len(runs) * first_size * min(i, 1) for i, run in enumerate(runs)}
    failures = []
    while spent:
        run = min(spent, key=spent.__getitem__)
        try:
            outcome = next(run)
        except GridFailure as failure:
            failures.append(failure)
            del spent[run]
            continue
        if isinstance(outcome, Review):
            return outcome
        spent[run] += outcome * (1 if run is runs[0] else len(runs))
    raise failures[0]


def _least_normal_first(problem: Problem, mode: Mode) -> list[int]:
    """The continuous coordinates. Inner lines are easiest to place where the density is normal along them."""
    axes = np.flatnonzero(~problem.integer)
    if len(axes) < 2:
        return list(axes)
    widths = 1 / np.linalg.norm(np.linalg.inv(mode.gaussian.basis), axis=0)
    steps = np.eye(len(widths))[axes] * widths[axes, None]
    normal = mode.gaussian
    beside = normal.place(np.vstack([normal.axes, -normal.axes]))  # along each principal axis
    points = beside[:, None] + np.arange(-3.0, 4, 1.5)[:, None, None, None] * steps
    points = np.clip(np.where(problem.integer, np.round(points), points), problem.low, problem.high)
    departures = np.nan_to_num(np.abs(np.diff(problem(points), 3, axis=0)), posinf=0).sum(axis=(0, 1))
    return list(axes[np.argsort(-departures, kind="stable")])


def _continuous_spacings(problem: Problem) -> list[Spacing]:
    dimension = problem.target.dimension
    generous = problem.is_cheap and not problem.integer.any()
    return [_spacing(*x) for x in Placing.first[dimension, generous]]


def _spacing(step: float, reach: float) -> Spacing:
    return Spacing(step, -round(reach / step), round(reach / step))


def _integer_spacing(problem: Problem, mode: Mode[Gaussian], axis: int, listed: Array) -> Spacing:
    bounds = float(problem.low[axis]), float(problem.high[axis])
    if listed[axis]:
        return Spacing(1.0, *_window(problem, mode, axis, listed), bounds)
    scale = max(1.0, float(np.linalg.norm(mode.gaussian.basis[axis])))
    table = (mode.point[axis], np.log(scale), max(bounds[0] - 0.5, -1e300), min(bounds[1] + 0.5, 1e300))
    return replace(_spacing(*Placing.first[1, False][0]), bounds=bounds, table=table)


def _window(problem: Problem, mode: Mode[Gaussian], axis: int, listed: Array) -> tuple[int, int]:
    """All of an integer's range if that is affordable; otherwise all that has mass when the rest is at the mode."""
    size = np.where(listed, problem.high - problem.low + 1, _continuous_spacings(problem)[-1].count).prod()
    if size <= Budgets.listed_share * problem.budget + 1:
        return int(problem.low[axis]), int(problem.high[axis])
    points = line_of_integers(problem, mode.point, axis)
    log_densities = between_integers(problem, problem.integer & ~listed, problem.low, problem.high)(points)
    kept = points[log_densities > log_densities.max() - Search.hopeless, axis]
    return int(kept[0]), int(kept[-1])

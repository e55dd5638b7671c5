"""The modes of a density, some of whose coordinates may be integers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...graph import Array
from ...numerics import starts
from ...numerics.density import between_integers, rounding_error
from ...numerics.gaussian import Gaussian
from ...numerics.modes import find_modes
from ...numerics.newton import Batched
from ...numerics.settings import Search
from ...numerics.surface import Mode
from ...runtime.random import stream
from .problem import GridFailure, Problem
from .settings import Budgets, Gates


def grid_modes(problem: Problem, listed: Array) -> list[Mode[Gaussian]]:
    """The modes that matter, heaviest first. `listed` marks integers whose every value can be tried."""
    try:
        modes = _with_listed(problem, listed) if listed.any() else _search(problem, listed, problem.target.start)
    except starts.NoStartError:
        raise GridFailure("The density is zero at every point tried, so a grid has nowhere to start.") from None
    if len(modes) > (most := Search.most_modes // 2):
        raise GridFailure(f"The density has more than {most} separate modes, too many for a grid.")
    if any(mode.gaussian.scale.max() >= Search.every_scale[-1] for mode in modes):
        raise GridFailure("The density does not fall away in every direction, so the posterior may be improper.")
    best = modes[0]
    error = np.spacing(abs(best.log_density))
    if np.spacing(np.abs(best.point).max()) > Gates.negligible:  # far along a plateau, rounding can pass for a mode
        error = max(error, rounding_error(problem.target, best.point[None])[0])
    if error > Gates.goal / 10:
        raise GridFailure("The search for a mode ended where rounding error swamps the density, which may be improper.")
    return modes


def line_of_integers(problem: Problem, point: Array, axis: int) -> Array:
    """The point with each value of one integer coordinate."""
    values = np.arange(problem.low[axis], problem.high[axis] + 1)
    points = np.tile(point, (len(values), 1))
    points[:, axis] = values
    return points


def _with_listed(problem: Problem, listed: Array) -> list[Mode[Gaussian]]:
    """Try every value of the listed integers and search over the rest, in turn."""
    target, rng = problem.target, stream(0, "search")
    relaxed = between_integers(problem, problem.integer & ~listed, problem.low, problem.high)

    def whole(points: Array) -> Array:
        return np.clip(np.where(problem.integer, np.round(points), points), problem.low, problem.high)

    def scanned(point: Array) -> Array:
        for axis in np.flatnonzero(listed).tolist() if len(listed) > 1 else ():  # a lone one is scanned by its lattice
            line = line_of_integers(problem, point, axis)
            point = line[relaxed(line).argmax()]
        return point

    point = starts.near_the_guess(lambda points: problem(whole(points)), target, rng)
    if point is None and target.given is not None and problem(target.given[None])[0] > -np.inf:
        point = target.given
    point = scanned(
        whole(starts.rescued(lambda points: problem(whole(points)), target, rng) if point is None else point)
    )
    if listed.all():
        return [Mode(Gaussian.diagonal(point), problem(point[None])[0], False)]
    modes = _search(problem, listed, point)
    best = scanned(modes[0].point)
    return modes if np.array_equal(best, modes[0].point) else _search(problem, listed, best)


def _search(problem: Problem, listed: Array, point: Array) -> list[Mode[Gaussian]]:
    """With the listed integers held as in `point`, where the search then starts."""
    target, free = problem.target, ~listed
    density = between_integers(problem, problem.integer & free, problem.low, problem.high)
    cost = max(problem.cost, Budgets.work / problem.budget / 5)  # a smaller budget leaves less for screening
    if free.all():
        return find_modes(Batched(target, density, cost, Gates.resolution), stream(0, "search")).modes

    def completed(points: Array) -> Array:
        whole = np.tile(point, (*points.shape[:-1], 1))
        whole[..., free] = points
        return whole

    rest = replace(target.restricted([x for x in target.blocks if free[x.coordinates].all()], point), start=point[free])
    surface = Batched(rest, lambda points: density(completed(points)), cost, Gates.resolution)
    modes = []
    for mode in find_modes(surface, stream(0, "search")).modes:
        basis = np.diag(np.where(listed, problem.high - problem.low + 1, 0))
        basis[np.ix_(free, free)] = mode.gaussian.basis
        modes.append(replace(mode, gaussian=Gaussian.from_basis(completed(mode.point), basis)))
    return modes

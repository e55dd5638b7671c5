"""The verdict on one lattice: its error, and what would reduce it."""

from __future__ import annotations

import numpy as np

from ...graph import Array
from ...numerics.density import is_extreme
from ...runtime.frozen import frozen
from . import checks
from .lattice import Lattice
from .layout import Spacing
from .placing import Lines, fit_lines
from .problem import GridFailure, Problem
from .settings import Gates


@frozen
class Review:
    """A lattice with its faults. The last three arrays have a row for each axis."""

    lattice: Lattice
    error: float
    hides_mass: bool
    placings: dict[int, Lines]  # for each continuous axis
    emphasis: Array
    coarseness: Array  # above 1, the step is too long
    growth: Array  # nodes to add at each end
    walled: Array

    @property
    def is_sound(self) -> bool:
        return self.error <= Gates.tolerance and not self.hides_mass

    @property
    def is_finished(self) -> bool:
        return self.is_sound and self.coarseness.max() <= 1 and not self.growth.any()


def review(problem: Problem, lattice: Lattice, spacings: tuple[Spacing, ...]) -> Review:
    """Measure each source of error. The mere chance that a line has missed some mass counts against the lattice."""
    if lattice.peak == -np.inf:
        raise GridFailure("The density is positive only in a region too thin for a grid to follow.")
    values = problem.values(lattice.points)
    emphasis = checks.emphasise(lattice, values)
    goal = Gates.heavy_goal if problem.is_cheap and checks.is_heavy_tailed(lattice) else Gates.goal
    step_errors, coarseness = np.array([_judge_step(lattice, k, goal) for k in range(len(spacings))]).T
    ends = np.array([_judge_ends(lattice, k, spacing, emphasis) for k, spacing in enumerate(spacings)])
    left_out, growth = ends[..., 0], ends[..., 1].astype(int)
    for k, spacing in enumerate(spacings):
        if not spacing.is_listed and (np.abs(spacing.reach) > np.where(left_out[k] > 1, *Gates.reach)).any():
            raise _runaway(problem, lattice.order[k])
    walled = np.array([spacing.walled or _has_wall(lattice, k) for k, spacing in enumerate(spacings)])
    if walled.any() and lattice.weights.ravel() @ is_extreme(values).any(axis=1) > Gates.negligible:
        raise _runaway(problem, lattice.order[walled.argmax()])
    if walled.any() and problem.is_wary:
        raise GridFailure("There is mass where rounding error swamps the density.")
    placings = {k: fit_lines(lattice, k) for k, axis in enumerate(lattice.axes) if not axis.integer}

    error = Gates.negligible + 1e-14 * abs(lattice.peak) + step_errors.sum() + 2 * left_out.sum()
    error += sum(placing.unresolved_mass for placing in placings.values())
    if error > Gates.tolerance and 2 * step_errors.sum() > error and coarseness.max() <= 1:
        coarseness /= 0.9 * coarseness.max()  # each axis meets its goals, but together they pass the tolerance
    hides_mass = any(placing.is_open for placing in placings.values())
    return Review(lattice, float(error), hides_mass, placings, emphasis, coarseness, growth, walled)


def _runaway(problem: Problem, coordinate: int) -> GridFailure:
    return GridFailure(
        f"The mass along {problem.name(coordinate)} does not die away within the range of floating-point numbers, "
        "so the posterior may be improper."
    )


def _judge_step(lattice: Lattice, k: int, goal: float) -> tuple[float, float]:
    """The error that is due to the step of axis k, and its ratio to the goal."""
    aliasing, roughness = checks.aliasing(lattice, k), Gates.cancellation * checks.roughness(lattice, k)
    wobble = Gates.cancellation * checks.wobble(lattice, k)
    aliasing_goal = Gates.integer_goal if lattice.axes[k].integer else Gates.goal
    # Wobble harms draws and not the sum, so it is charged only when it alone is too much.
    error = aliasing + roughness + max(wobble - Gates.tolerance, 0)
    return error, max(aliasing / aliasing_goal, roughness / goal, wobble / goal)


def _judge_ends(lattice: Lattice, k: int, spacing: Spacing, emphasis: Array) -> list[tuple[float, int]]:
    """For each end of axis k: the mass beyond it, and the nodes to add."""
    axis, ends = lattice.axes[k], []
    masses, emphasised = (checks.faces(x, k) * axis.open_ends for x in (lattice.weights, emphasis))
    for side, outward in enumerate([slice(None, None, -1), slice(None)]):
        is_open = spacing.bounds is None or axis.nodes[outward][-1] != spacing.bounds[side]
        ends.append((checks.beyond(masses[outward])[0], checks.beyond(emphasised[outward])[1]) if is_open else (0, 0))
    return ends


def _has_wall(lattice: Lattice, k: int) -> bool:
    return (
        not lattice.axes[k].integer
        and lattice.log_densities.min() == -np.inf
        and bool(checks.at_walls(lattice, k).any())
    )

"""Moving, growing and refining a lattice until it passes its review."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...graph import Array
from ...numerics.density import LogDensity
from .audit import overlooked
from .axes import ORDER, locate, unstretch
from .lattice import Lattice
from .layout import Layout, Spacing, evaluate, lattice_guide
from .placing import chase_lines
from .problem import GridFailure, Problem
from .review import Review, review
from .settings import Budgets, Gates, Placing
from .walls import probes


def refinements(
    problem: Problem, density: LogDensity, layout: Layout, history: list[Lattice]
) -> Iterator[Review | float]:
    """Yield the price of each pass before it is made, and at last the review of a lattice that is good enough.

    A price is the lattice's size, raised if the last pass went badly. `history` gathers every lattice made.
    """
    best, doubt = None, 1.0
    for attempt in range(Budgets.passes):
        size = layout.size
        if best and size > problem.remaining / 8:  # the tolerance is met, and the goals are not worth so much
            break
        yield size * doubt
        problem.require(size)
        lattice = evaluate(density, layout)
        history[:] = [x for x in history if x is not layout.extends] + [lattice]
        verdict = review(problem, lattice, layout.spacings)
        best = verdict if verdict.is_sound else best
        if verdict.is_finished:
            break
        doubt = float(np.clip(verdict.coarseness.max(), 1, 100)) ** 0.5
        layout = _improve(density, layout, verdict, attempt)
    if best is None:
        raise GridFailure("The grid's answer did not settle as it was refined: the density is too irregular.")
    yield _audit(best, history)


def _audit(best: Review, history: list[Lattice]) -> Review:
    missed = max((overlooked(best.lattice, x).mass for x in history if x is not best.lattice), default=0)
    if best.error + 3 * missed > Gates.tolerance:
        raise GridFailure("The density has branches that one grid could not follow at once.")
    return replace(best, error=best.error + 3 * missed)


def _improve(density: LogDensity, layout: Layout, verdict: Review, attempt: int) -> Layout:
    lattice, old = verdict.lattice, layout.spacings
    grown = [_grow(spacing, verdict.growth[k], k == len(old) - 1) for k, spacing in enumerate(old)]
    if verdict.coarseness.max() <= 1 and verdict.growth.any() and not verdict.hides_mass and not verdict.walled.any():
        return Layout(layout.order, tuple(grown), lattice_guide(lattice, list(lattice.tables)), extends=lattice)

    # While lines miss their mass the placing is at fault, so the steps, and the axes outside them, stay as they are.
    misplaced = [k for k, placing in verdict.placings.items() if placing.unresolved_mass > Placing.misplaced]
    has_new_wall = verdict.walled.sum() > sum(spacing.walled for spacing in old)
    keep_steps = misplaced or has_new_wall
    tables, spacings = list(lattice.tables), []
    for k, spacing in enumerate(old):
        may_move = k >= max(misplaced, default=0)
        reach = (grown[k] if may_move else spacing).reach
        if (placing := verdict.placings.get(k)) and may_move:
            chase = k > 0 and (placing.is_open or placing.unresolved_mass > Gates.negligible)
            tables[k] = chase_lines(density, lattice, k, placing) if chase else placing.table
            # The first lines are straight, and what spills over their ends says little about the tails.
            reach = _reach(verdict, k) + (0 if chase and not attempt else reach - spacing.reach)
        step = spacing.step if keep_steps else _shorten(spacing, verdict.coarseness[k])
        spacings.append(replace(spacing.spanning(reach, step), walled=verdict.walled[k]))
    typical = probes(lattice) if verdict.walled.any() else None
    return Layout(layout.order, tuple(spacings), lattice_guide(lattice, tables), typical)


def _grow(spacing: Spacing, growth: Array, innermost: bool) -> Spacing:
    most = max(spacing.count, ORDER) if spacing.is_listed else Placing.growth[innermost] / spacing.step
    below, above = np.minimum(growth, math.ceil(most))
    return replace(spacing, first=spacing.first - below, last=spacing.last + above)


def _shorten(spacing: Spacing, coarseness: float) -> float:
    if coarseness <= 1:
        return spacing.step
    if spacing.bounds is not None:
        return spacing.step / 2 if spacing.table else spacing.step
    return spacing.step * float(np.clip(0.9 * coarseness ** (-1 / 6), 0.5, 0.8))


def _reach(verdict: Review, k: int) -> Array:
    """The range of u that will hold the mass, once the lines of axis k have moved."""
    lattice, placing = verdict.lattice, verdict.placings[k]
    x = lattice.coordinates[k]
    masses = verdict.emphasis.reshape(*x.shape, -1).sum(axis=-1) * placing.resolved[..., None]
    u = locate(x, np.concatenate([placing.table, lattice.tables[k][2:]])[..., None])
    kept = (masses > 0) & np.isfinite(u)
    left_out = 0.1 * Gates.negligible
    least = unstretch(np.sqrt(-2 * np.log(left_out)))  # what a normal line needs: `disc`
    if not kept.any():
        return np.array([-least, least])
    ranks = np.argsort(u[kept])
    u, masses = u[kept][ranks], masses[kept][ranks]
    low, high = (masses[::side].cumsum().searchsorted(left_out) % len(u) for side in (1, -1))
    step = lattice.axes[k].nodes[1] - lattice.axes[k].nodes[0]
    return np.array([min(u[low] - step / 2, -least), max(u[-1 - high] + step / 2, least)])

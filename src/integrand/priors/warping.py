"""Fit a `Warp` to points on a distribution function, with no more detail than their accuracy warrants."""

from __future__ import annotations

import numpy as np

from .. import graph as g
from ..distributions.warp import Warp
from ..graph import Array
from ..graph.special import expit, log_expit

KNOT_COUNTS = (1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 64, 96)
FINE_FROM, OUTER_KNOTS = 9, 2
WIDTH = 0.7  # of a ramp's bend, in spacings of the knots
STIFFNESS = 10  # times the least error: the cost of a bend as large as the mean slope, or sparse draws leave spikes
MIN_SLOPE = 1e-5  # times the mean slope: keeps the density above 0 between modes
SLOPE_CHECKS = (2, 32)  # in each gap between points: where the slope is held up, and where it is then verified
TAIL_SHARE = 0.15  # of the range of the scores, at each end, whose slope is continued outwards
TAIL_REACH = np.array([0.3, 1, 3, 10])  # where that is asked for, in ranges of the coordinate
TAIL_SLACK = 0.25
GRADING_ROUNDS, MAX_GROWTH = 10, 1.6


def graded(v: Array) -> Array:
    """Sorted points with more added wherever the spacing jumps, as it does between modes."""
    for _ in range(GRADING_ROUNDS if len(v) > 2 else 0):
        gaps = np.diff(v)
        neighbours = np.minimum(np.append(gaps[1:], np.inf), np.insert(gaps[:-1], 0, np.inf))
        v = np.union1d(v, (v[:-1] + gaps / 2)[gaps > MAX_GROWTH * neighbours])
    return v


def fit_warp(v: Array, scores: Array, errors: Array) -> Warp:
    """The warp with fewest knots that passes within `errors` of the scores, or failing that the closest."""
    table = np.hstack(
        [_continued(v, scores, errors, -1)[:, ::-1], [v, scores, errors], _continued(v, scores, errors, 1)]
    )
    best: tuple[float, Warp] | None = None
    for count in KNOT_COUNTS:
        edges = _subdivided(v, 2 * count)
        if count >= FINE_FROM:  # knots past the ends let a steep tail straighten out there, and not among the points
            further = np.arange(1, 2 * OUTER_KNOTS + 1)
            edges = np.concatenate(
                [v[0] - (edges[1] - v[0]) * further[::-1], edges, v[-1] + (v[-1] - edges[-2]) * further]
            )
        warp = _closest(table, edges[1::2], 1 / (WIDTH * np.diff(edges[::2])), np.ptp(scores) / np.ptp(v))
        worst = float(np.max(np.abs(warp.score(g.wrap(v)).value - scores) / errors))
        best = (worst, warp) if best is None or worst < best[0] else best
        if worst < 1 or count > len(v):
            break
    assert best is not None
    return best[1]


def _subdivided(v: Array, gaps: int) -> Array:
    """Points with that many gaps, which are dense where `v` is."""
    return np.interp(np.linspace(0, len(v) - 1, gaps + 1), np.arange(len(v)), v)


def _closest(table: Array, knots: Array, rates: Array, mean_slope: float) -> Warp:
    """By least squares, with the slope kept above 0. Coordinates are centred, and each ramp is scaled to slope 1."""
    v, scores, errors = table
    origin, floor = knots.mean(), MIN_SLOPE * mean_slope
    basis = np.column_stack([np.ones(len(v)), v - origin, -log_expit(rates * (knots - v[:, None])) / rates])
    span = np.union1d(v, knots)
    held, verified = (
        np.column_stack([np.zeros(len(x)), np.ones(len(x)), expit(rates * (x[:, None] - knots))])
        for x in (_subdivided(span, checks * (len(span) - 1)) for checks in SLOPE_CHECKS)
    )
    design = np.vstack([basis / errors[:, None], STIFFNESS * errors.min() / mean_slope * np.eye(len(basis.T))[2:]])
    sizes = _least_squares_above(design, np.append(scores / errors, np.zeros(len(knots))), held, floor)
    sizes[1] += max(floor - (verified @ sizes).min(), 0)
    return Warp(*map(g.wrap, (sizes[0] - sizes[1] * origin, sizes[1], knots, rates, sizes[2:] / rates)))


def _least_squares_above(design: Array, wanted: Array, limited: Array, floor: float) -> Array:
    """Least squares subject to `limited @ x >= floor`, through its dual (Lawson and Hanson, 1974, chapter 23)."""
    inverse = np.linalg.pinv(np.linalg.qr(design, mode="r"))
    free = inverse @ ((design @ inverse).T @ wanted)
    shortfall = floor - limited @ free
    if shortfall.max() <= 0:
        return free
    from scipy.optimize import nnls

    dual = np.vstack([(limited @ inverse).T, shortfall])
    dual, last = dual / np.linalg.norm(dual, axis=0), np.eye(len(dual))[-1]
    residual = dual @ nnls(dual, last, maxiter=50 * len(shortfall))[0] - last
    return free - inverse @ residual[:-1] / residual[-1] if residual[-1] < 0 else free


def _continued(v: Array, scores: Array, errors: Array, side: int) -> Array:
    """Points past one end along the slope there, so that the tail keeps its index."""
    v, scores, errors = v[::side], scores[::side], errors[::side]
    inner = np.flatnonzero(np.abs(scores[-1] - scores) >= TAIL_SHARE * np.ptp(scores))[-1]
    distance = side * TAIL_REACH * np.ptp(v)
    rise = distance * (scores[-1] - scores[inner]) / (v[-1] - v[inner])
    return np.array([v[-1] + distance, scores[-1] + rise, errors[-1] + TAIL_SLACK * np.abs(rise)])


def stacked(warps: list[Warp]) -> Warp:
    """One warp for several coordinates. The shorter ones are padded with ramps of size 0."""
    length = max(warp.knots.size for warp in warps)

    def pad(x: Array, name: str) -> Array:
        return np.pad(x, (0, length - len(x)), "constant" if name == "ramps" else "edge") if x.ndim else x

    return Warp(*(g.wrap([pad(getattr(warp, name).value, name) for warp in warps]) for name in Warp._fields))

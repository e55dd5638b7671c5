"""The loops of the mode search: L-BFGS, and finite differences of the gradient that find their own step."""

from __future__ import annotations

import math

from ....graph import Array
from ....runtime.jit import inner, jit
from ..density import STOP, Density, copy, dot, evaluate, place

MEMORY = 12
POINT, SLOPE, TRIAL, TRIAL_SLOPE, DIRECTION, MOVES = range(6)  # rows of the workspace
CHANGES = MOVES + MEMORY
CLIMB_ROWS = CHANGES + MEMORY

SUFFICIENT_GAIN, SUFFICIENT_FLATTENING = 1e-4, 0.9  # Wolfe's conditions
MAX_TRIALS = 40
NEGLIGIBLE_GAIN = 1e-4
PATIENCE = 3  # iterations in a row with a negligible gain
PROBE_BEND = 0.1  # curvature times the squared step: about a third of a standard deviation
PROBE_SLACK = 5.0
MAX_PROBE_GROWTH = 100.0
MAX_PROBE_TRIALS = 12


@inner
def _add(out: Array, base: Array, factor: float, v: Array) -> None:
    for i in range(len(out)):
        out[i] = base[i] + factor * v[i]


@inner
def _try(density: Density, frame: Array, work: Array, direction: Array, length: float) -> float:
    """The log density a `length` along the direction, or -inf where it or its gradient is not finite."""
    _add(work[TRIAL], work[POINT], length, direction)
    log_density = evaluate(density, frame, work[TRIAL], work[TRIAL_SLOPE])
    return log_density if math.isfinite(log_density + dot(work[TRIAL_SLOPE], work[TRIAL_SLOPE])) else -math.inf


@inner
def _line_search(density: Density, frame: Array, work: Array, log_density: float) -> float:
    """Leave a higher point in TRIAL and return its log density, or else return -inf."""
    direction = work[DIRECTION]
    slope = dot(work[SLOPE], direction)
    short, long, length = 0.0, math.inf, 1.0
    for _ in range(MAX_TRIALS):
        reached = _try(density, frame, work, direction, length)
        if not reached >= log_density + SUFFICIENT_GAIN * length * slope:
            long = length
            parabola_top = slope * length / (2 * (slope * length - (reached - log_density)))
            length = (short + long) / 2 if short > 0 else length * min(max(parabola_top, 0.1), 0.5)
        elif dot(work[TRIAL_SLOPE], direction) > SUFFICIENT_FLATTENING * slope and long > 1.1 * length:
            short, length = length, min(4 * length, (length + long) / 2)
        else:
            return reached
        if density.signals[STOP]:
            break
    return _try(density, frame, work, direction, short) if short > 0 else -math.inf


@inner
def _aim(work: Array, products: Array, pairs: int, scale: float) -> None:
    """The two-loop recursion, over the latest of the pairs of moves and changes in gradient."""
    direction, oldest = work[DIRECTION], max(pairs - MEMORY, 0)
    copy(work[SLOPE], direction)
    for pair in range(pairs - 1, oldest - 1, -1):
        k = pair % MEMORY
        products[1, k] = dot(work[MOVES + k], direction) / products[0, k]
        _add(direction, direction, -products[1, k], work[CHANGES + k])
    for i in range(len(direction)):
        direction[i] *= scale
    for pair in range(oldest, pairs):
        k = pair % MEMORY
        _add(direction, direction, products[1, k] - dot(work[CHANGES + k], direction) / products[0, k], work[MOVES + k])


@jit
def climb(density: Density, frame: Array, work: Array, products: Array, limit: int) -> tuple[float, int]:
    """Move `work[POINT]` uphill for at most `limit` iterations. Returns its log density and the iterations taken.

    The point is also left in TRIAL, on the target's own scale, exactly as the density saw it.
    """
    point, slope = work[POINT], work[SLOPE]
    log_density = evaluate(density, frame, point, slope)
    log_density = log_density if log_density < math.inf else -math.inf  # rounding can give an infinite density
    scale = 1 / max(1.0, math.sqrt(dot(slope, slope)))
    pairs = idle = iterations = 0
    while iterations < limit and idle < PATIENCE:
        _aim(work, products, pairs, scale)
        if not dot(slope, work[DIRECTION]) > NEGLIGIBLE_GAIN**3:
            break
        reached = _line_search(density, frame, work, log_density)
        if reached == -math.inf or density.signals[STOP]:
            break
        _add(work[DIRECTION], work[TRIAL], -1.0, point)
        _add(slope, slope, -1.0, work[TRIAL_SLOPE])
        bend = dot(work[DIRECTION], slope)
        if bend > 0:
            k = pairs % MEMORY
            copy(work[DIRECTION], work[MOVES + k])
            copy(slope, work[CHANGES + k])
            products[0, k], scale, pairs = bend, bend / dot(slope, slope), pairs + 1
        copy(work[TRIAL], point)
        copy(work[TRIAL_SLOPE], slope)
        log_density, idle = reached, idle + 1 if reached - log_density < NEGLIGIBLE_GAIN else 0
        iterations += 1
    place(frame, point, work[TRIAL])
    return log_density, iterations


@inner
def _difference(density: Density, frame: Array, work: Array, direction: Array, length: float, out: Array) -> bool:
    """Minus the Hessian times the direction: a central difference, or a one-sided one beside a wall, if either."""
    sides = 0
    for i in range(len(out)):
        out[i] = 0.0
    for signed in (length, -length):
        if _try(density, frame, work, direction, signed) > -math.inf:
            sides += 1
            for i in range(len(out)):
                out[i] += (work[SLOPE, i] - work[TRIAL_SLOPE, i]) / signed
    for i in range(len(out)):
        out[i] /= max(sides, 1)
    return sides > 0


@jit
def probe(density: Density, frame: Array, work: Array, directions: Array, lengths: Array, products: Array) -> float:
    """Minus the Hessian at `work[POINT]` times each direction, over a length at which the density bends a little.

    `lengths` holds guesses, and then the lengths used. Returns the log density, and leaves its gradient in SLOPE.
    """
    log_density = evaluate(density, frame, work[POINT], work[SLOPE])
    for k in range(len(directions)):
        short, long, length = 0.0, math.inf, lengths[k]
        for _ in range(MAX_PROBE_TRIALS):
            if density.signals[STOP]:
                return log_density
            lengths[k], bend = length, math.inf
            if _difference(density, frame, work, directions[k], length, products[k]):
                bend = (abs(dot(products[k], directions[k])) + dot(work[SLOPE], directions[k]) ** 2) * length**2
            if PROBE_BEND / PROBE_SLACK < bend < PROBE_BEND * PROBE_SLACK:
                break
            short, long = (length, long) if bend < PROBE_BEND else (short, length)
            length *= min(max(math.sqrt(PROBE_BEND / bend), MAX_PROBE_GROWTH**-2), MAX_PROBE_GROWTH)
            if not short < length < long:
                length = math.sqrt(short * long)
    return log_density

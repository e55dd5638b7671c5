"""One step of Hamiltonian dynamics in whitened coordinates. A *state* has the rows POSITION, MOMENTUM and GRADIENT."""

from __future__ import annotations

import math

from ....graph import Array
from ....runtime.jit import inner
from ..density import STOP, Density, evaluate
from ..settings import LOOPS

POSITION, MOMENTUM, GRADIENT = range(3)
SMOOTH, REFINED, IRREVERSIBLE, WALL, DIVERGED = range(5)  # how a step went; a trajectory goes on after the first two


@inner
def leapfrog(
    density: Density, frame: Array, start: Array, end: Array, energy: float, step: float, parts: int
) -> tuple[int, float, float]:
    """Take `step` in equal parts. Returns SMOOTH, WALL or DIVERGED, and the log density and energy at the end.

    The kick is tan(h / 2) and the drift sin(h), where the usual ones are h / 2 and h. The map is as reversible and
    keeps volume as well, but it follows a standard normal exactly, so only what whitening missed costs any energy.
    """
    kick = math.tan(step / (2 * parts))
    drift = 2 * kick / (1 + kick * kick)
    y, p, gradient = end[POSITION], end[MOMENTUM], end[GRADIENT]
    lowest = highest = energy
    log_density = math.nan
    for _ in range(parts):
        old_y, old_p, old_gradient = start[POSITION], start[MOMENTUM], start[GRADIENT]
        for i in range(len(y)):
            p[i] = old_p[i] + kick * old_gradient[i]
        for i in range(len(y)):
            y[i] = old_y[i] + drift * p[i]
        log_density = evaluate(density, frame, y, gradient)
        if density.signals[STOP] or log_density == -math.inf:
            return WALL, log_density, energy
        squares = 0.0
        for i in range(len(y)):
            p[i] += kick * gradient[i]
            squares += p[i] * p[i]
        energy = squares / 2 - log_density
        if not (highest - LOOPS.energy_tolerance <= energy <= lowest + LOOPS.energy_tolerance):
            return DIVERGED, log_density, energy
        lowest, highest = min(lowest, energy), max(highest, energy)
        start = end
    return SMOOTH, log_density, energy


@inner
def advance(
    density: Density, frame: Array, start: Array, end: Array, spare: Array, energy: float, step: float
) -> tuple[int, float, float]:
    """Take `step` in the fewest of 1, 2, 4, ... parts that hold the energy steady. Returns as `leapfrog` does.

    A refined step stands only if the way back would choose the same number of parts, which keeps the chain exact
    (the idea of WALNUTS: Bou-Rabee, Carpenter, Kleppe and Liu, 2025).
    """
    for halvings in range(LOOPS.max_halvings + 1):
        outcome, log_density, new_energy = leapfrog(density, frame, start, end, energy, step, 1 << halvings)
        if outcome == SMOOTH and halvings > 0:
            for fewer in range(halvings):
                if leapfrog(density, frame, end, spare, new_energy, -step, 1 << fewer)[0] != DIVERGED:
                    return IRREVERSIBLE, log_density, new_energy
            return REFINED, log_density, new_energy
        if outcome != DIVERGED:
            break
    return outcome, log_density, new_energy

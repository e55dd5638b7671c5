"""Two exact transitions: the no-U-turn sampler, and a trajectory of fixed length for posteriors close to normal.

Both move `states[CURRENT]`, whose momentum has just been drawn, and describe the move in a row of statistics.
"""

from __future__ import annotations

import math

from ....graph import Array
from ....runtime.jit import inner
from ..density import Density, copy
from ..settings import LOOPS
from ..stream import uniform
from .integrator import DIVERGED, GRADIENT, MOMENTUM, POSITION, REFINED, SMOOTH, WALL, advance

# Slots of `states`. The leaves of a subtree take turns in those from EVEN and from ODD on, so that none is copied.
CURRENT, SAVED, CANDIDATE, SPARE, BACK, FRONT, EVEN = range(7)
ODD = EVEN + LOOPS.max_depth
SLOTS = ODD + LOOPS.max_depth

LOG_DENSITY, ENERGY, DEPTH, STEPS, STEP_SIZE, REJECTION, DIVERGING, AT_WALL, MODE, STATISTICS = range(10)


@inner
def copy_state(source: Array, out: Array) -> None:
    for row in (POSITION, MOMENTUM, GRADIENT):
        copy(source[row], out[row])


@inner
def _slot(leaf: int) -> int:
    """An even leaf opens subtrees, and is filed by its count of binary ones; an odd one by how many it closes."""
    ones, rest = 0, leaf
    while rest & 1 if leaf & 1 else rest:
        ones += rest & 1
        rest >>= 1
    return (ODD if leaf & 1 else EVEN) + ones


@inner
def _turns(first: Array, last: Array, step: float) -> bool:
    """Whether the summed momentum opposes that at either end. The positions give the sum, by the trapezoid rule."""
    at_first = at_last = 0.0
    per_step = 1 / step
    for i in range(first.shape[1]):
        p, q = first[MOMENTUM, i], last[MOMENTUM, i]
        total = (last[POSITION, i] - first[POSITION, i]) * per_step + (p + q) / 2
        at_first += total * p
        at_last += total * q
    return at_first <= 0 or at_last <= 0


@inner
def _join_turns(states: Array, ends: tuple[int, int, int, int], size: int, step: float) -> bool:
    """Whether two adjacent trees of `size` leaves turn: as a whole, or either with the nearest leaf of the other."""
    for first, last in ((ends[0], ends[3]), (ends[0], ends[2]), (ends[1], ends[3])):
        if _turns(states[first], states[last], step):
            return True
        if size == 1:
            break
    return False


@inner
def _closes_a_turn(states: Array, leaf: int, step: float) -> bool:
    """Whether any of the subtrees that end at this leaf turns."""
    size = 1
    while leaf & size:
        ends = (_slot(leaf + 1 - 2 * size), _slot(leaf - size), _slot(leaf + 1 - size), _slot(leaf))
        if _join_turns(states, ends, size, step):
            return True
        size *= 2
    return False


@inner
def _note(record: Array, outcome: int, weight: float) -> None:
    record[STEPS] += 1
    record[REJECTION] += 1 - min(weight, 1.0) if outcome == SMOOTH else outcome != WALL
    record[DIVERGING] += outcome == DIVERGED
    record[AT_WALL] += outcome == WALL


@inner
def no_u_turn(
    density: Density, frame: Array, states: Array, stream: Array, step: float, most_depth: int, record: Array
) -> None:
    """Multinomial NUTS (Hoffman and Gelman 2014; Betancourt 2017), without recursion."""
    initial = back_energy = front_energy = record[ENERGY]
    copy_state(states[CURRENT], states[BACK])
    copy_state(states[CURRENT], states[FRONT])
    total = 1.0
    for depth in range(most_depth):
        forwards = uniform(stream) < 0.5
        near, far, signed, energy = (FRONT, BACK, step, front_energy) if forwards else (BACK, FRONT, -step, back_energy)
        last, added, chosen = near, 0.0, (0.0, 0.0)
        record[DEPTH] = depth + 1
        for leaf in range(1 << depth):
            slot = _slot(leaf)
            outcome, log_density, energy = advance(
                density, frame, states[last], states[slot], states[SPARE], energy, signed
            )
            weight = math.exp(initial - energy)
            outcome = DIVERGED if outcome <= REFINED and weight == math.inf else outcome
            _note(record, outcome, weight)
            if outcome > REFINED or _closes_a_turn(states, leaf, signed):
                return
            last, added = slot, added + weight
            if uniform(stream) * added <= weight:
                copy_state(states[slot], states[CANDIDATE])
                chosen = (log_density, energy)
        if uniform(stream) * total < added:  # favours the new half, which lies further from the start
            copy_state(states[CANDIDATE], states[CURRENT])
            record[LOG_DENSITY], record[ENERGY] = chosen
        total += added
        if _join_turns(states, (far, near, EVEN, last), 1 << depth, signed):
            return
        copy_state(states[last], states[near])
        front_energy, back_energy = (energy, back_energy) if forwards else (front_energy, energy)


@inner
def fixed_length(
    density: Density, frame: Array, states: Array, stream: Array, step: float, steps: int, record: Array
) -> None:
    """Hamiltonian Monte Carlo with a Metropolis test at the end."""
    energy, last, log_density, weight = record[ENERGY], CURRENT, 0.0, 0.0
    for count in range(steps):
        slot = BACK + count % 2
        outcome, log_density, energy = advance(density, frame, states[last], states[slot], states[SPARE], energy, step)
        last, weight = slot, math.exp(record[ENERGY] - energy)
        _note(record, outcome, weight)
        if outcome > REFINED:
            return
    if uniform(stream) < weight:
        copy_state(states[last], states[CURRENT])
        record[LOG_DENSITY], record[ENERGY] = log_density, energy

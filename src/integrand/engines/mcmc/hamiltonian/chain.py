"""The loop that runs one chain."""

from __future__ import annotations

import math
from typing import NamedTuple

from ....graph import Array
from ....runtime.jit import inner, jit
from ..density import ITERATIONS, STOP, Density, copy, dot, evaluate, place
from ..settings import LOOPS
from ..stream import fill_normal, uniform
from . import trajectory as t
from .integrator import GRADIENT, MOMENTUM, POSITION
from .jumps import ModeTable, jump, share
from .trajectory import CURRENT, SAVED, SPARE, copy_state, fixed_length, no_u_turn


class Schedule(NamedTuple):
    """How a chain is to run."""

    rejection: float = 0.0  # if positive, the step size adapts towards this mean chance of rejection
    nuts_every: int = 1
    length: float = 0.0  # of the trajectories in between
    thinning: int = 1
    roams: bool = False  # between modes
    most_depth: int = LOOPS.max_depth  # of NUTS's trees


class Trace(NamedTuple):
    """A row for each draw."""

    points: Array
    gradients: Array  # in whitened coordinates; may have no rows
    statistics: Array  # zero to begin with; counts are summed over the transitions that thinning drops


@inner
def _adapted(step: float, record: Array, rejection: float, iteration: int) -> float:
    """A Robbins-Monro update of the log step size. Turns the record's REJECTION from a sum into a mean."""
    is_blocked = record[t.AT_WALL] > 0 and record[t.STEPS] == 1  # a later wall only ends a trajectory
    record[t.REJECTION] = 1 / 2 if is_blocked else record[t.REJECTION] / record[t.STEPS]
    return min(step * math.exp((rejection - record[t.REJECTION]) / (1 + rejection * iteration)), LOOPS.max_step)


@jit
def run_chain(
    density: Density,
    table: ModeTable,
    schedule: Schedule,
    step_sizes: Array,
    mode: int,
    states: Array,
    stream: Array,
    shares: Array,
    trace: Trace,
) -> None:
    """Fill the trace, from the whitened position in `states[CURRENT]`. There is a step size for each mode."""
    current, has_modes = states[CURRENT], len(shares) > 1
    log_density = evaluate(density, table.frames[mode], current[POSITION], current[GRADIENT])
    for iteration in range(len(trace.points) * schedule.thinning):
        if density.signals[STOP]:
            return
        row = iteration // schedule.thinning
        frame, record, held = table.frames[mode], trace.statistics[row], 1.0
        if has_modes:
            copy_state(current, states[SAVED])
            held = share(table, mode, current[POSITION], states[SPARE], shares)

        fill_normal(stream, current[MOMENTUM])
        record[t.LOG_DENSITY], record[t.ENERGY] = (
            log_density,
            dot(current[MOMENTUM], current[MOMENTUM]) / 2 - log_density,
        )
        jitter = 1 + LOOPS.jitter * (2 * uniform(stream) - 1)
        if iteration % schedule.nuts_every:
            steps = math.ceil(schedule.length / step_sizes[mode])
            record[t.STEP_SIZE], record[t.DEPTH] = jitter * schedule.length / steps, 0
            fixed_length(density, frame, states, stream, record[t.STEP_SIZE], steps, record)
        else:
            record[t.STEP_SIZE] = jitter * step_sizes[mode]
            no_u_turn(density, frame, states, stream, record[t.STEP_SIZE], schedule.most_depth, record)
        if schedule.rejection > 0:
            step_sizes[mode] = _adapted(step_sizes[mode], record, schedule.rejection, row)

        # The trajectory knew nothing of the mode's share of the density, so a Metropolis test brings that in.
        if has_modes and not uniform(stream) * held < share(table, mode, current[POSITION], states[SPARE], shares):
            copy_state(states[SAVED], current)
            record[t.LOG_DENSITY] = log_density
        if has_modes and schedule.roams:
            mode = jump(density, table, mode, states, stream, shares, record)
        log_density, record[t.MODE] = record[t.LOG_DENSITY], mode
        place(table.frames[mode], current[POSITION], trace.points[row])
        if len(trace.gradients):
            copy(current[GRADIENT], trace.gradients[row])
        density.signals[ITERATIONS] += 1

"""The one loop behind every sweep. It follows a table of instructions, whose operands are places in a chain's memory.

The memory starts with the point and the target's settings, and goes on with the workspaces of the kernels.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ....graph import Array
from ....runtime.calling import call_kernel
from ....runtime.jit import inner, jit
from ..density import EVALUATIONS, ITERATIONS, STOP, Density, copy
from ..hamiltonian.chain import Schedule, Trace, run_chain
from ..hamiltonian.integrator import GRADIENT, POSITION
from ..hamiltonian.jumps import ModeTable, whiten
from ..hamiltonian.trajectory import CURRENT, SPARE
from ..settings import LOOPS
from ..stream import fill_normal, uniform
from .shifts import shift
from .steps import CATEGORY, LOG_GAMMA, NORMAL, NORMAL_ABOVE
from .variates import category, log_gamma, normal_above

# An instruction is a row. Its operation is one of these or a kind of variate.
CALL, COPY, STORE, WALK, SHIFT, HAMILTONIAN = range(NORMAL_ABOVE + 1, NORMAL_ABOVE + 7)
OPERATION, SOURCE, DESTINATION, COUNT, WIDTH, ADDRESS, TABLE, RECORDS, REPEATS, COLUMNS = range(10)

# A walk has a record for each element, sorted by colour. STOP_AT is where the colour's records end.
# If it HAS_CHANCES, a jump is to each value with the chance that follows the record, and BIAS allows for that.
ELEMENT, STOP_AT, LOW, HIGH, JUMP_SHARE, HAS_CHANCES, IS_WHOLE, SCALE = range(8)
OLD_VALUE, OLD_DENSITY, NOISE, BIAS, RECORD = range(8, 13)


class Hamiltonian(NamedTuple):
    """What `run_chain` needs for the smooth block."""

    table: ModeTable
    schedule: Schedule
    step_sizes: Array
    states: Array
    shares: Array
    trace: Trace
    order: Array  # the place in memory of each input of the density


@inner
def _propose(record: Array, value: float, stream: Array) -> float:
    """NOISE is left at 0 unless it was a step that the scale set."""
    noise, jumps = record[NOISE : NOISE + 1], uniform(stream) < record[JUMP_SHARE]
    noise[0], record[BIAS] = 0, 1
    if jumps and record[HAS_CHANCES]:
        chances = record[RECORD : RECORD + int(record[HIGH] - record[LOW]) + 1]
        moved = record[LOW] + category(stream, chances)
        record[BIAS] = chances[int(moved - record[LOW])] / chances[int(value - record[LOW])]
    elif jumps:
        other = record[LOW] + math.floor(uniform(stream) * (record[HIGH] - record[LOW]))
        stays = uniform(stream) <= LOOPS.leap_share  # or even odds would alternate
        moved = value if stays else other + (other >= value)
    else:
        fill_normal(stream, noise)
        step = record[SCALE] * noise[0]
        if not record[IS_WHOLE] and record[SCALE] < 1 and uniform(stream) < LOOPS.leap_share:
            step, noise[0] = noise[0], 0
        moved = value + (math.copysign(math.ceil(abs(step)), step) if record[IS_WHOLE] else step)
    return moved if record[LOW] <= moved <= record[HIGH] else value


@inner
def _settle(record: Array, own: Array, log_density: float, stream: Array, gain: float) -> None:
    """Accept or undo a proposal, and tune the scale. From a density of zero, any move is welcome."""
    element = int(record[ELEMENT])
    has_moved = own[element] != record[OLD_VALUE]
    is_lost = not record[OLD_DENSITY] > -math.inf
    is_accepted = is_lost or uniform(stream) * record[BIAS] < math.exp(log_density - record[OLD_DENSITY])
    if is_accepted:
        record[OLD_DENSITY] = log_density
    else:
        own[element] = record[OLD_VALUE]
    if gain > 0 and record[NOISE] != 0 and record[OLD_DENSITY] > -math.inf:
        scale = record[SCALE] * math.exp(gain * ((is_accepted and has_moved) - LOOPS.acceptance))
        record[SCALE] = max(scale, record[IS_WHOLE] / 2)


@inner
def _walk(row: Array, memory: Array, stream: Array, gain: float) -> None:
    own, log_densities, records = memory[row[DESTINATION] :], memory[row[SOURCE] :], memory[row[RECORDS] :]
    stride, first, known = int(row[WIDTH] > 1), 0, math.nan
    while first < row[COUNT]:
        stop = int(records[first * RECORD + STOP_AT])
        if stride or not first:
            call_kernel(row[ADDRESS], own, row[TABLE])
            known = log_densities[0]
        for k in range(first * RECORD, stop * RECORD, RECORD):
            records[k + OLD_DENSITY] = log_densities[int(records[k + ELEMENT])] if stride else known
        for _ in range(row[REPEATS]):
            for k in range(first * RECORD, stop * RECORD, RECORD):
                element = int(records[k + ELEMENT])
                records[k + OLD_VALUE] = own[element]
                own[element] = _propose(records[k:], own[element], stream)
            call_kernel(row[ADDRESS], own, row[TABLE])
            for k in range(first * RECORD, stop * RECORD, RECORD):
                _settle(records[k:], own, log_densities[stride * int(records[k + ELEMENT])], stream, gain)
        first, known = stop, records[first * RECORD + OLD_DENSITY]


@inner
def _execute(row: Array, memory: Array, stream: Array, gain: float) -> None:
    operation, count, width = row[OPERATION], row[COUNT], row[WIDTH]
    source, out = memory[row[SOURCE] :], memory[row[DESTINATION] :]
    if operation == CALL:
        call_kernel(row[ADDRESS], out, row[TABLE])
    elif operation == COPY:
        copy(source[:count], out)
    elif operation == STORE:  # where there is no conditional, as at an impossible start, the old values stay
        for i in range(count):
            out[i] = source[i] if math.isfinite(source[i]) else out[i]
    elif operation == WALK:
        _walk(row, memory, stream, gain)
    elif operation == SHIFT:
        shift(memory[row[RECORDS] :], memory[:count], out, source, row[ADDRESS], row[TABLE], stream)
    elif operation == NORMAL:
        fill_normal(stream, out[:count])
    elif operation == LOG_GAMMA:
        for i in range(count):
            out[i] = log_gamma(stream, source[i], out[i : i + 1])
    elif operation == CATEGORY:
        for i in range(count):
            out[i] = category(stream, source[i * width : (i + 1) * width])
    elif operation == NORMAL_ABOVE:
        for i in range(count):
            out[i] = normal_above(stream, source[i], out[i : i + 1])


@inner
def _trajectory(block: Hamiltonian, density: Density, memory: Array, stream: Array, draw: int) -> None:
    whole, order = block.trace, block.order
    trace = Trace(whole.points[draw : draw + 1], whole.gradients[draw : draw + 1], whole.statistics[draw : draw + 1])
    for i in range(len(order)):
        density.workspace[i] = memory[order[i]]
    spare = block.states[SPARE]
    copy(density.workspace[: spare.shape[1]], spare[POSITION])  # other steps may have moved the block
    whiten(block.table.inverses[0], spare)
    copy(spare[GRADIENT], block.states[CURRENT, POSITION])
    run_chain(density, block.table, block.schedule, block.step_sizes, 0, block.states, stream, block.shares, trace)
    density.signals[ITERATIONS] -= 1  # the sweep is what counts
    for i in range(trace.points.shape[1]):
        memory[order[i]] = trace.points[0, i]


@jit
def run_sweeps(
    program: Array,
    memory: Array,
    stream: Array,
    gain: float,
    thinning: int,
    density: Density,
    block: Hamiltonian | None,
    kept: Array,
) -> None:
    """Fill each row of `kept` from the start of the memory. Without a block, NUTS is not even compiled."""
    for sweep in range(len(kept) * thinning):
        if density.signals[STOP]:
            return
        for row in program:
            if row[OPERATION] != HAMILTONIAN:
                _execute(row, memory, stream, gain)
            elif block is not None:
                _trajectory(block, density, memory, stream, sweep // thinning)
        if (sweep + 1) % thinning == 0:
            copy(memory[: kept.shape[1]], kept[sweep // thinning])
        density.signals[ITERATIONS] += 1
        density.signals[EVALUATIONS] += 1

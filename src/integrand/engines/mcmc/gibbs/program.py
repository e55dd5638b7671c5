"""From the steps of a sweep to kernels, a table of instructions, and the layout of a chain's memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .... import graph as g
from ....codegen import Kernel, compile_kernel
from ....codegen.memory import aligned_zeros
from ....graph import Array, Expr
from ....numerics.target import Block
from ..costs import graph_cost
from ..settings import CACHE_LINE, LOOPS, Costs, Gibbs
from . import loop
from .shifts import aim, shift_table
from .steps import Draw, Sweep, Walk


def hoisted(outputs: Sequence[Expr], moving: Sequence[Expr]) -> list[Expr]:
    """The largest subexpressions that stay put while `moving` changes. A step computes them once."""
    active = g.dependents(outputs, moving)
    still = [x for x in [*outputs, *(arg for node in active for arg in node.args)] if x not in active]
    return list(dict.fromkeys(x if x.compact is None else x.compact for x in still if not x.is_constant))


def step_cost(step: Draw | Walk) -> tuple[float, float]:
    """In rough nanoseconds: what is paid once in a sweep, and what each repeat adds."""
    if isinstance(step, Draw):
        parameters = [variate.parameter for variate in step.variates if variate.parameter is not None]
        work = graph_cost([*parameters, *(value for _, value in step.values)])
        return work + 2 * Costs.call + Costs.number * sum(variate.variable.size for variate in step.variates), 0.0
    still = graph_cost(hoisted([step.density], [step.own]))
    passes = (step.colours.max() + 1) * (graph_cost([step.density]) - still + Costs.call)
    return still + Costs.call, float(passes + Costs.number * step.own.size)


class Program:
    """`rows` are the instructions, and `is_discrete` marks those of steps that move discrete unknowns."""

    def __init__(self, sweep: Sweep, shared: list[Expr], other_cost: float) -> None:
        self._inputs = [sweep.target.point, *sweep.target.settings]
        self.state_size = sum(x.size for x in self._inputs)
        self._size = self.state_size + sum(x.size for x in shared)
        self._kernels: list[Kernel] = []  # their code lives as long as they do
        self._records: list[tuple[int, Array]] = []
        self._rows: list[Array] = []
        self._scanned: list[tuple[Kernel, int, int]] = []  # walks on one number: the kernel, its place and the record's
        costs = [step_cost(step) for step in sweep.steps]
        marks: list[bool] = []
        least, self.cost = other_cost + sum(map(sum, costs)), 0.0
        for step, (once, each) in zip(sweep.steps, costs, strict=True):
            if isinstance(step, Draw):
                self._add_draw(step)
            else:
                repeats = int(np.clip(least / (len(costs) + 1) / each, 1, Gibbs.repeats))
                self._add_walk(step, repeats)
                self.cost += repeats * each
            self.cost += once
            marks += [step.is_discrete] * (len(self._rows) - len(marks))
        self.shifts = shift_table(sweep)
        if self.shifts is not None:
            self._add_shifts(sweep.target.log_density, self.shifts)
            marks += [True] * (len(self._rows) - len(marks))
        if shared:  # a trajectory finds these just after the state
            self._emit(loop.COPY, self._at_the_state(shared), self.state_size, sum(x.size for x in shared))
            self.cost += graph_cost(shared) + Costs.call
        self._emit(loop.HAMILTONIAN)
        self.rows, self.is_discrete = np.array(self._rows), np.array(marks + [False] * (len(self._rows) - len(marks)))

    def memory(self, point: Array) -> Array:
        memory = aligned_zeros(self._size)
        memory[: len(point)] = point
        for start, records in self._records:
            memory[start : start + records.size] = records.ravel()
        return memory

    def aim_shifts(self, draws: Array, blocks: Sequence[Block], memories: Sequence[Array]) -> None:
        if self.shifts is not None:
            aim(self.shifts, draws, blocks)
            for memory in memories:
                memory[self._shifts_at :][: self.shifts.size] = self.shifts.ravel()

    def aim_jumps(self, memories: Sequence[Array]) -> None:
        """Let a whole number jump to where the chains' full conditionals have mass: `rival_change_points`."""
        for kernel, start, place in self._scanned:
            values = np.arange(memories[0][place + loop.LOW], memories[0][place + loop.HIGH] + 1)
            logs = np.empty((len(memories), len(values), 1))
            for memory, own in zip(memories, logs, strict=True):
                rows = np.tile(memory[start : start + kernel.input_size], (len(values), 1))
                rows[:, 0] = values
                kernel.at_each(rows, own, kernel.workspace())
            roots = np.nan_to_num(np.exp((logs - np.fmax.reduce(logs, 1, keepdims=True)) / 2)).sum(axis=(0, 2))
            chances = roots + (LOOPS.leap_share * roots.sum() or 1) / len(values)
            for memory in memories:
                memory[place + np.array([loop.JUMP_SHARE, loop.HAS_CHANCES])] = 0.5, True
                memory[place + loop.RECORD :][: len(values)] = chances / chances.sum()

    def _reserve(self, size: int) -> int:
        start = -(-self._size // CACHE_LINE) * CACHE_LINE
        self._size = start + size
        return start

    def _kernel(self, outputs: Sequence[Expr], inputs: Sequence[Expr]) -> tuple[Kernel, int]:
        self._kernels.append(kernel := compile_kernel(outputs, inputs))
        return kernel, self._reserve(kernel.workspace_size)

    def _emit(self, *columns: int) -> None:
        self._rows.append(np.array([*columns, *[0] * (loop.COLUMNS - len(columns))], np.int64))

    def _call(self, kernel: Kernel, start: int) -> None:
        self._emit(loop.CALL, 0, start, 0, 0, kernel.address, kernel.table.ctypes.data)

    def _at_the_state(self, outputs: Sequence[Expr]) -> int:
        """Compute the outputs from the chain's state. Returns their place."""
        kernel, start = self._kernel(outputs, self._inputs)
        self._emit(loop.COPY, 0, start, self.state_size)
        self._call(kernel, start)
        return start + kernel.output_offset

    def _prepare(self, outputs: list[Expr], moving: list[Expr], parameters: list[Expr]) -> tuple[Kernel, int, int]:
        """A kernel for the outputs with all inputs but `moving` filled in, its place, and that of the parameters."""
        still = hoisted(outputs, moving)
        kernel, start = self._kernel(outputs, [*moving, *still])
        if not still and not parameters:
            return kernel, start, 0
        place, count = self._at_the_state([*still, *parameters]), sum(x.size for x in still)
        self._emit(loop.COPY, place, start + kernel.input_size - count, count)
        return kernel, start, place + count

    def _add_draw(self, draw: Draw) -> None:
        parameters = [variate.parameter for variate in draw.variates if variate.parameter is not None]
        moving = [variate.variable for variate in draw.variates]
        kernel, start, source = self._prepare([value for _, value in draw.values], moving, parameters)
        place = start
        for variate in draw.variates:
            count, used = variate.variable.size, 0 if variate.parameter is None else variate.parameter.size
            self._emit(variate.kind, source, place, count, used // max(count, 1))
            source, place = source + used, place + count
        self._call(kernel, start)
        place = start + kernel.output_offset
        for span, value in draw.values:
            self._emit(loop.STORE, place, span.start, value.size)
            place += value.size

    def _add_shifts(self, log_density: Expr, table: Array) -> None:
        (kernel, start), self._shifts_at = self._kernel([log_density], self._inputs), self._reserve(table.size)
        self._records.append((self._shifts_at, table))
        code = kernel.address, kernel.table.ctypes.data
        self._emit(loop.COPY, 0, start, self.state_size)
        self._emit(loop.SHIFT, start + kernel.output_offset, start, table.shape[1], 0, *code, self._shifts_at)
        self.cost += len(table) * (graph_cost([log_density]) + Costs.call + Costs.number * table.shape[1])

    def _add_walk(self, walk: Walk, repeats: int) -> None:
        kernel, start, _ = self._prepare([walk.density], [walk.own], [])
        count, order = walk.own.size, np.argsort(walk.colours, kind="stable")
        records = np.zeros((count, loop.RECORD))
        low, high = (np.broadcast_to(end, walk.own.shape).ravel()[order] for end in walk.ends or (-np.inf, np.inf))
        records[:, loop.ELEMENT], records[:, loop.LOW], records[:, loop.HIGH] = order, low, high
        records[:, loop.STOP_AT] = np.searchsorted(walk.colours[order], walk.colours[order], "right")
        records[:, [loop.JUMP_SHARE, loop.IS_WHOLE, loop.SCALE]] = walk.jump_share, walk.is_discrete, 1
        is_scanned = count == 1 and Gibbs.few_values < (values := high[0] - low[0] + 1) <= Gibbs.scanned_values
        self._records.append((place := self._reserve(records.size + (int(values) if is_scanned else 0)), records))
        self._scanned += [(kernel, start, place)] * bool(is_scanned)
        code = kernel.address, kernel.table.ctypes.data
        self._emit(loop.COPY, walk.coordinates.start, start, count)
        self._emit(loop.WALK, start + kernel.output_offset, start, count, walk.density.size, *code, place, repeats)
        self._emit(loop.COPY, start, walk.coordinates.start, count)

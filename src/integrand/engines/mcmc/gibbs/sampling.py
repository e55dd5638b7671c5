"""Sweeps as a `Sampler`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from .... import graph as g
from ....graph import Array
from ....numerics.starts import NoStartError
from ....numerics.target import Block, Target
from ....runtime.errors import listed
from ...subsets import Subsets
from ..adaptation.warmup import Effort, chains_agree
from ..costs import WHITENED_STEPS
from ..driver import Chains, Run, Sampler, drive, extended
from ..hamiltonian.chain import Trace
from ..hamiltonian.running import empty_trace, named_statistics
from ..pool import Pool, open_pool
from ..settings import CHAINS, Budgets, Warmup
from ..tails import likeliest_tails
from .loop import HAMILTONIAN, OPERATION, run_sweeps
from .program import Program
from .smooth import Conditional, SmoothBlock, conditional
from .starts import log_densities, starts
from .steps import Sweep, Walk
from .subsets import sample_models


def sample(sweep: Sweep, draws: int, seed: int, threads: int | None, share: float = 1.0) -> Chains:
    """Draw from the sweep's target. A fit that fails its checks is returned with its problems."""
    smooth = conditional(sweep)
    with open_pool(smooth, threads) as pool:
        chains = drive(Sweeper(sweep, smooth, pool, seed), draws, share)
    return chains if smooth.dimension else replace(chains, statistics={"diverging": chains.statistics["diverging"]})


def precompile() -> None:
    """Compile the sweep with and without NUTS, and the search over subsets, by small fits."""
    x, own = g.variable("x", (2,)), g.variable("own", (1,))
    target = Target(x, -g.square(x).sum(), (Block("x", slice(0, 2), x),), np.zeros(2))
    walks = [Walk(slice(k, k + 1), own, -g.square(own), np.zeros(1, int)) for k in range(2)]
    for count in (1, 2):
        sample(Sweep(target, tuple(walks[:count]), np.arange(count, 2)), 4, 0, 1)
    sample_models(Subsets(np.eye(3), np.zeros(3), 1.0, 1.0, np.zeros(2)), 4, 0)


class Sweeper(Sampler):
    """Four chains, each with its own memory."""

    can_extend = True
    last: tuple[Array, Array]  # the kept coordinates and the statistics of the last run

    def __init__(self, sweep: Sweep, smooth: Conditional, pool: Pool, seed: int) -> None:
        super().__init__(pool, seed)
        self.sweep = sweep
        self.target, self.block = sweep.target, SmoothBlock(smooth, pool) if smooth.dimension else None
        smooth_cost = pool.cost(WHITENED_STEPS, self.block.region.metric) if self.block else 0.0
        self.program = Program(sweep, smooth.shared, smooth_cost)
        self.evaluations = 1.0 + WHITENED_STEPS * bool(self.block)  # a sweep counts as one
        self.evaluation_cost = (self.program.cost + smooth_cost) / self.evaluations
        self.blocks = sweep.kept
        self.discrete = [block.name for block in self.blocks if block.integer_range is not None]
        self.memories = [self.program.memory(point) for point in starts(sweep, self.rng)]
        self.sweeps, self.started_apart, self.modes = 0, True, 1

    def warm_up(self, effort: Effort) -> None:
        rows = self.program.rows
        if not effort.is_retry and self.sweep.modes:
            self.run(rows[self.program.is_discrete], 1, effort.first_window, "Warming up")
        elif not effort.is_retry:
            self._repair(effort)
            self._tune(rows[~self.program.is_discrete], effort.first_window, effort)  # or components would empty
            self.modes = self.block.spread_over_modes(self.memories, self.rng) if self.block else 1
        for window in effort.windows:
            if self._tune(rows, window, effort) and window >= Budgets.growth * Warmup.first_window:
                break
        self.program.aim_jumps(self.memories)

    def draw(self, length: int, effort: Effort) -> Run:
        old = length // 2 * effort.extends
        kept, (_, _, statistics) = self.run(self.program.rows, length - old, effort.thinning, "Sampling")
        if old:
            kept, statistics = extended(self.last[0], old, kept), extended(self.last[1], old, statistics)
        self.last = kept, statistics
        kept = kept if self.program.shifts is None else kept.copy()
        values = (self.sweep.relabel or dict)(self._values(kept))
        for block in self.blocks if self.program.shifts is not None else ():
            if block.support is not None:  # a ridge of counts is short in the log of their rate, but decides its mean
                kept[..., block.coordinates] = values[block.name].reshape(CHAINS, length, -1)
        notes = [f"The {CHAINS} chains each warmed up for {self.sweeps:,} sweeps."]
        if self.modes > 1:
            notes.append(f"A search found {self.modes} modes of the continuous unknowns, and chains started in each.")
        frozen = [x for x in self.discrete if not self.started_apart and not np.ptp(values[x], axis=(0, 1)).all()]
        self.is_hopeless = bool(frozen) and effort.is_retry
        fault = (
            f"Only one start was found for {listed(frozen)}, and some elements never left it, so other values may be "
            "out of reach. Write the model so that one element can change at a time, with no constraint that ties them."
        )
        return Run(
            values,
            named_statistics(statistics),
            [] if self.sweep.relabel else likeliest_tails(kept, self.blocks),
            faults=[fault] * bool(frozen),
            notes=notes,
        )

    def run(
        self, rows: Array, count: int, thinning: int, stage: str, gain: float = 0.0, rejection: float = 0.0
    ) -> tuple[Array, Trace]:
        """The kept coordinates, and the trace of the smooth block. `gain` and `rejection` switch tuning on."""
        pool, kept = self.pool, np.empty((CHAINS, count, self.blocks[-1].coordinates.stop))
        trace, sweeps, before = empty_trace(pool, count, rejection > 0), CHAINS * count * thinning, pool.evaluations

        def advance(chain: int) -> None:
            memory, own = self.memories[chain], Trace(*(x[chain] for x in trace))
            block = self.block.for_chain(own, rejection) if self.block else None
            run_sweeps(rows, memory, self.streams[chain], gain, thinning, pool.density(), block, kept[chain])

        pool.begin(stage, sweeps)
        pool.map(advance, range(CHAINS), sweeps * self.evaluations * self.evaluation_cost)
        self.evaluations = (pool.evaluations - before) / sweeps
        return kept, trace

    def _repair(self, effort: Effort) -> None:
        """Let chains that start at a density of zero wander out of it, or else join one that did."""
        rows, size = self.program.rows, self.target.dimension
        for window in [*effort.windows, 0]:
            is_sound = log_densities(self.target, np.array([x[:size] for x in self.memories])) > -np.inf
            if is_sound.all() or not window:
                break
            self.run(rows[rows[:, OPERATION] != HAMILTONIAN], 1, window, "Searching for a start")
        if not is_sound.any():
            raise NoStartError("The posterior density is zero wherever the chains went.", self.target.start)
        self.started_apart = bool(is_sound.sum() > 1)
        for chain in np.flatnonzero(~is_sound):
            self.memories[chain][:] = self.memories[int(np.argmax(is_sound))]

    def _tune(self, rows: Array, window: int, effort: Effort) -> bool:
        """One window of warm-up, and whether it was enough. NUTS cannot thin while it is tuned, so that comes first."""
        gain = 1 / math.sqrt(window * effort.thinning)
        kept, trace = self.run(rows, window, 1, "Warming up", gain, effort.rejection)
        is_settled = not self.block or self.block.adapt(trace, self.memories, effort)
        self.sweeps += window
        if effort.thinning > 1:
            window = min(window, Budgets.growth * Warmup.first_window)  # the failed run has done most of the work
            kept = self.run(rows, window, effort.thinning, "Warming up", gain)[0]
            self.sweeps += window * effort.thinning
        self.program.aim_shifts(kept[:, window // 4 :], self.blocks, self.memories)
        moving = [block.coordinates for block in self.blocks if block.integer_range is None]
        return is_settled and all(chains_agree(kept[:, window // 4 :, span]) for span in moving)

    def _values(self, points: Array) -> dict[str, Array]:
        point, kept = self.target.point, g.variable("kept", points.shape[2:])
        whole = kept if kept.size == point.size else g.scatter(point.shape, [(kept, g.positions(kept.shape))])
        outputs = g.substitute([block.value for block in self.blocks], {point: whole})
        settings = self.block.centring.settings[:-1] if self.block else []  # the last is the held coordinates
        results = g.Evaluator(outputs, [kept, *self.target.settings])(points.reshape(-1, kept.size), *settings)
        return {b.name: x.reshape(*points.shape[:2], *x.shape[1:]) for b, x in zip(self.blocks, results, strict=True)}

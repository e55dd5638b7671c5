"""NUTS as a `Sampler`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from .... import graph as g
from ....graph import Array
from ....numerics import batches
from ....numerics.surface import Mode
from ....numerics.target import Block, Target
from ....runtime.errors import listed
from ...protocol import UNCONSTRAINED
from ..adaptation.centring import Centring
from ..adaptation.metric import Metric
from ..adaptation.warmup import Effort, resume, warm_up
from ..adaptation.warp import Warp, fitted_warp, tail_warp
from ..checks import Diagnostics, check
from ..diagnostics import ess_mean
from ..driver import Chains, Geometry, Run, Sampler, drive, extended
from ..hamiltonian.chain import Schedule, Trace
from ..hamiltonian.running import Region, masses, named_statistics, run
from ..hamiltonian.trajectory import AT_WALL, LOG_DENSITY, MODE
from ..pool import Pool, open_pool
from ..search.surface import Compiled, survey
from ..settings import CHAINS, Budgets, Costs, Gates, Nuts, Tails, Warmup
from ..tails import likeliest_tails
from . import faults
from .regions import choose_regions, settle_in
from .ridges import missed_ridges

# It is shown the first mode, then all the notable ones if there are several, and may raise to call the fit off. Each
# comes as a function that gives the unknowns' values at the mode and at draws about it.
Watcher = Callable[[list[Callable[[], dict[str, Array]]]], None]


def sample(
    target: Target, draws: int, seed: int, threads: int | None, watcher: Watcher | None = None, share: float = 1.0
) -> Chains:
    """Draw from the target. A fit that fails its checks is returned with its problems."""
    with open_pool(target, threads) as pool:
        sampler = NoUTurn(target, pool, seed, watcher)
        sampler.start(target)
        return drive(sampler, draws, share)


def precompile() -> None:
    """Compile every loop, by a small fit."""
    x = g.variable("x", (2,))
    sample(Target(x, -g.square(x).sum(), (Block("x", slice(0, 2), x),), np.zeros(2)), 4, 0, 1)
    ess_mean(np.eye(4))


def _joined(earlier: Trace, kept: int, later: Trace) -> Trace:
    points, statistics = (
        extended(earlier.points, kept, later.points),
        extended(earlier.statistics, kept, later.statistics),
    )
    return later._replace(points=points, statistics=statistics)


class NoUTurn(Sampler):
    """Hamiltonian trajectories within each region of the posterior, and jumps between the regions."""

    trace: Trace  # of the last run

    def __init__(self, target: Target, pool: Pool, seed: int, watcher: Watcher | None) -> None:
        super().__init__(pool, seed)
        self.seed, self.watcher = seed, watcher
        self.target, self.centring, self.has_restarted = target, Centring(target, pool), False
        self.warped = np.zeros(target.dimension, bool)

    def start(self, target: Target) -> None:
        """Search for modes, and place the chains in them."""
        self.found = found = survey(target, self.pool, self.centring, self.rng, lambda mode: self._show([mode]))
        if len(found.modes) > 1:
            floor = found.modes[0].log_mass + 2 * math.log(Gates.rare) if found.is_complete else -math.inf
            # Sweeps start in only the first few, and the rank of an irregular mode is a guess.
            ranked = [found.modes[0], *sorted(found.modes[1:], key=lambda mode: not mode.is_regular)]
            self._show([mode for mode in ranked if mode.log_mass + mode.doubt > floor])
        self.searched_settings = self.pool.settings.copy()
        self.regions = choose_regions(self.pool, self.streams, found, self.centring, self.rng)
        self.modes = self.regions.copy()  # any further regions lie along ridges
        self.evaluation_cost = self.pool.cost(1, self.regions[0].metric)
        self.incurable = faults.endless_ridge(target, self.regions) or faults.too_many_modes(
            target, found, self.regions
        )
        self.is_hopeless = bool(self.incurable)

    def _show(self, modes: list[Mode[Metric]]) -> None:
        def about(mode: Mode[Metric]) -> dict[str, Array]:
            y = self.rng.standard_normal((Warmup.first_window, self.pool.dimension))
            y[0] = 0
            return self._values(mode.gaussian.place(y / 2))

        if self.watcher:
            self.watcher([partial(about, mode) for mode in modes])

    def warm_up(self, effort: Effort) -> None:
        regions, most = self.regions, effort.first_window if self.is_hopeless else Warmup.last_window
        centring = self.centring if len(regions) == 1 else None  # regions share the settings, so none may move them
        if self.can_extend and len(regions) == 1:
            resume(self.pool, self.streams, regions[0], self.trace.points, effort, self.centring)
        else:
            for mode in range(len(regions)):
                warm_up(self.pool, self.streams, regions, mode, effort, centring, most)
        self.evaluations = float(masses(regions) @ [region.evaluations for region in regions])
        self.is_near_normal = all(region.is_whitened and region.residual < Nuts.normal_residual for region in regions)
        is_rough = max(region.residual for region in regions) > Nuts.rough_residual
        self.cheap_run = 0 if self.is_near_normal else Budgets.cheap_rough_run if is_rough else Budgets.cheap_run

    def draw(self, length: int, effort: Effort) -> Run:
        """The chains start in different regions, so that R-hat tells if they cannot move between them."""
        regions, schedule = self.regions, Schedule(thinning=effort.thinning, roams=True)
        if not effort.is_retry and all(region.is_whitened for region in regions):
            schedule = schedule._replace(nuts_every=Nuts.nuts_every << self.is_near_normal, length=Nuts.fixed_length)
        self.was_hasty = schedule.nuts_every > 1
        burn_in, starts = Warmup.first_window * (len(regions) > 1), [k % len(regions) for k in range(CHAINS)]
        kept = length // 2 * effort.extends
        self.pool.begin("Sampling", CHAINS * (burn_in + length - kept) * schedule.thinning)
        whole = run(self.pool, self.streams, regions, starts, schedule, burn_in + length - kept)
        trace = Trace(*(x[:, burn_in:] for x in whole))
        self.trace = points, _, statistics = _joined(self.trace, kept, trace) if kept else trace
        values, modes = self._values(points), statistics[..., MODE].astype(int)
        found = [
            self.incurable or faults.endless_ridge(self.target, self.modes),
            faults.stuck(self.target, points),
            faults.neglected_mode(self.target, self.modes, modes[modes < len(self.modes)]),
            faults.overflow(values, statistics[..., AT_WALL].sum()),
        ]
        values |= self._rounded_coordinates(points, values)
        hidden, notes = dict[str, Array](), list(self._notes(modes, schedule))
        self.tails = likeliest_tails(points, self.target.blocks)
        result = Run(values, named_statistics(statistics), self.tails, hidden, list(filter(None, found)), notes=notes)
        if len(self.modes) == 1:
            region, some = regions[0], points[:, :: math.isqrt(length)].reshape(-1, self.pool.dimension)
            region.points = points[:, -1].copy() if len(regions) == 1 else region.points
            return replace(result, geometry=Geometry(self.target, self.pool.settings, region.metric, region.step, some))
        hidden |= {f"the share of mode {k + 1}": (modes == k).astype(float) for k in range(len(self.modes))}
        if not self.is_hopeless:
            result.faults.extend(self._slow_within_a_mode(schedule._replace(roams=False), length))
            result.advice.append(faults.several_modes(self.target, self.modes))
        return result

    @contextmanager
    def rival(self, figures: Diagnostics) -> Iterator[Sampler | None]:
        if len(self.regions) > 1 or self._has_risen() or not (warp := self._warp(figures)):
            yield None
            return
        target = self.target.mapped(warp.columns, warp.place, warp.inverse)
        with open_pool(target, self.pool.threads, self.pool.progress) as pool:
            rival = NoUTurn(target, pool, self.seed + 1, None)
            rival._take_over(self, warp)
            yield rival

    def _warp(self, figures: Diagnostics) -> Warp | None:
        """No curve is fitted to chains that stayed apart, or that need only to run on."""
        draws = self.trace.points.reshape(-1, self.pool.dimension)
        return tail_warp(self.target, self.pool.log_densities, draws) or (
            None if figures.is_stuck or figures.is_near else fitted_warp(self.target, draws)
        )

    def _take_over(self, failed: NoUTurn, warp: Warp) -> None:
        """Start from the draws of a failed run, and with no search, which would find the warp's own little modes."""
        points, self.warped[:] = failed.trace.points.copy(), failed.warped
        points[..., warp.columns], self.warped[warp.columns] = warp.inverse(points[..., warp.columns]), True
        self.trace, self.can_extend, self.has_restarted = failed.trace._replace(points=points), True, True
        self.found, self.searched_settings, self.incurable = failed.found, failed.searched_settings, None
        self.pool.settings[:], self.pool.attempt = failed.pool.settings, failed.pool.attempt + 1
        metric = Metric.diagonal(points.mean(axis=(0, 1)), points.std(axis=(0, 1)))
        self.regions = [Region(metric, 0, points[:, -1], failed.regions[0].is_dense)]
        self.modes, self.evaluation_cost = self.regions.copy(), failed.evaluation_cost

    def widen(self, figures: Diagnostics) -> str | None:
        missed = self._restart(figures.is_stuck) or (None if figures.is_stuck else self._follow_ridges(figures.is_near))
        self.can_extend = not missed and not figures.is_stuck
        return missed

    def _follow_ridges(self, is_trusted: bool) -> str | None:
        """Add regions along any ridge that holds more mass than the chains gave it, or any at all unless trusted."""
        bulk = self.regions[0]
        if len(self.regions) > len(self.modes) or self.pool.dimension > Tails.dimension:
            return None
        surface = Compiled(self.target, self.pool, self.centring, self.rng)
        names, rungs = missed_ridges(surface, [x.metric for x in self.modes], self.tails, is_trusted)
        for mode, share in rungs:
            self.regions.append(replace(settle_in(self.pool, mode, self.rng), log_mass=bulk.log_mass + math.log(share)))
        return (
            f"Laplace's method found a long tail of {listed(names)} that the chains explored poorly" if rungs else None
        )

    def _has_risen(self) -> bool:
        """Whether a draw is above every mode of the first search, where the two can be compared."""
        modes, highest = self.found.modes, self.trace.statistics[..., LOG_DENSITY].max()
        is_comparable = all(x.is_regular for x in modes) and np.array_equal(self.searched_settings, self.pool.settings)
        return not self.has_restarted and is_comparable and highest > max(x.log_density + x.doubt for x in modes) + 1

    def _restart(self, is_stuck: bool) -> str | None:
        """Search again from the highest draw, if it is above every known mode or if the chains stayed apart."""
        log_densities, modes = self.trace.statistics[..., LOG_DENSITY].ravel(), self.found.modes
        if self.has_restarted or not (self._has_risen() or (is_stuck and len(self.regions) == 1)):
            return None
        self.has_restarted, highest = True, self.trace.points.reshape(len(log_densities), -1)[log_densities.argmax()]
        self.start(replace(self.target, start=modes[0].point, given=highest))
        return "the chains reached a region that the search for modes had missed"

    def _slow_within_a_mode(self, held: Schedule, length: int) -> Iterator[str]:
        """Jumps hide slow mixing within a mode, which would then be explored only in part and get too little weight."""
        shorter = Gates.full_draws // CHAINS**2
        length, held = shorter, held._replace(thinning=max(length * held.thinning // (CHAINS * shorter), 1))
        for mode in np.flatnonzero(masses(self.modes) > Gates.rare).tolist():
            self.pool.begin("Checking each mode", CHAINS * length * held.thinning)
            points = run(self.pool, self.streams, self.regions, [mode] * CHAINS, held, length).points
            if check({"coordinates": points}, np.zeros(points.shape[:2], bool))[1]:
                yield "Chains that are held in one mode move too slowly through it for its weight to be trusted."
                return

    def _values(self, points: Array) -> dict[str, Array]:
        """The unknowns on their declared scale, at points of any leading shape."""
        target, flat = self.target, points.reshape(-1, self.pool.dimension)
        outputs, inputs = [block.value for block in target.blocks], [target.point, *target.settings]
        evaluate, values = (
            batches.evaluator(outputs, inputs, len(flat), 1),
            [np.empty((len(flat), *x.shape)) for x in outputs],
        )

        def fill(rows: slice) -> None:
            for x, part in zip(values, evaluate(flat[rows], *self.centring.settings), strict=True):
                x[rows] = part

        self.pool.split(fill, len(flat), Costs.coordinate * flat.size)
        return {x.name: y.reshape(*points.shape[:-1], *y.shape[1:]) for x, y in zip(target.blocks, values, strict=True)}

    def _rounded_coordinates(self, points: Array, values: dict[str, Array]) -> dict[str, Array]:
        """Those so far out that their values round to a bound, and would hide where the chains are."""
        series = {}
        if (free := self.target.free) is not None:
            flat = points.reshape(-1, self.pool.dimension)
            points = g.evaluate([free], {self.target.point: flat})[0].reshape(points.shape)
        for block in self.target.blocks:
            x, y = points[..., block.coordinates], values[block.name]
            if (
                block.support is not None
                and ((y[:, 1:] == y[:, :-1]).reshape(*x[:, 1:].shape) & (x[:, 1:] != x[:, :-1])).any()
            ):
                series[UNCONSTRAINED + block.name] = x.reshape(y.shape)
        return series

    def _notes(self, modes: Array, schedule: Schedule) -> Iterator[str]:
        """What the sampler did and why, for `explain`. `modes` holds the region of each draw."""
        found, regions, first = self.found, self.modes, self.regions[0]
        others = len(found.ignored) + len(found.modes) - len(regions)
        what = f"{len(regions)} modes" if len(regions) > 1 else "one mode"
        what = what if len(regions) > 1 or found.modes[0].is_regular else "one region with no smooth mode"
        aside = f", besides {others} of no consequence" if others else ""
        yield f"A search from {found.starts} starts found {what}{aside}."
        if len(regions) > 1:
            shares = ", ".join(f"{np.mean(modes == k):.1%}" for k in range(len(regions)))
            yield f"Jumps between them gave them {shares} of the draws."
        if ridges := len(self.regions) - len(regions):
            yield f"The chains also jumped between {ridges} regions along the ridges of long tails."
        if self.warped.any():
            yield f"The coordinates of {faults.owners(self.target, self.warped)} were warped, to be nearer normal."
        yield from self.centring.describe(self.target, first.metric.centre)
        yield (
            f"Warm-up took {sum(region.warm_up for region in regions)} iterations in each of {CHAINS} chains, and "
            f"chose a {first.metric.describe()} metric and a step size of {first.step:.2g}."
        )
        if schedule.nuts_every > 1:
            yield f"Whitening worked, so {1 - 1 / schedule.nuts_every:.0%} of trajectories had a fixed length."

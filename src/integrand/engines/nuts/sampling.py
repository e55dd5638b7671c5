"""A whole fit: search, warm up, draw, check, and try harder if need be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ... import graph as g
from ...graph import Array
from ..diagnostics import ess_mean
from ..target import Block, Target
from . import faults, trajectory
from .centring import Centring
from .chain import Schedule, Trace
from .checks import Diagnostics, check
from .crew import CHAINS, Crew, assembled
from .modes import Survey, survey
from .running import Region, masses, run
from .stream import new_stream
from .warmup import FIRST_WINDOW, NORMAL_RESIDUAL, Effort, distinct, settle_in, step_for, warm_up

LEAST_DRAWS = 250  # of each chain; the gates can tell little from fewer
REJECTION = 0.15
FIXED_REJECTION = 0.06
NEAR_NORMAL = Schedule(nuts_every=10, length=1.9, roams=True)  # a quarter turn, 1.57, makes normal draws independent
WELL_WHITENED = Schedule(nuts_every=4, length=2.2, roams=True)
LONGEST_WHITENED = 7.0  # the mean length of NUTS trajectories, which for a standard normal is about 4
LAST_WINDOW = 640
RETRY_WINDOWS = (160, 320, 640)
MAX_THINNING_GROWTH = 8
MODE_BURN_IN = 20
BUDGET = 6e10  # in estimated nanoseconds, but within these numbers of gradient evaluations:
BUDGET_RANGE = (5e5, 2e7)
WIDE_COORDINATE = 5.0
CHECK_COST = 25.0  # for each number


@dataclass(frozen=True)
class Chains:
    """Four chains, one after another."""

    values: dict[str, Array]
    statistics: dict[str, Array]
    diagnostics: Diagnostics
    problems: list[str]  # empty if the checks passed
    notes: list[str]


def sample(
    target: Target, draws: int, seed: np.random.SeedSequence, threads: int | None, init: Array | None = None
) -> Chains:
    """Draw from the target. A fit that fails its checks is returned with its problems."""
    *chain_seeds, search_seed = (
        np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, k)) for k in range(CHAINS + 1)
    )  # `spawn` would change the caller's seed
    with assembled(target, threads) as crew:
        fit = _Fit(target, crew, [new_stream(each) for each in chain_seeds], np.random.default_rng(search_seed), init)
        chains = fit.persevere(max(math.ceil(draws / CHAINS), LEAST_DRAWS))
    return _thinned(chains, draws)


def precompile() -> None:
    """Compile every loop, by a small fit."""
    x = g.variable("x", (2,))
    sample(Target(x, -g.square(x).sum(), (Block("x", slice(0, 2), x),), np.zeros(2)), 4, np.random.SeedSequence(0), 1)
    ess_mean(np.eye(4))


class _Fit:
    def __init__(
        self, target: Target, crew: Crew, streams: Sequence[Array], rng: np.random.Generator, init: Array | None
    ) -> None:
        self.target, self.crew, self.streams = target, crew, streams
        self.centring = Centring(target, crew)
        self.evaluator = g.Evaluator([block.value for block in target.blocks], [target.point, *target.settings])
        self.survey = survey(target, crew, self.centring, init, rng)
        self.regions = [settle_in(crew, peak, rng) for peak in self.survey.modes]

    def persevere(self, length: int) -> Chains:
        """Attempts of growing effort, until one passes, or more effort cannot help or cannot be afforded."""
        crew = self.crew
        budget = float(np.clip(BUDGET / crew.cost(1, self.regions[0].metric), *BUDGET_RANGE)) * max(length / 1000, 1)
        incurable = self._incurable()
        effort = Effort(REJECTION, FIRST_WINDOW, 2 * FIRST_WINDOW if incurable else LAST_WINDOW, budget / 4)
        if not incurable:
            self.regions = distinct(crew, self.streams, self.regions, effort)
        self._warm_up(effort)
        schedule, failures = self._first_schedule(), []
        chains = self._attempt(schedule, length, incurable, failures)
        for window in RETRY_WINDOWS:
            figures = chains.diagnostics
            if figures.passed or incurable or self._affordable(budget, length) < schedule.thinning:
                break
            rejection = effort.rejection / (3 if figures.divergences else 1.3)
            effort = Effort(rejection, window, 2 * window, (crew.evaluations + budget) / 2, is_retry=True)
            self._warm_up(effort)
            growth = min(2 * figures.shortfall, MAX_THINNING_GROWTH) if figures.shortfall > 1 else 1
            thinning = min(math.ceil(schedule.thinning * growth), self._affordable(budget, length))
            if thinning < 1:
                break
            schedule, failures = Schedule(thinning=thinning, roams=True), [*failures, figures]
            chains = self._attempt(schedule, length, None, failures)
        return chains

    def _warm_up(self, effort: Effort) -> None:
        centring = self.centring if len(self.regions) == 1 else None  # modes share the settings, so none may move them
        for mode in range(len(self.regions)):
            warm_up(self.crew, self.streams, self.regions, mode, centring, effort)

    def _affordable(self, budget: float, length: int) -> int:
        """The most thinning that the rest of the budget pays for."""
        each = masses(self.regions) @ [region.evaluations for region in self.regions]
        return int((budget - self.crew.evaluations) / (CHAINS * length * each))

    def _attempt(self, schedule: Schedule, length: int, incurable: str | None, failures: list[Diagnostics]) -> Chains:
        trace = self._draw(schedule, length)
        return replace(self._checked(trace, incurable), notes=self._notes(schedule, trace, failures))

    def _incurable(self) -> str | None:
        if len(self.regions) == 1:
            return faults.endless_ridge(self.target, self.regions)
        values = self._values(np.array([peak.point for peak in self.survey.modes]))
        fault = faults.endless_ridge(self.target, self.regions) or faults.switching_labels(self.survey, values)
        return fault or faults.too_many_modes(self.target, self.survey)

    def _first_schedule(self) -> Schedule:
        """NUTS runs on for half a turn or more. Where whitening has worked, shorter trajectories do better for less."""
        if not all(each.is_smooth and each.steps * each.step < LONGEST_WHITENED for each in self.regions):
            return Schedule(roams=True)
        for region in self.regions:
            region.step = step_for(region, FIXED_REJECTION)
        return NEAR_NORMAL if all(each.residual < NORMAL_RESIDUAL for each in self.regions) else WELL_WHITENED

    def _draw(self, schedule: Schedule, length: int) -> Trace:
        """The chains start in different modes, so that R-hat tells if they cannot move between them."""
        burn_in = MODE_BURN_IN if len(self.regions) > 1 else 0
        modes = [chain % len(self.regions) for chain in range(CHAINS)]
        self.crew.begin("Sampling", CHAINS * (burn_in + length) * schedule.thinning)
        trace = run(self.crew, self.streams, self.regions, modes, schedule, burn_in + length)
        if not burn_in:
            self.regions[0].points = trace.points[:, -1].copy()
        return Trace(*(x[:, burn_in:] for x in trace))

    def _values(self, points: Array) -> dict[str, Array]:
        values = {block.name: np.empty((len(points), *block.value.shape)) for block in self.target.blocks}
        size = max(2**17 // self.crew.dimension, 32)

        def fill(start: int) -> None:
            parts = self.evaluator(points[start : start + size], *self.centring.settings)
            for x, part in zip(values.values(), parts, strict=True):
                x[start : start + size] = part

        self.crew.map(fill, range(0, len(points), size), 3.0 * points.size)
        return values

    def _checked(self, trace: Trace, incurable: str | None) -> Chains:
        points, statistics = trace.points, trace.statistics
        values = self._values(points.reshape(-1, points.shape[2]))
        series = {name: x.reshape(*points.shape[:2], *x.shape[1:]) for name, x in values.items()}
        series |= self._hidden_series(trace, values)
        diverging, modes = statistics[..., trajectory.DIVERGING] > 0, statistics[..., trajectory.MODE].astype(int)
        mapper = partial(self.crew.map, cost=CHECK_COST * points.size if points.shape[2] > 16 else 0)
        diagnostics, problems = check(series, diverging, self.crew.evaluations, mapper)
        others = [
            incurable or faults.endless_ridge(self.target, self.regions),
            faults.neglected_mode(self.target, self.regions, modes),
            faults.overflow(values, statistics[..., trajectory.AT_WALL].sum()),
        ]
        problems = [*filter(None, others), *problems]
        return Chains(values, _named(statistics), replace(diagnostics, passed=not problems), problems, [])

    def _hidden_series(self, trace: Trace, values: dict[str, Array]) -> dict[str, Array]:
        """What the values may not show: the mode, and coordinates so wide that their values round to a bound."""
        series = {}
        if len(self.regions) > 1:
            series["the choice of mode"] = trace.statistics[..., trajectory.MODE, None] == np.arange(len(self.regions))
        sparse = trace.points[:, :: len(trace.points[0]) // 8]
        spreads = sparse.std(axis=(0, 1))
        for block in self.target.blocks:
            coordinates = trace.points[..., block.coordinates]
            is_plain = np.array_equal(values[block.name][0].ravel(), coordinates[0, 0])
            if not is_plain and not (spreads[block.coordinates] < WIDE_COORDINATE).all():
                series[f"unconstrained {block.name}"] = coordinates if block.value.shape else coordinates[..., 0]
        return series

    def _notes(self, schedule: Schedule, trace: Trace, retries: Sequence[Diagnostics]) -> list[str]:
        region = self.regions[0]
        notes = [_describe_modes(self.survey, self.regions, trace)]
        for span, shares in self.centring.describe(region.metric.centre):
            owner = next(block.name for block in self.target.blocks if block.coordinates.stop > span.start)
            low, high = (f"{share:.0%}" for share in (shares.min(), shares.max()))
            notes.append(f"{owner} is {low if low == high else f'{low} to {high}'} centred, to match its data.")
        notes.append(
            f"Warm-up took {sum(each.warm_up for each in self.regions)} iterations in each of {CHAINS} chains, and "
            f"chose a {region.metric.describe()} metric and a step size of {region.step:.2g}."
        )
        if schedule.length:
            notes.append(f"Whitening worked, so {1 - 1 / schedule.nuts_every:.0%} of trajectories had a fixed length.")
        notes += [
            f"Attempt {k + 1} failed (R-hat {figures.rhat:.3f}, ESS {min(figures.ess_bulk, figures.ess_tail):.0f}, "
            f"{figures.divergences} divergences), so warm-up went on and the draws were made again with smaller steps."
            for k, figures in enumerate(retries)
        ]
        if schedule.thinning > 1:
            notes.append(f"One draw in {schedule.thinning} was kept.")
        return notes


def _describe_modes(found: Survey, regions: Sequence[Region], trace: Trace) -> str:
    ignored = f", besides {found.ignored} of negligible mass" if found.ignored else ""
    if len(regions) == 1:
        what = "one mode" if found.modes[0].is_regular else "one region of high density, with no smooth mode"
        return f"A search from {found.starts} starts found {what}{ignored}."
    modes = trace.statistics[..., trajectory.MODE]
    shares = ", ".join(f"{np.mean(modes == k):.1%}" for k in range(len(regions)))
    return (
        f"A search from {found.starts} starts found {len(regions)} modes{ignored}. The chains jump between them, "
        f"and gave them {shares} of the draws."
    )


def _named(statistics: Array) -> dict[str, Array]:
    columns = statistics.reshape(-1, trajectory.STATISTICS).T
    return {
        "diverging": columns[trajectory.DIVERGING] > 0,
        "energy": columns[trajectory.ENERGY].copy(),
        "log_density": columns[trajectory.LOG_DENSITY].copy(),
        "tree_depth": columns[trajectory.DEPTH].astype(int),
        "steps": columns[trajectory.STEPS].astype(int),
        "step_size": columns[trajectory.STEP_SIZE].copy(),
    }


def _thinned(chains: Chains, draws: int) -> Chains:
    """Evenly spaced draws from each chain; the first chains give one more where the number does not divide."""
    length = len(chains.statistics["energy"]) // CHAINS
    if draws == CHAINS * length:
        return chains
    counts = [len(range(chain, draws, CHAINS)) for chain in range(CHAINS)]
    rows = np.concatenate([chain * length + np.arange(count) * length // count for chain, count in enumerate(counts)])
    values, statistics = ({name: x[rows] for name, x in each.items()} for each in (chains.values, chains.statistics))
    return replace(chains, values=values, statistics=statistics)

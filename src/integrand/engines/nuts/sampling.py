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
from .running import Region, run
from .stream import new_stream
from .warmup import Effort, settle_in, step_for, warm_up

LEAST_DRAWS = 250  # of each chain; the gates can tell little from fewer
REJECTION = 0.15
FIXED_REJECTION = 0.06
FIXED_LENGTH = 1.8  # a little over a quarter turn, after which a normal draw is independent of the last
FIRST_WINDOW, LAST_WINDOW = 20, 640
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
        crew, retries = self.crew, []
        budget = float(np.clip(BUDGET / crew.cost(1, self.regions[0].metric), *BUDGET_RANGE)) * max(length / 1000, 1)
        effort, thinning = Effort(REJECTION, FIRST_WINDOW, LAST_WINDOW, budget / 4), 1
        incurable = self._incurable()
        for window in (*RETRY_WINDOWS, None):
            for mode in range(len(self.regions)):
                warm_up(crew, self.streams, self.regions, mode, self.centring, effort)
            schedule = self._schedule(effort, thinning)
            trace = self._draw(schedule, length)
            chains = self._checked(trace, incurable)
            if not chains.problems or incurable or window is None:
                break
            figures, steps = chains.diagnostics, trace.statistics[..., trajectory.STEPS].sum() / thinning
            affordable = int((budget - crew.evaluations) / (2 * steps))
            if affordable < thinning:
                break
            growth = min(2 * figures.shortfall, MAX_THINNING_GROWTH) if figures.shortfall > 1 else 1
            thinning = min(math.ceil(thinning * growth), affordable)
            rejection = effort.rejection / (3 if figures.divergences else 1.3)
            effort = Effort(rejection, window, 2 * window, (crew.evaluations + budget) / 2, is_retry=True)
            retries.append(figures)
        return replace(chains, notes=self._notes(schedule, trace, retries))

    def _incurable(self) -> str | None:
        if len(self.regions) == 1:
            return faults.endless_ridge(self.target, self.regions)
        values = self._values(np.array([peak.point for peak in self.survey.modes]))
        fault = faults.endless_ridge(self.target, self.regions) or faults.switching_labels(self.survey, values)
        return fault or faults.too_many_modes(self.target, self.survey)

    def _schedule(self, effort: Effort, thinning: int) -> Schedule:
        if effort.is_retry or not all(region.is_near_normal for region in self.regions):
            return Schedule(thinning=thinning, roams=True)
        for region in self.regions:
            region.step = step_for(region, FIXED_REJECTION)
        return Schedule(length=FIXED_LENGTH, roams=True)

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
            notes.append("The posterior is close to normal, so most trajectories had a fixed length.")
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

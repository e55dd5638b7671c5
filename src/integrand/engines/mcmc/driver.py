"""The course of every sampled fit: warm up, draw, check, and try harder if need be."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import field, replace
from functools import partial

import numpy as np

from ...graph import Array
from ...numerics.starts import NoStartError
from ...numerics.target import Target
from ...runtime.errors import listed
from ...runtime.frozen import frozen
from ...runtime.random import stream
from .adaptation.metric import Metric
from .adaptation.warmup import Effort
from .checks import Diagnostics, check
from .costs import affordable_evaluations
from .pool import OverBudget, Pool
from .settings import CHAINS, Budgets, Costs, Gates, Tails, Warmup, Warping
from .stream import new_stream
from .tails import Tail


@frozen(eq=False)
class Geometry:
    """The coordinates in which a posterior with one mode was sampled, and what warm-up learnt of it there."""

    target: Target
    settings: Array
    metric: Metric
    step: float
    points: Array  # some of the draws, far apart in their chains


@frozen(eq=False)
class Run:
    """One attempt's draws. Arrays have the chains and the draws as their first axes."""

    values: dict[str, Array]
    statistics: dict[str, Array]  # under ArviZ's names; "diverging" at least
    tails: list[Tail] = field(default_factory=list)
    hidden: dict[str, Array] = field(default_factory=dict)  # further series to gate, which the values do not show
    faults: list[str] = field(default_factory=list)  # that the gates cannot see
    advice: list[str] = field(default_factory=list)  # for a run that fails
    notes: list[str] = field(default_factory=list)
    geometry: Geometry | None = None


@frozen(eq=False)
class Chains:
    """Four chains, one after another."""

    values: dict[str, Array]
    statistics: dict[str, Array]
    diagnostics: Diagnostics
    problems: list[str]  # empty if the checks passed
    notes: list[str]
    geometry: Geometry | None
    tail_stay: float  # how many draws a stay in a long tail lasts, at worst; 0 with no such tail


class Sampler(ABC):
    """Four chains."""

    discrete: Collection[str] = ()  # the names of the values that are whole numbers
    is_hopeless = False  # whether it has a fault that no more sampling would cure
    can_extend = False  # whether the last run is worth building on
    was_hasty = False  # whether the last run took short cuts, so that its failure says little of the next
    cheap_run = Budgets.cheap_run  # what thinning may bring the cost of the first run up to
    evaluations = 1.0  # of the density, in one transition of one chain
    evaluation_cost: float

    def __init__(self, pool: Pool, seed: int) -> None:
        self.pool, self.rng = pool, stream(seed, "starts")
        self.streams = [new_stream(stream(seed, "chain", chain)) for chain in range(CHAINS)]

    @abstractmethod
    def warm_up(self, effort: Effort) -> None:
        """Run the chains in, and tune them."""

    @abstractmethod
    def draw(self, length: int, effort: Effort) -> Run:
        """Continue each chain for `length` draws."""

    def widen(self, figures: Diagnostics) -> str | None:
        """Look for mass that the last run missed, and prepare to sample it. Returns what was found, as a clause."""
        return None

    def rival(self, figures: Diagnostics) -> AbstractContextManager[Sampler | None]:
        """A sampler of the same posterior, in coordinates that the last run suggests would serve better."""
        return nullcontext()


def extended(earlier: Array, kept: int, later: Array) -> Array:
    """Each chain's later draws, after `kept` evenly spaced ones of its earlier."""
    return np.hstack([earlier[:, np.arange(kept) * earlier.shape[1] // kept], later])


def drive(sampler: Sampler, draws: int, share: float = 1.0) -> Chains:
    """Attempts of growing effort, until one passes, or more effort cannot help or cannot be afforded.

    A fit that fails its checks is returned with its problems.
    """
    return _Course(sampler, draws, share).finished()


class _Course:
    """The attempts of one sampler, on a share of the budget. The constructor makes the first."""

    def __init__(self, sampler: Sampler, draws: int, share: float) -> None:
        self.sampler, self.draws, self.share, self.story = sampler, draws, share, list[str]()
        self.elsewhere = 0  # evaluations that other samplers have spent
        self.length = max(draws + CHAINS - 1, Gates.full_draws // CHAINS) // CHAINS
        self.budget = share * affordable_evaluations(sampler.evaluation_cost) * max(draws / Gates.full_draws, 1)
        self.tail_budget = min(self.budget, Budgets.for_tails / sampler.evaluation_cost)
        effort = Effort(Warmup.rejection, Warmup.first_window, evaluations=sampler.pool.evaluations + self.budget / 4)
        sampler.warm_up(effort)
        if np.isnan(sampler.evaluations):
            raise NoStartError("The density is not a number wherever the chains went.")
        cheap = sampler.cheap_run / (Gates.full_draws * sampler.evaluations * sampler.evaluation_cost)
        self.effort = effort._replace(thinning=int(np.clip(cheap, 1, CHAINS)))
        self.chains = _checked(sampler, self.length, self.effort)

    def finished(self) -> Chains:
        """The last attempt."""
        if chains := self._by_a_rival():
            return chains
        pool = self.sampler.pool
        pool.allowance = (Budgets.overrun + 1) * self.budget  # a stiff region can foil any forecast
        with suppress(OverBudget):
            self._retry()
        chains, evaluations = self.chains, pool.evaluations + self.elsewhere
        diagnostics = replace(chains.diagnostics, passed=not chains.problems, evaluations=evaluations)
        return _thinned(replace(chains, diagnostics=diagnostics, notes=chains.notes + self.story), self.draws)

    def _by_a_rival(self) -> Chains | None:
        """Chains in other coordinates, if the first attempt fell short, theirs does far better, and they pass."""
        sampler, figures = self.sampler, self.chains.diagnostics
        if _is_done(self.chains, 0) or sampler.is_hopeless:
            return None
        with sampler.rival(figures) as rival:
            if rival is None:
                return None
            rival.pool.allowance = (Budgets.overrun + 1) * self.budget
            try:
                other = _Course(rival, self.draws, min(self.share, Warping.share))
            except OverBudget:
                self.elsewhere += int(rival.pool.allowance)  # the count at which it was stopped depends on the clock
                return None
            other.story = [*self.story, _made_again(sampler.pool.attempt, figures)]
            other.elsewhere = self.elsewhere + sampler.pool.evaluations
            chains = other.finished() if other.chains.diagnostics.shortfall < max(figures.shortfall / 2, 1) else None
            self.elsewhere = other.elsewhere + rival.pool.evaluations - sampler.pool.evaluations
            return chains if chains and not chains.problems else None

    def _affordable(self, limit: float) -> int:
        """The thinning of a run that would bring the evaluations up to the limit."""
        return int((limit - self.sampler.pool.evaluations) / (CHAINS * self.length * self.sampler.evaluations))

    def _retry(self) -> None:
        sampler, pool, story, budget, effort = self.sampler, self.sampler.pool, self.story, self.budget, self.effort
        stretched, was_stuck = Budgets.overrun * budget, False
        while not sampler.is_hopeless:
            chains, figures = self.chains, self.chains.diagnostics
            if missed := sampler.widen(figures):
                self.chains = replace(chains, problems=[f"The draws are incomplete: {missed}.", *chains.problems])
            elif (was_stuck and figures.is_stuck) or _is_done(chains, pool.evaluations / self.tail_budget):
                break
            pool.attempt += 1
            # A long tail is better served by a new run, stratified along it, if one twice as long can be afforded.
            restarts = chains.tail_stay and self._affordable(budget) >= 2 * effort.thinning
            is_near_miss = sampler.can_extend and figures.is_near and not figures.passed
            if is_near_miss and not restarts and self._affordable(stretched) >= effort.thinning:
                effort = effort._replace(thinning=2 * effort.thinning)
                self.chains = _checked(sampler, self.length, effort._replace(extends=True))
                story.append(f"Attempt {len(story) + 1} fell short ({figures.brief}), and was run for as long again.")
                continue
            is_retuned = effort is not self.effort
            needed = figures.shortfall * effort.thinning if is_retuned and not missed else 0
            limit = stretched if needed > effort.thinning else budget
            if self._affordable(limit) < max(needed, 1):
                break
            effort = _harder(effort, chains, (pool.evaluations + limit) / 2, sampler.was_hasty and not missed)
            sampler.warm_up(effort)
            if (most := self._affordable(limit)) < 1:
                break
            effort, was_stuck = effort._replace(thinning=min(effort.thinning, most)), figures.is_stuck
            is_small = sum(x[0].size for x in chains.values.values()) <= Tails.dimension
            self.chains = _checked(sampler, self.length, effort, is_small and bool(missed or chains.tail_stay))
            story.append(_made_again(len(story) + 1, figures, missed))


def _made_again(attempt: int, figures: Diagnostics, missed: str | None = None) -> str:
    reason = missed or ("in a way that R-hat cannot see" if figures.passed else figures.brief)
    return f"Attempt {attempt} failed ({reason}), and was made again."


def _is_done(chains: Chains, spent: float) -> bool:
    """A long tail decides an sd and the outer quantiles, so while that is cheap its draws are made independent."""
    excess = chains.tail_stay / Tails.stay
    return not chains.problems and (excess <= 1 or spent > (excess / Budgets.growth) ** 2)


def _harder(effort: Effort, failed: Chains, evaluations: float, was_hasty: bool) -> Effort:
    """Twice as long as the failed run suggests, and with smaller steps if it diverged.

    A hasty run is first repeated at its own length: trajectories of a fixed length stick in tails that NUTS leaves.
    Without that, `banana` of tests/corpus takes three times the evaluations.
    """
    wanted = 2 * max(failed.diagnostics.shortfall, failed.tail_stay - 1)
    growth = 1 if was_hasty else math.ceil(np.clip(wanted, 2, Budgets.growth))
    rejection = effort.rejection / (2 if failed.diagnostics.divergences else 1)
    window = min(growth * effort.first_window, Warmup.last_window)
    return Effort(rejection, window, evaluations, growth * effort.thinning, is_retry=True)


def _stratified(run: Run, spare: int, rng: np.random.Generator) -> Run:
    """Keep one draw at random from each `spare` neighbours along the longest tail.

    Every draw is as likely to be kept as under thinning, but that tail gets its share as precisely as in the whole run.
    """
    longest = max(run.tails, key=lambda tail: np.square(tail.distances).sum())
    ranked = longest.distances.argsort().reshape(CHAINS, -1, spare)
    chosen = np.take_along_axis(ranked, rng.integers(spare, size=(*ranked.shape[:2], 1)), 2)
    rows = np.arange(CHAINS)[:, None], np.sort(chosen[..., 0])
    values, statistics, hidden = (
        {k: x[rows] for k, x in each.items()} for each in (run.values, run.statistics, run.hidden)
    )
    tails = [replace(tail, distances=tail.distances[rows]) for tail in run.tails]
    return replace(run, values=values, statistics=statistics, tails=tails, hidden=hidden)


def _checked(sampler: Sampler, length: int, effort: Effort, stratifies: bool = False) -> Chains:
    pool, spare = sampler.pool, min(effort.thinning, CHAINS) if stratifies else 1
    run = sampler.draw(length * spare, effort._replace(thinning=effort.thinning // spare))
    run = _stratified(run, spare, sampler.rng) if spare > 1 and run.tails else run
    mapper = partial(pool.map, cost=Costs.number * sum(x.size for x in run.values.values()))
    diagnostics, problems = check(run.values | run.hidden, run.statistics["diverging"], sampler.discrete, mapper)
    stays = {tail.stay: tail.name for tail in run.tails if tail.is_long}
    if slow := [name for stay, name in stays.items() if stay > CHAINS * length / diagnostics.ess_limit]:
        problems.append(
            f"The chains seldom enter the long tail of {listed(slow)}, and then stay there, so its weight is unknown. "
            "The data barely identify these unknowns: give them more informative priors."
        )
    problems = [*run.faults, *problems, *(run.advice if run.faults or problems else ())]
    values, statistics = (
        {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()} for arrays in (run.values, run.statistics)
    )
    notes = run.notes + [f"One draw in {effort.thinning} was kept."] * (effort.thinning > 1)
    geometry = None if problems else run.geometry
    return Chains(values, statistics, diagnostics, problems, notes, geometry, max(stays, default=0))


def _thinned(chains: Chains, draws: int) -> Chains:
    """Evenly spaced draws from each chain; the first chains give one more where the number does not divide."""
    length = len(chains.statistics["diverging"]) // CHAINS
    if draws == CHAINS * length:
        return chains
    counts = [len(range(chain, draws, CHAINS)) for chain in range(CHAINS)]
    rows = np.concatenate([chain * length + np.arange(count) * length // count for chain, count in enumerate(counts)])
    values, statistics = ({name: x[rows] for name, x in each.items()} for each in (chains.values, chains.statistics))
    return replace(chains, values=values, statistics=statistics)

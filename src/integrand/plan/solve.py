"""Plan a problem, run an engine on each part that is left, and put the pieces together."""

from __future__ import annotations

import itertools
import math
import os
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..engines.protocol import Collapse, Engine, GaveUp, NeedsLabels, Options, Part, Sampled
from ..graph import Expr
from ..ir.problem import APPROXIMATED, Elimination, Problem, typical_values
from ..numerics.starts import NoStartError
from ..runtime.blas import one_blas_thread_for
from ..runtime.errors import DataError, ModelError, listed
from ..runtime.random import stream
from . import propriety
from .methods import ENGINES
from .planner import Plan, make_plan
from .rejection import by_rejection
from .solution import Quadrature, Solution

# For each method: how much is integrated out, and the engines that may take what is left.
METHODS: dict[str, tuple[Collapse, tuple[Engine, ...]]] = {
    "auto": (Collapse.WHAT_PAYS, ENGINES),
    "exact": (Collapse.EVERYTHING, ()),
    **{engine.name: (engine.collapse, (engine,)) for engine in ENGINES},
}
MAX_ROUNDING = 1e-4  # in a marginal log density, at typical posterior points
PROBES = 32


def read_seed(seed: object) -> int:
    """None asks for a fresh one."""
    if seed is None:
        return int.from_bytes(os.urandom(7))
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    return read_count("seed", seed, 0)


def read_count(name: str, value: object, least: int, most: float = math.inf) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or not least <= value <= most:
        limit = f"from {least} to {most:,}" if most < math.inf else f"{least} or more"
        raise ModelError(f"{name} is {value!r}, but it must be a whole number, {limit}.")
    return int(value)


class _Imprecise(Exception):
    """A marginal density cancels too badly where the posterior lies."""


def solve(problem: Problem, options: Options) -> Solution:
    """The posterior of a problem, or an error that says why there is none."""
    propriety.check_vanishing_scales(problem)
    if options.method == "auto" and (solution := by_rejection(problem, options, solve)):
        return solution
    try:
        return _solve(problem, replace(options, may_ask_for_labels=options.method == "auto" and _has_labels(problem)))
    except NeedsLabels as request:
        solution = _solve(problem, replace(options, method="gibbs", modes=request.modes))
        return _solve(problem, options) if solution.has_failed and not request.is_last_resort else solution


def _has_labels(problem: Problem) -> bool:
    for x in problem.factors:
        if isinstance(x.distribution, d.Mixture) or (x.role == "prior" and isinstance(x.distribution, d.Categorical)):
            return True
        if x.distribution is None and g.mentions([x.value], g.max):  # other fits need not load the sweeps
            from .gibbs import mixture_table

            if mixture_table(x) is not None:
                return True
    return False


def _solve(problem: Problem, options: Options) -> Solution:
    collapse, _ = METHODS[options.method]
    with one_blas_thread_for(problem.dimension):
        try:
            solution = _Solver(plan := make_plan(problem, collapse), options).finish()
            if solution.has_failed and plan.is_thrifty:
                return _Solver(make_plan(problem, Collapse.WHAT_HELPS), options).finish()
            return solution
        except _Imprecise:
            return _Solver(make_plan(problem, collapse, trust_cancellation=False), options).finish()


class _Solver:
    """Hands what a plan leaves to the engines."""

    def __init__(self, plan: Plan, options: Options) -> None:
        self.plan, self.options = plan, options
        self.collapse, self.engines = METHODS[options.method]
        self.is_forced = len(self.engines) <= 1
        self.solution = Solution(log_mass=_constant_mass(plan.problem))

    def finish(self) -> Solution:
        plan, problem, solution = self.plan, self.plan.problem, self.solution
        solution.story += [step.reason for step in plan.history if step.reason.startswith(APPROXIMATED)]
        for how, alike in itertools.groupby(plan.steps, Elimination.describe):
            solution.story.append(f"Integrated out {listed(u.name for step in alike for u in step.unknowns)}: {how}.")
        solution.story += [f"Did not integrate out {reason}." for reason in plan.reasons(problem)]
        parts = _independent_parts(problem)
        if self.is_forced:
            self._check_applies(parts)
        if self.collapse.is_thorough:
            if len(parts) > 1:
                solution.story.append(f"What is left falls into {len(parts)} independent parts, each solved apart.")
            left = {x for part in parts if not self._integrate(part) for x in part.unknowns}
        else:
            solution.story += _check_collapsed(problem)
            left = set(problem.unknowns)
        if left:
            g.check_batch(self.options.draws, (sum(problem.unknowns[x].dimension for x in left),))
            sampled = self._run(problem.part([x for x in problem.unknowns if x in left]), apart=False)
            assert isinstance(sampled, Sampled), "the last engine takes any problem"
            self._check_precision(sampled)
            solution.sampled = sampled
        for step in reversed(plan.history):
            solution.restore(step)
        return solution

    def _check_applies(self, parts: list[Problem]) -> None:
        method, remedy = f'method="{self.options.method}"', 'Use method="auto".'
        if self.engines and not parts:
            raise ModelError(f"{method} has nothing to work on, since no unknown is left for it. {remedy}")
        for part in parts:
            why = "; ".join(self.plan.reasons(part)) or f"no rule applies to {part.names}"
            if not self.engines:
                raise ModelError(f"{method} cannot apply, as these do not integrate out. {why}. {remedy}")
            if objection := self.engines[0].objection(part):
                raise ModelError(f"{method} {objection} ({why}). {remedy}")

    def _integrate(self, part: Problem) -> bool:
        """Test that one part is proper, and solve it by itself if an engine can."""
        established = propriety.check_structure(part)
        found = self._run(part, apart=True)
        if isinstance(found, Quadrature):
            self.solution.quadratures.append(found)
            established += propriety.check_tails(part, found.target, found.grid.mode)
            self._check_precision(found)
        else:
            established += propriety.check_tails(part)
        self.solution.story += propriety.summary(part, established)
        return found is not None

    def _run(self, part: Problem, apart: bool) -> Part | None:
        """The answer of the cheapest engine whose checks pass, or else that of the last."""
        engines = [x for x in self.engines if x.takes_parts_apart == apart and not x.objection(part)]
        offers = [(engine, job) for engine in engines if (job := engine.prepare(part, self.options))]
        offers.sort(key=lambda offer: offer[1].cost)
        failed = None
        for engine, job in offers:
            try:
                outcome = job.run()
            except NoStartError:
                if failed:
                    return failed
                raise _Imprecise if self._losses(part) else _no_start(part) from None
            except GaveUp as failure:
                if self.is_forced:
                    propriety.check_tails(part)
                    message = f'method="{engine.name}" failed on {part.names}. {failure} Use method="auto".'
                    raise ModelError(message) from None
                self.solution.story.append(f'The method "{engine.name}" was given up for {part.names}. {failure}')
                self.options = replace(self.options, init={**failure.missed, **self.options.init})
                continue
            self.solution.evaluations += outcome.evaluations
            if isinstance(outcome.part, Sampled) and outcome.part.problems and job is not offers[-1][1]:
                self.solution.story.append(f'The method "{engine.name}" was tried, and failed its checks.')
                failed = outcome.part
                continue
            self.solution.story += outcome.story
            return outcome.part
        return None

    def _losses(self, part: Problem) -> list[Expr]:
        losses = [step.precision_lost for step in self.plan.steps if step.precision_lost is not None]
        return [loss for loss in losses if all(x in part.unknowns for x in g.variables(loss))]

    def _check_precision(self, part: Part) -> None:
        losses = self._losses(part.problem)
        if losses and not all(np.all(x * np.finfo(float).eps < MAX_ROUNDING) for x in part.at_draws(losses, PROBES)):
            raise _Imprecise


def _independent_parts(problem: Problem) -> list[Problem]:
    return [problem.part(group) for group in problem.linked(problem.unknowns)]


def _constant_mass(problem: Problem) -> float:
    mass = 0.0
    for factor in problem.factors:
        if not factor.variables:
            if not np.isfinite(value := float(factor.log_density)):
                raise DataError(
                    f"The log density of {factor.name} is {value} whatever the unknowns are, so there is no posterior. "
                    "Look for data that the model makes impossible, such as a count above 0 with a rate of 0."
                )
            mass += value
    return mass


def _check_collapsed(problem: Problem) -> list[str]:
    """Propriety is easiest to judge with all that can be integrated out gone, even if a sampler then gets the lot."""
    if not propriety.improper_unknowns(problem):
        return []
    propriety.check_structure(problem)
    parts = _independent_parts(make_plan(problem).problem)
    established = [fact for part in parts for fact in propriety.check_structure(part) + propriety.check_tails(part)]
    return propriety.summary(problem, established or ["its integral over them has a closed form"])


def _no_start(part: Problem) -> ModelError:
    values = typical_values(part, list(part.unknowns), PROBES, stream(0, "probes"))
    densities = g.evaluate([factor.log_density for factor in part.factors], values)
    failures = [int(np.sum(~np.isfinite(density))) for density in densities]
    culprits = [
        factor.describe() for factor, count in zip(part.factors, failures, strict=True) if count == max(failures)
    ]
    return ModelError(
        f"No values of {part.names} were found at which the density is above zero; look at {listed(culprits)}. "
        "Check that its parameters can be valid and the data possible, or give a start: m.fit(init={name: value})."
    )

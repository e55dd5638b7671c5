"""The table of engines. Each entry puts a problem in the form that its numerical method takes.

An engine is imported only when it runs, since loading one can take longer than a whole fit.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ..engines.protocol import MAX_GRID_DIMENSION, Collapse, Engine, Job, Options, Outcome
from ..ir.problem import Problem
from .boxes import ridge_in_a_box
from .coordinates import build_target
from .rules.discrete import is_seen_in_steps
from .solution import Quadrature

LABELLED_DRAWS = 100
STEPS_PER_DRAW = 4  # of NUTS, times the fourth root of the dimension


class Grid:
    """Self-placing quadrature."""

    name, collapse, takes_parts_apart = "grid", Collapse.ALL_BUT_A_GRID, True

    def objection(self, problem: Problem) -> str | None:
        if problem.dimension <= MAX_GRID_DIMENSION:
            return None
        return f"handles {MAX_GRID_DIMENSION} dimensions at most, but {problem.dimension} are left in {problem.names}"

    def prepare(self, problem: Problem, options: Options) -> Job | None:
        if options.method != self.name and ridge_in_a_box(problem):  # the sampler has straighter coordinates for them
            return None
        return Job(0, partial(self._run, problem, options))  # draws come from the interpolant

    def _run(self, problem: Problem, options: Options) -> Outcome:
        part = self._integrate(problem, options)
        evaluations = part.grid.evaluations
        if len(part.grid.lattices) > 1:  # some of the modes may be copies of one another
            from .labelling import within_one_copy

            draws = part.at_draws(part.variables, LABELLED_DRAWS)
            if copy := within_one_copy(problem, {x.name: y for x, y in zip(part.variables, draws, strict=True)}):
                one, start, labelling = copy
                part = replace(self._integrate(one, replace(options, init=start)), labelling=labelling)
                evaluations += part.grid.evaluations
        story = [f"Integrated {problem.names} by quadrature. {part.grid.description}"]
        return Outcome(part, story, evaluations)

    def _integrate(self, problem: Problem, options: Options) -> Quadrature:
        from ..engines.grid import integrate

        target = build_target(problem, init=options.init)
        grid = integrate(target, threads=options.threads)
        return Quadrature(tuple(problem.unknowns.values()), tuple(problem.factors), target, grid)


class Laplace:
    """The nested Laplace approximation."""

    name, collapse, takes_parts_apart = "laplace", Collapse.DECLARED_SUMS, False

    def objection(self, problem: Problem) -> str | None:
        return None  # it is never a fallback, so it raises its own error

    def prepare(self, problem: Problem, options: Options) -> Job | None:
        if options.method != self.name:  # it is approximate
            return None
        from .laplace import approximate

        return Job(0, partial(approximate, problem, options))


class Gibbs:
    """Compiled sweeps of conditional updates."""

    name, collapse, takes_parts_apart = "gibbs", Collapse.LEAVES, False

    def objection(self, problem: Problem) -> str | None:
        return None

    def prepare(self, problem: Problem, options: Options) -> Job | None:
        from . import sampling
        from .gibbs import collapsed_sweep

        has_steps = any(is_seen_in_steps(problem, unknown) for unknown in problem.unknowns.values())
        is_conditional = options.method == self.name or has_steps
        if is_conditional or _has_discrete(problem):
            return Job(0, partial(sampling.by_sweeps, self.name, problem, options, is_conditional))
        derived, cost = collapsed_sweep(problem, options.init)
        return Job(cost, partial(sampling.run_sweeps, self.name, problem, options, derived)) if derived else None


class Nuts:
    """The no-U-turn sampler, within sweeps if there are discrete unknowns."""

    name, collapse, takes_parts_apart = "nuts", Collapse.FINITE_SUMS, False

    def objection(self, problem: Problem) -> str | None:
        return None

    def prepare(self, problem: Problem, options: Options) -> Job | None:
        from . import sampling

        if not _has_discrete(problem):
            return Job(STEPS_PER_DRAW * problem.dimension**0.25, partial(sampling.by_nuts, problem, options))
        if options.method != self.name:  # the Gibbs engine makes the same sweeps
            return None
        return Job(0, partial(sampling.by_sweeps, self.name, problem, options, False))


ENGINES: tuple[Engine, ...] = (Grid(), Laplace(), Gibbs(), Nuts())


def _has_discrete(problem: Problem) -> bool:
    return any(unknown.is_discrete for unknown in problem.unknowns.values())

"""Integrate out what the rules can, checking each rewrite, and keep the story for `explain`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..engines.protocol import MAX_GRID_DIMENSION, Collapse
from ..ir.problem import Declined, Elimination, Problem
from ..runtime.errors import ImproperPosteriorError, listed
from .restating import restated
from .rules import RULES
from .rules.discrete import finite_sums, moves_a_wall, selects_normals, ties_discrete
from .rules.innovations import as_independent
from .rules.leaf import leaf, leaves
from .thresholds import split_thresholds
from .tighten import tighten
from .verify import is_identity, is_ill_conditioned

MAX_REASONS = 8
DEAR = "sampling them costs less than factorising their precision at every step"

Rule = Callable[[Problem], Iterable[Elimination | Declined]]


class RewriteWarning(RuntimeWarning):
    """A rule failed its numerical check and was dropped. The answer stands, but the rule has a fault to report."""


@dataclass(eq=False, repr=False)
class Plan:
    """The rewrites that were made, in order, and the problem that they leave."""

    problem: Problem  # what is left
    history: list[Elimination] = field(default_factory=list)
    declined: dict[str, str] = field(default_factory=dict)  # the latest reason, by unknown
    is_thrifty: bool = False  # whether unknowns were left to a sampler only because that should be cheaper

    @property
    def steps(self) -> list[Elimination]:
        """Those that did more than rename."""
        return [step for step in self.history if step.unknowns]

    def apply(self, step: Elimination) -> None:
        self.problem.eliminate(step)
        self.history.append(step)

    def reasons(self, problem: Problem) -> list[str]:
        """Why the rules left each unknown of a remaining part."""
        names: dict[str, list[str]] = {}
        for unknown in problem.unknowns.values():
            if unknown.name in self.declined:
                names.setdefault(self.declined[unknown.name], []).append(unknown.name)
        lines = [f"{listed(group)}: {reason}" for reason, group in names.items()]
        rest = [name for group in list(names.values())[MAX_REASONS:] for name in group]
        return [*lines[:MAX_REASONS], *([f"{listed(rest)}: for reasons of the same kinds"] if rest else [])]


def observed_likelihood(problem: Problem) -> Plan:
    """Integrate out only the true values behind incomplete data, where nothing else uses them."""
    plan = Plan(problem.copy())
    for unknown in reversed(problem.unknowns.values()):
        if unknown.is_latent and (step := leaf(plan.problem, unknown)):
            plan.apply(step)
    return plan


def make_plan(problem: Problem, collapse: Collapse = Collapse.WHAT_HELPS, trust_cancellation: bool = True) -> Plan:
    """With `trust_cancellation` off, rules whose marginals can lose precision are not used.

    A series that is left for an engine is written in terms of independent unknowns.
    """
    plan = _collapsed(problem, collapse, trust_cancellation)
    while step := as_independent(plan.problem):
        plan.problem = step.applied(plan.problem)
        plan.history.append(Elimination([], [], [], {}, "", step.replacements))
    return plan


def _collapsed(problem: Problem, collapse: Collapse, trust_cancellation: bool) -> Plan:
    """Sums come first, since any other rule would tie a discrete unknown's elements together. But one that is small
    enough for the grid is summed only if too much turns out to be left beside it.
    """
    start = observed_likelihood(problem)
    start.problem, restatements = restated(start.problem)
    start.problem, renamed = tighten(start.problem)
    start.history += [*restatements, Elimination([], [], [], {}, "", renamed)]
    if collapse is not Collapse.DECLARED_SUMS:
        start.problem, thresholds = split_thresholds(start.problem)
        start.history.append(Elimination([], [], [], {}, "", thresholds))

    def after(plan: Plan, *rules: Rule) -> Plan:
        plan = Plan(plan.problem.copy(), list(plan.history), dict(plan.declined))
        _exhaust(plan, rules, collapse, trust_cancellation)
        return plan

    if not collapse.is_thorough:
        return after(start, leaves if collapse is Collapse.LEAVES else finite_sums)
    discrete = [unknown for unknown in start.problem.unknowns.values() if unknown.is_discrete]
    sampled = {x.name for x in discrete if selects_normals(start.problem, x) or moves_a_wall(start.problem, x)}
    small = {unknown.name for unknown in discrete if unknown.dimension <= MAX_GRID_DIMENSION} - sampled
    plan = after(start, leaves, partial(finite_sums, spared=small | sampled), *RULES)
    if collapse is Collapse.EVERYTHING:
        return after(plan, finite_sums, *RULES) if discrete else plan
    parts = [plan.problem.part(group) for group in plan.problem.linked(plan.problem.unknowns)] if small else []
    crowded = {x.name for part in parts if part.dimension > MAX_GRID_DIMENSION for x in part.unknowns}
    if small & crowded:
        return after(start, leaves, partial(finite_sums, spared=(small - crowded) | sampled), *RULES)
    return plan


def _exhaust(plan: Plan, rules: Sequence[Rule], collapse: Collapse, trust_cancellation: bool) -> None:
    is_moving = True
    while is_moving and plan.problem.unknowns:
        is_moving = False
        for rule in rules:
            try:
                for outcome in rule(plan.problem):
                    if isinstance(outcome, Elimination):
                        is_checked = rule is not leaves
                        outcome = _objection(outcome, plan.problem, collapse, trust_cancellation, is_checked) or outcome
                    if isinstance(outcome, Declined):
                        plan.declined |= dict.fromkeys(outcome.names, outcome.reason)
                        plan.is_thrifty |= outcome.reason == DEAR
                    else:
                        plan.apply(outcome)
                        is_moving = True
            except ImproperPosteriorError as error:
                done = listed(unknown.name for step in plan.steps for unknown in step.unknowns)
                raise ImproperPosteriorError(
                    f"{error} (This is with {done} integrated out.)" if done else str(error)
                ) from None


def _objection(
    step: Elimination, problem: Problem, collapse: Collapse, trust_cancellation: bool, check: bool
) -> Declined | None:
    names = tuple(unknown.name for unknown in step.unknowns)
    leaving = {unknown.variable for unknown in step.unknowns}
    is_last = collapse is Collapse.ALL_BUT_A_GRID and all(x in leaving for f in step.factors for x in f.variables)
    if is_last and sum(unknown.dimension for unknown in step.unknowns) <= MAX_GRID_DIMENSION:
        return Declined(names, "a grid was asked for")
    if step.precision_lost is not None and not trust_cancellation:
        return Declined(names, "their marginal density loses too many digits to rounding where the posterior lies")
    if step.is_dear and collapse is Collapse.WHAT_PAYS:
        return Declined(names, DEAR)
    if tied := ties_discrete(step, problem):
        return tied
    if check and not is_identity(step, problem):
        if is_ill_conditioned(step, problem):
            return Declined(names, "their marginal density loses too many digits to rounding")
        warnings.warn(f"The rule for {listed(names)} failed its check and was not used.", RewriteWarning, stacklevel=2)
        return Declined(names, "the rewrite failed its numerical check")
    return None

"""Integrate out what the rules can, checking each rewrite, and keep the story for `explain`."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field

from ..errors import ImproperPosteriorError
from .problem import Declined, Elimination, Problem, listed
from .rules import RULES
from .rules.leaf import leaf, leaves
from .tighten import tighten
from .verify import is_identity

MAX_GRID_DIMENSION = 3


class RewriteWarning(RuntimeWarning):
    """A rule failed its numerical check and was dropped. The answer stands, but the rule has a fault to report."""


@dataclass
class Plan:
    problem: Problem  # what is left
    history: list[Elimination] = field(default_factory=list)
    declined: dict[str, str] = field(default_factory=dict)  # the latest reason, by unknown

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
        return [f"{listed(group)}: {reason}" for reason, group in names.items()]


def observed_likelihood(problem: Problem) -> Plan:
    """Integrate out only the true values behind incomplete data, where nothing else uses them."""
    plan = Plan(problem.copy())
    for unknown in reversed(problem.unknowns.values()):
        if unknown.is_latent and (step := leaf(plan.problem, unknown)):
            plan.apply(step)
    return plan


def make_plan(problem: Problem, method: str, trust_cancellation: bool = True) -> Plan:
    """With `trust_cancellation` off, rules whose marginals can lose precision are not used."""
    plan = observed_likelihood(problem)
    plan.problem, renamed = tighten(plan.problem)
    plan.history.append(Elimination([], [], [], {}, "", renamed))
    is_moving = method != "nuts"
    while is_moving and plan.problem.unknowns:
        is_moving = False
        for rule in RULES:
            try:
                for outcome in rule(plan.problem):
                    if isinstance(outcome, Elimination):
                        outcome = (
                            _objection(outcome, plan.problem, method, trust_cancellation, rule is not leaves) or outcome
                        )
                    if isinstance(outcome, Declined):
                        plan.declined |= dict.fromkeys(outcome.names, outcome.reason)
                    else:
                        plan.apply(outcome)
                        is_moving = True
            except ImproperPosteriorError as error:
                done = listed(unknown.name for step in plan.steps for unknown in step.unknowns)
                raise ImproperPosteriorError(
                    f"{error} (This is with {done} integrated out.)" if done else str(error)
                ) from None
    return plan


def _objection(
    step: Elimination, problem: Problem, method: str, trust_cancellation: bool, check: bool
) -> Declined | None:
    names = tuple(unknown.name for unknown in step.unknowns)
    leaving = {unknown.variable for unknown in step.unknowns}
    is_last = method == "grid" and all(x in leaving for factor in step.factors for x in factor.variables)
    if is_last and sum(unknown.dimension for unknown in step.unknowns) <= MAX_GRID_DIMENSION:
        return Declined(names, "a grid was asked for")
    if step.precision_lost is not None and not trust_cancellation:
        return Declined(names, "their marginal density loses too many digits to rounding where the posterior lies")
    if check and not is_identity(step, problem):
        warnings.warn(f"The rule for {listed(names)} failed its check and was not used.", RewriteWarning, stacklevel=2)
        return Declined(names, "the rewrite failed its numerical check")
    return None

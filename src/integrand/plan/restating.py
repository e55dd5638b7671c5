"""Putting a problem's priors in the forms that the rules and engines know."""

from __future__ import annotations

from dataclasses import replace

from .. import distributions as d
from ..ir.problem import Elimination, Problem, Restatement
from .fields import restate_field
from .idioms import restate_idiom
from .innovations import restate_innovations


def restated(problem: Problem) -> tuple[Problem, list[Elimination]]:
    """The new problem, and the steps that give the old unknowns back."""
    steps, done = list[Elimination](), set[str]()
    while True:
        found = (
            restate_field(problem, x, done) or restate_idiom(problem, x) or restate_innovations(problem, x)
            for x in problem.factors
        )
        if (step := next(filter(None, found), None)) is None:
            return problem, steps
        problem, definitions = step.applied(_without_lost_priors(problem, step)), step.definitions or step.replacements
        steps.append(Elimination([], [], [], step.conditionals, " ".join(step.remarks), definitions))


def _without_lost_priors(problem: Problem, step: Restatement) -> Problem:
    """The prior of any other unknown that the step replaces becomes a term, or goes if it is flat."""
    lost = {problem.prior_of(x) for x in step.replacements if x in problem.unknowns} - {step.old}
    kept = [f for f in problem.factors if f not in lost or type(f.distribution) is not d.Flat]
    return Problem(problem.unknowns.values(), [replace(f, role="term") if f in lost else f for f in kept])

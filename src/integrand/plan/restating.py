"""Putting a problem's priors in the forms that the rules and engines know."""

from __future__ import annotations

from ..ir.problem import Elimination, Problem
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
        problem, definitions = step.applied(problem), step.definitions or step.replacements
        steps.append(Elimination([], [], [], step.conditionals, " ".join(step.remarks), definitions))

"""Events: those whose probability follows from one distribution function, and those that fall on a point mass."""

from __future__ import annotations

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..plan.solution import Solution
from ..runtime.frozen import frozen
from .marginals import ROUNDING, Marginal

MAX_THRESHOLDS = 16


def forgiving(event: Expr, solution: Solution) -> Expr:
    """With values that have point masses compared to within rounding, so that 0.1 k == 0.3 holds when k is 3."""
    replacements: dict[Expr, Expr] = {}
    for node in g.walk([event]):
        if node.applies(g.less, g.less_equal, g.equal) and _may_round_off_a_mass(node, solution):
            a, b = g.substitute(node.args, replacements)
            slack = ROUNDING * g.minimum(_size(a) + _size(b), np.finfo(float).max)
            is_tied = (a == b) | (g.abs(a - b) <= slack)
            tests = {g.equal: is_tied, g.less_equal: a <= b + slack, g.less: a < b - slack}
            replacements[node] = next(test for function, test in tests.items() if node.applies(function))
    return g.substitute([event], replacements)[0]


def _may_round_off_a_mass(comparison: Expr, solution: Solution) -> bool:
    if all(g.kind(side) != "real" for side in comparison.args):
        return False
    variables = g.variables(*solution.expand(comparison))
    supports = [solution.conditionals[x].support for x in variables if x in solution.conditionals]
    return any(g.kind(x) != "real" for x in variables) or any(type(support) is d.Range for support in supports)


def _size(x: Expr, depth: int = 4) -> Expr:
    """That of the terms of a sum, since its rounding error does not shrink when they cancel."""
    if depth and x.applies(g.add, g.subtract):
        return _size(x.args[0], depth - 1) + _size(x.args[1], depth - 1)
    return g.abs(x)


@frozen
class Cuts:
    """The event's truth can change only where `subject` passes one of the thresholds."""

    event: Expr
    subject: Expr
    thresholds: Array  # ascending, along a first axis

    @classmethod
    def of(cls, event: Expr) -> Cuts | None:
        subjects, thresholds, pending = set(), [], [event]
        for node in pending:
            numbers = [arg.value for arg in node.args if arg.is_constant]
            if node.applies(g.logical_and, g.logical_or, g.logical_not) and len(pending) < MAX_THRESHOLDS:
                pending += [arg for arg in node.args if not arg.is_constant]
            elif node.applies(g.less, g.less_equal, g.equal) and len(numbers) == 1 and np.isfinite(numbers[0]).all():
                x = next(arg for arg in node.args if not arg.is_constant)
                subjects.add(x.args[0] if x.applies(g.abs) else x)
                thresholds += [numbers[0], -numbers[0]] if x.applies(g.abs) else numbers
            else:
                return None
        if len(subjects) != 1 or (subject := subjects.pop()).shape != event.shape:
            return None
        return cls(event, subject, np.sort([np.broadcast_to(t, event.shape) for t in thresholds], axis=0))

    def probability(self, marginal: Marginal) -> Array:
        """The sum over the thresholds and the gaps beside them, each measured from its nearer tail."""
        t, none = self.thresholds, np.zeros((1, *self.event.shape))
        below, above = marginal.mass(t, False, False), marginal.mass(t, True, False)
        has_atoms = marginal.has_atoms
        up_to, onward = (marginal.mass(t, False, True), marginal.mass(t, True, True)) if has_atoms else (below, above)
        gaps = np.where(up_to[:-1] < 0.5, below[1:] - up_to[:-1], above[:-1] - onward[1:])
        masses = np.concatenate([below[:1], gaps, above[-1:], np.where(below < 0.5, up_to - below, onward - above)])
        cases = np.concatenate([none - np.inf, t[:-1] / 2 + t[1:] / 2, none + np.inf, t])
        return np.clip((masses * g.evaluate([self.event], {self.subject: cases})[0]).sum(0), 0, 1)

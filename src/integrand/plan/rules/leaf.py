"""An unknown that nothing else mentions integrates out by itself."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...ir.problem import Elimination, Factor, Problem, Unknown
from ...runtime.errors import ImproperPosteriorError


def leaves(problem: Problem) -> Iterator[Elimination]:
    """x ~ F, confined to an interval  =>  the marginal is F's mass there, and x is F truncated to it."""
    for unknown in reversed(list(problem.unknowns.values())):
        if step := leaf(problem, unknown):
            yield step


def leaf(problem: Problem, unknown: Unknown) -> Elimination | None:
    x = unknown.variable
    factors = problem.touching(x)
    if len(factors) != 1 or not (prior := factors[0]).is_prior_of(x) or (family := prior.distribution) is None:
        return None
    support = unknown.support
    if isinstance(support, d.Ordered) or not family.can_be_drawn:
        return None
    if isinstance(support, d.Range) and not _same_ends(support, family.support):
        if family.event_shape or not family.is_proper:  # an improper one's mass is for the checks of propriety
            return None
        mass = family.log_between(support.low - 1 if unknown.is_discrete else support.low, support.high)
        marginal = Factor(prior.name, "data", g.broadcast_to(mass, x.shape), weight=prior.weight)
        reason = "each is known only to an interval, so it counts by that interval's probability"
        return Elimination([unknown], factors, [marginal], {x: family.truncated(support.low, support.high)}, reason)
    if not family.is_proper:
        raise ImproperPosteriorError(
            f"The posterior is improper: {x.name} has the improper prior {family!r} and no data bear on it, "
            "so the integral diverges along it. Give it a proper prior, or observe something that depends on it."
        )
    guard = g.wrap(0) if unknown.is_prediction else g.where(family.is_valid(), 0, -np.inf)
    if unknown.is_latent:  # a test that the mean of a missing value is not NaN would hide that mean from other rules
        nan_tests = [node for node in g.walk([guard]) if node.applies(g.less_equal) and node.args[0] is node.args[1]]
        (guard,) = g.substitute([guard], {node: g.broadcast_to(1, node.shape) for node in nan_tests})
    reason = "nothing else depends on it, so it is drawn from its own distribution"
    return Elimination([unknown], factors, [Factor(prior.name, "term", guard)], {x: family}, reason)


def _same_ends(a: d.Range, b: d.Support) -> bool:
    def same(x: g.Expr, y: g.Expr) -> bool:
        return x is y or (x.is_constant and y.is_constant and bool(np.all(x.value == y.value)))

    return isinstance(b, d.Range) and same(a.low, b.low) and same(a.high, b.high)

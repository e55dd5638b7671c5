"""Constraints that are plain bounds on one unknown become part of its support, so that engines never meet them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem, Unknown

Bound = tuple[Expr, Array | float, Array | float]  # a variable, and the least and greatest values of its elements


def event_bounds(event: Expr) -> Iterator[Bound]:
    """The bounds that hold when every element of the event does."""
    return (bound for part in _conjuncts(event) for bound in _bounds_of(part))


def _conjuncts(event: Expr) -> Iterator[Expr]:
    pending = [event]
    while pending:
        node = pending.pop()
        if node.applies(g.logical_and, g.multiply):
            pending += node.args
        else:
            yield node


def _bounds_of(event: Expr) -> Iterator[Bound]:
    """Those of a comparison, or of one whose outcomes are data, as in a probit with latent normals; or of rounding."""
    holds: Array | bool = True
    if event.applies(g.equal):
        outcomes, event = sorted(event.args, key=lambda x: not x.is_constant)
        if outcomes.is_constant and event.applies(g.floor) and g.kind(outcomes) != "real":
            yield from _comparison_bounds(outcomes, event.args[0])
            yield from _comparison_bounds(event.args[0], outcomes + 1, is_strict=True)
        if not outcomes.is_constant or not np.isin(outcomes.value, (0, 1)).all():
            return
        holds = outcomes.value == 1
    if event.applies(g.less, g.less_equal):
        (smaller, larger), is_strict = event.args, event.applies(g.less)
        yield from _comparison_bounds(smaller, larger, is_strict, holds)
        if not np.all(holds):
            yield from _comparison_bounds(larger, smaller, not is_strict, np.logical_not(holds))


def _comparison_bounds(
    smaller: Expr, larger: Expr, is_strict: bool = False, where: Array | bool = True
) -> Iterator[Bound]:
    for side, limit, sign in ((larger, smaller, 1), (smaller, larger, -1)):
        if not limit.is_constant:
            continue
        side, shift = _shifted(side)
        x = side.args[0] if g.is_fixed_view(side) else side
        if not x.is_variable:
            continue
        (places,) = g.substitute([side], {x: g.wrap(g.positions(x.shape))})
        least = np.where(where, sign * (limit.value - shift), -np.inf)
        elements, least = np.broadcast_arrays(places.value.astype(np.intp), least)
        if g.kind(x) == "integer":
            least = np.floor(least) + 1 if is_strict else np.ceil(least)
        tightest = np.full(x.size, -np.inf)
        np.maximum.at(tightest, elements.ravel(), least.ravel())
        yield (x, tightest.reshape(x.shape), np.inf) if sign > 0 else (x, -np.inf, -tightest.reshape(x.shape))


def _shifted(x: Expr) -> tuple[Expr, Array | float]:
    """A real expression as another plus numbers. Between whole numbers, rounding in a shift could move a bound."""
    shift: Array | float = 0.0
    while x.applies(g.add, g.subtract):
        a, b = sorted(x.args, key=lambda arg: arg.is_constant and x.applies(g.add))
        if not b.is_constant or g.kind(a) != "real":
            break
        x, shift = a, shift + (b.value if x.applies(g.add) else -b.value)
    return x, shift


def _factor_bounds(factor: Factor) -> Iterator[Bound]:
    value = factor.value
    if factor.distribution is None:
        if (event := g.guard(value)) is not None:
            yield from event_bounds(event)
    elif value.is_constant and factor.weight is None:
        support = factor.distribution.support
        if isinstance(support, d.Interval | d.Integers):  # as for the n of a binomial
            yield from _comparison_bounds(support.low, value)
            yield from _comparison_bounds(value, support.high)


def tighten(problem: Problem) -> tuple[Problem, dict[Expr, Expr]]:
    """The problem with narrower supports, and the new variable for each one that changed."""
    supports: dict[Expr, d.Support] = {}
    pending = [bound for factor in problem.factors for bound in _factor_bounds(factor)]
    for x, low, high in pending:
        old = supports.get(x, problem.unknowns[x].support)
        if not isinstance(old, d.Interval | d.Integers):
            continue
        is_low_new = old.low.is_constant and np.any(low > old.low.value)
        is_high_new = old.high.is_constant and np.any(high < old.high.value)
        least, most = (
            g.maximum(old.low, low) if is_low_new else old.low,
            g.minimum(old.high, high) if is_high_new else old.high,
        )
        has_room = least <= most if isinstance(old, d.Integers) else least < most
        if (is_low_new or is_high_new) and (not has_room.is_constant or has_room.value.all()):
            supports[x] = type(old)(least, most)
            pending += _comparison_bounds(least, most)  # an unknown that bounds this one is bounded in turn
    new = {
        x: Unknown.declare(x.name, x.shape, support, problem.unknowns[x].is_latent) for x, support in supports.items()
    }
    replacements = {x: unknown.variable for x, unknown in new.items()}
    if not new:
        return problem, {}
    kept = [_without_bounds(factor, supports) for factor in problem.factors]
    return Problem(problem.unknowns.values(), kept).replaced(replacements, new), replacements


def _without_bounds(factor: Factor, supports: dict[Expr, d.Support]) -> Factor:
    """Less the conditions that the supports now ensure. A variable's own bounds show that only if they are uniform."""

    def is_ensured(x: Expr, low: Array | float, high: Array | float) -> bool:
        if not isinstance(support := supports.get(x), d.Range):
            return False
        least, most = (end.value if end.is_constant else g.bounds(end)[k] for k, end in enumerate(support.ends))
        return bool(np.all((low <= least) & (most <= high)))

    if factor.distribution is not None or (event := g.guard(factor.value)) is None:
        return factor
    found = {part: list(_bounds_of(part)) for part in _conjuncts(event)}
    ensured = [part for part, bounds in found.items() if bounds and all(is_ensured(*bound) for bound in bounds)]
    (rest,) = g.substitute([event], dict.fromkeys(ensured, 1))
    return replace(factor, value=g.where(rest, *factor.value.args[1:])) if ensured else factor

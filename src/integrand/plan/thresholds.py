"""A threshold, which is compared with data, as the interval between data that it lies in and its place within that.

The density jumps wherever such an unknown passes a datum, which neither a grid's polynomials nor a gradient can follow.
Given the interval it is smooth, and the interval is a whole number that can be summed over.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.affine import affine_subset
from ..ir.problem import Factor, Problem, Unknown, total, typical_values
from ..runtime.random import stream
from .rules.reach import Reach

MAX_SIZE = 8  # of an array of thresholds; a larger one holds effects, whose prior the other rules need whole
PROBES = 16  # breaks at which to look for a jump


def split_thresholds(problem: Problem) -> tuple[Problem, dict[Expr, Expr]]:
    """The problem with every threshold split, and each threshold in terms of its two parts."""
    if cases := _by_cases(problem):
        problem = problem.replaced(cases | {x: x for x in g.variables(*cases)}, problem.unknowns)
    comparisons = _comparisons(problem)
    windows = {mask: both for masks in comparisons.values() for mask in masks if (both := _two_sided(mask)) is not None}
    if windows:
        problem = problem.replaced(windows | {x: x for x in comparisons}, {x: problem.unknowns[x] for x in comparisons})
        comparisons = _comparisons(problem)
    definitions: dict[Expr, Expr] = {}
    for x, masks in comparisons.items():
        masks = [mask for mask in masks if _is_plain(problem, x) and _is_line(mask, x)]
        lines = {mask: _line(mask, x) for mask in masks}
        low, high = g.bounds(x)
        roots = np.concatenate([[], *(root.ravel() for root, _ in lines.values())])
        breaks = np.unique_counts(roots[(low < roots) & (roots < high)]).values  # plain `unique` imports numpy.ma
        if len(breaks) and _jumps(problem, x, breaks):
            problem, definitions[x] = _split(problem, x, breaks, lines)
    return problem, definitions


def _masks(problem: Problem) -> list[Expr]:
    nodes = g.walk(x for factor in problem.factors for x in factor.inputs)
    return [node for node in nodes if node.operation.smoothness == "jumps" and node.applies(g.less, g.less_equal)]


def _comparisons(problem: Problem) -> dict[Expr, list[Expr]]:
    """For each unknown, the comparisons that involve no other."""
    found: dict[Expr, list[Expr]] = {}
    for mask in _masks(problem):
        if len(used := g.variables(mask)) == 1:
            found.setdefault(used[0], []).append(mask)
    return found


def _by_cases(problem: Problem) -> dict[Expr, Expr]:
    """Where a whole number, such as a delay, picks the data that meet a threshold: a comparison for each value."""
    numbers = [x for x, unknown in problem.unknowns.items() if unknown.is_discrete and not x.shape]
    choices = {x for x in numbers if g.bounds(x)[1] - g.bounds(x)[0] < MAX_SIZE}
    cases = {}
    for mask in _masks(problem) if choices else ():
        if mask.size > 1 and len(used := g.variables(mask)) == 2:
            x, choice = sorted(used, key=choices.__contains__)
            if choice in choices and not problem.unknowns[x].is_discrete and _is_plain(problem, x):
                low, high = map(int, g.bounds(choice))
                each = [(choice == k) & g.substitute([mask], {choice: k})[0] for k in range(low, high + 1)]
                cases[mask] = reduce(g.logical_or, each)
    return cases


def _two_sided(mask: Expr) -> Expr | None:
    """A comparison of |a| with data, such as the window |t - u| < w, as two comparisons of a."""
    (left, right), compare = mask.args, g.less if mask.applies(g.less) else g.less_equal
    if left.applies(g.abs) and right.is_constant and mask.size > 1:
        return compare(left.args[0], right) & compare(-right, left.args[0])
    if right.applies(g.abs) and left.is_constant and mask.size > 1:
        return compare(left, right.args[0]) | compare(right.args[0], -left)
    return None


def _is_plain(problem: Problem, x: Expr) -> bool:
    """Whether it is a few real numbers. The tests of propriety must still see an improper prior."""
    support, prior = problem.unknowns[x].support, problem.prior_of(x)
    is_few = isinstance(support, d.Interval | d.Ordered) and x.size <= MAX_SIZE
    is_bounded = bool(np.isfinite(g.bounds(x)).all())
    return is_few and prior is not None and (is_bounded or not prior.is_improper_prior)


def _is_line(mask: Expr, x: Expr) -> bool:
    """Whether each of its elements compares a linear function of one element of x."""
    return bool(affine_subset(mask.args, [x])) and Reach(x, [mask]).colour_count == 1


def _line(mask: Expr, x: Expr) -> tuple[Array, Array]:
    """For each element: the value of x at which it switches, and 1 if it holds above that or -1 if below."""
    gap, origin = mask.args[1] - mask.args[0], np.zeros(x.shape)
    at_zero, slope = g.evaluate_at([gap, g.directional(gap, {x: g.wrap(origin + 1)})], {x: origin})
    with np.errstate(all="ignore"):
        always = np.where(g.evaluate_at([mask], {x: origin})[0], -np.inf, np.inf)
        return np.where(slope == 0, always, -at_zero / slope), np.where(slope < 0, -1, 1)


def _jumps(problem: Problem, x: Expr, breaks: Array) -> bool:
    """Whether the density jumps, as that of a broken stick does not. Walls of zero density have other remedies."""
    density = total(factor.log_density for factor in problem.touching(x))
    values = typical_values(problem, g.variables(density), 1, stream(0, "probes"))
    at = breaks[:: -(-len(breaks) // PROBES)]
    around = at + np.array([-3, -1, 1, 3])[:, None] * 64 * np.spacing(np.abs(breaks).max() or 1.0)
    values[x] = np.multiply.outer(around.ravel(), np.ones(x.shape))
    with np.errstate(invalid="ignore"):
        before, across, after = np.abs(np.diff(g.evaluate([density], values)[0].reshape(4, -1), axis=0))
    return bool(np.any(np.isfinite(across) & (across > 1e-6 + 10 * (before + after))))


def _split(problem: Problem, x: Expr, breaks: Array, lines: dict[Expr, tuple[Array, Array]]) -> tuple[Problem, Expr]:
    interval = Unknown.declare(f"the interval of {x.name}", x.shape, d.Integers(0, len(breaks)))
    within = Unknown.declare(f"the place of {x.name} in its interval", x.shape, d.Interval(g.wrap(0), g.wrap(1)))
    k, v, (low, high) = interval.variable, within.variable, g.bounds(x)
    # Between two edges x = start + width v. An endless interval runs outwards from its one edge with the odds of v.
    edges = np.concatenate([[low], breaks, [high]])
    is_endless = np.isinf(np.diff(edges))
    outwards = np.where(np.isinf(edges[:-1]), -1, 1) * (np.ptp(breaks) or 1.0)
    start, width = np.where(np.isinf(edges[:-1]), edges[1:], edges[:-1]), np.where(is_endless, outwards, np.diff(edges))
    stretch = g.where(g.wrap(is_endless)[k], -g.log1p(-v), 0)
    value = g.wrap(start)[k] + g.wrap(width)[k] * v * g.exp(stretch)
    replacements = {x: value}
    for mask, (root, side) in lines.items():
        place = np.where(root <= low, -1, breaks.searchsorted(root)) + 0.5
        sign = side if np.ptp(side) else side.flat[0]
        own = k[tuple(Reach(x, [mask]).boxes[0][0].T)].reshape(mask.shape) if x.shape else k
        replacements[mask] = g.wrap(sign * place) < g.wrap(sign) * own
    prior = problem.prior_of(x)
    factors = [replace(factor, role="term") if factor is prior else factor for factor in problem.factors]
    factors += _walls(problem.unknowns[x])
    unknowns = [new for old in problem.unknowns.values() for new in [interval] * (old.variable is x) + [old]]
    split = Problem(unknowns, factors).replaced(replacements, {x: within})
    jacobian = Factor(x.name, "term", g.wrap(np.log(np.abs(width)))[k] + 2 * stretch)
    return Problem(split.unknowns.values(), [*split.factors, jacobian]), value


def _walls(unknown: Unknown) -> list[Factor]:
    """What its support says beyond a fixed range: that thresholds are in order, or bounded by other unknowns."""
    x, support, events = unknown.variable, unknown.support, []
    if isinstance(support, d.Ordered):
        support, events = support.interval, [g.diff(x) >= 0]
    assert isinstance(support, d.Interval)
    events += [support.low <= x, x <= support.high]
    return [Factor(x.name, "term", g.where(event, 0, -np.inf)) for event in events if g.variables(event)]

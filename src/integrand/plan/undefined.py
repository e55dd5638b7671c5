"""Places where a model has no value: an unknown index is out of range, or an ODE cannot be solved.

Engines take such a density for zero, so they would answer for a posterior with a part cut off, and never visit that
part. These checks step out from points where the model is defined, and raise if the step lands where it is not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..graph.ode import ADVICE, as_stiff
from ..graph.patterns import may_be_undefined, ode_solves, unknown_indices, with_indices_in_range
from ..ir.forward import simulate
from ..ir.problem import Factor, Problem, total, typical_values
from ..ir.statements import Statement
from ..runtime.errors import Error, ModelError, UnreliableFitError, listed
from ..runtime.random import stream

NEGLIGIBLE = 15.0  # a fall in the rest of the log density past which a value is too rare to matter
INDEX_PROBES, PRIOR_PROBES, ODE_PROBES = 16, 32, 400
FAR = 1e300  # stands for a missing value, on either side of any threshold
OUTWARD = 0.25  # a draw moves by this share of its distance from another: past a wall that it presses on

Draws = Callable[[Sequence[Expr], int], Sequence[Array]]  # so many posterior draws of each expression


def check_before(problem: Problem, statements: Sequence[Statement]) -> None:
    """From arbitrary points, so that most faults are named before any work is done."""
    inputs = _inputs(problem.factors)
    if unknown_indices(inputs):
        _check_indices(problem, typical_values(problem, list(problem.unknowns), INDEX_PROBES, stream(0, "probes")))
    for solve in ode_solves(inputs):
        _check_stiffness(solve, [s for s in statements if s.kind == "param"])


def check_after(problem: Problem, draws: Draws) -> None:
    """From the posterior, whose points meet every constraint."""
    inputs, unknowns = _inputs(problem.factors), list(problem.unknowns)
    if unknown_indices(inputs):
        _check_indices(problem, dict(zip(unknowns, draws(unknowns, INDEX_PROBES), strict=True)))
    if solves := ode_solves(inputs):
        unknowns = g.variables(*solves)
        _check_solves(solves, dict(zip(unknowns, draws(unknowns, ODE_PROBES), strict=True)))


def check_event(event: Expr, draws: Draws) -> None:
    """A comparison with NaN is false, so an event that has no value in some draws would just seem rarer."""
    for node in may_be_undefined([event]):
        ends = [g.substitute([event], {node: g.where(node == node, node, end)})[0] for end in (-FAR, FAR)]
        if (share := np.mean(draws([(ends[0] != ends[1]).any()], ODE_PROBES))) > 0:
            raise ModelError(
                f"{node!r} has no value in about {share:.1%} of the draws, so {event!r} is neither true nor false. "
                "An index is out of range there, or an ODE could not be solved. Guard it with ig.where."
            )


def _inputs(factors: Iterable[Factor]) -> list[Expr]:
    return [x for factor in factors for x in factor.inputs]


def _check_indices(problem: Problem, points: Mapping[Expr, Array]) -> None:
    """An index out of range is harmless if `where` discards what it reads, or if the other factors rule it out."""
    tests = unknown_indices(_inputs(problem.factors))
    readers = [f for f in problem.factors if unknown_indices(f.inputs)]
    real = total(f.log_density for f in readers)
    rest = total(f.log_density for f in problem.factors if f not in readers)
    evaluator = g.Evaluator([real, *with_indices_in_range([real]), rest], list(points))
    longest = max(float(length) for _, length in tests.values())
    sizes = 2.0 ** np.arange(np.log2(longest + 1) + 2)
    for x in g.variables(*tests):
        probes = [{**points, x: _shifted(x, points[x], shift)} for shift in (0, *-sizes, *sizes)]
        given, patched, others = np.swapaxes([evaluator(*probe.values()) for probe in probes], 0, 1)
        is_possible = np.isfinite(others) & (others > np.fmax.reduce(others) - NEGLIGIBLE)
        for shift, row in np.argwhere(is_possible & np.isfinite(patched) & (given != patched))[:1]:
            point = {y: values[row] for y, values in probes[shift].items()}
            for test, (index, length) in tests.items():
                is_inside, values = g.evaluate_at([test, index], point)
                if not is_inside.all():
                    raise ModelError(
                        f"The index {index!r} can be {values[is_inside == 0].flat[0]:g}, but it picks among "
                        f"{length!r} entries, counted from 0. Shift the index, lengthen the array, or narrow the "
                        f"prior of {listed(y.name for y in g.variables(index))}."
                    )


def _shifted(x: Expr, values: Array, shift: float) -> Array:
    """Each point with one of its elements moved, as far as the unknown's range allows."""
    moved = values.reshape(len(values), -1).astype(float)
    chosen = stream(0, "probes", int(abs(shift))).integers(x.size, size=len(values))
    moved[np.arange(len(values)), chosen] += shift
    return np.clip(moved, *g.bounds(x)).reshape(values.shape)


def _check_solves(solves: Sequence[Expr], draws: Mapping[Expr, Array]) -> None:
    count = len(next(iter(draws.values())))
    partners = stream(0, "probes").permutation(count)
    probes = {x: v if g.kind(x) != "real" else v + OUTWARD * (v - v[partners]) for x, v in draws.items()}
    is_valid = np.ones(count, bool)
    for x, values in probes.items():
        is_valid &= (values == np.clip(values, *g.bounds(x))).reshape(count, -1).all(1)
    probes = {x: values[is_valid] for x, values in probes.items()}
    for solve in solves if is_valid.any() else ():
        result, *arguments = g.evaluate([x.sum() for x in (solve, *solve.args)], probes)
        for row in np.flatnonzero(np.isnan(result) & np.isfinite(arguments).all(0))[:1]:
            place = listed(f"{x.name} = {g.wrap(probes[x][row])!r}" for x in g.variables(solve))
            raise UnreliableFitError(
                f"The ODE could not be solved at {place}, which is next to the posterior's draws, so a part of the "
                f"posterior may be missing. {ADVICE}"
            )


def _check_stiffness(solve: Expr, priors: Sequence[Statement]) -> None:
    """Such a fit would be refused in the end, but only after minutes of solves that each run to the limit."""
    try:
        draws = simulate(priors, PRIOR_PROBES, stream(0, "probes"), {})
        values = {s.expression: draws[s.name] for s in priors}
        fails = np.isnan(g.evaluate([solve], values)[0]).reshape(PRIOR_PROBES, -1).any(1)
    except Error:  # the prior cannot be drawn from, or the solve depends on missing data
        return
    if fails.all() and np.isfinite(g.evaluate([as_stiff(solve).sum()], values)[0]).mean() > 0.5:
        raise ModelError(
            f"The ODE is stiff: the explicit method failed at all of {PRIOR_PROBES} draws from the prior. "
            "Give solve_ode stiff=True, or priors that keep its rates plausible."
        )

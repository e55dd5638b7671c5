"""Stan's functions that take one of the program's own: solvers, `integrate_1d`, `reduce_sum` and `map_rect`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from .... import graph as g
from ....graph import Expr
from ....graph.derivatives import push_forward
from ....graph.recurrences import repeat
from ....runtime.errors import ModelError
from .signatures import REALS, need
from .values import REAL, VECTOR, Batch, Term, Uneven, Value, integer, joined, unless_rejected

TOLERANCE, STIFF_TOLERANCE = 1e-6, 1e-8
MAX_NEWTON_STEPS = 500  # with the halvings of those that went too far
NODES = np.linspace(-4.5, 4.5, 289)  # of the double exponential rule
ROUGH = 1e-3  # the most that an integral may change if every other node is dropped. Its error is about the square


class Caller(NamedTuple):
    function: Callable[[Sequence[Value], Batch], Value]
    batch: Batch
    terms: list[Term]  # of the running program

    def call(self, *arguments: Value) -> Value:
        return self.function(arguments, self.batch)

    def guarded(self, *arguments: Value) -> Value:
        """For a function that a solver calls at points of its own choosing. It gives NaN where it rejects them."""
        count = len(self.terms)
        result = self.call(*arguments)
        rejections, self.terms[count:] = self.terms[count:], []
        return Value(unless_rejected(result.x, rejections), result.type)


def _solve(caller: Caller, is_stiff: bool, given: tuple[Value, ...], controls: tuple[Value, ...]) -> Value:
    initial, start, times, *others = given
    need(initial.rank == times.rank == 1 and not start.rank and not any(value.rank for value in controls))
    if caller.batch.size > 1:
        raise Uneven(np.arange(caller.batch.size))
    if not all(value.x.is_constant for value in controls):
        raise ModelError("The tolerances of a solver must be data.")
    # A looser tolerance would make the density depend on which solver is used.
    stated = [min(float(value.x), TOLERANCE) for value in controls[:2]]
    rtol, atol = stated or [STIFF_TOLERANCE if is_stiff else TOLERANCE] * 2
    type_ = VECTOR if initial.type == VECTOR else REALS

    def slope(time: Expr, state: Expr) -> Expr:
        result = caller.guarded(Value(time, REAL), Value(state, type_), *others)
        if result.shape != initial.shape:
            raise ModelError(f"The state is {initial.describe()}, but its derivative is {result.describe()}.")
        return result.x

    solution = g.solve_ode(slope, initial.x, times.x, start.x, rtol, atol, is_stiff)
    return Value(solution, type_._replace(arrays=type_.arrays + 1))


def _old_ode(is_stiff: bool, caller: Caller, *values: Value) -> Value:
    need(len(values) in (6, 9))
    return _solve(caller, is_stiff, values[:6], values[6:])


def _ode(is_stiff: bool, controls: int, caller: Caller, *values: Value) -> Value:
    need(len(values) >= 3 + controls)
    return _solve(caller, is_stiff, values[:3] + values[3 + controls :], values[3 : 3 + controls])


def _adjoint_ode(caller: Caller, *values: Value) -> Value:
    """Of its eleven controls, only the two tolerances of the forward solve apply."""
    need(len(values) >= 14 and values[4].rank)
    return _solve(caller, True, values[:3] + values[14:], (values[3], Value(values[4].x.min(), REAL)))


def _root(kept: slice, caller: Caller, guess: Value, *others: Value) -> Value:
    """Newton's method, with a step halved until it helps. Two more steps from the root give its derivatives."""
    need(guess.type == VECTOR and guess.shape[0])
    y = g.variable("y", caller.batch.shape + guess.shape)
    result = caller.guarded(Value(y, VECTOR), *others[kept])
    if result.shape != guess.shape:
        raise ModelError(f"The guess is {guess.describe()}, but the system gives {result.describe()}.")
    residual = g.broadcast_to(result.x, y.shape)
    units = [g.wrap(np.broadcast_to(unit, y.shape)) for unit in np.eye(y.shape[-1])]
    jacobian = g.stack([push_forward([residual], {y: unit})[0] for unit in units], -1)
    step, miss = g.solve(jacobian, residual[..., None])[..., 0], g.square(residual).sum(-1, keepdims=True)

    def at(x: Expr, point: Expr) -> Expr:
        return g.substitute([x], {y: point})[0]

    share, count = g.variable("share", miss.shape), g.variable("count")
    helps = at(miss, y - share * step) < miss
    states = {
        y: (g.broadcast_to(guess.x, y.shape), g.where(helps, y - share * step, y)),
        share: (g.broadcast_to(1, miss.shape), g.where(helps, 1, share / 2)),
        count: (g.wrap(0), count + 1),
    }
    is_moving = (g.abs(share * step) > TOLERANCE**2 * g.abs(y)).any() & (count < MAX_NEWTON_STEPS)
    root = g.fixed(repeat(states, is_moving)[0])
    return Value(g.where(at(miss, root) < TOLERANCE**2, at(y - step, at(y - step, root)), g.wrap(np.nan)), VECTOR)


def _integral(caller: Caller, low: Value, high: Value, *others: Value) -> Value:
    """A first pass finds where the integrand's mass is. The rule crowds at its ends, so the range is split there."""
    need(len(others) in (3, 4) and not low.rank and not high.rank)
    outer = caller.batch
    inner = Batch(outer, np.repeat(np.arange(outer.size), len(NODES)))
    arguments = [Value(inner.inherit(value.x, value.rank, outer), value.type) for value in others[:3]]
    first, last = low.padded(1), high.padded(1)

    def terms(start: Expr, end: Expr) -> tuple[Expr, Expr]:
        x, weights, from_start, to_end = _nodes(start, end)
        gaps = g.where(x - first < last - x, first - start - from_start, last - end + to_end)
        points = [x, g.where(last - first < np.inf, gaps, g.wrap(np.nan))]
        shape = outer.shape + NODES.shape
        given = [Value(g.broadcast_to(own, shape).ravel(), REAL) for own in points]
        result = caller._replace(batch=inner).guarded(*given, *arguments)
        need(not result.rank)
        heights = g.broadcast_to(result.x, inner.shape).reshape(shape)
        is_lost = g.wrap(np.abs(NODES) > 2.5) & ~(g.abs(heights) < np.inf)  # rounded onto an end, or overflowed
        return x, g.where(is_lost, 0, heights) * weights

    x, parts = terms(first, last)
    sizes = g.abs(parts) + np.finfo(float).tiny * (NODES == 0)
    middle = g.fixed((sizes * x).sum(-1, keepdims=True) / sizes.sum(-1, keepdims=True))
    parts = terms(first, middle)[1] + terms(middle, last)[1]
    is_settled = g.abs((parts * (-1) ** np.arange(len(NODES))).sum(-1)) <= ROUGH * g.abs(parts).sum(-1)
    return Value(g.where(low.x == high.x, 0, g.where(is_settled, parts.sum(-1), g.wrap(np.nan))), REAL)


def _nodes(start: Expr, end: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """Takahasi and Mori's points and weights, and on a finite range the distance of each point from both ends."""
    u, slope = np.pi / 2 * np.sinh(NODES), np.pi / 2 * np.cosh(NODES) * (NODES[1] - NODES[0])
    has_start, has_end = start > -np.inf, end < np.inf
    width = g.where(has_start & has_end, end - start, 1)
    from_start, to_end = width / (1 + np.exp(-2 * u)), width / (1 + np.exp(2 * u))
    finite = g.where(u < 0, start + from_start, end - to_end), width * (0.5 / np.cosh(u) ** 2)
    half_line = g.where(has_start, start + np.exp(u), end - np.exp(u)), np.exp(u)
    x, stretch = (
        g.where(has_start & has_end, a, g.where(has_start | has_end, b, c))
        for a, b, c in zip(finite, half_line, (np.sinh(u), np.cosh(u)), strict=True)
    )
    return x, stretch * slope, from_start, to_end


def _reduce_sum(caller: Caller, sliced: Value, grainsize: Value, *others: Value) -> Value:
    """The result may not depend on how the array is split, so it is not split."""
    need(sliced.type.arrays)
    if not sliced.shape[0]:
        return Value(g.wrap(0), REAL)
    return caller.call(sliced, integer(1), integer(sliced.shape[0]), *others)


def _map_rect(caller: Caller, shared: Value, own: Value, reals: Value, integers: Value) -> Value:
    shards = (own, reals, integers)
    need(all(value.rank == 2 and value.shape[0] == own.shape[0] > 0 for value in shards))
    if not caller.batch.shape:  # the shards run together, unless their results differ in size
        with suppress(Uneven):
            together = Batch(caller.batch, np.zeros(own.shape[0], np.intp))
            rows = [Value(x.x.reshape(together.shape + x.shape[1:]), x.type.in_array(-1)) for x in shards]
            result = caller.function([shared, *rows], together)
            need(result.type == VECTOR)
            return Value(g.broadcast_to(result.x, together.shape + result.shape).ravel(), VECTOR)
    results = [
        caller.call(shared, *(Value(x.x[..., k, :], x.type.in_array(-1)) for x in shards)) for k in range(own.shape[0])
    ]
    need(all(result.type == VECTOR for result in results))
    return Value(joined(results, -1), VECTOR)


_METHODS = {"rk45": False, "ckrk": False, "adams": False, "bdf": True}  # whether each is for stiff systems
SOLVERS: dict[str, Callable[..., Value]] = {
    "integrate_ode": partial(_old_ode, False),
    **{f"integrate_ode_{name}": partial(_old_ode, is_stiff) for name, is_stiff in _METHODS.items()},
    **{f"ode_{name}": partial(_ode, is_stiff, 0) for name, is_stiff in _METHODS.items()},
    **{f"ode_{name}_tol": partial(_ode, is_stiff, 3) for name, is_stiff in _METHODS.items()},
    "ode_adjoint_tol_ctl": _adjoint_ode,
    **dict.fromkeys(("algebra_solver", "algebra_solver_newton"), partial(_root, slice(3))),
    **dict.fromkeys(("solve_newton", "solve_powell"), partial(_root, slice(None))),
    **dict.fromkeys(("solve_newton_tol", "solve_powell_tol"), partial(_root, slice(3, None))),
    "integrate_1d": _integral,
    **dict.fromkeys(("reduce_sum", "reduce_sum_static"), _reduce_sum),
    "map_rect": _map_rect,
}

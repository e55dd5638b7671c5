"""Stan's functions that take one of the program's own: the ODE solvers, `reduce_sum` and `map_rect`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .... import graph as g
from ....graph import Expr
from ....runtime.errors import ModelError
from .signatures import REALS, need
from .tree import Type
from .values import REAL, VECTOR, Batch, Term, Uneven, Value, integer, joined

TOLERANCE, STIFF_TOLERANCE = 1e-6, 1e-8


class Caller(NamedTuple):
    call: Callable[..., Value]
    batch: Batch
    terms: list[Term]  # of the running program

    def guarded(self, *arguments: Value) -> Value:
        """For a function that a solver calls at points of its own choosing. It gives NaN where it rejects them."""
        count = len(self.terms)
        result = self.call(*arguments)
        for term in self.terms[count:]:
            result = Value(
                g.where(1 if term.weight is None else term.weight.any(), g.wrap(np.nan), result.x), result.type
            )
        del self.terms[count:]
        return result


def _solve(caller: Caller, is_stiff: bool, given: tuple[Value, ...], controls: tuple[Value, ...]) -> Value:
    initial, start, times, *others = given
    need(initial.rank == times.rank == 1 and not start.rank and not any(value.rank for value in controls))
    if caller.batch.size > 1:
        raise Uneven(np.arange(caller.batch.size))
    if not all(value.x.is_constant for value in controls):
        raise ModelError("The tolerances of a solver must be data.")
    # A looser tolerance would make the density depend on which solver is used.
    rtol, atol = [min(float(value.x), TOLERANCE) for value in controls[:2]] or [
        STIFF_TOLERANCE if is_stiff else TOLERANCE
    ] * 2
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


def _reduce_sum(caller: Caller, sliced: Value, grainsize: Value, *others: Value) -> Value:
    """The result may not depend on how the array is split, so it is not split."""
    need(sliced.type.arrays)
    if not sliced.shape[0]:
        return Value(g.wrap(0), REAL)
    return caller.call(sliced, integer(1), integer(sliced.shape[0]), *others)


def _map_rect(caller: Caller, shared: Value, own: Value, reals: Value, integers: Value) -> Value:
    shards = (own, reals, integers)
    need(all(value.rank == 2 and value.shape[0] == own.shape[0] > 0 for value in shards))
    results = [
        caller.call(shared, *(Value(x.x[..., k, :], Type(x.type.kind, x.type.arrays - 1)) for x in shards))
        for k in range(own.shape[0])
    ]
    need(all(result.type == VECTOR for result in results))
    return Value(joined(results, -1), VECTOR)


_METHODS = {"rk45": False, "ckrk": False, "adams": False, "bdf": True}  # whether each is for stiff systems
SOLVERS: dict[str, Callable[..., Value]] = {
    "integrate_ode": partial(_old_ode, False),
    **{f"integrate_ode_{name}": partial(_old_ode, is_stiff) for name, is_stiff in _METHODS.items()},
    **{f"ode_{name}": partial(_ode, is_stiff, 0) for name, is_stiff in _METHODS.items()},
    **{f"ode_{name}_tol": partial(_ode, is_stiff, 3) for name, is_stiff in _METHODS.items()},
    **dict.fromkeys(("reduce_sum", "reduce_sum_static"), _reduce_sum),
    "map_rect": _map_rect,
}

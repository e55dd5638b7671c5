"""A problem with some unknowns, or some of their elements, fixed at values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Problem, Unknown
from ..plan.mode import read_value
from ..plan.solve import solve
from ..runtime.errors import DataError, ModelError, listed
from .closed_forms import joint_law
from .fit import Fit, Query
from .joint import Joint, closed_joint

MIN_DRAWS_GIVEN = 20

F = TypeVar("F", bound=Fit)


def check_whole(fit: Fit, wanted: str) -> None:
    if fit.event is not None or fit.fixed:
        raise ModelError(f"{wanted} belongs to the whole model. Ask the posterior from before `given`.")


def given_values(fit: F, values: Mapping[str, ArrayLike]) -> F:
    """NaN leaves an element free."""
    fixed = _read_values(fit, values)
    return replace(fit, fixed=fixed).refit(*fix(fit.whole_problem(), fixed), method="auto")


def given_event(fit: F, event: Query) -> F:
    x = fit.condition(event)
    if x.size != 1:
        raise ModelError(f"The event {x!r} has shape {x.shape}. Make it one event with .all() or .any().")
    x = x.reshape(())
    narrowed = replace(fit, event=x if fit.event is None else fit.event & x)
    if (count := len(narrowed.estimates.points(x).values)) < MIN_DRAWS_GIVEN:
        raise DataError(
            f"Only {count} draws have {x!r}, too few to describe the posterior given it. Ask for more draws, "
            "put the event in the model with m.constrain, or condition on a value: post.given({name: value})."
        )
    return narrowed


def _read_values(fit: Fit, values: Mapping[str, ArrayLike]) -> dict[Expr, Array]:
    found = dict(fit.fixed)
    for name, value in values.items():
        if (statement := fit.model.statement(name)).kind != "param":
            raise ModelError(f"{name} is not an unknown, so it cannot be fixed. Condition on an event instead.")
        x = statement.expression
        value = read_value(name, value, x)
        found[x] = np.where(np.isnan(value), found.get(x, np.nan), value)
    return found


def conditional(fit: Fit, names: str | Sequence[str], at: Mapping[str, ArrayLike] | None) -> d.Distribution | Joint:
    wanted = {name: fit.model[name] for name in ([names] if isinstance(names, str) else names)}
    values = _read_values(
        fit, {name: value for name, value in (at or {}).items() if name not in wanted or np.isnan(value).any()}
    )
    problem, replacements = fix(fit.whole_problem(), values)
    whole = dict(zip(wanted, g.substitute(list(wanted.values()), replacements), strict=True))
    free = {name: x[np.isnan(values[wanted[name]])] if wanted[name] in values else x for name, x in whole.items()}
    own = g.variables(*free.values())
    factors = problem.touching(*own)
    others = {x: None for factor in factors for x in factor.variables if x not in set(own)}
    if missing := [x.name for x in others if not problem.unknowns[x].is_latent]:
        raise ModelError(
            f"The conditional of {listed(wanted)} depends on {listed(missing)}. Give values: at={{name: value}}."
        )
    involved = [unknown for x, unknown in problem.unknowns.items() if x in others or x in set(own)]
    try:
        solution = solve(Problem(involved, factors), replace(fit.options, method="exact"))
    except ModelError as error:
        raise ModelError(
            f"The conditional of {listed(wanted)} has no known family; post.given(at) computes it. ({error})"
        ) from None
    expanded = {
        name: solution.expand(x.reshape(()) if x.size == 1 and wanted[name].size > 1 else x)[0]
        for name, x in free.items()
    }
    found = joint_law(expanded[names], solution) if isinstance(names, str) else closed_joint(expanded, solution)
    if found is None:
        raise ModelError(f"The conditional of {listed(wanted)} has no known family; post.given(at) computes it.")
    return found


def fix(problem: Problem, values: Mapping[Expr, Array]) -> tuple[Problem, dict[Expr, Expr]]:
    replacements, new = {}, {}
    for x, value in values.items():
        support, is_free = problem.unknowns[x].support, np.isnan(value)
        if is_free.all():
            continue
        check_inside(problem.unknowns[x], value)
        replacements[x] = g.wrap(np.where(is_free, 0, value))
        if is_free.any():
            assert isinstance(support, d.Range)
            ends = [g.broadcast_to(end, x.shape)[is_free] for end in (support.low, support.high)]
            new[x] = Unknown.declare(x.name, (int(is_free.sum()),), type(support)(*ends))
            replacements[x] += g.scatter(x.shape, [(new[x].variable, np.flatnonzero(is_free))])
    return problem.replaced(replacements, new), replacements


def check_inside(unknown: Unknown, value: Array) -> None:
    """A variable promises to stay in its support, so values for it are checked. NaN is skipped."""
    support, is_free = unknown.support, np.isnan(value)
    if is_free.any() and not isinstance(support, d.Range):
        raise ModelError(f"The elements of {unknown.name} are tied together, so give all of them or none.")
    inside = support.contains(g.wrap(value))
    low, high = g.bounds(unknown.variable)
    is_outside = inside.is_constant and not np.all(
        np.where(is_free, 1, inside.value) if is_free.any() else inside.value
    )
    if is_outside or np.any((value < low) | (value > high)):
        raise DataError(
            f"{unknown.name} cannot be {np.array2string(value, threshold=8)}, which is outside its prior's support. "
            "Give a value inside it."
        )

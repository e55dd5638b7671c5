"""Before any fit: the log density at given points, and its maximum. Both are on the declared scale."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import graph as g
from ..engines.optimise import maximise
from ..errors import ModelError, UnreliableFitError, element_name, require
from ..graph import Array, Expr
from .coordinates import build_target
from .planner import observed_likelihood
from .problem import Factor, Problem, Unknown, listed, total
from .statements import Statement, problem_of
from .tighten import tighten

STARTS = 8


@dataclass(frozen=True, eq=False)
class Mode(Mapping[str, Any]):
    """The values at the maximum, by name, with standard errors from the curvature there."""

    estimates: dict[str, Any]
    se: dict[str, Any]
    covariance: Array  # of all the unknowns, flattened in the order of their declaration
    log_density: float

    def __getitem__(self, name: str) -> Any:
        return self.estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def __repr__(self) -> str:
        rows = [
            (element_name(name, index), np.asarray(value)[index], np.asarray(self.se[name])[index])
            for name, value in self.estimates.items()
            for index in np.ndindex(np.shape(value))
        ]
        width = max(len(row[0]) for row in rows)
        lines = [f"{name:<{width}}  {value:>12.6g}  {se:>12.6g}" for name, value, se in rows]
        return "\n".join([f"{'':<{width}}  {'mode':>12}  {'se':>12}", *lines])


def read_value(name: str, value: Any, x: Expr) -> Array:
    """A user's value for one unknown, in its shape."""
    array = g.to_floats(value, name)
    if array.ndim and array.shape != x.shape:
        raise ModelError(f"The value given for {name} has shape {array.shape}, but {name} has shape {x.shape}.")
    return np.broadcast_to(array, x.shape)


def log_density(statements: Sequence[Statement], values: Mapping[str, Any]) -> Any:
    problem = observed_likelihood(problem_of(statements)).problem
    needed = {x.name: unknown for x, unknown in problem.unknowns.items()}
    if set(values) != set(needed):
        raise ModelError(
            f"log_density needs values of {listed(needed, 20)}, but got {listed(map(str, values)) or 'none'}."
        )
    arrays = {needed[name].variable: g.to_floats(value, name) for name, value in values.items()}
    for x, array in arrays.items():
        require(array == array, x.name, array, "a point must be numbers")
        if array.shape[max(array.ndim - x.ndim, 0) :] != x.shape:
            raise ModelError(
                f"The values of {x.name} have shape {array.shape}, which must end in its shape, {x.shape}."
            )
    batch = g.broadcast_shapes(*(array.shape[: array.ndim - x.ndim] for x, array in arrays.items()))
    free = {x: g.variable(x.name, x.shape) for x in arrays}  # these promise nothing, so every guard is built
    loose = problem.replaced(free, {x: Unknown(free[x], problem.unknowns[x].support) for x in free})
    inside = [unknown.support.contains(x).all() for x, unknown in loose.unknowns.items()]
    points = {free[x]: np.broadcast_to(a, batch + x.shape).reshape(-1, *x.shape) for x, a in arrays.items()}
    density, outside = g.evaluate([loose.log_density, total(~ok for ok in inside)], points)
    result = np.where((outside > 0) | np.isnan(density), -np.inf, density).reshape(batch)
    return result if batch else float(result)


def find_mode(statements: Sequence[Statement], prior: bool) -> Mode:
    problem = observed_likelihood(problem_of(statements)).problem
    if discrete := [unknown.name for unknown in problem.unknowns.values() if unknown.is_discrete]:
        raise ModelError(f"The mode needs continuous unknowns, but {listed(discrete)} is discrete. Use post.marginal.")
    if not problem.unknowns:
        raise ModelError("The model has no unknowns, so it has no mode. Declare one with m.param.")
    problem, renamed = tighten(problem)
    latent = {x for x, unknown in problem.unknowns.items() if unknown.is_latent}
    factors: list[Factor] = [f for f in problem.factors if prior or f.role != "prior" or f.value in latent]
    target = build_target(problem)
    values = {x: block.value for x, block in zip(problem.unknowns, target.blocks, strict=True)}
    (objective,) = g.substitute([total(factor.log_density for factor in factors)], values)
    spread = np.random.default_rng(0).normal(size=(STARTS, target.dimension))
    best = maximise(objective, target.point, np.vstack([target.start, target.start + spread]))
    named = {s.name: s.expression for s in statements if s.kind in ("param", "derive")}
    expressions = g.substitute(g.substitute(list(named.values()), renamed), values)
    named = {name: x for name, x in zip(named, expressions, strict=True) if set(g.variables(x)) <= {target.point}}
    if not best.converged:
        raise _no_maximum(problem, target.blocks, best.direction, prior)
    # At a stationary point, the delta method carries the curvature from the free scale to the declared one exactly.
    root = np.linalg.inv(np.linalg.cholesky(-best.hessian))
    step = g.variable("step", target.point.shape)
    slopes = g.evaluate(
        [g.directional(x, {target.point: step}) for x in named.values()], {target.point: best.point[None], step: root}
    )
    at_mode = g.evaluate_at(list(named.values()), {target.point: best.point})
    params = {s.name for s in statements if s.kind == "param"}
    joined = np.hstack(
        [slope.reshape(len(root), -1) for name, slope in zip(named, slopes, strict=True) if name in params]
    )
    return Mode(
        {name: x[()] for name, x in zip(named, at_mode, strict=True)},
        {name: np.sqrt(np.square(slope).sum(0)) for name, slope in zip(named, slopes, strict=True)},
        joined.T @ joined,
        float(best.value),
    )


def _no_maximum(problem: Problem, blocks: Sequence[Any], direction: Array | None, prior: bool) -> UnreliableFitError:
    size = np.zeros(problem.dimension) if direction is None else np.abs(direction)
    names = [block.name for block in blocks if size[block.coordinates].max(initial=0) >= 0.1 * size.max()]
    return UnreliableFitError(
        f"The {'posterior density' if prior else 'likelihood'} has no peak inside the support: it is flat, or keeps "
        f"rising towards an edge, along {listed(names)}. Separated data do this, and so does the sd of group effects, "
        "whose joint mode is at 0. Use m.fit and its medians instead."
    )

"""Before any fit: the log density at given points, and its maximum. Both are on the declared scale."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem, Unknown, total
from ..ir.statements import Labels, Statement, labelled, problem_of
from ..numerics.density import batched
from ..numerics.modes import Survey, find_modes
from ..numerics.newton import Batched
from ..numerics.optimum import Optimum, sharpened
from ..numerics.settings import Search
from ..numerics.target import Block, Target
from ..runtime.errors import ModelError, UnreliableFitError, listed, require
from ..runtime.frozen import frozen
from ..runtime.random import stream
from .coordinates import build_target
from .planner import observed_likelihood
from .tighten import tighten

MAX_BATCHED_DIMENSION = 8  # with more, compiled climbs repay their loading
NEAR_EDGE, ON_EDGE = 12.0, 36.0  # free coordinates, which are logs of the distance to a bound
SAME_DENSITY = 1e-9  # relative, in the log density


class UnknownName(ModelError, KeyError):
    """A mapping must raise a KeyError."""


@frozen(eq=False)
class Mode(Mapping[str, Any]):
    """The values at the maximum, by name, with standard errors from the curvature there."""

    estimates: dict[str, Any]
    se: dict[str, Any]
    covariance: Array  # of all the unknowns, flattened in the order of their declaration
    log_density: float
    labels: dict[str, Labels]

    def __getitem__(self, name: str) -> Any:
        if name not in self.estimates:
            raise UnknownName(f"The mode has no value called {name!r}. It has {listed(self.estimates, 12)}.")
        return self.estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def __repr__(self) -> str:
        rows = [
            (labelled(name, index, self.labels[name]), np.asarray(value)[index], np.asarray(self.se[name])[index])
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


def _latent_part(value: Any, unknown: Unknown | None, statements: Sequence[Statement]) -> Any:
    """A predictor with gaps may be given whole, as `post[name]` holds it."""
    whole = next((s.expression for s in statements if unknown and unknown.is_latent and s.name == unknown.name), None)
    if unknown is None or whole is None or whole.shape != np.shape(value)[np.ndim(value) - whole.ndim :]:
        return value
    places = next(
        index.value for x, index in zip(whole.args[::2], whole.args[1::2], strict=True) if x is unknown.variable
    )
    return np.reshape(value, (*np.shape(value)[: np.ndim(value) - whole.ndim], -1))[..., places.astype(np.intp)]


def log_density(statements: Sequence[Statement], values: Mapping[str, Any]) -> Any:
    problem = observed_likelihood(problem_of(statements)).problem
    needed = {x.name: unknown for x, unknown in problem.unknowns.items()}
    values = {name: _latent_part(value, needed.get(name), statements) for name, value in values.items()}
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


def find_mode(statements: Sequence[Statement], prior: bool, init: Mapping[str, Array] | None = None) -> Mode:
    problem = observed_likelihood(problem_of(statements)).problem
    if discrete := [unknown.name for unknown in problem.unknowns.values() if unknown.is_discrete]:
        raise ModelError(f"The mode needs continuous unknowns, but {listed(discrete)} is discrete. Use post.marginal.")
    if not problem.unknowns:
        raise ModelError("The model has no unknowns, so it has no mode. Declare one with m.param.")
    problem, renamed = tighten(problem)
    latent = {x for x, unknown in problem.unknowns.items() if unknown.is_latent}
    factors: list[Factor] = [f for f in problem.factors if prior or f.role != "prior" or f.value in latent]
    target = build_target(problem, init=init)
    values = {x: block.value for x, block in zip(problem.unknowns, target.blocks, strict=True)}
    (objective,) = g.substitute([total(factor.log_density for factor in factors)], values)
    best = maximum(replace(target, log_density=objective))
    named = {s.name: s.expression for s in statements if s.kind in ("param", "derive")}
    expressions = g.substitute(g.substitute(list(named.values()), renamed), values)
    named = {name: x for name, x in zip(named, expressions, strict=True) if set(g.variables(x)) <= {target.point}}
    free = np.arange(target.dimension)
    if not best.converged:
        best, free = _on_edges(objective, target, best, problem, prior)
    # At a stationary point, the delta method carries the curvature from the free scale to the declared one exactly.
    root = np.zeros((max(len(free), 1), target.dimension))
    root[: len(free), free] = _covariance_root(best.hessian)
    step = g.variable("step", target.point.shape)
    slopes = g.evaluate(
        [g.directional(x, {target.point: step}) for x in named.values()], {target.point: best.point[None], step: root}
    )
    for slope, x in zip(slopes, named.values(), strict=True):
        slope[:, _moves_with(x, target.point, best.point, np.setdiff1d(np.arange(target.dimension), free))] = np.nan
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
        {s.name: s.labels for s in statements},
    )


def maximum(target: Target) -> Optimum:
    """The highest mode. A spike of no mass with no regular top, such as the neck of a funnel, does not count."""
    rng = stream(0, "search")
    found: Survey[Any]
    if target.dimension <= MAX_BATCHED_DIMENSION:
        found = find_modes(Batched(target, batched(target), g.work(target.log_density), Search.sampled_resolution), rng)
    else:
        from ..engines.mcmc.search.surface import compiled_modes

        found = compiled_modes(target, rng)
    best = max(found.modes + [x for x in found.ignored if x.is_regular], key=lambda x: x.log_density + x.neck)
    return sharpened(target.log_density, target.point, best.point, target.start)


def _covariance_root(hessian: Array) -> Array:
    """NaN at a kink with no curvature beside it, as at the median under a Laplace likelihood."""
    try:
        return np.linalg.inv(np.linalg.cholesky(-hessian))
    except np.linalg.LinAlgError:
        return np.full_like(hessian, np.nan)


def _on_edges(objective: Expr, target: Target, found: Optimum, problem: Problem, prior: bool) -> tuple[Optimum, Array]:
    """A maximum with some unknowns on finite bounds, such as a uniform's end; and the coordinates that are not."""
    ends = np.array([g.bounds(x) for x, unknown in problem.unknowns.items() for _ in range(unknown.dimension)])
    is_stuck = (np.abs(found.point) > NEAR_EDGE) & np.isfinite(np.where(found.point < 0, *ends.T))
    edge, free = np.where(is_stuck, np.sign(found.point) * ON_EDGE, 0), np.flatnonzero(~is_stuck)
    rest = g.variable("rest", free.shape)
    (held,) = g.substitute(
        [objective], {target.point: edge + g.scatter(edge.shape, [(rest, free)]) if len(free) else edge}
    )
    best = (
        sharpened(held, rest, found.point[free], target.start[free])
        if len(free)
        else Optimum(edge[free], float(held), np.eye(0), True)
    )
    edge[free] = best.point
    is_level = abs(g.evaluate_at([objective], {target.point: edge * np.where(is_stuck, 0.8, 1)})[0] - best.value) < 1e-6
    # The coordinates of a simplex can run off together, and holding them all at one edge then loses their differences.
    is_lower = best.value < found.value - SAME_DENSITY * (1 + abs(found.value))
    if is_lower or not (is_stuck.any() and best.converged and is_level):
        raise _no_maximum(problem, target.blocks, found.direction, prior)
    return replace(best, point=edge), free


def _moves_with(x: Expr, point: Expr, at: Array, coordinates: Array) -> Array:
    """The elements that sit on an edge, where the curvature gives no standard error."""
    inside = at.copy()
    inside[coordinates] = 0
    return np.not_equal(*g.evaluate([x], {point: np.array([at, inside])})[0])


def _no_maximum(problem: Problem, blocks: Sequence[Block], direction: Array | None, prior: bool) -> UnreliableFitError:
    size = np.zeros(problem.dimension) if direction is None else np.abs(direction)
    names = [block.name for block in blocks if size[block.coordinates].max(initial=0) >= 0.1 * size.max()]
    return UnreliableFitError(
        f"The {'posterior density' if prior else 'likelihood'} has no peak inside the support: it is flat, or keeps "
        f"rising towards an edge, along {listed(names)}. Separated data do this, and so does the sd of group effects, "
        "whose joint mode is at 0. A peak that is a sharp corner, as under Laplace errors, can look the same, "
        "and a threshold is flat between the data. "
        "Use m.fit and its medians instead."
    )

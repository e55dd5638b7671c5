"""Coordinates for NUTS in which a latent Gaussian process is close to standard normal, whatever its scales are.

A pilot search fits a quadratic to the log likelihood of the field. Under that quadratic the field is normal given the
other unknowns, and its coordinates are the standardised deviations from that distribution. Where the data are weak this
is the non-centred form. The density is still the exact one, so a poor pilot costs only speed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..engines.mcmc.adaptation.warp import Warp
from ..graph import Array, Expr
from ..graph.affine import affine_subset
from ..ir.problem import Factor, Problem, Unknown, moved, total
from ..numerics import batches
from ..numerics.target import Target
from ..runtime.blas import one_blas_thread
from ..runtime.errors import listed
from .boxes import sheared
from .chains import find_chains
from .coordinates import Hints, build_target
from .measurement import measurements
from .multipliers import as_effects, multipliers
from .processes import Process, Quadratic, Values, find_processes
from .sweeping import swept

MAX_ROUNDS, MAX_ITERATIONS = 6, 30
SETTLED = 0.1  # a change in the other unknowns' free coordinates that no longer matters
MAX_DENSE_HESSIAN = 1000
KNEE = 0.25  # of a coefficient's prior mean


@one_blas_thread()
def preconditioned_target(problem: Problem, init: Mapping[str, Array]) -> tuple[Target, list[str]]:
    """The target for NUTS, and what `explain` should say of it."""
    if not (processes := find_processes(problem)):
        return _with_effects(problem, init)
    init = {name: value for name, value in init.items() if all(name != p.x.name for p in processes)}
    plain = build_target(problem, init=init)
    values = _values(problem, plain, plain.starts[0])
    target = _target(problem, processes, values, {}, init)
    story = [f"Whitened {listed(p.x.name for p in processes)} by the prior covariance."]
    if not (informed := _informed(problem, processes)):
        return target, story
    unknowns, fields = problem.unknowns.values(), {p.x for p in informed}
    sizes = [unknown.dimension for unknown in unknowns]
    is_field = np.repeat([unknown.variable in fields for unknown in unknowns], sizes)
    is_real = np.repeat([unknown.is_real for unknown in unknowns], sizes)
    # With the scales held at first, since a non-centred field can follow the data exactly as their noise vanishes.
    if (point := _ascend(target, target.starts[0], is_real)) is None:
        return target, story
    for _ in range(MAX_ROUNDS):
        values, start = _values(problem, target, point), np.where(is_field, 0, point)
        fitted = _target(problem, processes, values, {p.x: _expand(problem, p, values) for p in informed}, init)
        if (point := _ascend(fitted, start, np.ones_like(is_real))) is None:
            break
        target = replace(fitted, start=point)
        story = [f"Standardised {listed(p.x.name for p in informed)} by a normal approximation, given the rest."]
        if np.abs(point - start)[~is_field].max(initial=0) < SETTLED and np.square(point[is_field]).mean() < SETTLED:
            break
    return target, story


def _with_effects(problem: Problem, init: Mapping[str, Array]) -> tuple[Target, list[str]]:
    restated, unscaled = as_effects(problem)
    restated, straightened = sheared(restated)
    restated, rotated, nested = swept(restated)
    definitions = _composed(_composed(unscaled, straightened), rotated)
    story = [f"Sampled intercepts plus mean effects, which the data fix, in {listed(x.name for x in rotated)}."]
    return _with_knees(restated, _declared(problem, restated, definitions, init, nested)), story * bool(rotated)


def _composed(earlier: dict[Expr, Expr], later: dict[Expr, Expr]) -> dict[Expr, Expr]:
    return later | dict(zip(earlier, g.substitute([*earlier.values()], later), strict=True))


def _with_knees(problem: Problem, target: Target) -> Target:
    """Coefficients under a gamma prior that is piled up at 0 get coordinates that are logs near 0, and linear above.

    The data fix sums of them, which in logs are curved and have false modes: `coefficients_piled_at_zero`.
    """
    for block, x in ((block, x) for x in problem.unknowns for block in target.blocks if block.name == x.name):
        family = prior.distribution if (prior := problem.prior_of(x)) else None
        if (
            type(family) is not d.Gamma
            or not family.is_constant
            or x.size < 2
            or family.params["shape"].value.max() >= 1
        ):
            continue
        readers = g.dependents([factor.log_density for factor in problem.touching(x) if factor is not prior], [x])
        if block.support is not None and any(y.applies(g.matmul) and affine_subset([y], [x]) for y in readers):
            ones, knees = np.ones(x.size), KNEE * np.broadcast_to(family.moments()[0].value, x.shape).ravel()
            warp = Warp(np.arange(target.dimension)[block.coordinates], np.log(knees), ones, ones, 0 * ones)
            target = target.mapped(warp.columns, warp.place, warp.inverse)
    return target


def _likelihood(problem: Problem, process: Process) -> list[Factor]:
    return [factor for factor in problem.touching(process.x) if factor not in process.priors]


def _informed(problem: Problem, processes: list[Process]) -> list[Process]:
    """Those that only data bear on. Data fix a sum of fields and not its terms, so only one of those is chosen."""
    chosen, taken = [], {factor for process in processes for factor in process.priors}
    for process in sorted(processes, key=lambda process: -process.x.size):
        factors = _likelihood(problem, process)
        if factors and taken.isdisjoint(factors) and all(factor.role != "prior" for factor in factors):
            chosen.append(process)
            taken.update(factors)
    return chosen


def _target(
    problem: Problem, processes: list[Process], pilot: Values, fits: dict[Expr, Quadratic], init: Mapping[str, Array]
) -> Target:
    """With each process in standard coordinates, but its block giving the process itself."""
    new = {p.x: Unknown.declare(p.x.name, p.x.shape, d.Interval()) for p in processes}
    priors, definitions = {factor for p in processes for factor in p.priors}, dict[Expr, Expr]()
    factors = [factor for factor in problem.factors if factor not in priors]
    for p in sorted(processes, key=lambda p: p.x in fits):  # each depends only on those before it
        restated = p.standardised(new[p.x].variable, pilot, fits.get(p.x))
        definitions[p.x], log_density = g.substitute(restated, definitions)
        factors.append(Factor(p.x.name, "term", log_density))
    unknowns = [new.get(x) or replace(u, support=moved(u.support, definitions)) for x, u in problem.unknowns.items()]
    return _declared(problem, Problem(unknowns, [x.substitute(definitions) for x in factors]), definitions, init)


def _declared(
    problem: Problem,
    restated: Problem,
    definitions: dict[Expr, Expr],
    init: Mapping[str, Array],
    nested: Mapping[Expr, Expr] | None = None,
) -> Target:
    """The target of a restated problem, whose blocks give the unknowns as they were declared."""
    chains = find_chains(restated)
    measured = {x: found for chain in chains.values() for x, found in measurements(restated, chain).items()}
    hints = Hints(multipliers(restated), nested or {}, chains, measured)
    target = build_target(restated, centre=True, init=init, hints=hints)
    values = {x: block.value for x, block in zip(restated.unknowns, target.blocks, strict=True)}
    wanted = dict(zip(definitions, g.substitute([*definitions.values()], values), strict=True))
    named = {block.name: block for block in target.blocks}
    blocks = [
        replace(named[x.name], value=wanted[x], support=None) if x in wanted else named[x.name]
        for x in problem.unknowns
    ]
    return replace(target, blocks=tuple(blocks))


def _without_settings(target: Target, *expressions: Expr) -> list[Expr]:
    return g.substitute(expressions, dict.fromkeys(target.settings, 0))


def _values(problem: Problem, target: Target, point: Array) -> Values:
    values = g.evaluate_at(_without_settings(target, *(block.value for block in target.blocks)), {target.point: point})
    return {x: g.wrap(value) for x, value in zip(problem.unknowns, values, strict=True)}


def _ascend(target: Target, start: Array, is_free: Array) -> Array | None:
    """Some way towards the mode, in the free coordinates. None if the density is zero at the start."""
    from scipy.optimize import minimize

    (density,) = _without_settings(target, target.log_density)
    outputs = [density, *g.gradient(density, [target.point])]
    evaluate = batches.evaluator(outputs, [target.point], 2 * MAX_ITERATIONS, threads=1)
    point, ceiling = start.copy(), np.inf

    def loss(moved: Array) -> tuple[float, Array]:
        point[is_free] = moved
        (value,), (slope,) = evaluate(point[None])
        is_usable = -value < ceiling and np.isfinite(value + slope.sum())
        return (-value, -slope[is_free]) if is_usable else (ceiling, np.zeros(len(moved)))

    if (first := loss(start[is_free])[0]) == np.inf:
        return None
    ceiling = first + abs(first) + 1  # a line search backs away from a plateau, but stops at an infinity
    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-9, "gtol": 0.03}
    point[is_free] = minimize(loss, start[is_free], jac=True, method="L-BFGS-B", options=options).x
    return point


def _expand(problem: Problem, process: Process, pilot: Values) -> Quadratic:
    """The log likelihood to second order in the field, and to first in its change with the other unknowns."""
    x, likelihood = process.x, total(factor.log_density for factor in _likelihood(problem, process))
    others = [y for y in g.variables(likelihood) if y is not x]
    (slope,) = g.gradient(likelihood, [x])
    row_sums = -g.gradient(slope.sum(), [x])[0]
    probe = np.cos(np.arange(x.size)).reshape(x.shape)
    gradient, sums, probed = _at(pilot, slope, row_sums, -g.gradient((probe * slope).sum(), [x])[0])
    information, root, gains = np.maximum(sums, 0), None, [np.zeros(y.shape) for y in others]
    if x.ndim == 1 and x.size <= MAX_DENSE_HESSIAN and process.is_dense and not np.allclose(probed, probe * sums):
        values, vectors = np.linalg.eigh(
            -np.nan_to_num(g.hessian(likelihood, x, {y: pilot[y].value for y in (x, *others)}))
        )
        is_kept = values >= max(1e-12 * values[-1], np.finfo(float).tiny)
        root = (vectors[:, is_kept] * np.sqrt(values[is_kept])).T if is_kept.any() else None
    elif others and information.any():
        # How the total information changes with each other unknown, while the field moves to keep its slope.
        whole = g.weigh(information > 0, row_sums).sum()
        follows = np.divide(_at(pilot, g.gradient(whole, [x])[0])[0], information, np.zeros(x.shape), where=sums > 0)
        gains = [gain / information.sum() for gain in _at(pilot, *g.gradient(whole + (follows * slope).sum(), others))]
    changes, log_gain = {}, g.wrap(0)
    for y, gain in zip(others, gains, strict=True):
        if isinstance(support := problem.unknowns[y].support, d.Interval) and not g.variables(
            support.low, support.high
        ):
            free, origin = g.variable("free", y.shape), support.unconstrain(pilot[y])
            (stretch,) = _at({free: origin}, g.gradient(support.constrain(free, y.shape)[0].sum(), [free])[0])
            changes[y] = stretch * (support.unconstrain(y) - origin)
            log_gain += (gain * changes[y]).sum() if np.abs(gain * stretch).max() > 1e-6 else 0
    pull = g.wrap(gradient) * (1 - log_gain)
    if changes:
        moves = {y: g.variable("move", y.shape) for y in changes}
        (response,) = g.substitute([g.directional(slope, moves)], pilot)
        pull += g.substitute([response], {moves[y]: change for y, change in changes.items()})[0]
    return Quadratic(pilot[x].value, information, root, pull, log_gain)


def _at(values: Values, *expressions: Expr) -> list[Array]:
    return [np.nan_to_num(x.value, posinf=0, neginf=0) for x in g.substitute(expressions, values)]

"""Evidence that a posterior is improper. The question cannot be decided in general, so only evidence counts."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.affine import Entries, TooLarge, coefficients, dense, nonlinear_arguments
from ..graph.products import Product, factorise
from ..ir import sufficient
from ..ir.problem import Factor, Problem, Unknown, typical_values
from ..ir.statements import broadcasts_to
from ..numerics.density import integer_ranges, rounding_error
from ..numerics.settings import Search
from ..numerics.target import Target
from ..runtime.errors import ImproperPosteriorError, element_name, listed
from ..runtime.random import stream
from .coordinates import build_target
from .fields import flat_directions

SUSPECT = 1e-9  # an eigenvalue of the scaled A'A below which the singular values of A are looked at
RANK_TOLERANCE = 1e-12
MAX_COLUMNS = 3000
NEWTON_STEPS = 60
FAR = (60.0, 120.0)  # logs of two distances at which a tail is measured
MAX_RIDGE_DIMENSION, MAX_INTEGER_DIMENSION = 12, 3
RUNAWAY = 11.0  # in the log of a scale
IMPROPER_INDEX = 1e-4  # a tail index this small cannot be told from 0
MAX_PROBED = 50  # coordinates of one unknown
LEGIBLE = 1e8  # a log density larger than this has too few digits left to show a slope


def improper_unknowns(problem: Problem) -> list[Unknown]:
    improper = set(g.variables(*(factor.value for factor in problem.factors if factor.is_improper_prior)))
    return [unknown for x, unknown in problem.unknowns.items() if x in improper]


def check_structure(problem: Problem) -> list[str]:
    """Raise on deficient rank or separation among the flat unknowns. Returns what was established."""
    problem = flat_directions(problem)
    flat = [u.variable for u in improper_unknowns(problem) if u.is_real]
    if not flat or sum(x.size for x in flat) > MAX_COLUMNS:
        return []
    problem = _about_their_means(problem, flat)
    predictors = [pair for factor in problem.touching(*flat) for pair in _predictors(factor, flat)]
    try:
        design, is_numeric = _design([predictor for predictor, _ in predictors], flat, problem)
    except TooLarge:
        return []
    scale = np.abs(design).max(0, initial=0)
    design /= np.where(scale > 0, scale, 1)
    names = listed(x.name for x in flat)
    if (free := _null_space(design)).size:
        raise ImproperPosteriorError(
            f"The posterior is improper: the data and priors say nothing along {_direction(free[:, 0], scale, flat)}, "
            "so under flat priors the integral diverges in that direction. Drop a redundant term, add data, "
            "or give these unknowns proper priors."
        )
    signs = np.concatenate([np.broadcast_to(sign, predictor.shape).ravel() for predictor, sign in predictors])
    if not is_numeric or not signs.any():
        return [f"the coefficients of {names} have full rank"]
    free = _null_space(design[signs == 0])
    if free.size and (escape := _separating_direction((design * signs[:, None])[signs != 0] @ free)) is not None:
        raise ImproperPosteriorError(
            "The posterior is improper: the data are separated, so the likelihood never falls as the unknowns move "
            f"along {_direction(free @ escape, scale, flat)}, and under flat priors the integral diverges that way. "
            "Give these unknowns proper priors, such as ig.Normal(0, 2.5) for a standardised predictor."
        )
    return [f"the coefficients of {names} have full rank", "no direction separates the data and escapes every term"]


def design_of(problem: Problem, factors: list[Factor], columns: list[Expr]) -> Array:
    """The Jacobian of the linear predictors through which the factors see these unknowns. May raise `TooLarge`."""
    return _design([x for factor in factors for x, _ in _predictors(factor, columns)], columns, problem)[0]


def _about_their_means(problem: Problem, flat: list[Expr]) -> Problem:
    """With effects measured from any flat mean of theirs. They follow it at no cost, so only data can hold it."""
    for x, unknown in list(problem.unknowns.items()):
        prior = problem.prior_of(x)
        if not (prior and isinstance(family := prior.distribution, d.Normal | d.MvNormal)):
            continue
        mean = family.params["mean"]
        if unknown.is_real and not set(flat).isdisjoint(g.variables(mean)):
            others = Problem(problem.unknowns.values(), [factor for factor in problem.factors if factor is not prior])
            rest = others.replaced({x: x + mean}, {x: unknown})
            centred = family.unchecked(family.params | {"mean": g.wrap(np.zeros(mean.shape))})
            problem = Problem(rest.unknowns.values(), [*rest.factors, replace(prior, distribution=centred)])
    return problem


def _predictors(factor: Factor, flat: list[Expr]) -> Iterator[tuple[Expr, Array]]:
    """The largest affine expressions through which the factor sees the flat unknowns.

    With each comes, by element, the direction in which it can run to infinity at no cost, or 0 if neither.
    """
    family = factor.distribution
    if isinstance(family, d.Flat):
        return
    roots = factor.inputs
    if isinstance(family, d.Normal | d.MvNormal):
        roots[:2] = [factor.value - family.params["mean"]]
    active, bent = g.dependents(roots, flat), set()
    found: dict[Expr, None] = {}
    for node in active:
        if any(arg in bent for arg in node.args) or nonlinear_arguments(node, active):
            bent.add(node)
            found |= {arg: None for arg in node.args if arg in active and arg not in bent}
    found |= {root: None for root in roots if root in active and root not in bent}
    for predictor in found:
        sign = _free_direction(factor, predictor) if len(found) == 1 else None
        if factor.weight is not None and broadcasts_to(predictor.shape, factor.shape):
            predictor = (factor.weight > 0) * predictor
        yield (predictor, np.zeros(())) if sign is None else (g.broadcast_to(predictor, factor.shape), sign)


def _free_direction(factor: Factor, predictor: Expr) -> Array | None:
    family, y = factor.distribution, factor.value.value
    if y is None:
        return None
    if isinstance(family, d.Bernoulli | d.Binomial):
        p, trials = family.params["p"], family.params.get("n", g.wrap(1)).value
        if trials is not None and p.applies(g.expit, g.normal_cdf) and p.args[0] is predictor:
            return (y == trials).astype(float) - (y == 0)
    if isinstance(family, d.Poisson | d.NegativeBinomial):
        mean = next(iter(family.params.values()))
        if (mean.args[1] if mean.applies(g.multiply) and mean.args[0].is_constant else mean) is g.exp(predictor):
            return -(y == 0).astype(float)
    return None


def _design(predictors: list[Expr], flat: list[Expr], problem: Problem) -> tuple[Array, bool]:
    """The stacked Jacobians, with any other unknowns at arbitrary values; and whether there were none."""
    size = sum(x.size for x in flat)
    blocks, is_numeric = [np.zeros((0, size))], True
    for predictor, parts in zip(predictors, coefficients(predictors, flat), strict=True):
        if any(part.values.powers for part in parts):
            is_numeric = False
            entries = [part.values.expression() for part in parts]
            values = typical_values(problem, g.variables(*entries), 1, stream(0, "probes"))
            numbers = [np.where(np.isfinite(x[0]), x[0], 1) for x in g.evaluate(entries, values)]
            parts = [Entries(p.rows, p.columns, Product(x)) for p, x in zip(parts, numbers, strict=True)]
        blocks.append(dense(parts, (predictor.size, size)))
    return np.concatenate(blocks), is_numeric


def _null_space(matrix: Array) -> Array:
    size = matrix.shape[1]
    spectrum = np.linalg.eigvalsh(matrix.T @ matrix)
    if spectrum[0] > SUSPECT * spectrum[-1]:
        return np.zeros((size, 0))
    _, singular, directions = np.linalg.svd(np.linalg.qr(np.vstack([matrix, np.zeros((size, size))]), mode="r"))
    return directions[singular <= RANK_TOLERANCE * singular[0]].T


def _separating_direction(rows: Array) -> Array | None:
    """A v with rows @ v >= 0. Newton's method on a logistic loss marches along it, or else converges."""
    basis, upper = np.linalg.qr(rows)
    margins = np.zeros(len(rows))
    for _ in range(NEWTON_STEPS):
        miss = np.exp(-np.logaddexp(0, margins))
        root = np.sqrt(miss * (1 - miss) + 1e-300)
        step = np.linalg.lstsq(basis * root[:, None], miss / root, rcond=1e-15)[0]
        change = basis @ step
        if np.abs(change).max() < 1e-6:
            return None
        if change.min() >= -1e-9 * change.max():
            return np.linalg.solve(upper, step)
        margins += change * min(1.0, 2 / max(-(change[margins + change < 0]).min(initial=0), 1e-300))
    return None


def _direction(scaled: Array, scale: Array, variables: list[Expr]) -> str:
    """Such as "(a, b[2]) = (1, -0.5)"."""
    names = [element_name(x.name, index) for x in variables for index in np.ndindex(x.shape)]
    used = np.flatnonzero(np.abs(scaled) > 1e-6 * np.abs(scaled).max())
    weights = scaled[used] / np.where(scale[used] > 0, scale[used], 1)
    shown = [f"{weight:.3g}" for weight in weights[:8] / np.abs(weights).max()]
    more = ", ..." if len(used) > 8 else ""
    return f"({', '.join(names[i] for i in used[:8])}{more}) = ({', '.join(shown)}{more})"


def check_vanishing_scales(problem: Problem) -> None:
    """Raise if a prior has infinite mass where effects have no spread, since the likelihood stays positive there.

    This needs the model as written: once the effects are integrated out, rounding can hide a plateau so far down.
    """
    families = {
        u.variable: prior.distribution for u in improper_unknowns(problem) if (prior := problem.prior_of(u.variable))
    }
    for factor in problem.factors:
        is_exposed = factor.role == "prior" and not families.keys().isdisjoint(factor.parameter_variables)
        form = factor.distribution.location_scale if is_exposed and factor.distribution else None
        for power in factorise(form.scale).powers if form else ():
            if power.leaf in families and (power.exponent < 0 or type(families[power.leaf]) is not d.Flat):
                return check_axes(problem, build_target(problem, centre=True))


def check_axes(problem: Problem, target: Target) -> None:
    """Raise if the density fails to decay along one improper coordinate, the others being fixed."""
    rng = stream(0, "probes")
    unknowns = improper_unknowns(problem)
    blocks = dict(zip(problem.unknowns.values(), target.blocks, strict=True))
    probes, labels = [], []
    for unknown in unknowns:
        if not isinstance(unknown.support, d.Interval):
            continue
        span, x = blocks[unknown].coordinates, unknown.variable
        low, high = (
            np.broadcast_to(g.bounds(end)[0], x.shape).ravel() for end in (unknown.support.low, unknown.support.high)
        )
        for place, coordinate in enumerate(range(span.start, min(span.stop, span.start + MAX_PROBED))):
            is_logged = np.isfinite(low[place]) or np.isfinite(high[place])
            for side in (-1, 1):
                probes.append(np.tile(target.start + rng.uniform(-0.5, 0.5, target.dimension), (2, 1)))
                probes[-1][:, coordinate] = side * (np.array(FAR) if is_logged else np.exp(FAR))
                labels.append((unknown, place, side, 0.0 if is_logged else FAR[1] - FAR[0]))
    if not probes:
        return
    settings = {x: np.zeros((1, *x.shape)) for x in target.settings}
    (density,) = g.evaluate([target.log_density], {target.point: np.concatenate(probes), **settings})
    for (unknown, place, side, stretch), (near, far), pair in zip(labels, density.reshape(-1, 2), probes, strict=True):
        is_level = max(abs(near), abs(far)) < LEGIBLE and far + stretch >= near - 1e-6
        if is_level and rounding_error(target, pair, [*settings.values()]).max() < Search.deep_valley:
            raise diverging_tail(unknown, place, side)


def diverging_tail(unknown: Unknown, place: int, side: int) -> ImproperPosteriorError:
    x = unknown.variable
    name = element_name(x.name, tuple(map(int, np.unravel_index(place, x.shape)))) if x.size > place else x.name
    end = g.bounds(x)[side > 0]
    end_text = f"{0 if abs(end) < 1e-300 else end:g}".replace("inf", "infinity")
    advice = " For the sd of group effects, HalfNormal and HalfCauchy are the usual ones." if end_text == "0" else ""
    return ImproperPosteriorError(
        f"The posterior is improper: its density does not fall fast enough as {name} goes to {end_text}, so the "
        f"integral diverges there. Give {x.name} a proper prior.{advice}"
    )


def check_ridges(unknowns: list[Unknown], target: Target, mode: Array | None = None) -> None:
    """Follow each improper unknown far out, the rest of the target integrated over, and raise on infinite mass."""
    from ..numerics.tails import follow_tails, origin  # a fit in closed form needs no search

    mode = origin(target) if mode is None else mode
    blocks = {block.name: block for block in target.blocks}
    # A scale is named before a location that diverges with it, since its prior is the one to mend.
    unknowns = sorted(unknowns, key=lambda unknown: unknown.is_real)
    places = [(unknown, place) for unknown in unknowns for place in range(unknown.dimension)]
    coordinates = [blocks[unknown.name].coordinates.start + place for unknown, place in places]
    diverges = follow_tails(target, coordinates, mode).indices <= IMPROPER_INDEX
    is_scale = np.array([np.isfinite(g.bounds(u.variable)).any() and not u.is_discrete for u, _ in places], bool)
    if np.any(is_scale & (np.abs(mode - target.start)[coordinates] > RUNAWAY)):
        # On a plateau the search runs on until rounding stops it, and from there the tail cannot be seen.
        indices, _ = follow_tails(target, coordinates, mode - np.clip(mode - target.start, -RUNAWAY, RUNAWAY))
        diverges |= np.isin(indices, -np.arange(8) / 2)
    for row, side in np.argwhere(diverges):
        unknown, place = places[row]
        raise diverging_tail(unknown, place, 2 * int(side) - 1)


def check_tails(problem: Problem, target: Target | None = None, mode: Array | None = None) -> list[str]:
    """Raise on a tail of infinite mass. A grid's `target` and `mode` save a search. Returns what was established."""
    if not improper_unknowns(problem):
        return []
    unknowns = [u for u in improper_unknowns(problem) if isinstance(u.support, d.Interval | d.Integers)]
    if target is None:
        target = build_target(problem := sufficient.reduced(problem), centre=True)
        check_axes(problem, target)
        if has_effects := bool(target.effects):
            # A scale's tail at 0 shows when its effects shrink with it, and at infinity when they stay.
            check_axes(problem, target := build_target(problem))
        if has_effects or not _are_few(problem.unknowns.values()):
            _check_jointly(problem, unknowns, target)
            return ["no unknown has a tail of infinite mass with the proper ones held fixed"]
    check_ridges(unknowns, target, mode)
    return ["no unknown has a tail of infinite mass with the others integrated over"]


def _are_few(unknowns: Collection[Unknown]) -> bool:
    """Whether their ridges can be followed."""
    most = MAX_INTEGER_DIMENSION if any(unknown.is_discrete for unknown in unknowns) else MAX_RIDGE_DIMENSION
    return sum(unknown.dimension for unknown in unknowns) <= most


def _check_jointly(problem: Problem, unknowns: list[Unknown], target: Target) -> None:
    """Follow the ridges of improper unknowns with the others held at an arbitrary point.

    An integral that diverges there diverges for a whole region of the others, however many they are.
    """
    held = target.start + stream(0, "probes").uniform(-0.5, 0.5, target.dimension) * ~integer_ranges(target)[0]
    blocks = dict(zip(problem.unknowns, target.blocks, strict=True))

    def is_coefficient(unknown: Unknown) -> bool:  # rank and separation have been tested, at far less cost
        reads_data = any(factor.role == "data" for factor in problem.touching(unknown.variable))
        return reads_data and unknown.is_real

    for linked in problem.linked(unknown.variable for unknown in unknowns if not is_coefficient(unknown)):
        group = sorted((problem.unknowns[x] for x in linked), key=lambda unknown: unknown.dimension)
        while not _are_few(group):
            group.pop()
        if sum(unknown.dimension for unknown in group) > 1:
            check_ridges(group, target.restricted([blocks[unknown.variable] for unknown in group], held))


def summary(problem: Problem, established: list[str]) -> list[str]:
    """For `explain`."""
    if not established:
        return []
    names = listed(unknown.name for unknown in improper_unknowns(problem))
    facts = "; ".join(established)
    return [f"The prior of {names} is improper, so the posterior was tested: {facts}. That is evidence, not proof."]

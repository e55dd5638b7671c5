"""Events too rare for the draws: the posterior in coordinates that are roughly standard normal, to sample them in."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..graph.special import log_ndtr
from ..numerics.density import batched, integer_ranges
from ..numerics.importance import FINAL_BATCHES, rare_probability
from ..plan.coordinates import build_target, to_point
from ..plan.sample import Sample
from ..plan.solution import Part
from ..runtime.frozen import frozen
from ..runtime.random import stream

MAX_DIMENSION = 100
BATCH, LEAST_BATCH = 2000, 400
MAX_WORK = 2e8  # elements computed in all
TYPICAL_BATCHES = 2 * FINAL_BATCHES
QUANTILE_WORK = 100
SCALE_DRAWS = 200
MAX_SCORE = 13.0  # further out, quantiles are dear and the mass is negligible

Values = dict[Expr, Array]


@frozen
class _Block:
    """`place` takes coordinates and the values so far, adds its own values, and returns its log density."""

    dimension: int
    place: Callable[[Array, Values], Array]


def sample_rare(event: Expr, sample: Sample) -> tuple[float, float]:
    """The probability of one event and its standard error; failing that, 0 and a bound."""
    solution, rng = sample.solution, stream(sample.seed, "rare events")
    roots = solution.expand(_margin(event, sample, {}), event)
    used = solution.ancestors(*roots)
    parts = [part for part in solution.parts if not used.isdisjoint(part.variables)]
    conditionals = {x: family for x, family in solution.conditionals.items() if x in used}
    parameters = [parameter for family in conditionals.values() for parameter in family.expressions()]
    work = g.work(*roots, *parameters, *(factor.log_density for part in parts for factor in part.factors))
    work += QUANTILE_WORK * sum(x.size for x, family in conditionals.items() if type(family) is not d.Normal)
    count = min(BATCH, int(MAX_WORK / TYPICAL_BATCHES / (1 + work)))
    size = sum(part.problem.dimension for part in parts) + sum(x.size for x in conditionals)
    has_density = solution.omitted_mass is None and all(part.factors for part in parts)
    if count < LEAST_BATCH or size > MAX_DIMENSION or not has_density:
        return 0.0, 1.0
    try:
        blocks = [_of_part(part, sample) for part in parts]
    except np.linalg.LinAlgError:  # an unknown that the draws hold fixed
        return 0.0, 1.0
    blocks += [_of_conditional(x, family, rng) for x, family in conditionals.items()]
    ends = np.cumsum([block.dimension for block in blocks])

    def evaluate(points: Array) -> tuple[Array, Array, Array]:
        values: Values = {}
        log_density = sum(b.place(u, values) for b, u in zip(blocks, np.split(points, ends[:-1], 1), strict=True))
        margins, hits = g.evaluate(roots, values)
        return np.asarray(log_density), margins, hits

    return rare_probability(evaluate, int(ends[-1]), count, rng) if ends[-1] else (0.0, 1.0)


def _of_part(part: Part, sample: Sample) -> _Block:
    """What an engine solved for, whitened by its draws. A whole number stands for the interval that rounds to it."""
    target = build_target(part.problem)
    draws = to_point(part.problem, dict(zip(part.variables, sample.evaluate(*part.variables), strict=True)))
    draws, is_whole = draws[np.isfinite(draws).all(1)], integer_ranges(target)[0]
    centre, root = draws.mean(0), np.linalg.cholesky(np.atleast_2d(np.cov(draws.T)) + np.diag(is_whole / 12))
    log_density, (_, low, high) = batched(target), integer_ranges(target)
    declared = g.Evaluator([block.value for block in target.blocks], [target.point])

    def place(coordinates: Array, values: Values) -> Array:
        points = centre + coordinates @ root.T
        points = np.where(is_whole, np.round(points), points)
        inside = np.clip(points, low, high)
        values.update(zip(part.variables, declared(inside), strict=True))
        return np.where((inside == points).all(1), log_density(inside), -np.inf)

    return _Block(target.dimension, place)


def _of_conditional(x: Expr, family: d.Distribution, rng: np.random.Generator) -> _Block:
    """By its normal scores. A family that has no quick quantiles is drawn as it is, with no coordinates."""
    shape = x.shape[: x.ndim - len(family.event_shape)]
    has_scores = not (family.event_shape or family.parts) or isinstance(family, d.Dirichlet | d.MvNormal)

    def place(coordinates: Array, values: Values) -> Array:
        given, count = family.at(values, shape), len(coordinates)
        values[x] = (
            _at_scores(given, coordinates.reshape(count, *x.shape)) if has_scores else given.draw(rng, (count, *shape))
        )
        return -0.5 * np.square(coordinates).sum(1)

    return _Block(x.size * has_scores, place)


def _at_scores(family: d.Distribution, scores: Array) -> Array:
    if isinstance(family, d.Dirichlet):
        gammas = _at_scores(d.Gamma.unchecked({"shape": family.params["alpha"], "rate": g.wrap(1)}), scores)
        return gammas / gammas.sum(-1, keepdims=True)
    if isinstance(family, d.MvNormal):
        return family.params["mean"].value + (g.cholesky(family.params["cov"]).value @ scores[..., None])[..., 0]
    if isinstance(family, d.Normal):
        return family.params["mean"].value + family.params["sd"].value * scores
    assert isinstance(family, d.Univariate)
    scores = np.clip(scores, -MAX_SCORE, MAX_SCORE)
    return family.quantile(log_ndtr(scores), log_ndtr(-scores))


def _margin(event: Expr, sample: Sample, known: dict[Expr, Expr], depth: int = 20) -> Expr:
    """How far inside the event the unknowns are, in rough standard deviations: below 0 outside it."""

    def inner(x: Expr) -> Expr:
        return known[x] if x in known else known.setdefault(x, _margin(x, sample, known, depth - 1))

    if event.is_constant or not depth or g.kind(event) != "boolean":
        return event - 0.5
    a, b = event.args[0], event.args[-1]
    if event.operation.is_view:
        return g.apply(event.op, inner(a), *event.args[1:], attrs=event.attrs)
    if event.applies(g.logical_not):
        return -inner(a)
    if event.applies(g.logical_and, g.logical_or):
        return (g.minimum if event.applies(g.logical_and) else g.maximum)(inner(a), inner(b))
    number, count = (a, b) if a.is_constant else (b, a)
    if g.bounds(number) == (0, 0) and count.applies(g.sum) and g.kind(count.args[0]) == "boolean":  # `any` and `all`
        nearest = g.apply(g.max.__name__, inner(count.args[0]), attrs=count.attrs)
        return nearest if event.applies(g.less) else -nearest
    gap = -g.abs(b - a) if event.applies(g.equal) else b - a
    low, high = np.quantile(sample.evaluate(gap, rows=SCALE_DRAWS)[0], [0.16, 0.84], axis=0)
    return gap / np.where((high > low) & np.isfinite(high - low), (high - low) / 2, 1)

"""Blocks of unknowns that enter only normal densities, and only linearly, integrated out together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...engines.protocol import MAX_GRID_DIMENSION
from ...graph import Array, Expr
from ...graph.affine import TooLarge
from ...graph.arrow import ArrowFactor
from ...graph.pencil import PencilFactor
from ...graph.sparse import SparseFactor
from ...graph.special import LOG_SQRT_2PI
from ...ir.problem import Declined, Elimination, Factor, Problem, total
from ...linalg import Ordering, order
from ...runtime.frozen import frozen
from .design import Design
from .whitening import linear_in, whiten

MAX_WORK_ONCE = 3e8  # indexed updates, for a factorisation that is done once
WORK_RATIO = 5  # one that is repeated may cost this many passes over the coefficients
FREE_WORK = 50_000  # or this much, however few they are
GRID_WORK = 1e6  # or this much if it leaves one or two scales, whose grid has few nodes
FIELD_WORK = 5e7  # or this much for a field, which can follow the data exactly and so leaves a sampler a funnel
DEARER = 20  # times the residuals' cost, for a marginal that is sampled: crossed subjects and items, each with slopes
REPLICATES = 30  # rows that a field cannot follow, which fix the sd of the errors: `map_with_replicates`
DIAGONALISED_SIZES = range(6, 3000)
ILL_CONDITIONED = 1e6  # past this loss of precision the normal equations give way to a QR factorisation
SINGULAR = 1e12
MAX_LOSS = 1e13  # past this the marginal density is noise
RECENTRE_FROM = 1e3
MAX_RECENTRED = 500


class _Unsuited(Exception):
    """The message says why."""


@frozen
class _Solved:
    log_integral: Expr
    nodes: list[Array]  # the columns that each level holds
    noise: list[Expr]  # standard normal variables, in the factor's pieces
    levels: list[Expr]  # the block less `centre`, as `SparseFactor.backward` gives it
    centre: Array
    log_jacobian: Expr
    precision_lost: Expr | None = None


def gaussian_blocks(problem: Problem) -> Iterator[Elimination | Declined]:
    """e = A x + b ~ N(0, I), Q = A'A  =>  x ~ N(-Q⁻¹A'b, Q⁻¹), with integral (2π)^(d/2) det(Q)^(-1/2) exp(-RSS / 2)."""
    real = [x for x, unknown in problem.unknowns.items() if unknown.is_real]
    forms = {factor: whiten(factor) for factor in problem.touching(*real)}
    candidates = []
    for x in real:
        if other := next((factor for factor in problem.touching(x) if forms[factor] is None), None):
            yield Declined((x.name,), f"{other.describe()} is not normal")
        else:
            candidates.append(x)
    linear = linear_in([forms[factor] for factor in problem.touching(*candidates)], candidates)
    kept = set(linear)
    yield from (
        Declined((x.name,), "it does not enter the normal densities linearly") for x in candidates if x not in kept
    )
    for block in problem.linked(linear):
        try:
            yield problem.spares_priors(block) or _eliminate(problem, block, forms)
        except (_Unsuited, TooLarge) as why:
            yield Declined(tuple(x.name for x in block), str(why))


def _eliminate(problem: Problem, block: list[Expr], known: Mapping[Factor, tuple[Expr, Expr] | None]) -> Elimination:
    factors = problem.touching(*block)
    deviations, uncentred, definitions = _uncentre(problem, block, factors)
    forms = [form for factor in uncentred if (form := known.get(factor) or whiten(factor))]
    residuals = [form[0] for form in forms]
    design = Design.of(residuals, {x: np.zeros(x.shape) for x in deviations})
    scales = design.shared_scales()
    left = sum(x.size for x in {x for factor in factors for x in factor.variables}.difference(block))
    field_size = sum(factor.value.size for factor in factors if isinstance(factor.distribution, d.MarkovField))
    is_field, rows = field_size > 0, sum(factor.value.size for factor in factors if factor.role == "data")
    free_work = FIELD_WORK if is_field else GRID_WORK if left <= 2 else FREE_WORK
    solved = _solve_once(design, *scales) if scales else _solve_symbolically(design, residuals, deviations, free_work)
    is_dear = left >= MAX_GRID_DIMENSION and _costs_far_more(solved.log_integral, residuals)
    if is_dear and left > MAX_GRID_DIMENSION and not is_field:
        raise _Unsuited("a sampler is needed either way, and each of its steps would cost far more")
    values = dict(zip(deviations, _split(solved, deviations), strict=True))
    return Elimination(
        [problem.unknowns[x] for x in block],
        factors,
        [Factor.left_by(block[0], total(form[1] for form in forms) + solved.log_integral)],
        {noise: d.Normal(0, 1) for noise in solved.noise},
        "by the Gaussian integral, "
        + ("it is normal" if design.size == 1 else f"these {design.size:,} are jointly normal"),
        dict(zip(block, g.substitute([definitions.get(x, x) for x in block], values), strict=True)),
        solved.log_jacobian,
        solved.precision_lost,
        is_dear and is_field and rows >= field_size + REPLICATES,
    )


def _costs_far_more(marginal: Expr, residuals: list[Expr]) -> bool:
    return g.cost([marginal]) > DEARER * max(g.cost(residuals), FREE_WORK / 2)


def _uncentre(
    problem: Problem, block: list[Expr], factors: list[Factor]
) -> tuple[list[Expr], list[Factor], dict[Expr, Expr]]:
    """Write effects as their prior mean plus a deviation, so that no pivot cancels as their sd nears 0."""
    deviations, members = [], set(block)
    definitions: dict[Expr, Expr] = {}
    priors: dict[Factor, Factor] = {}
    for x in block:
        prior = problem.prior_of(x)
        family = prior.distribution if prior else None
        if prior and isinstance(family, d.Normal | d.MvNormal) and x.size > 1:
            mean, spread = family.params.values()
            if not spread.is_constant and members.intersection(g.variables(mean)):
                deviation = g.variable(x.name, x.shape)
                definitions[x] = g.substitute([mean], definitions)[0] + deviation
                priors[prior] = replace(
                    prior, value=deviation, distribution=type(family)(np.zeros(family.event_shape), spread)
                )
                x = deviation
        deviations.append(x)
    return deviations, [priors.get(factor) or factor.substitute(definitions) for factor in factors], definitions


def _ordering(design: Design, max_work: float) -> Ordering:
    ordering = order(design.size, *design.edges[:2], max_work)
    if ordering is None:
        raise _Unsuited("their Cholesky factor would fill in, and cost more than it saves")
    return ordering


def _solve_once(design: Design, scale_of_row: Array, scale_of_column: Array) -> _Solved:
    """Where the unknown scales factor out, least squares is done in numbers, and the scales stay visible as powers."""
    ordering = _ordering(design, MAX_WORK_ONCE)
    diagonal, edges, linear, _ = design.normal_equations(g.wrap(np.ones(design.scale_count)))
    factor = SparseFactor.of(ordering, diagonal, edges)
    loss = float(factor.precision_lost(diagonal))
    if not loss < ILL_CONDITIONED and not ordering.rounds and design.row_count >= design.size:
        upper = np.asarray(np.linalg.qr(design.dense(), mode="r"))
        factor = replace(factor, remainder=g.wrap(upper.T * np.sign(np.diag(upper))))
        loss = float(g.max(g.sqrt(diagonal) / factor.pivots()))
    if not loss < SINGULAR:
        raise _Unsuited("the data and the priors leave some combination of them all but free")
    centre = -factor.solve(linear).value
    centre = centre - factor.solve(g.wrap(design.back_projection(design.residuals(centre)))).value  # undoes rounding
    squares, original = (
        np.bincount(scale_of_row, np.square(design.residuals(x)), design.scale_count) for x in (centre, 0 * centre)
    )
    squares[squares <= original * np.finfo(float).eps ** 2 * 16] = 0  # a perfect fit is exactly that
    counts = np.bincount(scale_of_column, minlength=design.scale_count)
    log_jacobian, log_integral = -factor.half_log_determinant(), g.wrap(design.size * LOG_SQRT_2PI)
    sizes, start = [], 0
    for product in design.multipliers:
        multiplier, own = product.expression(), slice(start, start + len(product.base))
        sizes.append(multiplier if g.bounds(multiplier)[0] >= 0 else g.abs(multiplier))
        log_jacobian -= g.xlogy(counts[own], sizes[-1]).sum()
        log_integral -= 0.5 * (g.wrap(squares[own]) * g.square(multiplier)).sum()
        start = own.stop
    noise = [g.variable("noise", root.shape[:1]) for root in (*factor.roots, factor.remainder)]
    levels = [
        _divided(level, scale_of_column[nodes], sizes)
        for level, nodes in zip(factor.backward(noise), factor.nodes(design.size), strict=True)
    ]
    return _Solved(log_integral + log_jacobian, factor.nodes(design.size), noise, levels, centre, log_jacobian)


def _divided(level: Expr, scales: Array, sizes: list[Expr]) -> Expr:
    """Each element over its multiplier, one kind of multiplier at a time, so that each is still seen as a power."""
    pieces, start = [], 0
    for size in sizes:
        own = np.flatnonzero((start <= scales) & (scales < start + size.size))
        if len(own) == level.size:
            return level / g.take(size, g.wrap(scales - start))
        if len(own):
            pieces.append((g.take(level, g.wrap(own)) / g.take(size, g.wrap(scales[own] - start)), own))
        start += size.size
    return g.scatter(level.shape, pieces)


def _solve_symbolically(design: Design, residuals: list[Expr], block: list[Expr], free_work: float) -> _Solved:
    is_pencil = (
        design.scale_count == 2 and design.size in DIAGONALISED_SIZES and len(design.edges[0]) > design.size**2 / 8
    )
    budget = MAX_WORK_ONCE if is_pencil else max(WORK_RATIO * len(design.rows), free_work) - len(design.gram.value)
    ordering = _ordering(design, budget)
    centre = _rough_centre(design)
    if centre.any():
        parts = np.split(centre, np.cumsum([x.size for x in block])[:-1])
        design = Design.of(residuals, {x: part.reshape(x.shape) for x, part in zip(block, parts, strict=True)})
    multipliers = design.symbolic_multipliers()
    diagonal, edges, linear, square = design.normal_equations(multipliers)
    special = (is_pencil and _diagonalised(design)) or _arrow(design, ordering, multipliers, diagonal)
    factor = special or SparseFactor.of(ordering, diagonal, edges)
    pieces = factor.forward(linear)
    log_jacobian = -factor.half_log_determinant()
    unexplained = square - total(g.square(piece).sum() for piece in pieces)
    loss = g.fixed(factor.precision_lost(diagonal) + square)
    log_integral = log_jacobian - 0.5 * unexplained + design.size * LOG_SQRT_2PI
    noise = [g.variable("noise", piece.shape) for piece in pieces]
    levels = factor.backward([z - piece for z, piece in zip(noise, pieces, strict=True)])
    guarded = g.where(loss < MAX_LOSS, log_integral, g.wrap(np.nan))
    return _Solved(guarded, factor.nodes(design.size), noise, levels, centre, log_jacobian, loss)


def _diagonalised(design: Design) -> PencilFactor | None:
    """With just two scales, as in a regression with an unknown sd, one change of basis serves all their values."""
    if design.scale_count != 2 or np.any(design.gram.first != design.gram.second):
        return None
    matrices = np.zeros((2, design.size, design.size))
    high, low, _ = design.edges
    for matrix, unit in zip(matrices, np.eye(2), strict=True):
        diagonal, edges, *_ = design.normal_equations(g.wrap(unit))
        matrix[high, low] = matrix[low, high] = edges.value
        np.fill_diagonal(matrix, diagonal.value)
    return PencilFactor.of(matrices, g.square(design.symbolic_multipliers()))


def _arrow(design: Design, ordering: Ordering, multipliers: Expr, diagonal: Expr) -> ArrowFactor | None:
    """If the first round takes most of the unknowns, and those are joined to at least half of the rest."""
    if not ordering.rounds:
        return None
    step, is_pivot = ordering.rounds[0], np.zeros(design.size, bool)
    is_pivot[step.pivots] = True
    is_dense = 0 < len(step.kept) < len(step.pivots) <= 2 * len(step.edges) / len(step.kept)
    parts = design.arrow(multipliers, is_pivot) if is_dense else None
    return ArrowFactor.of(diagonal, is_pivot, *parts) if parts else None


def _rough_centre(design: Design) -> Array:
    """Fixed effects by plain least squares, where the data lie so far from zero that their squares would cancel."""
    gram, centre = design.gram, np.zeros(design.size)
    is_fixed = np.ones(design.size + 1, bool)
    is_own_scale = np.concatenate([np.full(len(product.base), bool(product.powers)) for product in design.multipliers])
    is_own_scale[design.scale[design.columns == design.size]] = False  # the data's scale is no sign of an effect
    is_fixed[design.columns[is_own_scale[design.scale]]] = False
    fixed = np.flatnonzero(is_fixed)
    if not 1 < len(fixed) <= MAX_RECENTRED:
        return centre
    chosen = is_fixed[gram.high] & is_fixed[gram.low]
    matrix = np.zeros((len(fixed), len(fixed)))
    np.add.at(matrix, tuple(np.searchsorted(fixed, ends[chosen]) for ends in (gram.high, gram.low)), gram.value[chosen])
    matrix += np.tril(matrix, -1).T
    norm = np.sqrt(np.diag(matrix)[:-1]) + np.finfo(float).tiny ** 0.25
    scaled = matrix[:-1, :-1] / np.outer(norm, norm) + np.eye(len(norm)) / MAX_LOSS  # the ridge is for collinear ones
    estimate = np.linalg.solve(scaled, -matrix[-1, :-1] / norm) / norm
    if matrix[-1, -1] > RECENTRE_FROM * (matrix[-1, -1] + matrix[-1, :-1] @ estimate):
        centre[fixed[:-1]] = estimate
    return centre


def _split(solved: _Solved, block: Sequence[Expr]) -> Iterator[Expr]:
    """Each variable from the smallest level that holds it, so that asking for an intercept draws no group effects."""
    levels = list(zip(solved.nodes, solved.levels, strict=True))[::-1]
    start = 0
    for x in block:
        columns = np.arange(start, start + x.size)
        for nodes, level in levels:
            first = int(np.searchsorted(nodes, start))
            if np.array_equal(nodes[first : first + x.size], columns):
                deviation = g.take(level, g.wrap(g.positions(x.shape) + first))
                yield g.wrap(solved.centre[columns].reshape(x.shape)) + deviation
                break
        start += x.size

"""The likelihood of a partitioned table, as a few rows of a normal regression that the rules and engines can take.

For a normal response that is exact. For any other it is an approximation, whose error is measured at posterior draws.
Rows whose predictors the data leave uncertain, such as those of a rare level, keep their exact likelihood beside it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from .... import distributions as d
from .... import graph as g
from ....api.model import Model
from ....graph import Array, Expr
from ....graph.sparse import times
from ....ir import statements
from ....ir.problem import Factor, total
from ....ir.snapshot import Snapshot
from ....ir.statements import Statement
from ....runtime.errors import Error, UnreliableFitError
from ....runtime.frozen import frozen
from ....tables.joining import end_to_end
from ....tables.table import Table
from ..design import Design
from ..information import FillsIn, Root
from ..pilot import MAX_HALVINGS, MAX_STEPS
from ..response import read_outcome
from ..scales import REACH
from ..sizes import Sizes
from ..specification import Specification
from .expansion import Expander, Expansion, log_likelihood, unbounded
from .passes import Passes

MAX_ERROR = 0.1  # in posterior sds
NEAR = 3.0  # the search for the mode ends when the next step is this many sds, on average over the coordinates
POINTS, DRAWS = 32, 256  # of a batch, and of the fit that it is drawn from
SPREADS = (0.25, 0.25, 0.08, 0.08)  # in each round, the posterior sd of a predictor past which its row is kept
MAX_KEPT = 500_000
MAX_WORK = 3e8  # indexed updates, to factorise the information
REMEDY = "Fit the table in memory, or a sample of its rows or groups, or simplify the model."


@frozen
class Likelihood:
    factors: list[Factor]
    remark: str  # on how they were found
    is_approximate: bool = False
    has_rows: bool = True  # whether the factors hold any of the table's own


def summarise(
    model: Snapshot, spec: Specification, design: Design, sizes: list[Sizes], passes: Passes, is_whole: bool
) -> Likelihood:
    """`design` is the stand-in's. Where sums will not do, a table that is small enough is brought back whole."""
    if is_whole and not _is_normal(spec):
        remark = f"Equal rows were pooled, which left {len(design.table):,}."
        return Likelihood(exact_factors(model, spec, design), remark)
    try:
        if not spec.family.is_smooth:
            raise _Unsuited(f"The {spec.name} likelihood has corners, and so no curvature to sum over partitions.")
        return _Summariser(model, spec, design, sizes, passes).summarise()
    except _Unsuited as reason:
        if passes.rows > MAX_KEPT:
            raise UnreliableFitError(f"{reason} {REMEDY}") from None
    rows = Design(passes.run(lambda table: table, end_to_end), dict(design.states))
    return Likelihood(exact_factors(model, spec, rows), "No sum over the rows would do, so all were brought back.")


class _Unsuited(Error):
    """The message says why sums will not do."""


def exact_factors(model: Snapshot, spec: Specification, design: Design) -> list[Factor]:
    """Of rows that are at hand."""
    outcome = read_outcome(spec.response, spec.name, design)
    law = spec.law(model, design, spec.predictors(model, design), is_fitting=True)
    observed = statements.observe(spec.observed, law, outcome.data(), outcome.weights)
    return [Factor(spec.observed, "data", log_likelihood(observed))] if observed.unknowns else list(observed.factors)


def as_statement(spec: Specification, factors: Sequence[Factor]) -> Statement:
    """It is no `observe`, since it has no rows to replicate or to leave out."""
    density = total(factor.log_density for factor in factors)
    return Statement(f"the likelihood of {spec.observed}", "factor", density, factors=tuple(factors))


def _is_normal(spec: Specification) -> bool:
    """Whether the log likelihood is exactly quadratic in the coefficients."""
    is_plain = spec.link == "identity" and len(spec.parts) == 1 and not spec.response.is_incomplete
    return is_plain and spec.name in ("gaussian", "lognormal")


@frozen
class Batch:
    """What a pass returns."""

    expansions: list[Expansion]  # of the rows that were summed: one, or none if there were none
    kept: list[Table]  # of the others, likewise


@frozen
class Quadratic:
    """The log likelihood -|target - matrix @ (coordinates - centre)|² / 2, plus that of any kept rows."""

    matrix: sparse.csr_array
    target: Array
    centre: Array
    kept: list[Table]

    @classmethod
    def of(cls, centre: Array, slope: Array, information: sparse.csr_array, kept: list[Table]) -> Quadratic:
        root = _root(information)
        return cls(root.matrix, root.whiten(slope), centre, kept)


class _Summariser:
    """Makes the passes. It starts from the stand-in's own estimates, so that few are needed."""

    def __init__(
        self, model: Snapshot, spec: Specification, design: Design, sizes: list[Sizes], passes: Passes
    ) -> None:
        self.spec, self.passes, self.stand_in = spec, passes, design.table
        unknowns = Model.from_statements(model.statements)
        self.expander = Expander.of(unknowns, spec, design, sizes[0].sd if _is_normal(spec) else None)
        self.transform, self.values = self.expander.coordinates(design)
        self.units = [size.unit for size in sizes]

        # Steps are damped so that none moves a predictor by much more than REACH, where the rows tell little.
        columns, shares = self.expander.columns(design), design.table.repeats / design.table.repeats.sum()
        self.damping, self.start = np.full(self.values.size, REACH**-2), np.zeros(self.values.size)
        self.effects = [each.span for each in columns if sparse.issparse(each.matrix)]
        left = [np.full(len(shares), size.level) for size in sizes]
        for each in columns:
            largest = sparse.coo_array(abs(each.matrix).max(0)).toarray().ravel()
            largest[largest == 0] = 1
            if isinstance(each.matrix, np.ndarray):  # and so orthonormal
                self.start[each.span], largest = shares * left[each.part] @ each.matrix, np.maximum(largest, 1)
                left[each.part] -= each.matrix @ self.start[each.span]
            self.damping[each.span] *= np.square(largest / self.units[each.part])
        own = [unbounded(x, g.wrap(self._typical(x, sizes[0].sd))).value.ravel() for x in self.expander.own]
        self.start[columns[-1].span.stop :] = np.concatenate([np.zeros(0), *own])

    def _typical(self, x: Expr, sd: float) -> Array:
        if x.name in self.spec.family.others:
            return np.asarray(self.spec.family.others[x.name].prior(sd).median())
        return np.linspace(-1, 1, x.size) if self.spec.family.kind == "ordinal" else np.ones(x.shape)

    def summarise(self) -> Likelihood:
        weights = self.stand_in.repeats
        sample = replace(self.stand_in, weights=weights * min(len(weights) / self.passes.rows, 1))
        centre, _, step = self._climb(lambda point: self._here(sample, point[None]), self.start, 1.0)
        return self._sum_squares(centre + step) if self.expander.working_sd else self._approximate(centre + step)

    # Expansions.

    def _here(self, table: Table, points: Array) -> Expansion:
        return _of_chunk(self.expander, points, None, table).expansions[0]

    def _everywhere(self, points: Array, spread: float | None = None) -> Batch:
        limits = None if spread is None else [spread * unit for unit in self.units]
        return self.passes.run(partial(_of_chunk, self.expander, points, limits), _merge)

    def _damped(self, information: sparse.csr_array) -> Root:
        return _root(information + sparse.diags_array(self.damping))

    def _climb(self, expand: Callable[[Array], Expansion], point: Array, near: float) -> tuple[Array, Expansion, Array]:
        """Newton's method: a point near the maximum, the expansion there, and the next step."""
        here = expand(point)
        for _ in range(MAX_STEPS if _is_finite(here) else 0):
            step = self._damped(here.information).solve(here.slopes[0])
            if step @ here.slopes[0] < near**2 * len(point):
                return point, here, step
            for own in () if self.expander.working_sd else self.effects:  # a small group can overshoot unseen
                step[own] = step[own].clip(-(most := self.damping[own] ** -0.5 / REACH), most)
            for size in 0.5 ** np.arange(MAX_HALVINGS // 4):
                if _is_finite(there := expand(point + size * step)) and there.value > here.value:
                    break
            else:
                break
            point, here = point + size * step, there
        raise _Unsuited(
            f"No maximum of the likelihood was found. The {self.spec.link} link may give some rows a mean that the "
            f"{self.spec.name} family cannot have. Try another link."
        )

    # The two kinds of likelihood.

    def _normal_rows(self, quadratic: Quadratic, scale: float, sd: Expr) -> list[Factor]:
        matrix = sparse.csr_array(quadratic.matrix @ self.transform * scale)
        if not len(rows := np.flatnonzero(np.diff(matrix.indptr))):
            return []
        steps = self.values - spsolve_triangular(self.transform, quadratic.centre, lower=False)
        fitted = times(matrix[rows], steps) if self.effects else matrix[rows].toarray() @ steps
        return [Factor(self.spec.observed, "data", g.wrap(quadratic.target[rows] * scale), d.Normal(fitted, sd))]

    def _sum_squares(self, centre: Array) -> Likelihood:
        """The sum of squares is that of the rows of the root, plus what no coefficient can explain."""
        (whole,), scale = self._everywhere(centre[None]).expansions, self.expander.working_sd or 1.0
        quadratic = Quadratic.of(centre, whole.slopes[0], whole.information, [])
        remark = f"The rows were summed exactly, in {self.passes.count} passes."
        if self.spec.response.errors:
            return Likelihood(self._normal_rows(quadratic, 1.0, g.wrap(1)), remark, has_rows=False)
        sigma = g.wrap(self.spec.fixed["sigma"]) if "sigma" in self.spec.fixed else self.expander.model["sigma"]
        (rows,) = self._normal_rows(quadratic, scale, sigma)
        squares = max(-2 * whole.value - quadratic.target @ quadratic.target, 0) * scale**2
        rest = (rows.value.size - self.stand_in.repeats.sum()) * g.log(sigma) - 0.5 * squares / g.square(sigma)
        return Likelihood([rows, Factor(self.spec.observed, "data", rest)], remark, has_rows=False)

    def _approximate(self, start: Array) -> Likelihood:
        """Each round measures the error of the last quadratic at its own draws, and corrects it by the mean error."""
        centre, whole, _ = self._climb(lambda point: self._everywhere(point[None]).expansions[0], start, NEAR)
        quadratic = Quadratic.of(centre, whole.slopes[0], whole.information, [])
        for spread in SPREADS:
            points, last = self._draw(quadratic), quadratic
            batch = self._everywhere(points, spread)
            if not batch.expansions or not _is_finite(summed := batch.expansions[0]):
                break
            quadratic = Quadratic.of(points.mean(0), summed.slopes.mean(0), summed.information, batch.kept)
            exact = sum((self._here(table, points) for table in batch.kept), summed)
            if (error := self._error(last, exact, points, whole.information)) < MAX_ERROR:
                kept = "".join(f", and exact in {len(table):,} rows" for table in batch.kept)
                remark = (
                    f"The likelihood is a normal approximation from {self.passes.count} passes{kept}. Against the "
                    f"exact one at {POINTS} draws, its error was {error:.2g} posterior sds, before a last correction."
                )
                return Likelihood(self._factors(quadratic), remark, is_approximate=True, has_rows=bool(batch.kept))
        raise _Unsuited(
            f"The likelihood is too far from normal to be summed over partitions: the error stays above {MAX_ERROR} "
            "posterior sds. That happens where the data barely tell a parameter, such as the dispersion of counts that "
            f"have none, or the effects of many small groups."
        )

    def _factors(self, quadratic: Quadratic) -> list[Factor]:
        designs = map(self.expander.design, quadratic.kept)
        exact = [factor for design in designs for factor in exact_factors(self.expander.model, self.spec, design)]
        return [*self._normal_rows(quadratic, 1.0, g.wrap(1)), *exact]

    def _draw(self, quadratic: Quadratic) -> Array:
        """Draws of the coordinates, moved to have the mean of many more."""
        model = Model.from_statements(
            [*self.expander.model.statements, as_statement(self.spec, self._factors(quadratic))]
        )
        draws = model.fit(DRAWS, seed=0, check=False)[self.values] @ self.transform.T
        points = draws[:: DRAWS // POINTS]
        return points - points.mean(0) + draws.mean(0)

    def _error(self, quadratic: Quadratic, exact: Expansion, points: Array, information: sparse.csr_array) -> float:
        """How far the exact slopes would move any one coordinate at a typical draw, in its sds given the others.

        Each group's variance is wrong by about the square of that. Those errors have one sign, so over many groups they
        add up in the groups' sd, the more so as the prior weighs more against the rows. A single group's error counts
        by half, since the largest of many noisy estimates is well above the truth.
        """
        slopes = (quadratic.target - (points - quadratic.centre) @ quadratic.matrix.T) @ quadratic.matrix
        slopes = slopes + sum(self._here(table, points).slopes for table in quadratic.kept)
        errors = np.abs(self._damped(information).whiten((exact.slopes - slopes).T)).mean(1)
        precisions = np.abs(information.diagonal()) + self.damping
        shared = [errors[own] ** 2 / (precisions[own] * np.square(points[:, own]).mean()) for own in self.effects]
        for own in self.effects:
            errors[own] /= 2
        return float(np.max([errors.max(), *(np.linalg.norm(np.nan_to_num(each)) for each in shared)]))


def _root(information: sparse.csr_array) -> Root:
    try:
        return Root.of(information, MAX_WORK)
    except FillsIn:
        raise _Unsuited(
            "The factors are crossed with too many levels each for their sums of products to be solved. Up to about "
            "3,000 levels in all can be fully crossed."
        ) from None


def _is_finite(expansion: Expansion) -> bool:
    return all(np.isfinite(x).all() for x in (expansion.value, expansion.slopes, expansion.information.data))


def _of_chunk(expander: Expander, points: Array, limits: list[float] | None, table: Table) -> Batch:
    """Rows are kept where the sd of a predictor, over the points, is past its limit."""
    columns = expander.columns(design := expander.design(table))
    predictors, is_kept = expander.predictors(columns, points), np.zeros(len(table), bool)
    if limits:
        variances = np.einsum("kpn,kpn->np", predictors, predictors) / POINTS - np.square(predictors.mean(0).T)
        is_kept = (variances > np.square(limits)).any(1)
    if not is_kept.any():
        return Batch([expander.expand(design, columns, points, predictors)], [])
    rest = [] if is_kept.all() else _of_chunk(expander, points, None, table.take(np.flatnonzero(~is_kept))).expansions
    return Batch(rest, [table.take(np.flatnonzero(is_kept))])


def _merge(batches: Sequence[Batch]) -> Batch:
    expansions, kept = [x for each in batches for x in each.expansions], [x for each in batches for x in each.kept]
    if sum(map(len, kept)) > MAX_KEPT:
        raise _Unsuited(
            f"Over {MAX_KEPT:,} rows are in groups or levels that are too small, or have too few events, for a normal "
            f"approximation to their likelihood, and that is too many to keep whole."
        )
    return Batch(expansions and [reduce(operator.add, expansions)], kept and [end_to_end(kept)])

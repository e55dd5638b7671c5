"""The log likelihood of some rows, with its slopes and curvature. Those of different rows add up.

Each linear predictor is a matrix from the table times a vector of coefficients, whatever functions of the unknowns
those are. The *coordinates* are these coefficients, followed by the family's own parameters on an unbounded scale.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from .... import graph as g
from ....checking.likelihood import pointwise
from ....codegen import compile_kernel
from ....graph import Array, Expr
from ....ir import statements
from ....ir.problem import total
from ....ir.snapshot import Snapshot
from ....ir.statements import Statement
from ....runtime.frozen import frozen
from ....tables.table import Table
from ..bases import State
from ..design import Block, Design, Piece
from ..information import Matrix, weighted_product
from ..predictor import Common, offset, pieces
from ..response import Outcome, read_outcome
from ..specification import Specification
from ..unknowns import Scope

WHITENING_FLOOR = 1e-7  # the share of a column that is taken to be its own, however well the others explain it


@frozen
class Expansion:
    """At some points. `slopes` has a row for each, and `information` is the mean over them."""

    value: float  # of a single point; a batch is spared it
    slopes: Array
    information: sparse.csr_array  # minus the second derivatives

    def __add__(self, other: Expansion) -> Expansion:
        return Expansion(self.value + other.value, self.slopes + other.slopes, self.information + other.information)


@frozen
class Columns:
    """The matrix of one piece of a linear predictor, and the coordinates that it multiplies."""

    part: int
    matrix: Matrix
    span: slice


@frozen
class Expander:
    """All that a worker needs to expand the likelihood of its rows.

    Dense columns are made orthonormal on the stand-in before any product is summed, so that the sums do not cancel.
    """

    model: Snapshot  # with its unknowns alone
    spec: Specification
    states: dict[str, State]
    uppers: list[Array | None]  # for each piece that is a dense matrix, R of its Q R
    own: list[Expr]  # the family's unknowns
    working_sd: float | None  # that stands for sigma in a normal model, whose expansion is then exact

    @classmethod
    def of(cls, model: Snapshot, spec: Specification, design: Design, working_sd: float | None) -> Expander:
        uppers = [_upper(piece.matrix, design.table.repeats) for _, piece in _pieces(model, spec, design)]
        others = spec.parameters(model, design, [g.wrap(0)] * len(spec.parts))[1].values()
        own = [] if working_sd else g.variables(*(x for x in others if isinstance(x, Expr)))
        return cls(model, spec, design.states, uppers, own, working_sd)

    def coordinates(self, design: Design) -> tuple[sparse.csr_array, Expr]:
        """A matrix and a vector of expressions, whose product they are."""
        values = [piece.coefficients for _, piece in _pieces(self.model, self.spec, design)]
        values += [unbounded(x, x) for x in self.own]
        blocks = [sparse.eye_array(x.size) if r is None else r for x, r in zip_longest(values, self.uppers)]
        return sparse.csr_array(sparse.block_diag(blocks)), g.concatenate([x.reshape(-1) for x in values])

    def design(self, table: Table) -> Design:
        return Design(table, dict(self.states))

    def columns(self, design: Design) -> list[Columns]:
        found, start = [], 0
        for (part, piece), upper in zip(_pieces(self.model, self.spec, design), self.uppers, strict=True):
            if isinstance(piece.matrix, Block):
                matrix = piece.matrix.sparse(piece.coefficients.size)
            elif upper is None:
                matrix = np.ones((len(design.table), 1))
            else:
                matrix = blas.dtrmm(1, np.linalg.inv(upper), piece.matrix, side=1, overwrite_b=True)
            found.append(Columns(part, matrix, slice(start, start := start + piece.coefficients.size)))
        return found

    def predictors(self, columns: list[Columns], points: Array) -> Array:
        """By point, part and row. The offsets are left out."""
        totals = np.zeros((len(points), len(self.spec.parts), columns[0].matrix.shape[0]))
        for each in columns:
            totals[:, each.part] += points[:, each.span] @ each.matrix.T
        return totals

    @np.errstate(all="ignore")
    def expand(self, design: Design, columns: list[Columns], points: Array, predictors: Array) -> Expansion:
        """The offsets are added to `predictors` in place."""
        own = points[:, columns[-1].span.stop :]
        for place, part in enumerate(self.spec.parts):
            if part.formula.offsets:
                predictors[:, place] += offset(part.formula, design)
        outcome = read_outcome(self.spec.response, self.spec.name, design)
        if self.working_sd:
            rows = self._of_normal_rows(outcome, predictors)
        else:
            rows = self._of_rows(design, outcome, predictors, own)
        slopes = np.hstack([*(rows.slopes[:, each.part] @ each.matrix for each in columns), rows.own_slopes])
        blocks = np.full((len(columns) + 1,) * 2, None)
        for i, a in enumerate(columns):
            for j, b in enumerate(columns[i:], i):
                blocks[i, j] = sparse.coo_array(weighted_product(a.matrix, rows.curvatures[a.part, b.part], b.matrix))
                blocks[j, i] = blocks[i, j].T
            blocks[-1, i] = sparse.coo_array(rows.crossed[:, a.part] @ a.matrix)
            blocks[i, -1] = blocks[-1, i].T
        blocks[-1, -1] = sparse.coo_array(rows.own_curvatures)
        return Expansion(rows.value, slopes, sparse.block_array(blocks, format="csr"))

    def _of_normal_rows(self, outcome: Outcome, means: Array) -> _Rows:
        """The value is minus half the sum of squares, with no constant in which that could be lost."""
        y = np.log(outcome.values) if self.spec.family.is_on_logs else outcome.values
        precisions = outcome.repeats / np.square(outcome.known.get("sigma", self.working_sd or 1.0))
        slopes = precisions * (residuals := y - means)
        value = -0.5 * slopes[0, 0] @ residuals[0, 0]
        return _Rows(value, slopes, means[:, 0, :0], precisions[None, None], means[:0], np.zeros((0, 0)))

    def _of_rows(self, design: Design, outcome: Outcome, predictors: Array, own: Array) -> _Rows:
        """The derivatives are those of the family's own density, as generated code."""
        (count, parts, rows), width = predictors.shape, own.shape[1]
        etas, free = [g.variable("predictor", (rows,)) for _ in range(parts)], g.variable("own", (width,))
        law = self.spec.law(self.model, design, etas, is_fitting=True)
        whole = log_likelihood(statements.observe(self.spec.observed, law, outcome.data(), outcome.weights))
        ends = np.cumsum([x.size for x in self.own], dtype=int)
        values = {
            x: _bounded(x, free[end - x.size : end].reshape(x.shape)) for x, end in zip(self.own, ends, strict=True)
        }
        (whole,), inputs = g.substitute([whole], values), [*etas, *[free] * bool(width)]
        first = g.gradient(whole, inputs)
        second = [y for x in first[:parts] for y in g.gradient(-x.sum(), etas)]
        second += [y for j in range(width) for y in g.gradient(-first[-1][j], inputs)]
        points = np.hstack([predictors.reshape(count, -1), own]) if width else predictors.reshape(count, -1)
        slopes = _at_each(first, inputs, points)
        found = _mean([whole if count == 1 else g.wrap(0), *second], inputs, points)
        curvatures, mixed = np.split(found[1:], [parts**2 * rows])
        crossed, own_curvatures = np.hsplit(mixed.reshape(width, points.shape[1]), [parts * rows])
        by_row, own_slopes = np.hsplit(slopes, [parts * rows])
        return _Rows(
            found[0],
            by_row.reshape(count, parts, rows),
            own_slopes,
            curvatures.reshape(parts, parts, rows),
            crossed.reshape(width, parts, rows),
            own_curvatures,
        )


@frozen
class _Rows:
    """Derivatives of the log likelihood in each row's predictors, and in the family's own coordinates."""

    value: float
    slopes: Array  # by point, part and row
    own_slopes: Array  # by point and own coordinate
    curvatures: Array  # by part, part and row. Like the next two, they are negated.
    crossed: Array  # by own coordinate, part and row
    own_curvatures: Array


def log_likelihood(observed: Statement) -> Expr:
    """With a censored row counted by the probability of its interval."""
    return pointwise(observed).sum() if observed.unknowns else total(x.log_density for x in observed.factors)


def _at_each(outputs: list[Expr], inputs: list[Expr], points: Array) -> Array:
    """A row of joined outputs for each row of joined inputs."""
    kernel = compile_kernel(outputs, inputs)
    kernel.at_each(points, results := np.empty((len(points), kernel.output_size)), kernel.workspace())
    return results


def _mean(outputs: list[Expr], inputs: list[Expr], points: Array) -> Array:
    """Of those rows, which may be too many numbers to hold."""
    kernel = compile_kernel(outputs, inputs)
    workspace, total, row = kernel.workspace(), np.zeros(kernel.output_size), np.empty((1, kernel.output_size))
    for point in points:
        kernel.at_each(point[None], row, workspace)
        total += row[0]
    return total / len(points)


def _pieces(model: Snapshot, spec: Specification, design: Design) -> Iterator[tuple[int, Piece]]:
    """Those that have unknowns, each with the place of its part."""
    for place, part in enumerate(spec.parts):
        own = replace(design, prefix=part.prefix)
        for piece in pieces(Scope(model, part.prefix), part.formula, own, Common.of(part.formula, own)):
            if not piece.coefficients.is_constant:
                yield place, piece


def _upper(matrix: Array | Block | None, weights: Array) -> Array | None:
    if not isinstance(matrix, np.ndarray):
        return None
    lengths = np.linalg.norm(weighted := matrix * np.sqrt(weights / weights.sum())[:, None], axis=0)
    floor = np.diag(np.where(lengths > 0, WHITENING_FLOOR * lengths, 1))
    return np.asarray(np.linalg.qr(np.vstack([weighted, floor]), mode="r"))


def unbounded(x: Expr, value: Expr) -> Expr:
    """The coordinates of a value of one of the family's unknowns."""
    low, high = g.bounds(x)
    return value if low < 0 else g.logit(value) if high <= 1 else g.log(value)


def _bounded(x: Expr, free: Expr) -> Expr:
    low, high = g.bounds(x)
    return free if low < 0 else g.expit(free) if high <= 1 else g.exp(free)

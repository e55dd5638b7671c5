"""The log likelihood of some rows, with its slopes and curvature. Those of different rows add up.

Each linear predictor is a matrix from the table times a vector of coefficients, whatever functions of the unknowns
those are. The *coordinates* are these coefficients, followed by the family's own parameters on an unbounded scale.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from .... import graph as g
from ....checking.likelihood import pointwise
from ....graph import Array, Expr
from ....ir import statements
from ....ir.snapshot import Snapshot
from ....tables.table import Table
from ..bases import State
from ..design import Block, Design, Piece
from ..information import Matrix
from ..predictor import Common, offset, pieces
from ..response import Outcome, read_outcome
from ..specification import Specification
from ..unknowns import Scope

WHITENING_FLOOR = 1e-7  # the share of a column that is taken to be its own, however well the others explain it


@dataclass(frozen=True)
class Expansion:
    """About a centre. `slopes` has a row for the centre, and then one for each of any other points."""

    value: float
    slopes: Array
    information: sparse.csr_array  # minus the second derivatives

    def __add__(self, other: Expansion) -> Expansion:
        return Expansion(self.value + other.value, self.slopes + other.slopes, self.information + other.information)


@dataclass(frozen=True)
class Columns:
    """Some of the matrix of one linear predictor, and the coordinates that it multiplies."""

    part: int
    matrix: Matrix
    span: slice


@dataclass(frozen=True)
class Expander:
    """All that a worker needs to expand the likelihood of its rows.

    Dense columns are made orthonormal on the stand-in before any product is summed, so that the sums do not cancel.
    """

    model: Snapshot  # with its unknowns alone
    spec: Specification
    states: dict[str, State]
    uppers: list[Array]  # for each part, R of its dense columns = Q R
    own: list[Expr]  # the family's unknowns
    working_sd: float | None  # that stands for sigma in a normal model, whose expansion is then exact

    @classmethod
    def of(cls, model: Snapshot, spec: Specification, design: Design, working_sd: float | None) -> Expander:
        uppers, shares = [], design.table.repeats / design.table.repeats.sum()
        for terms in _pieces(model, spec, design):
            matrix = _side_by_side(_dense(terms), len(shares)) * np.sqrt(shares)[:, None]
            lengths = np.linalg.norm(matrix, axis=0)
            floor = np.diag(np.where(lengths > 0, WHITENING_FLOOR * lengths, 1))
            uppers.append(np.linalg.qr(np.vstack([matrix, floor]), mode="r"))
        others = spec.parameters(model, [g.wrap(0)] * len(spec.parts))[1].values()
        own = [] if working_sd else g.variables(*(x for x in others if isinstance(x, Expr)))
        return cls(model, spec, design.states, uppers, own, working_sd)

    def coordinates(self, table: Table) -> tuple[sparse.csr_array, Expr]:
        """A matrix and a vector of expressions, whose product they are."""
        blocks, values = [], []
        for terms, upper in zip(_pieces(self.model, self.spec, self.design(table)), self.uppers, strict=True):
            blocks += [*(sparse.eye_array(piece.coefficients.size) for piece in _sparse(terms)), upper]
            values += [piece.coefficients for piece in (*_sparse(terms), *_dense(terms))]
        blocks += [sparse.eye_array(x.size) for x in self.own]
        values += [unbounded(x, x) for x in self.own]
        return sparse.csr_array(sparse.block_diag(blocks)), g.concatenate([x.reshape(-1) for x in values])

    def design(self, table: Table) -> Design:
        return Design(table, dict(self.states))

    @cached_property
    def _whitenings(self) -> list[Array]:
        return list(map(np.linalg.inv, self.uppers))

    def columns(self, design: Design) -> list[Columns]:
        found, start = [], 0
        for part, terms in enumerate(_pieces(self.model, self.spec, design)):
            matrices: list[Matrix] = [
                x.matrix.sparse(x.coefficients.size) for x in terms if isinstance(x.matrix, Block)
            ]
            matrices.append(_side_by_side(_dense(terms), len(design.table), self._whitenings[part]))
            found += [Columns(part, x, slice(start, start := start + x.shape[1])) for x in matrices]
        return found

    def predictors(self, columns: list[Columns], points: Array) -> list[Array]:
        """For each part, a row for each point. The offsets are left out."""
        totals: dict[int, Array] = {}
        for each in columns[::-1]:  # the dense come first, and give the layout
            product = points[:, each.span] @ each.matrix.T
            totals[each.part] = (
                np.add(totals[each.part], product, out=totals[each.part]) if each.part in totals else product
            )
        return [totals[part] for part in range(len(totals))]

    @np.errstate(all="ignore")
    def expand(self, design: Design, columns: list[Columns], points: Array, predictors: list[Array]) -> Expansion:
        """About the first of the points. `predictors` is overwritten."""
        for part, predictor in zip(self.spec.parts, predictors, strict=True):
            if part.formula.offsets:
                predictor += offset(part.formula, design)
        outcome, own = read_outcome(self.spec.response, self.spec.name, design), points[:, columns[-1].span.stop :]
        if self.working_sd:
            rows = _of_normal_rows(*normal_rows(outcome, self.spec, self.working_sd), predictors[0])
        else:
            rows = self._of_rows(design, outcome, predictors, own)
        slopes = np.hstack([*(rows.slopes[each.part] @ each.matrix for each in columns), rows.own_slopes])
        blocks: list[list[Matrix]] = [[None] * (len(columns) + 1) for _ in range(len(columns) + 1)]  # type: ignore[list-item]
        for i, a in enumerate(columns):
            for j, b in enumerate(columns[i:], i):
                blocks[j][i] = (product := _weighted_product(a.matrix, rows.curvatures[a.part][b.part], b.matrix)).T
                blocks[i][j] = product
            blocks[-1][i] = rows.crossed[a.part] @ a.matrix
            blocks[i][-1] = blocks[-1][i].T
        blocks[-1][-1] = rows.own_curvatures
        information = sparse.block_array([list(map(sparse.coo_array, row)) for row in blocks], format="csr")
        return Expansion(rows.value, slopes, information)

    def _of_rows(self, design: Design, outcome: Outcome, predictors: list[Array], own: Array) -> _Rows:
        """The derivatives are those of the family's own density."""
        etas = [g.variable("predictor", (len(design.table),)) for _ in predictors]
        free, law = g.variable("own", own.shape[1:]), self.spec.law(self.model, design, etas, is_fitting=True)
        total = pointwise(statements.observe(self.spec.observed, law, outcome.data(), outcome.weights)).sum()
        ends = np.cumsum([x.size for x in self.own], dtype=int)
        values = {
            x: _bounded(x, free[end - x.size : end].reshape(x.shape)) for x, end in zip(self.own, ends, strict=True)
        }
        (total,), inputs = g.substitute([total], values), [*etas, free]
        first = g.gradient(total, inputs)
        second = [g.gradient(-x.sum(), etas) for x in first[:-1]]
        crossed = [g.gradient(-first[-1][j], inputs) for j in range(free.size)]
        outputs = [total, *(x for row in (*second, *crossed) for x in row)]
        found = iter(g.evaluate_at(outputs, dict(zip(inputs, (x[0] for x in (*predictors, own)), strict=True))))
        value, curvatures = float(next(found)), [[next(found) for _ in row] for row in second]
        mixed = [[next(found) for _ in row] for row in crossed]
        slopes_at, slopes = g.Evaluator(first, inputs), [*predictors, own.copy()]
        for k in range(len(own)):  # one at a time, so that each array stays in the cache
            for target, slope in zip(slopes, slopes_at.batch_last(*(x[k, :, None] for x in slopes)), strict=True):
                target[k] = slope[:, 0]
        by_input = [np.reshape([row[i] for row in mixed], (free.size, x.size)) for i, x in enumerate(inputs)]
        return _Rows(value, slopes[:-1], curvatures, slopes[-1], by_input[:-1], by_input[-1])


@dataclass(frozen=True)
class _Rows:
    """Derivatives of the log likelihood in each row's predictors, and in the family's own coordinates."""

    value: float
    slopes: list[Array]  # by part: for each point and row
    curvatures: list[list[Array]]  # by pair of parts: for each row. Like the rest, they are negated.
    own_slopes: Array
    crossed: list[Array]  # by part: for each own coordinate and row
    own_curvatures: Array


def normal_rows(outcome: Outcome, spec: Specification, sd: float) -> tuple[Array, Array]:
    """The responses that are normal, and their weighted precisions if any unknown sigma is `sd`."""
    y = np.log(outcome.values) if spec.family.is_on_logs else outcome.values
    return y, outcome.repeats / np.square(outcome.known.get("sigma", sd))


def _of_normal_rows(y: Array, precisions: Array, means: Array) -> _Rows:
    """The value is minus half the sum of squares, with no constant in which that could be lost."""
    slopes = precisions * (residuals := y - means)
    nothing = np.zeros((0, len(y)))
    return _Rows(-0.5 * slopes[0] @ residuals[0], [slopes], [[precisions]], means[:, :0], [nothing], nothing[:, :0])


def _pieces(model: Snapshot, spec: Specification, design: Design) -> list[list[Piece]]:
    designs = [(part, replace(design, prefix=part.prefix)) for part in spec.parts]
    return [pieces(Scope(model, x.prefix), x.formula, own, Common.of(x.formula, own)) for x, own in designs]


def _sparse(terms: list[Piece]) -> list[Piece]:
    return [piece for piece in terms if isinstance(piece.matrix, Block)]


def _dense(terms: list[Piece]) -> list[Piece]:
    return [piece for piece in terms if not isinstance(piece.matrix, Block) and not piece.coefficients.is_constant]


def _side_by_side(terms: Sequence[Piece], rows: int, whitening: Array | None = None) -> Array:
    """The matrices of dense pieces, times `whitening`."""
    whitening = np.eye(sum(piece.coefficients.size for piece in terms)) if whitening is None else whitening
    total, start = None, 0
    for piece in terms:
        own = whitening[start : (start := start + piece.coefficients.size)]
        product = piece.matrix @ own if isinstance(piece.matrix, np.ndarray) else np.broadcast_to(own, (rows, own.size))
        total = np.require(product, requirements="W") if total is None else np.add(total, product, out=total)
    return np.zeros((rows, 0)) if total is None else total


def _weighted_product(a: Matrix, weights: Array, b: Matrix) -> Matrix:
    """A' W B, with the weights put on a sparse matrix if there is one."""
    if isinstance(a, np.ndarray) and not isinstance(b, np.ndarray):
        return _weighted_product(b, weights, a).T
    if not np.ptp(weights):
        return a.T @ b * weights[0]
    if isinstance(a, np.ndarray):
        return (a.T * weights) @ b
    return sparse.csr_array((a.data * weights.repeat(np.diff(a.indptr)), a.indices, a.indptr), a.shape).T @ b


def unbounded(x: Expr, value: Expr) -> Expr:
    """The coordinates of a value of one of the family's unknowns."""
    low, high = g.bounds(x)
    return value if low < 0 else g.logit(value) if high <= 1 else g.log(value)


def _bounded(x: Expr, free: Expr) -> Expr:
    low, high = g.bounds(x)
    return free if low < 0 else g.expit(free) if high <= 1 else g.exp(free)

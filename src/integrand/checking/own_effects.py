"""Elements of the unknowns that belong to a fold, integrated or summed out of its likelihood.

Such an element u is known mostly through the fold's own rows. Without them it would range far beyond its draws, so no
weights could follow. But p(y | the rest) = ∫ p(y | u) p(u | the rest) du can take the place of p(y | u), whichever
elements u holds (Li, Qiu, Zhang and Feng 2016). The integral needs only the terms of the density that read u.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Unknown
from ..ir.statements import Statement
from ..plan.rules.reach import summands
from ..plan.sample import Sample
from ..runtime.frozen import frozen
from . import likelihood
from .folds import Folds
from .ownership import Ownership
from .small_integrals import integrate
from .sparsity import TooDense, pattern

MAX_DIMENSION, MAX_VALUES = 8, 200  # of a fold's continuous elements, and of its labels together
MAX_COLOURS = 40
MAX_PASSES = 8  # over the whole density, to move every continuous element once: a dense field needs one for each
LEAST_DRAWS, INTEGRALS = 500, 2**15  # the draws are thinned towards so many integrals in one dimension
HELD_INTEGRALS, HELD_ELEMENTS = 2**16, 2**19  # at a time
FARTHEST = 700  # a draw that rounds to the end of its range is infinite in free coordinates


class _Density(NamedTuple):
    """Each fold's log density, as a weighted sum of terms."""

    terms: Expr
    weights: sparse.csr_array  # (folds, terms)


@frozen(eq=False)
class _Batch:
    """Folds whose elements are alike in kind, and can move at once because no term reads those of two."""

    continuous: Array  # (folds, dimension): positions in the point
    discrete: Array
    whole: _Density  # the terms that read the elements, and the folds' own rows
    without: _Density  # the same, with the fold left out


class OwnEffects:
    """The model's log density as separate terms of one point, which holds the owned unknowns in free coordinates.

    `folds` lists those whose elements can be integrated out.
    """

    def __init__(self, folds: Folds, ownership: Ownership) -> None:
        unknowns = ownership.unknowns
        self._point, self._terms, self._weights = _separate_terms(folds, unknowns)
        free = [u.variable if u.is_discrete else u.support.unconstrain(u.variable) for u in unknowns]
        self._coordinates = g.concatenate([x.reshape(-1) for x in free])
        ranges = [g.bounds(u.variable) if u.is_discrete else (0, -1) for u in unknowns]
        self._least, most = np.repeat(ranges, [u.variable.size for u in unknowns], axis=0).T
        self._counts = most - self._least + 1  # of a label's values; 0 for a continuous element
        self._own, self._removed = ownership.own, folds.membership.copy()
        self._removed.resize(len(folds), len(self._weights))
        self._touched = (self._own @ pattern(self._terms, [self._point]).T + self._removed.astype(bool)).tocsr()
        self._groups = self._coloured()
        batches = [self._batch(group) for group in self._groups]
        if sum(g.work(x.whole.terms) for x in batches if x.continuous.size) > MAX_PASSES * g.work(*self._terms):
            self._groups = [group for group, x in zip(self._groups, batches, strict=True) if not x.continuous.size]
        self.folds = np.concatenate([np.zeros(0, int), *self._groups])

    @classmethod
    def of(cls, folds: Folds, ownership: Ownership | None) -> OwnEffects | None:
        if ownership is None or likelihood.has_repeated_gaps(folds.model):
            return None
        try:
            return cls(folds, ownership)
        except TooDense:
            return None

    def _coloured(self) -> list[Array]:
        """The folds in batches, by the kinds of their elements and a greedy colouring of those that share terms."""
        taken = np.zeros(len(self._weights), np.int64)  # a bit for each colour that reads the term
        colours: dict[object, int] = {}
        groups: dict[object, list[int]] = {}
        for fold in np.flatnonzero(np.diff(self._own.indptr)).tolist():
            elements, terms = (x.indices[x.indptr[fold] : x.indptr[fold + 1]] for x in (self._own, self._touched))
            kind = tuple(self._counts[elements].tolist())
            if kind.count(0) > MAX_DIMENSION or math.prod(filter(None, kind)) > MAX_VALUES:
                continue
            # Rows with the same labels try the same values, so they need not take turns.
            site = fold if 0 in kind else (elements.tobytes(), np.sort(terms).tobytes())
            used = int(np.bitwise_or.reduce(taken[terms]))
            if (colour := colours.setdefault(site, (~used & (used + 1)).bit_length() - 1)) < MAX_COLOURS:
                taken[terms] |= 1 << colour
                groups.setdefault((kind, colour), []).append(fold)
        return list(map(np.array, groups.values()))

    def _batch(self, folds: Array) -> _Batch:
        elements = self._own[folds].sorted_indices().indices.reshape(len(folds), -1)
        is_discrete, whole = self._counts[elements[0]] > 0, (self._touched[folds] * self._weights).tocsr()
        densities = map(self._density, (whole, whole - self._removed[folds]))
        return _Batch(elements[:, ~is_discrete], elements[:, is_discrete], *densities)

    def _density(self, weights: sparse.csr_array) -> _Density:
        """The density with these weights, leaving out the terms that have none."""
        weights.eliminate_zeros()
        places = np.unique(weights.indices)
        return _Density(_picked(self._terms, places), weights[:, places])

    def log_likelihoods(self, sample: Sample, wanted: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Some of the wanted folds; their log likelihoods, given all but their own elements; and which are accurate.

        The second has a row for each draw that is used: the fewer the folds, the more of the draws.
        """
        cost = np.square(self._own[wanted] @ (self._counts == 0).astype(int)).sum()
        step = max(sample.count // max(LEAST_DRAWS, INTEGRALS // max(cost, 1)), 1)
        others = [x for x in g.variables(*self._terms) if x is not self._point]
        encoded, values = sample.prepare([self._coordinates, *others])
        points, *given = g.evaluate(encoded, {x: value[::step] for x, value in values.items()})
        points = np.nan_to_num(points, posinf=FARTHEST, neginf=-FARTHEST)
        scales = np.subtract(*np.quantile(points, [0.84, 0.16], axis=0)) / 2
        for folds in filter(len, (np.intersect1d(group, wanted) for group in self._groups)):
            batch = self._batch(folds)
            share = max(len(folds) / HELD_INTEGRALS, max(self._point.size, batch.whole.terms.size) / HELD_ELEMENTS)
            found = [
                self._integrated(batch, others, [x[rows] for x in (points, *given)], np.where(scales > 0, scales, 1))
                for rows in np.array_split(np.arange(len(points)), math.ceil(len(points) * min(share, 1)))
            ]
            logs = np.concatenate([logs for logs, _ in found])
            yield folds, logs, np.all([is_accurate for _, is_accurate in found], 0) & np.isfinite(logs).all(0)

    @np.errstate(all="ignore")
    def _integrated(self, batch: _Batch, others: list[Expr], draws: list[Array], scales: Array) -> tuple[Array, Array]:
        def log_density(density: _Density, labels: Array, rows: Array, points: Array) -> Array:
            evaluator = g.Evaluator([density.terms], [self._point, *others])
            point, *given = (np.ascontiguousarray(np.moveaxis(x[rows], 0, -1)) for x in draws)
            point[batch.discrete], values = labels[..., None], np.empty(points.shape[:-1])
            for k in range(points.shape[2]):
                point[batch.continuous] = np.moveaxis(points[:, :, k], 0, -1)
                values[..., k] = (density.weights @ evaluator.batch_last(point, *given)[0]).T
            return np.where(values < np.inf, values, -np.inf)

        starts = draws[0][:, batch.continuous]
        bases = np.broadcast_to(
            scales[batch.continuous, None] * np.eye(starts.shape[-1]), (*starts.shape, starts.shape[-1])
        )
        wholes, withouts = [], []
        for steps in itertools.product(*(range(int(count)) for count in self._counts[batch.discrete[0]])):
            labels = self._least[batch.discrete] + steps
            wholes.append(whole := integrate(partial(log_density, batch.whole, labels), starts, bases))
            withouts.append(integrate(partial(log_density, batch.without, labels), whole.modes, whole.bases))
        with_fold, without_fold = (reduce(np.logaddexp, (x.logs for x in each)) for each in (wholes, withouts))
        return with_fold - without_fold, np.all([x.is_accurate for x in wholes + withouts], 0)


def _separate_terms(folds: Folds, unknowns: Sequence[Unknown]) -> tuple[Expr, list[Expr], Array]:
    """The point; the rows and then the rest of the log density, in terms of it; and the weight of each element."""
    ends = np.cumsum([0, *(u.variable.size for u in unknowns)]).tolist()
    point, values = g.variable("own effects", (ends[-1],)), {}
    densities = [x for s in folds.model.statements for x in _other_densities(s, folds)]
    for unknown, start, end in zip(unknowns, ends, ends[1:], strict=False):
        x, free = unknown.variable, g.variable("free", unknown.variable.shape)
        value = free if unknown.is_discrete else unknown.support.constrain(free, x.shape)[0]
        measure = unknown.support.contains(x) if unknown.is_discrete else g.gradient(value.sum(), [free])[0]
        values[x], log_measure = g.substitute([value, g.log(measure)], {free: point[start:end].reshape(x.shape)})
        densities.append(log_measure)
    rest, _ = summands([x for whole in g.substitute(densities, values) for x in _unguarded(whole)], point)
    weights = np.concatenate([folds.weight, np.ones(sum(x.size for x in rest))])
    return point, [*g.substitute(folds.row_terms, values), *rest], weights


def _other_densities(statement: Statement, folds: Folds) -> Iterator[Expr]:
    """The statement's part in the log density, less any rows that are scored."""
    if statement.kind != "observe":
        yield from (factor.pointwise for factor in statement.factors)
        return
    counted = likelihood.counted_rows(statement)
    if statement not in folds.statements and len(counted):
        yield likelihood.of_rows(statement, counted) * likelihood.weights_of(statement)[counted]
    if likelihood.is_imputed_for_others(statement, folds.model):
        # The true values stay, with their density given what was recorded.
        low, high = likelihood.limits(statement)
        rows = np.flatnonzero((low != high).reshape(len(low), -1).any(1))
        yield likelihood.family_of_rows(statement, rows).log_density(statement.expression.reshape(low.shape)[rows])
        if len(recorded := np.intersect1d(rows, counted)):
            yield -likelihood.of_rows(statement, recorded)


def _unguarded(density: Expr) -> Iterator[Expr]:
    """Terms with the same sum, since a guard around a whole field would hide the sums inside it."""
    while density.size == 1 and (condition := g.guard(density)) is not None:
        yield g.where(condition, 0, -np.inf)
        density = density.args[1]
    yield density


def _picked(terms: Sequence[Expr], places: Array) -> Expr:
    """The elements at ascending positions in the terms laid end to end."""
    ends = np.cumsum([0, *(x.size for x in terms)])
    parts = zip(terms, ends, np.split(places, np.searchsorted(places, ends[1:-1])), strict=False)
    return g.concatenate([likelihood.gather(x, part - start) for x, start, part in parts if len(part)] or [[]])

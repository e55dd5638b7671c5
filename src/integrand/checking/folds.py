"""What cross-validation leaves out in turn: each row of the data, or all the rows of each label."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..ir.snapshot import Snapshot
from ..ir.statements import Statement
from ..queries.fit import Fit
from ..queries.rows import RowModel
from ..runtime.errors import DataError, ModelError, listed
from ..runtime.frozen import frozen
from . import likelihood
from .normal_rows import NormalRows

By: TypeAlias = str | ArrayLike | Mapping[str, ArrayLike]


@frozen(eq=False)
class Folds:
    """The first five arrays have an entry for each row that counts, statement after statement.

    Each value of an observed series is a row. In `statements` a stand-in of that shape takes the series' place, and its
    terms mean nothing: `series` has the real ones.
    """

    model: Snapshot
    statements: Sequence[Statement]
    series: Mapping[Statement, NormalRows]
    source: Array  # which statement holds the row
    place: Array  # its flat position there
    weight: Array
    fold: Array
    removed: Array  # how much of the row's weight leaves with its fold
    repeats: Array  # for each fold, how many times it occurs in the data
    labels: list[str] | None  # for each fold, if they are groups

    @classmethod
    def of(cls, posterior: Fit, name: str | None, by: By | None) -> Folds:
        """A row of weight 3 is three rows, of which one is left out; a group leaves with all its weight."""
        model = posterior.model
        statements, series = likelihood.observations(model, name), {}
        for place, statement in enumerate(statements if by is None else ()):
            if values := NormalRows.of_series(posterior, statement):
                statements[place] = replace(statement, distribution=d.Normal(0, 1))
                series[statements[place]] = values
        rows = [likelihood.counted_rows(s) for s in statements]
        source = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        weight = np.concatenate([likelihood.weights_of(s)[kept] for s, kept in zip(statements, rows, strict=True)])
        common = model, statements, series, source, np.concatenate(rows), weight
        if by is None:
            return cls(*common, np.arange(len(weight)), np.minimum(weight, 1), np.maximum(weight, 1), None)
        labels = [_labels(model, s, by)[kept] for s, kept in zip(statements, rows, strict=True)]
        fold, names = _numbered(np.concatenate(labels))
        return cls(*common, fold, weight, np.ones(len(names)), names)

    def __len__(self) -> int:
        return len(self.repeats)

    @cached_property
    def row_terms(self) -> list[Expr]:
        """The log likelihood of every row at weight 1, an array for each statement."""
        return [likelihood.of_rows(s, self.place[rows]) for s, rows in self.by_statement(np.arange(len(self.fold)))]

    @cached_property
    def membership(self) -> sparse.csr_array:
        """For each fold and row, the weight that leaves."""
        return sparse.csr_array((self.removed, (self.fold, np.arange(len(self.fold)))))

    def names(self, folds: Array) -> list[str]:
        """The names of these folds, as the user knows their rows or groups."""
        if self.labels is not None:
            return [self.labels[fold] for fold in folds]
        return [
            name
            for statement, rows in self.by_statement(folds)
            for name in likelihood.row_names(self.model, statement, self.place[rows])
        ]

    def by_statement(self, rows: Array) -> Iterator[tuple[Statement, Array]]:
        """Rows in ascending order, split among the statements that hold them."""
        for part in np.split(rows, np.flatnonzero(np.diff(self.source[rows])) + 1) if len(rows) else ():
            yield self.statements[self.source[part[0]]], part

    def log_likelihood(self, folds: Array) -> Expr:
        """The log likelihood of what leaves with each of these folds, which come in ascending order."""
        pieces = []
        for statement, rows in self.by_statement(np.flatnonzero(np.isin(self.fold, folds))):
            terms = likelihood.of_rows(statement, self.place[rows])
            terms = terms if np.all(self.removed[rows] == 1) else terms * self.removed[rows]
            pieces.append((terms, np.searchsorted(folds, self.fold[rows])))
        is_plain = len(pieces) == 1 and np.array_equal(pieces[0][1], np.arange(len(folds)))
        return pieces[0][0] if is_plain else g.scatter(folds.shape, pieces)


def _labels(model: Snapshot, statement: Statement, by: By) -> Array:
    """The group label of each row of the statement, as a vector."""
    name, shape = statement.name, statement.shape or (1,)
    if isinstance(by, Mapping):
        if name not in by:
            raise ModelError(f"by has no labels for {name}. Add them, or name the data to score: post.loo(name, by=).")
        by = by[name]
    elif isinstance(by, str):
        by = _column(model, by)
    labels = np.atleast_1d(np.asarray(by, dtype=object))
    kept = model.kept_rows() if isinstance(model, RowModel) else None
    if kept is not None and labels.shape == kept.shape:
        labels = labels[kept]
    labels = labels.reshape(labels.shape + (1,) * (len(shape) - labels.ndim))
    if labels.shape not in (shape, (*shape[:1], *[1] * (len(shape) - 1))):
        raise ModelError(
            f"by has shape {np.shape(by)}, but {name} has rows of shape {shape}. Give a label for each row; for "
            "several sets of data, map each one's name to its labels."
        )
    return np.broadcast_to(labels, shape).ravel()


def _column(model: Snapshot, name: str) -> ArrayLike:
    columns = (model.fitted_rows() if isinstance(model, RowModel) else None) or {}
    if name not in columns:
        others = f", or one of the columns {listed(columns, 12)}" if columns else ""
        raise ModelError(f"by is {name!r}, but it must hold a label for each row{others}.")
    return columns[name]


def _numbered(labels: Array) -> tuple[Array, list[str]]:
    """Each label's number, in order of first appearance, and the labels in that order."""
    import pandas as pd

    codes, names = pd.factorize(labels)
    if (gaps := np.count_nonzero(codes < 0)) or len(names) < 2:
        trouble = f"has no label for {gaps:,} of the rows" if gaps else "puts all the rows in one group"
        raise DataError(f"by {trouble}. Give every row a label, and use two labels or more.")
    return codes, list(map(str, names))

"""Whether models describe the same data, in the same sense. Otherwise their scores cannot be compared."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .. import distributions as d
from ..graph import Array
from ..ir.forward import is_whole
from ..ir.recorded import Summarized
from ..ir.snapshot import Snapshot
from ..ir.statements import Statement
from ..runtime.errors import DataError, listed
from ..runtime.frozen import frozen
from . import likelihood

LOW, HIGH, WEIGHT, SIZE, SPREAD = range(5)  # the last two are those of a summarised sample
TOLERANCE = 1e-12


@frozen(eq=False)
class Record:
    """Each observed number as a row of LOW, HIGH, WEIGHT, SIZE and SPREAD. A count is an interval."""

    values: Array
    layout: tuple[tuple[str, int], ...]  # each statement's name, and how many numbers it holds

    def pairs_with(self, other: Record) -> bool:
        """Whether the values are the same, in the same order."""
        return _is_close(self.values, other.values)


def record_of(model: Snapshot) -> Record:
    observed = likelihood.observations(model)
    tables = [_table(statement) for statement in observed]
    layout = tuple((statement.name, len(table)) for statement, table in zip(observed, tables, strict=True))
    return Record(np.concatenate(tables), layout)


def stated_records(models: Mapping[str, Snapshot]) -> dict[str, Record] | None:
    """If every model is a program that computes its log likelihood. Of its rows, only their number is known."""
    found = {name: rows for name, model in models.items() if (rows := likelihood.stated(model))}
    if len(found) < len(models):
        return None
    if not set.intersection(*({*(model.recipe or {})["log_likelihood"]["data"]} for model in models.values())):
        raise DataError(f"{listed(map(str, models))} are models of different data, so they cannot be compared.")
    sizes = {name: rows.expression.size for name, rows in found.items()}
    return {name: Record(np.tile([0, 0, 1, 1, 0], (n, 1)), ((found[name].name, n),)) for name, n in sizes.items()}


def _table(statement: Statement) -> Array:
    """The statement's part of `Record.values`."""
    rows, data = likelihood.counted_rows(statement), statement.data
    low, high = (end.reshape(len(end), -1)[rows] for end in likelihood.limits(statement))
    if is_whole(statement.distribution) or isinstance(statement.distribution, d.Discrete):
        is_exact = low == high
        low, high = np.where(is_exact, low, np.ceil(low)) - 0.5, np.where(is_exact, high, np.floor(high)) + 0.5
    extras = (
        1 if statement.weights is None else statement.weights,
        *((data.n, data.sd) if isinstance(data, Summarized) else (1, 0)),
    )
    by_row = [np.broadcast_to(x, statement.shape).ravel()[rows, None] for x in extras]
    table = np.stack(np.broadcast_arrays(low, high, *by_row), -1).reshape(-1, 5)
    return table[np.isfinite(table[:, [LOW, HIGH]]).any(1)]


def check_same(records: Mapping[str, Record]) -> None:
    (first, reference), *others = records.items()
    for name, record in others:
        if reason := _difference(reference, record):
            raise DataError(f"{first} and {name} are models of different data, so they cannot be compared: {reason}")


def _difference(a: Record, b: Record) -> str:
    first, second = _pooled(a.values), _pooled(b.values)
    if not _is_close(*(_pooled(x * np.isin(range(5), (WEIGHT, SIZE))) for x in (first, second))):
        if max(first[:, SIZE].max(initial=1), second[:, SIZE].max(initial=1)) > 1:
            return "they do not summarise the same samples. Give both the same summaries, or both the values."
        counts = (f"{x[:, WEIGHT].sum():,.12g}" for x in (first, second))
        return "one has {} observed values and the other {}. Fit both to the same rows and weights.".format(*counts)
    if not _is_close(*(x[x[:, LOW] == x[:, HIGH], WEIGHT].sum(keepdims=True) for x in (first, second))):
        return (
            "one gives a density to values that the other gives a probability. Censor or round them alike; to set a "
            "continuous family beside one for counts, observe ig.rounded(y)."
        )
    if not _is_close(first, second):
        return (
            "their values or weights differ. To model a transform of the data, keep the data and change the family, "
            "as ig.LogNormal does for the log."
        )
    is_split_alike = a.layout == b.layout or len(a.layout) == len(b.layout) == 1
    if is_split_alike and a.values.shape == b.values.shape and not _is_close(a.values, b.values):
        return "the same values come in another order, as they could for another outcome. Sort the rows alike."
    return ""


def _pooled(values: Array) -> Array:
    """The rows sorted, with those that differ only in weight merged."""
    ordered = values[np.lexsort(values[:, [LOW, HIGH, SIZE, SPREAD]].T)]
    is_same = np.isclose(ordered[1:], ordered[:-1], rtol=TOLERANCE, atol=0)[:, [LOW, HIGH, SIZE, SPREAD]].all(1)
    firsts = np.flatnonzero(np.append(True, ~is_same)[: len(ordered)])
    pooled = ordered[firsts]
    pooled[:, WEIGHT] = np.add.reduceat(ordered[:, WEIGHT], firsts)
    return pooled


def _is_close(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=TOLERANCE, atol=0)

"""Passes over the usable rows of a partitioned table, and which of its columns are labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from ....runtime.errors import DataError
from ....tables.joining import as_labels
from ....tables.partitions import Partitions
from ....tables.table import Column, Table
from ..atoms import CODINGS, Atom
from ..families import Family
from ..formula import Formula
from ..rows import Tally, usable_rows

Result = TypeVar("Result")

CHUNK_ROWS = 2**16  # are turned into matrices at a time, or more if matching their many labels would take longer


def label_atoms(formula: Formula, family: Family) -> list[Atom]:
    """Those whose values are labels, even if they are numbers."""
    response = formula.response
    return [
        *(atom for atom in (response.value, *formula.atoms()) if atom.callee in CODINGS),
        *formula.groupings(),
        *formula.fields,
        *[response.value] * (family.has_categories or response.success is not None),
        *filter(None, [response.status]),
    ]


def prepared(formula: Formula, family: Family, table: Table) -> tuple[Table, Tally]:
    """A partition's usable rows, with each column either plain numbers or labels."""
    table, _, tally = usable_rows(formula, table)
    labels = {atom.inner.name for atom in label_atoms(formula, family)}

    def column(name: str) -> Column:
        if name in labels or table[name].kind != "numbers":
            return as_labels(table[name])
        return table[name] if table[name].is_plain else Column.of_numbers(name, table.numbers(name))

    columns = {name: column(name) for name in formula.columns()}
    return replace(table, names=list(columns), columns=columns), tally


@dataclass
class Passes:
    """The passes that follow the survey, which found `rows` usable rows."""

    partitions: Partitions
    formula: Formula
    family: Family
    rows: int
    count: int = 1  # so far

    def run(self, summarise: Callable[[Table], Result], merge: Callable[[Sequence[Result]], Result]) -> Result:
        """`summarise` is given a few rows at a time, and never none."""
        self.count += 1
        of_partition = partial(_in_chunks, self.formula, self.family, summarise, merge)
        rows, results = self.partitions.reduce(self.formula.columns(), of_partition, partial(_merged, merge))
        if rows != self.rows:
            raise DataError(
                f"The table had {self.rows:,} usable rows, and now it has {rows:,}. It is read several times, so it "
                "must not change: write it to files first, or persist it."
            )
        return results[0]


def _in_chunks(
    formula: Formula,
    family: Family,
    summarise: Callable[[Table], Result],
    merge: Callable[[Sequence[Result]], Result],
    table: Table,
) -> tuple[int, list[Result]]:
    table, results = prepared(formula, family, table)[0], list[Result]()
    levels = max((len(column.values) for column in table.columns.values() if not column.is_plain), default=0)
    ends = np.linspace(0, len(table), -(-len(table) // max(CHUNK_ROWS, 4 * levels)) + 1).astype(int)
    for chunk in map(slice, ends, ends[1:]):
        results = [merge([*results, summarise(table.take(chunk))])]
    return len(table), results


def _merged(
    merge: Callable[[Sequence[Result]], Result], parts: Sequence[tuple[int, list[Result]]]
) -> tuple[int, list[Result]]:
    results = [result for _, some in parts for result in some]
    return sum(rows for rows, _ in parts), results and [merge(results)]

"""The rows and columns of the user's table that a formula is fitted to."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from ...graph import Array
from ...runtime.errors import DataError, listed
from ...runtime.frozen import frozen
from ...tables import cells
from ...tables.frames import Data, as_table
from ...tables.table import Column, Table
from .design import Design
from .formula import Formula, joined, parse

ROW_NAMES = re.compile(r"row[ ._]?names?|Unnamed: 0(\.\d+)?|\.\.\.1|__index_level_\d+__|", re.IGNORECASE)
MIN_NUMBERED_ROWS = 8  # fewer may run 1, 2, 3 by design


@frozen
class Tally:
    """How many rows of a table are fitted, and why the others are not. The tallies of its parts add up."""

    fitted: int = 0
    incomplete: int = 0
    gaps: Counter[str] = field(default_factory=Counter)  # by column
    weightless: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def refuse_empty(self, formula: Formula) -> None:
        if self.fitted:
            return
        reason = f"Every row lacks a value ({by_column(self.gaps)})" if self.gaps else "The table has no rows"
        if self.weightless and formula.response.weights:
            reason = f"{formula.response.weights.name} is 0 in every row"
        raise DataError(f"{reason}, so there is nothing to fit.")

    def remarks(self) -> list[str]:
        return [f"Left out {self.weightless:,} row{'s' * (self.weightless > 1)} of weight 0."] * bool(self.weightless)


def read_formulas(texts: Sequence[Any], data: Data) -> tuple[tuple[Formula, ...], Table, list[str] | None]:
    """The formulas, the columns that they read, and the names that a dot stands for."""
    formulas, header = tuple(map(parse, texts)), None
    table = as_table(data, joined(formulas).wanted(), formulas[0].has_dot)
    if formulas[0].has_dot:
        table, header = _without_row_names(table, formulas[0])
        formulas = (parse(texts[0], header), *formulas[1:])
    return formulas, table, header


def usable_rows(formula: Formula, table: Table) -> tuple[Table, Array, Tally]:
    """The complete rows with their weights, and which those are.

    A row of weight 0 occurs no times, so it is left out, and brings no level or knot.
    """
    table = table.with_labels(formula.labelled())
    table = table.keeping(formula.declared_factors(), lambda word: word.lower() in cells.NOTHING)
    imputed, is_kept = formula.imputed(), np.ones(len(table), bool)
    gaps = table.gaps(name for name in formula.columns() if name not in imputed)
    for name, gap in gaps.items():
        table[name].refuse_doubtful_gaps(table.places)
        table[name].refuse_merged_cells(table.places)
        is_kept &= ~gap
    table = table.take(np.flatnonzero(is_kept)) if gaps else table
    complete = len(table)
    if complete and (atom := formula.response.weights):
        weights = Design(table, {}).vector(atom)
        table.places.require(weights >= 0, atom.name, weights, "a weight must be 0 or more.")
        table = replace(table, weights=weights).take(slice(None) if weights.all() else np.flatnonzero(weights))
        is_kept[is_kept] = weights > 0
    counts = Counter({name: int(gap.sum()) for name, gap in gaps.items()})
    return table, is_kept, Tally(len(table), len(is_kept) - complete, counts, complete - len(table))


def refuse_near_duplicates(formula: Formula, table: Table) -> None:
    distinct, labelled = formula.declared_distinct(), formula.labelled()
    for name in (name for name in formula.columns() if name not in distinct):
        remedy = f" or, if they differ, write C({name}, distinct=True)"
        table[name].refuse_near_duplicates(table.places, remedy)
        if name in labelled or table[name].kind == "levels":
            table[name].refuse_padded_twins(table.places, remedy)


def _without_row_names(table: Table, formula: Formula) -> tuple[Table, list[str]]:
    """A dot leaves out the row names that R and pandas write, and asks about any other column that names the rows."""
    unnamed = [name for name in table.names if name not in formula.wanted()]
    left_out = [name for name in unnamed if ROW_NAMES.fullmatch(name)]
    for name in unnamed if len(unnamed) > 1 and len(table) >= MIN_NUMBERED_ROWS else ():
        if name not in left_out and _names_the_rows(table[name]):
            raise DataError(
                f"{name} only names or numbers the rows, and the dot would make it a predictor. Write . - {name} to "
                f"leave it out, or . + {name} to keep it."
            )
    remarks = (f"The dot leaves out the row names, {listed(map(repr, left_out))}.",) * bool(left_out)
    return replace(table, remarks=table.remarks + remarks), [name for name in table.names if name not in left_out]


def _names_the_rows(column: Column) -> bool:
    if (column.codes < 0).any():
        return False
    if column.kind == "numbers":
        values = column.values[column.codes]
        return values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))
    return column.kind == "levels" and len(np.unique(column.codes)) == len(column.codes)


def by_column(counts: Mapping[str, int]) -> str:
    """Such as `3 in x and 1 in y`."""
    return listed(f"{count:,} in {name}" for name, count in counts.items())

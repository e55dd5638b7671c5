"""Tables put end to end, with their labels matched by their texts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .table import Column, Places, Table


def end_to_end(tables: Sequence[Table]) -> Table:
    """Of tables that have the same columns, and no gaps."""
    if len(tables) == 1:
        return tables[0]
    columns = {name: _column([table[name] for table in tables]) for name in tables[0].columns}
    numbers = np.concatenate([table.places.numbers for table in tables])
    sources = [table.places.sources for table in tables if table.places.sources is not None]
    places = Places(tables[0].places.unit, numbers, np.concatenate(sources) if len(sources) == len(tables) else None)
    return Table(list(columns), columns, places, weights=np.concatenate([table.repeats for table in tables]))


def as_labels(column: Column) -> Column:
    """With a text for each entry, and only the entries that occur, unless the user declared the categories."""
    if column.is_sorted:
        return column
    texts, values, codes = column.distinct()
    return Column(column.name, column.kind, codes, values, np.array(texts, dtype=object))


def _column(columns: list[Column]) -> Column:
    first = columns[0]
    if all(column.is_plain for column in columns):
        return Column.of_numbers(first.name, np.concatenate([column.values for column in columns]))
    columns = list(map(as_labels, columns))
    entries = [column.entry_texts(np.arange(len(column.values))) for column in columns]
    longest_first = sorted(entries, key=len)[::-1]
    place = {text: i for i, text in enumerate(dict.fromkeys(text for texts in longest_first for text in texts))}
    moves = [np.array([place[text] for text in texts], dtype=np.intp) for texts in entries]
    values = np.empty(len(place))
    for column, moved in zip(columns, moves, strict=True):
        values[moved] = column.values
    # Categories that each partition found for itself have no common order, and are sorted as words are.
    is_sorted = all(column.is_sorted for column in columns) and len(place) == max(map(len, entries))
    is_sorted = is_sorted and all(np.all(np.diff(moved) > 0) for moved in moves)
    return replace(
        first,
        kind=first.kind if all(column.kind == first.kind for column in columns) else "levels",
        codes=np.concatenate([moved[column.codes] for column, moved in zip(columns, moves, strict=True)]),
        values=values,
        texts=np.array(list(place), dtype=object),
        is_sorted=is_sorted,
        written=None,
    )

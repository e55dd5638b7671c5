"""The fitted rows as plain data, so that a loaded fit can answer questions about them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from ...tables.table import Column, Places, Table, renumbered

Record = dict[str, Any]


def to_record(table: Table, names: Iterable[str], labelled: Collection[str]) -> Record:
    """These columns. Of those that hold numbers, only the `labelled` keep their spelling."""
    places = table.places.numbers
    return {
        "unit": table.places.unit,
        "places": places if places.dtype.kind in "if" else list(map(str, places)),
        "weights": None if table.weights is None else table.weights.copy(),
        "columns": {name: _column_record(table[name], name in labelled) for name in names},
    }


def from_record(record: Record) -> Table:
    """The table that `to_record` was given."""
    columns = {name: _column(name, saved) for name, saved in record["columns"].items()}
    places = Places(record["unit"], np.asarray(record["places"]))
    return Table(list(columns), columns, places, weights=record["weights"])


def _column_record(column: Column, is_labelled: bool) -> Record:
    if column.texts is None or (column.kind == "numbers" and not is_labelled):
        return {"values": column.row_values().copy()}  # the user's frame may change later
    entries, codes = renumbered(column.codes)
    return {
        "kind": column.kind,
        "is_sorted": column.is_sorted,
        "codes": codes.copy(),
        "values": column.values[entries],
        "texts": column.texts[entries].tolist(),
    }


def _column(name: str, saved: Record) -> Column:
    if "codes" not in saved:
        return Column.of_numbers(name, saved["values"])
    texts = np.array(saved["texts"], dtype=object)
    return Column(name, saved["kind"], saved["codes"], saved["values"], texts, saved["is_sorted"])

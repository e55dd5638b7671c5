"""The fitted rows as JSON data, so that a loaded fit can answer questions about them."""

from __future__ import annotations

import base64
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from ...graph import Array
from ...tables.table import Column, Places, Table, renumbered

Record = dict[str, Any]


def to_record(table: Table, names: Iterable[str], labelled: Collection[str]) -> Record:
    """These columns. Of those that hold numbers, only the `labelled` keep their spelling."""
    return {
        "unit": table.places.unit,
        "places": pack(table.places.numbers),
        "weights": None if table.weights is None else pack(table.weights),
        "columns": {name: _column_record(table[name], name in labelled) for name in names},
    }


def from_record(record: Record) -> Table:
    """The table that `to_record` was given."""
    columns = {name: _column(name, saved) for name, saved in record["columns"].items()}
    weights = None if record["weights"] is None else unpack(record["weights"])
    return Table(list(columns), columns, Places(record["unit"], unpack(record["places"])), weights=weights)


def _column_record(column: Column, is_labelled: bool) -> Record:
    if column.texts is None or (column.kind == "numbers" and not is_labelled):
        return {"values": pack(column.row_values())}
    entries, codes = renumbered(column.codes)
    return {
        "kind": column.kind,
        "is_sorted": column.is_sorted,
        "codes": pack(codes),
        "values": pack(column.values[entries]),
        "texts": pack(column.texts[entries]),
    }


def _column(name: str, saved: Record) -> Column:
    if "codes" not in saved:
        return Column.of_numbers(name, unpack(saved["values"]))
    codes, values, texts = (unpack(saved[key]) for key in ("codes", "values", "texts"))
    return Column(name, saved["kind"], codes, values, texts, saved["is_sorted"])


def pack(values: Array) -> dict[str, str] | list[str]:
    """Numbers go in base 64, which is exact and far quicker than a list. Anything else becomes text."""
    if values.dtype.kind not in "if":
        return list(map(str, values))
    content = np.ascontiguousarray(values, f"<{values.dtype.kind}8").data
    return {"kind": values.dtype.kind, "base64": base64.b64encode(content).decode()}


def unpack(packed: dict[str, str] | list[str]) -> Array:
    """The array that `pack` was given."""
    if isinstance(packed, list):
        return np.array(packed, dtype=object)
    return np.frombuffer(base64.b64decode(packed["base64"]), "<i8" if packed["kind"] == "i" else "<f8")

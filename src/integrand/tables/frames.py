"""Data frames and dicts of columns, as tables."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..graph import Array
from ..runtime.errors import DataError, listed
from . import cells
from .labels import header_as_wanted, tidy
from .table import Column, Places, Table, text_column

Data = Any  # a Table, a mapping of columns, or a pandas or Polars frame, whose libraries share no type


def is_dask_frame(data: Data) -> bool:
    return hasattr(data, "map_partitions") and hasattr(data, "columns")


def as_table(
    data: Data, wanted: Collection[str] = (), everything: bool = False, measured: Collection[str] = ()
) -> Table:
    """The wanted columns, or all of them, of a pandas or Polars frame or of a mapping from names to sequences.

    The `measured` ones are never compared or printed, so narrow floats in them are spared the search for decimals.
    """
    if isinstance(data, Table):
        renamed = dict(zip(data.names, names := header_as_wanted(data.names, wanted), strict=True))
        return replace(data, names=names, columns={renamed.get(name, name): x for name, x in data.columns.items()})
    if type(data).__name__ == "LazyFrame":
        data = data.collect()
    if is_dask_frame(data):
        data = data.compute()
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise DataError(
            f"The data are a {type(data).__name__}, but they must be a pandas or Polars data frame, or a dict of "
            "columns. integrand.tables.read_table(path) reads a file."
        )
    keys = list(data if isinstance(data, Mapping) else data.columns)
    names = header_as_wanted([tidy(str(key)) for key in keys], wanted)
    chosen = {
        name: data[key]
        for name, key in zip(names, keys, strict=True)
        if (everything or name in wanted) and names.count(name) == 1
    }
    chosen, index = _aligned(chosen)
    series = {name: _series(name, values) for name, values in chosen.items()}
    series |= {name: x.astype(float) for name, x in series.items() if name in measured and x.dtype == np.float32}
    columns = {name: _column(name, x) for name, x in series.items()}
    lengths = {name: len(column.codes) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns differ in length: {listed(f'{k} has {n}' for k, n in lengths.items())}.")
    count = max(lengths.values(), default=np.size(data[keys[0]]) if keys and isinstance(data, Mapping) else len(data))
    is_named = index is not None and index.is_unique
    return Table(names, columns, Places("row", index.to_numpy() if is_named else np.arange(count)))


def _aligned(columns: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Series are paired by their labels, as pandas pairs them. Their index comes too, if there are any."""
    series = {name: values for name, values in columns.items() if isinstance(values, pd.Series)}
    indexes = [values.index for values in series.values()]
    if all(index.equals(indexes[0]) for index in indexes):
        return columns, next(iter(indexes), None)
    if len(series) < len(columns) or not all(index.is_unique for index in indexes):
        raise DataError(
            f"The Series {listed(series)} have different indexes, which repeat a label or stand beside columns that "
            "have none, so the rows cannot be paired. Put the columns in one data frame."
        )
    frame = pd.DataFrame(series)
    return dict(frame.items()), frame.index


def _series(name: str, values: Any) -> pd.Series:
    if type(values).__module__.startswith("polars"):
        categories = values.dtype.categories.to_list() if type(values.dtype).__name__ == "Enum" else None
        values = values.to_numpy() if categories is None else pd.Categorical(values.to_list(), categories)
    if np.ndim(values) > 1:
        raise DataError(f"Column {name} has shape {np.shape(values)}, but it must hold one value for each row.")
    return pd.Series(values, copy=False)


def _is_category(text: str) -> bool:
    return text.lower() in cells.NOTHING | cells.DASHES


def _column(name: str, series: pd.Series) -> Column:
    is_whole = isinstance(series.dtype, np.dtype) and series.dtype.kind in "iu" and len(series)
    if is_whole and 0 <= series.min() <= (most := series.max()) < len(series):  # so they can be their own codes
        return Column(name, "numbers", series.to_numpy(np.intp), np.arange(most + 1.0))
    if isinstance(series.dtype, pd.CategoricalDtype):
        entries = _in_order_of_appearance(name, pd.Series(series.cat.categories)).keeping(_is_category)
        texts = np.array(entries.entry_texts(np.arange(len(entries.values))), dtype=object)
        return Column(name, "levels", np.append(entries.codes, -1)[series.cat.codes], entries.values, texts, True)
    return _in_order_of_appearance(name, series)


def _in_order_of_appearance(name: str, series: pd.Series) -> Column:
    if series.dtype.kind == "f":
        precision = getattr(series.dtype, "numpy_dtype", getattr(series.dtype, "subtype", series.dtype))
        values = series.to_numpy() if series.dtype == precision else series.to_numpy(precision, na_value=np.nan)
        return Column.of_numbers(name, _as_printed(values))
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:
        raise DataError(f"Column {name} holds lists or records, but each cell must be a number or a text.") from None
    if series.dtype.kind in "iu" and np.all(np.abs(values := np.asarray(distinct, float)) < 2**53):
        return Column(name, "numbers", codes, values)
    column = text_column(name, codes, [tidy(str(entry)) for entry in distinct], ".", frozenset({""}))
    holds = pd.api.types.infer_dtype(distinct)
    if holds.startswith(("date", "time", "period")):
        return replace(column, kind="dates")
    is_digits_as_text = holds == "string" and all(text.strip().isdecimal() for text in distinct)  # asks for a factor
    return replace(column, kind="levels") if is_digits_as_text else column


def _as_printed(values: Array) -> Array:
    """Narrow floats as the shortest decimals that give them, so that a float32 of 0.1 is 0.1 and not 0.10000000149."""
    result = exact = values.astype(float, copy=False)
    if values.dtype.itemsize >= exact.dtype.itemsize:
        return exact
    with np.errstate(all="ignore"):
        exponents = np.floor(np.log10(np.abs(exact)))
        for digits in np.finfo(values.dtype).precision + np.arange(3, -1, -1):
            up, down = (10 ** np.maximum(sign * (digits - 1 - exponents), 0) for sign in (1, -1))
            decimal = np.round(exact * up / down) * down / up
            result = np.where(decimal.astype(values.dtype) == values, decimal, result)
    return result

"""The figures that are given for each new row of a file, or of a Dask data frame."""

from __future__ import annotations

import pickle
from typing import Any, cast

import numpy as np
import pandas as pd

from ...graph import Array
from ...queries.fit import Fit, central_levels
from ...queries.rows import RowModel
from ...runtime.errors import DataError
from ...runtime.random import stream
from ...tables.frames import Data, as_table
from ...tables.table import Table
from .specification import Specification

PREDICTED_AT_ONCE = 2**22  # rows times draws
LEVEL = 0.95


def figures(posterior: Fit, spec: Specification, table: Table, seed: int | None, level: float) -> dict[str, Array]:
    """Columns of figures, which are NaN in a row that lacks a value."""
    is_gap = np.any([np.zeros(len(table), bool), *table.gaps(spec.needed_columns()).values()], axis=0)
    complete, columns = np.flatnonzero(~is_gap), np.full((len(names := _names(spec, level)), len(table)), np.nan)
    step = max(PREDICTED_AT_ONCE // (posterior.draws * max(len(spec.categories), 1)), 1)  # to bound the memory
    for rows in (complete[start : start + step] for start in range(0, len(complete), step)):
        columns[:, rows] = _figures(posterior, spec, table.take(rows), seed, level)
    return dict(zip(names, columns, strict=True))


def _names(spec: Specification, level: float) -> list[str]:
    ends = [f"{100 * end:g}%" for end in central_levels(level)]
    suffix = f" of {spec.observed}" * spec.response.value.is_transformed
    central = [f"P({category})" for category in spec.categories] or [f"expected{suffix.removeprefix(' of')}"]
    new = [] if spec.categories else [name + suffix for name in ("mean", "sd", "median", *ends)]
    return [*(each for name in central for each in (name, *(f"{name} {end}" for end in ends))), *new]


def _figures(posterior: Fit, spec: Specification, rows: Table, seed: int | None, level: float) -> list[Array]:
    """In the order of `_names`. An expected response is given by its median, which exists where a mean may not."""
    model, tails = cast(RowModel, posterior.model), central_levels(level)
    expected = posterior[model.expected(posterior, rows).expression]
    if spec.categories:
        return [
            x for chances in np.moveaxis(expected, -1, 0) for x in (chances.mean(0), *np.quantile(chances, tails, 0))
        ]
    draws = model.predict_rows(posterior, rows, seed)
    quantiles = np.quantile(draws, [0.5, *tails], axis=0, method="inverted_cdf")
    return [*np.quantile(expected, [0.5, *tails], 0), draws.mean(0), draws.std(0), *quantiles]


def over_partitions(posterior: Fit, spec: Specification, frame: Data, seed: int | None) -> Data:
    """A lazy data frame of the figures, with the index and the partitions of `frame`."""
    from dask import delayed

    as_table(frame._meta, names := spec.needed_columns()).gaps(names)  # raises now, if a column is lacking
    meta = frame._meta[[]].assign(**dict.fromkeys(_names(spec, LEVEL), 0.0))
    seed = posterior.options.seed if seed is None else seed
    return frame.map_partitions(_of_partition, delayed(pickle.dumps(posterior)), seed, meta=meta)


def _of_partition(rows: pd.DataFrame, packed: bytes, seed: int, partition_info: Any = None) -> pd.DataFrame:
    """Each partition has its own copy of the posterior, since new groups add unknowns to it."""
    posterior, number = pickle.loads(packed), partition_info["number"]
    if not len(rows):
        return pd.DataFrame(columns=_names(posterior.model.specification, LEVEL), index=rows.index, dtype=float)
    try:
        table = posterior.model.read_rows(rows, posterior.model.needed_columns())
        own_seed = int(stream(seed, "partitions", number).integers(2**63))
        return pd.DataFrame(figures(posterior, posterior.model.specification, table, own_seed, LEVEL), index=rows.index)
    except DataError as error:
        raise DataError(f"In partition {number}: {error}") from None

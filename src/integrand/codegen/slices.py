"""Sparse updates laid out for vector code: rows of about one length go side by side, one to a lane."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..graph import Array
from ..linalg import Shears


class Slices(NamedTuple):
    """Lanes with no row, and steps past the end of a short row, refer to one spare element after the last."""

    rows: Array  # (slices, lanes)
    columns: Array  # (steps, lanes)
    weights: Array  # (steps, lanes)
    ends: Array  # the step at which each slice stops


def sliced(shears: Shears, copies: int, lanes: int) -> Slices:
    """For `copies` vectors, one after another. No slice mixes stages, so each sees the updates of those before."""
    spare, offsets = copies * shears.size, np.arange(copies)[:, None] * shears.size
    rows, columns, weights = map(np.concatenate, zip(*shears.stages, strict=True))
    stages = np.repeat(np.arange(len(shears.stages)), [len(stage.rows) for stage in shears.stages])
    keys = (stages * spare + rows + offsets).ravel()
    entries = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[entries], prepend=-1))
    lengths, (stage, row) = np.diff(firsts, append=len(keys)), np.divmod(keys[entries[firsts]], spare)

    counts = np.bincount(stage)
    padding = -counts % lanes
    seats = np.empty(len(row), np.intp)
    seats[np.lexsort((lengths, stage))] = np.arange(len(row)) + np.repeat(padding.cumsum() - padding, counts)
    seated_rows, seated_lengths = np.full(len(row) + padding.sum(), spare), np.zeros(len(row) + padding.sum(), np.intp)
    seated_rows[seats], seated_lengths[seats] = row, lengths
    steps = seated_lengths.reshape(-1, lanes).max(axis=1)
    ends = steps.cumsum()

    starts = ((ends - steps)[seats // lanes] - firsts) * lanes + seats % lanes
    places = np.repeat(starts, lengths) + np.arange(len(keys)) * lanes
    placed_columns, placed_weights = np.full(ends[-1] * lanes, spare, np.int32), np.zeros(ends[-1] * lanes)
    placed_columns[places] = (columns + offsets).ravel()[entries]
    placed_weights[places] = np.tile(weights, copies)[entries]
    return Slices(seated_rows.astype(np.int32), placed_columns, placed_weights, ends.astype(np.int32))

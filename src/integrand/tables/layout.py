"""The cells of a file's data, gathered into columns, less its headers and totals."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import field

import numpy as np

from ..graph import Array
from ..runtime.errors import DataError, listed
from ..runtime.frozen import frozen
from . import totals
from .cells import Coded
from .heading import Row, find_header
from .labels import header_as_wanted, tidy
from .table import Places

HEAD_ROWS = 60  # the dialect and the header are sought among these, and summaries among as many at the end

Rows = Iterator[Row]


@frozen
class Gathered:
    """The header, the columns to keep, and where each row was."""

    names: list[str]
    texts: dict[str, Coded]
    places: Places
    remarks: tuple[str, ...] = ()  # on any rows that were left out
    numbers: dict[str, Array] = field(default_factory=dict)  # the columns that are already read as such
    spellings: Mapping[str, Callable[[], Coded]] = field(default_factory=dict)  # each reads one of those again
    mark: str | None = None  # their decimal mark


def gather(rows: Rows, unit: str, wanted: Collection[str], everything: bool) -> Gathered:
    """Looks at every row."""
    rows = (numbered for numbered in rows if "".join(numbered[1]).strip())
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        raise DataError("The file is empty.")
    header, extra, body = find_header(head, unit, wanted)
    names, width = header_as_wanted(list(map(tidy, header)), wanted), len(header)
    headers = [header, *(row for _, row in extra)]
    kept: dict[int, list[str]] = {i: [] for i, name in enumerate(names) if name and (everything or name in wanted)}
    numbers, tail, labelled, label_at = list[int](), deque[Row](maxlen=HEAD_ROWS), [], None
    for number, row in itertools.chain(body, rows):
        if len(row) != width:
            if "".join(row[width:]).strip() and kept:
                raise DataError(
                    f"{unit.capitalize()} {number} has {len(row)} cells, but the header has {width}. Put quotes "
                    "round any text or number that holds the separator."
                )
            row += [""] * (width - len(row))
        if row not in headers:
            if (label_at := totals.label_column(row, label_at)) is not None:
                labelled.append(totals.Labelled(len(numbers), row[label_at].strip(), totals.filled(row)))
            numbers.append(number)
            tail.append((number, row))
            for i, column in kept.items():
                column.append(row[i])
    texts, places = {names[i]: column for i, column in kept.items()}, Places(unit, np.array(numbers, dtype=int))
    sample, is_data = list(dict([*body, *tail]).values()), np.ones(len(numbers), bool)
    remarks = (f"Took {listed(f'{unit} {number}' for number, _ in extra)} for part of the header.",) * bool(extra)
    if subtotals := totals.find_subtotals(labelled, map(Coded.of, texts.values()), places, sample):
        remarks += (f"Left out {len(subtotals):,} rows that add up others: {totals.described(subtotals, places)}.",)
        is_data[[each.place for each in subtotals]] = False
        texts = {name: list(itertools.compress(column, is_data)) for name, column in texts.items()}
    coded = {name: Coded.of(column) for name, column in texts.items()}
    if len(tail) > 1:
        left_out = set(places.numbers[~is_data])
        totals.refuse_closing_summaries([row for row in tail if row[0] not in left_out], sample, unit)
        if not subtotals:
            totals.refuse_unlabelled_summary(coded.values(), places)
    return Gathered(list(filter(None, names)), coded, Places(unit, places.numbers[is_data]), remarks)

"""Which rows of a file are its header, its data, and its summaries."""

from __future__ import annotations

import itertools
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ..errors import DataError
from . import cells
from .table import Places, tidy

HEAD_ROWS = 60  # the dialect and the header are sought among these, and summaries among as many at the end

_SUMMARY = re.compile(
    r"(grand |sub-? ?|overall |column )?"
    r"(totals?|sum|means?|average|avg|median|st(an)?d(ard)?\.? ?(dev(iation)?|err(or)?)"
    r"|(?P<short>s\.?d|s\.?e|sem|std|min|max|count|n))\.?\s*(\(.*\))?\s*:?",
    re.IGNORECASE,
)

Row = tuple[int, list[str]]  # with its number in the file
Rows = Iterator[Row]


def matches(row: Sequence[str], wanted: Collection[str]) -> int:
    return len({tidy(cell).casefold() for cell in row} & {name.casefold() for name in wanted})


def _filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _header(head: list[list[str]], wanted: Collection[str]) -> int:
    """The first row with most of the wanted names, among those about as full as the rows of data."""
    filled = list(map(_filled, head))
    enough = max(np.median(filled) - 1, min(max(filled), 2))
    return max(range(len(head)), key=lambda i: (matches(head[i], wanted), filled[i] >= enough))


def _has_row_names(width: int, body: list[list[str]]) -> bool:
    """R's write.table starts each row with its name, or its rising number, and gives those no heading."""
    if len(body) < 2 or any(len(row) != width + 1 for row in body) or not any(row[-1].strip() for row in body):
        return False
    names = [row[0].strip() for row in body]
    if any(map(cells.resembles_number, names)):
        return all(map(str.isdecimal, names)) and all(float(a) < float(b) for a, b in itertools.pairwise(names))
    return len(set(names)) == len(names)


def gather(
    rows: Rows, unit: str, wanted: Collection[str], everything: bool
) -> tuple[list[str], dict[str, list[str]], Places]:
    """The header, the cells of the columns to keep, and where each row was."""
    rows = (numbered for numbered in rows if "".join(numbered[1]).strip())
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        raise DataError("The file is empty.")
    start = _header([row for _, row in head], wanted)
    header, body = head[start][1], head[start + 1 :]
    if _has_row_names(len(header), [row for _, row in body]):
        header = ["", *header]
    names, width = list(map(tidy, header)), len(header)
    kept: dict[int, list[str]] = {i: [] for i, name in enumerate(names) if name and (everything or name in wanted)}
    numbers, tail = [], deque[Row](maxlen=HEAD_ROWS)
    for number, row in itertools.chain(body, rows):
        if len(row) != width:
            if "".join(row[width:]).strip() and kept:
                raise DataError(
                    f"{unit.capitalize()} {number} has {len(row)} cells, but the header has {width}. Put quotes "
                    "round any text or number that holds the separator."
                )
            row += [""] * (width - len(row))
        if row != header:
            numbers.append(number)
            tail.append((number, row))
            for i, column in kept.items():
                column.append(row[i])
    if len(tail) > 1:
        _refuse_summaries(tail, list(dict([*body, *tail]).values()), unit)
    texts = {names[i]: column for i, column in kept.items()}
    return list(filter(None, names)), texts, Places(unit, np.array(numbers, dtype=int))


def _refuse_summaries(tail: Sequence[Row], sample: list[list[str]], unit: str) -> None:
    """Look up from the end, past any footnotes, as far as the last full row of data."""
    usual = np.median(list(map(_filled, sample)))
    for number, row in reversed(tail):
        if not any(cells.resembles_number(cell.strip()) for cell in row):
            continue
        labelled = [i for i, cell in enumerate(row) if _SUMMARY.fullmatch(cell.strip())]
        for i in labelled:
            if not _is_level(label := row[i].strip(), [other[i].strip() for other in sample if i < len(other)]):
                raise DataError(
                    f"A row at the end, {unit} {number}, is labelled {label!r} and may sum up the others. Delete it "
                    "and any like it, or change the label."
                )
        if not labelled and _filled(row) >= usual:
            return


def _is_level(label: str, column: list[str]) -> bool:
    """Whether it recurs, or is a short code among others that occur once, as SD is among states."""
    counts, match = Counter(column), _SUMMARY.fullmatch(label)
    codes = [text for text, count in counts.items() if count == 1 and text.isalpha() and not _SUMMARY.fullmatch(text)]
    return counts[label] > 1 or bool(match and match["short"] and codes)

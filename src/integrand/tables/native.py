"""Large delimited files whose rows are all plain data, parsed by pandas' C reader.

It decides nothing: the header and the meaning of each text are found as for any file. Whatever might need a judgement
of single rows, such as a short row, a blank one or a total, sends the file to the reader that looks at every row.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from ..graph import Array
from ..runtime.blas import cores
from . import cells, totals
from .cells import Coded
from .heading import Row, find_header
from .labels import header_as_wanted, tidy
from .layout import HEAD_ROWS, Gathered
from .table import Places

HEAD_BYTES = 2**17  # the top of the file, which is also read cell by cell
BLOCK_BYTES = 2**22  # are checked and parsed at a time, on each core
MEASURED_SHARE = 0.2  # of a column's cells at the top must differ, for it to be taken for measurements
GAPS = sorted({spelling(text) for text in cells.MISSING for spelling in (str.lower, str.upper)} | {"NaN"})


def gather_natively(
    content: bytes, head: list[Row], delimiter: str, wanted: Collection[str], everything: bool, marks: str
) -> Gathered | None:
    """None unless the file is regular. `content` is UTF-8, and `head` holds the rows at its top.

    Measurements whose decimal mark is among `marks` are read straight to numbers, and other columns as texts.
    """
    head = [row for row in head if "".join(row[1]).strip()]
    header, extra, body = find_header(head[:HEAD_ROWS], "line", wanted) if head else ([], [], [])
    names = header_as_wanted(list(map(tidy, header)), wanted)
    kept = {i: name for i, name in enumerate(names) if name and (everything or name in wanted)}
    if extra or not body or not kept or len(set(kept.values())) < len(kept) or len(header) < 2:
        return None
    first, top = body[0][0], [row for number, row in head[:-1] if number >= body[0][0]]
    start = sum(map(len, content[:HEAD_BYTES].splitlines(keepends=True)[: first - 1]))
    own = {i: _mark_of_measurements([row[i].strip() for row in top if i < len(row)]) for i in kept}
    used, read = {mark for mark in own.values() if mark}, partial(_columns, content, start, len(header), delimiter)
    for mark in [*used] * (len(used) == 1 and used <= set(marks)) + [None]:  # after an odd cell, all are read as texts
        with suppress(ValueError):
            columns = dict(zip(kept.values(), read(mark, {i: bool(mark and own[i]) for i in kept}), strict=True))
            break
    else:
        return None
    texts = {name: x for name, x in columns.items() if isinstance(x, Coded)}
    numbers = {name: x for name, x in columns.items() if not isinstance(x, Coded)}
    spellings = {name: partial(_spelling, read, i) for i, name in kept.items() if name in numbers}
    count = len([*numbers.values(), *(x.codes for x in texts.values())][0])
    if any(header[i] in texts[name].texts for i, name in kept.items() if name in texts):
        return None  # the header comes again

    places, ends = Places("line", np.arange(first, first + count)), content[-HEAD_BYTES:].rstrip(b"\r\n").splitlines()
    last = _cells(ends[1:][-HEAD_ROWS:], delimiter)
    tail = list(zip(places.numbers[-len(last) :].tolist(), last, strict=True)) if last else []
    totals.refuse_closing_summaries(tail, [*(row for _, row in body), *last], "line")
    totals.refuse_unlabelled_summary([*numbers.values(), *texts.values()], places)
    return Gathered(list(filter(None, names)), texts, places, numbers=numbers, spellings=spellings, mark=mark)


def _columns(
    content: bytes, start: int, width: int, delimiter: str, mark: str | None, is_number: dict[int, bool]
) -> list[Array | Coded]:
    """Those at these places, each as numbers or as texts. Raises ValueError if the rows or the numbers are odd."""
    types = {i: "float64" if is_number[i] else "object" for i in is_number}
    parse = partial(_parsed, content, width, delimiter, mark or ".", types)
    with ThreadPoolExecutor(cores()) as pool:
        frames = list(pool.map(parse, _blocks(content, start)))
    columns = (np.concatenate([frame[i].to_numpy() for frame in frames]) for i in is_number)
    return [Coded.of(x) if x.dtype == object else x for x in columns]


def _spelling(read: Callable[..., list[Array | Coded]], place: int) -> Coded:
    return cast(Coded, read(None, {place: False})[0])


def _blocks(content: bytes, start: int) -> Iterator[slice]:
    """Of whole lines, less any blank ones at the end."""
    stop = len(content) - len(end := content[-HEAD_BYTES:]) + len(end.rstrip(b"\r\n"))
    while start < stop:
        yield slice(start, start := content.find(b"\n", start + BLOCK_BYTES, stop) + 1 or stop)


def _is_regular(lines: bytes, delimiter: bytes, width: int) -> bool:
    """Whether each line is one row of this width, which is neither empty nor labelled as a summary."""
    brief = lines.translate(None, b"0123456789.-")
    marks = brief.translate(None, bytes(set(range(256)) - {*delimiter, *b'"\r\n'})).replace(b'""', b"")
    marks = re.sub(b'"[%s]+"' % re.escape(delimiter), b"", marks) if b'"' in marks else marks
    line = delimiter * (width - 1) + (end := b"\r\n" if b"\r" in marks else b"\n")
    marks = marks.removesuffix(end) + end
    is_even = marks == line * (len(marks) // len(line)) and not lines.startswith(line) and b"\n" + line not in lines
    return is_even and not (totals.has_hint(brief) and totals.may_hold_labels(lines))


def _mark_of_measurements(texts: list[str]) -> str | None:
    """The decimal mark of a column of many different fractions, which are far quicker to read as numbers."""
    distinct = [text for text in dict.fromkeys(texts) if text not in GAPS]
    marks = cells.decimal_marks(distinct[:HEAD_ROWS])
    return min(marks) if len(distinct) >= max(MEASURED_SHARE * len(texts), HEAD_ROWS) and len(marks) == 1 else None


def _parsed(content: bytes, width: int, delimiter: str, mark: str, types: dict[int, str], block: slice) -> pd.DataFrame:
    if not _is_regular(lines := content[block], delimiter.encode(), width):
        raise ValueError("The rows are irregular.")
    return pd.read_csv(
        io.BytesIO(lines),
        sep=delimiter,
        decimal=mark,
        header=None,
        names=range(width),
        usecols=list(types),
        dtype=types,
        skipinitialspace=True,
        keep_default_na=False,
        na_values={i: GAPS for i, kind in types.items() if kind == "float64"},
    )


def _cells(lines: Sequence[bytes], delimiter: str) -> list[list[str]]:
    return list(csv.reader(map(bytes.decode, lines), delimiter=delimiter, skipinitialspace=True))

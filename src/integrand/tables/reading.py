"""CSV, TSV, Excel and Parquet files, as people save them."""

from __future__ import annotations

import csv
import glob
import io
import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from . import cells
from .table import Column, Places, Table, as_table, suggestion, text_column, tidy

DELIMITERS = [",", ";", "\t", "|"]  # spaces part the cells only where none of these occurs
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
HEAD_ROWS = 60  # the dialect and the header are sought among these
SAMPLE_LENGTH = 20_000
NOTATION_CELLS = 1000  # a column's decimal mark is sought among this many distinct cells
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}

Rows = Iterator[tuple[int, list[str]]]  # each with its number in the file


def read_table(
    path: str | os.PathLike[str],
    wanted: Collection[str] = (),
    everything: bool = False,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a file of any supported kind, which is told from its contents.

    The names in `wanted` mark the header row. If there are any, only they are kept, unless `everything` is set.
    """
    everything = everything or not wanted
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if content.startswith(b"PAR1"):
        return _parquet(Path(path), None if everything else wanted)
    if content.startswith(WORKBOOK_STARTS):
        rows, delimiter, unit = _sheet_rows(content, sheet, wanted), "", "row"
    else:
        (rows, delimiter), unit = _text_rows(content, encoding), "line"
    names, texts, places = _gather(rows, unit, wanted, everything)
    return Table(names, _columns(texts, places, decimal, expects_point=delimiter != ";"), places)


def _parquet(path: Path, wanted: Collection[str] | None) -> Table:
    import duckdb

    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            relation = connection.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
            return as_table(relation.df(), wanted)
    except duckdb.Error as error:
        raise DataError(f"{path} is not a whole Parquet file: {error}") from None


def _sheet_rows(content: bytes, sheet: str | None, wanted: Collection[str]) -> Rows:
    """Of the named sheet, or else of the one whose top holds most of the wanted names."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(f"The workbook has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names, 'sheets')}")
        names = book.sheet_names if sheet is None else [sheet]
        grids = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in names
        }
    except CalamineError as error:
        raise DataError(f"The file is not a workbook that can be read ({error}). Save it again, or as CSV.") from None
    scores = {
        name: max((_matches(list(map(_cell_text, row)), wanted) for row in grid[:HEAD_ROWS]), default=-1)
        for name, grid in grids.items()
    }
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]] >= len(wanted):
        raise DataError(f"The sheets {best[0]!r} and {best[1]!r} could both be meant. Choose one with --sheet.")
    return enumerate((list(map(_cell_text, row)) for row in grids[best[0]]), 1)


def _cell_text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return cells.number_label(cell) + "0" * (f"{cell!r}"[-4:-3] == ".")  # 1.2340 cannot be taken for thousands


def _text_rows(content: bytes, encoding: str | None) -> tuple[Rows, str]:
    from charset_normalizer import from_bytes

    readings = from_bytes(content, cp_isolation=[encoding] if encoding else ENCODINGS, threshold=1)
    text = min(readings, key=lambda reading: not reading.encoding.startswith("utf"), default=None)
    if text is None:
        tried = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise DataError(f"The file is not text in {tried}. Name its encoding with --encoding, as Python spells it.")
    lines = io.TextIOWrapper(io.BytesIO(text.output().replace(b"\0", b"")), encoding="utf-8-sig", newline="")
    head = list(itertools.islice(lines, HEAD_ROWS))
    delimiter, quote = _dialect("\n".join(filter(None, (line.strip(" \r\n") for line in head)))[:SAMPLE_LENGTH])
    reader = csv.reader(itertools.chain(head, lines), delimiter=delimiter, quotechar=quote, skipinitialspace=True)

    def rows() -> Rows:
        start = 1
        try:
            for row in reader:
                if reader.line_num > start and row and row[-1].endswith(("\n", "\r")) and next(reader, None) is None:
                    raise csv.Error("a quotation mark is never closed")
                yield start, row
                start = reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"Line {start} cannot be read: {error}. Look for a stray quotation mark.") from None

    return rows(), delimiter


def _dialect(sample: str) -> tuple[str, str]:
    """The delimiter and the quote. The detector is slow to import, so it is asked only if there is a choice."""
    present = [mark for mark in DELIMITERS if mark in sample]
    if len(present) == 1 and "'" not in sample:
        return present[0], '"'
    from clevercsv import Detector

    dialect = Detector().detect(sample, present or [" "]) if sample else None
    return (dialect and dialect.delimiter) or (present or DELIMITERS)[0], (dialect and dialect.quotechar) or '"'


def _matches(row: Sequence[str], wanted: Collection[str]) -> int:
    return len({tidy(cell).casefold() for cell in row} & {name.casefold() for name in wanted})


def _header(head: list[list[str]], wanted: Collection[str]) -> int:
    """The first row with most of the wanted names, among those about as full as the rows of data."""
    filled = [sum(1 for cell in row if cell.strip()) for row in head]
    enough = max(np.median(filled) - 1, min(max(filled), 2))
    return max(range(len(head)), key=lambda i: (_matches(head[i], wanted), filled[i] >= enough))


def _gather(
    rows: Rows, unit: str, wanted: Collection[str], everything: bool
) -> tuple[list[str], dict[str, list[str]], Places]:
    """The header, the cells of the columns to keep, and where each row was."""
    rows = (numbered for numbered in rows if "".join(numbered[1]).strip())
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        raise DataError("The file is empty.")
    start = _header([row for _, row in head], wanted)
    header = row = head[start][1]
    names, width = list(map(tidy, header)), len(header)
    kept: dict[int, list[str]] = {i: [] for i, name in enumerate(names) if name and (everything or name in wanted)}
    numbers = []
    for number, row in itertools.chain(head[start + 1 :], rows):
        if len(row) != width:
            if "".join(row[width:]).strip() and kept:
                raise DataError(
                    f"{unit.capitalize()} {number} has {len(row)} cells, but the header has {width}. Put quotes "
                    "round any text or number that holds the separator."
                )
            row += [""] * (width - len(row))
        if row != header:
            numbers.append(number)
            for i, column in kept.items():
                column.append(row[i])
    _refuse_totals(row, f"{unit} {numbers[-1] if numbers else 0}", head[start + 1 : len(numbers) + start])
    texts = {names[i]: column for i, column in kept.items()}
    return list(filter(None, names)), texts, Places(unit, np.array(numbers, dtype=int))


def _refuse_totals(last: list[str], place: str, earlier: list[tuple[int, list[str]]]) -> None:
    label = next(cell for cell in last if cell.strip())
    if earlier and label.strip(" :").lower() in TOTALS and not any(label in row for _, row in earlier):
        raise DataError(f"The last row, {place}, starts with {label!r} and may sum up the others. Delete or rename it.")


def _columns(
    texts: dict[str, list[str]], places: Places, decimal: str | None, expects_point: bool
) -> dict[str, Column]:
    """A column's decimal mark is the one that its own cells need, or else the one that the other columns do."""
    coded = {name: pd.factorize(np.array(column, dtype=object)) for name, column in texts.items()}
    entries = {name: list(map(tidy, distinct)) for name, (_, distinct) in coded.items()}
    marks = {name: cells.decimal_marks(distinct[:NOTATION_CELLS]) for name, distinct in entries.items()}
    shared = set().union(*marks.values())
    columns = {}
    for name, (codes, _) in coded.items():
        settled = {decimal} if decimal else marks[name] or shared
        mark = min(settled) if len(settled) == 1 else _unsettled(name, entries[name], codes, places, expects_point)
        columns[name] = text_column(name, codes, entries[name], mark, cells.MISSING)
    return columns


def _unsettled(name: str, texts: list[str], codes: Any, places: Places, expects_point: bool) -> str:
    point, comma = (cells.read_numbers(texts, mark) for mark in ".,")
    if (surplus := np.isnan(point).sum() - np.isnan(comma).sum()) != 0:
        return "," if surplus > 0 else "."
    for i in np.flatnonzero((point < comma) | (point > comma)):
        if not expects_point or "," in texts[i]:
            raise DataError(
                f"{name} is {texts[i]!r} in {places[np.argmax(codes == i)]}, which could be {point[i]:.15g} or "
                f"{comma[i]:.15g}. Say which mark is the decimal one: --decimal point or --decimal comma."
            )
    return "."

"""CSV, TSV, Excel and Parquet files, as people save them."""

from __future__ import annotations

import contextlib
import csv
import glob
import importlib
import io
import itertools
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..files import PathLike, as_path
from ..graph import Array
from ..runtime.errors import DataError
from . import cells
from .frames import as_table
from .heading import Row, matches
from .labels import suggestion, tidy
from .layout import HEAD_ROWS, Gathered, Rows, gather
from .native import HEAD_BYTES, gather_natively
from .table import Column, Places, Table, text_column

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

DELIMITERS = [",", ";", "\t", "|"]  # spaces part the cells only where none of these occurs
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
SAMPLE_LENGTH = 20_000
CONTROL_CHARACTER = re.compile("[\x01-\x08\x0e-\x19]")
MAX_CONTROL_CHARACTERS = 10  # text may hold a stray one, and a binary file holds many
OTHER_FORMATS = "If it is from Stata, SPSS, SAS or R, export it as CSV, or open it with pandas."
NOTATION_CELLS = 1000  # a column's decimal mark is sought among this many distinct cells
UPPER_SHARE = 0.75  # the quantile that stands for the size of a column's numbers
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh[1-9]1AY&SY": "bz2", b"\xfd7zXZ": "lzma"}
PARQUET_START = b"PAR1[\x15\x19]"  # the first page's header follows, in bytes that no text has


def read_table(
    path: PathLike,
    wanted: Collection[str] = (),
    everything: bool = False,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    missing: Collection[str] | None = None,
) -> Table:
    """Read a CSV, TSV, Excel, OpenDocument or Parquet file, for `ig.regression`. Its contents tell which it is.

    The names in `wanted` mark the header row. If there are any, only they are kept, unless `everything` is set.
    `sheet`, `decimal` ("." or ",") and `encoding` are needed only where an error says so. `missing` lists the texts
    that are missing values, beside an empty cell, in place of the usual ones such as `NA`.

    >>> model = ig.regression("mass ~ dose", read_table("trial.xlsx"))
    """
    everything = everything or not wanted
    try:
        content = as_path(path).read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
    if re.match(PARQUET_START, content):
        return _parquet(as_path(path), wanted, everything)
    content = _unpacked(content)
    gaps = None if missing is None else {"", *([missing] if isinstance(missing, str) else missing)}
    if content.startswith(WORKBOOK_STARTS):
        found, delimiter = gather(_sheet_rows(content, sheet, wanted), "row", wanted, everything), ""
    else:
        keeps_texts = any(map(cells.resembles_number, gaps or ()))  # -999 is matched as it is spelt
        found, delimiter = _delimited(content, encoding, wanted, everything, "" if keeps_texts else decimal or ".,")
    columns, faults = _columns(found, decimal, delimiter != ";", gaps)
    if fault := next((faults[name] for name in wanted or found.names if name in faults), None):
        raise DataError(fault)
    return Table(found.names, columns, found.places, found.remarks, faults=faults)


def _delimited(
    content: bytes, encoding: str | None, wanted: Collection[str], everything: bool, marks: str
) -> tuple[Gathered, str]:
    """With its delimiter. `marks` are the decimal marks with which numbers may be read natively."""
    if encoding or not content.isascii() or b"\0" in content:
        content = _decode(content, encoding).removeprefix("\ufeff").replace("\0", "").encode()
    if len(content) > 2 * HEAD_BYTES:
        head: list[Row] = []
        with contextlib.suppress(DataError):  # a cell of several lines may be cut; a true fault is met again below
            rows, delimiter, quote = _text_rows(content[: content.rfind(b"\n", 0, HEAD_BYTES) + 1].decode())
            head = list(rows) if delimiter in DELIMITERS and quote == '"' else []
        if head and (found := gather_natively(content, head, delimiter, wanted, everything, marks)):
            return found, delimiter
    rows, delimiter, _ = _text_rows(content.decode())
    return gather(rows, "line", wanted, everything), delimiter


def _unpacked(content: bytes) -> bytes:
    for start, module in COMPRESSIONS.items():
        if re.match(start, content):
            try:
                return importlib.import_module(module).decompress(content)
            except Exception as error:  # each module has its own kinds
                raise DataError(f"The compressed file is damaged or cut short ({error}).") from None
    return content


def _parquet(path: Path, wanted: Collection[str], everything: bool) -> Table:
    import duckdb

    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            relation = connection.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
            return as_table(relation.df(), wanted, everything)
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
        grids = {name: _grid(book, name) for name in names}
    except CalamineError as error:
        raise DataError(f"The file is not a workbook that can be read ({error}). Save it again, or as CSV.") from None
    scores = {
        name: max((matches(list(map(_cell_text, row)), wanted) for row in grid[:HEAD_ROWS]), default=-1)
        for name, grid in grids.items()
    }
    best = [name for name, score in scores.items() if score == max(scores.values())]
    best = [name for name in best if any(row[1:] for row in grids[name][:1])] or best  # one column is a sheet of notes
    if len(best) > 1 and scores[best[0]] >= len(wanted):
        raise DataError(f"The sheets {best[0]!r} and {best[1]!r} could both be meant. Choose one with --sheet.")
    return enumerate((list(map(_cell_text, row)) for row in grids[best[0]]), 1)


def _grid(book: CalamineWorkbook, name: str) -> list[list[object]]:
    """A cell that is merged over several rows belongs to each of them."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    grid: list[list[object]] = list(map(list, sheet.to_python(skip_empty_area=False)))
    for (top, left), (bottom, _) in merged or ():
        for row in grid[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = grid[top][left]
    return grid


def _cell_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return cells.number_label(cell) + "0" * (f"{cell!r}"[-4:-3] == ".")  # 1.2340 cannot be taken for thousands


def _decode(content: bytes, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    try:
        if encoding:
            return content.decode(encoding)
        # Tables are not prose, so nothing is sampled for how it reads: the first encoding that is valid is taken.
        return str(from_bytes(content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False)[0])
    except (LookupError, UnicodeError):
        tried = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise DataError(
            f"The file is not text in {tried}. Name its encoding with --encoding, as Python spells it. " + OTHER_FORMATS
        ) from None


def _text_rows(text: str) -> tuple[Rows, str, str]:
    """With the delimiter and the quote."""
    if len(CONTROL_CHARACTER.findall(text, 0, SAMPLE_LENGTH)) > MAX_CONTROL_CHARACTERS:
        raise DataError(f"The file is not text, a workbook or Parquet. {OTHER_FORMATS}")
    lines, comments = io.StringIO(text, newline=""), []
    while (line := lines.readline()).startswith("#") or line.isspace():
        comments.append(line)
    if not line:  # every line starts so
        lines, comments = io.StringIO("".join(comments), newline=""), []
        line = lines.readline()
    head = [line, *itertools.islice(lines, HEAD_ROWS)]
    delimiter, quote = _dialect("\n".join(filter(None, (line.strip(" \r\n") for line in head)))[:SAMPLE_LENGTH])
    parse = partial(csv.reader, delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    while comments and _is_row(
        *(next(parse([each[:SAMPLE_LENGTH]]), []) for each in (comments[-1].removeprefix("# "), head[0]))
    ):
        head.insert(0, comments.pop().removeprefix("# "))
    reader = parse(itertools.chain(["\n"] * len(comments), head, lines))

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

    return rows(), delimiter, quote


def _is_row(comment: list[str], below: list[str]) -> bool:
    """Whether a line that starts with # is part of the table, as NumPy's header or a column called `#` is."""
    return len(comment) == len(below) and any(cells.resembles_number(cell.strip()) for cell in below)


def _dialect(sample: str) -> tuple[str, str]:
    """The delimiter and the quote. The detector is slow to import, so it is asked only if there is a choice."""
    present = [mark for mark in DELIMITERS if mark in sample]
    first, *rest = sample.split("\n")
    if present == [","] and "," not in first and all(cells.resembles_number(line) for line in rest if "," in line):
        return ";", '"'  # a single column, whose commas are in its numbers
    if len(present) == 1 and "'" not in sample:
        return present[0], '"'
    from clevercsv import Detector

    dialect = Detector().detect(sample, present or [" "]) if sample else None
    return (dialect and dialect.delimiter) or (present or DELIMITERS)[0], (dialect and dialect.quotechar) or '"'


def _columns(
    found: Gathered, decimal: str | None, expects_point: bool, gaps: set[str] | None
) -> tuple[dict[str, Column], dict[str, str]]:
    """The columns, and what is wrong with the numbers of any. Such a column is kept as text.

    A column's decimal mark is the one that its own cells need, or else the one that the other columns do.
    """
    coded, places = found.texts, found.places
    entries = {name: list(map(tidy, distinct)) for name, (_, distinct) in coded.items()}
    marks = {name: cells.decimal_marks(distinct[:NOTATION_CELLS]) for name, distinct in entries.items()}
    shared = set().union(*marks.values(), found.mark or "")
    columns, faults = dict[str, Column](), dict[str, str]()
    for name, x in found.numbers.items():
        as_written = partial(_as_written, name, found.spellings[name], found.mark or ".")
        columns[name] = replace(Column.of_numbers(name, x), as_written=as_written)
    for name, (codes, _) in coded.items():
        settled, mark = {decimal} if decimal else marks[name] or shared, "."
        try:
            mark = min(settled) if len(settled) == 1 else _unsettled(name, entries[name], codes, places, expects_point)
            if not decimal:
                _refuse_stray_mark(name, entries[name], codes, places, mark)
            elif marks[name] and decimal not in marks[name]:
                _refuse_wrong_mark(name, entries[name], codes, places, decimal)
        except DataError as error:
            faults[name] = str(error)
        if gaps is not None:
            codes = np.where(np.isin(entries[name], list(gaps))[codes], -1, codes)
        column = text_column(name, codes, entries[name], mark, cells.MISSING if gaps is None else frozenset())
        columns[name] = replace(column, kind="levels") if name in faults else column
    return {name: columns[name] for name in found.names if name in columns}, faults


def _as_written(name: str, read: Callable[[], cells.Coded], mark: str) -> Column:
    codes, texts = read()
    return text_column(name, codes, list(map(tidy, texts)), mark, cells.MISSING)


def _refuse_wrong_mark(name: str, texts: list[str], codes: Array, places: Places, mark: str) -> None:
    chosen, other = (np.isnan(cells.read_numbers(texts, each)) for each in (mark, cells.OTHER_MARK[mark]))
    if 2 * other.sum() <= len(texts):
        need = f"--decimal says that the decimal mark is {mark!r}. Change that option, or leave it out."
        places.require(~(chosen & ~other)[codes], name, np.array(texts, dtype=object)[codes], need)


def _refuse_stray_mark(name: str, texts: list[str], codes: Array, places: Places, mark: str) -> None:
    """`1,234` is taken for thousands only if another cell must be, or the column's size is nearer to that reading."""
    if (other := cells.OTHER_MARK[mark]) not in "".join(texts):
        return
    large, small = (cells.read_numbers(texts, each) for each in (mark, other))
    is_doubtful = np.abs(large) > np.abs(small)
    is_sure = ~is_doubtful & np.isfinite(large) & (large != 0)
    if not is_doubtful.any() or not is_sure.any() or any(other in texts[i] for i in np.flatnonzero(is_sure)):
        return
    i = int(np.argmin(np.where(is_doubtful, np.abs(large), np.inf)))
    if np.quantile(np.abs(large[is_sure]), UPPER_SHARE) < np.sqrt(large[i] * small[i]):
        raise DataError(
            f"{name} is {texts[i]!r} in {places[np.argmax(codes == i)]}, which could be {large[i]:.15g} or, more like "
            f"the other cells, {small[i]:.15g}. Correct the cell; if {large[i]:.15g} is right, give --decimal "
            f"{'point' if mark == '.' else 'comma'}."
        )


def _unsettled(name: str, texts: list[str], codes: Array, places: Places, expects_point: bool) -> str:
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

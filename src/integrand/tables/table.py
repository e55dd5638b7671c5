"""Columns that can serve as numbers or as levels, whether they came from a data frame or from a file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import field, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from ..graph import Array
from ..runtime.errors import DataError, listed
from ..runtime.frozen import frozen
from . import cells
from .labels import alike, could_be_code, suggestion

FEW_LEVELS = 10


def renumbered(codes: Array) -> tuple[Array, Array]:
    """The distinct codes in order, and each row's place among them. A count is quicker than a sort."""
    if codes.min(initial=0) < 0 or codes.max(initial=0) > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    is_used = np.bincount(codes) > 0
    return np.flatnonzero(is_used), codes if is_used.all() else (is_used.cumsum() - 1)[codes]


@lru_cache(maxsize=2)
def _counting(length: int) -> Array:
    """0, 1, 2 and so on, which all the columns of a table share."""
    (numbers := np.arange(length)).setflags(write=False)
    return numbers


@frozen
class Places:
    """Where each row is, in the user's terms."""

    unit: str
    numbers: Array
    sources: Array | None = None  # the name of each row's file or partition, if there are several

    def __getitem__(self, row: int | np.integer) -> str:
        return f"{self.unit} {self.numbers[row]}" + ("" if self.sources is None else f" of {self.sources[row]}")

    def take(self, rows: Array | slice) -> Places:
        return Places(self.unit, self.numbers[rows], None if self.sources is None else self.sources[rows])

    def require(self, ok: Array, name: str, values: Array | Sequence[str], need: str) -> None:
        """Raise a DataError that names the first row where `ok` is false."""
        if not ok.all():
            row, count = int(np.argmin(ok)), np.count_nonzero(~ok)
            value = repr(values[row]) if isinstance(values[row], str) else f"{values[row]:.15g}"
            others = f" and {count - 1:,} more" if count > 1 else ""
            raise DataError(f"{name} is {value} in {self[row]}{others}, but {need}")


@frozen
class Column:
    """Row i holds entry `codes[i]`, or nothing if that is -1. An entry has a value (or NaN), and may have a text."""

    name: str
    kind: Literal["numbers", "levels", "dates"]
    codes: Array
    values: Array
    texts: Array | None = None
    is_sorted: bool = False  # whether the entries are in an order that the user chose
    written: Array | None = None  # the codes before words such as `none` were taken for missing values
    is_plain: bool = False  # whether `values` is the column itself, with no gap
    as_written: Callable[[], Column] | None = None  # reads it again with its texts, if a large file gave only numbers

    @classmethod
    def of_numbers(cls, name: str, values: Array) -> Column:
        """NaN is a missing value."""
        codes, is_plain = _counting(len(values)), not np.isnan(values.min(initial=0))
        return cls(
            name, "numbers", codes if is_plain else np.where(np.isnan(values), -1, codes), values, is_plain=is_plain
        )

    def entry_texts(self, entries: Array) -> list[str]:
        return list(map(cells.number_label, self.values[entries]) if self.texts is None else self.texts[entries])

    def row_values(self) -> Array:
        """NaN where there is no number."""
        return self.values if self.is_plain else np.append(self.values, np.nan)[self.codes]

    def row_texts(self) -> list[str]:
        return self.entry_texts(self.codes)

    def keeping(self, is_level: Callable[[str], bool]) -> Column:
        """With those of the words that were taken for missing values which are levels after all."""
        if self.written is None:
            return self
        entries = np.unique(self.written[self.written != self.codes])
        kept = [i for i, text in zip(entries, self.entry_texts(entries), strict=True) if is_level(text)]
        return replace(self, codes=np.where(np.isin(self.written, kept), self.written, self.codes))

    def take(self, rows: Array | slice) -> Column:
        if self.is_plain:
            return replace(self, codes=_counting(len(values := self.values[rows])), values=values)
        return replace(self, codes=self.codes[rows], written=None if self.written is None else self.written[rows])

    def refuse_measurements(self) -> None:
        """Numbers that came as text, or with units or as dates, would get a coefficient each."""
        texts = self.distinct()[0]
        if self.is_sorted or len(texts) <= FEW_LEVELS:
            return
        if all(map(cells.is_moment, texts)):
            raise DataError(f"{self.name} holds dates or times. Turn them into numbers, or write C({self.name}).")
        found = [text for text in texts if cells.resembles_measurement(text)]
        is_continuous = 2 * len(texts) > len(self.codes) or any("." in text or "," in text for text in found)
        if is_continuous and 2 * len(found) > len(texts):
            raise DataError(
                f"{self.name} holds {len(texts):,} different texts that look like numbers, such as {found[0]!r}. Make "
                f"them plain numbers, without units; if the column is a factor, write C({self.name})."
            )

    def refuse_near_duplicates(self, places: Places, remedy: str) -> None:
        """`North`, `NORTH` and `North.` would be three levels. Categories that the user declared are let be."""
        if self.kind != "levels" or self.is_sorted:
            return
        entries = renumbered(self.codes[self.codes >= 0])[0]
        entry = dict(zip(self.entry_texts(entries), entries, strict=True))
        for same in alike(entry).values():
            if len(same) > 1:
                spellings = listed(f"{text!r} ({places[np.argmax(self.codes == entry[text])]})" for text in same)
                raise DataError(f"{self.name} holds {spellings}, which may be one label. Spell it one way{remedy}.")

    def refuse_padded_twins(self, places: Places, remedy: str) -> None:
        """As labels, `007` and `7` would be two levels. Most often one file or program has dropped the zeros."""
        if self.texts is None or self.is_sorted:
            return
        (labels, codes), seen = self.levels(), dict[float, int]()
        for place, value in enumerate(cells.read_numbers(labels, ".").tolist()):
            if value.is_integer() and abs(value) < 2**53 and (first := seen.setdefault(value, place)) != place:
                spellings = listed(f"{labels[i]!r} ({places[np.argmax(codes == i)]})" for i in (first, place))
                raise DataError(f"{self.name} holds {spellings}, which may be one label. Spell it one way{remedy}.")

    def refuse_doubtful_gaps(self, places: Places) -> None:
        """Among codes such as `EU` and `SA`, `NA` may be one of them."""
        if self.written is None or self.kind != "levels":
            return
        labels = self.entry_texts(np.unique(self.codes[self.codes >= 0]))
        for entry in np.unique(self.written[self.written != self.codes]):
            if could_be_code(word := self.entry_texts(entry[None])[0], labels):
                raise DataError(
                    f"{self.name} is {word!r} in {places[np.argmax(self.written == entry)]}, which could be a missing "
                    f"value or a code like {labels[0]!r}. Say which words are missing values: --missing {word} or, "
                    f"for none, --missing '' (in Python, missing=[{word!r}] or missing=[] in read_table)."
                )

    def refuse_merged_cells(self, places: Places) -> None:
        """Merged cells that were exported or unmerged leave each label in the first row of its group alone."""
        present = self.codes[self.codes >= 0]
        is_sparse = 1 < len(present) <= len(self.codes) / 2 and self.codes[0] >= 0 > self.codes[-1]
        if self.kind == "levels" and is_sparse and len(np.unique(present)) == len(present):
            raise DataError(
                f"{self.name} has each label once and is empty below it, as in {places[np.argmax(self.codes < 0)]}, "
                "which is how merged cells look. Fill the labels down, or delete the rows that have none."
            )

    def numbers(self, places: Places) -> Array:
        if self.is_plain:
            return self.values
        numbers = self.values[self.codes]
        if np.isnan(numbers).any():
            need = f"a number is needed. Correct or empty the cell; if the column is a factor, write C({self.name})."
            places.require(~np.isnan(numbers), self.name, self.row_texts(), need)
        return numbers

    def distinct(self) -> tuple[list[str], Array, Array]:
        """The texts and the values of the entries that occur, and each row's place among them."""
        entries, codes = renumbered(self.codes)
        if self.texts is None:  # equal numbers may be separate entries
            _, firsts, places = np.unique(self.values[entries], return_index=True, return_inverse=True)
            entries, codes = entries[firsts], places[codes]
        return self.entry_texts(entries), self.values[entries], codes

    def levels(self, known: Sequence[str] = ()) -> tuple[list[str], Array]:
        """The `known` levels followed by the others that occur, and each row's place among them."""
        texts, values, codes = self.distinct()
        is_numeric = not np.isnan(values).any()
        labels = texts
        has_codes = len(set(values)) < len(set(texts)) and np.any(values != np.floor(values))  # such as 1.1 and 1.10
        if known or (is_numeric and self.kind == "numbers" and not has_codes):
            labels = _spelt_as(known, texts, values)
        order = range(len(labels)) if self.is_sorted else np.argsort(values if is_numeric else labels, kind="stable")
        place = {label: i for i, label in enumerate(dict.fromkeys([*known, *(labels[i] for i in order)]))}
        return list(place), np.array([place[label] for label in labels], dtype=np.intp)[codes]


def level_called(level: str | float, levels: Sequence[str]) -> str:
    """The spelling, among `levels`, of a text or number from a formula: 1.0 is the level `1`."""
    value = cells.read_numbers([level], ".") if isinstance(level, str) else np.array([float(level)])
    return _spelt_as(levels, [str(level)], value)[0]


def _spelt_as(known: Sequence[str], texts: list[str], values: Array) -> list[str]:
    """`308.0` and `308` are one level. Codes with leading zeros, or too long for a float, stay as they are."""
    if (exact := set(known)).issuperset(texts):
        return texts
    by_value = dict(zip(cells.read_numbers(known, "."), known, strict=True))
    by_moment = {cells.moment(level): level for level in known}

    def spelling(text: str, value: float) -> str:
        if text in exact:
            return text
        if not abs(value) < 2**53:
            return by_moment.get(cells.moment(text), text)
        return by_value.get(value, text if text.isdecimal() else cells.number_label(value))

    return list(map(spelling, texts, values))


@frozen
class Table:
    """What `read_table` returns. `names` is the whole header, and `columns` holds those that were asked for."""

    names: list[str]
    columns: dict[str, Column]
    places: Places
    remarks: tuple[str, ...] = ()  # what the user should know of how a file was read
    weights: Array | None = None  # the number of times that each row counts
    faults: dict[str, str] = field(default_factory=dict)  # why a column that nobody asked for cannot be used

    def __len__(self) -> int:
        return len(self.places.numbers)

    def __getitem__(self, name: str) -> Column:
        if self.names.count(name) > 1:
            raise DataError(f"{self.names.count(name)} columns are called {name!r}. Give each its own name.")
        if name not in self.columns:
            raise DataError(f"The table has no column {name!r}. {suggestion(name, self.names, 'columns')}")
        if name in self.faults:
            raise DataError(self.faults[name])
        return self.columns[name]

    def numbers(self, name: str) -> Array:
        self.require_complete([name], "a number is needed")
        return self[name].numbers(self.places)

    @property
    def repeats(self) -> Array:
        """The weights, or ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, rows: Array | slice) -> Table:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, columns=columns, places=self.places.take(rows), weights=weights)

    def with_labels(self, names: Collection[str]) -> Table:
        """Ready for these columns to serve as labels, among which 12.1 and 12.10 differ. Call it before `take`.

        The other columns let go of their file.
        """
        columns = {
            name: x.as_written() if x.as_written and name in names else replace(x, as_written=None)
            for name, x in self.columns.items()
        }
        return replace(self, columns=columns)

    def keeping(self, names: Iterable[str], is_level: Callable[[str], bool]) -> Table:
        return replace(self, columns=self.columns | {name: self[name].keeping(is_level) for name in names})

    def gaps(self, names: Iterable[str]) -> dict[str, Array]:
        """For each of these columns that has missing values, the rows in which they are."""
        return {name: gap for name in names if not self[name].is_plain and (gap := self[name].codes < 0).any()}

    def split(self, name: str) -> dict[str, Table]:
        """The rows with each level of a column. It leaves their header, so that a dot does not stand for it."""
        self[name].refuse_doubtful_gaps(self.places)
        self.require_complete([name], "every row must belong to a group")
        self[name].refuse_near_duplicates(self.places, remedy := " or, if they differ, rename one")
        self[name].refuse_padded_twins(self.places, remedy)
        levels, codes = self[name].levels()
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        rest = replace(self, names=[other for other in self.names if other != name])
        return {level: rest.take(rows) for level, rows in zip(levels, groups, strict=True)}

    def require_complete(self, names: Iterable[str], reason: str) -> None:
        for name, gap in self.gaps(names).items():
            raise DataError(f"{name} is missing in {self.places[np.argmax(gap)]}, but {reason}. Fill or drop the row.")


def text_column(name: str, codes: Array, texts: Sequence[str], decimal: str, missing: frozenset[str]) -> Column:
    """A column is numeric if at least half of its cells look so; `Column.numbers` then objects to the rest."""
    values = cells.read_numbers(texts, decimal)
    words = {i: cells.word(texts[i]) for i in np.flatnonzero(np.isnan(values)).tolist()}
    is_gap, is_numeral = np.zeros(len(texts), bool), ~np.isnan(values)
    is_truth = not is_numeral.any()
    for i, word in words.items():
        values[i] = cells.TRUTH.get(word, np.nan) if is_truth else np.nan
        is_gap[i], is_numeral[i] = word in cells.MISSING_NUMBER, cells.resembles_number(word) or values[i] >= 0
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    is_numeric = 2 * counts[is_numeral].sum() >= max(counts[~is_gap].sum(), 1)
    is_numeric &= len(words) < len(texts) or (is_numeral | is_gap).all()  # <25, 25-34 and >34 are bands
    absent = cells.MISSING_NUMBER if is_numeric else missing
    if any(word and not word.strip("+±/-") and word.strip("/-") for word in words.values()):
        absent -= cells.DASHES
    is_design = is_numeral.sum() <= FEW_LEVELS and np.all(counts[is_numeral] > 1)  # as in none, 10, 20
    gaps = [
        i for i, word in words.items() if word in absent and not (is_design and word in cells.NOTHING and counts[i] > 1)
    ]
    column = Column(name, "numbers" if is_numeric else "levels", codes, values, np.array(texts, dtype=object))
    return replace(column, codes=np.where(np.isin(codes, gaps), -1, codes), written=codes) if gaps else column

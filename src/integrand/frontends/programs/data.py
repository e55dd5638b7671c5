"""Data as people keep them: R dumps, BUGS's lists and rectangular blocks, JSON, and mappings. Nothing is run."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from ... import graph as g
from ...files import PathLike
from ...graph import Array
from ...runtime.errors import DataError
from .arrays import MAX_ELEMENTS
from .source import MAX_NESTING, NUMBER, Place, Scanner, Source, read_source

OneSource: TypeAlias = PathLike | Mapping[str, object]
DataLike: TypeAlias = OneSource | Sequence[OneSource] | None
Item: TypeAlias = "Array | str | list[tuple[str | None, Item]]"  # numbers, text, or a list with optional names

_CONSTANTS = {
    **dict.fromkeys(("NA", "NaN", "NA_real_", "NA_integer_"), math.nan),
    **{"Inf": math.inf, "Infinity": math.inf, "TRUE": 1.0, "FALSE": 0.0, "T": 1.0, "F": 0.0},
}
_JSON_WORDS = {"na": math.nan} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("nan", "inf", "infinity")
}
_CONVERSIONS = ("as.integer", "as.numeric", "as.double", "as.vector")
_PLAIN = rf"\s*+(?:[-+]?{NUMBER}L?|NA)\s*+"
_PLAIN_VECTOR = re.compile(rf"\(((?:{_PLAIN},)*+{_PLAIN})\)")
_ROWS = re.compile(rf"(?:\s*+(?:[-+]?{NUMBER}|NA)(?=[\s#]|\Z)|\s*+#[^\n]*+)*+")


def read_data(given: DataLike) -> dict[str, object]:
    """The values by name, from one source or several. They are checked to be numbers only if they are used."""
    return _by_name(_entries(given, "data"))


def _by_name(entries: Iterable[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, value in entries:
        found[name] = _merged(name, found[name], value) if name in found else value
    return found


def read_starts(given: DataLike) -> dict[str, object]:
    """As `read_data`, but where there are values for several chains, those of the first."""
    return dict(reversed(list(_entries(given, "starts"))))


def _entries(given: DataLike, what: str) -> Iterator[tuple[str, object]]:
    for one in [] if given is None else given if isinstance(given, list | tuple) else [given]:
        if isinstance(one, str | os.PathLike):
            yield from _read_text(read_source(one, what))
        elif hasattr(one, "items"):  # a data frame too
            yield from ((str(name), value) for name, value in one.items())
        else:
            raise DataError(f"The {what} must be a mapping, a path or a list of them, not {type(one).__name__}.")


def as_numbers(name: str, value: object) -> Array:
    try:
        array = g.to_floats(value, name)
    except DataError:
        if not isinstance(value, list | str):
            raise
        array = g.to_floats(_without_words(value), name)
    if array.size > MAX_ELEMENTS:
        raise DataError(f"{name} has {array.size:,} elements, which is past the limit of {MAX_ELEMENTS:,}.")
    return array


def _without_words(value: object, depth: int = 0) -> object:
    """R's jsonlite and CmdStan write missing and infinite values as text."""
    if isinstance(value, list) and depth < MAX_NESTING:
        return [_without_words(each, depth + 1) for each in value]
    return _JSON_WORDS.get(value.lower(), value) if isinstance(value, str) else value


def _merged(name: str, old: object, new: object) -> Array:
    """Two sources may fill in different elements of one array."""
    a, b = as_numbers(name, old), as_numbers(name, new)
    if a.shape != b.shape or np.any((a != b) & (a == a) & (b == b)):
        raise DataError(f"{name} is given twice in the data, with different values. Keep one of them.")
    return np.where(np.isnan(a), b, a)


def _read_text(source: Source) -> list[tuple[str, object]]:
    if not source.text.lstrip().startswith("{"):
        return _Reader(source).entries()
    try:
        return [*json.loads(source.text, object_pairs_hook=_by_name).items()]
    except json.JSONDecodeError as error:
        raise Place(source, error.pos).error(f"This is not JSON: {error.msg}.", DataError) from None
    except DataError:
        raise
    except (RecursionError, ValueError):
        raise DataError(f"{source.name} is nested too deeply, or has a number too long, to be data.") from None


class _Reader(Scanner):
    error_kind = DataError

    def entries(self) -> list[tuple[str, object]]:
        found: list[tuple[str, object]] = []
        while self.kind != "end":
            place = self.place
            if self.accept(";"):
                continue
            if self.following == "[":
                found += self._block()
            elif self.following == "(":
                found += self._named(self._item("C"), place)
            else:
                name = self._label()
                if not self.accept("<-", "="):
                    raise self.unexpected("'<-'", "Data are an R dump, list(...), columns such as x[], or JSON.")
                value = self._item("F")
                found += self._named(value, place) if isinstance(value, list) else [(name, value)]
        return found

    def _named(self, item: Item, place: Place) -> list[tuple[str, object]]:
        """The entries of a list. Of an unnamed list of lists, as the starts of several chains are kept, the first."""
        while isinstance(item, list) and item and item[0][0] is None and isinstance(item[0][1], list):
            item = item[0][1]
        if not isinstance(item, list) or not all(name for name, _ in item):
            raise place.error("Every entry of the list needs a name, as in list(N = 3, y = c(1, 2, 3)).", DataError)
        return [(str(name), value) for name, value in item]

    def _label(self) -> str:
        return self.take()[1:-1] if self.kind == "string" else self.name()

    def _item(self, order: Literal["C", "F"]) -> Item:
        if self.kind == "string":
            return self.take()[1:-1]
        if self.kind == "name" and self.following == "(":
            return self._call(order)
        if self.accept("NULL"):
            return np.zeros(0)
        place, first = self.place, self._signed()
        if not self.accept(":"):
            return np.array(first)
        if not abs((last := self._signed()) - first) < MAX_ELEMENTS:
            raise place.error(f"This range is past the limit of {MAX_ELEMENTS:,} elements.", DataError)
        return first + math.copysign(1, last - first) * np.arange(int(abs(last - first)) + 1)

    def _signed(self) -> float:
        sign = -1 if self.token == "-" else 1
        self.accept("-", "+")
        if self.token in _CONSTANTS:
            return sign * _CONSTANTS[self.take()]
        if self.kind != "number":
            raise self.unexpected("a number", "Mark a missing value with NA. Nothing in a data file is computed.")
        end, value = self.end, self.number()
        if self.start == end:  # R's mark of an integer; after a space it is a name
            self.accept("L")
        return sign * value

    def _call(self, order: Literal["C", "F"]) -> Item:
        place, name = self.place, self.take()
        if name == "c" and (plain := _PLAIN_VECTOR.match(self.source.text, self.start)):
            self.move_to(plain.end())
            return np.array(plain[1].replace("NA", "nan").replace("L", "").replace(" ", "").split(","), float)
        self.descend()
        self.expect("(")
        arguments: list[tuple[str | None, Item]] = []
        while not self.accept(")"):
            label = self._label() if self.following == "=" else None
            self.accept(*["="] * (label is not None))
            arguments.append((label, self._item(order)))
            if self.token != ")":
                self.expect(",", "Put commas between values, and close each bracket.")
        self.depth -= 1
        values = [value for _, value in arguments]
        if name == "list":
            return arguments
        if name == "structure" and values:
            return self._structure(place, arguments, order)
        if name == "c":
            numbers = [value.ravel() for value in values if isinstance(value, np.ndarray)]
            if sum(map(len, numbers)) > MAX_ELEMENTS:
                raise place.error(f"This vector is past the limit of {MAX_ELEMENTS:,} elements.", DataError)
            return np.concatenate([[], *numbers]) if len(numbers) == len(values) else "text"
        if name in _CONVERSIONS and len(values) == 1:
            return np.trunc(values[0]) if name == "as.integer" and isinstance(values[0], np.ndarray) else values[0]
        text = " ".join(map(str, values))
        if name in ("integer", "numeric", "double", "logical") and (count := re.fullmatch(r"(\d{1,7})\.0", text)):
            return np.zeros(int(count[1]))
        raise place.error(f"{name}(...) is R code, and nothing in a data file is run. Write out its values.", DataError)

    def _structure(self, place: Place, arguments: list[tuple[str | None, Item]], order: Literal["C", "F"]) -> Item:
        """BUGS fills an array by row, and R by column. R's `dput` shows by `dim =` or `3L`, which BUGS rejects."""
        named = dict(arguments)
        values, shape = named.get(".Data", named.get(None)), named.get(".Dim", named.get("dim"))
        if values is None:
            raise place.error("Write structure(.Data = c(...), .Dim = c(rows, columns)).", DataError)
        if shape is None or not isinstance(values, np.ndarray):
            odd = [name for name in named if name and name.lower().lstrip(".") in ("dim", "dims")]
            if odd and shape is None:
                raise place.error(f"The sizes of an array are called .Dim, not {odd[0]}.", DataError)
            return values
        sizes = shape.ravel() if isinstance(shape, np.ndarray) and shape.size <= 32 else np.array([np.nan])
        is_valid = (sizes >= 0) & (sizes <= MAX_ELEMENTS) & (sizes == np.floor(sizes))
        if not is_valid.all() or sizes.prod() != values.size:
            stated = " by ".join(f"{n:g}" for n in sizes)
            raise place.error(f"This array has {values.size} values, but its .Dim is {stated}. Count them.", DataError)
        is_from_r = "dim" in named or (
            ".Data" not in named and re.search(r"\.Dim\s*=\s*c\(\s*\d+L", self.source.text[place.offset : self.start])
        )
        return values.reshape(sizes.astype(int), order="F" if is_from_r else order)

    def _block(self) -> list[tuple[str, object]]:
        """Columns under headings such as `x[]` and `y[, 2]`. END closes the block, as does the end of the file."""
        place, headings = self.place, []
        while self.following == "[":
            headings.append(self._heading())
        text = self.source.text
        rows = _ROWS.match(text, self.start)
        assert rows
        self.move_to(rows.end())
        if self.kind != "end" and not self.accept("END"):
            raise self.unexpected("a number or END", "Separate values with spaces, and mark a missing one with NA.")
        lines = [line.split() for line in re.sub(r"#.*", "", rows[0]).replace("NA", "nan").split("\n")]
        width, cells = len(headings), [cell for line in lines for cell in line]
        ends = np.cumsum([len(line) for line in lines])
        is_split = (ends % width > 0) & (ends // width > np.append(0, ends[:-1]) // width)  # a row may be wrapped
        if len(cells) % width or is_split.any() or not cells:
            odd = next((number for number, line in enumerate(lines) if len(line) % width), 0)
            offset = rows.start() + sum(len(line) + 1 for line in rows[0].split("\n")[:odd])
            message = f"This row has {len(lines[odd])} values under {width} headings. Mark a missing value with NA."
            raise Place(self.source, offset).error(message, DataError)
        try:
            table = np.array(cells, float).reshape(-1, width)
        except ValueError as error:
            raise place.error(f"A value under these headings is not a number ({error}).", DataError) from None
        return [(name, self._columns(name, headings, table, place)) for name in dict(headings)]

    def _heading(self) -> tuple[str, tuple[int, ...]]:
        name, index, remedy = self.name(), [], "A heading is written x[] or y[, 2]."
        self.expect("[")
        while self.accept(","):
            if not (self.token.isdecimal() and len(self.token) < 8 and int(self.token)):
                raise self.unexpected("the number of a column", remedy)
            index.append(int(self.take()) - 1)
        self.expect("]", remedy)
        return name, tuple(index)

    def _columns(self, name: str, headings: list[tuple[str, tuple[int, ...]]], table: Array, place: Place) -> Array:
        columns = {index: column for column, (other, index) in enumerate(headings) if other == name}
        if len(columns) < sum(other == name for other, _ in headings) or len({len(index) for index in columns}) > 1:
            raise place.error(f"Two headings of {name} clash. Give each column its own subscripts.", DataError)
        shape = (len(table), *(max(numbers) + 1 for numbers in zip(*columns, strict=True)))
        if math.prod(shape) > MAX_ELEMENTS or len(shape) > 32:
            raise place.error(f"These headings take {name} past the limit of {MAX_ELEMENTS:,} elements.", DataError)
        array = np.full(shape, np.nan)
        for index, column in columns.items():
            array.T[index[::-1]] = table[:, column]
        return array

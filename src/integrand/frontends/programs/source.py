"""The text of a program or of its data: where it comes from, its tokens, and errors that point into it."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from ...files import FileError, PathLike, as_path
from ...runtime.errors import DataError, Error, ModelError
from ...runtime.frozen import frozen

MAX_BYTES = 2**29
MAX_NESTING = 60  # of brackets and loops; the readers recurse
EXCERPT = 100  # characters of a line that an error shows

# What typesetting makes of ASCII. Superscripts are left alone, since x² is not x2.
_TYPESET = {
    **dict.fromkeys("−–—‐‑‒", "-"),
    **dict.fromkeys("∼˜〜", "~"),
    **dict.fromkeys("∗×⋅·", "*"),
    **dict.fromkeys("“”„", '"'),
    **dict.fromkeys("‘’", "'"),
    **dict.fromkeys("\ufeff\u200b\u200c\u200d\u2060\u00ad", ""),
    **dict.fromkeys("\u2028\u2029\x85", "\n"),
    **{"←": "<-", "ˆ": "^", "≤": "<=", "≥": ">=", "⁄": "/", "∕": "/"},
}
_VARIANTS = ("<compat>", "<wide>", "<noBreak>", "<font>")  # ligatures, and wide or unbreakable forms

NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE] ?[-+]? ?[0-9]+)?"
_TOKEN = re.compile(
    rf"""(?:[\s\x1a]++|\#[^\n]*+|/\*.*?\*/)*+(?:(?P<number>{NUMBER})|(?P<name>\.?[^\W\d_][\w.]*)"""
    r"""|(?P<string>"[^"\n]*"|'[^'\n]*'|`[^`\n]*`)|(?P<symbol><-|[<>=!]=|&&|\|\||\*\*|/\*|%[^%\s]?%|.)|(?P<end>))""",
    re.DOTALL,
)


@frozen
class Source:
    name: str
    text: str


def read_source(given: PathLike, what: str) -> Source:
    """The file at a path, or else the text itself, as it was before any word processor had it."""
    if isinstance(given, str) and re.search(r"[\n{=~∼←]|<-", given) and not os.path.isfile(given):
        return Source(f"The {what}", _plain(given))
    try:
        with as_path(given).open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"Cannot read the {what} in {given}: {error.strerror or error}.") from None
    if len(content) > MAX_BYTES:
        raise FileError(f"{given} is past the limit of {MAX_BYTES // 2**20} MB. Give data so large as arrays.")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16", "replace") if is_wide else content.decode("utf-8", "surrogateescape")
    if "\0" in text or text.startswith("{\\rtf"):
        raise FileError(f"{given} is not plain text. Save a WinBUGS (.odc) or Word document as text first.")
    return Source(str(given), _plain(text))


def _plain(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return text if text.isascii() else text.translate({ord(char): _plain_character(char) for char in set(text)})


def _plain_character(char: str) -> str:
    if 0xD800 <= ord(char) <= 0xDFFF:  # a byte that was not UTF-8
        char = bytes([ord(char) & 0xFF]).decode("cp1252", "replace")
    is_variant = unicodedata.decomposition(char).startswith(_VARIANTS)
    return _TYPESET.get(char, unicodedata.normalize("NFKC", char) if is_variant else char)


class Place(NamedTuple):
    source: Source
    offset: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.offset) + 1

    def error(self, message: str, kind: type[Error] = ModelError) -> Error:
        """An error that starts with the file, line and column, and ends with the line itself."""
        text = self.source.text
        start = text.rfind("\n", 0, self.offset) + 1
        first = max(start, self.offset - EXCERPT // 2)
        shown = text[first : first + EXCERPT].partition("\n")[0]
        shown = "".join(char if char.isprintable() else " " for char in shown)
        where = f"{self.source.name}, line {self.line}, column {self.offset - start + 1}"
        error = kind(f"{where}: {message}\n  {shown}\n  {' ' * (self.offset - first)}^")
        vars(error)["is_placed"] = True
        return error

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to any error that has none."""
        try:
            yield
        except (ModelError, DataError) as error:
            if "is_placed" in vars(error):
                raise
            raise self.error(str(error), type(error)) from None


class Scanner:
    """Reads tokens one at a time. `token` is the next one, and `kind` is number, name, string, symbol or end."""

    error_kind: type[Error] = ModelError

    def __init__(self, source: Source) -> None:
        self.source, self.depth = source, 0
        self.move_to(0)

    def move_to(self, offset: int) -> None:
        match = _TOKEN.match(self.source.text, offset)
        assert match and match.lastgroup
        self.kind, self.token = match.lastgroup, match[match.lastgroup]
        self.start, self.end = match.span(self.kind)
        if self.token == "/*":
            raise self.place.error("This comment is never closed. End it with */.", self.error_kind)

    @property
    def place(self) -> Place:
        return Place(self.source, self.start)

    @property
    def following(self) -> str:
        """The token after the next."""
        match = _TOKEN.match(self.source.text, self.end)
        assert match and match.lastgroup
        return match[match.lastgroup]

    def take(self) -> str:
        token = self.token
        self.move_to(self.end)
        return token

    def accept(self, *tokens: str) -> bool:
        if is_found := self.token in tokens:
            self.take()
        return is_found

    def expect(self, token: str, remedy: str = "") -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'", remedy)

    def number(self) -> float:
        return float(self.take().replace(" ", ""))

    def name(self, wanted: str = "a name") -> str:
        if self.kind != "name":
            raise self.unexpected(wanted)
        return self.take()

    def unexpected(self, wanted: str, remedy: str = "") -> Error:
        found = "the text ends" if self.kind == "end" else f"found {self.token[:40]!r}"
        return self.place.error(f"Expected {wanted}, but {found}. {remedy}".rstrip(), self.error_kind)

    def descend(self) -> None:
        """Count one more level of nesting. The caller lowers `depth` when it is done."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            message = f"This is nested past the limit of {MAX_NESTING} levels. Give names to the inner parts."
            raise self.place.error(message, self.error_kind)

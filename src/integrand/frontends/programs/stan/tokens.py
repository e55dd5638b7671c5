"""The tokens of a Stan program, with those of the files that it includes."""

from __future__ import annotations

import re
from pathlib import Path

from ....files import FileError
from ..source import Place, Scanner, Source, read_source

MAX_TOKENS = 1_000_000
MAX_INCLUDES = 1000
MAX_INCLUDE_DEPTH = 20

_TOKEN = re.compile(
    r"""(?:[\s\x1a]++|//[^\n]*+|\#(?!include\b)[^\n]*+|/\*.*?\*/)*+(?:
        \#include[ \t]*(?P<include>"[^"\n]*"|<[^>\n]*>|\S*)
        |(?P<number>(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?)
        |(?P<name>[A-Za-z][A-Za-z0-9_]*)
        |(?P<string>"[^"\n]*")
        |(?P<symbol>%/%|\.[*/]=?|\.\^|[-+*/<>=!]=|&&|\|\||/\*|.)
        |(?P<end>))""",
    re.DOTALL | re.VERBOSE,
)


class Tokens(Scanner):
    """Its `start` and `end` count tokens, not characters."""

    def __init__(self, source: Source) -> None:
        self.tokens: list[tuple[str, str, Place]] = []
        self._includes, self._folder = 0, Path(source.name).parent
        self.text = self._read(source, 0)
        self.tokens += [("end", "", Place(source, len(source.text.rstrip())))] * 2
        super().__init__(source)

    def _read(self, source: Source, depth: int) -> str:
        """Returns the text, with that of each included file in its place."""
        pieces = []
        for match in _TOKEN.finditer(source.text):
            kind = str(match.lastgroup)
            place = Place(source, match.start(kind))
            if match[kind] == "/*":
                raise place.error("This comment is never closed. End it with */.")
            if len(self.tokens) > MAX_TOKENS:
                raise place.error(f"The program is past the limit of {MAX_TOKENS:,} tokens. Give numbers as data.")
            if kind == "include":
                included = self._include(match[kind].strip("\"<>'"), place, depth)
                pieces.append("\n" * match[0].count("\n") + included + " ")
            elif kind != "end":
                self.tokens.append((kind, match[kind], place))
                pieces.append(match[0])
        return "".join(pieces)

    def _include(self, name: str, place: Place, depth: int) -> str:
        self._includes += 1
        if depth >= MAX_INCLUDE_DEPTH or self._includes > MAX_INCLUDES:
            raise place.error(f"Too many files are included. Check that {name} does not include itself.")
        try:
            included = read_source(self._folder / name.lstrip("/"), "included code")
        except (FileError, ValueError) as error:
            raise place.error(f"{error} Included files are sought from the program's folder.") from None
        return self._read(included, depth + 1)

    def move_to(self, offset: int) -> None:
        self.start = min(offset, len(self.tokens) - 2)
        self.end = self.start + 1
        self.kind, self.token, _ = self.tokens[self.start]

    @property
    def place(self) -> Place:
        return self.tokens[self.start][2]

    @property
    def following(self) -> str:
        return self.tokens[self.end][1]

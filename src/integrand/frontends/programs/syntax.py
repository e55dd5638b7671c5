"""The nodes that the trees of all languages have, and the hint for a name that is misspelt."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Generic, TypeVar

from ...runtime.frozen import frozen
from .source import Place

Node = TypeVar("Node")


@frozen(eq=False)
class Number:
    place: Place
    value: float
    is_integer: bool = False  # in a language with types


@frozen(eq=False)
class Call(Generic[Node]):
    """A function, an operator or a distribution, and its arguments."""

    place: Place
    name: str
    arguments: tuple[Node, ...]


def suggestion(name: str, names: Iterable[str]) -> str:
    import difflib

    spellings = {other.lower(): other for other in names}
    close = difflib.get_close_matches(name.lower(), spellings, 1, 0.7)
    return f" Did you mean {spellings[close[0]]}?" if close else ""

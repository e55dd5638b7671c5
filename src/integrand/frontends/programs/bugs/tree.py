"""A BUGS program as the parser leaves it: relations between expressions, each inside its nest of loops."""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache

from ....runtime.frozen import frozen
from ..source import Place
from ..syntax import Call, Number


@frozen(eq=False)
class Reference:
    """A loop's counter, or elements of an array, counted from 1. A subscript of None, or having none, takes all."""

    place: Place
    name: str
    subscripts: tuple[Node | None, ...] = ()

    def is_among(self, counters: Container[str]) -> bool:
        return not self.subscripts and self.name in counters


@frozen(eq=False)
class Range:
    """The whole numbers from `first` to `last`, both included."""

    place: Place
    first: Node
    last: Node


Node = Number | Reference | Range | Call
Ends = tuple[Node | None, Node | None]


@frozen(eq=False)
class Loop:
    counter: str
    values: Node


@frozen(eq=False)
class Assignment:
    loops: tuple[Loop, ...]
    target: Reference
    value: Node

    @property
    def inputs(self) -> list[Node]:
        return [self.value]


@frozen(eq=False)
class Draw:
    """`target ~ distribution`. Truncation renormalises the density; censoring only says where the value lies."""

    loops: tuple[Loop, ...]
    target: Reference
    distribution: Call
    truncation: Ends = (None, None)
    censoring: Ends = (None, None)
    is_recorded: bool = False  # whether data on dinterval or dround gave the censoring

    @property
    def inputs(self) -> list[Node]:
        return [*self.distribution.arguments, *filter(None, (*self.truncation, *self.censoring))]


Relation = Assignment | Draw


def children(node: Node) -> list[Node]:
    if isinstance(node, Call):
        return list(node.arguments)
    if isinstance(node, Reference):
        return [subscript for subscript in node.subscripts if subscript is not None]
    return [node.first, node.last] if isinstance(node, Range) else []


@lru_cache(maxsize=1024)
def walk(*roots: Node) -> tuple[Node, ...]:
    """Every node, from left to right. A long sum is deep, so this does not recurse."""
    found, pending = [], list(roots)[::-1]
    while pending:
        found.append(node := pending.pop())
        pending += children(node)[::-1]
    return tuple(found)


def references(*roots: Node) -> list[Reference]:
    return [node for node in walk(*roots) if isinstance(node, Reference)]

"""Taking tuples apart as they are parsed, so that nothing later meets one.

An array of tuples becomes a tuple of arrays, and an expression that is a tuple becomes a `()` of its members.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeGuard, TypeVar

from ..source import Place
from ..syntax import Call
from .tree import Index, Node, Slice

Leaf = TypeVar("Leaf")
Nested: TypeAlias = "Leaf | list[Nested[Leaf]]"  # a list stands for a tuple

# Stan's functions that return tuples, and those that give their members.
BUILT_IN = {
    "qr": ("qr_Q", "qr_R"),
    "qr_thin": ("qr_thin_Q", "qr_thin_R"),
    "eigendecompose_sym": ("eigenvectors_sym", "eigenvalues_sym"),
    "svd": ("svd_U", "singular_values", "svd_V"),
    "csr_extract": ("csr_extract_w", "csr_extract_v", "csr_extract_u"),
}


def leaves(nested: Nested[Leaf], name: str = "") -> Iterator[tuple[str, Leaf]]:
    """Each with its name, such as `t.2.1`."""
    if isinstance(nested, list):
        for number, member in enumerate(nested, 1):
            yield from leaves(member, f"{name}.{number}")
    else:
        yield name, nested


def names(nested: object, name: str = "") -> list[str]:
    return [own for own, _ in leaves(nested, name)]


def written_out(place: Place, nested: object, leaf: Callable[[str], Node], name: str = "") -> Node:
    """An expression of the same structure. `leaf` makes each of its ends from the name."""
    if not isinstance(nested, list):
        return leaf(name)
    return Call(place, "()", tuple(written_out(place, x, leaf, f"{name}.{k}") for k, x in enumerate(nested, 1)))


def is_tuple(node: Node) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.name == "()"


def spliced(*nodes: Node) -> tuple[Node, ...]:
    """With the members of each tuple in its place."""
    return tuple(x for node in nodes for x in (spliced(*node.arguments) if is_tuple(node) else [node]))


def member(place: Place, node: Node, number: int) -> Node:
    if not is_tuple(node) or not 1 <= number <= len(node.arguments):
        raise place.error(f"What comes before .{number} must be a tuple with at least that many members.")
    return node.arguments[number - 1]


def indexed(node: Node, subscripts: tuple[Node | Slice, ...]) -> Node:
    if is_tuple(node):
        return replace(node, arguments=tuple(indexed(x, subscripts) for x in node.arguments))
    return Index(node.place, node, subscripts)


def listed(place: Place, elements: Sequence[Node]) -> Node:
    """`{elements}`"""
    members = [x.arguments for x in elements if is_tuple(x)]
    if not members:
        return Call(place, "{}", tuple(elements))
    if len(members) < len(elements) or len({*map(len, members)}) > 1:
        raise place.error("These elements are not tuples of one length. Make them agree.")
    return Call(place, "()", tuple(listed(place, column) for column in zip(*members, strict=True)))

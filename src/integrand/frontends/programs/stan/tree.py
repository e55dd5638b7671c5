"""A Stan program as the parser leaves it. A tuple `t` has become the variables `t.1`, `t.2` and so on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ....runtime.frozen import frozen
from ..source import Place
from ..syntax import Call, Number

# For each type: the kind of its values, and how many sizes its declaration may give.
TYPES: dict[str, tuple[str, tuple[int, ...]]] = {
    "int": ("int", (0,)),
    "real": ("real", (0,)),
    "row_vector": ("row_vector", (1,)),
    **dict.fromkeys(
        ("vector", "simplex", "ordered", "positive_ordered", "unit_vector", "sum_to_zero_vector"), ("vector", (1,))
    ),
    **dict.fromkeys(
        ("matrix", "row_stochastic_matrix", "column_stochastic_matrix", "sum_to_zero_matrix"), ("matrix", (2,))
    ),
    **dict.fromkeys(("cov_matrix", "corr_matrix", "cholesky_factor_corr"), ("matrix", (1,))),
    "cholesky_factor_cov": ("matrix", (1, 2)),
}
RANKS = {"int": 0, "real": 0, "vector": 1, "row_vector": 1, "matrix": 2}


class Type(NamedTuple):
    kind: str  # one of RANKS
    arrays: int = 0  # the dimensions of the array that holds values of that kind

    @property
    def rank(self) -> int:
        return self.arrays + RANKS[self.kind]

    def in_array(self, dimensions: int = 1) -> Type:
        return Type(self.kind, self.arrays + dimensions)

    def accepts(self, other: Type) -> bool:
        return self.arrays == other.arrays and (self.kind == other.kind or (self.kind, other.kind) == ("real", "int"))

    def __str__(self) -> str:
        return f"array[{',' * (self.arrays - 1)}] {self.kind}" if self.arrays else self.kind


@frozen(eq=False)
class Name:
    place: Place
    name: str


@frozen(eq=False)
class Slice:
    first: Node | None
    last: Node | None


@frozen(eq=False)
class Index:
    place: Place
    base: Node
    subscripts: tuple[Node | Slice, ...]


@frozen(eq=False)
class Member:
    """One of the values of a function that returns a tuple, counted from 0."""

    place: Place
    call: Call
    number: int


# Among the operators of a Call are `?:`, and `{}`, `[]` and `()`, which list elements.
Node = Number | Name | Call | Index | Member


@frozen(eq=False)
class Declaration:
    place: Place
    name: str
    written: str  # one of TYPES
    type: Type
    sizes: tuple[Node, ...]  # of the array, and then of its elements
    lower: Node | None
    upper: Node | None
    multiplier: Node | None
    value: Node | None


@frozen(eq=False)
class Assignment:
    place: Place
    name: str
    target: Name | Index
    operator: str | None  # the + of +=
    value: Node


@frozen(eq=False)
class Unpacking:
    """Of a tuple. All the right sides are evaluated before any is assigned."""

    place: Place
    assignments: tuple[Assignment, ...]


@frozen(eq=False)
class Increment:
    """`target += value`"""

    place: Place
    value: Node


@frozen(eq=False)
class Tilde:
    """The left side is the first argument of `distribution`."""

    place: Place
    distribution: Call
    truncation: tuple[Node | None, Node | None]


@frozen(eq=False)
class Block:
    place: Place
    statements: tuple[Statement, ...]


@frozen(eq=False)
class If:
    place: Place
    condition: Node
    then: Statement
    otherwise: Statement | None


@frozen(eq=False)
class For:
    """Over `first:last`, or over the elements of `first` if there is no `last`."""

    place: Place
    counter: str
    first: Node
    last: Node | None
    body: Statement
    assigned: tuple[str, ...]  # the variables that outlive the loop, and that it may change
    counted: tuple[str, ...]  # those that it only ever updates, as in `at += 1`
    can_stop: bool  # by break or return


@frozen(eq=False)
class While:
    place: Place
    condition: Node
    body: Statement


@frozen(eq=False)
class Exit:
    place: Place
    word: str  # break, continue or return
    values: tuple[Node, ...] = ()


@frozen(eq=False)
class Reject:
    place: Place
    message: str


@frozen(eq=False)
class Procedure:
    """A call of a function that returns nothing."""

    place: Place
    call: Call


Statement = (
    Declaration | Assignment | Unpacking | Increment | Tilde | Block | If | For | While | Exit | Reject | Procedure
)


@frozen(eq=False)
class Function:
    place: Place
    name: str
    returns: tuple[Type, ...]
    parameters: dict[str, Type]
    body: Statement


@dataclass(eq=False)
class Program:
    text: str  # with the files that it includes
    blocks: dict[str, tuple[Statement, ...]] = field(default_factory=dict)
    functions: dict[str, list[Function]] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)  # of functions, by name
    distributions: list[Call] = field(default_factory=list)  # after ~
    notes: list[str] = field(default_factory=list)  # on what is valid, but seldom meant

    def declarations(self, block: str) -> list[Declaration]:
        return [statement for statement in self.blocks.get(block, ()) if isinstance(statement, Declaration)]

    def reached_from(self, statement: Statement) -> set[str]:
        """The functions that it calls, directly or through the program's own."""
        found, pending = set[str](), [statement]
        while pending:
            fresh = {normalised(part.name) for part in parts_of(pending.pop()) if isinstance(part, Call)} - found
            pending += [function.body for name in fresh for function in self.functions.get(name, ())]
            found |= fresh
        return found


def normalised(function: str) -> str:
    """Constants are never dropped, so _lupdf is _lpdf."""
    return f"{function[:-4]}{function[-3:]}" if function.endswith(("_lupdf", "_lupmf")) else function


def parts_of(whole: object) -> Iterator[object]:
    """Of a statement, an expression or a tuple of them: itself, and all those within it."""
    pending: list[object] = [whole]
    while pending:
        if type(part := pending.pop()) is tuple:
            pending += part[::-1]
        elif hasattr(part, "__dataclass_fields__"):
            yield part
            pending += reversed(vars(part).values())


def changed_by(statement: Statement) -> list[str]:
    """The names that it declares or assigns to."""
    return [*dict.fromkeys(part.name for part in parts_of(statement) if isinstance(part, Declaration | Assignment))]

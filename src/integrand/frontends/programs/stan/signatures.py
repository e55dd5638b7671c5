"""Making functions of Stan's typed values from functions of expressions, and refusing wrong arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from .... import graph as g
from ....graph import Expr
from ....runtime.errors import ModelError
from ..arrays import check_size
from .operators import elementwise
from .tree import Type
from .values import INT, MATRIX, REAL, ROW_VECTOR, VECTOR, Value

Function = Callable[..., Value]
Result = TypeVar("Result")
INTS, REALS = Type("int", 1), Type("real", 1)
_TYPES = {"int": INT, "real": REAL, "vector": VECTOR, "row": ROW_VECTOR, "matrix": MATRIX, "ints": INTS, "reals": REALS}


class _WrongArguments(Exception):
    pass


def invoke(name: str, function: Callable[..., Result], *arguments: object) -> Result:
    try:
        return function(*arguments)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # from within, so the arguments were taken
            raise
    except _WrongArguments:
        pass
    given = ", ".join(value.describe() for value in arguments if isinstance(value, Value))
    raise ModelError(f"{name} cannot take ({given}). Check the types, sizes and number of its arguments.")


def need(holds: object) -> None:
    """That the arguments of a function suit it."""
    if not holds:
        raise _WrongArguments


def _accepts(word: str, value: Value) -> bool:
    if word in _TYPES:
        return _TYPES[word].accepts(value.type)
    is_square = value.type == MATRIX and value.shape[0] == value.shape[1]
    return {"size": value.type == INT, "1d": value.rank == 1, "any": value.rank > 0, "square": is_square}[word]


def typed(signature: str, function: Callable[..., Expr | g.Array]) -> Function:
    """A function of expressions. A `size` is passed as a number, and a result of `same` has the first one's type."""
    *words, _, gives = signature.split()

    def call(*values: Value) -> Value:
        need(len(values) == len(words) and all(map(_accepts, words, values)))
        arguments = [value.size() if word == "size" else value.x for word, value in zip(words, values, strict=True)]
        check_size(math.prod(max(n, 1) for n in arguments if isinstance(n, int)), "The elements of this result number")
        return Value(g.constant(function(*arguments)), values[0].type if gives == "same" else _TYPES[gives])

    return call


def either(*overloads: Function) -> Function:
    def call(*values: Value) -> Value:
        for overload in overloads[:-1]:
            try:
                return overload(*values)
            except _WrongArguments:
                continue
        return overloads[-1](*values)

    return call


def each(
    function: Callable[..., Expr], arity: int = 1, keeps_integers: bool = False, is_whole: bool = False
) -> Function:
    def call(*values: Value) -> Value:
        need(len(values) == arity)
        result = elementwise(function, *values, keeps_integers=keeps_integers)
        return Value(result.x, result.type._replace(kind="int")) if is_whole else result

    return call

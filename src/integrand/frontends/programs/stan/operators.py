"""Stan's operators, with its integer arithmetic and its linear algebra."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace

from .... import graph as g
from ....graph import Expr
from ....runtime.errors import DataError, ModelError
from .. import functions
from ..functions import COMPARISONS, trunc
from .values import INT, MATRIX, REAL, ROW_VECTOR, VECTOR, Summands, Value, aligned


def elementwise(function: Callable[..., Expr], *values: Value, keeps_integers: bool = False) -> Value:
    operands, type_ = aligned(values)
    is_whole = keeps_integers and all(value.type.kind == "int" for value in values)
    return Value(function(*operands), type_._replace(kind="int") if is_whole else type_)


def _mismatch(symbol: str, a: Value, b: Value) -> ModelError:
    is_alike = symbol in "*/" and a.type == b.type and a.shape == b.shape
    remedy = f"To work element by element, write .{symbol}" if is_alike else "Check their types and sizes."
    return ModelError(f"{symbol} cannot take {a.describe()} and {b.describe()}. {remedy}")


def _quotient(a: Value, b: Value) -> Value:
    if a.type != INT or b.type != INT:
        raise _mismatch("Integer division", a, b)
    if b.x.is_constant and not b.x.value.all():
        raise DataError("An int is divided by 0.")
    # Half a unit keeps the quotient off the whole numbers, where compiled code might round it down.
    return Value(trunc((a.x + (0 if a.x.is_constant and b.x.is_constant else 0.5 * g.sign(a.x))) / b.x), INT)


def _sum(a: Value, b: Value) -> Value:
    total = elementwise(operator.add, a, b, keeps_integers=True)
    known = [value.summands for value in (a, b) if value.summands]
    if known and not total.rank and known[0].batch is known[-1].batch:
        left, right = (value.summands.rest if value.summands else value.x for value in (a, b))
        total.summands = Summands(known[0].batch, tuple(term for part in known for term in part.terms), left + right)
    return total


def _difference(a: Value, b: Value) -> Value:
    result = elementwise(operator.sub, a, b, keeps_integers=True)
    if a.summands and not result.rank:
        result.summands = a.summands._replace(rest=a.summands.rest - b.x)
    return result


def _weighted(weight: Value, summands: Summands) -> Summands:
    terms = []
    for term in summands.terms:
        own = weight.padded(len(term.shape) - len(summands.batch.shape))
        terms.append(replace(term, weight=own if term.weight is None else own * term.weight))
    return Summands(summands.batch, tuple(terms), weight.x * summands.rest)


def product(a: Value, b: Value) -> Value:
    if not a.rank or not b.rank:
        result = elementwise(operator.mul, a, b, keeps_integers=True)
        for weight, density in ((a, b), (b, a)):
            if density.summands and not weight.rank and weight.x.is_constant and (weight.x.value >= 0).all():
                result.summands = _weighted(weight, density.summands)
        return result
    if (a.type, b.type) == (VECTOR, ROW_VECTOR):
        return Value(a.x[..., :, None] * b.x[..., None, :], MATRIX)
    if a.type not in (ROW_VECTOR, MATRIX) or b.type not in (VECTOR, MATRIX) or a.shape[-1] != b.shape[0]:
        raise _mismatch("*", a, b)
    type_ = REAL if a.rank == b.rank == 1 else a.type if b.type == MATRIX else VECTOR
    if not a.shape[-1]:
        return Value(g.broadcast_to(0, a.shape[:-1] + b.shape[1:]), type_)
    return Value(shared("%*%", a, b), type_)


def shared(name: str, *values: Value) -> Expr:
    """A function from the table that all languages share."""
    return functions.FUNCTIONS[name].compute(*(functions.Value(value.x, value.rank) for value in values)).x


def transpose(a: Value) -> Value:
    if a.type not in (VECTOR, ROW_VECTOR, MATRIX):
        raise ModelError(f"Only a vector or a matrix can be transposed, but this is {a.describe()}.")
    return Value(g.swap(a.x), MATRIX) if a.rank == 2 else Value(a.x, ROW_VECTOR if a.type == VECTOR else VECTOR)


def left_division(a: Value, b: Value, solve: Callable[[Expr, Expr], Expr] = g.solve) -> Value:
    if a.type != MATRIX or b.type not in (VECTOR, MATRIX):
        raise _mismatch("Division by a matrix", a, b)
    return Value(solve(a.x, b.x) if b.rank == 2 else solve(a.x, b.x[..., None])[..., 0], b.type)


def _division(a: Value, b: Value) -> Value:
    if a.type == b.type == INT:
        return _quotient(a, b)
    if b.type == MATRIX and a.rank:
        return transpose(left_division(transpose(b), transpose(a)))
    if b.rank and a.rank:
        raise _mismatch("/", a, b)
    return elementwise(operator.truediv, a, b)


def _comparison(function: Callable[[Expr, Expr], Expr]) -> Callable[[Value, Value], Value]:
    def compare(a: Value, b: Value) -> Value:
        if a.rank or b.rank:
            raise _mismatch("A comparison", a, b)
        return Value(function(a.x, b.x), INT)

    return compare


OPERATORS: dict[str, Callable[..., Value]] = {
    "+": _sum,
    "-": _difference,
    "*": product,
    "/": _division,
    "%/%": _quotient,
    "%": lambda a, b: Value(a.x - b.x * _quotient(a, b).x, INT),
    "\\": left_division,
    ".*": lambda a, b: elementwise(operator.mul, a, b, keeps_integers=True),
    "./": lambda a, b: _division(a, b) if a.type == b.type == INT else elementwise(operator.truediv, a, b),
    **dict.fromkeys(("^", ".^"), lambda a, b: elementwise(operator.pow, a, b)),
    **{symbol: _comparison(function) for symbol, function in COMPARISONS.items()},
    "unary -": lambda a: Value(-a.x, a.type),
    "unary +": lambda a: a,
    "unary !": lambda a: Value(a.event() == 0, INT),
    "unary '": transpose,
}


def operate(symbol: str, *values: Value) -> Value:
    return OPERATORS[symbol](*values)

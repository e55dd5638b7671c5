"""An expression read as numbers times powers of other expressions, however it was spelt.

`sigma[group] / sqrt(n)`, `sqrt(variance / n)` and `(n * precision) ** -0.5` each come out as one power of one leaf.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from ..runtime.frozen import frozen
from .arrays import broadcast_to, positions, take
from .elementwise import multiply
from .expr import Array, Expr
from .facts import bounds
from .node import apply, wrap
from .patterns import constant_exponent, is_fixed_view

MAX_DEPTH = 30  # past this a subexpression counts as a leaf


@frozen
class Power:
    """`leaf.flat[which] ** exponent`."""

    leaf: Expr
    which: Array
    exponent: float

    def at(self, chosen: Array) -> Power:
        return Power(self.leaf, self.which[chosen], self.exponent)


@frozen
class Product:
    """A flat array: `base` times every one of `powers`."""

    base: Array
    powers: tuple[Power, ...] = ()

    def at(self, chosen: Array) -> Product:
        return Product(self.base[chosen], tuple(power.at(chosen) for power in self.powers))

    def __mul__(self, other: Product) -> Product:
        powers = list(self.powers)
        for new in other.powers:
            twin = next((p for p in powers if p.leaf is new.leaf and np.array_equal(p.which, new.which)), None)
            if twin is not None:
                powers = [p for p in powers if p is not twin]
                new = Power(new.leaf, new.which, new.exponent + twin.exponent)
            powers += [new] if new.exponent else []
        return Product(self.base * other.base, tuple(powers))

    def __pow__(self, exponent: float) -> Product:
        with np.errstate(all="ignore"):
            return Product(
                self.base**exponent, tuple(Power(p.leaf, p.which, p.exponent * exponent) for p in self.powers)
            )

    def expression(self) -> Expr:
        """As a flat expression, with no needless factor or indexing."""
        terms = [] if np.all(self.base == 1) else [wrap(self.base)]
        for power in self.powers:
            leaf, is_whole = power.leaf, np.array_equal(power.which, np.arange(power.leaf.size))
            chosen = leaf.reshape(()) if leaf.size == 1 else leaf.ravel() if is_whole else take(leaf, wrap(power.which))
            terms.append(chosen**power.exponent)
        return broadcast_to(reduce(multiply, terms, wrap(1)), self.base.shape)


def sources(node: Expr, position: int = 0) -> Array:
    """For each element of a view or an elementwise node, the flat position of the argument's element that it reads."""
    if node.op == "take":
        return node.args[1].value.ravel().astype(np.intp)
    arg = node.args[position]
    if arg.size == node.size and node.op != "transpose":
        return np.arange(node.size)
    if arg.size == 1:
        return np.zeros(node.size, np.intp)
    if node.operation.is_view:
        return apply(node.op, wrap(positions(arg.shape)), attrs=node.attrs).value.ravel().astype(np.intp)
    return np.broadcast_to(np.arange(arg.size).reshape(arg.shape), node.shape).ravel()


def factorise(x: Expr, depth: int = MAX_DEPTH) -> Product:
    if x.is_constant:
        return Product(x.value.ravel())

    def part(position: int) -> Product:
        inner = factorise(x.args[position], depth - 1)
        return (
            inner if x.args[position].shape == x.shape and not x.operation.is_view else inner.at(sources(x, position))
        )

    if depth and is_fixed_view(x):
        return part(0)
    if depth and x.op in ("multiply", "divide"):
        return part(0) * (part(1) if x.op == "multiply" else part(1) ** -1)
    if depth and x.op == "negative":
        return Product(-(inner := part(0)).base, inner.powers)
    if depth and (exponent := constant_exponent(x)) is not None:
        inner = part(0)
        if exponent % 1 == 0 or (np.all(inner.base >= 0) and all(bounds(p.leaf)[0] >= 0 for p in inner.powers)):
            return inner**exponent
    return Product(np.ones(x.size), (Power(x, np.arange(x.size), 1.0),))

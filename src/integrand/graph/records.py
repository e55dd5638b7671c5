"""Expressions as text for people, and as flat, plain records for pickles and files."""

from __future__ import annotations

from collections.abc import Sequence

from .expr import OPERATIONS, Array, Attrs, Expr
from .node import _check_size, apply, share, variable, walk, wrap

Record = tuple[str, Attrs, list[int]]

_SYMBOLS = {
    "add": "+", "subtract": "-", "multiply": "*", "weigh": "*", "divide": "/", "power": "**", "matmul": "@",
    "less": "<", "less_equal": "<=", "equal": "==", "logical_and": "&", "logical_or": "|",
}  # fmt: skip


def describe(x: Expr, depth: int = 5) -> str:
    """Roughly what the user wrote, with deep parts and long arrays left out."""
    while x.op in ("reshape", "broadcast", "fixed", "window") or x.compact is not None:
        x = x.args[0] if x.compact is None else x.compact
    if x.op == "variable":
        return x.name
    if x.is_constant:
        if x.ndim == 1 and x.size <= 6:
            return "[" + ", ".join(f"{value:.6g}" for value in x.value) + "]"
        return f"array{x.shape}" if x.ndim else f"{float(x.value):.6g}"
    if not depth:
        return "..."
    parts = [describe(arg, depth - 1) for arg in x.args[:6]]
    enclosed = [f"({text})" if arg.op in _SYMBOLS else text for arg, text in zip(x.args, parts, strict=False)]
    if x.op in _SYMBOLS:
        return f" {_SYMBOLS[x.op]} ".join(enclosed)
    if x.op == "take":
        return f"{enclosed[0]}[{parts[1] if x.args[0].ndim == 1 else '...'}]"
    if x.op == "scatter":
        return f"stack({', '.join(parts[::2])}{', ...' if len(x.args) > 6 else ''})"
    return f"-{enclosed[0]}" if x.op == "negative" else f"{x.op}({', '.join(parts)})"


class Numbering:
    """Numbers nodes, arguments first, and keeps a record `(op, attrs, argument numbers)` of each.

    A constant's attribute is its place in `arrays`. A variable's are its shape, name, integrality, bounds and token.
    """

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.arrays: list[Array] = []
        self._numbers: dict[Expr, int] = {}

    def __call__(self, root: Expr) -> int:
        for node in walk([root], known=self._numbers):
            record = self._record(node)
            self._numbers[node] = len(self.records)
            self.records.append(record)
        return self._numbers[root]

    def _record(self, node: Expr) -> Record:
        if node.compact is not None:
            return "broadcast", (node.shape,), [self(node.compact)]
        if node.is_constant:
            self.arrays.append(node.value)
            return "constant", (len(self.arrays) - 1,), []
        attrs = (node.shape, *node.attrs) if node.op == "variable" else node.attrs
        return node.op, attrs, [self._numbers[arg] for arg in node.args]


def restore(op: str, attrs: Attrs, args: Sequence[Expr]) -> Expr:
    """The node of a record, exactly as it was: nothing is simplified again, and nothing is computed."""
    if op == "constant":
        return _restore_constant(*attrs)
    if op == "variable":
        shape, name, integer, bounds, token = attrs
        return variable(name, shape, integer, bounds, token)
    shape = OPERATIONS[op].shape(*attrs, *[x.shape for x in args])
    _check_size(shape)
    if op == "broadcast":
        return apply(op, *args, attrs=attrs)
    return share((op, attrs, *[x.serial for x in args]), Expr(op, tuple(args), attrs, shape))


def _restore_constant(array: Array) -> Expr:
    """A pickle holds each array once, however many expressions use it; so one array gives one node."""
    if not array.ndim:
        return wrap(array)
    array.flags.writeable = False
    return share(("restored", id(array)), Expr("constant", (), (), array.shape, array))


def to_records(roots: Sequence[Expr]) -> tuple[list[Record], list[Array], list[int]]:
    """The records of all nodes under the roots, the constants' arrays, and the numbers of the roots."""
    number = Numbering()
    numbers = [number(root) for root in roots]
    return number.records, number.arrays, numbers


def from_records(records: Sequence[Record], arrays: Sequence[Array], roots: Sequence[int]) -> list[Expr]:
    nodes: list[Expr] = []
    for op, attrs, args in records:
        nodes.append(restore(op, (arrays[attrs[0]],) if op == "constant" else attrs, [nodes[i] for i in args]))
    return [nodes[i] for i in roots]


def pickled(x: Expr) -> tuple[object, ...]:
    """What `__reduce__` returns. Flat records spare pickle a recursion as deep as the graph."""
    return _unpickle, to_records([x])


def _unpickle(records: Sequence[Record], arrays: Sequence[Array], roots: Sequence[int]) -> Expr:
    return from_records(records, arrays, roots)[0]

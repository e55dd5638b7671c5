"""Expressions as text for people, and as flat, plain records for pickles and files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .node import Array, Expr, apply, variable, walk, wrap

_SYMBOLS = {
    "add": "+", "subtract": "-", "multiply": "*", "weigh": "*", "divide": "/", "power": "**", "matmul": "@",
    "less": "<", "less_equal": "<=", "equal": "==", "logical_and": "&", "logical_or": "|",
}  # fmt: skip


def describe(x: Expr, depth: int = 5) -> str:
    """Roughly what the user wrote, with deep parts and long arrays left out."""
    while x.op in ("reshape", "broadcast", "fixed") or x.compact is not None:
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


def to_records(roots: Sequence[Expr]) -> tuple[list[Any], list[Array], list[int]]:
    """One `[op, attrs, argument numbers]` for each node, the constants' arrays, and the numbers of the roots."""
    number: dict[Expr, int] = {}
    records: list[Any] = []
    arrays: list[Array] = []
    for node in walk(roots):
        number[node] = len(records)
        if node.is_constant:
            records.append(["constant", [len(arrays), node.shape], []])
            arrays.append((node if node.compact is None else node.compact).value)
        else:
            attrs = [node.shape, *node.attrs] if node.op == "variable" else list(node.attrs)
            records.append([node.op, attrs, [number[arg] for arg in node.args]])
    return records, arrays, [number[root] for root in roots]


def from_records(records: Sequence[Any], arrays: Sequence[Array], roots: Sequence[int]) -> list[Expr]:
    nodes: list[Expr] = []
    for op, listed, args in records:
        attrs: Any = tuple(tuple(attr) if isinstance(attr, list) else attr for attr in listed)
        if op == "constant":
            nodes.append(apply("broadcast", wrap(arrays[attrs[0]]), attrs=attrs[1:]))
        elif op == "variable":
            nodes.append(variable(attrs[1], attrs[0], *attrs[2:]))
        else:
            nodes.append(apply(op, *[nodes[i] for i in args], attrs=attrs))
    return [nodes[i] for i in roots]

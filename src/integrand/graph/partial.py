"""Evaluation with some values unknown, which finds the elements that are the same whatever those are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from .expr import Array, Expr
from .node import walk

# For an operation, the value that settles its result, and the arguments that may hold it.
ABSORBING = {
    "multiply": (0.0, (0, 1)),
    "weigh": (0.0, (0, 1)),
    "logical_and": (0.0, (0, 1)),
    "logical_or": (1.0, (0, 1)),
    "add": (-np.inf, (0, 1)),
    "subtract": (-np.inf, (0,)),
}


@np.errstate(all="ignore")
def known_values(roots: Sequence[Expr], batches: Mapping[Expr, Array]) -> list[Array]:
    """NaN stands for an unknown value, in and out, and any other variable is unknown. The batch is the last axis."""
    values = dict(batches)
    for node in walk(roots, known=batches):
        args = [values[arg] for arg in node.args]
        if node.is_constant:
            values[node] = node.value[..., None]
        elif node.is_variable:
            values[node] = np.full((*node.shape, 1), np.nan)
        elif node.operation.is_elementwise:
            values[node] = _elementwise(node, args)
        elif _passes_nan_on(node) or not any(np.isnan(x).any() for x in args):
            values[node] = node.operation.compute(*node.attrs, *args)
        else:
            values[node] = np.full((*node.shape, 1), np.nan)
    return [values[root] for root in roots]


def _passes_nan_on(node: Expr) -> bool:
    if node.op == "scatter":
        return all(index.is_constant for index in node.args[1::2])
    return node.operation.is_view or node.op == "sum"


def _elementwise(node: Expr, args: list[Array]) -> Array:
    if node.op == "where":
        test, a, b = args
        return np.where(np.isnan(test), np.where(a == b, a, np.nan), np.where(test, a, b))
    result = np.where(reduce(np.logical_or, map(np.isnan, args)), np.nan, node.operation.compute(*node.attrs, *args))
    value, places = ABSORBING.get(node.op, (np.nan, ()))
    for place in places:
        np.copyto(result, value, where=args[place] == value)
    return result

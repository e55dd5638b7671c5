"""What is known of an expression without evaluating it: the range and kind of its values, and its cost."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import numpy as np

from .expr import ANYTHING, Bounds, Expr
from .intervals import NONNEGATIVE
from .node import walk

Kind = Literal["boolean", "integer", "real"]

NUMPY_COST = 8  # of one element in NumPy, in additions in vector code


def fills_once(scatter: Expr) -> bool:
    """Whether a scatter only places its arguments side by side, as `stack` does."""
    indices = scatter.args[1::2]
    if not all(index.is_constant for index in indices) or sum(index.size for index in indices) != scatter.size:
        return False
    places = np.concatenate([index.value.ravel() for index in indices])
    return bool(np.all(places >= 0) and np.bincount(places.astype(np.intp), minlength=scatter.size).all())


def _scatter_bounds(scatter: Expr) -> Bounds:
    lows, highs = zip(*(bounds(x) for x in scatter.args[::2]), strict=True)
    return (min(lows), max(highs)) if fills_once(scatter) else NONNEGATIVE if min(lows) >= 0 else ANYTHING


class _Settled:
    def __contains__(self, node: object) -> bool:
        return isinstance(node, Expr) and node.bounds is not None


def bounds(x: Expr) -> Bounds:
    """A closed range that holds every element that is not NaN."""
    if x.bounds is None:
        for node in walk([x], known=_Settled()):
            if node.is_constant and node.size:
                values = (node if node.compact is None else node.compact).value
                found = float(values.min()), float(values.max())
            elif node.op == "scatter":
                found = _scatter_bounds(node)
            else:
                found = node.operation.bounds(*[a.bounds for a in node.args])
            node.bounds = found if found[0] <= found[1] else ANYTHING
    return x.bounds or ANYTHING


def is_truth(x: Expr) -> bool:
    """Whether x is itself a comparison or a logical connective."""
    return x.operation.values == "boolean"


def kind(x: Expr) -> Kind:
    """Whether the values are always truth values, or always whole numbers."""
    kinds: dict[Expr, Kind] = {}
    for node in walk([x]):
        if is_truth(node):
            kinds[node] = "boolean"
        elif node.operation.is_view:
            kinds[node] = kinds[node.args[0]]
        else:
            kinds[node] = "integer" if _is_whole(node, [kinds[a] != "real" for a in node.args]) else "real"
    return kinds[x]


def _is_whole(node: Expr, whole: list[bool]) -> bool:
    if node.is_constant:
        return bool(np.all((node.value == np.floor(node.value)) & (np.abs(node.value) < 2**53)))
    if node.is_variable:
        return bool(node.attrs[1])
    if node.op == "where":
        return all(whole[1:])
    return node.operation.values == "integer" or (node.operation.values == "closed" and all(whole))


def cost(roots: Iterable[Expr]) -> float:
    """Roughly how many additions would take as long as one evaluation."""
    total = 0.0
    for node in walk(roots):
        if node.args:
            each = node.operation.cost
            total += each(node) if callable(each) else each * max(node.size, *(x.size for x in node.args))
    return total


def work(*roots: Expr) -> int:
    """How many elements NumPy computes in an evaluation, or could compute in the time that its dear steps take."""
    nodes = [node for node in walk(roots) if node.args]
    loops = [node.operation.cost(node) for node in nodes if node.operation.body and callable(node.operation.cost)]
    dear = [node.size * each for node in nodes if not callable(each := node.operation.cost) and each > NUMPY_COST]
    return sum(node.size for node in nodes) + int(sum(loops + dear) / NUMPY_COST)

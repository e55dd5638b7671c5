"""What is known of an expression's values without evaluating it: their range and their kind."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from .node import Expr, walk

Bounds = tuple[float, float]
Kind = Literal["boolean", "integer", "real"]

VIEWS = ("reshape", "broadcast", "transpose", "take")  # these only rearrange their first argument
TRUTHS = ("less", "less_equal", "equal", "logical_and", "logical_or", "logical_not")

# Bounds are mathematical: exp(x) counts as positive even though it can underflow.
TINY, BELOW_ONE = 5e-324, math.nextafter(1, 0)
ANYTHING, POSITIVE, NONNEGATIVE = (-math.inf, math.inf), (TINY, math.inf), (0.0, math.inf)


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return (max(min(corners), TINY) if a[0] > 0 and b[0] > 0 else min(corners)), max(corners)


def _reciprocal(x: Bounds) -> Bounds:
    return (max(1 / x[1], TINY), 1 / x[0]) if x[0] > 0 else ANYTHING


def _magnitude(x: Bounds) -> Bounds:
    return max(x[0], -x[1], 0.0), max(-x[0], x[1])


def _same_sign(x: Bounds) -> Bounds:
    return POSITIVE if x[0] > 0 else NONNEGATIVE if x[0] == 0 else ANYTHING


_BOUNDS: dict[str, Callable[..., Bounds]] = {
    **dict.fromkeys((*VIEWS, "max", "fixed"), lambda x, *_: x),
    **dict.fromkeys(TRUTHS, lambda *_: (0.0, 1.0)),
    **dict.fromkeys(("expit", "normal_cdf"), lambda _: (TINY, BELOW_ONE)),
    **dict.fromkeys(("log_expit", "log_normal_cdf"), lambda _: (-math.inf, -TINY)),
    **dict.fromkeys(("sqrt", "sum", "cumsum", "power", "expm1", "log1p"), lambda x, *_: _same_sign(x)),
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "negative": lambda x: (-x[1], -x[0]),
    "multiply": _product,
    "divide": lambda a, b: _product(a, _reciprocal(b)),
    "square": lambda x: _product(_magnitude(x), _magnitude(x)),
    "abs": _magnitude,
    "exp": lambda x: (TINY, 1.0 if x[1] <= 0 else math.inf),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "where": lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1])),
}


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
                found = _BOUNDS[node.op](*[a.bounds for a in node.args]) if node.op in _BOUNDS else ANYTHING
            node.bounds = found if found[0] <= found[1] else ANYTHING
    return x.bounds or ANYTHING


_KEEP_WHOLE = ("add", "subtract", "multiply", "weigh", "negative", "square", "abs", "minimum", "maximum", "sum", "max")


def kind(x: Expr) -> Kind:
    """Whether the values are always truth values, or always whole numbers."""
    kinds: dict[Expr, Kind] = {}
    for node in walk([x]):
        if node.op in TRUTHS:
            kinds[node] = "boolean"
        elif node.op in VIEWS:
            kinds[node] = kinds[node.args[0]]
        else:
            kinds[node] = "integer" if _is_whole(node, [kinds[a] != "real" for a in node.args]) else "real"
    return kinds[x]


def _is_whole(node: Expr, whole: list[bool]) -> bool:
    if node.is_constant:
        return bool(np.all((node.value == np.floor(node.value)) & (np.abs(node.value) < 2**53)))
    if node.op == "variable":
        return bool(node.attrs[1])
    if node.op == "where":
        return all(whole[1:])
    return node.op in ("argmax", "floor", "sign") or (node.op in (*_KEEP_WHOLE, "cumsum", "scatter") and all(whole))

"""The simplifier's rules for proving that a value lies where its own construction put it.

Densities test their arguments. These rules drop the tests that `bounds` alone cannot settle: that a softmax sums to 1,
that L L' is symmetric with a positive factor, that low + exp(u) is above low, and that a parameter is not NaN.
"""

from __future__ import annotations

import weakref

import numpy as np

from . import arrays
from .expr import ANYTHING, Expr
from .facts import bounds
from .node import apply, walk, wrap
from .simplify import LOOK_DEPTH, rule

_proved_defined: weakref.WeakValueDictionary[int, Expr] = weakref.WeakValueDictionary()


class _Defined:
    def __contains__(self, node: object) -> bool:
        return isinstance(node, Expr) and node.serial in _proved_defined


def _is_defined(x: Expr) -> bool:
    """Whether every function within x gets an argument in its domain."""
    for node in walk([x], known=_Defined()):
        if (domain := node.operation.domain) != ANYTHING:
            low, high = bounds(node.args[0])
            if low < domain[0] or high > domain[1]:
                return False
        elif node.is_constant and np.isnan(node.value).any():
            return False
        _proved_defined[node.serial] = node
    return True


@rule("less_equal")
def _at_most_itself(a: Expr, b: Expr) -> Expr | None:
    if a is b:
        return wrap(1) if _is_defined(a) else None
    if b.op == "add" and any(same is a and bounds(more)[0] >= 0 for same, more in (b.args, b.args[::-1])):
        return wrap(1)
    return wrap(1) if a.op == "subtract" and a.args[0] is b and bounds(a.args[1])[0] >= 0 else None


@rule("within")
def _always_within(index: Expr, length: Expr) -> Expr | None:
    return wrap(1) if bounds(index)[0] >= 0 and bounds(index)[1] < bounds(length)[0] else None


@rule("logical_or")
def _either(a: Expr, b: Expr) -> Expr | None:
    return wrap(1) if any(x.is_constant and x.value.all() for x in (a, b)) else None


@rule("where")
def _always(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if not condition.is_constant:
        return None
    return a if condition.value.all() else None if condition.value.any() else b


@rule("sum")
def _sum_of_softmax(axes: tuple[int, ...], x: Expr) -> Expr | None:
    if x.op != "exp" or x.args[0].op != "subtract":
        return None
    scores, shift = x.args[0].args
    is_log_total = (shift.args[0] if shift.op == "reshape" else shift).op == "add"  # unlike the shift inside logsumexp
    if is_log_total and scores.shape == x.shape and shift is arrays.logsumexp(scores, axes, keepdims=True):
        return wrap(1)
    return None


def _is_symmetric(x: Expr, depth: int = LOOK_DEPTH) -> bool:
    if x.op == "from_cholesky" or x.shape[-2:] in ((), (1,), (1, 1)):
        return True
    if x.is_constant:
        return x.ndim > 1 and np.array_equal(x.value, x.value.swapaxes(-1, -2))
    if x.op == "scatter" and x.ndim == 2 and all(index.is_constant for index in x.args[1::2]):  # as `diag` makes
        return not any((index.value % (len(x) + 1)).any() for index in x.args[1::2])
    return x.operation.is_elementwise and depth > 0 and all(_is_symmetric(a, depth - 1) for a in x.args)


@rule("transpose")
def _transpose_of_symmetric(axes: tuple[int, ...], x: Expr) -> Expr | None:
    return x if axes == (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) and _is_symmetric(x) else None


@rule("take")
def _take_back(x: Expr, index: Expr) -> Expr | None:
    """Reading what was just placed, as with the diagonal of a triangular factor."""
    if not index.is_constant:
        return None
    if x.op in ("multiply", "divide") and x.ndim > 1:
        matrices = [a for a in x.args if a.shape]
        if len(matrices) == 1 and (matrices[0].is_constant or matrices[0].op == "scatter"):
            return apply(x.op, *[arrays.take(a, index) if a.shape else a for a in x.args])
    if x.op == "scatter" and len(x.args) == 4 and x.args[1].is_constant and x.args[3].is_constant:
        for values, places in (x.args[:2], x.args[2:]):
            if np.array_equal(places.value, index.value):
                written = np.concatenate([x.args[1].value.ravel(), x.args[3].value.ravel()])
                return values if np.diff(np.sort(written)).all() else None
    return None

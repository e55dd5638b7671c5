"""Questions about how an expression was built, for the rules that rewrite models."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from .arrays import logsumexp, moveaxis
from .expr import Expr
from .facts import bounds, fills_once
from .node import apply, dependents, substitute, walk


def walk_inside(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Every node under `roots`, and every node in the bodies of their loops."""
    for node in walk(roots):
        yield node
        if node.operation.body is not None:
            yield from walk_inside(node.operation.body(node))


def mentions(roots: Iterable[Expr], *functions: Callable[..., Expr]) -> bool:
    """Whether any of these functions is used in computing the roots."""
    return any(node.applies(*functions) for node in walk_inside(roots))


def inverted(x: Expr) -> Expr | None:
    """The matrix whose inverse x is, if it was written as one."""
    is_inverse = x.op == "solve" and x.args[1].is_constant and np.array_equal(x.args[1].value, np.eye(x.shape[-2]))
    return x.args[0] if is_inverse else None


def _own_steps(node: Expr) -> Iterable[Expr]:
    return [node] if node.operation.body is None else walk_inside(node.operation.body(node))


def has_jumps(node: Expr) -> bool:
    """Whether the node may be discontinuous in its arguments."""
    return any(x.operation.smoothness == "jumps" for x in _own_steps(node))


def is_smooth(node: Expr) -> bool:
    """Whether the node has no jump, kink or pole as its arguments vary."""
    return all(
        x.operation.smoothness == "smooth" and (x.op != "divide" or bounds(x.args[1])[0] > 0) for x in _own_steps(node)
    )


def under_views(x: Expr) -> Expr:
    """The expression whose elements x only rearranges."""
    while x.operation.is_view:
        x = x.args[0]
    return x


def is_fixed_view(x: Expr) -> bool:
    """Whether x rearranges the elements of its first argument in a way that is known in advance."""
    return x.operation.is_view and all(index.is_constant for index in x.args[1:])


def is_broadcast(x: Expr) -> bool:
    """Whether x only repeats its argument."""
    return x.op == "broadcast"


def selected_arguments(x: Expr) -> range | None:
    """The positions of the arguments among which x only selects, so that elementwise functions pass through it."""
    if x.operation.is_view:
        return range(1)
    if x.op == "where":
        return range(1, 3)
    return range(0, len(x.args), 2) if x.op == "scatter" and fills_once(x) else None


def guard(x: Expr) -> Expr | None:
    """The condition, if x is `where(condition, value, -inf)`: a log density that is zero outside some event."""
    return x.args[0] if x.op == "where" and bounds(x.args[2])[1] == -math.inf else None


def log_summands(x: Expr) -> Expr | None:
    """The table, if x is its `logsumexp` along one axis. That axis is moved to the end."""
    node, axes = x, tuple[int, ...]()
    for op, position in ("add", 1), ("log", 0), ("sum", 0), ("exp", 0), ("subtract", 0):
        if node.op != op:
            return None
        axes, node = node.attrs[0] if op == "sum" else axes, node.args[position]
    return moveaxis(node, axes[0], -1) if len(axes) == 1 and logsumexp(node, axes) is x else None


def constant_exponent(x: Expr) -> float | None:
    """The k for which `x` is its first argument to the power k."""
    if x.op == "power":
        return float(x.args[1].value) if x.args[1].is_constant and not x.args[1].shape else None
    return {"square": 2.0, "sqrt": 0.5}.get(x.op)


def unknown_indices(roots: Iterable[Expr]) -> dict[Expr, tuple[Expr, Expr]]:
    """Each test that an index is in range which its bounds did not settle, with that index and its axis's length."""
    return {node: (node.args[0], node.args[1]) for node in walk(roots) if node.op == "within"}


def with_indices_in_range(roots: Sequence[Expr]) -> list[Expr]:
    """The expressions if an index that is out of range read the first element, in place of NaN."""
    offsets = [node for node in walk(roots) if (test := guard(node)) is not None and test.op == "within"]
    return substitute(roots, {node: apply("where", *node.args[:2], 0) for node in offsets})


def ode_solves(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that solve an ODE, themselves or within their loops. Each holds NaN if a solve failed."""
    return [x for x in walk(roots) if x.operation.body and any(y.op == "ode" for y in (x, *_own_steps(x)))]


def may_be_undefined(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that give NaN for want of a value: solves of ODEs, and reads by an index that may be out of range."""
    nodes = walk(roots)
    unsure = dependents(nodes, unknown_indices(nodes))
    return [*ode_solves(nodes), *(x for x in nodes if x.op == "take" and x.args[1] in unsure)]

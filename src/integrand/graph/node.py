"""The one door through which expression nodes are made, and walks over the graphs that they form.

`apply` folds constants, runs the simplifier's rules and shares equal nodes, so every graph is simplified as it is
built and again whenever something is substituted into it.
"""

from __future__ import annotations

import itertools
import math
import operator
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from ..runtime.errors import DataError, ModelError, require
from .expr import ANYTHING, FUNCTIONS, OPERATIONS, Array, Attrs, Bounds, Expr, Operand, Shape, serials

MAX_ELEMENTS = 500_000_000
MAX_COMPARED = 250_000  # elements of a constant; a larger one is data, and has no copies
MAX_REWRITE_DEPTH = 40  # rules build nodes, which run rules; past this depth a node is left as written


# Python's floats give these as NumPy does, without its overhead.
_ON_FLOATS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "logical_and": lambda a, b: a != 0 and b != 0,
    "where": lambda condition, a, b: a if condition else b,
}
RULES: dict[str, list[Callable[..., Expr | None]]] = defaultdict(list)


# The live nodes, by what they were made from. It is a WeakValueDictionary that runs no Python code.
_shared: dict[Hashable, Callable[[], Expr | None]] = {}


def _keep(key: Hashable, node: Expr) -> Expr:
    _shared[key] = weakref.ref(node, partial(_shared.pop, key))
    return node


def share(key: Hashable, node: Expr) -> Expr:
    """The live node that has this key, which is the given one if there was none."""
    return _keep(key, node) if (found := _shared.get(key, NoneType)()) is None else found


class _Rewriting(threading.local):
    depth = 0


_rewriting = _Rewriting()


def variable(
    name: str,
    shape: Shape = (),
    integer: bool = False,
    bounds: Bounds = ANYTHING,
    token: str | None = None,
) -> Expr:
    """A new input, whose values the caller keeps within `bounds`. Its `token` is an identity that survives saving."""
    _check_size(shape)
    attrs = (name, integer, bounds, token or os.urandom(12).hex())
    node = Expr("variable", (), attrs, shape)
    node.bounds = bounds
    return share(attrs, node)


def wrap(value: Any) -> Expr:
    """A constant that takes over `value` without a check or a copy."""
    if type(value) is not float and type(value) is not int and (array := np.asarray(value, float)).ndim:
        array = array.view()
        array.setflags(write=False)
        return Expr("constant", (), (), array.shape, array)
    number = float(value)
    key = number if number and number == number else repr(number)  # as keys, -0 would equal 0, and NaN nothing
    if (node := _shared.get(key, NoneType)()) is None:
        node = _keep(key, Expr("constant", (), (), (), np.array(number)))
        node.value.setflags(write=False)
        node.bounds = (number, number) if number == number else None
    return node


_COMMON = [wrap(number) for number in (0, 1, -1, 0.5, -0.5, 2, math.inf, -math.inf)]  # kept alive, to be made once


def to_floats(value: Any, name: str) -> Array:
    """A private float copy of users' numbers, in which every kind of gap has become NaN."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and hasattr(value, "isna"):  # pandas' NA cannot be cast
            array = np.where(np.asarray(value.isna()), np.nan, array)
        if array.dtype.kind in "biufO":
            return np.array(array, dtype=float, order="C")
        problem = f"it holds {array.dtype.name} values such as {array.flat[0].item()!r}"
    except (TypeError, ValueError) as error:
        problem = str(error)
    raise DataError(f"{name} must be numbers in a rectangular array, but {problem}. Convert or code it as numbers.")


def constant(value: Operand, name: str = "constant") -> Expr:
    """Numbers as an expression, which an unknown can then index: `ig.constant([0.1, 0.5, 0.9])[state]`.

    Expressions pass through, and lists that hold expressions are stacked. Errors call the numbers `name`.
    """
    if isinstance(value, Expr):
        return value
    if isinstance(value, (float, int)) and value == value:
        return wrap(value)
    if isinstance(value, list | tuple) and holds_expression(value):
        return FUNCTIONS["stack"](value)
    array = to_floats(value, name)
    remedy = "Drop that row, or give the gaps a model: m.observe returns the completed data."
    require(array == array, name, array, "only observed data may have missing values", remedy)
    return wrap(array)


def holds_expression(value: object) -> bool:
    """Whether this is an expression, or a list with one somewhere in it."""
    return any(map(holds_expression, value)) if isinstance(value, list | tuple) else isinstance(value, Expr)


def apply(op: str, *operands: Operand, attrs: Attrs = ()) -> Expr:
    """The simplified node for an operation of the table."""
    parts: list[Hashable] = [op, attrs]
    args, is_constant, has_compact, is_uniform = [], True, False, True
    shape: Shape = ()
    for x in operands:  # one pass, since building graphs is most of a small fit's time
        if type(x) is not Expr:
            x = wrap(x) if type(x) is int else constant(x)
        args.append(x)
        parts.append(x.serial)
        if x.value is None:
            is_constant = False
        if x.shape:
            is_uniform, shape = is_uniform and shape in ((), x.shape), x.shape
            has_compact = has_compact or x.compact is not None
    if is_constant and not shape and op in _ON_FLOATS:
        return wrap(float(_ON_FLOATS[op](*[float(x.value) for x in args])))
    if (node := _shared.get(key := tuple(parts), NoneType)()) is not None:
        return node
    operation, before = OPERATIONS[op], next(serials)
    if operation.partials is None or not is_uniform:
        _check_size(shape := operation.shape(*attrs, *[x.shape for x in args]))
    if has_compact and operation.partials is not None:
        node = _fit(apply(op, *[x if x.compact is None else x.compact for x in args], attrs=attrs), shape)
    elif op == "broadcast":
        node = _broadcast(args[0], shape)
    elif is_constant:
        folded = _fold(operation.compute, *attrs, *[x.value[..., None] for x in args])
        node = wrap(folded[..., 0] if shape else float(folded[0]))
    else:
        node = _simplified(op, tuple(args), attrs, shape)
    # An older node may outlive these arguments, and would keep their key for ever. Numbers are shared by value.
    if node.serial > before and (shape or not is_constant):
        _keep(key, node)
    return node


@np.errstate(all="ignore")
def _fold(compute: Callable[..., Array], *arguments: object) -> Array:
    return compute(*arguments)


def _simplified(op: str, args: tuple[Expr, ...], attrs: Attrs, shape: Shape) -> Expr:
    if op in RULES and (depth := _rewriting.depth) < MAX_REWRITE_DEPTH:
        _rewriting.depth = depth + 1
        try:
            for rule in RULES[op]:
                if (simpler := rule(*attrs, *args)) is not None:
                    return _fit(simpler, shape)
        finally:
            _rewriting.depth = depth
    return Expr(op, args, attrs, shape)


def _fit(x: Expr, shape: Shape) -> Expr:
    return x if x.shape == shape else apply("broadcast", x, attrs=(shape,))


def _broadcast(x: Expr, shape: Shape) -> Expr:
    if x.shape == shape:
        return x
    if x.compact is not None:
        return _fit(x.compact, shape)
    node = wrap(np.broadcast_to(x.value, shape)) if x.is_constant else Expr("broadcast", (x,), (shape,), shape)
    node.compact = x
    return node


def _check_size(shape: Shape) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise ModelError(
            f"An array of shape {shape} is past the limit of {MAX_ELEMENTS:,} elements. "
            "If a column of shape (n, 1) met a row of shape (n,) by accident, flatten the column."
        )


def walk(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Every node under `roots` once, arguments first, without recursion. Nodes in `known` are not entered."""
    done: dict[Expr, None] = {}
    pending: list[Any] = [*roots][::-1]
    while pending:
        if (node := pending.pop()) is None:  # the arguments of the node below are done
            done[pending.pop()] = None
        elif node not in done and node not in known:
            if node.args:
                pending += node, None
                pending += node.args[::-1]
            else:
                done[node] = None
    return list(done)


def variables(*roots: Expr) -> list[Expr]:
    """The variables that the expressions mention, in order of appearance."""
    return [node for node in walk(roots) if node.is_variable]


def dependents(roots: Iterable[Expr], inputs: Iterable[Expr]) -> dict[Expr, None]:
    """The nodes under `roots` that depend on any of `inputs`, those included, as an ordered set."""
    found = dict.fromkeys(inputs)
    for node in walk(roots, known=set(found)):
        if not found.keys().isdisjoint(node.args):
            found[node] = None
    return found


def substitute(roots: Sequence[Expr], replacements: Mapping[Expr, Operand]) -> list[Expr]:
    """The expressions with some of their nodes replaced, simplified afresh."""
    new = {old: _fit(constant(value), old.shape) for old, value in replacements.items()}
    for node in walk(roots if new else (), known=new):
        if not new.keys().isdisjoint(node.args):
            new[node] = apply(node.op, *[new.get(x, x) for x in node.args], attrs=node.attrs)
    return [new.get(root, root) for root in roots]


def _rewritten(roots: Sequence[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """The expressions with `change` made to each node, once its arguments have had theirs."""
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        x = node
        if not new.keys().isdisjoint(node.args):
            x = apply(node.op, *[new.get(arg, arg) for arg in node.args], attrs=node.attrs)
        if (x := change(x)) is not node:
            new[node] = x
    return [new.get(root, root) for root in roots]


def merged(root: Expr) -> Expr:
    """The expression with equal arrays of numbers made one node, so that what is computed from them is shared too."""
    arrays: dict[Hashable, Expr] = {}

    def first_equal(x: Expr) -> Expr:
        return arrays.setdefault((x.shape, x.value.tobytes()), x) if x.is_constant and x.size <= MAX_COMPARED else x

    return _rewritten([root], first_equal)[0]


def expanded(roots: Sequence[Expr]) -> list[Expr]:
    """The expressions with each operation that is computed by way of others replaced by those."""
    composite = sorted((x for x in walk(roots) if x.operation.expansion), key=lambda x: x.size)
    if not composite:
        return list(roots)
    parts = {
        x: part
        for x, larger in itertools.combinations(composite, 2)
        if x.op == larger.op and x.operation.read_from and (part := x.operation.read_from(x, larger)) is not None
    }
    return _rewritten(substitute(roots, parts), lambda x: x.operation.expansion(x) if x.operation.expansion else x)

"""From a graph to the loop program.

Views become index maps and cost nothing. An elementwise operation becomes a term. Sums, maxima and scatters become
terms that accumulate through an index map. Everything else is a call.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import graph as g
from ..graph import Expr, Shape
from ..runtime.calling import KERNEL
from ..runtime.errors import ModelError
from .builder import BodyCompiler, Builder
from .matrices import MATRIX_RULES
from .memory import ITEM, Buffer, View, dense_strides, squeeze
from .operations import is_native
from .program import Step, Term
from .recurrences import lower_loop
from .slices import sliced


def lower(outputs: Sequence[Expr], inputs: Sequence[Expr], width: int, compile_body: BodyCompiler) -> Builder:
    """The workspace holds the inputs and then the outputs, with no gaps."""
    builder, outputs = Builder(width, compile_body), g.expanded(outputs)
    for x in inputs:
        builder.values[x] = builder.memory.dense(x.shape, is_aligned=False)
    results = [builder.memory.dense(x.shape, 0.0, is_aligned=False) for x in outputs]
    in_place = {x: view for x, view in zip(outputs, results, strict=True) if x.op == "scatter" and x.ndim == 1}
    nodes = g.walk(outputs, known=builder.values)
    exact = _exact_divisions(nodes)
    for node in nodes:
        if node.is_variable:
            raise ModelError(f"No value is known for {node.name}. Does it belong to another model?")
        if not node.size:
            builder.values[node] = builder.memory.dense(node.shape)
        elif node in in_place:
            builder.values[node] = _scatter(builder, node, in_place[node])
        elif node in exact:
            builder.values[node] = _elementwise(builder, node, "divide_exactly")
        elif node.args:
            rule = _elementwise if is_native(node.op, node.attrs) else _RULES.get(node.op, _call_numpy)
            builder.values[node] = rule(builder, node)
    for x, view in zip(outputs, results, strict=True):
        if builder.values.get(x) is not view:
            builder.accumulate("add", view, x)
    return builder


def _exact_divisions(nodes: list[Expr]) -> set[Expr]:
    """Loops multiply by reciprocals, but 49 (1 / 49) is below 1, which a floor or a comparison of counts would show."""
    floored = g.walk([node.args[0] for node in nodes if node.op == "floor"])
    compared = [x for node in nodes if node.op in ("less", "less_equal", "equal") for x in node.args]
    ratios = [x for x in compared if x.op == "divide" and g.kind(x.args[0]) != "real"]
    return {x for x in [*floored, *ratios] if x.op == "divide"}


def _elementwise(builder: Builder, node: Expr, op: str = "") -> Term:
    return builder.term(op or node.op, node.attrs, [builder.operand(x, node.shape) for x in node.args], node.shape)


def _rearranged(builder: Builder, node: Expr) -> Term | View:
    x = node.args[0]
    value = builder.values.get(x)
    if node.op == "transpose":
        return builder.view(x).transpose(node.attrs[0])
    if isinstance(value, Term) and value.space == squeeze(node.shape):
        return value
    return builder.view(x).reshape(node.shape) if node.op == "reshape" else builder.view(x).broadcast(node.shape)


def _is_fixed_index(index: Expr, size: int) -> bool:
    if not index.is_constant:
        return False
    return bool(index.value.min() >= 0 and index.value.max() < size) if index.shape else 0 <= float(index.value) < size


def _take(builder: Builder, node: Expr) -> View:
    x, index = node.args
    if _is_fixed_index(index, x.size):
        return builder.view(x).take(index.value)
    result = builder.memory.dense(node.shape)
    return builder.routine("take", result, [builder.dense(x), builder.dense(index)], [index.size, x.size])


def _scatter(builder: Builder, node: Expr, result: View | None = None) -> View:
    pairs = [(x, index) for x, index in zip(node.args[::2], node.args[1::2], strict=True) if index.size]
    is_fixed = [_is_fixed_index(index, node.size) for _, index in pairs]
    result = result or (builder.memory.padded if all(is_fixed) else builder.memory.dense)(node.shape, 0.0)
    for (x, index), fixed in zip(pairs, is_fixed, strict=True):
        if fixed:
            builder.accumulate("add", result.take(index.value), x)
        else:
            builder.routine("scatter", result, [builder.dense(x), builder.dense(index)], [index.size, node.size])
    return result


def _reduction(builder: Builder, node: Expr) -> View:
    (x,), (axes,) = node.args, node.attrs
    result = builder.memory.padded(node.shape, 0.0 if node.op == "sum" else -math.inf)
    kept = tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)])
    builder.accumulate("add" if node.op == "sum" else "maximum", result.reshape(kept).broadcast(x.shape), x)
    return result


def _embed(builder: Builder, node: Expr) -> View:
    (x,), result = node.args, builder.memory.padded(node.shape, 0.0)
    builder.accumulate("add", result.window(node.attrs[0], x.shape[-1]), x)
    return result


def _cumsum(builder: Builder, node: Expr) -> View:
    length = node.shape[-1]
    if length < builder.memory.width <= max(node.shape[:-1], default=0):  # short rows, as in ordinal models
        result, rows = builder.memory.padded(node.shape, 0.0), builder.view(node.args[0])
        for lag in range(length):
            source = builder.memory.access(rows.window(0, length - lag))
            builder.accumulate_operand("add", result.window(lag, length - lag), source)
        return result
    result = builder.memory.dense(node.shape)
    return builder.routine("cumsum", result, [builder.dense(node.args[0])], [node.size // length, length])


def _shear(builder: Builder, node: Expr) -> View:
    memory, (x,), (shears,) = builder.memory, node.args, node.attrs
    result = View(memory.reserve(node.size + 1, 0.0), node.shape, dense_strides(node.shape))
    builder.accumulate("add", result, x)
    slices = sliced(shears, node.size // shears.size, memory.width // 2)
    sheared = result._replace(buffer=Buffer(result.buffer.origin))  # the same memory, once the routine has run
    columns = [result.buffer.place(), *map(memory.keep, slices), len(slices.ends)]
    builder.call(Step("shear", columns), [result.buffer], sheared.buffer)
    return sheared


def _call_numpy(builder: Builder, node: Expr) -> View:
    """The way of any operation without a native form: slow, since it holds the GIL, but always there."""
    compute, attrs = node.operation.compute, node.attrs
    views = [builder.dense(x) for x in node.args]
    result = builder.memory.dense(node.shape)
    sources, target = [_locate(view) for view in views], _locate(result)

    def callback(workspace: int, _: int) -> None:
        target(workspace).fill(math.nan)  # ctypes cannot pass an exception on
        with np.errstate(all="ignore"):
            target(workspace)[...] = compute(*attrs, *[source(workspace) for source in sources])

    builder.call(Step(KERNEL(callback), ()), [view.buffer for view in views], result.buffer)
    return result


def _locate(view: View) -> Callable[[int], g.Array]:
    """A function from the address of a workspace to a dense view's array, with a batch axis."""
    start, is_shared = view.buffer.origin + ITEM * view.offset, view.buffer.is_shared
    shape: Shape = (*view.shape, 1)
    doubles: Any = ctypes.c_double * math.prod(shape)
    return lambda workspace: np.ndarray(shape, float, doubles.from_address(start + (0 if is_shared else workspace)))


_RULES: dict[str, Callable[[Builder, Expr], Term | View]] = {
    **dict.fromkeys(("reshape", "broadcast", "transpose", "fixed"), _rearranged),
    "take": _take,
    "scatter": _scatter,
    "sum": _reduction,
    "max": _reduction,
    "cumsum": _cumsum,
    "shear": _shear,
    "window": lambda builder, node: builder.view(node.args[0]).window(*node.attrs),
    "embed": _embed,
    "scan": lower_loop,
    "repeat": lower_loop,
    **MATRIX_RULES,
}

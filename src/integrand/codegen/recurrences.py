"""Lowering `scan` and `repeat`. Neither's code depends on the number of steps.

A small body is unrolled into one scalar loop that keeps the states in registers. Any other body becomes a kernel of its
own, with a part of the workspace, and a fixed routine moves each step's rows in and out of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..graph.recurrences import Recurrence
from . import jit
from .builder import Builder
from .ir import DOUBLE, INT, POINTER, Function, Module, Value
from .memory import ITEM, Buffer, View
from .program import Step
from .routines import pointer_to
from .unrolled import SHORT_TABLE, Element, Unroller, instruction_count, pattern

MAX_UNROLLED = 6000  # instructions; past this, compiling takes seconds and vector loops are no slower
MAX_UNROLLED_ARRAY = 400  # elements


class Rows(NamedTuple):
    """The place of the row for the first step, and the bytes from each row to the next."""

    place: int
    stride: int = 0


class Layout(NamedTuple):
    """Where a loop reads its inputs, and writes its histories and totals."""

    inputs: dict[Expr, Rows]
    histories: list[Rows]  # from the row of the initial state
    totals: list[Rows]
    spread: dict[Expr, list[int]]  # short rows are not copied into order: the bytes from the first element to each


def lower_loop(builder: Builder, node: Expr) -> View:
    loop = Recurrence.of(node)
    outputs = g.expanded(loop.outputs)
    nodes = g.walk(outputs)
    patterns = {x: pattern(x) for x in nodes if x.is_constant}
    patterns |= {x: pattern(arg) for x, arg in zip(loop.captures[::-1], node.args[::-1], strict=False)}
    widest = max((x.size for x in (*outputs, *nodes) if x.args or x in set(outputs)), default=0)
    is_unrolled = widest <= MAX_UNROLLED_ARRAY and instruction_count(nodes, patterns) <= MAX_UNROLLED
    short = {x for x in loop.items if is_unrolled and 0 < x.size <= SHORT_TABLE}
    views = {
        x: builder.view(arg) if x in short and builder.view(arg).listed is None else builder.dense(arg)
        for x, arg in zip(loop.inputs, node.args, strict=True)
    }
    result = builder.memory.dense(node.shape)
    layout = _layout(loop, views, short, result.buffer)
    if is_unrolled:
        step = _unrolled(builder, loop, outputs, layout, patterns)
    else:
        step = _by_kernel(builder, loop, outputs, layout)
    builder.call(step, [view.buffer for view in views.values()], result.buffer)
    return result


def _layout(loop: Recurrence, views: dict[Expr, View], short: set[Expr], result: Buffer) -> Layout:
    def rows(buffer: Buffer, start: int, stride: int = 0, count: int = 1) -> Rows:
        first = start + (count - 1) * stride * loop.is_reversed
        return Rows(buffer.place(first), ITEM * stride * (-1 if loop.is_reversed else 1))

    strides = {x: views[x].strides[0] for x in loop.items}
    return Layout(
        {x: rows(view.buffer, view.offset, strides.get(x, 0), loop.steps) for x, view in views.items()},
        [
            rows(result, at, x.size * bool(loop.steps), loop.steps + 1)
            for x, at in zip(loop.states, loop.offsets, strict=False)
        ],
        [rows(result, at) for at in loop.offsets[len(loop.states) : -1]],
        {x: (ITEM * View(result, x.shape, views[x].strides[1:]).positions()).ravel().tolist() for x in short},
    )


def _by_kernel(builder: Builder, loop: Recurrence, outputs: list[Expr], layout: Layout) -> Step:
    inputs = {x: rows for x, rows in layout.inputs.items() if not x.is_constant}
    kernel = builder.compile_body(outputs, list(inputs))
    builder.owned.append(kernel)
    region = builder.memory.reserve(kernel.workspace_size)
    starts = itertools.accumulate([x.size for x in (*inputs, *outputs)], initial=0)
    slots = [Rows(region.place(start)) for start in starts]
    slot, results, count = dict(zip(inputs, slots, strict=False)), slots[len(inputs) :], len(loop.states)

    # Each move is a target, a source, a length, and how much of what the target held to keep.
    setup, before, after = [], [], []
    for x, history, new in zip(loop.states, layout.histories, results, strict=False):
        setup.append((*history, *inputs[x], x.size, 0))
        before.append((*slot[x], *history, x.size, 0))
        after.append((history.place + history.stride, history.stride, *new, x.size, 0))
    before += [(*slot[x], *inputs[x], x.size, 0) for x in loop.items]
    setup += [(*slot[x], *inputs[x], x.size, 0) for x in loop.captures if x in slot]
    for x, total, term in zip(loop.terms, layout.totals, results[count:], strict=False):
        zeros = builder.memory.constant_in_order(np.zeros(x.size + 1))
        setup.append((*total, *Rows(zeros.buffer.place()), x.size, 0))
        after.append((*total, *term, x.size, 1))
    moves = builder.memory.keep(np.array([*setup, *before, *after], np.int64))
    columns = [region.place(), kernel.table.ctypes.data, moves, len(setup), len(before), len(after)]
    return (
        Step("scan", [*columns, loop.steps])
        if loop.condition is None
        else Step("repeat", [*columns, results[count].place])
    )


def _unrolled(
    builder: Builder, loop: Recurrence, outputs: list[Expr], layout: Layout, patterns: dict[Expr, Array]
) -> Step:
    """Numbers are read from memory, so that the code depends on no more than where they are 0, 1 or -1."""
    nodes = g.walk([*loop.states, *outputs])
    leaves = [x for x in nodes if not x.args]
    sources = layout.inputs | {x: Rows(builder.dense(x).buffer.place()) for x in leaves if x not in layout.inputs}
    spread = [x for x in leaves if x in layout.spread]
    key = _structure(loop, nodes, outputs, patterns)
    code = jit.machine_code(key, partial(_module, loop, leaves, spread, outputs, patterns))
    builder.owned.append(code)
    rows = [*(sources[x] for x in leaves), *layout.histories, *layout.totals]
    return Step(code.addresses["loop"], [loop.steps, *itertools.chain(*rows, *(layout.spread[x][1:] for x in spread))])


def _structure(loop: Recurrence, nodes: list[Expr], outputs: Sequence[Expr], patterns: dict[Expr, Array]) -> Hashable:
    """All that the unrolled code depends on."""
    numbers, items = {x: number for number, x in enumerate(nodes)}, set(loop.items)
    indices = {x for node in nodes if node.op in ("take", "scatter") for x in node.args[1::2] if x.is_constant}

    def leaf(x: Expr) -> Hashable:
        known = patterns[x] if x in patterns and not np.isnan(patterns[x]).all() else np.zeros(0)
        return x.shape, x in items, (x.value if x in indices else known).tobytes()

    lines = tuple((x.op, x.attrs, *map(numbers.get, x.args)) if x.args else leaf(x) for x in nodes)
    return lines, tuple(map(numbers.get, outputs)), len(loop.states), loop.condition is None


def _module(
    loop: Recurrence, leaves: list[Expr], spread: list[Expr], outputs: list[Expr], patterns: dict[Expr, Array]
) -> Module:
    """A function of the number of steps, the `Rows` of the leaves, histories and totals, and then the `spread`."""
    module = Module()
    code = Function(module, "loop", [(POINTER, 1)] * 2)
    entries = (code.parameters[1].at(number).load(INT) for number in itertools.count())

    def rows(count: int) -> list[tuple[Value, Value]]:
        return [(pointer_to(code, next(entries)), next(entries)) for _ in range(count)]

    steps, sources = next(entries), dict(zip(leaves, rows(len(leaves)), strict=True))
    histories, totals, items = rows(len(loop.states)), rows(len(loop.terms)), set(loop.items)
    elements_of = {
        x: [sources[x][0], *(sources[x][0].at(next(entries), "i8") for _ in range(x.size - 1))] for x in spread
    }

    def store(places: list[tuple[Value, Value]], like: list[Expr], row: Value | int, values: Sequence[Value]) -> None:
        targets = [(start.at(stride * row, "i8"), x.size) for (start, stride), x in zip(places, like, strict=True)]
        for target, value in zip([at.at(i) for at, size in targets for i in range(size)], values, strict=True):
            target.store(value)

    first = [sources[x][0].at(i).load() for x in loop.states for i in range(x.size)]
    size, others = len(first), list(sources.items())[len(loop.states) :]

    def advanced(t: Value, states: Sequence[Value]) -> tuple[Unroller, list[Element]]:
        memory = {x: start.at(stride * t, "i8") if x in items else start for x, (start, stride) in others}
        unroller, elements = Unroller(code, memory, patterns), iter(states)
        for x in loop.states:
            unroller.hold(x, list(itertools.islice(elements, x.size)))
        for x, starts in elements_of.items():
            unroller.hold(x, [start.at(sources[x][1] * t, "i8").load() for start in starts])
        return unroller, [element for output in unroller.write(outputs) for element in output]

    def step(t: Value, *carried: Value) -> list[Value]:
        unroller, new = advanced(t, carried)
        states = [unroller.value(x) for x in new[:size]]
        store(histories, loop.states, t + 1, states)
        sums = [unroller.apply("add", (), *pair) for pair in zip(carried[size:], new[size:], strict=True)]
        return [*states, *map(unroller.value, sums)]

    def attempt(*carried: Value) -> list[Value]:
        unroller, new = advanced(code.constant(0), carried)
        *states, goes_on = map(unroller.value, new)
        return [*states, goes_on.as_truth()]

    if loop.condition is None:
        store(histories, loop.states, 0, first)
        zeros = [code.constant(0, DOUBLE)] * sum(x.size for x in loop.terms)
        store(totals, loop.terms, 0, code.loop(steps, step, *first, *zeros)[size:])
    else:
        store(histories, loop.states, 0, code.repeat(attempt, *first))
    code.finish()
    return module

"""The fixed functions that every kernel shares: the runner of the table, and indexing.

The table is a count and then that many calls, each `[function, length, arguments...]`. Every function, loops and
callbacks included, is `void f(double* workspace, const int64_t* arguments)`. Matrices are in C order.
"""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial

from .ir import DOUBLE, INT, INT32, POINTER, TRUTH, Function, Module, Value, select, vector
from .memory import ITEM

MOVE = 6  # entries in the record of a move
HEADER = 2  # entries of a call before its arguments

Place = Value  # an argument so annotated arrives as a pointer, into the workspace or the shared data
Address = Value  # an argument so annotated is a plain address

LIBRARY: dict[str, str] = {}  # routines that need SciPy are compiled and loaded apart, and only if used
_DEFINITIONS: dict[str, Callable[..., None]] = {}


def routine(library: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def enter(define: Callable[..., None]) -> Callable[..., None]:
        name = define.__name__.removeprefix("_")
        LIBRARY[name], _DEFINITIONS[name] = library, define
        return define

    return enter


def library_module(library: str, lanes: int) -> Module:
    module = Module()
    for name, define in _DEFINITIONS.items():
        if LIBRARY[name] == library:
            code = Function(module, name, [(POINTER, 1)] * 2)
            kinds = [parameter.annotation for parameter in inspect.signature(define).parameters.values()][2:]
            define(code, lanes, *[_argument(code, number, kind) for number, kind in enumerate(kinds)])
            code.finish()
    return module


def pointer_to(code: Function, place: Value) -> Value:
    """The element that the table names by `Buffer.place`."""
    return select(place < 0, (0 - place).cast("inttoptr", POINTER), code.parameters[0].at(place, "i8"))


def _argument(code: Function, number: int, annotation: str) -> Value:
    entry = code.parameters[1].at(number).load(INT)
    if annotation == "Place":
        return pointer_to(code, entry)
    return entry.cast("inttoptr", POINTER) if annotation == "Address" else entry


@routine("core")
def _run(code: Function, lanes: int, count: Value) -> None:
    workspace, table = code.parameters

    def one_call(_: Value, call: Value) -> list[Value]:
        code.run(call.load(INT).cast("inttoptr", POINTER), workspace, call.at(HEADER))
        return [call.at(call.at(1).load(INT))]

    code.loop(count, one_call, table.at(1))


@routine("core")
def _run_each(
    code: Function, lanes: int, table: Address, count: Value, inputs: Address, input_size: Value, outputs: Address,
    output_size: Value, output_offset: Value,
) -> None:  # fmt: skip
    """Run a table on rows of inputs, and keep a row of outputs for each."""
    workspace = code.parameters[0]

    def copy(source: Value, target: Value, size: Value) -> None:
        code.run("llvm.memcpy.p0.p0.i64", target, source, size * ITEM, code.constant(0, TRUTH))

    def one_row(row: Value) -> None:
        copy(inputs.at(row * input_size), workspace, input_size)
        code.run("run", workspace, table)
        copy(workspace.at(output_offset), outputs.at(row * output_size), output_size)

    code.loop(count, one_row)


def _move(code: Function, lanes: int, moves: Value, count: Value, t: Value) -> None:
    """Copy or add row t for each record: a target and its stride, a source and its stride, a length, whether to add."""

    def one_move(number: Value) -> None:
        to, to_stride, start, stride, length, adds = (moves.at(number * MOVE + k).load(INT) for k in range(MOVE))
        target, source = pointer_to(code, to).at(to_stride * t, "i8"), pointer_to(code, start).at(stride * t, "i8")
        whole = length & -lanes

        def some(width: int, i: Value) -> None:
            kept = select(adds.differs(0), target.at(i).load(DOUBLE, width), 0)
            target.at(i).store(kept + source.at(i).load(DOUBLE, width))

        code.loop(whole, partial(some, lanes), step=lanes)
        code.loop(length - whole, lambda i: some(1, whole + i))

    code.loop(count, one_move)


def _stepper(
    code: Function, lanes: int, region: Value, table: Value, moves: Value, *counts: Value
) -> Callable[[Value], None]:
    """Make the moves that set a loop up. Gives a step: moves into the body's kernel, its run, and moves out."""
    setup, before, after = counts
    _move(code, lanes, moves, setup, code.constant(0))

    def step(t: Value) -> None:
        _move(code, lanes, moves.at(setup * MOVE), before, t)
        code.run("run", region, table)
        _move(code, lanes, moves.at((setup + before) * MOVE), after, t)

    return step


@routine("core")
def _scan(
    code: Function, lanes: int, region: Place, table: Address, moves: Address, setup: Value, before: Value,
    after: Value, steps: Value,
) -> None:  # fmt: skip
    code.loop(steps, _stepper(code, lanes, region, table, moves, setup, before, after))


@routine("core")
def _repeat(
    code: Function, lanes: int, region: Place, table: Address, moves: Address, setup: Value, before: Value,
    after: Value, condition: Place,
) -> None:  # fmt: skip
    step = _stepper(code, lanes, region, table, moves, setup, before, after)

    def once() -> list[Value]:
        step(code.constant(0))
        return [condition.load().as_truth()]

    code.repeat(once)


def _add_to(target: Value, value: Value) -> None:
    target.store(target.load() + value)


@routine("core")
def _fill(code: Function, lanes: int, target: Place, count: Value, bits: Value) -> None:
    """Ranges are filled in order and before all else, so it does no harm to run past the end of one."""
    value = bits.reinterpret().splat(2 * lanes)
    code.loop(count, lambda i: target.at(i).store(value), step=2 * lanes)


def _record(records: Value, number: Value, fields: int) -> list[Value]:
    return [records.at(number * fields, INT32).at(k, INT32).load(INT32).cast("sext", INT) for k in range(fields)]


@routine("core")
def _add_each(code: Function, lanes: int, target: Place, source: Place, records: Address, count: Value) -> None:
    def add(number: Value) -> None:
        to, start = _record(records, number, 2)
        _add_to(target.at(to), source.at(start).load())

    code.loop(count, add)


def _add_sums(
    code: Function, lanes: int, target: Value, records: Value, count: Value, read: Callable[[Value], Value]
) -> None:
    """Each record is a place in the target, and the start and length of a run, of which `read` gives a vector."""

    def add_run(number: Value) -> None:
        to, start, length = _record(records, number, 3)

        def add(i: Value, total: Value) -> list[Value]:
            return [total + select(code.is_inside(i, length, lanes), read(start + i), 0)]

        (total,) = code.loop(length, add, code.constant(0, DOUBLE, lanes), step=lanes)
        _add_to(target.at(to), total.reduce(operator.add))

    code.loop(count, add_run)


@routine("core")
def _add_runs(code: Function, lanes: int, target: Place, source: Place, records: Address, count: Value) -> None:
    _add_sums(code, lanes, target, records, count, lambda i: source.at(i).load(DOUBLE, lanes))


@routine("core")
def _add_groups(
    code: Function, lanes: int, target: Place, source: Place, records: Address, count: Value, members: Address
) -> None:
    """The runs are of `members`, which are places in the source."""

    def read(i: Value) -> Value:
        return vector([source.at(k).load() for k in _record(members.at(i, INT32), code.constant(0), lanes)], lanes)

    _add_sums(code, lanes, target, records, count, read)


@routine("core")
def _shear(
    code: Function, lanes: int, x: Place, rows: Address, columns: Address, weights: Address, ends: Address, count: Value
) -> None:
    """x[row] += the sum of weight x[column], for a vector of rows at a time; see `slices`."""

    def places(address: Value, step: Value) -> list[Value]:
        return [x.at(position) for position in _record(address, step, lanes)]

    def one_slice(number: Value, start: Value) -> list[Value]:
        def add(k: Value, total: Value) -> list[Value]:
            gathered = vector([place.load() for place in places(columns, start + k)], lanes)
            return [total + gathered * weights.at((start + k) * lanes).load(DOUBLE, lanes)]

        (end,) = _record(ends, number, 1)
        (total,) = code.loop(end - start, add, code.constant(0, DOUBLE, lanes))
        for lane, place in enumerate(places(rows, number)):
            _add_to(place, total.lane(lane))
        return [end]

    code.loop(count, one_slice, code.constant(0))


@routine("core")
def _sum_lanes(code: Function, lanes: int, target: Place, source: Place, count: Value) -> None:
    code.loop(count, lambda i: target.at(i).store(source.at(i * lanes).load(DOUBLE, lanes).reduce(operator.add)))


def _checked(index: Value, size: Value) -> tuple[Value, Value]:
    """Whether an index is in range, and the position to use: the first, if it is not."""
    is_valid = (index >= 0) & (index < size.cast("sitofp", DOUBLE))
    return is_valid, select(is_valid, index, 0).cast("fptosi", INT)


@routine("core")
def _take(code: Function, lanes: int, target: Place, source: Place, index: Place, count: Value, size: Value) -> None:
    def take(i: Value) -> None:
        is_valid, position = _checked(index.at(i).load(), size)
        target.at(i).store(select(is_valid, source.at(position).load(), math.nan))

    code.loop(count, take)


@routine("core")
def _scatter(code: Function, lanes: int, target: Place, source: Place, index: Place, count: Value, size: Value) -> None:
    code.loop(count, lambda i: _add_to(target.at(_checked(index.at(i).load(), size)[1]), source.at(i).load()))


@routine("core")
def _cumsum(code: Function, lanes: int, target: Place, source: Place, rows: Value, length: Value) -> None:
    def one_row(row: Value) -> None:
        def add(i: Value, total: Value) -> list[Value]:
            total = total + source.at(row * length + i).load()
            target.at(row * length + i).store(total)
            return [total]

        code.loop(length, add, code.constant(0, DOUBLE))

    code.loop(rows, one_row)

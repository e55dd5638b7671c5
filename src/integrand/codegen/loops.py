"""LLVM IR for a fused loop: one function that runs along one row of its space."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from .elementary import deferred_log_expit
from .ir import DOUBLE, INT, INT32, POINTER, Function, Module, Value, select, vector
from .operations import HARMLESS_ARGUMENT, NATIVE, SCALAR_ONLY
from .program import Instruction, Loop

IDENTITY = {"add": 0.0, "maximum": -math.inf}


def loop_name(number: int) -> str:
    return f"loop.{number}"


def loop_module(loops: Sequence[Loop], width: int) -> Module:
    module = Module()
    for number, loop in enumerate(loops):
        code = Function(module, loop_name(number), [(POINTER, 1)] * 2)
        if loop.is_scalar:
            _LoopWriter(code, 1).write_straight(loop.instructions)
        else:
            _LoopWriter(code, width).write_loop(loop.instructions)
        code.finish()
    return module


class _LoopWriter:
    """Each line is written in two parts: `prepare`, before the loop, gives what `step` needs inside it."""

    def __init__(self, code: Function, width: int) -> None:
        self.code, self.width = code, width
        self.columns = itertools.count()
        self.invariants: dict[int, Value] = {}  # the scalar of each line that is the same all along the row
        self.values: dict[int, Value] = {}
        self.totals: dict[int, Value] = {}  # accumulators that stay in registers
        self.owed: dict[int, Value] = {}  # for each line that `deferred_log_expit` computes

    def entry(self, element: str = INT) -> Value:
        return self.code.parameters[1].at(next(self.columns)).load(element)

    def place(self, is_shared: bool = False) -> Value:
        if is_shared:
            return (0 - self.entry()).cast("inttoptr", POINTER)
        return self.code.parameters[0].at(self.entry(), "i8")

    def write_straight(self, instructions: Sequence[Instruction]) -> None:
        for line, instruction in enumerate(instructions):
            op, attrs, args = instruction
            prepared = self.prepare(line, instruction)
            if op == "store":
                prepared[0].store(self.values[args[0]])
            elif op == "accumulate":
                _combine_into(prepared[0], attrs[0], self.values[args[0]])
            elif op != "read":
                self.values[line] = NATIVE[op](*attrs, *[self.values[arg] for arg in args])

    def write_loop(self, instructions: Sequence[Instruction]) -> None:
        code, width = self.code, self.width
        length = self.length = self.entry()
        prepared = [self.prepare(line, instruction) for line, instruction in enumerate(instructions)]
        lines = [line for line, x in enumerate(instructions) if x.op == "accumulate" and x.attrs[1] == "invariant"]
        deferred = _only_summed(instructions, "log_expit")

        def body(i: Value, *carried: Value) -> list[Value]:
            self.totals = dict(zip(lines, carried, strict=False))
            self.owed = dict(zip(deferred, carried[len(lines) :], strict=True))
            is_inside = code.is_inside(i, length, width)
            for line, instruction in enumerate(instructions):
                if line not in self.invariants:
                    self.step(line, instruction, prepared[line], i, is_inside)
            return [*self.totals.values(), *self.owed.values()]

        combines = [instructions[line].attrs[0] for line in lines]
        starts = [code.constant(IDENTITY[x], DOUBLE, width) for x in combines + ["add"] * len(deferred)]
        for line, combine, total in zip(lines, combines, code.loop(length, body, *starts, step=width), strict=False):
            _combine_into(prepared[line][0], combine, total.reduce(NATIVE[combine]))

    def prepare(self, line: int, instruction: Instruction) -> list[Value]:
        op, attrs, args = instruction
        if op == "read":
            kind, is_shared = attrs
            if kind in ("literal", "invariant"):
                self.invariants[line] = self.entry(DOUBLE) if kind == "literal" else self.place(is_shared).load()
                self.values[line] = self.invariants[line].splat(self.width)
                return []
            return [self.place(is_shared), self.entry(POINTER)] if kind == "gather" else [self.place(is_shared)]
        if op in ("store", "accumulate"):
            return [self.place()]
        if op in ("dot", "dot_transposed"):
            return [self.entry(POINTER), self.entry(), self.place(*attrs)]
        if op == "divide" and self.width > 1 and args[1] in self.invariants:
            return [(1 / self.invariants[args[1]]).splat(self.width)]
        if op in SCALAR_ONLY and self.width > 1:
            return [self.code.on_stack(self.code.constant(0, DOUBLE, self.width)) for _ in args]
        return []

    def step(self, line: int, instruction: Instruction, prepared: list[Value], i: Value, is_inside: Value) -> None:
        """Lanes past the end of the row compute on padding, and are masked only where they would be accumulated."""
        op, attrs, _ = instruction
        args = [self.values[arg] for arg in instruction.args]
        if op == "read":
            self.values[line] = (
                self.gather(i, *prepared) if prepared[1:] else prepared[0].at(i).load(DOUBLE, self.width)
            )
        elif op == "store":
            prepared[0].at(i).store(args[0])
        elif op == "accumulate":
            # Masking the result instead would make LLVM write a masked store, which is slow on AMD's processors.
            term = args[0] if instruction.args[0] in self.owed else select(is_inside, args[0], IDENTITY[attrs[0]])
            combine = partial(NATIVE[attrs[0]], term)
            if line in self.totals:
                self.totals[line] = combine(self.totals[line])
            else:
                prepared[0].at(i).store(combine(prepared[0].at(i).load(DOUBLE, self.width)))
        elif line in self.owed:
            is_last = (i + self.width >= self.length).splat(self.width)
            self.values[line], self.owed[line] = deferred_log_expit(args[0], self.owed[line], is_inside, is_last)
        elif op == "dot":
            self.values[line] = self.dot(i, *prepared)
        elif op == "dot_transposed":
            self.dot_transposed(i, select(is_inside, args[0], 0), *prepared)
        elif op == "divide" and prepared:
            self.values[line] = args[0] * prepared[0]
        elif op in SCALAR_ONLY:
            self.values[line] = self.lane_by_lane(partial(NATIVE[op], *attrs), args, prepared, self.length - i)
        elif op in HARMLESS_ARGUMENT:
            self.values[line] = NATIVE[op](*attrs, *(select(is_inside, x, HARMLESS_ARGUMENT[op]) for x in args))
        else:
            self.values[line] = NATIVE[op](*attrs, *args)

    def lane_by_lane(self, function: Callable[..., Value], args: list[Value], slots: list[Value], left: Value) -> Value:
        for slot, x in zip(slots, args, strict=True):
            slot.store(x)
        count = select(left < self.width, left, self.width)
        self.code.loop(count, lambda k: slots[0].at(k).store(function(*[slot.at(k).load() for slot in slots])))
        return slots[0].load(DOUBLE, self.width)

    def gather(self, i: Value, source: Value, indices: Value) -> Value:
        """Lane by lane, which on most processors is no slower than the gather instruction, and on some far quicker."""
        steps = [indices.at(i, INT32).at(lane, INT32).load(INT32) for lane in range(self.width)]
        return vector([source.at(step).load() for step in steps], self.width)

    def dot(self, i: Value, blocks: Value, count: Value, coefficients: Value) -> Value:
        block, width = blocks.at(i * count), self.width

        def add_column(j: Value, total: Value) -> list[Value]:
            return [total + block.at(j * width).load(DOUBLE, width) * coefficients.at(j).load().splat(width)]

        return self.code.loop(count, add_column, self.code.constant(0, DOUBLE, width))[0]

    def dot_transposed(self, i: Value, weights: Value, blocks: Value, count: Value, partial_sums: Value) -> None:
        block, lanes, halves = blocks.at(i * count), self.width // 2, weights.halves()

        def add_column(j: Value) -> None:
            column, total = block.at(j * self.width).load(DOUBLE, self.width), partial_sums.at(j * lanes)
            total.store(sum(map(operator.mul, column.halves(), halves), total.load(DOUBLE, lanes)))

        self.code.loop(count, add_column)


def _only_summed(instructions: Sequence[Instruction], op: str) -> list[int]:
    """The lines of this operation whose one use is to be added up along the row."""
    uses = Counter(arg for x in instructions for arg in x.args)
    summed = [x.args[0] for x in instructions if x.op == "accumulate" and x.attrs == ("add", "invariant")]
    return [line for line in summed if instructions[line].op == op and uses[line] == 1]


def _combine_into(target: Value, combine: str, value: Value) -> None:
    target.store(NATIVE[combine](target.load(), value))

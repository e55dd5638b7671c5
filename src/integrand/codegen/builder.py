"""The loop program under construction, and the few moves from which every operation is lowered."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from ..graph import Array, Expr, Shape
from ..graph.expr import Attrs
from .elementary import bits_of
from .memory import Access, Buffer, Column, Memory, View, squeeze
from .program import Call, Step, Term

LONG_RUN = 4  # from this many elements in a row for one target, summing them first beats adding them one by one
LARGE_GROUP = 16  # the same, where they are scattered
MAX_CACHED = 2**15  # elements; more do not stay in the cache, and are better read in order


class Body(Protocol):
    """What a loop needs of the kernel that it runs at each step."""

    @property
    def table(self) -> Array: ...
    @property
    def workspace_size(self) -> int: ...


BodyCompiler = Callable[[Sequence[Expr], Sequence[Expr]], Body]


class Builder:
    def __init__(self, width: int, compile_body: BodyCompiler) -> None:
        self.compile_body = compile_body
        self.owned: list[object] = []  # the code of loops, which must live as long as the kernel
        self.memory = Memory(width)
        self.tasks: list[Term | Call] = []
        self.values: dict[Expr, Term | View] = {}
        self._reads: dict[tuple[Expr, Shape], Access] = {}

    def term(self, op: str, attrs: Attrs, args: Sequence[Term | Access], shape: Shape) -> Term:
        term = Term(op, attrs, args, squeeze(shape), len(self.tasks))
        for arg in args:
            if isinstance(arg, Term):
                arg.users.append(term)
                term.waiting += 1
            else:
                term.reads(arg.buffer)
        self.tasks.append(term)
        return term

    def call(self, step: Step, inputs: Sequence[Buffer], output: Buffer) -> None:
        call = Call(step)
        for buffer in inputs:
            call.reads(buffer)
        call.writes(output)
        self.tasks.append(call)

    def routine(self, name: str, result: View, inputs: Sequence[View], numbers: Sequence[Column]) -> View:
        """Call a routine, which takes the places of its result and its inputs, and then some numbers."""
        places = [view.buffer.place(view.offset) for view in (result, *inputs)]
        self.call(Step(name, [*places, *numbers]), [view.buffer for view in inputs], result.buffer)
        return result

    def view(self, x: Expr) -> View:
        """An expression's values in memory."""
        value = self.values.get(x)
        if value is None:
            value = self.values[x] = self.memory.constant(x.value) if x.size else self.memory.dense(x.shape)
        return self.stored(value, x.shape)

    def stored(self, value: Term | View, shape: Shape) -> View:
        if isinstance(value, View):
            return value
        if value.home is None:
            value.home = self.memory.padded(value.space)
            value.writes(value.home.buffer)
        return value.home if shape == value.space else value.home.reshape(shape)

    def dense(self, x: Expr) -> View:
        """An expression's values in C order."""
        if x.is_constant and x.size:
            return self.memory.constant_in_order(x.value)
        value = self.values.get(x)
        if isinstance(value, Term) and len(value.space) < 2:
            return self.view(x)
        if isinstance(value, View) and value.is_dense:
            return value
        copy = self.memory.dense(x.shape, 0.0)
        self.accumulate("add", copy, x)
        return copy

    def operand(self, x: Expr, shape: Shape) -> Term | Access:
        """An expression as the argument of a term of this shape, to which it broadcasts."""
        value = self.values.get(x)
        if isinstance(value, Term) and value.space == squeeze(shape):
            return value
        if x.is_constant and (compact := x if x.compact is None else x.compact).size == 1:
            # Each use has its own entry, or numbers that happen to be equal would change the structure.
            return Access("literal", None, (bits_of(compact.value.item()),))
        if (x, shape) not in self._reads:
            self._reads[x, shape] = self.memory.access(self.view(x).broadcast(shape))
        return self._reads[x, shape]

    def accumulate(self, combine: str, target: View, x: Expr) -> None:
        """Combine each element of an expression into its place in the target, which may repeat places."""
        if not math.prod(target.shape):
            return
        if self.memory.pattern(target)[0] == "gather":
            self.add_scattered(target, self.view(x).broadcast(target.shape))
        else:
            self.accumulate_operand(combine, target, self.operand(x, target.shape))

    def accumulate_operand(self, combine: str, target: View, operand: Term | Access) -> None:
        """The same, for a target whose rows are each contiguous or a single place."""
        access = self.memory.access(target)
        term = self.term("accumulate", (combine, access.kind), [operand], target.shape)
        term.columns = access.columns
        term.writes(target.buffer)

    def add_scattered(self, target: View, source: View) -> None:
        """Adding to one place again and again waits on memory each time, so runs and large groups are summed first."""
        sources, targets = source.positions().ravel(), target.positions().ravel()
        if len(source.shape) > 1:
            order = np.argsort(sources, kind="stable")
            sources, targets = sources[order], targets[order]
        is_start = np.ones(len(sources), bool)
        is_start[1:] = (targets[1:] != targets[:-1]) | (sources[1:] != sources[:-1] + 1)
        starts, sizes, extra = np.flatnonzero(is_start), np.bincount(targets), list[int]()
        if len(sources) >= LONG_RUN * len(starts):
            name, fields = "add_runs", [targets[starts], sources[starts], np.diff(starts, append=len(sources))]
        elif LARGE_GROUP * len(groups := np.flatnonzero(sizes)) <= len(sources) <= MAX_CACHED:
            members = np.pad(sources[np.argsort(targets, kind="stable")], (0, self.memory.width), "edge")
            name, fields = "add_groups", [groups, (sizes.cumsum() - sizes)[groups], sizes[groups]]
            extra.append(self.memory.keep(members.astype(np.int32)))
        else:
            name, fields = "add_each", [targets, sources]
        records = np.stack(fields, axis=1, dtype=np.int32)
        columns = [target.buffer.place(), source.buffer.place(), self.memory.keep(records), len(records), *extra]
        self.call(Step(name, columns), [source.buffer], target.buffer)

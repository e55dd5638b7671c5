"""Fusing terms into loops, and putting loops and calls in order."""

from __future__ import annotations

import heapq
import math
from operator import attrgetter

from ..graph import Shape
from .builder import Builder
from .elementary import bits_of
from .memory import ITEM, Access, Column
from .operations import SHARING_WORK
from .program import Call, Instruction, Loop, Step, Task, Term

# A longer loop is cut into single operations. Those repeat, so there is next to nothing to compile.
MAX_SCALAR_TERMS, MAX_VECTOR_TERMS = 4000, 600


def schedule(builder: Builder) -> list[Step]:
    groups = _fuse(builder.tasks)
    for number, group in enumerate(groups):
        for term in group if isinstance(group, list) else ():
            term.loop = number
    terms = [task for task in builder.tasks if isinstance(task, Term)]
    for term in reversed(terms):
        _postpone(term)
    members: list[list[Term]] = [[] for _ in groups]
    for term in terms:
        members[term.loop].append(term)
        for user in term.users:
            if user.loop != term.loop:
                builder.stored(term, term.space)
    steps = [Step("fill", (ITEM * start, stop - start, bits_of(value))) for start, stop, value in builder.memory.fills]
    for group, loop in zip(groups, members, strict=True):
        if isinstance(group, Call):
            steps.append(group.step)
        elif loop:
            steps.append(_loop_step(builder, loop))
    return steps


class _Ready:
    """The tasks that can run now. Small spaces go first, so that a large one waits until one pass can do the most."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.terms: dict[Shape, list[Term]] = {}
        self.spaces: list[tuple[int, Shape]] = []

    def add(self, task: Term | Call) -> None:
        if isinstance(task, Call):
            self.calls.append(task)
        elif task.space in self.terms:
            self.terms[task.space].append(task)
        else:
            self.terms[task.space] = [task]
            heapq.heappush(self.spaces, (math.prod(task.space), task.space))

    def finish(self, task: Task) -> None:
        if (buffer := task.output) is not None:
            buffer.unfinished -= 1
            while buffer.readers and not buffer.unfinished:
                reader = buffer.readers.pop()
                reader.waiting -= 1
                if not reader.waiting:
                    self.add(reader)


def _fuse(tasks: list[Term | Call]) -> list[list[Term] | Call]:
    """Each loop takes every term of its space that is ready, and every term that those make ready."""
    ready = _Ready()
    for task in tasks:
        if not task.waiting:
            ready.add(task)
    groups: list[list[Term] | Call] = []
    while ready.calls or ready.spaces:
        if ready.calls:
            groups.append(call := ready.calls.pop())
            ready.finish(call)
            continue
        _, space = heapq.heappop(ready.spaces)
        loop = ready.terms.pop(space)
        for term in loop:
            for user in term.users:
                user.waiting -= 1
                if not user.waiting:
                    loop.append(user)
        for term in loop:
            ready.finish(term)
        if len(loop) > (MAX_VECTOR_TERMS if space else MAX_SCALAR_TERMS):
            groups += [[term] for term in sorted(loop, key=attrgetter("serial"))]
        else:
            groups.append(loop)
    return groups


def _postpone(term: Term) -> None:
    """Move a term into the first loop that uses it, unless more values would then have to be stored."""
    if term.space and term.output is None and term.users and term.op not in SHARING_WORK:
        first_use = min([user.loop for user in term.users])
        if first_use > term.loop and len({x for x in term.args if isinstance(x, Term) and _is_fleeting(x)}) <= 1:
            term.loop = first_use


def _is_fleeting(term: Term) -> bool:
    return term.home is None and all(user.loop == term.loop for user in term.users)


def _loop_step(builder: Builder, terms: list[Term]) -> Step:
    """Split a loop into its structure, which is compiled, and its numbers, which go into the table."""
    space = terms[0].space
    length = max(space, default=1)
    instructions: list[Instruction] = []
    columns: list[Column] = [length] if space else []
    lines: dict[Term | Access, int] = {}

    def line_of(arg: Term | Access) -> int:
        if arg not in lines:
            access = _home_access(builder, arg) if isinstance(arg, Term) else arg
            lines[arg] = len(instructions)
            instructions.append(Instruction("read", (access.kind, bool(access.buffer and access.buffer.is_shared)), ()))
            columns.extend(access.columns)
        return lines[arg]

    for term in terms:
        args = tuple([line_of(arg) for arg in term.args])
        lines[term] = len(instructions)
        instructions.append(Instruction(term.op, term.attrs, args))
        columns += term.columns
        if term.home is not None:
            instructions.append(Instruction("store", (), (lines[term],)))
            columns += _home_access(builder, term).columns
    return Step(Loop(not space, tuple(instructions)), columns, math.prod(space) // length)


def _home_access(builder: Builder, term: Term) -> Access:
    return builder.memory.access(builder.stored(term, term.space))

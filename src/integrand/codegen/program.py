"""The loop program: terms that are fused into loops, and calls to routines that stand alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..graph import Shape
from ..graph.expr import Attrs
from .memory import Access, Buffer, Column, View


class Instruction(NamedTuple):
    """A line of a loop. Reads and writes take their operands from the table, in order."""

    op: str
    attrs: Attrs
    args: tuple[int, ...]  # the numbers of earlier lines


class Loop(NamedTuple):
    """All that the machine code of a loop depends on."""

    is_scalar: bool
    instructions: tuple[Instruction, ...]


class Step(NamedTuple):
    """Calls of one function, one for each row of arguments."""

    function: object  # a Loop, the name of a routine, an address, or a ctypes callback
    columns: Sequence[Column]
    rows: int = 1


@dataclass(eq=False, repr=False, slots=True)
class Task:
    """Work that waits for the buffers that it reads."""

    output: Buffer | None = field(default=None, kw_only=True)
    waiting: int = field(default=0, kw_only=True)

    def reads(self, buffer: Buffer | None) -> None:
        if buffer is not None and buffer.unfinished:
            buffer.readers.append(self)
            self.waiting += 1

    def writes(self, buffer: Buffer) -> None:
        self.output = buffer
        buffer.unfinished += 1


@dataclass(eq=False, repr=False, slots=True)
class Call(Task):
    """A step that stands alone."""

    step: Step


@dataclass(eq=False, repr=False, slots=True)
class Term(Task):
    """One operation at every point of a space. Its arguments are terms of the same space, or reads from memory."""

    op: str
    attrs: Attrs
    args: Sequence[Term | Access]
    space: Shape
    serial: int
    columns: Sequence[Column] = ()  # what the operation itself takes from the table
    users: list[Term] = field(default_factory=list)
    home: View | None = None  # where its values are stored, if anything outside its loop needs them
    loop: int = -1

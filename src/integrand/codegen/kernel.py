"""A graph as one native function, bound to its data."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..graph import Array, Expr, Shape
from ..runtime.calling import KERNEL, call_kernel
from ..runtime.frozen import frozen
from . import jit
from .loops import loop_module, loop_name
from .lowering import lower
from .memory import aligned_zeros
from .program import Loop, Step
from .routines import HEADER, LIBRARY, library_module
from .schedule import schedule


@frozen(eq=False)
class Kernel:
    """`address` is that of `void f(double* workspace, const int64_t* table)`.

    The caller writes the inputs, flattened and joined, to `workspace[:input_size]`, which a call never alters, and
    reads the outputs from `workspace[output_offset:][:output_size]`. Threads share the table, but each needs a
    workspace of its own. The address and the table are valid for as long as the kernel lives.
    """

    address: int
    table: Array = field(repr=False)
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    workspace_size: int
    _run_each: int = field(repr=False)
    _owned: tuple[object, ...] = field(repr=False)  # the machine code, callbacks and data that the table points to

    @property
    def input_size(self) -> int:
        return sum(map(math.prod, self.input_shapes))

    @property
    def output_offset(self) -> int:
        return self.input_size

    @property
    def output_size(self) -> int:
        return sum(map(math.prod, self.output_shapes))

    def workspace(self) -> Array:
        return aligned_zeros(self.workspace_size)

    def __call__(self, *values: ArrayLike) -> list[Array]:
        """The outputs at one point."""
        workspace = self.workspace()
        for part, value in zip(_parts(workspace, self.input_shapes), values, strict=True):
            part[...] = value
        call_kernel(self.address, workspace, self.table.ctypes.data)
        return _parts(workspace[self.output_offset :][: self.output_size].copy(), self.output_shapes)

    def at_each(self, rows: Array, results: Array, workspace: Array) -> None:
        """Fill a row of joined outputs for each row of joined inputs. The results must be in C order."""
        rows = np.ascontiguousarray(rows, float)
        sources, targets = (rows.ctypes.data, rows.shape[1]), (results.ctypes.data, self.output_size)
        arguments = np.array([self.table.ctypes.data, len(rows), *sources, *targets, self.output_offset], np.int64)
        call_kernel(self._run_each, workspace, arguments.ctypes.data)


def _parts(flat: Array, shapes: Sequence[Shape]) -> list[Array]:
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(flat[start:stop].reshape(shape))
        start = stop
    return parts


def compile_kernel(outputs: Sequence[Expr], inputs: Sequence[Expr], lanes: int | None = None) -> Kernel:
    """Machine code for the outputs as functions of the input variables, on vectors of `lanes` doubles."""
    lanes = jit.host_lanes() if lanes is None else lanes
    if lanes not in (2, 4, 8):
        raise ValueError(f"lanes must be 2, 4 or 8, not {lanes!r}.")
    width = 2 * lanes  # two registers a step, so that the processor has independent work while it waits on one
    builder = lower(outputs, inputs, width, partial(compile_kernel, lanes=lanes))
    steps = schedule(builder)

    numbers: dict[Any, int] = {"run": 0}
    called = [numbers.setdefault(_identity(step.function), len(numbers)) for step in steps]
    loops = tuple(sorted([function for function in numbers if isinstance(function, Loop)]))
    code = jit.machine_code((loops, width), partial(loop_module, loops, width))
    libraries = {
        name: jit.machine_code((name, lanes), partial(library_module, name, lanes))
        for name in {LIBRARY[function] for function in numbers if isinstance(function, str)}
    }
    known: dict[Any, int] = {loop: code.addresses[loop_name(number)] for number, loop in enumerate(loops)}
    for library in libraries.values():
        known |= library.addresses
    addresses = [known.get(function, function) for function in numbers]
    table = _table(steps, [addresses[number] for number in called])
    callbacks = [step.function for step in steps if isinstance(step.function, KERNEL)]
    shapes = tuple(x.shape for x in inputs), tuple(x.shape for x in outputs)
    owned = code, libraries, callbacks, builder.owned, builder.memory.data
    return Kernel(addresses[0], table, *shapes, builder.memory.size, known["run_each"], owned)


def _identity(function: object) -> object:
    """A loop, the name of a routine or an address stands for itself, and a callback for its address."""
    return ctypes.cast(function, ctypes.c_void_p).value if isinstance(function, KERNEL) else function


def _table(steps: Sequence[Step], addresses: Sequence[int]) -> Array:
    entries = [sum(step.rows for step in steps)]
    for step, address in zip(steps, addresses, strict=True):
        call = [address, HEADER + len(step.columns), *step.columns]
        if step.rows == 1:
            entries += call
        else:
            calls = np.empty((step.rows, len(call)), np.int64)
            for number, column in enumerate(call):
                calls[:, number] = column
            entries += calls.ravel().tolist()
    return np.array(entries, np.int64)

"""The NumPy evaluator, batched over draws or grid points."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.blas import in_parallel, one_blas_thread
from ..runtime.errors import ModelError
from .expr import Array, Expr
from .facts import bounds
from .node import MAX_ELEMENTS, variable, walk

CHUNK_ELEMENTS = 2**17  # the largest intermediate array of a chunk stays in the cache
MIN_CHUNK = 32  # NumPy's inner loops run along the batch, and short ones are slow
MAX_CHUNK_ELEMENTS = 2**22
THREADED_BLAS_WORK = 2**20  # products, from about which BLAS starts threads; on a chunk they cost more than they save
SHARED_CALL = 2**14  # elements; threads that make shorter calls spend their time handing over the interpreter

# glibc hands freed memory back to the system, to be faulted in again for the next chunk, unless it has seen a larger
# block freed (M_MMAP_THRESHOLD in mallopt(3)). This one is never touched, so it costs nothing.
np.empty(2**21)


class Evaluator:
    """A function from batches of the inputs to batches of the outputs, prepared once for many calls.

    Every array in and out has the batch as its first axis. An input whose batch has length 1 is shared by all.
    Invalid arithmetic gives NaN or an infinity, silently.
    """

    def __init__(self, outputs: Sequence[Expr], inputs: Sequence[Expr], threads: int | None = 1) -> None:
        nodes = walk(outputs, known=set(inputs))
        if missing := [node.name for node in nodes if node.is_variable]:
            raise ModelError(f"No value is known for {', '.join(missing)}. Does it belong to another model?")
        self.outputs, self.inputs = list(outputs), list(inputs)
        self._steps: list[tuple[Expr, Callable[..., Array], list[Expr]]] = []  # with what each is the last to read
        largest, elements, self._products, needed, with_axis = 1, 0, 0, set(outputs), set(outputs)
        for node in reversed(nodes):
            if node.args:
                spent = []
                for x in node.args:
                    if x not in needed:
                        needed.add(x)
                        spent.append(x)
                self._steps.append((node, _function(node), spent))
                if node.operation.partials is None:
                    with_axis.update(node.args)
                    if node.operation.core_axes == 2:
                        self._products = max(self._products, node.size * node.args[0].shape[-1])
                if node.size > largest:
                    largest = node.size
                elements += node.size
        self._steps.reverse()
        # Elementwise functions take a number in half the time of an array that they must broadcast.
        self._constants = {x: x.value[..., None] if x.shape or x in with_axis else x.value for x in nodes if not x.args}
        self._chunk = max(CHUNK_ELEMENTS // largest, MIN_CHUNK) if largest * MIN_CHUNK <= MAX_CHUNK_ELEMENTS else 1
        self._threads = threads if elements * self._chunk > SHARED_CALL * len(self._steps) else 1

    def __call__(self, *batches: ArrayLike) -> list[Array]:
        count, arrays, results = 1, [], []
        for batch in batches:
            arrays.append(x := np.asarray(batch, float))
            count = len(x) if count == 1 else count
        for output in self.outputs:
            check_batch(count, output.shape)
            results.append(np.empty((count, *output.shape)))
        with one_blas_thread() if self._products * min(count, self._chunk) > THREADED_BLAS_WORK else nullcontext():
            in_parallel(partial(self._fill, arrays, results), -(-count // self._chunk), self._threads)
        return results

    @np.errstate(all="ignore")
    def _fill(self, arrays: list[Array], results: list[Array], number: int) -> None:
        chunk = slice(number * self._chunk, (number + 1) * self._chunk)
        parts = [np.ascontiguousarray(_rolled(x if len(x) == 1 else x[chunk], 1)) for x in arrays]
        for result, value in zip(results, self.batch_last(*parts), strict=True):
            result[chunk] = _rolled(value, value.ndim - 1)

    def batch_last(self, *arrays: Array) -> list[Array]:
        """The outputs, with the batch as the last axis in and out: NumPy's broadcasting then lines shapes up."""
        values = dict(self._constants)
        values.update(zip(self.inputs, arrays, strict=True))
        read = values.__getitem__
        for node, compute, spent in self._steps:
            values[node] = compute(*map(read, node.args))
            for arg in spent:
                del values[arg]
        return list(map(read, self.outputs))


class RoundingErrors(Evaluator):
    """How far each output moves when every result on the way to it loses a last digit or two.

    Truth values and whole numbers stay as they were, so that only rounding shows, and no jump.
    """

    def __init__(self, outputs: Sequence[Expr], inputs: Sequence[Expr], rng: np.random.Generator) -> None:
        super().__init__(outputs, inputs)
        self._rng = rng

    def batch_last(self, *arrays: Array) -> list[Array]:
        usual = self._constants | dict(zip(self.inputs, arrays, strict=True))
        shaken = dict(usual)
        for node, compute, spent in self._steps:
            usual[node] = shaken[node] = compute(*(usual[x] for x in node.args))
            if (kind := node.operation.values) in ("real", "closed"):
                shaken[node] = value = compute(*(shaken[x] for x in node.args))
                if node.operation.is_elementwise:
                    is_rounded = kind == "real" or (value % 1 != 0) | (np.spacing(np.abs(value)) > 1)
                    shaken[node] = value * (1 - np.finfo(float).eps * is_rounded * self._rng.uniform(0, 2, value.shape))
                    if bounds(node)[0] > 0:  # an underflow to 0 is a rounding error too: `expanded_half_cauchy`
                        shaken[node] = np.maximum(shaken[node], np.finfo(float).smallest_subnormal)
            for arg in spent:
                del usual[arg], shaken[arg]
        return [np.abs(shaken[x] - usual[x]) for x in self.outputs]


def _rolled(x: Array, first: int) -> Array:
    """With its axes in rotation, so that this one comes first."""
    return x.T if x.ndim < 3 else x.transpose(*range(first, x.ndim), *range(first))


class Compiled(Protocol):
    """What evaluation needs of a `codegen.Kernel`."""

    def workspace(self) -> Array: ...
    def at_each(self, rows: Array, results: Array, workspace: Array) -> None: ...


Compiler = Callable[[Sequence[Expr], Sequence[Expr]], Compiled]
_compilers: list[Compiler] = []
_compiled: dict[int, Callable[..., Array]] = {}  # by the serial number of a node, for as long as it lives


def use_compiler(compiler: Compiler) -> None:
    """Let long loops run as machine code. The code generator is built on this package, so it must be handed in."""
    _compilers[:] = [compiler]


def natively(node: Expr) -> Callable[..., Array] | None:
    """The node's function of its arguments as machine code, if there is a compiler."""
    if node.serial in _compiled or not _compilers:
        return _compiled.get(node.serial)
    args = tuple(x if x.is_constant else variable("argument", x.shape) for x in node.args)
    moving, shape, local = [i for i, x in enumerate(args) if not x.is_constant], node.shape, threading.local()
    kernel = _compilers[0]([Expr(node.op, args, node.attrs, shape)], [args[i] for i in moving])

    def compute(*arrays: Array) -> Array:
        count = max((arrays[i].shape[-1] for i in moving), default=1)
        columns = [np.broadcast_to(arrays[i], (*args[i].shape, count)).reshape(args[i].size, count) for i in moving]
        results = np.empty((count, *shape))
        if not hasattr(local, "workspace"):
            local.workspace = kernel.workspace()
        kernel.at_each(np.concatenate([*columns, np.empty((0, count))]).T, results, local.workspace)
        return np.moveaxis(results, 0, -1)

    weakref.finalize(node, _compiled.pop, node.serial, None)
    return _compiled.setdefault(node.serial, compute)


def _function(node: Expr) -> Callable[..., Array]:
    operation = node.operation
    prepared = operation.prepare and operation.prepare(node)
    return prepared or (partial(operation.compute, *node.attrs) if node.attrs else operation.compute)


def check_batch(count: int, shape: tuple[int, ...]) -> None:
    if count * math.prod(shape) > MAX_ELEMENTS:
        raise ModelError(
            f"{count:,} draws of an array of shape {shape} are past the limit of {MAX_ELEMENTS:,} numbers. "
            "Ask for a slice or a sum of it, or for fewer draws."
        )


def evaluate(outputs: Sequence[Expr], values: Mapping[Expr, ArrayLike], threads: int | None = 1) -> list[Array]:
    """The outputs for a batch of values; see `Evaluator`."""
    if len(outputs) == len(values) == 1 and outputs[0] in values:
        return [np.array(values[outputs[0]], dtype=float, order="C")]
    return Evaluator(outputs, list(values), threads)(*values.values())


def evaluate_at(outputs: Sequence[Expr], point: Mapping[Expr, ArrayLike]) -> list[Array]:
    """The outputs at one point, with no batch axis."""
    batch = {x: np.broadcast_to(value, (1, *x.shape)) for x, value in point.items()}
    return [result[0] for result in evaluate(outputs, batch)]

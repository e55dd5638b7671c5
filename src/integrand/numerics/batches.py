"""Expressions over many points: in NumPy, or on generated code and several threads where that repays the compiling."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..runtime.blas import cores, in_parallel, one_blas_thread

# In array elements.
COMPILE_WORK = 2e7  # over all points, from which compiling costs less than NumPy does
ONE_OFF = 5  # times as much for a single query, whose code is unlikely to be in the cache
DEAR_RATIO = 10  # computed for each that goes in or out; with fewer, copying takes most of the time either way
CHUNK_WORK = 2**20  # handed to a thread at a time

Evaluate = Callable[..., list[Array]]  # as `graph.Evaluator`


def pays_to_compile(outputs: Sequence[Expr], inputs: Sequence[Expr], count: float) -> bool:
    work = g.work(*outputs)
    copied = max(sum(x.size for x in outputs), sum(x.size for x in inputs))
    return work >= DEAR_RATIO * copied and count * work >= COMPILE_WORK


def evaluator(outputs: Sequence[Expr], inputs: Sequence[Expr], count: float, threads: int | None) -> Evaluate:
    """The quicker way to evaluate about `count` points in all."""
    if pays_to_compile(outputs, inputs, count):
        return compiled(outputs, inputs, threads)
    return g.Evaluator(outputs, inputs, threads)


def evaluate(outputs: Sequence[Expr], values: Mapping[Expr, Array], threads: int | None) -> list[Array]:
    """As `graph.evaluate`."""
    if pays_to_compile(outputs, list(values), max(map(len, values.values()), default=1) / ONE_OFF):
        return compiled(outputs, list(values), threads)(*values.values())
    return g.evaluate(outputs, values, threads)


def compiled(outputs: Sequence[Expr], inputs: Sequence[Expr], threads: int | None) -> Evaluate:
    from ..codegen import compile_kernel

    kernel, step = compile_kernel(outputs, inputs), math.ceil(CHUNK_WORK / g.work(*outputs))
    ends = np.cumsum([x.size for x in outputs])

    def run(*batches: Array) -> list[Array]:
        count = max(map(len, batches))
        for output in outputs:
            g.check_batch(count, output.shape)
        columns = [np.broadcast_to(x.reshape(len(x), -1), (count, x[0].size)) for x in batches]
        joined, workers = np.empty((count, ends[-1])), max(min(threads or cores(), count // step), 1)

        def fill(worker: int) -> None:
            workspace = kernel.workspace()
            for start in range(worker * step, count, workers * step):
                rows = slice(start, start + step)
                kernel.at_each(np.hstack([x[rows] for x in columns]), joined[rows], workspace)

        with one_blas_thread():
            in_parallel(fill, workers, workers)
        parts = np.split(joined, ends[:-1], axis=1)
        return [part.reshape(count, *x.shape) for x, part in zip(outputs, parts, strict=True)]

    return run

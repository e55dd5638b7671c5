"""The threads of one fit, each with its own view of the compiled density."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

from ...codegen import compile_kernel
from ...graph import Array
from ...numerics.target import Target
from ...runtime.blas import cores, one_blas_thread
from ...runtime.progress import Progress
from .adaptation.metric import Metric
from .costs import graph_cost, step_cost
from .density import EVALUATIONS, ITERATIONS, STOP, Density, evaluate_all
from .settings import CACHE_LINE, CHAINS, Costs

POLL_SECONDS = 0.1

Item = TypeVar("Item")
Result = TypeVar("Result")


class OverBudget(Exception):
    """The work has passed `Pool.allowance`. It is still running, so the pool must be closed."""


class Pool:
    """Long work runs on other threads, so the calling thread stays free to show progress and to hear Ctrl-C."""

    def __init__(self, target: Target, threads: int | None, progress: Progress | None = None) -> None:
        outputs = target.with_gradient
        self.kernel = compile_kernel(outputs, [target.point, *target.settings])
        self.dimension, self.gradient_cost = target.dimension, graph_cost(outputs)
        self.settings = np.zeros(self.kernel.input_size - self.dimension)
        self.threads = min(threads or cores(), CHAINS)
        self._executor = ThreadPoolExecutor(self.threads, thread_name_prefix="integrand")
        self._densities: dict[int, Density] = {}
        self.allowance = math.inf  # gradient evaluations
        self._is_stopping = False
        self.progress, self.attempt = progress or Progress(), 1
        self.begin("Searching for modes")

    def begin(self, stage: str, iterations: int | None = None) -> None:
        stage += f", attempt {self.attempt}" * (self.attempt > 1)
        self._stage = (stage, self._count(ITERATIONS), iterations)

    @property
    def evaluations(self) -> int:
        return self._count(EVALUATIONS)

    def cost(self, evaluations: float, metric: Metric) -> float:
        return evaluations * float(step_cost(self.gradient_cost, self.dimension, len(metric.axes)))

    def density(self) -> Density:
        """The calling thread's density, under the current settings."""
        kernel, thread = self.kernel, threading.get_ident()
        if thread not in self._densities:
            arrays = kernel.workspace(), np.empty(self.dimension), np.zeros(CACHE_LINE, dtype=np.int64)
            self._densities[thread] = Density(kernel.address, kernel.table.ctypes.data, kernel.output_offset, *arrays)
        density = self._densities[thread]
        density.workspace[self.dimension : kernel.input_size] = self.settings
        if self._is_stopping:
            density.signals[STOP] = 1
        return density

    def map(self, task: Callable[[Item], Result], items: Collection[Item], cost: float) -> list[Result]:
        if cost < Costs.handover:
            return [task(item) for item in items]
        futures = [self._executor.submit(_quietly, task, item) for item in items]
        while True:
            stage, before, total = self._stage
            self.progress.update(stage, self._count(ITERATIONS) - before, total)
            is_running = wait(futures, POLL_SECONDS).not_done
            if self.evaluations > self.allowance:
                raise OverBudget
            if not is_running:
                return [future.result() for future in futures]

    def split(self, task: Callable[[slice], object], count: int, cost: float) -> None:
        """Run a task over `count` independent rows."""
        size = count if cost < Costs.handover else -(-count // CHAINS)
        self.map(task, [slice(start, start + size) for start in range(0, count, size)], cost)

    def evaluate(self, metric: Metric, y: Array) -> tuple[Array, Array]:
        """Log densities and gradients at whitened points. The first is -inf wherever either is not finite."""
        y, frame = np.ascontiguousarray(y), metric.frame
        log_densities, gradients = np.empty(len(y)), np.empty(y.shape)

        def fill(rows: slice) -> None:
            evaluate_all(self.density(), frame, y[rows], log_densities[rows], gradients[rows])

        self.split(fill, len(y), self.cost(len(y), metric))
        is_finite = np.isfinite(log_densities + np.square(gradients).sum(axis=1))
        return np.where(is_finite, log_densities, -np.inf), gradients

    def log_densities(self, x: Array) -> Array:
        return self.evaluate(Metric.diagonal(np.zeros(self.dimension)), x)[0]

    def close(self) -> None:
        self._is_stopping = True
        for density in list(self._densities.values()):
            density.signals[STOP] = 1
        self.progress.close()
        self._executor.shutdown(cancel_futures=True)

    def _count(self, signal: int) -> int:
        return sum(int(density.signals[signal]) for density in list(self._densities.values()))


@contextlib.contextmanager
def open_pool(target: Target, threads: int | None, progress: Progress | None = None) -> Iterator[Pool]:
    """A pool whose threads have all ended when the block is left. Nothing outlives a fit, so forking is safe."""
    with contextlib.ExitStack() as stack:
        pool = Pool(target, threads, progress)
        stack.enter_context(one_blas_thread())
        stack.enter_context(np.errstate(all="ignore"))
        stack.callback(pool.close)
        yield pool


def _quietly(task: Callable[[Item], Result], item: Item) -> Result:
    with np.errstate(all="ignore"):
        return task(item)

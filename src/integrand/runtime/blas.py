"""Sharing out the cores: BLAS starts no threads where they would only fight, under chains or on small matrices."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, nullcontext
from functools import lru_cache
from typing import Any

FEW_UNKNOWNS = 32  # whose matrices are too small for BLAS to start threads


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(task: Callable[[int], None], count: int, threads: int | None) -> None:
    """Run numbered tasks. The caller works too, since waking a thread can take as long as a short task."""
    pending, helpers = iter(range(count)), min(threads or cores(), count) - 1

    def work() -> None:
        try:
            for number in pending:
                task(number)
        finally:
            list(pending)  # after an error or Ctrl-C, no other thread starts another

    if helpers < 1:
        return work()
    from concurrent.futures import ThreadPoolExecutor  # which takes as long as a small fit

    with ThreadPoolExecutor(helpers) as pool:
        others = [pool.submit(work) for _ in range(helpers)]
        work()
        for other in others:
            other.result()


@lru_cache(maxsize=1)
def _controller(has_scipy: bool) -> Any:
    """Finding the libraries is slow. SciPy brings a BLAS of its own, so look again once it is loaded."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _Limit(ContextDecorator):
    """The limit is the whole process's, so only the last holder to leave lifts it."""

    def __init__(self) -> None:
        self.holders = 0
        self.limited: object = None
        self.undo = ExitStack()
        self.lock = threading.Lock()

    def __enter__(self) -> None:
        with self.lock:
            controller = _controller("scipy.linalg" in sys.modules)
            if controller is not self.limited:
                self.undo.enter_context(controller.limit(limits=1, user_api="blas"))
                self.limited = controller
            self.holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.limited = None
                self.undo.close()


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_limit, "lock", threading.Lock()))


def one_blas_thread() -> _Limit:
    """Hold BLAS to one thread, in a block or as a decorator. It may be nested, and held by several threads at once."""
    return _limit


def one_blas_thread_for(unknowns: int) -> AbstractContextManager[None]:
    """The same where it can matter, since finding the libraries takes longer than a small fit."""
    return _limit if unknowns > FEW_UNKNOWNS else nullcontext()

"""Fitting many models, on local cores or on a Dask cluster."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import statistics
import sys
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from ..plan.solve import read_count, read_seed
from ..runtime.errors import Error, ModelError, listed
from ..runtime.frozen import frozen
from .model import Model
from .posterior import Posterior

if TYPE_CHECKING:
    from distributed import Client, Future

Key = TypeVar("Key", bound=Hashable)
Outcome = Posterior | Error

WORTH_PROCESSES = 2.0  # seconds of work left, below which starting processes costs more than it saves
TRIAL_FITS = 2  # the first fit also pays for imports and compiling, so it is no guide by itself
RECENT_FITS = 9
FRUITLESS_POOLS = 2
PATIENCE = 5.0  # seconds, after which a wait for workers is reported


@frozen
class _Job:
    model: Model
    options: Mapping[str, Any]


def fit_many(
    models: Mapping[Key, Model],
    seed: int | np.random.Generator | None = None,
    client: Client | None = None,
    workers: int | None = None,
    **options: Any,
) -> dict[Key, Outcome]:
    """The posterior of each model, or the `ig.Error` that its fit raised. `options` are those of `Model.fit`.

    The fits run on the Dask `client` if there is one, and otherwise in `workers` local processes. By default those are
    started, one to a core, only once there proves to be enough work. A fit's draws depend on `seed` and its key alone.
    """
    _check(models, client, options)
    seed = read_seed(seed)
    workers = None if workers is None else read_count("workers", workers, 1)
    jobs = [_Job(model, {**options, "seed": seed_for(seed, key)}) for key, model in models.items()]
    outcomes = _locally(jobs, workers) if client is None else _on_cluster(jobs, client)
    return dict(zip(models, outcomes, strict=True))


def _check(models: object, client: object, options: Mapping[str, object]) -> None:
    if not isinstance(models, Mapping):
        raise ModelError(
            f"fit_many needs a mapping of keys to models, but got a {type(models).__name__}. "
            "For a list, use dict(enumerate(models))."
        )
    for key, model in models.items():
        if not isinstance(model, Model):
            raise ModelError(f"models[{key!r}] is a {type(model).__name__}, but it must be an ig.Model.")
    known = list(inspect.signature(Model.fit).parameters)[1:]
    if strange := [name for name in options if name not in known]:
        raise ModelError(f"fit_many got {listed(strange)}, but the options of a fit are {listed(known, 12)}.")
    if client is not None and not hasattr(client, "submit"):
        raise ModelError(f"client is {client!r}, but it must be a dask.distributed.Client, as in Client(address).")


def seed_for(seed: int, key: Hashable) -> int:
    """The same in every process and session, which Python's `hash` is not."""
    return int.from_bytes(hashlib.sha256(f"{seed} {_spelling(key)}".encode()).digest()[:7])


def _spelling(key: object) -> str:
    """Keys that are equal, such as 1, 1.0 and NumPy's 1, are spelt alike."""
    key = key.item() if isinstance(key, np.generic) else key
    if isinstance(key, tuple):
        return f"({', '.join(map(_spelling, key))})"
    if isinstance(key, frozenset):
        return f"{{{', '.join(sorted(map(_spelling, key)))}}}"
    if type(key).__repr__ is object.__repr__:
        raise ModelError(f"The key {key!r} has no lasting name to make a seed from. Use text, numbers or tuples.")
    return repr(int(key) if isinstance(key, int) or (isinstance(key, float) and key.is_integer()) else key)


def _fit(job: _Job, threads: int | None = None) -> Outcome:
    try:
        return job.model.fit(**{"threads": threads, **job.options})
    except Error as error:
        return error.with_traceback(None)  # the frames would keep the fit's working memory alive
    except Exception as error:
        return _failure("The fit stopped unexpectedly", error)


def _failure(what: str, cause: BaseException) -> Error:
    error = Error(f"{what} ({type(cause).__name__}: {cause}). Fit this model by itself to see more.")
    error.__cause__ = cause
    return error


def _locally(jobs: Sequence[_Job], workers: int | None) -> list[Outcome]:
    outcomes: list[Outcome] = []
    seconds: list[float] = []
    with threadpool_limits(1):  # as in a worker, so that linear algebra rounds alike
        while (left := len(jobs) - len(outcomes)) and (size := _pool_size(workers, left, seconds)) == 1:
            start = time.perf_counter()
            outcomes.append(_fit(jobs[len(outcomes)]))
            seconds.append(time.perf_counter() - start)
    return outcomes + (_in_processes(jobs[len(outcomes) :], size) if left else [])


def _pool_size(workers: int | None, left: int, seconds: Sequence[float]) -> int:
    if workers is None:
        if len(seconds) < TRIAL_FITS or left * statistics.median_low(seconds[-RECENT_FITS:]) < WORTH_PROCESSES:
            return 1
        workers = _cores()
    return min(workers, left)


@functools.cache
def _cores() -> int:
    import joblib

    return int(joblib.cpu_count())


def _in_processes(jobs: Sequence[_Job], workers: int) -> list[Outcome]:
    """Joblib's processes are not forks and do not import `__main__`, so any script or notebook may call this."""
    import joblib

    outcomes: dict[int, Outcome] = {}
    fruitless = 0
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        while (left := [i for i in range(len(jobs)) if i not in outcomes]) and fruitless < FRUITLESS_POOLS:
            pool = joblib.Parallel(workers, return_as="generator_unordered", max_nbytes=None)
            with contextlib.suppress(BrokenExecutor):  # a process was killed: go on in new ones
                outcomes.update(pool(joblib.delayed(_numbered_fit)(i, jobs[i]) for i in left))
            fruitless = 0 if any(i in outcomes for i in left) else fruitless + 1
    lost = "The worker processes kept dying before this fit was done. If memory ran out, use fewer: workers=1."
    return [outcomes[i] if i in outcomes else Error(lost) for i in range(len(jobs))]


def _numbered_fit(number: int, job: _Job) -> tuple[int, Outcome]:
    return number, _fit(job, threads=1)


def _on_cluster(jobs: Sequence[_Job], client: Client) -> Iterator[Outcome]:
    """Models travel inside their tasks, so the scheduler can repeat whatever a lost worker held."""
    futures = [client.submit(_fit, job, threads=1, pure=False) for job in jobs]
    try:
        for future in futures:
            try:
                _wait_for(future, client)
                yield future.result()
            except Exception as error:
                yield _failure("The cluster could not finish this fit", error)
    finally:
        client.cancel([future for future in futures if not future.done()])


def _wait_for(future: Future, client: Client) -> None:
    """A scheduler with no workers keeps its tasks for ever, and a batch system may yet bring some: say so, and wait."""
    was_told = False
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(timeout=PATIENCE)
        is_idle = not future.done() and not client.nthreads()
        if is_idle and not was_told:
            address = client.scheduler.address
            print(
                f"integrand: waiting for a worker, since the Dask scheduler at {address} has none. Start one with "
                f"`dask worker {address}`, or interrupt this and call fit_many without client=.",
                file=sys.stderr,
            )
        was_told = is_idle

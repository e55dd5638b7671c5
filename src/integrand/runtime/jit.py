"""The decorators for the fixed loops: Python that Numba compiles once, and that then loads without Numba.

A loop takes numbers, None, arrays and tuples of these, and returns nothing, a number or a tuple of numbers. It
releases the GIL and allocates nothing: its caller hands it workspaces. Sums may be reordered and products fused, but
infinities and NaN keep their meaning.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import inspect
import os
import struct
import sys
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar, cast

import numpy as np

from . import machine
from .cache import cache_directory
from .calling import LOOP, flatten

Function = TypeVar("Function", bound=Callable[..., object])

# The environment variables by which Numba's code changes.
_SETTINGS = ("BOUNDSCHECK", "CPU_FEATURES", "CPU_NAME", "DEBUGINFO", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")

_callable: list[Callable[..., object]] = []  # from within a loop


def inner(function: Function) -> Function:
    """A function that only loops call. It is compiled and kept as a part of them."""
    _callable.append(function)
    return function


def jit(function: Function) -> Function:
    """A loop that Python calls. It is compiled at its first call with each kind of arguments, and kept on disk."""
    entries: dict[Hashable, _Entry] = {}

    @functools.wraps(function)
    def loop(*arguments: object) -> object:
        kinds, words = flatten(arguments)
        if (entry := entries.get(kinds)) is None:
            with machine.lock:
                entry = entries[kinds] = entries.get(kinds) or _Entry(function, arguments)
        return entry(words)

    return cast(Function, inner(loop))


class _Entry:
    """The machine code of a loop, for one kind of arguments."""

    def __init__(self, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        kinds, words = flatten(arguments)

        def build() -> bytes:
            _announce(is_kept=cache_directory() is not None)
            from .compiler import compile_loop

            return compile_loop(function, arguments, len(words), _callable)

        try:
            key = _key(function, kinds)
        except OSError:  # with no source to read, a stale file could not be told from a fresh one
            key = None
        result, _, image = (machine.cached("loops", key, build) if key else build()).partition(b"\n")
        self.name, self.code = function.__name__, machine.MachineCode(image)
        self.block = struct.Struct("".join("d" if isinstance(word, float) else "q" for word in words))
        self.result, self.call = struct.Struct(result), LOOP(self.code.addresses["loop"])

    def __call__(self, words: list[float]) -> object:
        result = ctypes.create_string_buffer(self.result.size + 8)  # even None is written, as a pointer
        if self.call(result, self.block.pack(*words)) > 0:
            raise RuntimeError(f"The compiled loop {self.name} raised an exception.")
        values = self.result.unpack_from(result)
        return values[0] if len(values) == 1 else values or None


def _key(function: Callable[..., object], kinds: Hashable) -> str:
    """A digest of all that a loop's code depends on. Numba's version is no part of it, as the code stands alone."""
    settings = [os.environ.get(f"NUMBA_{name}") for name in _SETTINGS]
    own = [_source(str(Path(__file__).with_stem(name))) for name in ("calling", "compiler", "jit", "machine")]
    key = hashlib.sha256(repr((function.__qualname__, kinds, settings, own)).encode())
    for part in _ingredients(function, set()):
        key.update(part)
    return key.hexdigest()


def _ingredients(function: Any, seen: set[object]) -> Iterator[bytes]:
    """The source file of a function and the values of the globals that it reads, and likewise for all that it calls."""
    seen.add(function)
    yield _source(function.__code__.co_filename)
    yield function.__code__.co_code  # the file may have changed since it was imported
    for name in _names(function.__code__):
        value = function.__globals__.get(name)
        callee = inspect.unwrap(value) if callable(value) else None
        if inspect.isfunction(callee):
            yield from () if callee in seen else _ingredients(callee, seen)
        elif inspect.ismodule(value) and value.__name__.partition(".")[0] == __name__.partition(".")[0]:
            yield _source(inspect.getfile(value))
        elif isinstance(value, np.ndarray):
            yield value.tobytes()
        elif isinstance(value, int | float | tuple | np.generic):
            yield repr(value).encode()


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@functools.cache
def _source(file: str) -> bytes:
    return hashlib.sha256(Path(file).read_bytes()).digest()


@functools.cache
def _announce(is_kept: bool) -> None:
    when = "once for this installation" if is_kept else "in every process until INTEGRAND_CACHE_DIR can be written"
    print(f"integrand: compiling the sampler, which takes some seconds, {when}.", file=sys.stderr)

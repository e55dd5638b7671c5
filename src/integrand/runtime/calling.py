"""The two interfaces of compiled code: a kernel's, and a loop's, whose arguments are one block of 8-byte words."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
LOOP = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)  # a status, from the result and the block


def address_of(array: np.ndarray) -> int:
    """`array.ctypes.data` at a fifth of the cost. In NumPy's C interface it is the first field after the header."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def call_kernel(address: int, workspace: np.ndarray, table: int) -> None:
    """Run generated code, whose table is given by its address. Loops may call this too."""
    KERNEL(address)(address_of(workspace), table)


def flatten(arguments: tuple[Any, ...]) -> tuple[tuple[object, ...], list[float]]:
    """All that decides the arguments' types in Numba, and their values in the order in which it passes them."""
    kinds: list[object] = []
    words: list[float] = []
    pending = list(arguments[::-1])
    while pending:
        if isinstance(x := pending.pop(), np.ndarray):
            kinds += (x.dtype, x.ndim, "C" if x.flags.c_contiguous else x.flags.f_contiguous)
            words += (0, 0, x.size, x.itemsize, address_of(x), *x.shape, *x.strides)  # the zeros: it has no owner
        elif isinstance(x, tuple):
            kinds.append(getattr(x, "_fields", len(x)))
            pending += x[::-1]
        else:
            kinds.append(type(x))
            words.append(0 if x is None else bool(x) if isinstance(x, np.bool) else x)
    return tuple(kinds), words

"""Compiling modules to machine code, and keeping that code in the process and on disk."""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path

from ..graph import special
from ..runtime import machine
from ..runtime.machine import MachineCode
from .ir import Module

MAX_LOADED = 256  # modules kept in the process; a kernel holds its own however old they are
HUGE_MODULE = 40_000  # lines of IR, past which compiling quickly matters more than running quickly

_loaded: OrderedDict[Hashable, MachineCode] = OrderedDict()


def host_lanes() -> int:
    """How many doubles a vector register holds."""
    features = machine.host()[1].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def machine_code(key: Hashable, write: Callable[[], Module]) -> MachineCode:
    """The code of the module that `write` would give. The key, and its repr, must determine that module."""
    with machine.lock:
        if (code := _loaded.pop(key, None)) is None:
            code = MachineCode(machine.cached("kernels", (_generator_version(), key), lambda: _compile(write())))
        _loaded[key] = code
        if len(_loaded) > MAX_LOADED:
            _loaded.popitem(last=False)
        return code


@cache
def _generator_version() -> str:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(special.__file__), Path(machine.__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _compile(module: Module) -> bytes:
    """The IR is written already vectorised, hoisted and free of repeats."""
    text = str(module)
    defined = [name for name in module.functions if name not in module.declarations]
    imported = [name for name in module.declarations if name.startswith("scipy.")]
    return machine.assemble(text, defined, imported, 0 if text.count("\n") > HUGE_MODULE else 2)

"""LLVM's back end and loader: from IR to an image of machine code, and from an image to addresses to call."""

from __future__ import annotations

import ctypes
import hashlib
import importlib
import os
import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from .cache import cache_directory, read_checked, write_checked

# The loader writes the addresses of imported functions to a page that it reserves only if a module has writable data.
WRITABLE_PAGE = "@writable = global i64 1"

lock = threading.RLock()  # held while compiling or loading

if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a call
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@cache
def llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def host() -> tuple[str, str]:
    """The processor's name and features."""
    try:
        features = llvm().get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system
        features = ""
    return llvm().get_host_cpu_name(), features


def _target_machine(level: int = 2) -> Any:
    triple = llvm().get_process_triple()
    # MCJIT loads only ELF on Windows. llvmlite asks for that by itself only under its default code model.
    target = llvm().Target.from_triple(f"{triple}-elf" if "windows" in triple else triple)
    return target.create_target_machine(*host(), opt=level, reloc="pic", codemodel="small", jit=True)


def assemble(text: str, defined: Iterable[str], imported: Iterable[str] = (), level: int = 2) -> bytes:
    """An image: a line of the names defined and of those imported from SciPy, and then object code.

    The IR goes straight to the back end, so it must be optimised already.
    """
    machine = _target_machine(level)
    with llvm().create_context() as context, llvm().parse_assembly(f"{text}\n{WRITABLE_PAGE}", context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        return f"{' '.join(defined)};{' '.join(imported)}\n".encode() + machine.emit_object(parsed)


def cached(kind: str, key: object, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, from disk if it is there. The key's repr, LLVM and the processor must determine it."""
    directory = cache_directory()
    if directory is None:
        return build()
    target = llvm().llvm_version_info, llvm().get_process_triple(), host()
    path = directory / kind / hashlib.sha256(repr((target, key)).encode()).hexdigest()
    if (image := read_checked(path)) is None:
        write_checked(path, image := build())
    return image


class MachineCode:
    """A loaded image. Its functions can be called for as long as this object lives."""

    def __init__(self, image: bytes) -> None:
        header, _, object_code = image.partition(b"\n")
        defined, _, imported = header.decode().partition(";")
        for name in imported.split():
            llvm().add_symbol(name, _cython_address(name))
        # llvmlite's memory manager keeps code and constants together, as the small code model requires.
        self._engine = llvm().create_mcjit_compiler(llvm().parse_assembly(""), _target_machine(), use_lmm=True)
        self._engine.add_object_file(llvm().ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()
        self.addresses: dict[str, int] = {name: self._engine.get_function_address(name) for name in defined.split()}


def _cython_address(dotted: str) -> int:
    """The address of a function that SciPy exports to Cython; of its forms for several types, the one for doubles."""
    module, _, name = dotted.rpartition(".")
    exported = importlib.import_module(module).__pyx_capi__
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    forms = [exported[form] for form in (f"__pyx_fuse_0{name}", f"__pyx_fuse_1{name}") if form in exported]
    capsule = next(x for x in forms if name_of(x).startswith(b"double (double")) if forms else exported[name]
    return int(pointer_of(capsule, name_of(capsule)))

"""Compiling a fixed loop to an image that stands alone. Nothing else imports Numba."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from . import machine
from .calling import call_kernel

OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
RESULT_CODES = {types.none: "", types.boolean: "?", types.int64: "q", types.float64: "d"}

Function = Callable[..., object]

_registered: set[Function] = set()


def compile_loop(function: Function, arguments: Sequence[object], words: int, callees: Iterable[Function]) -> bytes:
    """A line that gives the layout of the result as `struct` does, and then an image that defines `loop`."""
    for callee in set(callees) - _registered:
        _register(callee)
    signature = tuple(map(numba.typeof, arguments))
    # People set NUMBA_DISABLE_JIT to debug their own code, and would not want a sampler that runs as Python.
    was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        compiled = numba.njit(signature, **OPTIONS)(function)
    finally:
        numba.config.DISABLE_JIT = was_disabled
    text, result = compiled.inspect_llvm(signature), compiled.nopython_signatures[0].return_type
    functions = list(machine.llvm().parse_assembly(text).functions)
    if needed := [x.name for x in functions if x.is_declaration and x.name.startswith(("numba", "NRT", "Py", "_Py"))]:
        raise TypeError(f"The loop {function.__name__} cannot stand alone: it needs {', '.join(needed)} from Numba.")
    main = next(x for x in functions if not x.is_declaration)  # its callees are linked in after it
    parameters = [str(x.type) for x in main.arguments][2:]  # the first two are for the result and an exception
    if len(parameters) != words or function.__name__ not in main.name:
        raise TypeError(f"Numba {numba.__version__} does not pass the arguments of {function.__name__} as expected.")
    layout = "".join(RESULT_CODES[types.unliteral(x)] for x in getattr(result, "types", [result]))
    return f"{layout}\n".encode() + machine.assemble(text + _entry(main.name, parameters), ["loop"])


def _register(callee: Function) -> None:
    overload(callee, jit_options=OPTIONS, strict=False)(lambda *arguments: inspect.unwrap(callee))
    _registered.add(callee)


def _entry(name: str, parameters: Sequence[str]) -> str:
    """The IR of a function that reads each parameter from a word of the block, and passes them on."""
    lines = ["define i32 @loop(ptr %result, ptr %block) {", "%exception = alloca ptr"]
    for k, kind in enumerate(parameters):
        lines += [f"%at{k} = getelementptr i64, ptr %block, i64 {k}", f"%word{k} = load {kind}, ptr %at{k}, align 1"]
    passed = "".join(f", {kind} %word{k}" for k, kind in enumerate(parameters))
    lines += [f'%status = call i32 @"{name}"(ptr %result, ptr %exception{passed})', "ret i32 %status", "}"]
    return "\n".join(lines)


@intrinsic
def _call_address(typing_context: Any, address: Any, workspace: Any, table: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        function = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [pointer, pointer]).as_pointer())
        data = context.make_array(signature.args[1])(context, builder, args[1]).data
        builder.call(function, [builder.bitcast(data, pointer), builder.inttoptr(args[2], pointer)])
        return context.get_dummy_value()

    return types.void(address, workspace, table), generate


@overload(call_kernel, jit_options=OPTIONS, strict=False)
def _call_kernel(*arguments: Any) -> Any:
    return lambda address, workspace, table: _call_address(address, workspace, table)

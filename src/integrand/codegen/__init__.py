"""Expression graphs as fused vector machine code. Nothing here knows of probability.

`lowering` turns a graph into terms over the buffers of `memory`, `schedule` fuses the terms into loops, `loops` writes
each loop as LLVM IR, `jit` compiles and caches it, and `kernel` lists the calls in a table. Every size, offset and
constant is in that table, so machine code depends on the structure of a graph alone.
"""

from .kernel import Kernel, compile_kernel

__all__ = ["Kernel", "compile_kernel"]

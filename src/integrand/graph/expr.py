"""The expression node, and the record that says what an operation computes and what is known about it.

All values are float64; truth values are 0 and 1. Nodes are made by `node.apply`, never directly.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..runtime.errors import ModelError
from ..runtime.frozen import frozen

Shape = tuple[int, ...]
Array = np.ndarray
Axis = int | tuple[int, ...] | None
Bounds = tuple[float, float]
Attrs = tuple[Any, ...]  # an operation's fixed settings: numbers, strings, or tuples of them

ANYTHING: Bounds = (-math.inf, math.inf)


@frozen(eq=False)
class Operation:
    """One row of the table of operations. A fact that a row leaves out takes the value that promises nothing."""

    # From the attributes and the arguments' shapes, the result's.
    shape: Callable[..., Shape]
    # `compute(*attrs, *arrays)`. Each array has an extra, last axis for the batch, of length 1 where it is shared.
    compute: Callable[..., Array]
    # A faster function of the arrays, for an evaluator to call again and again.
    prepare: Callable[[Expr], Callable[..., Array] | None] | None = None
    # Of an elementwise operation: `(result, *args, *attrs) -> slope` for each argument, or None where it is zero.
    partials: tuple[Callable[..., Operand] | None, ...] | None = None
    # Of any other: `(adjoint, node, position) -> the adjoint of that argument`.
    pullback: Callable[[Expr, Expr, int], Expr | None] | None = None
    # Or of several arguments at once: `(adjoint, node, positions, whether the adjoint may hold zeros)`.
    pullbacks: Callable[[Expr, Expr, Sequence[int], bool], Sequence[Expr]] | None = None
    # An equal expression in other operations, by which it is computed.
    expansion: Callable[[Expr], Expr] | None = None
    # `(node, other)`: the node as a part of another of its kind, if computing the other makes it needless.
    read_from: Callable[[Expr, Expr], Expr | None] | None = None

    # It mixes elements within this many last axes only, and broadcasts over the others.
    core_axes: int | None = None
    # Or else `(node, batches, count)` gives the node for a batch of some of its arguments, along a new first axis.
    batched: Callable[[Expr, Mapping[Expr, Expr], int], Expr] | None = None
    # It only rearranges the elements of its first argument.
    is_view: bool = False
    # The arguments in which it is linear, while those that are not added to them stay fixed.
    linear_in: tuple[int, ...] = ()
    # "kinked" is continuous, with jumps in the derivative.
    smoothness: Literal["smooth", "kinked", "jumps"] = "jumps"
    # For the search for modes: whether it turns where its argument is 0, does so and then levels off, or is periodic.
    profile: Literal["plain", "turn", "bump", "wave"] = "plain"
    # "closed" gives whole numbers if its arguments are whole.
    values: Literal["boolean", "integer", "closed", "real"] = "real"
    # From the ranges of the arguments, that of the result.
    bounds: Callable[..., Bounds] = lambda *_: ANYTHING
    # The range of its first argument outside which it may give NaN.
    domain: Bounds = ANYTHING
    # Of an increasing function. Past the function's range it gives the infinity on that side.
    inverse: Callable[[Array], Array] | None = None
    # In additions: for each element, or as a function of the whole node.
    cost: float | Callable[[Expr], float] = 1
    # Of a loop: the expressions that it computes at each step.
    body: Callable[[Expr], Sequence[Expr]] | None = None

    @property
    def is_elementwise(self) -> bool:
        return self.partials is not None


OPERATIONS: dict[str, Operation] = {}

# The functions behind Expr's methods, mostly by their NumPy names. They need Expr, so `numpy_names` fills this in.
FUNCTIONS: dict[str, Callable[..., Any]] = {}

_LEAF = Operation(tuple, np.asarray, smoothness="smooth", cost=0)
serials = itertools.count()


@cache
def _operations_of(functions: tuple[Callable[..., Expr], ...]) -> frozenset[Operation]:
    return frozenset(OPERATIONS[function.__name__] for function in functions)


def _binary(op: str, swap: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        return FUNCTIONS["apply"](op, other, self) if swap else FUNCTIONS["apply"](op, self, other)

    return method


def _numpy_counterpart(name: str) -> Callable[..., Expr]:
    if name not in FUNCTIONS:
        raise ModelError(
            f"NumPy's {name} does not work on expressions. Write it with integrand's functions, "
            "or apply it to the draws, post[x], after the fit."
        )
    return FUNCTIONS[name]


class Expr:
    """An array whose values depend on a model's unknowns.

    `Model.param` returns one, and so does any arithmetic on one. It has a fixed `shape`, and follows NumPy's
    arithmetic, comparisons, indexing and broadcasting. Combine events with `&`, `|` and `~`.

        >>> slope = m.param("slope", ig.Normal(0, 1), shape=3)
        >>> prediction = ig.exp(x @ slope)
        >>> m.fit().prob((slope[0] > 0) & (prediction.mean() < 2))
    """

    __slots__ = (
        "__weakref__", "args", "attrs", "bounds", "compact", "is_constant", "is_variable", "ndim", "op", "operation",
        "prepared", "serial", "shape", "size", "value",
    )  # fmt: skip
    __pandas_priority__ = 10_000  # so that `series * expression` comes here

    def __init__(self, op: str, args: tuple[Expr, ...], attrs: Attrs, shape: Shape, value: Array | None = None):
        self.op, self.args, self.attrs, self.shape = op, args, attrs, shape
        self.size, self.ndim, self.is_constant = math.prod(shape), len(shape), op == "constant"
        self.is_variable = op == "variable"  # an input itself, and not computed from any
        self.operation = OPERATIONS[op] if args else _LEAF  # what is known about the last step in computing this
        self.value: Any = value  # a constant's read-only array; otherwise None
        self.compact: Expr | None = None  # the smaller expression that this one merely broadcasts
        self.bounds: Bounds | None = None  # remembered by `facts.bounds`
        self.prepared: Any = None  # what evaluation remembers: a constant index's positions, or a loop's body
        self.serial = next(serials)

    @property
    def name(self) -> str:
        """The name of a variable."""
        return str(self.attrs[0])

    def applies(self, *functions: Callable[..., Expr]) -> bool:
        """Whether the last step in computing this is one of these functions, each of which must be one operation."""
        return self.operation in _operations_of(functions)

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swap=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swap=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swap=True)
    __pow__, __rpow__ = _binary("power"), _binary("power", swap=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swap=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swap=True)
    __hash__ = object.__hash__

    def __eq__(self, other: Operand) -> Expr:  # type: ignore[override]
        return FUNCTIONS["apply"]("equal", self, other)

    def __ne__(self, other: Operand) -> Expr:  # type: ignore[override]
        return FUNCTIONS["not_equal"](self, other)

    def __and__(self, other: Operand) -> Expr:
        return FUNCTIONS["bitwise_and"](self, other)

    def __rand__(self, other: Operand) -> Expr:
        return FUNCTIONS["bitwise_and"](other, self)

    def __or__(self, other: Operand) -> Expr:
        return FUNCTIONS["bitwise_or"](self, other)

    def __ror__(self, other: Operand) -> Expr:
        return FUNCTIONS["bitwise_or"](other, self)

    def __invert__(self) -> Expr:
        return FUNCTIONS["invert"](self)

    def __neg__(self) -> Expr:
        return FUNCTIONS["apply"]("negative", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return FUNCTIONS["abs"](self)

    def __floordiv__(self, other: Operand) -> Expr:
        return FUNCTIONS["floor_divide"](self, other)

    def __rfloordiv__(self, other: Operand) -> Expr:
        return FUNCTIONS["floor_divide"](other, self)

    def __mod__(self, other: Operand) -> Expr:
        return FUNCTIONS["remainder"](self, other)

    def __rmod__(self, other: Operand) -> Expr:
        return FUNCTIONS["remainder"](other, self)

    def __matmul__(self, other: Operand) -> Expr:
        return FUNCTIONS["matmul"](self, other)

    def __rmatmul__(self, other: Operand) -> Expr:
        return FUNCTIONS["matmul"](other, self)

    def __getitem__(self, key: object) -> Expr:
        return FUNCTIONS["getitem"](self, key)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self!r} is a scalar and has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return (self[i] for i in range(len(self)))

    @property
    def T(self) -> Expr:
        """The same elements with the axes reversed."""
        return FUNCTIONS["transpose"](self)

    def sum(self, axis: Axis = None, keepdims: bool = False) -> Expr:
        """The sum along an axis, or of all the elements."""
        return FUNCTIONS["sum"](self, axis, keepdims)

    def mean(self, axis: Axis = None, keepdims: bool = False) -> Expr:
        """The average along an axis, or of all the elements. For the posterior mean, use `post.mean(x)`."""
        return FUNCTIONS["mean"](self, axis, keepdims)

    def std(self, axis: Axis = None, ddof: int = 0, keepdims: bool = False) -> Expr:
        """The standard deviation of the elements, with the divisor n - ddof. For the posterior's, use `post.sd(x)`."""
        return FUNCTIONS["std"](self, axis, ddof, keepdims)

    def min(self, axis: Axis = None, keepdims: bool = False) -> Expr:
        """The smallest element along an axis, or of all."""
        return FUNCTIONS["min"](self, axis, keepdims)

    def max(self, axis: Axis = None, keepdims: bool = False) -> Expr:
        """The largest element along an axis, or of all."""
        return FUNCTIONS["max"](self, axis, keepdims)

    def all(self, axis: Axis = None) -> Expr:
        """The event that every element is true."""
        return FUNCTIONS["all"](self, axis)

    def any(self, axis: Axis = None) -> Expr:
        """The event that some element is true."""
        return FUNCTIONS["any"](self, axis)

    def cumsum(self, axis: int | None = None) -> Expr:
        """Running totals along an axis, or over the flattened array."""
        return FUNCTIONS["cumsum"](self, axis)

    def prod(self, axis: Axis = None, keepdims: bool = False) -> Expr:
        """The product along an axis, or of all the elements."""
        return FUNCTIONS["prod"](self, axis, keepdims)

    def cumprod(self, axis: int | None = None) -> Expr:
        """Running products along an axis, or over the flattened array."""
        return FUNCTIONS["cumprod"](self, axis)

    def reshape(self, *shape: int | Sequence[int]) -> Expr:
        """The same elements in another shape, in which one length may be -1."""
        return FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> Expr:
        """The elements as a vector, row after row."""
        return FUNCTIONS["reshape"](self, -1)

    def __bool__(self) -> bool:
        raise ModelError(
            f"{self!r} is an expression, so it is not true or false yet. Use ig.where(condition, a, b) in place of "
            "`if`, and &, | and ~ in place of `and`, `or` and `not`; write a < x < b as (a < x) & (x < b)."
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.value is None:
            raise ModelError(
                f"{self!r} depends on unknowns, so it cannot become a number or a NumPy array. Use integrand's "
                "functions (ig.exp, ig.stack([a, b]), ig.constant(array)[z]), or post[x] for draws after the fit. "
                "For a product with a data frame, write frame.to_numpy() @ x."
            )
        return np.array(self.value, dtype=dtype, copy=copy)

    def __float__(self) -> float:
        return float(self.__array__())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **options: object) -> Expr:
        if "out" in options:
            raise ModelError("A NumPy array cannot hold an expression. Write `x = x + ...` in place of `x += ...`.")
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _numpy_counterpart(name)(*args, **options)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], options: Mapping[str, object]
    ) -> Expr:
        return _numpy_counterpart(function.__name__)(*args, **options)

    def __repr__(self) -> str:
        return FUNCTIONS["describe"](self)

    def __reduce__(self) -> tuple[object, ...]:
        return FUNCTIONS["pickled"](self)


Operand = Expr | ArrayLike | Sequence["Operand"]  # numbers, an expression, or lists of them

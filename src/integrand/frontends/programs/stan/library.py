"""Stan's functions of arrays, and the table of all its functions but the distributions and solvers.

Each is written for a batch, so it counts axes from the end.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from .... import graph as g
from ....graph import Expr, Shape
from ..arrays import check_size
from ..functions import COMPARISONS
from . import matrices, processes, scalars
from .operators import OPERATORS, operate, product, shared, transpose
from .signatures import INTS, REALS, Function, each, either, need, typed
from .tree import Type
from .values import INT, MATRIX, REAL, ROW_VECTOR, VECTOR, UnsupportedError, Value, integer, joined


def _reduction(function: Callable[[Expr], Expr], empty: float | None = None, keeps_integers: bool = False) -> Function:
    def call(*values: Value) -> Value:
        need(len(values) == 1 and values[0].rank)
        (value,) = values
        need(value.x.size or empty is not None)
        x = function(value.flat) if value.x.size else g.wrap(empty)
        return Value(x, INT if keeps_integers and value.type.kind == "int" else REAL)

    return call


def _paired(a: Expr, b: Expr, rank: int = 1) -> Expr:
    need(a.shape[-rank:] == b.shape[-rank:])
    return a * b


def _gap(a: Expr, b: Expr) -> Expr:
    need(a.shape[-1] == b.shape[-1])
    return g.square(a - b).sum(-1)


# Building and reshaping.


def _listed(*values: Value, is_array: bool) -> Value:
    if not values:
        need(not is_array)
        return Value(g.wrap(np.zeros(0)), ROW_VECTOR)
    type_ = next((value.type for value in values if value.type.kind != "int"), values[0].type)
    need(all(type_.accepts(value.type) for value in values) and (is_array or type_ in (INT, REAL, ROW_VECTOR)))
    result = type_._replace(arrays=type_.arrays + 1) if is_array else MATRIX if type_.rank else ROW_VECTOR
    return Value(joined(values, -result.rank, is_new=True), result)


def _repeated(value: Value, shape: Shape) -> Expr:
    check_size(math.prod(max(n, 1) for n in shape) * value.x.size, "The elements of this result number")
    return g.broadcast_to(value.padded(len(shape)), value.batch_shape + shape + value.shape)


def _rep_array(value: Value, *counts: Value) -> Value:
    need(counts)
    type_ = value.type._replace(arrays=value.type.arrays + len(counts))
    return Value(_repeated(value, tuple(count.size() for count in counts)), type_)


def _by_column(value: Value) -> Expr:
    return (transpose(value) if value.type == MATRIX else value).flat


def to_vector(value: Value) -> Value:
    need(value.rank == 1 or value.type == MATRIX)
    return Value(_by_column(value), VECTOR, source=value.source if value.rank == 1 else None)


def _as_matrix(value: Value) -> Shape:
    """The numbers of rows and of columns."""
    need(value.type in (VECTOR, ROW_VECTOR, MATRIX))
    return (1, *value.shape) if value.type == ROW_VECTOR else (*value.shape, 1)[:2]


def _to_matrix(value: Value, *numbers: Value) -> Value:
    need(len(numbers) in (0, 2, 3) and value.rank in (1, 2))
    if not numbers:
        need(value.rank == 1 or value.type.kind != "vector")
        return Value(value.x if value.rank == 2 else value.x.reshape(value.batch_shape + _as_matrix(value)), MATRIX)
    rows, columns, *order = (number.size() for number in numbers)
    need(rows * columns == math.prod(value.shape))
    if order == [0]:
        return Value(_by_column(value).reshape((*value.batch_shape, rows, columns)), MATRIX)
    return Value(g.swap(_by_column(value).reshape((*value.batch_shape, columns, rows))), MATRIX)


def _append_row(a: Value, b: Value) -> Value:
    is_vector = all(value.type in (INT, REAL, VECTOR) for value in (a, b))
    need(is_vector or all(value.type in (ROW_VECTOR, MATRIX) for value in (a, b)))
    type_ = VECTOR if is_vector else MATRIX
    parts = [x if x.type == type_ else Value(x.x.reshape((*x.batch_shape, 1, *x.shape)), type_) for x in (a, b)]
    return Value(joined(parts, -type_.rank), type_)


def _append_col(a: Value, b: Value) -> Value:
    return transpose(_append_row(*(transpose(value) if value.rank else value for value in (a, b))))


def _append_array(a: Value, b: Value) -> Value:
    need(a.type.arrays and (a.type.accepts(b.type) or b.type.accepts(a.type)))
    return Value(joined([a, b], -a.rank), a.type if a.type.accepts(b.type) else b.type)


def _reverse(value: Value) -> Value:
    need(value.rank and value.type != MATRIX)
    return Value(value.x[(..., slice(None, None, -1), *[slice(None)] * (value.rank - 1))], value.type)


def _one_hot(count: int, k: Expr) -> Expr:
    need(not k.is_constant or 1 <= k.value.min() <= k.value.max() <= count)
    return g.where(k[..., None] == np.arange(1, count + 1), 1, 0)


def _linspaced(count: int, low: Expr, high: Expr) -> Expr:
    return low[..., None] + (high - low)[..., None] * (np.linspace(0, 1, count) if count != 1 else np.ones(1))


def _linspaced_integers(count: int, low: Expr, high: Expr) -> Expr:
    x = _linspaced(count, low, high)
    if not x.is_constant or not np.allclose(x.value, np.rint(x.value), rtol=0):
        raise UnsupportedError("linspaced_int_array is supported only where the steps are whole.")
    return g.floor(x + 0.5)


def _sorted(name: str, sign: int, x: Expr) -> Expr:
    result = shared(name, Value(sign * x, VECTOR)) if x.size else x
    return sign * result if name == "sort" else result


def _quantile(x: Expr, level: Expr) -> Expr:
    """R's type 7, with the levels along a last axis."""
    need(x.size and (not level.is_constant or np.all((level.value >= 0) & (level.value <= 1))))
    distance = g.abs(level[..., None] * (x.shape[-1] - 1) - np.arange(x.shape[-1]))
    return (g.maximum(1 - distance, 0) * _sorted("sort", 1, x)[..., None, :]).sum(-1)


_NAMED_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "modulus": "%", "elt_multiply": ".*",
    "elt_divide": "./", "mdivide_left": "\\", "mdivide_left_spd": "\\", "mdivide_right": "/", "mdivide_right_spd": "/",
    "logical_lt": "<", "logical_lte": "<=", "logical_gt": ">", "logical_gte": ">=", "logical_eq": "==",
    "logical_neq": "!=",
}  # fmt: skip
_FLAT = {"vector": "vector", "row_vector": "row", "array": "reals", "int_array": "ints"}

SIZES: dict[str, Function] = {
    "rows": lambda x: integer(_as_matrix(x)[0]),
    "cols": lambda x: integer(_as_matrix(x)[1]),
    "size": lambda x: integer(x.shape[0] if x.type.arrays else math.prod(x.shape)),
    "num_elements": lambda x: integer(math.prod(x.shape)),
    "dims": lambda x: Value(g.wrap(np.array(x.shape)), INTS),
}

FUNCTIONS: dict[str, Function] = {
    **SIZES,
    **matrices.FUNCTIONS,
    **processes.FUNCTIONS,
    **{name: each(function) for name, function in scalars.UNARY.items()},
    **{name: each(function, 2) for name, function in scalars.BINARY.items()},
    **{name: each(function, 3) for name, function in scalars.TERNARY.items()},
    **{name: each(function, arity, is_whole=True) for name, (function, arity) in scalars.WHOLE.items()},
    **{name: OPERATORS[symbol] for name, symbol in _NAMED_OPERATORS.items()},
    "plus": OPERATORS["unary +"],
    "logical_negation": OPERATORS["unary !"],
    "logical_and": lambda a, b: Value(a.event() & b.event(), INT),
    "logical_or": lambda a, b: Value(a.event() | b.event(), INT),
    "minus": OPERATORS["unary -"],
    "transpose": transpose,
    "abs": each(g.abs, keeps_integers=True),
    # Reductions.
    "sum": _reduction(lambda x: x.sum(-1), 0, keeps_integers=True),
    "prod": _reduction(lambda x: x.prod(-1), 1, keeps_integers=True),
    "max": either(each(g.maximum, 2, keeps_integers=True), _reduction(lambda x: x.max(-1), -np.inf, True)),
    "min": either(each(g.minimum, 2, keeps_integers=True), _reduction(lambda x: x.min(-1), np.inf, True)),
    "mean": _reduction(lambda x: x.mean(-1)),
    "variance": _reduction(lambda x: g.var(x, -1, ddof=int(x.shape[-1] > 1))),
    "sd": _reduction(lambda x: g.std(x, -1, ddof=int(x.shape[-1] > 1))),
    "log_sum_exp": either(each(g.logaddexp, 2), _reduction(lambda x: g.logsumexp(x, -1), -np.inf)),
    "dot_self": _reduction(lambda x: g.square(x).sum(-1), 0),
    "norm1": _reduction(lambda x: g.abs(x).sum(-1), 0),
    "norm2": _reduction(lambda x: g.sqrt(g.square(x).sum(-1)), 0),
    "dot_product": lambda a, b: product(transpose(to_vector(a)), to_vector(b)),
    "distance": typed("1d 1d -> real", lambda a, b: g.sqrt(_gap(a, b))),
    "squared_distance": either(typed("1d 1d -> real", _gap), typed("real real -> real", lambda a, b: g.square(a - b))),
    "rows_dot_product": either(
        typed("matrix matrix -> vector", lambda a, b: _paired(a, b, 2).sum(-1)),
        typed("vector vector -> vector", _paired),
        typed("row row -> vector", lambda a, b: _paired(a, b).sum(-1, keepdims=True)),
    ),
    "columns_dot_product": lambda a, b: transpose(FUNCTIONS["rows_dot_product"](transpose(a), transpose(b))),
    "rows_dot_self": lambda a: FUNCTIONS["rows_dot_product"](a, a),
    "columns_dot_self": lambda a: FUNCTIONS["columns_dot_product"](a, a),
    "quantile": either(
        typed("1d real -> real", lambda x, level: _quantile(x, level[..., None])[..., 0]),
        typed("1d reals -> reals", _quantile),
    ),
    # Along a vector.
    "cumulative_sum": typed("1d -> same", lambda x: x.cumsum(-1)),
    "softmax": typed("1d -> same", lambda x: g.softmax(x) if x.size else x),
    "log_softmax": typed("1d -> same", lambda x: x - g.logsumexp(x, -1, keepdims=True) if x.size else x),
    "sort_asc": typed("1d -> same", partial(_sorted, "sort", 1)),
    "sort_desc": typed("1d -> same", partial(_sorted, "sort", -1)),
    "sort_indices_asc": typed("1d -> ints", partial(_sorted, "order", 1)),
    "sort_indices_desc": typed("1d -> ints", partial(_sorted, "order", -1)),
    "rank": typed("1d int -> int", lambda x, k: (x < (x * _one_hot(x.shape[-1], k)).sum(-1, keepdims=True)).sum(-1)),
    "reverse": _reverse,
    # Building and reshaping.
    "{}": partial(_listed, is_array=True),
    "[]": partial(_listed, is_array=False),
    "rep_array": _rep_array,
    "rep_vector": typed("real size -> vector", lambda x, n: _repeated(Value(x, REAL), (n,))),
    "rep_row_vector": typed("real size -> row", lambda x, n: _repeated(Value(x, REAL), (n,))),
    "rep_matrix": either(
        typed("real size size -> matrix", lambda x, m, n: _repeated(Value(x, REAL), (m, n))),
        typed("vector size -> matrix", lambda x, n: g.broadcast_to(x[..., None], (*x.shape, n))),
        typed("row size -> matrix", lambda x, m: _repeated(Value(x, VECTOR), (m,))),
    ),
    **{f"zeros_{name}": typed(f"size -> {type_}", np.zeros) for name, type_ in _FLAT.items()},
    **{f"ones_{name}": typed(f"size -> {type_}", np.ones) for name, type_ in _FLAT.items()},
    **{f"one_hot_{name}": typed(f"size int -> {type_}", _one_hot) for name, type_ in _FLAT.items()},
    **{f"linspaced_{name}": typed(f"size real real -> {type_}", _linspaced) for name, type_ in _FLAT.items()},
    "linspaced_int_array": typed("size int int -> ints", _linspaced_integers),
    "uniform_simplex": typed("size -> vector", lambda n: np.ones(n) / n),
    "to_vector": to_vector,
    "to_row_vector": lambda x: transpose(to_vector(x)),
    "to_matrix": _to_matrix,
    "to_array_1d": lambda x: Value(_by_column(x), INTS if x.type.kind == "int" else REALS),
    "to_array_2d": lambda x: Value(_to_matrix(x).x, Type("real", 2)),
    "append_row": _append_row,
    "append_col": _append_col,
    "append_array": _append_array,
}
for _name, _number in scalars.CONSTANTS.items():  # log2 and log10 are functions too
    _constant = typed("-> real", partial(g.wrap, _number))
    FUNCTIONS[_name] = either(_constant, FUNCTIONS[_name]) if _name in FUNCTIONS else _constant

# Functions that are subscripts. From the shape and the other arguments, each gives for each axis an index, a start
# with a length, or None for all.
SLICES: dict[str, Callable[..., list[Value | tuple[Value, Value] | None]]] = {
    "head": lambda shape, n: [(integer(1), n)],
    "tail": lambda shape, n: [(operate("-", integer(sum(shape[:1]) + 1), n), n)],
    "segment": lambda shape, i, n: [(i, n)],
    "row": lambda shape, i: [i],
    "col": lambda shape, j: [None, j],
    "block": lambda shape, i, j, m, n: [(i, m), (j, n)],
    "sub_col": lambda shape, i, j, n: [(i, n), j],
    "sub_row": lambda shape, i, j, n: [i, (j, n)],
}

# Stan has these. They are refused only where they are run, so that one in generated quantities does not stop a fit.
LEFT_OUT = re.compile(r"(dae|laplace|yule_simon|lkj_cov|hypergeometric|bessel|inv_inc_beta|wiener_lc\w+)(_\w+)?")

GIVES_INTEGERS = {
    *SIZES, *scalars.WHOLE, *COMPARISONS, "&&", "||", "unary !", "rank", "sort_indices_asc", "sort_indices_desc",
    "csr_extract_v", "csr_extract_u", *(name for name in FUNCTIONS if "_int_array" in name or "logical_" in name),
}  # fmt: skip
KEEPS_INTEGERS = {
    "+", "-", "*", "/", "%", "%/%", ".*", "./", "unary -", "unary +", "?:", "{}", "abs", "sum", "prod", "max", "min",
    "add", "subtract", "multiply", "divide", "modulus", "plus", "minus", "cumulative_sum", "sort_asc",
    "sort_desc", "reverse", "rep_array", "to_array_1d", "append_array", "head", "tail", "segment",
}  # fmt: skip

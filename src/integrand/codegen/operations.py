"""The native form of each elementwise operation, as a function of its attributes and its arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ..graph.expr import Attrs
from ..graph.special import STIRLING_FROM
from . import elementary, incomplete, special
from .elementary import libm
from .ir import Value, select

SCALAR_ONLY: dict[str, Callable[..., Value]] = {
    **{name: libm(name) for name in ("tan", "sinh", "cosh")},
    **{f"arc{name}": libm(f"a{name}") for name in ("sin", "cos", "tan", "tan2")},
    "log_bessel_k": special.log_bessel_k,
    "log_bessel_i0": special.log_bessel_i0,
    "bessel_ratio": special.bessel_ratio,
}

NATIVE: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "weigh": lambda weight, x: select(weight.as_truth(), weight * x, 0),
    "divide": operator.truediv,
    "divide_exactly": operator.truediv,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "abs": abs,
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    "floor": lambda x: x.intrinsic("floor"),
    "minimum": elementary.minimum,
    "maximum": elementary.maximum,
    "where": lambda condition, a, b: select(condition.as_truth(), a, b),
    "less": lambda a, b: (a < b).as_number(),
    "less_equal": lambda a, b: (a <= b).as_number(),
    "equal": lambda a, b: a.equals(b).as_number(),
    "within": lambda index, length: ((index >= 0) & (index < length)).as_number(),
    "logical_and": lambda a, b: (a.as_truth() & b.as_truth()).as_number(),
    "logical_or": lambda a, b: (a.as_truth() | b.as_truth()).as_number(),
    "logical_not": lambda x: (~x.as_truth()).as_number(),
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "power": elementary.power,
    "log1p": elementary.log1p,
    "log1p_square": special.log1p_square,
    "log1mexp": elementary.log1mexp,
    "expit": elementary.expit,
    "log_expit": elementary.log_expit,
    "tanh": elementary.tanh,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "normal_cdf": special.normal_cdf,
    "log_normal_cdf": special.log_normal_cdf,
    "inverse_mills": special.inverse_mills,
    "lgamma": special.lgamma,
    "log_choose": special.log_choose,
    "polygamma": lambda order, x: special.digamma(x),
    "stirling": special.stirling,
    "log_gamma_tail": incomplete.log_gamma_tail,
    "log_beta_tail": incomplete.log_beta_tail,
    **SCALAR_ONLY,
}

HIGHEST_ORDER = {"polygamma": 0, "stirling": 1}

# These take a slow branch if any lane is extreme, so lanes past the end of a row get this value for each argument.
HARMLESS_ARGUMENT = dict.fromkeys(("lgamma", "polygamma", "stirling"), STIRLING_FROM)
HARMLESS_ARGUMENT |= dict.fromkeys(("log_gamma_tail", "log_beta_tail", "sin", "cos"), 0.1)

# These do most of their work in common, as long as they are in one loop.
SHARING_WORK = frozenset(("expit", "log_expit", "normal_cdf", "log_normal_cdf", "inverse_mills", "sin", "cos"))


def is_native(op: str, attrs: Attrs) -> bool:
    return op in NATIVE and (op not in HIGHEST_ORDER or attrs[0] <= HIGHEST_ORDER[op])

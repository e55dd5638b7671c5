"""Immutable array expressions with static shapes: building, simplifying, differentiating and evaluating them.

Use it as a namespace, as with NumPy: `from .. import graph as g`, then `g.log(x)`.
"""

# ruff: noqa: F401, I001

from . import simplify, guards, numpy_names, special, structural
from .arrays import (
    all, any, argmax, argmin, broadcast_to, concatenate, cumsum, diff, logsumexp, max, mean, min, moveaxis, positions,
    prod, rank, reshape, scatter, softmax, stack, std, subscripts, sum, sum_to, take, transpose, var,
)  # fmt: skip
from .batching import at_each
from .derivatives import directional, gradient, hessian
from .elementwise import (
    abs, add, arccos, arcsin, arctan, arctan2, broadcast_shapes, clip, cos, cosh, divide, equal, exp, expit, expm1,
    fixed, floor, inverse_mills, less, less_equal, lgamma, log, log1mexp, log1p, log_beta, log_beta_tail, log_choose,
    log_expit, log_gamma_tail, log_normal_cdf, log_rising, logaddexp, logical_and, logical_not, logical_or, logit,
    maximum, minimum, multiply, negative, normal_cdf, polygamma, power, sign, sin, sinh, softplus, sqrt, square,
    stirling, bessel_k, log_bessel_i0, log_bessel_k, subtract, tan, tanh, weigh, where, xlogy,
)  # fmt: skip
from .evaluation import Evaluator, check_batch, evaluate, evaluate_at, use_compiler
from .expr import OPERATIONS, Array, Axis, Expr, Operand, Shape
from .facts import bounds, cost, kind, work
from .indexing import index
from .matrices import (
    cholesky, diag, diagonal, from_cholesky, inv, kron, lower, matmul, outer, solve, solve_triangular, swap,
)  # fmt: skip
from .node import (
    apply, constant, dependents, expanded, holds_expression, merged, substitute, to_floats, variable, variables, walk,
    wrap,
)  # fmt: skip
from .ode import solve_ode
from .patterns import (
    constant_exponent, guard, has_jumps, inverted, is_broadcast, is_fixed_view, is_smooth, mentions,
    selected_arguments, under_views,
)  # fmt: skip
from .records import describe, from_records, to_records
from .scan import cumprod, scan
from .spectral import eigh, expm

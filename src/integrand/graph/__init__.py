"""Immutable array expressions with static shapes: building, simplifying, differentiating and evaluating them.

Use it as a namespace, as with NumPy: `from .. import graph as g`, then `g.log(x)`.
"""

# ruff: noqa: F401, I001

from . import simplify, guards, special, structural
from .arrays import (
    all, any, argmax, argmin, broadcast_to, concatenate, cumsum, diff, logsumexp, max, mean, min, moveaxis, positions,
    rank, reshape, scatter, softmax, stack, std, sum, sum_to, take, transpose, var,
)  # fmt: skip
from .derivatives import directional, gradient, hessian
from .elementwise import (
    abs, arccos, arcsin, arctan, arctan2, broadcast_shapes, clip, cos, cosh, exp, expit, expm1, fixed, floor,
    inverse_mills, lgamma, log, log1mexp, log1p, log_beta, log_beta_tail, log_expit, log_gamma_tail, log_normal_cdf,
    log_rising, logaddexp, logit, maximum, minimum, normal_cdf, polygamma, sign, sin, sinh, softplus, sqrt, square,
    stirling, tan, tanh, weigh, where, xlogy,
)  # fmt: skip
from .evaluation import Evaluator, check_batch, evaluate, evaluate_at
from .facts import VIEWS, bounds, kind
from .indexing import index
from .matrices import (
    cholesky, diag, diagonal, from_cholesky, inv, lower, matmul, outer, solve, solve_triangular, swap,
)  # fmt: skip
from .node import (
    OPERATIONS, Array, Expr, Shape, apply, constant, dependents, holds_expression, substitute, to_floats, variable,
    variables, walk, work, wrap,
)  # fmt: skip
from .numpy_names import numpy_counterpart
from .records import describe, from_records, to_records

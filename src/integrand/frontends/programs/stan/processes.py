"""Stan's functions for Gaussian processes, mixtures and hidden Markov models."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from .... import graph as g
from ....distributions.correlation import matern_correlation
from ....graph import Expr
from ..arrays import check_size
from .signatures import Function, either, need, typed
from .values import MATRIX, REAL, Value


def _points(values: tuple[Value, ...], settings: int) -> tuple[Expr, Expr]:
    """The two sets of points, which are the same if one is given, shaped to broadcast into pairs of coordinates."""
    need(len(values) - settings in (1, 2) and all(x.type.arrays == 1 and x.rank < 3 for x in values[:-settings]))
    a, b = (x.x if x.rank == 2 else x.x[..., None] for x in (values[0], values[-settings - 1]))
    need(a.shape[-1] == b.shape[-1])
    check_size(a.size * b.shape[-2], "The elements of this covariance number")
    return a[..., :, None, :], b[..., None, :, :]


def _distance(squares: Expr) -> Expr:
    return g.sqrt(squares) if squares.is_constant else g.where(squares > 0, g.sqrt(squares), 0)


def _stationary(nu: float, *values: Value) -> Value:
    (a, b), (sd, length) = _points(values, 2), values[-2:]
    need(not sd.rank and length.shape in ((), a.shape[-1:]))
    if length.rank:
        distance = _distance(g.square((a - b) / length.padded(2)).sum(-1))
    else:
        distance = _distance(g.square(a - b).sum(-1)) / length.padded(2)
    return Value(g.square(sd.padded(2)) * matern_correlation(distance, g.wrap(nu)), MATRIX)


def _periodic(*values: Value) -> Value:
    a, b = _points(values, 3)
    need(not any(value.rank for value in values[-3:]))
    sd, length, period = (value.padded(2) for value in values[-3:])
    angle = math.pi * _distance(g.square(a - b).sum(-1)) / period
    return Value(g.square(sd) * g.exp(-2 * g.square(g.sin(angle) / length)), MATRIX)


def _dot_product_kernel(*values: Value) -> Value:
    a, b = _points(values, 1)
    need(not values[-1].rank)
    return Value(g.square(values[-1].padded(2)) + (a * b).sum(-1), MATRIX)


def _log_mix_many(*values: Value) -> Value:
    need(len(values) == 2)
    weights, densities = values
    need(weights.rank == 1 and densities.rank in (1, 2) and densities.shape[-1:] == weights.shape)
    each_row = g.logsumexp(g.log(weights.padded(densities.rank - 1)) + densities.x, -1)
    return Value(each_row.sum(-1) if densities.rank == 2 else each_row, REAL)


def _hidden_markov(log_emissions: Expr, transition: Expr, initial: Expr, gives_states: bool) -> Expr:
    """The forward algorithm on logs, and for the states the backward one too."""
    need(log_emissions.shape[-2] == transition.shape[-1] == initial.shape[-1] and log_emissions.size)
    first, log_moves = g.log(initial) + log_emissions[..., 0], g.log(transition)
    first = g.broadcast_to(first, g.broadcast_shapes(first.shape, transition.shape[:-1]))
    rows = g.moveaxis(log_emissions, -1, 0)[1:]
    forward = g.scan(lambda state, row: g.logsumexp(state[..., None] + log_moves, -2) + row, first, rows)
    forward = g.concatenate([first[None], forward])
    if not gives_states:
        return g.logsumexp(forward[-1], -1)
    last = g.wrap(np.zeros(first.shape))
    backward = g.scan(lambda s, row: g.logsumexp(log_moves + (s + row)[..., None, :], -1), last, rows, reverse=True)
    return g.moveaxis(g.softmax(forward + g.concatenate([backward, last[None]])), 0, -1)


FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("gp_exp_quad_cov", "cov_exp_quad"), partial(_stationary, math.inf)),
    "gp_exponential_cov": partial(_stationary, 0.5),
    "gp_matern32_cov": partial(_stationary, 1.5),
    "gp_matern52_cov": partial(_stationary, 2.5),
    "gp_periodic_cov": _periodic,
    "gp_dot_prod_cov": _dot_product_kernel,
    "log_mix": either(
        typed("real real real -> real", lambda p, a, b: g.logaddexp(g.log(p) + a, g.log1p(-p) + b)),
        _log_mix_many,
    ),
    "hmm_marginal": typed("matrix square vector -> real", partial(_hidden_markov, gives_states=False)),
    "hmm_hidden_state_prob": typed("matrix square vector -> matrix", partial(_hidden_markov, gives_states=True)),
}

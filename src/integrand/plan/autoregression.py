"""A chain that is written step by step, x[t] ~ Normal(c[t] + Σ rho[k] x[t - k], sd), seen as a Markov field.

The density is the same. A sampler can then centre each wavelet of the chain as far as the data allow, where the values
themselves would leave it a funnel in sd, as in stochastic volatility.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..distributions.domains import POSITIVE, VECTOR
from ..distributions.fields import LENGTH, Terms
from ..graph import Expr
from ..graph.affine import Entries, TooLarge, affine_subset, coefficients, offsets
from ..graph.special import LOG_SQRT_2PI
from ..ir.problem import Factor, Problem, total
from ..linalg import Lifting, chain_lifting

MAX_LAG = 4
BUDGET = 200  # coefficients to trace for each element; a dense recursion has far more


class Autoregression(d.MarkovField):
    """u[t] = Σ rho[k] u[t - k - 1] + Normal(0, sd) from a start at 0, about a path `mean`; stationary or not."""

    domains = {"n": LENGTH, "mean": VECTOR, "rho": VECTOR, "sd": POSITIVE}

    @property
    def _weights(self) -> list[Expr]:
        """Of u[t], u[t - 1] and so on, in the innovation."""
        rho = self.params["rho"]
        return [g.wrap(1), *(-rho[..., k] for k in range(rho.shape[-1]))]

    def standard_residuals(self, u: Expr) -> tuple[Expr, float]:
        lagged = [
            weight[..., None] * g.concatenate([np.zeros((*u.shape[:-1], lag)), u[..., :-lag]], -1)
            for lag, weight in enumerate(self._weights[1:], 1)
        ]
        return total([u, *lagged]), -self.length * LOG_SQRT_2PI

    def precision(self) -> Terms:
        from scipy import sparse

        shifts = [(weight, sparse.eye_array(self.length, k=-lag).tocsr()) for lag, weight in enumerate(self._weights)]
        return [(a * b, first.T @ second) for a, first in shifts for b, second in shifts]

    def lifting(self) -> Lifting:
        rho = self.params["rho"]
        is_smooth = rho.is_constant and rho.shape[-1] == 2 and np.all(rho.value == (2, -1))
        return chain_lifting(self.length, 2 if is_smooth else 1)


def with_autoregressions(problem: Problem) -> Problem:
    """The same problem, in which each such chain along the last axis has a field for its prior."""
    factors = [replace(f, distribution=field) if (field := _as_field(problem, f)) else f for f in problem.factors]
    return problem if problem.factors.keys() == set(factors) else Problem(problem.unknowns.values(), factors)


def _as_field(problem: Problem, factor: Factor) -> Autoregression | None:
    x, family = factor.value, factor.distribution
    if type(family) is not d.Normal or factor.weight is not None or x not in factor.parameter_variables:
        return None
    mean, sd = g.broadcast_to(family.params["mean"], x.shape), family.params["sd"]
    places = {y: place for place, y in enumerate(problem.unknowns)}
    is_ready = all(places[y] <= places[x] for y in factor.parameter_variables)  # coordinates are built in this order
    if not (is_ready and x.shape and x.shape[-1] > 2 * MAX_LAG and problem.unknowns[x].is_real):
        return None
    if sd.shape[-1:] not in ((), (1,)) or x in set(g.variables(sd)) or not affine_subset([mean], [x]):
        return None
    try:
        (parts,) = coefficients([mean], [x], BUDGET * (x.size + 1000))
    except TooLarge:
        return None
    if not (rho := _lag_coefficients(parts, x.shape)):
        return None
    (shift,) = offsets([mean], {x: np.zeros(x.shape)})
    params = {"n": g.wrap(x.shape[-1]), "mean": _path(shift, rho), "rho": g.stack(rho, -1)}
    return Autoregression.unchecked(params | {"sd": sd.reshape(sd.shape[:-1])})


def _lag_coefficients(parts: list[Entries], shape: g.Shape) -> list[Expr]:
    """Those of lags 1, 2 and so on, for each chain. None of them, unless each is the same at every step."""
    terms: list[list[Expr]] = [[] for _ in range(MAX_LAG)]
    places = np.arange(np.prod(shape)).reshape(-1, shape[-1])
    for part in parts:
        lags = part.rows - part.columns
        for lag in np.unique(lags):
            own = np.flatnonzero(lags == lag)
            own, steps = own[np.argsort(part.rows[own], kind="stable")], places[:, lag:]
            repeats = len(own) // max(steps.size, 1)
            if not 1 <= lag <= MAX_LAG or not np.array_equal(part.rows[own], steps.repeat(repeats)):
                return []
            for table in np.moveaxis(own.reshape(*steps.shape, repeats), -1, 0):
                described = [part.values.base, *(power.which for power in part.values.powers)]
                if any(np.ptp(numbers[table], axis=1).any() for numbers in described):
                    return []
                terms[lag - 1].append(part.values.at(table[:, 0]).expression().reshape(shape[:-1]))
    longest = max((lag for lag, found in enumerate(terms, 1) if found), default=0)
    return [g.broadcast_to(total(found), shape[:-1]) for found in terms[:longest]]


def _path(shift: Expr, rho: list[Expr]) -> Expr:
    """The chain without its innovations."""

    def step(earlier: tuple[Expr, ...], row: Expr) -> tuple[Expr, ...]:
        return row + total(weight * x for weight, x in zip(rho, earlier, strict=True)), *earlier[:-1]

    start = g.wrap(np.zeros(shift.shape[:-1]))
    return g.moveaxis(g.scan(step, (start,) * len(rho), g.moveaxis(shift, -1, 0))[0], 0, -1)

"""Families of vectors."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import ModelError, require
from .base import Distribution, LocationScale, plain
from .domains import (
    COUNT,
    COVARIANCE,
    DIMENSION,
    NONNEGATIVE_VECTOR,
    POSITIVE,
    POSITIVE_VECTOR,
    SIMPLEX,
    VECTOR,
    Domain,
    check_sums,
)
from .formulas import LOG_2PI, NAN, Moments, Value, log_det
from .real import log_t_peak, t_stretch
from .supports import LINE, Counts, Simplex, Sticks
from .tails import POINT_MASS, Tails, normal_tail, power_tail
from .variates import log_dirichlet_draws, multinomial_draws

MAX_STICKS = 1000
FAR_RESIDUAL = 1e100  # a larger one is scaled down to this before it is squared


class Vector(Distribution):
    """The last parameter's last axis gives the length."""

    @property
    def event_shape(self) -> Shape:
        return list(self.params.values())[-1].shape[-1:]


class Dirichlet(Vector):
    """p(x) ∝ ∏ x[k]^(alpha[k] - 1) on probability vectors. It is improper if an `alpha` is the number 0.

    >>> ig.Dirichlet([1, 1, 2]).mean()
    array([0.25, 0.25, 0.5 ])
    """

    domains = {"alpha": NONNEGATIVE_VECTOR}
    support = Simplex()

    def __init__(self, alpha: Value) -> None:
        super().__init__(alpha)

    @cached_property
    def is_proper(self) -> bool:
        alpha = self.params["alpha"]
        return not (alpha.is_constant and (alpha.value == 0).any())

    def _agree(self, alpha: Expr) -> Value:
        return (alpha > 0).all(-1) if self.is_proper else True

    def _log_density(self, x: Expr, alpha: Expr) -> Expr:
        normaliser = g.lgamma(alpha).sum(-1) - g.lgamma(alpha.sum(-1))
        return g.xlogy(alpha - 1, x).sum(-1) - g.where(self.is_proper or (alpha > 0).all(-1), normaliser, 0)

    def _tails(self, alpha: Expr) -> Tails:
        return power_tail(alpha), power_tail(alpha.sum(-1, keepdims=True) - alpha)

    def _moments(self, alpha: Expr) -> Moments:
        total = alpha.sum(-1, keepdims=True)
        return alpha / total, alpha / total * (total - alpha) / total / (total + 1)

    def _draw(self, rng: Generator, size: Shape, alpha: Array) -> Array:
        return np.exp(self.draw_log(rng, size))

    def draw_log(self, rng: Generator, size: Shape) -> Array:
        """The logs of draws, for valid constant parameters. They are finite even where the draws underflow."""
        return log_dirichlet_draws(rng, self.alpha, size)

    def _check_data(self, name: str, values: Array) -> None:
        remedy = "If these are shares of a known total, observe the counts with Multinomial or DirichletMultinomial."
        require(~(values <= 0), name, values, "Dirichlet needs shares above 0", remedy)
        check_sums(name, values, self.family)


class StickBreaking(Distribution):
    """The weights of a Dirichlet process, truncated at `k`. The smaller the `concentration`, the fewer are large.

    Each weight but the last is a Beta(1, concentration) share of what the earlier ones left, and the last is the rest.

    >>> ig.StickBreaking(1, 3).mean().round(9)
    array([0.5 , 0.25, 0.25])
    """

    domains = {"concentration": POSITIVE, "k": DIMENSION}
    support = Sticks()

    def __init__(self, concentration: Value, k: int) -> None:
        super().__init__(concentration, k)

    def _check(self, concentration: Expr, k: Expr) -> None:
        if k.shape or not k.is_constant or not 2 <= k.value <= MAX_STICKS:
            raise ModelError(f"k is {k!r}, but StickBreaking needs one known number of weights, 2 to {MAX_STICKS:,}.")

    @property
    def event_shape(self) -> Shape:
        return (int(self.k),)

    def _log_density(self, x: Expr, concentration: Expr, k: Expr) -> Expr:
        logs, is_later = g.log(x), np.tri(x.shape[-1]).T[1:-1]
        log_left = g.logsumexp(g.where(is_later, logs[..., None, :], -np.inf), -1)  # in logs, as late weights underflow
        return (k - 1) * g.log(concentration) + g.weigh(concentration - 1, logs[..., -1]) - log_left.sum(-1)

    def _tails(self, concentration: Expr, k: Expr) -> Tails:
        """A weight is near 0 if its share or any earlier remainder is, and near 1 if its share and all those are."""
        place, a = np.arange(self.event_shape[0]), concentration[..., None]
        is_last = place == place[-1]
        lower = g.where(is_last, a, g.where(place == 0, 1, g.minimum(a, 1)))
        return power_tail(lower), power_tail(place + g.where(is_last, 0, a))

    def _moments(self, concentration: Expr, k: Expr) -> Moments:
        place, a = np.arange(self.event_shape[0]), concentration[..., None]
        mean = (a / (a + 1)) ** place * g.where(place == place[-1], 1, 1 / (a + 1))
        square = (a / (a + 2)) ** place * g.where(place == place[-1], 1, 2 / ((a + 1) * (a + 2)))
        return mean, square - g.square(mean)

    def _draw(self, rng: Generator, size: Shape, concentration: Array, k: Array) -> Array:
        log_kept = -rng.standard_exponential((*size, int(k) - 1)) / concentration[..., None]
        log_odds = g.log1mexp(g.wrap(log_kept)) - log_kept
        return self.support.constrain(log_odds, size + self.event_shape)[0].value

    def _check_data(self, name: str, values: Array) -> None:
        require(~(values <= 0), name, values, "StickBreaking needs weights above 0")
        check_sums(name, values, self.family)


class CountVector(Vector):
    """n trials, counted by the cell that each falls in."""

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def support(self) -> Counts:
        return Counts(self.params["n"])

    def _tails(self, **_: Expr) -> Tails:
        return POINT_MASS, POINT_MASS

    def _log_arrangements(self, x: Expr) -> Expr:
        return g.lgamma(self.params["n"] + 1) - g.lgamma(x + 1).sum(-1)

    def _check_data(self, name: str, values: Array) -> None:
        is_count = np.isnan(values) | ((values >= 0) & (values == np.floor(values)))
        require(is_count, name, values, f"{self.family} needs whole numbers, 0 or more", "Observe counts, not shares.")
        if (n := self.params["n"]).is_constant:
            total = np.nansum(values, -1)
            ok = np.where(np.isnan(values).any(-1), total <= n.value, total == n.value)
            need = f"{self.family} needs counts that sum to n, which is {n!r}"
            require(ok, f"The sum of {name}", total, need, "Give each row's total as n.")


class Multinomial(CountVector):
    """The counts of `n` trials, each of which falls in cell k with probability p[k]: P(x) = n! ∏ p[k]^x[k] / x[k]!.

    >>> ig.Multinomial(3, [0.2, 0.3, 0.5]).mean()
    array([0.6, 0.9, 1.5])
    """

    domains = {"n": COUNT, "p": SIMPLEX}

    def __init__(self, n: Value, p: Value) -> None:
        super().__init__(n, p)

    def _log_density(self, x: Expr, n: Expr, p: Expr) -> Expr:
        return g.xlogy(x, p).sum(-1) + self._log_arrangements(x)

    def _moments(self, n: Expr, p: Expr) -> Moments:
        return n[..., None] * p, n[..., None] * p * (1 - p)

    def _draw(self, rng: Generator, size: Shape, n: Array, p: Array) -> Array:
        return multinomial_draws(rng, n, p, size)


class DirichletMultinomial(CountVector):
    """Multinomial(n, p) with p ~ Dirichlet(alpha): counts that vary more than multinomial ones.

    >>> ig.DirichletMultinomial(8, [1, 1, 2]).mean()
    array([2., 2., 4.])
    """

    domains = {"n": COUNT, "alpha": POSITIVE_VECTOR}

    def __init__(self, n: Value, alpha: Value) -> None:
        super().__init__(n, alpha)

    def _log_density(self, x: Expr, n: Expr, alpha: Expr) -> Expr:
        return g.log_rising(alpha, x).sum(-1) - g.log_rising(alpha.sum(-1), n) + self._log_arrangements(x)

    def _moments(self, n: Expr, alpha: Expr) -> Moments:
        share, spread = Dirichlet.unchecked({"alpha": alpha})._moments(alpha)
        return n[..., None] * share, (n * (n + alpha.sum(-1)))[..., None] * spread

    def _draw(self, rng: Generator, size: Shape, n: Array, alpha: Array) -> Array:
        return multinomial_draws(rng, n, np.exp(log_dirichlet_draws(rng, alpha, size)), size)


class Elliptical(Vector):
    """The last two parameters are a centre and a matrix. A scalar centre is shared by all elements."""

    support = LINE

    def _accept(self, name: str, domain: Domain, value: Any) -> Expr:
        is_scalar = isinstance(value, float | int) or getattr(value, "shape", None) == ()
        return super()._accept(name, domain, [value] if is_scalar and domain is VECTOR else value)

    def _check(self, **params: Expr) -> None:
        (centre_name, centre), (matrix_name, matrix) = list(params.items())[-2:]
        if centre.shape[-1] not in (1, matrix.shape[-1]):
            raise ModelError(
                f"In {self.family}, {centre_name} has shape {centre.shape} but {matrix_name} has shape {matrix.shape}. "
                "Their last axes must be equally long."
            )
        self.params[centre_name] = g.broadcast_to(centre, (*centre.shape[:-1], matrix.shape[-1]))

    @property
    def location_scale(self) -> LocationScale:
        *_, centre, matrix = self.params.values()
        return LocationScale(centre, g.sqrt(g.diagonal(matrix)))

    def standardized(self) -> Distribution:
        (*_, centre, matrix), scale = self.params, self.location_scale.scale
        correlations = self.params[matrix] / (scale[..., None] * scale[..., None, :])
        return self.unchecked(self.params | {centre: g.wrap(np.zeros(self.event_shape)), matrix: correlations})

    def marginal(self, kept: Array) -> Self:
        by_rank = [..., (..., kept), (..., kept[:, None], kept)]
        return self.unchecked({name: x[by_rank[self.domains[name].rank]] for name, x in self.params.items()})

    def _contains(self, x: Expr) -> Expr:
        return g.broadcast_to(LINE.contains(x), x.shape).all(-1)


def _squared_distance(residual: Expr, factor: Expr) -> Expr:
    """residual' (L L')⁻¹ residual. Rows that share L share one solve."""
    if factor.ndim > 2:
        return g.square(g.solve_triangular(factor, residual[..., None])).sum((-2, -1))
    columns = residual.reshape(residual.size // factor.shape[0], factor.shape[0]).T
    if columns.shape[1] > len(factor) ** 2:  # a product is vector code, and repays the inverse many times
        return g.square(residual @ g.solve_triangular(factor, np.eye(len(factor))).T).sum(-1)
    return g.square(g.solve_triangular(factor, columns)).sum(0).reshape(residual.shape[:-1])


def _correlated_normals(rng: Generator, size: Shape, cov: Array) -> Array:
    factor, z = np.linalg.cholesky(cov), rng.standard_normal((*size, cov.shape[-1]))
    return z @ factor.T if factor.ndim == 2 else np.einsum("...ij,...j->...i", factor, z)


class MvNormal(Elliptical):
    """p(x) ∝ exp(-(x - mean)' cov⁻¹ (x - mean) / 2). `mean` is a vector, or one number for all elements.

    >>> ig.MvNormal(0, [[4, 1], [1, 9]]).std()
    array([2., 3.])
    """

    domains = {"mean": VECTOR, "cov": COVARIANCE}

    def __init__(self, mean: Value, cov: Value) -> None:
        super().__init__(mean, cov)

    def _log_density(self, x: Expr, mean: Expr, cov: Expr) -> Expr:
        factor = g.cholesky(cov)
        return -0.5 * _squared_distance(x - mean, factor) - 0.5 * (log_det(factor) + x.shape[-1] * LOG_2PI)

    def _tails(self, mean: Expr, cov: Expr) -> Tails:
        return (normal_tail(g.diagonal(cov)),) * 2

    def _moments(self, mean: Expr, cov: Expr) -> Moments:
        return mean, g.diagonal(cov)

    def _draw(self, rng: Generator, size: Shape, mean: Array, cov: Array) -> Array:
        return mean + _correlated_normals(rng, size, cov)

    def cov(self) -> Any:
        """The covariance matrix."""
        return plain(self.params["cov"])


class MvStudentT(Elliptical):
    """loc + MvNormal(0, scale) √(df / χ²(df)). The covariance is the matrix `scale` times df / (df - 2).

    >>> ig.MvStudentT(4, 0, [[4, 1], [1, 9]]).var()
    array([ 8., 18.])
    """

    domains = {"df": POSITIVE, "loc": VECTOR, "scale": COVARIANCE}

    def __init__(self, df: Value, loc: Value, scale: Value) -> None:
        super().__init__(df, loc, scale)

    def _log_density(self, x: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
        factor, dim = g.cholesky(scale), x.shape[-1]
        shrunk = g.fixed(g.maximum(g.abs(x - loc).max(-1, keepdims=True) / FAR_RESIDUAL, 1))
        kernel = g.log1p(_squared_distance((x - loc) / shrunk, factor) * (1 / df)) + 2 * g.log(shrunk[..., 0])
        return -0.5 * (df + dim) * kernel + (log_t_peak(df, dim) - 0.5 * log_det(factor))

    def _covariance(self, df: Expr, scale: Expr) -> Expr:
        df = df[..., None, None]
        return g.where(
            df > 1, g.where(df > 2, scale * df / (df - 2), g.where(np.eye(scale.shape[-1]), np.inf, NAN)), NAN
        )

    def _tails(self, df: Expr, loc: Expr, scale: Expr) -> Tails:
        return (power_tail(df[..., None]),) * 2

    def _moments(self, df: Expr, loc: Expr, scale: Expr) -> Moments:
        return g.where(df[..., None] > 1, loc, NAN), g.diagonal(self._covariance(df, scale))

    def _draw(self, rng: Generator, size: Shape, df: Array, loc: Array, scale: Array) -> Array:
        return loc + _correlated_normals(rng, size, scale) * t_stretch(rng, df, size)[..., None]

    def cov(self) -> Any:
        """The covariance matrix."""
        return plain(self._covariance(self.params["df"], self.params["scale"]))

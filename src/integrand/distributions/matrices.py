"""Families of covariance and correlation matrices. Densities are with respect to the free elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import ModelError, require
from .base import Distribution
from .domains import COVARIANCE, DIMENSION, POSITIVE, POSITIVE_VECTOR, check_covariance, check_side
from .formulas import LOG_2, LOG_PI, NAN, Moments, Value, if_exists, log_det
from .supports import TOLERANCE, Correlation, Covariance, Support
from .tails import POINT_MASS, Tails, exponential_tail, power_tail
from .variates import log_gamma_draws


class Matrix(Distribution):
    """Its size comes from the parameter `scale`, or else from `dim`."""

    support: Support = Covariance()

    @property
    def event_shape(self) -> Shape:
        if "scale" in self.params:
            return self.params["scale"].shape[-2:]
        return (int(self.params["dim"].value),) * 2

    def _check(self, **params: Expr) -> None:
        if "dim" in params and (params["dim"].shape or not params["dim"].is_constant):
            raise ModelError(f"{self.family} needs dim to be one known number, but it is {params['dim']!r}.")
        check_side(self.family, "dim", self.event_shape[0])

    def _check_data(self, name: str, values: Array) -> None:
        check_covariance(name, values, self.family)


def _outer(x: Any) -> Any:
    return x[..., :, None] * x[..., None, :]


def _gram(root: Array) -> Array:
    """root root', exactly symmetric."""
    product = root @ np.ascontiguousarray(0.5 * root.swapaxes(-1, -2))
    return product + product.swapaxes(-1, -2)


def _bartlett(rng: Generator, size: Shape, df: Array, dim: int) -> Array:
    """Cholesky factors of Wishart(df, I) draws."""
    factor = np.zeros((dim, dim, *size))  # the batch runs fastest, as substitution and the evaluator want it
    for row in range(dim):
        factor[row, :row] = rng.standard_normal((row, *size))
        factor[row, row] = np.exp(0.5 * (LOG_2 + log_gamma_draws(rng, (df - row) / 2, size)))
    return np.moveaxis(factor, (0, 1), (-2, -1))


class WishartLike(Matrix):
    domains = {"df": POSITIVE, "scale": COVARIANCE}

    def _agree(self, df: Expr, scale: Expr, **_: Expr) -> Expr:
        return df > scale.shape[-1] - 1

    def _check(self, **params: Expr) -> None:
        df, dim = params["df"], self.event_shape[0]
        if df.is_constant:
            need = f"{self.family} of {dim} by {dim} matrices needs df above {dim - 1}"
            require(df.value > dim - 1, "df", df.value, need, f"A weak choice is {dim + 1}.")

    def _log_kernel(self, df: Expr, top: Expr, bottom: Expr) -> Expr:
        """What the Wishart and its inverse share, as a function of the ratio of two matrices, given their factors."""
        trace = g.square(g.solve_triangular(bottom, top)).sum((-2, -1))
        return -0.5 * (df * log_det(bottom) + trace) - log_wishart_integral(df, top)


def log_wishart_integral(df: Expr, factor: Expr) -> Expr:
    """The log of the integral of det(S)^-((df + dim + 1) / 2) exp(-tr(A S⁻¹) / 2), given the Cholesky factor of A."""
    dim = factor.shape[-1]
    log_gamma = g.lgamma(0.5 * (df[..., None] - np.arange(dim))).sum(-1) + dim * (dim - 1) / 4 * LOG_PI
    return log_gamma + 0.5 * df * (dim * LOG_2 - log_det(factor))


def _log_invariant(factor: Expr) -> Expr:
    """The log density of the measure on covariance matrices that no linear change of the variables alters."""
    return -0.5 * (factor.shape[-1] + 1) * log_det(factor)


class Wishart(WishartLike):
    """The scatter matrix of `df` draws from MvNormal(0, scale), whose mean is df scale.

    p(x) ∝ det(x)^((df - dim - 1) / 2) exp(-tr(scale⁻¹ x) / 2), for df > dim - 1.

    >>> ig.Wishart(3, np.eye(2)).mean()[0]
    array([3., 0.])
    """

    def __init__(self, df: Value, scale: Value) -> None:
        super().__init__(df, scale)

    def _log_density(self, x: Expr, df: Expr, scale: Expr) -> Expr:
        factor = g.cholesky(x)
        return self._log_kernel(df, factor, g.cholesky(scale)) + _log_invariant(factor)

    def _tails(self, df: Expr, scale: Expr) -> Tails:
        spread = g.sqrt(_outer(g.diagonal(scale)))
        lower = power_tail(0.5 * df[..., None, None]).where(
            np.eye(scale.shape[-1]), exponential_tail(1 / (spread - scale))
        )
        return lower, exponential_tail(1 / (spread + scale))

    def _moments(self, df: Expr, scale: Expr) -> Moments:
        df = df[..., None, None]
        return df * scale, df * (g.square(scale) + _outer(g.diagonal(scale)))

    def _draw(self, rng: Generator, size: Shape, df: Array, scale: Array) -> Array:
        return _gram(np.linalg.cholesky(scale) @ _bartlett(rng, size, df, scale.shape[-1]))


class InverseWishart(WishartLike):
    """The inverse of Wishart(df, scale⁻¹), whose mean is scale / (df - dim - 1).

    p(x) ∝ det(x)^-((df + dim + 1) / 2) exp(-tr(scale x⁻¹) / 2), for df > dim - 1.

    >>> ig.InverseWishart(5, np.eye(2)).mean()[0]
    array([0.5, 0. ])
    """

    def __init__(self, df: Value, scale: Value) -> None:
        super().__init__(df, scale)

    def _log_density(self, x: Expr, df: Expr, scale: Expr) -> Expr:
        factor = g.cholesky(x)
        return self._log_kernel(df, g.cholesky(scale), factor) + _log_invariant(factor)

    def _tails(self, df: Expr, scale: Expr, xi: Expr | None = None) -> Tails:
        heavy, scale = (
            power_tail(0.5 * (df[..., None, None] - scale.shape[-1] + 1)),
            scale if xi is None else scale * _outer(xi),
        )
        return exponential_tail(0.5 * scale).where(np.eye(scale.shape[-1]), heavy), heavy

    def _moments(self, df: Expr, scale: Expr) -> Moments:
        spare = df[..., None, None] - scale.shape[-1]
        spread = (spare + 1) * g.square(scale) + (spare - 1) * _outer(g.diagonal(scale))
        unbounded = g.where(np.eye(scale.shape[-1]), np.inf, NAN)
        mean = g.where(spare > 1, scale / (spare - 1), unbounded)
        return mean, if_exists(spare > 3, spread / (spare * g.square(spare - 1) * (spare - 3)))

    def _draw(self, rng: Generator, size: Shape, df: Array, scale: Array) -> Array:
        count, dim = math.prod(size), scale.shape[-1]
        factor, right = (
            np.moveaxis(np.broadcast_to(x, (*size, dim, dim)), (-2, -1), (0, 1)).reshape(dim, dim, count)
            for x in (_bartlett(rng, size, df, dim), np.linalg.cholesky(scale).swapaxes(-1, -2))
        )
        root = g.OPERATIONS["solve_triangular"].compute(False, factor, right)
        return _gram(np.ascontiguousarray(root.T)).reshape(*size, dim, dim)


class ScaledInverseWishart(InverseWishart):
    """diag(xi) W diag(xi) with W ~ InverseWishart(df, scale), which is InverseWishart(df, diag(xi) scale diag(xi)).

    >>> ig.ScaledInverseWishart(5, np.eye(2), [2, 1]).mean()[0]
    array([2., 0.])
    """

    domains = {**InverseWishart.domains, "xi": POSITIVE_VECTOR}

    def __init__(self, df: Value, scale: Value, xi: Value) -> None:
        Distribution.__init__(self, df, scale, xi)

    def _check(self, **params: Expr) -> None:
        super()._check(**params)
        if params["xi"].shape[-1] != self.event_shape[0]:
            raise ModelError(
                f"In {self.family}, xi has shape {params['xi'].shape} but scale has shape {params['scale'].shape}. "
                "Give one xi for each row."
            )

    def _log_density(self, x: Expr, df: Expr, scale: Expr, xi: Expr) -> Expr:  # type: ignore[override]
        return super()._log_density(x, df, g.from_cholesky(xi[..., None] * g.cholesky(scale)))

    def _moments(self, df: Expr, scale: Expr, xi: Expr) -> Moments:  # type: ignore[override]
        return super()._moments(df, scale * _outer(xi))

    def _draw(self, rng: Generator, size: Shape, df: Array, scale: Array, xi: Array) -> Array:  # type: ignore[override]
        return super()._draw(rng, size, df, scale) * _outer(xi)


class JeffreysCovariance(Matrix):
    """p(x) ∝ det(x)^-((dim + 1) / 2) on covariance matrices with `dim` rows. It is improper.

    >>> ig.JeffreysCovariance(3).event_shape
    (3, 3)
    """

    domains = {"dim": DIMENSION}
    is_proper = False

    def __init__(self, dim: int) -> None:
        super().__init__(dim)

    def _log_density(self, x: Expr, dim: Expr) -> Expr:
        return _log_invariant(g.cholesky(x))


class LKJ(Matrix):
    """p(x) ∝ det(x)^(eta - 1) on correlation matrices with `dim` rows (Lewandowski, Kurowicka and Joe, 2009).

    >>> ig.LKJ(2, 1.5).std()[0]
    array([0. , 0.5])
    """

    domains = {"dim": DIMENSION, "eta": POSITIVE}
    support = Correlation()

    def __init__(self, dim: int, eta: Value) -> None:
        super().__init__(dim, eta)

    def _log_density(self, x: Expr, dim: Expr, eta: Expr) -> Expr:
        """The k partial correlations of one order are independent, with p(r) ∝ (1 - r²)^(eta + (k - 1) / 2 - 1)."""
        k = np.arange(1, x.shape[-1])
        normaliser = (k * g.log_beta(eta[..., None] + (k - 1) / 2, 0.5)).sum(-1)
        return (eta - 1) * log_det(g.cholesky(x)) - normaliser

    def _tails(self, dim: Expr, eta: Expr) -> Tails:
        return (POINT_MASS.where(np.eye(self.event_shape[0]), power_tail(eta[..., None, None] + 0.5 * dim - 1)),) * 2

    def _moments(self, dim: Expr, eta: Expr) -> Moments:
        identity = np.eye(self.event_shape[0])
        return identity, (1 - identity) / (2 * eta[..., None, None] + dim - 1)

    def _draw(self, rng: Generator, size: Shape, dim: Array, eta: Array) -> Array:
        """The correlations of a Wishart(2 eta + dim - 1, I) matrix."""
        factor = _bartlett(rng, size, np.asarray(2 * eta + dim - 1), int(dim))
        x = _gram(factor / np.linalg.norm(factor, axis=-1, keepdims=True))
        return np.where(np.eye(int(dim)), 1, x)

    def _check_data(self, name: str, values: Array) -> None:
        is_wrong = (np.eye(values.shape[-1]) == 1) & (np.abs(values - 1) > TOLERANCE)
        require(~is_wrong, name, values, "LKJ needs ones on the diagonal", "For a covariance matrix, use Wishart.")
        super()._check_data(name, values)

"""A latent Gaussian model: log density = f(θ) + Σ_i l_i(η_i, θ), with η = A(θ) x + b(θ)."""

from __future__ import annotations

from ...graph import Expr
from ...ir.problem import Problem
from ...runtime.frozen import frozen


@frozen
class Sites:
    """A factor as a sum of terms, each of which sees the latent field through one element of `predictor`."""

    predictor: Expr
    variable: Expr  # stands for the predictor in the log density
    log_density: Expr


@frozen
class Structure:
    """The latent field x, the terms that see it, and the hyperparameters θ."""

    latent: list[Expr]
    sites: list[Sites]
    outer: Problem  # the hyperparameters, with the factors that mention nothing else

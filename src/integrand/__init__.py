"""Bayesian inference that integrates out what it can, samples the rest on generated code, and checks the answer."""

# ruff: noqa: F401, I001

from importlib import import_module as _import_module
from typing import Any as _Any

from .distributions import (
    LKJ, Bernoulli, Beta, BetaBinomial, BetaPrime, Binomial, Categorical, Cauchy, Dirichlet, DirichletMultinomial,
    Discrete, DiscreteUniform, Distribution, Exponential, Flat, FlatInteger, Gamma, GeneralizedGamma, Geometric, Gumbel,
    HalfCauchy, HalfNormal, HalfStudentT, InverseGamma, InverseWishart, JeffreysCovariance, Laplace, LogFlat, Logistic,
    LogNormal, Mixture, Multinomial, MvNormal, MvStudentT, NegativeBinomial, Normal, OrderedLogistic, Pareto, Poisson,
    ScaledF, ScaledInvChi2, ScaledInverseWishart, StudentT, Uniform, Weibull, Wishart,
)  # fmt: skip
from .errors import DataError, Error, ImproperPosteriorError, ModelError, UnreliableFitError
from .functions import (
    abs, arccos, arcsin, arctan, arctan2, argmax, argmin, cholesky, clip, concatenate, cos, cosh, cumsum, diag, diff,
    exp, expit, expm1, floor, inv, lgamma, log, log1p, logaddexp, logit, logsumexp, max, maximum, mean, min, minimum,
    normal_cdf, outer, rank, reshape, sign, sin, sinh, softmax, softplus, solve, sqrt, square, stack, sum, tan, tanh,
    where,
)  # fmt: skip
from .graph import Expr, constant
from .model import Model, precompile
from .plan.recorded import between, censored, rounded, summarized
from .posterior import Joint, Posterior

__version__ = "0.1.0"

# These are imported at their first use, to keep `import integrand` quick.
_LAZY = {
    "regression": ".tables", "load": ".loading", "fit_many": ".many", "compare": ".posterior.comparison",
    "Jeffreys": ".distributions.jeffreys",
    **dict.fromkeys(["Graph", "ICAR", "CAR", "BYM2", "RandomWalk", "AR1"], ".distributions.fields"),
}  # fmt: skip


def __getattr__(name: str) -> _Any:
    if name == "elicit":
        return _import_module(".elicit", __name__)
    if name in _LAZY:
        return getattr(_import_module(_LAZY[name], __name__), name)
    raise AttributeError(f"module 'integrand' has no attribute {name!r}")

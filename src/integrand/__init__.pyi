# ruff: noqa: I001, RUF022

from . import elicit
from .distributions import (
    LKJ, Bernoulli, Beta, BetaBinomial, BetaPrime, Binomial, Categorical, Cauchy, Custom,
    Dirichlet, DirichletMultinomial,
    Discrete, DiscreteUniform, Distribution, Exponential, Flat, FlatInteger, Gamma, GeneralizedGamma, Geometric, Gumbel,
    HalfCauchy, HalfNormal, HalfStudentT, InverseGamma, InverseWishart, JeffreysCovariance, Laplace, LogFlat, Logistic,
    LogNormal, Mixture, Multinomial, MvNormal, MvStudentT, NegativeBinomial, Normal, OrderedLogistic, Pareto, Poisson,
    ScaledF, ScaledInvChi2, ScaledInverseWishart, StudentT, Uniform, Weibull, Wishart,
)  # fmt: skip
from .distributions import (
    AsymmetricLaplace, ExGaussian, Frechet, GeneralizedExtremeValue, GeneralizedPareto, Gompertz, Hypergeometric,
    InverseGaussian, LogLogistic, OrderedProbit, Rayleigh, SkewNormal, VonMises,
)  # fmt: skip
from .runtime.errors import DataError, Error, ImproperPosteriorError, ModelError, UnreliableFitError
from .api.functions import (
    abs,
    arccos,
    arcsin,
    arctan,
    arctan2,
    argmax,
    argmin,
    cholesky,
    clip,
    concatenate,
    cos,
    cosh,
    cumsum,
    diag,
    diff,
    exp,
    expit,
    expm1,
    floor,
    inv,
    lgamma,
    log,
    log1p,
    logaddexp,
    logit,
    logsumexp,
    max,
    maximum,
    mean,
    min,
    minimum,
    normal_cdf,
    outer,
    rank,
    reshape,
    scan,
    bessel_k,
    cumprod,
    eigh,
    expm,
    kron,
    prod,
    solve_ode,
    sign,
    sin,
    sinh,
    softmax,
    softplus,
    solve,
    sqrt,
    square,
    stack,
    sum,
    tan,
    tanh,
    where,
)
from .graph import Expr, constant
from .api.model import Model, precompile
from .ir.recorded import between, censored, rounded, summarized
from .api.posterior import Posterior
from .queries.joint import Joint
from .distributions.fields import AR1, BYM2, CAR, ICAR, Graph, RandomWalk
from .distributions.jeffreys import Jeffreys
from .distributions.markov import MarkovChain
from .distributions.counts import BetaNegativeBinomial
from .distributions.diffusion import Wiener
from .distributions.series import ARMA, LocalTrend, Seasonal
from .distributions.matern import Matern
from .distributions.products import Kronecker, ZeroSumWalk
from .distributions.vectors import StickBreaking
from .distributions.steps import Steps
from .files import FileError
from .frontends.loading import load
from .api.many import fit_many
from .checking.comparison import compare
from .output.plots import plot
from .frontends.selection import Selection, select_variables
from .frontends.regression import regression
from .frontends.programs.bugs import from_bugs
from .frontends.programs.stan import from_stan

__version__: str

__all__ = [
    "elicit", "LKJ", "Bernoulli", "Beta", "BetaBinomial", "BetaPrime", "Binomial", "Categorical", "Cauchy", "Dirichlet",
    "DirichletMultinomial", "Discrete", "DiscreteUniform", "Distribution", "Exponential", "Flat", "FlatInteger",
    "Gamma", "GeneralizedGamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "HalfStudentT", "InverseGamma",
    "InverseWishart", "JeffreysCovariance", "Laplace", "LogFlat", "Logistic", "LogNormal", "Mixture", "Multinomial",
    "MvNormal", "MvStudentT", "NegativeBinomial", "Normal", "OrderedLogistic", "Pareto", "Poisson", "ScaledF",
    "ScaledInvChi2", "ScaledInverseWishart", "StudentT", "Uniform", "Weibull", "Wishart", "DataError", "Error",
    "ImproperPosteriorError", "ModelError", "UnreliableFitError", "abs", "arccos", "arcsin", "arctan", "arctan2",
    "argmax", "argmin", "cholesky", "clip", "concatenate", "cos", "cosh", "cumsum", "diag", "diff", "exp", "expit",
    "expm1", "floor", "inv", "lgamma", "log", "log1p", "logaddexp", "logit", "logsumexp", "max", "maximum", "mean",
    "min", "minimum", "normal_cdf", "outer", "rank", "reshape", "sign", "sin", "sinh", "softmax", "softplus", "solve",
    "scan", "solve_ode", "bessel_k", "cumprod", "eigh", "expm", "kron", "prod",
    "sqrt", "square", "stack", "sum", "tan", "tanh", "where", "Expr", "constant", "Model", "precompile", "between",
    "censored", "rounded", "summarized", "Joint", "Posterior", "AR1", "BYM2", "CAR", "ICAR", "Graph", "RandomWalk",
    "Jeffreys", "FileError",
    "AsymmetricLaplace", "ExGaussian", "Frechet", "GeneralizedExtremeValue", "GeneralizedPareto", "Gompertz",
    "Hypergeometric", "InverseGaussian", "LogLogistic", "OrderedProbit", "Rayleigh", "SkewNormal", "VonMises",
    "Selection",
    "Steps",
    "MarkovChain", "BetaNegativeBinomial", "Wiener",
    "ARMA", "LocalTrend", "Seasonal",
    "from_bugs", "from_stan",
    "Custom", "Kronecker", "Matern", "StickBreaking", "ZeroSumWalk",
    "load", "fit_many", "compare", "plot", "select_variables", "regression",
]  # fmt: skip

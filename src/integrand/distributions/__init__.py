"""Each family once: its log density as a graph expression, its support, CDF, moments and sampler."""

# ruff: noqa: F401, I001

from . import numerical  # so that its families are registered
from .asymmetric import AsymmetricLaplace
from .base import FAMILIES, Distribution, LocationScale
from .bounded import Beta, DiscreteUniform, Flat, FlatInteger, LogFlat, Uniform
from .categories import Categorical, Discrete, Hypergeometric, OrderedLogistic, OrderedProbit
from .circular import VonMises
from .counts import Bernoulli, BetaBinomial, BetaNegativeBinomial, Binomial, Geometric, NegativeBinomial, Poisson
from .custom import Custom
from .diffusion import Wiener
from .extremes import Frechet, GeneralizedExtremeValue, GeneralizedPareto
from .fields import AR1, BYM2, CAR, ICAR, MarkovField, RandomWalk
from .generalized import GeneralizedGamma
from .graphs import Graph
from .halves import HalfCauchy, HalfNormal, HalfStudentT
from .jeffreys import Jeffreys
from .hazards import PiecewiseWeibull
from .lifetimes import Gompertz, InverseGaussian, LogLogistic, Rayleigh
from .markov import BackwardPaths, MarkovChain
from .matrices import LKJ, InverseWishart, JeffreysCovariance, ScaledInverseWishart, Wishart
from .matern import Kriging, Matern
from .mixture import Mixture
from .positive import BetaPrime, Exponential, Gamma, InverseGamma, LogNormal, Pareto, ScaledF, ScaledInvChi2, Weibull
from .products import Kronecker, ZeroSumWalk
from .real import Cauchy, Gumbel, Laplace, Logistic, Normal, StudentT
from .records import from_record, to_record
from .series import ARMA, HiddenSeries, LocalTrend, Seasonal
from .skewed import ExGaussian, SkewNormal
from .steps import Steps
from .supports import (
    Correlation, Counts, Covariance, Crossed, Integers, Interval, Ordered, Range, Simplex, Sticks, Subspace, Support,
    ZeroSum,
)  # fmt: skip
from .tails import Tail
from .truncated import Truncated
from .univariate import Univariate
from .vectors import Dirichlet, DirichletMultinomial, Multinomial, MvNormal, MvStudentT, StickBreaking

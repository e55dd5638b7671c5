"""Families of counts."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from .. import graph as g
from ..graph import Array, Expr, Shape
from ..runtime.errors import ModelError
from .domains import COUNT, NONNEGATIVE, NONZERO_PROBABILITY, POSITIVE, PROBABILITY
from .formulas import Moments, Value, guard, if_exists, is_surely, log_beta_tail, log_choose, log_odds_tail, log_share
from .supports import NATURALS, Integers
from .tails import POINT_MASS, Tail, Tails, exponential_tail, power_tail
from .univariate import Univariate
from .variates import beta_draws, binomial_draws, log_gamma_draws, poisson_draws

MAX_SUMMED = 10_000_000


class Bernoulli(Univariate):
    """1 with probability `p`, otherwise 0. For log odds, write `ig.Bernoulli(ig.expit(eta))`.

    >>> ig.Bernoulli(0.25).var()
    0.1875
    """

    domains = {"p": PROBABILITY}
    support = Integers(0, 1)
    data_remedy = "Code the two outcomes as 0 and 1; for counts of successes, use Binomial."

    def __init__(self, p: Value) -> None:
        super().__init__(p)

    def _log_density(self, x: Expr, p: Expr) -> Expr:
        return g.where(x, g.log(p), g.log1p(-p))  # under a symmetric link, the simplifier makes this one log

    def _log_tail(self, upper: bool, x: Expr, p: Expr) -> Expr:
        return g.log(p) if upper else g.log1p(-p)

    def _moments(self, p: Expr) -> Moments:
        return p, p * (1 - p)

    def _draw(self, rng: Generator, size: Shape, p: Array) -> Array:
        return rng.random(size) < p


class Count(Univariate):
    """Whole numbers from 0."""

    def _tail(self, upper: bool, x: Expr) -> Expr:
        """Truncating or censoring at 0 is common, and needs only the mass there."""
        if not is_surely(x == 0):
            return super()._tail(upper, x)
        at_zero = self._log_density(x, **self.params)
        return g.log1mexp(at_zero) if upper else at_zero


class Successes(Count):
    """A count out of n trials."""

    data_remedy = "Observe the number of successes, not their share, and give the number of trials as n."

    @property
    def support(self) -> Integers:
        return Integers(0, self.params["n"])


class Binomial(Successes):
    """The successes in `n` trials, each with probability `p`: P(x) = C(n, x) p^x (1 - p)^(n - x).

    >>> ig.Binomial(10, 0.5).pdf(5)
    0.246...
    """

    domains = {"n": COUNT, "p": PROBABILITY}

    def __init__(self, n: Value, p: Value) -> None:
        super().__init__(n, p)

    def _log_density(self, x: Expr, n: Expr, p: Expr) -> Expr:
        return g.xlogy(x, p) + g.weigh(n - x, g.log1p(-p)) + log_choose(n, x)

    def _log_tail(self, upper: bool, x: Expr, n: Expr, p: Expr) -> Expr:
        return log_beta_tail(not upper, x + 1, g.maximum(n - x, 1), p, 1 - p)

    def _moments(self, n: Expr, p: Expr) -> Moments:
        return n * p, n * p * (1 - p)

    def _draw(self, rng: Generator, size: Shape, n: Array, p: Array) -> Array:
        return binomial_draws(rng, n, p, size)


class BetaBinomial(Successes):
    """Binomial(n, p) with p ~ Beta(a, b): P(x) = C(n, x) B(a + x, b + n - x) / B(a, b).

    >>> ig.BetaBinomial(10, 2, 6).mean()
    2.5
    """

    domains = {"n": COUNT, "a": POSITIVE, "b": POSITIVE}

    def __init__(self, n: Value, a: Value, b: Value) -> None:
        super().__init__(n, a, b)

    def _log_density(self, x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        return g.log_rising(a, x) + g.log_rising(b, n - x) - g.log_rising(a + b, n) + log_choose(n, x)

    def _log_tail(self, upper: bool, x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        """There is no closed form, so the masses are added up."""
        most = g.bounds(n)[1]
        if most == np.inf:
            raise ModelError(f"The CDF of {self!r} is a sum over its values, so n must be known.")
        if most > MAX_SUMMED:
            raise ModelError(f"The CDF of {self!r} is a sum over its values, so n can be {MAX_SUMMED:,} at most.")
        x, n, a, b = (value[..., None] for value in (x, n, a, b))
        k = g.wrap(np.arange(most + 1))
        return log_share(k > x if upper else k <= x, guard(k <= n, self._log_density(g.minimum(k, n), n, a, b)))

    def _moments(self, n: Expr, a: Expr, b: Expr) -> Moments:
        mean = n * a / (a + b)
        return mean, mean * b / (a + b) * (a + b + n) / (a + b + 1)

    def _draw(self, rng: Generator, size: Shape, n: Array, a: Array, b: Array) -> Array:
        return binomial_draws(rng, n, beta_draws(rng, a, b, size), size)


class Poisson(Count):
    """A count with mean `rate`: P(x) = rate^x exp(-rate) / x!.

    >>> ig.Poisson(3).pdf(0)
    0.0497...
    """

    domains = {"rate": NONNEGATIVE}
    support = NATURALS
    data_remedy = "If these are rates, observe the counts and multiply by the exposure: ig.Poisson(rate * hours)."

    def __init__(self, rate: Value) -> None:
        super().__init__(rate)

    def _log_density(self, x: Expr, rate: Expr) -> Expr:
        return g.xlogy(x, rate) - rate - g.lgamma(x + 1)

    def _log_tail(self, upper: bool, x: Expr, rate: Expr) -> Expr:
        return g.log_gamma_tail(not upper, x + 1, rate)

    def _tails(self, rate: Expr) -> Tails:
        return POINT_MASS, Tail(*[g.wrap(1)] * 3)  # log x! grows as x log x

    def _moments(self, rate: Expr) -> Moments:
        return rate, rate

    def _draw(self, rng: Generator, size: Shape, rate: Array) -> Array:
        return poisson_draws(rng, rate, size)


class NegativeBinomial(Count):
    """A Poisson count whose rate is Gamma(dispersion, dispersion / mean), with variance mean + mean² / dispersion.

    >>> ig.NegativeBinomial(4, 2).var()
    12.0
    """

    domains = {"mean": NONNEGATIVE, "dispersion": POSITIVE}
    support = NATURALS
    data_remedy = "If these are rates, observe the counts and multiply the mean by the exposure."

    def __init__(self, mean: Value, dispersion: Value) -> None:
        super().__init__(mean, dispersion)

    def _log_density(self, x: Expr, mean: Expr, dispersion: Expr) -> Expr:
        excess = g.log_rising(dispersion, x) - x * g.log(dispersion)  # vanishes in the Poisson limit
        return g.xlogy(x, mean) - (x + dispersion) * g.log1p(mean * (1 / dispersion)) + excess - g.lgamma(x + 1)

    def _log_tail(self, upper: bool, x: Expr, mean: Expr, dispersion: Expr) -> Expr:
        return log_odds_tail(not upper, x + 1, dispersion, g.log(mean) - g.log(dispersion))

    def _tails(self, mean: Expr, dispersion: Expr) -> Tails:
        return POINT_MASS, exponential_tail(g.log1p(dispersion / mean))

    def _moments(self, mean: Expr, dispersion: Expr) -> Moments:
        return mean, mean + g.square(mean) / dispersion

    def _draw(self, rng: Generator, size: Shape, mean: Array, dispersion: Array) -> Array:
        return poisson_draws(rng, mean * np.exp(log_gamma_draws(rng, dispersion, size) - np.log(dispersion)), size)


class BetaNegativeBinomial(Count):
    """The failures before `n` successes whose chance is Beta(a, b): P(x) = C(x + n - 1, x) B(a + n, b + x) / B(a, b).

    >>> ig.BetaNegativeBinomial(3, 5, 2).mean()
    1.5
    """

    domains = {"n": POSITIVE, "a": POSITIVE, "b": POSITIVE}
    support = NATURALS
    has_closed_forms, can_be_drawn = False, True  # its CDF is known only at given values

    def __init__(self, n: Value, a: Value, b: Value) -> None:
        super().__init__(n, a, b)

    def _log_density(self, x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        rising = g.log_rising(n, x) + g.log_rising(a, n) + g.log_rising(b, x)
        return rising - g.log_rising(a + b, n + x) - g.lgamma(x + 1)

    def _log_tail(self, upper: bool, x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        if not (most := g.bounds(x)[1]) <= MAX_SUMMED:
            raise ModelError(f"The CDF of {self!r} is a sum, so it needs a known value, of {MAX_SUMMED:,} at most.")
        k = g.wrap(np.arange(most + 1))
        masses = self._log_density(k, *(value[..., None] for value in (n, a, b)))
        below = g.minimum(g.logsumexp(guard(k <= x[..., None], masses), -1), 0)
        return g.log1mexp(below) if upper else below

    def _tails(self, n: Expr, a: Expr, b: Expr) -> Tails:
        return POINT_MASS, power_tail(a)

    def _moments(self, n: Expr, a: Expr, b: Expr) -> Moments:
        mean = n * b / (a - 1)
        return if_exists(a > 1, mean), if_exists(a > 2, mean * (n + a - 1) * (b + a - 1) / ((a - 1) * (a - 2)))

    def _draw(self, rng: Generator, size: Shape, n: Array, a: Array, b: Array) -> Array:
        logs = [log_gamma_draws(rng, shape, size) for shape in (n, b, a)]
        return poisson_draws(rng, np.exp(logs[0] + logs[1] - logs[2]), size)


class Geometric(Univariate):
    """The number of trials up to and including the first success, as in SciPy: P(x) = p (1 - p)^(x - 1), x >= 1.

    >>> ig.Geometric(0.25).mean()
    4.0
    """

    domains = {"p": NONZERO_PROBABILITY}
    support = Integers(1)
    data_remedy = "It counts trials, the success included: if these are counts of failures, add 1."

    def __init__(self, p: Value) -> None:
        super().__init__(p)

    def _log_density(self, x: Expr, p: Expr) -> Expr:
        return g.weigh(x - 1, g.log1p(-p)) + g.log(p)

    def _log_tail(self, upper: bool, x: Expr, p: Expr) -> Expr:
        log_sf = x * g.log1p(-p)
        return log_sf if upper else g.log1mexp(log_sf)

    def _tails(self, p: Expr) -> Tails:
        return POINT_MASS, exponential_tail(-g.log1p(-p))

    def _moments(self, p: Expr) -> Moments:
        return 1 / p, (1 - p) / g.square(p)

    def _draw(self, rng: Generator, size: Shape, p: Array) -> Array:
        return np.floor(rng.standard_exponential(size) / -np.log1p(-p)) + 1

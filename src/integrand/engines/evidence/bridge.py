"""The integral of a density, from draws of it: bridge sampling, and the estimate of Chib and Jeliazkov.

The first half of each chain fits a proposal q and the second half takes part in the estimate, since draws that did
both would bias it. Everything after that is a function of the log ratios log p - log q at the two sets of draws.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...graph import Array
from ...graph.special import LOG_SQRT_2PI, scipy_special
from ...numerics.density import cheapest
from ...numerics.importance import LEAST_EFFECTIVE
from ...numerics.pareto import index_of_draws
from ...numerics.proposal import Hierarchy, Proposal
from ...numerics.target import Target
from ...runtime.frozen import frozen
from ..mcmc import diagnostics
from ..mcmc import settings as sampling
from .settings import Budgets, Gates


class EstimateFailure(Exception):
    """The estimate cannot be trusted. The message is a sentence for the user."""


class NoOverlap(EstimateFailure):
    """Too few draws of either density are likely under the other."""


@frozen
class Estimate:
    log_integral: float
    error: float  # one standard error
    evaluations: int  # of the density


class Pairing:
    """A target beside a proposal that was fitted to its draws, which have shape (chains, length, dimension)."""

    def __init__(self, target: Target, hierarchies: Sequence[Hierarchy], chains: Array, is_independent: bool) -> None:
        self.count, half = chains.shape[0] * chains.shape[1], chains.shape[1] // 2
        if self.count < sampling.Gates.least_ess:
            raise EstimateFailure(f"It needs {sampling.Gates.least_ess} draws or more, and there are {self.count}.")
        if not np.isfinite(chains).all():
            raise EstimateFailure("Some draws lie on the very edge of their support, to the limit of the arithmetic.")
        self.fitted, self.held_out = (x.reshape(-1, target.dimension) for x in (chains[:, :half], chains[:, half:]))
        self.proposal = Proposal(target, hierarchies, self.fitted)
        self.chains = None if is_independent else len(chains)
        self.evaluations = 0
        self._log_density = cheapest(target, 2 * self.count)

    def log_densities(self, white: Array, integers: Array) -> Array:
        """The target's log density in white coordinates."""
        points, log_jacobian = self.proposal.place(white, integers)
        self.evaluations += len(points)
        return np.fmax(self._log_density(points) + log_jacobian, -np.inf)

    def ratios(self, white: Array, integers: Array, mirrored: bool = False) -> Array:
        """With `mirrored`, the target is averaged with its reflection: the integral stays, and the skew goes."""
        log_densities = self.log_densities(white, integers)
        if mirrored:
            log_densities = np.logaddexp(log_densities, self.log_densities(-white, integers)) - math.log(2)
        return log_densities + (0.5 * np.square(white) + LOG_SQRT_2PI).sum(1) - self.proposal.log_mass(integers)


def _estimate(log_integral: float, evaluations: int, *averaged: tuple[Array, int | None]) -> Estimate:
    """Check a product of averages. Each comes as its terms and, unless they are independent, their chains."""
    variance = sum(_relative_variance(terms, chains) for terms, chains in averaged)
    overlap = min(np.nan_to_num(terms.sum() ** 2 / np.square(terms).sum()) for terms, _ in averaged)
    if not (overlap >= LEAST_EFFECTIVE and variance <= Gates.most_error**2 and math.isfinite(log_integral)):
        raise NoOverlap(
            f"The posterior is too far from any normal shape: the estimate would rest on about {overlap:.0f} draws."
        )
    return Estimate(float(log_integral), math.sqrt(variance), evaluations)


def _relative_variance(terms: Array, chains: int | None) -> float:
    effective = len(terms) if chains is None else min(len(terms), diagnostics.ess_mean(terms.reshape(chains, -1)))
    return float(terms.var() / terms.mean() ** 2 / effective)


def bridge(pairing: Pairing, rng: np.random.Generator) -> Estimate:
    """Meng and Wong's (1996) optimal bridge to the mirrored target, which is warp III of Meng and Schilling (2002)."""
    at_posterior = pairing.ratios(*pairing.proposal.whiten(pairing.held_out), mirrored=True)
    at_proposal = pairing.ratios(*pairing.proposal.draw(rng, len(at_posterior)), mirrored=True)
    return bridged(at_posterior, at_proposal, pairing.chains, pairing.evaluations)


def bridged(at_posterior: Array, at_proposal: Array, chains: int | None, evaluations: int) -> Estimate:
    """From log w = log(p / q) at as many draws of each: the integral m solves E_q[w / (w + m)] = E_p[m / (w + m)]."""
    expit, log_integral = scipy_special("expit"), np.median(at_posterior)
    for _ in at_posterior:
        above, below = expit(at_proposal - log_integral), expit(log_integral - at_posterior)
        step = np.log(above.mean() / below.mean())
        log_integral += step
        if not abs(step) > 1 / len(at_posterior) ** 2:  # far below the Monte Carlo error
            break
    return _estimate(log_integral, evaluations, (above, None), (below, chains))


def chib(pairing: Pairing, rng: np.random.Generator) -> Estimate:
    """Chib and Jeliazkov (2001), for the Metropolis-Hastings step that proposes from q wherever it is.

    The posterior density at an anchor is q there, times the chance of moving to it over the chance of moving from it.
    The anchor's ratio is the middle one of some draws from each density, so that neither chance is small.
    """
    proposal, fitted = pairing.proposal, pairing.fitted
    typical = pairing.ratios(*proposal.whiten(fitted[:: math.isqrt(len(fitted))]))
    candidates = np.concatenate([typical, pairing.ratios(*proposal.draw(rng, len(typical)))])
    anchor = np.sort(candidates)[len(candidates) // 2]
    arriving = np.exp(np.minimum(anchor - pairing.ratios(*proposal.whiten(pairing.held_out)), 0))
    leaving = np.exp(np.minimum(pairing.ratios(*proposal.draw(rng, pairing.count)) - anchor, 0))
    log_integral = anchor + np.log(leaving.mean() / arriving.mean())
    return _estimate(log_integral, pairing.evaluations, (leaving, None), (arriving, pairing.chains))


def importance(pairing: Pairing, rng: np.random.Generator) -> Estimate:
    """Importance sampling from the proposal with Student's tails. It does not assume that the draws are right."""
    white, integers = pairing.proposal.draw(rng, 2 * pairing.count)
    size = white.shape[1]
    degrees = Budgets.degrees + size
    white *= np.sqrt(degrees / rng.chisquare(degrees, (len(white), 1)))
    log_density = (
        math.lgamma((degrees + size) / 2)
        - math.lgamma(degrees / 2)
        - size / 2 * math.log(degrees * math.pi)
        - (degrees + size) / 2 * np.log1p(np.square(white).sum(1) / degrees)
    )
    ratios = pairing.log_densities(white, integers) - log_density - pairing.proposal.log_mass(integers)
    terms = np.exp(ratios - ratios.max())
    if index_of_draws(np.maximum(terms, np.median(terms)))[0] < 2:  # the ratios have no variance
        raise EstimateFailure("The posterior reaches further than the approximation to it does.")
    return _estimate(ratios.max() + np.log(terms.mean()), pairing.evaluations, (terms, None))

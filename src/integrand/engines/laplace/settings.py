"""The tuning of the nested Laplace approximation. Names in backticks are models of tests/corpus."""

from __future__ import annotations

import math

from ..mcmc import settings as sampling

# Another mode may hold as much of the mass as a sampler may leave unexplored: `mirrored_modes`.
RIVAL = -math.log(sampling.Gates.rare)


class Gates:
    """What an approximation must meet."""

    error = 0.15  # in a mean, in posterior standard deviations; and in an sd, relative to it
    # Of the correction to the hyperparameters; beside NUTS, up to 0.3 of it is left as error: `binary_pairs`.
    doubted_share = 1 / 3
    effective_points = 100  # of those that weigh the hyperparameters


class Budgets:
    """What an approximation may spend. Work is counted in indexed updates."""

    factorisation = 3e8
    work = 4e9  # for one Newton step at every point that is tried
    overhead = 2e5  # of one call
    grid_points = (1_000, 5_000)  # by dimension: the fewest with which a grid is worth trying
    points = (256, 2048)  # the least and most that are weighed where there is no grid

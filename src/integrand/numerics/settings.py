"""The tuning of the mode search and of the tail estimator. Each heuristic names the model that needs it.

Names in backticks are models of tests/corpus, or densities of tests/engines/grid_cases.py.
"""

from __future__ import annotations

import numpy as np


class Search:
    """What counts as a mode, and how much the search may spend."""

    # Gates, in log density.
    shallow_valley = 0.02  # parts two regular modes
    deep_valley = 2.0  # parts two points at which climbs merely stalled, as along a wall: `vague gamma`
    hopeless = 60.0  # in log mass: no error in Laplace's estimate could make up for so much
    sampled_resolution = 12.0  # minus the log of the share of the mass below which a sampler ignores a mode

    # Budgets.
    sampled_modes = 8  # that chains jump between; and so the rounds of a search, which gives each mode one
    screening_cost = 2e5  # in rough nanoseconds, for each kind of start that is screened: `peak_at_a_ratio`
    overhead = 100  # added to the cost of each point, or a cheap density would be screened at twice as many
    redoubling = 32  # times as much, on signs of other modes: `peak_of_unknown_width_in_a_long_spectrum`
    resolving = 2500  # times as much, in all, for scans that zigzag
    climbs = 8  # from each kind of start, in one round
    most_modes = 40
    few_dimensions = 3  # up to here, rays along the axes and diagonals stand in for climbs from dispersed starts
    few_coordinates = 16  # of the smallest unknowns, which are scanned and matched to the data
    short_step = 1e-3  # of the first steps from a start that may be on a narrow peak: `init_on_the_side_of_a_spike`
    every_scale = 2.0 ** np.arange(-44, 60)  # distances to try where nothing says how far to look: `huge units`
    ray_reach = 5e3  # in standard deviations: `mode_beyond_every_scan`


class Newton:
    """Newton's method by finite differences."""

    difference = 0.25  # in standard deviations: wide enough to see past rounding error and kinks
    step_lengths = (1e-3, 0.02, 0.15, 0.5, 1.0, 1.6, 3.0, 10.0, 100.0)
    trusted_condition = 1e3  # differences resolve a Hessian no worse than this; a worse one is measured again
    patience = 8  # iterations that gain nothing: `thin ridge`
    iterations = 100


class Lbfgs:
    """Compiled climbs, and the measuring of curvature from differences of the gradient."""

    iterations = 200
    rounds = 6  # of measuring and climbing in turn
    settled_gain = 0.05  # in log density
    trusted_condition = Newton.trusted_condition
    doubt = 0.1  # in log mass for each coordinate, where only the diagonal was measured
    early_stops = (0, 4, 16, 48)  # where a climb into a funnel may have passed the mass: `density_with_no_finite_mode`

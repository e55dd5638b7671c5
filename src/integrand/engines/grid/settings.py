"""The tuning of quadrature.

Names in backticks are the densities of tests/engines/grid_cases.py that fail, or cost far more, without a setting. A
number is the seed of one of its random targets, and a small model's is that of benchmarks/small_models.py.
"""

from __future__ import annotations

import math


class Gates:
    """What a grid must meet."""

    # The promised accuracy.
    tolerance = 1e-3  # in the log integral
    goal = 3e-4  # for each measure of error on each axis
    negligible = 1e-8  # the share of the mass that may lie beyond an end, beside an unseen wall or in a lost line

    heavy_goal = 1e-5  # quantiles in a heavy tail are sensitive to small errors in the mass: `newcomb 3`
    heavy_ratio = 4.0  # of the variance to the squared mean deviation: 1.6 for a normal, 2.5 for a t(3): `newcomb 3`
    integer_goal = 1e-7  # integer quantiles are meant to be exact: `poisson`, `waterbuck`
    cancellation = 0.4  # errors of interpolation mostly cancel in a sum: 15, 28, small model 83
    slower_wave = 0.88  # of the highest frequency, which cannot see a kink midway between two nodes: 2, 56
    moments = 1e-3  # second moments are followed until this much more than a negligible share of them is left: t(2.5)
    resolution = -math.log(moments * negligible)  # minus the log of the share below which a mode is ignored
    # In u: mass that still rises at the first, or has not died away by the second (1e36 scales), is taken for infinite.
    reach = (50.0, 250.0)  # `index one half` must pass


class Budgets:
    """What a grid may spend. Work is counted in array elements."""

    work = 1e9
    evaluations = (30_000, 3_000_000)  # the least and most that the work is taken to pay for: `two kinks`
    cheap = 300  # work for one point, under which a generous first lattice costs less than a second pass: `kink`
    passes = 24
    witnesses = 2000  # points of a census, where that adds under a quarter to the evaluations
    head_start = 25.0  # first lattices that the likeliest order of the axes may pay for before the rest start: `banana`
    listed_share = 0.25  # the most that trying every value of the integers may take, to leave room for more passes
    cells = 2**20  # of the interpolant, for draws and marginals


class Placing:
    """Where nodes are put."""

    # The first step and reach in u of each axis, by dimension and by whether the density is cheap.
    first = {
        (1, False): [(0.25, 6.0)],
        (1, True): [(0.08, 12.0)],
        (2, False): [(0.5, 5.5), (0.6, 4.8)],
        (2, True): [(0.2, 8.6), (0.5, 7.5)],
        (3, False): [(0.6, 4.8)] * 3,
        (3, True): [(0.5, 5.5), (0.6, 4.8), (0.6, 4.8)],
    }
    # In u, in one pass, of an outer axis and of the innermost, which has no lines to lose: `waterbuck`, 28.
    growth = (8.0, 30.0)
    unresolved = 0.75  # a line's standard deviation, in steps, below which its moments mean little: `banana`
    misplaced = 0.05  # the share of the mass in unresolved lines from which nothing else is worth changing: 2, 28, 56
    sharing = 12.0  # a mode's claim on a point falls as this power of the distance: 22
    magnitudes = 8.0  # the scale of the log of a far witness's distance: small model 2222

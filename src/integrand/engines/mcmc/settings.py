"""Every tuning constant of the samplers.

A name in backticks is a model of tests/corpus that goes wrong, or costs far more, with that heuristic turned off. The
other constants are promises, limits, tolerances and rough costs, which have no "off".
"""

from __future__ import annotations

from typing import NamedTuple

from ...numerics.settings import Search

CHAINS = 4
CACHE_LINE = 16  # in numbers; threads that wrote to the same one would slow each other


class Gates:
    """What a run of any sampler must pass."""

    rhat_excess = 0.01
    least_ess = 400
    full_draws = 4000  # the two limits above hold from here on, and ease in proportion below
    divergent_share = 0.001  # or of draws with no density, under an approximation
    rare = 0.02  # a mode with less of the mass, or a value of a discrete unknown with less, may go unexplored
    anisotropy = 1e11  # near this ratio of widths, rounding error makes false walls: `unidentified_sum`
    rounding = 1e-13  # a change by less than this share of a number may be no more than rounding error


class Budgets:
    """How long any sampler runs."""

    # In estimated nanoseconds. A first run that costs less is thinned, up to fourfold: `weakly_measured_effects`.
    cheap_run, cheap_rough_run = 3e7, 7e7
    cost = 2e11  # of all attempts together
    for_tails = 2.5e10  # of that, for making a long tail's draws independent once the gates are passed
    evaluations = (5e5, 2e7)  # the fewest and the most that the cost is taken to buy
    overrun = 3  # times the budget, for a run that is forecast to pass
    growth = 8  # the most by which a retry multiplies the effort
    stuck_rhat = 1.5  # two attempts in a row above it end the fit: `mirrored_modes_beside_indicators`


class Costs:
    """Rough nanoseconds. Choices rest on these and never on a clock, so that a seed fixes the draws."""

    element = 0.12  # one arithmetic operation in vector code
    number = 15.0  # drawing, proposing or checking one
    call = Search.overhead  # of generated code
    coordinate = 2.0  # in a leapfrog step
    factorising = 2.5  # times the cubed dimension: all the eigenproblems of a warm-up with a dense metric
    handover = 4e5  # to other threads


class Warmup:
    """The adaptation of Hamiltonian trajectories, under NUTS or within a sweep."""

    first_window, last_window = 20, 640
    rejection = 0.15  # the mean chance of it, at which the step size aims
    # The variance between chains over that within them, below which they have met: `init_at_a_negligible_mode`.
    disagreement = 0.5
    always_dense = 100  # dimensions: `ninety_correlated`
    low_rank = 24  # axes sought at once where a dense metric is too dear: `modes_of_no_mass`
    prior_draws = 0.25  # for each dimension, the weight of the old metric in a new one: `nested_counts`
    negligible = 0.05  # an error in the curvature of a whitened coordinate that no centring or metric need remove
    faintest = 1e-9  # the same at first, when the scales may be far too small: `covariate_measured_twice`
    significant = 25.0  # the chi-squared at which draws overrule the centring at the mode: `effects_under_kinks`


class Warping:
    """The curves that are fitted to single coordinates after a failed run."""

    misfit = 0.15  # of a marginal's quantiles to a normal's, in sds, from which a curve is sought
    powers = (0, 1, 2, 4, 8)  # of the growth on either side
    stretches = (1, 2, 4, 8)  # the sd of the new coordinate
    shifts = (-1.5, -0.75, 0, 0.75, 1.5)  # its mean, in sds
    far = 30.0  # widths from the median at which a tail is probed, and the factor to the second probe
    tail_index = 5.0  # below which a power tail is made exponential: `twenty_cauchys`, `separated_groups`
    share = 0.25  # of the budget that the warped coordinates get, before the plain ones are taken up again


class Nuts:
    """The choices of the no-U-turn sampler."""

    normal_residual = 0.3  # below it a posterior is near normal, and needs less warm-up and no thinning: `funnel`
    rough_residual = 0.75  # above it, effective draws grow about in proportion to the thinning
    nuts_every = 4  # where whitening has worked, and half as often near a normal: `nested_counts`
    fixed_length = 2.0  # of the trajectories in between; a quarter turn, 1.57, makes normal draws independent
    same_place = 2.0  # standard deviations between the means of chains released at two modes: `modes_of_no_mass`


class Tails:
    """The second opinion on long tails: `measurement_error`. Distances are in widths, or robust sds."""

    # Gates.
    far = 4.0
    variance = 0.3  # that the far part adds, from which a tail is long; an exponential tail adds about 0.2

    deepest = 40.0  # the fall in log density to which a ridge is followed; vague priors can make up for so much
    plateau = 2e-4  # Laplace's method finds a hundredth of the mass that vague gammas leave there: `saturation_curve`

    # Budgets.
    stay = 1.5  # draws in a row in a long tail, on average, past which a cheap run is made longer: `measurement_error`
    most = 12  # tails that are examined, and regions that are added along them: `asymptote_barely_seen`
    dimension = 300  # above it, only the draws are examined


class Gibbs:
    """The choices of a sweep."""

    few_values = 8  # of a discrete unknown: any other is as good a proposal as a neighbour: `spike_and_slab`
    few_coefficients = 64  # so many join every Gaussian block: `two_crossed_factors`
    sweeps_per_draw = 2  # of collapsed Gibbs, for one effective draw
    repeats = 8  # the most, of a walk that costs little beside the rest: `mixture_with_a_known_component`
    scanned_values = 1000  # up to so many of one whole number are all tried, to learn where it should jump
    radii = (1.0, 0.1, 0.0, 3.0, 10.0)  # of starts about the first guess, in turn: `little_room_to_start_in`
    inflations = tuple(4**k // 2 for k in range(1, 11))  # of latent counts, if those fail: `counts_that_carry_over`


class _Loops(NamedTuple):
    """Those that compiled loops read, which can see a tuple's fields but not a class's."""

    max_step: float = 1.1  # three such steps make half a turn
    jitter: float = 0.15  # of the step, against resonance: `nested_counts`
    max_depth: int = 10
    # A step over which the energy varies by more is taken in halves, and so on: `effects_measured_both_ways`.
    energy_tolerance: float = 2.0
    max_halvings: int = 8
    share_degrees: float = 10.0  # of the Student densities that share a point out among the modes: `cauchy_location`
    jump_attempts: int = 3  # in each iteration: `flip_flop_kinetics`
    acceptance: float = 0.44  # the best for a random walk in one dimension
    shifts: int = 4  # directions in which a sweep with counts moves everything: `n_mixture_with_a_long_tail`
    leap_share: float = 0.1  # of a walk's proposals that ignore its scale: `narrow_modes_of_a_rate`


LOOPS = _Loops()

"""The rules that integrate unknowns out, in the order in which they are tried, after `leaves` and `finite_sums`.

A rule looks at a `Problem` and yields an `Elimination` for each match, or a `Declined` that says why not. The planner
checks and applies each elimination before the rule goes on.
"""

from functools import partial

from .bounded_normals import bounded_normals
from .conjugate import conjugate_pairs
from .discrete import lone_arrays
from .fields import constrained_blocks
from .gaussian import gaussian_blocks
from .process import dense_processes
from .spectral import observed_maps
from .state_space import state_spaces
from .wishart import covariances, covariances_of_regressions, shared_means

RULES = (
    shared_means,
    covariances_of_regressions,
    dense_processes,
    observed_maps,
    constrained_blocks,
    state_spaces,
    bounded_normals,
    gaussian_blocks,
    partial(state_spaces, is_last_resort=True),
    covariances,
    conjugate_pairs,
    lone_arrays,
)

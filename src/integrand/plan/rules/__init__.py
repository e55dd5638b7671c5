"""The rules that integrate unknowns out, in the order in which they are tried.

A rule looks at a `Problem` and yields an `Elimination` for each match, or a `Declined` that says why not. The planner
checks and applies each elimination before the rule goes on.
"""

from .conjugate import conjugate_pairs
from .gaussian import gaussian_blocks
from .leaf import leaves
from .wishart import covariances, shared_means

RULES = (leaves, shared_means, gaussian_blocks, covariances, conjugate_pairs)

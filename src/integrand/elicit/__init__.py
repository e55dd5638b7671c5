"""Priors from what is known: moments, quantiles, a histogram, draws, or a published summary of a sample.

A family is a class such as `ig.Gamma`, or its name. Parameters that are known go in by name, as in `df=4`. A fitted
distribution has a `misfit`, and a `MisfitWarning` shows the statements that it misses.
"""

from .fitting import MisfitWarning
from .statements import from_draws, from_histogram, from_moments, from_quantiles
from .summaries import from_summary

__all__ = ["MisfitWarning", "from_draws", "from_histogram", "from_moments", "from_quantiles", "from_summary"]

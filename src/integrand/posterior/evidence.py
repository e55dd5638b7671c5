"""The log marginal likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import ModelError
from ..plan.problem import listed

if TYPE_CHECKING:
    from .posterior import Posterior


@dataclass(frozen=True)
class Evidence:
    value: float
    error: float
    method: str


def log_evidence(posterior: Posterior, method: str) -> Evidence:
    statements, solution = posterior.model.statements, posterior.source.solution
    if improper := [s.name for s in statements if s.kind == "param" and not s.distribution.is_proper]:
        raise ModelError(
            f"There is no evidence under the improper prior of {listed(improper)}: its height is arbitrary, so any "
            "Bayes factor would be too. Give a proper prior; the evidence falls about tenfold when it widens tenfold."
        )
    if changed := [s.name for s in statements if s.has_unknown_normaliser]:
        raise ModelError(f"The evidence needs the prior's total mass, which {listed(changed)} leaves unknown.")
    if posterior.event is not None or posterior.fixed:
        raise ModelError("The evidence belongs to the whole model. Ask the posterior from before `given`.")
    if solution.sampled or method != "auto":
        raise ModelError("The evidence is known only for exact and grid fits.")
    grids = [part.grid for part in solution.quadratures]
    value = solution.log_mass + sum(grid.log_integral for grid in grids)
    return Evidence(value, sum((grid.error for grid in grids), 0.0), solution.method)

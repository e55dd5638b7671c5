"""A histogram as a density."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import graph as g
from ..errors import ModelError
from ..graph import Array, Expr
from .domains import INCREASING, SIMPLEX
from .formulas import pick
from .supports import Interval
from .univariate import Univariate


class Steps(Univariate):
    """Probability p[k] spread evenly from edges[k] to edges[k + 1]."""

    domains = {"edges": INCREASING, "p": SIMPLEX}

    @property
    def support(self) -> Interval:
        return Interval(self.params["edges"][..., 0], self.params["edges"][..., -1])

    def _check(self, edges: Expr, p: Expr) -> None:
        if edges.shape[-1] != p.shape[-1] + 1:
            raise ModelError(f"{p.shape[-1]} bins need {p.shape[-1] + 1} edges, but there are {edges.shape[-1]}.")

    def _log_density(self, x: Expr, edges: Expr, p: Expr) -> Expr:
        return pick(g.log(p / g.diff(edges)), (edges[..., 1:] <= x[..., None]).sum(-1))

    def _log_tail(self, upper: bool, x: Expr, edges: Expr, p: Expr) -> Expr:
        covered = edges[..., 1:] - x[..., None] if upper else x[..., None] - edges[..., :-1]
        return g.log((p * g.clip(covered / g.diff(edges), 0, 1)).sum(-1))

    def _quantile(self, below: Array, above: Array, edges: Array, p: Array) -> Array:
        left = np.exp(below)[..., None] - (p.cumsum(-1) - p)
        return edges[..., 0] + (np.diff(edges) * np.where(p > 0, np.clip(left / p, 0, 1), left > 0)).sum(-1)

    def _moments(self, edges: Expr, p: Expr) -> tuple[Any, Any]:
        middles = 0.5 * (edges[..., 1:] + edges[..., :-1])
        mean = (p * middles).sum(-1)
        return mean, (p * (g.square(middles - mean[..., None]) + g.square(g.diff(edges)) / 12)).sum(-1)

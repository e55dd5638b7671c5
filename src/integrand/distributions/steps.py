"""A histogram as a density."""

from __future__ import annotations

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..runtime.errors import ModelError
from .domains import INCREASING, SIMPLEX
from .formulas import Moments, Value, pick
from .supports import Interval
from .tails import NO_TAIL, POSITIVE_DENSITY, Tails
from .univariate import Univariate


class Steps(Univariate):
    """A histogram: the density is p[k] / (edges[k + 1] - edges[k]) from edges[k] to edges[k + 1].

    >>> ig.Steps([0, 1, 5], [0.5, 0.5]).mean()
    1.75
    """

    domains = {"edges": INCREASING, "p": SIMPLEX}

    def __init__(self, edges: Value, p: Value) -> None:
        super().__init__(edges, p)

    @property
    def support(self) -> Interval:
        return Interval(self.params["edges"][..., 0], self.params["edges"][..., -1])

    def _check(self, edges: Expr, p: Expr) -> None:
        if edges.shape[-1] != p.shape[-1] + 1:
            raise ModelError(f"{p.shape[-1]} bins need {p.shape[-1] + 1} edges, but there are {edges.shape[-1]}.")

    def _log_density(self, x: Expr, edges: Expr, p: Expr) -> Expr:
        return pick(g.log(p / g.diff(edges)), (edges[..., 1:] <= x[..., None]).sum(-1))

    def _log_mass(self, low: Expr, high: Expr) -> Expr:
        """Bin by bin: the density jumps, so its midpoint cannot stand for an interval of little mass."""
        edges, p = self.params["edges"], self.params["p"]
        covered = g.minimum(high[..., None], edges[..., 1:]) - g.maximum(low[..., None], edges[..., :-1])
        return g.log((p * g.clip(covered / g.diff(edges), 0, 1)).sum(-1))

    def _log_tail(self, upper: bool, x: Expr, **_: Expr) -> Expr:
        return self._log_mass(x, g.wrap(np.inf)) if upper else self._log_mass(g.wrap(-np.inf), x)

    def _quantile(self, below: Array, above: Array, edges: Array, p: Array) -> Array:
        left = np.exp(below)[..., None] - (p.cumsum(-1) - p)
        return edges[..., 0] + (np.diff(edges) * np.where(p > 0, np.clip(left / p, 0, 1), left > 0)).sum(-1)

    def _tails(self, edges: Expr, p: Expr) -> Tails:
        return POSITIVE_DENSITY.where(p[..., 0] > 0, NO_TAIL), POSITIVE_DENSITY.where(p[..., -1] > 0, NO_TAIL)

    def _moments(self, edges: Expr, p: Expr) -> Moments:
        middles = 0.5 * (edges[..., 1:] + edges[..., :-1])
        mean = (p * middles).sum(-1)
        return mean, (p * (g.square(middles - mean[..., None]) + g.square(g.diff(edges)) / 12)).sum(-1)

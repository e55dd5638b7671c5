"""Estimated costs, in rough nanoseconds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import graph as g
from ...graph import Array, Expr
from .settings import Budgets, Costs, Gates, Warmup

MEASURING = 25  # gradients for each coordinate in a mode search's Hessians, which swamp a Matérn field of 1,000
WHITENED_STEPS = 4  # leapfrog steps for each draw, under a metric that fits


def affordable_evaluations(cost: float) -> float:
    """Of a density that takes `cost` each time, in all the attempts at one fit."""
    return float(np.clip(Budgets.cost / cost, *Budgets.evaluations))


def graph_cost(outputs: Sequence[Expr]) -> float:
    return Costs.element * g.cost(outputs)


def step_cost(gradient: float, dimension: int, rank: Array | int = 0) -> Array:
    """A leapfrog step under a metric with `rank` axes."""
    metric = Costs.element * 2 * dimension * np.minimum(2 * rank, dimension)
    return gradient + Costs.call + Costs.coordinate * dimension + metric


def dense_pays(gradient: float, dimension: int, steps: float) -> bool:
    """Whether to estimate a whole covariance matrix, when a draw takes `steps` without it."""
    if not Warmup.always_dense < dimension < Gates.full_draws / 2:
        return dimension <= Warmup.always_dense
    factorising = Costs.factorising * dimension**3 / Gates.full_draws
    dense = factorising + WHITENED_STEPS * step_cost(gradient, dimension, dimension)
    dense += MEASURING * dimension / Gates.full_draws * gradient
    return bool(dense < max(steps, 2 * WHITENED_STEPS) * step_cost(gradient, dimension))

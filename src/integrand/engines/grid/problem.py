"""The density as the quadrature sees it, with its budget."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ... import graph as g
from ...graph import Array
from ...numerics.density import SHAKES, LogDensity, batched, cheapest, integer_ranges, is_noise
from ...numerics.settings import Search
from ...numerics.target import Target
from ..protocol import GaveUp
from .settings import Budgets, Placing


class GridFailure(GaveUp):
    """Quadrature cannot reach its tolerance. The message is a sentence for users."""


class Problem:
    """Calling it evaluates the log density, and charges the budget."""

    is_wary = False

    def __init__(self, target: Target, log_density: LogDensity | None, budget: int | None, threads: int | None) -> None:
        self.target = target
        self.integer, self.low, self.high = integer_ranges(target)
        self.cost = np.inf if log_density else 1 + g.work(target.log_density)  # one given as a function is dear
        self.is_cheap = self.cost <= Budgets.cheap
        self.budget = int(np.clip(Budgets.work / self.cost, *Budgets.evaluations)) if budget is None else budget
        self.evaluations = 0
        self.highest, self.highest_point = -np.inf, target.start  # of all that has been evaluated
        self._met = np.empty((0, target.dimension)), np.empty(0)  # the last large batch of points, with its values
        if log_density is None:
            # In all its passes, a grid usually spends about what a generous first lattice would.
            usual = math.prod(2 * reach / step for step, reach in Placing.first[target.dimension, True])
            self._evaluate = cheapest(target, usual, threads)
        else:
            self._evaluate = batched(target, log_density)

    def __call__(self, points: Array) -> Array:
        count = points.size // self.target.dimension
        self.require(count)
        self.evaluations += count
        values = self._log_densities(points)
        if count > len(self._met[1]) / 2:
            self._met = points.reshape(count, self.target.dimension), values.ravel()
        if count and (top := values.max()) > self.highest:
            self.highest, self.highest_point = top, points.reshape(count, -1)[values.argmax()]
            if top == np.inf:
                raise GridFailure("The density is infinite at some points, so a grid cannot add it up.")
        return values

    def _log_densities(self, points: Array) -> Array:
        return self._evaluate(points)

    def has_met_noise(self) -> bool:
        """Whether rounding error swamps the highest point, or the furthest ones of late that seemed to have mass."""
        points, values = self._met
        points = points[values > self.highest - Search.hopeless]
        furthest = points[np.argsort(np.abs(points - self.target.start).max(axis=1))[-Search.few_coordinates :]]
        return bool(is_noise(self.target, np.vstack([self.highest_point, furthest]), np.array(self.highest)).any())

    @property
    def remaining(self) -> int:
        return self.budget - self.evaluations

    def require(self, count: int) -> None:
        if count > self.remaining:
            raise GridFailure(f"A grid would need more than {self.budget:,} evaluations of the density.")

    def values(self, points: Array) -> Array:
        """Every element of every unknown on its declared scale, as columns."""
        return np.concatenate([x.reshape(len(points), -1) for x in self._values(points)], axis=1)

    @cached_property
    def _values(self) -> g.Evaluator:
        return g.Evaluator([block.value for block in self.target.blocks], [self.target.point])

    def name(self, coordinate: int) -> str:
        everything = range(self.target.dimension)
        return next(block.name for block in self.target.blocks if coordinate in everything[block.coordinates])


class Wary(Problem):
    """With no density wherever rounding error swamps it, at several times the cost of each point.

    Formulas that are written by hand, such as log(1 - exp(-x)), often cancel far out: `log_gammas_by_hand`.
    """

    is_wary = True

    def __init__(self, target: Target, budget: int | None, threads: int | None) -> None:
        super().__init__(target, None, budget, threads)
        self.budget //= 2 * SHAKES

    def _log_densities(self, points: Array) -> Array:
        values = np.array(self._evaluate(points))
        matters = np.asarray(values > self.highest - Search.hopeless)
        values[matters] = np.where(is_noise(self.target, points[matters], values[matters]), -np.inf, values[matters])
        return values

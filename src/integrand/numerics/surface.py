"""A log density with a way to climb it: what the mode search needs of a maximiser."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from ..graph import Array
from ..runtime.frozen import frozen
from .density import rounding_error
from .gaussian import Gaussian
from .target import Target

G = TypeVar("G", bound=Gaussian)


@frozen(eq=False)
class Ascent:
    """Where a climb began and ended."""

    start: Array
    point: Array
    log_density: float
    has_converged: bool
    basis: Array | None = None  # a square root of the covariance there, if the climb measured one


@frozen(eq=False)
class Mode(Generic[G]):
    """A high point, and the normal approximation about it."""

    gaussian: G
    log_density: float
    is_regular: bool  # not so on a wall, a cusp or a plateau, or if the climb had no end
    doubt: float = 0.0  # how much more the log mass may be out, where the whole Hessian was not measured
    neck: float = 0.0  # how much higher the density rises down a funnel that holds no mass
    overrating: float = 0.0  # of the log mass by Laplace's estimate, where draws from the Gaussian contradict it

    @property
    def point(self) -> Array:
        return self.gaussian.centre

    @property
    def log_mass(self) -> float:
        """Laplace's estimate, up to a constant."""
        return self.log_density + self.gaussian.log_volume - self.overrating


class Surface(ABC, Generic[G]):
    """The back end of the mode search. Calling it gives the log density at points of any leading shape."""

    target: Target
    cost: float  # of one evaluation, in rough nanoseconds
    resolution: float  # minus the log of the smallest share of the mass that the caller can use
    disperses: bool  # whether to climb from dispersed starts even where nothing points to another mode

    @abstractmethod
    def __call__(self, points: Array) -> Array: ...

    @abstractmethod
    def first_mode(self, start: Array) -> Mode[G]:
        """The mode that is reached from a point of positive density, with nothing else known."""

    @abstractmethod
    def climb(self, starts: Array, scales: G, floor: float) -> list[Ascent]:
        """Climb from each start, with `scales` as a guess of the curvature. Slow climbs below `floor` may end."""

    @abstractmethod
    def measure(self, ascent: Ascent, known: Sequence[Mode[G]]) -> Mode[G]:
        """Finish a climb that may have found a new mode. The `known` ones come heaviest first."""

    @property
    def settings(self) -> list[Array]:
        """The values of the target's settings, as batches of one."""
        return [np.zeros((1, *x.shape)) for x in self.target.settings]

    def rounding_error(self, points: Array) -> Array:
        """In the log density at each point."""
        return rounding_error(self.target, points, self.settings)

    def further_starts(self) -> Array:
        """Any starts that only this back end can suggest."""
        return np.empty((0, self.target.dimension))

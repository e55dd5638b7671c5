"""The search for other modes of the latent field, with sparse Newton steps as its back end."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import graph as g
from ...graph import Array
from ...numerics.density import batched
from ...numerics.gaussian import Gaussian
from ...numerics.modes import find_modes
from ...numerics.surface import Ascent, Mode, Surface
from .field import LatentField
from .settings import RIVAL


def has_rival(field: LatentField, point: Array, given: Array, rng: np.random.Generator) -> bool:
    """Whether, at one point of the hyperparameters, the field has mass away from the mode that the fit is about.

    `given` holds the user's values of the field, and NaN for the rest.
    """
    mode, log_mass = field.mode(point)
    if log_mass == -np.inf:
        return False
    modes = find_modes(_Sparse(field, point, mode, given), rng).modes
    return len(modes) > 1 or modes[0].log_mass > log_mass + RIVAL


class _Sparse(Surface[Gaussian]):
    resolution, disperses = RIVAL, True

    def __init__(self, field: LatentField, point: Array, mode: Array, given: Array) -> None:
        self.field, self.point = field, point
        self.target = field.target(
            point, mode, None if np.isnan(given).all() else np.where(np.isnan(given), mode, given)
        )
        self.cost, self._evaluate = g.work(self.target.log_density), batched(self.target)

    def __call__(self, points: Array) -> Array:
        return self._evaluate(points)

    def first_mode(self, start: Array) -> Mode[Gaussian]:
        return self.measure(self.climb(np.array([start, self.target.start]), None, -np.inf)[0], ())

    def climb(self, starts: Array, scales: Gaussian | None, floor: float) -> list[Ascent]:
        ends = ((start, *self.field.climb(self.point, start)) for start in starts)
        return [Ascent(start, x, self(x[None])[0], True) for start, x, log_mass in ends if log_mass > -np.inf]

    def measure(self, ascent: Ascent, known: Sequence[Mode[Gaussian]]) -> Mode[Gaussian]:
        """The normal approximation is round, with the volume of the true one."""
        x, log_mass = self.field.climb(self.point, ascent.point)
        return Mode(Gaussian.diagonal(x, np.exp((log_mass - ascent.log_density) / len(x))), ascent.log_density, True)

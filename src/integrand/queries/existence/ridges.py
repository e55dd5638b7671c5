"""The tails of what an engine solved for: their indices, and the ridges along which they run."""

from __future__ import annotations

import math
import weakref
from functools import cached_property

import numpy as np

from ... import distributions as d
from ... import graph as g
from ...graph import Array, Expr
from ...numerics.density import batched
from ...numerics.tails import Ladders, follow_tails, links
from ...numerics.target import Target
from ...plan.coordinates import build_target, to_point
from ...plan.propriety import MAX_RIDGE_DIMENSION
from ...plan.solution import Part, Quadrature, Sampled
from ...runtime.random import stream

OUTER_MASS, OUTER_POINTS = 1e-3, 200
FOLLOWING_SLACK = 1.2
TRIAL_SCALE = 1e6
FOLLOWING_POWERS = [-2.0, -1.0, -0.5, 0.5, 1.0, 2.0]
CLEAR_GAIN = 1e2  # in the log density: far more than moving to the middle of a prior could give


class Ridges:
    """A part in the coordinates of a plain target. The indices are measured when one is first asked for."""

    def __init__(self, part: Part, target: Target, points: Array, weights: Array, mode: Array) -> None:
        self.variables, self.target, self.mode = part.variables, target, mode
        self.points, self.weights = points, weights / weights.sum()
        self.owners = [unknown for unknown in part.unknowns for _ in range(unknown.dimension)]
        self.is_real = np.array([u.is_discrete or u.is_real for u in self.owners])
        self._priors = {x: prior.distribution for x in self.variables if (prior := part.problem.prior_of(x))}

    @cached_property
    def prior_indices(self) -> Array:
        """By axis and side, a floor under the index: a bounded likelihood makes no tail heavier than the prior's."""
        floors = {}
        for x, family in self._priors.items():
            if family is not None and family.is_constant and family.is_proper and isinstance(family.support, d.Range):
                floors[x] = [float(np.min(np.nan_to_num(index.value, posinf=np.inf))) for index in family.tail_index]
        return np.array([floors.get(unknown.variable, [0.0, 0.0]) for unknown in self.owners])

    def index(self, axis: int, sign: int) -> float:
        """NaN if it cannot be told."""
        return float(self._ladders.indices[axis, int(sign > 0)])

    def heavy_rungs(self) -> Array:
        """Those of `Ladders`, if the prior of some real unknown leaves its variance in doubt."""
        is_doubtful = self.is_real & (self.prior_indices.min(1) <= 2)
        rungs = self._ladders.rungs if is_doubtful.any() else np.empty((0, len(self.mode) + 2))
        whole = rungs[:, np.flatnonzero([unknown.is_discrete for unknown in self.owners])]
        return rungs[(whole == np.round(whole)).all(1)]  # ladders also pass between whole numbers

    @cached_property
    def _ladders(self) -> Ladders:
        """All at once, since a call of the density costs more than its points do."""
        return follow_tails(self.target, range(len(self.mode)), self.mode)

    def drift(self, axis: int, sign: int) -> Array:
        """How each coordinate moves with the log of this one's value. What follows must have as heavy a tail itself."""
        slopes, heaviest = self._slopes(axis, sign), FOLLOWING_SLACK * self.index(axis, sign)

        def follows(other: int, slope: float) -> bool:
            return self.index(other, np.sign(slope)) * abs(slope) <= heaviest

        for other in np.flatnonzero(slopes).tolist():
            if self.is_real[other] or not follows(other, slopes[other]):
                slopes[other] = 0
        # The outer points are few, so a slope may be chance. A true one keeps the density higher than staying behind.
        trials = np.vstack([slopes, slopes * (1 - np.eye(len(slopes)))])
        along, *without = batched(self.target)(self._pushed(self.mode[None], axis, sign, trials, TRIAL_SCALE))
        slopes = np.where(along < np.array(without), 0, slopes)

        def densities(own: Array, powers: list[float]) -> Array:
            """At the slopes so far, and then with each of the powers for these coordinates."""
            trials = np.tile(slopes, (1 + len(powers), 1))
            trials[1:, own] = np.array(powers)[:, None]
            return batched(self.target)(self._pushed(self.mode[None], axis, sign, trials, TRIAL_SCALE))

        for block in self.target.blocks:
            own = np.arange(len(slopes))[block.coordinates]
            if block.integer_range is not None or axis in own or not len(own):
                continue
            if self.is_real[own].any():  # non-centred effects that the data pin down shrink as their scale grows
                *slower, shrunk = densities(own, [-0.5, -1])
                slopes[own] = -1 if shrunk > max(slower) + CLEAR_GAIN else 0
            else:  # a ridge may bend only beyond the draws
                held, *moved = densities(own, FOLLOWING_POWERS)
                better = (FOLLOWING_POWERS[i] for i in np.argsort(moved)[::-1] if moved[i] > held + CLEAR_GAIN)
                slopes[own] = next((power for power in better if follows(own[0], power)), slopes[own])
        return slopes

    def _pushed(self, usual: Array, axis: int, sign: int, drift: Array | float, scale: float) -> Array:
        points = np.where(self.is_real, usual * scale**drift, usual + drift * math.log(scale))
        moved = np.round(scale * (1 + np.abs(usual[:, axis]))) if self.is_real[axis] else math.log(scale)
        starts = usual[:, axis]
        if np.isfinite(g.bounds(self.owners[axis].variable)).all():  # crossing a wide range is not yet nearing its end
            starts = sign * np.maximum(sign * starts, 0)
        points[:, axis] = starts + sign * moved
        return points

    def _slopes(self, axis: int, sign: int) -> Array:
        order = np.argsort(-sign * self.points[:, axis])
        points, weights = self.points[order], self.weights[order]
        beyond = weights.cumsum() < max(OUTER_MASS, OUTER_POINTS * weights.min())
        if len(np.unique(points[beyond, axis])) < 2:
            return np.zeros(points.shape[1])
        distances = sign * (points[beyond, axis] - points[np.searchsorted(weights.cumsum(), 0.5), axis])
        logs = np.log(np.abs(distances) + 1e-300) if self.is_real[axis] else distances
        slopes = np.polyfit(logs, points[beyond], 1, w=np.sqrt(weights[beyond] / weights[beyond].max()))[0]
        return np.round(2 * slopes) / 2  # ridges run along whole or half powers

    def far_values(self, count: int, axis: int, sign: int, drift: Array | float, scale: float) -> dict[Expr, Array]:
        """Typical values, but with one `scale` times further into a tail and the others drifting with it."""
        usual = stream(0, "probes").choice(self.points, count, p=self.weights)
        rates, powers = links(self.target, self.mode, np.array([axis]), np.array([sign]))
        scale **= 1 / (rates[0] or powers[0])  # a variance is the square of what its coordinate is the log of
        return dict(zip(self.variables, self._values(self._pushed(usual, axis, sign, drift, scale)), strict=True))

    @cached_property
    def _values(self) -> g.Evaluator:
        return g.Evaluator([block.value for block in self.target.blocks], [self.target.point])


_known: weakref.WeakKeyDictionary[Part, Ridges | None] = weakref.WeakKeyDictionary()


def ridges_of(part: Part) -> Ridges | None:
    """None for a part whose ridges cannot be followed."""
    if not part.factors:  # it was saved without its density
        return None
    if part not in _known:
        if isinstance(part, Quadrature):
            _known[part] = Ridges(part, part.target, part.grid.points, part.grid.weights, part.grid.mode)
        else:
            assert isinstance(part, Sampled)
            _known[part] = _sampled_ridges(part)
    return _known[part]


def _sampled_ridges(part: Sampled) -> Ridges | None:
    problem = part.problem
    if problem.dimension > MAX_RIDGE_DIMENSION:
        return None
    target = build_target(problem)
    points = to_point(problem, {x: part.values[x.name] for x in part.variables})
    points = points[np.isfinite(points).all(1)]
    return Ridges(part, target, points, np.ones(len(points)), np.median(points, axis=0)) if len(points) else None

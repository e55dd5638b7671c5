"""Tuning the `information` and `pull` of each hierarchical effect, so that its coordinates are standard normal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from .... import graph as g
from ....graph import Array
from ....numerics.settings import Search
from ....numerics.shrinkage import Shrinkage
from ....numerics.target import Target
from ..pool import Pool
from ..search.curvature import differences
from ..settings import Gates, Warmup
from .metric import Metric


class Centring:
    """Changes `pool.settings`, and carries points across so that they keep their values on the declared scale."""

    def __init__(self, target: Target, pool: Pool) -> None:
        self._pool, self.target, self._effects = pool, target, target.effects
        inputs = [target.point, *target.settings]
        self._priors = [g.Evaluator([effect.location, effect.scale], inputs) for effect in target.effects]
        self._couplings = [
            effect.coupling and g.Evaluator(effect.coupling[1:], [effect.coupling[0], *inputs])
            for effect in target.effects
        ]
        self._shapes = [x.shape for x in target.settings]
        self._views = np.split(pool.settings, np.cumsum([x.size for x in target.settings], dtype=int))[:-1]
        for effect, information in zip(target.effects, self._views[::2], strict=False):
            information[:] = effect.first_information
        self._first = pool.settings.copy()

    @property
    def settings(self) -> list[Array]:
        """As batches of one, for an evaluator."""
        return [view.reshape(1, *shape) for view, shape in zip(self._views, self._shapes, strict=True)]

    def is_scale(self, point: Array) -> Array:
        """Whether each coordinate moves the prior scale of some effect."""
        target = self.target
        (slope,) = g.gradient(g.stack([g.log(effect.scale).sum() for effect in target.effects]).sum(), [target.point])
        return g.Evaluator([slope], [target.point, *target.settings])(point[None], *self.settings)[0][0] != 0

    def read_curvature(self, point: Array, rng: np.random.Generator, least: float = Warmup.negligible) -> Array | None:
        """Match the settings to the curvature and slope at a point. Returns the point carried across, if they changed.

        Each effect is read once the later ones follow it, so that by the chain rule the Jacobian cancels the whole
        determinant of the effects, and the mode in the scales is about that of their marginal posterior.
        Information counts if it is at `least` such a share of the prior's.
        """
        points, has_changed = point[None].copy(), False
        for k in reversed(range(len(self._effects))):
            span, old = self._effects[k].coordinates, self._conditional(k, points)
            distance, (shift, spread) = old.distance(points[:, span]), old.moments
            slope, curvature = self._derivatives(points[0], k, np.square(spread / old.scale)[0], rng, least)
            information = curvature / np.square(spread) - old.scale**-2
            pull = slope / spread + distance / np.square(old.scale) + information * (old.location + distance)
            if self._effects[k].has_kink:  # elements at it take after the others: `lasso_under_binary_data`
                is_off = information * np.square(distance) > 1
                information = np.where(is_off, information, np.median(information[is_off]) if is_off.any() else 0)
                pull = np.where(is_off, pull, information * old.location)
            is_informed = information * np.square(old.scale) > least
            new = replace(old, information=np.where(is_informed, information, 0), pull=np.where(is_informed, pull, 0))
            new_shift, new_spread = new.moments
            divergence = np.square(np.log(new_spread / spread)) + np.square((new_shift - shift) / new_spread) / 2
            if (divergence > least).any():
                has_changed |= self._adopt(k, old, new, points, np.isfinite(divergence[0]))
        return points[0] if has_changed else None

    def refit(self, draws: Array) -> bool:
        """Fit the settings to draws by maximum likelihood, where the gain is clear, and carry the draws in place."""
        has_changed, rows = False, slice(None, None, math.ceil(len(draws) / Gates.least_ess))
        for k in reversed(range(len(self._effects))):
            old = self._conditional(k, draws)
            sample = replace(old, location=old.location[rows], scale=old.scale[rows])
            z = draws[rows, self._effects[k].coordinates]
            if not (_dependence(z, np.log(sample.scale)) > Warmup.significant).any():
                continue
            distance = sample.distance(z)
            new = sample.fitted(distance)
            is_better = 2 * (new.log_likelihood(distance) - sample.log_likelihood(distance)) > Warmup.significant
            new = replace(old, information=new.information, pull=new.pull)
            has_changed |= self._adopt(k, old, new, draws, is_better)
        return has_changed

    def without_settings(self, find: Callable[[], Array]) -> Array:
        """The points that `find` gives with the settings as they began, carried across to the current settings."""
        settings, tuned = self._pool.settings.copy(), [view.copy() for view in self._views]
        self._pool.settings[:] = self._first
        points = find()
        for k in reversed(range(len(self._effects))):
            old, z = self._conditional(k, points), points[:, self._effects[k].coordinates]
            z[:] = replace(old, information=tuned[2 * k], pull=tuned[2 * k + 1]).standardised(old.distance(z))
        self._pool.settings[:] = settings
        return points

    def describe(self, target: Target, point: Array) -> Iterator[str]:
        """How far the elements of each unknown are centred."""
        for block in target.blocks:
            span = range(block.coordinates.start, block.coordinates.stop)
            if own := [
                self._conditional(k, point[None]) for k, x in enumerate(self._effects) if x.coordinates.start in span
            ]:
                shares = np.concatenate([1 - 1 / (1 + x.information * np.square(x.scale[0])) for x in own])
                ends = dict.fromkeys([f"{shares.min():.0%}", f"{shares.max():.0%}"])
                yield f"{block.name} is {' to '.join(ends)} centred, to match what the data say of it."

    def _conditional(self, k: int, points: Array) -> Shrinkage:
        location, scale = (x.reshape(len(points), -1) for x in self._priors[k](points, *self.settings))
        return Shrinkage(location, scale, self._views[2 * k].copy(), self._views[2 * k + 1].copy())

    def _adopt(self, k: int, old: Shrinkage, new: Shrinkage, points: Array, chosen: Array) -> bool:
        z = points[:, self._effects[k].coordinates]
        carried = new.standardised(old.distance(z))
        chosen = chosen & np.isfinite(carried).all(axis=0)
        np.copyto(z, carried, where=chosen)
        np.copyto(self._views[2 * k], new.information.ravel(), where=chosen)
        np.copyto(self._views[2 * k + 1], new.pull.ravel(), where=chosen)
        return bool(chosen.any())

    def _derivatives(
        self, point: Array, k: int, prior: Array, rng: np.random.Generator, least: float
    ) -> tuple[Array, Array]:
        """The slope in each element of an effect, and its curvature with the others integrated out.

        Elements share probes, as they are seldom dependent given the rest. Those of a spline or a regression are, and
        would pass for data on one another: each then gets its own probe or, if that is dear, the `prior` curvature.
        """
        size = len(prior)
        rows, signs = rng.permutation(size) % Search.few_coordinates, rng.choice([-1.0, 1.0], size)
        slope, products = self._products(point, k, rows, signs)
        curvature = products[rows, np.arange(size)] * signs
        noise = np.sqrt(np.maximum(np.square(products).sum(axis=0) - np.square(curvature), 0) / len(products))
        is_noisy = 2 * noise > np.maximum(np.abs(curvature - prior), least)
        if not is_noisy.any() or size > Warmup.always_dense:
            return slope, np.where(is_noisy, prior, curvature)
        hessian = self._products(point, k, np.arange(size), np.ones(size))[1]
        if not (np.isfinite(hessian).all() and (units := hessian.diagonal()).min() > 0):
            return slope, prior
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2 / np.sqrt(np.outer(units, units)))
        return slope, units / (np.square(vectors) @ (1 / np.abs(values)))

    def _products(self, point: Array, k: int, rows: Array, signs: Array) -> tuple[Array, Array]:
        """The slope in an effect, and minus its Hessian times each probe. `rows` has the probe of each element."""
        span = self._effects[k].coordinates
        directions = np.zeros((rows.max() + 1, len(point)))
        directions[rows, np.arange(span.start, span.stop)] = signs
        gradient, _, products = differences(self._pool, Metric.diagonal(point), directions)
        if coupling := self._couplings[k]:  # elements that share a probe would pass for data on one another
            moves = directions[:, span].reshape(-1, *coupling.inputs[0].shape)
            products[:, span] -= coupling(moves, point[None], *self.settings)[0].reshape(len(moves), -1)
        return gradient[span], products[:, span]


def _dependence(z: Array, log_scale: Array) -> Array:
    """The score test that the mean and variance of each coordinate do not follow the scale."""
    z, log_scale = ((x - x.mean(axis=0)) / x.std(axis=0) for x in (z, log_scale))
    return (np.square((z * log_scale).sum(axis=0)) + np.square((z * z * log_scale).sum(axis=0)) / 2) / len(z)

"""The mode search on a sampler's density, whose hierarchical effects are centred as it goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .... import graph as g
from ....graph import Array
from ....graph.patterns import ode_solves
from ....numerics.gaussian import EPSILON
from ....numerics.modes import Survey, find_modes
from ....numerics.settings import Lbfgs, Search
from ....numerics.starts import retreated
from ....numerics.surface import Ascent, Mode, Surface
from ....numerics.target import Target
from ..adaptation.centring import Centring
from ..adaptation.metric import Metric
from ..costs import WHITENED_STEPS, dense_pays
from ..pool import Pool, open_pool
from ..settings import Gates, Warmup
from .curvature import Climb, ascend, measured, polished


def survey(
    target: Target,
    pool: Pool,
    centring: Centring,
    rng: np.random.Generator,
    on_first: Callable[[Mode[Metric]], None] | None = None,
) -> Survey[Metric]:
    """The modes that hold mass, no more than chains can jump between. With one, the effects end centred on it."""
    surface = Compiled(target, pool, centring, rng)
    surface.on_first = on_first
    found = find_modes(surface, rng)
    best, *others = found.modes
    if not others and best is not surface.first and best.is_regular:
        return replace(found, modes=[surface.centred(best)])
    is_complete = found.is_complete and len(found.modes) <= Search.sampled_modes
    return replace(found, modes=found.modes[: Search.sampled_modes], is_complete=is_complete)


def compiled_modes(target: Target, rng: np.random.Generator) -> Survey[Metric]:
    """The search by itself, with no sampler to follow."""
    with open_pool(target, None) as pool:
        return find_modes(Compiled(target, pool, Centring(target, pool), rng), rng)


class Compiled(Surface[Metric]):
    """A mode with no `doubt` had its whole Hessian measured."""

    resolution, disperses = Search.sampled_resolution, True
    first: Mode[Metric]
    measuring = 0  # evaluations spent on later modes
    on_first: Callable[[Mode[Metric]], None] | None = None

    def __init__(self, target: Target, pool: Pool, centring: Centring, rng: np.random.Generator) -> None:
        self.target, self.pool, self.centring, self.rng = target, pool, centring, rng
        self.cost = pool.cost(1, Metric.diagonal(target.start))
        self.solves_odes = bool(ode_solves([target.log_density]))

    def __call__(self, points: Array) -> Array:
        flat = points.reshape(-1, self.target.dimension)
        return (self.pool.log_densities(flat) if len(flat) else flat[:, 0]).reshape(points.shape[:-1])

    @property
    def settings(self) -> list[Array]:
        return self.centring.settings

    def rounding_error(self, points: Array) -> Array:
        """Generated code rounds in its own way, and may take a branch that NumPy does not: `floored_difference`."""
        if not len(points):
            return np.zeros(0)
        target = self.target
        (plain,) = g.Evaluator([target.log_density], [target.point, *target.settings])(points, *self.settings)
        gaps = np.nan_to_num(self(points) - plain, posinf=0)
        return np.maximum(super().rounding_error(points), gaps * (gaps > Search.deep_valley))

    def first_mode(self, start: Array) -> Mode[Metric]:
        pool, metric = self.pool, Metric.diagonal(start, self.target.scales)
        stride = Search.short_step if start is self.target.given else 1
        start = self._first_centred(metric.scaled(stride)) if self.target.effects else start
        (climb,) = ascend(pool, metric.scaled(stride), start[None])
        if self.target.effects:  # centring is the cheaper cure for a slow climb, so it is tried first
            is_dense = dense_pays(pool.gradient_cost, pool.dimension, 0)
            mode = self.centred(polished(pool, metric, climb, self.rng, is_dense))
            if mode.doubt and not mode.is_regular:
                mode = polished(pool, mode.gaussian, Ascent(start, mode.point, mode.log_density, False), self.rng)
        else:
            mode = polished(pool, metric, climb, self.rng)
        self.first = self._out_of_funnel(mode, start)
        if self.on_first:
            self.on_first(self.first)
        return self.first

    def _first_centred(self, metric: Metric) -> Array:
        """Climb from the metric's centre with the effects' scales held, and centre the effects there.

        Uncentred, the scales would climb far from the mass, where curvature says nothing.
        """
        is_scale = self.centring.is_scale(metric.centre)
        if metric.centre is not self.target.given and (start := self._with_scales_grown(metric, is_scale)) is not None:
            return start
        (held,) = ascend(self.pool, metric.scaled(~is_scale), metric.centre[None])
        carried = self.centring.read_curvature(held.point, self.rng)
        return held.point if carried is None else carried

    def _with_scales_grown(self, metric: Metric, is_scale: Array) -> Array | None:
        """A start for effects whose guessed scales are too small for the data to see them, or else None.

        Held so, latent values and their coefficient can run off to fit the data exactly: `covariate_measured_twice`.
        """
        pool, settings, is_effect = self.pool, self.pool.settings.copy(), np.zeros(self.pool.dimension, bool)
        for effect in self.target.effects:
            is_effect[effect.coordinates] = True
        pinned = np.where(is_effect, self.target.start, metric.centre)
        (fixed,) = ascend(pool, metric.scaled(~is_effect & ~is_scale), pinned[None])
        if fixed.steepness * EPSILON < 1 and self.centring.read_curvature(fixed.point, self.rng) is None:
            carried = self.centring.read_curvature(fixed.point, self.rng, Warmup.faintest)
            if carried is not None:
                return ascend(pool, metric.scaled(is_effect | is_scale), carried[None])[0].point
        pool.settings[:] = settings
        return None

    def climb(self, starts: Array, scales: Metric, floor: float) -> list[Ascent]:
        return list(ascend(self.pool, scales, starts))

    def measure(self, ascent: Ascent, known: Sequence[Mode[Metric]]) -> Mode[Metric]:
        """Finish a climb, unless it has stalled on the way into a known funnel.

        In a large model most climbs lead to a known mode. So once finishing them has cost half of what sampling a
        normal would, only those are finished that rose above a regular mode, or came to rest not far below it.
        """
        like, size = known[0], self.pool.dimension  # masses can be compared only if they were estimated in one way
        has_stalled = isinstance(ascent, Climb) and ascent.steepness > 1
        if has_stalled and (funnel := next((mode for mode in known if mode.neck), None)):
            return funnel
        if self.solves_odes and ascent.log_density < like.log_density - Search.hopeless:
            return like  # at wild rates each solve takes thousands of steps, as in Lotka-Volterra
        if size > Search.few_coordinates and self.measuring > WHITENED_STEPS * Gates.full_draws / 2:
            floor = like.log_density - (0 if has_stalled else self.resolution + size / 2)
            if ascent.log_density < floor or not like.is_regular:
                return like
        before = self.pool.evaluations
        mode = self._out_of_funnel(polished(self.pool, like.gaussian, ascent, self.rng, not like.doubt), ascent.start)
        self.measuring += self.pool.evaluations - before
        return mode

    def further_starts(self) -> Array:
        """Modes with every effect held at its prior location, which lead to modes where all the effects differ at once.

        Centring ties the effects of any other start to the first mode's: `flip_flop_kinetics`.
        """
        if not self.pool.settings.any():
            return super().further_starts()
        guess, spread = self.target.start, self.target.scales.copy()
        for effect in self.target.effects:
            spread[effect.coordinates] = 0

        def climbed() -> Array:
            near = np.minimum(spread, 1)  # in case the prior is vague
            moves = np.array([spread, 2 * spread, near, 2 * near]) * self.rng.standard_normal((4, len(guess)))
            starts = retreated(self, guess + np.concatenate([moves, -moves]), guess, -np.inf)
            return np.array([climb.point for climb in ascend(self.pool, Metric.diagonal(guess, near), starts)])

        points = self.centring.without_settings(climbed)
        return points[self(points) > -np.inf]

    def centred(self, mode: Mode[Metric]) -> Mode[Metric]:
        """Choose the centring and climb, in turn. No centring alters the mass, so a round that loses it is dropped."""
        pool, best, settings = self.pool, mode, self.pool.settings.copy()
        for _ in range(Lbfgs.rounds // 2):
            if (carried := self.centring.read_curvature(mode.point, self.rng)) is None:
                break
            scale = mode.gaussian.scale.copy()
            for effect in self.target.effects:
                scale[effect.coordinates] = 1
            metric = Metric.diagonal(carried, scale)
            mode = polished(pool, metric, ascend(pool, metric, carried[None])[0], self.rng, not mode.doubt)
            if mode.log_mass > best.log_mass - Search.deep_valley - mode.doubt:
                best, settings = mode, pool.settings.copy()
            elif not mode.is_regular:
                break
        pool.settings[:] = settings
        return best

    def _out_of_funnel(self, mode: Mode[Metric], start: Array) -> Mode[Metric]:
        """The mode, unless it lies down a funnel: then the point on the way there that has the most mass around it."""
        best = mode = self._tested(mode)
        for iterations in () if mode.is_regular else Lbfgs.early_stops:
            (climb,) = ascend(self.pool, Metric.diagonal(start), start[None], iterations)
            metric, _ = measured(self.pool, Metric.diagonal(climb.point), not mode.doubt, self.rng)
            early = Mode(metric, climb.log_density, False, mode.doubt, mode.log_density - climb.log_density)
            if early.neck > 0 and (early := self._tested(early)).log_mass > best.log_mass + Search.deep_valley:
                best = early
        return best

    def _tested(self, mode: Mode[Metric]) -> Mode[Metric]:
        """Not regular after all, if the density falls more than twice as far at its Gaussian's draws as it should.

        The joint mode of many latent values and their scale lies on a thin, curved ridge: `modes_of_no_mass`. So does
        a component that shrinks onto equal values: `mixture_of_rounded_values`. In few dimensions, narrower Gaussians
        are tried too, for the best lower bound on the mass. Where it falls less far, wider ones show how much more mass
        there is than Laplace's estimate: `covariate_measured_twice`.
        """
        if (size := self.pool.dimension) <= Search.few_coordinates and mode.is_regular:
            return mode
        y = self.rng.standard_normal((Search.climbs, size))

        def overrating(factor: float) -> float:
            falls = mode.log_density - self.pool.evaluate(mode.gaussian, factor * y)[0]
            return float(np.sort(falls - np.square(y).sum(axis=1) / 2)[len(y) // 2] - size * np.log(factor))

        if (least := overrating(1)) < -Search.sampled_resolution:
            return replace(mode, overrating=min(least, overrating(2**0.25), overrating(2**0.5)))
        if not size / 2 < least < np.inf:
            return mode
        factor = 0.5
        while -size * np.log(2 * factor) - size / 2 < least and size <= Search.few_coordinates:
            least, factor = min(least, overrating(factor)), factor / 2
        return replace(mode, is_regular=False, overrating=least)

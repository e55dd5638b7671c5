"""The one search for modes. No search can rule out a mode that none of its starts leads to."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from ..graph import Array
from ..runtime.frozen import frozen
from . import starts
from .landmarks import Landmarks
from .scans import Scanner
from .settings import Search
from .surface import Ascent, G, Mode, Surface


@frozen
class Survey(Generic[G]):
    """What a search found."""

    modes: list[Mode[G]]  # that hold mass, heaviest first
    ignored: list[Mode[G]]
    starts: int
    is_complete: bool  # whether the search had stopped finding new modes


@dataclass(eq=False, repr=False)
class _Basin(Generic[G]):
    """A mode, and what the search has learnt of it."""

    mode: Mode[G]
    visits: int = 1
    effort: int = 0  # the multiple of the screening budget that has been spent about it
    is_rounding: bool | None = None  # whether it is an artefact of rounding error, once that has been asked


def find_modes(surface: Surface[G], rng: np.random.Generator) -> Survey[G]:
    """Climb from the user's point, the priors' guess, the data, and wherever the density rises away from a mode.

    Raises `NoStartError` if the density is zero wherever the search looks.
    """
    with np.errstate(all="ignore"):
        return _Search(surface, rng).run()


class _Search(Generic[G]):
    def __init__(self, surface: Surface[G], rng: np.random.Generator) -> None:
        self.surface, self.target, self.rng = surface, surface.target, rng
        self.landmarks = Landmarks(self.target)
        self.budget = Search.screening_cost / (surface.cost + Search.overhead)  # in evaluations
        is_covered = self.landmarks and not self.landmarks.oscillates  # each of its bumps lies at a landmark
        self.scanner = Scanner(surface, self.target, None if is_covered else self.budget * Search.resolving, rng)
        self.basins: list[_Basin[G]] = []
        self.climbs = 1

    def run(self) -> Survey[G]:
        surface, given = self.surface, self.target.given
        is_given = given is not None and surface(given[None])[0] > -np.inf
        self.basins.append(_Basin(surface.first_mode(given if is_given and given is not None else self._usual_start())))
        if is_given and (usual := starts.near_the_guess(surface, self.target, self.rng)) is not None:
            self._climb(usual[None])
        heavy, disperses = self._heavy(), surface.disperses
        for done in range(1, Search.sampled_modes + 1):
            for basin in heavy[: Search.climbs]:
                self._explore(basin)
            if disperses:
                wide = starts.dispersed(surface, self.target, heavy[0].mode.point, self.rng)
                self._climb(np.vstack([wide, surface.further_starts()]))
            heavy = self._heavy()
            is_explored = all(basin.effort >= self._effort(basin) for basin in heavy[: Search.climbs])
            is_sampled = len(heavy) == 1 or done > len(heavy) or not disperses  # a round of starts for each mode
            if (is_explored and is_sampled) or 2 * len(heavy) > Search.most_modes:
                break
        is_complete = len(heavy) < 3 or (sum(x.visits == 1 for x in heavy) < 2 if disperses else is_explored)
        ignored = [x.mode for x in self.basins if x not in heavy and not x.is_rounding]
        return Survey([x.mode for x in heavy], ignored, self.climbs, is_complete)

    def _usual_start(self) -> Array:
        surface, target = self.surface, self.target
        if (point := starts.near_the_guess(surface, target, self.rng)) is not None:
            return point
        if self.landmarks:
            points = self.landmarks.near(target.start, surface.settings, Search.most_modes, self.rng)
            if len(points) and (values := surface(points)).max() > -np.inf:
                return points[values.argmax()]
        return starts.rescued(surface, target, self.rng)

    def _effort(self, basin: _Basin[G]) -> int:
        """More is due if there are other modes, or if the data have left this one as wide as the prior."""
        columns = self.landmarks.coordinates
        is_vague = (basin.mode.gaussian.scale[columns] > self.target.scales[columns] / 3).any()
        has_others = any(other.mode.is_regular and not other.is_rounding for other in self.basins[1:])
        return Search.redoubling if basin is self.basins[0] and (is_vague or has_others) else 1

    def _explore(self, basin: _Basin[G]) -> None:
        """Screen many points about a mode, and climb from those that seem to lie beyond a valley."""
        if basin.effort >= (effort := self._effort(basin)):
            return
        surface, target, gaussian, basin.effort = self.surface, self.target, basin.mode.gaussian, effort
        known = np.array([x.mode.point for x in self.basins])
        levels = np.array([x.mode.log_density for x in self.basins])
        least = 16 * Search.few_coordinates * len(target.few_coordinates) * self.landmarks.oscillates
        screened = [self.scanner.maxima(gaussian, self.budget / 2, max(effort * self.budget, least))]
        if self.landmarks:
            steps = target.few_axes * gaussian.scale
            count = int(max(effort * self.budget / len(steps) / 2, 2 * Search.climbs * math.sqrt(effort)))
            points = self.landmarks.near(gaussian.centre, surface.settings, count, self.rng)
            screened.append(starts.stepped_across(surface, points, steps / 4))
        leads = [starts.beyond_valleys(surface, *each, known, levels)[: Search.climbs] for each in screened]
        self._climb(np.vstack(leads), gaussian.scaled(Search.short_step))

    def _climb(self, points: Array, scales: G | None = None) -> None:
        if len(points):
            self.climbs += len(points)
            best = self.basins[0].mode
            ascents = self.surface.climb(points, scales or best.gaussian, best.log_density - self.surface.resolution)
            for ascent in sorted(ascents, key=lambda ascent: -ascent.log_density):
                self._record(ascent)
            unasked = [x for x in self.basins if x.is_rounding is None and len(self.basins) > 1]
            errors = self.surface.rounding_error(np.array([x.mode.point for x in unasked]))
            for basin, error in zip(unasked, errors, strict=True):
                basin.is_rounding = bool(error > Search.shallow_valley)
            self.basins.sort(key=lambda basin: (basin.is_rounding, -basin.mode.log_mass))
            del self.basins[Search.most_modes :]

    def _record(self, ascent: Ascent) -> None:
        """Count a climb as a visit to a known mode, or else add the mode that it found."""
        basin = self._basin_of(ascent.point, ascent.log_density, Search.shallow_valley)
        if basin is None:
            mode = self.surface.measure(ascent, [x.mode for x in self.basins])
            depth = Search.shallow_valley if mode.is_regular else Search.deep_valley
            basin = self._basin_of(mode.point, mode.log_density, depth) or self._stalled_below(mode)
            if basin is None:
                self.basins.append(_Basin(mode))
            elif not basin.mode.is_regular and mode.log_mass > basin.mode.log_mass:
                basin.mode = replace(mode, neck=max(mode.neck, basin.mode.neck))
        if basin is not None:
            basin.visits += 1

    def _basin_of(self, point: Array, log_density: float, depth: float) -> _Basin[G] | None:
        """The known mode that a point lies under. A point that is higher than a mode never does, however near."""
        for basin in sorted(self.basins, key=lambda basin: float(basin.mode.gaussian.distance(point))):
            mode = basin.mode
            is_lower = log_density < mode.log_density + mode.neck + mode.doubt + 0.1
            if is_lower and self._is_joined(mode, point, log_density, depth):
                return basin
        return None

    def _stalled_below(self, mode: Mode[G]) -> _Basin[G] | None:
        """A known point, not a regular mode, from which the way to a new mode has no deep valley."""
        stalled = (basin for basin in self.basins if not basin.mode.is_regular)
        return next(
            (x for x in stalled if self._is_joined(x.mode, mode.point, mode.log_density, Search.deep_valley)), None
        )

    def _is_joined(self, mode: Mode[G], point: Array, log_density: float, depth: float) -> bool:
        if mode.is_regular and mode.gaussian.distance(point) < 0.3 and log_density > mode.log_density - 0.1:
            return True
        return starts.is_joined(self.surface, np.array([mode.point, point]), [mode.log_density, log_density], depth)

    def _heavy(self) -> list[_Basin[G]]:
        """Laplace's estimate of the mass is rough where a mode is not regular, so such a one gets a wide margin."""
        best, *others = self.basins
        floor = best.mode.log_mass - best.mode.doubt - self.surface.resolution
        margin = Search.sampled_resolution / 2
        heavy = [x for x in others if x.mode.log_mass + (0 if x.mode.is_regular else margin) > floor]
        return [best, *(x for x in heavy if not x.is_rounding)]

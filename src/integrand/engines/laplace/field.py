"""The latent field given the hyperparameters: its mode, by sparse Newton steps, and the Taylor expansion there."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ... import graph as g
from ...codegen import Kernel, compile_kernel
from ...graph import Array, Expr
from ...graph.affine import MAX_ENTRIES, TooLarge, coefficients, offsets
from ...graph.sparse import SparseFactor
from ...ir.problem import total
from ...linalg import order
from ...numerics.batches import CHUNK_WORK
from ...numerics.optimum import CLOSE
from ...numerics.settings import Newton
from ...numerics.target import Block, Target
from ...runtime.frozen import frozen
from ..mcmc.settings import Gates
from .settings import Budgets
from .structure import Structure

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@frozen
class Expansion:
    """About the mode, with η = `design` x + b. The derivatives are those of each site's log density in its η."""

    mode: Array
    design: csr_array
    predictors: Array
    slopes: Array
    weights: Array  # minus the second derivatives
    thirds: Array
    fourths: Array
    variances: Array  # of the predictors, under the normal approximation


class LatentField:
    """Calling it gives Laplace's approximation to the log posterior of the hyperparameters, up to a constant."""

    def __init__(self, structure: Structure, outer: Target, values: Mapping[Expr, Expr]) -> None:
        """`values` holds the hyperparameters in terms of the point of `outer`."""
        sites, self._point, self._latent = structure.sites, outer.point, structure.latent
        self.size = sum(x.size for x in structure.latent)
        predictors = g.substitute([each.predictor for each in sites], values)
        self.rows, self.columns, self._entries, offset = _design(predictors, structure.latent)
        density = outer.log_density + total(g.substitute([each.log_density for each in sites], values))
        self._eta, self._x = g.variable("predictors", offset.shape), g.variable("field", (self.size,))
        self.site_count = offset.size
        pieces = split(self._eta, [each.variable for each in sites])
        derivatives = [_derivatives(density, each.variable) for each in sites]
        self._density, *self._derivatives = g.substitute(
            [density, *map(g.concatenate, zip(*derivatives, strict=True))], pieces
        )
        self._predictors = offset + _summed(offset.size, self._entries * self._x[self.columns], self.rows)
        self._weights = g.variable("weights", offset.shape)
        self._diagonal, self._factor = self._factorised()
        # Beyond a wall the derivatives are plain zeros, so only the density shows that a draw is impossible.
        slopes = g.where(self._density > -np.inf, self._derivatives[0], g.wrap(np.nan))
        self.site_slopes = g.Evaluator([slopes], [self._point, self._eta])
        self._newton = self._newton_kernel()
        capacity = min(max(8 * CHUNK_WORK // self.size, 1), Budgets.points[1])  # of modes that are kept as starts
        self._points, self._modes = np.zeros((capacity, outer.dimension)), np.zeros((capacity, self.size))
        self._found = self.evaluations = 0

    @property
    def work(self) -> float:
        """Of one Newton step, in indexed updates."""
        return self._factor.ordering.work + self._pair_count

    def _factorised(self) -> tuple[Expr, SparseFactor]:
        """The diagonal and the factor of A' diag(weights) A."""
        first, second = _pairs(self.rows, self.columns)
        self._pair_count = len(first)
        is_edge = self.columns[first] > self.columns[second]
        keys = self.columns[first[is_edge]] * self.size + self.columns[second[is_edge]]
        keys, place = np.unique(keys, return_inverse=True)
        ordering = order(self.size, *np.divmod(keys, self.size), Budgets.factorisation)
        if ordering is None:
            raise TooLarge

        def terms(chosen: Array) -> Expr:
            i, j = first[chosen], second[chosen]
            return self._weights[self.rows[i]] * (self._entries[i] * self._entries[j])

        diagonal = _summed(self.size, terms(~is_edge), self.columns[first[~is_edge]])
        return diagonal, SparseFactor.of(ordering, diagonal, _summed(len(keys), terms(is_edge), place))

    def _at_field(self, outputs: list[Expr], weights: Expr) -> list[Expr]:
        return g.substitute(g.substitute(outputs, {self._weights: weights}), {self._eta: self._predictors})

    def _newton_kernel(self) -> Kernel:
        slopes, bends, _, _ = self._derivatives
        is_cautious = g.variable("is cautious")
        gradient = _summed(self.size, self._entries * slopes[self.rows], self.columns)
        step = self._factor.solve(gradient)
        loss = g.max(self._diagonal / g.square(self._factor.pivots())) + g.max(g.abs(self._eta))
        volume = g.where(loss * Gates.rounding < 1, -self._factor.half_log_determinant(), g.wrap(np.nan))
        outputs = [self._density, volume, (step * gradient).sum(), step]
        weights = g.where(is_cautious > 0, g.abs(bends), -bends)
        return compile_kernel(self._at_field(outputs, weights), [self._point, self._x, is_cautious])

    @cached_property
    def _expand(self) -> Kernel:
        slopes, bends, thirds, fourths = self._derivatives
        (variances,) = g.gradient(2 * self._factor.half_log_determinant(), [self._weights])
        outputs = [self._entries, self._eta, slopes, -bends, thirds, fourths, variances]
        return compile_kernel(self._at_field(outputs, -bends), [self._point, self._x])

    def __call__(self, points: Array) -> Array:
        return np.array([self.mode(point)[1] for point in points])

    def mode(self, point: Array) -> tuple[Array, float]:
        """The mode, and the log of the integral about it: minus infinity if the climb fails."""
        known = min(self._found, len(self._points))
        x, log_mass = np.zeros(self.size), -np.inf
        if known:
            nearest = np.square(self._points[:known] - point).sum(1).argmin()
            x, log_mass = self.climb(point, self._modes[nearest].copy())
        if log_mass == -np.inf:
            x, log_mass = self.climb(point, np.zeros(self.size))
        if log_mass > -np.inf:
            self._points[self._found % len(self._points)], self._modes[self._found % len(self._points)] = point, x
            self._found += 1
        return x, log_mass

    def climb(self, point: Array, x: Array) -> tuple[Array, float]:
        """As `mode`, from a given start."""
        self.evaluations += 1
        here, last = self._newton(point, x, 0), np.inf
        for _ in range(Newton.iterations):
            log_density, volume, gain, step = here
            if not np.isfinite(volume):  # the density is not concave here
                _, _, gain, step = self._newton(point, x, 1)
            if not (np.isfinite(log_density) and np.isfinite(gain)):
                break
            if gain < CLOSE**4 or last / 2 < gain < CLOSE:  # the squared length of the step
                return x, float(log_density + volume) if np.isfinite(volume) else -np.inf
            for _ in range(Newton.iterations // 3):
                here = self._newton(point, x + step, 0)
                if here[0] > log_density or (gain < CLOSE and np.isfinite(here[0])):
                    break
                step /= 2
            else:
                break
            x, last = x + step, float(gain)
        return x, -np.inf

    def target(self, point: Array, start: Array, given: Array | None) -> Target:
        """The density of the field at one point of the hyperparameters."""
        (density,) = g.substitute(g.substitute([self._density], {self._eta: self._predictors}), {self._point: point})
        ends = np.cumsum([x.size for x in self._latent]).tolist()
        spans = [slice(end - x.size, end) for x, end in zip(self._latent, ends, strict=True)]
        blocks = tuple(Block(x.name, span, self._x[span]) for x, span in zip(self._latent, spans, strict=True))
        return Target(self._x, density, blocks, start, spread=1 + np.abs(start), given=given)

    def expansion(self, point: Array) -> Expansion | None:
        from scipy import sparse

        mode, log_mass = self.mode(point)
        if log_mass == -np.inf:
            return None
        entries, *rest = self._expand(point, mode)
        design = sparse.csr_array((entries, (self.rows, self.columns)), shape=(self.site_count, self.size))
        return Expansion(mode, design, *rest)


def split(flat: Expr, variables: list[Expr]) -> dict[Expr, Expr]:
    """Each variable as its stretch of a vector that holds them end to end."""
    ends = np.cumsum([x.size for x in variables])
    return {x: flat[end - x.size : end].reshape(x.shape) for x, end in zip(variables, ends, strict=True)}


def _design(predictors: list[Expr], latent: list[Expr]) -> tuple[Array, Array, Expr, Expr]:
    """The rows, columns and values of the entries of A, and b."""
    starts = np.cumsum([0, *(x.size for x in predictors)])
    parts = [
        (part, start) for own, start in zip(coefficients(predictors, latent), starts, strict=False) for part in own
    ]
    rows = np.concatenate([part.rows + start for part, start in parts])
    columns = np.concatenate([part.columns for part, _ in parts])
    entries = g.concatenate([part.values.expression() for part, _ in parts])
    constants = offsets(predictors, {x: np.zeros(x.shape) for x in latent})
    return rows, columns, entries, g.concatenate([x.ravel() for x in constants])


def _pairs(rows: Array, columns: Array) -> tuple[Array, Array]:
    """All pairs of entries that share a row, the first being in no earlier a column than the second."""
    counts, by_row = np.bincount(rows), np.argsort(rows, kind="stable")
    if np.square(counts, dtype=float).sum() > MAX_ENTRIES:
        raise TooLarge
    repeats = counts[rows]
    first = np.repeat(np.arange(len(rows)), repeats)
    shift = (counts.cumsum() - counts)[rows] - (repeats.cumsum() - repeats)
    second = by_row[shift[first] + np.arange(len(first))]
    is_lower = columns[first] >= columns[second]
    return first[is_lower], second[is_lower]


def _derivatives(density: Expr, predictor: Expr) -> list[Expr]:
    """The first four, by element. The density is a sum over elements, so no others arise."""
    found = [density]
    while len(found) <= 4:
        found += g.gradient(found[-1], [predictor])
    return [x.ravel() for x in found[1:]]


def _summed(size: int, terms: Expr, places: Array) -> Expr:
    return g.scatter((size,), [(terms, places)]) if len(places) else g.wrap(np.zeros(size))
